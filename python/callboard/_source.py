"""Reads from a reward function's source what its signature cannot tell."""

import ast
import functools
import inspect
import os
import tokenize
from collections.abc import Callable, Iterator
from typing import Any

from ._pinning import is_installed

SCORE_KEYS = ("score", "reward")
_MAX_FUNCTIONS = 64
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Source:
    """The names that a function, and the helpers beside it, spell out. Those that it computes are not found."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.reads: set[str] = set()
        """What it looks up in its **kwargs."""
        self.keys: set[str] = set()
        """What it returns beside a score, or gives to log_extra."""
        self.forgets_return = False
        """Whether it has no return with a value."""
        self.returns_nothing = False
        """Whether its own body, whatever it defines or is wrapped in, can only return None."""
        for place, tree in enumerate(_trees(function)):
            nodes = list(ast.walk(tree))
            if place == 0:
                own = next((it for it in nodes if isinstance(it, _FUNCTIONS)), None)
                self.returns_nothing = own is not None and not isinstance(own, ast.Lambda) and not _returns_value(own)
            if place == 0 and not hasattr(function, "__wrapped__"):
                self.forgets_return = not any(
                    isinstance(node, ast.Lambda) or (isinstance(node, ast.Return) and node.value) for node in nodes
                )
            others = {node.kwarg.arg for node in nodes if isinstance(node, ast.arguments) and node.kwarg}
            results = {name for node in nodes for name in _given_a_score(node)}
            for node in nodes:
                self.reads.update(_texts(_looked_up(node, others)))
                self.keys.update(_texts(_returned(node, results)))
        self.keys.difference_update(SCORE_KEYS)


def _returns_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):
        return node.value is not None and ast.unparse(node.value) != "None"
    return any(_returns_value(child) for child in ast.iter_child_nodes(node) if not isinstance(child, _FUNCTIONS))


def _texts(nodes: list[Any]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _looked_up(node: ast.AST, mappings: set[str]) -> list[Any]:
    match node:
        case (
            ast.Subscript(value=ast.Name(id=name), slice=key)
            | ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="get" | "pop"), args=[key, *_])
        ) if name in mappings:
            return [key]
    return []


def _given_a_score(node: ast.AST) -> list[str]:
    """Returns the variable that a statement makes a dict with a score."""
    match node:
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=value) | ast.AnnAssign(target=ast.Name(id=name), value=value)
        ):
            return [name] if _keys_with_score(value) else []
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=key)) if key in SCORE_KEYS:
            return [name]
    return []


def _returned(node: ast.AST, results: set[str]) -> list[Any]:
    match node:
        case ast.Subscript(value=ast.Name(id=name), slice=key, ctx=ast.Store()) if name in results:
            return [key]
        case ast.Call(func=called, args=[key, *_]) if "log_extra" in ast.unparse(called):
            return [key]
    return _keys_with_score(node)


def _keys_with_score(node: ast.AST | None) -> list[Any]:
    keys: list[Any] = []
    match node:
        case ast.Dict():
            keys = node.keys
        case ast.Call(func=ast.Name(id="dict")):
            keys = [ast.Constant(keyword.arg) for keyword in node.keywords]
    return keys if set(SCORE_KEYS).intersection(_texts(keys)) else []


def _trees(target: Any) -> Iterator[ast.AST]:
    """Yields the source of a callable, and of the functions in or below its folder that it names."""
    while isinstance(target, functools.partial):
        target = target.func
    if not inspect.isroutine(target := inspect.unwrap(target)):
        target = target.__call__
    owner, first = getattr(target, "__self__", None), inspect.unwrap(getattr(target, "__func__", target))
    found = [first] if inspect.isfunction(first) else []
    for function in found:
        try:
            text = inspect.getsource(function)
            tree = ast.parse(f"if True:\n{text}" if text[0].isspace() else text)
        except (OSError, SyntaxError, tokenize.TokenError):  # it has no file, or is a lambda in a longer expression
            continue
        yield tree
        for helper in _named(tree, function.__globals__ | {"self": owner}):
            file, own = helper.__code__.co_filename, first.__code__.co_filename  # a notebook's cell has no folder
            is_near = file.startswith(os.path.dirname(own)) and is_installed(file) == is_installed(own)
            if is_near and helper not in found and len(found) < _MAX_FUNCTIONS:
                found.append(helper)


def _named(tree: ast.AST, scope: dict[str, Any]) -> Iterator[Any]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr=member):
                value = inspect.getattr_static(scope.get(name), member, None)
            case ast.Name(id=name):
                value = scope.get(name)
            case _:
                continue
        if inspect.isfunction(value) and inspect.isfunction(value := inspect.unwrap(value)):
            yield value
