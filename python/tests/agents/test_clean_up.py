"""However an episode ends, its environment is closed, and its process lives on."""

import os
import signal
from pathlib import Path

import pytest
from conftest import HERE, wait_for


@pytest.fixture(params=["Blocking", "Awaiting"])
def boxes(request, start):
    config = {"environment": f"python:{HERE / 'boxes.py'}:{request.param}", "max_turns": 2}
    data = {"data.prompts_per_step": 16, "data.samples_per_prompt": 4}
    return lambda more=None: start("tools.yaml", {"models.agent.config": config, "steps": 1} | data | (more or {}))


@pytest.fixture
def notes(tmp_path):
    def read(kind):
        lines = (tmp_path / "notes").read_text().split("\n")[:-1] if (tmp_path / "notes").exists() else []
        return sorted(tuple(line.split()[1:]) for line in lines if line.startswith(kind))

    return read


def assert_all_closed(notes):
    assert notes("hang")
    assert notes("close") == notes("open")
    assert len({process for _, process in notes("open")}) == 1


def policy_of(run):
    """Returns the process among the run's own that runs the policy."""
    found = [run.process.pid]
    for pid in found:
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, children.read_text().split())
    return [pid for pid in found if b"policy/0/0" in Path(f"/proc/{pid}/cmdline").read_bytes()][-1]


def test_at_a_deadline(boxes, notes):
    run = boxes({"flow.0.deadline": "4s", "flow.0.on_deadline": "default", "flow.0.defaults": {"reward": 0}}).wait()
    assert run.series("agent.run/timed_out_rows") >= [len(notes("hang"))]
    assert_all_closed(notes)


def test_when_the_run_is_cancelled(boxes, notes):
    run = boxes()
    wait_for(lambda: notes("hang"))
    run.process.send_signal(signal.SIGINT)
    assert "was cancelled" in run.wait(1).output
    assert_all_closed(notes)


def test_when_the_policy_is_killed(boxes, notes, tmp_path):
    run = boxes()
    wait_for(lambda: notes("hang") and len(notes("close")) + len(notes("hang")) == 64)
    os.kill(policy_of(run), signal.SIGKILL)
    (tmp_path / "notes.go").touch()
    run.wait()
    assert len(notes("open")) > 64
    assert run.series("agent/tools/wait/errors") == [0]
    assert_all_closed(notes)


@pytest.mark.parametrize(
    ("agent", "stage"),
    [("refused", {"on_error": "default"}), ("polling", {"on_deadline": "default", "deadline": "5s"})],
)
def test_a_functions_own_clean_up_runs_to_its_end(start, notes, agent, stage):
    settings = {f"flow.0.{key}": value for key, value in (stage | {"defaults": {"reward": 0}}).items()}
    settings |= {"models.agent": {"actor": f"python:{HERE / 'tidy_agents.py'}:{agent}"}, "steps": 1}
    start("openai.yaml", settings).wait()
    assert_all_closed(notes)
