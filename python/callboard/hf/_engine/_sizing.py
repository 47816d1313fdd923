"""What a model will need, from its config alone. Parameters are counted exactly, and activations roughly."""

import dataclasses
import math
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

import callboard

from .._settings import ModelConfig, ShardingConfig, TrainingConfig
from . import _parts
from ._folders import find
from ._forward import CHUNK_ELEMENTS
from ._loading import DEQUANTIZED, model_class, quantization_of
from ._lora import adapts
from ._syncing import adapter_suffices

_FLOAT32 = 4
# Fitted to peaks on a CPU: what a layer keeps for each byte into or out of its matrices, and how many times that
# is in use while it is computed again under gradient checkpointing, or without a backward pass.
_KEPT, _RECOMPUTED, _FORGOTTEN = 1.15, 1.3, 0.55


@dataclasses.dataclass
class Load:
    """The most that a model's stages ask of it, in tokens."""

    trained: int
    scored: int
    cached: int
    own_reference: bool
    """Whether a trainer has to be its own reference."""


class Outline:
    """A model on the meta device."""

    def __init__(self, config: ModelConfig, auto_class: str, on_gpu: bool, **overrides: Any) -> None:
        self.folders = find(config.model, config.revision)
        base, trusts = self.folders[-1], config.trust_remote_code
        with base.without_adapter() as name:
            settings = transformers.AutoConfig.from_pretrained(
                name, revision=base.revision, trust_remote_code=trusts, **overrides
            )
        self.quantization = quantization_of(settings)[1]
        kind = model_class(settings, getattr(transformers, auto_class))
        with torch.device("meta"):
            is_auto = hasattr(kind, "from_config")
            self.model = kind.from_config(settings, trust_remote_code=trusts) if is_auto else kind(settings)
        self.text, self.on_gpu = settings.get_text_config(), on_gpu
        self.width = getattr(torch, config._dtype_on(on_gpu)).itemsize
        """The bytes of a number that it computes with."""
        idle = _parts.idle(self.model)
        self.parameters = sum(each.numel() for each in self.model.parameters())
        self.used = {name: each for name, each in self.model.named_parameters() if name not in idle}
        used = set(self.used.values())
        self.blocks = [block for block in _parts.blocks(self.model) if used.intersection(block.parameters())]

    @property
    def architecture(self) -> str:
        """Counts a tied matrix twice, since some checkpoints of a model store it so."""
        if len(self.folders) > 1:  # an adapter may add tokens
            return ""
        used = set(self.used.values())
        count = sum(each.numel() for _, each in self.model.named_parameters(remove_duplicate=False) if each in used)
        layers = getattr(self.text, "num_hidden_layers", len(self.blocks))
        return f"{self.text.model_type} with {layers} layers of width {self.text.hidden_size} and {count:,} weights"

    @property
    def heads(self) -> tuple[int, int]:
        """Those of the queries, and those of the keys and values."""
        queries = getattr(self.text, "num_attention_heads", None) or 1
        return queries, getattr(self.text, "num_key_value_heads", None) or queries

    @property
    def cached_per_token(self) -> int:
        queries, keys = self.heads
        width = getattr(self.text, "head_dim", None) or self.text.hidden_size // queries
        kinds = getattr(self.text, "layer_types", None) or ["full_attention"] * len(self.blocks)
        layers = sum(kind.endswith("attention") and "linear" not in kind for kind in kinds)
        key_and_value = getattr(self.text, "qk_head_dim", width) + getattr(self.text, "v_head_dim", width)
        return layers * keys * key_and_value * self.width

    def kept_per_token(self, block: torch.nn.Module, wide_experts: bool) -> int:
        """For the backward pass, a layer keeps about what goes into and out of its matrices and its two norms."""
        linear = [each.weight for each in block.modules() if isinstance(each, torch.nn.Linear | Conv1D)]
        experts = [block.get_parameter(name) for name in _parts.fused_experts(block)]
        chosen = getattr(self.text, "num_experts_per_tok", None) or 1
        kept = sum(sum(each.shape) for each in linear) * self.width
        kept += chosen * sum(sum(each.shape[1:]) for each in experts) * (_FLOAT32 if wide_experts else self.width)
        return int(_KEPT * kept) + 4 * self.text.hidden_size * _FLOAT32

    def trained(self, config: TrainingConfig) -> tuple[int, int]:
        """Returns how many parameters train, and how many of those are new."""
        if not config.lora:
            return sum(each.numel() for each in self.used.values()), 0
        layers, experts, whole = adapts(self.model, config.lora, self.used)
        shapes = [self.model.get_submodule(name).weight.shape for name in layers]
        shapes += [self.used[name].shape for name in experts]
        added = config.lora.rank * sum(math.prod(shape[:-2]) * sum(shape[-2:]) for shape in shapes)
        return added + sum(each.numel() for name, each in self.used.items() if _parts.within(name, whole)), added


def footprint(config: ModelConfig, auto_class: str, shards: int, load: Load, **overrides: Any) -> dict[str, Any]:
    """Returns a spec.Footprint."""
    process = callboard.current_process()
    outline = Outline(config, auto_class, bool(process.gpus), **overrides)
    if outline.quantization not in (None, *DEQUANTIZED):
        raise NotImplementedError(f"it is quantized with {outline.quantization}")
    training = config if isinstance(config, TrainingConfig) else None
    trained, added = outline.trained(training) if training else (0, 0)
    copied = outline.parameters if load.own_reference and not added else 0
    weights = (trained * _FLOAT32 + (outline.parameters + added - trained + copied) * outline.width) // shards
    shard = trained * _FLOAT32 // shards
    # DDP has buckets beside the gradients that it adds up over passes.
    activations = _activations(outline, training, load, shards, trained) + shard * (shards == 1 < process.world_size)
    spread = _advice_on_sharding(config, process, samples=auto_class == "AutoModelForCausalLM")
    smaller_state = spread + ("" if not training or training.lora else ", or set config.lora")
    fewer_tokens = "lower micro_batch_tokens"
    if training and not training.gradient_checkpointing:
        fewer_tokens += ", or set config.gradient_checkpointing"
    lora = training.lora if training else None
    as_adapter = lora and adapter_suffices(outline.folders, bool(adapts(outline.model, lora, outline.used)[1]))
    return {
        "weights": {"bytes": weights, "advice": smaller_state},
        "gradients": {"bytes": shard, "advice": smaller_state},
        "optimizer": {"bytes": 2 * shard, "advice": smaller_state},
        "activations": {"bytes": activations, "advice": fewer_tokens},
        "cache": {"bytes": load.cached * outline.cached_per_token, "advice": "lower micro_batch_tokens"},
        "offloaded": weights + 2 * shard,
        "exported": trained * _FLOAT32 if as_adapter else outline.parameters * outline.width,
        "exporters": 1 if as_adapter else shards,
        # The state has the weights that train and their two moments, beside a whole model and any adapter.
        "saved": (3 * trained + outline.parameters + added) * _FLOAT32 if training else 0,
        "architecture": outline.architecture,
    }


def _advice_on_sharding(config: ModelConfig, process: callboard.Process, samples: bool) -> str:
    if not isinstance(config, ShardingConfig):
        engine = "use builtin:vllm or builtin:sglang, which spread a model over several resources.gpus"
        return engine if samples else "choose a smaller config.model"
    more = "give it more " + ("replicas" if isinstance(config, TrainingConfig) else "ranks")
    if config.strategy == "ddp":
        return "set config.strategy to fsdp" + (f" and {more}" if process.world_size == 1 else "")
    return more if config.strategy == "fsdp" else "give it more ranks, or set config.strategy to fsdp"


def _activations(outline: Outline, training: TrainingConfig | None, load: Load, shards: int, trained: int) -> int:
    autocast = bool(training) and shards == 1 and outline.width < _FLOAT32
    wide_experts = autocast and bool(training and not training.lora)  # it passes fused ones by
    kept = [outline.kept_per_token(block, wide_experts) for block in outline.blocks]
    largest, head = max(kept, default=0), outline.model.get_output_embeddings()
    chunk = CHUNK_ELEMENTS["cuda" if outline.on_gpu else "cpu"]
    logits = 0 if head is None else min(max(load.trained, load.scored) * len(head.weight), chunk)
    # A sampler may take all of its prompts at once. The layers' work is over when the logits are made.
    needed = max(max(load.scored, load.cached) * largest * _FORGOTTEN, logits * 3 * _FLOAT32)
    if training and load.trained:
        layer, narrowed = load.trained * largest, trained * outline.width if autocast else 0
        passing = max(layer * _FORGOTTEN, logits * 4 * _FLOAT32) + narrowed
        if training.gradient_checkpointing:
            between = load.trained * len(kept) * outline.text.hidden_size * _FLOAT32
            needed = max(needed, between + max(passing, layer * _RECOMPUTED))
        else:
            needed = max(needed, load.trained * sum(kept) + passing)
    if shards > 1:
        # FSDP2 has two layers whole at a time, and all that is outside the layers. So it has their gradients.
        sizes = [sum(each.numel() for each in block.parameters()) for block in outline.blocks]
        whole = outline.parameters - sum(sizes) + 2 * max(sizes, default=0)
        needed += whole * (2 * outline.width + (_FLOAT32 if training and not training.lora else 0))
    return int(needed)
