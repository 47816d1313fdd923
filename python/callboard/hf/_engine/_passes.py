"""Which rows share a pass, and which rank makes it. It follows from their sizes alone."""

import bisect
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

# A pass of its own costs about as much as this many tokens of padding.
_FREE_PADDING = 64


class Row(NamedTuple):
    """A model's input."""

    tokens: Any
    shared: int
    """How many of the first tokens other rows may have too."""
    read: Any
    """The positions whose outputs are wanted."""
    targets: Any = None
    """The token that follows each of those."""

    @property
    def prefix(self) -> bytes:
        return self.tokens[: self.shared].tobytes()


class Size(NamedTuple):
    """Of rows that have one prefix and must stay in one pass, such as a pair."""

    prefix: int
    """A digest."""
    shared: int
    rows: int
    longest: int
    own: int
    """The tokens after the prefix, over all of the rows."""

    @classmethod
    def of(cls, *rows: Row) -> "Size":
        digest = int.from_bytes(hashlib.blake2b(rows[0].prefix, digest_size=8).digest(), "little")
        lengths, shared = [len(row.tokens) for row in rows], rows[0].shared
        return cls(digest, shared, len(rows), max(lengths), sum(lengths) - shared * len(rows))


def common_length(rows: Sequence[Sequence[Any]]) -> int:
    """Returns how many items all of the rows begin with."""
    differing = (at for at, items in enumerate(zip(*rows, strict=False)) if items.count(items[0]) < len(items))
    return next(differing, min(map(len, rows)))


def like_lengths(lengths: Sequence[int], budget: int = 0, most: int = 0, padded: bool = True) -> list[list[int]]:
    """Groups positions, longest first, so that a group has little padding and with it at most `budget` tokens."""
    groups: list[list[int]] = []
    width = tokens = 0
    for position in sorted(range(len(lengths)), key=lambda position: -lengths[position]):
        tokens += lengths[position]
        area = width * (len(groups[-1]) + 1) if groups else 0
        allowed = _FREE_PADDING + tokens // 8 if padded else 0
        if not groups or len(groups[-1]) == most or 0 < budget < area or area - tokens > allowed:
            groups.append([])
            width = tokens = lengths[position]
        groups[-1].append(position)
    return groups


@dataclasses.dataclass
class Planner:
    """Its methods take and return positions in `sizes`. A limit of 0 is none."""

    sizes: Sequence[Size]
    packs: bool

    def passes(self, items: Sequence[int], budget: int, most: int = 0) -> list[list[int]]:
        """No pass has more than `budget` tokens, padding included, unless it is of one item."""
        if self.packs:
            return self._runs(self._in_order(items), budget, most)
        widths = [self.sizes[item].rows * self.sizes[item].longest for item in items]
        return [[items[i] for i in group] for group in like_lengths(widths, budget, most)]

    def tokens(self, items: Sequence[int]) -> int:
        """Returns those of a pass, padding included."""
        if self.packs:
            return sum(self._cost(item, before) for item, before in zip(items, [None, *items], strict=False))
        return sum(self.sizes[item].rows for item in items) * max(self.sizes[item].longest for item in items)

    def shares(self, items: Sequence[int], ranks: int) -> list[list[int]]:
        """Deals items to ranks as evenly as it can while those with one prefix stay neighbours."""
        ordered = self._in_order(items)
        budgets = range(1, sum(self._cost(item, None) for item in items) + 1)
        least = budgets[bisect.bisect_left(budgets, True, key=lambda budget: len(self._runs(ordered, budget)) <= ranks)]
        shares = self._runs(ordered, least)
        while len(shares) < ranks:
            fullest = max(shares, key=len)
            kept = (len(fullest) + 1) // 2
            shares.append(fullest[kept:])
            del fullest[kept:]
        return shares

    def _in_order(self, items: Sequence[int]) -> list[int]:
        if not self.packs:
            return sorted(items, key=lambda item: -self.sizes[item].longest)
        first: dict[int, int] = {}
        return sorted(items, key=lambda item: first.setdefault(self.sizes[item].prefix, len(first)))

    def _cost(self, item: int, before: int | None) -> int:
        size = self.sizes[item]
        if not self.packs:
            return size.rows * size.longest
        return size.own if before is not None and self.sizes[before].prefix == size.prefix else size.shared + size.own

    def _runs(self, ordered: Sequence[int], budget: int, most: int = 0) -> list[list[int]]:
        runs: list[list[int]] = []
        tokens = 0
        for item in ordered:
            tokens += self._cost(item, runs[-1][-1]) if runs else 0
            if not runs or len(runs[-1]) == most or 0 < budget < tokens:
                runs.append([])
                tokens = self._cost(item, None)
            runs[-1].append(item)
        return runs
