"""Turns records into tokens, and tokens into what the model wrote, for every actor."""

import functools
import hashlib
from collections.abc import Collection, Sequence
from typing import Any

import callboard

from ..._chat import Message, as_messages, as_tools, with_reply
from .._settings import Prompting
from ._parsing import Parser
from ._template import UNMEANT_TOOLS, Template

_ENDINGS = ("add_generation_prompt", "continue_final_message")


class Text:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._template = tokenizer, Template(tokenizer)
        self._digests: dict[int, str] = {}
        self._parser: Parser | None = None

    def prompt(self, prompt: Any, tools: Any, args: Prompting) -> list[int]:
        """Returns the tokens that the model is to go on from."""
        variables = args.variables(tools)
        if args.is_plain(prompt):
            tokens = self._finished(prompt, variables)
        elif (text := self._templated(as_messages(prompt, "user", "prompt"))) is not None:
            if args.system_prompt:
                raise callboard.InvalidError(
                    f"the prompt {text!r:.60} has been through the chat template already, which leaves no place for "
                    "system_prompt; remove that, or give the prompt as messages"
                )
            tokens = self._finished(text, variables)
        else:
            tokens = self._bare(self._render(args.messages(prompt), variables))
        if not tokens and self._tokenizer.bos_token_id is None:
            raise callboard.InvalidError("a prompt is empty, and the tokenizer has no token to start from")
        return tokens or [self._tokenizer.bos_token_id]

    def observation(
        self, prompt: Any, observation: Any, tools: Any, args: Prompting, ends: Collection[int]
    ) -> list[int]:
        """Returns the tokens that close an action, say the observation, and open the next action."""
        if args.is_plain(prompt):
            return self._inside(plain_observation(observation))
        system = [message for message in args.messages(prompt)[:1] if message["role"] in ("system", "developer")]
        observed, closers = as_messages(observation, "user", "observation"), self._tokens_of(ends)
        return self._inside(self._template.between(system, observed, closers, **turn_variables(args, tools)))

    def exchange(self, prompt: Any, response: Any, tools: Any, chat: bool, column: str) -> tuple[str, bool]:
        """Returns a prompt and its response as one text to score, and whether the chat template has made it."""
        if isinstance(prompt, str) and isinstance(response, str) and (not chat or self._template.has_written(prompt)):
            return prompt + response, False
        opening = as_messages(prompt, "user", "prompt") if prompt else []
        reply = as_messages(response, "assistant", column)
        # Many data sets have the prompt twice: in its column, and at the start of each conversation.
        asked = [message for message in opening if message["role"] != "assistant"][-1:]
        messages = reply if any(message in reply[:-1] for message in asked) else with_reply(opening, reply)
        if not self._tokenizer.chat_template:
            return "\n".join(message["content"] for message in messages), False
        return self._template.render_scored(messages, tools=as_tools(tools) or None), True

    def whole(self, text: str, templated: bool, limit: int) -> list[int]:
        """Returns a text's tokens, with those that the tokenizer adds. One over the limit loses its start."""
        self._tokenizer.truncation_side = "left"
        special = not (templated or self._starts_itself(text))
        return self._tokenizer.encode(text, add_special_tokens=special, truncation=True, max_length=limit)

    def written(self, tokens: Sequence[int], ends: Collection[int]) -> str:
        """Returns sampled tokens as text, with all but the end and padding tokens."""
        unwritten = {*ends, self._tokenizer.pad_token_id}
        return self.spelled([token for token in tokens if token not in unwritten])

    def spelled(self, tokens: list[int]) -> str:
        # Many tokenizers drop the space that a text starts with, so this one is made to follow another.
        anchor, known = self._anchor
        return self._decode(anchor + tokens)[len(known) :]

    def parser(self, ends: Collection[int]) -> Parser:
        self._parser = self._parser or Parser(self._tokenizer, self._template, self._tokens_of(ends))
        return self._parser

    @functools.cached_property
    def adds_end(self) -> bool:
        """Whether the tokenizer closes every text with its end token."""
        return self._tokenizer.encode("a")[-1:] == [self._tokenizer.eos_token_id] != self._bare("a")[-1:]

    @property
    def size(self) -> int:
        """One more than the highest id. A model may have further rows, as padding."""
        return len(self._vocabulary)

    def digest(self, size: int) -> str:
        """Tells the first tokens from another tokenizer's. One that has only added to them has the same."""
        if size not in self._digests:
            listed = "\0".join(self._vocabulary[:size]).encode(errors="replace")
            self._digests[size] = hashlib.sha256(listed).hexdigest()[:16]
        return self._digests[size]

    @functools.cached_property
    def _vocabulary(self) -> list[str]:
        by_id = {number: token for token, number in sorted(self._tokenizer.get_vocab().items())}
        return [by_id.get(number, "") for number in range(max(by_id) + 1)]

    def _tokens_of(self, ids: Collection[int]) -> list[str]:
        return [self._vocabulary[number] for number in ids if number < self.size]

    def _templated(self, messages: list[Message]) -> str | None:
        alone = len(messages) == 1 and messages[0]["role"] == "user"
        return messages[0]["content"] if alone and self._template.has_written(messages[0]["content"]) else None

    def _render(self, messages: list[Message], variables: dict[str, Any]) -> str:
        self._drop_start(messages)
        last, variables = messages[-1], dict(variables)
        if not variables.pop("continue_final_message", True):
            return self._template.render(messages, **{"add_generation_prompt": True} | variables)
        if last["role"] == "assistant" and "tool_calls" in last:
            raise callboard.InvalidError(
                f"a prompt ends with a call of {last['tool_calls'][-1]['function']['name']!r:.60}; "
                "add its result as a tool's message, or end the prompt before the call"
            )
        if last["role"] == "assistant" and last["content"]:
            variables.pop("add_generation_prompt", None)
            return self._template.continue_reply(messages, **variables)
        asked = messages[:-1] if last["role"] == "assistant" and len(messages) > 1 else messages
        return self._template.render(asked, **{"add_generation_prompt": True} | variables)

    def _drop_start(self, messages: list[Message]) -> None:
        """The template adds its own."""
        messages[0]["content"] = messages[0]["content"].removeprefix(self._tokenizer.bos_token or "")

    def _starts_itself(self, text: str) -> bool:
        return bool(self._tokenizer.bos_token) and text.startswith(self._tokenizer.bos_token)

    def _finished(self, text: str, variables: dict[str, Any]) -> list[int]:
        """Returns the tokens of text that gets no template. One that has had it may hold its tools already."""
        for tool in variables["tools"] or ():
            if f'"{tool["function"]["name"]}"' not in text and not (
                tool["function"]["name"] in text and self._template.has_written(text)
            ):
                raise callboard.InvalidError(
                    f"a plain prompt has no place for tools; give it as messages, or with `chat: true`. {UNMEANT_TOOLS}"
                )
        if self._starts_itself(text):
            return self._bare(text)
        tokens = self._tokenizer.encode(text, verbose=False)
        return tokens[:-1] if self.adds_end else tokens

    def _bare(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _inside(self, text: str, after: str = "\n") -> list[int]:
        """Returns the tokens of text that follows other text, without the space that some tokenizers start with."""
        before, tokens = self._bare(after), self._bare(after + text)
        if tokens[: len(before)] == before:
            return tokens[len(before) :]
        return self._bare(text) if after == "\n" else self._inside(text)

    @functools.cached_property
    def _anchor(self) -> tuple[list[int], str]:
        tokens = self._bare("a")
        return tokens, self._decode(tokens)

    def _decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False)


def turn_variables(args: Prompting, tools: Any) -> dict[str, Any]:
    """Returns the template's variables, but for those that say how a whole prompt ends."""
    return {key: value for key, value in args.variables(tools).items() if key not in _ENDINGS}


def plain_observation(observation: Any) -> str:
    if not isinstance(observation, str):
        raise callboard.InvalidError(f"the observation {observation!r:.60} is not text, so give turn `chat: true`")
    return observation
