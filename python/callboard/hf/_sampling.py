"""Batched sampling, in which each row draws from its own random stream."""

from typing import Any

import numpy as np
import torch
import transformers

import callboard
import callboard.torch

from .._methods import stop_if_cancelled
from ._base import as_messages
from ._network import Network
from ._policy import Samples, SamplingArgs


class _Chooser(transformers.LogitsProcessor):
    """Picks each row's next token by that row's random number, and leaves `generate` no other choice."""

    def __init__(self, draws: torch.Tensor, args: SamplingArgs) -> None:
        self._draws, self._args = draws, args
        self.log_probs: list[torch.Tensor] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        stop_if_cancelled()
        args = self._args
        log_probs = (scores.float() / (args.temperature or 1)).log_softmax(-1)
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


def is_plain(prompt: Any, args: SamplingArgs) -> bool:
    """Reports whether the prompt goes without the chat template."""
    return isinstance(prompt, str) and not (args.chat or args.system_prompt)


class Sampler:
    def __init__(self, network: Network) -> None:
        self._network, self.tokenizer = network, network.tokenizer
        ends = network.model.generation_config.eos_token_id
        self.ends = sorted({*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id} - {None})
        # A model's own penalties and cut-offs would sample from another distribution than the one that is trained.
        network.model.generation_config = transformers.GenerationConfig(
            eos_token_id=self.ends or None, pad_token_id=(self.ends or [0])[0], use_cache=True
        )

    def sample(self, prompts: list[Any], args: SamplingArgs) -> Samples:
        encoded = [self.encode(prompt, args) for prompt in prompts]
        sampled = self.extend(dict(enumerate(encoded)), args)
        responses, log_probs = ([sampled[row][part] for row in range(len(prompts))] for part in (0, 1))
        truncated = [tokens[-1] not in self.ends for tokens in responses]
        return Samples(list(map(self.decode, responses)), encoded, responses, log_probs, truncated)

    def extend(self, contexts: dict[int, Any], args: SamplingArgs) -> dict[int, tuple[Any, Any]]:
        """Returns new tokens and their log-probabilities. Both are keyed by position in the call's input."""
        positions = list(contexts)
        sampled: dict[int, tuple[Any, Any]] = {}
        lengths = [len(tokens) + args.max_new_tokens for tokens in contexts.values()]
        for group in self._network.passes(lengths, args.micro_batch_tokens):
            rows = [positions[i] for i in group]
            sampled.update(zip(rows, self._generate(rows, [contexts[row] for row in rows], args), strict=True))
        return sampled

    def fits(self, length: int, args: SamplingArgs) -> bool:
        return not self._network.max_tokens or length + args.max_new_tokens <= self._network.max_tokens

    def decode(self, tokens: Any) -> str:
        return self.tokenizer.decode(tokens.tolist(), skip_special_tokens=True)

    def encode(self, prompt: Any, args: SamplingArgs) -> Any:
        if is_plain(prompt, args):
            start = self.tokenizer.bos_token_id
            tokens = self.tokenizer.encode(prompt) or ([] if start is None else [start])
        else:
            tokens = self.tokenizer.encode(self.apply_template(prompt, args), add_special_tokens=False)
        if not tokens:
            raise callboard.InvalidError("a prompt is empty, and the tokenizer has no token to start from")
        if not self.fits(len(tokens), args):
            raise callboard.InvalidError(
                f"the prompt {prompt!r:.60} has {len(tokens)} tokens, which with max_new_tokens {args.max_new_tokens} "
                f"is over the model's limit of {self._network.max_tokens}; shorten it, or lower max_new_tokens"
            )
        return np.array(tokens, np.int32)

    def apply_template(self, prompt: Any, args: SamplingArgs) -> str:
        messages = as_messages(prompt, "user", "prompt")
        if not self.tokenizer.chat_template:
            raise callboard.InvalidError(
                "the model has no chat template; choose an instruction-tuned one, "
                "or give plain text prompts without chat or system_prompt"
            )
        if args.system_prompt and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": args.system_prompt}, *messages]
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **args.template_args
        )

    def _generate(self, rows: list[int], prompts: list[Any], args: SamplingArgs) -> list[tuple[Any, Any]]:
        network = self._network
        draws = np.stack([callboard.row_rng(row).random(args.max_new_tokens) for row in rows])
        padded = callboard.pad(prompts, network.model.generation_config.pad_token_id, side="left")
        draws, (ids, attended) = callboard.torch.to((draws, padded), network.device)
        chooser = _Chooser(draws, args)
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
