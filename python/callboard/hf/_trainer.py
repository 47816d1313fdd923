"""The actors that train a causal language model, and PPO's critic."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import callboard

from ._columns import PAIR_HOLDS, PairLosses, Texts, Tokens, TokenValues, Tools
from ._lm import CausalLM
from ._settings import CriticArgs, DPOArgs, DPOLossArgs, SFTArgs, TextArgs, TrainArgs, TrainerScoringArgs, ValueArgs
from ._trainable import Trainable

if TYPE_CHECKING:
    from ._engine._network import Network

_SFT_HOLDS = {"messages": "conversation", "prompt": "messages", "completion": "messages", "tools": "tools"}
_SFT_UNLESS = {"prompt": "messages", "completion": "messages"}


@dataclasses.dataclass
class Trainer(Trainable, CausalLM):
    """Trains a causal language model: on its own samples, on given replies, or on preferences."""

    def setup(self) -> None:
        self._load()
        self._frozen: Network | None = None

    def log_probs(  # type: ignore[override]
        self,
        prompt_tokens: Tokens,
        response_tokens: Tokens,
        sequence_lengths: Tokens | None = None,
        *,
        args: TrainerScoringArgs,
    ) -> TokenValues:
        """Returns the log-probability of each token of each response."""
        from ._engine._lora import switched_off

        if args.adapter:
            return super().log_probs(prompt_tokens, response_tokens, sequence_lengths, args=args)
        if not self.lora:
            raise callboard.InvalidError(
                "adapter is false, but this trainer has none to switch off; give it config.lora, or use a Reference"
            )
        with switched_off(self._network.model):
            return super().log_probs(prompt_tokens, response_tokens, sequence_lengths, args=args)

    @callboard.method(mutates=True, needed_by={"ref_log_probs": "kl_weight"})
    def train(
        self,
        prompt_tokens: Tokens,
        response_tokens: Tokens,
        log_probs: TokenValues | None = None,
        advantage: list[Any] | None = None,
        ref_log_probs: TokenValues | None = None,
        loss_mask: TokenValues | None = None,
        sequence_lengths: Tokens | None = None,
        *,
        args: TrainArgs,
        **columns: list[Any],
    ) -> None:
        """Makes one update for each mini-batch. The loss says which further columns it reads."""
        from ._engine._objectives import Responses
        from ._engine._reinforcing import train_policy

        distribution = self._network.distribution(args.temperature)
        responses = Responses(self._network, prompt_tokens, response_tokens, loss_mask, distribution, sequence_lengths)
        named = {"log_probs": log_probs, "advantage": advantage, "ref_log_probs": ref_log_probs, "loss_mask": loss_mask}
        named |= {"response_tokens": response_tokens, **columns}
        train_policy(self._learner, responses, {name: it for name, it in named.items() if it is not None}, args)

    @callboard.method(mutates=True, unless=_SFT_UNLESS, holds=_SFT_HOLDS)
    def sft(
        self,
        messages: Texts | None = None,
        prompt: Texts | None = None,
        completion: Texts | None = None,
        tools: Tools | None = None,
        *,
        args: SFTArgs,
    ) -> None:
        """Learns to write each completion after its prompt, or else the assistant's turns among the messages."""
        from ._engine._supervising import Replies, train_sft

        train_sft(self._learner, Replies(self._network, args, tools).singles(messages, prompt, completion), args)

    @callboard.method(outputs=["loss"], drops=True, unless=_SFT_UNLESS, holds=_SFT_HOLDS)
    def sft_loss(
        self,
        messages: Texts | None = None,
        prompt: Texts | None = None,
        completion: Texts | None = None,
        tools: Tools | None = None,
        *,
        args: TextArgs,
    ) -> list[float]:
        """Returns each row's loss under sft, and learns nothing."""
        from ._engine._supervising import Replies, sft_losses

        replies = Replies(self._network, args, tools)
        return sft_losses(replies, replies.singles(messages, prompt, completion))

    @callboard.method(mutates=True, holds=PAIR_HOLDS)
    def dpo(
        self,
        chosen: Texts,
        rejected: Texts,
        prompt: Texts | None = None,
        tools: Tools | None = None,
        ref_chosen_logps: list[float] | None = None,
        ref_rejected_logps: list[float] | None = None,
        *,
        args: DPOArgs,
    ) -> None:
        """Learns to prefer each chosen reply to the rejected one by more than the reference does."""
        from ._engine._supervising import Replies, given_reference, train_dpo

        replies = Replies(self._network, args, tools)
        given = given_reference(replies, ref_chosen_logps, ref_rejected_logps)
        train_dpo(self._learner, replies.pairs(prompt, chosen, rejected), given, self._reference, args)

    @callboard.method(drops=True, holds=PAIR_HOLDS)
    def dpo_loss(
        self,
        chosen: Texts,
        rejected: Texts,
        prompt: Texts | None = None,
        tools: Tools | None = None,
        ref_chosen_logps: list[float] | None = None,
        ref_rejected_logps: list[float] | None = None,
        *,
        args: DPOLossArgs,
    ) -> PairLosses:
        """Returns each pair's loss and margin under dpo, and whether that is above 0. It learns nothing."""
        from ._engine._supervising import Replies, dpo_losses, given_reference

        replies = Replies(self._network, args, tools)
        given = given_reference(replies, ref_chosen_logps, ref_rejected_logps)
        return dpo_losses(replies, replies.pairs(prompt, chosen, rejected), given, self._reference, args)

    @contextlib.contextmanager
    def _reference(self) -> Iterator["Network"]:
        """Yields the model that training began with. Without an adapter to switch off, that takes a copy."""
        from ._engine._learning import frozen_copy
        from ._engine._lora import switched_off

        if not self.lora and not self._frozen:
            self._frozen = frozen_copy(self, self._auto_class)
        with switched_off(self._network.model) if self.lora else contextlib.nullcontext():
            yield self._frozen or self._network

    def offload(self, parts: list[str]) -> None:
        if self._frozen:
            self._frozen.offload(parts)
        super().offload(parts)

    def onload(self, parts: list[str]) -> None:
        if self._frozen:
            self._frozen.onload(parts)
        super().onload(parts)


@dataclasses.dataclass
class Critic(Trainable):
    """Learns what return to expect before each token. It starts from a language model or a reward model."""

    learning_rate: float = 1e-5

    _auto_class = "AutoModelForTokenClassification"
    _overrides: ClassVar[dict[str, Any]] = {"num_labels": 1}

    def setup(self) -> None:
        # A random head would add noise to the first advantages.
        self._load(zero_new_head=True)

    @callboard.method(outputs=["values"], drops=True)
    def values(
        self, prompt_tokens: Tokens, response_tokens: Tokens, sequence_lengths: Tokens | None = None, *, args: ValueArgs
    ) -> TokenValues:
        """Returns the expected return before each token of each response."""
        from ._engine._forward import values
        from ._engine._scoring import score
        from ._engine._sequences import sequences_of

        rows = sequences_of(prompt_tokens, response_tokens, sequence_lengths)
        return score(self._network, rows, args.micro_batch_tokens, self._network.distribution(), values)

    @callboard.method(mutates=True)
    def train(
        self,
        prompt_tokens: Tokens,
        response_tokens: Tokens,
        values: TokenValues,
        returns: TokenValues,
        loss_mask: TokenValues | None = None,
        sequence_lengths: Tokens | None = None,
        *,
        args: CriticArgs,
    ) -> None:
        """Makes one update on the clipped value loss for each mini-batch."""
        from ._engine._objectives import Responses, train_critic

        distribution = self._network.distribution()
        responses = Responses(self._network, prompt_tokens, response_tokens, loss_mask, distribution, sequence_lengths)
        train_critic(self._learner, responses, values, returns, args)
