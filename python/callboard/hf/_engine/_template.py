"""A tokenizer's chat template, held to showing the model all that it is given."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import callboard

from ..._chat import Message

Form: TypeAlias = Callable[[Message], Message]

UNMEANT_TOOLS = 'If the column is not meant for the model, give the stage `inputs: {tools: ""}`'
_MARK = "CALLBOARD-MARK"
_QUESTION = {"role": "user", "content": "?"}
_TAG = re.compile(r"<[^>]+>|\[[^]]+\]")


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._shown: set[tuple[tuple[str, int], ...]] = set()

    def render(self, messages: list[Message], **variables: Any) -> str:
        """Refuses a conversation of which the template would leave something out."""
        if not self._tokenizer.chat_template:
            raise callboard.InvalidError(
                "the model has no chat template; choose an instruction-tuned one, "
                "or give plain text prompts without chat or system_prompt"
            )
        text = self._apply(messages, variables)
        self._require_shown(messages, variables)
        if variables.get("tools") and not self._shows_tools:
            raise callboard.InvalidError(
                "the model's chat template has no place for tools; give the model a chat_template that has, "
                f"or choose another model. {UNMEANT_TOOLS}"
            )
        return text

    def render_scored(self, messages: list[Message], **variables: Any) -> str:
        """A reward model has learned from what its template shows, so only the response must be among that."""
        text = self._apply(messages, variables)
        self._require_shown([_QUESTION, {"role": "assistant", "content": ""}], variables)
        return text

    def continue_reply(self, messages: list[Message], **variables: Any) -> str:
        """Returns a conversation that ends inside its last message."""
        begun = messages[-1]["content"]
        tag = re.match(r"<(\w+)>", begun)
        if not (tag and len(messages) > 1 and self.knows(tag[1])):
            return self.render(messages, continue_final_message=True, **variables)
        # The template would take the message for an answer, and close the reasoning that it opens before it.
        opening = self.render(messages[:-1], add_generation_prompt=True, **variables)
        return opening.rstrip().removesuffix(tag[0]) + begun if opening.rstrip().endswith(tag[0]) else opening + begun

    def last_turn(self, messages: list[Message], begun: str, **variables: Any) -> tuple[str, str]:
        """Returns what the assistant sees before its last message, and all that it then writes, with its ending."""
        *before, last = messages
        whole = self.render(messages, **variables)

        def around_a_reply() -> list[str]:
            return self._apply([*before, {"role": "assistant", "content": _MARK}], variables).rsplit(_MARK, 1)

        thought = str(last.get("reasoning_content") or "").strip()
        if thought and thought not in whole and self.knows("think"):
            last = {"role": "assistant", "content": f"<think>\n{thought}\n</think>\n\n{last['content']}"} | {
                key: last[key] for key in last.keys() & {"tool_calls"}
            }
            whole = self.render([*before, last], **variables)
        reasoning = re.match(r"\s*<(\w+)>(.*?)</\1>", last["content"], re.DOTALL)
        if reasoning and reasoning[2].strip() not in whole and "tool_calls" not in last:
            # Some templates strip it from every message, though the model has to learn to write it.
            whole = self.continue_reply([*before, last | {"content": last["content"].lstrip()}], **variables)
            whole += around_a_reply()[-1]
        if begun:
            context = self.continue_reply([*before, {"role": "assistant", "content": begun}], **variables)
        else:
            context = self.render(before, add_generation_prompt=True, **variables) if before else around_a_reply()[0]
        start = context if whole.startswith(context) else _shared_start(whole, around_a_reply()[0] + begun)
        turn, opened = whole[len(start) :], re.search(r"<(\w+)>(\s*)\Z", context)
        if opened and self.knows(opened[1]) and f"</{opened[1]}>" not in turn:
            # The template has the model begin by reasoning, and this reply has none.
            turn = f"</{opened[1]}>{opened[2] * 2}{turn}"
        return context, turn

    def after_turn(self, role: str, **variables: Any) -> str:
        """Returns what follows the assistant's last turn once a message in this role is added."""
        said = [_QUESTION, {"role": "assistant", "content": _MARK}]
        try:
            longer = _after_mark(self._apply([*said, {"role": role, "content": "?"}], variables))
            return longer.removeprefix(_after_mark(self._apply(said, variables)))
        except callboard.InvalidError:  # it takes no such message
            return ""

    def knows(self, tag: str) -> bool:
        return f"</{tag}>" in str(self._tokenizer.chat_template)

    def has_written(self, text: str) -> bool:
        """Reports whether the text opens or ends as the template's do."""
        ends_so = bool(self._handover) and text.rstrip().endswith(self._handover)
        return ends_so or self._without_start(text).startswith(self._openings)

    def between(self, system: list[Message], observed: list[Message], ends: Sequence[str], **variables: Any) -> str:
        """Returns the text that closes the assistant's turn, says what was observed, and opens its next turn."""
        before, reply = [*system, _QUESTION], {"role": "assistant", "content": _MARK}
        if not any(message["role"] == "tool" for message in observed):
            return _after_mark(self.render([*before, reply, *observed], add_generation_prompt=True, **variables))
        # Many templates take a result only after its call. The model has written that already, so one stands in.
        observed = [
            {"name": "tool", "tool_call_id": f"call{i:05}"} | message if message["role"] == "tool" else message
            for i, message in enumerate(observed)
        ]
        calls = [
            {"type": "function", "id": it["tool_call_id"], "function": {"name": it["name"], "arguments": {"a": _MARK}}}
            for it in observed
            if it["role"] == "tool"
        ]
        for content, made in (("", calls), (_MARK, calls), ("", calls[:1])):
            called = [*before, {"role": "assistant", "content": content, "tool_calls": made}]
            try:
                whole = _after_mark(self._apply(called + observed, variables | {"add_generation_prompt": True}))
                break
            except callboard.InvalidError as error:
                refusal = error
        else:
            raise refusal
        self._require_shown(called + observed, variables, calls_too=False)
        call = _shared_start(whole, _after_mark(self._apply(called, variables)))
        closing = _shared_start(
            *(_after_mark(self._apply([*before, reply, *it], variables)) for it in ([], before[-1:]))
        )
        if closing and call.endswith(closing):
            return whole[len(call) - len(closing) :]
        return whole[max((call.rindex(end) for end in ends if end in call), default=len(call)) :]

    def _apply(self, messages: list[Message], variables: dict[str, Any]) -> str:
        given = [self._call_form(it) if "tool_calls" in it else it for it in map(self._content_form, messages)]
        try:
            return self._tokenizer.apply_chat_template(given, tokenize=False, **variables)
        except Exception as error:  # a template is a program, and fails as one
            if line := getattr(error, "lineno", None):
                raise callboard.InvalidError(f"the chat template has a mistake in line {line}: {error}") from None
            roles = ", ".join(message["role"] for message in messages[:12])
            raise callboard.InvalidError(
                f"the model's chat template refuses the messages of {roles}, "
                f"which end with {messages[-1]['content']!r:.60}: {error}"
            ) from None

    def _require_shown(self, messages: list[Message], variables: dict[str, Any], calls_too: bool = True) -> None:
        """Templates rewrite text as they like, so this looks for marks that stand in for it."""
        shape = tuple((message["role"], calls_too * len(message.get("tool_calls", ()))) for message in messages)
        if shape in self._shown:
            return
        marks: dict[str, str] = {}
        marked = []
        for i, message in enumerate(messages):
            marked.append(dict(message))
            # Several templates leave out what the assistant has said before a call, as they do its reasoning.
            if calls := message.get("tool_calls"):
                names = {f"{_MARK}-{i}-{n}-": call for n, call in enumerate(calls)}
                marked[i]["tool_calls"] = [it | {"function": it["function"] | {"name": k}} for k, it in names.items()]
                marks |= dict.fromkeys(names if calls_too else (), "tool_calls")
            else:
                marked[i]["content"] = mark = f"{_MARK}-{i}-"
                marks[mark] = f'a message in the role "{message["role"]}"'
        text = self._apply(marked, variables | {"continue_final_message": False})
        if lost := next((what for mark, what in marks.items() if mark not in text), None):
            raise callboard.InvalidError(
                f"the model's chat template leaves out {lost}, so the model would not see that; "
                "change the messages, or choose a model whose template has a place for it"
            )
        self._shown.add(shape)

    @functools.cached_property
    def _content_form(self) -> Form:
        """Some vision models' templates show nothing of content that is plain text."""
        return self._first_shown([_QUESTION | {"content": _MARK}], _as_parts)

    @functools.cached_property
    def _call_form(self) -> Form:
        """DeepSeek's templates take calls as OpenAI's API has them, and some only beside no content."""
        call = {"type": "function", "id": "call00000", "function": {"name": _MARK, "arguments": {}}}
        called = {"role": "assistant", "content": "", "tool_calls": [call]}
        return self._first_shown(
            [self._content_form(_QUESTION), self._content_form(called)],
            _with_calls_as_text,
            lambda message: _with_calls_as_text(message) | {"content": message["content"] or None},
        )

    @functools.cached_property
    def _shows_tools(self) -> bool:
        function = {"name": _MARK, "description": "?", "parameters": {"type": "object", "properties": {}}}
        return _MARK in self._apply([_QUESTION], {"tools": [{"type": "function", "function": function}]})

    @functools.cached_property
    def _handover(self) -> str:
        """What comes between a question and the reply."""
        try:
            text = self._apply([_QUESTION | {"content": _MARK}], {"add_generation_prompt": True})
            return _after_mark(text).rstrip()
        except callboard.InvalidError:
            return ""

    def _first_shown(self, marked: list[Message], *forms: Form) -> Form:
        """Returns the first form in which the template shows the mark. It prefers to leave messages as they are."""
        tried: list[Form] = [dict.copy, *forms]
        for form in tried:
            with contextlib.suppress(Exception):
                if _MARK in self._tokenizer.apply_chat_template(list(map(form, marked)), tokenize=False):
                    return form
        return tried[0]

    @functools.cached_property
    def _openings(self) -> tuple[str, ...]:
        tags = []
        for messages in ([_QUESTION], [{"role": "system", "content": "?"}, _QUESTION]):
            try:
                tags.append(_TAG.match(self._without_start(self._apply(messages, {}))))
            except callboard.InvalidError:
                continue
        return tuple(tag[0] for tag in tags if tag)

    def _without_start(self, text: str) -> str:
        return text.removeprefix(self._tokenizer.bos_token or "").lstrip()


def _after_mark(text: str) -> str:
    _, found, rest = text.rpartition(_MARK)
    if not found:
        raise callboard.InvalidError("the model's chat template leaves out earlier turns; choose another model")
    return rest


def _shared_start(one: str, other: str) -> str:
    """Returns what both texts start with, short of a tag that only begins alike."""
    return re.sub(r"<[^<>]*$", "", os.path.commonprefix([one, other]))  # noqa: RUF071


def _as_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def _with_calls_as_text(message: Message) -> Message:
    calls = [
        call
        | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"], ensure_ascii=False)}}
        for call in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": calls} if calls else message
