"""Makes in a worker what a script has sent. _running/_sending.py writes the files that call this.

Those files outlive a release, and their pickles name this module's functions, which so keep their names and arguments.
"""

import base64
import contextlib
import functools
import importlib.util
import io
import linecache
import os
import pickle
import sys
from collections.abc import Callable
from types import CellType, CodeType
from typing import Any

from ._context import locate
from ._errors import InvalidError, install_advice
from ._pinning import is_installed

SCOPE = 0
"""Stands in a pickle for the script's global variables."""
BEFORE_PYTHON, BEFORE_PACKAGES, LAST = "first", "before packages", "last"


def receive(
    scope: dict[str, Any],
    python: str,
    folder: str | None,
    path: dict[str, str],
    modules: list[str],
    sources: dict[str, dict[int, str]],
    pickled: str,
) -> None:
    """Fills the scope of a written file, which then stands for the script's."""
    if python != (own := f"{sys.version_info[0]}.{sys.version_info[1]}"):
        raise InvalidError(
            f"the script's functions were sent from Python {python}, and {sys.executable} is {own}; name a Python "
            f"{python} in CALLBOARD_PYTHON or in the model's python key, or run the script again under {own}"
        )
    if not importlib.util.find_spec("cloudpickle"):
        raise InvalidError(f"a script's functions need cloudpickle; {install_advice('cloudpickle')}")
    importlib.import_module("cloudpickle")  # before the script's folders can hide what it imports
    if folder:
        _enter(folder)
    _extend_path(path)
    for name in modules:
        if is_installed(getattr(sys.modules.get(name), "__file__", None) or ""):
            del sys.modules[name]  # the script has its own of that name
    for name in modules:
        importlib.import_module(name)
    for file, lines in sources.items():
        _show(file, lines)

    class Reader(pickle.Unpickler):
        def persistent_load(self, value: Any) -> Any:
            return scope if type(value) is int else value

    reader = Reader(io.BytesIO(base64.b64decode(pickled)))
    targets = reader.load()
    for change, *arguments in [each for changes in iter(reader.load, []) for each in changes]:
        change(*arguments)
    scope.update(targets)


def _enter(folder: str) -> None:
    """Of the script's folder, only what lies in the working folder has been shipped."""
    copy = os.path.realpath(locate(folder))
    with contextlib.suppress(FileNotFoundError):
        os.chdir(copy if f"{copy}/".startswith(f"{os.getcwd()}/") else folder)


def _extend_path(path: dict[str, str]) -> None:
    def at(place: str) -> list[str]:
        return [each for folder in path if path[folder] == place for each in dict.fromkeys((locate(folder), folder))]

    packages = next((i for i, it in enumerate(sys.path) if it.endswith("-packages")), len(sys.path))
    sys.path[:] = [*at(BEFORE_PYTHON), *sys.path[:packages], *at(BEFORE_PACKAGES), *sys.path[packages:], *at(LAST)]


def _show(file: str, lines: dict[int, str]) -> None:
    """Gives tracebacks and pdb the lines. An entry without a time is never compared with the disk."""
    known: Any = linecache.cache.get(file, ())
    if len(known) > 1 and known[1] is None:
        lines = dict(enumerate(known[2], 1)) | lines
    linecache.cache[file] = (0, None, [lines.get(number, "\n") for number in range(1, max(lines) + 1)], file)


def secret(name: str) -> str:
    if name not in os.environ:
        raise InvalidError(f"the script's code holds the value of {name}, which is not sent; set it for the worker")
    return os.environ[name]


def in_file(code: CodeType, file: str) -> CodeType:
    constants = tuple(in_file(it, file) if isinstance(it, CodeType) else it for it in code.co_consts)
    return code.replace(co_filename=file, co_consts=constants)


def cell(function: Any, number: int) -> CellType:
    return function.__closure__[number]


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def set_attributes(holder: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(holder, name, value)


def fill_function(function: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    set_attributes(function, state[0])
    function.__globals__.update(state[1])


def make_class(hooks: list[tuple[type, str]], make: Callable[..., type], *arguments: Any) -> type:
    """Makes an empty class without the user's hooks, since what they did in the script is sent too."""
    present = [(owner, name, vars(owner)[name]) for owner, name in hooks if name in vars(owner)]
    for owner, name, _ in present:
        delattr(owner, name)
    try:
        return make(*arguments)
    finally:
        for owner, name, hook in present:
            setattr(owner, name, hook)
