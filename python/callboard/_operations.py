"""What each operation of the protocol does."""

import functools
import gc
import importlib
import json
import logging
import mmap
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _actor_pb2 as wire
from . import _certificates, _inventory, _process
from ._actor import Channel, Checkpoint, Member
from ._columns import to_json
from ._context import Call
from ._elements import Array, to_ids
from ._episodes import AgentMethod
from ._errors import InvalidError, SettingError, WorkerError
from ._frames import Column, FrameWriter
from ._inputs import Inputs, Leased
from ._link import Link
from ._loading import Built, build, find
from ._methods import Method, Output
from ._origins import of_outputs
from ._random import child_ids, seed_for
from ._version import PROTOCOL, RELEASE
from ._weights import check_finite, finite_names, held_by, into_buckets

_MAX_INLINE_BYTES = 4 << 10
_YOUNG_OBJECTS_OF_AGENTS = 50_000
_HOOK_OF = {
    wire.OPERATION_LOAD: "load",
    wire.OPERATION_SAVE: "save",
    wire.OPERATION_EXPORT_WEIGHTS: "export_weights",
    wire.OPERATION_IMPORT_WEIGHTS: "import_weights",
    wire.OPERATION_SEND_WEIGHTS: "send_weights",
    wire.OPERATION_RECEIVE_WEIGHTS: "receive_weights",
    wire.OPERATION_OFFLOAD: "offload",
    wire.OPERATION_ONLOAD: "onload",
}


def _import_for_good(modules: Sequence[str]) -> None:
    """Keeps the garbage collector off the modules' many objects, which costs a fifth of importing torch."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def _named(weights: Any) -> Iterable[tuple[str, Any]]:
    return weights.items() if isinstance(weights, Mapping) else weights or ()


class Operations:
    """Holds the actor, once it has been described."""

    def __init__(self, link: Link, source: str) -> None:
        self._link, self._source = link, source
        self.built: Built | None = None
        self._is_set_up = False
        self._torch: Any = None
        # Without an export hook, the arrays that set-up has left finite are taken for the weights.
        self._finite_at_first: set[str] = set()

    def run(self, call: Call, outcome: wire.Outcome, leased: Leased, alone: bool) -> None:
        """Fills the outcome, and adds to `leased` the store's memory that it hands to the actor."""
        invocation = call._invocation
        operation = invocation.operation
        if operation == wire.OPERATION_METHOD and self.built is not None:
            method = self.built.method(invocation.method)
            arguments, ids = self._read_input(method, call, leased, alone)
            signals = _process.signals
            self._write_output(method, call, outcome, method.run(arguments, len(ids or ())), ids, signals)
        elif operation == wire.OPERATION_DESCRIBE:
            outcome.value = self._describe(invocation.identity)
            outcome.takes_lines = (
                self.built is not None and self.built.actor.concurrency <= 1 and not self.built.overlapping
            )
        elif self.built is None:
            raise WorkerError(wire.Failure.CODE_INTERNAL, "a call came before the actor was built")
        elif operation == wire.OPERATION_SETUP:
            self._set_up(self.built, call)
        elif operation == wire.OPERATION_ESTIMATE:
            stages = [
                (it.method, dict.fromkeys(it.inputs) | self.built.method(it.method).parse_args(it.args))
                for it in self._link.identity.stages
            ]
            gc.disable()  # the process ends after this, and mostly imports
            outcome.value = to_json(self.built.run_hook("_estimate_memory", stages))
        else:
            seed_for(call)
            self._run_hook(self.built, call, outcome, leased)

    async def run_as_task(self, call: Call, outcome: wire.Outcome, leased: Leased) -> None:
        """Is run for a method that overlaps."""
        assert self.built is not None
        method = self.built.method(call._invocation.method)
        arguments, ids = self._read_input(method, call, leased, alone=False)
        signals = _process.signals
        self._write_output(method, call, outcome, await method.run_as_task(arguments, len(ids or ())), ids, signals)

    def close(self) -> None:
        if self.built is not None and self._is_set_up:
            self.built.run_hook("close")
            if self._torch:
                self._torch.shut_down()

    def _describe(self, identity: wire.Identity) -> bytes:
        if identity.protocol != PROTOCOL:
            raise InvalidError(
                f"the worker is Callboard {identity.release} (protocol {identity.protocol}), and the Python SDK in "
                f"{os.path.dirname(__file__)} is {RELEASE} (protocol {PROTOCOL}); use the one that the worker brings"
            )
        self._link.identity = identity
        if identity.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        target = find(self._source, identity.actor)
        # This does nothing if the actor's file has set logging up.
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        key = "config"
        try:
            built = build(identity.actor, target, json.loads(identity.config or b"{}") or {}, identity.agent)
            for i, stage in enumerate(identity.stages):
                # An unknown method is for the pipeline to report, which knows the line.
                if method := built.methods.get(stage.method):
                    key = f"stages.{i}"
                    method.narrow_inputs(method.parse_args(stage.args).get("args"))
        except SettingError as error:
            raise SettingError(f"{key}.{error.key}".removesuffix("."), str(error)) from None
        _inventory.report()
        self.built = built
        return to_json(built.describe())

    def _set_up(self, built: Built, call: Call) -> None:
        _import_for_good(built.actor.requires)
        if any(isinstance(method, AgentMethod) for method in built.methods.values()):
            _certificates.load_lazily()
            # Episodes' objects live long, and looking them over took a seventh of a light agent's time.
            gc.set_threshold(max(gc.get_threshold()[0], _YOUNG_OBJECTS_OF_AGENTS))
        if "torch" in sys.modules:
            self._torch = importlib.import_module("callboard.torch._runtime")
            self._torch.prepare(built)
        seed_for(call)
        built.run_hook("setup")
        self._is_set_up = True
        if self._link.identity.trains and not built.implements("export_weights"):
            self._finite_at_first = finite_names(held_by(built.actor))
        seed_for(call, self._link.identity.replica)

    def _read_input(
        self, method: Method, call: Call, leased: Leased, alone: bool
    ) -> tuple[dict[str, Any], list[int] | None]:
        """Returns the method's arguments, and if the call has a batch, its rows' ids."""
        invocation = call._invocation
        # Each look into a nested message builds an object, so this one is taken once.
        view = invocation.input if invocation.HasField("input") else None
        ids = None if view is None else view.row_ids[:]
        # Seeding costs more than a driver's call with plain values, which is never replayed.
        # Calls that overlap share the global generators, so seeding them would repeat nothing.
        if alone and ids is not None:
            seed_for(call, *ids[:1])
        arguments = method.parse_args(invocation.args)
        if not method.takes_columns:
            arguments |= method.parse_values(invocation.values)
        elif view is not None:
            inputs = Inputs(self._link.segments, invocation.frames, view.columns[:], leased)
            arguments = method.read_inputs(inputs) | arguments
            call._input_origins = inputs.origins
        else:
            raise InvalidError(f"the method {method.name} takes a batch, and was given none")
        return arguments, ids

    def _write_output(
        self, method: Method, call: Call, outcome: wire.Outcome, output: Output, ids: list[int] | None, signals: int
    ) -> None:
        invocation = call._invocation
        value, columns, parents = output
        if _process.forked:
            return
        # A reward whose sandbox was killed would pass for a low one. The call is made again, where that costs no state.
        if _process.signals != signals and invocation.step and not self._link.identity.trains:
            raise WorkerError(wire.Failure.CODE_CANCELLED, "a signal came during the call")
        if method.options.mutates and invocation.step and self._link.identity.trains:
            self._check_weights()
        if self._torch:
            self._torch.record_gpu_memory()
        if self._link.identity.rank_in_replica or invocation.filler:
            return
        if dropped := call._dropped:
            outcome.dropped.rows.extend(sorted(dropped))
            outcome.dropped.reason = dropped[min(dropped)].encode(errors="replace").decode()
        if value is None and columns is None:
            return
        if columns is None:
            outcome.value = to_json(value)
        elif parents is not None:
            outcome.parents.extend(parents)
            self._store(call, outcome, columns, (child_ids(ids or [], parents), call.group_ids[parents]))
        elif ids is not None and method.takes_columns:
            self._store(call, outcome, columns, (to_ids(ids), to_ids(invocation.input.group_ids[:])))
        else:
            self._store(call, outcome, columns, None)

    def _check_weights(self) -> None:
        built = self.built
        assert built is not None
        if built.implements("export_weights"):
            check_finite(_named(built.run_hook("_trained_weights")))
        else:
            check_finite(weight for weight in held_by(built.actor) if weight[0] in self._finite_at_first)

    def _run_hook(self, built: Built, call: Call, outcome: wire.Outcome, leased: Leased) -> None:
        invocation = call._invocation
        name = _HOOK_OF.get(invocation.operation)
        if name is None or not built.implements(name):
            raise InvalidError(f"{built.name} has no hook {name or f'for operation {invocation.operation}'}")
        hook = functools.partial(built.run_hook, name)
        if name in ("save", "load"):
            saved = invocation.checkpoint
            hook(Checkpoint(saved.dir, saved.step, saved.replicas, saved.ranks_per_replica))
        elif name in ("send_weights", "receive_weights"):
            channel = invocation.channel
            members = tuple(Member(member.model, member.replica, member.rank) for member in channel.members)
            hook(Channel(channel.address, channel.generation, members, channel.senders, channel.index))
        elif name in ("offload", "onload"):
            hook(list(invocation.parts))
        elif name == "import_weights":
            hook(Inputs(self._link.segments, invocation.frames, (), leased).buckets())
        else:
            for bucket in into_buckets(_named(hook())):
                self._store(call, outcome, bucket, None)

    def _store(
        self, call: Call, outcome: wire.Outcome, columns: dict[str, Column], ids: tuple[Array, Array] | None
    ) -> None:
        """Adds a batch to the outcome, written straight into the worker's store unless it is small."""
        if ids is None:
            numbered = np.arange(next((column.rows for column in columns.values()), 0), dtype=np.uint64)
            ids = numbered, numbered
        frame = FrameWriter(ids[0], ids[1], columns, of_outputs(call, columns))
        if frame.size <= _MAX_INLINE_BYTES:
            outcome.frames.add(size=frame.size, inline=frame.to_bytes())
            return
        segment = self._link.ask(wire.Ask(invocation=call._id, allocate=frame.size)).segment
        if call._invocation.operation == wire.OPERATION_EXPORT_WEIGHTS:
            with self._link.segments.open(segment.id) as file:
                frame.write_file(file)
        else:
            frame.write(self._link.segments.shared(segment.id, frame.size, mmap.ACCESS_WRITE))
        outcome.frames.add(size=frame.size, segment=segment)
