"""Makes an agent of a function or method that has the parameter base_url: each call is one row's episode."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _settings
from ._actor import Actor, Options
from ._annotations import PYTHON, ColumnType, holds_rows, row_type, signature_of, without_none
from ._context import current
from ._errors import InvalidError, SettingError
from ._extras import EXTRAS, NONE, Extras
from ._frames import DENSE, JSON, STRING
from ._functions import FunctionMethod, RewardFunction
from ._loop import interruptibly, is_async
from ._methods import Input, Output, finish

_ENDPOINT = ("base_url", "api_key")
_TASKS_AT_ONCE, _THREADS_AT_ONCE = 1024, 256
# One row's value cannot show these types: a reward may be a whole number or None, and messages an empty list.
_WELL_KNOWN = {"reward": ColumnType(DENSE, "F64"), "response": ColumnType(STRING), "messages": ColumnType(JSON)}


def is_agent(function: Callable[..., Any], config: Mapping[str, Any], is_used_so: bool) -> bool:
    """A reward function may have a base_url too, for its judge: from the config, as a default or as a column."""
    parameters = signature_of(function).parameters
    if "base_url" not in parameters or "base_url" in (*config, *getattr(function, "keywords", ())):
        return False
    return is_used_so or (parameters["base_url"].default is inspect.Parameter.empty and "api_key" in parameters)


def is_agent_method(function: Callable[..., Any], options: Options) -> bool:
    """In any other method, base_url is a column or one of the stage's args, and no column is a single value."""
    parameters = signature_of(function).parameters
    if options.values or "base_url" not in parameters:
        return False
    columns = [p for p in parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
    return any(not holds_rows(p.annotation) and (p.annotation is not Any or p.name == "base_url") for p in columns)


class Columns(NamedTuple):
    """An actor's attribute _episode_columns, where its config decides what it reads and writes."""

    inputs: Mapping[str, bool]
    """Whether it can do without each."""
    takes_others: bool
    outputs: Mapping[str, Any]
    """With the annotation of one row's value."""


class AgentFunction(RewardFunction):
    """Finds its arguments as a reward function does that takes one row at a time."""

    def __init__(self, name: str, function: Callable[..., Any], config: dict[str, Any]) -> None:
        parameters, config = signature_of(function).parameters, dict(config)
        concurrency = getattr(function, "concurrency", default_concurrency(function))
        if "concurrency" not in parameters:
            concurrency = config.pop("concurrency", concurrency)
        self.concurrency = _settings.convert(concurrency, int, "concurrency")
        if self.concurrency < 1:
            raise SettingError("concurrency", f"concurrency is {concurrency}; it must be at least 1")
        if "api_key" in config:
            raise SettingError("api_key", "each episode is given an api_key of its own; remove this one")
        super().__init__(name, function, config, supplied=_ENDPOINT)
        if "api_key" not in parameters and not self.takes_others:
            raise InvalidError(
                f"{name} has the parameter base_url, so it is an agent, and its requests need the episode's key; "
                "add the parameter api_key, and give that to its client"
            )
        self._undecided = False
        self.returns = signature_of(function).return_annotation

    def _style_of(self, named: Mapping[str, Any], returned: Any) -> str:
        return ""

    def _annotated_per_batch(self, signature: inspect.Signature) -> bool:
        return False

    async def play(self, columns: dict[str, Any], extras: Extras) -> Any:
        endpoint = current()._invocation.endpoint
        if not endpoint.base_url:
            raise InvalidError(
                f"{self.name} is an agent; call it in a stage with `uses`, or with callboard.testing.episode"
            )
        values = {name: column[0] for name, column in self._arguments(columns, 1).items()}
        if self._helpers:
            values |= self._helpers_for(1, functools.partial(extras.log_row, 0))
        given = {"base_url": endpoint.base_url, "api_key": endpoint.api_key, **values, **self._config}
        try:
            return await interruptibly(functools.partial(self._function, **given))
        except Exception as error:
            self._blame(error, values)
            raise


def default_concurrency(function: Callable[..., Any]) -> int:
    return _TASKS_AT_ONCE if is_async(function) else _THREADS_AT_ONCE


class AgentMethod(FunctionMethod):
    """Writes the outputs that are declared, or else what the function returns: a reward, its response, or nothing."""

    def __init__(self, name: str, agent: AgentFunction, options: Options, owner: Actor | None = None) -> None:
        if options.mutates or options.outputs is ...:
            raise InvalidError(f"{name} is an agent, so it cannot mutate, and must name its outputs")
        super().__init__(name, agent)
        self.agent, self.options = agent, options._replace(overlaps=True, holds=agent.holds | dict(options.holds or {}))
        self.outputs = self._read_outputs(agent.returns)
        if columns := getattr(owner, "_episode_columns", None):
            self._take(columns)
        is_silent = agent.returns is type(None) or (agent.returns is Any and agent.source.returns_nothing)
        self._scores = False
        if not self.outputs and not is_silent:
            output = "response" if without_none(agent.returns) is str else "reward"
            self.outputs, self._scores = {output: _WELL_KNOWN[output]}, output == "reward"
        self.returns_columns = bool(self.outputs)

    def _take(self, columns: Columns) -> None:
        any_type = ColumnType(form=PYTHON)
        self.declare({name: Input(any_type, optional) for name, optional in columns.inputs.items()})
        self.other_inputs = any_type if columns.takes_others else None
        self.outputs = {name: self._column_type(name, annotation) for name, annotation in columns.outputs.items()}

    def _column_type(self, name: str, annotation: Any) -> ColumnType:
        annotation = without_none(annotation)
        return _WELL_KNOWN.get(name) or (ColumnType() if annotation is Any else row_type(annotation))

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = super().describe() | {"agent": True}
        function = described.pop("function")
        reads = [name for name in function["reads"] if name in self.agent.source.reads and name not in _ENDPOINT]
        return described | ({"function": function | {"reads": reads}} if self._scores else {})

    def run(self, arguments: dict[str, Any], rows: int) -> Output:
        return finish(self.run_as_task(arguments, rows))

    async def run_as_task(self, arguments: dict[str, Any], rows: int) -> Output:
        plan, extras, name = arguments.pop(EXTRAS, None), Extras(1), self.agent.name
        result = await self.agent.play(arguments, extras)
        if not self.outputs:
            if result is not None:
                raise InvalidError(f"{name} returned {result!r:.60}; annotate it `-> float` if that is its reward")
            return Output()
        if self._scores and isinstance(result, str):
            raise InvalidError(
                f"{name} returned the text {result!r:.60}, which is no reward; return a number, "
                "or annotate it `-> str` to make that text the response that a later stage scores"
            )
        values = {"reward": self.agent._reward(result, 0, extras)} if self._scores else self._name_outputs(result)
        absent = {"reward": NONE, "response": ""}
        columns = {key: self._write(key, [absent.get(key) if it is None else it]) for key, it in values.items()}
        return Output(None, columns | (extras.columns(plan) if plan else {}))
