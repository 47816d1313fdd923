"""Where a model's files are, and the tensors in them."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

import callboard

from .._settings import ModelConfig

ADAPTER_CONFIG = "adapter_config.json"
# In the order in which transformers looks for them.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


class Folder:
    """The files of a model or of an adapter, on disk or on the hub."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.revision = name, revision
        self.path = Path(name)
        self._on_hub = not self.path.is_dir()
        if self._on_hub:
            # What is cached serves while the hub is away. Without that, the error must say that it is.
            found = (
                self._download("config.json") or self._download(ADAPTER_CONFIG) or self._download("config.json", True)
            )
            self.path = found.parent if found else self.path
        self.adapter = self.json(ADAPTER_CONFIG)
        if not self.adapter and not self.file("config.json"):
            raise OSError(f"{name} has neither a config.json nor an {ADAPTER_CONFIG}.")

    def file(self, name: str) -> Path | None:
        if (self.path / name).is_file():
            return self.path / name
        return self._download(name) if self._on_hub else None

    def json(self, name: str) -> dict[str, Any]:
        file = self.file(name)
        try:
            return json.loads(file.read_bytes()) if file else {}
        except ValueError as error:
            raise callboard.InvalidError(f"{file} is not JSON: {error}") from None

    def weight_files(self) -> list[Path]:
        own = self.json("config.json").get("transformers_weights")
        first = next(filter(None, map(self.file, [own] if own else _WEIGHTS)), None)
        if first is None or first.suffix != ".json":
            return [first] if first else []
        return [self.path / name for name in sorted(set(self.json(first.name)["weight_map"].values()))]

    @contextlib.contextmanager
    def without_adapter(self) -> Iterator[str]:
        """Yields what to give from_pretrained, which would itself load an adapter that lies beside the weights."""
        if not self.adapter:
            yield self.name
            return
        with tempfile.TemporaryDirectory() as links:
            for file in self.path.iterdir():
                if file.name != ADAPTER_CONFIG:
                    Path(links, file.name).symlink_to(file.absolute())
            yield links

    def _download(self, name: str, required: bool = False) -> Path | None:
        found = cached_file(
            self.name,
            name,
            revision=self.revision,
            _raise_exceptions_for_missing_entries=required,
            _raise_exceptions_for_connection_errors=required,
        )
        return Path(found) if found else None


def find(name: str, revision: str | None) -> list[Folder]:
    """Returns the named folder and, if that is an adapter, those beneath it. The last has the whole weights."""
    folders = [Folder(_locate(name), revision)]
    while folders[-1].adapter and not (
        folders[-1].path.joinpath("config.json").exists() and folders[-1].weight_files()
    ):
        base = _base_of(folders[-1])
        if any(base.path.samefile(folder.path) for folder in folders):
            raise callboard.InvalidError(
                f"the adapter {base.name} is its own base; set base_model_name_or_path in its {ADAPTER_CONFIG}"
            )
        folders.append(base)
    return folders


def _base_of(adapter: Folder) -> Folder:
    """A relative base is looked for where the pipeline is, then on the hub, and then from the adapter's folder."""
    name, cause = adapter.adapter.get("base_model_name_or_path"), None
    for place in (callboard.locate(name), adapter.path / name, adapter.path / ".." / name) if name else ():
        if os.path.isdir(place) or (place == name and not name.startswith((".", "/"))):
            try:
                return Folder(str(place), adapter.adapter.get("revision"))
            except (OSError, ValueError) as error:
                cause = cause or error
    raise callboard.InvalidError(
        f"{adapter.name} is an adapter, and its base model {name!r} cannot be found; set base_model_name_or_path in "
        f"{adapter.path / ADAPTER_CONFIG} to a name on the hub that this worker can reach, or to a folder"
    ) from cause


def _locate(name: str) -> str:
    """Returns the folder or the name on the hub, and explains a path into a run folder that leads to no model."""
    path = callboard.locate(name)
    if any(os.path.exists(os.path.join(path, file)) for file in ("config.json", ADAPTER_CONFIG)):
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


def read_tokenizer(folders: list[Folder], config: Any, settings: ModelConfig) -> Any:
    files = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model")
    folder = next((each for each in folders[:-1] if any(map(each.file, files))), folders[-1])
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        folder.name, config=config, revision=folder.revision, trust_remote_code=settings.trust_remote_code
    )
    # Without files, transformers makes up a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1 and not any(map(folder.file, files)):
        raise callboard.InvalidError(f"{folder.name} has no tokenizer; save the model's tokenizer into it")
    if settings.chat_template:
        tokenizer.chat_template = _read_template(settings.chat_template)
    return tokenizer


def _read_template(name: str) -> str:
    try:
        return Path(callboard.locate(name)).read_text("utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise callboard.InvalidError(
            f"chat_template {name!r:.80} cannot be read ({getattr(error, 'strerror', error)}); "
            "give the path of a Jinja file, relative to the pipeline"
        ) from None


def map_tensors(files: list[Path]) -> dict[str, torch.Tensor]:
    """Returns the files' tensors, mapped into memory: none is read before it is used."""
    tensors: dict[str, torch.Tensor] = {}
    for file in files:
        if file.suffix != ".safetensors":
            tensors |= load_state_dict(str(file))
            continue
        with safetensors.safe_open(file, "pt") as opened:
            tensors |= {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    return tensors
