"""Merges a PEFT adapter into its base model."""

import re
import warnings
from typing import Any

import torch

import callboard

from .._versions import require
from . import _parts
from ._folders import Folder, map_tensors

_PREFIX = "base_model.model."
# peft saves resized embeddings under these names too.
_DUPLICATE = re.compile(r"\.(original_module|modules_to_save)\.")
_CLASSIFIER = re.compile(r"(score|classifier|classifier\.out_proj)\.weight")


class Adapter:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        file = folder.file("adapter_model.safetensors") or folder.file("adapter_model.bin")
        if file is None:
            raise callboard.InvalidError(f"the adapter {folder.name} has no adapter_model.safetensors")
        self._tensors = {name.removeprefix(_PREFIX): tensor for name, tensor in map_tensors([file]).items()}
        self.labels = next((len(each) for name, each in self._tensors.items() if _CLASSIFIER.fullmatch(name)), None)
        """The number of outputs of the classifier's head that it holds."""

    def merge_into(self, model: Any) -> set[str]:
        """Returns the names of the head's tensors that it has replaced."""
        # Earlier releases lay out the adapters of fused experts otherwise, or cannot load them.
        require("peft", "0.20" if _parts.fused_experts(model) else None)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of tied weights and missing tensors, which are seen to here
                return self._merge_into(model)
        except (ValueError, TypeError, KeyError, RuntimeError, AttributeError) as error:
            raise callboard.InvalidError(
                f"cannot merge the adapter {self._folder.name} into its base model: {error}"
            ) from error

    def _merge_into(self, model: Any) -> set[str]:
        import peft

        config = peft.PeftConfig.from_pretrained(str(self._folder.path))
        if config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "layer_replication", None):
            raise ValueError("it adds prompts or layers, which the base has no weights for; give a LoRA adapter")
        tensors, replaced = self._fit(model, config)
        output = model.get_output_embeddings()
        tied = output is not None and output.weight is model.get_input_embeddings().weight
        frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
        wrapped = peft.PeftModel(model, config)
        report = peft.set_peft_model_state_dict(wrapped, {_PREFIX + name: each for name, each in tensors.items()})
        # peft saves the tokens that it has trained for both of two tied layers, and loads them into one.
        unexpected = [name for name in report.unexpected_keys if not (tied and "lm_head.token_adapter" in name)]
        _check_whole(model, {name.removeprefix(_PREFIX) for name in report.missing_keys}, unexpected)

        if tied:  # what is merged into one of the two must not reach the other
            output.weight = torch.nn.Parameter(output.weight.detach().clone())
        wrapped.merge_and_unload()
        vars(model).pop("peft_config", None)
        output, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
        if tied and output.weight.equal(embeddings.weight):
            output.weight = embeddings.weight
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name not in frozen)
        return replaced

    def _fit(self, model: Any, config: Any) -> tuple[dict[str, torch.Tensor], set[str]]:
        """Suits the adapter to a class that may have another head, or a vision tower, and the model to added tokens."""
        modules = dict(model.named_modules())
        known = {_parts.text_only(name): name for name in modules} | {name: name for name in modules}
        if isinstance(getattr(config, "target_modules", None), set):
            config.target_modules = {known.get(name, name) for name in config.target_modules}
        head, parameters = _parts.head(model), dict(model.named_parameters(remove_duplicate=False))
        classifies = model.get_output_embeddings() is None
        other_heads = [name for name in ("lm_head", "score", "classifier", "pre_classifier") if name not in known]

        tensors, replaced = {}, set()
        for name, tensor in self._tensors.items():
            module = re.sub(r"\.((lora_|base_layer|token_adapter).*|[^.]*)$", "", name)
            name = known.get(module, module) + name.removeprefix(module)
            if classifies and _parts.within(name, head) and ".lora_" not in name:
                if name in parameters and parameters[name].shape != tensor.shape:
                    raise ValueError(
                        f"it has {name} of shape {list(tensor.shape)}, where this actor needs "
                        f"{list(parameters[name].shape)}; start from a classifier with one output"
                    )
                if name in parameters:
                    parameters[name].data.copy_(tensor)
                    replaced.add(name)
            elif not _parts.within(name, other_heads) and not _DUPLICATE.search(name):
                tensors[name] = tensor
                is_table = modules.get(known.get(module, "")) is model.get_input_embeddings() and name.endswith(
                    ".weight"
                )
                if is_table and len(tensor) != len(model.get_input_embeddings().weight):
                    model.resize_token_embeddings(len(tensor), mean_resizing=False)

        config.task_type = None
        whole = getattr(config, "modules_to_save", None) or []
        config.modules_to_save = [name for name in whole if name not in other_heads + head * classifies] or None
        return tensors, replaced


def _check_whole(model: Any, missing: set[str], unexpected: list[str]) -> None:
    if unexpected:
        name = unexpected[0].removeprefix(_PREFIX).replace(".default", "")
        raise ValueError(f"the base has no layer for the tensor {name}")
    idle = _parts.idle(model)
    for name, parameter in model.named_parameters():
        if ".default" in name and name in missing:
            if name not in idle:
                raise ValueError(f"it lacks the tensor {name.replace('.default', '')}")
            # Trained on the text model alone, it names layers that the vision tower has too.
            if ".lora_" in name:
                parameter.data.zero_()
