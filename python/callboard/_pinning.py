"""Keeps edits from reaching an actor that works in the user's own folder.

A run copies the code and the settings files into a snapshot; internal/base/bundle/snapshot.go has its layout. A module
or file whose original has changed is read from there. Paths stay as they are, so writes land where the user looks.
A file that the run itself writes is no setting, and loses its copy.
"""

import builtins
import collections
import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import math
import os
import pathlib
import re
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
_REMEMBERED_CHILDREN = 10_000
_INTERPRETER = re.compile(r"python[\d.]*|bash|sh")
_WRITTEN = re.compile(r"(?:>\s*|\b(?:tee|(?:cp|mv)\s+\S+)\s+)[\"']?([\w./-]+\.(?:py|sh))\b")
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
        # The times from and until which programs that this actor has started were running.
        self._children: collections.deque[list[float]] = collections.deque(maxlen=_REMEMBERED_CHILDREN)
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
        if now and not copy.endswith((".py", ".sh")) and any(a <= now.st_ctime_ns <= b for a, b in self._children):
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

    def look_for_children(self) -> None:
        if self._children and self._children[-1][1] == math.inf:
            try:
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except (ChildProcessError, AttributeError):  # macOS lacks waitid
                self._children[-1][1] = time.time_ns()

    def _redirect(self, words: list[Any], folder: Any) -> None:
        """Hands an interpreter that the actor starts the copy of its script. Popen goes on with this very list."""
        folder, texts = os.fsdecode(folder or ""), [os.fsdecode(word) for word in words]
        at = next((at for at, text in enumerate(texts) if at and not text.startswith("-")), 0)
        if at and _INTERPRETER.fullmatch(os.path.basename(texts[0])) and "-c" not in texts[:at]:
            words[at] = self._stand_in(os.path.join(folder, texts[at])) or words[at]
        else:
            self._leave_to(" ".join(texts), folder)

    def _leave_to(self, command: str, folder: str = "") -> None:
        """A command may write the script that the next one runs."""
        for target in _WRITTEN.findall(command):
            self._unpin(os.path.join(folder, target))

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS_A_PROGRAM:
            if not self._children or self._children[-1][1] != math.inf:
                self._children.append([time.time_ns() - _TICK_NS, math.inf])
            if event == "subprocess.Popen":
                self._redirect(arguments[1], arguments[2])
            elif event == "os.system":
                self._leave_to(os.fsdecode(arguments[0]))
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
        open_code = io.open_code
        io.open_code = lambda path: open_code(self._stand_in(path) or path)
        if datasource := sys.modules.get("numpy.lib._datasource"):  # loadtxt has its own reference
            datasource._file_openers._file_openers[None] = io.open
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


def look_for_children() -> None:
    """Notes when the programs that the actor has started are over, so that later edits are not taken for theirs."""
    if snapshot := install():
        snapshot.look_for_children()


def is_file(path: str) -> bool:
    """Whether a file is there, or was when the run began."""
    snapshot = install()
    return os.path.isfile(path) or bool(snapshot and snapshot._stand_in(path))
