"""Linear layers on a CPU. In float32 torch uses MKL, which on AMD's cores has half the speed of its oneDNN."""

import functools
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

# Up to here oneDNN is faster with the weights as its left side, which it does not copy.
_FEW_ROWS = 64


def available() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def accelerate(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) in (torch.nn.Linear, Conv1D):
            module.forward = functools.partial(_forward, module)


def _forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    weight = layer.weight.t() if type(layer) is Conv1D else layer.weight
    if not inputs.numel() or inputs.dtype != torch.float32:
        return type(layer).forward(layer, inputs)
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = _Product.apply(rows, weight) if torch.is_grad_enabled() else product(rows, weight)
    if layer.bias is not None:
        outputs += layer.bias
    return outputs.view(*inputs.shape[:-1], -1)


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Returns left @ right.T."""
    if len(left) <= _FEW_ROWS < len(right) and right.is_contiguous():
        return product(right, left).t().contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, right, None, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return product(inputs, weight).detach()  # or it might count as a view, which cannot be changed in place

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        (inputs, weight), gradient = context.saved_tensors, gradient.contiguous()
        of_inputs = product(gradient, weight.t()) if context.needs_input_grad[0] else None
        if inputs is None:
            return of_inputs, None
        if weight.is_contiguous():
            return of_inputs, product(gradient.t(), inputs.t())
        return of_inputs, product(inputs.t(), gradient.t()).t()
