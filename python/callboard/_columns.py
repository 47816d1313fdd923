"""Turns stored columns into what a method asks for, and what it returns into stored columns."""

import base64
import dataclasses
import json
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ._annotations import PYTHON, TORCH, ColumnType
from ._elements import STORAGE, Array, is_array, to_numpy, to_stored, to_torch
from ._frames import BYTES, DENSE, JSON, RAGGED, STRING, Column

_NUMBERS = (int, float, np.number, np.bool_)


Span: TypeAlias = tuple[Column, int, int, int]
"""Rows of a stored column: the first, the step between them and their count. A step of 0 repeats one."""


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) or is_array(value):
        return value.tolist()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


_encode_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_plain).encode


def to_json(value: Any) -> bytes:
    return _encode_json(value).encode()


def read_column(spans: Sequence[Span], wanted: ColumnType) -> Any:
    """Returns the spans' rows in the wanted form. Numbers are read in place where they lie together."""
    kind, dtype, data, _ = spans[0][0]
    if wanted.kind and wanted.kind != kind and not _stands_in(kind, data.ndim, wanted.kind):
        raise TypeError(f"it is {kind}, and the method reads it as {wanted.kind}")
    if kind == DENSE:
        joined = _dense_rows(*spans[0]) if len(spans) == 1 else np.concatenate([_dense_rows(*span) for span in spans])
        if wanted.kind == DENSE and not wanted.any_shape and joined.ndim > 1:
            if joined.size != len(joined):
                raise TypeError(f"its rows have the shape {joined.shape[1:]}, and the method reads one number of each")
            joined = joined.reshape(-1)
        numbers = _deliver(dtype, np.ascontiguousarray(joined), wanted)
        return list(numbers) if wanted.kind == RAGGED else numbers
    rows: list[Any] = []
    for (_, _, data, offsets), start, step, count in spans:
        assert offsets is not None
        bounds = offsets[start : start + step * (count - 1) + 2].tolist()
        source = data if kind == RAGGED else data.data
        rows += [source[bounds[i * step] : bounds[i * step + 1]] for i in range(count)]
    if kind == RAGGED:
        return [_deliver(dtype, row, wanted) for row in rows]
    if BYTES in (kind, wanted.kind):
        return [bytes(row) for row in rows]
    texts = [str(row, "utf-8", "replace") for row in rows]
    return texts if kind == STRING else [json.loads(text) for text in texts]


def _dense_rows(column: Column, start: int, step: int, count: int) -> Array:
    return column.data[start : start + step * count : step] if step else column.data[[start] * count]


def _stands_in(kind: str, dimensions: int, wanted: str) -> bool:
    return (kind, wanted) == (STRING, BYTES) or ((kind, wanted) == (DENSE, RAGGED) and dimensions > 1)


def _deliver(dtype: str, stored: Array, wanted: ColumnType) -> Any:
    if wanted.form == TORCH:
        return to_torch(dtype, stored)
    array = to_numpy(dtype, stored, wanted.dtype)
    if wanted.form == PYTHON:
        return array.tolist()
    # Also where it is a copy, so that a method does not work on one route and fail on another.
    array.setflags(write=False)
    return array


def write_column(value: Any, declared: ColumnType) -> Column:
    """Stores one value per row, as declared or else as the values suggest."""
    if is_array(value):
        if value.ndim == 0:
            raise TypeError("it is a single number, not one for each row")
        if getattr(value.dtype, "kind", "") in ("U", "O"):
            value = value.tolist()
    elif not isinstance(value, list | tuple | range):
        raise TypeError(f"it is {repr(value)[:60]}, not a list or an array with a value for each row")
    if not declared.kind:
        declared = ColumnType(JSON) if declared.form == PYTHON else _infer(value)
    if declared.kind == DENSE:
        dtype, data = _numbers(value, declared.dtype)
        if data.ndim > 1 and not declared.any_shape:
            raise TypeError(f"its rows have the shape {data.shape[1:]}, and are declared as single numbers")
        return Column(DENSE, dtype, data)
    if declared.kind == RAGGED:
        return _ragged(value, declared.dtype)
    encoded = [_encode_row(i, row, declared.kind) for i, row in enumerate(value)]
    return Column(declared.kind, "U8", np.frombuffer(b"".join(encoded), np.uint8), _offsets(encoded))


def _infer(rows: Any) -> ColumnType:
    if is_array(rows):
        return ColumnType(DENSE, any_shape=True)

    def all_are(kinds: Any) -> bool:
        return all(isinstance(row, kinds) for row in rows)

    if all(isinstance(row, _NUMBERS) or row is None or (is_array(row) and row.ndim == 0) for row in rows):
        # Whole numbers count as floats, or a replica whose rewards were all 0 would disagree with the others.
        return ColumnType(DENSE, "BOOL" if rows and all_are((bool, np.bool_)) else "F64")
    if all_are(str) or all_are(bytes):
        return ColumnType(STRING if isinstance(rows[0], str) else BYTES)
    if all(map(is_array, rows)):
        return ColumnType(RAGGED)
    if all_are(list) and all(isinstance(item, _NUMBERS) for row in rows for item in row):
        if any(rows) and all(isinstance(item, bool | np.bool_) for row in rows for item in row):
            return ColumnType(RAGGED, "BOOL")
        has_floats = any(isinstance(item, float | np.floating) for row in rows for item in row)
        return ColumnType(RAGGED, "F64" if has_floats else "I64")
    return ColumnType(JSON)


def _numbers(value: Any, wanted: str) -> tuple[str, Array]:
    if isinstance(value, list) and value and is_array(value[0]):
        dtype, stored = to_stored(value[0])[0], np.stack([to_stored(item)[1] for item in value])
    else:
        dtype, stored = to_stored(value)
    if not wanted or wanted == dtype:
        return dtype, stored
    return wanted, to_numpy(dtype, stored, wanted)


def _ragged(rows: Any, wanted: str) -> Column:
    converted = [_numbers(row, wanted) for row in rows]
    # An empty list has no type or shape of its own.
    filled = [(dtype, array) for dtype, array in converted if array.shape != (0,)] or converted
    if not filled:
        return Column(RAGGED, wanted or "F64", np.empty(0, STORAGE[wanted or "F64"]), _offsets([]))
    dtype, first = filled[0]
    for other_dtype, array in filled:
        if array.ndim == 0 or other_dtype != dtype or array.shape[1:] != first.shape[1:]:
            raise TypeError(
                f"it has rows of {dtype.lower()}{list(first.shape)} and {other_dtype.lower()}{list(array.shape)}; "
                "they must be lists or arrays that differ only in length"
            )
    data = np.concatenate([array for _, array in filled])
    return Column(RAGGED, dtype, data, _offsets([array for _, array in converted]))


def _encode_row(position: int, row: Any, kind: str) -> bytes:
    if kind == JSON:
        return to_json(row)
    if kind == STRING and isinstance(row, str):
        return row.encode()
    if kind == BYTES and isinstance(row, bytes | bytearray):
        return bytes(row)
    raise TypeError(f"row {position} is {repr(row)[:60]}, not {'text' if kind == STRING else 'bytes'}")


def _offsets(rows: Sequence[Any]) -> Array:
    return np.cumsum([0, *map(len, rows)], dtype=np.int64)


def pad(rows: Sequence[Any], value: float = 0, side: str = "right") -> tuple[Array, Array]:
    """Pads ragged rows to the longest. Returns the array, and a mask that is true where it is no padding."""
    if side not in ("left", "right"):
        raise ValueError(f'side is {side!r}; choose "left" or "right"')
    _, dtype, data, offsets = _ragged(rows, "")
    assert offsets is not None
    data, lengths = to_numpy(dtype, data), np.diff(offsets)
    mask = np.arange(lengths.max(initial=0)) < lengths[:, None]
    if side == "left":
        mask = mask[:, ::-1].copy()
    padded = np.full(mask.shape + data.shape[1:], value, data.dtype)
    padded[mask] = data
    return padded, mask
