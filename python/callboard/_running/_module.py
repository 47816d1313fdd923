"""Writes a module that defines what a script or notebook has made, since a worker can import neither.

Functions and classes go as source, and all that they read by its present value. The same script gives the same text.
"""

import __future__

import ast
import base64
import collections
import contextlib
import enum
import functools
import inspect
import io
import math
import os
import pickle
import re
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .._pinning import is_installed
from . import _definitions
from ._definitions import UnsendableError

_MAX_VALUE_BYTES = 32 << 20
_MAX_LITERAL_ITEMS = 1000
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_MAKE_IT_THERE = "make it where it is used: in the actor's setup(), or in a function under @functools.cache"
_UNPICKLE = """\
def _unpickle(text, *outside):
    import base64, io, pickle

    class Reader(pickle.Unpickler):
        persistent_load = staticmethod(outside.__getitem__)

    return Reader(io.BytesIO(base64.b64decode(text))).load()"""


def is_importable(module: ModuleType | None) -> bool:
    """A module that is still being imported is the one that starts the run."""
    spec = getattr(module, "__spec__", None)
    return spec is not None and module is not sys.modules.get("__main__") and not getattr(spec, "_initializing", False)


def home_of(value: Any) -> tuple[ModuleType, str] | None:
    """Returns the outermost module that a value can be imported from, and its name there."""
    if not (inspect.isroutine(value) or inspect.isclass(value) or callable(value)):
        return None
    name, parts = getattr(value, "__name__", None), str(getattr(value, "__module__", "")).split(".")
    for count in range(1, len(parts) + 1):
        module = sys.modules.get(".".join(parts[:count]))
        if module and is_importable(module) and isinstance(name, str) and vars(module).get(name) is value:
            return module, name
    return None


def _is_defined_here(value: Any) -> bool:
    """Whether it is a function or a class that nothing can import."""
    if not isinstance(value, type) and not (callable(value) and isinstance(inspect.unwrap(value), FunctionType)):
        return False
    if inspect.ismethod(value) or home_of(value) or not hasattr(value, "__qualname__"):
        return False
    module = sys.modules.get(value.__module__)
    if isinstance(value, type):
        return not is_importable(module) or "<locals>" in value.__qualname__
    # The method of a class that can be imported is pickled by name.
    return not is_importable(module) or "<" in value.__qualname__ or "." not in value.__qualname__


class _CycleError(UnsendableError):
    pass


class Module:
    def __init__(self) -> None:
        self._folders: dict[str, None] = {}
        self._imports: dict[str, None] = {}
        self._statements: list[str] = []
        self._postponed_annotations = self._unpickles = False
        self._bound: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._unfinished: set[int] = set()
        self._later: list[tuple[str, Any]] = []
        self._secrets = {
            text: name for name, text in sorted(os.environ.items()) if _SECRET_NAME.search(name) and len(text) >= 12
        }

    def add(self, target: Any) -> str:
        """Returns the name that a callable has in the module."""
        if id(target) not in self._names:
            expression = self._expression(target)
            if not expression.isidentifier() or id(target) not in self._names:
                named = getattr(target, "func", target)
                self._assign(self._free(getattr(named, "__name__", type(named).__name__), target), target, expression)
        while self._later:
            self._bind(*self._later.pop(0))
        return self._names[id(target)]

    def text(self) -> str:
        head = ["# Written by callboard.run, from what the script's functions and variables were at the time."]
        head += ["from __future__ import annotations"] * self._postponed_annotations
        head += [f"__import__('sys').path.append(__import__('callboard').locate({it!r}))" for it in self._folders]
        parts = ["\n".join([*head, *self._imports]), *[_UNPICKLE] * self._unpickles, *self._statements]
        return "\n\n\n".join(parts) + "\n"

    def _free(self, name: str, value: Any, scope: dict[str, Any] | None = None) -> str:
        """Returns a name that no function means anything else by."""
        name = name if name.isidentifier() else "function"
        scopes = (self._bound, scope or {}, vars(sys.modules["__main__"]))
        while any(each.get(name, value) is not value for each in scopes):
            name += "_"
        return name

    def _assign(self, name: str, value: Any, expression: str) -> None:
        if name not in self._bound:
            self._statements.append(f"{name} = {expression}")
            self._remember(name, value)

    def _remember(self, name: str, value: Any) -> None:
        self._bound[name] = value
        if not isinstance(value, str | bytes | int | float | tuple | None):
            self._names.setdefault(id(value), name)

    def _bind(self, name: str, value: Any) -> None:
        """Gives a global name its value."""
        if name in self._bound:
            return
        if isinstance(value, ModuleType) and is_importable(value):
            self._import(f"import {value.__name__}", value.__name__, name, value, value)
        elif home := home_of(value):
            self._import(f"from {home[0].__name__} import {home[1]}", home[1], name, value, home[0])
        elif name == "__file__":
            self._assign(name, value, f"__import__('callboard').locate({os.path.abspath(value)!r})")
        else:
            with _naming(name):
                self._assign(name, value, self._expression(value))

    def _import(self, statement: str, own_name: str, name: str, value: Any, module: ModuleType) -> None:
        self._reach(module)
        self._imports[statement if name == own_name else f"{statement} as {name}"] = None
        self._remember(name, value)

    def _reach(self, module: ModuleType | None) -> None:
        """Puts the folder of one of the user's own modules on the path."""
        top = sys.modules.get(getattr(module, "__name__", "").partition(".")[0])
        for place in getattr(top, "__path__", None) or [getattr(top, "__file__", None)]:
            if place and not is_installed(os.path.join(place, "")) and "/lib-dynload/" not in place:
                self._folders[os.path.dirname(os.path.abspath(place))] = None

    def _module(self, module: ModuleType) -> str:
        self._reach(module)
        return f"__import__('importlib').import_module({module.__name__!r})"

    def _expression(self, value: Any) -> str:
        if id(value) in self._names:
            return self._names[id(value)]
        if (literal := self._literal(value)) is not None:
            return literal
        if isinstance(value, ModuleType) and is_importable(value):
            return self._module(value)
        if home := home_of(value):
            return f"{self._module(home[0])}.{home[1]}"
        if _is_defined_here(value):
            return self._define(value)
        if type(value) is functools.partial:
            keywords = self._expression(value.keywords)
            arguments = ", ".join(map(self._expression, (value.func, *value.args)))
            return f"__import__('functools').partial({arguments}, **{keywords})"
        return self._pickled(value)

    def _literal(self, value: Any) -> str | None:
        kind = type(value)
        if kind is str and value in self._secrets:
            return f"__import__('os').environ[{self._secrets[value]!r}]"
        if kind in (str, bytes, int, bool, type(None)) or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind in (set, frozenset):  # whose order differs from one process to the next
            return f"{kind.__name__}([{', '.join(sorted(map(self._expression, value)))}])"
        if kind not in (list, tuple, dict) or id(value) in self._unfinished:
            return None
        if len(value) > _MAX_LITERAL_ITEMS:
            return None
        with self._making(value):
            if kind is dict:
                return "{" + ", ".join(f"{self._expression(k)}: {self._expression(v)}" for k, v in value.items()) + "}"
            items = ", ".join(map(self._expression, value))
        return f"[{items}]" if kind is list else f"({items},)" if value else "()"

    @contextlib.contextmanager
    def _making(self, value: Any) -> Iterator[None]:
        self._unfinished.add(id(value))
        try:
            yield
        finally:
            self._unfinished.discard(id(value))

    def _pickled(self, value: Any) -> str:
        if id(value) in self._unfinished:
            raise _CycleError("it is part of itself; define what it holds at the top level of the script")
        module, outside, buffer = self, [], _LimitedBuffer()

        class Writer(pickle.Pickler):
            def persistent_id(self, part: Any) -> int | None:
                is_secret = type(part) is str and part in module._secrets
                if (
                    is_secret
                    or type(part) in (set, frozenset)
                    or isinstance(part, ModuleType)
                    or _is_defined_here(part)
                ):
                    if part is value:
                        raise pickle.PicklingError("it is the script itself")
                    outside.append(module._expression(part))
                    return len(outside) - 1
                if isinstance(part, type | FunctionType):
                    module._reach(sys.modules.get(part.__module__))
                return None

            def reducer_override(self, part: Any) -> Any:
                torch = sys.modules.get("torch")
                if torch and type(part) is torch.Tensor and part.is_cpu:  # its own pickle holds an address
                    with contextlib.suppress(TypeError, RuntimeError):
                        return torch.as_tensor, (part.numpy(),)
                return NotImplemented

        try:
            with self._making(value):
                Writer(buffer, protocol=4).dump(value)
        except UnsendableError:
            raise
        except Exception as error:
            raise UnsendableError(f"it cannot be copied to a worker ({error}); {_MAKE_IT_THERE}") from None
        self._unpickles = True
        return f"_unpickle({', '.join([repr(base64.b64encode(buffer.getvalue()).decode()), *outside])})"

    def _define(self, value: Any) -> str:
        if id(value) in self._unfinished:
            raise _CycleError(f"{value.__name__} needs itself to be defined; define it at the top level of the script")
        if isinstance(value, type) and value.__bases__ == (tuple,) and not vars(value).get("__annotations__"):
            arguments = f"{value.__name__!r}, {value._fields}, defaults={self._expression(value.__new__.__defaults__)}"  # type: ignore[attr-defined]
            name = self._free(value.__name__, value)
            self._assign(name, value, f"{self._expression(collections.namedtuple)}({arguments})")
            return name
        with self._making(value):
            name, waiting = self._write_definition(value)
        self._remember(name, value)
        for key, needed in waiting.items():
            try:
                self._bind(key, needed)
            except _CycleError:
                self._later.append((key, needed))
        return name

    def _write_definition(self, value: Any) -> tuple[str, dict[str, Any]]:
        """Returns the name that it gets, and the globals that it reads once it is called."""
        if isinstance(value, type):
            (node, text), functions = _definitions.of_class(value), _definitions.methods_of(value)
            as_written, attributes = ast.dump(node), {}
            scope = functions[0].__globals__ if functions else vars(sys.modules[value.__module__])
            self._freeze_class(node, value, functions)
        else:
            function = _own_function(value)
            (node, text), functions, scope = _definitions.of_function(function), [function], function.__globals__
            as_written, attributes = ast.dump(node), self._undecorate(node, value, function)
            self._freeze_defaults(node, function)
        self._postponed_annotations |= any(
            it.__code__.co_flags & __future__.annotations.compiler_flag for it in functions
        )

        own_name = getattr(node, "name", "function")
        statement = ast.Return(node) if isinstance(node, ast.Lambda) else node
        cells, home = _cells_of(functions), sys.modules.get(scope.get("__name__", ""))
        local, waiting = [], {}
        for key, at_once in _definitions.names_in(ast.Expr(node) if isinstance(node, ast.Lambda) else node).items():
            if key in cells:
                if cells[key] is not value or key != own_name:
                    with _naming(key):
                        local.append(f"{key} = {self._shared(key, cells[key])}")
            elif key in scope and home and is_importable(home) and vars(home) is scope:
                self._reach(home)
                local.append(f"from {home.__name__} import {key}")
            elif key in scope and at_once and scope[key] is not value:
                self._bind(key, scope[key])
            elif key in scope:
                waiting[key] = scope[key]
        self._import_submodules(statement, scope | cells)

        name = self._free(getattr(value, "__name__", own_name), value, scope)
        if local or name != own_name or statement is not node:
            maker: Any = ast.parse("\n    ".join(["def _make():", *local, "pass"])).body[0]
            maker.body[-1:] = [statement] if statement is not node else [node, ast.Return(ast.Name(own_name))]
            text = f"{ast.unparse(maker)}\n\n\n{name} = _make()"
        elif not text or ast.dump(node) != as_written:
            text = ast.unparse(node)
        self._statements.append("\n".join([text, *(f"{name}.{key} = {it}" for key, it in attributes.items())]))
        return name, waiting

    def _shared(self, key: str, value: Any) -> str:
        """Returns a closure's value, by a name if another closure may change it too."""
        expression = self._expression(value)
        if expression.isidentifier() or isinstance(value, str | bytes | int | float | tuple):
            return expression
        self._assign(self._free(f"_{key}", value), value, expression)
        return self._names[id(value)]

    def _import_submodules(self, statement: ast.stmt, scope: dict[str, Any]) -> None:
        for first, _, rest in (dotted.partition(".") for dotted in _definitions.dotted_names(statement)):
            if isinstance(package := scope.get(first), ModuleType) and f"{package.__name__}.{rest}" in sys.modules:
                self._imports[f"__import__({f'{package.__name__}.{rest}'!r})"] = None

    def _undecorate(self, node: Any, value: Any, function: FunctionType) -> dict[str, str]:
        """Takes off the decorators whose work is sent by value, and returns the attributes to set."""
        scope, decorators = function.__globals__ | _cells_of([function]), getattr(node, "decorator_list", [])
        names = [name for each in decorators for name in _definitions.names_in(ast.Expr(each))]
        are_libraries = all(name in scope and not _is_defined_here(scope[name]) for name in names)
        if value is not function and not decorators:
            raise UnsendableError(f"{function.__name__} is wrapped by a call; wrap it with @ where it is defined")
        if value is not function or (decorators and are_libraries and scope.get(node.name, value) is value):
            own = {key: it for key, it in vars(value).items() if not key.startswith("_") and not callable(it)}
        else:
            node.decorator_list, own = [], dict(vars(value))
        if value.__name__ != function.__code__.co_name:
            own |= {"__name__": value.__name__, "__doc__": value.__doc__}
        return {key: self._expression(it) for key, it in own.items()}

    def _parsed(self, name: str, value: Any) -> ast.expr:
        with _naming(name):
            return ast.parse(self._expression(value), mode="eval").body

    def _freeze_defaults(self, node: Any, function: FunctionType) -> None:
        """A default has the value of when the function was defined, as in `lambda x, k=k: ...`."""
        arguments, keywords = node.args, function.__kwdefaults__ or {}
        arguments.defaults = [
            self._parsed(f"a default of {function.__name__}", it) for it in function.__defaults__ or ()
        ]
        arguments.kw_defaults = [
            self._parsed(it.arg, keywords[it.arg]) if it.arg in keywords else None for it in arguments.kwonlyargs
        ]

    def _freeze_class(self, node: ast.ClassDef, cls: type, methods: list[FunctionType]) -> None:
        """Gives a class's plain attributes their present values."""
        for member in node.body:
            match member:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                    for method in (it for it in methods if it.__code__.co_name == name):
                        if method.__code__.co_firstlineno == _definitions.first_line(member):
                            self._freeze_defaults(member, method)
                case (
                    ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr())
                ):
                    value = vars(cls).get(name, member)
                    is_field = isinstance(member, ast.AnnAssign) and isinstance(member.value, ast.Call)
                    if isinstance(cls, enum.EnumMeta) or is_field or value is member:
                        continue
                    if type(value) in (str, bytes, int, float, bool, type(None), list, tuple, dict, set):
                        member.value = self._parsed(f"{cls.__name__}.{name}", value)


def _own_function(value: Any) -> FunctionType:
    """Returns the outermost of the user's functions, inside any wrappers that a library has put around it."""

    def is_own(it: Any) -> bool:
        return isinstance(it, FunctionType) and not is_installed(it.__code__.co_filename)

    return inspect.unwrap(value, stop=is_own)


def _cells_of(functions: list[FunctionType]) -> dict[str, Any]:
    cells = {}
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                cells[name] = cell.cell_contents
    return cells


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UnsendableError as error:
        if not str(error).startswith("it "):
            raise
        raise type(error)(f"the code uses {name}, which {str(error)[3:]}") from None


class _LimitedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MAX_VALUE_BYTES:
            raise UnsendableError(f"it is over the limit of {_MAX_VALUE_BYTES >> 20} MiB; {_MAKE_IT_THERE}")
        return super().write(data)
