"""What all Hugging Face actors share: a model and its tokenizer."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import callboard

from ._text import Text

if TYPE_CHECKING:
    from ._network import Network

Tokens: TypeAlias = list[NDArray[np.int32]]
TokenValues: TypeAlias = list[NDArray[np.float32]]
Masks: TypeAlias = list[NDArray[np.bool_]]
Texts: TypeAlias = list[str | list[dict[str, Any]]]
"""Each row is plain text, or chat messages."""
Tools: TypeAlias = list[str | list[dict[str, Any]] | None]


class Distribution(NamedTuple):
    """How a model's logits become the probabilities of tokens."""

    temperature: float
    size: int
    """Ids from this one on have none."""


@dataclasses.dataclass
class Pretrained(callboard.Actor):
    model: str
    """A name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    trust_remote_code: bool = False
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """What it computes in: by default bfloat16 on a GPU and float32 on a CPU."""
    attention: str | None = None
    """An attn_implementation, such as flash_attention_2."""

    requires = ("torch", "transformers.modeling_utils", "transformers.models.auto.modeling_auto")

    if TYPE_CHECKING:
        _network: Network = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        pass

    @functools.cached_property
    def _text(self) -> Text:
        return Text(self._network.tokenizer)

    def _distribution(self, temperature: float | None = None) -> Distribution:
        """Returns the one that the call's response_tokens come from, unless this model or stage would misread them."""
        origin, rows = callboard.origin("response_tokens"), self._network.model.get_input_embeddings().weight.shape[0]
        if origin.vocabulary and origin.vocabulary != self._text.digest(origin.vocabulary_size):
            raise callboard.InvalidError(
                f"{self.model} has another vocabulary than the model that sampled response_tokens, so it would take "
                "them for other words; choose models with one tokenizer"
            )
        if origin.temperature is None:
            return Distribution(1 if temperature is None else temperature, min(self._text.size, rows))
        if temperature is not None and (temperature or 1) != (origin.temperature or 1):  # at 0 they are those of 1
            raise callboard.InvalidError(
                f"temperature is {temperature:g} here, but the tokens were sampled at {origin.temperature:g}; "
                "give it only to the stage that samples"
            )
        # An inference server names no vocabulary, and samples from all of the model's rows.
        size = min(origin.vocabulary_size or rows, rows)
        return Distribution(origin.temperature if temperature is None else temperature, size)

    def offload(self, parts: list[str]) -> None:
        self._network.offload(parts)

    def onload(self, parts: list[str]) -> None:
        self._network.onload(parts)


def under_budget(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Groups rows of like length, so that each group has at most `budget` tokens once padded. 0 is no limit."""
    group: list[int] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        if group and 0 < budget < lengths[group[0]] * (len(group) + 1):
            yield group
            group = []
        group.append(row)
    if group:
        yield group
