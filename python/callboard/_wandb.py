"""The actor that a pipeline's `report.wandb` adds. It passes metrics.jsonl on to Weights & Biases."""

import importlib
import importlib.util
import json
import logging
import os
import secrets
from pathlib import Path
from typing import Any

from . import Actor, InvalidError, method

_log = logging.getLogger("callboard")
_STATE_VERSION = 1


class Sink(Actor):
    """Keeps one run id and its place in the run folder, so that a restart or a resume continues the same run."""

    def __init__(self, out: str, init: dict[str, Any], settings: dict[str, Any]) -> None:
        if importlib.util.find_spec("wandb") is None:
            raise InvalidError("this Python has no wandb; pip install it, or name another in report.wandb.python")
        self._out, self._init, self._settings = Path(out), init, settings
        self._state_file = self._out / ".callboard" / "wandb.json"
        self._state: dict[str, Any] = {}
        self._run: Any = None
        self._file: tuple[int, int] = (0, 0)  # the inode of metrics.jsonl, and how far it has been read
        self._troubled = False

    @method(values=True)
    def log(self, step: int, last: bool) -> str:
        """Logs the steps up to this one. It returns a warning the first time that it cannot, and tries again later."""
        try:
            self._run = self._run or self._start(step)
            self._log_up_to(step)
            if last:
                self.close()
        except Exception as error:  # a tracking service must never end a training run
            _log.exception("cannot log to Weights & Biases")
            warned, self._troubled = self._troubled, True
            return "" if warned else f"cannot log to Weights & Biases: {error}; the run goes on, and keeps trying"
        self._troubled = False
        return ""

    def close(self) -> None:
        run, self._run = self._run, None
        if run:
            run.finish()

    def _start(self, step: int) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if self._state_file.exists():
            self._state = json.loads(self._state_file.read_text())
            self._state["step"] = min(self._state["step"], step)  # a resume may go on from further back, and differ
        else:
            self._state = {"version": _STATE_VERSION, "id": secrets.token_hex(8), "step": 0}
            self._save_state()
        wandb = importlib.import_module("wandb")
        run = wandb.init(id=self._state["id"], resume="allow", dir=str(self._out), config=self._settings, **self._init)
        # The service's own step may not go back, which ours may.
        run.define_metric("*", step_metric="step")
        return run

    def _log_up_to(self, step: int) -> None:
        with (self._out / "metrics.jsonl").open("rb") as lines:
            inode, offset = self._file
            if os.fstat(lines.fileno()).st_ino != inode:  # a rollback or a new leader has replaced it
                inode, offset = os.fstat(lines.fileno()).st_ino, 0
            lines.seek(offset)
            for line in lines:
                if not line.endswith(b"\n") or (values := json.loads(line))["step"] > step:
                    break
                if values["step"] > self._state["step"]:
                    self._run.log({name: value if name == "step" else float(value) for name, value in values.items()})
                    self._state["step"] = values["step"]
                offset += len(line)
                self._file = inode, offset
        self._save_state()

    def _save_state(self) -> None:
        fresh = self._state_file.with_suffix(f".{os.getpid()}")
        fresh.write_text(json.dumps(self._state))
        fresh.replace(self._state_file)
