"""Hugging Face actors whose second replica is killed once, in the middle of a collective."""

import os
import signal
from pathlib import Path

import callboard
from callboard import hf


def die_once_at(version):
    process = callboard.current_process()
    marker = Path(f"{process.model}.killed")
    if process.replica == 1 and callboard.current().weight_version >= version and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


class Policy(hf.Policy):
    def receive_weights(self, channel):
        die_once_at(1)
        super().receive_weights(channel)


class Trainer(hf.Trainer):
    def setup(self):
        super().setup()
        self._network.model.register_forward_hook(lambda *_: die_once_at(2))
