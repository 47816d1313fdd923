"""Lays rows out as one sequence without padding, in which a prefix that they share stands once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ._passes import Row, like_lengths


class _Window(NamedTuple):
    """Tokens that attend together, as places in the sequence. The keys end with the queries."""

    queries: Any
    keys: Any


class Block(NamedTuple):
    """Windows of like length, padded into a batch for the model's own attention."""

    queries: torch.Tensor
    keys: torch.Tensor
    is_key: torch.Tensor
    """False for padding."""
    prefixed: bool


class Pack:
    """Only attention looks across tokens, and it does so a window at a time, so its cost stays that of the rows."""

    def __init__(self, rows: Sequence[Row], device: torch.device) -> None:
        self._device, self._length = device, 0
        self._pieces: list[tuple[Any, int, int]] = []
        alone: list[_Window] = []
        prefixed: list[_Window] = []
        places: dict[int, Any] = {}
        families: dict[bytes | int, list[int]] = {}
        for i, row in enumerate(rows):
            families.setdefault(row.prefix or i, []).append(i)
        for family in families.values():
            first = rows[family[0]]
            shared = first.shared if len(family) > 1 else len(first.tokens)
            prefix = self._append(first.tokens[:shared], 0, owner=-1)
            rests = [self._append(rows[i].tokens[shared:], shared, owner=i) for i in family]
            places |= {i: np.concatenate([prefix, rest]) for i, rest in zip(family, rests, strict=True)}
            alone.append(_Window(prefix, prefix))
            prefixed += [_Window(run, np.concatenate([prefix, run])) for run in _joined(rests, shared)]

        self.tokens = self._tensor([tokens for tokens, _, _ in self._pieces])
        self.positions = self._tensor([start + np.arange(len(tokens)) for tokens, start, _ in self._pieces])
        self._owners = self._tensor([np.full(len(tokens), owner) for tokens, _, owner in self._pieces])
        self.read = self._tensor([places[i][row.read] for i, row in enumerate(rows)])
        """The places of all rows' wanted outputs."""

        self.blocks: list[Block] = []
        results, filled = np.empty(self._length, np.int64), 0
        for windows in (alone, prefixed):
            for group in like_lengths([len(window.keys) for window in windows]):
                self.blocks.append(self._block([windows[i] for i in group], windows is prefixed))
                for i in group:
                    results[windows[i].queries] = filled + np.arange(len(windows[i].queries))
                    filled += self.blocks[-1].queries.shape[1]
        self.results = self._tensor([results])
        """Where each token is among the queries of all blocks."""
        self.queries = torch.cat([block.queries.flatten() for block in self.blocks])
        self.keys = torch.cat([block.keys.flatten() for block in self.blocks])

    def visible(self, block: Block, within_a_row: Callable[..., torch.Tensor]) -> torch.Tensor:
        """Returns which keys each query sees, as [windows, 1, queries, keys], given the model's rule for one row."""
        queries, keys, zero = block.queries[:, None, :, None], block.keys[:, None, None, :], self.positions[0]
        related = (self._owners[keys] == self._owners[queries]) | (self._owners[keys] < 0)
        seen = within_a_row(zero.view(1, 1, 1, 1), zero.view(1, 1, 1, 1), self.positions[queries], self.positions[keys])
        return seen & related & block.is_key[:, None, None, :]

    def _append(self, tokens: Any, start: int, owner: int) -> Any:
        self._pieces.append((tokens, start, owner))
        self._length += len(tokens)
        return np.arange(self._length - len(tokens), self._length)

    def _block(self, windows: list[_Window], prefixed: bool) -> Block:
        def padded(parts: Sequence[Any]) -> torch.Tensor:
            width = max(map(len, parts))
            return self._tensor([np.pad(part, (0, width - len(part)), "edge") for part in parts]).view(-1, width)

        queries, keys = map(padded, zip(*windows, strict=True))
        lengths = self._tensor([[len(window.keys) for window in windows]])
        return Block(queries, keys, torch.arange(keys.shape[1], device=self._device) < lengths[:, None], prefixed)

    def _tensor(self, parts: Sequence[Any]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts).astype(np.int64)).to(self._device)


def _joined(rests: list[Any], shared: int) -> list[Any]:
    """Each window takes a copy of the prefix's keys. Rows that are short beside it share one, to bound that."""
    runs: list[Any] = []
    for rest in filter(len, rests):
        if runs and len(runs[-1]) + len(rest) <= shared:
            runs[-1] = np.concatenate([runs[-1], rest])
        else:
            runs.append(rest)
    return runs
