"""Changes which rows a cache of transformers holds. Their tokens end together, and are padded on the left."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.utils._pytree import tree_map
from transformers import cache_utils

_SPARE_TOKENS = 64
_STATES = ("conv_states", "recurrent_states")

States: TypeAlias = list[torch.Tensor]
"""One row's keys and values, layer by layer, each as [heads, tokens, width]."""


class Part(NamedTuple):
    cache: Any
    rows: torch.Tensor
    """Those to take. One may be taken several times."""


class _Roomy(cache_utils.DynamicLayer):
    """Appends in place, where DynamicLayer copies all that it holds for every token."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, length: int) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._room, self.keys, self.values = [keys, values], keys[:, :, :length], values[:, :, :length]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        start, added = self.keys.shape[2], keys.shape[2]
        if start + added > self._room[0].shape[2]:
            self._room = [torch.nn.functional.pad(each, (0, 0, 0, added + _SPARE_TOKENS)) for each in self._room]
        for room, new in zip(self._room, (keys, values), strict=True):
            room.narrow(2, start, added).copy_(new)
        self.keys, self.values = (room.narrow(2, 0, start + added) for room in self._room)
        return self.keys, self.values


def row_of(cache: Any, row: int, start: int, length: int) -> States:
    return [it[row, :, start : start + length].clone() for layer in cache.layers for it in (layer.keys, layer.values)]


def from_rows(rows: Sequence[tuple[States, int]], spare: int) -> Any:
    """Returns a cache with so many of each row's first tokens.

    Its layers hold all tokens, also those that only look at a window, so that it can be cut at any.
    """
    cache, (model, length) = cache_utils.DynamicCache(), max(rows, key=lambda row: row[1])

    def aligned(at: int) -> torch.Tensor:
        heads, _, width = model[at].shape
        whole = model[at].new_zeros(len(rows), heads, length + spare, width)
        for target, (states, count) in zip(whole, rows, strict=True):
            if count:
                target[:, length - count : length] = states[at][:, :count]
        return whole

    if length:
        cache.layers = [_Roomy(aligned(at), aligned(at + 1), length) for at in range(0, len(model), 2)]
    return cache


def regroup(parts: Sequence[Part], length: int) -> Any:
    """Returns a cache with the parts' rows and their last `length` tokens. It uses the parts up, a layer at a time."""
    result = parts[0].cache
    for i in range(len(result.layers)):
        layers = [part.cache.layers[i] for part in parts]
        for part in parts:
            part.cache.layers[i] = None
        result.layers[i] = _regroup_layer(layers, [part.rows for part in parts], length)
    return result


def _regroup_layer(layers: list[Any], rows: list[torch.Tensor], length: int) -> Any:
    def chosen(*states: Any) -> Any:
        return None if states[0] is None else torch.cat([it[each] for it, each in zip(states, rows, strict=True)])

    def aligned(name: str, tokens: int, spare: int = 0) -> torch.Tensor:
        sources = [getattr(each, name) for each in layers]
        _, heads, _, width = sources[0].shape
        whole = sources[0].new_zeros(sum(map(len, rows)), heads, tokens + spare, width)
        for target, source, each in zip(whole.split(list(map(len, rows))), sources, rows, strict=True):
            kept = min(source.shape[2], tokens)
            target[:, :, tokens - kept : tokens] = source[:, :, source.shape[2] - kept :].index_select(0, each)
        return whole

    layer = copy.copy(layers[0])
    for name in filter(vars(layer).__contains__, _STATES):
        setattr(layer, name, tree_map(chosen, *(getattr(each, name) for each in layers)))
    if getattr(layer, "keys", None) is None:
        return layer
    if type(layer) in (cache_utils.DynamicLayer, _Roomy):
        return _Roomy(aligned("keys", length, _SPARE_TOKENS), aligned("values", length, _SPARE_TOKENS), length)
    if layer.is_sliding:
        layer.cumulative_length, length = length, min(length, layer.sliding_window - 1)
    layer.keys, layer.values = aligned("keys", length), aligned("values", length)
    return layer
