"""The actor that samples responses."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import callboard

from .._objective import at_least
from ._base import Distribution, Masks, Texts, Tokens, TokenValues, Tools
from ._lm import CausalLM
from ._text import Prompting

_HOLDS = {"prompt": "messages", "observation": "messages", "tools": "tools"}


@dataclasses.dataclass
class SamplingArgs(Prompting):
    max_new_tokens: int = 256
    temperature: float = 1.0
    """0 takes the likeliest token."""
    top_k: int = 0
    top_p: float = 1.0
    micro_batch_tokens: int = 32768

    def __post_init__(self) -> None:
        at_least(1, self, "max_new_tokens")
        at_least(0, self, "temperature", "top_k", "micro_batch_tokens")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p is {self.top_p}; it must be above 0 and at most 1")


class Samples(NamedTuple):
    response: list[str]
    prompt_tokens: Tokens
    response_tokens: Tokens
    log_probs: TokenValues
    truncated: list[bool]


class Turns(NamedTuple):
    """All but the action hold every turn so far. The response is the actions alone, a line apart."""

    action: list[str]
    response: list[str]
    prompt_tokens: Tokens
    response_tokens: Tokens
    log_probs: TokenValues
    loss_mask: Masks
    truncated: list[bool]
    messages: list[list[dict[str, Any]]]


@dataclasses.dataclass
class Policy(CausalLM):
    """Samples from a causal language model, with the weights of a trainer or with its own."""

    def setup(self) -> None:
        from transformers import AutoModelForCausalLM

        from ._network import Network
        from ._sampling import Sampler

        self._network = Network(self, AutoModelForCausalLM)
        self._network.place()
        self._sampler = Sampler(self._network, self._text)

    @callboard.method(drops=True, holds=_HOLDS)
    def generate(self, prompt: Texts, tools: Tools | None = None, *, args: SamplingArgs) -> Samples:
        """Samples a response to each prompt, which is text or chat messages."""
        return self._sampler.sample(prompt, tools or [None] * len(prompt), args, self._begin_sampling(args))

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
        from ._turns import Dialogues, History

        dialogues = Dialogues(self._sampler, prompt, tools or [None] * len(prompt), args, self._begin_sampling(args))
        if response_tokens is None:
            return dialogues.take_turn(dialogues.begin(observation), None)
        if prompt_tokens is None or log_probs is None or loss_mask is None or messages is None:
            raise callboard.InvalidError(
                "turn was given response_tokens, so it needs their prompt_tokens, log_probs, loss_mask and messages too"
            )
        earlier = map(History, prompt_tokens, response_tokens, log_probs, loss_mask, messages)
        return dialogues.take_turn(list(earlier), observation)

    def _begin_sampling(self, args: SamplingArgs) -> Distribution:
        """Returns the distribution to sample from, and passes it on with the tokens."""
        temperature, size = distribution = self._distribution(args.temperature)
        for column in ("response_tokens", "response", "messages"):
            callboard.set_origin(column, callboard.Origin(temperature, self._text.digest(size), size))
        return distribution

    def import_weights(self, buckets: Iterable[list[callboard.Weight]]) -> None:
        self._network.assign((weight.name, weight.torch()) for bucket in buckets for weight in bucket)

    def receive_weights(self, channel: callboard.Channel) -> None:
        from callboard.torch import receive_weights

        self._network.assign(receive_weights(channel))
