"""Turns replies that are given as text into the tokens that a policy would have seen and written."""

import dataclasses
import os
import re
from typing import Any

import callboard

from ..._chat import Message, as_messages, with_reply
from .._settings import Prompting
from ._passes import common_length
from ._text import ENDINGS, Text

# Enough of a text for a tokenizer to know how the next one begins.
_TAIL = 32


@dataclasses.dataclass
class Transcript:
    text: str
    tokens: list[int]
    counted: list[int] = dataclasses.field(default_factory=list)
    """The positions of the tokens that the assistant writes."""


class Transcriber(Text):
    """Gives a record several transcripts where the template rewrites earlier turns, so each turn has its context."""

    def conversation(self, messages: Any, tools: Any, args: Prompting) -> list[Transcript]:
        as_messages(messages, "user", "messages")  # so that an error names this column
        return self._turns(args.messages(messages), 0, "", tools, args)

    def reply(self, prompt: Any, reply: Any, tools: Any, args: Prompting, column: str) -> list[Transcript]:
        """Nothing of the prompt counts, nor the assistant's turns in it."""
        asked = as_messages(prompt or "", "user", "prompt")
        if isinstance(reply, str) and (args.is_plain(prompt or "") or self._templated(asked) is not None):
            plain, end = Transcript(asked[0]["content"], self.prompt(prompt or "", tools, args)), self._end()
            self._extend(plain, reply.removesuffix(end) + end, counts=True)
            return [plain]
        written = as_messages(reply, "assistant", column)
        # Many data sets have the prompt twice: in its column, and at the start of each conversation.
        if written[0]["role"] != "assistant" and (not prompt or asked[-1] in written[:-1]):
            known = max(at for at, each in enumerate(written[:-1]) if each == asked[-1]) + 1 if prompt else 1
            asked, written = written[:known], written[known:]
        opening = args.messages(asked)
        messages = with_reply(opening, written) if written else opening
        first = len(messages) - len(written)
        return self._turns(messages, first, opening[-1]["content"] if first < len(opening) else "", tools, args)

    def pair(self, prompt: Any, chosen: Any, rejected: Any, tools: Any, args: Prompting) -> list[list[Transcript]]:
        """Without a prompt, that is what the two begin with."""
        if not prompt and isinstance(chosen, str) and isinstance(rejected, str):
            # The word in which they part belongs to the replies, with its space.
            prompt = re.sub(r"\s+\S*\Z", "", os.path.commonprefix([chosen, rejected]))  # noqa: RUF071
            chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
        elif not prompt:
            sides = as_messages(chosen, "assistant", "chosen"), as_messages(rejected, "assistant", "rejected")
            shared = common_length([side[:-1] for side in sides])
            if not shared:
                raise callboard.InvalidError(f"the chosen {chosen!r:.60} has no prompt, in that column or at its start")
            prompt, chosen, rejected = sides[0][:shared], sides[0][shared:], sides[1][shared:]
        return [self.reply(prompt, it, tools, args, name) for name, it in (("chosen", chosen), ("rejected", rejected))]

    def _turns(self, messages: list[Message], first: int, begun: str, tools: Any, args: Prompting) -> list[Transcript]:
        """Counts the assistant's turns from the message `first` on, of which the prompt may have `begun` a part."""
        variables = {key: value for key, value in args.variables(tools).items() if key not in ENDINGS}
        self._drop_start(messages)
        transcripts: list[Transcript] = []
        for at in range(first, len(messages)):
            if messages[at]["role"] != "assistant" or messages[at].get("weight") == 0:
                continue
            context, turn = self._template.last_turn(messages[: at + 1], begun if at == first else "", **variables)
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
