"""Reads the golden vectors that the Go tests use too."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def cases(topic):
    folder = ROOT / os.environ.get("CALLBOARD_VECTORS", "testdata/vectors")
    found = json.loads((folder / f"{topic}.json").read_text())["cases"]
    assert found
    return pytest.mark.parametrize("case", found, ids=[case["name"] for case in found])
