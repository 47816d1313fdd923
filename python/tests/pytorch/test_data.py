"""Data that the real package datasets has saved, or finds on a stand-in for the hub, against its JSON Lines."""

import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import time

import datasets
import psutil
import pyarrow
import pyarrow.parquet
import pytest
from hub import TOKEN, Hub

# Every Python of a test refuses, and notes, any other host than the stand-in.
ONLY_LOOPBACK = """
import os, sys
def refuse(event, arguments):
    address = arguments[:1] if event == "socket.getaddrinfo" else arguments[1] if event == "socket.connect" else None
    if isinstance(address, tuple) and address[0] != "127.0.0.1":
        open(os.path.join(os.path.dirname(__file__), "strayed"), "a").write(repr(address))
        raise OSError("only loopback")
sys.addaudithook(refuse)
for name in os.environ.get("ABSENT", "").split():
    sys.modules[name] = None
"""
CARD = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: main/train-*}
  - {split: test, path: main/test-*}
- config_name: socratic
  data_files:
  - {split: train, path: socratic/train-*}
---
"""
# It waits at the third record while the file `hold` is there.
REWARD = """
import os, time
def score(prompt, answer):
    while answer == "2" and os.path.exists("hold"):
        open("held", "w").close()
        time.sleep(0.02)
    return float(len(prompt))
"""


def records(first, end, word="sum"):
    return [
        {
            "prompt": [{"role": "user", "content": f'{word} {n} "é"\n'}],
            "answer": str(n),
            "level": n % 3,
            "share": n / 8,
            "tags": ["a", "b"][: n % 3],
            "extra": {"hard": n % 2 == 0, "note": None if n % 2 else "even"},
        }
        for n in range(first, end)
    ]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def maths(word="sum"):
    return {
        "README.md": CARD,
        "main/train-00000-of-00002.parquet": parquet(records(0, 4, word)),
        "main/train-00001-of-00002.parquet": parquet(records(4, 8, word)),
        "main/test-00000-of-00001.parquet": parquet(records(8, 10, word)),
        "socratic/train-00000-of-00001.parquet": parquet(records(10, 12, word)),
    }


class Project:
    def __init__(self, folder, binary, hub):
        self.folder, self.binary, self.hub = folder, binary, hub
        (folder / "site").mkdir()
        (folder / "site/sitecustomize.py").write_text(ONLY_LOOPBACK)
        (folder / "reward.py").write_text(REWARD)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        self.env |= {"CALLBOARD_PYTHON": sys.executable, "PYTHONPATH": str(folder / "site")}
        self.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(folder / ".cache")}

    def start(self, verb, data, *flags, **env):
        data = data if isinstance(data, dict) else {"path": data}
        pipeline = {"version": 1, "save_rows": True, "data": {"prompts_per_step": 2} | data}
        pipeline |= {"models": {"reward": {"actor": "python:reward.py:score"}}, "flow": [{"call": "reward.score"}]}
        (self.folder / "p.yaml").write_text(json.dumps(pipeline))
        options = {"cwd": self.folder, "env": self.env | env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([self.binary, verb, "p.yaml", *flags], text=True, **options)

    def head(self, code, *arguments, **env):
        return finish(self.start(*arguments, **env), code)

    def rows(self, out):
        """As text, so that 1 differs from 1.0 and from True."""
        lines = (self.folder / out / "rows.jsonl").read_text().splitlines()
        return json_lines(map(json.loads, lines))

    def rows_of(self, data, out="run", **env):
        self.head(0, "run", data, "--out", out, **env)
        return self.rows(out)

    def rows_of_json_lines(self, rows):
        (self.folder / "plain.jsonl").write_text(json_lines(rows))
        text = self.rows_of("plain.jsonl", "plain")
        assert text.count("\n") == len(rows)
        return text


def finish(process, code):
    with process:
        output = process.communicate(timeout=300)[0]
    assert process.returncode == code, output
    return output


@pytest.fixture
def project(tmp_path, binary):
    with Hub() as hub:
        hub.push("lab/maths", maths())
        yield Project(tmp_path, binary, hub)
        hub.shutdown()
    assert not (tmp_path / "site/strayed").exists()


def test_saved_data_sets_give_the_rows_of_their_json_lines(project):
    whole = datasets.Dataset.from_list([row | {"options": {"tools": {}}} for row in records(0, 40)])
    whole.select([9, 3, 1, 7, 5]).save_to_disk(project.folder / "one", num_shards=3)
    splits = whole.train_test_split(test_size=10, seed=1)
    splits.save_to_disk(project.folder / "both")
    (project.folder / "one/cache-left-by-map.arrow").write_bytes(b"no part of it")
    ranges = {"test[:25%]": slice(2), "test[-3:]": slice(7, 10), "test[3:5]": slice(3, 5)}
    expected = [whole[n] for n in (9, 3, 1, 7, 5)] + splits["train"].to_list()
    expected += [row for rows in ranges.values() for row in splits["test"].to_list()[rows]]

    paths = ["one", "both", *({"path": "both", "split": split} for split in ranges)]
    assert project.rows_of(paths, ABSENT="datasets") == project.rows_of_json_lines(expected)

    assert 'has no split "dev"; choose from train, test' in project.head(2, "check", {"path": "both", "split": "dev"})
    assert "-m pip install pyarrow`" in project.head(2, "check", "one", ABSENT="pyarrow")
    shard = project.folder / "one/data-00001-of-00003.arrow"
    shard.write_bytes(shard.read_bytes()[:-100])
    assert f"{shard}: the file is damaged or cut short" in project.head(2, "check", "one")


def test_data_on_the_hub_gives_the_rows_of_its_json_lines_also_offline(project):
    hub = project.hub
    hub.push("lab/maths", maths("older"), "v/1")
    hub.push("lab/lines", {"train.jsonl.gz": gzip.compress(json_lines(records(20, 22)).encode()), "test.jsonl": "{}"})
    # Only datasets knows what `field` means.
    card = "---\nconfigs:\n- {config_name: default, data_files: all.json, field: rows}\n---\n"
    hub.push("lab/nested", {"README.md": card, "all.json": json.dumps({"rows": records(30, 33)})})
    hub.private.add("lab/lines")
    paths = [
        {"path": "hf://datasets/lab/maths", "subset": "main"},
        {"path": "hf://datasets/lab/maths", "subset": "socratic"},
        {"path": "hf://datasets/lab/maths@v%2F1", "subset": "main", "split": "train[1:3]"},
        {"path": "hf://datasets/lab/maths@v%2F1/main", "split": "test"},
        "hf://datasets/lab/maths/main/test-*.parquet",
        "hf://datasets/lab/lines",
        "hf://datasets/lab/nested",
    ]
    expected = records(0, 8) + records(10, 12) + records(1, 3, "older") + records(8, 10, "older") + records(8, 10)
    expected = project.rows_of_json_lines(expected + records(20, 22) + records(30, 33))
    assert project.rows_of(paths, HF_TOKEN=TOKEN) == expected
    assert hub.downloads.count("main/train-00001-of-00002.parquet") == 1, "a range ends in the older one's first file"
    assert "test.jsonl" not in hub.downloads
    for file in (project.folder / "run").rglob("*"):
        assert file.is_dir() or TOKEN.encode() not in file.read_bytes(), file

    hub.downloads.clear()
    assert project.rows_of(paths, "offline", HF_HUB_OFFLINE="1", ABSENT="datasets") == expected
    hub.broken = True
    assert "as it was last seen" in project.head(0, "check", paths, ABSENT="datasets")
    assert not hub.downloads


def test_a_cards_features_and_a_maps_text_decide_the_types_of_cells(project):
    features = "[{name: prompt, dtype: string}, {name: answer, dtype: string}]"
    table = "prompt,answer\na,42\n"
    project.hub.push("lab/table", {"README.md": f"---\ndataset_info: {{features: {features}}}\n---\n", "t.csv": table})
    assert json.loads(project.rows_of("hf://datasets/lab/table"))["answer"] == "42"

    (project.folder / "t.csv").write_text(table)
    (project.folder / "m.py").write_text('text = lambda r: {"answer": r["answer"].strip()}\nsame = lambda r: {**r}\n')
    for name, answer in {"text": "42", "same": 42}.items():
        assert json.loads(project.rows_of({"path": "t.csv", "map": f"python:m.py:{name}"}, name))["answer"] == answer


def test_what_load_dataset_has_cached_serves_offline_but_only_for_its_commit(project):
    load = "import datasets, sys; datasets.load_dataset('lab/maths', 'main', revision=sys.argv[1])"
    first = project.hub.branches["lab/maths"]["main"]
    project.hub.branches["lab/maths"]["v1"] = first
    env = project.env | {"HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    subprocess.run([sys.executable, "-c", load, "v1"], env=env, check=True)
    second = project.hub.push("lab/maths", maths("newer"))

    data = {"path": "hf://datasets/lab/maths@v1", "subset": "main", "split": "test"}
    assert project.rows_of(data, HF_HUB_OFFLINE="1") == project.rows_of_json_lines(records(8, 10))
    refusal = project.head(2, "check", data | {"path": f"hf://datasets/lab/maths@{second}"}, HF_HUB_OFFLINE="1")
    assert "HF_HUB_OFFLINE is set, and the cache on" in refusal


@pytest.mark.parametrize(
    ("data", "env", "said"),
    [
        ("hf://datasets/lab/math", {}, "has no such data set, or it is private; check the name, or set HF_TOKEN"),
        ("hf://datasets/lab/maths@v9", {}, 'has no branch, tag or commit "v9"'),
        ("hf://datasets/lab/maths", {}, "add `subset: NAME`; choose from main, socratic"),
        ({"path": "hf://datasets/lab/maths", "subset": "mian"}, {}, 'no subset "mian"; did you mean "main"?'),
        ({"path": "hf://datasets/lab/maths", "subset": "main", "split": "dev"}, {}, "choose from test, train"),
        ("hf://datasets/lab/maths/main/test.parquet", {}, "no file matches; choose from main/test-00000"),
        ("hf://datasets/lab/gated", {}, "it is gated; accept its terms on its page, and set HF_TOKEN"),
        ("hf://datasets/lab/maths", {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set, and the cache on"),
        ("hf://datasets/lab/maths", {"ABSENT": "datasets huggingface_hub"}, "-m pip install datasets`"),
    ],
)
def test_a_mistake_about_the_hub_is_named_with_its_fix(project, data, env, said):
    project.hub.push("lab/gated", {"train.parquet": parquet(records(0, 2))})
    project.hub.gated.add("lab/gated")
    refusal = project.head(2, "check", data, **env)
    assert said in refusal
    assert "data.path: hf://datasets/lab/" in refusal
    assert "Traceback" not in refusal


def test_a_run_keeps_to_its_commit_through_a_kill_and_a_resume(project):
    data = {"path": "hf://datasets/lab/maths/main/train-*", "prompts_per_step": 1}
    (project.folder / "hold").touch()
    run = project.start("run", data, "--out", "run", "--set", "steps=7")
    while not (project.folder / "held").exists():
        assert run.poll() is None, run.stdout.read()
        time.sleep(0.02)
    moved = project.hub.push("lab/maths", maths("newer"))
    shutil.rmtree(project.folder / ".cache")  # as on another worker
    children = psutil.Process(run.pid).children(recursive=True)
    (reader,) = [each for each in children if each.cmdline() == ["callboard-actor", "_data/0/0"]]
    reader.kill()
    (project.folder / "hold").unlink()
    finish(run, 0)
    assert (project.folder / ".cache").exists(), "the reader has started again"

    said = project.head(0, "run", data, "--out", "run", "--resume")
    assert f"has moved to commit {moved[:12]}; the run keeps to" in said
    assert project.rows("run") == project.rows_of_json_lines(records(0, 8))

    said = project.head(0, "run", data | {"epochs": 2}, "--out", "run", "--resume", "--new-data")
    assert "has changed" in said
    assert project.rows("run").count("newer") == 8


def test_a_fork_and_an_evaluation_keep_to_the_commits_of_their_origin(project):
    def push(word):
        rows = [{"prompt": word, "answer": "0"}] * 4
        return project.hub.push("lab/words", {"train.jsonl": json_lines(rows), "test.jsonl": json_lines(rows)})

    push("123")
    flags = [
        "--set=save_rows=false",
        "--set=models.trainer={actor: 'builtin:tiny-lm', trains: true}",
        "--set=flow=[{call: trainer.generate}, {call: reward.score}, {call: advantage.grpo}, {call: trainer.train}]",
        "--set=models.advantage.actor=builtin:advantage",
        "--set=evaluation={data: {path: 'hf://datasets/lab/words/test.jsonl'}, flow: [{call: reward.score}]}",
        "--set=checkpoint.every_steps=1",
    ]
    data = {"path": "hf://datasets/lab/words/train.jsonl", "samples_per_prompt": 2}
    project.head(0, "run", data, "--out", "run", *flags)
    moved = f"has moved to commit {push('12345')[:12]}"

    assert moved in project.head(0, "run", data, "--from", "run@1", "--out", "fork", *flags)
    assert json.loads((project.folder / "fork/metrics.jsonl").read_text().splitlines()[-1])["reward/mean"] == len("123")
    command = [project.binary, "eval", "run", "--json"]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert moved in done.stderr
    assert json.loads(done.stdout)["eval/reward/mean"] == len("123")
