"""What all Hugging Face actors share: a model and its tokenizer."""

import dataclasses
from typing import TYPE_CHECKING

import callboard

from ._settings import ModelConfig
from ._versions import require

if TYPE_CHECKING:
    from ._engine._network import Network


@dataclasses.dataclass
class Pretrained(ModelConfig, callboard.Actor):
    requires = ("torch", "transformers.modeling_utils", "transformers.models.auto.modeling_auto")

    if TYPE_CHECKING:
        _network: Network = dataclasses.field(init=False)

    def _load(self, auto_class: str) -> None:
        """Only from here on may the engine be imported."""
        require("transformers")
        from ._engine._network import Network

        self._network = Network(self, auto_class)

    def offload(self, parts: list[str]) -> None:
        self._network.offload(parts)

    def onload(self, parts: list[str]) -> None:
        self._network.onload(parts)
