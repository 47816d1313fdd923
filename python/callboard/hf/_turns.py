"""Rollouts of several turns. Tokens are only ever appended, so the trainer sees the very ones that were sampled."""

from typing import Any, TypeAlias

import numpy as np

import callboard

from ._base import Texts, as_messages
from ._policy import SamplingArgs, Turns
from ._sampling import Sampler, is_plain

History: TypeAlias = tuple[Any, Any, Any, Any]
"""A row's prompt tokens, response tokens, log-probabilities and mask."""

_ACTION = "CALLBOARD-ACTION-GOES-HERE"
_NO_TOKENS, _NO_VALUES = np.empty(0, np.int32), np.empty(0, np.float32)


def begin(sampler: Sampler, prompts: Texts, observations: Texts | None, args: SamplingArgs) -> list[History]:
    """Returns the rows before their first turn. An observation that comes so early is part of the prompt."""
    histories = []
    for row, prompt in enumerate(prompts):
        if observations and (observation := observations[row]):
            if is_plain(prompt, args):
                prompt = f"{prompt}{_text(observation)}"
            else:
                prompt = as_messages(prompt, "user", "prompt") + as_messages(observation, "user", "observation")
        histories.append((sampler.encode(prompt, args), _NO_TOKENS, _NO_VALUES, np.empty(0, bool)))
    return histories


def take_turn(
    sampler: Sampler, histories: list[History], prompts: Texts, observations: Texts | None, args: SamplingArgs
) -> Turns:
    """A row that has no room for its observation and max_new_tokens stays as it is, with an empty action."""
    observed, contexts = {}, {}
    for row, (prompt, response, _, _) in enumerate(histories):
        between = _between(sampler, prompts[row], response, observations[row], args) if observations else _NO_TOKENS
        if sampler.fits(len(prompt) + len(response) + len(between), args):
            observed[row], contexts[row] = between, np.concatenate([prompt, response, between])
        else:
            callboard.metrics().sum("out_of_room", 1)
    sampled = sampler.extend(contexts, args)

    turns = Turns([], [], [], [], [], [], [])
    for row, (prompt, response, log_probs, mask) in enumerate(histories):
        between, (action, action_log_probs) = observed.get(row, _NO_TOKENS), sampled.get(row, (_NO_TOKENS, _NO_VALUES))
        tokens = np.concatenate([response, between, action])
        turns.action.append(sampler.decode(action))
        turns.response.append(sampler.decode(tokens))
        turns.prompt_tokens.append(prompt)
        turns.response_tokens.append(tokens)
        turns.log_probs.append(np.concatenate([log_probs, np.zeros(len(between), np.float32), action_log_probs]))
        turns.loss_mask.append(np.concatenate([mask, np.zeros(len(between), bool), np.ones(len(action), bool)]))
        turns.truncated.append(len(action) == 0 or action[-1] not in sampler.ends)
    return turns


def _between(sampler: Sampler, prompt: Any, response: Any, observation: Any, args: SamplingArgs) -> Any:
    """Returns the tokens that close the last action, say the observation, and open the next action."""
    if is_plain(prompt, args):
        return np.array(sampler.tokenizer.encode(_text(observation), add_special_tokens=False), np.int32)
    messages = [
        *as_messages(prompt, "user", "prompt"),
        {"role": "assistant", "content": _ACTION},
        *as_messages(observation, "user", "observation"),
    ]
    _, found, text = sampler.apply_template(messages, args).partition(_ACTION)
    if not found:
        raise callboard.InvalidError("the model's chat template leaves out earlier turns; choose another model")
    tokens = sampler.tokenizer.encode(text, add_special_tokens=False)
    closed = response[-1] in sampler.ends and tokens[:1] == [response[-1]]
    return np.array(tokens[1:] if closed else tokens, np.int32)


def _text(observation: Any) -> str:
    if not isinstance(observation, str):
        raise callboard.InvalidError(f"the observation {observation!r:.60} is not text, so give turn `chat: true`")
    return observation
