"""Sequence classifiers as the reward, and the actor that trains one from preferences."""

import dataclasses
from typing import Any, ClassVar, Literal

import callboard

from ._base import Pretrained
from ._columns import PAIR_HOLDS, Texts, Tools, Verdicts
from ._settings import ClassifierConfig, PairArgs
from ._trainable import Trainable

_HOLDS = PAIR_HOLDS | {"response": "messages"}


@dataclasses.dataclass
class Classifier(ClassifierConfig, Pretrained):
    _auto_class = "AutoModelForSequenceClassification"

    def _make_scorer(self) -> None:
        from ._engine._classifying import Scorer

        self._scorer = Scorer(self._network, self)

    @callboard.method(outputs=["reward"], holds=_HOLDS)
    def score(self, response: Texts, prompt: Texts | None = None, tools: Tools | None = None) -> list[float]:
        """Returns the classifier's score for each row."""
        return self._scorer.score(self._scorer.encode(prompt, tools, response, "response"))

    @callboard.method(holds=_HOLDS)
    def compare(
        self, chosen: Texts, rejected: Texts, prompt: Texts | None = None, tools: Tools | None = None
    ) -> Verdicts:
        """Returns by how much each chosen response beats the rejected one, and whether it does."""
        better = self._scorer.score(self._scorer.encode(prompt, tools, chosen, "chosen"))
        worse = self._scorer.score(self._scorer.encode(prompt, tools, rejected, "rejected"))
        margins = [a - b for a, b in zip(better, worse, strict=True)]
        return Verdicts(margins, [margin > 0 for margin in margins])


@dataclasses.dataclass
class Reward(Classifier):
    """Scores each response, after its prompt if there is one."""

    label: str | int | None = None
    """The class to reward, by name or number. It is the last by default."""
    output: Literal["auto", "probability", "logit"] = "auto"
    """By default the probability, or the logit of a model that has only one."""

    def setup(self) -> None:
        self._load()
        self._network.place()
        if untrained := self._network.untrained:
            raise callboard.InvalidError(f"{self.model} has no trained {untrained[0]}; choose a sequence classifier")
        self._make_scorer()
        self._scorer.settle_ending()
        self._scorer.choose_label(self.label, self.output)


@dataclasses.dataclass
class RewardTrainer(Trainable, Classifier):
    """Trains a model with one output on the Bradley-Terry loss. Reward loads what it saves."""

    learning_rate: float = 1e-5

    _overrides: ClassVar[dict[str, Any]] = {"num_labels": 1}

    def setup(self) -> None:
        self._load()
        self._make_scorer()
        self._scorer.settle_padding()
        self._scorer.settle_ending()

    @callboard.method(mutates=True, holds=_HOLDS)
    def train(
        self, chosen: Texts, rejected: Texts, prompt: Texts | None = None, tools: Tools | None = None, *, args: PairArgs
    ) -> None:
        """Makes one update for each mini-batch."""
        better = self._scorer.encode(prompt, tools, chosen, "chosen")
        self._scorer.train(self._learner, better, self._scorer.encode(prompt, tools, rejected, "rejected"), args)
