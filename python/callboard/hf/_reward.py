"""Sequence classifiers as the reward, and the actor that trains one from preferences."""

import dataclasses
import os
from typing import TYPE_CHECKING, Literal, NamedTuple

import callboard

from .._errors import hint
from .._objective import PreferenceLoss, at_least
from ._base import Pretrained, Texts, Tools
from ._trainable import Schedule, Trainable

if TYPE_CHECKING:
    import torch

    from ._learning import Share

_HOLDS = dict.fromkeys(("prompt", "response", "chosen", "rejected"), "messages") | {"tools": "tools"}


class Verdicts(NamedTuple):
    margin: list[float]
    correct: list[bool]


@dataclasses.dataclass
class Classifier(Pretrained):
    with_prompt: bool = True
    chat: bool = False
    """Treats a plain prompt as a user's message. Messages always get the chat template."""
    micro_batch_tokens: int = 8192

    def __post_init__(self) -> None:
        at_least(0, self, "micro_batch_tokens")

    @callboard.method(outputs=["reward"], holds=_HOLDS)
    def score(self, response: Texts, prompt: Texts | None = None, tools: Tools | None = None) -> list[float]:
        """Returns the classifier's score for each row."""
        return self._score(self._encode(prompt, tools, response, "response"))

    def _score(self, encoded: list[list[int]]) -> list[float]:
        import torch

        # A decoder finds each row's end by its padding token. Without one, it takes a row at a time.
        budget = 1 if self._padding() is None else self.micro_batch_tokens
        rewards: dict[int, float] = {}
        for rows in self._network.passes([len(tokens) for tokens in encoded], budget):
            with torch.no_grad():
                scores = self._rewards(self._network.model, [encoded[row] for row in rows])
            rewards |= dict(zip(rows, scores.tolist(), strict=True))
        return [rewards[row] for row in range(len(encoded))]

    @callboard.method(holds=_HOLDS)
    def compare(
        self, chosen: Texts, rejected: Texts, prompt: Texts | None = None, tools: Tools | None = None
    ) -> Verdicts:
        """Returns by how much each chosen response beats the rejected one, and whether it does."""
        better = self._score(self._encode(prompt, tools, chosen, "chosen"))
        worse = self._score(self._encode(prompt, tools, rejected, "rejected"))
        margins = [a - b for a, b in zip(better, worse, strict=True)]
        return Verdicts(margins, [margin > 0 for margin in margins])

    def _padding(self) -> int | None:
        return self._network.model.config.get_text_config().pad_token_id

    def _rewards(self, model: "torch.nn.Module", rows: list[list[int]]) -> "torch.Tensor":
        return self._choose(self._network.logits(model, rows, self._padding() or 0).float())

    def _choose(self, logits: "torch.Tensor") -> "torch.Tensor":
        return logits[:, 0]

    def _settle_ending(self) -> None:
        """Finds out how the texts ended that the model has learned from, and keeps that in its config."""
        config, end = self._network.model.config, self._network.tokenizer.eos_token_id
        if not hasattr(config, "scores_end_token"):
            # Only a reward model from before this key has our training state without it.
            ours = not self._network.untrained and os.path.isdir(os.path.join(config.name_or_path, "training-state-1"))
            config.scores_end_token = config.num_labels == 1 and not (ours or end is None or self._text.adds_end)
        if _is_openrlhf(config):
            # It scores the last token whatever that is, where transformers would pass over padding.
            config.get_text_config().pad_token_id = int(end == 0)

    def _encode(self, prompts: Texts | None, tools: Tools | None, responses: Texts, column: str) -> list[list[int]]:
        tokenizer, config = self._network.tokenizer, self._network.model.config
        limit, encoded = min(tokenizer.model_max_length, self._network.max_tokens or 1 << 30), []
        for row, response in enumerate(responses):
            prompt = prompts[row] if prompts and self.with_prompt else ""
            offered = tools[row] if tools and self.with_prompt else None
            text, templated = self._text.exchange(prompt or "", response, offered, self.chat, column)
            if _is_openrlhf(config):
                text, templated = text.rstrip("\n"), True  # it adds no start token either
                text += "" if text.endswith(tokenizer.eos_token) else f" {tokenizer.eos_token}"
            elif config.scores_end_token and not templated and not text.endswith(tokenizer.eos_token):
                text += tokenizer.eos_token
            tokens = self._text.whole(text, templated, limit)
            callboard.metrics().mean("at_length_limit", len(tokens) == limit)
            encoded.append(tokens or [tokenizer.eos_token_id or 0])
        return encoded


def _is_openrlhf(config: object) -> bool:
    return hasattr(config, "value_head_prefix")


@dataclasses.dataclass
class Reward(Classifier):
    """Scores each response, after its prompt if there is one."""

    label: str | int | None = None
    """The class to reward, by name or number. It is the last by default."""
    output: Literal["auto", "probability", "logit"] = "auto"
    """By default the probability, or the logit of a model that has only one."""

    def setup(self) -> None:
        from transformers import AutoModelForSequenceClassification

        from ._network import Network

        self._network = network = Network(self, AutoModelForSequenceClassification)
        network.place()
        if network.untrained:
            raise callboard.InvalidError(
                f"{self.model} has no trained {network.untrained[0]}; choose a sequence classifier"
            )
        self._settle_ending()
        labels = {name: int(index) for index, name in network.model.config.id2label.items()}
        label = len(labels) - 1 if self.label is None else self.label
        self._index = labels.get(label, -1) if isinstance(label, str) else label
        if not 0 <= self._index < len(labels):
            raise callboard.InvalidError(f"{self.model} has no label {self.label!r}; {hint(str(self.label), labels)}")

    def _choose(self, logits: "torch.Tensor") -> "torch.Tensor":
        if logits.shape[1] > 1 and self.output != "logit":
            logits = logits.softmax(-1)
        elif self.output == "probability":
            logits = logits.sigmoid()
        return logits[:, self._index]


@dataclasses.dataclass
class PairArgs(Schedule, PreferenceLoss):
    center_weight: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_schedule()


@dataclasses.dataclass
class RewardTrainer(Trainable, Classifier):
    """Trains a model with one output on the Bradley-Terry loss. Reward loads what it saves."""

    learning_rate: float = 1e-5

    def setup(self) -> None:
        from transformers import AutoModelForSequenceClassification

        self._load(AutoModelForSequenceClassification, num_labels=1)
        tokenizer = self._network.tokenizer
        known = [
            token for token in (self._padding(), tokenizer.pad_token_id, tokenizer.eos_token_id) if token is not None
        ]
        if not known:
            raise callboard.InvalidError(f"{self.model} has no padding or end token; add one to its tokenizer")
        self._network.model.config.get_text_config().pad_token_id = known[0]
        self._settle_ending()

    @callboard.method(mutates=True, holds=_HOLDS)
    def train(
        self, chosen: Texts, rejected: Texts, prompt: Texts | None = None, tools: Tools | None = None, *, args: PairArgs
    ) -> None:
        """Makes one update for each mini-batch."""
        from callboard.torch import preference_loss

        sides = self._encode(prompt, tools, chosen, "chosen"), self._encode(prompt, tools, rejected, "rejected")

        def objective(share: "Share") -> "dict[str, torch.Tensor]":
            better, worse = self._rewards(share.model, [side[row] for side in sides for row in share.rows]).chunk(2)
            weight = share.counts / share.total_rows
            return {
                "loss": preference_loss(args, better, worse).sum() * weight,
                "accuracy": (better > worse).sum() * weight,
            }

        # The loss is a mean over pairs, so each counts as one token.
        self._learner.learn([len(a) + len(b) for a, b in zip(*sides, strict=True)], [1] * len(chosen), args, objective)
