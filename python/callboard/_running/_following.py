"""Runs as a command reports them. A thread reads it, so that the program never waits for the script."""

import atexit
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _program
from ._bar import Bar, in_notebook
from ._errors import Error, RunError
from ._run import Record, Run, numbers


class Command:
    """One of run, check and submit. It has one run, or those of a sweep."""

    def __init__(self, name: str, arguments: list[str], text: str | None, quiet: bool) -> None:
        self.name, self.arguments, self.plan = name, arguments, ""
        self.runs: dict[str, Followed] = {}
        self.failure: Record | None = None
        self.is_sweep = self.has_ended = self.was_stopped = False
        self.changed, self._owner = threading.Condition(), os.getpid()
        self.shows_bars = not quiet and in_notebook()
        self.program = _program.Program(name, arguments, text, quiet, own_bar=self.shows_bars)
        atexit.register(self._end_with_script)
        _program.in_thread(self._read)

    def _read(self) -> None:
        try:
            for record in self.program.records():
                with self.changed:
                    self._take(record)
                    self.changed.notify_all()
        finally:
            atexit.unregister(self._end_with_script)
            with self.changed:
                self.has_ended = True
                self.changed.notify_all()

    def _take(self, record: Record) -> None:
        match record:
            case {"type": "plan", "text": text}:
                self.plan = text
            case {"type": "sweep", "runs": runs}:
                self.is_sweep, self.runs = True, {it["out"]: Followed(self, it["out"], it["values"]) for it in runs}
            case {"type": "error"}:
                self.failure = record
                for run in self.runs.values():
                    run.lose(record["message"])
            case {"out": out}:
                # A run that is followed again may have been started under another name for its folder.
                if not self.runs:
                    self.runs[out] = Followed(self, out, {})
                (self.runs.get(out) or next(iter(self.runs.values()))).take(record)

    def wait_for(self, condition: Callable[[], object] = bool, timeout: float | None = None) -> bool:
        """Also returns once it has ended. Whatever interrupts the wait, such as Ctrl-C, first ends it in good order."""
        try:
            with self.changed:
                return bool(self.changed.wait_for(lambda: self.has_ended or condition(), timeout))
        except BaseException:
            self.end()
            raise

    def started(self) -> list["Followed"]:
        """Returns once the head has taken the run, or has checked the sweep. A cluster then has all of its runs."""
        self.wait_for(lambda: self.runs and (self.name == "run" or all(it.id for it in self.runs.values())))
        if not self.runs:
            self.raise_failure()
            raise Error("the command has ended without starting a run")
        return list(self.runs.values())

    def raise_failure(self) -> None:
        if self.failure:
            raise _program.error_of(self.failure["code"], self.failure["message"], self.failure["mistakes"])

    def end(self) -> None:
        """Saves and stops a run on this machine, and leaves one on a cluster. A further Ctrl-C stops it at once."""
        self.was_stopped = True
        try:
            self._end_by(signal.SIGTERM)
        except KeyboardInterrupt:
            self._end_by(signal.SIGINT)
            raise
        finally:
            if self.failure and self.runs:
                self.program.say(_program.in_python(self.failure["message"]))

    def _end_by(self, number: int) -> None:
        self.program.process.send_signal(number)
        with self.changed:
            self.changed.wait_for(lambda: self.has_ended)

    def _end_with_script(self) -> None:
        if os.getpid() == self._owner:
            self.end()


class Followed(Run):
    def __init__(self, command: Command, out: str, swept: Record) -> None:
        self.out, self.id, self.swept = Path(out), "", swept
        self._command = command
        self._by_step: dict[int, Record] = {}
        # All that follow() yields, which is a step again if a rollback has changed it.
        self._news: list[Record] = []
        self._summary: Record = {"state": "waiting", "steps": 0}
        self._failure, self._has_ended, self._was_stopped = "", False, False
        self._bar: Bar | None = None

    def take(self, record: Record) -> None:
        match record:
            case {"type": "started", "run": run}:
                self.id, self._summary["state"] = run, "running"
            case {"type": "metrics", "metrics": metrics}:
                metrics = numbers(metrics)
                if self._by_step.get(metrics["step"]) != metrics:
                    self._by_step[metrics["step"]] = metrics
                    self._news.append(metrics)
            case {"type": "progress", "step": step, "steps": steps, "text": text}:
                while self._by_step and next(reversed(self._by_step)) > step:
                    self._by_step.popitem()
                self._summary["steps"] = step
                if self._command.shows_bars:
                    self._bar = self._bar or Bar()
                    self._bar.show(step, steps, text)
            case {"type": "ended", "summary": summary, "error": error}:
                self.id, self._summary, self._failure, self._has_ended = summary["run"], summary, error, True

    def lose(self, message: str) -> None:
        """Notes that the command has failed, which may be before this run's end."""
        if not self._has_ended:
            self._failure = message
            if self._command.name == "run" and self.id:
                self._summary |= {"state": "failed", "reason": message}

    def _is_over(self) -> bool:
        """A lone run's command is waited for too, by when it has freed its memory and GPUs."""
        return self._has_ended and self._command.is_sweep

    def _raise_failure(self) -> None:
        was_asked = self._was_stopped or self._command.was_stopped
        if self._failure and (self._summary["state"] == "failed" or not was_asked):
            error = RunError(_program.in_python(self._failure))
            error.run, error.runs = self, list(self._command.runs.values())
            raise error

    @property
    def metrics(self) -> list[Record]:
        with self._command.changed:
            return list(self._by_step.values())

    @property
    def summary(self) -> Record:
        return dict(self._summary)

    def follow(self) -> Iterator[Record]:
        for seen in itertools.count():
            self._command.wait_for(lambda: self._is_over() or len(self._news) > seen)  # noqa: B023 (called at once)
            if len(self._news) == seen:
                break
            yield self._news[seen]
        self._raise_failure()

    def wait(self, timeout: float | None = None) -> Run:
        if not self._command.wait_for(self._is_over, timeout):
            raise TimeoutError(f"the run in {self.out} is at step {self._summary['steps']}, and goes on")
        self._raise_failure()
        return self

    def stop(self) -> None:
        command, self._was_stopped = self._command, not self._has_ended
        if command.name == "submit" and not self._has_ended:
            to_cluster = [word for word in command.arguments if word.startswith(("--head=", "--token-", "--tls-"))]
            _program.call("cancel", self.id, "--checkpoint", *to_cluster)
            if command.has_ended and not self._has_ended:  # Ctrl-C has ended the following
                self._summary["state"] = "stopped"
        elif not self._has_ended and not command.has_ended:
            command.end()
        self.wait()
