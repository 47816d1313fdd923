"""Stands in for the worker's endpoint in a test: it answers an agent's requests with replies from a script."""

import dataclasses
import http.server
import json
import secrets
import threading
from collections.abc import Callable, Iterable
from typing import Any

from ._actor_pb2 import Endpoint


@dataclasses.dataclass(frozen=True)
class ToolCall:
    """A scripted call of a tool. Arguments that are text are sent as they are, and so can be malformed."""

    name: str
    arguments: dict[str, Any] | str = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Refusal:
    """A scripted error of the endpoint: context_length_exceeded, or too_many_requests_in_episode."""

    code: str = "context_length_exceeded"


class Script(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, replies: Iterable[Any] | Callable[[dict[str, Any]], Any]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = Endpoint(base_url=f"http://127.0.0.1:{self.server_port}/v1", api_key=secrets.token_hex(16))
        self.requests: list[dict[str, Any]] = []
        self.messages: list[dict[str, Any]] = []
        self.error: Exception | None = None
        self._replies = replies if callable(replies) else iter([replies] if isinstance(replies, str) else replies)
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

    def reply_to(self, request: dict[str, Any]) -> dict[str, Any] | Refusal:
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            try:
                reply = self._replies(request) if callable(self._replies) else next(self._replies, None)
                if reply is None:
                    raise AssertionError(f"the script has no reply for the agent's request number {number}")
                if isinstance(reply, Refusal):
                    return reply
                message = _message(reply if isinstance(reply, list | tuple) else [reply], number)
            except Exception as error:  # the agent may swallow the refusal, and the test must still fail
                self.error = self.error or error
                return Refusal("invalid_request")
            asked = request.get("messages") or [{"role": "user", "content": request.get("prompt")}]
            self.messages = [*asked, message]
            return message


def _message(parts: Iterable[Any], number: int) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    for i, part in enumerate(parts):
        if isinstance(part, ToolCall):
            arguments = part.arguments if isinstance(part.arguments, str) else json.dumps(part.arguments)
            function = {"name": part.name, "arguments": arguments}
            call = {"id": f"call_{number}_{i}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        elif isinstance(part, str):
            message["content"] += part
        else:
            raise TypeError(f"a scripted reply is text, a ToolCall, a list of those or a Refusal, not {part!r:.60}")
    return message


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Script

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        if self._admits("/v1/models"):
            self._send(200, {"object": "list", "data": [{"id": "policy", "object": "model"}]})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if not self._admits("/v1/chat/completions", "/v1/completions"):
            return
        request = json.loads(body)
        message = self.server.reply_to(request)
        if isinstance(message, Refusal):
            self._refuse(400, message.code)
            return
        choice: dict[str, Any] = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        if "chat" not in self.path:
            kind, choice = "text_completion", choice | {"text": message["content"]}
        elif request.get("stream"):
            calls = [call | {"index": i} for i, call in enumerate(message.get("tool_calls", ()))]
            kind, choice = (
                "chat.completion.chunk",
                choice | {"delta": message | ({"tool_calls": calls} if calls else {})},
            )
        else:
            kind, choice = "chat.completion", choice | {"message": message}
        usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)
        reply = {"id": "scripted", "object": kind, "created": 0, "model": "policy", "choices": [choice], "usage": usage}
        self._send(200, reply, as_stream=bool(request.get("stream")))

    def _admits(self, *paths: str) -> bool:
        if self.headers["Authorization"] != f"Bearer {self.server.endpoint.api_key}":
            self._refuse(401, "invalid_api_key")
        elif self.path not in paths:
            self._refuse(404, "unknown_url")
        else:
            return True
        return False

    def _refuse(self, status: int, code: str) -> None:
        message = f"{self.path}: {code.replace('_', ' ')}"
        self._send(status, {"error": {"message": message, "type": "invalid_request_error", "code": code}})

    def _send(self, status: int, value: Any, as_stream: bool = False) -> None:
        body = (f"data: {json.dumps(value)}\n\ndata: [DONE]\n\n" if as_stream else json.dumps(value)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if as_stream else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
