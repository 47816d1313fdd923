import asyncio
import sqlite3
import threading

import pytest

import callboard
from callboard import _loading, testing
from callboard.agents import ToolAgent, UnavailableError
from callboard.testing import Refusal, ToolCall


def divide(a: int, b: int = 1) -> float:
    """Divides two numbers.

    Args:
        a: The dividend.
        b: The divisor.
    """
    assert threading.current_thread() is not threading.main_thread()
    return a / b


async def fail(how: str):
    """Fails."""
    raise {"exit": SystemExit(), "down": UnavailableError("the sandbox is down"), "odd": ValueError("\ud800")}[how]


def play(replies, row=None, **config):
    return testing.episode(ToolAgent, {"prompt": "Go."} if row is None else row, replies, config)


def results(episode):
    return [message["content"] for message in episode.messages if message["role"] == "tool"]


def counted(episode):
    return {name: value for name, value in episode.metrics.items() if value}


def declared(**config):
    (run,) = _loading.build("ToolAgent", ToolAgent, config).describe()["methods"]
    inputs = [it["name"] + "?" * it.get("optional", False) for it in run["inputs"]]
    return inputs, run["takes"], [it["name"] for it in run["outputs"]]


def test_tools_are_called_until_the_model_answers():
    episode = play([["Let me see.", ToolCall("divide", {"a": 6, "b": 3})], "2"], tools=[divide])
    call = {"id": "call_1_1", "type": "function", "function": {"name": "divide", "arguments": {"a": 6, "b": 3}}}
    assert episode.messages == [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "Let me see.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1_1", "name": "divide", "content": "2.0"},
        {"role": "assistant", "content": "2"},
    ]
    assert episode.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"a": 6, "b": 3}'
    assert [tool["function"]["name"] for tool in episode.requests[0]["tools"]] == ["divide"]
    assert counted(episode) == {"turns": 2, "tools/divide/calls": 1, "ended/answered": 1}
    assert declared(tools=[divide]) == (["prompt"], "columns", ["messages"])


def test_whatever_the_model_gets_wrong_is_an_observation():
    wrong = [
        (ToolCall("divide", {"a": 1, "b": 0}), "division by zero"),
        (ToolCall("divide", {"a": "one"}), "a must be a whole number"),
        (ToolCall("divide", {"a": 1, "c": 1}), 'unknown key "c"'),
        (ToolCall("divide"), "a is required"),
        (ToolCall("divide", "{"), "must be a JSON object"),
        (ToolCall("divide", '{"a": 1e999}'), "must be a JSON object"),
        (ToolCall("made/up"), "Tool made/up not found."),
        (ToolCall("fail", {"how": "exit"}), "SystemExit"),
        (ToolCall("fail", {"how": "odd"}), "ud800"),
    ]
    episode = play([[call for call, _ in wrong], "Sorry."], tools=[divide, fail])
    for result, (_, said) in zip(results(episode), wrong, strict=True):
        assert result.startswith("{'error': ")
        assert said in result
    assert counted(episode) == {"turns": 2, "unknown_tool_calls": 1, "ended/answered": 1} | {
        f"tools/{name}/{what}": count for name, count in (("divide", 6), ("fail", 2)) for what in ("calls", "errors")
    }
    assert not any("made" in name for name in episode.metrics)


def test_an_outage_is_no_observation():
    with pytest.raises(UnavailableError):
        play([ToolCall("fail", {"how": "down"})], tools=[fail])


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (ToolCall("divide", {"a": 1}), "max_turns"),
        (Refusal(), "context_full"),
        (Refusal("too_many_requests_in_episode"), "max_requests"),
    ],
)
def test_a_limit_ends_the_episode_in_order(last, ending):
    episode = play([ToolCall("divide", {"a": 1}), last], tools=[divide], max_turns=2)
    assert episode.metrics[f"ended/{ending}"] == 1
    assert episode.messages[-1]["role"] == "tool"


class Ledger:
    """Its connection works only on the thread that made it."""

    closed = 0

    def __init__(self):
        self.db = sqlite3.connect(":memory:")

    def reset(self, goal, **row):
        self.goal = goal
        self.db.execute("create table t (n)")
        return f" Reach {goal}."

    def add(self, n: int) -> None:
        """Adds an entry."""
        self.db.execute("insert into t values (?)", (n,))

    def get_reward(self):
        return self.db.execute("select sum(n) from t").fetchone()[0] == self.goal

    def close(self):
        self.db.close()
        Ledger.closed += 1


def test_each_episode_has_an_environment_of_its_own():
    agent, before = ToolAgent(environment=Ledger, tools=[divide]), Ledger.closed
    for _ in range(2):
        episode = testing.episode(agent, {"prompt": "Go.", "goal": 3}, [ToolCall("add", {"n": 3}), "Done."])
        assert (episode.reward, episode.messages[0]["content"]) == (1, "Go. Reach 3.")
    assert [tool["function"]["name"] for tool in episode.requests[0]["tools"]] == ["divide", "add"]
    assert Ledger.closed == before + 2
    assert declared(environment=Ledger) == (["prompt?", "goal"], "any_columns", ["reward", "messages"])


def environment_with(clean_up, log):
    async def later(self, *raised):
        await asyncio.sleep(0)
        log.append("closed")
        return True

    async def enter(self):
        return self

    def now(self, *raised):
        log.append("closed")
        return True

    def reset(self, fails):
        if fails:
            raise OSError("no sandbox")
        return "Hello."

    methods = {
        "close": {"close": now},
        "aclose": {"aclose": later, "close": now},
        "with": {"__enter__": lambda self: self, "__exit__": now, "close": now},
        "async with": {"__aenter__": enter, "__aexit__": later},
    }
    return type("Box", (), {"reset": reset} | methods[clean_up])


@pytest.mark.parametrize("clean_up", ["close", "aclose", "with", "async with"])
def test_the_clean_up_runs_once_however_the_episode_ends(clean_up):
    log = []
    environment = environment_with(clean_up, log)
    episode = play(["Hi."], {"fails": False, "unread": 1}, environment=environment)
    assert (log, episode.requests[0].get("tools"), "reward" in episode.outputs) == (["closed"], None, False)
    with pytest.raises(OSError, match="no sandbox"):
        play([], {"fails": True}, environment=environment)
    assert log == ["closed"] * 2


def test_a_column_chooses_among_environments():
    config = {"environment": {"ledger": Ledger, "box": environment_with("close", [])}}
    assert play(["No."], {"environment": "ledger", "goal": 1}, **config).reward == 0
    assert play(["No."], {"environment": "box", "fails": False}, **config).reward is None
    with pytest.raises(callboard.InvalidError, match='did you mean "ledger"'):
        play([], {"environment": "leger"}, **config)


KIT = '''
from os.path import join
seen = []

def note(text: str):
    """Notes."""
    seen.append(text)

def recall():
    """Recalls."""
    return seen

def _helper(x): ...
BOTH = [note, recall]
'''


@pytest.mark.parametrize("tools", ["{}", ["python:{}:note", "{}:recall"], "{}:BOTH"])
def test_tools_are_named_by_their_file(tools, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kit.py").write_text(KIT)
    named = tools.format("kit.py") if isinstance(tools, str) else [each.format("kit.py") for each in tools]
    episode = play([[ToolCall("note", {"text": "a"}), ToolCall("recall")], "."], tools=named)
    assert results(episode) == ["None", "['a']"]
    assert len(episode.requests[0]["tools"]) == 2


def untyped(x):
    """Has no hint."""


@pytest.mark.parametrize(
    ("config", "key", "said"),
    [
        ({}, "tools", "nothing to call"),
        ({"tools": [untyped]}, "tools", "no type hint for x"),
        ({"tools": [lambda: 1]}, "tools", "no docstring"),
        ({"tools": [divide, divide]}, "tools", "two tools have the name divide"),
        ({"tools": "missing.py"}, "tools", "there is no file"),
        ({"tools": 3}, "tools", "3 is no tool"),
        ({"tools": Ledger}, "tools", "is no tool"),
        ({"environment": divide}, "environment", "has no method reset"),
        ({"environment": "json"}, "environment", "FILE:NAME"),
        ({"environment": Ledger, "max_turns": 0}, "max_turns", "at least 1"),
    ],
)
def test_a_mistake_in_the_config_names_its_key(config, key, said):
    with pytest.raises(callboard.InvalidError, match=said) as raised:
        declared(**config)
    assert raised.value.key == key
