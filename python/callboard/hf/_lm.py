"""Causal language models that score responses."""

import dataclasses

import callboard

from ._base import Pretrained
from ._columns import PAIR_HOLDS, PairScores, Texts, Tokens, TokenValues, Tools
from ._settings import ScoringArgs, ShardingConfig, TextArgs


@dataclasses.dataclass
class CausalLM(Pretrained):
    @callboard.method(outputs=["log_probs"], drops=True)
    def log_probs(
        self,
        prompt_tokens: Tokens,
        response_tokens: Tokens,
        sequence_lengths: Tokens | None = None,
        *,
        args: ScoringArgs,
    ) -> TokenValues:
        """Returns the log-probability of each token of each response."""
        from ._engine._forward import log_probs
        from ._engine._scoring import score
        from ._engine._sequences import sequences_of

        distribution = self._network.distribution(args.temperature)
        rows = sequences_of(prompt_tokens, response_tokens, sequence_lengths)
        return score(self._network, rows, args.micro_batch_tokens, distribution, log_probs)


@dataclasses.dataclass
class Reference(ShardingConfig, CausalLM):
    """A frozen model: for the KL term, for DPO, or as a teacher."""

    def setup(self) -> None:
        self._load()
        self._network.model.requires_grad_(False)
        self._network.place()

    @callboard.method(holds=PAIR_HOLDS)
    def pair_log_probs(
        self, chosen: Texts, rejected: Texts, prompt: Texts | None = None, tools: Tools | None = None, *, args: TextArgs
    ) -> PairScores:
        """Returns the log-probability of each chosen and each rejected reply, for DPO."""
        from ._engine._supervising import Replies, score_pairs

        replies = Replies(self._network, args, tools)
        return score_pairs(replies, replies.pairs(prompt, chosen, rejected))
