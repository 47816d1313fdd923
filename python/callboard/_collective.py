"""Collective operations over the workers' data plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._actor_pb2 import Ask, Contribution
from ._context import current
from ._elements import Array, name_of

_EXCHANGE_BYTES = 4 << 20


def all_reduce(values: Any) -> Array:
    """Returns the sum over the group's ranks of float32, float64 or int64 numbers, added in rank order.

    Every rank must make the same collective calls in the same order. If one is lost, the others get an error.
    """
    total = np.array(values, order="C")
    dtype = name_of(total.dtype)
    if dtype not in ("F32", "F64", "I64"):
        raise TypeError(f"all_reduce cannot sum {total.dtype}; convert it to float32, float64 or int64")
    if current()._worker.identity.world_size > 1:
        flat, length = total.reshape(-1), _EXCHANGE_BYTES // total.itemsize
        for start in range(0, len(flat), length):
            piece = flat[start : start + length]
            piece[:] = np.frombuffer(_exchange(dtype, piece.tobytes())[0], total.dtype)
    return total


def barrier() -> None:
    """Returns once every rank of the group has reached it."""
    all_gather(b"")


def all_gather(data: bytes) -> Sequence[bytes]:
    return _exchange("", data) if current()._worker.identity.world_size > 1 else [data]


def _exchange(sum_dtype: str, data: bytes) -> Sequence[bytes]:
    call = current()
    contribution = Contribution(sequence=next(call._exchanges), sum_dtype=sum_dtype, data=data)
    return call._worker.ask(Ask(invocation=call._id, exchange=contribution)).exchanged
