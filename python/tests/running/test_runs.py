import concurrent.futures
import dataclasses
import datetime
import json
import math
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import callboard

SMALL = {"data.prompts_per_step": 2, "data.samples_per_prompt": 2}
ENDLESS = SMALL | {"steps": 1_000_000}


def scoring(actor, **keys):
    path = callboard.dataset({"response": "é\u2028\x85😀"[: n + 1]} for n in range(4))
    data = {"path": path, "prompts_per_step": 2}
    return {"data": data, "models": {"reward": {"actor": actor}}, "flow": [{"call": "reward.score"}], **keys}


def length(response: str) -> float:
    return len(response)


def test_a_file_runs_as_under_the_command(capsys):
    run = callboard.run("quickstart.yaml", out="runs/a b", set={"steps": 12}, workers=2)
    assert "step 12/12" in capsys.readouterr().err
    subprocess.run(["callboard-head", "run", "quickstart.yaml", "--out", "b", "--set", "steps=12"], check=True)
    theirs = callboard.Run("b")
    assert run.metrics == theirs.metrics == list(run.follow())
    assert list(run.curve("reward/mean")) == list(range(1, 13))
    assert run.summary == json.loads(Path(run, "summary.json").read_text())
    assert run.summary["state"] == "succeeded"
    assert run.summary["weights_sha256"] == theirs.summary["weights_sha256"]
    assert run.samples == theirs.samples != []
    assert run.events[-1]["kind"] == "ended"
    with pytest.raises(KeyError, match='did you mean "reward/mean"'):
        run.curve("reward/meen")
    with pytest.raises(callboard.PipelineError, match="already holds a run; add resume=True"):
        callboard.run("quickstart.yaml", out=run)


def test_functions_and_classes_stand_for_names(capfd):
    @dataclasses.dataclass
    class Counter(callboard.Actor):
        text: str
        scale: float

        @callboard.method(outputs=["reward"])
        def score(self, response: list[str]) -> list[float]:
            return [self.scale * (each == self.text) for each in response]

    rewards = {
        "size": {"actor": length, "weight": 10},
        "whole": {"actor": Counter, "config": {"text": "é\u2028\x85😀", "scale": 1e-06}, "weight": 1e6},
        "even": {"actor": lambda response: float(len(response) % 2 == 0)},
    }
    run = callboard.run(scoring(None, save_rows=True), set={"models.reward": {"rewards": rewards}}, quiet=True)
    assert [row["reward"] for row in run.rows] == pytest.approx([10, 21, 30, 42])
    assert run.out.parent == Path("runs").absolute()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("change", "key", "fix"),
    [
        ({"stesp": 3}, "stesp", 'did you mean "steps"?'),
        ({"flow": [{"call": "reward.scor"}]}, "flow.0.call", 'did you mean "score"?'),
        (
            {"models": {"reward": {"actor": "builtin:match-reward", "config": {"bogus": 1}}}},
            "models.reward.config.bogus",
            "",
        ),
        ({"flow": [{"call": "reward.score", "args": {"x": math.inf}}]}, "flow.0.args.x", "1e30"),
        ({"data": {"path": range(3).__iter__()}}, "data.path", "callboard.dataset"),
    ],
)
def test_a_mistake_has_its_key_and_fix(change, key, fix):
    with pytest.raises(callboard.PipelineError) as raised:
        callboard.check(scoring(length, **change))
    assert raised.value.key == key
    assert str(raised.value).startswith(key)
    assert fix in raised.value.fix != ""


def test_mistakes_in_a_file_or_a_flag():
    assert "policy.generate" in callboard.check(Path("quickstart.yaml"), simulate_gpus="2x80GiB")
    Path("bad.yaml").write_text(Path("quickstart.yaml").read_text() + "sed: 1\n")
    with pytest.raises(callboard.PipelineError) as raised:
        callboard.run("bad.yaml", set={"models.policy.replicas": "many"})
    in_file, in_set = raised.value.mistakes
    assert (in_file.key, in_file.place.split(":")[0]) == ("sed", "bad.yaml")
    assert in_set.key == "models.policy.replicas"
    with pytest.raises(callboard.PipelineError, match="no option steps; a key of the pipeline goes in set="):
        callboard.run(scoring(length), steps=2)
    with pytest.raises(callboard.PipelineError, match="no such file") as raised:
        callboard.check("quickstart.yaml", set={"data.path": "none.jsonl"})
    assert (raised.value.key, raised.value.fix.split(",")[0]) == ("data", "check data.path")
    with pytest.raises(TypeError, match="overrides as set="):
        callboard.run("quickstart.yaml", {"steps": 2})
    with pytest.raises(callboard.PipelineError, match="cannot read the pipeline"):
        callboard.check("--help")


def test_a_failure_has_the_functions_source_and_the_steps_before():
    def score(response: str) -> float:
        return 1 / (len(response) - 3)

    with pytest.raises(callboard.RunError, match=r"return 1 / \(len\(response\) - 3\)") as raised:
        callboard.run(scoring(score, retries={"user": 0}))
    assert raised.value.run.summary["state"] == "failed"
    assert len(raised.value.run.metrics) == raised.value.run.summary["steps"]


def test_metrics_that_are_not_finite_are_numbers():
    def score(response: str) -> float:
        callboard.metrics().mean("odd", math.nan)
        callboard.metrics().max("far", math.inf)
        return 1

    run = callboard.run(scoring(score))
    assert run.metrics == callboard.Run(run.out).metrics
    assert math.isnan(run.metrics[0]["reward/odd"])
    assert run.metrics[0]["reward/far"] == math.inf


def test_a_long_run_is_followed_stopped_and_resumed_with_all_of_its_steps():
    with callboard.run("quickstart.yaml", out="a", set=ENDLESS, wait=False) as run:
        with pytest.raises(TimeoutError):
            run.wait(0.01)
        for step, metrics in enumerate(run.follow(), 1):
            assert metrics["step"] == step
            if step == 300:
                break
    assert run.summary["state"] == "stopped"
    steps = run.summary["steps"] + 2
    for _ in range(2):  # the second has nothing left to do
        resumed = callboard.run("quickstart.yaml", out="a", set=SMALL | {"steps": steps}, resume=True)
        assert [each["step"] for each in resumed.metrics] == list(range(1, steps + 1))
        assert resumed.metrics[:-2] == run.metrics


def test_a_rollback_leaves_each_step_once():
    source = Path("model.py")
    source.write_text("""
import os, callboard
class Trainer(callboard.Actor):
    @callboard.method(mutates=True)
    def train(self, response: list[str]) -> None:
        if callboard.current().step == 6 and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(1)
        callboard.metrics().mean("died", os.path.exists("died"))
    def save(self, checkpoint): pass
    def load(self, checkpoint): pass
""")
    models = {"trainer": {"actor": "python:model.py:Trainer", "trains": True}}
    run = callboard.run(scoring(None, models=models, flow=[{"call": "trainer.train"}], steps=8))
    assert "rollback" in [event["kind"] for event in run.events]
    assert run.metrics == callboard.Run(run.out).metrics
    assert run.curve("trainer/died") == dict.fromkeys(range(1, 9), 1)


def test_a_function_works_in_the_scripts_folder_unless_a_workdir_is_given():
    Path("configs").mkdir()
    Path("configs/a.yaml").write_text("extends: ../quickstart.yaml")
    changes = SMALL | {"steps": 1, "models.reward.actor": lambda response: float(os.path.exists("quickstart.yaml"))}
    assert callboard.run("configs/a.yaml", set=changes).curve() == {1: 1}
    assert callboard.run("configs/a.yaml", set=changes | {"workdir": Path("configs")}).curve() == {1: 0}


def test_records_may_hold_dates():
    path = callboard.dataset([{"on": datetime.datetime(2020, 1, 2, 3)}])
    assert json.loads(Path(path).read_text()) == {"on": "2020-01-02T03:00:00"}


def test_threads_run_side_by_side():
    def score(scale):
        return callboard.run(scoring(lambda response: scale * len(response)), quiet=True)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        runs = list(pool.map(score, (1, 2, 3)))
    assert [run.metrics[0]["reward/mean"] for run in runs] == [1.5, 3, 4.5]
    assert len({run.out for run in runs}) == 3


SCRIPT = """
import callboard, os, time
WANTED = set("0123")
def score(response: str) -> float:
    return sum(digit in WANTED for digit in response)
changes = {changes} | {{"models.reward.actor": score}}
run = callboard.run("quickstart.yaml", out="run", resume=True, set=changes{options})
"""


def is_training():
    return Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size > 0


def assert_saved(state):
    summary = callboard.Run("run").summary
    assert summary["state"] in state
    assert f"step-{summary['steps']:08}" in summary["checkpoint"]


def test_the_same_script_resumes_unchanged_and_the_command_needs_no_script(script):
    for _ in range(2):
        process = script(SCRIPT.format(changes=SMALL | {"steps": 3}, options=""))
        _, said = process.communicate()
        assert process.returncode == 0, said
    assert "resuming quickstart from step 3; the config is unchanged\n" in said
    assert "changed code" not in said
    os.remove("train.py")
    resume = ["callboard-head", "run", "run/config.yaml", "--out", "run", "--resume", "--set", "steps=5"]
    subprocess.run(resume, env=os.environ | {"CALLBOARD_PYTHON": process.args[0]}, check=True)
    assert len(callboard.Run("run").metrics) == 5


def test_ctrl_c_saves_the_run_and_ends_the_script(script):
    terminal, its_end = pty.openpty()
    process = script(SCRIPT.format(changes=ENDLESS, options=""), stderr=its_end, env=os.environ | {"TERM": "xterm"})
    os.close(its_end)
    shown = b""
    while "░".encode() not in shown:
        shown += os.read(terminal, 4096)
    os.killpg(process.pid, signal.SIGINT)
    while b"KeyboardInterrupt" not in shown:
        shown += os.read(terminal, 4096)
    assert b"continue it with resume=True" in shown
    assert_saved(("cancelled", "stopped"))
    assert process.wait() == -signal.SIGINT
    os.close(terminal)


STOPPING = """import callboard

def score(response: str) -> float:
    size = len(response)
    if callboard.current().step == 2:
        breakpoint()
    return size

run = callboard.run("quickstart.yaml", "run", set={changes} | {{"steps": 3, "models.reward": {{"actor": score}}}})
print("the run has", run.summary["state"])
"""


def test_a_breakpoint_in_a_scripts_function_opens_pdb_on_its_terminal(project):
    (project / "train.py").write_text(STOPPING.format(changes=SMALL))
    typist = Path(__file__).parents[3] / "internal/test/e2e/debugging/testdata/terminal.py"
    typed = json.dumps(["ll\n", "p 'same' if size == len(response) else ''\n", "detach\n"])
    screen = subprocess.check_output([sys.executable, typist, typed, sys.executable, "train.py"], text=True)
    for part in ("size = len(response)", "\n'same'", "the run has succeeded"):
        assert part in screen


def test_a_killed_script_leaves_a_saved_run_although_it_has_forked(script, eventually):
    forks = "child = os.fork()\nif child: print(child, flush=True)\ntime.sleep(600)"
    process = script(SCRIPT.format(changes=ENDLESS, options=", wait=False") + forks)
    fork = int(process.stdout.readline())
    try:
        eventually(is_training)
        process.kill()
        eventually(lambda: callboard.Run("run").summary["state"] != "running")
    finally:
        os.kill(fork, signal.SIGKILL)
    assert_saved("stopped")


def test_a_script_that_ends_first_stops_its_run(script):
    process = script(SCRIPT.format(changes=ENDLESS, options=", wait=False") + "next(run.follow())")
    assert process.wait() == 0
    assert_saved("stopped")


def test_a_killed_program_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # for what it leaves
    run = callboard.run("quickstart.yaml", set=ENDLESS, wait=False)
    run._command.program.process.kill()
    with pytest.raises(callboard.RunError, match="callboard-head was killed by signal 9"):
        run.wait()
    assert run.summary["state"] == "failed"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        head = f"127.0.0.1:{probe.getsockname()[1]}"
    monkeypatch.setenv("CALLBOARD_TOKEN", subprocess.check_output(["callboard-head", "token"], text=True).strip())
    env = os.environ | {"CALLBOARD_PYTHON": sys.executable}
    commands = (
        ["callboard-head", "serve", "--listen", head, "--data-dir", "head"],
        ["callboard-worker", "--head", head, "--listen", "127.0.0.1:0", "--data-dir", "worker"],
    )
    processes = [subprocess.Popen(command, cwd=tmp_path, env=env) for command in commands]
    yield head
    for process in reversed(processes):
        process.kill()
        process.wait()


def test_submit_ships_a_function_and_stops_a_run(cluster, script, tmp_path, eventually):
    eventually(lambda: subprocess.run(["callboard-head", "ping", cluster], capture_output=True).returncode == 0)
    Path("helpers.py").write_text("def where(): return __file__")
    process = script(f"""
import callboard, helpers, os
def score(response: str, mapped: str) -> float:
    return sum("/worker/" in path for path in (helpers.where(), os.getcwd(), __file__, mapped))
changes = {SMALL} | {{"steps": 2, "models.reward.actor": score}}
changes["data.map"] = lambda record: {{"mapped": helpers.where()}}
run = callboard.submit("quickstart.yaml", "{tmp_path}/a", head="{cluster}", set=changes)
print(run.curve(), run.summary["state"])
""")
    printed, said = process.communicate()
    assert printed == "{1: 4, 2: 4} succeeded\n", said
    assert "not shipping" not in said

    runs = callboard.submit(scoring(length), tmp_path / "sweep", head=cluster, sweep={"steps": [1, 2]})
    assert [(len(run.metrics), run.summary["state"]) for run in runs] == [(1, "succeeded"), (2, "succeeded")]

    for detach in (False, True):
        run = callboard.submit(
            "quickstart.yaml", tmp_path / f"{detach}", head=cluster, set=ENDLESS, wait=False, detach=detach
        )
        run.stop()
        assert run.summary["state"] == callboard.Run(run.out).summary["state"] == "stopped"


def test_the_guides_examples_run(script):
    subprocess.run(["callboard-head", "init", ".", "--recipe", "grpo"], check=True)
    pages = "".join((Path(__file__).parents[3] / f"docs/{name}.md").read_text() for name in ("running", "experiments"))
    blocks = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    process = script("\n".join(blocks))
    printed, said = process.communicate()
    assert (process.returncode, printed.split()[0]) == (0, "succeeded"), said


def test_a_sweep_over_functions_returns_its_runs_and_resumes():
    def scaled(by):
        return lambda response: by * len(response) / (not os.path.exists(f"fail-{by}"))

    def sweep():
        values = {"models.reward.actor": [scaled(1), scaled(2)], "data.prompts_per_step": range(2, 5, 2)}
        return callboard.run(scoring(length, retries={"user": 0}), "sweep", sweep=values, resume=True)

    Path("fail-1").touch()
    with pytest.raises(callboard.RunError, match="ZeroDivisionError") as raised:
        sweep()
    assert [run.summary["state"] for run in raised.value.runs] == ["failed"] * 2 + ["succeeded"] * 2
    os.remove("fail-1")
    runs = sweep()
    assert [run.summary["metrics"]["reward/mean"] for run in runs] == [2.5, 2.5, 5, 5]
    assert [(run.swept["data.prompts_per_step"], len(run.metrics)) for run in runs] == [(2, 2), (4, 1)] * 2


def test_a_run_is_forked_evaluated_and_exported():
    evaluation = {"every_steps": 2, "prompts": 8, "data": {"path": "data/sort.jsonl"}}
    evaluation["flow"] = [{"call": "policy.generate"}, {"call": "reward.score"}]
    pipeline = {"extends": "quickstart.yaml", "steps": 4, "checkpoint": {"every_steps": 2}, "evaluation": evaluation}
    run = callboard.run(pipeline, set=SMALL)
    assert run.evaluate(2)["eval/reward/mean"] == run.curve("eval/reward/mean")[2]
    assert list(run.export("my model", 2).iterdir())
    fork = callboard.run(pipeline, set=SMALL, from_=f"{run}@2")
    assert fork.summary["weights_sha256"] == run.summary["weights_sha256"]
    assert fork.metrics == callboard.Run(fork).metrics
    with pytest.raises(callboard.PipelineError, match="step 3"):
        run.evaluate(3)
