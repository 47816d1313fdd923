"""What a column's readers must agree on with its maker."""

import dataclasses
import json
from collections.abc import Mapping

from ._context import Call, current
from ._frames import DENSE, RAGGED, Column, compact_json


@dataclasses.dataclass(frozen=True)
class Origin:
    """It is empty for a column from the data."""

    temperature: float | None = None
    """The one that tokens were sampled at."""
    vocabulary: str = ""
    """A digest of the vocabulary_size tokens that they were sampled from."""
    vocabulary_size: int = 0
    kl_weight: float = 0
    """That of a KL penalty which rewards or advantages hold already."""
    sampler: str = ""
    """Names a sampler whose numbers differ from a float32 trainer's: an inference server, or a narrower dtype."""


def encode(value: Origin) -> str:
    said = {key: item for key, item in vars(value).items() if item != getattr(Origin, key)}
    return compact_json(said) if said else ""


def decode(text: str) -> Origin:
    return Origin(**{key: item for key, item in json.loads(text or "{}").items() if key in Origin.__annotations__})


def of_outputs(call: Call, columns: Mapping[str, Column]) -> dict[str, str]:
    """Token ids are made from token ids, and advantages from rewards."""
    origins = {}
    for name, column in columns.items() if call._input_origins else ():
        if sort := sort_of(column):
            alike = {text for text, its_sort in call._input_origins.values() if text and its_sort == sort}
            origins[name] = call._input_origins.get(name, ("",))[0] or (alike.pop() if len(alike) == 1 else "")
    return origins | dict(call._output_origins)


def sort_of(column: Column) -> str:
    if column.kind not in (DENSE, RAGGED) or column.dtype == "BOOL":
        return ""
    return "floats" if "F" in column.dtype else "whole numbers"


def origin(column: str) -> Origin:
    """Returns the origin of one of the call's input columns."""
    return decode(current()._input_origins.get(column, ("",))[0])


def set_origin(column: str, value: Origin) -> None:
    """Gives an output column its origin.

    By default a column of numbers has that of the input of the same name, or else the one
    that its inputs of whole numbers, or of floats, agree on.
    """
    call = current()
    call._output_origins = {**call._output_origins, column: encode(value)}
