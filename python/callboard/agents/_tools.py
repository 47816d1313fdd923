"""What the agent's loop knows of tools and environments, and plain functions as tools."""

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Protocol

from .. import _settings
from .._annotations import signature_of
from .._chat import Message
from .._context import locate
from .._errors import SettingError
from .._loading import find, load
from .._loop import without_blocking
from ._schemas import schema_of

PATIENCE = 0.1
"""How many seconds a cancelled episode waits for a tool's thread, before it cleans up all the same."""


@dataclasses.dataclass
class Episode:
    """What tools and environments share while one row is played."""

    row: dict[str, Any]
    messages: list[Message]
    exits: contextlib.AsyncExitStack
    """Is unwound however the episode ends."""
    done: bool = False
    tool_reward: float = 0.0
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)


class Tool(NamedTuple):
    schema: dict[str, Any]
    call: Callable[[Episode, dict[str, Any]], Awaitable[Any]]

    @property
    def name(self) -> str:
        return self.schema["function"]["name"]


class Session(NamedTuple):
    """One episode's environment, once it has been reset."""

    opening: Any
    tools: list[Tool]
    reward: Callable[[], Awaitable[Any]] | None


class Environment(Protocol):
    columns: Mapping[str, bool]
    """Those that it names, and whether it can do without each."""
    takes_others: bool
    gives_reward: bool

    async def open(self, episode: Episode) -> Session: ...


class Signature:
    """How a function is shown to the model, and how its arguments are checked."""

    def __init__(self, function: Callable[..., Any], name: str, takes_self: bool = False) -> None:
        self.name, self._parameters = name, list(signature_of(function).parameters.values())[takes_self:]
        self.schema = schema_of(function, name, self._parameters)

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Callable[[], Any]:
        try:
            return functools.partial(function, **_settings.fill(self._parameters, arguments))
        except SettingError as error:  # here it is the model's mistake
            raise TypeError(str(error)) from None


def function_tool(function: Any) -> Tool:
    if not inspect.isroutine(function):
        raise ValueError(f"{function!r:.80} is no tool; name a function, or one of verl's tool classes")
    signature = Signature(function, function.__name__)
    return Tool(signature.schema, lambda _, arguments: without_blocking(signature.bind(function, arguments), PATIENCE))


def path_of(name: str) -> str:
    path = os.path.abspath(name)
    with contextlib.suppress(RuntimeError):  # a test may build the agent outside any call
        path = locate(path) if os.path.isabs(name) else os.path.abspath(locate(name))
    return path


def resolve(reference: str) -> Any:
    """Returns what [python:]FILE_OR_MODULE[:NAME] names."""
    source, _, name = reference.removeprefix("python:").rpartition(":")
    if not source or not name.isidentifier():
        source, name = reference.removeprefix("python:"), ""
    source = path_of(source) if source.endswith(".py") or "/" in source else source
    return find(source, name) if name else load(source)
