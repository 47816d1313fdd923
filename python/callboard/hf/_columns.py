"""The columns that the actors read and write."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Tokens: TypeAlias = list[NDArray[np.int32]]
TokenValues: TypeAlias = list[NDArray[np.float32]]
Masks: TypeAlias = list[NDArray[np.bool_]]
Texts: TypeAlias = list[str | list[dict[str, Any]]]
"""Each row is plain text, or chat messages."""
Tools: TypeAlias = list[str | list[dict[str, Any]] | None]

PAIR_HOLDS = dict.fromkeys(("prompt", "chosen", "rejected"), "messages") | {"tools": "tools"}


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


class PairScores(NamedTuple):
    """Each is the sum over a reply's tokens. TRL gives them the same names."""

    ref_chosen_logps: list[float]
    ref_rejected_logps: list[float]


class PairLosses(NamedTuple):
    loss: list[float]
    margin: list[float]
    correct: list[bool]


class Verdicts(NamedTuple):
    margin: list[float]
    correct: list[bool]
