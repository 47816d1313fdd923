import json
import re
from pathlib import Path

import pytest

import callboard
from callboard import _chat

CASES = json.loads((Path(__file__).parents[3] / "internal/builtin/chat/testdata/records.json").read_text())
READERS = {"messages": lambda given: _chat.as_messages(given, "user", "prompt"), "tools": _chat.as_tools}


@pytest.mark.parametrize(
    ("topic", "case"), [pytest.param(topic, case, id=case["name"]) for topic in READERS for case in CASES[topic]]
)
def test_records_are_read_as_in_go(topic, case):
    before = json.dumps(case["given"])
    if "error" in case:
        with pytest.raises(callboard.InvalidError, match=re.escape(case["error"])):
            READERS[topic](case["given"])
    else:
        assert READERS[topic](case["given"]) == case["want"]
    assert json.dumps(case["given"]) == before
