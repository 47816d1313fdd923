"""An OpenEnv server as the environment. Each episode has a WebSocket, and so an instance, of its own."""

import asyncio
import contextlib
import functools
import http.client
import json
import logging
import urllib.request
from collections.abc import Mapping
from typing import Any

from .._columns import to_json
from .._context import current
from .._loop import without_blocking
from .._random import mix
from ._client import UnavailableError
from ._tools import Episode, Session, Tool

SCHEMES = ("http://", "https://", "ws://", "wss://")
_CONNECT_SECONDS, _CLOSE_SECONDS = 60, 1
_LOOK_AGAIN_SECONDS = 0.25
_MAX_MESSAGE_BYTES = 64 << 20
_ACTIONS_OWN_ERRORS = ("VALIDATION_ERROR", "EXECUTION_ERROR")


class OpenEnv:
    columns: Mapping[str, bool] = {}
    takes_others = gives_reward = True

    def __init__(self, address: str) -> None:
        self._address = "http" + address.removeprefix("ws").removeprefix("http").rstrip("/").removesuffix("/ws")
        self._action: dict[str, Any] | None = None
        self._asking, self._door, self._freed = asyncio.Lock(), asyncio.Lock(), asyncio.Event()
        self._has_warned = False

    async def open(self, episode: Episode) -> Session:
        async with self._asking:
            if self._action is None:
                self._action = await without_blocking(self._fetch_action, patience=0)
        link = _Link(self._address, self._freed)
        episode.exits.push_async_callback(link.close)
        await self._wait_for_room(link)
        # A prompt's samples are compared with each other, so they must get the same task.
        seed = mix(current()._invocation.seed, int(current().group_ids[0])) >> 33
        first = await link.ask("reset", {"seed": seed} | episode.row)
        episode.done = bool(first.get("done"))
        speaks_mcp = {"tool_name", "arguments"} <= self._action.get("properties", {}).keys()
        tools = await link.mcp_tools() if speaks_mcp else [Tool(_step_schema(self._action), link.step)]
        return Session(_text(first["observation"]), tools, link.total)

    def _fetch_action(self) -> dict[str, Any]:
        try:
            with urllib.request.urlopen(f"{self._address}/schema", timeout=_CONNECT_SECONDS) as response:
                return json.load(response)["action"]
        except (OSError, http.client.HTTPException, ValueError, KeyError) as error:
            raise UnavailableError(f"no OpenEnv server answers at {self._address}/schema: {error}") from None

    async def _wait_for_room(self, link: "_Link") -> None:
        """While the server is full, episodes queue, and only the first keeps asking. The stage's deadline ends that."""
        if not self._door.locked() and await link.connect():
            return
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("callboard").warning("%s is full; raise its max_concurrent_envs", self._address)
        async with self._door:
            self._freed.clear()
            while not await link.connect():
                timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN_SECONDS, self._freed.set)
                await self._freed.wait()
                timer.cancel()
                self._freed.clear()


class _Link:
    def __init__(self, address: str, freed: asyncio.Event) -> None:
        self._address, self._freed = address, freed
        self._socket: Any = None
        self._total = 0.0

    async def connect(self) -> bool:
        """Returns whether the server had room."""
        import websockets

        try:
            self._socket = await websockets.connect(
                f"ws{self._address.removeprefix('http')}/ws",
                compression=None,
                open_timeout=_CONNECT_SECONDS,
                close_timeout=_CLOSE_SECONDS,
                max_size=_MAX_MESSAGE_BYTES,
            )
        except (OSError, asyncio.TimeoutError, websockets.WebSocketException) as error:
            raise UnavailableError(f"cannot connect to the OpenEnv server at {self._address}: {error}") from None
        answer = await self._exchange({"type": "state"})
        if answer["type"] == "error" and answer["data"].get("code") == "CAPACITY_REACHED":
            await self._socket.close()
            return False
        with contextlib.suppress(ValueError):  # an environment may have no state before its reset
            self._unwrap(answer)
        return True

    async def _exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        import websockets

        with contextlib.suppress(websockets.ConnectionClosed):  # the server may have said why before it closed
            await self._socket.send(to_json(message), text=True)
        try:
            return json.loads(await self._socket.recv())
        except websockets.ConnectionClosed as error:
            raise UnavailableError(f"the OpenEnv server at {self._address} has gone: {error}") from None

    async def ask(self, kind: str, data: dict[str, Any]) -> dict[str, Any]:
        return self._unwrap(await self._exchange({"type": kind, "data": data}))

    def _unwrap(self, answer: dict[str, Any]) -> dict[str, Any]:
        data = answer["data"]
        if answer["type"] != "error":
            return data
        if data.get("code") not in _ACTIONS_OWN_ERRORS:
            raise UnavailableError(f"the OpenEnv server at {self._address} has failed: {data.get('message')}")
        details = [f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in data.get("errors", ())]
        raise ValueError("; ".join(details) or data.get("message"))

    async def _act(self, episode: Episode, action: dict[str, Any]) -> dict[str, Any]:
        result = await self.ask("step", action)
        self._total += result.get("reward") or 0
        episode.done = bool(result.get("done"))
        return result["observation"]

    async def step(self, episode: Episode, arguments: dict[str, Any]) -> str:
        return _text(await self._act(episode, arguments))

    async def mcp_tools(self) -> list[Tool]:
        listed = (await self.ask("step", {"type": "list_tools"}))["observation"]["tools"]
        return [
            Tool(_schema(it["name"], it["description"], it["input_schema"]), functools.partial(self._call, it["name"]))
            for it in listed
        ]

    async def _call(self, name: str, episode: Episode, arguments: dict[str, Any]) -> Any:
        seen = await self._act(episode, {"type": "call_tool", "tool_name": name, "arguments": arguments})
        if error := seen.get("error"):
            raise (UnavailableError if error["error_type"] == "transport_error" else ValueError)(error["message"])
        result = seen.get("result")
        if isinstance(result, dict) and isinstance(result.get("content"), list):
            return "".join(part.get("text", "") for part in result["content"])
        return result

    async def total(self) -> float:
        return self._total

    async def close(self) -> None:
        """Asked to, the server frees the instance before it closes the socket, and so has room by then."""
        import websockets

        if self._socket is not None:
            with contextlib.suppress(websockets.ConnectionClosed, asyncio.TimeoutError):
                await self._socket.send('{"type":"close"}')
                await asyncio.wait_for(self._socket.wait_closed(), _CLOSE_SECONDS)
            await self._socket.close()
            self._freed.set()


def _schema(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def _step_schema(action: dict[str, Any]) -> dict[str, Any]:
    properties = {
        name: {key: value for key, value in schema.items() if key != "title"}
        for name, schema in action.get("properties", {}).items()
        if name != "metadata"
    }
    parameters = {"type": "object", "properties": properties} | {
        k: action[k] for k in ("required", "$defs") if k in action
    }
    return _schema("step", action.get("description") or "Act in the environment.", parameters)


def _text(observation: dict[str, Any]) -> str:
    """Returns an observation's only text, or else its fields as JSON."""
    fields = {name: value for name, value in observation.items() if name != "metadata"}
    if len(fields) == 1 and isinstance(only := next(iter(fields.values())), str):
        return only
    return json.dumps(fields, ensure_ascii=False) if fields else ""
