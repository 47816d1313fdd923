"""Trains a policy on the responses that were sampled from it."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import callboard

from ...losses import gspo
from ...torch._policy_loss import per_token, results_of
from .._settings import TrainArgs
from . import _forward
from ._dealing import Example, Update
from ._learning import Learner, Share
from ._objectives import Responses, padded_columns
from ._scoring import score_joined

_DEFAULT_KL_WEIGHT = 0.001
_DEFAULT_IMPORTANCE_CAP = 2.0
# How far from the sampled log-probabilities a loss is tried, to see whether a row can have a gradient.
_SHIFTS = (0, -0.05, 0.05, -1, 1, -8, 8)
_PROXIMAL = "proximal log_probs"


def train_policy(learner: Learner, rows: Responses, columns: dict[str, Any], args: TrainArgs) -> None:
    for name, optional in args._columns().items():
        if not optional and name not in columns:
            raise callboard.InvalidError(f'the column "{name}" is missing; the batch has {list(columns)}')
    args = copy.copy(args)
    args.kl_weight, args.importance_cap = _kl_weight(args, columns), _importance_cap(args, rows, columns)
    read = columns.keys() & {"log_probs", "ref_log_probs", *args._function.columns}
    by_token = {name: _for_each_token(name, columns[name], rows) for name in sorted(read)}
    by_row = (
        not args._function.is_builtin or args._function.function is gspo or args.aggregation == "seq-mean-token-mean"
    )
    examples, owners = rows.examples(by_token, by_row, columns["truncated"] if args.mask_truncated else None)
    entropy_learns = bool(args.entropy_bonus) or "entropy" in args._function.reads
    if not (args.kl_weight or entropy_learns) and {"log_probs", "advantage"} <= read:
        examples = [each._replace(teaches=_teaches(each, args, rows.network.device)) for each in examples]
        _report_entropy_of_skipped(examples, args)
    updates = learner.plan(examples, args, owners)
    if args.importance_cap and len(updates) > 1:
        _add_proximal(updates[1:], rows, args)
    compute = functools.partial(_forward.log_probs_and_entropy, entropy_learns=entropy_learns)

    def objective(share: Share) -> dict[str, torch.Tensor]:
        outputs, tensors, mask = rows.padded(share, compute)
        new_log_probs, entropy = outputs.unbind(2)
        if args.importance_cap:
            proximal = tensors.pop(_PROXIMAL, new_log_probs.detach())
            tensors |= {"sampled_log_probs": tensors["log_probs"], "log_probs": proximal}
        tensors |= {"new_log_probs": new_log_probs, "entropy": entropy}
        results = results_of(args, tensors, mask, share.update.rows, share.update.loss_tokens)
        if not results["loss"].requires_grad:
            raise callboard.InvalidError(f"the loss {args._function.name} has no gradient; do not detach all of it")
        return {name: value * share.counts for name, value in results.items()}

    learner.learn(updates, objective)


def _kl_weight(args: TrainArgs, columns: dict[str, Any]) -> float:
    """Makes a penalty count once."""
    given, held, has_reference = args.kl_weight, callboard.origin("advantage").kl_weight, "ref_log_probs" in columns
    if given is None:
        return _DEFAULT_KL_WEIGHT if has_reference and not (held or "ref_log_probs" in args._function.reads) else 0
    if given and held:
        raise callboard.InvalidError(
            f"kl_weight is {given:g}, but the advantages hold a KL penalty of weight {held:g} already; "
            "give kl_weight to one of the two stages"
        )
    if given and not has_reference:
        raise callboard.InvalidError("kl_weight needs the column ref_log_probs")
    return given


def _importance_cap(args: TrainArgs, rows: Responses, columns: dict[str, Any]) -> float:
    """Turns the correction on where some rank's rows can be from a sampler whose numbers are not ours."""
    if args.importance_cap is not None or "log_probs" not in columns:
        return args.importance_cap or 0
    call, origin = callboard.current(), callboard.origin("response_tokens")
    is_sampled = origin.temperature is not None
    if "weight_version" in columns:
        other_weights = any(version != call.weight_version for version in columns["weight_version"])
    else:  # the sampler of a pipeline then follows no trainer
        other_weights = is_sampled and call.step > 0
    differs = other_weights or bool(origin.sampler) or (is_sampled and rows.network.dtype != torch.float32)
    return _DEFAULT_IMPORTANCE_CAP if callboard.all_reduce([int(differs)])[0] else 0


def _for_each_token(name: str, column: Sequence[Any], rows: Responses) -> list[Any]:
    try:
        if any(row is None or isinstance(row, str) for row in column):  # NumPy would make numbers of these
            raise TypeError("a row has none")
        values = [np.asarray(row, np.float32) for row in column]
    except (TypeError, ValueError) as error:
        raise callboard.InvalidError(f"{name} must be numbers: {error}") from None
    if name in ("log_probs", "ref_log_probs") or any(row.size != 1 for row in values):
        return values
    return [row.repeat(len(tokens)) for row, tokens in zip(values, rows.responses, strict=True)]


def _teaches(example: Example, args: TrainArgs, device: torch.device) -> bool:
    """Without an advantage the built-in losses are 0, whatever the model gives. A user's is asked whether it is."""
    if example.columns["advantage"].any():
        return True
    if args._function.is_builtin or not example.loss_tokens:
        return False
    tensors, mask = padded_columns([example] * len(_SHIFTS), device)
    shifted = (tensors["log_probs"] + torch.tensor(_SHIFTS, device=device)[:, None]).clamp(max=0).requires_grad_()
    losses = per_token(args, tensors | {"new_log_probs": shifted, "mask": mask})[0]
    return bool(losses.any() or not losses.requires_grad or torch.autograd.grad(losses.sum(), shifted)[0].any())


def _report_entropy_of_skipped(examples: list[Example], args: TrainArgs) -> None:
    """They are often the rows that the model is surest of. A sample's mean surprise estimates their entropy."""
    repeats = callboard.current().filler or callboard.current_process().rank_in_replica
    skipped = [] if repeats else [each.columns["log_probs"] for each in examples if not each.teaches]
    surprise, tokens = callboard.all_reduce([-sum(float(row.sum()) for row in skipped), float(sum(map(len, skipped)))])
    if tokens:
        callboard.metrics().mean("entropy", surprise / tokens, tokens * max(args.epochs, 1))


def _add_proximal(later: list[Update], rows: Responses, args: TrainArgs) -> None:
    """Notes what the weights give before the step's first update. That one's own pass gives it the same."""
    passes = [examples for update in later for examples, _ in update.passes]
    held = {id(each): each for examples in passes for each in examples}
    asked = [each.rows for each in held.values()]
    scores = score_joined(rows.network, asked, args.micro_batch_tokens, rows.distribution, _forward.log_probs)
    noted = {
        key: each._replace(columns=each.columns | {_PROXIMAL: score})
        for (key, each), score in zip(held.items(), scores, strict=True)
    }
    for examples in passes:
        examples[:] = [noted[id(each)] for each in examples]
