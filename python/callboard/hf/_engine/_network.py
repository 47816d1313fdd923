"""A loaded model, and where it lives."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import transformers

import callboard
import callboard.torch

from .._settings import ModelConfig
from . import _parts
from ._loading import Loaded
from ._text import Text


class Distribution(NamedTuple):
    """How a model's logits become the probabilities of tokens."""

    temperature: float
    size: int
    """Ids from this one on have none."""


class Network:
    """Loads a model onto the CPU. `place` or `shard` then puts it where it computes."""

    def __init__(self, config: ModelConfig, auto_class: str, trains: bool = False, **overrides: Any) -> None:
        self.name = config.model
        self.device = callboard.torch.device()
        on_gpu = self.device.type == "cuda"
        self.dtype = getattr(torch, config.dtype.replace("auto", "bfloat16" if on_gpu else "float32"))
        self.sharded = False
        self._offloaded: set[str] = set()

        self.loaded = loaded = Loaded(config, getattr(transformers, auto_class), self.dtype, trains, **overrides)
        self.model, self.tokenizer = loaded.model, loaded.tokenizer
        self.text = Text(self.tokenizer)
        self.untrained = loaded.untrained
        """The tensors of a new head."""
        # No dropout, in training either: log-probabilities must be those of the policy that sampled.
        self.model.eval()
        self.max_tokens = _parts.context_length(self.model)
        self._mixes_lengths = not self.model.can_generate() or _parts.takes_left_padding(self.model)
        self._idle = _parts.idle(self.model)
        for name in self._idle:
            self.model.get_parameter(name).requires_grad_(False)

    def distribution(self, temperature: float | None = None) -> Distribution:
        """Returns the one that the call's response_tokens come from, unless this model or stage would misread them."""
        origin, rows = callboard.origin("response_tokens"), self.model.get_input_embeddings().weight.shape[0]
        if origin.vocabulary and origin.vocabulary != self.text.digest(origin.vocabulary_size):
            raise callboard.InvalidError(
                f"{self.name} has another vocabulary than the model that sampled response_tokens, so it would take "
                "them for other words; choose models with one tokenizer"
            )
        if origin.temperature is None:
            return Distribution(1 if temperature is None else temperature, min(self.text.size, rows))
        if temperature is not None and (temperature or 1) != (origin.temperature or 1):  # at 0 they are those of 1
            raise callboard.InvalidError(
                f"temperature is {temperature:g} here, but the tokens were sampled at {origin.temperature:g}; "
                "give it only to the stage that samples"
            )
        # An inference server names no vocabulary, and samples from all of the model's rows.
        size = min(origin.vocabulary_size or rows, rows)
        return Distribution(origin.temperature if temperature is None else temperature, size)

    def blocks(self) -> list[torch.nn.Module]:
        """Returns the model's repeated layers."""
        names = self.model._no_split_modules or ()
        return [module for module in self.model.modules() if type(module).__name__ in names]

    def place(self, stored_dtype: torch.dtype | None = None) -> None:
        _cast(self.model.parameters(), stored_dtype)
        self.model.to(self.device)

    def shard(self, stored_dtype: torch.dtype | None = None) -> None:
        """Spreads the parameters over the group's ranks with FSDP2, a layer at a time."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.device.type, (callboard.current_process().world_size,))
        # Casting the inputs would round the rotary tables that the other actors keep as they are.
        precision = MixedPrecisionPolicy(self.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for module in (*reversed(self.blocks()), self.model):
            _cast(module.parameters(), stored_dtype)
            # Resharding the root too leaves the parameters sharded after a pass that has no backward.
            fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
        self.sharded = True

    def passes(self, lengths: Sequence[int], budget: int) -> list[list[int]]:
        """Returns the rows of each forward pass. It is a collective call if the model is sharded."""
        self.need("weights")
        groups = list(_under_budget(lengths, budget))
        if not self._mixes_lengths:
            groups = [list(alike) for group in groups for _, alike in itertools.groupby(group, lengths.__getitem__)]
        if not self.sharded:
            return groups
        # Each pass gathers weights, so all ranks must make equally many.
        most = torch.tensor(len(groups))
        torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
        return [groups[-1][-1:]] * (int(most) - len(groups)) + groups

    def logits(self, model: Any, rows: Sequence[Any], padding: int = 0, **options: Any) -> torch.Tensor:
        """Runs the model, or a wrapper of it, on rows of tokens that it pads on the right."""
        ids, attended = callboard.torch.to(callboard.pad(rows, padding), self.device)
        narrow = self.dtype != torch.float32 and next(self.model.parameters()).dtype == torch.float32
        with torch.autocast(self.device.type, torch.bfloat16, enabled=narrow):
            return model(input_ids=ids.long(), attention_mask=attended.long(), **options).logits

    def need(self, *parts: str) -> None:
        if missing := self._offloaded.intersection(parts):
            raise RuntimeError(f"this call needs the {' and '.join(sorted(missing))}, offloaded earlier")

    def offload(self, parts: list[str]) -> None:
        self._offloaded.update(parts)
        if "weights" in parts:
            self.model.to("cpu")
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def onload(self, parts: list[str]) -> None:
        if "weights" in parts:
            self.model.to(self.device)
        self._offloaded.difference_update(parts)

    def assign(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        """Overwrites every parameter that text passes through, and the other tensors that are among the weights."""
        buffers = dict(self.model.named_buffers(remove_duplicate=False))
        parameters = dict(self.model.named_parameters(remove_duplicate=False))
        self.loaded.names.assign(parameters | buffers, weights, optional=[*buffers, *self._idle])


def _under_budget(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Groups rows of like length, so that each group has at most `budget` tokens once padded. 0 is no limit."""
    group: list[int] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        if group and 0 < budget < lengths[group[0]] * (len(group) + 1):
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def _cast(parameters: Iterable[torch.nn.Parameter], dtype: torch.dtype | None) -> None:
    """Unlike Module.to, this leaves buffers as they are."""
    for parameter in parameters:
        if dtype is not None and parameter.dtype != dtype:
            parameter.data = parameter.data.to(dtype)
