"""The SDK's exceptions, and how any exception becomes a failure on the wire."""

import contextlib
import errno
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator

from ._actor_pb2 import Failure

_MAX_MESSAGE_CHARS = 4 << 10
_MAX_DETAIL_CHARS = 64 << 10
_SDK_PREFIX = os.path.join(os.path.dirname(__file__), "_")
_PIP_NAMES = {"yaml": "pyyaml", "PIL": "pillow", "cv2": "opencv-python", "sklearn": "scikit-learn"}
_PIP_NAMES |= {"math_verify": "math-verify"}
_MAX_CAUSES = 16
# internal/base/retry/passing.go has the same.
_STORAGE_AWAY = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.ESHUTDOWN)
_NETWORK_ERRORS = ("TransportError", "ConnectionError", "Timeout", "ChunkedEncodingError")
# torch.distributed tells of a dead peer only in the text of a RuntimeError.
_LOST_PEER = re.compile(
    r"gloo.*(closed by peer|reset by peer|Broken pipe|Connection refused)|ncclRemoteError", re.DOTALL
)


class InvalidError(ValueError):
    """A mistake in the config or the data. The run ends without a retry, and its command exits with code 2."""


class SettingError(InvalidError):
    """A mistake in one setting, named by its dotted key."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class WorkerError(RuntimeError):
    """A request that the worker could not grant. It keeps its code on the way back."""

    def __init__(self, code: Failure.Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def hint(word: str, known: Iterable[str]) -> str:
    """Words the likely fix for a name that is not known."""
    import difflib

    names = list(known)
    if close := difflib.get_close_matches(word[:256], names, n=1, cutoff=0.7):
        return f'did you mean "{close[0]}"?'
    if len(names) > 16:
        return f"choose from {', '.join(names[:16])} and {len(names) - 16} more"
    return f"choose from {', '.join(names)}" if names else "there are none"


def install_advice(*modules: str) -> str:
    tops = [module.partition(".")[0] for module in modules]
    return (
        f"run `{sys.executable} -m pip install {' '.join(_PIP_NAMES.get(top, top) for top in tops)}`, "
        "or name another interpreter in CALLBOARD_PYTHON or in the model's python key"
    )


def add_note(error: BaseException, note: str) -> None:
    """BaseException.add_note, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and those that it was raised from."""
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__


def _errno(error: BaseException) -> int | None:
    """safetensors gives the number only in its text."""
    if type(error).__name__ == "SafetensorError" and (in_text := re.search(r"\(os error (\d+)\)", str(error))):
        return int(in_text[1])
    return error.errno if isinstance(error, OSError) else None


def is_passing(error: BaseException) -> bool:
    """Tells storage or the model hub being away from their refusing something."""
    if not type(error).__module__.startswith("huggingface_hub"):
        return _errno(error) in _STORAGE_AWAY
    status = getattr(getattr(error, "response", None), "status_code", 0)
    unreachable = any(
        kind.__name__ in _NETWORK_ERRORS and kind.__module__.startswith(("httpx", "requests"))
        for cause in causes(error)
        for kind in type(cause).__mro__
    )
    return unreachable or status in (408, 429) or status >= 500


def _is_exhaustion(error: BaseException) -> bool:
    """Whether the process has run out of memory, on the host or on a GPU, or out of file descriptors."""
    in_torch = type(error).__name__ == "OutOfMemoryError" or "DefaultCPUAllocator: can't allocate" in str(error)
    return isinstance(error, MemoryError) or in_torch or _errno(error) in (errno.ENOMEM, errno.EMFILE)


@contextlib.contextmanager
def if_out_of_memory(explain: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if any(map(_is_exhaustion, causes(error))):
            add_note(error, explain())
        raise


def failure_of(error: BaseException, fallback: Failure.Code, in_method: bool = False) -> Failure:
    code, message, key = fallback, f"{type(error).__name__}: {error}".removesuffix(": "), ""
    if isinstance(error, WorkerError):
        code, message = error.code, str(error)
    elif fallback != Failure.CODE_INVALID and any(map(is_passing, causes(error))):
        code = Failure.CODE_UNAVAILABLE
    elif fallback != Failure.CODE_INVALID and any(map(_is_exhaustion, causes(error))):
        code = Failure.CODE_ACTOR_DIED  # what has leaked stays until the process ends
    elif isinstance(error, InvalidError):
        code, message, key = Failure.CODE_INVALID, str(error), getattr(error, "key", "")
    elif isinstance(error, ModuleNotFoundError) and error.name:
        # In a method it may be one row's doing, as where a reward runs the response.
        code, message = code if in_method else Failure.CODE_INVALID, f"{message}; {install_advice(error.name)}"
    elif type(error).__name__ == "DistNetworkError" or _LOST_PEER.search(message[:_MAX_MESSAGE_CHARS]):
        code = Failure.CODE_PEER_LOST
    elif _errno(error) in (errno.ENOSPC, errno.EDQUOT):
        code = Failure.CODE_EXHAUSTED
    elif isinstance(error, ValueError) and "read-only" in message:
        message += " (inputs are read-only: copy a column before changing it)"
    message = message[:_MAX_MESSAGE_CHARS] + "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    detail = "" if key else _traceback(error)
    failure = Failure(code=code, message=_text(message), detail=_text(detail[-_MAX_DETAIL_CHARS:]), key=_text(key))
    failure.raised = code == Failure.CODE_ACTOR_DIED and not isinstance(error, WorkerError)
    return failure


def _traceback(error: BaseException) -> str:
    """Formats the traceback from the user's first frame on. It is empty if the SDK alone refused something."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_SDK_PREFIX, "<frozen importlib")):
        frames = frames.tb_next
    if frames is None and isinstance(error, TypeError | ValueError | FloatingPointError | WorkerError):
        return ""
    if frames is None and not isinstance(error, SyntaxError):
        frames = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()
