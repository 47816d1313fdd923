"""One episode's connection to its endpoint. A general HTTP client would cost more than all the rest of a turn."""

import asyncio
import json
import re
import urllib.parse
from typing import Any

from .._actor_pb2 import Failure
from .._errors import WorkerError
from .._frames import compact_json

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_LIMITS = {"context_length_exceeded": "context_full", "too_many_requests_in_episode": "max_requests"}


class UnavailableError(WorkerError):
    """Something that the episode needs is down. It starts again, and this is never a reward or an observation."""

    def __init__(self, message: str) -> None:
        super().__init__(Failure.CODE_UNAVAILABLE, message)


class LimitError(Exception):
    """The endpoint takes no more of this episode's requests."""

    def __init__(self, ending: str, message: str) -> None:
        super().__init__(message)
        self.ending = ending


class Client:
    def __init__(self, base_url: str, api_key: str) -> None:
        self._url = url = urllib.parse.urlsplit(base_url)
        self._head = (
            f"POST {url.path}/chat/completions HTTP/1.1\r\nHost: {url.netloc}\r\nAuthorization: Bearer {api_key}\r\n"
            "Content-Type: application/json\r\nContent-Length: "
        )
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def complete(self, messages: list[Any], tools: list[Any]) -> dict[str, Any]:
        """Returns the reply's one choice."""
        request = {"model": "policy", "messages": messages} | ({"tools": tools} if tools else {})
        try:
            status, body = await self._post(compact_json(request))
        except (ConnectionError, asyncio.IncompleteReadError) as error:
            raise UnavailableError(f"the connection to the worker's endpoint was lost: {error}") from None
        if status == 200:
            return body["choices"][0]
        refusal = body["error"]
        if ending := "context_full" if status == 413 else _LIMITS.get(refusal["code"]):
            raise LimitError(ending, refusal["message"])
        raise (ValueError if status == 400 else UnavailableError)(refusal["message"])

    async def _post(self, body: str) -> tuple[int, Any]:
        if self._streams is None or self._streams[0].at_eof():  # it may have been idle for long, during a tool's call
            self.close()
            self._streams = await asyncio.open_connection(self._url.hostname, self._url.port)
        reader, writer = self._streams
        writer.write(f"{self._head}{len(body)}\r\n\r\n{body}".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        length = _CONTENT_LENGTH.search(head)
        assert length, head
        return int(head.split(maxsplit=2)[1]), json.loads(await reader.readexactly(int(length[1])))

    def close(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
