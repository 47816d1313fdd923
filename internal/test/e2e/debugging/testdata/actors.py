"""Actors with breakpoints and bugs."""

import os
import time
from pathlib import Path

import numpy as np

import callboard


def closeness(response: str, answer: str, stop_at: int = 0) -> float:
    hits = sum(a == b for a, b in zip(response, answer, strict=False))
    if callboard.current().step == stop_at:
        breakpoint()
    print("scored in step", callboard.current().step)
    return hits / len(answer)


class SlowToStart(callboard.Actor):
    def setup(self):
        import pdb

        secret = 6 * 7
        pdb.set_trace()
        self.secret = secret

    @callboard.method(outputs="reward")
    def score(self, prompt: list[str]) -> list[float]:
        return [self.secret] * len(prompt)


def buggy(prompt: str, how: str) -> float:
    noise = callboard.row_rng(0).random()
    if prompt == "6" and not Path(os.environ["MENDED"]).exists():
        if how == "die":
            os._exit(3)
        if how == "hang":
            print("hanging")
            time.sleep(3600)
        raise KeyError(f"no {prompt} at {noise}")
    return noise


class Counter(callboard.Actor):
    def __init__(self, fail_in: str = ""):
        self.fail_in = fail_in

    def setup(self):
        self.count = np.zeros(1)

    def _check(self, method, prompt):
        if method == self.fail_in and "6" in prompt:
            raise ValueError(f"{method} has the count {self.count[0]}")

    @callboard.method(outputs="seen")
    def look(self, prompt: list[str]) -> list[float]:
        self._check("look", prompt)
        return [self.count[0]] * len(prompt)

    @callboard.method(mutates=True)
    def train(self, prompt: list[str], seen: list[float]) -> None:
        self._check("train", prompt)
        self.count += len(prompt)

    def export_weights(self):
        yield "count", self.count

    def import_weights(self, buckets):
        self.count = next(weight.numpy().copy() for bucket in buckets for weight in bucket)

    def save(self, checkpoint):
        np.save(f"{checkpoint.dir}/count.npy", self.count)

    def load(self, checkpoint):
        self.count = np.load(f"{checkpoint.dir}/count.npy")


def agent(prompt: str, base_url: str, api_key: str) -> float:
    import json
    import urllib.request

    body = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
    request = urllib.request.Request(f"{base_url}/chat/completions", body, {"Authorization": f"Bearer {api_key}"})
    with urllib.request.urlopen(request) as answer:
        reply = json.load(answer)["choices"][0]["message"]["content"]
    if prompt == "6":
        raise ValueError(f"the reply was <{reply}>")
    return float(len(reply))
