"""The tool of grpo_tools, and what its episodes say. A small model would not make the same calls in both systems."""

import collections
import re
from typing import Any


def multiply(a: int, b: int) -> int:
    """Multiplies two whole numbers.

    Args:
        a: The first factor.
        b: The second factor.
    """
    return a * b


class Prompter:
    """Knows by its context which episode asks, and how far that has got."""

    def __init__(self, scripts: list[list[str]], group: int, tokenizer: Any) -> None:
        self._group, self._tokenizer = group, tokenizer
        self._scripts = [[tokenizer.encode(reply + tokenizer.eos_token) for reply in script] for script in scripts]
        self._begun: collections.Counter[int] = collections.Counter()
        self._rests: dict[tuple[int, ...], list[list[int]]] = {}

    def reply(self, context: list[int]) -> list[int]:
        said = tuple(context)
        if earlier := next((it for it in self._rests if said[: len(it)] == it), None):
            reply, *rest = self._rests.pop(earlier)
        else:
            problem = int(re.findall(r"Problem (\d+):", self._tokenizer.decode(context))[0])
            reply, *rest = self._scripts[(problem * self._group + self._begun[problem]) % len(self._scripts)]
            self._begun[problem] += 1
        if rest:
            self._rests[(*said, *reply)] = rest
        return reply
