"""All that a policy does with text: takes prompts to tokens and tokens to responses, and says where those end."""

import abc
from typing import Any

import numpy as np

import callboard

from .._columns import Samples, Texts, Tools
from .._settings import SamplingArgs
from ._parsing import Parser
from ._text import Text

NO_TOKENS, NO_VALUES = np.empty(0, np.int32), np.empty(0, np.float32)


def end_tokens(generation_config: Any, tokenizer: Any) -> list[int]:
    ends = generation_config.eos_token_id
    return sorted({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})


class Responder(abc.ABC):
    sampler = ""
    """As in callboard.Origin."""

    def __init__(self, text: Text, ends: list[int], size: int, max_tokens: int | None) -> None:
        """It samples from the ids below `size`."""
        self.text, self.ends, self.size, self.max_tokens = text, ends, size, max_tokens

    @abc.abstractmethod
    def extend(self, contexts: dict[int, Any], args: SamplingArgs) -> dict[int, tuple[Any, Any]]:
        """Returns new tokens and their log-probabilities. Both are keyed by position in the call's input."""

    def begin(self, args: SamplingArgs) -> None:
        """Passes the distribution on with the tokens."""
        origin = callboard.Origin(args.temperature, self.text.digest(self.size), self.size, sampler=self.sampler)
        for column in ("response_tokens", "response", "messages"):
            callboard.set_origin(column, origin)

    def generate(self, prompt: Texts, tools: Tools | None = None, *, args: SamplingArgs) -> Samples:
        self.begin(args)
        encoded = self.encode(prompt, tools or [None] * len(prompt), args)
        sampled = self.extend({row: it for row, it in enumerate(encoded) if len(it)}, args)
        answers = [sampled.get(row, (NO_TOKENS, NO_VALUES)) for row in range(len(prompt))]
        responses, log_probs = ([answer[part] for answer in answers] for part in (0, 1))
        truncated = [self.is_cut(tokens, args) for tokens in responses]
        return Samples(list(map(self.decode, responses)), encoded, responses, log_probs, truncated)

    def encode(self, prompts: Texts, tools: Tools, args: SamplingArgs) -> list[Any]:
        """Drops the prompts that are too long, and returns no tokens for them."""
        limit = self.max_tokens
        if not self.fits(1, args):
            raise callboard.InvalidError(
                f"max_new_tokens is {args.max_new_tokens}, which leaves no room for a prompt in the model's "
                f"limit of {limit}; lower it"
            )
        encoded: list[Any] = []
        for row, prompt in enumerate(prompts):
            if not row or (prompt, tools[row]) != (prompts[row - 1], tools[row - 1]):  # a group's rows are neighbours
                tokens = np.array(self.text.prompt(prompt, tools[row], args), np.int32)
            if self.fits(len(tokens), args):
                encoded.append(tokens)
            else:
                encoded.append(NO_TOKENS)
                callboard.drop(
                    row,
                    f"the prompt {str(prompt)[:60]!r} has {len(tokens)} tokens, which with max_new_tokens "
                    f"{args.max_new_tokens} is over the model's limit of {limit}; shorten such prompts, "
                    "lower max_new_tokens, or choose a model with a longer context",
                )
        return encoded

    def between(self, prompt: Any, earlier: Any, observation: Any, tools: Any, args: SamplingArgs) -> Any:
        """Returns the tokens that lead from the earlier ones, which end with an action, to the next action."""
        tokens = self.text.observation(prompt, observation, tools, args, self.ends)
        closed = self.is_closed(earlier) and tokens[:1] == [earlier[-1]]
        return np.array(tokens[1:] if closed else tokens, np.int32)

    @property
    def parser(self) -> Parser:
        return self.text.parser(self.ends)

    def find_end(self, args: SamplingArgs, tokens: list[int], known: int) -> int | None:
        """Returns the length at which a response has ended, if that is above the given one."""
        # Most rounds bring no stop text, which one look at all of their tokens shows.
        stops = self._says_stop(tokens, known, len(tokens), args)
        for end in range(known + 1, len(tokens) + 1):
            if tokens[end - 1] in self.ends or (stops and self._says_stop(tokens, end - 1, end, args)):
                return end
        return None

    def _says_stop(self, tokens: list[int], known: int, end: int, args: SamplingArgs) -> bool:
        """Looks at the tokens from `known` to `end`, and at enough before them: a token has at least one byte."""
        if not args.stop:
            return False
        start = max(known - max(len(text.encode()) for text in args.stop), 0)
        written = self.text.written(tokens[start:end], self.ends)
        return any(text in written for text in args.stop)

    def fits(self, length: int, args: SamplingArgs) -> bool:
        return not self.max_tokens or length + args.max_new_tokens <= self.max_tokens

    def decode(self, tokens: Any) -> str:
        return self.text.written(tokens.tolist(), self.ends)

    def is_closed(self, tokens: Any) -> bool:
        return len(tokens) > 0 and tokens[-1] in self.ends

    def is_cut(self, tokens: Any, args: SamplingArgs) -> bool:
        return not (self.is_closed(tokens) or self._says_stop(tokens.tolist(), len(tokens) - 1, len(tokens), args))
