"""Tools written for verl's BaseTool, run as its tool agent loop runs them."""

import functools
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from .._context import current
from .._errors import InvalidError
from .._loop import uninterrupted
from ._tools import Episode, Tool, resolve


def is_verl_tool(value: Any) -> bool:
    return all(callable(getattr(value, name, None)) for name in ("create", "execute", "release"))


def maker_of(tool: Any, config: Any = None, schema: Any = None) -> Callable[[], Tool]:
    """Takes a class or an instance. A class waits for set-up, as its constructor may start things."""
    if not issubclass(type(tool), type):
        return functools.partial(_adapt, tool)
    if schema is not None and (schemas := sys.modules.get("verl.tools.schemas")):
        schema = schemas.OpenAIFunctionToolSchema.model_validate(schema)
    return lambda: _adapt(tool(config=config or {}, tool_schema=schema))


def read_config(path: str) -> list[Callable[[], Tool]]:
    """Reads the file that verl's tool_config_path names."""
    yaml = importlib.import_module("yaml")
    try:
        with open(path) as file:
            text = file.read()
        content = yaml.safe_load(text)
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if "${" in text:
        omega = importlib.import_module("omegaconf").OmegaConf
        content = omega.to_container(omega.create(text), resolve=True)
    entries = content.get("tools") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not all(isinstance(it, dict) and "class_name" in it for it in entries):
        raise ValueError(f"{path} must list verl's tools, as in `tools: [{{class_name: MODULE.CLASS, config: ...}}]`")
    makers = []
    for entry in entries:
        name, config = str(entry["class_name"]), entry.get("config") or {}
        kind = resolve(":".join(name.rsplit(".", 1)))
        if not is_verl_tool(kind) or config.get("type", "native") != "native":
            raise ValueError(f"{name} in {path} must be a BaseTool of the type native")
        makers.append(maker_of(kind, config, entry.get("tool_schema")))
    return makers


def _adapt(tool: Any) -> Tool:
    schema = tool.tool_schema
    if not isinstance(schema, dict):
        schema = schema.model_dump(exclude_unset=True, exclude_none=True)
    return Tool(schema, functools.partial(_call, tool, schema["function"]["name"]))


async def _call(tool: Any, name: str, episode: Episode, arguments: dict[str, Any]) -> str:
    tools_kwargs = (episode.row.get("extra_info") or {}).get("tools_kwargs") or {}
    agent_data = types.SimpleNamespace(
        messages=episode.messages,
        request_id=str(current().row_ids[0]),
        tools_kwargs=tools_kwargs,
        extra_fields=episode.notes,
    )
    instance, _ = await tool.create(create_kwargs=(tools_kwargs.get(name) or {}).get("create_kwargs") or {})
    try:
        response, reward, _ = await tool.execute(instance, arguments, agent_data=agent_data)
    finally:
        with uninterrupted():
            await tool.release(instance)
    if getattr(response, "image", None) or getattr(response, "video", None):
        raise InvalidError(f"the tool {name} returned an image or a video, and the model reads only text")
    episode.tool_reward += reward or 0
    return getattr(response, "text", response) or ""
