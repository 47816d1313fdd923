"""Tells what a worker can import from what only the script has, and the user's modules from libraries."""

import sys
from types import ModuleType
from typing import Any

from .._pinning import is_installed


def is_importable(module: ModuleType | None) -> bool:
    """A module that is still being imported is the one that starts the run."""
    spec = getattr(module, "__spec__", None)
    return spec is not None and module is not sys.modules.get("__main__") and not getattr(spec, "_initializing", False)


def is_own(module: Any) -> bool:
    """Whether it is a module of the user's, other than the script."""
    if not issubclass(type(module), ModuleType):
        return False
    scope = object.__getattribute__(module, "__dict__")  # which does not wake a lazy module
    file, spec = scope.get("__file__"), scope.get("__spec__")
    if not isinstance(file, str):
        places = getattr(spec, "submodule_search_locations", None)  # of a package that has no __init__.py
        file = next(iter(places or ()), "") and f"{next(iter(places or ()))}/__init__.py"
    return file.endswith(".py") and not is_installed(file) and is_importable(module)


def home_of(value: Any) -> tuple[ModuleType, str] | None:
    """Returns the outermost module that a callable can be imported from, and its name there."""
    name, parts = getattr(value, "__name__", None), str(getattr(value, "__module__", "")).split(".")
    for count in range(1, len(parts) + 1):
        module = sys.modules.get(".".join(parts[:count]))
        if module and is_importable(module) and isinstance(name, str) and vars(module).get(name) is value:
            return module, name
    return None


def goes_by_name(value: Any) -> bool:
    """Whether a function or class is what its module and qualified name lead to."""
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    if not is_importable(found):
        return False
    for name in getattr(value, "__qualname__", "<none>").split("."):
        found = getattr(found, name, None)
    return found is value
