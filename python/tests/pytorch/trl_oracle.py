"""Records the gradients of TRL's own training loop, and has an actor that repeats its updates here."""

import dataclasses
import tempfile
import zlib

import numpy as np
import torch
from oracle import worst_error

import callboard
from callboard import hf
from callboard.hf._settings import DPOArgs, SFTArgs, TrainArgs, TrainerScoringArgs
from callboard.torch import full_tensor

ROWS = 8
# Plain SGD at this rate moves a tiny model so far that the second update clips.
RATE = 0.5


def gradients_of(model):
    return {name: full_tensor(each.grad).clone() for name, each in model.named_parameters() if each.grad is not None}


def run_trl(kind, model, records, *rewards, watch=lambda trainer: None, **settings):
    """Returns the gradients and the logged metrics of two updates, each on all of the rows, in two passes."""
    import datasets
    import transformers
    import trl

    gradients = []

    class Watcher(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.append(gradients_of(model))

    with tempfile.TemporaryDirectory() as out:
        common = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": [], "logging_steps": 1}
        common |= {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
        common |= {"per_device_train_batch_size": ROWS // 2, "gradient_accumulation_steps": 2, "max_steps": 2}
        config = getattr(trl, f"{kind}Config")(out, save_strategy="no", **common | settings)
        data = datasets.Dataset.from_list(records)
        trainer = getattr(trl, f"{kind}Trainer")(model, *rewards, args=config, train_dataset=data)
        trainer.add_callback(Watcher())
        watch(trainer)
        trainer.train()
    return gradients, trainer.state.log_history[:2]


def run_grpo(model, **settings):
    """Also returns the batch that TRL has sampled, as our columns."""
    columns = {}

    def reward(completions, **_):
        return [zlib.crc32(text.encode()) / 2**32 for text in completions]

    def watch(trainer):
        generate = trainer._generate_and_score_completions

        def noting(inputs):
            batch = generate(inputs)
            prompts = [
                ids[mask != 0].numpy() for ids, mask in zip(batch["prompt_ids"], batch["prompt_mask"], strict=True)
            ]
            responses = [ids[: [*ids, 0].index(0) + 1] for ids in batch["completion_ids"].tolist()]
            columns.update(prompt_tokens=prompts, response_tokens=list(map(np.array, responses)))
            columns.update(advantage=batch["advantages"].tolist(), truncated=[ids[-1] != 0 for ids in responses])
            return batch

        trainer._generate_and_score_completions = noting

    common = {"num_generations": ROWS // 2, "max_completion_length": 24, "num_iterations": 2, "temperature": 0.8}
    records = [{"prompt": "a short one:"}, {"prompt": "and one that is longer:"}]
    return *run_trl("GRPO", model, records, reward, watch=watch, **common | settings), columns


class Descending(hf.Trainer):
    """Trains by SGD, and keeps each update's gradients."""

    def make_optimizer(self, parameters):
        optimizer, self.gradients = torch.optim.SGD(parameters, RATE), []
        optimizer.register_step_pre_hook(lambda *_: self.gradients.append(gradients_of(self.module)))
        return optimizer


def repeat(case, rows, strategy="ddp"):
    """Makes the case's two updates on these of its rows, and returns the worst error of their gradients."""
    trainer = Descending(case["model"], strategy=strategy, max_grad_norm=0)
    trainer.setup()
    columns = {name: [column[row] for row in rows] for name, column in case["columns"].items()}
    if case["method"] == "train":
        tokens = columns["prompt_tokens"], columns["response_tokens"]
        columns["log_probs"] = trainer.log_probs(*tokens, args=TrainerScoringArgs(temperature=0.8))
        columns |= {"ref_log_probs": columns["log_probs"]} if "kl_weight" in case["args"] else {}
    args = case["args"] | {"epochs": 2, "micro_batch_tokens": 64}
    args = {"train": TrainArgs, "sft": SFTArgs, "dpo": DPOArgs}[case["method"]](**args)
    getattr(trainer, case["method"])(**columns, args=args)
    return max(worst_error(*pair) for pair in zip(trainer.gradients, case["gradients"], strict=True))


@dataclasses.dataclass
class Repeater(callboard.Actor):
    """Repeats every case on this run's ranks, which spares starting processes for each."""

    cases: str

    @callboard.method(mutates=True)
    def repeat(self, row: list[int]) -> None:
        for name, case in torch.load(self.cases, weights_only=False).items():
            for strategy in ("ddp", "fsdp"):
                callboard.metrics().max(f"error/{name}/{strategy}", repeat(case, row, strategy))
