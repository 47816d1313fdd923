"""Losses and trainers as users would write them, with public names only."""

import torch

from callboard import hf


def clipped(new_log_probs, log_probs, advantage, *, epsilon: float = 0.2):
    ratio = torch.exp(new_log_probs - log_probs)
    free, held = ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage
    return -torch.minimum(free, held), {"ratio": ratio, "widest": 2 * epsilon}


def weighted(new_log_probs, weight, bonus=None, scale=1.0):
    return -scale * new_log_probs * (weight if bonus is None else weight + bonus)


def tethered(new_log_probs, log_probs, advantage):
    return -advantage * new_log_probs + (new_log_probs - log_probs - 0.5).relu()


def spread_out(entropy):
    return -entropy


def averaged(new_log_probs, advantage):
    return (-advantage * new_log_probs).mean()


def whitened(new_log_probs, advantage, mask):
    return -(advantage - advantage[mask].mean()) * new_log_probs


def unmasked(new_log_probs, advantage):
    return -advantage * new_log_probs.mean(1, keepdim=True)


def detached(new_log_probs):
    return new_log_probs.detach()


def misnamed(logps, advantage):
    return -advantage * logps


class Adamax(hf.Trainer):
    def setup(self):
        self.tokenizer = "a name that subclasses have had for their own"
        super().setup()

    def make_optimizer(self, parameters):
        norms, others = ([each for each in parameters if (each.ndim == 1) == is_norm] for is_norm in (True, False))
        return torch.optim.Adamax([{"params": others}, {"params": norms, "lr": 0.0}], self.learning_rate)
