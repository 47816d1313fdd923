"""A Hugging Face run is forked, evaluated and exported."""

import json
import os
import subprocess
import sys

import torch
import transformers
from test_pipelines import actor

SAMPLING = {"call": "policy.generate", "args": {"max_new_tokens": 6}}


def test_a_fork_an_evaluation_and_an_export_agree_with_the_run(head, binary, llama, tmp_path):
    (tmp_path / "reward.py").write_text("def score(response: str) -> float:\n    return sum(map(ord, response))\n")
    pipeline = {
        "steps": 4,
        "data": {"prompts_per_step": 2, "samples_per_prompt": 4},
        "models": {
            "policy": actor("Policy", llama, weights_from="trainer"),
            "reward": {"actor": f"python:{tmp_path}/reward.py:score"},
            "advantage": {"actor": "builtin:advantage"},
            "trainer": actor("Trainer", llama, {"learning_rate": 0.05, "schedule": "linear"}, trains=True),
        },
        "flow": [SAMPLING, {"call": "reward.score"}, {"call": "advantage.grpo"}, {"call": "trainer.train"}],
        "evaluation": {"every_steps": 2, "data": {"path": "data.jsonl"}, "flow": [SAMPLING, {"call": "reward.score"}]},
        "checkpoint": {"every_steps": 2},
    }
    run = head(pipeline, records=[{"prompt": "123"[: 1 + n % 3]} for n in range(7)])
    fork = head(run.folder / "config.yaml", "--from", f"{run.folder}@2")
    assert fork.lines("metrics.jsonl")[3]["eval/reward/mean"] == run.lines("metrics.jsonl")[3]["eval/reward/mean"]
    torch.testing.assert_close(fork.weights("trainer"), run.weights("trainer"), rtol=0, atol=0)

    env = os.environ | {"CALLBOARD_PYTHON": sys.executable}
    figures = json.loads(subprocess.check_output([binary, "eval", f"{run.folder}@2", "--json"], env=env))
    assert figures == {name: value for name, value in run.lines("metrics.jsonl")[1].items() if name.startswith("eval/")}

    subprocess.run([binary, "export", run.folder, tmp_path / "model"], check=True)
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(exported.state_dict(), run.weights("trainer"), rtol=0, atol=0)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "model")("1").input_ids
    assert not list((tmp_path / "model").glob("training-state*"))
