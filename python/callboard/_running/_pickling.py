"""Pickles what a script has made. The same objects give the same bytes.

cloudpickle knows classes, code and most of the standard library. Functions are done here, as it gives each closure
cells of its own, and each function of a module a copy of that module's variables.
"""

import contextlib
import dis
import enum
import functools
import importlib
import io
import operator
import os
import re
import sys
import typing
import weakref
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .. import _receiving
from .._context import locate
from ._homes import goes_by_name, is_importable, is_own
from ._secrets import Secrets

PLAIN = (str, bytes, int, float, complex, bool, type(None))
CACHE_WRAPPER = type(functools.cache(len))
_CLASS_AND_ADDRESS = re.compile(r"([\w.<>]{1,200}):(\d{7,20})")
_FUNCTION_PARTS = ("__qualname__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__", "__dict__")


class UnsendableError(Exception):
    """Its text is a problem and, after a semicolon, the fix."""


class TooLargeError(Exception):
    pass


class Call:
    """Is unpickled as what the call returns."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, rest: tuple[Any, ...] = ()) -> None:
        self._reduced = (function, arguments, *rest)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Buffer(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise TooLargeError
        return super().write(data)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from codes_in(inner)


def is_cache(name: str, value: Any) -> bool:
    """Whether Python adds this to a class by itself, once something has looked at the class."""
    return name == "__slotnames__" or (name == "__annotations__" and not value)


def _order(item: Any) -> str:
    text = repr(sorted(map(_order, item)) if isinstance(item, frozenset) else item)
    return re.sub(
        " at 0x[0-9a-f]+", "", f"{text}{vars(item)}" if " at 0x" in text and hasattr(item, "__dict__") else text
    )


def _quoted_names(annotations: Any) -> list[str]:
    return re.findall(r"(?<![\w.])[^\W\d]\w*", " ".join(map(str, dict(annotations).values())))


class Pickler(cloudpickle.Pickler):
    def __init__(self, file: Buffer, references: dict[int, Any] | None = None) -> None:
        super().__init__(file, protocol=4)
        self.changes: list[tuple[Any, ...]] = []
        """Calls to make once all has been unpickled."""
        self.modules: set[str] = set()
        """The user's own that it has come upon."""
        self.names: set[str] = set()
        """The variables and attributes that the user's code spells out."""
        self.variables: list[tuple[str, Any]] = []
        self.secrets = Secrets()
        self.script: dict[str, Any] | None = None
        self._references = references or {}
        self._texts: dict[tuple[type, Any], Any] = {}
        self._stand_ins: dict[int, tuple[Any, Any]] = {}
        self._library_values: dict[str, dict[int, str]] = {}
        self._addresses: dict[str, int] = {}
        self._scope = Call(dict)

    def file_of(self, function: FunctionType) -> str:
        """Returns the name that a function's file has on the worker."""
        return ""

    def _once(self, value: Any, make: Callable[[], Any]) -> Any:
        """Gives an object one stand-in, so that it keeps its identity."""
        if id(value) not in self._stand_ins:
            self._stand_ins[id(value)] = value, make()
        return self._stand_ins[id(value)][1]

    def persistent_id(self, value: Any) -> Any:
        """Replaces what reducer_override is never asked about."""
        kind = type(value)
        if kind is str or kind is bytes:  # whether equal ones are one object depends on how Python came by them
            if (kind, value) not in self._texts:
                self._texts[kind, value] = self._without_secrets(self._without_addresses(value))
            return self._texts[kind, value]
        if value is self._scope:
            return _receiving.SCOPE
        if id(value) in self._references:
            module, name = self._references[id(value)]
            return self._once(value, lambda: Call(getattr, module, name))
        if kind is set:
            return self._once(value, lambda: Call(set, rest=(sorted(value, key=_order), None, None, set.update)))
        if kind is frozenset:
            return Call(frozenset, sorted(value, key=_order))
        if kind is tuple and value and all(type(it) in PLAIN for it in value):
            return (*iter(value),)  # as with text
        return None

    def _without_addresses(self, text: Any) -> Any:
        """pydantic's schemas refer to a class by its name and address."""
        if type(text) is not str or "pydantic" not in sys.modules or not _CLASS_AND_ADDRESS.match(text):
            return text

        def numbered(found: re.Match[str]) -> str:
            if self._class_names.get(int(found[2])) != found[1].rpartition(".")[2]:
                return found[0]
            return f"{found[1]}:{self._addresses.setdefault(found[2], len(self._addresses))}"

        return _CLASS_AND_ADDRESS.sub(numbered, text)

    @functools.cached_property
    def _class_names(self) -> dict[int, str]:
        names, classes = {}, [object]
        for cls in classes:
            if id(cls) not in names:
                names[id(cls)] = cls.__name__
                classes += type.__subclasses__(cls)
        return names

    def _without_secrets(self, text: str | bytes) -> Any:
        pieces = self.secrets.split(text.decode("latin-1") if isinstance(text, bytes) else text)
        if len(pieces) == 1:
            return text
        parts = [Call(_receiving.secret, self.secrets.names[it]) if i % 2 else it for i, it in enumerate(pieces)]
        joined = Call(str.join, "", parts)
        return Call(str.encode, joined, "latin-1") if isinstance(text, bytes) else joined

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is Call:
            return NotImplemented
        if issubclass(kind, ModuleType):
            return self._module(value)
        if kind in (FunctionType, CACHE_WRAPPER) or issubclass(kind, type):
            if goes_by_name(value):
                self._reach(value.__module__)
                return NotImplemented
            if kind is CACHE_WRAPPER:
                attributes = {name: it for name, it in vars(value).items() if name != "cache_parameters"}
                return _receiving.cached, (value.__wrapped__, value.cache_parameters()), attributes
            return self._function(value) if kind is FunctionType else self._class(value)
        if name := self._name_in_library(value):
            return getattr, (sys.modules[kind.__module__], name)
        return self._instance(value)

    def _instance(self, value: Any) -> Any:
        kind, torch = type(value), sys.modules.get("torch")
        if kind is CodeType:
            self._read(value)
        elif kind is CellType:
            with contextlib.suppress(ValueError):  # it has no value yet
                return CellType, (), {"cell_contents": value.cell_contents}, None, None, _receiving.set_attributes
        elif kind is functools.cached_property:  # which may hold a lock
            return kind, (value.func,), {"attrname": value.attrname}
        elif kind in (weakref.WeakKeyDictionary, weakref.WeakValueDictionary):
            return kind, (), None, None, iter(list(value.items()))
        elif kind is typing.NewType and not goes_by_name(value):
            return kind, (value.__name__, value.__supertype__)
        elif kind is typing.TypeVar:
            make, arguments = self.dispatch_table[kind](value)
            return make, (arguments if make is getattr else (*arguments[:-1], Call(object)))
        elif torch and kind is torch.Tensor and value.layout == torch.strided and not value.is_meta:
            # Its own pickle holds an address.
            flat = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            typed = Call(operator.methodcaller("view", value.dtype), Call(torch.as_tensor, flat))
            shaped = Call(operator.methodcaller("reshape", tuple(value.shape)), typed)
            placed = Call(operator.methodcaller("to", str(value.device)), shaped)
            return operator.methodcaller("requires_grad_", value.requires_grad), (placed,)
        return NotImplemented

    def _name_in_library(self, value: Any) -> str | None:
        """Finds the likes of os.environ, dataclasses.MISSING and the generator behind random.random."""
        home = type(value).__module__
        if home not in self._library_values:
            module = sys.modules.get(home)
            is_library = home != "builtins" and is_importable(module) and not is_own(module)
            self._library_values[home] = {id(it): name for name, it in vars(module).items()} if is_library else {}
        return self._library_values[home].get(id(value))

    def _reach(self, name: str) -> None:
        while name:
            if is_own(sys.modules.get(name)):
                self.modules.add(name)
            name = name.rpartition(".")[0]

    def _module(self, module: ModuleType) -> Any:
        if module is sys.modules.get("__main__"):
            raise TypeError("it is the script itself")
        self._reach(module.__name__)
        return (importlib.import_module, (module.__name__,)) if is_importable(module) else NotImplemented

    def _read(self, code: CodeType) -> None:
        self.names.update(code.co_names)
        instructions = [it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG"]
        for level, instruction in zip(instructions, instructions[2:], strict=False):
            if instruction.opname == "IMPORT_NAME":
                names = [instruction.argval, *(f"{instruction.argval}.{it}".lstrip(".") for it in code.co_names)]
                if level.argval:  # code does not know its package
                    endings = tuple(f".{name}" for name in names)
                    names = [name for name in list(sys.modules) if name.endswith(endings)]
                for name in names:
                    self._reach(name)

    def _scope_of(self, scope: dict[str, Any]) -> tuple[Any, bool]:
        """Returns what stands for a function's globals, and whether the worker's import fills that."""
        module = sys.modules.get(scope.get("__name__", ""))
        if module and vars(module) is scope:
            if is_importable(module):
                return Call(vars, module), True
            self.script = scope if self.script is None else self.script
        if scope is self.script:
            return self._scope, False
        return self._once(scope, lambda: Call(dict, {"__name__": scope.get("__name__")})), False

    def _adopt(self, value: Any) -> None:
        """The written file stands for the script, whose name means another module on the worker."""
        module = sys.modules.get(value.__module__)
        if module and self._scope_of(vars(module))[0] is self._scope:
            self.changes.append((setattr, value, "__module__", Call(operator.getitem, self._scope, "__name__")))
            names = [value.__name__, *_quoted_names(getattr(value, "__annotations__", {}))]
            for name in dict.fromkeys(names):
                found = vars(module).get(name)
                is_type = isinstance(found, type | ModuleType) or type(found).__module__ in ("typing", "types")
                if found is value or (is_type and name != value.__name__):
                    self.changes.append((operator.setitem, self._scope, name, found))

    def _function(self, function: FunctionType) -> Any:
        code, (scope, is_imported) = function.__code__, self._scope_of(function.__globals__)
        variables = {} if is_imported else self._globals_of(function)
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                cells[name] = cell.cell_contents
        self.variables += [*variables.items(), *cells.items()]
        self.variables.append((f"a default of {function.__name__}", (function.__defaults__, function.__kwdefaults__)))
        self._import_submodules(code, [*variables.values(), *cells.values()])
        self._adopt(function)
        attributes = {name: getattr(function, name) for name in ("__module__", *_FUNCTION_PARTS)}
        placed = Call(_receiving.in_file, code, self.file_of(function))
        arguments = placed, scope, function.__name__, None, function.__closure__
        return FunctionType, arguments, (attributes, variables), None, None, _receiving.fill_function

    def _globals_of(self, function: FunctionType) -> dict[str, Any]:
        scope = function.__globals__
        instructions = (it for code in codes_in(function.__code__) for it in dis.get_instructions(code))
        names = [it.argval for it in instructions if it.opname.endswith(("_GLOBAL", "LOAD_NAME", "_OR_GLOBALS"))]
        found = {name: scope[name] for name in names if name in scope and name not in ("__name__", "__builtins__")}
        if scope.get("__package__"):  # for relative imports under python -m
            found["__package__"] = scope["__package__"]
        if "__file__" in found:
            found["__file__"] = Call(locate, os.path.abspath(found["__file__"]))
        return found

    def _import_submodules(self, code: CodeType, values: list[Any]) -> None:
        """xml.dom.minidom is there only if something has imported it."""
        names = sorted({name for each in codes_in(code) for name in each.co_names})
        packages = [it.__name__ for it in values if isinstance(it, ModuleType)]
        for package in packages:
            for name in (f"{package}.{name}" for name in names):
                if is_importable(sys.modules.get(name)):
                    packages.append(name)
                    self._reach(name)
                    self.changes.append((importlib.import_module, name))

    def _class(self, cls: type) -> Any:
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or len(reduced) == 2:
            return reduced
        make, (*arguments, _, extra), (members, slots), *rest = reduced
        members = {name: members[name] for name in vars(cls) if name in members and not is_cache(name, members[name])}
        self.variables += [(f"{cls.__name__}.{name}", it) for name, it in members.items()]
        self._adopt(cls)
        if isinstance(cls, enum.EnumMeta):
            for member in cls.__members__.values():  # type: ignore[var-annotated]
                own = {name: it for name, it in vars(member).items() if not name.endswith("_")}
                self.changes.append((_receiving.set_attributes, member, own))
        hooks = [(base, "__init_subclass__") for base in cls.__mro__[1:]]
        hooks += [(meta, name) for meta in type(cls).__mro__ for name in ("__new__", "__init__")]
        hooks = [(it, name) for it, name in hooks if not goes_by_name(it) or is_own(sys.modules[it.__module__])]
        identity = self._once(cls.__mro__, lambda: Call(object))  # cloudpickle's own is random
        return _receiving.make_class, (hooks, make, *arguments, identity, extra), (members, slots), *rest
