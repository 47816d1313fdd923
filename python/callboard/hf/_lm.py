"""Causal language models that score responses."""

import dataclasses
from typing import Literal

import callboard

from ._base import Pretrained
from ._columns import Tokens, TokenValues
from ._settings import ScoringArgs


@dataclasses.dataclass
class CausalLM(Pretrained):
    @callboard.method(outputs=["log_probs"], drops=True)
    def log_probs(self, prompt_tokens: Tokens, response_tokens: Tokens, *, args: ScoringArgs) -> TokenValues:
        """Returns the log-probability of each token of each response."""
        from ._engine._forward import log_probs
        from ._engine._scoring import score

        distribution = self._network.distribution(args.temperature)
        return score(self._network, prompt_tokens, response_tokens, args.micro_batch_tokens, distribution, log_probs)


@dataclasses.dataclass
class Reference(CausalLM):
    """A frozen model, for the KL term."""

    strategy: Literal["ddp", "fsdp"] = "ddp"
    """With ddp each rank has the whole model. fsdp shards it over the ranks of a replica, or of a collective."""

    def setup(self) -> None:
        self._load("AutoModelForCausalLM")
        self._network.model.requires_grad_(False)
        if self.strategy == "fsdp" and callboard.current_process().world_size > 1:
            self._network.shard()
        else:
            self._network.place()
