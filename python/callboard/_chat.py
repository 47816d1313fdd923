"""Brings a record's messages and tools into the one form that chat templates expect.

Go's internal/builtin/chat does the same for the server actors, and shares its test cases.
"""

import json
from typing import Any, TypeAlias

from ._errors import InvalidError

Message: TypeAlias = dict[str, Any]

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")


def as_messages(value: Any, role: str, column: str) -> list[Message]:
    """Returns messages whose content is text. Plain text is one message in this role."""
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    try:
        given = [value] if isinstance(value, dict) else value
        if not isinstance(given, list) or not given:
            raise ValueError("must be text, or a list of messages with a role and content")
        return [_message(each) for each in given]
    except ValueError as error:
        raise InvalidError(f"the {column} {value!r:.60} {error}") from None


def as_tools(value: Any) -> list[dict[str, Any]]:
    """Returns tools as OpenAI's API has them."""
    try:
        given = (json.loads(value) if isinstance(value, str) and value else value) or []
        if not isinstance(given, list):
            raise ValueError
        return [_function(_without_nulls(tool)) for tool in given]
    except ValueError:
        raise InvalidError(
            f"the tools {value!r:.60} must be a list of functions, each with a name and its parameters as a JSON schema"
        ) from None


def _message(given: Any) -> Message:
    message = {key: item for key, item in given.items() if item is not None} if isinstance(given, dict) else {}
    if "role" not in message and isinstance(message.get("from"), str) and "value" in message:
        speaker = message.pop("from")
        said = message.pop("value")
        if speaker == "function_call" and isinstance(said, str):
            message["tool_calls"], said = said if said.lstrip().startswith("[") else f"[{said}]", ""
        message = {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": said} | message
    if not isinstance(message.get("role"), str) or not ("content" in message or message.get("tool_calls")):
        raise ValueError("must be text, or a list of messages with a role and content")
    if media := next((key for key in _MEDIA if message.get(key)), None):
        raise ValueError(f'has a message with "{media}", and the model reads only text')
    message["content"] = _text(message.get("content", ""), message["role"])
    if calls := message.pop("tool_calls", None):
        try:
            message["tool_calls"] = list(map(_call, json.loads(calls) if isinstance(calls, str) else calls))
        except (TypeError, ValueError):
            raise ValueError("has tool_calls that are no list of functions, each with a name and arguments") from None
    return message


def _text(content: Any, role: str) -> str:
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content]
    if role == "tool" and not any(isinstance(part, dict) and _is_part(part) for part in parts):
        return json.dumps(content, ensure_ascii=False, separators=(",", ":"))  # a function's result
    texts = []
    for part in parts:
        fields = part if isinstance(part, dict) else {"text": part}
        kind = fields.get("type") or next((key for key in _MEDIA if fields.get(key)), "text")
        if kind not in ("text", "input_text", "output_text"):
            raise ValueError(f'has a part of the type "{kind}", and the model reads only text')
        if not isinstance(fields.get("text"), str):
            raise ValueError("has content that is neither text nor a list of parts with text")
        texts.append(fields["text"])
    return "".join(texts)


def _is_part(fields: dict[str, Any]) -> bool:
    return str(fields.get("type")).removeprefix("input_").removesuffix("_url") in ("text", "output_text", *_MEDIA)


def _call(given: Any) -> dict[str, Any]:
    call = _function(_without_nulls(given))
    arguments = call["function"].get("arguments") or {}
    call["function"]["arguments"] = json.loads(arguments) if isinstance(arguments, str) else arguments
    return call


def _function(given: Any) -> dict[str, Any]:
    if isinstance(given, dict) and "function" not in given:
        outer = {"type": "function"} | {key: given[key] for key in ("id",) if key in given}
        given = outer | {"function": {key: item for key, item in given.items() if key not in ("type", "id")}}
    function = given["function"] if isinstance(given, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError
    return given


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object the keys of all the others in its column, as nulls. A schema may mean a default."""
    if isinstance(value, dict):
        meant = "default" if value.get("default", 0) is None and '"null"' in json.dumps(value) else None
        return {key: _without_nulls(item) for key, item in value.items() if item is not None or key == meant}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def with_reply(messages: list[Message], reply: list[Message]) -> list[Message]:
    """Adds a reply, which goes on from the messages' last if that is the assistant's too."""
    if messages and messages[-1]["role"] == reply[0]["role"] == "assistant":
        begun = messages[-1]
        return [*messages[:-1], begun | reply[0] | {"content": begun["content"] + reply[0]["content"]}, *reply[1:]]
    return messages + reply


def split_conversation(prompt: Any, messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """Parts a conversation that began with this prompt at the first word that the model has written."""
    given = as_messages(prompt or "", "user", "prompt")
    replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    own = replies[sum(message["role"] == "assistant" for message in given[:-1]) :]
    if not own:
        return messages, [{"role": "assistant", "content": ""}]
    first, begun = messages[own[0]], [message for message in given[-1:] if message["role"] == "assistant"]
    written = first["content"].removeprefix(begun[0]["content"] if begun else "")
    return messages[: own[0]] + begun, [first | {"content": written}, *messages[own[0] + 1 :]]
