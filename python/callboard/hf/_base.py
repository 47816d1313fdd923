"""What all Hugging Face actors share: a model and its tokenizer."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

import callboard

if TYPE_CHECKING:
    from ._network import Network

Tokens: TypeAlias = list[NDArray[np.int32]]
TokenValues: TypeAlias = list[NDArray[np.float32]]
Masks: TypeAlias = list[NDArray[np.bool_]]
Texts: TypeAlias = list[str | list[dict[str, Any]]]
"""Each row is plain text, or chat messages."""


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

    def offload(self, parts: list[str]) -> None:
        self._network.offload(parts)

    def onload(self, parts: list[str]) -> None:
        self._network.onload(parts)


def as_messages(value: Any, role: str, column: str) -> list[dict[str, Any]]:
    """Returns chat messages as they are, and plain text as one message."""
    messages = [{"role": role, "content": value}] if isinstance(value, str) else value
    if not isinstance(messages, list) or not messages or not all(isinstance(m, dict) and "role" in m for m in messages):
        raise callboard.InvalidError(
            f"the {column} {value!r:.60} must be text, or a list of messages with a role and content"
        )
    return messages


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
