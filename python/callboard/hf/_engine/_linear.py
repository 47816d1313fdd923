"""Linear layers on a CPU. In float32 torch uses MKL, which on AMD's cores has half the speed of its oneDNN."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

# oneDNN suits a layout to about this many rows.
_USUAL_ROWS = 16
# A matrix is tiled in bands of so many outputs, as new weights need room for a band twice.
_BAND_OUTPUTS = 16384


def available() -> bool:
    onednn = torch.backends.mkldnn
    return onednn.is_available() and onednn.enabled and torch.backends.cpu.get_cpu_capability() == "AVX512"


def accelerate(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) in (torch.nn.Linear, Conv1D):
            module.forward = functools.partial(_forward, module)


def _forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    if not inputs.numel() or inputs.dtype != torch.float32:
        return type(layer).forward(layer, inputs)
    if isinstance(layer, _Tiled):
        if len(layer.bands) == 1:
            return _product(inputs, layer.bands[0], layer.bias)
        outputs = torch.cat([_product(inputs, band) for band in layer.bands], -1)
        return outputs if layer.bias is None else outputs + layer.bias
    if torch.is_grad_enabled():
        return _Product.apply(inputs, _matrix(layer, layer.weight), layer.bias)
    return _product(inputs, _matrix(layer, layer.weight), layer.bias)


def _matrix(layer: Any, weight: torch.Tensor) -> torch.Tensor:
    return weight.t() if isinstance(layer, Conv1D) else weight


def _product(left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Returns left @ right.T + bias."""
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return _product(inputs, weight, bias).detach()  # as a view, it could not be changed in place

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (inputs, weight), needs, gradient = context.saved_tensors, context.needs_input_grad, gradient.contiguous()
        rows, of_weight = gradient.view(-1, gradient.shape[-1]), None
        if needs[1]:
            sides = rows.t(), inputs.reshape(len(rows), -1).t()
            of_weight = _product(*sides) if weight.is_contiguous() else _product(*reversed(sides)).t()
        return _product(gradient, weight.t()) if needs[0] else None, of_weight, rows.sum(0) if needs[2] else None


class _Tiled:
    """A layer that may hold its weights only in oneDNN's tiles, which it reads at the speed of the memory."""

    bands: list[torch.Tensor]
    bias: torch.Tensor | None
    _parameters: dict[str, Any]

    @property
    def weight(self) -> torch.Tensor:
        """Some models compute with a layer's weights themselves."""
        weight = self._parameters["weight"]
        if not any(weight.stride()):
            with torch.inference_mode(False):
                weight.data = _matrix(self, torch.cat([band.to_dense() for band in self.bands]))
        return weight

    def tiles_of(self, weight: torch.Tensor) -> Iterator[torch.Tensor]:
        for band in _matrix(self, weight.detach()).split(_BAND_OUTPUTS):
            yield torch.ops.mkldnn._reorder_linear_weight(band.float().contiguous(), _USUAL_ROWS)


class _TiledLinear(_Tiled, torch.nn.Linear):
    pass


class _TiledConv1D(_Tiled, Conv1D):
    pass


@torch.inference_mode(False)
def tile(layer: Any, is_shared: bool) -> None:
    """Readies a layer that does not train for passes of few rows. Weights that are not shared give up their memory."""
    if getattr(layer.forward, "func", None) is _forward and not isinstance(layer, _Tiled):
        weight = layer.weight
        layer.__class__ = _TiledConv1D if isinstance(layer, Conv1D) else _TiledLinear
        layer.bands = list(layer.tiles_of(weight))
        if not is_shared:
            weight.data = weight.new_full((), torch.nan).expand_as(weight)


def overwriter(model: torch.nn.Module) -> Callable[[torch.Tensor, torch.Tensor], None]:
    """Returns what gives one of the model's tensors a new value, in its tiles too."""
    tiled: dict[torch.Tensor, list[_Tiled]] = {}
    for layer in model.modules():
        if isinstance(layer, _Tiled):
            tiled.setdefault(layer._parameters["weight"], []).append(layer)

    def overwrite(tensor: torch.Tensor, value: torch.Tensor) -> None:
        for layer in tiled.get(tensor, ()):
            for band, new in zip(layer.bands, layer.tiles_of(value), strict=True):
                band.copy_(new)  # a new place for every version would leave holes in the heap
        if tensor not in tiled or any(tensor.stride()):
            tensor.data.copy_(value)

    return overwrite
