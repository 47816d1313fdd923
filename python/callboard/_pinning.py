"""Keeps edits from reaching an actor that works in the user's own folder.

`head run` copies the code and the settings files into a snapshot; internal/bundle/snapshot.go has its layout. A module
or file whose original has changed is read from there. Paths stay as they are, so writes land where the user looks.
A file that the run itself writes is no setting, and loses its copy.
"""

import builtins
import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import os
import pathlib
import shutil
import sys
import time
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any

_INSTALLED = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_STARTS_A_PROGRAM = frozenset(("subprocess.Popen", "os.system", "os.posix_spawn"))
_EVENTS = _STARTS_A_PROGRAM | {"open", "os.rename", "os.remove", "os.truncate", "shutil.rmtree"}
# Files are stamped by a clock that lags by up to a tick.
_TICK_NS = 20_000_000


def is_installed(path: str) -> bool:
    """Whether a path belongs to Python, this SDK or a package with a version."""
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


class _Snapshot:
    def __init__(self, root: str) -> None:
        self._root = root
        self._taken = os.stat(os.path.join(root, ".taken")).st_mtime_ns
        self._first_child: int | None = None
        self._told: set[str] = set()

    def _copy_of(self, path: Any) -> str | None:
        """Returns where a copy would be, for a path that may have one."""
        try:
            path = os.fsdecode(path)
            if is_installed(path) or path.startswith(self._root):
                return None
            folder, name = os.path.split(path)
            return self._root + os.path.join(os.path.realpath(folder), name)
        except (TypeError, ValueError, OSError):  # a descriptor, or something for the caller to refuse
            return None

    def _stand_in(self, path: Any) -> str | None:
        """Returns the copy of a file whose original has changed."""
        copy = self._copy_of(path)
        if copy is None or not os.path.isfile(copy):
            return None
        pinned, now = _stat(copy), _stat(path)
        if pinned is None or (now and (now.st_size, now.st_mtime_ns) == (pinned.st_size, pinned.st_mtime_ns)):
            return None
        if now and self._first_child and now.st_ctime_ns >= self._first_child and not copy.endswith(".py"):
            self._unpin(path)  # a program that this actor has started may have written it
            return None
        if copy not in self._told:
            self._told.add(copy)
            print(f"callboard: {os.fsdecode(path)} has changed, and this run reads it as it was", file=sys.stderr)
        return copy

    def _pin(self, path: str) -> None:
        """Adds a module that the snapshot has missed, unless it is newer than the run, which may have generated it."""
        copy, now = self._copy_of(path), _stat(path)
        if copy is None or now is None or now.st_ctime_ns > self._taken or os.path.exists(copy):
            return
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(copy), 0o700, exist_ok=True)
            os.rename(shutil.copy2(path, f"{copy}.{os.getpid()}"), copy)

    def _unpin(self, path: Any) -> None:
        if (copy := self._copy_of(path)) and os.path.lexists(copy):
            with contextlib.suppress(OSError):
                shutil.rmtree(copy) if os.path.isdir(copy) else os.remove(copy)

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS_A_PROGRAM:
            self._first_child = self._first_child or time.time_ns() - _TICK_NS
        elif event == "os.rename":
            self._unpin(arguments[0])
            self._unpin(arguments[1])
        elif event == "open" and not arguments[2] & _WRITING:
            pass
        elif event != "os.remove" or arguments[1] == -1:  # else the name is relative to some other folder
            self._unpin(arguments[0])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Finds a module whose file or folder has been removed."""
        last, removed_folders = name.rpartition(".")[2], []
        for entry in sys.path if path is None else path:
            folder = self._copy_of(os.path.join(entry, "")) if isinstance(entry, str) else None
            if folder is None or not os.path.isdir(folder):
                continue
            for file in (os.path.join(last, "__init__.py"), last + ".py"):
                original = os.path.join(entry, file)
                if os.path.isfile(folder + file) and not os.path.exists(original):
                    return importlib.util.spec_from_file_location(name, original)
            if os.path.isdir(folder + last) and not os.path.exists(os.path.join(entry, last)):
                removed_folders.append(os.path.join(entry, last))
        if not removed_folders or importlib.machinery.PathFinder.find_spec(name, path):
            return None
        namespace = importlib.machinery.ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = removed_folders
        return namespace

    def install(self) -> None:
        loader = importlib.machinery.SourceFileLoader
        get_code, notice = loader.get_code, self._notice

        def get_pinned_code(module: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
            self._pin(module.path)
            if copy := self._stand_in(module.path):
                # Under the copy's name, so that tracebacks and compilers find the lines that run.
                return module.source_to_code(module.get_data(copy), copy)
            return get_code(module, name)

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:
                notice(event, arguments)

        loader.get_code = get_pinned_code  # type: ignore[assignment]
        builtins.open = io.open = _Open(self)
        if accessor := getattr(pathlib, "_NormalAccessor", None):  # in Python 3.10 it has its own reference
            accessor.open = io.open
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        sys.addaudithook(audit)


class _Open:
    """Stands for open(). Like that, and unlike a function, it does not become a method in a class."""

    def __init__(self, snapshot: _Snapshot) -> None:
        self._snapshot, self._open = snapshot, io.open
        functools.update_wrapper(self, io.open)

    def __call__(self, file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        if mode in ("r", "rt", "rb") and not options.get("opener"):
            file = self._snapshot._stand_in(file) or file
        return self._open(file, mode, *args, **options)

    def __reduce__(self) -> str:
        return "open"


@functools.cache
def install() -> _Snapshot | None:
    """Makes this process read from the run's snapshot, if it has one."""
    root = os.environ.get("CALLBOARD_SNAPSHOT")
    if not root or not os.path.isdir(root):
        return None
    snapshot = _Snapshot(root)
    snapshot.install()
    return snapshot


def is_file(path: str) -> bool:
    """Whether a file is there, or was when the run began."""
    snapshot = install()
    return os.path.isfile(path) or bool(snapshot and snapshot._stand_in(path))
