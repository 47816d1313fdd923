"""Spreads each update's work evenly over all of a trainer's ranks, whichever replica was given the rows."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch

import callboard

from ..._mini_batches import StepRow, gather_rows, updates
from .._settings import Batching
from ._passes import Planner, Row, Size


class Example(NamedTuple):
    """One of the call's rows, or a piece of one, with all that its loss needs."""

    rows: tuple[Row, ...]
    columns: dict[str, Any]
    """Arrays, such as of a value for each position that is read."""
    loss_tokens: int
    teaches: bool = True
    """False if its gradient is 0, whatever the model gives."""


class Update(NamedTuple):
    passes: list[tuple[list[Example], bool]]
    """This rank's, each with whether it counts, or only keeps the rank in step with the others."""
    rows: int
    loss_rows: int
    """Leaves out those in which no token counts."""
    loss_tokens: int
    computed_tokens: int
    """Those of loss_tokens that some rank computes."""


def plan(examples: Sequence[Example], args: Batching, packs: bool, owners: Sequence[int] | None = None) -> list[Update]:
    """It is a collective call. Every rank works out all ranks' passes, and so knows which rows to send to whom."""
    process = callboard.current_process()
    sizes = [(each.loss_tokens, each.teaches, *Size.of(*each.rows)) for each in examples]
    rows = gather_rows(*np.array(sizes, np.uint64).reshape(-1, 2 + len(Size._fields)).T, owners=owners)
    starts = [place for place, row in enumerate(rows) if not row.piece]
    places = {id(rows[start]): range(start, end) for start, end in itertools.pairwise([*starts, len(rows)])}
    tokens, planner = [row.sizes[0] for row in rows], Planner([Size(*row.sizes[2:]) for row in rows], packs)
    needs: list[set[int]] = [set() for _ in range(process.world_size)]
    planned = []
    for _, members in updates([rows[start] for start in starts], args.epochs, args.mini_batch_rows):
        counted = [place for row in members for place in places[id(row)] if tokens[place]]
        if not counted:
            continue
        shortest = min(counted, key=lambda place: planner.sizes[place].longest)
        # With nothing to learn, the optimizer still takes its step, for which it needs gradients of 0.
        computed = [place for place in counted if rows[place].sizes[1]] or [shortest]
        shares = planner.shares(computed, process.world_size)
        passes = [planner.passes(share, args.micro_batch_tokens, args.micro_batch_rows) for share in shares]
        most = max(map(len, passes))
        for rank, share in enumerate(shares):
            needs[rank].update(share, [shortest] if len(passes[rank]) < most else [])
        ours = [([shortest], False)] * (most - len(passes[process.rank])) + [(it, True) for it in passes[process.rank]]
        sums = (sum(tokens[place] for place in chosen) for chosen in (counted, computed))
        planned.append((ours, (len(members), len(counted), *sums)))

    held = _exchange(examples, rows, needs)
    return [
        Update([([held[place] for place in chosen], counts) for chosen, counts in ours], *totals)
        for ours, totals in planned
    ]


def _exchange(examples: Sequence[Example], rows: list[StepRow], needs: list[set[int]]) -> dict[int, Example]:
    """Returns our examples and those that we need, by their place in the step."""
    process = callboard.current_process()
    replica, ranks = process.rank // process.ranks_per_replica, process.ranks_per_replica
    held = {place: examples[row.positions[replica]] for place, row in enumerate(rows) if replica in row.positions}
    if process.world_size == ranks:
        return held

    def parcel(rank: int) -> bytes:
        lacking = (place for place in needs[rank] if rank // ranks not in rows[place].positions)
        ours = rank % ranks == process.rank_in_replica
        return _encode({place: held[place] for place in lacking if ours and min(rows[place].positions) == replica})

    parcels = list(map(parcel, range(process.world_size)))
    sent, expected = torch.tensor(list(map(len, parcels))), torch.empty(len(parcels), dtype=torch.int64)
    torch.distributed.all_to_all_single(expected, sent)
    received = torch.empty(int(expected.sum()), dtype=torch.uint8)
    outgoing = torch.from_numpy(np.frombuffer(bytearray().join(parcels), np.uint8))
    torch.distributed.all_to_all_single(received, outgoing, expected.tolist(), sent.tolist())
    for each in received.split(expected.tolist()):
        held |= _decode(each.numpy().tobytes(), rows)
    return held


def _encode(examples: dict[int, Example]) -> bytes:
    arrays: dict[str, Any] = {}
    for place, example in examples.items():
        for part, values in [*enumerate(row._asdict() for row in example.rows), ("columns", example.columns)]:
            arrays |= {f"{place} {part} {name}": np.array(it) for name, it in values.items() if it is not None}
    return safetensors.numpy.save(arrays)


def _decode(parcel: bytes, rows: list[StepRow]) -> dict[int, Example]:
    parts: dict[int, dict[str, dict[str, Any]]] = {}
    for key, array in safetensors.numpy.load(parcel).items():
        number, part, name = key.split(" ", 2)
        parts.setdefault(int(number), {}).setdefault(part, {})[name] = array if array.ndim else array.item()
    examples = {}
    for place, own in parts.items():
        columns = own.pop("columns", {})
        examples[place] = Example(tuple(Row(**own[str(i)]) for i in range(len(own))), columns, rows[place].sizes[0])
    return examples
