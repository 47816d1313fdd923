"""The built-in policy losses. Each is written as `loss: python:FILE:NAME` would be, so copy one to begin your own.

A loss names what it reads, and gets each as a tensor of [rows, tokens]. Its keyword-only parameters are the stage's
args. It returns a loss for each token, and may add metrics. The formulas are those of Go's rl.PolicyLoss.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["cispo", "gspo", "ppo"]


def ppo(
    new_log_probs: Tensor,
    log_probs: Tensor,
    advantage: Tensor,
    *,
    clip: float | tuple[float, float] = 0.2,
    dual_clip: float = 3.0,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The clipped surrogate of PPO, GRPO and DAPO."""
    ratio = _log_ratio(new_log_probs, log_probs).exp()
    free, held = -advantage * ratio, -advantage * _clipped(ratio, clip)
    losses = held.where(held > free, free)
    cap = -advantage * (dual_clip or math.inf)
    capped = (advantage < 0) & (losses > cap)
    return cap.where(capped, losses), {"clip_fraction": held > free, "dual_clip_fraction": capped}


def gspo(
    new_log_probs: Tensor,
    log_probs: Tensor,
    advantage: Tensor,
    mask: Tensor,
    *,
    clip: float | tuple[float, float] = (3e-4, 4e-4),
) -> tuple[Tensor, dict[str, Tensor]]:
    """Clips whole rows, by the geometric mean of their ratios. A copy needs `aggregation: seq-mean-token-mean`."""
    of_row = (_log_ratio(new_log_probs, log_probs) * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(1)
    # The row's value with the token's own gradient, so that each token may have its own advantage.
    ratio = (of_row.detach() + (new_log_probs - new_log_probs.detach())).clamp(max=10).exp()
    free, held = -advantage * ratio, -advantage * _clipped(ratio, clip)
    return held.where(held > free, free), {"clip_fraction": held > free}


def cispo(
    new_log_probs: Tensor, log_probs: Tensor, advantage: Tensor, *, clip: float | tuple[float, float] = (1.0, 4.0)
) -> tuple[Tensor, dict[str, Tensor]]:
    """Clips a token's weight and not its gradient, so every token teaches."""
    ratio = _log_ratio(new_log_probs, log_probs).detach().exp()
    weight = _clipped(ratio, clip)
    return -weight * advantage * new_log_probs, {"clip_fraction": weight != ratio}


def _log_ratio(new_log_probs: Tensor, log_probs: Tensor) -> Tensor:
    return (new_log_probs - log_probs).clamp(-20, 20)  # keeps exp finite


def _clipped(ratio: Tensor, clip: float | tuple[float, float]) -> Tensor:
    low, high = clip if isinstance(clip, tuple | list) else (clip, clip)
    return ratio.clamp(1 - low, 1 + high)
