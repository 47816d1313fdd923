"""What an actor's process does about signals to its whole job, children that it forks, and HTTP proxies."""

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from . import _breakpoints

_JOB_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

forked = False
"""Whether this is a child that the actor's code has forked."""
signals = 0
"""How many have come. Each may have killed a program that the actor was waiting for."""


def _outlast(*_: object) -> None:
    """Unlike SIG_IGN, a handler does not pass on to the programs that the actor runs."""
    global signals
    signals += 1


def prepare(after_fork: Callable[[], None]) -> None:
    """A signal to the whole job is the head's to act on, which needs this process in order to save."""
    _breakpoints.install()
    before = {number: signal.signal(number, _outlast) for number in _JOB_SIGNALS}
    for number in _JOB_SIGNALS:
        signal.siginterrupt(number, False)
    # Held back over a fork, a signal to a new child finds the handlers of plain Python in place.
    masks: list[set[int | signal.Signals]] = []

    def hold() -> None:
        masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS))

    def let_through() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop())

    def become_child() -> None:
        global forked
        forked = True
        for number, handler in before.items():
            if signal.getsignal(number) is _outlast:
                signal.signal(number, handler)
        after_fork()
        let_through()

    os.register_at_fork(before=hold, after_in_parent=let_through, after_in_child=become_child)


def keep_loopback_direct() -> None:
    """Python's HTTP clients would hand an episode's requests, and its key, to a proxy that the environment names."""
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        either = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        for name in ("no_proxy", "NO_PROXY"):
            direct = os.environ.get(name) or either
            if direct != "*" and "127.0.0.1" not in direct.split(","):
                direct = f"{direct},127.0.0.1".lstrip(",")
            os.environ[name] = direct


def end_child(error: BaseException | None) -> NoReturn:
    """Ends a forked child that has left the actor's code, with the status that plain Python would give it."""
    status = 0
    if isinstance(error, SystemExit) and (error.code is None or isinstance(error.code, int)):
        status = error.code or 0
    elif isinstance(error, SystemExit):
        print(error.code, file=sys.stderr)
        status = 1
    elif error is not None:
        traceback.print_exception(error)
        status = 1
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(status & 0xFF)
