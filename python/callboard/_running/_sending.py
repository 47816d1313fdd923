"""Writes the file from which a worker gets a script's functions and classes. callboard._receiving reads it."""

import base64
import builtins
import contextlib
import hashlib
import inspect
import linecache
import os
import sys
import tokenize
from types import FunctionType
from typing import Any

from .. import _receiving, _script
from .._pinning import is_installed
from . import _helpers
from ._homes import goes_by_name, home_of, is_importable, is_own
from ._pickling import Buffer, Pickler, TooLargeError, UnsendableError, codes_in

_MAX_BYTES = 32 << 20
_MAKE_IT_THERE = "make it where it is used: in the actor's setup(), or in a function under @functools.cache"
_LIST_THEM = "put what it should find in a list or dict at the top level of the script, and use that"


class _SourcePickler(Pickler):
    """Also keeps the lines of the functions that it takes."""

    def __init__(self, references: dict[int, Any]) -> None:
        self.buffer = Buffer(_MAX_BYTES)
        super().__init__(self.buffer, references)
        self.sources: dict[str, dict[int, str]] = {}
        self.spelled: set[str] = set()
        """The names in the script's own code."""

    def file_of(self, function: FunctionType) -> str:
        code, file = function.__code__, function.__code__.co_filename
        if is_installed(file) or is_importable(sys.modules.get(function.__globals__.get("__name__", ""))):
            return file
        names = {name for each in codes_in(code) for name in each.co_names}
        self.spelled |= names
        if "__subclasses__" in names or ("globals" in names and "globals" not in function.__globals__):
            call = "__subclasses__" if "__subclasses__" in names else "globals"
            raise UnsendableError(f"{function.__name__} calls {call}(), and only what it names is sent; {_LIST_THEM}")
        text = _script.TEXT if file == _script.PATH else "".join(linecache.getlines(file))
        first, rest = code.co_firstlineno, [f"{line}\n" for line in text.split("\n")][code.co_firstlineno - 1 :]
        count = max(line or first for each in codes_in(code) for _, _, line in each.co_lines()) - first + 1
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            count = max(count, len(inspect.getblock(rest)))
        lines = dict(enumerate(map(self.secrets.mask, rest[:count]), first)) if text else {}
        if file == _script.PATH or (os.path.isfile(file) and "ipykernel_" not in file):
            file = os.path.abspath(file)
        else:  # a cell's name holds a process's id, or how many cells have run
            file = f"<cell {hashlib.sha256(ascii(lines).encode()).hexdigest()[:6]}>"
        if lines:
            self.sources.setdefault(file, {}).update(lines)
        return file


class _ShallowPickler(Pickler):
    """Leaves out code, whose variables are tried one by one."""

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, FunctionType) and not goes_by_name(value)
        if is_code or (isinstance(value, type) and not is_importable(sys.modules.get(value.__module__))):
            return type, ("", (), {})
        return super().reducer_override(value)


class Parcel:
    """The functions and classes that go to one process."""

    def __init__(self, home: str = "") -> None:
        self._home = home
        self._targets: dict[str, Any] = {}
        self._packed: _SourcePickler
        self._state = _helpers.State(set())
        self._changed: dict[str, _helpers.Slot] = {}
        self._needs_script = False

    def add(self, target: Any) -> str:
        """Returns the name that a callable has in the file."""
        named = getattr(target, "func", target)
        name = getattr(named, "__name__", type(named).__name__)
        name = name if name.isidentifier() else "function"
        script = sys.modules.get(getattr(named, "__module__", ""))
        scopes = self._targets, vars(script or builtins), vars(sys.modules["__main__"]), vars(builtins)
        while any(scope.get(name, target) is not target for scope in scopes):
            name += "_"
        self._targets[name] = target
        while not self._pack():
            self._state = _helpers.State(self._state.modules | self._packed.modules)
            self._changed, is_whole = self._state.changed(self._home)
            self._needs_script |= not is_whole
        return name

    def _pack(self) -> bool:
        """Returns whether all the modules that it has come upon have been compared."""
        references = _helpers.variables()
        for slot in self._changed.values():
            references.pop(id(slot.value), None)
        packed = self._packed = _SourcePickler(references)
        packed.variables += [*self._targets.items(), *((place, it.value) for place, it in self._changed.items())]
        packed.changes += [slot.change() for slot in self._changed.values()]
        try:
            packed.dump(self._targets)
            self._dump_changes()
            is_read = {"argv", "parse_args", "parse_known_args"} & packed.spelled or "argv" in self._state.names
            if has_arguments := bool(is_read and _script.PATH and sys.argv[1:]):
                packed.changes.append((setattr, sys, "argv", sys.argv))
                self._dump_changes()
            packed.dump([])
        except UnsendableError:
            raise
        except Exception as error:
            raise _blame(packed.variables, references, error) from None
        self._refuse_lost_subclasses()
        self._needs_script |= has_arguments or bool(self._changed)
        return packed.modules <= self._state.modules

    def _dump_changes(self) -> None:
        while changes := self._packed.changes:
            self._packed.changes = []
            self._packed.dump(changes)

    def _refuse_lost_subclasses(self) -> None:
        if "__subclasses__" not in self._state.names:
            return
        for place, slot in self._state.slots.items():
            if isinstance(slot.value, type) and is_own(sys.modules.get(slot.value.__module__)):
                children: list[type] = type.__subclasses__(slot.value)
                for child in children:
                    if not goes_by_name(child):
                        problem = f"the code calls __subclasses__(), and {place} would lack {child.__name__}"
                        raise UnsendableError(f"{problem}; define {child.__name__} beside it")

    def is_all_in(self, folder: str) -> bool:
        """Whether importing from a folder gives a worker all that the script has."""
        tops = [vars(sys.modules[name]) for name in self._state.modules if "." not in name]
        places = [place for top in tops for place in top.get("__path__") or [top["__file__"]]]
        return not self._needs_script and all(os.path.dirname(os.path.abspath(it)) == folder for it in places)

    def text(self, folder: str | None) -> str:
        """Returns the file. Its process will work in the folder, if one is given."""
        sources = ""
        for file, lines in self._packed.sources.items():
            numbered = "".join(f"            {number}: {lines[number]!r},\n" for number in sorted(lines))
            sources += f"        {file!r}: {{\n{numbered}        }},\n"
        return (
            "# Written by callboard.run, from what the script's functions and variables were at the time.\n"
            "# What runs is the pickle. The sources are only for tracebacks and pdb.\n"
            "__import__('importlib').import_module('callboard._receiving').receive(\n"
            "    globals(),\n"
            f"    python='{sys.version_info[0]}.{sys.version_info[1]}',\n"
            f"    folder={folder!r},\n"
            f"    path={_own_path()!r},\n"
            f"    modules={sorted(self._state.modules)!r},\n"
            f"    sources={{\n{sources}    }},\n"
            f"    pickled={base64.b64encode(self._packed.buffer.getvalue()).decode()!r},\n"
            ")\n"
        )


def name_of(target: Any) -> str | None:
    """Returns python:FILE:NAME for what a worker gets just as well by importing it."""
    if not (home := home_of(target)):
        return None
    module, name = home
    if not is_own(module):
        return f"python:{module.__name__}:{name}"
    root = path = os.path.abspath(module.__file__ or "")
    for _ in range(module.__name__.count(".")):
        if not os.path.exists(os.path.join(root := os.path.dirname(root), "__init__.py")):
            return None
    (parcel := Parcel(module.__name__)).add(target)
    is_whole = path.endswith(f"{module.__name__.rpartition('.')[2]}.py") and parcel.is_all_in(os.path.dirname(root))
    return f"python:{path}:{name}" if is_whole else None


def _blame(variables: list[tuple[str, Any]], references: dict[int, Any], error: Exception) -> UnsendableError:
    """Returns the error for the first variable that cannot be pickled on its own."""
    culprit = "variables that together"
    for name, value in variables:
        try:
            _ShallowPickler(Buffer(_MAX_BYTES), references).dump(value)
        except Exception as own:
            culprit, error = f"{name}, which", own
            break
    if isinstance(error, TooLargeError):
        return UnsendableError(
            f"the code uses {culprit} would pass the limit of {_MAX_BYTES >> 20} MiB; {_MAKE_IT_THERE}"
        )
    return UnsendableError(f"the code uses {culprit} cannot be copied to a worker ({error}); {_MAKE_IT_THERE}")


def _own_path() -> dict[str, str]:
    """Returns the user's folders on the search path, and where each stands."""
    place, found = _receiving.BEFORE_PYTHON, dict[str, str]()
    for folder in filter(os.path.isdir, map(os.path.abspath, sys.path)):
        if folder.endswith("-packages"):
            place = _receiving.LAST
        elif is_installed(f"{folder}/"):
            place = _receiving.BEFORE_PACKAGES if place == _receiving.BEFORE_PYTHON else place
        elif not _receiving.__file__.startswith(f"{folder}/callboard/"):
            found.setdefault(folder, place)
    return found
