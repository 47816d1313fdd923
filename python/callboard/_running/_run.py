"""A run's results, as its folder has them."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import hint
from . import _pipeline, _program
from ._errors import Error

Record = dict[str, Any]
# One NaN for all, so that the same metrics are equal.
_NOT_FINITE = {"NaN": math.nan, "+Inf": math.inf, "-Inf": -math.inf}


def numbers(metrics: Record) -> Record:
    return {name: _NOT_FINITE.get(value, value) if type(value) is str else value for name, value in metrics.items()}


class Run:
    """A run's results. `callboard.run` and `submit` return one, and `Run(FOLDER)` opens an earlier one."""

    __module__ = "callboard"

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.out = Path(out).absolute()
        """The run folder."""
        self.id: str = self.summary["run"]
        self.swept: Record = {}
        """In a sweep, its value of each key."""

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
        return [numbers(line) for line in self._lines("metrics.jsonl")]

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
        """The texts and scores of some whole groups, from some of the steps. They favour a step's extremes."""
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

    def _at(self, step: int | str | None) -> str:
        return str(self.out) if step is None else f"{self.out}@{step}"

    def evaluate(self, step: int | str | None = None, **flags: Any) -> Record:
        """Returns the metrics of `callboard-head eval`. The step is a number or "best", and by default the newest."""
        arguments, _ = _pipeline.arguments(self._at(step), flags)
        return numbers(json.loads(_program.call("eval", "--json", *arguments)))

    def export(self, folder: str | os.PathLike[str], step: int | str | None = None, **flags: Any) -> Path:
        """Copies a trained model to a folder, as `callboard-head export` does, and returns that."""
        arguments, _ = _pipeline.arguments(self._at(step), flags)
        _program.call("export", *arguments, os.fspath(folder))
        return Path(folder)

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
