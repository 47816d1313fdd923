"""The settings of the losses. They need no torch, so that `callboard-head check` can check them quickly."""

import dataclasses
from typing import Any, Literal, get_args

from ._errors import hint
from ._loss_function import LossFunction, find_loss
from .losses import gspo

Aggregation = Literal["token-mean", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"]
KLEstimator = Literal["k1", "k2", "k3", "abs", "kl", "mse", "low_var_kl"]

_BOUNDS = ("clip", "dual_clip")


@dataclasses.dataclass
class PolicyLoss:
    """What a policy minimises. The keys and formulas are those of Go's rl.PolicyLoss. None is the loss's default."""

    clip: float | tuple[float, float] | None = None
    """Bounds the probability ratio to [1 - low, 1 + high]. One value is both."""
    dual_clip: float | None = None
    """Caps ppo's surrogate where the advantage is negative. 0 is no cap."""
    aggregation: Aggregation | None = None
    """By default token-mean, and seq-mean-token-mean for gspo."""
    norm_length: int = 0
    """What seq-mean-token-sum-norm divides each row's sum by."""
    kl_estimator: KLEstimator = "k3"
    kl_weight: float = 0.0
    loss: str = "ppo"
    """One of callboard.losses, or python:FILE:NAME."""
    entropy_bonus: float = 0.0
    """The weight with which the tokens' mean entropy is taken off the loss."""
    importance_cap: float = 0.0
    """The most that a token is weighted by for a sampler that differs from the trainer. 0 weights none."""

    def __post_init__(self) -> None:
        function = self._function
        for key in _BOUNDS:
            if key not in function.args and getattr(self, key) is not None:
                raise ValueError(f"{key} has no effect on the loss {function.name}; remove it")
            if key in function.args and function.is_builtin and getattr(self, key) is None:
                setattr(self, key, function.args[key].default)
        if not all(bound >= 0 for bound in (self.clip if isinstance(self.clip, tuple) else (self.clip or 0,))):
            raise ValueError(f"clip is {self.clip}; it must be at least 0")
        if self.dual_clip and not self.dual_clip > 1:
            raise ValueError(f"dual_clip is {self.dual_clip}; it must be above 1 (usually 3), or 0 for none")
        if self.importance_cap and not self.importance_cap >= 1:
            raise ValueError(
                f"importance_cap is {self.importance_cap}; it must be at least 1 (usually 2), or 0 for off"
            )
        self.aggregation = self.aggregation or ("seq-mean-token-mean" if function.function is gspo else "token-mean")
        _check_aggregation(self.aggregation, self.norm_length)
        at_least(0, self, "kl_weight", "entropy_bonus")

    @property
    def _function(self) -> LossFunction:
        return find_loss(self.loss)

    def _function_args(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _BOUNDS if getattr(self, key) is not None}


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
