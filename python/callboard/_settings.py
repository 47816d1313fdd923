"""Checks a model's config and a stage's args against annotated parameters."""

import base64
import collections.abc
import dataclasses
import enum
import inspect
import json
import pathlib
import typing
from collections.abc import Callable, Iterable
from typing import Any

from ._annotations import alternatives, item_of, signature_of
from ._errors import SettingError, hint

_BOOLEANS = dict.fromkeys(("yes", "y", "true", "t", "1"), True) | dict.fromkeys(("no", "n", "false", "f", "0"), False)
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text", bytes: "base64 text"}


def construct(target: Callable[..., Any], given: Any, key: str = "") -> Any:
    """Calls a class with the given settings. A ValueError from it is a mistake in them."""
    values = fill(signature_of(target).parameters.values(), given, key)
    try:
        return target(**values)
    except SettingError:
        raise
    except ValueError as error:
        # A message that starts with a setting's name is taken to be about it.
        subject = str(error).partition(" ")[0]
        raise SettingError(_join(key, subject) if subject in values else key, str(error)) from error


def fill(parameters: Iterable[inspect.Parameter], given: Any, key: str = "") -> dict[str, Any]:
    """Returns the keyword arguments for these parameters."""
    if not isinstance(given, dict):
        raise _mismatch(given, key, "a mapping of keys to values")
    parameters = list(parameters)
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    values = {}
    for name, value in given.items():
        path = _join(key, name)
        if name in named:
            values[name] = convert(value, named[name].annotation, path)
        elif any(p.kind == p.VAR_KEYWORD for p in parameters):
            values[name] = value
        else:
            raise SettingError(path, f'unknown key "{path}"; {hint(name, named) if named else "none is taken here"}')
    for name, parameter in named.items():
        if name not in given and parameter.default is parameter.empty:
            raise SettingError(_join(key, name), f"{_join(key, name)} is required; give it a value")
    return values


def convert(value: Any, annotation: Any, key: str) -> Any:
    """Returns a JSON value as the annotated type. A type that JSON cannot show is left unchecked."""
    if type(value) is annotation or annotation is Any:
        return value
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if len(members := alternatives(annotation)) > 1:
        return _convert_union(value, members, key)
    if annotation in _WANTED:
        return _convert_scalar(value, annotation, key)
    if origin is typing.Literal:
        if value not in arguments:
            raise SettingError(key, f"{key} cannot be {_show(value)}; {hint(str(value), map(str, arguments))}")
        return value
    if isinstance(origin, type) and issubclass(origin, enum.Enum):
        return origin(convert(value, typing.Literal[tuple(member.value for member in origin)], key))
    if isinstance(origin, type) and issubclass(origin, pathlib.PurePath):
        return origin(convert(value, str, key))
    if origin is tuple or item_of(annotation) is not None:
        return _convert_list(value, origin, arguments, key)
    if origin in (dict, collections.abc.Mapping):
        if not isinstance(value, dict):
            raise _mismatch(value, key, "a mapping of keys to values")
        return {name: convert(item, (*arguments, Any, Any)[1], _join(key, name)) for name, item in value.items()}
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return construct(annotation, value, key)
    return value


def _convert_union(value: Any, members: tuple[Any, ...], key: str) -> Any:
    if type(value) in members:
        return value
    errors = []
    for member in members:
        if member is not type(None):
            try:
                return convert(value, member, key)
            except SettingError as error:
                errors.append(error)
    # The member that got furthest is the one that was meant.
    raise max(reversed(errors) if isinstance(value, list) else errors, key=lambda error: len(error.key))


def _convert_scalar(value: Any, wanted: type, key: str) -> Any:
    if wanted is bool and str(value).lower() in _BOOLEANS:
        return _BOOLEANS[str(value).lower()]
    if wanted is float and type(value) is int:
        return float(value)
    if wanted is int and type(value) is float and value.is_integer():
        return int(value)
    if wanted is bytes and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    quote = wanted is str and isinstance(value, int | float)
    raise _mismatch(value, key, _WANTED[wanted], f'; quote it: "{_show(value)}"' if quote else "")


def _convert_list(value: Any, origin: Any, arguments: tuple[Any, ...], key: str) -> Any:
    if not isinstance(value, list):
        raise _mismatch(value, key, "a list", "; write it in brackets, as in [a, b]")
    if origin is not tuple or not arguments or arguments[-1] is ...:
        arguments = (arguments[:1] or (Any,)) * len(value)
    elif len(arguments) != len(value):
        raise SettingError(key, f"{key} must have {len(arguments)} items, not {len(value)}")
    items = [convert(item, arguments[i], _join(key, str(i))) for i, item in enumerate(value)]
    return tuple(items) if origin is tuple else items


def _join(parent: str, key: str) -> str:
    return f"{parent}.{key}" if parent else key


def _show(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return json.dumps(value, ensure_ascii=False)[:60]


def _mismatch(value: Any, key: str, wanted: str, fix: str = "") -> SettingError:
    subject = key or "the settings"
    if value is None:
        return SettingError(key, f"{subject} has no value; give {wanted} or remove the key")
    return SettingError(key, f"{subject} must be {wanted}, not {_show(value)}{fix}")
