"""One episode's connection to its endpoint. A general HTTP client would cost more than all the rest of a turn."""

import asyncio
import json
import re
import socket
import urllib.parse
from typing import Any

from .._actor_pb2 import Failure
from .._errors import WorkerError
from .._frames import compact_json

_HEAD = re.compile(rb".*?\r\ncontent-length: *(\d+).*?\r\n\r\n", re.IGNORECASE | re.DOTALL)
_READ_BYTES, _MAX_REQUEST_BYTES = 64 << 10, 16 << 20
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
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._received = bytearray()
        self._reply: asyncio.Future[bool] = self._loop.create_future()

    async def complete(self, messages: list[Any], tools: list[Any]) -> dict[str, Any]:
        """Returns the reply's one choice."""
        request = compact_json({"model": "policy", "messages": messages} | ({"tools": tools} if tools else {}))
        if len(request) > _MAX_REQUEST_BYTES:  # the endpoint would hang up before all of it is sent
            raise LimitError("context_full", f"the request is over the limit of {_MAX_REQUEST_BYTES >> 20} MiB")
        try:
            status, body = await self._post(request)
        except ConnectionError as error:
            raise UnavailableError(f"the connection to the worker's endpoint was lost: {error}") from None
        if status == 200:
            return body["choices"][0]
        refusal = body["error"]
        if ending := _LIMITS.get(refusal["code"]):
            raise LimitError(ending, refusal["message"])
        raise (ValueError if status == 400 else UnavailableError)(refusal["message"])

    async def _post(self, body: str) -> tuple[int, Any]:
        connection = self._socket or self._connect()
        self._received, self._reply = bytearray(), self._loop.create_future()
        await self._loop.sock_sendall(connection, f"{self._head}{len(body)}\r\n\r\n{body}".encode())
        if not await self._reply:
            raise ConnectionResetError("it was closed")
        head, _, content = self._received.partition(b"\r\n\r\n")
        return int(head.split(maxsplit=2)[1]), json.loads(content)

    def _connect(self) -> socket.socket:
        """On loopback the kernel connects at once. asyncio's streams would add a third to an episode's cost."""
        connection = self._socket = socket.socket()
        self._loop.add_reader(connection.fileno(), self._read, connection)
        connection.connect((self._url.hostname, self._url.port))
        connection.setblocking(False)
        return connection

    def _read(self, connection: socket.socket) -> None:
        try:
            data = connection.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._received += data
        head = _HEAD.match(self._received)
        if not data:  # between requests this does no harm, as the next one connects anew
            self.close()
        if not self._reply.done() and (not data or (head and len(self._received) >= head.end() + int(head[1]))):
            self._reply.set_result(bool(data))

    def close(self) -> None:
        if connection := self._socket:
            self._socket = None
            self._loop.remove_reader(connection.fileno())
            connection.close()
