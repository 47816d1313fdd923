"""The twins of the commands run, check and submit."""

import os
from collections.abc import Mapping
from typing import Any, overload

from . import _pipeline
from ._following import Command
from ._run import Run

Pipeline = str | os.PathLike[str] | Mapping[str, Any]
Folder = str | os.PathLike[str]
Overrides = Mapping[str, Any] | None


class Plan(str):
    """Text that a notebook or a prompt shows as it is."""

    __repr__ = str.__str__


def _start(command: str, pipeline: Pipeline, quiet: bool, options: dict[str, Any]) -> Command:
    if not isinstance(pipeline, str | os.PathLike | Mapping):
        raise TypeError(f"the pipeline is {pipeline!r:.60}; give a file's path or a dict")
    if not isinstance(options.get("out"), str | os.PathLike | None):
        raise TypeError(f"out is {options['out']!r:.60}; give a folder's path, and any overrides as set=")
    return Command(command, *_pipeline.arguments(pipeline, options), quiet)


def _results(command: Command, wait: bool) -> Run | list[Run]:
    runs: list[Run] = list(command.started())
    if wait:
        command.wait_for()
        for each in runs:
            each.wait()
    return runs if command.is_sweep else runs[0]


@overload
def run(pipeline: Pipeline, out: Folder | None = None, *, sweep: Mapping[str, Any], **flags: Any) -> list[Run]: ...
@overload
def run(
    pipeline: Pipeline,
    out: Folder | None = None,
    *,
    set: Overrides = None,
    wait: bool = True,
    quiet: bool = False,
    **flags: Any,
) -> Run: ...
def run(
    pipeline: Pipeline,
    out: Folder | None = None,
    *,
    set: Overrides = None,
    wait: bool = True,
    quiet: bool = False,
    **flags: Any,
) -> Run | list[Run]:
    """Runs a pipeline on this machine, as `callboard-head run` does.

    The pipeline is a file or a dict, and `set` overrides its dotted keys. In both, a function or a class may stand for
    python:FILE:NAME. The command's other flags go by name, as in `resume=True` and `simulate_gpus=8`.
    With `wait=False` it returns once the run has started. `sweep={KEY: [A, B]}` makes a run for each value.
    """
    return _results(_start("run", pipeline, quiet, {"out": out, "set": set, **flags}), wait)


@overload
def submit(pipeline: Pipeline, out: Folder, *, sweep: Mapping[str, Any], **flags: Any) -> list[Run]: ...
@overload
def submit(
    pipeline: Pipeline, out: Folder, *, set: Overrides = None, wait: bool = True, quiet: bool = False, **flags: Any
) -> Run: ...
def submit(
    pipeline: Pipeline, out: Folder, *, set: Overrides = None, wait: bool = True, quiet: bool = False, **flags: Any
) -> Run | list[Run]:
    """Is `run` for the cluster that `head=` or CALLBOARD_HEAD names. The run outlives the script."""
    wait &= not flags.pop("detach", False)  # which would leave nothing to follow
    return _results(_start("submit", pipeline, quiet, {"out": out, "set": set, **flags}), wait)


def check(pipeline: Pipeline, *, set: Overrides = None, **flags: Any) -> str:
    """Validates a pipeline and its data, as `callboard-head check` does, and returns its plan."""
    checking = _start("check", pipeline, False, {"set": set, **flags})
    checking.wait_for()
    checking.raise_failure()
    return Plan(checking.plan)
