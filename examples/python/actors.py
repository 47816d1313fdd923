"""A policy, a reward and a trainer in NumPy alone. pipeline.yaml teaches them a secret code for digits.

The model is one table: row d holds the logits of the digit to write for the digit d.
"""

import dataclasses
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import callboard

DIGITS = 10


def probabilities(table: NDArray[np.float64], prompt: str) -> NDArray[np.float64]:
    """Returns a distribution for each digit of the prompt."""
    odds = np.exp(table[[int(digit) for digit in prompt]])
    return odds / odds.sum(axis=1, keepdims=True)


class Samples(NamedTuple):
    response: list[str]
    response_tokens: list[NDArray[np.int32]]


class Policy(callboard.Actor):
    def setup(self) -> None:
        self.table = np.zeros((DIGITS, DIGITS))

    def import_weights(self, buckets: Iterable[list[callboard.Weight]]) -> None:
        weights = {weight.name: weight for bucket in buckets for weight in bucket}
        self.table = weights["table"].numpy()

    @callboard.method
    def generate(self, prompt: list[str]) -> Samples:
        samples = Samples([], [])
        for row, text in enumerate(prompt):
            # A stream for each row makes the result the same on any number of replicas.
            draws = callboard.row_rng(row).random((len(text), 1))
            tokens = (probabilities(self.table, text).cumsum(axis=1)[:, :-1] <= draws).sum(axis=1)
            samples.response.append("".join(map(str, tokens)))
            samples.response_tokens.append(tokens)
        return samples


def reward(response: str, answer: str) -> float:
    """Pays for each digit that is right."""
    return sum(got == wanted for got, wanted in zip(response, answer, strict=True)) / len(answer)


@dataclasses.dataclass
class Trainer(callboard.Actor):
    learning_rate: float = 2.0
    momentum: float = 0.8

    loads_any_layout = True

    def setup(self) -> None:
        self.table = np.zeros((DIGITS, DIGITS))
        self.velocity = np.zeros_like(self.table)

    @callboard.method(mutates=True)
    def train(
        self,
        prompt: list[str],
        response_tokens: list[NDArray[np.int32]],
        advantage: list[float],
        *,
        mini_batch_rows: int = 0,
    ) -> None:
        lengths = [len(tokens) for tokens in response_tokens]
        for batch in callboard.mini_batches(lengths, mini_batch_rows=mini_batch_rows):
            ascent = np.zeros_like(self.table)
            for row in (row for micro in batch.micro if not micro.filler for row in micro.rows):
                slopes = np.eye(DIGITS)[response_tokens[row]] - probabilities(self.table, prompt[row])
                np.add.at(ascent, [int(digit) for digit in prompt[row]], advantage[row] * slopes)
            ascent = callboard.all_reduce(ascent) / batch.loss_tokens
            self.velocity = self.momentum * self.velocity + ascent
            self.table += self.learning_rate * self.velocity
            callboard.metrics().mean("grad_norm", np.linalg.norm(ascent))

    def export_weights(self) -> Iterable[tuple[str, NDArray[np.float64]]]:
        if callboard.current_process().rank == 0:
            yield "table", self.table

    def save(self, checkpoint: callboard.Checkpoint) -> None:
        if callboard.current_process().rank == 0:
            np.savez(os.path.join(checkpoint.dir, "state.npz"), table=self.table, velocity=self.velocity)

    def load(self, checkpoint: callboard.Checkpoint) -> None:
        with np.load(os.path.join(checkpoint.dir, "state.npz")) as state:
            self.table, self.velocity = state["table"], state["velocity"]
