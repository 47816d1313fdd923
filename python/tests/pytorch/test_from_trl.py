"""Runs the files that docs/from-trl.md shows, with a tiny model and fewer steps."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

ROOT = Path(__file__).parents[3]


def test_the_script_and_the_pipeline_do_the_same_job(head, llama, tmp_path):
    shown = re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/from-trl.md").read_text(), re.DOTALL)
    assert [name for name, _ in shown] == ["rewards.py", "train.py", "grpo.yaml"]
    for name, text in shown:
        text = re.sub(r"(steps(=|: ))40", r"\g<1>3", text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", llama))
        (tmp_path / name).write_text(text.replace("use_cpu=True", "use_cpu=True, logging_steps=1"))
    shutil.copy(ROOT / "configs/hf/data/lookups.jsonl", tmp_path)

    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True)
    theirs = json.loads((tmp_path / "runs/trl/checkpoint-3/trainer_state.json").read_text())["log_history"]
    run = head(tmp_path / "grpo.yaml", out=tmp_path / "runs/callboard")

    assert run.series("trainer/learning_rate") == pytest.approx([step["learning_rate"] for step in theirs])
    assert run.series("data/rows") == [64] * 3
    for ours, step in zip(run.lines("metrics.jsonl"), theirs, strict=True):
        assert ours["reward/mean"] == pytest.approx(ours["correct/mean"] + 0.2 * ours["brief/mean"], rel=1e-5)
        assert ours["response_tokens/max_length"] == step["completions/max_length"] == 16
        # The two draw other samples from one distribution.
        assert ours["brief/mean"] == pytest.approx(step["rewards/brief/mean"], abs=0.04)
        assert ours["truncated/mean"] == pytest.approx(step["completions/clipped_ratio"], abs=0.3)
        assert ours["trainer/entropy"] == pytest.approx(step["entropy"], rel=0.05)
        assert ours["advantage/flat_groups"] == step["frac_reward_zero_std"] and ours["trainer/grad_norm"] > 0
    transformers.AutoModelForCausalLM.from_pretrained(run.folder / "final/trainer")
