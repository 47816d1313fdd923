"""Reads type annotations, and says which type of column each stands for."""

import collections.abc
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._elements import name_of
from ._frames import BYTES, DENSE, JSON, RAGGED, STRING

# The forms in which a method gets numbers.
NUMPY, TORCH, PYTHON = "numpy", "torch", "python"

_SCALARS = {bool: "BOOL", int: "I64", float: "F64"}
_SEQUENCES = (list, collections.abc.Sequence, collections.abc.Iterable)


class ColumnType(NamedTuple):
    """What an annotation says of a column. An empty kind or dtype is known only at run time."""

    kind: str = ""
    dtype: str = ""
    any_shape: bool = False
    form: str = NUMPY

    def describe(self, name: str, optional: bool = False) -> dict[str, Any]:
        fields = {"kind": self.kind, "dtype": self.dtype, "any_shape": self.any_shape, "optional": optional}
        return {"name": name} | {key: value for key, value in fields.items() if value}


def signature_of(target: Callable[..., Any]) -> inspect.Signature:
    """Returns the signature with its annotations evaluated. One that is missing or cannot be evaluated is Any."""
    signature = inspect.signature(target)
    function = inspect.unwrap(target.__init__ if isinstance(target, type) else target)  # type: ignore[misc]
    # A dataclass's fields may come from the modules of its bases.
    owners = [*reversed(target.__mro__), function] if isinstance(target, type) else [function]
    scope: dict[str, Any] = {}
    for owner in owners:
        scope |= getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})
    parameters = [p.replace(annotation=evaluate(p.annotation, scope)) for p in signature.parameters.values()]
    return signature.replace(parameters=parameters, return_annotation=evaluate(signature.return_annotation, scope))


def evaluate(annotation: Any, scope: dict[str, Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    try:
        return typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), scope)["it"]
    except (NameError, AttributeError, TypeError):
        return Any


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """Returns the members of a union, or else the annotation alone."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def without_none(annotation: Any) -> Any:
    rest = [member for member in alternatives(annotation) if member is not type(None)]
    return rest[0] if len(rest) == 1 else annotation


def item_of(annotation: Any) -> Any:
    """Returns T for list[T], and None for what is no list."""
    if (typing.get_origin(annotation) or annotation) in _SEQUENCES:
        return (typing.get_args(annotation) or (Any,))[0]
    return None


def holds_rows(annotation: Any) -> bool:
    """Reports whether the annotation is a list, an array or a tensor."""
    annotation = without_none(annotation)
    return item_of(annotation) is not None or _array_type(annotation, DENSE) is not None


def column_type(annotation: Any) -> ColumnType:
    """Returns the type of the column that is annotated as a whole."""
    annotation = without_none(annotation)
    if annotation is Any:
        return ColumnType()
    if (item := item_of(annotation)) is not None:
        return row_type(item)
    if array := _array_type(annotation, DENSE):
        return array
    shown = inspect.formatannotation(annotation)
    raise TypeError(f"a column has a value for each row, so write list[{shown}] or an array, not {shown}")


def row_type(annotation: Any) -> ColumnType:
    """Returns the type of the column whose rows are each annotated so."""
    if annotation is Any or len(alternatives(annotation)) > 1:
        return ColumnType(form=PYTHON)
    if annotation in (str, bytes):
        return ColumnType(STRING if annotation is str else BYTES)
    if annotation in _SCALARS:
        return ColumnType(DENSE, _SCALARS[annotation], form=PYTHON)
    item = item_of(annotation)
    if item is Any:
        return ColumnType(form=PYTHON)
    if item in _SCALARS:
        return ColumnType(RAGGED, _SCALARS[item], form=PYTHON)
    return _array_type(annotation, RAGGED) or ColumnType(JSON)


def _array_type(annotation: Any, kind: str) -> ColumnType | None:
    torch = sys.modules.get("torch")
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if torch is not None and isinstance(origin, type) and issubclass(origin, torch.Tensor):
        return ColumnType(kind, any_shape=True, form=TORCH)
    if origin is np.ndarray:
        arguments = typing.get_args(arguments[1]) if len(arguments) == 2 else ()
    elif getattr(origin, "__name__", "") != "NDArray":  # an alias of its own in newer NumPy
        return None
    concrete = arguments and arguments[0] in np.sctypeDict.values()
    return ColumnType(kind, name_of(arguments[0]) if concrete else "", any_shape=True)
