"""Receives invocations and runs them in order."""

import functools
import logging
import os
import socket
import time
from typing import TYPE_CHECKING

from . import _breakpoints, _pinning, _process
from ._actor_pb2 import OPERATION_DESCRIBE, OPERATION_METHOD, Failure, FromActor, Invocation
from ._context import Call, lone, own
from ._errors import WorkerError, failure_of
from ._inputs import Leased, Leases
from ._link import Link
from ._loading import Built
from ._operations import Operations
from ._profiling import Profiler

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from ._tasks import Tasks

# After a call of this many seconds, the host looks for cancellations before it starts the next.
_POLL_AFTER = 0.001


class _Host:
    """Runs calls on the main thread, which also reads the socket, unless the actor asks for them to overlap."""

    def __init__(self, worker: socket.socket, source: str) -> None:
        self._link = Link(worker)
        _process.prepare(self._link.disown)
        _process.keep_loopback_direct()
        self._operations = Operations(self._link, source)
        self._leases = Leases(self._link.release)
        self._profiler = Profiler()
        self._pool: ThreadPoolExecutor | None = None
        self._overlapping: list[Future[None]] = []

    def serve(self) -> None:
        while call := self._link.next_call():
            invocation = call._invocation
            if self._profiler.running or invocation.HasField("profile"):
                self._profiler.follow(invocation)
            built = self._operations.built
            if built and built.overlapping and self._is_task(call):
                lone.call = None
                self._tasks.serve(call)
                continue
            if built and built.actor.concurrency > 1 and self._may_overlap(built, invocation):
                self._start(call)
                continue
            if self._overlapping:
                self._wait_for_overlapping()
            began = time.monotonic()
            lone.call = call
            self._run(call, alone=True)
            if self._link.queued and time.monotonic() - began > _POLL_AFTER:
                self._link.poll()
        self._wait_for_overlapping()
        lone.call = Call(self._link, Invocation())
        self._profiler.stop()
        self._operations.close()

    def _is_task(self, call: Call) -> bool:
        built, invocation = self._operations.built, call._invocation
        return built is not None and invocation.method in built.overlapping and invocation.operation == OPERATION_METHOD

    @functools.cached_property
    def _tasks(self) -> "Tasks":
        from ._tasks import Tasks

        return Tasks(self._link, self._is_task, self._run_as_task)

    def _may_overlap(self, built: Built, invocation: Invocation) -> bool:
        method = built.methods.get(invocation.method)
        return invocation.operation == OPERATION_METHOD and method is not None and not method.options.mutates

    def _start(self, call: Call) -> None:
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            assert self._operations.built is not None
            self._pool = ThreadPoolExecutor(self._operations.built.actor.concurrency, "callboard")
        lone.call = None
        self._overlapping = [future for future in self._overlapping if not future.done()]
        self._overlapping.append(self._pool.submit(self._run_in_thread, call))

    def _run_in_thread(self, call: Call) -> None:
        own.set(call)
        self._run(call, alone=False)

    def _wait_for_overlapping(self) -> None:
        while self._overlapping:
            self._overlapping.pop().result()

    def _run(self, call: Call, alone: bool) -> None:
        message = FromActor()
        outcome = message.outcome
        outcome.id = call._id
        leased: Leased = []
        try:
            if call._cancelled and not call._invocation.together:
                raise WorkerError(Failure.CODE_CANCELLED, "the call was cancelled before it began")
            self._operations.run(call, outcome, leased, alone)
            if call._metrics is not None:
                outcome.metrics = call._metrics._encode()
        except BaseException as error:  # also sys.exit() in a method
            message = self._failed(call, error)
        self._answer(call, message, leased)

    async def _run_as_task(self, call: Call) -> None:
        own.set(call)
        if self._profiler.running or call._invocation.HasField("profile"):
            self._profiler.follow(call._invocation)
        message = FromActor()
        outcome = message.outcome
        outcome.id = call._id
        leased: Leased = []
        try:
            await self._tasks.heeding(call, lambda: self._operations.run_as_task(call, outcome, leased))
            if call._metrics is not None:
                outcome.metrics = call._metrics._encode()
        except BaseException as error:
            message = self._failed(call, error)
        self._answer(call, message, leased)

    def _answer(self, call: Call, message: FromActor, leased: Leased) -> None:
        if _process.forked:
            _process.end_child(None)
        _pinning.look_for_children()
        # Only now have the method's frames, and any traceback's, let go of the inputs.
        kept = [array for reference in leased if (array := reference()) is not None] if leased else []
        if kept:
            message.outcome.retained = True
        try:
            self._link.answer(call, message)
        except ValueError as error:
            message = self._failed(call, error)
            message.outcome.retained = bool(kept)
            self._link.answer(call, message)
        if kept:
            self._leases.watch(call._id, leased, kept)
        if message.outcome.failure.raised:
            os._exit(1)

    def _failed(self, call: Call, error: BaseException) -> FromActor:
        if _process.forked:
            _process.end_child(error)
        operation = call._invocation.operation
        code = Failure.CODE_INVALID if operation == OPERATION_DESCRIBE else Failure.CODE_USER
        code = Failure.CODE_CANCELLED if call._cancelled else code
        message = FromActor()
        message.outcome.id = call._id
        message.outcome.failure.CopyFrom(failure_of(error, code, operation == OPERATION_METHOD))
        if message.outcome.failure.detail:
            logging.getLogger("callboard").error("%s", message.outcome.failure.detail)
            _breakpoints.examine(error)
        return message


def serve(worker: socket.socket, source: str) -> None:
    """Serves the actor in a file or module until the worker closes the socket."""
    _Host(worker, source).serve()
