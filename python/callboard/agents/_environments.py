"""A class with one instance for each episode, as TRL's environment_factory takes it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._annotations import signature_of
from .._loop import is_async, without_blocking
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
        self._idle: list[_Thread] = []  # starting a thread holds the loop up
        self.gives_reward = hasattr(kind, "get_reward")

        methods = dict(inspect.getmembers(kind, inspect.isfunction))
        # One that takes an argument closes something else, and is a tool.
        self._closers = [key for key in ("aclose", "close") if key in methods and len(_required(methods[key])) <= 1]
        self._signatures = [
            Signature(method, key, takes_self=not isinstance(inspect.getattr_static(kind, key), staticmethod))
            for key, method in methods.items()
            if not key.startswith("_") and key not in ("reset", "get_reward", *self._closers)
        ]
        self.tool_names = [signature.name for signature in self._signatures]
        parameters = list(inspect.signature(kind.reset).parameters.values())[1:]
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.columns: Mapping[str, bool] = {p.name: p.default is not p.empty for p in named}
        self.takes_others = any(p.kind == p.VAR_KEYWORD for p in parameters)

    async def open(self, episode: Episode) -> Session:
        thread = self._idle.pop() if self._idle else _Thread()
        episode.exits.callback(lambda: thread.is_busy or self._idle.append(thread))
        instance = await self._enter(episode, thread)
        row = {name: value for name, value in episode.row.items() if self.takes_others or name in self.columns}
        # What a reset opens must be there when the clean-up runs, so a cancellation waits for it.
        opening = await thread.run(functools.partial(instance.reset, **row), patience=None)

        def tool(signature: Signature) -> Tool:
            method = getattr(instance, signature.name)
            return Tool(signature.schema, lambda _, arguments: thread.run(signature.bind(method, arguments)))

        reward = functools.partial(thread.run, instance.get_reward) if self.gives_reward else None
        return Session(opening, list(map(tool, self._signatures)), reward)

    async def _enter(self, episode: Episode, thread: "_Thread") -> Any:
        def at_the_end(clean_up: Callable[[], Any]) -> None:
            episode.exits.push_async_callback(thread.run, clean_up, patience=None)

        def leave(exit_method: Callable[..., Any]) -> None:
            async def run(*raised: Any) -> None:  # which never swallows an error
                await thread.run(functools.partial(exit_method, *raised), patience=None)

            episode.exits.push_async_exit(run)

        def make() -> Any:
            """Arranges the clean-up too, since a cancellation loses a thread's result."""
            instance = self._factory()
            if hasattr(instance, "__aenter__"):
                pass
            elif hasattr(instance, "__enter__"):
                instance.__enter__()
                leave(instance.__exit__)
            elif self._closers:
                at_the_end(getattr(instance, self._closers[0]))
            return instance

        instance = make() if self._is_async else await thread.run(make, patience=None)
        if hasattr(instance, "__aenter__"):
            await instance.__aenter__()
            leave(instance.__aexit__)
        return instance


class _Thread:
    """An instance's plain methods share one thread, to which a database's connection or a browser may be tied."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "callboard")
        self.is_busy = False

    async def run(self, function: Callable[[], Any], patience: float | None = PATIENCE) -> Any:
        if is_async(function):
            return await function()
        if self.is_busy:  # with a tool that has outlasted a cancellation, and which this clean-up may end
            return await without_blocking(function, patience)
        return await without_blocking(functools.partial(self._occupy, function), patience, self._pool)

    def _occupy(self, function: Callable[[], Any]) -> Any:
        self.is_busy = True
        try:
            return function()
        finally:
            self.is_busy = False


def _required(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
