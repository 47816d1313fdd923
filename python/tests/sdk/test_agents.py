import asyncio
import functools
import json
import os
import urllib.request
from typing import NamedTuple

import pytest

import callboard
from callboard import _loading, _process, testing


def ask(base_url, api_key, text):
    body = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
    request = urllib.request.Request(f"{base_url}/chat/completions", body, {"Authorization": f"Bearer {api_key}"})
    with urllib.request.build_opener().open(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def described(target, config=None):
    actor = _loading.build(getattr(target, "__name__", "it"), target, config or {}).describe()
    return actor, next(it for it in actor["methods"] if it["name"] in ("run", "score"))


def names(columns):
    return [column["name"] for column in columns]


def plain(prompt: str, ground_truth: str, base_url, api_key, bonus: float = 0):
    return (ask(base_url, api_key, prompt) == ground_truth) + bonus


async def waiting(prompt, base_url, api_key, **others):
    reply = await asyncio.to_thread(ask, base_url, api_key, prompt)
    return {"score": reply == others["answer"], "length": len(reply), "draw": callboard.row_rng(0).random()}


class Callable:
    def __init__(self, bonus: float = 0):
        self.bonus = bonus

    def __call__(self, prompt, answer, base_url, api_key):
        return plain(prompt, answer, base_url, api_key, self.bonus)


class Unmarked(callboard.Actor):
    concurrency = 1

    async def run(self, prompt: str, answer: str, *, base_url: str, api_key: str) -> float:
        return plain(prompt, answer, base_url, api_key)


@pytest.mark.parametrize(
    ("agent", "config", "concurrency", "reward"),
    [
        (plain, {"bonus": 0.5}, 256, 1.5),
        (plain, {"concurrency": 3}, 3, 1),
        (waiting, {}, 1024, 1),
        (Callable, {"bonus": 2}, 256, 3),
        (Unmarked, {}, 1, 1),
    ],
)
def test_whatever_takes_a_base_url_is_an_agent(agent, config, concurrency, reward):
    actor, run = described(agent, config)
    assert (actor["concurrency"], run["name"], run["agent"], run["overlaps"]) == (concurrency, "run", True, True)
    assert names(run["outputs"]) == ["reward"]
    assert not {"base_url", "api_key"} & set(names(run["inputs"]))
    episode = testing.episode(agent, {"prompt": "2+2", "answer": "4"}, ["4"], config)
    assert (episode.reward, episode.response) == (reward, "4")
    assert episode.requests == [{"messages": [{"role": "user", "content": "2+2"}]}]


def test_an_agent_has_extras_and_its_rows_stream():
    assert described(waiting)[1]["function"] == {"reads": ["answer"], "keys": ["draw", "length"]}
    first, again, other = (
        testing.episode(waiting, {"prompt": "", "answer": ""}, ["four"], rows=[row]).metrics for row in (1, 1, 2)
    )
    assert first == again != other
    assert first["length"] == 4


def silent(prompt, base_url, api_key):
    def helper():
        return prompt

    ask(base_url, api_key, helper())
    return None


def annotated(prompt, base_url, api_key) -> None:
    return silent(prompt, base_url, api_key)


@functools.wraps(silent)
def wrapped(*args, **kwargs):
    return silent(*args, **kwargs)


@pytest.mark.parametrize("agent", [silent, annotated, wrapped])
def test_an_agent_that_returns_nothing_declares_no_reward(agent):
    run = described(agent)[1]
    assert (run["outputs"], run["returns"], run["takes"]) == ([], "", "columns")
    assert "function" not in run
    assert testing.episode(agent, {"prompt": "hi"}, ["ho"]).outputs == {}


def test_text_is_the_response_where_the_annotation_says_so():
    def final(prompt, base_url, api_key) -> str:
        return ask(base_url, api_key, prompt).upper()

    def unsaid(prompt, base_url, api_key):
        return final(prompt, base_url, api_key)

    assert testing.episode(final, {"prompt": "hi"}, ["ho"]).outputs == {"response": "HO"}
    with pytest.raises(callboard.InvalidError, match="annotate it `-> str`"):
        testing.episode(unsaid, {"prompt": "hi"}, ["ho"])


class Played(NamedTuple):
    reward: float | None
    moves: list[int]


def test_a_method_may_declare_its_outputs():
    class Player(callboard.Actor):
        @callboard.method
        async def play(self, prompt: list[dict], base_url: str, api_key: str) -> Played:
            return Played(None, [len(prompt), 2])

    built = _loading.build("Player", Player, {}).describe()
    assert built["concurrency"] == 1024
    assert [(it["name"], it["kind"]) for it in built["methods"][0]["outputs"]] == [
        ("reward", "dense"),
        ("moves", "ragged"),
    ]
    assert testing.episode(Player, {"prompt": [{}]}, [], method="play").outputs == {"reward": None, "moves": [1, 2]}


def test_a_judges_base_url_does_not_make_it_an_agent():
    def configured(response, base_url):
        return 1.0

    def by_default(completions, base_url="http://127.0.0.1:1"):
        return [1.0]

    def of_messages(messages, base_url=None, api_key=None):
        return 1.0

    def of_a_column(response, base_url):
        return 1.0

    assert testing.episode(of_messages, {"messages": []}, []).reward == 1

    class WithAnArg(callboard.Actor):
        @callboard.method(outputs=["reward"])
        def score(self, response: list[str], *, base_url: str) -> list[float]:
            return [1.0]

    for target, config in (
        (configured, {"base_url": "x"}),
        (by_default, {}),
        (WithAnArg, {}),
        (of_messages, {}),
        (of_a_column, {}),
    ):
        assert "agent" not in described(target, config)[1]


def test_mistakes_are_named():
    with pytest.raises(callboard.InvalidError, match="add the parameter api_key"):
        testing.episode(lambda prompt, base_url: 1, {"prompt": "hi"}, [])
    with pytest.raises(callboard.InvalidError, match="api_key of its own"):
        described(plain, {"api_key": "x"})
    with pytest.raises(callboard.InvalidError, match="stage with `uses`"):
        testing.call(testing.build(silent), "run", {"prompt": ["hi"]})
    with pytest.raises(AssertionError, match="no reply for the agent's request number 1"):
        testing.episode(silent, {"prompt": "hi"}, [])


def test_requests_do_not_go_to_a_proxy(monkeypatch):
    monkeypatch.setattr(os, "environ", {"http_proxy": "http://127.0.0.1:1", "NO_PROXY": "example.org"})
    assert testing.episode(silent, {"prompt": "hi"}, ["ho"]).response == "ho"
    _process.keep_loopback_direct()
    assert os.environ["no_proxy"] == os.environ["NO_PROXY"] == "example.org,127.0.0.1"
