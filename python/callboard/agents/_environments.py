"""A class with one instance for each episode, as TRL's environment_factory takes it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from .._annotations import signature_of
from .._loop import give_back, is_async, take_thread, without_blocking
from ._tools import PATIENCE, Episode, Session, Signature, Tool


class EnvironmentClass:
    def __init__(self, factory: Any) -> None:
        kind: Any = factory.func if isinstance(factory, functools.partial) else factory
        if not issubclass(type(kind), type) and callable(kind):
            kind = signature_of(kind).return_annotation
        name = getattr(factory, "__name__", repr(factory))
        if not issubclass(type(kind), type) or kind is Any:
            raise ValueError(f"{name} is no class; name one as FILE:NAME, or a function whose return type is one")
        if not callable(getattr(kind, "reset", None)):
            raise ValueError(f"{name} has no method reset; add `def reset(self, **row)`")
        if needed := _required(factory):
            raise ValueError(f"{name} is made without arguments; give {needed[0]} a default, or take it in reset")
        self._factory, self._is_async = factory, is_async(kind.reset)
        self._enters = next((name for name in ("__aenter__", "__enter__") if hasattr(kind, name)), "")
        self.gives_reward = hasattr(kind, "get_reward")

        methods = dict(inspect.getmembers(kind, inspect.isfunction))
        # One that takes an argument closes something else, and is a tool.
        self._closers = [key for key in ("aclose", "close") if key in methods and len(_required(methods[key])) <= 1]
        self._signatures = [
            Signature(method, key, takes_self=not isinstance(inspect.getattr_static(kind, key), staticmethod))
            for key, method in methods.items()
            if not key.startswith("_") and key not in ("reset", "get_reward", *self._closers)
        ]
        self._has_plain_methods = not all(is_async(it) for key, it in methods.items() if not key.startswith("_"))
        self.tool_names = [signature.name for signature in self._signatures]
        parameters = list(inspect.signature(kind.reset).parameters.values())[1:]
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.columns: Mapping[str, bool] = {p.name: p.default is not p.empty for p in named}
        self.takes_others = any(p.kind == p.VAR_KEYWORD for p in parameters)

    async def open(self, episode: Episode) -> Session:
        # An instance's plain methods share one thread, to which a database's connection or a browser may be tied.
        # Only the clean-up after a tool that hangs takes another, as it may be what ends that tool.
        thread = take_thread() if self._has_plain_methods else None
        if thread:
            episode.exits.callback(give_back, thread)
        run = functools.partial(without_blocking, patience=PATIENCE, own=thread)
        row = {name: value for name, value in episode.row.items() if self.takes_others or name in self.columns}
        instance, opening = await self._begin(episode, run, row)

        def tool(signature: Signature) -> Tool:
            method = getattr(instance, signature.name)
            return Tool(signature.schema, lambda _, arguments: run(signature.bind(method, arguments)))

        reward = functools.partial(run, instance.get_reward) if self.gives_reward else None
        return Session(opening, list(map(tool, self._signatures)), reward)

    async def _begin(self, episode: Episode, run: Callable[..., Any], row: dict[str, Any]) -> tuple[Any, Any]:
        """Returns an instance and what its reset gave. A cancellation waits for what they open, so as to close it."""

        def at_the_end(clean_up: Callable[..., Any], is_told: bool) -> None:
            async def leave(*raised: Any) -> None:  # which never swallows an error
                await run(functools.partial(clean_up, *raised) if is_told else clean_up, patience=None)

            episode.exits.push_async_exit(leave)

        def make() -> Any:
            instance = self._factory()
            if self._enters == "__enter__":
                instance.__enter__()
                at_the_end(instance.__exit__, is_told=True)
            elif self._closers and not self._enters:
                at_the_end(getattr(instance, self._closers[0]), is_told=False)
            return instance

        if self._is_async or self._enters == "__aenter__":
            instance = make()
            if self._enters == "__aenter__":
                await instance.__aenter__()
                at_the_end(instance.__aexit__, is_told=True)
            return instance, await run(functools.partial(instance.reset, **row), patience=None)
        instance, opening = await run(lambda: (made := make(), made.reset(**row)), patience=None)
        return instance, await opening if inspect.isawaitable(opening) else opening


def _required(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
