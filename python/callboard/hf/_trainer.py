"""The actor that trains a causal language model."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

import callboard

from .._objective import PolicyLoss, at_least
from ._base import Tokens, TokenValues
from ._lm import CausalLM


@dataclasses.dataclass
class LoRA:
    rank: int = 16
    alpha: float = 32
    target_modules: str | list[str] = "all-linear"

    def __post_init__(self) -> None:
        at_least(1, self, "rank")


@dataclasses.dataclass
class TrainArgs(PolicyLoss):
    kl_weight: float = 0.001
    """It counts only where there is a column ref_log_probs."""
    temperature: float = 1.0
    epochs: int = 1
    mini_batch_rows: int = 0
    micro_batch_rows: int = 0
    micro_batch_tokens: int = 4096

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(0, self, "temperature", "epochs", "mini_batch_rows", "micro_batch_rows", "micro_batch_tokens")


@dataclasses.dataclass
class Trainer(CausalLM):
    """Trains with AdamW on the clipped policy loss. Its weights are float32, whatever it computes in."""

    strategy: Literal["ddp", "fsdp"] = "ddp"
    learning_rate: float = 1e-6
    warmup_steps: int = 0
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    """0 is no clipping."""
    gradient_checkpointing: bool = False
    lora: LoRA | None = None

    loads_any_layout = True

    def __post_init__(self) -> None:
        at_least(0, self, "learning_rate", "warmup_steps", "epsilon", "weight_decay", "max_grad_norm")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas is {list(self.betas)}; each must be at least 0 and below 1")
        if self.lora:
            self.requires = (*self.requires, "peft")  # type: ignore[assignment]

    def setup(self) -> None:
        from ._learning import Learner

        self._learner = Learner(self)
        self._network = self._learner.network

    @callboard.method(mutates=True)
    def train(
        self,
        prompt_tokens: Tokens,
        response_tokens: Tokens,
        log_probs: TokenValues,
        advantage: list[float],
        ref_log_probs: TokenValues | None = None,
        *,
        args: TrainArgs,
    ) -> None:
        """Makes one update for each mini-batch."""
        from ._learning import Experience

        self._learner.train(Experience(prompt_tokens, response_tokens, log_probs, advantage, ref_log_probs), args)

    def export_weights(self) -> Iterable[tuple[str, Any]]:
        from ._state import whole_weights

        for name, tensor in whole_weights(self._network):
            if callboard.process().rank == 0:
                yield name, tensor.to(self._network.dtype)

    def send_weights(self, channel: callboard.Channel) -> None:
        from callboard.torch import send_weights

        send_weights(channel, self.export_weights())

    def save(self, checkpoint: callboard.Checkpoint) -> None:
        from ._state import save

        save(self._network, self._learner.optimizer, checkpoint.dir)

    def load(self, checkpoint: callboard.Checkpoint) -> None:
        from ._state import load

        load(self._network, self._learner.optimizer, checkpoint.dir)

    def offload(self, parts: list[str]) -> None:
        self._learner.offload(parts)

    def onload(self, parts: list[str]) -> None:
        self._learner.onload(parts)
