"""Stores what a reward function gives beside its rewards: a dict's other values, and what it passes to log_extra."""

import json
import math
import numbers
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._annotations import ColumnType
from ._columns import write_column
from ._elements import is_array
from ._errors import InvalidError, add_note
from ._frames import DENSE, JSON, STRING, Column

EXTRAS = "__extras__"
"""The arg in which a plan says what becomes of the keys, and the column for those that get none of their own."""
_NONE_BITS = struct.pack(">Q", 0x7FFAA << 44)
NONE: float = struct.unpack(">d", _NONE_BITS)[0]
"""The NaN that stands for None among floats. batching/none.go has the same."""
_MAX_KEYS = 256
_MAX_NESTING = 32


def with_none(values: Any) -> Any:
    """Returns a column's values with None where a float stands for it."""
    if type(values) is not list or not values or type(values[0]) is not float or not math.isnan(sum(_floats(values))):
        return values
    return [None if type(v) is float and struct.pack(">d", math.copysign(v, 1)) == _NONE_BITS else v for v in values]


def _floats(values: list[Any]) -> Iterable[float]:
    return (value for value in values if type(value) is float)


class Extras:
    """The other values of one call's rows, by key and row."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._values: dict[str, dict[int, Any]] = {}
        self._logged: dict[str, list[Any]] = {}

    def add(self, key: Any, row: int, value: Any) -> None:
        self._values.setdefault(str(key), {})[row] = value
        if len(self._values) > _MAX_KEYS:
            raise InvalidError(f"the reward passes the limit of {_MAX_KEYS} keys; nest those that vary under one")

    def log(self, column: str, values: Iterable[Any]) -> None:
        """TRL's log_extra, which may be given a column in pieces."""
        self._logged.setdefault(column, []).extend(values)

    def log_row(self, row: int, column: str, values: Any) -> None:
        self.add(column, row, values[0] if isinstance(values, list) and len(values) == 1 else values)

    def columns(self, plan: dict[str, Any]) -> dict[str, Column]:
        """Returns the columns that a plan asks for; internal/planner/functions.go has its side."""
        for key, values in self._logged.items():
            if len(values) != self._rows:
                raise TypeError(f'log_extra was given {len(values)} values of "{key}" for {self._rows} rows')
            for row, value in enumerate(values):
                self.add(key, row, value)
        columns = {key: self._column(key, declared) for key, declared in plan.get("outputs", {}).items()}
        if not self._values:
            return columns | {EXTRAS: Column(STRING, "U8", np.empty(0, np.uint8), np.zeros(self._rows + 1, np.int64))}
        objects: list[dict[str, Any]] = [{} for _ in range(self._rows)]
        for key, by_row in self._values.items():
            is_own = key in plan.get("own", ()) or (plan.get("alone") and key not in plan["taken"])
            name = key if is_own else plan["prefix"] + key
            for row, value in by_row.items():
                objects[row][name] = _plain(value)
        return columns | {EXTRAS: write_column([json.dumps(each) for each in objects], ColumnType(STRING))}

    def _column(self, key: str, declared: dict[str, str]) -> Column:
        kind, dtype = declared["kind"], declared.get("dtype", "")
        values = list(map(self._values.pop(key, {}).get, range(self._rows)))
        if kind == JSON:
            values = list(map(_plain, values))
        elif kind == STRING:
            values = ["" if value is None else str(value) for value in values]
        elif (kind, dtype) == (DENSE, "F64"):
            values = [NONE if value is None else value for value in values]
        try:
            return write_column(values, ColumnType(kind, dtype))
        except (TypeError, ValueError) as error:
            add_note(error, f'in the key "{key}", which a later stage reads as {dtype.lower() or kind}')
            raise


def _plain(value: Any, depth: int = 0) -> Any:
    """Returns any value as JSON can hold it. What is there to be looked at must not fail a row."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, np.generic) or is_array(value):
        value = value.tolist()
    if isinstance(value, numbers.Real):
        number = value if isinstance(value, int) else float(value)
        return number if math.isfinite(number) else {math.inf: "+Inf", -math.inf: "-Inf"}.get(number, "NaN")
    if depth < _MAX_NESTING and isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if depth < _MAX_NESTING and isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return str(value).encode(errors="replace").decode()
