"""The README's script runs as it is written, after one pip install into a new environment."""

import ast
import os
import re
import shutil
import site
import string
import subprocess
import sys

import pytest
import tomllib
import torch
import transformers
from conftest import ROOT, Run, save_tiny

SCRIPT = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
# Without -trimpath, the builds are served from the cache that the other tests have filled.
BUILD = os.environ | {"CALLBOARD_GOFLAGS": ""}


def wheel(folder):
    subprocess.run(["make", "wheel", f"DIST={folder}", "DIST_GOFLAGS="], cwd=ROOT, check=True)
    (built,) = folder.glob("callboard-*-py3-none-manylinux_2_*.whl")
    return f"{built}[hf]"


def git_url(folder):
    """Commits the checkout as it is now to a repository of its own."""
    git = [
        "git",
        f"--git-dir={folder}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
    ]
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    for command in (["add", "--all"], ["commit", "--quiet", "--message=test"]):
        subprocess.run([*git, *command], cwd=ROOT, check=True)
    return f"callboard[hf] @ git+file://localhost{folder}"


def new_environment(folder):
    """It borrows this interpreter's packages, torch and pip among them."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python3.*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_readmes_script_trains_after_one_pip_install(source, tmp_path):
    work = tmp_path / "my work"
    python = new_environment(work / ".venv")
    subprocess.run([python, "-m", "pip", "install", "--quiet", source(tmp_path / "source")], env=BUILD, check=True)

    # A folder of the model's name stands in for the hub. PATH has neither Go nor any Python.
    model = work / re.search(r'"model": "(.*?)"', SCRIPT)[1]
    classes = transformers.AutoModelForCausalLM, transformers.LlamaConfig
    save_tiny(model, *classes, characters=string.printable, intermediate_size=24)
    bare = {"cwd": work, "env": {"PATH": str(work), "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}, "text": True}
    (work / "train.py").write_text(SCRIPT)
    assert SCRIPT.count("\n") <= 15
    curve = ast.literal_eval(subprocess.check_output([python, "train.py"], **bare))

    (run,) = map(Run, work.glob("runs/*"))
    assert curve == dict(enumerate(run.series("reward/mean"), 1))
    assert len(curve) == 8
    samples = run.lines("samples.jsonl")
    assert [row["reward"] for row in samples] == [len(re.findall("[A-Z]", row["response"])) for row in samples]
    before, after = classes[0].from_pretrained(model).state_dict(), run.weights("trainer")
    assert not any(torch.equal(before[name], after[name]) for name in before)

    # The programs find the environment's Python by themselves.
    plan = subprocess.check_output([python.with_name("callboard-head"), "check", run.folder / "config.yaml"], **bare)
    assert "reward.score" in plan
    version = subprocess.check_output([python, "-c", "import callboard; print(callboard.__version__)"], **bare).strip()
    assert re.fullmatch(r"[\d.]+(\+g[0-9a-f]{12}(\.dirty)?)?", version)
    assert f" {version} " in subprocess.check_output([python.with_name("callboard-worker"), "--version"], **bare)


def test_a_source_install_without_go_says_so(tmp_path):
    for tool in ("sh", "sed", "dirname"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", ROOT]
    done = subprocess.run(command, env=BUILD | {"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode != 0
    assert re.search(r"needs Go 1\.\d+ on PATH; install it", done.stdout + done.stderr)

    # The package alone needs none, and says the same of itself.
    subprocess.run([*command[:-1], ROOT / "python"], env=BUILD | {"PATH": str(tmp_path)}, check=True)
    assert (tmp_path / "site/callboard/testing.py").exists()
    assert not (tmp_path / "site/bin").exists()
    whole, alone = (tomllib.loads((ROOT / it / "pyproject.toml").read_text())["project"] for it in (".", "python"))
    assert whole == alone | {"license-files": ["LICENSE"]}
