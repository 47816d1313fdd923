"""Hugging Face actors whose second replica is killed once, in the middle of its work."""

import os
import signal
from pathlib import Path

import callboard
from callboard import hf
from callboard.hf._columns import Samples, Texts
from callboard.hf._settings import SamplingArgs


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


class Sampler(hf.Policy):
    """It is killed between two tokens, and reports how many bytes it is sent."""

    def import_weights(self, buckets):
        weights = [weight for bucket in buckets for weight in bucket]
        self.received = sum(weight.torch().nbytes for weight in weights)
        super().import_weights([weights])

    def generate(self, prompt: Texts, *, args: SamplingArgs) -> Samples:
        callboard.metrics().max("received", self.received)

        def die_after_some_tokens(_, __, output):
            if output.past_key_values.get_seq_length() > 8:
                die_once_at(1)

        hook = self._network.model.register_forward_hook(die_after_some_tokens)
        samples = super().generate(prompt, args=args)
        hook.remove()
        return samples
