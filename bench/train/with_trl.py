"""Runs a job in TRL: with_trl.py JOB SETTINGS RESULT, where SETTINGS is a JSON object of TRL's own."""

import itertools
import json
import statistics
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
from jobs import GROUP, KL_WEIGHT, LEARNING_RATE, LORA, Job, score, tool_template
from scripts import Prompter, multiply


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.monotonic())


def force_lengths(trainer: Any, lengths: list[int]) -> None:
    """Ends each response at its length and no sooner, under either of TRL's samplers. The list may change."""
    ends, generate = trainer.eos_token_ids, trainer.model.generate

    def generate_exactly(**inputs: Any) -> Any:
        limits = torch.tensor(lengths)

        def end_on_time(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            scores[:, ends] = -torch.inf
            scores[limits == tokens.shape[1] - inputs["input_ids"].shape[1] + 1, ends[0]] = 1e4
            return scores

        return generate(**inputs, logits_processor=[end_on_time])

    trainer.model.generate = generate_exactly
    manager = transformers.generation.continuous_batching.ContinuousBatchingManager
    add = manager.add_request

    def add_exactly(self: Any, **request: Any) -> Any:
        row = int(request["request_id"].removeprefix("req_"))  # they come sorted by their tokens
        return add(self, **request | {"max_new_tokens": lengths[row], "eos_token_id": -1})

    manager.add_request = add_exactly


def follow(trainer: Any, prompter: Prompter) -> None:
    """Has TRL sample as many tokens as the scripts' replies have, and then take those."""
    sample, lengths = trainer._generate_single_turn, list[int]()
    force_lengths(trainer, lengths)

    def generate(contexts: list[list[int]], *others: Any, **options: Any) -> Any:
        replies = list(map(prompter.reply, contexts))
        lengths[:] = map(len, replies)
        sampled, *rest = sample(contexts, *others, **options)
        if list(map(len, sampled)) != lengths:
            sys.exit(f"TRL sampled {list(map(len, sampled))} tokens, and the replies have {lengths}")
        return replies, *rest

    trainer._generate_single_turn = generate


def grpo(job: Job, settings: dict[str, Any]) -> Any:
    def reward(completions: list[Any], completion_ids: list[Any], log_metric: Any, **_: Any) -> list[float]:
        log_metric("response_tokens", statistics.mean(map(len, completion_ids)))
        return [score(each[-1]["content"] if job.scripts else each) for each in completions]

    config = trl.GRPOConfig(
        **settings,
        gradient_accumulation_steps=job.per_step * GROUP // settings["per_device_train_batch_size"],
        num_generations=GROUP,
        max_completion_length=max(job.lengths),
        beta=KL_WEIGHT if job.lora else 0,
        shuffle_dataset=False,
        disable_dropout=True,
    )
    options: dict[str, Any] = {}
    if job.lora:
        options["peft_config"] = peft.LoraConfig(r=LORA["rank"], lora_alpha=LORA["alpha"], target_modules="all-linear")
    if job.scripts:
        tokenizer = transformers.AutoTokenizer.from_pretrained(job.model, padding_side="left")
        tokenizer.chat_template = tool_template().read_text()
        options |= {"tools": [multiply], "processing_class": tokenizer}
    trainer = trl.GRPOTrainer(job.model, reward, config, datasets.Dataset.from_list(job.records), **options)
    if job.scripts:
        follow(trainer, Prompter(job.scripts, GROUP, tokenizer))
    else:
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
        "response_tokens": [step.get("response_tokens") for step in steps],
        "grad_norms": [step["grad_norm"] for step in steps],
    }
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
