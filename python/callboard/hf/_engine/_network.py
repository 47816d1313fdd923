"""A loaded model, and where it lives."""

import collections
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
import transformers

import callboard
import callboard.torch

from ..._errors import if_out_of_memory
from .._settings import ModelConfig
from . import _attention, _linear, _parts
from ._loading import Loaded
from ._passes import Planner, Row, Size
from ._responses import end_tokens
from ._transcribing import Transcriber
from ._unread import is_placeholder


class Distribution(NamedTuple):
    """How a model's logits become the probabilities of tokens."""

    temperature: float
    size: int
    """Ids from this one on have none."""


class Root(torch.nn.Module):
    """Calls a function on the model. DDP and FSDP wrap this, so that a pass may call the model in pieces."""

    def __init__(self, model: torch.nn.Module, device: torch.device, narrows: bool) -> None:
        super().__init__()
        self.model, self._device, self._narrows = model, device, narrows

    def forward(self, compute: Callable[..., torch.Tensor], *inputs: Any) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._narrows):
            return compute(*inputs)


class Network:
    """Loads a model onto the CPU, or only looks at one that is to be sharded. `place` puts it where it computes."""

    def __init__(self, config: ModelConfig, auto_class: str, trains: bool = False, **overrides: Any) -> None:
        self.name = config.model
        self.device = callboard.torch.device()
        on_gpu = self.device.type == "cuda"
        self.dtype = getattr(torch, config._dtype_on(on_gpu))
        self.shards = config._shards(callboard.current_process())
        # With a mask, cuDNN's attention gives NaN gradients on H100s, and it keeps a graph for every new shape.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self._offloaded: set[str] = set()

        kind = getattr(transformers, auto_class)
        self.loaded = loaded = Loaded(config, kind, self.dtype, trains, lazily=self.sharded, **overrides)
        self.model, self.tokenizer = loaded.model, loaded.tokenizer
        ends = end_tokens(self.model.generation_config, self.tokenizer) if self.model.can_generate() else []
        self.text = Transcriber(self.tokenizer, ends)
        self.untrained = loaded.untrained
        """The tensors of a new head."""
        # No dropout, in training either: log-probabilities must be those of the policy that sampled.
        self.model.eval()
        self.max_tokens = _parts.context_length(self.model)
        self.root = Root(self.model, self.device, narrows=trains and self.dtype != torch.float32)
        self.trunk = _parts.trunk(self.model)
        read_by_token = auto_class != "AutoModelForSequenceClassification" or hasattr(self.model, "score")
        packable = read_by_token and self.trunk is not self.model and _parts.only_attends(self.model)
        # Layers of sparse attention go by the name of their function, and would turn dense under ours.
        self.packs = _parts.has_usual_cache(self.model) and _attention.wrap(self.model) and packable
        """Whether its passes take rows without padding, and their shared prefixes once."""
        if not on_gpu and self.dtype == torch.float32 and _linear.available():
            _linear.accelerate(self.model)
        self._idle = _parts.idle(self.model)
        for name in self._idle:
            self.model.get_parameter(name).requires_grad_(False)

    @property
    def sharded(self) -> bool:
        return self.shards > 1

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

    def place(self, widen: bool = False) -> None:
        """With `widen`, the parameters that train are kept in float32."""
        if self.sharded:
            self._shard(widen)
            return
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(self.device, _kept_as(parameter, widen))
        self.model.to(self.device)

    def _shard(self, widen: bool) -> None:
        """Spreads the parameters over ranks with FSDP2, a layer at a time. Each reads only the rows that it keeps."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        process = callboard.current_process()
        axes = {"copy": process.world_size // self.shards} if process.world_size > self.shards else {}
        axes["shard"] = self.shards
        mesh = init_device_mesh(self.device.type, tuple(axes.values()), mesh_dim_names=tuple(axes))
        # Casting the inputs would round the rotary tables that the other actors keep as they are.
        precision = MixedPrecisionPolicy(self.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        stored_as, unplaced = self.loaded.names.stored_as, {}
        for name, parameter in self.model.named_parameters(remove_duplicate=False):
            if parameter not in unplaced or stored_as(_parts.plain_name(name)):
                unplaced[parameter] = _parts.plain_name(name)
        for module in (*reversed(_parts.blocks(self.model)), self.root):
            for parameter in filter(unplaced.__contains__, module.parameters()):
                name, dtype = unplaced.pop(parameter), _kept_as(parameter, widen)
                if is_placeholder(parameter):
                    whole = torch.empty(parameter.shape, dtype=dtype, device=self.device)
                    rows, place = -(-len(whole) // self.shards), process.rank % self.shards
                    parameter.data = self.loaded.read(name, whole, slice(place * rows, (place + 1) * rows))
                else:
                    parameter.data = parameter.data.to(dtype)
            # Resharding the root too leaves the parameters sharded after a pass that has no backward.
            fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
        self.loaded.let_go_of_files()

    def passes(self, rows: Sequence[Row], budget: int) -> list[list[int]]:
        """Returns the rows of each forward pass. It is a collective call if the model is sharded."""
        self.need("weights")
        groups = Planner(list(map(Size.of, rows)), self.packs).passes(range(len(rows)), budget)
        if not self.sharded:
            return groups
        # Each pass gathers weights, so all ranks must make equally many.
        most = torch.tensor(len(groups))
        torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
        return [groups[-1][-1:]] * (int(most) - len(groups)) + groups

    def making_pass(self, rows: Sequence[Row], key: str, otherwise: str = "") -> AbstractContextManager[None]:
        """Has an error for lack of memory say how large the pass was, and what makes it smaller."""

        def explain() -> str:
            tokens = Planner(list(map(Size.of, rows)), self.packs).tokens(range(len(rows)))
            if len(rows) == 1:
                return f"in a pass of one row of {tokens} tokens; lower max_new_tokens, or shorten prompts{otherwise}"
            return f"in a pass of {tokens} tokens; lower {key} to less than that{otherwise}"

        return if_out_of_memory(explain)

    def need(self, *parts: str) -> None:
        if missing := self._offloaded.intersection(parts):
            raise RuntimeError(f"this call needs the {' and '.join(sorted(missing))}, offloaded earlier")

    def offload(self, parts: list[str]) -> None:
        self._offloaded.update(parts)
        if "weights" in parts:
            self.root.to("cpu")
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def onload(self, parts: list[str]) -> None:
        if "weights" in parts:
            self.root.to(self.device)
        self._offloaded.difference_update(parts)

    def assign(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        """Overwrites every parameter that text passes through, and the other tensors that are among the weights."""
        buffers = dict(self.model.named_buffers(remove_duplicate=False))
        parameters = dict(self.model.named_parameters(remove_duplicate=False))
        self.loaded.names.assign(parameters | buffers, weights, [*buffers, *self._idle], _linear.overwriter(self.model))

    def tile(self) -> None:
        """Suits the linear layers to sampling, except those that `assign` writes piece by piece."""
        uses = collections.Counter(each for _, each in self.model.named_parameters(remove_duplicate=False))
        for name, module in self.model.named_modules():
            if not self.loaded.names.is_fused(_parts.plain_name(f"{name}.weight")):
                _linear.tile(module, is_shared=uses[module._parameters.get("weight")] > 1)


def _kept_as(parameter: torch.nn.Parameter, widen: bool) -> torch.dtype:
    return torch.float32 if widen and parameter.requires_grad else parameter.dtype
