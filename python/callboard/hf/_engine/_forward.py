"""Runs a model on rows, and its output layer only where they are read."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

import callboard
import callboard.torch

from . import _attention
from ._network import Distribution, Network
from ._packing import Pack
from ._passes import Row

# No more logits than this exist at a time.
CHUNK_ELEMENTS = {"cpu": 1 << 24, "cuda": 1 << 27}

Head = Callable[[torch.Tensor], torch.Tensor]


def log_probs(network: Network, rows: Sequence[Row], distribution: Distribution) -> torch.Tensor:
    """Returns the log-probabilities of all rows' targets, in one run."""
    return _from_logits(network, rows, distribution, _of_targets)


def log_probs_and_entropy(
    network: Network, rows: Sequence[Row], distribution: Distribution, entropy_learns: bool
) -> torch.Tensor:
    """Returns both, as [targets, 2]."""

    def both(everything: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        chosen = _of_targets(everything, targets)
        with torch.set_grad_enabled(entropy_learns):
            if entropy_learns:  # a model may rule tokens out with -inf
                terms = everything.exp() * everything.clamp(min=torch.finfo(everything.dtype).min)
            else:
                terms = everything.exp().mul_(everything)
            entropy = -terms.nansum(1)
        return torch.stack([chosen, entropy], 1)

    return _from_logits(network, rows, distribution, both)


def _of_targets(everything: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return -torch.nn.functional.nll_loss(everything, targets, reduction="none")


def _from_logits(
    network: Network, rows: Sequence[Row], distribution: Distribution, reduce: Callable[..., torch.Tensor]
) -> torch.Tensor:
    """Calls `reduce` with the log-probabilities of all tokens and with the targets, a chunk at a time."""
    states, head = _states(network, rows)

    def of_chunk(chunk: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = head(chunk)
        logits = (logits[:, : distribution.size] if distribution.size < logits.shape[1] else logits).float()
        if distribution.temperature not in (0, 1):
            logits = logits / distribution.temperature
        return reduce(logits.log_softmax(1), targets)

    targets = callboard.torch.to(np.concatenate([row.targets for row in rows]), network.device).long()
    count = -(-len(targets) * distribution.size // CHUNK_ELEMENTS[network.device.type])
    *earlier, last = zip(states.chunk(count), targets.chunk(count), strict=True)
    # The backward pass begins with the last chunk, and computes the others again.
    again = [checkpoint(of_chunk, *chunk, use_reentrant=False, preserve_rng_state=False) for chunk in earlier]
    return torch.cat([*again, of_chunk(*last)])


def values(network: Network, rows: Sequence[Row], _: Distribution) -> torch.Tensor:
    """Returns a critic's values, laid out as by log_probs."""
    states, head = _states(network, rows)
    return head(states)[:, 0].float()


def class_logits(network: Network, rows: Sequence[Row]) -> torch.Tensor:
    """Returns a sequence classifier's output for each row."""
    if network.packs:
        return network.model.score(_states(network, rows)[0]).float()
    config = network.model.config.get_text_config()
    options = {"use_cache": False} if getattr(config, "use_cache", False) else {}
    return network.model(**_padded(network, rows, config.pad_token_id or 0), **options).logits.float()


def _padded(network: Network, rows: Sequence[Row], padding: int = 0) -> dict[str, torch.Tensor]:
    """Padding on the right changes no position."""
    ids, attended = callboard.torch.to(callboard.pad([row.tokens for row in rows], padding), network.device)
    return {"input_ids": ids.long(), "attention_mask": attended.long()}


def _states(network: Network, rows: Sequence[Row]) -> tuple[torch.Tensor, Head]:
    """Returns the last hidden state at each position that is read, and what turns such states into logits."""
    model, trunk = network.model, network.trunk
    if network.packs:
        pack = Pack(rows, network.device)
        tokens, read = pack.tokens[None], pack.read
        # Without a mask, transformers would look for rows in the positions, and part them from their prefix.
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "position_ids": pack.positions[None]}
        with _attention.packed(pack):
            outputs = trunk(**inputs, use_cache=False)
    else:
        inputs = _padded(network, rows)
        width, skipped, options = inputs["input_ids"].shape[1], 0, {}
        if trunk is model and "logits_to_keep" in inspect.signature(model.forward).parameters:
            skipped = min(int(row.read[0]) for row in rows)
            options["logits_to_keep"] = width = width - skipped
        if model.can_generate():  # no token sees the padding after it, and a mask would rule out the fastest kernels
            del inputs["attention_mask"]
        places = np.concatenate([i * width + row.read - skipped for i, row in enumerate(rows)])
        read, outputs = callboard.torch.to(places, network.device), trunk(**inputs, use_cache=False, **options)
    if trunk is model:
        return outputs.logits.flatten(0, 1).index_select(0, read), lambda logits: logits
    kind = type(outputs)

    def head(states: torch.Tensor) -> torch.Tensor:
        # Families cap, scale or transform around their output layer, and only their own forward knows how.
        with _answering(trunk, kind(last_hidden_state=states[None])):
            return model(input_ids=read.new_zeros(1, len(states)), use_cache=False).logits.squeeze(0)

    return outputs.last_hidden_state.flatten(0, 1).index_select(0, read), head


@contextlib.contextmanager
def _answering(module: torch.nn.Module, answer: Any) -> Iterator[None]:
    module.forward = lambda *_, **__: answer
    try:
        yield
    finally:
        del module.forward
