"""Updates of a model whose ranks each see part of a mini-batch."""

import contextlib
import dataclasses
import functools
import logging
import math
import warnings
from typing import Any, NamedTuple

import torch
import transformers
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import callboard
import callboard.torch

from ._base import Tokens, TokenValues
from ._network import Network
from ._scoring import check_rows, forward
from ._trainer import LoRA, TrainArgs, Trainer

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Experience(NamedTuple):
    prompts: Tokens
    responses: Tokens
    log_probs: TokenValues
    advantages: list[float]
    ref_log_probs: TokenValues | None

    def take(self, rows: list[int]) -> "Experience":
        columns: list[Any] = [None if column is None else [column[row] for row in rows] for column in self]
        return Experience(*columns)


class Learner:
    def __init__(self, config: Trainer) -> None:
        self._config, self._process = config, callboard.process()
        # Loading the weights as they are stored, and widening them a layer at a time, spares the host's memory.
        self.network = network = Network(config, transformers.AutoModelForCausalLM, stored_dtype="auto")
        if config.lora:
            _add_lora(network.model, config.lora)
        if config.gradient_checkpointing:
            # The model's own switch works only in training mode, which would turn dropout on too.
            for block in network.blocks():
                block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
        if config.strategy == "fsdp" and self._process.world_size > 1:
            network.shard(torch.float32)
        else:
            network.place(torch.float32)
        self._replicated: DistributedDataParallel | None = None

        self._parameters = [parameter for parameter in network.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self._parameters, config.learning_rate, config.betas, config.epsilon, config.weight_decay, fused=True
        )
        # AdamW would make its state at the first update, and a checkpoint must be able to fill it before that.
        for parameter in self._parameters:
            state = {moment: torch.zeros_like(parameter) for moment in _MOMENTS}
            self.optimizer.state[parameter] = state | {"step": torch.zeros((), device=network.device)}
        logging.getLogger("callboard.hf").info(
            "%s has %d parameters, and trains %d", config.model, *callboard.torch.parameter_counts(network.model)
        )

    def train(self, experience: Experience, args: TrainArgs) -> None:
        self.network.need("weights", "optimizer")
        lengths = check_rows(self.network, experience.prompts, experience.responses)
        response_lengths = [len(response) for response in experience.responses]
        for name, column in (("log_probs", experience.log_probs), ("ref_log_probs", experience.ref_log_probs)):
            if column is not None and [len(row) for row in column] != response_lengths:
                raise callboard.InvalidError(f"{name} must have one value for each of a row's response_tokens")
        if experience.ref_log_probs is None:
            args = dataclasses.replace(args, kl_weight=0)

        rate = self._config.learning_rate * min(max(callboard.current().step, 1) / max(self._config.warmup_steps, 1), 1)
        self.optimizer.param_groups[0]["lr"] = rate
        metrics = callboard.metrics()
        metrics.last("learning_rate", rate)
        for batch in callboard.mini_batches(
            lengths,
            response_lengths,
            epochs=args.epochs,
            mini_batch_rows=args.mini_batch_rows,
            micro_batch_rows=args.micro_batch_rows,
            micro_batch_tokens=args.micro_batch_tokens,
        ):
            shares = [self._accumulate(experience, args, batch, micro) for micro in batch.micro]
            metrics.mean("grad_norm", self._update())
            # Every replica reports the whole update's values, so their mean is the same for any split.
            totals = callboard.all_reduce(torch.stack(shares).sum(0).double().cpu().numpy())
            for name, value in zip(callboard.torch.PolicyResult._fields, totals, strict=True):
                if name != "kl" or experience.ref_log_probs is not None:
                    metrics.mean(name, value, batch.loss_tokens)

    def _accumulate(
        self, experience: Experience, args: TrainArgs, batch: callboard.MiniBatch, micro: callboard.MicroBatch
    ) -> torch.Tensor:
        """Adds a micro-batch's share to the gradients, and returns its share of the statistics."""
        # The ranks of a replica were all given these rows, so each takes some.
        rows = [] if micro.filler else micro.rows[self._process.rank_in_replica :: self._process.ranks_per_replica]
        ours = experience.take(rows or micro.rows[:1])
        device, model = self.network.device, self._model()
        old, mask = callboard.torch.to(callboard.pad(ours.log_probs), device)
        reference = callboard.torch.to(callboard.pad(ours.ref_log_probs)[0], device) if ours.ref_log_probs else None
        advantages = torch.tensor(ours.advantages, device=device)[:, None]

        defer = isinstance(model, DistributedDataParallel) and micro is not batch.micro[-1]
        with model.no_sync() if defer else contextlib.nullcontext():
            log_probs = forward(self.network, model, ours.prompts, ours.responses, args.temperature)
            result = callboard.torch.policy_loss(
                args,
                log_probs,
                old,
                advantages,
                mask & bool(rows),
                reference,
                total_rows=batch.rows,
                total_tokens=batch.loss_tokens,
            )
            # DDP and FSDP average the ranks' gradients, and these are shares of a sum.
            (result.loss * self._process.world_size).backward()
        return torch.stack(result).detach()

    def _model(self) -> torch.nn.Module:
        if self.network.sharded or self._process.world_size == 1:
            return self.network.model
        if self._replicated is None:
            # Looking for unused parameters also stops DDP from regrouping its buckets after the first
            # update, which would make a restarted group add gradients in another order.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            self._replicated = DistributedDataParallel(
                self.network.model,
                init_sync=False,
                broadcast_buffers=False,
                find_unused_parameters=True,
                gradient_as_bucket_view=True,
            )
        return self._replicated

    def _update(self) -> float:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm, limit = callboard.torch.l2_norm(gradients), self._config.max_grad_norm
        if not math.isfinite(norm):
            raise FloatingPointError(
                f"the gradient's norm is {norm}; look for a NaN among the rewards, or lower learning_rate"
            )
        if 0 < limit < norm:
            for gradient in gradients:
                gradient.mul_(limit / norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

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
            state.update({moment: state[moment].to(device) for moment in _MOMENTS})


def _add_lora(model: torch.nn.Module, lora: LoRA) -> None:
    import peft

    settings = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.target_modules)
    try:
        with callboard.seeded(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects it by itself
            peft.inject_adapter_in_model(settings, model)
    except ValueError as error:
        raise callboard.InvalidError(f"lora.target_modules: {error}") from error
    model.eval()
    for name, module in model.named_modules():
        if isinstance(module, peft.tuners.lora.LoraLayer) and not isinstance(module, peft.tuners.lora.Linear):
            raise callboard.InvalidError(f"lora.target_modules takes in {name}; only linear layers can be adapted")
        if (
            isinstance(module, peft.tuners.lora.Linear)
            and module.get_base_layer().weight is model.get_input_embeddings().weight
        ):
            raise callboard.InvalidError(
                f"lora.target_modules takes in {name}, which is tied to the embeddings; leave it out"
            )
