"""What an actor can know of its process and of the call that it runs."""

import contextvars
import dataclasses
import functools
import itertools
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ._actor_pb2 import Ask, Grant, Identity, Invocation
from ._elements import Array, to_ids
from ._metrics import Metrics


@dataclasses.dataclass(frozen=True)
class Process:
    """Which actor this process is."""

    run: str
    model: str
    replica: int
    replicas: int
    rank_in_replica: int
    """All ranks of a replica get the same rows, and its rank 0 answers."""
    ranks_per_replica: int
    rank: int
    """Like world_size, it spans the whole model if that is collective, and else the replica."""
    world_size: int
    gpus: tuple[int, ...]
    """The indices on this node of the GPUs that the process was given."""
    simulated_gpus: bool
    threads: int
    """How many compute threads the process should use."""
    trains: bool
    deterministic: bool


class Worker(Protocol):
    """What a call needs of the worker, or of what stands in for it in a test."""

    identity: Identity

    def ask(self, ask: Ask) -> Grant: ...

    def poll(self) -> None: ...


class Call:
    """One run of a method or hook."""

    _cancelled = False
    _on_cancel: Callable[[], object] | None = None
    _metrics: Metrics | None = None
    # These are replaced and never changed, so that a call which has none makes none.
    _input_origins: Mapping[str, tuple[str, str]] = {}
    _output_origins: Mapping[str, str] = {}
    _dropped: dict[int, str] | None = None

    def __init__(self, worker: Worker, invocation: Invocation, peer: Any = None) -> None:
        self._worker = worker
        self._peer = peer
        self._invocation = invocation
        self._id = invocation.id

    @property
    def step(self) -> int:
        """Counts from 1, and is 0 during set-up."""
        return self._invocation.step

    @property
    def total_steps(self) -> int:
        """The number of steps that the run will make."""
        return self._invocation.total_steps

    @property
    def iteration(self) -> int:
        """Counts the repeats of a stage within a step, from 0."""
        return self._invocation.iteration

    @property
    def evaluating(self) -> bool:
        """Whether the rows are for evaluation, not for training."""
        return self._invocation.evaluating

    @property
    def weight_version(self) -> int:
        """The number of steps trained into the weights in use."""
        return self._invocation.weight_version

    @property
    def filler(self) -> bool:
        """Whether this replica has no rows, and was lent one to keep in step. Its outputs and metrics are dropped."""
        return self._invocation.filler

    @functools.cached_property
    def row_ids(self) -> Array:
        """Each row's id, which names it for the whole run."""
        return to_ids(self._invocation.input.row_ids[:])

    @functools.cached_property
    def group_ids(self) -> Array:
        """Each row's group. The samples of a prompt share one."""
        return to_ids(self._invocation.input.group_ids[:])

    @property
    def cancelled(self) -> bool:
        """Whether the caller has given up. A long method can look now and then, and return early."""
        self._worker.poll()
        return self._cancelled

    def _cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            if on_cancel := self._on_cancel:
                on_cancel()

    @functools.cached_property
    def _exchanges(self) -> "itertools.count[int]":
        return itertools.count()


class _Lone:
    """A call that runs alone is seen by all threads, so that a method can start some."""

    call: Call | None = None


lone = _Lone()
own: contextvars.ContextVar[Call | None] = contextvars.ContextVar("callboard", default=None)
"""Where calls overlap, each thread or task has its own."""
_lock = threading.Lock()


def current() -> Call:
    """Returns the call that is running."""
    call = own.get() or lone.call
    if call is None:
        raise RuntimeError("no actor's call is running in this thread; in a test, use callboard.testing.context")
    return call


def current_process() -> Process:
    """Returns which actor this process is."""
    identity = current()._worker.identity
    values = {field.name: getattr(identity, field.name) for field in dataclasses.fields(Process)}
    values["gpus"] = tuple(identity.gpus)
    return Process(**values)


def metrics() -> Metrics:
    """Returns the call's metrics. Those of each replica's rank 0 count."""
    call = current()
    with _lock:
        if call._metrics is None:
            call._metrics = Metrics()
        return call._metrics


def drop(row: int, reason: str) -> None:
    """Leaves the input's row-th row, which the method cannot take, out of the step, and its group with it.

    The outputs still need a value for it. The reason should say what to change.
    Unless a pipeline has called a method marked `drops`, it fails the call instead.
    """
    call = current()
    with _lock:
        call._dropped = call._dropped or {}
        call._dropped[row] = reason


def lease_port() -> int:
    """Returns a free TCP port that the worker gives to nobody else while this process lives."""
    return current()._worker.ask(Ask(port=True)).port


def locate(path: str) -> str:
    """Returns where a file that the pipeline names is: its shipped copy, else the original, else path itself."""
    call = own.get() or lone.call  # the data's map runs outside any
    root = call._worker.identity.shipped_root if call else os.environ.get("CALLBOARD_SHIPPED_ROOT", "").rstrip("/")
    if not root:
        return path
    if os.path.isabs(path):
        return root + path if os.path.exists(root + path) else path
    # The working folder is a copy, and only what is in it was shipped.
    original = os.path.normpath(os.path.join(os.getcwd().removeprefix(os.path.realpath(root)), path))
    return original if not os.path.exists(path) and os.path.exists(original) else path
