"""Actors for Hugging Face models. A pipeline names them as `python:callboard.hf:Policy` and so on.

_settings and _columns declare what the actors take and give, and _engine works with tensors on those terms. An actor
joins the two, and imports the engine only once it is set up, so that a pipeline can be checked without torch.
"""

from ._lm import Reference
from ._policy import Policy
from ._reward import Reward, RewardTrainer
from ._trainer import Critic, Trainer

__all__ = ["Critic", "Policy", "Reference", "Reward", "RewardTrainer", "Trainer"]
