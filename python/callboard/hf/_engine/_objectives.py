"""Lays sampled responses out for a loss, and trains the critic on them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import callboard
import callboard.torch

from .._columns import Tokens, TokenValues
from .._settings import CriticArgs
from . import _forward
from ._dealing import Example
from ._learning import Learner, Share
from ._network import Distribution, Network
from ._scoring import check_rows, row_of
from ._sequences import STAND_IN, Piece, sequences_of


@dataclasses.dataclass
class Responses:
    """A call's rows, and the tokens of them that count."""

    network: Network
    prompts: Tokens
    responses: Tokens
    loss_mask: TokenValues | None
    distribution: Distribution
    sequence_lengths: Tokens | None = None

    def examples(
        self, columns: dict[str, TokenValues], by_row: bool, left_out: Sequence[bool] | None = None
    ) -> tuple[list[Example], list[int]]:
        """Returns them with the row of each. They keep the columns' values only for the tokens that count.

        An episode's sequences go to any passes, unless the loss is by_row and so needs them in one.
        """
        rows = sequences_of(self.prompts, self.responses, self.sequence_lengths)
        check_rows(self.network, rows, self.distribution)
        for name, column in (columns | {"loss_mask": self.loss_mask}).items():
            if column is not None and list(map(np.shape, column)) != list(map(np.shape, self.responses)):
                raise callboard.InvalidError(f"{name} must have one value for each of a row's response_tokens")
        examples, owners = [], []
        for i, pieces in enumerate(rows):
            kept = np.flatnonzero(self.loss_mask[i]) if self.loss_mask else np.arange(len(self.responses[i]))
            kept = kept[:0] if left_out is not None and left_out[i] else kept
            parts = [
                (it, own)
                for it in pieces
                if len(own := kept[(kept >= it.start) & (kept < it.start + len(it.response))])
            ]
            parts = parts or [(STAND_IN, kept)]
            for together in [parts] if by_row else [[part] for part in parts]:
                examples.append(_example(together, {name: column[i] for name, column in columns.items()}))
                owners.append(i)
        return examples, owners

    def padded(self, share: Share, compute: Callable[..., torch.Tensor]) -> tuple[Any, dict[str, Any], Any]:
        """Returns the model's outputs, the columns and their mask, each as [rows, most tokens]."""
        columns, mask = padded_columns(share.examples, self.network.device)
        outputs = share.root(
            compute, self.network, [row for each in share.examples for row in each.rows], self.distribution
        )
        places = mask.view(*mask.shape, *[1] * (outputs.ndim - 1))
        return outputs.new_zeros(*mask.shape, *outputs.shape[1:]).masked_scatter(places, outputs), columns, mask


def _example(parts: list[tuple[Piece, Any]], columns: dict[str, Any]) -> Example:
    """Takes sequences, each with the places in its row of the tokens that count."""
    rows = [row_of(piece.prompt, piece.response, kept - piece.start) for piece, kept in parts]
    if len(rows) > 1:  # passes are planned on the belief that an example has one prefix
        rows = [row._replace(shared=0) for row in rows]
    kept = np.concatenate([kept for _, kept in parts])
    return Example(tuple(rows), {name: values[kept] for name, values in columns.items()}, len(kept))


def padded_columns(examples: Sequence[Example], device: torch.device) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """Returns the examples' columns, and their mask."""
    columns = {name: callboard.pad([each.columns[name] for each in examples])[0] for name in examples[0].columns}
    mask = callboard.pad([np.empty(each.loss_tokens, bool) for each in examples])[1]
    return callboard.torch.to((columns, mask), device)


def train_critic(
    learner: Learner, rows: Responses, values: TokenValues, returns: TokenValues, args: CriticArgs
) -> None:
    def objective(share: Share) -> dict[str, torch.Tensor]:
        predictions, columns, mask = rows.padded(share, _forward.values)
        return callboard.torch.value_loss(
            args,
            predictions,
            columns["values"],
            columns["returns"],
            mask & share.counts,
            total_rows=share.update.loss_rows,
            total_tokens=share.update.loss_tokens,
        )._asdict()

    examples, owners = rows.examples({"values": values, "returns": returns}, by_row=args.aggregation != "token-mean")
    learner.learn(learner.plan(examples, args, owners), objective)
