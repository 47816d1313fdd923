"""The actors on the matrix library that TRL uses, which leaves only the gains that are not particular to CPUs."""

import torch
from exact_policy import Policy

from callboard.hf import RewardTrainer, Trainer

__all__ = ["Policy", "RewardTrainer", "Trainer"]

torch.backends.mkldnn.enabled = False
