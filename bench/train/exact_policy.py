"""hf.Policy, with each response ending at a given length and no sooner, or saying what a script says."""

import dataclasses
from typing import Any

import numpy as np
from jobs import GROUP
from scripts import Prompter

from callboard import hf


@dataclasses.dataclass
class Policy(hf.Policy):
    lengths: list[int] = dataclasses.field(default_factory=list)
    scripts: list[list[str]] = dataclasses.field(default_factory=list)

    def setup(self) -> None:
        super().setup()
        if self.scripts:
            follow(Prompter(self.scripts, GROUP, self._network.tokenizer))
            return

        # The sampler learns of such an end when it would learn of an end token, and not before.
        def find_end(_: Any, draft: Any, __: int) -> int | None:
            return self.lengths[draft.row] if len(draft.tokens) >= self.lengths[draft.row] else None

        vars(self._sampler)["end_of"] = find_end


def follow(prompter: Prompter) -> None:
    """Has the sampler draw each token as usual, and then take the script's, which comes with the random number."""
    from callboard.hf._engine import _answering, _choosing, _decoding

    def draft(row: int, context: Any, draws: Any) -> Any:
        reply = prompter.reply(context.tolist())
        return _decoding.Draft(row, context, draws + np.pad(reply, (0, len(draws) - len(reply))))

    def choose(logits: Any, draws: Any, args: Any) -> Any:
        drawn, log_probs = _choosing.choose(logits, draws % 1, args)
        return draws.long(), log_probs + logits.gather(1, draws.long()) - logits.gather(1, drawn)

    vars(_answering)["Draft"], vars(_decoding)["choose"] = draft, choose
