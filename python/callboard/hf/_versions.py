"""The oldest releases of transformers and peft that the tests pass with. pyproject.toml and the docs repeat them."""

import importlib.metadata
import re
import sys

import callboard

LOWEST = {"transformers": "5.6", "peft": "0.18"}


def require(package: str, lowest: str | None = None) -> None:
    lowest = lowest or LOWEST[package]
    try:
        installed = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        installed = "none"
    if _numbers(installed) < _numbers(lowest):
        raise callboard.InvalidError(
            f"this needs {package} {lowest} or later, and has {installed}; "
            f"run `{sys.executable} -m pip install '{package}>={lowest}'`, "
            "or name another interpreter in CALLBOARD_PYTHON or in the model's python key"
        )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
