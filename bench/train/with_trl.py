"""Runs a job in TRL: with_trl.py JOB SETTINGS RESULT, where SETTINGS is a JSON object of TRL's own."""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from jobs import GROUP, KL_WEIGHT, LEARNING_RATE, LORA, Job, score


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.monotonic())


def force_lengths(trainer: Any, lengths: list[int]) -> None:
    """Ends each response at its length and no sooner, under either of TRL's samplers."""
    ends, generate, limits = trainer.eos_token_ids, trainer.model.generate, torch.tensor(lengths)

    def generate_exactly(**inputs: Any) -> Any:
        def end_on_time(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            scores[:, ends] = -torch.inf
            scores[limits == tokens.shape[1] - inputs["input_ids"].shape[1] + 1, ends[0]] = 1e4
            return scores

        return generate(**inputs, logits_processor=[end_on_time])

    trainer.model.generate = generate_exactly
    manager = transformers.generation.continuous_batching.ContinuousBatchingManager
    add, next_length = manager.add_request, itertools.cycle(lengths)

    def add_exactly(self: Any, **request: Any) -> Any:
        return add(self, **request | {"max_new_tokens": next(next_length), "eos_token_id": -1})

    manager.add_request = add_exactly


def grpo(job: Job, settings: dict[str, Any]) -> Any:
    def reward(completions: list[str], **_: Any) -> list[float]:
        return list(map(score, completions))

    config = trl.GRPOConfig(
        **settings,
        gradient_accumulation_steps=job.per_step * GROUP // settings["per_device_train_batch_size"],
        num_generations=GROUP,
        max_completion_length=max(job.lengths),
        beta=KL_WEIGHT if job.lora else 0,
        shuffle_dataset=False,
        disable_dropout=True,
    )
    lora = peft.LoraConfig(r=LORA["rank"], lora_alpha=LORA["alpha"], target_modules="all-linear") if job.lora else None
    trainer = trl.GRPOTrainer(job.model, reward, config, datasets.Dataset.from_list(job.records), peft_config=lora)
    force_lengths(trainer, job.lengths)
    return trainer


def on_replies(job: Job, settings: dict[str, Any]) -> Any:
    trainer, config, own = {
        "reward_model": (trl.RewardTrainer, trl.RewardConfig, {"center_rewards_coefficient": 0.01}),
        "sft": (trl.SFTTrainer, trl.SFTConfig, {}),
        "dpo": (trl.DPOTrainer, trl.DPOConfig, {}),
    }[job.kind]
    passes = job.per_step // settings["per_device_train_batch_size"]
    args = config(**{"gradient_accumulation_steps": passes, "train_sampling_strategy": "sequential"} | own | settings)
    return trainer(job.model, args=args, train_dataset=datasets.Dataset.from_list(job.records))


def main(job_file: str, settings: str, result_file: str) -> None:
    job, clock = Job.read(job_file), Clock()
    with tempfile.TemporaryDirectory() as out:
        common = {
            "output_dir": out,
            "use_cpu": True,
            "bf16": False,
            "model_init_kwargs": {"dtype": "float32"},
            "gradient_checkpointing": False,
            "pad_to_multiple_of": None,
            "learning_rate": LEARNING_RATE,
            "max_steps": job.steps,
            "logging_steps": 1,
            "save_strategy": "no",
            "report_to": [],
        }
        trainer = (grpo if job.lengths else on_replies)(job, common | json.loads(settings))
        trainer.add_callback(clock)
        trainer.train()
    steps = trainer.state.log_history[: job.steps]
    result = {
        "seconds": [end - start for start, end in itertools.pairwise(clock.ends)],
        "response_tokens": [step.get("completions/mean_length") for step in steps],
        "grad_norms": [step["grad_norm"] for step in steps],
    }
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
