"""Finds the environment's secrets in text, so that no file gets them."""

import os
import re

_NAME = re.compile(r"(^|_)((API)?KEY|TOKEN|SECRET|(PG)?PASSWORD)S?(_|$)(?!FILE$|PATH$|DIR$)", re.IGNORECASE)
_MIN_LENGTH = 12


class Secrets:
    def __init__(self) -> None:
        found = sorted(os.environ.items())
        self.names = {text: name for name, text in found if _NAME.search(name) and len(text) >= _MIN_LENGTH}
        """The variable that holds each."""
        longest_first = sorted(self.names, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def split(self, text: str) -> list[str]:
        """Returns the text in pieces, of which every second one is a secret."""
        return self._pattern.split(text) if any(each in text for each in self.names) else [text]

    def mask(self, text: str) -> str:
        return "".join(f"${self.names[it]}" if i % 2 else it for i, it in enumerate(self.split(text)))
