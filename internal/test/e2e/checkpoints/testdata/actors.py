"""A model whose quality follows a list, so that a test knows its best step."""

import json
import time
from pathlib import Path

import numpy as np

import callboard


class Scripted(callboard.Actor):
    def __init__(self, qualities: list[str], signals: str):
        self.qualities, self.signals = qualities, signals

    def setup(self):
        self.seen = np.zeros(2)
        self._wait_at("setup")

    def _wait_at(self, place):
        while Path(self.signals, f"hold-{place}").exists():
            Path(self.signals, f"held-{place}").touch()
            time.sleep(0.01)

    @callboard.method(mutates=True)
    def train(self, prompt: list[str]) -> None:
        self.seen = self.seen * [1, 0.5] + [1, sum(map(int, prompt))]

    @callboard.method(outputs="quality")
    def rate(self, prompt: list[str]) -> list[float]:
        step = int(self.seen[0])
        if callboard.current().evaluating:
            self._wait_at(step)
        if callboard.current().evaluating and Path(self.signals, f"break-{step}").exists():
            raise callboard.InvalidError("the evaluation is broken")
        callboard.metrics().mean("loss", float(self.qualities[step]))
        return [float(self.qualities[step])] * len(prompt)

    def export_weights(self):
        yield "seen", self.seen

    def import_weights(self, buckets):
        self.seen = next(weight.numpy().copy() for bucket in buckets for weight in bucket)

    def save(self, checkpoint):
        Path(checkpoint.dir, "seen.json").write_text(json.dumps(self.seen.tolist()))
        Path(checkpoint.dir, "training-state-1").mkdir(exist_ok=True)
        Path(checkpoint.dir, "training-state-1", "moments").write_text("none")
        Path(checkpoint.dir, "training-state-1", "empty").mkdir(exist_ok=True)

    def load(self, checkpoint):
        assert Path(checkpoint.dir, "training-state-1", "empty").is_dir()
        self.seen = np.array(json.loads(Path(checkpoint.dir, "seen.json").read_text()))


def number(prompt: str) -> float | None:
    return None if int(prompt) % 5 == 0 else float(prompt)
