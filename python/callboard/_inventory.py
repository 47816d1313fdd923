"""Tells a worker that probes an actor what the actor runs on, for the run folder's record."""

import contextlib
import json
import os
import sys

from ._pinning import is_installed


def report() -> None:
    """Writes the packages' versions and the other modules' digests, if the worker has asked for them."""
    if path := os.environ.pop("CALLBOARD_INVENTORY", None):
        with open(path, "w") as file:
            json.dump({"packages": _packages(), "modules": _modules()}, file)


def _packages() -> dict[str, str]:
    # The folders' names have all that is needed, and importlib.metadata would read a file for each.
    packages = {"python": sys.version.split()[0]}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for stem, ending in map(os.path.splitext, sorted(os.listdir(folder))):
                if ending in (".dist-info", ".egg-info") and "-" in stem:
                    name, version, *_ = stem.split("-")
                    packages.setdefault(name.lower(), version)
    return packages


def _modules() -> dict[str, str]:
    import hashlib

    digests = {}
    for module in [each for each in list(sys.modules.values()) if each is not sys.modules["__main__"]]:
        # Past the module's own attribute hooks, with which a lazy one would load itself.
        with contextlib.suppress(AttributeError, OSError):
            path = object.__getattribute__(module, "__file__")
            if isinstance(path, str) and path.endswith(".py") and not is_installed(path):
                with open(path, "rb") as file:
                    digests[os.path.abspath(path)] = hashlib.sha256(file.read()).hexdigest()
    return digests
