"""Calls the function that a pipeline names as its data's map."""

import base64
import datetime
import decimal
import inspect
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from .. import _loading, _random
from .._errors import InvalidError, add_note

# Lines are JSON with the reader's marks (internal/builtin/datareader/value): one before bytes, and two before cells.
_MARKED_BYTES = re.compile(rb'\x01("[^"]*")')
_CELL_MARKS = b"\x02\x03"
_BYTES = "\0bytes"
_SPELLED_BYTES = re.compile(rb'\{"\\u0000bytes":("[^"]*")\}')
_CHANGEABLE = (list, dict)


def _with_bytes(members: dict[str, Any]) -> Any:
    return base64.b64decode(members[_BYTES]) if _BYTES in members else members


class _Cell(str):
    """A table's cell, which has no type yet. Whatever a map makes of it, by str() or strip() too, is another object."""


def _parse(line: bytes) -> dict[str, Any]:
    has_cells = any(mark in line for mark in _CELL_MARKS)
    line = line.translate(None, _CELL_MARKS)
    record: dict[str, Any]
    if b"\x01" in line:
        record = json.loads(_MARKED_BYTES.sub(rb'{"\\u0000bytes":\1}', line), object_hook=_with_bytes)
    else:
        record = json.loads(line.decode())
    if has_cells:
        return {key: _Cell(value) if isinstance(value, str) else value for key, value in record.items()}
    return record


def _plain(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


class Mapper:
    """Treats a function as Dataset.map and Dataset.filter do, but None drops the record."""

    def __init__(self) -> None:
        self.place = 0
        """Which line is being mapped, from 1."""
        self._name, self._number, self._takes_number = "", 0, False
        self._function: Callable[..., Any] = dict

    def load(self, source: str, name: str, seed: int, path: int) -> None:
        _random.seed_globals(_random.mix(seed))  # for what the file draws as it is imported
        self._name, self._number, self._function = name, 0, _loading.find(source, name)
        if not callable(self._function) or inspect.iscoroutinefunction(self._function):
            raise InvalidError(f"{name} must be a plain function; write def {name}(record)")
        signature = inspect.signature(self._function)
        self._takes_number = not _accepts(signature, 1)
        if self._takes_number and not _accepts(signature, 2):
            raise InvalidError(f"{name}{signature} must take a record, and perhaps its number; write {name}(record)")
        _random.seed_globals(_random.mix(seed, path))

    def map(self, lines: list[bytes]) -> list[bytes]:
        answers = []
        for self.place, line in enumerate(lines, 1):
            answers.append(self._answer(_parse(line)))
            self._number += 1
        self.place = 0
        return answers

    def _answer(self, record: dict[str, Any]) -> bytes:
        original = record.copy()
        try:
            result = self._function(record, self._number) if self._takes_number else self._function(record)
        except KeyError as error:
            add_note(error, f"the record has the keys {', '.join(original):.400}")
            raise
        if isinstance(result, dict | Mapping):
            record.update(result)
        elif result is not None and type(result).__name__ not in ("bool", "bool_"):
            raise InvalidError(
                f"{self._name} has returned the {type(result).__name__} {result!r:.60}; "
                "return a dict of new keys or True to keep the record, or None or False to drop it"
            )
        elif not result:
            return b"null"
        # What is untouched stays as the file has it, such as the number 1.50, or a cell that has no type yet.
        kept, changed = [], {}
        for key, value in record.items():
            if value is original.get(key, original) and not isinstance(value, _CHANGEABLE):
                kept.append(key)
            else:
                changed[key] = value
        try:
            line = _encode([*kept, changed]).encode(errors="backslashreplace")
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidError(
                f"{self._name} has left a value at {_first_unwritable(changed)!r} that no record can have ({error}); "
                "use text, numbers, booleans, bytes, None, lists and dicts"
            ) from None
        return _SPELLED_BYTES.sub(b"\x01\\1", line) if b"\\u0000bytes" in line else line


def _accepts(signature: inspect.Signature, arguments: int) -> bool:
    try:
        signature.bind(*range(arguments))
    except TypeError:
        return False
    return True


def _first_unwritable(members: dict[Any, Any]) -> Any:
    for key, value in members.items():
        try:
            _encode({key: value})
        except (TypeError, ValueError, RecursionError):
            return key
    return None
