"""The twins of the Go actors in the folder above."""

import math
import os
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import callboard


class Subject(callboard.Actor):
    def __init__(self, suffix: str = ""):
        self.suffix = suffix
        self.seen_cancelled = 0

    @callboard.method(outputs=...)
    def echo(self, **columns):
        return columns

    @callboard.method(outputs=["label", "total"])
    def typed(
        self, text: list[str], tokens: list[NDArray[np.int32]], bonus: list[float] | None = None, *, scale: float = 0
    ) -> tuple[list[str], list[float]]:
        assert all(row.dtype == np.int32 for row in tokens)
        totals = [scale * row.sum() + (bonus[i] if bonus else 0) for i, row in enumerate(tokens)]
        return [each + self.suffix for each in text], totals

    @callboard.method(outputs=["tokens"], drops=True)
    def spell(self, text: list[str]) -> list[NDArray[np.int32]]:
        callboard.set_origin("tokens", callboard.Origin(0.5, "é", 9))
        for row, each in enumerate(text):
            if len(each) > 3:
                callboard.drop(row, f"{each} is too long")
        return [np.zeros(len(each), np.int32) for each in text]

    @callboard.method(outputs=["passed"])
    def warm(self, tokens: list[NDArray[np.int32]]) -> list[NDArray[np.int32]]:
        if (origin := callboard.origin("tokens")).vocabulary == "é":
            callboard.metrics().sum("heat", len(tokens) * origin.vocabulary_size * origin.temperature)
        return tokens

    @callboard.method(outputs=["word"], expands=True)
    def split(self, text: list[str]) -> tuple[list[int], list[str]]:
        return [row for row, line in enumerate(text) for _ in line.split()], " ".join(text).split()

    @callboard.method(values=True)
    def repeat(self, data: bytes, times: int):
        return data * times

    @callboard.method
    def where(self):
        process, call = callboard.current_process(), callboard.current()
        return {
            "replica": process.replica,
            "replicas": process.replicas,
            "ranks": process.ranks_per_replica,
            "rank": process.rank,
            "world": process.world_size,
            "step": call.step,
            "total_steps": call.total_steps,
            "has_port": min(callboard.lease_port(), 1),
        }

    @callboard.method
    def observe(self, x: np.ndarray):
        metrics = callboard.metrics()
        for value in x:
            metrics.mean("mean", value, value)
            for reducer in ("sum", "min", "max", "last", "std", "norm"):
                getattr(metrics, reducer)(reducer, value)
            metrics.quantiles("spread", 7)
        metrics.max("infinite", math.inf)
        metrics.record("a", {"b": [1, None, True]})

    @callboard.method(outputs=["x"])
    def draw(self, x) -> NDArray[np.float32]:
        return np.array([callboard.row_rng(row).random() for row in range(len(x))])

    @callboard.method(values=True)
    def reduce(self, n: int):
        total = callboard.all_reduce((callboard.current_process().rank + 1) * np.arange(1.0, n + 1))
        callboard.barrier()
        return total[[0, -1]]

    @callboard.method(outputs=["place"])
    def plan(self, x: np.ndarray) -> list[str]:
        sizes, places = x.astype(int), [""] * len(x)
        batches = callboard.mini_batches(
            sizes, sizes - 1, epochs=2, mini_batch_rows=8, micro_batch_rows=3, micro_batch_tokens=30
        )
        for i, batch in enumerate(batches):
            for j, micro in enumerate(batch.micro):
                for k, row in enumerate([] if micro.filler else micro.rows):
                    places[row] += f"{batch.epoch} {i} {j} {k} {len(batch.micro)} {batch.rows} {batch.loss_tokens}\n"
        return places

    @callboard.method
    def keep(self, x: np.ndarray):
        assert not x.flags.owndata
        self.kept = x[1:]

    @callboard.method
    def drop(self):
        return vars(self).pop("kept").sum(dtype=float)

    @callboard.method
    def scribble(self, x: np.ndarray):
        x[0] = 0

    @callboard.method(values=True)
    def fail(self, how: str):
        if how == "exit":
            print("last words", file=sys.stderr)
            os._exit(3)
        raise RuntimeError("asked to fail")

    @callboard.method(values=True)
    def linger(self, path: str):
        Path(path).touch()
        while not callboard.current().cancelled:
            time.sleep(0.001)
        self.seen_cancelled += 1

    @callboard.method
    def cancelled(self):
        return self.seen_cancelled


class Pair(callboard.Actor):
    concurrency = 2

    def setup(self):
        self.both = threading.Barrier(2)

    @callboard.method(outputs=["x"])
    def meet(self, x):
        self.both.wait()
        assert len(callboard.current().row_ids) == len(x)
        return x


class Learner(callboard.Actor):
    loads_any_layout = True
    total = 0

    def setup(self):
        print("hook: setup")

    def close(self):
        print("hook: close")

    @callboard.method(outputs=["total", "version"])
    def look(self, n: list[int]) -> tuple[list[int], list[int]]:
        return [self.total] * len(n), [callboard.current().weight_version] * len(n)

    @callboard.method(mutates=True)
    def train(self, n: list[int]):
        self.total += int(callboard.all_reduce(0 if callboard.current().filler else sum(n)))

    @callboard.method
    def refuse(self, n: list[int]):
        raise callboard.InvalidError("these rows are wrong")

    @callboard.method
    def stall(self, n: list[int]):
        time.sleep(3600)

    def save(self, checkpoint):
        print("hook: save", checkpoint.step, checkpoint.replicas, checkpoint.ranks_per_replica)
        if callboard.current_process().rank == 0:
            Path(checkpoint.dir, "total").write_text(str(self.total))

    def load(self, checkpoint):
        print("hook: load", checkpoint.step, checkpoint.replicas, checkpoint.ranks_per_replica)
        self.total = int(Path(checkpoint.dir, "total").read_text())

    def export_weights(self):
        process = callboard.current_process()
        if process.rank == 0:
            yield "total", np.int64(self.total)
        if process.rank == process.world_size - 1:
            large = np.zeros((2, 1 << 19), np.float32)
            large[-1, -1] = self.total
            yield "large", large

    def import_weights(self, buckets):
        self.total = int(sum(weight.numpy().flat[-1] for bucket in buckets for weight in bucket) / 2)

    def offload(self, parts):
        print("hook: offload", len(parts), parts[0])
        if not callboard.current_process().trains and "weights" in parts:
            self.total = -1

    def onload(self, parts):
        print("hook: onload", len(parts), parts[0])

    def send_weights(self, channel):
        print("hook: send", channel.index, channel.senders, len(channel.members), channel.members[channel.index].model)
        if channel.index == 0:
            with socket.create_server(address_of(channel)) as listener:
                for _ in channel.members[channel.senders :]:
                    with listener.accept()[0] as connection:
                        connection.sendall(struct.pack("<q", self.total))

    def receive_weights(self, channel):
        while not callboard.current().cancelled:
            try:
                with socket.create_connection(address_of(channel)) as connection:
                    (self.total,) = struct.unpack("<q", connection.recv(8, socket.MSG_WAITALL))
                    return
            except ConnectionRefusedError:
                time.sleep(0.001)


def address_of(channel):
    host, _, port = channel.address.rpartition(":")
    return host, int(port)
