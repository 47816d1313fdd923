"""Keys and values that outlast their request, for later ones whose tokens begin alike."""

import bisect
from typing import Any, NamedTuple

import numpy as np

from ._cache import States, row_of


class Past(NamedTuple):
    states: States
    length: int
    """So many of their first tokens are of use."""


def shared_length(one: Any, other: Any) -> int:
    length = min(len(one), len(other))
    differing = np.flatnonzero(one[:length] != other[:length])
    return int(differing[0]) if len(differing) else length


class Kept:
    """Holds up to `limit` tokens. Nothing tells it that an episode is over, so the oldest make room."""

    def __init__(self, limit: int) -> None:
        self.limit, self.tokens = limit, 0
        self._states: dict[bytes, States] = {}
        self._sorted: list[bytes] = []
        """In this order, the one that shares most with some tokens is their neighbour."""

    def find(self, tokens: Any) -> Past:
        """Leaves out the last token, which has to go through the model for its logits."""
        at = bisect.bisect(self._sorted, tokens.tobytes())
        pasts = [
            Past(self._states[key], shared_length(np.frombuffer(key, np.int32), tokens[:-1]))
            for key in self._sorted[max(at - 1, 0) : at + 1]
        ]
        return max(pasts, key=lambda past: past.length, default=Past([], 0))

    def add(self, tokens: Any, cache: Any, row: int, start: int) -> None:
        """Copies a row's tokens out of a cache. They take the place of those that they extend."""
        key = np.asarray(tokens, np.int32).tobytes()
        at = bisect.bisect_left(self._sorted, key)
        if len(tokens) > self.limit or any(longer.startswith(key) for longer in self._sorted[at : at + 1]):
            return
        if at and key.startswith(self._sorted[at - 1]):
            self._remove(self._sorted[at - 1])
        while self.tokens + len(tokens) > self.limit:
            self._remove(next(iter(self._states)))
        self._states[key] = row_of(cache, row, start, len(tokens))
        self.tokens += len(tokens)
        bisect.insort(self._sorted, key)

    def _remove(self, key: bytes) -> None:
        self.tokens -= self._states.pop(key)[0].shape[1]
        del self._sorted[bisect.bisect_left(self._sorted, key)]
