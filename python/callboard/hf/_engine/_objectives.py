"""What the trainer and the critic minimise."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import callboard
import callboard.torch

from .._columns import Tokens, TokenValues
from .._settings import CriticArgs, TrainArgs
from ._learning import Learner, Share
from ._network import Distribution, Network
from ._scoring import check_rows, token_log_probs, token_values

_DEFAULT_KL_WEIGHT = 0.001


class Responses:
    """A call's rows, and the tokens of them that count."""

    def __init__(
        self,
        network: Network,
        prompts: Tokens,
        responses: Tokens,
        loss_mask: TokenValues | None,
        distribution: Distribution,
    ) -> None:
        self._network, self._prompts, self.responses, self._distribution = network, prompts, responses, distribution
        self.lengths = check_rows(network, prompts, responses, distribution)
        self.check(loss_mask=loss_mask)
        self._mask = [row != 0 for row in loss_mask or [np.ones_like(response) for response in responses]]
        self.loss_tokens = [int(row.sum()) for row in self._mask]

    def check(self, **columns: Sequence[Any] | None) -> None:
        for name, column in columns.items():
            if column is not None and list(map(np.shape, column)) != list(map(np.shape, self.responses)):
                raise callboard.InvalidError(f"{name} must have one value for each of a row's response_tokens")

    def inputs(self, share: Share) -> tuple[Network, Any, Tokens, Tokens, Distribution]:
        prompts, responses = ([column[row] for row in share.rows] for column in (self._prompts, self.responses))
        return self._network, share.model, prompts, responses, self._distribution

    def padded(self, share: Share, column: Sequence[Any]) -> torch.Tensor:
        return callboard.torch.to(callboard.pad([column[row] for row in share.rows])[0], self._network.device)

    def mask(self, share: Share) -> torch.Tensor:
        return self.padded(share, self._mask) & share.counts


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
    rows.check(log_probs=log_probs, advantage=advantages, ref_log_probs=ref_log_probs)
    args = dataclasses.replace(args, kl_weight=_kl_weight(args.kl_weight, ref_log_probs is not None))

    def objective(share: Share) -> dict[str, torch.Tensor]:
        result = callboard.torch.policy_loss(
            args,
            token_log_probs(*rows.inputs(share)),
            rows.padded(share, log_probs),
            rows.padded(share, advantages),
            rows.mask(share),
            rows.padded(share, ref_log_probs) if ref_log_probs else None,
            total_rows=share.total_rows,
            total_tokens=share.total_tokens,
        )
        return {name: value for name, value in result._asdict().items() if name != "kl" or ref_log_probs}

    learner.learn(rows.lengths, rows.loss_tokens, args, objective)


def train_critic(
    learner: Learner, rows: Responses, values: TokenValues, returns: TokenValues, args: CriticArgs
) -> None:
    rows.check(values=values, returns=returns)

    def objective(share: Share) -> dict[str, torch.Tensor]:
        return callboard.torch.value_loss(
            args,
            token_values(*rows.inputs(share)),
            rows.padded(share, values),
            rows.padded(share, returns),
            rows.mask(share),
            total_rows=share.total_rows,
            total_tokens=share.total_tokens,
        )._asdict()

    learner.learn(rows.lengths, rows.loss_tokens, args, objective)
