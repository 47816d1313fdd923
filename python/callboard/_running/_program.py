"""Finds and starts callboard-head, and reads its --json lines."""

import collections
import contextlib
import contextvars
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ._errors import Error, Mistake, PipelineError

_NAME = "callboard-head"
_BAD_USAGE = 2
_STEP_LINE = re.compile(r"step +\d+/\d+")
_KEYWORDS = {"--resume": "resume=True", "--new-data": "new_data=True", "--out": "out="}

_pipes: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def _let_go() -> None:
    """The program stops when its output has no reader, so a fork of the script must not be one."""
    with open(os.devnull) as nothing:
        for pipe in (each for each in _pipes if not each.closed):
            os.dup2(nothing.fileno(), pipe.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_let_go)


def find() -> str:
    """Returns the program that was installed with this package, or else the one on PATH."""
    site = Path(__file__).parents[2]
    # Of an environment or `pip install --user`, of `--target`, and of `--editable`.
    folders = [os.path.normpath(site / "../../../bin")] if site.name.endswith("-packages") else []
    folders += [str(site / "bin"), sysconfig.get_path("scripts"), *os.get_exec_path()]
    if program := shutil.which(_NAME, path=os.pathsep.join(folders)):
        return program
    raise Error(
        f"{_NAME} is neither beside this package nor on PATH; install a wheel, or install again where Go is present"
    )


def environment() -> dict[str, str]:
    return dict(os.environ, CALLBOARD_PYTHON=os.environ.get("CALLBOARD_PYTHON") or sys.executable)


def error_of(code: int, message: str, mistakes: Sequence[dict[str, str]] = ()) -> Error:
    if code != _BAD_USAGE:
        return Error(in_python(message))
    return PipelineError(in_python(message), [Mistake(**each) for each in mistakes])


def in_python(message: str) -> str:
    """Spells the flags that a fix names as a script gives them."""
    if unknown := re.match(r"unknown flag: --([\w-]+)\nSee (.*)", message):
        name = unknown[1].replace("-", "_")
        return f"there is no option {name}; a key of the pipeline goes in set={{...}}, and {unknown[2]} has the flags"
    flags = r"\b(add|another|with|without|needs) (--resume|--new-data|--out)\b"
    return re.sub(flags, lambda found: f"{found[1]} {_KEYWORDS[found[2]]}", message)


def call(*arguments: str) -> str:
    """Runs a command to its end, and returns what it has printed."""
    child = subprocess.Popen(
        [find(), *arguments], env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    try:
        output, errors = child.communicate()
    except BaseException:
        child.terminate()
        child.communicate()
        raise
    if child.returncode:
        raise error_of(child.returncode, re.split("(?m)^error: ", errors, maxsplit=1)[-1].strip())
    return output


def _is_file(stream: Any, number: int) -> bool:
    try:
        return stream.fileno() == number
    except (AttributeError, OSError, ValueError):
        return False


class Program:
    """A command that has been started with --json."""

    def __init__(self, command: str, arguments: list[str], text: str | None, quiet: bool, own_bar: bool) -> None:
        self._quiet, self._own_bar, self._stderr = quiet, own_bar, sys.stderr
        self._last_words: collections.deque[str] = collections.deque(maxlen=40)
        shares_stderr = not quiet and not own_bar and _is_file(sys.stderr, 2)
        # Only the terminal's own process group may read it, as a debugger does.
        on_terminal = shares_stderr and os.isatty(2)
        program, (read_end, write_end) = find(), os.pipe()
        with contextlib.suppress(BrokenPipeError), open(write_end, "wb") as pipeline:
            try:
                self.process = subprocess.Popen(
                    [program, command, "--json", *arguments, *([] if text is None else [f"/dev/fd/{read_end}"])],
                    env=environment(),
                    stdin=None if on_terminal else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=None if shares_stderr else subprocess.PIPE,
                    pass_fds=[read_end],
                    start_new_session=not on_terminal,
                )
            finally:
                os.close(read_end)
            pipeline.write((text or "").encode(errors="surrogatepass"))
        _pipes.update(filter(None, (self.process.stdout, self.process.stderr)))
        self._relay = in_thread(self._relay_stderr)

    def _relay_stderr(self) -> None:
        for line in (each.decode(errors="replace") for each in self.process.stderr or ()):
            self._last_words.append(line)
            if not (self._own_bar and _STEP_LINE.match(line)):
                self.say(line.removesuffix("\n"))

    def say(self, line: str) -> None:
        if not self._quiet:
            with contextlib.suppress(OSError, ValueError):  # whoever had replaced stderr may have closed it
                print(line, file=self._stderr, flush=True)

    def records(self) -> Iterator[dict[str, Any]]:
        """Yields its lines until it has ended. If it fails, the last is an error."""
        assert self.process.stdout is not None
        explained = False
        with self.process:
            for line in self.process.stdout:
                if line.startswith(b"{") and line.endswith(b"\n"):  # a kill may have torn it
                    yield (record := json.loads(line))
                    explained = record["type"] == "error"
            self._relay.join()
        if (code := self.process.returncode) and not explained:
            how = f"was killed by signal {-code}" if code < 0 else f"has ended with code {code}"
            message = f"{_NAME} {how}\n{''.join(self._last_words)}".strip()
            yield {"type": "error", "code": 1, "message": message, "mistakes": []}


def in_thread(work: Any) -> threading.Thread:
    """Starts a thread in this context, by which a notebook knows the cell that its output belongs to."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    return thread
