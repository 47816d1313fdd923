"""Loads a model with all that its files hold, or refuses it."""

import contextlib
import logging
import os
import re
from typing import Any

import safetensors
import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, revert_weight_conversion
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

import callboard

from .._settings import ModelConfig
from . import _parts
from ._adapters import Adapter
from ._folders import Folder, find, map_tensors, read_tokenizer
from ._names import Names
from ._unread import Unread, is_placeholder, placeholder

_TIED = "tie_word_embeddings"
_QUANTIZATION = "quantization_config"
DEQUANTIZED = ("fp8", "mxfp4")
# Their tokens see later ones, or their cache changes their output.
_INCONSISTENT = (
    "big_bird",
    "cpmant",
    "doge",
    "git",
    "megatron-bert",
    "moshi",
    "paligemma",
    "rembert",
    "roformer",
    "xlnet",
)
# As decoders they sample at other positions than they score at.
_ROBERTAS = ("camembert", "data2vec-text", "roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod")


class Loaded:
    """A model on the CPU, with its adapters merged in.

    It has the dtype that it computes in. One that trains keeps what its files hold more exactly than that.
    With `lazily`, its large parameters may be placeholders, for `read` to fill.
    """

    def __init__(
        self,
        config: ModelConfig,
        auto_class: Any,
        dtype: torch.dtype,
        trains: bool,
        lazily: bool = False,
        **overrides: Any,
    ) -> None:
        transformers.logging.disable_progress_bar()
        logging.getLogger("httpx").setLevel(logging.WARNING)
        self._config, self._trains = config, trains
        self._generates = auto_class is transformers.AutoModelForCausalLM
        try:
            self.folders = find(config.model, config.revision)
            adapters = [Adapter(folder) for folder in reversed(self.folders) if folder.adapter]
            if not self._generates and adapters and adapters[-1].labels:
                overrides.setdefault("num_labels", adapters[-1].labels)
            self._lazily = lazily and not adapters
            self.model, report = self._read(self.folders[-1], auto_class, dtype, overrides)
            self.tokenizer = read_tokenizer(self.folders, self.model.config, config)
            stored = self._stored(self.folders[-1])
        except callboard.InvalidError:
            raise
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise callboard.InvalidError(
                f"cannot load the model {config.model!r}; give a name on the Hugging Face hub that this worker can "
                f"reach, or a folder (absolute, or relative to {os.getcwd()}). {error}"
            ) from error

        model = self.model
        self.config_as_read = model.config.to_dict() if self._generates and not self._dequantized else None
        is_new = not self._generates and type(model).__name__ not in (model.config.architectures or ())
        if is_new or not model.config.architectures:
            model.config.architectures = [type(model).__name__]
        self._check(report, stored, is_new, new_labels=any(adapter.labels for adapter in adapters))
        if self._dequantized and dtype == torch.float32:
            model.float()  # transformers unpacks into bfloat16, whatever it was asked for
        self.names = Names(model, stored)
        self.dtypes = {
            source: it.dtype for name, it in model.state_dict().items() for source in self.names.stored_as(name)
        }
        """What transformers makes of each of the checkpoint's tensors. Some models keep a few in float32."""
        self.own_dtypes = {name: tensor.dtype for name, tensor in model.state_dict().items()}
        self._stored_tensors = stored if self._lazily else {}
        for name, buffer in model.named_buffers():
            if self._lazily and is_placeholder(buffer) and self.names.stored_as(name):
                buffer.data = self.read(name, torch.empty(buffer.shape, dtype=buffer.dtype))
        self.exact_on_all_ranks = True
        """False once `unrounded` holds what only rank 0 has."""
        self.unrounded: dict[str, torch.Tensor] = {}
        """The frozen parameters as they are to be saved, where the model computes with less."""
        if trains:
            self._restore_precision(stored)
        tying = [each for each in (model.config, model.config.get_text_config()) if vars(each).get(_TIED)]
        replaced = self._merge(adapters)
        self.untrained: list[str] = sorted(set(report["missing_keys"]) - replaced)
        # Copies, since the files may be gone by the last save. A model with a new head has no use for the old one.
        keeps = trains and not is_new and callboard.current_process().rank == 0
        self.unloaded = {name: stored[name].clone() for name in sorted(self.names.unloaded) if keeps}

        # A server takes the config's word for it, and would ignore an output layer's own weights.
        output = model.get_output_embeddings()
        for each in tying:
            setattr(each, _TIED, output is None or output.weight is model.get_input_embeddings().weight)

    def read(self, name: str, into: torch.Tensor, rows: slice = slice(None)) -> torch.Tensor:
        """Fills a tensor, or only these rows of it, with the values that a placeholder stands for."""
        self.names.read(name, self._stored_tensors, into, rows)
        return into

    def let_go_of_files(self) -> None:
        if not any(map(is_placeholder, self.unrounded.values())):
            self._stored_tensors = {}

    def narrow_frozen(self) -> None:
        """Gives the parameters that do not train the dtype that they have in a model that only computes."""
        for name, parameter in self.model.named_parameters():
            if not parameter.requires_grad:
                exact, name = parameter.data, _parts.plain_name(name)
                dtype = self.own_dtypes.get(name, exact.dtype)
                if is_placeholder(exact) and dtype != exact.dtype:
                    parameter.data, self.unrounded[name] = placeholder(exact.shape, dtype), exact
                    continue
                parameter.data = exact.to(dtype)
                if dtype != exact.dtype and not parameter.data.to(exact.dtype).equal(exact):
                    self.exact_on_all_ranks &= self._lazily
                    if self._lazily or callboard.current_process().rank == 0:
                        self.unrounded[name] = exact

    def _read(self, base: Folder, auto_class: Any, dtype: torch.dtype, overrides: dict[str, Any]) -> tuple[Any, Any]:
        options: dict[str, Any] = {"revision": base.revision, "trust_remote_code": self._config.trust_remote_code}
        with base.without_adapter() as name:
            config = transformers.AutoConfig.from_pretrained(name, **options, **overrides)
            if self._generates and not _is_causal(config):
                raise callboard.InvalidError(
                    f"{base.name} is a {config.model_type} model, which would score its tokens otherwise than it "
                    "samples them; give a causal language model of another family"
                )
            if not self._generates and hasattr(config, "value_head_prefix"):  # as OpenRLHF saves a reward model
                config.num_labels = 1
                options["key_mapping"] = {rf"^{config.value_head_prefix}\.": "score."}
            quantization, method = quantization_of(config)
            self._dequantized, self._quantized = method in DEQUANTIZED, method is not None
            if quantization and self._dequantized:
                quantization["dequantize"] = True
            elif method and self._trains:
                raise callboard.InvalidError(
                    f"{base.name} is quantized with {method}, so it cannot be trained and saved; "
                    "give the model that it was made from"
                )
            self._lazily &= not self._quantized
            unread = Unread(config)
            try:
                with unread.loading() if self._lazily else contextlib.nullcontext():
                    model, report = model_class(config, auto_class).from_pretrained(
                        name,
                        config=config,
                        dtype=dtype,
                        attn_implementation=self._config.attention,
                        output_loading_info=True,
                        ignore_mismatched_sizes=True,
                        **options,
                    )
            except ValueError as error:
                if not str(error).startswith("Unrecognized configuration class"):
                    raise
                raise callboard.InvalidError(
                    f"{base.name} is a {config.model_type} model, for which transformers {transformers.__version__} "
                    f"has no {auto_class.__name__}; give this actor a model of another family"
                ) from None
            except RuntimeError:  # as when experts cannot be fused
                self._refuse(_absent_experts(map_tensors(base.weight_files())))
                raise
        unread.settle(model)
        return model, report

    def _stored(self, base: Folder) -> dict[str, torch.Tensor]:
        """Returns the checkpoint's tensors, or for an unpacked one stand-ins for those that it was made from."""
        if not self._dequantized:
            return {} if self._quantized else map_tensors(base.weight_files())
        model = self.model
        conversions = get_model_conversion_mapping(model, add_legacy=False)
        model._weight_conversions = [each for each in conversions if not isinstance(each, PrefixChange)]
        for config in (model.config, model.config.get_text_config()):
            vars(config).pop(_QUANTIZATION, None)
        once = dict(model.named_parameters()) | dict(model.named_buffers())
        own = {name: tensor.to("meta") for name, tensor in model.state_dict().items() if name in once}
        return revert_weight_conversion(model, own)

    def _check(self, report: Any, stored: Any, is_new: bool, new_labels: bool) -> None:
        head = _parts.head(self.model)
        for key, saved, wanted in sorted(report["mismatched_keys"]):
            if new_labels and not self._generates and _parts.within(key, head):
                continue
            self._refuse(_absent_experts(stored))
            advice = "its config.json does not suit its weights"
            if not self._generates and _parts.within(key, head):
                advice = "start from a language model, or from a classifier with one output"
            raise callboard.InvalidError(
                f"{self._config.model} has {key} of shape {list(saved)}, where this actor needs {list(wanted)}; "
                + advice
            )
        new = [*head, f"{self.model.base_model_prefix}.pooler"] if is_new else []
        self._refuse([name for name in report["missing_keys"] if not _parts.within(name, new)])

    def _refuse(self, missing: list[str]) -> None:
        if missing:
            more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
            raise callboard.InvalidError(
                f"{self.folders[-1].name} is missing {', '.join(sorted(missing)[:3])}{more}, which would be random; "
                "download or save it again, or give a model of the kind that this actor runs"
            )

    def _restore_precision(self, stored: dict[str, torch.Tensor]) -> None:
        """Reads again what loading has rounded."""
        own = self.model.state_dict(keep_vars=True)
        again: dict[str, torch.Tensor] = {}
        for name, tensor in own.items():
            sources = {source: stored[source] for source in self.names.stored_as(name)}
            exact = next((source.dtype for source in sources.values()), None)
            if tensor.dtype == torch.bfloat16 and exact in (torch.float16, torch.float32):
                if is_placeholder(tensor):
                    tensor.data = placeholder(tensor.shape, exact)
                else:
                    tensor.data = torch.empty_like(tensor, dtype=exact)
                    again |= sources
        self.names.assign(own, again.items(), optional=own)

    def _merge(self, adapters: list[Adapter]) -> set[str]:
        replaced: set[str] = set()
        for adapter in adapters:
            if self._trains:  # most of what an adapter has learnt is too fine for bfloat16
                for parameter in self.model.parameters():
                    parameter.data = parameter.data.float()
            replaced |= adapter.merge_into(self.model)
        text = self.model.config.get_text_config()
        if replaced and getattr(text, "pad_token_id", None) is None:
            text.pad_token_id = self.tokenizer.pad_token_id  # as it was trained, which an adapter does not record
        for folder in self.folders[-2::-1]:
            if self._generates and folder.file("generation_config.json"):
                self.model.generation_config = transformers.GenerationConfig.from_pretrained(folder.path)
        return replaced


def quantization_of(config: Any) -> tuple[Any, str | None]:
    """Returns the settings, and the method's name."""
    settings = vars(config).get(_QUANTIZATION) or vars(config.get_text_config()).get(_QUANTIZATION)
    return settings, settings.get("quant_method", "bitsandbytes") if settings else None


def model_class(config: Any, auto_class: Any) -> Any:
    """Prefers the class that has a language model's vision tower too. AutoModelForCausalLM drops or refuses many."""
    if auto_class is transformers.AutoModelForCausalLM and "text_config" in config.sub_configs:
        for name in config.architectures or ():
            named = getattr(transformers, name, None)
            if named and named.config_class is type(config) and named.can_generate():
                return named
    return auto_class


def _is_causal(config: Any) -> bool:
    """AutoModelForCausalLM also loads encoders, halves of models, and some whose cache changes their output."""
    encoders = [*MODEL_FOR_MASKED_LM_MAPPING_NAMES, "bert-generation"]
    if config.model_type in encoders and not getattr(config, "is_decoder", False):
        return False
    return not config.is_encoder_decoder and config.model_type not in _INCONSISTENT + _ROBERTAS


def _absent_experts(names: Any) -> list[str]:
    """Returns the gaps among the checkpoint's experts, for which transformers only reports a shape that is wrong."""
    found = [match.groups() for name in names if (match := re.fullmatch(r"(.*\.experts\.)(\d+)(\..*)", name))]
    count = max((int(index) + 1 for _, index, _ in found), default=0)
    matrices = {(layer, matrix) for layer, _, matrix in found}
    every = (f"{layer}{index}{matrix}" for layer, matrix in matrices for index in range(count))
    return [name for name in every if name not in names]
