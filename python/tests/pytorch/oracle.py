"""What a model gives for one row at a time in plain transformers, and a trainer that is held to it."""

import random
from typing import Any

import numpy as np
import torch
from families import reload

import callboard
from callboard import hf
from callboard.hf._settings import TrainArgs, TrainerScoringArgs
from callboard.torch import full_tensor

# Several passes, in which a group is cut. Nothing is clipped, so the loss is plain.
ARGS = {"micro_batch_tokens": 48, "clip": 1e6, "dual_clip": 0}


def experience():
    """Three groups, whose prompts and responses are both shorter and longer than the sliding windows."""
    rng, rows = random.Random(2), []
    for prompt_length, lengths in ((21, (1, 3, 12, 4, 9)), (2, (14, 5, 20)), (9, (6,))):
        prompt = [rng.randrange(3, 250) for _ in range(prompt_length)]
        rows += [
            {
                "prompt_tokens": prompt,
                "response_tokens": [rng.randrange(250) for _ in range(length)],
                "log_probs": [rng.uniform(-7, -5) for _ in range(length)],
                "loss_mask": [float(token % 4 != 2) for token in range(length)],
                "advantage": rng.uniform(-1, 1),
            }
            for length in lengths
        ]
    rows[1]["advantage"] = 0.0
    return rows


def columns_of(rows):
    return {key: [row[key] for row in rows] for key in rows[0]}


def plain_log_probs(model, prompt, response):
    logits = model(input_ids=torch.tensor([[*prompt, *response]]), use_cache=False).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(response)), list(response)]


def plain_gradients(model, rows):
    tokens = sum(sum(row["loss_mask"]) for row in rows)
    for row in rows:
        ratio = (
            plain_log_probs(model, row["prompt_tokens"], row["response_tokens"]) - torch.tensor(row["log_probs"])
        ).exp()
        (-row["advantage"] * ratio * torch.tensor(row["loss_mask"]) / tokens).sum().backward()
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}


def watch_gradients(trainer):
    """Returns a dict that each update fills with its gradients, in place of changing the weights."""
    seen = {}

    def step():
        named = trainer._network.model.named_parameters()
        seen.update({name: full_tensor(each.grad).clone() for name, each in named if each.grad is not None})

    trainer._learner.optimizer.step = step
    return seen


def worst_error(found, wanted):
    """As a share of the largest element."""
    assert wanted.keys() <= found.keys()
    largest = max(each.abs().max() for each in wanted.values())
    return float(max((found[name] - wanted.get(name, 0)).abs().max() for name in found) / largest)


class Comparer(callboard.Actor):
    """Trains each model on this run's ranks, which spares starting processes for every family."""

    def __init__(self, models: dict[str, str]):
        self.models = models

    @callboard.method(mutates=True)
    def compare(
        self,
        prompt_tokens: list[Any],
        response_tokens: list[Any],
        log_probs: list[Any],
        advantage: list[float],
        loss_mask: list[Any],
    ) -> None:
        tokens = [list(map(np.array, column)) for column in (prompt_tokens, response_tokens)]
        old, mask = ([np.array(row, np.float32) for row in column] for column in (log_probs, loss_mask))
        for family, folder in self.models.items():
            plain = reload(folder)
            wanted = plain_gradients(plain, experience())
            scores = torch.cat([plain_log_probs(plain, *row) for row in zip(*tokens, strict=True)]).detach().numpy()
            for strategy in ("ddp", "fsdp"):
                trainer = hf.Trainer(folder, strategy=strategy, max_grad_norm=0)
                trainer.setup()
                found, error = watch_gradients(trainer), callboard.metrics().max
                ours = trainer.log_probs(*tokens, args=TrainerScoringArgs(micro_batch_tokens=48))
                error(f"{family}/{strategy}/log_probs", np.abs(np.concatenate(ours) - scores).max())
                trainer.train(*tokens, old, advantage, None, mask, args=TrainArgs(**ARGS))
                error(f"{family}/{strategy}/gradients", worst_error(found, wanted))
