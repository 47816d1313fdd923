"""Write Callboard actors in Python.

    class Reward(callboard.Actor):
        @callboard.method(outputs=["reward"])
        def score(self, response: list[str], answer: list[str]) -> list[float]:
            return [float(r == a) for r, a in zip(response, answer)]

A pipeline names it as `python:FILE:Reward`. See also callboard.agents, callboard.testing, callboard.torch
and callboard.hf.
"""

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

__version__ = _RELEASE

__all__ = [
    "Actor",
    "Call",
    "Channel",
    "Checkpoint",
    "InvalidError",
    "Member",
    "Metrics",
    "MicroBatch",
    "MiniBatch",
    "Origin",
    "Process",
    "Weight",
    "all_reduce",
    "barrier",
    "current",
    "current_process",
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
    "seeded",
    "set_origin",
    "shared_rng",
]
