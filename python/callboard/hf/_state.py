"""A trainer's weights as other models and checkpoints need them."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

import callboard
from callboard.torch import full_tensor

from ._network import Network

# Beside the files that from_pretrained reads. The number is the format's version.
_TRAINING_STATE = "training-state-1"
_BASE = ".base_layer."


def whole_weights(network: Network) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each parameter of the plain model, gathered and with LoRA merged in. It is a collective call."""
    for name, parameter in network.model.named_parameters():
        if ".lora_" in name:
            continue
        # An offloaded shard cannot be gathered where it is.
        value = full_tensor(parameter.to(network.device) if network.sharded else parameter)
        if name.endswith(f"{_BASE}weight"):
            layer = network.model.get_submodule(name.partition(_BASE)[0])
            down, up = (full_tensor(half["default"].weight.to(value.device)) for half in (layer.lora_A, layer.lora_B))
            change = up @ down * layer.scaling["default"]
            value = value + (change.T if layer.fan_in_fan_out else change)
        yield name.replace(_BASE, "."), value


def _training_state(network: Network, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    state: dict[str, torch.Tensor] = {}
    for name, parameter in network.model.named_parameters():
        if parameter.requires_grad:
            tensors = {"weight": parameter.detach(), **optimizer.state[parameter]}
            state |= {f"{kind}/{name}": tensor for kind, tensor in tensors.items()}
    return state


def _transfer(how: Callable[..., object], network: Network, optimizer: torch.optim.Optimizer, folder: str) -> None:
    """Raises what a rank has met, which tells a full disk or an outage from a checkpoint that does not fit."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            how(_training_state(network, optimizer), checkpoint_id=os.path.join(folder, _TRAINING_STATE))
    except dcp.CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from error


def save(network: Network, optimizer: torch.optim.Optimizer, folder: str) -> None:
    """Each rank writes its shards of the training state. Rank 0 also writes the whole model."""
    _transfer(dcp.save, network, optimizer, folder)
    writes = callboard.current_process().rank == 0
    weights = {name: value.cpu() for name, value in whole_weights(network) if writes}
    if writes:
        parameters = dict(network.model.named_parameters(remove_duplicate=False))
        buffers = {name: value for name, value in network.model.state_dict().items() if name not in parameters}
        network.model.save_pretrained(folder, state_dict=weights | buffers)
        network.tokenizer.save_pretrained(folder)
        # safetensors makes its files private, and a worker often runs as another user than the one who submits.
        for file in Path(folder).glob("*.safetensors"):
            shutil.copymode(Path(folder, "config.json"), file)


def load(network: Network, optimizer: torch.optim.Optimizer, folder: str) -> None:
    try:
        _transfer(dcp.load, network, optimizer, folder)
    except Exception as error:
        raise callboard.InvalidError(
            f"cannot load the checkpoint {folder}: {error}; it needs the model and lora settings that saved it"
        ) from error
