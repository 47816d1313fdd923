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


@dataclasses.dataclass
class Responses:
    """A call's rows, and the tokens of them that count."""

    network: Network
    prompts: Tokens
    responses: Tokens
    loss_mask: TokenValues | None
    distribution: Distribution

    def examples(self, columns: dict[str, TokenValues], left_out: Sequence[bool] | None = None) -> list[Example]:
        """Keeps the columns' values only for the tokens that count."""
        check_rows(self.network, self.prompts, self.responses, self.distribution)
        for name, column in (columns | {"loss_mask": self.loss_mask}).items():
            if column is not None and list(map(np.shape, column)) != list(map(np.shape, self.responses)):
                raise callboard.InvalidError(f"{name} must have one value for each of a row's response_tokens")
        examples = []
        for i, (prompt, response) in enumerate(zip(self.prompts, self.responses, strict=True)):
            kept = np.flatnonzero(self.loss_mask[i]) if self.loss_mask else np.arange(len(response))
            kept = kept[:0] if left_out is not None and left_out[i] else kept
            values = {name: column[i][kept] for name, column in columns.items()}
            examples.append(Example((row_of(prompt, response, kept),), values, len(kept)))
        return examples

    def padded(self, share: Share, compute: Callable[..., torch.Tensor]) -> tuple[Any, dict[str, Any], Any]:
        """Returns the model's outputs, the columns and their mask, each as [rows, most tokens]."""
        columns, mask = padded_columns(share.examples, self.network.device)
        outputs = share.root(compute, self.network, [each.rows[0] for each in share.examples], self.distribution)
        places = mask.view(*mask.shape, *[1] * (outputs.ndim - 1))
        return outputs.new_zeros(*mask.shape, *outputs.shape[1:]).masked_scatter(places, outputs), columns, mask


def padded_columns(examples: Sequence[Example], device: torch.device) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """Returns the examples' columns, and their mask."""
    columns = {name: callboard.pad([each.columns[name] for each in examples])[0] for name in examples[0].columns}
    mask = callboard.pad([each.rows[0].read for each in examples])[1]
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

    learner.learn(learner.plan(rows.examples({"values": values, "returns": returns}), args), objective)
