"""Prints what the offline runs in a folder have logged as JSON lines, each with its run's id as a key."""

import json
import struct
import sys
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

HEADER, BLOCK, WHOLE, LAST = 7, 32768, 1, 4


def records(data):
    """The file is a LevelDB log, after a header of its own."""
    at, record = HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + HEADER : at + HEADER + size]
        at += HEADER + size
        if kind in (WHOLE, LAST):
            yield Record.FromString(record)
            record = b""


def main():
    for path in sorted(Path(sys.argv[1]).glob("wandb/offline-run-*/run-*.wandb")):
        for record in records(path.read_bytes()):
            items = record.history.item
            if values := {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}:
                print(json.dumps({key: value for key, value in values.items() if key[0] != "_"} | {path.stem: 0}))


if __name__ == "__main__":
    main()
