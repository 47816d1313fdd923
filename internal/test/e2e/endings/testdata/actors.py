"""Actors that misbehave as users' code does."""

import asyncio
import errno
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import callboard


def closeness(response: str, answer: str, trouble: str, at: int = 0) -> float:
    """Scores as it should until the step, and from then on does what the file `trouble` says."""
    call = callboard.current()
    act = Path(trouble).read_text() if at and call.step >= at and Path(trouble).exists() else ""
    if act == ("raise in evaluation" if call.evaluating else "raise"):
        raise RuntimeError("the reward is broken")
    if act == "die":
        os._exit(3)
    if act == "bad data":
        raise callboard.InvalidError("this answer is no number")
    return sum(a == b for a, b in zip(response, answer, strict=False)) / len(answer)


def picky(prompt: str, bad: list[str], memory: bool = False) -> float:
    if prompt in bad:
        raise (MemoryError if memory else ValueError)(f"cannot score {prompt}")
    return 1.0


def slow(prompt: str) -> float:
    time.sleep(0.6 if int(prompt) % 2 else 0)
    return os.getpid()


async def slow_async(prompt: str) -> float:
    await asyncio.sleep(3600 if prompt == "2" else 0)
    return os.getpid()


class Heeding(callboard.Actor):
    @callboard.method(outputs="reward")
    def score(self, prompt: list[str]) -> list[float]:
        while "2" in prompt and not callboard.current().cancelled:
            time.sleep(0.01)
        return [os.getpid()] * len(prompt)


_calls = 0


def wears_out(prompt: str, how: str) -> float:
    global _calls
    if (_calls := _calls + 1) > 2:
        raise {"memory": MemoryError(), "files": OSError(errno.EMFILE, "Too many open files")}[how]
    return 1.0


def stale_storage(prompt: str) -> float:
    global _calls
    if (_calls := _calls + 1) <= 3:
        raise callboard.InvalidError("cannot read the table") from OSError(errno.ESTALE, "Stale file handle")
    return 1.0


def sandboxed(prompt: str) -> float:
    """In the first call its sandbox signals them both, as a batch system would."""
    global _calls
    script = "kill $PPID; kill $$" if (_calls := _calls + 1) == 1 else "true"
    return float(subprocess.run(["sh", "-c", script]).returncode == 0)


def forks(prompt: str) -> float:
    if prompt == "4":
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(3600,))
        child.start()
        child.terminate()
        child.join()
        return child.exitcode
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if prompt == "0":
        sys.exit(7)
    if prompt == "1":
        raise RuntimeError("the child has failed")
    if prompt == "2":
        sys.exit("a message")
    return 99.0


class Exporter(callboard.Actor):
    def __init__(self, spoil_at: int = 0, spoil_with: str = "nan", hang_at: int = 0, mebibytes: int = 0):
        self.spoil_at, self.spoil_with, self.hang_at, self.mebibytes = spoil_at, spoil_with, hang_at, mebibytes

    def setup(self):
        self.total = np.zeros(2, np.float32)

    @callboard.method(mutates=True)
    def train(self, prompt: list[str]) -> None:
        step = callboard.current().step
        if step == self.hang_at:
            print("hanging")
            time.sleep(3600)
        self.total += float(self.spoil_with) if step == self.spoil_at else len(prompt)

    def export_weights(self):
        yield "total", self.total
        yield "mask", np.triu(np.full((3, 3), -np.inf, np.float16), 1)
        for layer in range(self.mebibytes // 4):
            yield f"layer{layer}", np.zeros(1 << 20, np.float32)


class Saver(Exporter):
    def save(self, checkpoint):
        np.save(os.path.join(checkpoint.dir, "total.npy"), self.total)

    def load(self, checkpoint):
        self.total = np.load(os.path.join(checkpoint.dir, "total.npy"))


class Hidden(Saver):
    export_weights = callboard.Actor.export_weights

    def setup(self):
        super().setup()
        self.best = np.array(np.inf)


class Picky(Saver):
    @callboard.method(mutates=True)
    def train(self, prompt: list[str]) -> None:
        if callboard.current().step == 6:
            raise callboard.InvalidError("this record has no answer")
        super().train(prompt)


class Crowded(callboard.Actor):
    """Its calls share one lock, as threads do that compute in Python."""

    concurrency = 4

    def setup(self):
        self.lock = threading.Lock()

    @callboard.method(outputs="reward")
    def score(self, prompt: list[str]) -> list[float]:
        for _ in range(8 * len(prompt)):
            with self.lock:
                time.sleep(0.05 * (not callboard.current().cancelled))
            time.sleep(0.001)
        return [1.0] * len(prompt)


def imports(prompt: str) -> float:
    return float(bool(__import__("made_up" if prompt == "1" else "json")))


class Importer(callboard.Actor):
    def import_weights(self, buckets):
        list(buckets)

    @callboard.method
    def look(self, prompt: list[str]) -> None:
        pass
