"""Finds the reasoning and the tool calls in what a model has written, with the tokenizer's parse_response."""

import functools
import json
import re
from typing import Any, NamedTuple, TypeAlias

import callboard

from .._versions import require
from ._template import Template

Grammar: TypeAlias = dict[str, Any]
"""What transformers calls a response template."""


def _calls(start: str, end: str, pairs: str = "") -> dict[str, Any]:
    """Between these patterns stand a call's arguments: as JSON, or as pairs of a key and a value."""
    field = {"open_pattern": start, "close_pattern": end, "repeats": True, "content": "json"}
    field["transform"] = {
        "function": {"name": "{name}", "arguments": "{content}"} if "<name>" in start else "{content}"
    }
    return field | {"content": "xml-inline", "content_args": {"tag_pattern": pairs}} if pairs else field


_PARSES_SINCE = "5.15"
_BAR = "\N{FULLWIDTH VERTICAL LINE}"
_DEEPSEEK_START = f"(?:<{_BAR}tool▁calls▁begin{_BAR}>)?<{_BAR}tool▁call▁begin{_BAR}>"
_DEEPSEEK_END = f"<{_BAR}tool▁call▁end{_BAR}>(?:<{_BAR}tool▁calls▁end{_BAR}>)?"
_CALLS = (
    # Hermes, Qwen 2.5 and 3, SmolLM3
    _calls("<tool_call>", "</tool_call>"),
    # Qwen 3.5 and Coder, Nemotron
    _calls(
        r"<tool_call>\s*<function=(?P<name>[^>\s]+)>",
        "</tool_call>",
        r"<parameter=(?P<key>[^>\s]+)>\n?(?P<value>.*?)\n?</parameter>",
    ),
    # GLM
    _calls(
        r"<tool_call>(?P<name>[\w.-]+)",
        "</tool_call>",
        r"<arg_key>(?P<key>.*?)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
    ),
    # Llama 3
    _calls(r'\A\s*(?:<\|python_tag\|>)?\{\s*"name":\s*"(?P<name>[^"]+)",\s*"parameters":', r"\}\s*\Z"),
    # Mistral, newer and older
    _calls(r"\[TOOL_CALLS\](?P<name>[\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]", r"(?=\[TOOL_CALLS\])"),
    _calls(r"\[TOOL_CALLS\]", r"\Z")
    | {
        "repeats": False,
        "transform_each": True,
        "transform": {"function": {"name": "{name}", "arguments": "{arguments}"}},
    },
    # DeepSeek, newer and older
    _calls(rf"{_DEEPSEEK_START}(?P<name>[\w.-]+)<{_BAR}tool▁sep{_BAR}>", _DEEPSEEK_END),
    _calls(rf"{_DEEPSEEK_START}function<{_BAR}tool▁sep{_BAR}>(?P<name>[\w.-]+)\s*```json", rf"```\s*{_DEEPSEEK_END}"),
)
_TEXT = {"repeats": True, "join": "", "content_args": {"strip": False}}
_THOUGHT = _TEXT | {"open_pattern": r"\A\s*<think>", "close": "</think>"}

_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "?"}}, "required": ["city"]}
_TOOL = {"type": "function", "function": {"name": "look_up", "description": "?", "parameters": _PARAMETERS}}
_CALL = {"type": "function", "id": "call00000", "function": {"name": "look_up", "arguments": {"city": "Oslo"}}}


class Written(NamedTuple):
    opening: str
    """The context's last text, from before the assistant's turn."""
    begun: str
    """The start of the message, where the request has given that. It ends the opening."""
    text: str
    end: str
    """The token that has closed it, if one has."""


class Parser:
    def __init__(self, tokenizer: Any, template: Template, ends: list[str]) -> None:
        self._tokenizer, self._template, self._ends = tokenizer, template, ends
        self._own: Grammar | None = getattr(tokenizer, "response_template", None)

    def require_calls(self) -> None:
        if not self._grammar:
            require("transformers", _PARSES_SINCE)
            raise callboard.InvalidError(
                "the model's chat template writes tool calls in a form that is not known, so none would be seen; "
                "add a response_template for it to the model's tokenizer_config.json, or give it another chat_template"
            )

    def parse(self, written: Written, tools: Any) -> dict[str, Any]:
        """Returns content, reasoning and tool_calls. Calls are text if there are no tools, or one is malformed."""
        grammar = self._grammar or self._ours(None)
        fields = {name: field for name, field in grammar["fields"].items() if name != "tool_calls"}
        parsed = self._read(grammar, written, tools) if tools else None
        parsed = parsed or self._read(grammar | {"fields": fields}, written, None)
        return parsed if parsed and any(parsed.values()) else {"content": written.text}

    @functools.cached_property
    def _grammar(self) -> Grammar | None:
        """The first that reads back a call as the chat template writes it."""
        called: list[Any] = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [_CALL]},
        ]
        try:
            opening, turn = self._template.last_turn(called, "", tools=[_TOOL])
        except callboard.InvalidError:
            return None
        at, end = max(((turn.rindex(end), end) for end in self._ends if end in turn), default=(len(turn), ""))
        wanted = [{"name": "look_up", "arguments": '{"city": "Oslo"}'}]
        for grammar in filter(None, (self._own, *map(self._ours, _CALLS))):
            parsed = self._read(grammar, Written(opening, "", turn[:at], end), [_TOOL])
            if parsed and parsed["tool_calls"] == wanted:
                return grammar
        return None

    def _ours(self, calls: dict[str, Any] | None) -> Grammar:
        fields = {"content": _TEXT, "tool_calls": calls, "thinking": self._template.knows("think") and _THOUGHT}
        return {"start_anchor_pattern": r"\A", "fields": {name: field for name, field in fields.items() if field}}

    def _read(self, grammar: Grammar, written: Written, tools: Any) -> dict[str, Any] | None:
        opening, begun, text, end = written
        if grammar.get("start_anchor_pattern") == r"\A":  # ours know neither how a turn starts nor how it ends
            thinks = re.search(r"<think>\s*\Z", opening.removesuffix(begun)[-32:])
            opening, end = (thinks[0] if thinks and "thinking" in grammar["fields"] else "") + begun, ""
        try:
            message = self._tokenizer.parse_response(text + end, grammar, prefix=opening, tools=tools)
            calls = [_as_text(**call["function"]) for call in message.get("tool_calls", ())]
        except Exception:  # what a model writes can fail a parser in any way
            return None
        content = str(message.get("content") or "").removesuffix(end)
        thought = next((message[key] for key in ("reasoning_content", "thinking") if key in message), None)
        content, reasoning = _without(begun.rpartition("</think>")[2], content), str(thought or "")
        reasoning = _without(begun.partition("</think>")[0].removeprefix("<think>"), reasoning).strip()
        content = content.strip() if calls else content if thought is None else content.lstrip()
        return {"content": content, "reasoning": reasoning, "tool_calls": calls}


def _without(begun: str, text: str) -> str:
    return text.lstrip().removeprefix(begun.lstrip()) if begun.strip() else text


def _as_text(name: Any, arguments: Any = None, **others: Any) -> dict[str, str]:
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if arguments is None and not others:
        arguments = {}
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError
    text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    (name + text).encode()  # JSON can spell half a character
    return {"name": name, "arguments": text}
