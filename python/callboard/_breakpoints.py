"""What breakpoint() does in an actor, which has no terminal of its own."""

import os
import sys

_DESK = "CALLBOARD_DEBUGGER"
_POST_MORTEM = "CALLBOARD_POST_MORTEM"

_passed: set[tuple[str, int]] = set()


def install() -> None:
    """Leaves PYTHONBREAKPOINT its say."""
    if os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace"):
        sys.breakpointhook = _stop
    if os.environ.get(_DESK):
        import pdb

        pdb.set_trace = _stop


def _stop(*_: object, header: str | None = None, **__: object) -> None:
    frame = sys._getframe(1)
    if os.environ.get(_DESK):
        from . import _debugger

        if _debugger.stop_at(frame, header):
            return
    if (place := (frame.f_code.co_filename, frame.f_lineno)) not in _passed:
        _passed.add(place)
        print(f"callboard: passing the breakpoint at {place[0]}:{place[1]}, with no terminal for it", file=sys.stderr)


def examine(error: BaseException) -> None:
    """Under `callboard-head debug`, opens pdb where a call has failed."""
    if os.environ.get(_POST_MORTEM) and os.environ.get(_DESK) and error.__traceback__:
        from . import _debugger

        _debugger.examine(error.__traceback__)
