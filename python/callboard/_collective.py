"""Collective operations over the workers' data plane, and the mini-batches that rest on them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._actor_pb2 import Ask, Contribution
from ._context import current
from ._elements import Array, name_of
from ._errors import InvalidError
from ._random import MINI_BATCH_STREAM, mix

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
    _all_gather(b"")


def _all_gather(data: bytes) -> Sequence[bytes]:
    return _exchange("", data) if current()._worker.identity.world_size > 1 else [data]


def _exchange(sum_dtype: str, data: bytes) -> Sequence[bytes]:
    call = current()
    contribution = Contribution(sequence=next(call._exchanges), sum_dtype=sum_dtype, data=data)
    return call._worker.ask(Ask(invocation=call._id, exchange=contribution)).exchanged


@dataclasses.dataclass
class MicroBatch:
    """The rows of one forward and backward pass."""

    rows: list[int]
    """Positions in the call's input."""
    filler: bool = False
    """The rows only keep this rank in step with the others, and must add nothing to the loss or the metrics."""


@dataclasses.dataclass
class MiniBatch:
    """The rows of one update. Divide a loss by its totals, and the ranks' gradients sum to those of one replica."""

    epoch: int
    rows: int
    """The total over all replicas, as is loss_tokens."""
    loss_tokens: int
    micro: list[MicroBatch]
    """This rank's share, in as many pieces as every other rank's."""
    loss_rows: int = 0
    """Leaves out the rows that have no loss tokens."""


class _Row(NamedTuple):
    id: int
    tokens: int
    loss_tokens: int
    replica: int
    position: int


def mini_batches(
    tokens: Sequence[int],
    loss_tokens: Sequence[int] | None = None,
    *,
    epochs: int = 1,
    mini_batch_rows: int = 0,
    micro_batch_rows: int = 0,
    micro_batch_tokens: int = 0,
) -> list[MiniBatch]:
    """Cuts the call's rows into mini-batches and micro-batches. It is a collective call.

    tokens is each row's length, and loss_tokens how much of it the loss averages over (by default all).
    A size of 0 means no cut. Which rows share a mini-batch follows from the seed and their ids, not from
    the number of replicas, and is the same as in Go.
    """
    call = current()
    loss_tokens = tokens if loss_tokens is None else loss_tokens
    if not len(tokens) == len(loss_tokens) == len(call.row_ids):
        raise ValueError(
            f"mini_batches was given {len(tokens)} and {len(loss_tokens)} sizes for {len(call.row_ids)} rows"
        )
    if min(epochs, mini_batch_rows, micro_batch_rows, micro_batch_tokens) < 0:
        raise InvalidError("epochs and the sizes of mini-batches and micro-batches cannot be negative")
    rows = _gather_rows(tokens, loss_tokens)
    if not rows:
        return []
    identity = call._worker.identity
    replica = identity.rank // identity.ranks_per_replica
    parts = np.array_split(np.arange(len(rows)), -(-len(rows) // (mini_batch_rows or len(rows))))
    batches = []
    for epoch in range(max(epochs, 1)):
        root = mix(call._invocation.seed, MINI_BATCH_STREAM, epoch)
        rows.sort(key=lambda row: mix(root, row.id))
        for part in parts:
            members = rows[part[0] : part[-1] + 1]
            micro = _pack(members, replica, micro_batch_rows, micro_batch_tokens)
            counted = [row.loss_tokens for row in members if row.loss_tokens]
            batches.append(MiniBatch(epoch, len(members), sum(counted), micro, len(counted)))
    return batches


def _gather_rows(tokens: Sequence[int], loss_tokens: Sequence[int]) -> list[_Row]:
    call = current()
    identity, ours = call._worker.identity, b""
    if identity.rank_in_replica == 0 and not call.filler:
        ours = np.stack([call.row_ids, np.array(tokens, np.uint64), np.array(loss_tokens, np.uint64)], 1).tobytes()
    return [
        _Row(row[0], row[1], row[2], rank // identity.ranks_per_replica, position)
        for rank, part in enumerate(_all_gather(ours))
        for position, row in enumerate(np.frombuffer(part, np.uint64).reshape(-1, 3).tolist())
    ]


def _pack(rows: list[_Row], replica: int, most_rows: int, most_tokens: int) -> list[MicroBatch]:
    """Packs every replica's rows, to learn how many micro-batches the busiest has."""
    packed: dict[int, list[MicroBatch]] = {}
    tokens: dict[int, int] = {}
    for row in rows:
        micro = packed.setdefault(row.replica, [])
        if not micro or len(micro[-1].rows) == most_rows or 0 < most_tokens < tokens[row.replica] + row.tokens:
            micro.append(MicroBatch([]))
            tokens[row.replica] = 0
        micro[-1].rows.append(row.position)
        tokens[row.replica] += row.tokens
    ours = packed.get(replica, [])
    return ours + [MicroBatch([0], filler=True) for _ in range(max(map(len, packed.values())) - len(ours))]
