"""The actors on the matrix library that TRL uses, which leaves only the gains that are not particular to CPUs."""

import torch
from exact_policy import Policy

from callboard.hf import Reference, RewardTrainer, Trainer

__all__ = ["Policy", "Reference", "RewardTrainer", "Trainer"]

torch.backends.mkldnn.enabled = False
