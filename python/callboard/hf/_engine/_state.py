"""What a trainer resumes from: the weights that train and the optimizer, on top of the model that it began with."""

import os
import warnings
from collections.abc import Callable, Collection
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

import callboard

from . import _parts
from ._folders import Folder, map_tensors
from ._gathering import whole_tensors
from ._lora import adapters, adapts_experts
from ._network import Network
from ._parts import plain_name

# Beside the files that from_pretrained reads. The number is the format's version.
_TRAINING_STATE = "training-state-1"
# Of a tensor's largest element. Merging an adapter on another device rounds differently.
_ROUNDING = 1e-6


def _trained(network: Network) -> dict[str, torch.nn.Parameter]:
    return {name: parameter for name, parameter in network.model.named_parameters() if parameter.requires_grad}


def _transfer(
    how: Callable[..., object], trained: dict[str, Any], optimizer: torch.optim.Optimizer, folder: str
) -> None:
    """Raises what a rank has met, which tells a full disk or an outage from a checkpoint that does not fit."""
    state = {
        f"{kind}/{name}": tensor
        for name, parameter in trained.items()
        for kind, tensor in {"weight": parameter.detach(), **optimizer.state.get(parameter, {})}.items()
    }
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            how(state, checkpoint_id=os.path.join(folder, _TRAINING_STATE))
    except dcp.CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from error
    # Tensors are loaded in place, but some optimizers count their steps in plain numbers.
    for name, parameter in trained.items():
        own = optimizer.state.get(parameter, {})
        own |= {kind: state[f"{kind}/{name}"] for kind in own}


def save(network: Network, optimizer: torch.optim.Optimizer, folder: str) -> None:
    """Each rank writes its shards."""
    _transfer(dcp.save, _trained(network), optimizer, folder)


def load(network: Network, optimizer: torch.optim.Optimizer, folder: str) -> None:
    try:
        saved = _saved_model(network, folder)
        keys = dcp.FileSystemReader(os.path.join(folder, _TRAINING_STATE)).read_metadata().state_dict_metadata
        trained = _as_saved(network, keys, saved)
        _make_room(optimizer, trained, keys)
        _transfer(dcp.load, trained, optimizer, folder)
    except Exception as error:
        raise callboard.InvalidError(
            f"cannot load the checkpoint {folder}: {error}; it needs the model and lora settings that saved it"
        ) from error
    if changed := _changed(network, saved):
        raise callboard.InvalidError(
            f"the checkpoint {folder} was trained on another base model than {network.loaded.folders[0].name} is now, "
            f"or with other lora settings: its {changed[0]} differs. Put back config.model, its revision and lora as "
            "they were, or begin a new run with the checkpoint as config.model"
        )


def _saved_model(network: Network, folder: str) -> dict[str, torch.Tensor]:
    """Returns the merged model in a checkpoint by our names for its tensors, which earlier releases spelt otherwise."""
    saved, names = map_tensors(Folder(folder).weight_files()), network.loaded.names
    return {
        ours: tensor for name, tensor in saved.items() for ours in names.stored_as(names.own_name(name))[:1]
    } | saved


def _make_room(optimizer: torch.optim.Optimizer, trained: dict[str, Any], keys: Collection[str]) -> None:
    """Gives a subclass's optimizer state to load into, for just the parameters that had some when it was saved."""
    stateful = {key.partition("/")[2] for key in keys if not key.startswith("weight/")}
    for name, parameter in trained.items():
        if name not in stateful:
            optimizer.state.pop(parameter, None)
        elif not optimizer.state[parameter]:
            parameter.grad = torch.zeros_like(parameter)
    if stepped := [parameter for parameter in trained.values() if parameter.grad is not None]:
        optimizer.step()  # whatever this changes is loaded over
    for parameter in stepped:
        parameter.grad = None


def _as_saved(network: Network, keys: Collection[str], saved: dict[str, torch.Tensor]) -> dict[str, torch.nn.Parameter]:
    """Returns the parameters that train, by their names in the training state.

    Release d2d305e loaded some models without their vision tower. Its LoRA left out fused experts, which begin here
    at 0, and took in routers and a new pooler, which are taken from the merged model.
    """
    layers = adapters(network.model).values()
    of_experts = {each for layer in layers if adapts_experts(layer) for each in layer.parameters()}
    routers = _parts.routers(network.model) if layers else []
    trained = {}
    for name, parameter in network.model.named_parameters():
        key = next((each for each in (name, _parts.text_only(name)) if f"weight/{each}" in keys), None)
        if key is None and layers and (name in network.untrained or _parts.within(name, routers)):
            if name == plain_name(name) and ".lora_" not in name:
                _overwrite(parameter, saved[(network.loaded.names.stored_as(name) or [name])[0]])
        elif parameter.requires_grad and (key or parameter not in of_experts):
            trained[key or name] = parameter
    return trained


def _overwrite(parameter: Any, value: torch.Tensor) -> None:
    if hasattr(parameter, "placements"):
        value = torch.distributed.tensor.distribute_tensor(value, parameter.device_mesh, parameter.placements)
    parameter.detach().copy_(value)


def _changed(network: Network, saved: dict[str, torch.Tensor]) -> list[str]:
    """Returns what differs from the checkpoint's merged model, among the tensors that came from the base."""
    frozen = whole_tensors(network, frozen_only=True)
    changed = []
    for name, tensor in network.loaded.names.to_checkpoint(frozen):
        if name in saved and tensor.numel():
            ours, theirs = tensor.float(), saved[name].to(tensor.device, torch.float32)
            if ours.shape != theirs.shape or (ours - theirs).abs().max() > _ROUNDING * theirs.abs().max():
                changed.append(name)
    return changed
