"""Masks, KL estimators, and the losses of critics and reward models. They agree with Go's rl package."""

from typing import NamedTuple

import torch

from .._objective import PolicyLoss, PreferenceLoss, ValueLoss

MAX_LOG_RATIO = 20  # keeps exp finite
_MAX_K3 = 10


def kl(estimator: str, log_probs: torch.Tensor, ref_log_probs: torch.Tensor) -> torch.Tensor:
    """Returns each token's estimate of the KL divergence from a reference: k1, k2, k3 or abs."""
    difference = log_probs - ref_log_probs
    if estimator in ("k1", "kl"):
        return difference
    if estimator in ("k2", "mse"):
        return difference.square() / 2
    if estimator in ("k3", "low_var_kl"):
        difference = difference.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        return (torch.expm1(-difference) + difference).clamp(max=_MAX_K3)
    if estimator == "abs":
        return difference.abs()
    raise ValueError(f"unknown KL estimator {estimator!r}; use k1, k2, k3 or abs")


class Kept:
    """The tokens that a mask keeps, and what they count for in their mini-batch."""

    def __init__(self, mask: torch.Tensor, total_rows: int | None, total_tokens: int | None) -> None:
        self._mask = mask != 0
        self._lengths = self._mask.sum(dim=1, keepdim=True)
        self.tokens = max(int(self._lengths.sum()) if total_tokens is None else total_tokens, 1)
        self._rows = max(int(self._lengths.count_nonzero()) if total_rows is None else total_rows, 1)

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        return values.expand_as(self._mask)[self._mask].float()

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        return values.detach().sum() / self.tokens

    def aggregate(self, losses: torch.Tensor, settings: PolicyLoss | ValueLoss) -> torch.Tensor:
        if settings.aggregation == "seq-mean-token-mean":
            losses = losses / self(self._lengths)
        divisors = {"token-mean": self.tokens, "seq-mean-token-sum-norm": self._rows * settings.norm_length}
        return losses.sum() / divisors.get(str(settings.aggregation), self._rows)


class ValueResult(NamedTuple):
    """A micro-batch's share of its mini-batch's results."""

    loss: torch.Tensor
    clip_fraction: torch.Tensor


def value_loss(
    settings: ValueLoss,
    predictions: torch.Tensor,
    old_values: torch.Tensor,
    returns: torch.Tensor,
    mask: torch.Tensor,
    *,
    total_rows: int | None = None,
    total_tokens: int | None = None,
) -> ValueResult:
    """Returns the critic's loss. The tensors, the mask and the totals are as in policy_loss."""
    kept = Kept(mask, total_rows, total_tokens)
    predictions, old_values, returns = kept(predictions), kept(old_values), kept(returns)
    free = (predictions - returns).square()
    held = (predictions.clamp(old_values - settings.clip, old_values + settings.clip) - returns).square()
    return ValueResult(kept.aggregate(torch.where(held > free, held, free) / 2, settings), kept.mean(held > free))


def preference_loss(settings: PreferenceLoss, chosen: torch.Tensor, rejected: torch.Tensor) -> torch.Tensor:
    """Returns the loss of each pair of rewards."""
    return -torch.nn.functional.logsigmoid(chosen - rejected) + settings.center_weight * (chosen + rejected).square()
