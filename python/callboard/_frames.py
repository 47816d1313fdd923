"""Frames: batches laid out as safetensors files. docs/protocol.md gives the format."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ._elements import STORAGE, Array

DENSE, RAGGED, STRING, BYTES, JSON = "dense", "ragged", "string", "bytes", "json"

_VERSION = "1"
_METADATA, _ROW_IDS, _GROUP_IDS, _OFFSETS = "__metadata__", "__row_ids__", "__group_ids__", "__offsets__."
_VERSION_KEY, _KIND_PREFIX = "callboard.version", "callboard.kind."
_MAX_HEADER_BYTES = 8 << 20
_encode_header = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Column(NamedTuple):
    """A column as it is stored. Unless it is dense, row i is data[offsets[i]:offsets[i+1]]."""

    kind: str
    dtype: str
    data: Array
    offsets: "Array | None" = None

    @property
    def rows(self) -> int:
        return len(self.data) if self.offsets is None else len(self.offsets) - 1


def is_reserved(name: str) -> bool:
    return name in ("", _METADATA, _ROW_IDS, _GROUP_IDS) or name.startswith(_OFFSETS)


class FrameReader:
    """Reads a frame in place. Every array that it returns keeps `memory` alive."""

    def __init__(self, memory: Array) -> None:
        raw = memory.data
        self._memory = memory
        self._body = 8 + int.from_bytes(raw[:8], "little")
        self._tensors = json.loads(str(raw[8 : self._body], "utf-8"))
        self._metadata = self._tensors.pop(_METADATA, {})
        if (version := self._metadata.get(_VERSION_KEY)) != _VERSION:
            raise ValueError(f"a frame has version {version!r}, and this release reads {_VERSION!r}")

    def names(self) -> list[str]:
        return sorted(name for name in self._tensors if not is_reserved(name))

    def column(self, name: str) -> Column:
        kind = self._metadata.get(_KIND_PREFIX + name, DENSE)
        offsets = None if kind == DENSE else self._tensor(_OFFSETS + name)
        return Column(kind, self._tensors[name]["dtype"], self._tensor(name), offsets)

    def _tensor(self, name: str) -> Array:
        entry = self._tensors[name]
        return np.ndarray(entry["shape"], STORAGE[entry["dtype"]], self._memory, self._body + entry["data_offsets"][0])


class FrameWriter:
    """Lays columns out as a frame. It holds no copy of them."""

    def __init__(self, row_ids: Array, group_ids: Array, columns: Mapping[str, Column]) -> None:
        tensors = [(_GROUP_IDS, "U64", group_ids), (_ROW_IDS, "U64", row_ids)]
        metadata = {_VERSION_KEY: _VERSION}
        for name, column in columns.items():
            if is_reserved(name):
                raise ValueError(f"the name {name!r} is empty, or reserved for frames")
            tensors.append((name, column.dtype, column.data))
            if column.offsets is not None:
                metadata[_KIND_PREFIX + name] = column.kind
                tensors.append((_OFFSETS + name, "I64", column.offsets))
        # The format allows no gaps, so only widest-first keeps every tensor aligned.
        tensors.sort(key=lambda tensor: -tensor[2].itemsize)

        entries: dict[str, Any] = {_METADATA: metadata}
        end = 0
        for name, dtype, array in tensors:
            entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (end, end + array.nbytes)}
            end += array.nbytes
        header = _encode_header(entries).encode()
        header += b" " * (-len(header) % 8)
        if len(header) > _MAX_HEADER_BYTES:
            raise ValueError(f"{len(columns)} columns need a frame header over the limit of {_MAX_HEADER_BYTES} bytes")
        self._head = len(header).to_bytes(8, "little") + header
        self._arrays = [array for _, _, array in tensors]
        self.size = len(self._head) + end

    def to_bytes(self) -> bytes:
        return self._head + b"".join([array.tobytes() for array in self._arrays])

    def write(self, memory: Any) -> None:
        at = len(self._head)
        memory[:at] = self._head
        for array in self._arrays:
            np.ndarray(array.shape, array.dtype, memory, at)[...] = array
            at += array.nbytes
