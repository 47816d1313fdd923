"""Helpers for actors that use PyTorch. Importing this imports torch."""

from .._objective import PolicyLoss, PreferenceLoss, ValueLoss
from ._channel import receive_weights, send_weights
from ._devices import GPUMemory, device, gpu_memory, to
from ._losses import ValueResult, kl, preference_loss, value_loss
from ._norms import full_tensor, l2_norm, mean_row_norm, norms_by_group, parameter_counts
from ._policy_loss import PolicyResult, policy_loss

__all__ = [
    "GPUMemory",
    "PolicyLoss",
    "PolicyResult",
    "PreferenceLoss",
    "ValueLoss",
    "ValueResult",
    "device",
    "full_tensor",
    "gpu_memory",
    "kl",
    "l2_norm",
    "mean_row_norm",
    "norms_by_group",
    "parameter_counts",
    "policy_loss",
    "preference_loss",
    "receive_weights",
    "send_weights",
    "to",
    "value_loss",
]
