"""Makes a reward actor of a plain function: one named after columns, verl's or TRL's."""

import collections.abc
import functools
import inspect
import itertools
import json
import numbers
import time
import types
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import numpy as np

from . import _process, _settings
from ._actor import Actor, Options
from ._annotations import PYTHON, ColumnType, column_type, holds_rows, item_of, row_type, signature_of, without_none
from ._chat import split_conversation
from ._context import current, metrics
from ._elements import is_array
from ._errors import InvalidError, add_note
from ._extras import EXTRAS, NONE, Extras, with_none
from ._frames import DENSE, STRING, Column
from ._methods import LOOK_EVERY, Input, Method, Output, finish, stop_if_cancelled
from ._methods import Source as Columns
from ._origins import Origin, origin
from ._source import SCORE_KEYS, Source

# What a parameter reads where there is no column of its own name.
_ALIASES = {
    "solution_str": "response",
    "solution_strs": "response",
    "completions": "response",
    "ground_truth": "answer",
    "ground_truths": "answer",
    "data_sources": "data_source",
    "extra_infos": "extra_info",
    "prompts": "prompt",
    "completion_ids": "response_tokens",
}
# verl and TRL always pass these, so a function gets an empty one where the data has none.
_EMPTY: dict[str, Callable[[], Any]] = {"data_source": str, "extra_info": dict, "prompts": str, "completion_ids": list}
_EMPTY |= {"data_sources": str, "extra_infos": dict}
# What each framework passes, named or not, by the parameter that gives it away.
_TRL, _VERL, _VERL_BATCH = "completions", "solution_str", "solution_strs"
_PASSED = {
    _TRL: (_TRL, "prompts", "completion_ids"),
    _VERL: (_VERL, "data_source", "ground_truth", "extra_info"),
    _VERL_BATCH: (_VERL_BATCH, "data_sources", "ground_truths", "extra_infos"),
}
_NO_COLUMNS = ("trainer_state", "log_metric", "log_extra")
_ANY = ColumnType(form=PYTHON)


def made_by(target: Callable[..., Any], config: dict[str, Any]) -> Callable[..., Any] | None:
    """Returns the function that a class or a factory makes of the config, or None if target is neither."""
    signature = signature_of(target)
    returned = typing.get_origin(signature.return_annotation) or signature.return_annotation
    if isinstance(target, type) or returned is collections.abc.Callable or makes_callables(returned):
        return typing.cast(Callable[..., Any], _settings.construct(target, config))
    # With no annotation, it is tried if nothing in its signature asks for a column.
    unfilled = [p for p in signature.parameters.values() if p.name not in config]
    if returned is not Any or inspect.iscoroutinefunction(target):
        return None
    if any(p.default is p.empty or p.name in _ALIASES or p.name in _ALIASES.values() for p in unfilled):
        return None
    try:
        made = _settings.construct(target, config)
    except Exception:  # if it is a factory after all, its first call raises this again
        return None
    return made if callable(made) else None


def makes_callables(value: Any) -> bool:
    return isinstance(value, type) and "__call__" in dir(value)


class RewardFunction(Actor):
    """Calls a function with the columns that its parameters name, and collects one reward for each row."""

    def __init__(
        self, name: str, function: Callable[..., Any], config: dict[str, Any], supplied: Iterable[str] = ()
    ) -> None:
        signature = signature_of(function)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
        optional = [p if p.kind == p.VAR_KEYWORD else p.replace(default=None) for p in parameters]
        self.name, self._function, self._config = name, function, _settings.fill(optional, config)
        self.requires = getattr(function, "__callboard_requires__", ())
        self.holds: dict[str, str] = dict(getattr(function, "__callboard_holds__", {}))
        self.source = Source(function)
        self.takes_others = any(p.kind == p.VAR_KEYWORD for p in parameters)

        self._filled = {*config, *supplied, *(function.keywords if isinstance(function, functools.partial) else ())}
        named = {p.name: p for p in parameters if p.kind != p.VAR_KEYWORD and p.name not in self._filled}
        self._style = self._style_of(named, signature.return_annotation)
        passes_all = self.takes_others and self._style == _TRL
        self._helpers = [each for each in _NO_COLUMNS if each not in self._filled and (each in named or passes_all)]
        self._named = {name: p for name, p in named.items() if name not in _NO_COLUMNS}
        passed = _PASSED.get(self._style, ()) if self.takes_others else ()
        self._unnamed = [each for each in passed if each not in named and each not in self._filled]
        self._per_batch = self._style != _VERL and (bool(self._style) or self._annotated_per_batch(signature))
        self._undecided = not (self._per_batch or self._style) and all(
            annotation is Any for annotation in (signature.return_annotation, *(p.annotation for p in named.values()))
        )
        completion = item_of(named[_TRL].annotation) if _TRL in named else None
        self._wants_messages = item_of(completion) is not None
        # Those frameworks check no annotation, so only a plain str is trusted: it turns 42 in the data into "42".
        # A row may still have None, as where the reward does not apply.
        for key, parameter in self._named.items():
            if self._style and without_none(parameter.annotation) in (str, list[str]) and key not in _EMPTY:
                self.holds.setdefault(key, "text")

    def _style_of(self, named: Mapping[str, Any], returned: Any) -> str:
        if style := next((each for each in _PASSED if each in named), ""):
            return style
        # TRL passes everything by name, so its functions may leave the completions to **kwargs.
        shows_trl = {"completion_ids", "prompts"} & named.keys() or set(_PASSED[_TRL]) & self.source.reads
        per_row = "response" in named or (returned is not Any and not holds_rows(returned))
        return _TRL if self.takes_others and shows_trl and not per_row else ""

    def _annotated_per_batch(self, signature: inspect.Signature) -> bool:
        if signature.return_annotation is not Any:
            return holds_rows(signature.return_annotation)
        annotations = [p.annotation for p in self._named.values() if p.annotation is not Any]
        return bool(annotations) and all(map(holds_rows, annotations))

    def inputs(self) -> dict[str, Input]:
        """Returns the columns that it reads, by the names that it has for them."""
        inputs = {}
        for name, parameter in self._named.items():
            # A function that has nothing but the tokens to go by would score empty ones.
            may_be_empty = name in _EMPTY and (name != "completion_ids" or self._style != _TRL or _TRL in self._named)
            inputs[name] = Input(self._column_type(parameter), may_be_empty or parameter.default is not parameter.empty)
        for name in self._unnamed:
            # To TRL, a column of the data is never its prompts or completions.
            inputs.setdefault(_ALIASES[name] if self._style == _TRL else name, Input(_ANY, optional=True))
        if self._style in self._named:
            inputs[self._style] = Input(ColumnType(STRING))
        if self._style == _TRL and "prompts" not in inputs:
            inputs.setdefault("prompt", Input(_ANY, optional=True))
        if self._style == _TRL:
            inputs.setdefault("messages", Input(_ANY, optional=True))
        if "completion_ids" in (*self._named, *self._unnamed):
            inputs.setdefault("loss_mask", Input(_ANY, optional=True))
        return inputs

    def _column_type(self, parameter: inspect.Parameter) -> ColumnType:
        annotation = without_none(parameter.annotation)
        if self._style or annotation is Any:
            return _ANY
        return column_type(annotation) if self._per_batch and holds_rows(annotation) else row_type(annotation)

    def score(self, columns: dict[str, Any], rows: int, extras: Extras) -> list[float]:
        arguments = self._arguments(columns, rows)
        if self._undecided and rows:
            # No annotation tells, but a list is never one row's reward.
            first = self._call_rows(arguments, range(1), extras)
            self._undecided, self._per_batch = False, _is_list(first[0])
            results = [] if self._per_batch else first + self._call_rows(arguments, range(1, rows), extras)
        elif not self._per_batch:
            results = self._call_rows(arguments, range(rows), extras)
        if self._per_batch:
            results = self._call_batch(arguments, rows, extras)
        return [each if type(each) is float else self._reward(each, row, extras) for row, each in enumerate(results)]

    def _arguments(self, columns: dict[str, Any], rows: int) -> dict[str, Any]:
        """Returns each parameter's values for all rows."""
        arguments, others = {}, dict(columns) if self.takes_others else {}
        for name in (*self._named, *self._unnamed):
            is_own = name in columns and not (self._style == _TRL and name in self._unnamed)
            column = name if is_own else _ALIASES.get(name, name)
            values = columns.get(column)
            others.pop(name, None)
            if column not in self.source.reads:
                others.pop(column, None)
            if name in _EMPTY:
                values = [_EMPTY[name]() if value is None else value for value in values or [None] * rows]
            if values is not None:
                arguments[name] = values
        if (masks := columns.get("loss_mask")) and any(arguments.get("completion_ids", ())):  # the model's own tokens
            arguments["completion_ids"] = [
                list(itertools.compress(*row)) for row in zip(arguments["completion_ids"], masks, strict=True)
            ]
        if self._style == _TRL and _TRL in arguments:
            arguments |= self._as_in_trl(arguments, columns)
        others = {name: values for name, values in others.items() if name not in (*self._filled, *self._helpers)}
        return {name: with_none(values) for name, values in (others | arguments).items()}

    def _as_in_trl(self, arguments: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
        """TRL's completions are messages where its prompts are, and both are after turns."""
        prompts = columns.get("prompts" if "prompts" in self._named and "prompts" in columns else "prompt")
        # The data may have such a column too, and the stage may read another response. Only a policy's have an origin.
        if Origin() != origin("messages") == origin(_TRL if _TRL in columns and _TRL in self._named else "response"):
            halves = list(map(split_conversation, prompts or itertools.repeat(""), columns["messages"]))
            return {name: [half[i] for half in halves] for i, name in enumerate(("prompts", _TRL)) if name in arguments}
        if self._wants_messages or (prompts and isinstance(prompts[0], list)):
            return {_TRL: [[{"role": "assistant", "content": text}] for text in arguments[_TRL]]}
        return {}

    def _helpers_for(self, rows: int, log_extra: Callable[[str, Any], None]) -> dict[str, Any]:
        call = current()
        helpers = {
            "trainer_state": types.SimpleNamespace(global_step=max(call.step - 1, 0), max_steps=call.total_steps),
            # By rows, so that a mean over the batch does not depend on how it was split.
            "log_metric": lambda name, value: metrics().mean(name, value, rows),
            "log_extra": log_extra,
        }
        return {name: helpers[name] for name in self._helpers}

    def _call_batch(self, arguments: dict[str, Any], rows: int, extras: Extras) -> Any:
        helpers = self._helpers_for(rows, extras.log) if self._helpers else {}
        results = finish(self._function(**arguments, **helpers, **self._config), cancellable=True)
        if _process.forked:
            _process.end_child(None)
        if not (_is_list(results) or isinstance(results, tuple)) or len(results) != rows:
            raise TypeError(f"{self.name} was given {rows} rows and must return a list of as many rewards")
        return results

    def _call_rows(self, arguments: dict[str, Any], rows: range, extras: Extras) -> list[Any]:
        results = []
        looked = time.monotonic()
        for row in rows:
            if (now := time.monotonic()) - looked > LOOK_EVERY:
                looked = now
                stop_if_cancelled()
            values = {name: column[row] for name, column in arguments.items()}
            if self._helpers:
                values |= self._helpers_for(1, functools.partial(extras.log_row, row))
            try:
                result = self._function(**values, **self._config)
            except Exception as error:
                self._blame(error, values)
                raise
            if _process.forked:
                _process.end_child(None)
            is_pending = type(result) is not float and inspect.isawaitable(result)
            results.append(self._await_row(result, values) if is_pending else result)
        return finish(_gather(results), cancellable=True) if results and inspect.iscoroutine(results[0]) else results

    async def _await_row(self, result: Awaitable[Any], values: dict[str, Any]) -> Any:
        try:
            return await result
        except Exception as error:
            self._blame(error, values)
            raise

    def _blame(self, error: Exception, values: dict[str, Any]) -> None:
        add_note(error, f"in the row with {_show(values)}")
        if self._undecided:
            add_note(error, f"{self.name} gets one row at a time, unless it is annotated with lists")

    def _reward(self, result: Any, row: int, extras: Extras) -> float:
        if isinstance(result, Mapping) and (key := next((k for k in SCORE_KEYS if k in result), None)):
            for name, value in result.items():
                if name != key:
                    extras.add(name, row, value)
                    if isinstance(value, numbers.Real | np.bool_):
                        metrics().mean(str(name), value)
            result = result[key]
        if result is None and self.source.forgets_return:
            raise InvalidError(f"{self.name} never returns a value, so no row would have a reward; add a return")
        if result is None:
            return NONE
        if isinstance(result, numbers.Number | np.bool_) or (is_array(result) and result.ndim == 0):
            return float(result)
        fix = "return a number, None, or a dict with a score"
        if callable(result):
            fix = "if it makes the reward function of the config, annotate it with `-> Callable`"
        raise TypeError(f"{self.name} gave {result!r:.60} for row {row}; {fix}")


class FunctionMethod(Method):
    """A reward function as a method that writes the column `reward`, and those that a plan asks for."""

    def __init__(self, name: str, reward: RewardFunction) -> None:
        super().__init__(name, lambda: None, Options(outputs=["reward"], holds=reward.holds))
        self._reward = reward
        self._declared: dict[str, Input] = {}
        self.outputs["reward"] = ColumnType(DENSE, "F64")
        self.other_inputs = _ANY if reward.takes_others else None
        self.declare(reward.inputs())

    def declare(self, inputs: dict[str, Input]) -> None:
        self._declared |= inputs
        # A plan gives a column under the parameter's name, and a driver or a test under either.
        for own, column in inputs.items():
            self.inputs[own] = Input(column.type, optional=True)
            self.inputs.setdefault(_ALIASES.get(own, own), self.inputs[own])

    def describe(self) -> dict[str, Any]:
        inputs = [
            self._describe_input(own, column) | ({"name": _ALIASES[own], "prefers": own} if own in _ALIASES else {})
            for own, column in self._declared.items()
        ]
        source = self._reward.source
        reads = source.reads.difference(_NO_COLUMNS, _ALIASES) if self.other_inputs else set()
        reads |= {"response"} if self.other_inputs else set()
        return super().describe() | {
            "inputs": inputs,
            "function": {"reads": sorted(reads), "keys": sorted(source.keys)},
        }

    def parse_args(self, encoded: bytes) -> dict[str, Any]:
        given = json.loads(encoded) if encoded else None
        return given if given and EXTRAS in given else super().parse_args(encoded)

    def read_inputs(self, source: Columns) -> dict[str, Any]:
        columns = super().read_inputs(source)
        for own, column in self._declared.items():
            if not column.optional and own not in columns and (name := _ALIASES.get(own, own)) not in columns:
                raise InvalidError(f'the column "{name}" is missing; the batch has {source.names()}')
        return columns

    def run(self, arguments: dict[str, Any], rows: int) -> Output:
        plan, extras = arguments.pop(EXTRAS, None), Extras(rows)
        rewards = Column(DENSE, "F64", np.array(self._reward.score(arguments, rows, extras), np.float64))
        return Output(None, {"reward": rewards} | (extras.columns(plan) if plan else {}))


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (is_array(value) and value.ndim > 0)


def _show(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r:.60}" for name, value in list(values.items())[:4] if name not in _NO_COLUMNS)


async def _gather(pending: list[Any]) -> list[Any]:
    """The first error cancels the other rows, which would otherwise go on during the next call."""
    import asyncio

    tasks = [asyncio.ensure_future(each) for each in pending]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
