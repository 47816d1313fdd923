import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
EXAMPLES = ROOT / "examples/agents"
# Nothing may leave this machine.
os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_OFFLINE": "1"}
os.environ |= {"FASTMCP_CHECK_FOR_UPDATES": "off"}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "the wait has timed out"
        time.sleep(0.02)
    return result


class Run:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def wait(self, code=0):
        self.output = self.process.communicate(timeout=300)[0]
        assert self.process.returncode == code, self.output
        return self

    def lines(self, name):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def series(self, metric):
        return [line[metric] for line in self.lines("metrics.jsonl")]

    def gain(self):
        rewards = self.series("reward/mean")
        return (sum(rewards[-3:]) - sum(rewards[:3])) / 3


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    subprocess.run(["go", "build", "-o", folder, "./cmd/head", "./cmd/worker"], cwd=ROOT, check=True)
    return folder / "head"


@pytest.fixture
def start(binary, tmp_path):
    """Starts `head run` on one of the examples, with some of its keys replaced."""
    runs = []

    def start(example, settings=None):
        folder = tmp_path / f"run-{len(runs)}"
        flags = [f"--set={key}={json.dumps(value)}" for key, value in (settings or {}).items()]
        process = subprocess.Popen(
            [binary, "run", EXAMPLES / example, "--out", folder, *flags],
            env=os.environ | {"CALLBOARD_PYTHON": sys.executable, "NOTES": str(tmp_path / "notes")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        runs.append(Run(process, folder))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()
