"""Actors for Hugging Face models. A pipeline names them as `python:callboard.hf:Policy` and so on.

Importing this imports neither torch nor transformers; the actors do that when they are set up.
"""

from ._lm import Reference
from ._policy import Policy
from ._reward import Reward
from ._trainer import Trainer

__all__ = ["Policy", "Reference", "Reward", "Trainer"]
