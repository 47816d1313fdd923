"""Writes a module that defines what a script or notebook has made, since a worker can import neither.

Functions and classes go as source, and all that they read by its present value.
"""

import __future__

import ast
import collections
import contextlib
import enum
import inspect
import sys
from types import FunctionType, ModuleType
from typing import Any

from .._pinning import is_installed
from . import _definitions
from ._definitions import UnsendableError
from ._values import CycleError, Values, is_defined_here, is_importable, naming


class Module(Values):
    def _define(self, value: Any) -> str:
        if id(value) in self._unfinished:
            raise CycleError(f"{value.__name__} needs itself to be defined; define it at the top level of the script")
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
            except CycleError:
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
        enclosed, imports, waiting = {}, [], {}
        for key, at_once in _definitions.names_in(ast.Expr(node) if isinstance(node, ast.Lambda) else node).items():
            if key in cells:
                if cells[key] is not value or key != own_name:
                    with naming(key):
                        enclosed[key] = self._shared(key, cells[key])
            elif key in scope and home and is_importable(home) and vars(home) is scope:
                self._reach(home)
                imports.append(f"from {home.__name__} import {key}")
            elif key in scope and at_once and scope[key] is not value:
                self._bind(key, scope[key])
            elif key in scope:
                waiting[key] = scope[key]
        self._import_submodules(statement, scope | cells)

        name = self._free(getattr(value, "__name__", own_name), value, scope)
        if enclosed or imports or name != own_name or statement is not node:
            maker: Any = ast.parse("\n    ".join([f"def _enclose({', '.join(enclosed)}):", *imports, "pass"])).body[0]
            maker.body[-1:] = [statement] if statement is not node else [node, ast.Return(ast.Name(own_name))]
            text = f"{ast.unparse(maker)}\n\n\n{name} = _enclose({', '.join(enclosed.values())})"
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
        are_libraries = all(name in scope and not is_defined_here(scope[name]) for name in names)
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
        with naming(name):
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
