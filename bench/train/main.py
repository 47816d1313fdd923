"""Times whole training steps in Callboard and in TRL, in turn. See docs/performance.md."""

import argparse
import dataclasses
import fnmatch
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import transformers
from jobs import GROUP, KL_WEIGHT, LEARNING_RATE, LORA, ROOT, Job, Maker, tool_template
from limits import Limits, Machine

HERE = Path(__file__).parent
# With this, malloc keeps what is freed. TRL is a quarter faster for it.
KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x10000000000:glibc.malloc.hugetlb=1"
}
STATIC = {"cache_implementation": "static"}
PADDING_FREE = {"padding_free": True, "max_length": None}
CONTINUOUS = {
    "use_transformers_continuous_batching": True,
    "transformers_continuous_batching_config": {"num_blocks": 256, "block_size": 32, "max_batch_tokens": 1024},
}


@dataclasses.dataclass
class Case:
    name: str
    target: float
    pipeline: str
    job: Callable[[Maker], Job]
    trl: dict[str, Any]
    """The fastest of the settings that docs/performance.md lists."""


def rows_per_pass(rows: int) -> dict[str, Any]:
    return {"per_device_train_batch_size": rows}


CASES = [
    Case("grpo_short", 2, "lookup", lambda make: make.grpo(2, 0, [96] * 16), rows_per_pass(16) | STATIC),
    Case("grpo_long_prompt", 4, "lookup", lambda make: make.grpo(1, 600, [48] * 8), rows_per_pass(2)),
    Case(
        "grpo_long_tail", 3, "lookup", lambda make: make.grpo(2, 0, make.long_tail(16)), rows_per_pass(2) | CONTINUOUS
    ),
    Case("grpo_lora_kl", 2, "lora", lambda make: make.grpo(2, 0, [96] * 16, lora=True), rows_per_pass(16) | STATIC),
    Case("grpo_tools", 2, "lookup", lambda make: make.episodes(1), rows_per_pass(2) | CONTINUOUS),
    Case("reward_model", 1.3, "reward-model", lambda make: make.replies("reward_model", 16), rows_per_pass(1)),
    Case("sft", 1.2, "sft", lambda make: make.replies("sft", 16), rows_per_pass(4) | PADDING_FREE),
    Case("dpo", 1.5, "dpo", lambda make: make.replies("dpo", 16), rows_per_pass(1)),
]
MEMORY_CASE = "grpo_long_prompt"


@dataclasses.dataclass
class Outcome:
    gigabytes: float
    seconds: list[float]
    """Of each step but the first."""
    response_tokens: list[float | None]
    grad_norms: list[float]

    def check(self, job: Job, who: str) -> None:
        wanted = statistics.mean(job.lengths) if job.lengths else None
        if self.response_tokens != [wanted] * job.steps or len(self.seconds) != job.steps - 1:
            sys.exit(f"{who} sampled {self.response_tokens} tokens a row, and the job has {wanted} in each step")
        if not all(norm > 0 for norm in self.grad_norms):
            sys.exit(f"{who} had nothing to learn in some step: its gradients' norms were {self.grad_norms}")


def memory_in_use() -> float:
    """Returns the gigabytes of the machine's memory that no file backs, which takes in Callboard's store."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0] in ("AnonPages:", "Shmem:")) * 1024 / 1e9


def run(command: list[Any], env: dict[str, str], log: Path) -> float:
    """Returns by how many gigabytes the memory in use has risen at most."""
    before = peak = memory_in_use()
    with log.open("w") as out, subprocess.Popen(command, env=os.environ | env, stdout=out, stderr=out) as process:
        while process.poll() is None:
            time.sleep(0.1)
            peak = max(peak, memory_in_use())
    if process.returncode:
        sys.exit(f"{log.read_text()[-4000:]}\n{command[0]} has failed; {log} has all that it said")
    return peak - before


def with_trl(case: Case, job: Job, settings: dict[str, Any], folder: Path, log: Path) -> Outcome:
    job.write(folder / "job.json")
    command = [HERE / "with_trl.py", folder / "job.json", json.dumps(case.trl | settings), folder / "result.json"]
    gigabytes = run([sys.executable, *command], KEEP_MEMORY, log)
    return Outcome(gigabytes, **json.loads((folder / "result.json").read_text()))


def with_callboard(case: Case, job: Job, options: argparse.Namespace, folder: Path, log: Path) -> Outcome:
    """Runs a shipped pipeline. What it changes says what the job is, and nothing of how to do it."""
    (folder / "data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in job.records))
    trainer = "reward" if job.kind == "reward_model" else "trainer"
    changes: dict[str, Any] = {
        "steps": job.steps,
        "data": {"path": str(folder / "data.jsonl"), "prompts_per_step": job.per_step, "shuffle": False},
        "evaluation": None,
        f"models.{trainer}.config.model": job.model,
        f"models.{trainer}.config.learning_rate": LEARNING_RATE,
    }
    if job.lengths:
        changes |= {
            "data.samples_per_prompt": GROUP,
            "models.policy.actor": f"python:{HERE / 'exact_policy.py'}:Policy",
            "models.policy.config": {"model": job.model, "lengths": job.lengths},
            "models.reward": {"actor": f"python:{HERE / 'jobs.py'}:score"},
            "flow.0.args": {"max_new_tokens": max(job.lengths)},
        }
    if job.scripts:
        template = str(tool_template())
        changes |= {
            "models.policy.config": {"model": job.model, "chat_template": template, "scripts": job.scripts},
            "models.agent": {
                "actor": "python:callboard.agents:ToolAgent",
                "config": {"tools": [f"{HERE / 'scripts.py'}:multiply"], "max_turns": max(map(len, job.scripts))},
            },
            "flow.0": {"call": "agent.run", "uses": "policy", "args": changes.pop("flow.0.args")},
        }
    if job.lora:
        changes |= {"models.trainer.config.lora": LORA, "flow.4.args.kl_weight": KL_WEIGHT}
    if options.without_onednn:
        actors = {trainer: "RewardTrainer" if trainer == "reward" else "Trainer"}
        actors |= {"policy": "Policy"} if job.lengths else {}
        changes |= {f"models.{name}.actor": f"python:{HERE / 'without_onednn.py'}:{it}" for name, it in actors.items()}
    flags = [part for key, value in changes.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    command = [options.head, "run", ROOT / f"configs/hf/{case.pipeline}.yaml", "--out", folder / "run", *flags]
    gigabytes = run(command, {"CALLBOARD_PYTHON": sys.executable}, log)

    def series(file: str, key: str) -> list[Any]:
        return [json.loads(line).get(key) for line in (folder / "run" / file).read_text().splitlines()]

    lengths, norms = (series("metrics.jsonl", key) for key in ("response_tokens/length", f"{trainer}/grad_norm"))
    return Outcome(gigabytes, series("timings.jsonl", "seconds")[1:], lengths, norms)


def table(results: list[dict[str, Any]]) -> str:
    targets = {case.name: case.target for case in CASES}
    lines = ["| case | unit | Callboard | TRL | limit | ratio | target | of the limit | met |", "|---" * 9 + "|"]
    for each in results:
        target, share = targets.get(each["case"], 1), each["limit"] / each["callboard"]
        met = "yes" if each["ratio"] >= target else "by the limit" if share >= 0.7 else "no"
        figures = [f"{each[key]:.3g}" for key in ("callboard", "trl", "limit")]
        ratios = [f"{each['ratio']:.2f}\N{MULTIPLICATION SIGN}", f"{target}\N{MULTIPLICATION SIGN}"]
        lines.append(f"| {' | '.join([each['case'], each['unit'], *figures, *ratios, f'{share:.0%}', met])} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--head", required=True, help="the program callboard-head")
    parser.add_argument("--cases", default="*", help="names or patterns, with commas between")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--scale", type=float, default=1, help="stretches the lengths")
    parser.add_argument("--steps", type=int, default=4, help="the first is not timed")
    parser.add_argument("--trl", type=json.loads, default={}, help="further settings for TRL, as JSON")
    parser.add_argument("--without-onednn", action="store_true", help="gives Callboard TRL's matrix library")
    options = parser.parse_args()
    cases = [case for case in CASES if any(fnmatch.fnmatch(case.name, each) for each in options.cases.split(","))]
    if not cases or options.steps < 2:
        parser.error(f"give at least two steps, and cases among {', '.join(case.name for case in CASES)}")

    out, tokenizer = ROOT / "bench/out", transformers.AutoTokenizer.from_pretrained(options.model)
    limits, results = Limits(options.model, tokenizer), []
    for case in cases:
        job, machine = case.job(Maker(options.model, tokenizer, options.steps, options.scale)), Machine.measure()
        with tempfile.TemporaryDirectory() as folder:
            ours = with_callboard(case, job, options, Path(folder), out / f"{case.name}.callboard.log")
            theirs = with_trl(case, job, options.trl, Path(folder), out / f"{case.name}.trl.log")
        print(f"{case.name}, at {machine.flops / 1e9:.0f} GFLOP/s and {machine.bytes_per_second / 1e9:.0f} GB/s")
        for who, outcome in (("Callboard", ours), ("TRL", theirs)):
            outcome.check(job, who)
            print(
                f"  {who}:", *(f"{each:.2f} s," for each in outcome.seconds), f"{outcome.gigabytes:.2f} GB", flush=True
            )
        medians = [statistics.median(each.seconds) for each in (ours, theirs)]
        results.append(result(case.name, "s/step", medians[0], medians[1], limits.seconds(job, machine)))
        if case.name == MEMORY_CASE:
            results.append(result("peak_memory", "GB", ours.gigabytes, theirs.gigabytes, limits.gigabytes()))
    results.sort(key=lambda each: each["unit"] == "GB")
    (out / "train.json").write_text(json.dumps(results, indent=2) + "\n")
    (out / "train.md").write_text(table(results))
    print(table(results), end="")


def result(case: str, unit: str, ours: float, theirs: float, limit: float) -> dict[str, Any]:
    return {"case": case, "unit": unit, "callboard": ours, "trl": theirs, "limit": limit, "ratio": theirs / ours}


if __name__ == "__main__":
    main()
