"""The config and hooks of every actor that trains."""

import dataclasses
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import callboard

from .._objective import at_least
from ._base import Pretrained
from ._versions import require

if TYPE_CHECKING:
    from ._learning import Learner


@dataclasses.dataclass
class LoRA:
    rank: int = 16
    alpha: float = 32
    target_modules: str | list[str] = "all-linear"

    def __post_init__(self) -> None:
        at_least(1, self, "rank")
        try:
            re.compile(self.target_modules if isinstance(self.target_modules, str) else "")
        except re.error as error:
            raise ValueError(f"target_modules is not a regular expression: {error}; or give a list of names") from None


@dataclasses.dataclass
class Schedule:
    """The args that cut a step's rows into updates."""

    epochs: int = 1
    mini_batch_rows: int = 0
    micro_batch_rows: int = 0
    micro_batch_tokens: int = 4096

    def check_schedule(self) -> None:
        at_least(0, self, "epochs", "mini_batch_rows", "micro_batch_rows", "micro_batch_tokens")


@dataclasses.dataclass
class Trainable(Pretrained):
    """Trains with AdamW. Its weights are float32, whatever it computes in."""

    strategy: Literal["ddp", "fsdp"] = "ddp"
    learning_rate: float = 1e-6
    warmup_steps: int = 0
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    """0 is no clipping."""
    report_norms: bool = False
    """Adds the norms of the weights that train, and of each layer's weights and gradients, to the metrics."""
    gradient_checkpointing: bool = False
    lora: LoRA | None = None

    loads_any_layout = True

    if TYPE_CHECKING:
        _learner: Learner = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(0, self, "learning_rate", "warmup_steps", "epsilon", "weight_decay", "max_grad_norm")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas is {list(self.betas)}; each must be at least 0 and below 1")
        if self.lora:
            require("peft")  # before set-up imports it, which an old one does not survive
            self.requires = (*self.requires, "peft")  # type: ignore[assignment]

    def _load(self, auto_class: Any, **overrides: Any) -> None:
        from ._learning import Learner

        self._learner = Learner(self, auto_class, **overrides)
        self._network = self._learner.network

    def export_weights(self) -> Iterable[tuple[str, Any]]:
        from ._saving import checkpoint_tensors

        for name, tensor in checkpoint_tensors(self._network, narrow=True):
            if callboard.current_process().rank == 0:
                yield name, tensor

    def _trained_weights(self) -> Iterable[tuple[str, Any]]:
        """Each rank looks at its own shards, which spares an export's gathering and merging."""
        for name, parameter in self._network.model.named_parameters():
            if parameter.requires_grad:
                yield name, parameter.to_local() if self._network.sharded else parameter

    def send_weights(self, channel: callboard.Channel) -> None:
        from callboard.torch import send_weights

        send_weights(channel, self.export_weights())

    def save(self, checkpoint: callboard.Checkpoint) -> None:
        from ._state import save

        save(self._network, self._learner.optimizer, checkpoint.dir)
        self._learner.writer.write(checkpoint.dir)

    def load(self, checkpoint: callboard.Checkpoint) -> None:
        from ._state import load

        load(self._network, self._learner.optimizer, checkpoint.dir)

    def offload(self, parts: list[str]) -> None:
        self._learner.offload(parts)

    def onload(self, parts: list[str]) -> None:
        self._learner.onload(parts)
