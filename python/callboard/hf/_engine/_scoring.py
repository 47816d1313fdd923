"""Forward passes that give a number for each token of a response."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import callboard

from .._columns import TokenValues
from ._network import Distribution, Network
from ._passes import Row
from ._sequences import STAND_IN, Piece


def check_rows(network: Network, rows: list[list[Piece]], distribution: Distribution) -> None:
    vocabulary = distribution.size
    for prompt, response, _ in itertools.chain(*rows):
        tokens = np.concatenate([prompt, response])
        if len(prompt) == 0 or len(response) == 0:
            raise callboard.InvalidError("prompt_tokens and response_tokens need at least one token in each row")
        if tokens.min() < 0 or tokens.max() >= vocabulary:
            raise callboard.InvalidError(f"a token is outside the model's {vocabulary}; give all models one tokenizer")
        if network.max_tokens and len(tokens) > network.max_tokens:
            raise callboard.InvalidError(_too_long(len(tokens), network))


def _too_long(length: int, network: Network) -> str:
    return (
        f"a row of {length} tokens is over the model's limit of {network.max_tokens}; "
        "lower max_new_tokens, shorten such prompts, or choose a model with a longer context"
    )


def row_of(prompt: Any, response: Any, wanted: Any) -> Row:
    """Returns what predicts the response's tokens at the wanted positions. It ends before the last of them."""
    tokens = np.concatenate([prompt, response[: wanted.max(initial=0)]])
    return Row(tokens, len(prompt), len(prompt) - 1 + wanted, response[wanted])


def score(
    network: Network,
    rows: list[list[Piece]],
    budget: int,
    distribution: Distribution,
    compute: Callable[..., torch.Tensor],
) -> TokenValues:
    for row, pieces in enumerate(rows):
        length = max((len(each.prompt) + len(each.response) for each in pieces), default=0)
        if network.max_tokens and length > network.max_tokens:
            callboard.drop(row, _too_long(length, network))
            pieces.clear()
    check_rows(network, rows, distribution)
    asked = [
        [row_of(prompt, response, np.arange(len(response))) for prompt, response, _ in pieces or [STAND_IN]]
        for pieces in rows
    ]
    scores = score_joined(network, asked, budget, distribution, compute)
    return [each if pieces else each[:0] for each, pieces in zip(scores, rows, strict=True)]


def score_joined(network: Network, rows: Sequence[Sequence[Row]], *settings: Any) -> TokenValues:
    """Is score_rows for rows of several sequences, whose values it puts end to end."""
    scores = iter(score_rows(network, list(itertools.chain(*rows)), *settings))
    return [np.concatenate([next(scores) for _ in row]) for row in rows]


@torch.no_grad()
def score_rows(
    network: Network, rows: Sequence[Row], budget: int, distribution: Distribution, compute: Callable[..., torch.Tensor]
) -> TokenValues:
    """Returns a value for each position that is read."""
    scores: dict[int, Any] = {}
    for chosen in network.passes(rows, budget):
        with network.making_pass(passed := [rows[i] for i in chosen], "args.micro_batch_tokens"):
            run = network.root(compute, network, passed, distribution).cpu().numpy()
        scores |= zip(chosen, np.split(run, np.cumsum([len(row.read) for row in passed[:-1]])), strict=True)
    return [scores[row] for row in range(len(rows))]
