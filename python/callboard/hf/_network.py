"""A loaded model, and where it lives."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

import callboard
import callboard.torch

from ._base import Pretrained, under_budget


class Network:
    """Loads a model onto the CPU. `place` or `shard` then puts it where it computes."""

    def __init__(self, config: Pretrained, auto_class: Any, stored_dtype: Any = None, **overrides: Any) -> None:
        self.device = callboard.torch.device()
        on_gpu = self.device.type == "cuda"
        self.dtype = getattr(torch, config.dtype.replace("auto", "bfloat16" if on_gpu else "float32"))
        self.sharded = False
        self._offloaded: set[str] = set()

        transformers.logging.disable_progress_bar()
        logging.getLogger("httpx").setLevel(logging.WARNING)
        name = _locate(config.model)
        options = {"revision": config.revision, "trust_remote_code": config.trust_remote_code}
        try:
            self.model, report = auto_class.from_pretrained(
                name,
                dtype=stored_dtype or self.dtype,
                attn_implementation=config.attention,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **options,
                **overrides,
            )
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        except (OSError, ValueError) as error:
            raise callboard.InvalidError(
                f"cannot load the model {config.model!r}; give a name on the Hugging Face hub that this worker can "
                f"reach, or a folder (absolute, or relative to {os.getcwd()}). {error}"
            ) from error
        if mismatched := sorted(report["mismatched_keys"]):
            key, saved, wanted = mismatched[0]
            raise callboard.InvalidError(
                f"{config.model} has {key} of shape {list(saved)}, where this actor needs {list(wanted)}; "
                "start from a language model, or from a classifier with one output"
            )
        self.untrained: list[str] = sorted(report["missing_keys"])
        # No dropout, in training either: log-probabilities must be those of the policy that sampled.
        self.model.eval()
        self.max_tokens: int | None = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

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

    def head(self) -> list[str]:
        """Returns the names of the modules that sit on top of the base model."""
        return [name for name, module in self.model.named_children() if module is not self.model.base_model]

    def passes(self, lengths: Sequence[int], budget: int) -> list[list[int]]:
        """Returns the rows of each forward pass. It is a collective call if the model is sharded."""
        self.need("weights")
        groups = list(under_budget(lengths, budget))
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
        """Overwrites every parameter."""
        parameters = dict(self.model.named_parameters(remove_duplicate=False))
        waiting = {id(parameter): name for name, parameter in parameters.items()}
        advice = "give this model and its trainer the same config.model"
        for name, value in weights:
            parameter = parameters.get(name)
            if parameter is None or parameter.shape != value.shape:
                raise callboard.InvalidError(f"the model has no weight {name} of shape {list(value.shape)}; {advice}")
            parameter.data.copy_(value)
            waiting.pop(id(parameter), None)
        if waiting:
            raise callboard.InvalidError(f"the weight {next(iter(waiting.values()))} did not arrive; {advice}")


def _locate(name: str) -> str:
    """Returns the folder or the name on the hub, and explains a path into a run folder that leads to no model."""
    path = callboard.locate(name)
    if os.path.exists(os.path.join(path, "config.json")):
        return path
    folder = Path(os.path.abspath(path))
    for final in (folder / "final", folder, folder.parent):
        if final.name == "final" and (found := sorted(final.glob("*/config.json"))):
            raise callboard.InvalidError(f"{folder} holds no model; did you mean {found[0].parent}?")
    if "/final/" in name:
        raise callboard.InvalidError(
            f"there is no model in {folder}; first run the pipeline that trains it, with --out {folder.parent.parent}"
            + ("" if name.startswith(("/", "..")) else f". In --set, ./{name} would be relative to your folder")
        )
    return path


def _cast(parameters: Iterable[torch.nn.Parameter], dtype: torch.dtype | None) -> None:
    """Unlike Module.to, this leaves buffers as they are."""
    for parameter in parameters:
        if dtype is not None and parameter.dtype != dtype:
            parameter.data = parameter.data.to(dtype)
