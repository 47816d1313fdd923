"""Each thread's event loop, and how plain functions run beside it. asyncio is slow to import, so that waits."""

import _thread
import contextlib
import contextvars
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import _process
from ._context import current

if TYPE_CHECKING:
    import asyncio

# A thread starts only when none is idle. asyncio's own pool would let a handful of calls block at once.
_MAX_THREADS = 8192
# By then a thread that was waiting for the endpoint has had its refusal.
_NOTICE_SECONDS = 0.5
_loops = threading.local()


def event_loop() -> "asyncio.AbstractEventLoop":
    """This thread's loop lasts, so that sessions and pools made on it do too."""
    if not hasattr(_loops, "loop"):
        import asyncio

        _loops.loop = asyncio.new_event_loop()
    return _loops.loop


def widen_pool(loop: "asyncio.AbstractEventLoop") -> None:
    """Gives each of the users' calls of asyncio.to_thread a thread."""
    from concurrent.futures import ThreadPoolExecutor

    loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS, "callboard"))


class Thread:
    """Runs plain functions for tasks. An executor's thread costs several times as much to start, and to call."""

    def __init__(self) -> None:
        import queue

        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.is_busy = False
        _thread.start_new_thread(self._serve, ())

    def _serve(self) -> None:
        while True:
            self._jobs.get()()

    async def run(self, function: Callable[[], Any], patience: float | None, then: Callable[[], None]) -> Any:
        """Calls `then` on this thread, once that is free again."""
        import asyncio

        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        ended = asyncio.Event()
        outcome: list[Any] = []

        def job() -> None:
            outcome.extend(context.run(_catching, function))
            self.is_busy = False
            then()
            loop.call_soon_threadsafe(ended.set)

        self.is_busy = True
        self._jobs.put(job)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(ended.wait(), patience)
            raise
        if (error := outcome.pop()) is not None:
            raise error
        return outcome.pop()


_idle: list[Thread] = []
os.register_at_fork(after_in_child=_idle.clear)


def take_thread() -> Thread:
    try:
        return _idle.pop()
    except IndexError:
        return Thread()


def give_back(thread: Thread) -> None:
    if thread.is_busy:
        thread._jobs.put(lambda: _idle.append(thread))
    else:
        _idle.append(thread)


async def without_blocking(
    function: Callable[[], Any], patience: float | None = None, own: Thread | None = None
) -> Any:
    """Awaits an async function, or a plain one in a thread with this context: the caller's own, unless that is busy.

    A thread cannot be cancelled, so a cancellation waits for it: to its end, or for `patience` seconds.
    """
    if is_async(function):
        return await function()
    thread = own if own and not own.is_busy else take_thread()
    result = await thread.run(function, patience, lambda: None if thread is own else give_back(thread))
    return await result if inspect.isawaitable(result) else result


async def interruptibly(function: Callable[[], Any]) -> Any:
    """Is without_blocking, but a plain function that takes no notice of a cancellation gets it at its next line."""
    import asyncio

    if is_async(function):
        return await function()
    running: list[int] = []
    leaving = threading.Lock()

    def run() -> Any:
        running.append(threading.get_ident())
        try:
            return function()
        finally:
            with leaving:
                running.clear()

    def interrupt() -> None:
        import ctypes

        with leaving:
            for thread in running:
                handled = sys._current_exceptions().get(thread)
                if (handled[1] if isinstance(handled, tuple) else handled) is None:  # else it is cleaning up already
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(thread), ctypes.py_object(asyncio.CancelledError)
                    )

    work = asyncio.ensure_future(without_blocking(run))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        work.cancel()
        if not (await asyncio.wait([work], timeout=_NOTICE_SECONDS))[0]:
            interrupt()
        await asyncio.wait([work])
        raise


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds a cancellation of the call's task back, for clean-up that must not be cut short."""
    call = current()
    on_cancel, call._on_cancel = call._on_cancel, None
    try:
        yield
    finally:
        call._on_cancel = on_cancel
        if on_cancel and call._cancelled:
            on_cancel()


def is_async(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _catching(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    result, error = None, None
    try:
        result = function()
    except BaseException as raised:
        error = raised
    if _process.forked:
        _process.end_child(error)
    return result, error
