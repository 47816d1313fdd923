import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    subprocess.run(["go", "build", "-o", folder, "./cmd/head", "./cmd/worker"], cwd=ROOT, check=True)
    for name in ("head", "worker"):
        (folder / name).rename(folder / f"callboard-{name}")
    return folder


@pytest.fixture(autouse=True)
def project(programs, tmp_path, monkeypatch):
    """Works in a folder that has the quickstart, and a space in its name."""
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.delenv("CALLBOARD_PYTHON", raising=False)
    folder = tmp_path / "my project"
    subprocess.run(["callboard-head", "init", folder], check=True, capture_output=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def script(project):
    """Starts a script, which is killed at the end of the test."""
    started = []

    def start(source, **options):
        (project / "train.py").write_text(source)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True} | options
        started.append(subprocess.Popen([sys.executable, "train.py"], text=True, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait
