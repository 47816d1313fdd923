"""Reads a method's columns and args from its signature, and calls it."""

import dataclasses
import functools
import inspect
import json
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _settings
from ._actor import Options
from ._actor_pb2 import Failure
from ._annotations import ColumnType, column_type, evaluate, signature_of
from ._columns import write_column
from ._context import Call, current
from ._errors import InvalidError, SettingError, WorkerError, add_note, hint
from ._frames import Column
from ._loop import event_loop, without_blocking

LOOK_EVERY = 0.02
"""How many seconds pass between looks for a cancellation."""


class Source(Protocol):
    """The columns of a call's input."""

    def names(self) -> list[str]: ...

    def read(self, name: str, wanted: ColumnType) -> Any: ...


class Input(NamedTuple):
    type: ColumnType
    optional: bool = False


class Output(NamedTuple):
    """What a method returned: columns, or else a plain value."""

    value: Any = None
    columns: dict[str, Column] | None = None
    parents: list[int] | None = None


_NOTHING = Output()


class Method:
    """A callable with its description."""

    def __init__(self, name: str, function: Callable[..., Any], options: Options) -> None:
        self.name, self.options, self._function = name, options, function
        self.inputs: dict[str, Input] = {}
        self.other_inputs: ColumnType | None = None
        self._narrowed = False
        self._values: list[inspect.Parameter] = []
        self._args: list[inspect.Parameter] = []
        signature = signature_of(function)
        for parameter in signature.parameters.values():
            self._add_parameter(parameter)
        self._arg_names = {parameter.name for parameter in self._args}
        self.outputs = self._read_outputs(signature.return_annotation)
        self.returns_columns = bool(self.outputs) or options.outputs is ... or options.expands
        self.takes_columns = not options.values and bool(self.inputs or self.other_inputs or self.returns_columns)
        if options.expands and not self.takes_columns:
            raise InvalidError(f"{name} expands, so it must take columns")
        self._parents_only = options.expands and not self.outputs and options.outputs is not ...
        if self._parents_only and typing.get_origin(signature.return_annotation) is tuple:
            raise InvalidError(f"{name} returns (parents, outputs), so it must declare its outputs")
        if options.inputs_from:
            self._check_inputs_from(options.inputs_from)

    def _args_class(self) -> type | None:
        """Returns the dataclass that takes all of the args, if there is one."""
        if [parameter.name for parameter in self._args] != ["args"]:
            return None
        annotation = self._args[0].annotation
        return typing.cast(type, annotation) if dataclasses.is_dataclass(annotation) else None

    def _check_inputs_from(self, key: str) -> None:
        if not self.other_inputs:
            raise InvalidError(f"{self.name} has inputs_from, so it must take **columns")
        whole = self._args_class()
        keys = list(signature_of(whole).parameters) if whole else [parameter.name for parameter in self._args]
        if key not in keys:
            raise InvalidError(f'{self.name} has no arg "{key}" for inputs_from; {hint(key, keys) or "add it"}')

    def _add_parameter(self, parameter: inspect.Parameter) -> None:
        if parameter.kind == parameter.KEYWORD_ONLY:
            self._args.append(parameter)
        elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise InvalidError(f"{self.name} is called with named arguments, so it cannot take {parameter} by position")
        elif parameter.kind == parameter.VAR_KEYWORD:
            self.other_inputs = self._column_type(parameter.name, parameter.annotation)
        elif self.options.values:
            self._values.append(parameter)
        else:
            declared = self._column_type(parameter.name, parameter.annotation)
            self.inputs[parameter.name] = Input(declared, parameter.default is not parameter.empty)

    def _column_type(self, name: str, annotation: Any) -> ColumnType:
        try:
            return column_type(annotation)
        except TypeError as error:
            raise InvalidError(f"{self.name}, {name}: {error}; a stage's args go after a * in the signature") from None

    def _read_outputs(self, returned: Any) -> dict[str, ColumnType]:
        names = self.options.outputs
        if names is ...:
            return {}
        if self.options.expands and typing.get_origin(returned) is tuple:
            returned = typing.get_args(returned)[-1]
        if isinstance(returned, type) and hasattr(returned, "_fields"):
            scope, declared = vars(sys.modules[returned.__module__]), returned.__annotations__
            names = names or returned._fields
            annotations = [evaluate(declared.get(field, Any), scope) for field in returned._fields]
        elif typing.get_origin(returned) is tuple:
            annotations = list(typing.get_args(returned))
        elif returned in (Any, dict, tuple) or typing.get_origin(returned) in (dict, Mapping):
            annotations = [Any] * len(names)
        else:
            annotations = [returned]
        if names and len(annotations) != len(set(names)):
            raise InvalidError(f"{self.name} has the outputs {list(names)}, but its return type has {len(annotations)}")
        return {name: self._column_type(name, annotations[i]) for i, name in enumerate(names)}

    def narrow_inputs(self, args: Any) -> None:
        """Where a stage's args know which columns they need, **columns is given those alone."""
        if self.other_inputs and hasattr(args, "_columns"):
            for name, optional in args._columns().items():
                self.inputs[name] = Input(self.inputs.get(name, Input(self.other_inputs)).type, optional)
            self._narrowed = True

    def describe(self) -> dict[str, Any]:
        takes = "any_columns" if self.other_inputs and not self._narrowed else "columns"
        returns = "any_columns" if self.options.outputs is ... else "columns"
        return {
            "name": self.name,
            "takes": takes if self.takes_columns else "",
            "returns": returns if self.returns_columns else "",
            "inputs": [self._describe_input(name, column) for name, column in self.inputs.items()],
            "outputs": [declared.describe(name) for name, declared in self.outputs.items()],
            "scope": self.options.scope,
            "mutates": self.options.mutates,
            "expands": self.options.expands,
            "inputs_from": self.options.inputs_from,
            "compares": self.options.compares,
            "drops": self.options.drops,
            "overlaps": self.options.overlaps,
        }

    def _describe_input(self, name: str, column: Input) -> dict[str, Any]:
        rules = {"needed_by": self.options.needed_by, "unless": self.options.unless, "holds": self.options.holds}
        described = column.type.describe(name, column.optional)
        return described | {key: rule[name] for key, rule in rules.items() if rule and name in rule}

    def parse_args(self, encoded: bytes) -> dict[str, Any]:
        """Returns the keyword arguments for a stage's args."""
        given = (json.loads(encoded) if encoded else None) or {}
        if not self._args:
            if given:
                raise SettingError("", f"the method {self.name} takes no args; remove them")
            return {}
        if whole := self._args_class():
            return {"args": whole._parse(given) if hasattr(whole, "_parse") else _settings.construct(whole, given)}
        return _settings.fill(self._args, given)

    def parse_values(self, encoded: bytes) -> dict[str, Any]:
        """Returns the keyword arguments for a driver's plain values."""
        given = (json.loads(encoded.decode()) if encoded and encoded != b"[]" else None) or ()
        if not given and not self._values:
            return {}
        if len(given) > len(self._values) or any(p.default is p.empty for p in self._values[len(given) :]):
            raise TypeError(f"{self.name} takes {len(self._values)} arguments, and was given {len(given)}")
        return {p.name: _settings.convert(v, p.annotation, p.name) for p, v in zip(self._values, given, strict=False)}

    def read_inputs(self, source: Source) -> dict[str, Any]:
        """Returns the keyword arguments for the input's columns."""
        columns = {}
        for name in source.names():
            wanted = self.inputs[name].type if name in self.inputs else self.other_inputs
            # Under **columns, one with the name of an arg would be taken for that arg.
            if wanted is not None and name not in self._arg_names:
                try:
                    columns[name] = source.read(name, wanted)
                except (TypeError, ValueError) as error:
                    raise InvalidError(f'{self.name} cannot read the column "{name}": {error}') from None
        for name, column in self.inputs.items():
            if name not in columns and not column.optional:
                raise InvalidError(f'the column "{name}" is missing; the batch has {source.names()}')
        return columns

    def run(self, arguments: dict[str, Any], rows: int) -> Output:
        result = self._function(**arguments)
        if type(result) is types.CoroutineType:
            result = finish(result, cancellable=not self.options.mutates)
        return self._output(result, rows)

    async def run_as_task(self, arguments: dict[str, Any], rows: int) -> Output:
        return self._output(await without_blocking(functools.partial(self._function, **arguments)), rows)

    def _output(self, result: Any, rows: int) -> Output:
        if not self.returns_columns:
            return _NOTHING if result is None else Output(result)
        parents = None
        if self.options.expands:
            parents, result = self._split_parents((result, {}) if self._parents_only else result, rows)
            rows = len(parents)
        columns: dict[str, Column] = {}
        for name, value in self._name_outputs(result).items():
            column = columns[name] = self._write(name, value)
            if not self.takes_columns and len(columns) == 1:
                rows = column.rows
            elif column.rows != rows:
                raise ValueError(f'{self.name} must return one value per row: "{name}" has {column.rows} for {rows}')
        return Output(None, columns, parents)

    def _split_parents(self, result: Any, rows: int) -> tuple[list[int], Any]:
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"{self.name} expands, so it must return (parents, outputs)")
        parents = [int(parent) for parent in result[0]]
        for parent in parents:
            if not 0 <= parent < rows:
                raise ValueError(f"{self.name} names row {parent} as a parent, but was given {rows} rows")
        return parents, result[1]

    def _name_outputs(self, result: Any) -> Mapping[str, Any]:
        names = list(self.outputs)
        if not isinstance(result, np.ndarray) and isinstance(result, Mapping):  # which is slow to ask
            if names and result.keys() != self.outputs.keys():
                raise ValueError(f"{self.name} returned the columns {list(result)}, and declares {names}")
            return result
        if len(names) == 1 and not (isinstance(result, tuple) and hasattr(result, "_fields")):
            return {names[0]: result}
        if not names or not isinstance(result, tuple) or len(result) != len(names):
            raise TypeError(f"{self.name} must return a tuple or a dict of its columns {names}")
        return dict(zip(names, result, strict=True))

    def _write(self, name: str, value: Any) -> Column:
        try:
            return write_column(value, self.outputs.get(name) or ColumnType())
        except (TypeError, ValueError) as error:
            add_note(error, f'in the column "{name}" that {self.name} returned')
            raise


def finish(work: Any, cancellable: bool = False) -> Any:
    """Returns a function's result, or if that is a coroutine, runs it."""
    if not isinstance(work, types.CoroutineType):
        return work
    return event_loop().run_until_complete(_heeding(work, current()) if cancellable else work)


async def _heeding(work: Any, call: Call) -> Any:
    """Cancels the work once its caller has given up."""
    import asyncio

    task = asyncio.ensure_future(work)
    while not (await asyncio.wait([task], timeout=LOOK_EVERY))[0]:
        if call.cancelled:
            task.cancel()
    return task.result()


def stop_if_cancelled() -> None:
    if current().cancelled:
        raise WorkerError(Failure.CODE_CANCELLED, "the call was cancelled")
