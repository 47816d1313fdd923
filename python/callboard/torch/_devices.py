"""Which device an actor computes on, and moving data there."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._context import current_process
from .._errors import InvalidError


def device() -> torch.device:
    """Returns the process's first GPU, or the CPU if it was given none or only simulated ones."""
    self = current_process()
    if not self.gpus or self.simulated_gpus:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InvalidError(
            f"{self.model} was given a GPU that torch {torch.__version__} cannot use; "
            "install a CUDA build of torch that suits the driver, or remove resources.gpus"
        )
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def to(data: Any, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> Any:
    """Returns data with its tensors and arrays as tensors on a device, and the floats among them cast to dtype.

    It looks into lists, tuples, mappings and dataclasses, and changes nothing in data itself.
    """
    if isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
        data = torch.from_numpy(data.copy())
    if isinstance(data, torch.Tensor):
        return data.to(device=device, dtype=dtype if data.is_floating_point() else None)
    if isinstance(data, Mapping):
        return {key: to(value, device, dtype) for key, value in data.items()}
    if isinstance(data, list | tuple):
        items = [to(item, device, dtype) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    if dataclasses.is_dataclass(data) and not isinstance(data, type):
        fields = [field.name for field in dataclasses.fields(data) if field.init]
        return dataclasses.replace(data, **{name: to(getattr(data, name), device, dtype) for name in fields})
    return data


@dataclasses.dataclass(frozen=True)
class GPUMemory:
    """The bytes that this process's tensors take on one GPU, and those that torch holds for them."""

    allocated: int
    reserved: int
    peak_allocated: int
    peak_reserved: int


def gpu_memory() -> list[GPUMemory]:
    """Returns the use of each GPU that the process sees. It is empty until the process has used one."""
    cuda = torch.cuda
    if not cuda.is_initialized():
        return []
    return [
        GPUMemory(
            cuda.memory_allocated(i), cuda.memory_reserved(i), cuda.max_memory_allocated(i), cuda.max_memory_reserved(i)
        )
        for i in range(cuda.device_count())
    ]
