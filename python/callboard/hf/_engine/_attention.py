"""Stands between a model and its attention function, to serve packed rows and single new tokens."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention
from transformers import masking_utils
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from ._packing import Pack

_WRAPPED = {"sdpa": "callboard_sdpa", "eager": "callboard_eager"}
_packing: contextvars.ContextVar[Pack | None] = contextvars.ContextVar("packing", default=None)


class _Masks:
    """What the layers of one kind get in place of their mask, and hand on to their attention."""

    def __init__(self, pack: Pack, by_block: list[torch.Tensor | None]) -> None:
        self.pack, self.by_block = pack, by_block


def wrap(model: Any) -> bool:
    """Puts this module's functions into a model's text layers, and reports whether they take them."""
    config = model.config.get_text_config()
    if not model._supports_attention_backend or config._attn_implementation not in _WRAPPED:
        return False
    config._attn_implementation_internal = _WRAPPED[config._attn_implementation]
    return True


@contextlib.contextmanager
def packed(pack: Pack) -> Iterator[None]:
    token = _packing.set(pack)
    try:
        yield
    finally:
        _packing.reset(token)


def _mask(kind: str, **given: Any) -> Any:
    if not (pack := _packing.get()):
        own = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS[kind]
        if kind != "sdpa" or given["q_length"] > 1:
            return own(**given)
        # Finding out whether a new token needs a mask would wait for the GPU.
        return _as_numbers(own(**given | {"allow_is_causal_skip": False}), given["dtype"])
    rule = given["mask_function"]
    masks: list[torch.Tensor | None] = []
    for block in pack.blocks:
        causal = rule is masking_utils.causal_mask_function or block.keys.shape[1] < (given.get("local_size") or 0)
        if kind == "sdpa" and causal and not block.prefixed:
            masks.append(None)
        else:
            masks.append(_as_numbers(pack.visible(block, rule), given["dtype"]))
    return _Masks(pack, masks)


def _as_numbers(visible: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    """Each layer would otherwise convert it, and keep that copy for its backward pass."""
    return None if visible is None else torch.where(visible, 0, -torch.inf).to(dtype)


def _attend(kind: str, layer: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> Any:
    own = sdpa_attention_forward if kind == "sdpa" else sys.modules[type(layer).__module__].eager_attention_forward
    if isinstance(attention_mask, _Masks):
        return _attend_packed(functools.partial(own, layer, **options), query, key, value, attention_mask), None
    rows, heads, tokens, width = query.shape
    if kind == "sdpa" and tokens == 1 and _is_plain(attention_mask, options):
        # The heads that share keys become queries of one head, so the cache is read once and never copied.
        folded = query.reshape(rows, key.shape[1], -1, width)
        output = scaled_dot_product_attention(folded, key, value, attention_mask, scale=options.get("scaling"))
        return output.reshape(rows, 1, heads, -1), None
    return own(layer, query, key, value, attention_mask, **options)


def _is_plain(mask: torch.Tensor | None, options: dict[str, Any]) -> bool:
    return (mask is None or mask.shape[1] == 1) and options.get("position_bias") is None


def _attend_packed(attend: Any, query: Any, key: Any, value: Any, masks: _Masks) -> torch.Tensor:
    pack = masks.pack

    def windows(states: torch.Tensor, places: torch.Tensor, shapes: list[torch.Size]) -> list[torch.Tensor]:
        pieces = states.squeeze(0).transpose(0, 1).index_select(0, places).split([each.numel() for each in shapes])
        return [piece.unflatten(0, shape).transpose(1, 2) for piece, shape in zip(pieces, shapes, strict=True)]

    queries = windows(query, pack.queries, [block.queries.shape for block in pack.blocks])
    keys, values = (windows(each, pack.keys, [block.keys.shape for block in pack.blocks]) for each in (key, value))
    outputs = [attend(*inputs)[0].flatten(0, 1) for inputs in zip(queries, keys, values, masks.by_block, strict=True)]
    return torch.cat(outputs).index_select(0, pack.results).unsqueeze(0)


for _kind, _name in _WRAPPED.items():
    transformers.AttentionInterface.register(_name, functools.partial(_attend, _kind))
    transformers.AttentionMaskInterface.register(_name, functools.partial(_mask, _kind))
