"""Helpers for actors that use PyTorch. Importing this imports torch."""

from .._objective import PolicyLoss
from ._channel import receive_weights, send_weights
from ._devices import GPUMemory, device, gpu_memory, to
from ._losses import PolicyResult, kl, policy_loss
from ._norms import full_tensor, l2_norm, mean_row_norm, norms_by_group, parameter_counts

__all__ = [
    "GPUMemory",
    "PolicyLoss",
    "PolicyResult",
    "device",
    "full_tensor",
    "gpu_memory",
    "kl",
    "l2_norm",
    "mean_row_norm",
    "norms_by_group",
    "parameter_counts",
    "policy_loss",
    "receive_weights",
    "send_weights",
    "to",
]
