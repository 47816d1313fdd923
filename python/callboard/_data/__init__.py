"""Does for the data's reader what needs Python. internal/builtin/datareader/helper.go has the other side.

A request is a line of JSON, {"ask": NAME, "with": ARGUMENTS}, and so is its answer: {"value": ...} or {"error": TEXT}.
A map's request and its answer are each followed by a line for each record.
"""

import errno
import json
import os
from collections.abc import Callable
from typing import Any

from .. import _process
from .._actor_pb2 import Failure
from .._errors import failure_of
from . import arrow, hub
from .mapping import Mapper

_REQUESTS_FD, _ANSWERS_FD, _SCRATCH_FD = 3, 4, 5
_ERRNO = {Failure.CODE_UNAVAILABLE: errno.EHOSTDOWN, Failure.CODE_EXHAUSTED: errno.ENOSPC}


def serve() -> None:
    _process.prepare(lambda: None)
    for fd in (_REQUESTS_FD, _ANSWERS_FD, _SCRATCH_FD):
        os.set_inheritable(fd, False)
    mapper = Mapper()
    asks: dict[str, Callable[..., Any]] = {
        "resolve": hub.resolve,
        "list_files": hub.list_files,
        "download": hub.download,
        "to_parquet": lambda path: arrow.to_parquet(path, _SCRATCH_FD),
        "load_map": mapper.load,
    }
    with open(_REQUESTS_FD, "rb") as requests, open(_ANSWERS_FD, "wb") as answers:
        for line in requests:
            request, lines = json.loads(line), []
            answer: dict[str, Any] = {}
            try:
                if request["ask"] == "map":
                    lines = mapper.map([requests.readline() for _ in range(request["with"]["count"])])
                else:
                    answer["value"] = asks[request["ask"]](**request["with"])
            except BaseException as error:  # a map may call sys.exit
                if _process.forked:
                    _process.end_child(error)
                answer = _refusal(error) | {"record": mapper.place}
            answers.write(b"\n".join([json.dumps(answer).encode(), *lines, b""]))
            answers.flush()


def _refusal(error: BaseException) -> dict[str, Any]:
    failure = failure_of(error, Failure.CODE_USER)
    text = failure.message.replace(" or in the model's python key", "")  # the data has no such key
    return {"error": f"{text}\n{failure.detail}".rstrip(), "errno": _ERRNO.get(failure.code, 0)}
