"""The benchmark's Python actors for Callboard. They do what ../actors/actors.go does."""

import dataclasses
import time

import numpy as np
from numpy.typing import NDArray

import callboard

Matrix = NDArray[np.float32]


class Counter(callboard.Actor):
    count = 0

    @callboard.method(values=True)
    def ping(self) -> None:
        self.count += 1

    @callboard.method(values=True)
    def calls(self) -> int:
        return self.count


@dataclasses.dataclass
class Stage(callboard.Actor):
    width: int

    def setup(self) -> None:
        self.out: Matrix = np.empty((0, self.width), np.float32)

    def _output(self, rows: int) -> Matrix:
        if len(self.out) != rows:
            self.out = np.empty((rows, self.width), np.float32)
        return self.out

    @callboard.method(outputs=["x"])
    def fill(self, n: NDArray[np.int64]) -> Matrix:
        out = self._output(len(n))
        out[:] = (n + callboard.current().step % 100).astype(np.float32)[:, None]
        return out

    @callboard.method(outputs=["x"])
    def add(self, x: Matrix) -> Matrix:
        return np.add(x, 1, out=self._output(len(x)))

    @callboard.method()
    def check(self, n: NDArray[np.int64], x: Matrix) -> None:
        if (x.sum(axis=1) != self.width * (n + callboard.current().step % 100 + 2)).any():
            raise ValueError("a row has the wrong sum")
        callboard.metrics().sum("checked", len(n))
        callboard.metrics().max("finished", time.time())
