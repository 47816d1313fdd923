"""Causal language models that score responses."""

import dataclasses
from typing import Literal

import callboard

from .._objective import at_least
from ._base import Pretrained, Tokens, TokenValues


@dataclasses.dataclass
class ScoringArgs:
    temperature: float | None = None
    """By default the one that the tokens were sampled at, or 1 for tokens from the data."""
    micro_batch_tokens: int = 4096

    def __post_init__(self) -> None:
        at_least(0, self, "temperature", "micro_batch_tokens")


@dataclasses.dataclass
class CausalLM(Pretrained):
    @callboard.method(outputs=["log_probs"], drops=True)
    def log_probs(self, prompt_tokens: Tokens, response_tokens: Tokens, *, args: ScoringArgs) -> TokenValues:
        """Returns the log-probability of each token of each response."""
        from ._scoring import score, token_log_probs

        distribution = self._distribution(args.temperature)
        return score(
            self._network, prompt_tokens, response_tokens, args.micro_batch_tokens, distribution, token_log_probs
        )


@dataclasses.dataclass
class Reference(CausalLM):
    """A frozen model, for the KL term."""

    strategy: Literal["ddp", "fsdp"] = "ddp"
    """With ddp each rank has the whole model. fsdp shards it over the ranks of a replica, or of a collective."""

    def setup(self) -> None:
        from transformers import AutoModelForCausalLM

        from ._network import Network

        self._network = Network(self, AutoModelForCausalLM)
        self._network.model.requires_grad_(False)
        if self.strategy == "fsdp" and callboard.current_process().world_size > 1:
            self._network.shard()
        else:
            self._network.place()
