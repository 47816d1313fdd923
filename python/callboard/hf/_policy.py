"""The actor that samples responses."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import callboard

from ._columns import Masks, Samples, Texts, Tokens, TokenValues, Tools, Turns
from ._lm import CausalLM
from ._settings import SamplingArgs
from ._versions import require

_HOLDS = {"prompt": "messages", "observation": "messages", "tools": "tools"}


class Replies(NamedTuple):
    reply: list[dict[str, Any]]
    prompt_tokens: Tokens
    response_tokens: Tokens
    log_probs: TokenValues


@dataclasses.dataclass
class Policy(CausalLM):
    """Samples from a causal language model, with the weights of a trainer or with its own."""

    takes_adapters = True

    def setup(self) -> None:
        require("transformers")
        from ._engine._syncing import Receiver

        self._receiver = Receiver(self)
        self._follow_receiver()

    def _follow_receiver(self) -> None:
        from ._engine._sampling import Sampler

        if self._receiver.network is not getattr(self, "_network", None):
            self._network = self._receiver.network
            self._sampler = Sampler(self._network)
        self._forget()

    def _forget(self) -> None:
        from ._engine._answering import Answerer

        self._answerer = Answerer(self._sampler)

    @callboard.method(drops=True, holds=_HOLDS)
    def generate(self, prompt: Texts, tools: Tools | None = None, *, args: SamplingArgs) -> Samples:
        """Samples a response to each prompt, which is text or chat messages."""
        return self._sampler.generate(prompt, tools, args=args)

    @callboard.method(drops=True, holds=_HOLDS)
    def turn(
        self,
        prompt: Texts,
        observation: Texts | None = None,
        prompt_tokens: Tokens | None = None,
        response_tokens: Tokens | None = None,
        log_probs: TokenValues | None = None,
        loss_mask: Masks | None = None,
        messages: list[Any] | None = None,
        tools: Tools | None = None,
        *,
        args: SamplingArgs,
    ) -> Turns:
        """Appends the observation to the turns before, masked, and samples an action after it."""
        from ._engine._turns import turn

        earlier = prompt_tokens, response_tokens, log_probs, loss_mask, messages
        return turn(self._sampler, prompt, observation, *earlier, tools, args=args)

    @callboard.method(overlaps=True)
    async def respond(
        self, request: list[dict[str, Any]], earlier_tokens: Tokens | None = None, *, args: SamplingArgs
    ) -> Replies:
        """Answers an agent's request, in passes that it shares with all others that are in flight."""
        self._sampler.begin(args)
        answers = [
            await self._answerer.answer(row, each, earlier_tokens[row] if earlier_tokens else (), args)
            for row, each in enumerate(request)
        ]
        return Replies(*([answer[part] for answer in answers] for part in range(len(Replies._fields))))

    def offload(self, parts: list[str]) -> None:
        self._forget()
        super().offload(parts)

    def import_weights(self, buckets: Iterable[list[callboard.Weight]]) -> None:
        self._receiver.take((weight.name, weight.torch()) for bucket in buckets for weight in bucket)
        self._follow_receiver()

    def receive_weights(self, channel: callboard.Channel) -> None:
        from callboard.torch import receive_weights

        self._receiver.take(receive_weights(channel))
        self._follow_receiver()
