"""A call's metrics. The worker reduces them; this only lists what was observed."""

import math
import numbers
import threading
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat

import numpy as np

from ._elements import is_array
from ._frames import compact_json

_MAX_NESTING = 32
# Keeps a value beside its weight when a method's threads record at once.
_pairing = threading.Lock()


class Metrics:
    """Metrics that merge over a model's replicas, and are reported as MODEL/NAME.

    The method that records a name declares its reducer. A value may be a number or a tensor of one element.
    """

    def __init__(self) -> None:
        self._observed: dict[str, tuple[str, list[float], list[float]]] = {}
        self._paths: dict[str, str] = {}

    def mean(self, name: str, value: SupportsFloat, weight: SupportsFloat = 1) -> None:
        """Adds to a weighted mean. The weight is usually the rows or tokens behind the value."""
        if not 0 <= float(weight) < math.inf:
            raise ValueError(f"metric {name!r}: the weight {weight} must be finite and not negative")
        self._observe(name, "mean", value, float(weight))

    def sum(self, name: str, value: SupportsFloat) -> None:
        """Adds to a total."""
        self._observe(name, "sum", value)

    def min(self, name: str, value: SupportsFloat) -> None:
        """Keeps the smallest value."""
        self._observe(name, "min", value)

    def max(self, name: str, value: SupportsFloat) -> None:
        """Keeps the largest value."""
        self._observe(name, "max", value)

    def last(self, name: str, value: SupportsFloat) -> None:
        """Keeps the latest value."""
        self._observe(name, "last", value)

    def std(self, name: str, value: SupportsFloat) -> None:
        """Adds to a population standard deviation."""
        self._observe(name, "std", value)

    def quantiles(self, name: str, value: SupportsFloat) -> None:
        """Adds to a distribution that is reported as name/p50, name/p90 and name/p99."""
        self._observe(name, "quantiles", value)

    def norm(self, name: str, value: SupportsFloat) -> None:
        """Adds the L2 norm of one part of a whole, so 3 and 4 give 5. Record each part on one replica only."""
        self._observe(name, "norm", value)

    def record(self, name: str, nested: Any) -> None:
        """Flattens lists and mappings into means named name_0 and name_key. None is skipped."""
        for flat, path, value in list(_leaves(name, name, nested, 0)):
            if (earlier := self._paths.setdefault(flat, path)) != path:
                raise ValueError(f"metrics {earlier} and {path} both flatten to {flat!r}; rename one")
            self.mean(flat, value)

    def _observe(self, name: str, reducer: str, value: SupportsFloat, weight: float = 1) -> None:
        number = float(value.item() if is_array(value) else value)  # type: ignore[attr-defined]
        declared, values, weights = self._observed.setdefault(name, (reducer, [], []))
        if declared != reducer:
            raise ValueError(f"metric {name!r} is recorded both as {declared} and as {reducer}; give each its own name")
        with _pairing:
            values.append(number)
            weights.append(weight)

    def _encode(self) -> bytes:
        metrics: dict[str, Any] = {}
        for name, (reducer, values, weights) in self._observed.items():
            metrics[name] = {"reducer": reducer, "values": [v if math.isfinite(v) else str(v) for v in values]}
            if reducer == "mean":
                metrics[name]["weights"] = weights
        return compact_json({"version": 1, "metrics": metrics}).encode()


def _leaves(name: str, path: str, value: Any, depth: int) -> Iterator[tuple[str, str, Any]]:
    if depth > _MAX_NESTING:
        raise ValueError(f"metric {path[:64]} is nested beyond the limit of {_MAX_NESTING} levels")
    if is_array(value) or isinstance(value, np.generic):
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}_{key}", f"{path}[{key!r}]", item, depth + 1)
    elif isinstance(value, numbers.Real):
        yield name, path, value
    elif value is not None:
        raise TypeError(f"metric {path} is a {type(value).__name__}; want numbers, or lists or mappings of them")
