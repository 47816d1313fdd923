"""The log-probabilities of responses."""

import inspect
from typing import Any

import numpy as np
import torch

import callboard
import callboard.torch

from ._base import Tokens, TokenValues, under_budget
from ._lm import ScoringArgs
from ._network import Network


def check_rows(network: Network, prompts: Tokens, responses: Tokens) -> list[int]:
    """Returns each row's length."""
    vocabulary = network.model.get_input_embeddings().weight.shape[0]
    for prompt, response in zip(prompts, responses, strict=True):
        tokens = np.concatenate([prompt, response])
        if len(prompt) == 0 or len(response) == 0:
            raise callboard.InvalidError("prompt_tokens and response_tokens need at least one token in each row")
        if tokens.min() < 0 or tokens.max() >= vocabulary:
            raise callboard.InvalidError(f"a token is outside the model's {vocabulary}; give all models one tokenizer")
        if network.max_tokens and len(tokens) > network.max_tokens:
            raise callboard.InvalidError(
                f"a row of {len(tokens)} tokens is over the model's limit of {network.max_tokens}"
            )
    return [len(prompt) + len(response) for prompt, response in zip(prompts, responses, strict=True)]


def forward(network: Network, model: Any, prompts: Tokens, responses: Tokens, temperature: float) -> torch.Tensor:
    """Returns the log-probabilities as [rows, longest response], padded with 0 on the right."""
    # Padding on the right changes no position. The last token predicts nothing.
    inputs = [
        np.concatenate([prompt, response[:-1]]).astype(np.int64)
        for prompt, response in zip(prompts, responses, strict=True)
    ]
    ids, attended = callboard.torch.to(callboard.pad(inputs), network.device)
    targets, kept = callboard.torch.to(callboard.pad(responses), network.device)
    starts = [len(prompt) - 1 for prompt in prompts]
    options = {}
    if "logits_to_keep" in inspect.signature(type(network.model).forward).parameters:
        options["logits_to_keep"] = ids.shape[1] - min(starts)
    narrow = network.dtype != torch.float32 and next(network.model.parameters()).dtype == torch.float32
    with torch.autocast(network.device.type, torch.bfloat16, enabled=narrow):
        logits = model(input_ids=ids, attention_mask=attended.long(), use_cache=False, **options).logits

    row, token = kept.nonzero(as_tuple=True)
    position = torch.tensor(starts, device=network.device)[row] + token - (ids.shape[1] - logits.shape[1])
    logits = logits.flatten(0, 1).index_select(0, row * logits.shape[1] + position).float()
    if temperature not in (0, 1):
        logits = logits / temperature
    values = -torch.nn.functional.cross_entropy(logits, targets[kept].long(), reduction="none")
    return values.new_zeros(kept.shape).masked_scatter(kept, values)


@torch.no_grad()
def score(network: Network, prompts: Tokens, responses: Tokens, args: ScoringArgs) -> TokenValues:
    network.need("weights")
    groups = list(under_budget(check_rows(network, prompts, responses), args.micro_batch_tokens))
    if network.sharded:
        # Each pass gathers weights, so all ranks must make equally many.
        most = torch.tensor(len(groups))
        torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
        groups = [groups[-1][-1:]] * (int(most) - len(groups)) + groups
    scores: dict[int, Any] = {}
    for rows in groups:
        chosen = [responses[row] for row in rows]
        padded = forward(network, network.model, [prompts[row] for row in rows], chosen, args.temperature).cpu().numpy()
        scores |= {row: padded[i, : len(chosen[i])] for i, row in enumerate(rows)}
    return [scores[row] for row in range(len(prompts))]
