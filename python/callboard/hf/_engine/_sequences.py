"""Cuts a call's rows into sequences. A response to a prompt is one, and an episode has any number."""

from typing import Any, NamedTuple

import numpy as np

import callboard

from .._columns import Tokens


class Piece(NamedTuple):
    prompt: Any
    response: Any
    start: int
    """Where its response begins among the row's response_tokens."""


def sequences_of(prompts: Tokens, responses: Tokens, lengths: Tokens | None) -> list[list[Piece]]:
    if lengths is None:
        return [[Piece(prompt, response, 0)] for prompt, response in zip(prompts, responses, strict=True)]
    return [_cut(*row) for row in zip(prompts, responses, lengths, strict=True)]


def _cut(prompts: Any, responses: Any, lengths: Any) -> list[Piece]:
    pieces, prompt_start, start = [], 0, 0
    for prompt, response in zip(lengths[::2], lengths[1::2], strict=False):
        pieces.append(Piece(prompts[prompt_start:][:prompt], responses[start:][:response], start))
        prompt_start, start = prompt_start + int(prompt), start + int(response)
    if (prompt_start, start, len(lengths) % 2) != (len(prompts), len(responses), 0):
        raise callboard.InvalidError("sequence_lengths do not add up to a row's prompt_tokens and response_tokens")
    return pieces


STAND_IN = Piece(np.zeros(1, np.int32), np.zeros(1, np.int32), 0)
"""Is passed for a row that has nothing to pass, since the ranks of a sharded model each need some."""
