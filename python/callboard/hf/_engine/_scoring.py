"""Forward passes that give a number for each token of a response."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import callboard
import callboard.torch

from .._columns import Tokens, TokenValues
from ._network import Distribution, Network


def check_rows(network: Network, prompts: Tokens, responses: Tokens, distribution: Distribution) -> list[int]:
    """Returns each row's length."""
    vocabulary = distribution.size
    for prompt, response in zip(prompts, responses, strict=True):
        tokens = np.concatenate([prompt, response])
        if len(prompt) == 0 or len(response) == 0:
            raise callboard.InvalidError("prompt_tokens and response_tokens need at least one token in each row")
        if tokens.min() < 0 or tokens.max() >= vocabulary:
            raise callboard.InvalidError(f"a token is outside the model's {vocabulary}; give all models one tokenizer")
        if network.max_tokens and len(tokens) > network.max_tokens:
            raise callboard.InvalidError(_too_long(len(tokens), network))
    return [len(prompt) + len(response) for prompt, response in zip(prompts, responses, strict=True)]


def _too_long(length: int, network: Network) -> str:
    return (
        f"a row of {length} tokens is over the model's limit of {network.max_tokens}; "
        "lower max_new_tokens, shorten such prompts, or choose a model with a longer context"
    )


def _outputs(network: Network, model: Any, prompts: Tokens, responses: Tokens) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the output before each response token, in one run, and the mask that pads those to rows."""
    # Padding on the right changes no position. The last token predicts nothing.
    inputs = [np.concatenate([prompt, response[:-1]]) for prompt, response in zip(prompts, responses, strict=True)]
    starts, width = [len(prompt) - 1 for prompt in prompts], max(map(len, inputs))
    options: dict[str, Any] = {"use_cache": False}
    if "logits_to_keep" in inspect.signature(type(network.model).forward).parameters:
        options["logits_to_keep"] = width - min(starts)
    logits = network.logits(model, inputs, **options)

    kept = callboard.torch.to(callboard.pad(responses)[1], network.device)
    row, token = kept.nonzero(as_tuple=True)
    position = torch.tensor(starts, device=network.device)[row] + token - (width - logits.shape[1])
    return logits.flatten(0, 1).index_select(0, row * logits.shape[1] + position).float(), kept


def token_log_probs(
    network: Network, model: Any, prompts: Tokens, responses: Tokens, distribution: Distribution
) -> torch.Tensor:
    """Returns the log-probabilities as [rows, longest response], padded with 0 on the right."""
    logits, kept = _outputs(network, model, prompts, responses)
    if distribution.temperature not in (0, 1):
        logits = logits / distribution.temperature
    if distribution.size < logits.shape[1]:
        logits[:, distribution.size :] = -torch.inf
    targets = callboard.torch.to(np.concatenate(responses), network.device).long()
    values = -torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    return values.new_zeros(kept.shape).masked_scatter(kept, values)


def token_values(network: Network, model: Any, prompts: Tokens, responses: Tokens, _: Distribution) -> torch.Tensor:
    """Returns a critic's values, laid out as by token_log_probs."""
    values, kept = _outputs(network, model, prompts, responses)
    return values.new_zeros(kept.shape).masked_scatter(kept, values[:, 0])


@torch.no_grad()
def score(
    network: Network,
    prompts: Tokens,
    responses: Tokens,
    budget: int,
    distribution: Distribution,
    compute: Callable[..., torch.Tensor],
) -> TokenValues:
    scores: dict[int, Any] = {}
    prompts, responses = list(prompts), list(responses)
    for row in range(len(prompts)):
        length = len(prompts[row]) + len(responses[row])
        if network.max_tokens and length > network.max_tokens:
            callboard.drop(row, _too_long(length, network))
            # The ranks of a sharded model each need some row to pass.
            prompts[row], responses[row] = prompts[row][:1], responses[row][:1]
    for rows in network.passes(check_rows(network, prompts, responses, distribution), budget):
        chosen = [responses[row] for row in rows]
        padded = compute(network, network.model, [prompts[row] for row in rows], chosen, distribution).cpu().numpy()
        scores |= {row: padded[i, : len(chosen[i])] for i, row in enumerate(rows)}
    return [scores[row] for row in range(len(prompts))]
