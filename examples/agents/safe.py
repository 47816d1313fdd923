"""An environment for ToolAgent: a safe whose code is new in each episode, so the model must look before it tries."""

import callboard


class Safe:
    def reset(self, **row: object) -> None:
        self.code = str(callboard.row_rng(0).integers(1, 5))
        self.has_peeked = False
        self.attempt = ""

    def peek(self) -> str:
        """Reads the note on which the code is written."""
        self.has_peeked = True
        return self.code

    def unlock(self, code: str) -> str:
        """Enters a code, once the note has been read.

        Args:
            code: One digit.
        """
        if self.has_peeked:
            self.attempt = code
        return ""

    def get_reward(self) -> float:
        """A tiny model would seldom find the way without some credit for each part of it."""
        return 0.1 * self.has_peeked + 0.2 * self.attempt.isdigit() + 0.7 * (self.attempt == self.code)
