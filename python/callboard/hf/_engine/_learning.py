"""Updates of a model whose ranks each see part of a mini-batch."""

import collections
import contextlib
import functools
import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import callboard
import callboard.torch

from ..._collective import all_gather
from .._settings import Batching, TrainingConfig
from . import _parts
from ._dealing import Example, Update, plan
from ._lora import add_lora
from ._network import Network
from ._saving import Writer

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Share(NamedTuple):
    """A pass of one rank."""

    root: torch.nn.Module
    examples: list[Example]
    counts: bool
    """False if the pass only keeps this rank in step, and must give a loss and statistics of 0."""
    update: Update


Objective = Callable[[Share], dict[str, torch.Tensor]]
"""Returns a share of the mini-batch's loss, under the key "loss", and of other means to report."""


class Learner:
    optimizer: torch.optim.Optimizer

    def __init__(self, config: TrainingConfig, auto_class: str, zero_new_head: bool = False, **overrides: Any) -> None:
        """It needs an optimizer for its parameters before it can learn."""
        self._config, self._process = config, callboard.current_process()
        self.network = network = Network(config, auto_class, trains=True, **overrides)
        self.writer = Writer(network)
        for name, parameter in network.model.named_parameters():
            if zero_new_head and name in network.untrained and _parts.within(name, _parts.head(network.model)):
                torch.nn.init.zeros_(parameter)
        self.peft_settings = add_lora(network, config.lora) if config.lora else None
        network.loaded.narrow_frozen()
        if config.gradient_checkpointing:
            # The model's own switch works only in training mode, which would turn dropout on too.
            for block in _parts.blocks(network.model):
                block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
        network.place(widen=True)
        self._replicated: DistributedDataParallel | None = None

        self.parameters = [parameter for parameter in network.model.parameters() if parameter.requires_grad]
        logging.getLogger("callboard.hf").info(
            "%s has %d parameters, and trains %d", config.model, *callboard.torch.parameter_counts(network.model)
        )

    def plan(self, examples: Sequence[Example], args: Batching, owners: Sequence[int] | None = None) -> list[Update]:
        """Returns an update for each mini-batch. Where a row has several examples, owners has each one's row."""
        self.network.need("weights", "optimizer")
        return plan(examples, args, self.network.packs, owners)

    def learn(self, updates: Sequence[Update], objective: Objective) -> None:
        with self._scheduled():
            for update in updates:
                shares = [self._accumulate(objective, update, i) for i in range(len(update.passes))]
                callboard.metrics().mean("grad_norm", self._update())
                # Every replica reports the whole update's values, so their mean is the same for any split.
                for name, value in _summed(shares).items():
                    # A row that was skipped has a loss of 0, but nothing else of it is known.
                    tokens = update.loss_tokens if name == "loss" else update.computed_tokens
                    callboard.metrics().mean(name, value * update.loss_tokens / tokens, tokens)

    @contextlib.contextmanager
    def _scheduled(self) -> Iterator[None]:
        """Outside of this the optimizer has its full rates, which a subclass may change."""
        call, groups = callboard.current(), self.optimizer.param_groups
        factor, rates = self._config._rate_factor(call.step, call.total_steps), [group["lr"] for group in groups]
        callboard.metrics().last("learning_rate", rates[0] * factor)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate * factor
        try:
            yield
        finally:
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate

    def _accumulate(self, objective: Objective, update: Update, index: int) -> dict[str, torch.Tensor]:
        """Adds a pass's share to the gradients, and returns its share of the statistics."""
        root = self._root()
        defer = isinstance(root, DistributedDataParallel) and index < len(update.passes) - 1
        rows = [row for example in update.passes[index][0] for row in example.rows]
        otherwise = "" if self._config.gradient_checkpointing else ", or set config.gradient_checkpointing"
        with (
            root.no_sync() if defer else contextlib.nullcontext(),
            self.network.making_pass(rows, "args.micro_batch_tokens", otherwise),
        ):
            result = objective(Share(root, *update.passes[index], update))
            # DDP and FSDP average the ranks' gradients, and these are shares of a sum.
            (result["loss"] * self._process.world_size).backward()
        return {name: value.detach() for name, value in result.items()}

    def _root(self) -> torch.nn.Module:
        if self.network.sharded or self._process.world_size == 1:
            return self.network.root
        if self._replicated is None:
            # Looking for unused parameters also stops DDP from regrouping its buckets after the first
            # update, which would make a restarted group add gradients in another order.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            self._replicated = DistributedDataParallel(
                self.network.root,
                init_sync=False,
                broadcast_buffers=False,
                find_unused_parameters=True,
                gradient_as_bucket_view=True,
            )
        return self._replicated

    def _update(self) -> float:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm, limit = callboard.torch.l2_norm(gradients), self._config.max_grad_norm
        if not math.isfinite(norm):
            raise FloatingPointError(
                f"the gradient's norm is {norm}; look for a NaN among the rewards, or lower learning_rate"
            )
        if self._config.report_norms:
            self._report_norms()
        if 0 < limit < norm:
            for gradient in gradients:
                gradient.mul_(limit / norm)
        self.optimizer.step()
        self.network.model.zero_grad()
        return norm

    def _report_norms(self) -> None:
        """Every rank has the whole norms, so they merge as means and nothing counts twice."""
        trained = [(name, weight) for name, weight in self.network.model.named_parameters() if weight.requires_grad]
        weights, metrics = callboard.torch.norms_by_group(trained), callboard.metrics()
        metrics.mean("weight_norm", math.hypot(*weights.values()))
        for layer, norm in callboard.torch.norms_by_group((name, weight.grad) for name, weight in trained).items():
            metrics.mean(f"grad_norm/{layer}", norm)
            metrics.mean(f"weight_norm/{layer}", weights[layer])

    def offload(self, parts: list[str]) -> None:
        if "weights" in parts:
            self._replicated = None  # its buckets are as large as the model
        if "optimizer" in parts:
            self._move_moments("cpu")
        self.network.offload(parts)

    def onload(self, parts: list[str]) -> None:
        if "optimizer" in parts:
            self._move_moments(self.network.device)
        self.network.onload(parts)

    def _move_moments(self, device: torch.device | str) -> None:
        for state in self.optimizer.state.values():
            state.update({key: each.to(device) for key, each in state.items() if getattr(each, "ndim", 0)})


def frozen_copy(config: TrainingConfig, auto_class: str) -> Network:
    """Returns a model that rounds as a learner's does before its first update, in no more memory than that takes."""
    network = Network(config, auto_class, trains=True)
    # Autocast narrows the weights of linear layers alone, and FSDP all.
    wide = {each.weight for each in network.model.modules() if isinstance(each, torch.nn.Embedding)}
    linear = {each.weight for each in network.model.modules() if isinstance(each, torch.nn.Linear)} - wide
    for parameter in network.model.parameters() if network.sharded else linear:
        parameter.requires_grad_(False)
    network.loaded.narrow_frozen()
    network.place(widen=True)
    network.model.requires_grad_(False)
    return network


def adamw(parameters: list[torch.nn.Parameter], config: TrainingConfig) -> torch.optim.Optimizer:
    settings = config.learning_rate, config.betas, config.epsilon, config.weight_decay
    optimizer = torch.optim.AdamW(parameters, *settings, fused=True)
    # It would make its state at the first update. A model that does not fit should say so before that.
    for parameter in parameters:
        state = {moment: torch.zeros_like(parameter) for moment in _MOMENTS}
        optimizer.state[parameter] = state | {"step": torch.zeros((), device=parameter.device)}
    return optimizer


def _summed(shares: list[dict[str, torch.Tensor]]) -> dict[str, float]:
    """Adds all ranks' statistics up by name, since a user's loss need not give the same ones in each pass."""
    names = [name for share in shares for name in share]
    values = torch.stack([value.float() for share in shares for value in share.values()]).tolist()
    sums: dict[str, float] = collections.defaultdict(float)
    for part in all_gather(json.dumps(list(zip(names, values, strict=True))).encode()):
        for name, value in json.loads(part):
            sums[name] += value
    return sums
