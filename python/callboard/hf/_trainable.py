"""The config and hooks of every actor that trains."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import callboard

from ._base import Pretrained
from ._settings import TrainingConfig
from ._versions import require

if TYPE_CHECKING:
    from ._engine._learning import Learner


@dataclasses.dataclass
class Trainable(TrainingConfig, Pretrained):
    """Trains with AdamW. Its weights are float32, whatever it computes in."""

    loads_any_layout = True

    if TYPE_CHECKING:
        _learner: Learner = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lora:
            require("peft")  # before set-up imports it, which an old one does not survive
            self.requires = (*self.requires, "peft")  # type: ignore[assignment]

    def _load(self, zero_new_head: bool = False) -> None:
        require("transformers")
        from ._engine._learning import Learner

        self._learner = Learner(self, self._auto_class, zero_new_head, **self._overrides)
        self._network = self._learner.network
        self._learner.optimizer = self.make_optimizer(self._learner.parameters)

    @functools.cached_property  # which a subclass may assign, for a use of its own
    def module(self) -> Any:
        """The transformers model, from set-up on. Where it is sharded, its parameters are DTensors."""
        return self._network.model

    @functools.cached_property
    def tokenizer(self) -> Any:
        return self._network.tokenizer

    @property
    def optimizer(self) -> Any:
        """Torch's. Its rates are the full ones. Warm-up and schedule scale them for the time of an update."""
        return self._learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        self._learner.optimizer = optimizer

    def make_optimizer(self, parameters: list[Any]) -> Any:
        """Runs in set-up, with the parameters that train. Checkpoints hold the state of whichever it returns."""
        from ._engine._learning import adamw

        return adamw(parameters, self)

    def export_weights(self) -> Iterable[tuple[str, Any]]:
        from ._engine._lora import adapters, adapts_experts
        from ._engine._saving import checkpoint_tensors
        from ._engine._syncing import adapter_suffices, export_adapter

        if self.lora:
            on_experts = any(map(adapts_experts, adapters(self._network.model).values()))
            if adapter_suffices(self._network.loaded.folders, on_experts):
                return export_adapter(self._network, self)
        # A channel broadcasts from one rank.
        return checkpoint_tensors(
            self._network, narrow=True, spread=not callboard.current()._invocation.HasField("channel")
        )

    def _declarations(self) -> dict[str, Any]:
        return super()._declarations() | {"adapter_rank": self.lora.rank if self.lora else 0}

    def _trained_weights(self) -> Iterable[tuple[str, Any]]:
        """Each rank looks at its own shards, which spares an export's gathering and merging."""
        for name, parameter in self._network.model.named_parameters():
            if parameter.requires_grad:
                yield name, parameter.to_local() if self._network.sharded else parameter

    def send_weights(self, channel: callboard.Channel) -> None:
        from callboard.torch import send_weights

        send_weights(channel, self.export_weights())

    def save(self, checkpoint: callboard.Checkpoint) -> None:
        from ._engine._saving import write_adapter
        from ._engine._state import save

        save(self._network, self._learner.optimizer, checkpoint.dir)
        self._learner.writer.write(checkpoint.dir)
        if settings := self._learner.peft_settings:
            write_adapter(self._network, settings, Path(checkpoint.dir, "adapter"))

    def load(self, checkpoint: callboard.Checkpoint) -> None:
        from ._engine._state import load

        load(self._network, self._learner.optimizer, checkpoint.dir)

    def offload(self, parts: list[str]) -> None:
        self._learner.offload(parts)

    def onload(self, parts: list[str]) -> None:
        self._learner.onload(parts)
