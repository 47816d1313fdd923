"""Finds where a live function or class was defined, and which global names a definition reads."""

import ast
import copy
import dis
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .. import _script

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class UnsendableError(Exception):
    """Its text is a problem and, after a semicolon, the fix."""


class Definition(NamedTuple):
    node: Any
    """A copy, for the caller to change."""
    text: str
    """With its comments. Empty unless it stands at the top level."""


@functools.lru_cache(maxsize=32)
def _nodes(text: str) -> list[ast.AST]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Function | ast.ClassDef)]
    except SyntaxError:
        return []


def _text_of(path: str) -> str:
    return _script.TEXT if path == _script.PATH else "".join(linecache.getlines(path))


def first_line(node: Any) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _only(found: list[Any], text: str, name: str) -> Definition:
    if len(found) != 1:
        raise UnsendableError(
            f"the source of {name} cannot be found; define it once, with def or class, in a file or a notebook's cell"
        )
    node, lines = found[0], text.split("\n")
    is_top = node.col_offset == 0 and not isinstance(node, ast.Lambda)
    return Definition(copy.deepcopy(node), "\n".join(lines[first_line(node) - 1 : node.end_lineno]) if is_top else "")


def of_function(function: FunctionType) -> Definition:
    code = function.__code__
    text = _text_of(code.co_filename)
    found: list[Any] = [
        node
        for node in _nodes(text)
        if isinstance(node, Function) and first_line(node) == code.co_firstlineno
        if getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(found) > 1 and hasattr(code, "co_positions"):  # lambdas on one line: the innermost around all of its code
        starts = [(line, start) for line, _, start, end in code.co_positions() if end]
        found = [node for node in found if starts and all(_holds(node.body, start) for start in starts)][-1:]
    return _only(found, text, function.__qualname__)


def _holds(node: Any, position: tuple[Any, Any]) -> bool:
    return (node.lineno, node.col_offset) <= position < (node.end_lineno, node.end_col_offset)


def methods_of(cls: type) -> list[FunctionType]:
    """Returns the functions that a class's own body defines."""
    members = (getattr(it, "fget", None) or getattr(it, "func", it) for it in vars(cls).values())
    functions = (inspect.unwrap(it) for it in members if inspect.isroutine(it))
    return [
        it
        for it in functions
        if isinstance(it, FunctionType) and it.__module__ == cls.__module__
        if it.__qualname__ == f"{cls.__qualname__}.{it.__code__.co_name}" and _text_of(it.__code__.co_filename)
    ]


def of_class(cls: type) -> Definition:
    def named(text: str) -> list[Any]:
        return [node for node in _nodes(text) if isinstance(node, ast.ClassDef) and node.name == cls.__name__]

    for code in (method.__code__ for method in methods_of(cls)):
        text = _text_of(code.co_filename)
        if found := [node for node in named(text) if node.lineno <= code.co_firstlineno <= node.end_lineno]:
            return _only(found, text, cls.__qualname__)
    # Without methods it has no file of its own. IPython keeps the cells that have run in _ih.
    scope = vars(sys.modules[cls.__module__])
    texts = [*reversed(scope.get("_ih", ())), _text_of(scope.get("__file__") or "")]
    text = next((text for text in texts if named(text)), "")
    line = vars(cls).get("__firstlineno__")
    return _only([node for node in named(text) if line in (None, first_line(node))], text, cls.__qualname__)


def names_in(statement: ast.stmt) -> dict[str, bool]:
    """Returns the outer names that a statement reads, and for each whether it does so at once, and not when called."""
    names: dict[str, bool] = {}
    for name, at_once in _reads(compile(ast.unparse(statement), "", "exec", dont_inherit=True), True):
        names[name] = names.get(name, False) or at_once
    for node in ast.walk(statement):
        for annotation in filter(None, (getattr(node, "annotation", None), getattr(node, "returns", None))):
            for name in re.findall(r"(?<![\w.])[^\W\d]\w*", ast.unparse(annotation)):  # quoted ones too
                names.setdefault(name, False)
    return {name: at_once for name, at_once in names.items() if name == "__file__" or not name.startswith("__")}


def _reads(code: CodeType, at_once: bool) -> Iterator[tuple[str, bool]]:
    own = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME":
            own.add(instruction.argval)
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval not in own:
            yield instruction.argval, at_once
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            runs_now = not inner.co_flags & inspect.CO_NEWLOCALS or inner.co_name.endswith(("comp>", "expr>"))
            yield from _reads(inner, at_once and runs_now)


def dotted_names(statement: ast.stmt) -> list[str]:
    """Returns each a.b.c in a statement, and its beginnings."""
    texts = (ast.unparse(node) for node in ast.walk(statement) if isinstance(node, ast.Attribute))
    return [text for text in texts if re.fullmatch(r"[\w.]+", text)]
