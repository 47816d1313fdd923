"""A ready-made agent, for tools and environments: `python:callboard.agents:ToolAgent`."""

from ._agent import ToolAgent
from ._client import UnavailableError

__all__ = ["ToolAgent", "UnavailableError"]
