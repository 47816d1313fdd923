"""Runs pipelines from Python, by starting callboard-head and reading its --json lines. It checks nothing itself."""

from ._commands import check, run, submit
from ._errors import Error, PipelineError, RunError
from ._files import dataset
from ._run import Run

__all__ = ["Error", "PipelineError", "Run", "RunError", "check", "dataset", "run", "submit"]
