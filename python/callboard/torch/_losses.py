"""The losses in torch. They agree with Go's rl package."""

from typing import NamedTuple

import torch

from .._objective import PolicyLoss, PreferenceLoss, ValueLoss

_MAX_LOG_RATIO = 20  # keeps exp finite
_MAX_K3 = 10


def kl(estimator: str, log_probs: torch.Tensor, ref_log_probs: torch.Tensor) -> torch.Tensor:
    """Returns each token's estimate of the KL divergence from a reference: k1, k2, k3 or abs."""
    difference = log_probs - ref_log_probs
    if estimator in ("k1", "kl"):
        return difference
    if estimator in ("k2", "mse"):
        return difference.square() / 2
    if estimator in ("k3", "low_var_kl"):
        difference = difference.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        return (torch.expm1(-difference) + difference).clamp(max=_MAX_K3)
    if estimator == "abs":
        return difference.abs()
    raise ValueError(f"unknown KL estimator {estimator!r}; use k1, k2, k3 or abs")


class _Kept:
    """The tokens that a mask keeps, and what they count for in their mini-batch."""

    def __init__(self, mask: torch.Tensor, total_rows: int | None, total_tokens: int | None) -> None:
        self._mask = mask != 0
        self._lengths = self._mask.sum(dim=1, keepdim=True)
        self._tokens = max(int(self._lengths.sum()) if total_tokens is None else total_tokens, 1)
        self._rows = max(int(self._lengths.count_nonzero()) if total_rows is None else total_rows, 1)

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        return values.expand_as(self._mask)[self._mask].float()

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        return values.detach().sum() / self._tokens

    def aggregate(self, losses: torch.Tensor, settings: PolicyLoss | ValueLoss) -> torch.Tensor:
        if settings.aggregation == "seq-mean-token-mean":
            losses = losses / self(self._lengths)
        divisors = {"token-mean": self._tokens, "seq-mean-token-sum-norm": self._rows * settings.norm_length}
        return losses.sum() / divisors.get(settings.aggregation, self._rows)


class PolicyResult(NamedTuple):
    """A micro-batch's share of its mini-batch's results. All but the loss are means over tokens."""

    loss: torch.Tensor
    kl: torch.Tensor
    approx_kl: torch.Tensor
    clip_fraction: torch.Tensor
    dual_clip_fraction: torch.Tensor


def policy_loss(
    settings: PolicyLoss,
    log_probs: torch.Tensor,
    old_log_probs: torch.Tensor,
    advantages: torch.Tensor,
    mask: torch.Tensor,
    ref_log_probs: torch.Tensor | None = None,
    *,
    total_rows: int | None = None,
    total_tokens: int | None = None,
) -> PolicyResult:
    """Returns the loss of the tokens that mask keeps. The tensors are [rows, tokens]; advantages may be [rows, 1].

    For a micro-batch, give the totals of its mini-batch. Nothing under the mask has any effect, not even a NaN.
    """
    if settings.kl_weight and ref_log_probs is None:
        raise ValueError("kl_weight is set, and there are no reference log-probabilities")
    kept = _Kept(mask, total_rows, total_tokens)
    log_probs, advantages = kept(log_probs), kept(advantages)
    log_ratio = (log_probs - kept(old_log_probs)).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    ratio, (low, high) = log_ratio.exp(), settings._clip_range
    losses, bounded = -advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high)
    clipped = bounded > losses
    losses = torch.where(clipped, bounded, losses)
    cap = -advantages * (settings.dual_clip or torch.inf)
    capped = (advantages < 0) & (losses > cap)
    losses = torch.where(capped, cap, losses)

    divergence = torch.zeros_like(losses)
    if ref_log_probs is not None:
        divergence = kl(settings.kl_estimator, log_probs, kept(ref_log_probs))
    if settings.kl_weight:
        losses = losses + settings.kl_weight * divergence

    return PolicyResult(kept.aggregate(losses, settings), *map(kept.mean, (divergence, -log_ratio, clipped, capped)))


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
    kept = _Kept(mask, total_rows, total_tokens)
    predictions, old_values, returns = kept(predictions), kept(old_values), kept(returns)
    free = (predictions - returns).square()
    held = (predictions.clamp(old_values - settings.clip, old_values + settings.clip) - returns).square()
    return ValueResult(kept.aggregate(torch.where(held > free, held, free) / 2, settings), kept.mean(held > free))


def preference_loss(settings: PreferenceLoss, chosen: torch.Tensor, rejected: torch.Tensor) -> torch.Tensor:
    """Returns the loss of each pair of rewards."""
    return -torch.nn.functional.logsigmoid(chosen - rejected) + settings.center_weight * (chosen + rejected).square()
