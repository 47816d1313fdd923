"""Turns replies that are given as text into the tokens that a policy would have seen and written."""

import dataclasses
import functools
import os
import re
from typing import Any

import callboard

from ..._chat import Message, as_messages, with_reply
from .._settings import Prompting
from ._passes import common_length
from ._text import Text, turn_variables

# Enough of a text for a tokenizer to know how the next one begins.
_TAIL = 32
_NAME_THE_PROMPT = "say which key holds it, as with `columns: {prompt: question}` under data"


@dataclasses.dataclass
class Transcript:
    text: str
    tokens: list[int]
    counted: list[int] = dataclasses.field(default_factory=list)
    """The positions of the tokens that the assistant writes."""


class Transcriber(Text):
    """Gives a record several transcripts where the template rewrites earlier turns, so each turn has its context."""

    def __init__(self, tokenizer: Any, ends: list[int]) -> None:
        super().__init__(tokenizer)
        self.ends = ends
        """The tokens at which the model's sampling stops."""

    @functools.cached_property
    def closer_to_add(self) -> list[int]:
        """The special token with which the template closes a turn, if it has none of the ends there."""
        try:
            turn = self._bare(
                self._turn([{"role": "user", "content": "?"}, {"role": "assistant", "content": "."}], 1, "", {})[1]
            )
        except callboard.InvalidError:  # a model without a template learns from plain text
            return []
        special = [at for at in turn if getattr(self._tokenizer.added_tokens_decoder.get(at), "special", False)]
        return [] if set(turn) & set(self.ends) else special[-1:]

    def conversation(self, messages: Any, tools: Any, args: Prompting) -> list[Transcript]:
        as_messages(messages, "user", "messages")  # so that an error names this column
        return self._turns(args.messages(messages), 0, "", tools, args)

    def reply(self, prompt: Any, reply: Any, tools: Any, args: Prompting, column: str) -> list[Transcript]:
        """Nothing of the prompt counts, nor the assistant's turns in it."""
        asked = as_messages(prompt or "", "user", "prompt")
        if isinstance(reply, str) and (args.is_plain(prompt or "") or self._templated(asked) is not None):
            plain = Transcript(asked[0]["content"], self.prompt(prompt or "", tools, args))
            is_closed = reply.rstrip().endswith(tuple(self._tokens_of([*self.ends, *self.closer_to_add])))
            self._extend(plain, reply if is_closed else reply + self._end(), counts=True)
            return [plain]
        written = as_messages(reply, "assistant", column)
        if not prompt and written[0]["role"] != "assistant":
            asked, written = written[:1], written[1:]
        elif asked[-1]["role"] == "user" and written[0]["role"] not in ("assistant", "tool"):
            asked, written = _without_repeat(asked, written)
        opening = args.messages(asked)
        messages = with_reply(opening, written) if written else opening
        first = len(messages) - len(written)
        return self._turns(messages, first, opening[-1]["content"] if first < len(opening) else "", tools, args)

    def pair(self, prompt: Any, chosen: Any, rejected: Any, tools: Any, args: Prompting) -> list[list[Transcript]]:
        """Without a prompt, that is what the two begin with."""
        if not prompt and isinstance(chosen, str) and isinstance(rejected, str):
            if not args.is_plain(chosen):
                raise callboard.InvalidError(f"chat and system_prompt need a prompt to put first; {_NAME_THE_PROMPT}")
            # The word in which they part belongs to the replies, with its space.
            prompt = re.sub(r"\s?\S{0,16}\Z", "", os.path.commonprefix([chosen, rejected]), count=1)  # noqa: RUF071
            chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
        elif not prompt:
            sides = as_messages(chosen, "assistant", "chosen"), as_messages(rejected, "assistant", "rejected")
            shared = common_length([side[:-1] for side in sides])
            prompt, chosen, rejected = sides[0][:shared], sides[0][shared:], sides[1][shared:]
        if not prompt:
            raise callboard.InvalidError(
                f"the pair of {chosen!r:.60} has no prompt, and its sides do not begin with one; {_NAME_THE_PROMPT}"
            )
        return [self.reply(prompt, it, tools, args, name) for name, it in (("chosen", chosen), ("rejected", rejected))]

    def _turns(self, messages: list[Message], first: int, begun: str, tools: Any, args: Prompting) -> list[Transcript]:
        """Counts the assistant's turns from the message `first` on, of which the prompt may have `begun` a part."""
        variables = turn_variables(args, tools)
        self._drop_start(messages)
        transcripts: list[Transcript] = []
        for at in range(first, len(messages)):
            if messages[at]["role"] != "assistant" or messages[at].get("weight") == 0:
                continue
            context, turn = self._turn(messages, at, begun if at == first else "", variables)
            if transcripts and context.startswith(transcripts[-1].text):
                self._extend(transcripts[-1], context[len(transcripts[-1].text) :], counts=False)
            else:
                transcripts.append(Transcript(context, self._bare(context)))
            self._extend(transcripts[-1], turn, counts=True)
        if not transcripts:
            raise callboard.InvalidError(
                f"the messages that end with {messages[-1]['content']!r:.60} have no reply to learn from; "
                'give one the role "assistant"'
            )
        return transcripts

    def _turn(self, messages: list[Message], at: int, begun: str, variables: dict[str, Any]) -> tuple[str, str]:
        context, turn = self._template.last_turn(messages[: at + 1], begun, **variables)
        ends = self._tokens_of(self.ends)
        if not any(end in turn for end in ends):
            # Some models end their turn by opening the next.
            after = self._template.after_turn("tool" if "tool_calls" in messages[at] else "user", **variables)
            turn += next((end for end in ends if after.startswith(end)), "")
        return context, turn

    def _extend(self, transcript: Transcript, text: str, counts: bool) -> None:
        """A token never spans the start of a reply, since a policy could not write it."""
        tokens, start = self._inside(text, transcript.text[-_TAIL:] or "\n"), len(transcript.tokens)
        transcript.text += text
        transcript.tokens += tokens
        transcript.counted += range(max(start, 1), start + len(tokens)) if counts else ()

    def _end(self) -> str:
        if not self._tokenizer.eos_token:
            raise callboard.InvalidError("the tokenizer has no end token to close a reply with; add one to it")
        return self._tokenizer.eos_token


def _without_repeat(asked: list[Message], whole: list[Message]) -> tuple[list[Message], list[Message]]:
    """Parts a conversation that has its prompt at its start, as in many data sets, where that prompt ends."""

    def said(message: Message) -> tuple[str, str]:
        return message["role"], message["content"].strip()

    questions = [at for at, each in enumerate(whole) if each["role"] == "user"] or [0]
    known = max((at for at in questions if said(whole[at]) == said(asked[-1])), default=questions[-1]) + 1
    repeated = set(map(said, whole[:known]))
    lacking = [] if whole[0]["role"] == "system" else [each for each in asked[:-1] if said(each) not in repeated]
    return lacking + whole[:known], whole[known:]
