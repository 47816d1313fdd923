"""Writes statements that give names the values which they have in this process. The same values give the same text."""

import abc
import base64
import builtins
import contextlib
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


def is_defined_here(value: Any) -> bool:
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


class CycleError(UnsendableError):
    """It needs something that is being written, and may be tried again after that."""


class Values(abc.ABC):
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
        scopes = (self._bound, scope or {}, vars(sys.modules["__main__"]), vars(builtins))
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
            with naming(name):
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
        # A pickle of the same may be smaller, and is held to the limit.
        if (literal := self._literal(value)) is not None and len(literal) <= _MAX_VALUE_BYTES:
            return literal
        if isinstance(value, ModuleType) and is_importable(value):
            return self._module(value)
        if home := home_of(value):
            return f"{self._module(home[0])}.{home[1]}"
        if is_defined_here(value):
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
        if kind not in (list, tuple, dict) or id(value) in self._unfinished or len(value) > _MAX_LITERAL_ITEMS:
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
            raise CycleError("it is part of itself; define what it holds at the top level of the script")
        module, outside, buffer = self, [], _LimitedBuffer()

        class Writer(pickle.Pickler):
            def persistent_id(self, part: Any) -> int | None:
                is_secret = type(part) is str and part in module._secrets
                if is_secret or type(part) in (set, frozenset) or isinstance(part, ModuleType) or is_defined_here(part):
                    if part is value:
                        raise pickle.PicklingError("it is the script itself, or too large")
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

    @abc.abstractmethod
    def _define(self, value: Any) -> str:
        """Writes a function or class that nothing can import, and returns its name."""


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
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
