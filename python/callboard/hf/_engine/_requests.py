"""An agent's request as tokens to go on from, and the sample as its reply. actor/spec/episode.go has both forms."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..._chat import Message, as_messages
from .._settings import Prompting, SamplingArgs
from ._parsing import Written
from ._responses import Responder


class Question(NamedTuple):
    """All that a reply needs of its request. It is plain JSON."""

    max_new_tokens: int
    """0 if the context is full."""
    stop: list[str]
    opening: str | None
    """This and `begun` are as in Written. It is None for plain text, which is not parsed."""
    begun: str
    tools: Any
    """Those that the model may call."""

    def limit(self, args: SamplingArgs) -> SamplingArgs:
        return dataclasses.replace(args, max_new_tokens=self.max_new_tokens, stop=self.stop)


def read(responder: Responder, request: dict[str, Any], earlier: Any, args: SamplingArgs) -> tuple[Any, Question]:
    """Returns the context too. It goes on from the earlier tokens, if the request continues those."""
    text, opening, begun, tools = responder.text, None, "", None
    if not request.get("messages"):
        context = np.array(text.prompt(request.get("prompt", ""), None, Prompting()), np.int32)
    else:
        messages, tools = _with_names(as_messages(request["messages"], "user", "messages")), request.get("tools")
        observed = messages[request.get("continues") or len(messages) :]
        if len(earlier) and observed and all(message["role"] != "assistant" for message in observed):
            added = responder.between(messages[:1], earlier, observed, tools, args)
            context = np.concatenate([earlier, added])
        else:
            context = added = np.array(text.prompt(messages, tools, args), np.int32)
        opening, tools = (
            text.spelled(added.tolist()),
            None if request.get("no_calls") else args.variables(tools)["tools"],
        )
        begun = messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
        # A template may have trimmed it, or have closed it.
        begun = next((it for it in (begun, begun.rstrip(), begun.strip()) if opening.endswith(it)), "")
        if tools:
            responder.parser.require_calls()
    most = min(args.max_new_tokens, request.get("max_new_tokens") or args.max_new_tokens)
    room = max(responder.max_tokens - len(context), 0) if responder.max_tokens else most
    return context, Question(
        min(most, room), [*args.stop, *filter(None, request.get("stop", ()))], opening, begun, tools
    )


def refuse(responder: Responder, context: Any) -> dict[str, Any]:
    said = f"the request has {len(context)} tokens, and the model's limit is {responder.max_tokens}"
    return {"content": said, "written": "", "ending": "full"}


def reply(responder: Responder, question: Question, tokens: Any) -> dict[str, Any]:
    written, end = responder.decode(tokens), ""
    stops = [written.index(text) for text in question.stop if text in written]
    ending = "stop" if stops else "end" if responder.is_closed(tokens) else "length"
    said: dict[str, Any] = {"content": written[: min(stops, default=None)]}
    if question.opening is not None:
        end = responder.text.spelled(tokens[-1:].tolist()) if ending == "end" else ""
        # A call that is cut off may lack some of its arguments and still parse.
        tools = None if ending == "length" else question.tools
        said = responder.parser.parse(Written(question.opening, question.begun, said["content"], end), tools)
    return said | {"written": written, "ending": ending}


def _with_names(messages: list[Message]) -> list[Message]:
    """OpenAI's API knows a result by its call's id, and many templates by its tool's name."""
    names: dict[str, str] = {}
    for message in messages:
        names |= {str(call.get("id")): call["function"]["name"] for call in message.get("tool_calls", ())}
        if message["role"] == "tool" and (name := names.get(str(message.get("tool_call_id")))):
            message.setdefault("name", name)
    return messages
