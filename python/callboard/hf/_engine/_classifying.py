"""Scores exchanges with a sequence classifier, and trains one on preferences."""

import os
from collections.abc import Sequence

import numpy as np
import torch

import callboard
from callboard.torch import preference_loss

from ..._errors import hint
from .._columns import Texts, Tools
from .._settings import ClassifierConfig, PairArgs
from ._dealing import Example
from ._forward import class_logits
from ._learning import Learner, Share
from ._network import Network
from ._passes import Row, common_length


class Scorer:
    """Takes the first logit for the score, unless a label is chosen."""

    def __init__(self, network: Network, config: ClassifierConfig) -> None:
        self._network, self._config = network, config
        self._index, self._output = 0, "logit"

    def choose_label(self, label: str | int | None, output: str) -> None:
        labels = {name: int(index) for index, name in self._network.model.config.id2label.items()}
        chosen = len(labels) - 1 if label is None else label
        self._index, self._output = labels.get(chosen, -1) if isinstance(chosen, str) else chosen, output
        if not 0 <= self._index < len(labels):
            raise callboard.InvalidError(f"{self._network.name} has no label {label!r}; {hint(str(label), labels)}")

    def settle_padding(self) -> None:
        tokenizer = self._network.tokenizer
        known = [
            token for token in (self._padding(), tokenizer.pad_token_id, tokenizer.eos_token_id) if token is not None
        ]
        if not known:
            raise callboard.InvalidError(f"{self._network.name} has no padding or end token; add one to its tokenizer")
        self._network.model.config.get_text_config().pad_token_id = known[0]

    def score(self, encoded: list[list[int]]) -> list[float]:
        # Among padded rows, a decoder finds each one's end by its padding token. Without one, it takes a row at a time.
        budget = 1 if self._padding() is None and not self._network.packs else self._config.micro_batch_tokens
        rows = self._rows(encoded)
        rewards: dict[int, float] = {}
        for chosen in self._network.passes(rows, budget):
            passed = [rows[i] for i in chosen]
            with torch.no_grad(), self._network.making_pass(passed, "config.micro_batch_tokens"):
                scores = self._rewards(self._network.root, passed)
            rewards |= dict(zip(chosen, scores.tolist(), strict=True))
        return [rewards[row] for row in range(len(rows))]

    def _rows(self, encoded: list[list[int]], families: Sequence[int] | None = None) -> list[Row]:
        """Rows of one family share the tokens that they all begin with. By default a family is a group."""
        members: dict[int, list[list[int]]] = {}
        families = families or callboard.current().group_ids.tolist() or range(len(encoded))
        for family, each in zip(families, encoded, strict=True):
            members.setdefault(family, []).append(each)
        shared = {family: common_length(each) for family, each in members.items()}
        rows = []
        for family, each in zip(families, encoded, strict=True):
            tokens = np.array(each, np.int32)
            # transformers scores a decoder's last token that is not padding.
            last = np.flatnonzero(tokens != self._padding()).max(initial=0)
            rows.append(Row(tokens, shared[family], np.array([last])))
        return rows

    def _padding(self) -> int | None:
        return self._network.model.config.get_text_config().pad_token_id

    def _rewards(self, root: torch.nn.Module, rows: list[Row]) -> torch.Tensor:
        return self._choose(root(class_logits, self._network, rows))

    def settle_ending(self) -> None:
        """Finds out how the texts ended that the model has learned from, and keeps that in its config."""
        config, end = self._network.model.config, self._network.tokenizer.eos_token_id
        if not hasattr(config, "scores_end_token"):
            # Only a reward model from before this key has our training state without it.
            ours = not self._network.untrained and os.path.isdir(os.path.join(config.name_or_path, "training-state-1"))
            config.scores_end_token = config.num_labels == 1 and not (
                ours or end is None or self._network.text.adds_end
            )
        if _is_openrlhf(config):
            # It scores the last token whatever that is, where transformers would pass over padding.
            config.get_text_config().pad_token_id = int(end == 0)

    def encode(self, prompts: Texts | None, tools: Tools | None, responses: Texts, column: str) -> list[list[int]]:
        tokenizer, config = self._network.tokenizer, self._network.model.config
        limit, encoded = min(tokenizer.model_max_length, self._network.max_tokens or 1 << 30), []
        for row, response in enumerate(responses):
            prompt = prompts[row] if prompts and self._config.with_prompt else ""
            offered = tools[row] if tools and self._config.with_prompt else None
            text, templated = self._network.text.exchange(prompt or "", response, offered, self._config.chat, column)
            if _is_openrlhf(config):
                text, templated = text.rstrip("\n"), True  # it adds no start token either
                text += "" if text.endswith(tokenizer.eos_token) else f" {tokenizer.eos_token}"
            elif config.scores_end_token and not templated and not text.endswith(tokenizer.eos_token):
                text += tokenizer.eos_token
            tokens = self._network.text.whole(text, templated, limit)
            callboard.metrics().mean("at_length_limit", len(tokens) == limit)
            encoded.append(tokens or [tokenizer.eos_token_id or 0])
        return encoded

    def _choose(self, logits: torch.Tensor) -> torch.Tensor:
        if logits.shape[1] > 1 and self._output != "logit":
            logits = logits.softmax(-1)
        elif self._output == "probability":
            logits = logits.sigmoid()
        return logits[:, self._index]

    def train(self, learner: Learner, chosen: list[list[int]], rejected: list[list[int]], args: PairArgs) -> None:
        def objective(share: Share) -> dict[str, torch.Tensor]:
            rows = [pair.rows[side] for side in (0, 1) for pair in share.examples]
            better, worse = self._rewards(share.root, rows).chunk(2)
            weight = share.counts / share.update.loss_rows
            return {
                "loss": preference_loss(args, better, worse).sum() * weight,
                "accuracy": (better > worse).sum() * weight,
            }

        # The loss is a mean over pairs, so each counts as one token.
        pairs = [tuple(self._rows(list(pair), [0, 0])) for pair in zip(chosen, rejected, strict=True)]
        learner.learn(learner.plan([Example(pair, {}, 1) for pair in pairs], args), objective)


def _is_openrlhf(config: object) -> bool:
    return hasattr(config, "value_head_prefix")
