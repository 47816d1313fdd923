"""What run, check and submit raise."""

import dataclasses
from collections.abc import Sequence
from typing import Any


class Error(Exception):
    """A command has failed. This class itself is for what is neither the pipeline's fault nor a run's end."""

    __module__ = "callboard"


@dataclasses.dataclass(frozen=True)
class Mistake:
    key: str
    """The dotted key, such as models.policy.replicas."""
    place: str
    """FILE:LINE:COLUMN, the override, or in a dict the key."""
    problem: str
    fix: str


class PipelineError(Error):
    """The pipeline, its data or an option is wrong. `key` and `fix` are those of the first of its `mistakes`."""

    __module__ = "callboard"

    def __init__(self, message: str, mistakes: Sequence[Mistake] = ()) -> None:
        super().__init__(message)
        self.mistakes = list(mistakes)
        self.key, self.fix = (mistakes[0].key, mistakes[0].fix) if mistakes else ("", "")


class RunError(Error):
    """A run has started, and has not succeeded. `run` has its metrics and summary, and `runs` is all of its sweep."""

    __module__ = "callboard"
    run: Any
    runs: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


def mistake_at(key: str, problem: str, fix: str) -> PipelineError:
    """Returns the error for a value that cannot even be handed to the program."""
    return PipelineError(f"{key}: {problem}; {fix}", [Mistake(key, key, problem, fix)])
