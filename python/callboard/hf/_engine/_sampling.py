"""Batched sampling, in which each row draws from its own random stream."""

from typing import Any

import numpy as np
import torch
import transformers

import callboard
import callboard.torch

from ..._methods import stop_if_cancelled
from .._columns import Samples, Texts, Tools
from .._settings import SamplingArgs
from ._network import Distribution, Network

NO_TOKENS, NO_VALUES = np.empty(0, np.int32), np.empty(0, np.float32)


class _Chooser(transformers.LogitsProcessor):
    """Picks each row's next token by that row's random number, and leaves `generate` no other choice."""

    def __init__(self, draws: torch.Tensor, args: SamplingArgs, size: int) -> None:
        self._draws, self._args, self._size = draws, args, size
        self.log_probs: list[torch.Tensor] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        stop_if_cancelled()
        args = self._args
        log_probs = (scores[:, : self._size].float() / (args.temperature or 1)).log_softmax(-1)
        chosen = self._draw(log_probs.exp()) if args.temperature else log_probs.argmax(-1, keepdim=True)
        # Taken before top_k and top_p cut the distribution, so that they are what a trainer computes.
        self.log_probs.append(log_probs.gather(1, chosen))
        return torch.zeros_like(scores).scatter_(1, chosen, 1)

    def _draw(self, probs: torch.Tensor) -> torch.Tensor:
        args, tokens = self._args, None
        if args.top_k or args.top_p < 1:
            probs, tokens = probs.topk(min(args.top_k or probs.shape[1], probs.shape[1]))
        totals = probs.cumsum(-1, dtype=torch.float64)
        mass = totals[:, -1:]
        if args.top_p < 1:
            mass = totals.gather(1, (totals < args.top_p * mass).sum(-1, keepdim=True))
        chosen = (totals <= self._draws[:, len(self.log_probs), None] * mass).sum(-1, keepdim=True)
        return chosen if tokens is None else tokens.gather(1, chosen)


class Sampler:
    def __init__(self, network: Network) -> None:
        self._network, self.text = network, network.text
        ends = network.model.generation_config.eos_token_id
        self.ends = sorted({*(ends if isinstance(ends, list) else [ends]), network.tokenizer.eos_token_id} - {None})
        # A model's own penalties and cut-offs would sample from another distribution than the one that is trained.
        network.model.generation_config = transformers.GenerationConfig(
            eos_token_id=self.ends or None, pad_token_id=(self.ends or [0])[0], use_cache=True
        )

    def begin(self, args: SamplingArgs) -> Distribution:
        """Returns the distribution to sample from, and passes it on with the tokens."""
        temperature, size = distribution = self._network.distribution(args.temperature)
        for column in ("response_tokens", "response", "messages"):
            callboard.set_origin(column, callboard.Origin(temperature, self.text.digest(size), size))
        return distribution

    def sample(self, prompts: Texts, tools: Tools, args: SamplingArgs, distribution: Distribution) -> Samples:
        encoded = self.encode(prompts, tools, args)
        sampled = self.extend({row: it for row, it in enumerate(encoded) if len(it)}, args, distribution)
        answers = [sampled.get(row, (NO_TOKENS, NO_VALUES)) for row in range(len(prompts))]
        responses, log_probs = ([answer[part] for answer in answers] for part in (0, 1))
        return Samples(
            list(map(self.decode, responses)), encoded, responses, log_probs, list(map(self.is_cut, responses))
        )

    def encode(self, prompts: Texts, tools: Tools, args: SamplingArgs) -> list[Any]:
        """Drops the prompts that are too long, and returns no tokens for them."""
        limit = self._network.max_tokens
        if not self.fits(1, args):
            raise callboard.InvalidError(
                f"max_new_tokens is {args.max_new_tokens}, which leaves no room for a prompt in the model's "
                f"limit of {limit}; lower it"
            )
        encoded: list[Any] = []
        for row, prompt in enumerate(prompts):
            if not row or (prompt, tools[row]) != (prompts[row - 1], tools[row - 1]):  # a group's rows are neighbours
                tokens = np.array(self.text.prompt(prompt, tools[row], args), np.int32)
            if self.fits(len(tokens), args):
                encoded.append(tokens)
            else:
                encoded.append(NO_TOKENS)
                callboard.drop(
                    row,
                    f"the prompt {str(prompt)[:60]!r} has {len(tokens)} tokens, which with max_new_tokens "
                    f"{args.max_new_tokens} is over the model's limit of {limit}; shorten such prompts, "
                    "lower max_new_tokens, or choose a model with a longer context",
                )
        return encoded

    def extend(
        self, contexts: dict[int, Any], args: SamplingArgs, distribution: Distribution
    ) -> dict[int, tuple[Any, Any]]:
        """Returns new tokens and their log-probabilities. Both are keyed by position in the call's input."""
        positions = list(contexts)
        sampled: dict[int, tuple[Any, Any]] = {}
        lengths = [len(tokens) + args.max_new_tokens for tokens in contexts.values()]
        for group in self._network.passes(lengths, args.micro_batch_tokens):
            rows = [positions[i] for i in group]
            made = self._generate(rows, [contexts[row] for row in rows], args, distribution.size)
            sampled.update(zip(rows, made, strict=True))
        return sampled

    def fits(self, length: int, args: SamplingArgs) -> bool:
        return not self._network.max_tokens or length + args.max_new_tokens <= self._network.max_tokens

    def decode(self, tokens: Any) -> str:
        return self.text.written(tokens.tolist(), self.ends)

    def is_cut(self, tokens: Any) -> bool:
        return len(tokens) == 0 or tokens[-1] not in self.ends

    def _generate(self, rows: list[int], prompts: list[Any], args: SamplingArgs, size: int) -> list[tuple[Any, Any]]:
        network = self._network
        draws = np.stack([callboard.row_rng(row).random(args.max_new_tokens) for row in rows])
        padded = callboard.pad(prompts, network.model.generation_config.pad_token_id, side="left")
        draws, (ids, attended) = callboard.torch.to((draws, padded), network.device)
        chooser = _Chooser(draws, args, size)
        sequences = network.model.generate(
            input_ids=ids.long(),
            attention_mask=attended.long(),
            max_new_tokens=args.max_new_tokens,
            logits_processor=transformers.LogitsProcessorList([chooser]),
        )
        samples = []
        all_tokens, all_log_probs = (
            sequences[:, ids.shape[1] :].cpu().numpy(),
            torch.cat(chooser.log_probs, 1).cpu().numpy(),
        )
        for tokens, log_probs in zip(all_tokens, all_log_probs, strict=True):
            ends = np.flatnonzero(np.isin(tokens, self.ends))
            length = ends[0] + 1 if len(ends) else len(tokens)
            if not np.isfinite(log_probs[:length]).all():
                raise FloatingPointError("the model's output is not finite; its weights may have diverged")
            samples.append((tokens[:length], log_probs[:length]))
        return samples
