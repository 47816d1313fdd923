"""Rollouts of several turns. Tokens are only ever appended, so the trainer sees the very ones that were sampled."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

import callboard

from ..._chat import Message, as_messages, with_reply
from .._columns import Masks, Texts, Tokens, TokenValues, Tools, Turns
from .._settings import SamplingArgs
from ._responses import NO_TOKENS, NO_VALUES, Responder
from ._text import plain_observation


class History(NamedTuple):
    """A row's turns so far. One that is dropped has no prompt."""

    prompt: Any
    response: Any
    log_probs: Any
    mask: Any
    messages: list[Message]


def turn(
    sampler: Responder,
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
    sampler.begin(args)
    dialogues = Dialogues(sampler, prompt, tools or [None] * len(prompt), args)
    if response_tokens is None:
        return dialogues.take_turn(dialogues.begin(observation), None)
    if prompt_tokens is None or log_probs is None or loss_mask is None or messages is None:
        raise callboard.InvalidError(
            "turn was given response_tokens, so it needs their prompt_tokens, log_probs, loss_mask and messages too"
        )
    earlier = map(History, prompt_tokens, response_tokens, log_probs, loss_mask, messages)
    return dialogues.take_turn(list(earlier), observation)


@dataclasses.dataclass
class Dialogues:
    """The rows of one call."""

    sampler: Responder
    prompts: Texts
    tools: Tools
    args: SamplingArgs

    def begin(self, observations: Texts | None) -> list[History]:
        """Returns the rows before their first turn. An observation that comes so early is part of the prompt."""
        prompts = list(self.prompts)
        for row, observation in enumerate(observations or ()):
            if observation and self.args.is_plain(prompts[row]):
                prompts[row] = f"{prompts[row]}{plain_observation(observation)}"
            elif observation:
                observed = as_messages(observation, "user", "observation")
                prompts[row] = as_messages(prompts[row], "user", "prompt") + observed
        return [
            History(tokens, NO_TOKENS, NO_VALUES, np.empty(0, bool), self.args.messages(prompt))
            for prompt, tokens in zip(prompts, self.sampler.encode(prompts, self.tools, self.args), strict=True)
        ]

    def take_turn(self, histories: list[History], observations: Texts | None) -> Turns:
        """A row that has no room for its observation and max_new_tokens stays as it is, with an empty action."""
        sampler, observed, contexts = self.sampler, {}, {}
        for row, history in enumerate(histories):
            if not len(history.prompt):
                continue
            between = self._between(row, history, observations[row]) if observations else NO_TOKENS
            context = np.concatenate([history.prompt, history.response, between])
            if sampler.fits(len(context), self.args):
                observed[row], contexts[row] = between, context
            else:
                callboard.metrics().sum("out_of_room", 1)
        sampled = sampler.extend(contexts, self.args)

        turns = Turns([], [], [], [], [], [], [], [])
        for row, (prompt, response, log_probs, mask, messages) in enumerate(histories):
            between, (action, new_log_probs) = observed.get(row, NO_TOKENS), sampled.get(row, (NO_TOKENS, NO_VALUES))
            turns.action.append(sampler.decode(action))
            if row in sampled:
                heard = as_messages(observations[row], "user", "observation") if observations else []
                messages = with_reply(messages + heard, as_messages(turns.action[row], "assistant", "action"))
            turns.messages.append(messages)
            turns.prompt_tokens.append(prompt)
            turns.response_tokens.append(np.concatenate([response, between, action]))
            turns.log_probs.append(np.concatenate([log_probs, np.zeros(len(between), np.float32), new_log_probs]))
            turns.loss_mask.append(np.concatenate([mask, np.zeros(len(between), bool), np.ones(len(action), bool)]))
            turns.response.append(self._actions(turns.response_tokens[row], turns.loss_mask[row]))
            turns.truncated.append(sampler.is_cut(action, self.args))
        return turns

    def _between(self, row: int, history: History, observation: Any) -> Any:
        return self.sampler.between(self.prompts[row], history.response, observation, self.tools[row], self.args)

    def _actions(self, tokens: Any, mask: Any) -> str:
        starts = np.flatnonzero(np.diff(mask, prepend=False))
        return "\n".join(map(self.sampler.decode, np.split(tokens, starts)[1::2]))
