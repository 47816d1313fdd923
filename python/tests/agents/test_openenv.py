"""ToolAgent against a real OpenEnv server."""

import socket
import subprocess
import sys
import urllib.request

import pytest
from conftest import HERE

from callboard import testing
from callboard.agents import ToolAgent, UnavailableError
from callboard.testing import ToolCall


@pytest.fixture(scope="module")
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        process = subprocess.Popen([sys.executable, HERE / "openenv_server.py", str(fd)], pass_fds=[fd])
    yield f"http://127.0.0.1:{port}"
    process.kill()
    process.wait()


def live(server):
    with urllib.request.urlopen(f"{server}/live") as response:
        return int(response.read())


def play(address, replies, row=None, **options):
    row = {"prompt": "23", "answer": "3"} | (row or {})
    return testing.episode(ToolAgent, row, replies, {"environment": address}, **options)


def results(episode):
    return [message["content"] for message in episode.messages if message["role"] == "tool"]


def test_an_action_is_a_tool_and_rewards_add_up(server):
    digits = [{"digit": "1"}, {"other": 1}, {"digit": "raise"}, {"digit": "3"}]
    episode = play(f"{server}/larger", [ToolCall("step", each) for each in digits])
    assert episode.requests[0]["tools"][0]["function"] == {
        "name": "step",
        "description": "Names a digit.",
        "parameters": {"type": "object", "properties": {"digit": {"type": "string"}}, "required": ["digit"]},
    }
    wrong, malformed, raised, right = results(episode)
    assert (wrong, raised, right) == ("?", "{'error': 'that is no digit'}", "?")
    assert "digit: Field required" in malformed
    assert (episode.reward, episode.metrics["ended/done"], episode.metrics["tools/step/errors"]) == (1.25, 1, 2)
    assert live(server) == 0


def test_a_groups_episodes_get_one_seed_unless_the_row_has_its_own(server):
    def seed(row, group, **columns):
        columns |= {"prompt": "", "shows_seed": True}
        return play(f"{server}/larger", ["."], columns, rows=[row], groups=[group]).messages[0]["content"]

    assert seed(1, 5) == seed(2, 5) != seed(1, 6)
    assert seed(1, 5, seed=42) == "42"


def test_an_mcp_environment_has_its_own_tools(server):
    episode = play(f"{server}/echo", [[ToolCall("shout", {"text": "a"}), ToolCall("shout")], "."])
    shouted, refused = results(episode)
    assert (shouted, refused[:9]) == ("A", "{'error':")


def test_it_trains_with_more_episodes_than_the_server_has_room_for(server, start):
    config = {"environment": f"{server}/larger", "max_turns": 1}
    run = start("tools.yaml", {"models.agent.config": config, "steps": 10, "data.samples_per_prompt": 8}).wait()
    assert run.gain() > 0.1
    assert set(run.series("agent/tools/step/errors")) == {0}
    assert live(server) == 0


def test_a_server_that_has_gone_is_neither_an_observation_nor_a_reward(server, start):
    """It ends the server, so it comes last."""
    with pytest.raises(UnavailableError, match="has gone"):
        play(f"{server}/larger", [ToolCall("step", {"digit": "crash"})])
    settings = {"models.agent.config": {"environment": f"{server}/larger"}, "retries.infrastructure": 1}
    run = start("tools.yaml", settings | {"flow.0.on_error": "default", "flow.0.defaults": {"reward": 0}}).wait(1)
    assert "no OpenEnv server answers" in run.output
