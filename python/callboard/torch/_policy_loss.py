"""Makes a loss of what a loss function gives for each token: masks, weights and scales it, and adds to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from .._errors import InvalidError
from .._objective import PolicyLoss
from ._losses import MAX_LOG_RATIO, Kept, kl

Tensors = dict[str, torch.Tensor]

_OUR_METRICS = ("loss", "grad_norm", "learning_rate")
# Later passes are not tried, so that rounding at some threshold cannot end a long run.
_TRIALS = 8


class PolicyResult(NamedTuple):
    """A micro-batch's share of its mini-batch's results. All but the loss are means over tokens."""

    loss: torch.Tensor
    kl: torch.Tensor
    approx_kl: torch.Tensor
    clip_fraction: torch.Tensor
    dual_clip_fraction: torch.Tensor


def policy_loss(
    settings: PolicyLoss,
    log_probs: torch.Tensor,
    old_log_probs: torch.Tensor,
    advantages: torch.Tensor,
    mask: torch.Tensor,
    ref_log_probs: torch.Tensor | None = None,
    *,
    total_rows: int | None = None,
    total_tokens: int | None = None,
    entropy: torch.Tensor | None = None,
    sampled_log_probs: torch.Tensor | None = None,
) -> PolicyResult:
    """Returns the loss of the tokens that mask keeps. The tensors are [rows, tokens]; advantages may be [rows, 1].

    For a micro-batch, give the totals of its mini-batch. Nothing under the mask has any effect, not even a NaN.
    With importance_cap, old_log_probs are the trainer's own before the step, and sampled_log_probs the sampler's.
    """
    needs = {
        "kl_weight": ("ref_log_probs", ref_log_probs),
        "entropy_bonus": ("entropy", entropy),
        "importance_cap": ("sampled_log_probs", sampled_log_probs),
    }
    for key, (name, tensor) in needs.items():
        if getattr(settings, key) and tensor is None:
            raise ValueError(f"{key} is set, and there are no {name}")
    tensors = {"new_log_probs": log_probs, "log_probs": old_log_probs, "advantage": advantages}
    tensors |= {name: tensor for name, tensor in needs.values() if tensor is not None}
    results = results_of(settings, tensors, mask != 0, total_rows, total_tokens)
    return PolicyResult(*(results.get(name, torch.zeros_like(results["loss"])) for name in PolicyResult._fields))


def results_of(
    settings: PolicyLoss, tensors: Tensors, mask: torch.Tensor, total_rows: int | None, total_tokens: int | None
) -> Tensors:
    """Returns the loss and its metrics. The tensors have the names that a loss function gives them."""
    kept = Kept(mask, total_rows, total_tokens)
    tensors = {name: each.float().where(mask, 0) for name, each in tensors.items()} | {"mask": mask}
    losses, theirs = per_token(settings, tensors)
    _try_row_alone(settings, tensors, losses)

    new, ours = tensors["new_log_probs"], {}
    if "log_probs" in tensors:
        old = tensors["log_probs"]
        sampled = tensors.get("sampled_log_probs", old)
        ours["approx_kl"] = (sampled - new).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        if settings.importance_cap:
            weights = (old - sampled).detach().clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
            losses = losses * weights.clamp(max=settings.importance_cap)
            ours |= {"sampler_gap": (old - sampled).abs(), "importance_cap_fraction": weights > settings.importance_cap}
    if "ref_log_probs" in tensors:
        ours["kl"] = kl(settings.kl_estimator, new, tensors["ref_log_probs"])
    if settings.kl_weight:
        losses = losses + settings.kl_weight * ours["kl"]
    loss = kept.aggregate(kept(losses), settings)
    if "entropy" in tensors:
        ours["entropy"] = tensors["entropy"]
    if settings.entropy_bonus:
        loss = loss - settings.entropy_bonus * kept(ours["entropy"]).sum() / kept.tokens
    return {"loss": loss} | {name: kept.mean(kept(each)) for name, each in (ours | theirs).items()}


def per_token(settings: PolicyLoss, tensors: Tensors) -> tuple[torch.Tensor, Tensors]:
    """Calls the loss function, and returns its losses and metrics, each as [rows, tokens]."""
    loss, mask = settings._function, tensors["mask"]
    result = loss.function(
        **{name: tensors[name] for name in loss.reads if name in tensors}, **settings._function_args()
    )
    losses, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(losses, torch.Tensor) or losses.shape not in (mask.shape, (len(mask), 1)):
        given = f"the shape {list(losses.shape)}" if isinstance(losses, torch.Tensor) else type(losses).__name__
        raise InvalidError(
            f"the loss {loss.name} must return a loss for each token, as [rows, tokens], not {given}; "
            "leave sums and means to the arg aggregation"
        )
    if not isinstance(metrics, Mapping) or any(name in _OUR_METRICS or not isinstance(name, str) for name in metrics):
        raise InvalidError(
            f"the loss {loss.name} must return its metrics as a dict, by other names than {', '.join(_OUR_METRICS)}"
        )
    return losses.expand_as(mask), {name: _spread(name, value, mask) for name, value in metrics.items()}


def _spread(name: str, metric: Any, mask: torch.Tensor) -> torch.Tensor:
    values = torch.as_tensor(metric, device=mask.device)
    if values.shape not in (mask.shape, (len(mask), 1), (len(mask),), ()):
        raise InvalidError(f'the metric "{name}" must be one number, or one for each row or each token')
    return (values[:, None] if values.ndim == 1 else values).expand_as(mask)


def _try_row_alone(settings: PolicyLoss, tensors: Tensors, losses: torch.Tensor) -> None:
    """A loss that looks at other rows, or at padding, would make the update depend on ranks and passes."""
    loss, mask = settings._function, tensors["mask"]
    if loss.is_builtin or loss.trials >= _TRIALS or len(mask) == 1:
        return
    loss.trials += 1
    row = int(mask.sum(1).argmin())
    cut = slice(row, row + 1), slice(max(mask[row].nonzero().flatten().tolist(), default=0) + 1)
    alone = per_token(settings, {name: each[cut] for name, each in tensors.items()})[0]
    if not torch.allclose(alone[mask[cut]], losses[cut][mask[cut]], rtol=1e-3, atol=1e-5, equal_nan=True):
        raise InvalidError(
            f"the loss {loss.name} gives a row other values alone than among others, so the update would depend on "
            "how rows are batched; sum only along a row and under `mask`, and leave what spans rows to a stage"
        )
