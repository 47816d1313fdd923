"""A trainer's model in the form of the checkpoint that it came from, for other models and for a folder."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import callboard

from ._folders import ADAPTER_CONFIG
from ._gathering import named_tensors, trained_tensors, whole_tensors
from ._network import Network

_SHARD_BYTES = 5 << 30
_GENERATION = "generation_config.json"
# What is copied as it is. transformers refuses to save many generation settings that it loads, and servers use.
_COPIED = (
    _GENERATION,
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "audio_tokenizer_config.json",
    "chat_template.json",
    "tokenizer.model",
)


def checkpoint_tensors(
    network: Network, narrow: bool = False, spread: bool = False
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields all that the checkpoint had, under its names, and what is new, as whole_tensors does."""
    for name, tensor in network.loaded.names.to_checkpoint(whole_tensors(network, narrow=narrow, spread=spread)):
        # Narrowed an expert at a time, which stays in the cache.
        yield name, tensor.to(network.loaded.dtypes.get(name, network.dtype) if narrow else tensor.dtype).contiguous()
    yield from network.loaded.unloaded.items()


class Writer:
    """Writes model folders. Making it tries all of that but the bytes of the weights, so that no save is the first."""

    def __init__(self, network: Network) -> None:
        self._network, self._writes = network, callboard.current_process().rank == 0
        self._copies: dict[str, bytes] = {}
        if not self._writes:
            return
        for folder in reversed(network.loaded.folders):
            code = folder.path.glob("*.py") if "auto_map" in folder.json("config.json") else ()
            self._copies |= {file.name: file.read_bytes() for file in (*map(folder.file, _COPIED), *code) if file}
        self._original_config = network.loaded.folders[-1].json("config.json")
        if not network.model.can_generate():
            self._copies.pop(_GENERATION, None)
        try:
            shapes = ((names, tensor.detach().to("meta")) for names, tensor in named_tensors(network))
            for _ in network.loaded.names.to_checkpoint(shapes):
                pass
            with tempfile.TemporaryDirectory() as scratch:
                self._write_settings(Path(scratch))
        except OSError:
            raise
        except Exception as error:
            raise callboard.InvalidError(
                f"{network.loaded.folders[0].name} could be trained but not saved: {error}"
            ) from error

    def end_at(self, tokens: list[int]) -> None:
        """Makes these the end tokens of what it writes."""
        self._network.model.generation_config.eos_token_id = tokens
        if _GENERATION in self._copies:
            settings = json.loads(self._copies[_GENERATION]) | {"eos_token_id": tokens}
            self._copies[_GENERATION] = (json.dumps(settings, indent=2) + "\n").encode()

    def write(self, folder: str) -> None:
        """It is a collective call."""
        tensors = checkpoint_tensors(self._network)
        if not self._writes:
            for _ in tensors:
                pass
            return
        files = _write_shards(tensors, Path(folder))
        self._write_settings(Path(folder))
        # safetensors makes its files private, and a worker often runs as another user than the one who submits.
        for file in files:
            shutil.copymode(Path(folder, "config.json"), file)

    def _write_settings(self, folder: Path) -> None:
        model = self._network.model
        # transformers rewrites a config in its newest keys, which an older reader passes over without a word.
        unchanged = model.config.to_dict() == self._network.loaded.config_as_read
        config = self._original_config if unchanged else json.loads(model.config.to_json_string())
        (folder / "config.json").write_text(json.dumps(_as_written(config), indent=2) + "\n")
        if model.can_generate():
            model.generation_config.to_json_file(folder / _GENERATION)
        for name, content in self._copies.items():
            (folder / name).write_bytes(content)
        self._network.tokenizer.save_pretrained(folder)


def write_adapter(network: Network, settings: dict[str, Any], folder: Path) -> None:
    """Writes a PEFT folder. It is a collective call."""
    import peft

    named = trained_tensors(network)
    tensors = {f"base_model.model.{name.replace('.default.', '.')}": each.cpu().contiguous() for name, each in named}
    if callboard.current_process().rank:
        return
    base, model = network.loaded.folders[0], network.model
    classifies = "SEQ_CLS" if type(model).__name__.endswith("SequenceClassification") else "TOKEN_CLS"
    shipped = callboard.current()._worker.identity.shipped_root
    config = peft.LoraConfig(
        **settings,
        task_type="CAUSAL_LM" if model.can_generate() else classifies,
        base_model_name_or_path=str(base.path.resolve()).removeprefix(shipped)
        if Path(base.name).is_dir()
        else base.name,
        revision=base.revision,
        inference_mode=True,
    )
    folder.mkdir()
    # peft would list a set, in another order each time.
    written = config.to_dict() | {"target_modules": settings["target_modules"]}
    (folder / ADAPTER_CONFIG).write_text(json.dumps(written, indent=2, sort_keys=True) + "\n")
    (folder / "adapter_model.safetensors").write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))


def _as_written(config: dict[str, Any]) -> dict[str, Any]:
    """Suits a config, and those within it, to the files that Writer makes."""
    return {
        key: "float32" if key in ("dtype", "torch_dtype") else _as_written(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key != "transformers_weights"
    }


def _write_shards(tensors: Iterable[tuple[str, torch.Tensor]], folder: Path) -> list[Path]:
    """Holds one shard at a time, where save_pretrained needs the whole model."""
    written: list[list[str]] = []
    total = 0
    for shard in _shards(tensors):
        safetensors.torch.save_file(shard, folder / f"shard-{len(written)}", {"format": "pt"})
        written.append(list(shard))
        total += sum(tensor.nbytes for tensor in shard.values())
        shard.clear()
    files = ["model.safetensors"]
    if len(written) > 1:
        files = [f"model-{i + 1:05}-of-{len(written):05}.safetensors" for i in range(len(written))]
        places = {name: file for file, names in zip(files, written, strict=True) for name in names}
        index = {"metadata": {"total_size": total}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    return [(folder / f"shard-{i}").replace(folder / file) for i, file in enumerate(files)]


def _shards(tensors: Iterable[tuple[str, torch.Tensor]]) -> Iterator[dict[str, torch.Tensor]]:
    shard: dict[str, torch.Tensor] = {}
    storages: set[int] = set()
    size = 0
    for name, tensor in tensors:
        if shard and size + tensor.nbytes > _SHARD_BYTES:
            yield shard
            shard, size, storages = {}, 0, set()
        # safetensors refuses tensors that share memory, as tied ones do.
        shard[name] = tensor.to("cpu", copy=tensor.untyped_storage().data_ptr() in storages)
        storages.add(shard[name].untyped_storage().data_ptr())
        size += tensor.nbytes
    yield shard
