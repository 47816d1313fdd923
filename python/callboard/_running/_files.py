"""Keeps what a script hands to a run, under names that follow from the content, so that none ever changes."""

import datetime
import filecmp
import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

FOLDER = ".callboard-files"


def keep(name: str, pieces: Iterable[str]) -> Path:
    """Writes a file that only its owner can read. Each has a folder, since a run pins the files beside its code."""
    root, digest = Path(FOLDER).absolute(), hashlib.sha256()
    root.mkdir(exist_ok=True)
    (root / ".gitignore").write_text("*\n")
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        with open(os.open(f"{scratch}/{name}", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            for piece in map(str.encode, pieces):
                digest.update(piece)
                file.write(piece)
        path = root / digest.hexdigest()[:12] / name
        path.parent.mkdir(exist_ok=True)
        # A live run notices a new time, so an intact file stays.
        if not (path.exists() and filecmp.cmp(f"{scratch}/{name}", path, shallow=False)):
            os.replace(f"{scratch}/{name}", path)
    return path


def dataset(records: Iterable[Mapping[str, Any]]) -> str:
    """Writes records as JSON Lines, and returns the path, for data.path."""
    if hasattr(records, "columns") and hasattr(records, "to_dict"):  # a data frame would yield its columns' names
        records = records.to_dict("records")
    return str(keep("records.jsonl", map(_line, itertools.count(), records)))


def _line(number: int, record: Mapping[str, Any]) -> str:
    if not isinstance(record, Mapping):
        raise TypeError(f"record {number} is {record!r:.60}; give a dict for each, such as {{'prompt': ...}}")
    try:
        return _ENCODER.encode(dict(record)) + "\n"
    except (TypeError, ValueError) as error:
        raise TypeError(f"record {number}: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}; make it text, a number, a list or a dict")
    return value.tolist()


_ENCODER = json.JSONEncoder(default=_plain)
