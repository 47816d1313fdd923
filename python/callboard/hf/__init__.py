"""Actors for Hugging Face models. A pipeline names them as `python:callboard.hf:Policy` and so on.

Importing this imports neither torch nor transformers; the actors do that when they are set up.
"""

from ._lm import Reference
from ._policy import Policy
from ._reward import Reward, RewardTrainer
from ._trainer import Critic, Trainer

__all__ = ["Critic", "Policy", "Reference", "Reward", "RewardTrainer", "Trainer"]
