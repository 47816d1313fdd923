"""The base class of actors, and the decorator that marks their methods."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, Literal, NamedTuple, TypeVar, overload

from ._weights import Weight

_Function = TypeVar("_Function", bound=Callable[..., Any])
Scope = Literal["row", "group", "batch"]
OPTIONS_ATTRIBUTE = "__callboard_method__"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """One model's folder in a checkpoint, on storage that all ranks see. It exists already when save runs."""

    dir: str
    step: int = 0
    replicas: int = 1
    """With ranks_per_replica, the layout that saves, or that saved."""
    ranks_per_replica: int = 1


@dataclasses.dataclass(frozen=True)
class Member:
    """One process on a channel."""

    model: str
    replica: int
    rank_in_replica: int


@dataclasses.dataclass(frozen=True)
class Channel:
    """Tells the two sides of a weight sync how to find each other."""

    address: str
    """A host and port leased on the node of member 0."""
    generation: int
    """Changes whenever the members do. Connect anew when it has."""
    members: tuple[Member, ...]
    """The senders first, then the receivers."""
    senders: int
    index: int
    """This process's place in members."""


class Actor:
    """An actor type. The model's `config` fills the parameters of __init__.

    `callboard-head check` runs __init__ too, so it should only keep and check the config: raise ValueError for a
    mistake in it, and load models in setup. Every hook is optional, and runs on all of the model's ranks.
    """

    concurrency: int = 1
    """How many calls that do not mutate may run at once, each in a thread."""
    loads_any_layout: bool = False
    """Whether load can read what other numbers of replicas and ranks saved."""
    takes_adapters: bool = False
    """Whether a Hugging Face trainer may send it a LoRA adapter in place of the whole model, as to hf.Policy."""
    requires: Sequence[str] = ()
    """Modules that are slow to import. `callboard-head check` only looks for them; they are imported before setup."""
    init_process_group: bool = True
    """Whether torch.distributed is set up for the group before setup, if torch has been imported by then."""

    def setup(self) -> None:
        """Runs before the first call."""

    def close(self) -> None:
        """Runs when the actor is stopped in good order."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes the actor's state into the checkpoint's folder."""
        raise NotImplementedError

    def load(self, checkpoint: Checkpoint) -> None:
        """Reads what save wrote. It follows setup."""
        raise NotImplementedError

    def export_weights(self) -> Iterable[tuple[str, Any]]:
        """Yields names with arrays or tensors, each name from one rank only. A tensor may change once yielded."""
        raise NotImplementedError

    def _trained_weights(self) -> Iterable[tuple[str, Any]]:
        """What must be finite after each update."""
        return self.export_weights()

    def import_weights(self, buckets: Iterable[list[Weight]]) -> None:
        """Takes on another model's weights. The new version counts as in place once it returns."""
        raise NotImplementedError

    def send_weights(self, channel: Channel) -> None:
        """Sends the weights by the actor's own means, while the receivers run receive_weights."""
        raise NotImplementedError

    def receive_weights(self, channel: Channel) -> None:
        """The other end of send_weights."""
        raise NotImplementedError

    def offload(self, parts: list[str]) -> None:
        """Frees the GPU memory of "weights", "optimizer" or "cache". An actor that imports may discard weights."""
        raise NotImplementedError

    def onload(self, parts: list[str]) -> None:
        """Undoes offload."""
        raise NotImplementedError

    def _declarations(self) -> dict[str, Any]:
        """Returns further fields of a spec.Actor."""
        return {}

    def _estimate_memory(self, stages: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        """Returns a spec.Footprint, in place of setup. Each stage has its method, and its args and inputs by name."""
        raise NotImplementedError


class Options(NamedTuple):
    outputs: Sequence[str] | EllipsisType = ()
    scope: Scope = "row"
    mutates: bool = False
    expands: bool = False
    values: bool = False
    inputs_from: str = ""
    compares: bool = False
    drops: bool = False
    overlaps: bool = False
    needed_by: Mapping[str, str] | None = None
    unless: Mapping[str, str] | None = None
    holds: Mapping[str, str] | None = None


@overload
def method(function: _Function, /) -> _Function: ...


@overload
def method(
    *,
    outputs: Sequence[str] | EllipsisType = (),
    scope: Scope = "row",
    mutates: bool = False,
    expands: bool = False,
    values: bool = False,
    inputs_from: str = "",
    compares: bool = False,
    drops: bool = False,
    overlaps: bool = False,
    needed_by: Mapping[str, str] | None = None,
    unless: Mapping[str, str] | None = None,
    holds: Mapping[str, str] | None = None,
) -> Callable[[_Function], _Function]: ...


def method(function: Any = None, /, **options: Any) -> Any:
    """Lets pipelines and drivers call a method.

    Its parameters are the columns that it reads; one with a default is optional, and **columns takes the rest.
    Its keyword-only parameters are the stage's args, or a single `args` with a dataclass takes them all.

    outputs: the columns that it returns: one, a tuple or a dict of them. A NamedTuple as the return type
        names them by itself. `...` is for drivers, and allows a dict of any columns.
    scope: "group" keeps a prompt's samples together, and "batch" all of a step's rows.
    mutates: it changes the actor's state, so it is applied at most once.
    expands: it returns (parents, outputs), where parents[i] is the position of the i-th new row's parent.
        Without outputs it returns the parents alone, and so filters or repeats rows.
    values: its parameters are plain values from a driver, not columns.
    inputs_from: the arg whose keys or items are the only columns that **columns is given.
    compares: it measures a group's rows against each other, so groups of one are refused.
    drops: it may call callboard.drop.
    overlaps: any number of its calls run at once: as tasks on the main thread's event loop, or if it is
        not async, each in a thread. A cancellation cancels the task.
    needed_by: for an optional column, the arg that has no effect without it, and is then refused.
    unless: for an optional column, the other one without which it is required.
    holds: for a column, what all of its values in the data must be: "messages" (or text), "conversation" (messages
        with the assistant's among them), "tools" or "final-number".
    """
    chosen = Options(**options)
    if chosen.scope not in ("row", "group", "batch"):
        raise ValueError(f"scope is {chosen.scope!r}; choose row, group or batch")
    if chosen.drops and (chosen.mutates or chosen.expands or chosen.values):
        raise ValueError("drops is for a method that takes columns, and neither mutates nor expands; remove it")
    if chosen.overlaps and chosen.mutates:
        raise ValueError("a method that mutates runs alone; remove overlaps")
    if isinstance(chosen.outputs, str):
        chosen = chosen._replace(outputs=[chosen.outputs])

    def mark(function: _Function) -> _Function:
        if not callable(function):
            raise TypeError(f"name the option, as in @callboard.method(outputs={function!r})")
        setattr(function, OPTIONS_ATTRIBUTE, chosen)
        return function

    return mark if function is None else mark(function)
