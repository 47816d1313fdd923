"""Picks tokens from logits, each by a random number that it is given."""

import torch

from .._settings import SamplingArgs

_BLOCK_TOKENS = 256


def choose(logits: torch.Tensor, draws: torch.Tensor, args: SamplingArgs) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns a token for each row and its log-probability. Like the draws, from 0 to under 1, they are columns."""
    log_probs = (logits.float() if args.temperature in (0, 1) else logits.float() / args.temperature).log_softmax(-1)
    if not args.temperature:
        chosen = log_probs.argmax(-1, keepdim=True)
    elif args.top_k or args.top_p < 1:
        chosen = _draw_likely(log_probs, draws, args)
    else:
        chosen = _draw(log_probs.exp(), draws).clamp(max=logits.shape[1] - 1)
    # Taken before top_k and top_p cut the distribution, so that they are what a trainer computes.
    return chosen, log_probs.gather(1, chosen)


def _draw_likely(log_probs: torch.Tensor, draws: torch.Tensor, args: SamplingArgs) -> torch.Tensor:
    probs, tokens = log_probs.exp().topk(min(args.top_k or log_probs.shape[1], log_probs.shape[1]))
    totals = probs.cumsum(-1, dtype=torch.float64)
    kept = (totals < args.top_p * totals[:, -1:]).sum(-1, keepdim=True)
    return tokens.gather(1, _first_above(totals, draws * totals.gather(1, kept)))


def _draw(probs: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """Finds a block of tokens and then one within it, which spares a running sum over the whole vocabulary."""
    blocks = torch.nn.functional.pad(probs, (0, -probs.shape[1] % _BLOCK_TOKENS)).unflatten(1, (-1, _BLOCK_TOKENS))
    masses = blocks.sum(-1).double()
    totals = masses.cumsum(-1)
    target = draws * totals[:, -1:]
    block = _first_above(totals, target)
    within = (1 - (totals.gather(1, block) - target) / masses.gather(1, block)).clamp(0, 1 - 1e-12)
    totals = blocks.take_along_dim(block[..., None], 1)[:, 0].cumsum(-1, dtype=torch.float64)
    return block * _BLOCK_TOKENS + _first_above(totals, within * totals[:, -1:])


def _first_above(totals: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Totals that are not numbers give the last place, and the caller finds them in the log-probability."""
    return torch.searchsorted(totals, targets, right=True).clamp(max=totals.shape[1] - 1)
