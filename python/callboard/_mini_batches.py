"""Cuts a step's rows into updates, as Go's SDK does."""

import bisect
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ._collective import all_gather
from ._context import current
from ._errors import InvalidError
from ._random import MINI_BATCH_STREAM, mix

_NO_PLACE = 1 << 32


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


class StepRow(NamedTuple):
    """A row of any replica."""

    id: int
    group: int
    sizes: list[int]
    positions: dict[int, int]
    """Where it is in the input of each replica that has it."""
    piece: int = 0
    """Above 0 for a further piece of the row before it."""


def mini_batches(
    tokens: Sequence[int],
    loss_tokens: Sequence[int] | None = None,
    *,
    epochs: int = 1,
    mini_batch_rows: int = 0,
    micro_batch_rows: int = 0,
    micro_batch_tokens: int = 0,
    by_rank: bool = False,
) -> list[MiniBatch]:
    """Cuts the call's rows into mini-batches and micro-batches. It is a collective call.

    tokens is each row's length, and loss_tokens how much of it the loss averages over (by default all).
    A size of 0 means no cut. A mini-batch has whole groups, which follow from the seed and the step's rows, not from
    the number of replicas, and are the same as in Go. With by_rank, the ranks of a replica get different rows.
    """
    call = current()
    loss_tokens = tokens if loss_tokens is None else loss_tokens
    if not len(tokens) == len(loss_tokens) == len(call.row_ids):
        raise ValueError(
            f"mini_batches was given {len(tokens)} and {len(loss_tokens)} sizes for {len(call.row_ids)} rows"
        )
    if min(epochs, mini_batch_rows, micro_batch_rows, micro_batch_tokens) < 0:
        raise InvalidError("epochs and the sizes of mini-batches and micro-batches cannot be negative")
    identity = call._worker.identity
    takers = identity.ranks_per_replica if by_rank else 1
    us = identity.rank // identity.ranks_per_replica, identity.rank_in_replica % takers
    batches = []
    for epoch, rows in updates(gather_rows(tokens, loss_tokens), epochs, mini_batch_rows):
        packed = {
            taker: _pack(share, taker[0], micro_batch_rows, micro_batch_tokens)
            for taker, share in _deal(rows, takers).items()
        }
        micro = packed.get(us, [])
        micro += [MicroBatch([0], filler=True) for _ in range(max(map(len, packed.values())) - len(micro))]
        counted = [row.sizes[1] for row in rows if row.sizes[1]]
        batches.append(MiniBatch(epoch, len(rows), sum(counted), micro, len(counted)))
    return batches


def gather_rows(*sizes: Sequence[int], owners: Sequence[int] | None = None) -> list[StepRow]:
    """Returns the rows of all replicas, in the step's order. Without one, as from a driver, they go by id.

    With owners, the sizes are of pieces of rows, and it has each one's row, in ascending order.
    """
    call = current()
    identity = call._worker.identity
    places = call._invocation.places[:] or [_NO_PLACE] * len(call.row_ids)
    of_row = np.arange(len(places)) if owners is None else np.array(owners, np.int64)
    names = [np.array(each, np.uint64)[of_row] for each in (places, call.row_ids, call.group_ids)]
    pieces = np.arange(len(of_row)) - np.searchsorted(of_row, of_row)
    ours = np.stack([np.array(each, np.uint64) for each in (*names, pieces, *sizes)], 1)
    rows: dict[tuple[int, ...], StepRow] = {}
    for rank, part in enumerate(all_gather(b"" if identity.rank_in_replica or call.filler else ours.tobytes())):
        theirs = np.frombuffer(part, np.uint64).reshape(-1, ours.shape[1]).tolist()
        for position, (place, row_id, group, piece, *numbers) in enumerate(theirs):
            key = (place, row_id, len(rows) if place == _NO_PLACE else piece)
            row = rows.setdefault(key, StepRow(row_id, group, numbers, {}, piece))
            row.positions[rank // identity.ranks_per_replica] = position
    return [rows[key] for key in sorted(rows)]


def updates(rows: list[StepRow], epochs: int, most_rows: int) -> Iterator[tuple[int, list[StepRow]]]:
    """Yields each update's epoch and rows. Only a group of more than most_rows is cut."""
    most_rows = most_rows or len(rows)
    groups: dict[int, list[StepRow]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    pieces = [
        group[part[0] : part[-1] + 1]
        for group in groups.values()
        for part in np.array_split(range(len(group)), -(-len(group) // most_rows))
    ]
    if not pieces:
        return
    counts = range(-(-len(rows) // most_rows), len(pieces) + 1)
    count = counts[bisect.bisect_left(counts, True, key=lambda n: max(map(len, _spread(pieces, n, 0))) <= most_rows)]
    for epoch in range(max(epochs, 1)):
        for members in _spread(pieces, count, mix(current()._invocation.seed, MINI_BATCH_STREAM, epoch)):
            yield epoch, members


def _spread(pieces: list[list[StepRow]], count: int, seed: int) -> list[list[StepRow]]:
    """Gives one of every `count` neighbours to each update, so each draws evenly on replicas that hold runs of rows."""
    members: list[list[StepRow]] = [[] for _ in range(count)]
    for start in range(0, len(pieces), count):
        neighbours = sorted(pieces[start : start + count], key=lambda piece: (-len(piece), mix(seed, piece[0].id)))
        for smallest, piece in zip(sorted(members, key=len), neighbours, strict=False):
            smallest += piece
    return members


def _deal(rows: list[StepRow], takers: int) -> dict[tuple[int, int], list[StepRow]]:
    """Gives each row, longest first, to the replica and rank with the least work among those that have it."""
    shares: dict[tuple[int, int], list[StepRow]] = {}
    work: dict[tuple[int, int], int] = {}
    for row in sorted(rows, key=lambda row: -row.sizes[0]):
        holders = ((replica, rank) for replica in row.positions for rank in range(takers))
        taker = min(holders, key=lambda holder: work.get(holder, 0))
        shares.setdefault(taker, []).append(row)
        work[taker] = work.get(taker, 0) + max(row.sizes[0], 1)
    return shares


def _pack(rows: list[StepRow], replica: int, most_rows: int, most_tokens: int) -> list[MicroBatch]:
    """The rows come longest first, so the first of each micro-batch says what the others are padded to."""
    micro: list[MicroBatch] = []
    width = 0
    for row in rows:
        if not micro or len(micro[-1].rows) == most_rows or 0 < most_tokens < width * (len(micro[-1].rows) + 1):
            micro.append(MicroBatch([]))
            width = row.sizes[0]
        micro[-1].rows.append(row.positions[replica])
    return micro
