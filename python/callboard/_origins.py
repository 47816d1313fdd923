"""What a column's readers must agree on with its maker."""

import dataclasses
import json

from ._context import current
from ._frames import compact_json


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


def encode(value: Origin) -> str:
    said = {key: item for key, item in vars(value).items() if item != getattr(Origin, key)}
    return compact_json(said) if said else ""


def decode(text: str) -> Origin:
    return Origin(**{key: item for key, item in json.loads(text or "{}").items() if key in Origin.__annotations__})


def origin(column: str) -> Origin:
    """Returns the origin of one of the call's input columns."""
    return decode(current()._input_origins.get(column, ""))


def set_origin(column: str, value: Origin) -> None:
    """Gives an output column its origin. By default that has the origin of the input of the same name."""
    call = current()
    call._output_origins = {**call._output_origins, column: encode(value)}
