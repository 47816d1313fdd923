"""What all Hugging Face actors share: a model and its tokenizer."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import callboard

from .._actor_pb2 import Failure
from .._errors import WorkerError
from ._settings import ModelConfig
from ._versions import require

if TYPE_CHECKING:
    from ._engine._network import Network

_LOADS = dict.fromkeys(("train", "sft", "dpo"), "trained") | dict.fromkeys(("generate", "turn", "respond"), "cached")


@dataclasses.dataclass
class Pretrained(ModelConfig, callboard.Actor):
    requires = ("torch", "transformers.modeling_utils", "transformers.models.auto.modeling_auto")

    _auto_class = "AutoModelForCausalLM"
    _overrides: ClassVar[dict[str, Any]] = {}
    """Of the model's config."""

    if TYPE_CHECKING:
        _network: Network = dataclasses.field(init=False)

    def _load(self) -> None:
        """Only from here on may the engine be imported."""
        require("transformers")
        from ._engine._network import Network

        self._network = Network(self, self._auto_class)

    def _declarations(self) -> dict[str, Any]:
        return {"nccl_channel": True}

    def _estimate_memory(self, stages: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        shards, tokens = self._shards(callboard.current_process()), dict.fromkeys(("trained", "scored", "cached"), 0)
        for method, arguments in stages:
            kind = _LOADS.get(method, "scored")
            budget = getattr(arguments.get("args", self), "micro_batch_tokens", 0)
            tokens[kind] = max(tokens[kind], budget * (2 if method == "respond" else 1))  # as much again is kept
        refers = any(method in ("dpo", "dpo_loss") and "ref_chosen_logps" not in given for method, given in stages)
        try:
            from ._engine._sizing import Load, footprint

            return footprint(self, self._auto_class, shards, Load(**tokens, own_reference=refers), **self._overrides)
        except Exception as error:  # no mistake yet: a set-up command or an earlier run may bring the model
            raise WorkerError(Failure.CODE_USER, str(error)) from None

    def offload(self, parts: list[str]) -> None:
        self._network.offload(parts)

    def onload(self, parts: list[str]) -> None:
        self._network.onload(parts)
