"""pdb on the terminal of the command that runs the pipeline. internal/cli/headcmd/debugger has the other side."""

import contextlib
import io
import json
import os
import pdb
import socket
import sys
import threading
from types import FrameType, TracebackType
from typing import Any

from ._context import current, current_process

# After a step, the terminal is kept for so long, or another actor would take it between any two.
_KEEP_SECONDS = 2.0
_HELP = "c goes on, `detach` passes all further breakpoints, and q saves the run and stops it"


class _Terminal(io.TextIOBase):
    """Once the command has taken the terminal back, it answers every prompt with `continue`."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._file: io.BufferedRWPair | None = None
        self._timer: threading.Timer | None = None

    def take(self) -> bool:
        """Waits for the terminal, and says whether it is new to this process."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._file:
            return False
        port, key = os.environ["CALLBOARD_DEBUGGER"].split()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", int(port))) as desk:
            desk.settimeout(None)
            self._file = desk.makefile("rwb")
            self._send_line(key)
            if not self._file or not self._file.readline():
                self.give_back()
        return True

    @property
    def held(self) -> bool:
        return self._file is not None

    def give_back(self) -> None:
        file, self._file = self._file, None
        with contextlib.suppress(OSError):
            if file:
                file.close()

    def give_back_soon(self) -> None:
        def unless_taken_again() -> None:
            with self.lock:
                if self._timer is threading.current_thread():
                    self.give_back()

        self._timer = threading.Timer(_KEEP_SECONDS, unless_taken_again)
        self._timer.daemon = True
        self._timer.start()

    def _send_line(self, line: str) -> None:
        try:
            if self._file:
                self._file.write(line.encode() + b"\n")
                self._file.flush()
        except OSError:
            self.give_back()

    def send(self, **message: Any) -> None:
        self._send_line(json.dumps(message))

    def write(self, text: str) -> int:
        self.send(text=text)
        return len(text)

    def readline(self, _size: int | None = -1) -> str:  # type: ignore[override]
        self.send(read=True)
        with contextlib.suppress(OSError):
            if self._file and (answer := self._file.readline()):
                return json.loads(answer)
        self.give_back()
        # Anything but pdb itself, such as `interact`, is ended first.
        return "continue\n" if sys._getframe(1).f_code.co_name == "cmdloop" else ""


_terminal = _Terminal()
os.register_at_fork(after_in_child=_terminal.__init__)  # type: ignore[misc]


class _Debugger(pdb.Pdb):
    def __init__(self, greeting: str) -> None:
        super().__init__(stdin=_terminal, stdout=_terminal, nosigint=True, skip=["callboard._*", "callboard_actor"])  # type: ignore[arg-type]
        self._greeting, self._goes_on = greeting, False

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        with _terminal.lock:
            if _terminal.take() and self._greeting:
                _terminal.write(self._greeting + "\n")
            streams, self._goes_on = (sys.stdin, sys.stdout, sys.stderr), frame is None
            sys.stdin = sys.stdout = sys.stderr = _terminal
            try:
                super().interaction(frame, traceback)
            finally:
                sys.stdin, sys.stdout, sys.stderr = streams
                if self._goes_on:
                    _terminal.give_back()
                else:
                    _terminal.give_back_soon()

    def set_continue(self) -> None:
        self._goes_on = True
        super().set_continue()

    def _leave(self, how: str) -> bool:
        _terminal.send(leave=how)
        self.clear_all_breaks()
        return bool(self.do_continue(""))

    def do_detach(self, _: str) -> bool:
        """detach

        Go on, and pass all further breakpoints of this run.
        """
        return self._leave("detach")

    def do_quit(self, _: str) -> bool:
        """q(uit) | exit

        Save the run and stop it, as Ctrl-C does.
        """
        return self._leave("quit")

    do_q = do_exit = do_EOF = do_quit  # type: ignore[assignment]


def _whereabouts() -> str:
    try:
        process, step = current_process(), current().step
    except RuntimeError:  # as in the data's map
        return "the run"
    rank = f" rank {process.rank_in_replica}" if process.ranks_per_replica > 1 else ""
    return f"{process.model} replica {process.replica}{rank}" + (f", in step {step}," if step else "")


def stop_at(frame: FrameType, header: str | None) -> bool:
    """Opens pdb in a frame, and says whether there was a terminal for it."""
    with _terminal.lock:
        is_new = _terminal.take()
        if not _terminal.held:
            return False
        greeting = f"\n{_whereabouts()} has stopped"
        _terminal.write((f"{greeting}; {_HELP}\n" if is_new else "") + (f"{header}\n" if header else ""))
        _terminal.give_back_soon()
    _Debugger(greeting).set_trace(frame)
    return True


def examine(traceback: TracebackType) -> None:
    """Opens pdb where an exception was raised."""
    debugger = _Debugger("")
    debugger.reset()
    debugger.interaction(None, traceback)
