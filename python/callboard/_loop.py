"""Each thread's event loop, and how plain functions run beside it. asyncio is slow to import, so that waits."""

import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import _process
from ._context import current

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Executor

# A thread starts only when none is idle. asyncio's own pool would let a handful of calls block at once.
_MAX_THREADS = 8192
_loops = threading.local()


def event_loop() -> "asyncio.AbstractEventLoop":
    """This thread's loop lasts, so that sessions and pools made on it do too."""
    if not hasattr(_loops, "loop"):
        import asyncio

        _loops.loop = asyncio.new_event_loop()
    return _loops.loop


def widen_pool(loop: "asyncio.AbstractEventLoop") -> None:
    """Gives each call that blocks a thread, also under a user's asyncio.to_thread."""
    from concurrent.futures import ThreadPoolExecutor

    loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS, "callboard"))


async def without_blocking(
    function: Callable[[], Any], patience: float | None = None, pool: "Executor | None" = None
) -> Any:
    """Awaits an async function, or a plain one in a thread with this context.

    A thread cannot be cancelled, so a cancellation waits for it: to its end, or for `patience` seconds.
    """
    import asyncio

    if is_async(function):
        return await function()
    thread = asyncio.get_running_loop().run_in_executor(pool, contextvars.copy_context().run, _in_thread, function)
    try:
        result, error = await asyncio.shield(thread)
    except asyncio.CancelledError:
        await asyncio.wait([thread], timeout=patience)
        raise
    if error is not None:
        raise error
    return await result if inspect.isawaitable(result) else result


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


def _in_thread(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """Returns an error as a value, since a future that is given StopIteration never ends."""
    result, error = None, None
    try:
        result = function()
    except BaseException as raised:
        error = raised
    if _process.forked:
        _process.end_child(error)
    return result, error
