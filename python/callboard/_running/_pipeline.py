"""Turns Python values into the program's arguments and a pipeline's YAML."""

import datetime
import enum
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _files
from ._errors import mistake_at
from ._secrets import Secrets

if TYPE_CHECKING:
    from ._sending import Parcel

# What JSON leaves as it is, and YAML refuses or takes for a line's end.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class _Reference:
    """Is python:FILE:NAME, once the file has been written."""

    def __init__(self, owner: str, name: str) -> None:
        self.owner, self.name = owner, name


class Writer:
    """Takes all values with `convert`, and then gives their text. A model's functions so share one module."""

    def __init__(self) -> None:
        self._parcels: dict[str, Parcel] = {}
        self._secrets = Secrets()
        self._has_workdir = False
        self._actors: set[str] = set()
        """The owners whose process runs nothing but the script's code."""
        self._paths: dict[str, os.PathLike[str]] = {}

    def convert(self, value: Any, key: str) -> Any:
        self._has_workdir |= key == "workdir"
        match value:
            case str() if len(pieces := self._secrets.split(value)) > 1:
                name = self._secrets.names[pieces[1]]
                problem = f"it holds the value of {name}, which would be written to the run's config.yaml"
                raise mistake_at(key, problem, f'leave it out, and read os.environ["{name}"] in the actor')
            case enum.Enum():
                return self.convert(value.value, key)
            case str() | bool() | int() | float() | None:
                return value
            case os.PathLike():
                return os.path.abspath(value)
            case datetime.timedelta():
                return f"{value.total_seconds():f}s"
            case Mapping():
                return {str(name): self.convert(it, f"{key}.{name}".lstrip(".")) for name, it in value.items()}
            case Sequence() if not isinstance(value, bytes):
                return [self.convert(it, f"{key}.{i}") for i, it in enumerate(value)]
            case _ if callable(value):
                return self._refer(value, key)
            case _ if hasattr(value, "tolist"):
                return value.tolist()
        fix = "give text, a number, a list, a dict, a path, a function or a class"
        if key.endswith((".actor", ".path")):
            fix = "give its class, and a config" if key.endswith(".actor") else "give callboard.dataset(RECORDS)"
        raise mistake_at(key, f"a pipeline cannot hold a value of the type {type(value).__name__}", fix)

    def _refer(self, target: Any, key: str) -> str | _Reference:
        # An actor may `from callboard import *` where there is no cloudpickle.
        from ._pickling import UnsendableError
        from ._sending import Parcel, name_of

        owner = key.partition(".config.")[0].removesuffix(".actor")
        if not re.search(r"\.(config|args)\.", key):
            self._actors.add(owner)
        try:
            return name_of(target) or _Reference(owner, self._parcels.setdefault(owner, Parcel()).add(target))
        except UnsendableError as error:
            problem, _, fix = str(error).rpartition("; ")
            raise mistake_at(key, problem, fix) from None

    def text(self, value: Any) -> str:
        """Returns a converted value as YAML."""
        match value:
            case _Reference(owner=owner, name=name):
                if owner not in self._paths:
                    folder = os.getcwd() if owner in self._actors and not self._has_workdir else None
                    self._paths[owner] = _files.keep(f"{name}.py", [self._parcels[owner].text(folder)])
                return self.text(f"python:{self._paths[owner]}:{name}")
            case dict():
                return "{" + ", ".join(f"{self.text(name)}: {self.text(it)}" for name, it in value.items()) + "}"
            case list():
                return "[" + ", ".join(map(self.text, value)) + "]"
            case float() if not math.isfinite(value):
                return re.sub("(inf|nan)", r".\1", str(value))
            case str() if re.fullmatch(r"\.\.?/([\w./ -]*[\w./-])?", value):  # unquoted, --set takes it for a path
                return value
        return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def arguments(pipeline: Any, options: Mapping[str, Any]) -> tuple[list[str], str | None]:
    """Returns a command's arguments, and the text of a pipeline that was given as a dict."""
    writer, whole = Writer(), None
    if isinstance(pipeline, Mapping):
        whole = writer.convert({"version": 1, **pipeline}, "")
    options = {
        name: {key: writer.convert(it, key) for key, it in value.items()} if isinstance(value, Mapping) else value
        for name, value in options.items()
    }
    words = [word for name, value in options.items() for word in _flags(name, value, writer)]
    return ([*words, "--", os.fspath(pipeline)], None) if whole is None else (words, writer.text(whole))


def _flags(name: str, value: Any, writer: Writer) -> Iterator[str]:
    flag = "--" + name.rstrip("_").replace("_", "-")
    match value:
        case None | False:
            pass
        case True:
            yield flag
        case dict():
            yield from (f"{flag}={key}={writer.text(it)}" for key, it in value.items())
        case list() | tuple():
            yield from (word for it in value for word in _flags(name, it, writer))
        case _:
            yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
