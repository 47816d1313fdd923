"""A sequence classifier as the reward."""

import dataclasses
from typing import Any, Literal

import callboard

from .._errors import hint
from .._objective import at_least
from ._base import Pretrained, under_budget


@dataclasses.dataclass
class Reward(Pretrained):
    """Scores each response, after its prompt if there is one."""

    label: str | int | None = None
    """The class to reward, by name or number. It is the last by default."""
    output: Literal["auto", "probability", "logit"] = "auto"
    """By default the probability, or the logit of a model that has only one."""
    with_prompt: bool = True
    micro_batch_tokens: int = 8192

    def __post_init__(self) -> None:
        at_least(0, self, "micro_batch_tokens")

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
        # The end of a text is the response, which is what is being scored.
        network.tokenizer.truncation_side = "left"

    @callboard.method(outputs=["reward"])
    def score(self, response: list[str], prompt: list[str | list[dict[str, Any]]] | None = None) -> list[float]:
        """Returns the classifier's score for each row."""
        import torch

        network = self._network
        network.need("weights")
        prompts = prompt if prompt is not None and self.with_prompt else [""] * len(response)
        encoded = [self._encode(*row) for row in zip(prompts, response, strict=True)]
        # A decoder finds each row's end by its padding token. Without one, it takes a row at a time.
        padding = network.model.config.get_text_config().pad_token_id
        rewards = [0.0] * len(encoded)
        for rows in under_budget(
            [len(tokens) for tokens in encoded], 1 if padding is None else self.micro_batch_tokens
        ):
            padded = callboard.pad([encoded[row] for row in rows], padding or 0)
            ids, attended = (torch.from_numpy(array).long().to(network.device) for array in padded)
            with torch.no_grad():
                scores = network.model(input_ids=ids, attention_mask=attended).logits.float()
            if scores.shape[1] > 1 and self.output != "logit":
                scores = scores.softmax(-1)
            elif self.output == "probability":
                scores = scores.sigmoid()
            for row, value in zip(rows, scores[:, self._index].tolist(), strict=True):
                rewards[row] = value
        return rewards

    def _encode(self, prompt: Any, response: str) -> list[int]:
        tokenizer = self._network.tokenizer
        templated = isinstance(prompt, list) and bool(tokenizer.chat_template)
        if templated:
            text = tokenizer.apply_chat_template([*prompt, {"role": "assistant", "content": response}], tokenize=False)
        elif isinstance(prompt, list):
            text = "\n".join([*(message["content"] for message in prompt), response])
        else:
            text = f"{prompt}{response}"
        limit = min(tokenizer.model_max_length, self._network.max_tokens or 1 << 30)
        tokens = tokenizer.encode(text, add_special_tokens=not templated, truncation=True, max_length=limit)
        callboard.metrics().mean("at_length_limit", len(tokens) == limit)
        return tokens or [tokenizer.eos_token_id or 0]
