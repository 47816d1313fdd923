"""Finds what the script has changed in the user's own modules, by comparing them with a new process's."""

import contextlib
import functools
import hashlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .. import _receiving
from ._homes import goes_by_name, is_own
from ._pickling import CACHE_WRAPPER, PLAIN, Buffer, Call, Pickler, UnsendableError, is_cache

_MAX_COMPARED_BYTES = 256 << 20
_PYTHONS_OWN = ("__dict__", "__weakref__", "_abc_impl", "_value2member_map_")
_DEFINITIONS = (FunctionType, CACHE_WRAPPER, type)
_REPORT = """
import json, sys
path, names, out = json.loads(sys.argv.pop())
sys.path.insert(0, sys.argv.pop())
from callboard._running import _helpers
sys.path[:] = path
_helpers.report(names, out)
"""


class Slot(NamedTuple):
    """An attribute of a module, or of a class or function in it."""

    holder: Any
    name: str
    value: Any

    def change(self) -> tuple[Any, ...]:
        value = self.value
        if isinstance(value, CodeType):
            value = Call(_receiving.in_file, value, value.co_filename)
        return setattr, self.holder, self.name, value


def _slots(holder: Any, place: str) -> Iterator[tuple[str, Slot]]:
    if isinstance(holder, FunctionType):
        members = {name: getattr(holder, name) for name in ("__code__", "__defaults__", "__kwdefaults__")} | vars(
            holder
        )
        for number, cell in enumerate(holder.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it has no value yet
                slot = Slot(Call(_receiving.cell, holder, number), "cell_contents", cell.cell_contents)
                yield f"{place}.<{holder.__code__.co_freevars[number]}>", slot
    else:
        members = {name: it for name, it in vars(holder).items() if name not in _PYTHONS_OWN and not is_cache(name, it)}
    for name, value in members.items():
        if isinstance(holder, ModuleType) and (name.startswith("__") or _is_submodule(value, f"{place}.{name}")):
            continue
        yield f"{place}.{name}", Slot(holder, name, value)
        is_definition = issubclass(type(value), _DEFINITIONS) and goes_by_name(value)
        if is_definition and f"{value.__module__}.{value.__qualname__}" == f"{place}.{name}":
            yield from _slots(value, f"{place}.{name}")


def _is_submodule(value: Any, place: str) -> bool:
    return value is sys.modules.get(place, place)


class State:
    """All that some modules hold, and the user's other modules that they lead to."""

    def __init__(self, modules: set[str]) -> None:
        self.modules: set[str] = set()
        self.names: set[str] = set()
        """What their code spells out."""
        self.slots: dict[str, Slot] = {}
        self.digests: dict[str, str] = {}
        self._waiting = set(modules)
        while self._waiting:
            self.modules.add(name := self._waiting.pop())
            for place, slot in _slots(sys.modules[name], name):
                self.slots[place], self.digests[place] = slot, self._digest(slot.value)
                if is_own(package := slot.value):
                    self._waiting |= {it for it in list(sys.modules) if it.startswith(f"{package.__name__}.")}
            self._waiting = {it for it in self._waiting - self.modules if is_own(sys.modules[it])}

    def _digest(self, value: Any) -> str:
        pickler = Pickler(buffer := Buffer(_MAX_COMPARED_BYTES))
        try:
            pickler.dump(value)
            content = buffer.getvalue()
        except Exception:  # a client or a model is known by its plain settings
            parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            parts = dict(enumerate(value)) if isinstance(value, list | tuple) else parts
            content = ascii([type(value), [it if type(it) in PLAIN else type(it) for it in parts.values()]]).encode()
        self._waiting |= pickler.modules
        self.names |= pickler.names
        return hashlib.sha256(content).hexdigest()

    def changed(self, first: str) -> tuple[dict[str, Slot], bool]:
        """Also returns whether importing the module `first` imports all the others."""
        if not self.modules:
            return {}, True
        files = [getattr(sys.modules[name], "__file__", None) or "" for name in sorted(self.modules)]
        times = [os.stat(file).st_mtime_ns for file in files if os.path.exists(file)]
        names = tuple(sorted(self.modules, key=lambda name: (name != first, name)))
        imported, is_whole = _imported(names, repr((files, times, sys.path, os.getcwd(), os.environ)))
        places = sorted(place for place, digest in self.digests.items() if digest != imported.get(place))
        return {place: self.slots[place] for place in places}, is_whole


@functools.lru_cache(maxsize=8)
def _imported(names: tuple[str, ...], _circumstances: str) -> tuple[dict[str, str], bool]:
    """Returns the digests that the modules have when they are just imported, as on a worker."""
    sdk = os.path.dirname(os.path.dirname(_receiving.__file__))
    with tempfile.NamedTemporaryFile("r") as out:
        request = json.dumps([list(map(os.fspath, sys.path)), names, out.name])
        command = [sys.executable, "-c", _REPORT, sdk, request]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if not (text := out.read()):
            reason = done.stderr.strip().rpartition("\n")[2]
            raise UnsendableError(
                f"the code uses {', '.join(names)}, which a new process cannot import ({reason}); "
                "make that work without the script, or move the code into the script"
            )
    return json.loads(text)


def report(names: list[str], out: str) -> None:
    for name in names:
        if not is_own(sys.modules.get(name)):
            sys.modules.pop(name, None)
    importlib.import_module(names[0])
    is_whole = all(name in sys.modules for name in names)
    for name in names:
        importlib.import_module(name)
    with open(out, "w") as file:
        json.dump([State(set(names)).digests, is_whole], file)
    os._exit(0)  # whatever threads they have started


def variables() -> dict[int, tuple[ModuleType, str]]:
    """Returns where the user's modules keep objects that have an identity, by id."""
    found: dict[int, tuple[ModuleType, str]] = {}
    for module in filter(is_own, list(sys.modules.values())):
        for name, value in vars(module).items():
            kind = type(value)
            is_shared = kind in (*PLAIN, tuple, frozenset) or kind.__module__ in ("typing", "__future__", "re")
            if not (is_shared or name.startswith("__") or issubclass(kind, (*_DEFINITIONS, ModuleType))):
                found.setdefault(id(value), (module, name))
    return found
