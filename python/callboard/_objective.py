"""The settings of the losses. They need no torch, so that `callboard-head check` can check them quickly."""

import dataclasses
from typing import Any, Literal, get_args

from ._errors import hint

Aggregation = Literal["token-mean", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"]
KLEstimator = Literal["k1", "k2", "k3", "abs", "kl", "mse", "low_var_kl"]


@dataclasses.dataclass
class PolicyLoss:
    """PPO's clipped surrogate, which GRPO uses too. The keys and formulas are those of Go's rl.PolicyLoss."""

    clip: float | tuple[float, float] = 0.2
    """Bounds the probability ratio to [1 - low, 1 + high]. One value is both."""
    dual_clip: float = 3.0
    """Caps the surrogate where the advantage is negative. 0 is no cap."""
    aggregation: Aggregation = "token-mean"
    norm_length: int = 0
    """What seq-mean-token-sum-norm divides each row's sum by."""
    kl_estimator: KLEstimator = "k3"
    kl_weight: float = 0.0

    def __post_init__(self) -> None:
        if min(self._clip_range) < 0:
            raise ValueError(f"clip is {self.clip}; it must be at least 0")
        if self.dual_clip != 0 and not self.dual_clip > 1:
            raise ValueError(f"dual_clip is {self.dual_clip}; it must be above 1 (usually 3), or 0 for none")
        _check_aggregation(self.aggregation, self.norm_length)
        at_least(0, self, "kl_weight")

    @property
    def _clip_range(self) -> tuple[float, float]:
        return self.clip if isinstance(self.clip, tuple) else (self.clip, self.clip)


@dataclasses.dataclass
class ValueLoss:
    """PPO's loss for the critic. The keys and formulas are those of Go's rl.ValueLoss."""

    clip: float = 0.5
    """How far a prediction may move from the old value and still gain by it."""
    aggregation: Aggregation = "token-mean"
    norm_length: int = 0

    def __post_init__(self) -> None:
        at_least(0, self, "clip")
        _check_aggregation(self.aggregation, self.norm_length)


@dataclasses.dataclass
class PreferenceLoss:
    """The Bradley-Terry loss of a reward model. The keys and formulas are those of Go's rl.PreferenceLoss."""

    center_weight: float = 0.0
    """Draws the rewards towards 0."""

    def __post_init__(self) -> None:
        at_least(0, self, "center_weight")


def _check_aggregation(aggregation: str, norm_length: int) -> None:
    if aggregation not in get_args(Aggregation):
        raise ValueError(f"aggregation cannot be {aggregation!r}; {hint(aggregation, get_args(Aggregation))}")
    if aggregation == "seq-mean-token-sum-norm" and norm_length < 1:
        raise ValueError(f"aggregation {aggregation} needs a positive norm_length, usually max_new_tokens")


def at_least(bound: float, settings: Any, *keys: str) -> None:
    for key in keys:
        if getattr(settings, key) is not None and not getattr(settings, key) >= bound:
            raise ValueError(f"{key} is {getattr(settings, key)}; it must be at least {bound}")
