"""A run's results: from its folder, or as the program reports them."""

import atexit
import contextlib
import itertools
import json
import math
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import hint
from . import _program
from ._bar import Bar, in_notebook
from ._errors import Error, RunError

Record = dict[str, Any]
# One NaN for all, so that the same metrics are equal.
_NOT_FINITE = {"NaN": math.nan, "+Inf": math.inf, "-Inf": -math.inf}


def _numbers(metrics: Record) -> Record:
    return {name: _NOT_FINITE.get(value, value) if type(value) is str else value for name, value in metrics.items()}


class Run:
    """A run's results. `callboard.run` and `submit` return one, and `Run(FOLDER)` opens an earlier one."""

    __module__ = "callboard"

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.out = Path(out).absolute()
        """The run folder."""
        self.id: str = self.summary["run"]

    def __repr__(self) -> str:
        summary = self.summary
        return f"<Run {self.out}: {summary['state']}, {summary['steps']} steps>"

    def __fspath__(self) -> str:
        return str(self.out)

    __str__ = __fspath__

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.out,)

    def _lines(self, name: str) -> list[Record]:
        if not (self.out / ".callboard").is_dir():
            raise Error(f"{self.out} is no run folder, or is not mounted on this machine")
        with contextlib.suppress(FileNotFoundError), open(self.out / name, "rb") as file:
            return [json.loads(line) for line in file if line.endswith(b"\n")]  # a live run may be writing the last
        return []

    @property
    def metrics(self) -> list[Record]:
        """A dict for each step so far."""
        return [_numbers(line) for line in self._lines("metrics.jsonl")]

    @property
    def summary(self) -> Record:
        """What summary.json has, such as `state` and `steps`."""
        try:
            return json.loads((self.out / "summary.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise Error(f"{self.out} is no run folder: it has no summary.json") from None

    @property
    def events(self) -> list[Record]:
        """Checkpoints, warnings, failures and recoveries."""
        return self._lines("events.jsonl")

    @property
    def samples(self) -> list[Record]:
        """The texts and scores of a few rows, from some of the steps."""
        return self._lines("samples.jsonl")

    @property
    def rows(self) -> list[Record]:
        """All rows, of a pipeline that has save_rows."""
        return self._lines("rows.jsonl")

    def curve(self, metric: str = "reward/mean") -> dict[int, float]:
        """Returns a metric by step, for the steps that have it."""
        steps = self.metrics
        if steps and not any(metric in step for step in steps):
            names = {name for step in steps for name in step}
            raise KeyError(f'no step has "{metric}"; {hint(metric, sorted(names))}')
        return {step["step"]: step[metric] for step in steps if metric in step}

    def follow(self) -> Iterator[Record]:
        """Yields each step's metrics, from the first, and waits for those to come."""
        return iter(self.metrics)

    def wait(self, timeout: float | None = None) -> "Run":
        """Returns once the run has ended, and raises RunError if it has failed."""
        return self

    def stop(self) -> None:
        """Saves the run and ends it, so that `resume=True` can continue it."""

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Followed(Run):
    """What a command reports. A thread reads it, so that the program never waits for the script."""

    def __init__(self, command: str, arguments: list[str], text: str | None, quiet: bool) -> None:
        self.id, self.plan = "", ""
        self._command, self._arguments = command, arguments
        self._by_step: dict[int, Record] = {}
        # All that follow() yields, which is a step again if a rollback has changed it.
        self._news: list[Record] = []
        self._summary: Record = {"state": "running", "steps": 0}
        self._failure: Record | None = None
        self._ended = self._asked_to_stop = False
        self._changed, self._owner = threading.Condition(), os.getpid()
        self._bar = Bar() if command != "check" and not quiet and in_notebook() else None
        self._program = _program.Program(command, arguments, text, quiet, own_bar=in_notebook())
        atexit.register(self._end_with_script)
        _program.in_thread(self._read)

    def _read(self) -> None:
        try:
            for record in self._program.records():
                with self._changed:
                    self._take(record)
                    self._changed.notify_all()
        finally:
            atexit.unregister(self._end_with_script)
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _take(self, record: Record) -> None:
        match record:
            case {"type": "plan", "text": text}:
                self.plan = text
            case {"type": "started", "run": run, "out": out}:
                self.out, self.id = Path(out), run
            case {"type": "metrics", "metrics": metrics}:
                metrics = _numbers(metrics)
                if self._by_step.get(metrics["step"]) != metrics:
                    self._by_step[metrics["step"]] = metrics
                    self._news.append(metrics)
            case {"type": "progress", "step": step, "steps": steps, "text": text}:
                while self._by_step and next(reversed(self._by_step)) > step:
                    self._by_step.popitem()
                self._summary["steps"] = step
                if self._bar:
                    self._bar.show(step, steps, text)
            case {"type": "ended", "summary": summary}:
                self._summary = summary
            case {"type": "error"}:
                self._failure = record
                if self._command == "run" and self._summary["state"] == "running":
                    self._summary |= {"state": "failed", "reason": record["message"]}

    def _await(self, condition: Any, timeout: float | None = None) -> bool:
        """Whatever interrupts the wait, such as Ctrl-C, ends the command in good order first."""
        try:
            with self._changed:
                return self._changed.wait_for(lambda: self._ended or condition(), timeout)
        except BaseException:
            self._end()
            raise

    def _end(self) -> None:
        """Saves and stops a run on this machine, and leaves one on a cluster. A further Ctrl-C stops it at once."""
        self._asked_to_stop = True
        self._program.process.send_signal(signal.SIGTERM)
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._ended)
        except KeyboardInterrupt:
            self._program.process.send_signal(signal.SIGINT)
            with self._changed:
                self._changed.wait_for(lambda: self._ended)
            raise
        finally:
            if self._failure and self.id and self._summary["state"] != "failed":
                self._program.say(_program.in_python(self._failure["message"]))

    def _end_with_script(self) -> None:
        if os.getpid() == self._owner:
            self._end()

    def _raise_failure(self) -> None:
        if not self._failure or (self.id and self._asked_to_stop and self._summary["state"] != "failed"):
            return
        if not self.id:
            raise _program.error_of(self._failure["code"], self._failure["message"], self._failure["mistakes"])
        error = RunError(_program.in_python(self._failure["message"]))
        error.run = self
        raise error

    def started(self) -> "Followed":
        """Returns once the head has taken the run."""
        self._await(lambda: self.id)
        if not self.id:
            self._raise_failure()
            raise Error("the command has ended without starting a run")
        return self

    @property
    def metrics(self) -> list[Record]:
        with self._changed:
            return list(self._by_step.values())

    @property
    def summary(self) -> Record:
        return dict(self._summary)

    def follow(self) -> Iterator[Record]:
        for seen in itertools.count():
            self._await(lambda: len(self._news) > seen)  # noqa: B023 (it is called at once)
            if len(self._news) == seen:
                break
            yield self._news[seen]
        self._raise_failure()

    def wait(self, timeout: float | None = None) -> Run:
        if not self._await(lambda: False, timeout):
            raise TimeoutError(f"the run in {self.out} is at step {self._summary['steps']}, and goes on")
        self._raise_failure()
        return self

    def stop(self) -> None:
        if self._command == "submit" and self._summary["state"] == "running":
            self._asked_to_stop = True
            to_cluster = [word for word in self._arguments if word.startswith(("--head=", "--token-", "--tls-"))]
            _program.call("cancel", self.id, "--checkpoint", *to_cluster)
            if self._ended and self._summary["state"] == "running":  # Ctrl-C has ended the following
                self._summary["state"] = "stopped"
        elif not self._ended:
            self._end()
        self.wait()
