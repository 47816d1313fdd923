"""Runs calls that overlap as tasks on the main thread's event loop, which watches the worker's socket meanwhile."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ._actor_pb2 import Failure
from ._context import Call
from ._errors import WorkerError
from ._link import Link
from ._loop import event_loop, widen_pool

_T = TypeVar("_T")


class Tasks:
    def __init__(self, link: Link, overlaps: Callable[[Call], bool], run: Callable[[Call], Coroutine[Any, Any, None]]):
        self._link, self._overlaps, self._run = link, overlaps, run
        self._loop, self._thread = event_loop(), threading.get_ident()
        widen_pool(self._loop)
        self._running: set[asyncio.Task[None]] = set()
        self._over = self._loop.create_future()

    def serve(self, first: Call) -> None:
        """Returns once no task is left, and the next call is of another kind or the socket has closed."""
        self._over = self._loop.create_future()
        self._link.on_read = self._wake
        self._loop.add_reader(self._link.fileno(), self._link.poll)
        self._start(first)
        self._wake()
        while not self._over.done():
            # asyncio lets these out of the loop, and also hands them to whoever awaits their task.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_until_complete(self._over)
        self._link.on_read = None
        self._loop.remove_reader(self._link.fileno())

    def _wake(self) -> None:
        """Any thread that asks the worker for something may be the one to read the socket."""
        schedule = self._loop.call_soon if threading.get_ident() == self._thread else self._loop.call_soon_threadsafe
        schedule(self._look)

    def _look(self) -> None:
        if self._over.done():
            return
        queued = self._link.queued
        while queued and self._overlaps(queued[0]):
            self._start(queued.popleft())
        if self._link.closed:
            self._loop.remove_reader(self._link.fileno())
        if not self._running and (queued or self._link.closed):
            self._over.set_result(None)

    def _start(self, call: Call) -> None:
        task = self._loop.create_task(self._run(call))
        self._running.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: "asyncio.Task[None]") -> None:
        self._running.remove(task)
        self._look()

    async def heeding(self, call: Call, work: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
        """Lets a cancellation of the call cancel this task. That happens once, so its clean-up can await."""
        task = asyncio.current_task()
        assert task is not None

        def cancel() -> None:
            if call._on_cancel:
                call._on_cancel = None
                task.cancel()

        call._on_cancel = lambda: self._loop.call_soon_threadsafe(cancel)
        try:
            if not call._cancelled or call._invocation.together:
                return await work()
        except asyncio.CancelledError:
            if not call._cancelled:
                raise
        finally:
            call._on_cancel = None
        raise WorkerError(Failure.CODE_CANCELLED, "the call was cancelled")
