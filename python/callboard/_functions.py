"""Makes a reward actor of a plain function: one named after columns, verl's or TRL's."""

import inspect
import numbers
import time
import types
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import numpy as np

from . import _process, _settings
from ._actor import Options
from ._annotations import PYTHON, ColumnType, column_type, holds_rows, row_type, signature_of, without_none
from ._context import current, metrics
from ._elements import is_array
from ._errors import add_note
from ._frames import STRING
from ._methods import LOOK_EVERY, Input, Method, finish, stop_if_cancelled

_COLUMN_OF = {
    "solution_str": "response",
    "completions": "response",
    "ground_truth": "answer",
    "prompts": "prompt",
    "completion_ids": "response_tokens",
}
# verl and TRL always pass these, so a function gets an empty one where the data has none.
_EMPTY: dict[str, Callable[[], Any]] = {"data_source": str, "extra_info": dict, "prompts": str, "completion_ids": list}
_ANY = ColumnType(form=PYTHON)


class RewardFunction:
    """Calls a function with the columns that its parameters name, and collects one reward for each row."""

    def __init__(self, function: Callable[..., Any], config: dict[str, Any]) -> None:
        signature = signature_of(function)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
        self._function, self._name = function, getattr(function, "__name__", "the function")
        self._takes_others = any(p.kind == p.VAR_KEYWORD for p in parameters)
        self._is_trl, self._is_verl = "completions" in signature.parameters, "solution_str" in signature.parameters
        self._wants_state = self._is_trl and "trainer_state" in signature.parameters

        optional = [p if p.kind == p.VAR_KEYWORD else p.replace(default=None) for p in parameters]
        self._config = _settings.fill(optional, config)
        self._parameters = [
            p
            for p in parameters
            if p.kind != p.VAR_KEYWORD and p.name not in config and not (self._is_trl and p.name == "trainer_state")
        ]
        self._per_batch = self._is_trl or (not self._is_verl and self._annotated_per_batch(signature))
        self._undecided = not (self._per_batch or self._is_verl) and all(
            annotation is Any for annotation in (signature.return_annotation, *(p.annotation for p in self._parameters))
        )

    def _annotated_per_batch(self, signature: inspect.Signature) -> bool:
        if signature.return_annotation is not Any:
            return holds_rows(signature.return_annotation)
        annotations = [p.annotation for p in self._parameters if p.annotation is not Any]
        return bool(annotations) and all(map(holds_rows, annotations))

    def method(self, name: str) -> Method:
        """Returns the function as a method that writes the column `reward`."""
        method = Method(name, self._score, Options(outputs=["reward"]))
        method.other_inputs = _ANY if self._takes_others else None
        for parameter in self._parameters:
            optional = parameter.default is not parameter.empty or parameter.name in _EMPTY
            method.inputs[_column_of(parameter.name)] = Input(self._column_type(parameter), optional)
        if self._is_trl or self._is_verl:
            method.inputs["response"] = Input(ColumnType(STRING))
        if self._is_trl:
            method.inputs.setdefault("prompt", Input(_ANY, optional=True))
        return method

    def _column_type(self, parameter: inspect.Parameter) -> ColumnType:
        annotation = without_none(parameter.annotation)
        if self._is_trl or self._is_verl or annotation is Any:
            # Those frameworks check no annotation, so only a plain str is trusted: it turns 42 in the data into "42".
            return ColumnType(STRING) if annotation in (str, list[str]) and parameter.name not in _EMPTY else _ANY
        return column_type(annotation) if self._per_batch and holds_rows(annotation) else row_type(annotation)

    def _score(self, /, **columns: Any) -> list[float]:
        rows = len(current().row_ids)
        arguments = self._arguments(columns, rows)
        if self._undecided and rows:
            # No annotation tells, but a list is never one row's reward.
            first = self._call_rows(arguments, range(1))
            self._undecided, self._per_batch = False, _is_list(first[0])
            results = [] if self._per_batch else first + self._call_rows(arguments, range(1, rows))
        elif not self._per_batch:
            results = self._call_rows(arguments, range(rows))
        if self._per_batch:
            results = self._call_batch(arguments, rows)
        return [self._reward(result, row) for row, result in enumerate(results)]

    def _arguments(self, columns: dict[str, Any], rows: int) -> dict[str, Any]:
        """Returns each parameter's values for all rows."""
        if self._is_trl and rows and isinstance(columns.get("prompt", [""])[0], list):
            columns["response"] = [[{"role": "assistant", "content": text}] for text in columns["response"]]
        names = [parameter.name for parameter in self._parameters]
        if self._takes_others:
            names += ["prompts", "completion_ids"] if self._is_trl else []
            names += ["data_source", "ground_truth", "extra_info"] if self._is_verl else []
            taken = {_column_of(name) for name in names}
            names += [name for name in columns if name not in taken]
        arguments = {}
        for name in names:
            values = columns.get(_column_of(name), columns.get(name))
            if name in _EMPTY:
                values = [_EMPTY[name]() if value is None else value for value in values or [None] * rows]
            if values is not None and name not in self._config:
                arguments[name] = values
        return arguments

    def _call_batch(self, arguments: dict[str, Any], rows: int) -> Any:
        if self._wants_state:
            call = current()
            arguments["trainer_state"] = types.SimpleNamespace(global_step=call.step - 1, max_steps=call.total_steps)
        results = finish(self._function(**arguments, **self._config), cancellable=True)
        if _process.forked:
            _process.end_child(None)
        if not (_is_list(results) or isinstance(results, tuple)) or len(results) != rows:
            raise TypeError(f"{self._name} was given {rows} rows and must return a list of as many rewards")
        return results

    def _call_rows(self, arguments: dict[str, Any], rows: range) -> list[Any]:
        results = []
        looked = time.monotonic()
        for row in rows:
            if (now := time.monotonic()) - looked > LOOK_EVERY:
                looked = now
                stop_if_cancelled()
            values = {name: column[row] for name, column in arguments.items()}
            try:
                result = self._function(**values, **self._config)
            except Exception as error:
                self._blame(error, values)
                raise
            if _process.forked:
                _process.end_child(None)
            results.append(self._await_row(result, values) if inspect.isawaitable(result) else result)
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
            add_note(error, f"{self._name} gets one row at a time, unless it is annotated with lists")

    def _reward(self, result: Any, row: int) -> float:
        if isinstance(result, Mapping) and (key := next((k for k in ("score", "reward") if k in result), None)):
            for name, value in result.items():
                if name != key and isinstance(value, numbers.Real | np.bool_):
                    metrics().mean(str(name), value)
            result = result[key]
        if isinstance(result, numbers.Number | np.bool_) or (is_array(result) and result.ndim == 0):
            return float(result)
        raise TypeError(f"{self._name} gave {result!r:.60} for row {row}; return a number, or a dict with a score")


def _column_of(parameter: str) -> str:
    return _COLUMN_OF.get(parameter, parameter)


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (is_array(value) and value.ndim > 0)


def _show(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r:.60}" for name, value in list(values.items())[:4])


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
