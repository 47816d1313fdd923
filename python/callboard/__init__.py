"""Run Callboard pipelines from Python, and write their actors.

    run = callboard.run("grpo.yaml", set={"steps": 5, "models.reward.actor": Reward})

    class Reward(callboard.Actor):
        @callboard.method(outputs=["reward"])
        def score(self, response: list[str], answer: list[str]) -> list[float]:
            return [float(r == a) for r, a in zip(response, answer)]

A pipeline file names it as `python:FILE:Reward`. See also callboard.agents, callboard.testing, callboard.torch
and callboard.hf.
"""

import importlib
from typing import TYPE_CHECKING

from . import _script as _script
from ._actor import Actor, Channel, Checkpoint, Member, method
from ._collective import all_reduce, barrier
from ._columns import pad
from ._context import Call, Process, current, current_process, drop, lease_port, locate, metrics
from ._errors import InvalidError
from ._metrics import Metrics
from ._mini_batches import MicroBatch, MiniBatch, mini_batches
from ._origins import Origin, origin, set_origin
from ._random import rank_rng, row_rng, seeded, shared_rng
from ._version import RELEASE as _RELEASE
from ._weights import Weight

if TYPE_CHECKING:
    from ._running import Error, PipelineError, Run, RunError, check, dataset, run, submit
else:
    # Every actor imports this package, and none needs these.
    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(importlib.import_module("._running", __name__), name)
        if name in ("agents", "hf", "losses", "rewards", "testing"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = _RELEASE

__all__ = [
    "Actor",
    "Call",
    "Channel",
    "Checkpoint",
    "Error",
    "InvalidError",
    "Member",
    "Metrics",
    "MicroBatch",
    "MiniBatch",
    "Origin",
    "PipelineError",
    "Process",
    "Run",
    "RunError",
    "Weight",
    "all_reduce",
    "barrier",
    "check",
    "current",
    "current_process",
    "dataset",
    "drop",
    "lease_port",
    "locate",
    "method",
    "metrics",
    "mini_batches",
    "origin",
    "pad",
    "rank_rng",
    "row_rng",
    "run",
    "seeded",
    "set_origin",
    "shared_rng",
    "submit",
]
