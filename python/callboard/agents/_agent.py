"""The loop of replies and tool calls."""

import collections
import contextlib
import errno
import inspect
import json
import numbers
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._actor import Actor, method
from .._chat import Message, as_messages, with_reply
from .._columns import to_json
from .._context import drop, metrics
from .._episodes import Columns
from .._errors import InvalidError, SettingError, WorkerError, hint
from .._loading import definitions
from .._loop import uninterrupted
from . import _verl
from ._client import Client, LimitError
from ._environments import EnvironmentClass
from ._openenv import SCHEMES, OpenEnv
from ._tools import Environment, Episode, Session, Tool, function_tool, path_of, resolve

_ENDINGS = ("answered", "done", "max_turns", "length", "context_full", "max_requests")
_MAX_RESULT_CHARS = 1 << 20


class ToolAgent(Actor):
    """Asks the model for a reply, runs the tools that it calls, and goes on until it calls none.

    tools: functions or verl's tools, each as FILE:NAME; files or modules of them; or verl's tool config in YAML.
    environment: a class as FILE:NAME, or the address of an OpenEnv server. Of a mapping of them, each row's
        `environment` column chooses one.
    max_turns: the most replies in an episode.
    concurrency: the most episodes at once in a replica.
    """

    def __init__(
        self, tools: Any = None, environment: Any = None, max_turns: int = 10, concurrency: int = 1024
    ) -> None:
        for key, value in (("max_turns", max_turns), ("concurrency", concurrency)):
            if value < 1:
                raise SettingError(key, f"{key} is {value}; it must be at least 1")
        self.max_turns, self.concurrency = max_turns, concurrency
        self._tools: list[Tool] = []
        self._verl_tools: list[Any] = []
        with _blaming("tools"):
            self._add_tools(tools or [])
            _by_name(self._tools)
        self._chooses = isinstance(environment, dict)
        named = environment if self._chooses else {"": environment} if environment else {}
        with _blaming("environment"):
            self._environments = {name: self._environment(each) for name, each in named.items()}
        if not (self._tools or self._verl_tools or self._environments):
            raise SettingError(
                "tools", "the agent has nothing to call; give it tools, as in [tools.py], or an environment"
            )
        if any(isinstance(each, OpenEnv) for each in self._environments.values()):
            self.requires = ["websockets"]
        self._episode_columns = self._plan_columns()

    def _add_tools(self, given: Any) -> None:
        if isinstance(given, str) and given.endswith((".yaml", ".yml")):
            self._verl_tools += _verl.read_config(path_of(given))
        elif isinstance(given, str):
            self._add_tools(resolve(given))
        elif isinstance(given, list | tuple):
            for each in given:
                self._add_tools(each)
        elif inspect.ismodule(given):
            found = [it for it in definitions(given).values() if not inspect.isclass(it) or _verl.is_verl_tool(it)]
            if not found:
                raise ValueError(f"{given.__file__} defines no public function")
            self._add_tools(found)
        elif _verl.is_verl_tool(given):
            self._verl_tools.append(_verl.maker_of(given))
        else:
            self._tools.append(function_tool(given))

    def _environment(self, given: Any) -> Environment:
        if isinstance(given, str) and given.startswith(SCHEMES):
            return OpenEnv(given)
        environment = EnvironmentClass(resolve(given) if isinstance(given, str) else given)
        if twice := [tool.name for tool in self._tools if tool.name in environment.tool_names]:
            raise ValueError(f"{twice[0]} is both a tool and a method of the environment; rename one")
        return environment

    def _plan_columns(self) -> Columns:
        environments = self._environments.values()
        inputs = {"prompt": bool(environments)} | ({"extra_info": True} if self._verl_tools else {})
        for environment in environments:
            for name, optional in environment.columns.items():
                inputs[name] = inputs.get(name, True) and (optional or self._chooses)
        outputs: dict[str, Any] = {"reward": float} if any(each.gives_reward for each in environments) else {}
        outputs |= {"messages": list[Message]} | ({"tool_reward": float} if self._verl_tools else {})
        inputs |= {"environment": False} if self._chooses else {}
        return Columns(inputs, any(each.takes_others for each in environments), outputs)

    def setup(self) -> None:
        self._tools += [make() for make in self._verl_tools]
        self._verl_tools = []
        _by_name(self._tools)

    @method(drops=True, holds={"prompt": "messages"})
    async def run(self, base_url: str, api_key: str, **row: Any) -> dict[str, Any]:
        if self._verl_tools:  # a test has made this instance itself
            self.setup()
        environment = self._choose(row)
        episode, client = Episode(row, [], contextlib.AsyncExitStack()), Client(base_url, api_key)
        episode.exits.callback(client.close)
        raised: Any = (None, None, None)
        try:
            session = await environment.open(episode) if environment else Session(None, [], None)
            episode.messages += _first_messages(row.get("prompt"), session.opening)
            dialogue = _Dialogue(episode, client, _by_name([*self._tools, *session.tools]))
            dialogue.report(await dialogue.play(self.max_turns))
            reward = _checked(await session.reward()) if session.reward else None
        except BaseException:
            raised = sys.exc_info()
            raise
        finally:
            with uninterrupted():
                await episode.exits.__aexit__(*raised)
        columns = {"reward": reward, "messages": episode.messages, "tool_reward": episode.tool_reward}
        return {name: columns[name] for name in self._episode_columns.outputs}

    def _choose(self, row: dict[str, Any]) -> Environment | None:
        if not self._chooses:
            return self._environments.get("")
        name = str(row.pop("environment"))
        if name not in self._environments:
            raise InvalidError(f'there is no environment "{name:.60}"; {hint(name, self._environments)}')
        return self._environments[name]


class _Dialogue:
    """The endpoint gets its replies back unchanged. The episode's own messages have them as chat templates do."""

    def __init__(self, episode: Episode, client: Client, tools: dict[str, Tool]) -> None:
        self._episode, self._client, self._tools = episode, client, tools
        self._turns = self._unknown_calls = 0
        self._calls: collections.Counter[str] = collections.Counter()
        self._errors: collections.Counter[str] = collections.Counter()

    async def play(self, max_turns: int) -> str:
        """Returns why it has ended."""
        episode, schemas = self._episode, [tool.schema for tool in self._tools.values()]
        sent = list(episode.messages)
        while not episode.done and self._turns < max_turns:
            try:
                choice = await self._client.complete(sent, schemas)
            except LimitError as limit:
                if not self._turns:
                    drop(0, str(limit))
                return limit.ending
            self._turns += 1
            sent.append(choice["message"])
            reply = _parsed(choice["message"])
            episode.messages[:] = with_reply(episode.messages, [reply])
            if "tool_calls" not in reply:
                return "length" if choice["finish_reason"] == "length" else "answered"
            for call in reply["tool_calls"]:
                if not episode.done:
                    name, result = call["function"]["name"], await self._observe(**call["function"])
                    sent.append({"role": "tool", "tool_call_id": call["id"], "name": name, "content": result})
                    episode.messages.append(sent[-1])
        return "done" if episode.done else "max_turns"

    async def _observe(self, name: str, arguments: Any) -> str:
        if name not in self._tools:
            self._unknown_calls += 1
            return str({"error": f"Tool {name} not found."})
        self._calls[name] += 1
        try:
            if not isinstance(arguments, dict):
                raise TypeError("the arguments must be a JSON object")
            # A copy, as the tool may change what it is given.
            result = str(await self._tools[name].call(self._episode, json.loads(to_json(arguments))))
        except (Exception, SystemExit) as error:
            if isinstance(error, WorkerError | InvalidError) or getattr(error, "errno", 0) == errno.EMFILE:
                raise
            self._errors[name] += 1
            result = str({"error": str(error) or type(error).__name__})
        return result[:_MAX_RESULT_CHARS].encode(errors="replace").decode()

    def report(self, ending: str) -> None:
        recorded = metrics()
        recorded.mean("turns", self._turns)
        recorded.sum("unknown_tool_calls", self._unknown_calls)
        for name in self._tools:
            prefix = "tools/" + re.sub(r"[^\w-]", "_", name)
            recorded.sum(f"{prefix}/calls", self._calls[name])
            recorded.sum(f"{prefix}/errors", self._errors[name])
        for each in _ENDINGS:
            recorded.sum(f"ended/{each}", each == ending)


@contextlib.contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingError(key, str(error)) from error


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise InvalidError(f"two tools have the name {tool.name}; rename or remove one")
    return named


def _first_messages(prompt: Any, opening: Any) -> list[Message]:
    """What an environment's reset returns goes at the end of the prompt's last message."""
    if not prompt and not opening:
        raise InvalidError("the episode has no prompt; add that column, or have the environment's reset return text")
    *earlier, last = as_messages(prompt or "", "user", "prompt")
    (added,) = as_messages({"role": "user", "content": opening or ""}, "user", "result of reset")
    return [*earlier, last | {"content": last["content"] + added["content"]}]


def _parsed(message: Message) -> Message:
    reply: Message = {"role": "assistant", "content": message.get("content") or ""}
    if reasoning := message.get("reasoning_content"):
        reply["reasoning_content"] = reasoning
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        with contextlib.suppress(ValueError, RecursionError):  # what a column cannot hold stays text
            to_json(value := json.loads(arguments))
            arguments = value
        reply.setdefault("tool_calls", []).append(call | {"function": {"name": name, "arguments": arguments}})
    return reply


def _checked(reward: Any) -> float | None:
    if reward is not None and not isinstance(reward, numbers.Real | np.bool_):
        raise TypeError(f"the environment's get_reward returned {reward!r:.60}; return a number")
    return None if reward is None else float(reward)
