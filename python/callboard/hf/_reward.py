"""Sequence classifiers as the reward, and the actor that trains one from preferences."""

import dataclasses
from typing import TYPE_CHECKING, Literal, NamedTuple

import callboard

from .._errors import hint
from .._objective import PreferenceLoss, at_least
from ._base import Pretrained, Texts, as_messages
from ._trainable import Schedule, Trainable

if TYPE_CHECKING:
    import torch

    from ._learning import Share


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

    @callboard.method(outputs=["reward"])
    def score(self, response: Texts, prompt: Texts | None = None) -> list[float]:
        """Returns the classifier's score for each row."""
        return self._score(self._encode(prompt, response, "response"))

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

    @callboard.method
    def compare(self, chosen: Texts, rejected: Texts, prompt: Texts | None = None) -> Verdicts:
        """Returns by how much each chosen response beats the rejected one, and whether it does."""
        better = self._score(self._encode(prompt, chosen, "chosen"))
        worse = self._score(self._encode(prompt, rejected, "rejected"))
        margins = [a - b for a, b in zip(better, worse, strict=True)]
        return Verdicts(margins, [margin > 0 for margin in margins])

    def _padding(self) -> int | None:
        return self._network.model.config.get_text_config().pad_token_id

    def _rewards(self, model: "torch.nn.Module", rows: list[list[int]]) -> "torch.Tensor":
        return self._choose(self._network.logits(model, rows, self._padding() or 0).float())

    def _choose(self, logits: "torch.Tensor") -> "torch.Tensor":
        return logits[:, 0]

    def _encode(self, prompts: Texts | None, responses: Texts, column: str) -> list[list[int]]:
        tokenizer = self._network.tokenizer
        tokenizer.truncation_side = "left"  # the end of a text is the response, which is what is being scored
        limit, encoded = min(tokenizer.model_max_length, self._network.max_tokens or 1 << 30), []
        for row, response in enumerate(responses):
            prompt = prompts[row] if prompts and self.with_prompt else ""
            messages = self.chat or not (isinstance(prompt or "", str) and isinstance(response, str))
            if not messages:
                text = f"{prompt or ''}{response}"
            elif tokenizer.chat_template:
                text = tokenizer.apply_chat_template(_conversation(prompt, response, column), tokenize=False)
            else:
                text = "\n".join(message["content"] for message in _conversation(prompt, response, column))
            special = not (messages and tokenizer.chat_template)
            tokens = tokenizer.encode(text, add_special_tokens=special, truncation=True, max_length=limit)
            callboard.metrics().mean("at_length_limit", len(tokens) == limit)
            encoded.append(tokens or [tokenizer.eos_token_id or 0])
        return encoded


def _conversation(prompt: object, response: object, column: str) -> list[dict[str, str]]:
    opening, reply = as_messages(prompt, "user", "prompt") if prompt else [], as_messages(response, "assistant", column)
    # Many data sets have the prompt twice: in its column, and at the start of each conversation.
    return reply if any(message in reply[:-1] for message in opening[-1:]) else opening + reply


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

    @callboard.method(mutates=True)
    def train(self, chosen: Texts, rejected: Texts, prompt: Texts | None = None, *, args: PairArgs) -> None:
        """Makes one update for each mini-batch."""
        from callboard.torch import preference_loss

        sides = self._encode(prompt, chosen, "chosen"), self._encode(prompt, rejected, "rejected")

        def objective(share: "Share") -> "dict[str, torch.Tensor]":
            better, worse = self._rewards(share.model, [side[row] for side in sides for row in share.rows]).chunk(2)
            weight = share.counts / share.total_rows
            return {
                "loss": preference_loss(args, better, worse).sum() * weight,
                "accuracy": (better > worse).sum() * weight,
            }

        # The loss is a mean over pairs, so each counts as one token.
        self._learner.learn([len(a) + len(b) for a, b in zip(*sides, strict=True)], [1] * len(chosen), args, objective)
