"""Test an actor in the test's own process, without a cluster.

reward = callboard.testing.build(Reward, {"tolerance": 0.1})
result = callboard.testing.call(reward, "score", {"response": ["4"], "answer": ["4"]})
assert result.columns["reward"] == [1.0]
"""

import contextlib
import dataclasses
import json
import math
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from . import _context, _loading, _origins, _process
from ._actor import Actor
from ._actor_pb2 import Ask, Failure, Grant, Identity, Invocation, View
from ._annotations import PYTHON, ColumnType
from ._columns import read_column, to_json, write_column
from ._elements import STORAGE
from ._episodes import AgentMethod
from ._errors import InvalidError, WorkerError
from ._extras import with_none
from ._frames import Column, FrameReader, FrameWriter
from ._methods import Method
from ._origins import Origin
from ._random import seed_for
from ._scripted import Refusal, Script, ToolCall

__all__ = ["Episode", "Refusal", "Result", "ToolCall", "build", "call", "context", "episode", "group", "metric_values"]

_T = TypeVar("_T")


class _Meeting:
    """Where the ranks of a group exchange data."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._changed = threading.Condition()
        self._parts: list[dict[int, bytes]] = []
        self._joined = [0] * size
        self._gone: set[int] = set()

    def exchange(self, rank: int, data: bytes) -> list[bytes]:
        with self._changed:
            if self._joined[rank] == len(self._parts):
                self._parts.append({})
            parts = self._parts[self._joined[rank]]
            parts[rank] = data
            self._joined[rank] += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: len(parts) == self.size or self._gone - parts.keys())
            if len(parts) < self.size:
                raise WorkerError(Failure.CODE_PEER_LOST, f"rank {min(self._gone)} left before this collective call")
            return [parts[each] for each in range(self.size)]

    def leave(self, rank: int) -> None:
        with self._changed:
            self._gone.add(rank)
            self._changed.notify_all()


class _Worker:
    def __init__(self, meeting: _Meeting, rank: int) -> None:
        self._meeting = meeting
        self.identity = Identity(run="test", model="test", threads=1, ranks_per_replica=1)
        self.identity.replica = self.identity.rank = rank
        self.identity.replicas = self.identity.world_size = meeting.size

    def ask(self, ask: Ask) -> Grant:
        if ask.port:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                return Grant(port=listener.getsockname()[1])
        parts = self._meeting.exchange(self.identity.rank, ask.exchange.data)
        if dtype := ask.exchange.sum_dtype:
            parts = [np.add.reduce([np.frombuffer(part, STORAGE[dtype]) for part in parts]).tobytes()]
        return Grant(exchanged=parts)

    def poll(self) -> None:
        pass


@contextlib.contextmanager
def _entered(call: _context.Call) -> Iterator[_context.Call]:
    outer = _context.own.get(), _context.lone.call
    alone = call._worker.identity.world_size == 1
    _context.own.set(call)
    if alone:
        _context.lone.call = call
        seed_for(call, *call._invocation.input.row_ids[:1])
    try:
        yield call
    finally:
        _context.own.set(outer[0])
        if alone:
            _context.lone.call = outer[1]


def context(
    rows: int | Sequence[int] = 0,
    *,
    groups: Sequence[int] | None = None,
    seed: int = 0,
    step: int = 0,
    total_steps: int = 0,
    iteration: int = 0,
    weight_version: int = 0,
    evaluating: bool = False,
    filler: bool = False,
) -> contextlib.AbstractContextManager[_context.Call]:
    """Stands in for a call, so that a method or hook can be called directly in a `with` block.

    rows is a number of rows or their ids. Each is in a group of its own, unless groups says otherwise.
    """
    ids = range(rows) if isinstance(rows, int) else rows
    invocation = Invocation(
        input=View(row_ids=ids, group_ids=ids if groups is None else groups),
        seed=seed,
        step=step,
        total_steps=total_steps,
        iteration=iteration,
        weight_version=weight_version,
        evaluating=evaluating,
        filler=filler,
    )
    outer = _context.own.get()
    return _entered(_context.Call(outer._worker if outer else _Worker(_Meeting(1), 0), invocation))


def group(size: int, run: Callable[[int], _T]) -> list[_T]:
    """Calls run(rank) for each rank of a collective model, all at once, with a working all_reduce and barrier.

    The ranks are threads, so torch.distributed is not set up.
    """
    meeting = _Meeting(size)

    def run_rank(rank: int) -> _T:
        try:
            with _entered(_context.Call(_Worker(meeting, rank), Invocation())):
                return run(rank)
        finally:
            meeting.leave(rank)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run_rank, rank) for rank in range(size)]
    # The first cause, not the errors of the ranks that then lost their peer.
    for future in sorted(futures, key=lambda future: isinstance(future.exception(), WorkerError)):
        future.result()
    return [future.result() for future in futures]


def build(target: Any, config: Mapping[str, Any] | None = None, *, seed: int = 0) -> Any:
    """Makes an actor of a class or a function and a model's config, as a worker would, and sets it up."""
    built = _loading.build(getattr(target, "__name__", "score"), target, json.loads(to_json(config or {})))
    with context(seed=seed):
        built.run_hook("setup")
    return built.actor if isinstance(target, type) else built


@dataclasses.dataclass
class Result:
    """What a call gave."""

    columns: dict[str, list[Any]]
    """The outputs as the next stage would find them, in plain lists."""
    metrics: dict[str, float]
    parents: list[int] | None
    """For a method that expands, the position of each row's parent."""
    value: Any
    """The result of a method that has no outputs."""
    origins: dict[str, Origin]
    """Those of the outputs that have one."""
    dropped: dict[int, str]
    """The position of each row that it dropped, and why."""


class _Batch:
    """Columns that have been through a frame, so that they are typed and read-only as in a run."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.rows = max((column.rows for column in columns.values()), default=0)
        for name, column in columns.items():
            if column.rows != self.rows:
                raise ValueError(f'the column "{name}" has {column.rows} rows, and another has {self.rows}')
        ids = np.arange(self.rows, dtype=np.uint64)
        self._frame = FrameWriter(ids, ids, columns).to_bytes()

    def names(self) -> list[str]:
        return self._open().names()

    def read(self, name: str, wanted: ColumnType) -> Any:
        return read_column([(self._open().column(name), 0, 1, self.rows)], wanted)

    def _open(self) -> FrameReader:
        return FrameReader(np.frombuffer(bytearray(self._frame), np.uint8))


def _as_data(values: Any) -> Column:
    """Types a column as it would be if it came from a data file."""
    whole = isinstance(values, list) and values and all(type(value) is int for value in values)
    return write_column(np.array(values) if whole else values, ColumnType())


def call(
    actor: Any,
    method: str,
    columns: Mapping[str, Any],
    args: Mapping[str, Any] | None = None,
    *,
    origins: Mapping[str, Origin] | None = None,
    **options: Any,
) -> Result:
    """Runs a method of what build returned on columns and a stage's args. The options are those of context."""
    built = _loading.describe_instance(type(actor).__name__, actor) if isinstance(actor, Actor) else actor
    return _call(built.method(method), columns, args, origins, options)


def _call(
    target: Method,
    columns: Mapping[str, Any],
    args: Mapping[str, Any] | None,
    origins: Mapping[str, Origin] | None,
    options: dict[str, Any],
    script: Script | None = None,
) -> Result:
    typed = {name: _as_data(values) for name, values in columns.items()}
    batch = _Batch(typed)
    with context(options.pop("rows", batch.rows), **options) as running:
        if script:
            running._invocation.endpoint.CopyFrom(script.endpoint)
        inputs = target.read_inputs(batch)
        running._input_origins = {
            name: (_origins.encode(it), _origins.sort_of(typed[name]))
            for name, it in (origins or {}).items()
            if name in inputs
        }
        output = target.run(inputs | target.parse_args(to_json(args or {})), batch.rows)
        stored, known = _Batch(output.columns or {}), _origins.of_outputs(running, output.columns or {})
        plain = {name: stored.read(name, ColumnType(form=PYTHON)) for name in stored.names()}
        made = {name: _origins.decode(known[name]) for name in plain if known.get(name)}
        return Result(plain, metric_values(), output.parents, output.value, made, running._dropped or {})


@dataclasses.dataclass
class Episode:
    """What an agent did with one row."""

    requests: list[dict[str, Any]]
    """The body of each, in the order in which they came."""
    messages: list[dict[str, Any]]
    """The agent's own, or else the last request's with its reply."""
    response: str
    reward: float | None
    outputs: dict[str, Any]
    """All that the agent itself has written."""
    metrics: dict[str, float]


def episode(
    agent: Any,
    row: Mapping[str, Any],
    replies: Iterable[Any] | Callable[[dict[str, Any]], Any],
    config: Mapping[str, Any] | None = None,
    *,
    method: str = "run",
    **options: Any,
) -> Episode:
    """Runs an agent on one row, against a server on loopback that answers as scripted.

    agent is a function or class with its config, or an instance that needs no set-up, such as what build returned.
    A reply is text, a ToolCall, a list of those, or a Refusal. In place of the replies, a function may make
    each from its request. The options are those of context.
    """
    _process.keep_loopback_direct()
    if isinstance(agent, Actor | _loading.Built):
        built = _loading.describe_instance(type(agent).__name__, agent) if isinstance(agent, Actor) else agent
    else:
        built = _loading.build(
            getattr(agent, "__name__", type(agent).__name__), agent, dict(config or {}), as_agent=True
        )
        with context():
            built.run_hook("setup")
    if not any(isinstance(each, AgentMethod) for each in built.methods.values()):
        raise InvalidError(f"{built.name} is no agent; give it the parameters base_url and api_key")
    with Script(replies) as script:
        try:
            columns = {name: [value] for name, value in row.items()}
            result = _call(built.method(method), columns, None, None, {"rows": 1} | options, script)
        finally:
            if script.error:
                raise script.error
    outputs = {name: with_none(values)[0] for name, values in result.columns.items()}
    messages = outputs.get("messages", script.messages)
    response = outputs.get("response", script.messages[-1]["content"] if script.messages else "")
    return Episode(script.requests, messages, response, outputs.get("reward"), outputs, result.metrics)


def metric_values() -> dict[str, float]:
    """Returns the metrics of the running call, reduced."""
    reduced = {}
    reducers: dict[str, Any] = {"sum": np.sum, "min": np.min, "max": np.max, "std": np.std, "norm": np.linalg.norm}
    for name, (reducer, values, weights) in _context.metrics()._observed.items():
        if reducer == "quantiles":
            for percent in (50, 90, 99):
                reduced[f"{name}/p{percent}"] = sorted(values)[math.ceil(len(values) * percent / 100) - 1]
        elif reducer != "mean":
            reduced[name] = values[-1] if reducer == "last" else float(reducers[reducer](values))
        elif any(weights):
            reduced[name] = sum(v * w for v, w in zip(values, weights, strict=True) if w) / sum(weights)
    return reduced
