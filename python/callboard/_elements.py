"""Element types, and moving arrays between NumPy, torch and the wire."""

import array as arrays
import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, Any]"

# Each type as safetensors spells it, how NumPy stores it, and its name in torch.
_TYPES = {
    "BOOL": ("?", "bool"),
    "U8": ("u1", "uint8"),
    "I8": ("i1", "int8"),
    "I16": ("<i2", "int16"),
    "I32": ("<i4", "int32"),
    "I64": ("<i8", "int64"),
    "U64": ("<u8", "uint64"),
    "F16": ("<f2", "float16"),
    "F32": ("<f4", "float32"),
    "F64": ("<f8", "float64"),
    "BF16": ("<i2", "bfloat16"),
    "F8_E4M3": ("u1", "float8_e4m3fn"),
    "F8_E5M2": ("u1", "float8_e5m2"),
}
_TORCH_ONLY = ("BF16", "F8_E4M3", "F8_E5M2")
STORAGE = {name: np.dtype(storage) for name, (storage, _) in _TYPES.items()}
_BY_NUMPY = {dtype: name for name, dtype in STORAGE.items() if name not in _TORCH_ONLY}
_BY_TORCH = {f"torch.{in_torch}": name for name, (_, in_torch) in _TYPES.items()}


def name_of(dtype: Any) -> str:
    """Returns the wire's name for a NumPy type, or "" if it has none."""
    return _BY_NUMPY.get(np.dtype(dtype), "")


def to_ids(numbers: list[int]) -> Array:
    return np.frombuffer(arrays.array("Q", numbers), STORAGE["U64"])  # np.array would first study the list


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def to_stored(value: Any) -> tuple[str, Array]:
    """Returns the element type and the storage of a tensor, an array or nested lists."""
    if not isinstance(value, np.ndarray) and is_tensor(value):
        name = _BY_TORCH.get(str(value.dtype))
        if name is None:
            raise TypeError(f"a tensor of {value.dtype} cannot be sent; convert it")
        value = value.detach().cpu()
        if name in _TORCH_ONLY:
            value = value.view(getattr(sys.modules["torch"], STORAGE[name].name))
        return name, value.numpy()
    array = np.asarray(value)
    name = _BY_NUMPY.get(array.dtype)
    if name is None and array.dtype.kind == "u":
        return "I64", array.astype(np.int64)
    if name is None:
        culprit = next((item for item in array.flat if not isinstance(item, int | float | np.number)), array.dtype)
        raise TypeError(f"it must hold numbers only, and has {repr(culprit)[:60]}")
    return name, array


def to_torch(dtype: str, stored: Array) -> Any:
    import torch

    tensor = torch.from_numpy(stored)
    return tensor.view(getattr(torch, _TYPES[dtype][1])) if dtype in _TORCH_ONLY else tensor


def to_numpy(dtype: str, stored: Array, wanted: str = "") -> Array:
    """Returns the numbers as the wanted type, by Go's rules. NumPy has no bfloat16, so that becomes float32."""
    if dtype == "BF16":
        stored = np.asarray(stored.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)
    elif dtype in _TORCH_ONLY:
        raise TypeError(f"NumPy has no {dtype}; read it as a torch tensor")
    if not wanted or stored.dtype == STORAGE[wanted]:
        return stored
    target = STORAGE[wanted]
    if stored.size and target.kind != "f":
        if stored.dtype.kind == "f" or target.kind == "b":
            raise TypeError(f"{dtype.lower()} cannot become {wanted.lower()}")
        limits = np.iinfo(target)
        if int(stored.min()) < limits.min or int(stored.max()) > limits.max:
            raise ValueError(f"it has a number that does not fit {wanted.lower()}")
    return stored.astype(target)
