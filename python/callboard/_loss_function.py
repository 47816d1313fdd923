"""Finds the function that `loss` names, and reads from its signature what it takes."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from . import losses
from ._annotations import signature_of
from ._context import locate
from ._errors import InvalidError, SettingError, hint
from ._loading import find

FROM_THE_TRAINER = ("new_log_probs", "entropy", "mask")
# Other trainers take these for losses.
_RECIPES = {
    "grpo": "remove it; with `aggregation: seq-mean-token-mean`, ppo is the loss of the GRPO paper",
    "dapo": "remove it; with `clip: [0.2, 0.28]` and `mask_truncated: true`, ppo is DAPO's loss",
    "dr_grpo": "remove it; with `aggregation: seq-mean-token-sum-norm` and `norm_length`, ppo is Dr. GRPO's loss",
    "vanilla": "it is ppo here",
    "sft": "call the method sft in place of train",
    "dpo": "call the method dpo in place of train",
}


class LossFunction:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        self.is_builtin = getattr(function, "__module__", "") == losses.__name__
        self.reads: dict[str, bool] = {}
        """The tensors that it names, and whether it can do without each."""
        self.args: dict[str, inspect.Parameter] = {}
        self.trials = 0
        """How often it has been seen to give a row the same loss alone as among others."""
        for key, parameter in signature_of(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise SettingError("loss", f"the loss {name} gets only what it names, so it cannot take {parameter}")
            is_tensor = parameter.default is None or parameter.default is parameter.empty
            if key in FROM_THE_TRAINER or (is_tensor and parameter.kind != parameter.KEYWORD_ONLY):
                self.reads[key] = parameter.default is None
            else:
                self.args[key] = parameter
        if not self.reads.keys() & {"new_log_probs", "entropy"}:
            raise SettingError(
                "loss", f"the loss {name} has no parameter new_log_probs, through which the gradient goes; add it"
            )

    @property
    def columns(self) -> dict[str, bool]:
        return {name: optional for name, optional in self.reads.items() if name not in FROM_THE_TRAINER}


@functools.cache
def find_loss(loss: str) -> LossFunction:
    if loss in losses.__all__:
        return LossFunction(loss, getattr(losses, loss))
    source, _, name = loss.removeprefix("python:").rpartition(":")
    if not (loss.startswith("python:") and source):
        advice = _RECIPES.get(loss.lower()) or hint(loss, [*reversed(losses.__all__), "python:FILE:NAME"])
        raise SettingError("loss", f'loss cannot be "{loss:.60}"; {advice}')
    try:
        function = find(locate(os.path.abspath(source)) if source.endswith(".py") else source, name)
    except InvalidError as error:
        raise SettingError("loss", str(error)) from None
    if isinstance(function, type) or not callable(function):
        raise SettingError("loss", f"the loss {name} is not a function; name one")
    return LossFunction(name, function)
