"""Describes a typed function to a model, as transformers' get_json_schema does, so that prompts match TRL's."""

import inspect
import json
import re
import typing
from collections.abc import Callable, Sequence
from typing import Any

from .._annotations import alternatives

_NAMES = {int: "integer", float: "number", str: "string", bool: "boolean", type(None): "null"}
_HEADING = re.compile(r"(Args|Returns|Raises):")
_ARGUMENT = re.compile(r"^\s*(\w+)(?: \([^)\n]*\))?:", re.MULTILINE)
_CHOICES = re.compile(r"\(choices:\s*(.*)\)\s*$", re.IGNORECASE)


def schema_of(function: Callable[..., Any], name: str, parameters: Sequence[inspect.Parameter]) -> dict[str, Any]:
    """Raises ValueError for a function that does not say enough."""
    description, *rest = _HEADING.split(inspect.getdoc(function) or "")
    if not description.strip():
        raise ValueError(f"the tool {name} has no docstring, from which the model learns what it does; add one")
    sections = {heading: text.strip() for heading, text in zip(rest[::2], rest[1::2], strict=True)}
    _, *explained = _ARGUMENT.split(sections.get("Args", ""))
    texts = {key: re.sub(r"\s*\n\s*", " ", it.strip()) for key, it in zip(explained[::2], explained[1::2], strict=True)}
    try:
        hints = typing.get_type_hints(function)
    except NameError as error:
        raise ValueError(f"the tool {name} has a type hint that cannot be evaluated: {error}") from None

    properties = {}
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"the tool {name} is called with the arguments that it names, so cannot take {parameter}")
        if parameter.name not in hints:
            raise ValueError(f"the tool {name} has no type hint for {parameter.name}; add one")
        properties[parameter.name] = _described(_type(hints[parameter.name]), texts.get(parameter.name))
    taken: dict[str, Any] = {"type": "object", "properties": properties}
    if required := [parameter.name for parameter in parameters if parameter.default is parameter.empty]:
        taken["required"] = required
    described = {"name": name, "description": description.strip(), "parameters": taken}
    if "return" in hints:
        returns = {"description": sections["Returns"]} if "Returns" in sections else {}
        described["return"] = _type(hints["return"]) | returns
    return {"type": "function", "function": described}


def _described(schema: dict[str, Any], text: str | None) -> dict[str, Any]:
    """Chat templates expect a description of every parameter, so one without any has an empty one."""
    if text and (choices := _CHOICES.search(text)):
        schema["enum"] = [each.strip() if isinstance(each, str) else each for each in json.loads(choices[1])]
        text = text[: choices.start()].strip()
    return schema | {"description": text or ""}


def _type(hint: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if len(members := alternatives(hint)) > 1:
        others = [_type(member) for member in members if member is not type(None)]
        return _either(others) | ({"nullable": True} if len(others) < len(members) else {})
    if origin is typing.Literal:
        names = list(dict.fromkeys(_NAMES.get(type(value), "object") for value in arguments))
        return {"type": names[0] if len(names) == 1 else names, "enum": list(arguments)}
    if origin is tuple and arguments and ... not in arguments:
        return {"type": "array", "prefixItems": list(map(_type, arguments))}
    if origin in (list, tuple, Sequence):
        return {"type": "array"} | ({"items": _type(arguments[0])} if arguments else {})
    if origin is dict and arguments:
        return {"type": "object", "additionalProperties": _type(arguments[1])}
    return {} if hint is Any else {"type": _NAMES.get(hint, "object")}


def _either(schemas: list[dict[str, Any]]) -> dict[str, Any]:
    if len(schemas) == 1:
        return schemas[0]
    if all(isinstance(schema.get("type"), str) for schema in schemas):
        return {"type": sorted(schema["type"] for schema in schemas)}
    return {"anyOf": schemas}
