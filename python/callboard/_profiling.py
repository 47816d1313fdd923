"""Profiles the steps of a pipeline's `profile` window."""

import logging
import os
import sys
from typing import Any

from . import _actor_pb2 as wire

_log = logging.getLogger("callboard")


class Profiler:
    """Uses torch.profiler in an actor that has imported torch, and cProfile in any other."""

    def __init__(self) -> None:
        self.running: Any = None
        self._path = ""
        # Steps overlap, so a call of one up to this may still come when its window has ended.
        self._last_step = 0

    def follow(self, invocation: wire.Invocation) -> None:
        """Is called on the thread that runs the host, before each call that is in a window or may end one."""
        if invocation.operation != wire.OPERATION_METHOD:
            return
        if self.running and invocation.step > self._last_step:
            self.stop()
        if not self.running and invocation.profile.last_step > self._last_step:
            self._path, self._last_step = invocation.profile.path, invocation.profile.last_step
            try:
                self.running = _start()
            except (RuntimeError, ValueError):
                _log.exception("cannot profile")

    def stop(self) -> None:
        """Saves the profile, unless it was only to warm the profiler up."""
        running, self.running = self.running, None
        if not running:
            return
        uses_torch = hasattr(running, "export_chrome_trace")
        running.stop() if uses_torch else running.disable()
        if not self._path:
            return
        try:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            if uses_torch:
                running.export_chrome_trace(self._path + ".pt.trace.json")
            else:
                running.dump_stats(self._path + ".prof")
        except (OSError, RuntimeError):
            _log.exception("cannot save a profile")


def _start() -> Any:
    if torch := sys.modules.get("torch"):
        profile = torch.profiler.profile(activities=torch.profiler.supported_activities(), record_shapes=True)
        profile.start()
        return profile
    import cProfile

    profile = cProfile.Profile()
    profile.enable()
    return profile
