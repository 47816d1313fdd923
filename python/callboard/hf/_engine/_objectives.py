"""What the trainer and the critic minimise."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import callboard
import callboard.torch

from .._columns import Tokens, TokenValues
from .._settings import CriticArgs, TrainArgs
from . import _forward
from ._dealing import Example
from ._learning import Learner, Share
from ._network import Distribution, Network
from ._scoring import check_rows, row_of

_DEFAULT_KL_WEIGHT = 0.001


@dataclasses.dataclass
class Responses:
    """A call's rows, and the tokens of them that count."""

    network: Network
    prompts: Tokens
    responses: Tokens
    loss_mask: TokenValues | None
    distribution: Distribution

    def examples(self, **columns: Sequence[Any] | None) -> list[Example]:
        """Keeps the columns' values only for the tokens that count."""
        check_rows(self.network, self.prompts, self.responses, self.distribution)
        for name, column in (columns | {"loss_mask": self.loss_mask}).items():
            if column is not None and list(map(np.shape, column)) != list(map(np.shape, self.responses)):
                raise callboard.InvalidError(f"{name} must have one value for each of a row's response_tokens")
        examples = []
        for i, (prompt, response) in enumerate(zip(self.prompts, self.responses, strict=True)):
            kept = np.flatnonzero(self.loss_mask[i]) if self.loss_mask else np.arange(len(response))
            values = {name: column[i][kept] for name, column in columns.items() if column is not None}
            examples.append(Example((row_of(prompt, response, kept),), values, len(kept)))
        return examples

    def padded(self, share: Share, compute: Callable[..., torch.Tensor]) -> tuple[Any, dict[str, Any], Any]:
        """Returns the model's outputs, the columns and their mask, each as [rows, most tokens]."""
        rows, device = [each.rows[0] for each in share.examples], self.network.device
        mask = callboard.torch.to(callboard.pad([row.read for row in rows])[1], device)
        columns = {
            name: callboard.torch.to(callboard.pad([each.columns[name] for each in share.examples])[0], device)
            for name in share.examples[0].columns
        }
        outputs = share.root(compute, self.network, rows, self.distribution)
        return outputs.new_zeros(mask.shape).masked_scatter(mask, outputs), columns, mask & share.counts


def _kl_weight(given: float | None, has_reference: bool) -> float:
    """Makes a penalty count once."""
    held = callboard.origin("advantage").kl_weight
    if given is None:
        return _DEFAULT_KL_WEIGHT if has_reference and not held else 0
    if given and held:
        raise callboard.InvalidError(
            f"kl_weight is {given:g}, but the advantages hold a KL penalty of weight {held:g} already; "
            "give kl_weight to one of the two stages"
        )
    if given and not has_reference:
        raise callboard.InvalidError("kl_weight needs the column ref_log_probs")
    return given


def train_policy(
    learner: Learner,
    rows: Responses,
    log_probs: TokenValues,
    advantage: list[Any],
    ref_log_probs: TokenValues | None,
    args: TrainArgs,
) -> None:
    try:
        advantages = [np.asarray(row, np.float32) for row in advantage]
    except (TypeError, ValueError) as error:
        raise callboard.InvalidError(f"advantage must be numbers: {error}") from None
    if all(row.size == 1 for row in advantages):
        advantages = [row.repeat(len(tokens)) for row, tokens in zip(advantages, rows.responses, strict=True)]
    examples = rows.examples(log_probs=log_probs, advantage=advantages, ref_log_probs=ref_log_probs)
    args = dataclasses.replace(args, kl_weight=_kl_weight(args.kl_weight, ref_log_probs is not None))
    if not args.kl_weight:
        examples = [each._replace(teaches=bool(each.columns["advantage"].any())) for each in examples]

    def objective(share: Share) -> dict[str, torch.Tensor]:
        new_log_probs, columns, mask = rows.padded(share, _forward.log_probs)
        result = callboard.torch.policy_loss(
            args,
            new_log_probs,
            columns["log_probs"],
            columns["advantage"],
            mask,
            columns.get("ref_log_probs"),
            total_rows=share.total_rows,
            total_tokens=share.total_tokens,
        )
        return {name: value for name, value in result._asdict().items() if name != "kl" or ref_log_probs}

    learner.learn(examples, args, objective)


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
            mask,
            total_rows=share.total_rows,
            total_tokens=share.total_tokens,
        )._asdict()

    learner.learn(rows.examples(values=values, returns=returns), args, objective)
