"""Extends rows token by token. Each draws from its own random stream, so its neighbours do not change its sample."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np
import torch
import transformers

import callboard
import callboard.torch

from ..._errors import if_out_of_memory
from ..._methods import stop_if_cancelled
from .._settings import SamplingArgs
from . import _parts
from ._cache import Part, from_rows, regroup
from ._choosing import choose
from ._keeping import Kept, Past, shared_length
from ._network import Network
from ._passes import like_lengths

# The host sees the new tokens only this often, since each look waits for the GPU.
_ROUND_TOKENS = 4
# A pass of its own costs about as much as this many tokens.
_PASS_TOKENS = 64


@dataclasses.dataclass(eq=False)
class Draft:
    """A row that is being sampled."""

    row: int
    context: Any
    draws: Any
    """A random number for each token that it may get."""
    tokens: list[int] = dataclasses.field(default_factory=list)
    log_probs: list[float] = dataclasses.field(default_factory=list)
    ended: bool = False
    reused: int = 0
    """How many tokens of its context were computed for another row."""

    @property
    def longest(self) -> int:
        return len(self.context) + len(self.draws)

    @property
    def tokens_left(self) -> int:
        return 0 if self.ended else len(self.draws) - len(self.tokens)

    @property
    def cached(self) -> int:
        """Its newest token has not been through the model."""
        return len(self.context) + len(self.tokens) - 1


_Rows: TypeAlias = tuple[Any, list[tuple[int, Draft]]]
"""A cache, and drafts with their places in it."""


@dataclasses.dataclass
class Decoder:
    network: Network
    args: SamplingArgs
    size: int
    """Ids from this one on are never chosen."""
    find_end: Callable[[Draft, int], int | None]
    """Returns the length at which a draft has ended, if that is above the given one."""
    heed: Callable[[], None] = stop_if_cancelled
    kept: Kept | None = None
    """Where rows leave their keys and values, and find others'."""

    def __post_init__(self) -> None:
        self._waiting: list[list[Draft]] = []
        self._batch: list[Draft] = []
        self._cache: Any = None

    def finish(self, drafts: Sequence[Draft]) -> None:
        if _parts.regroups_cache(self.network.model):
            self.add(drafts)
            while any(draft.tokens_left for draft in drafts):
                self.make_round()
            return
        padded = _parts.takes_left_padding(self.network.model)
        most = int(self.network.model.config.model_type == "rwkv")  # transformers lets its rows' states mix
        for count in sorted({len(draft.draws) for draft in drafts}):
            alike = [draft for draft in drafts if len(draft.draws) == count]
            with self._computing(alike):
                for batch in like_lengths([it.longest for it in alike], self.args.micro_batch_tokens, most, padded):
                    self._generate([alike[i] for i in batch])

    def add(self, drafts: Sequence[Draft]) -> None:
        """Has rows wait for room in the batch. The longest go first, and so do episodes that have begun."""
        groups: dict[bytes, list[Draft]] = {}
        for draft in itertools.chain(*self._waiting, drafts):
            if draft.tokens_left:
                groups.setdefault(draft.context.tobytes(), []).append(draft)
        self._waiting = sorted(groups.values(), key=lambda group: -len(group[0].context))

    def make_round(self) -> None:
        """Rows that have ended leave the batch, waiting ones take their room, and all get a few tokens."""
        running = [draft for draft in self._batch if draft.tokens_left]
        admitted = self._admit(running)
        with self._computing([*running, *itertools.chain(*admitted)]), torch.inference_mode():
            sources = [(self._cache, list(enumerate(self._batch))), *self._begin_all(admitted)]
            going = [(it, [(at, draft) for at, draft in rows if draft.tokens_left]) for it, rows in sources]
            before, self._batch = self._batch, [draft for _, rows in going for _, draft in rows]
            if not self._batch:
                self._cache = None
                return
            if self._batch != before:
                parts = [Part(it, self._tensor([at for at, _ in rows])) for it, rows in going if rows]
                self._cache = regroup(parts, max(draft.cached for draft in self._batch))
            self._advance(self._batch, self._cache)

    def _computing(self, drafts: Sequence[Draft]) -> AbstractContextManager[None]:
        def explain() -> str:
            width = max(draft.longest for draft in drafts)
            rows = min(len(drafts), max((self.args.micro_batch_tokens or 1 << 62) // width, 1))
            if rows == 1:
                return f"in a pass of one row of up to {width} tokens; lower max_new_tokens, or shorten prompts"
            return f"in a pass of up to {rows * width} tokens; lower args.micro_batch_tokens to less than that"

        self.network.need("weights")
        if self._cache is None:
            self.network.tile()
        return if_out_of_memory(explain)

    def _admit(self, running: list[Draft]) -> list[list[Draft]]:
        """Takes whole groups while they fit the budget, or into an empty batch as much of one as does."""
        admitted: list[list[Draft]] = []
        count, longest = len(running), max((draft.longest for draft in running), default=0)
        while self._waiting:
            group = self._waiting[0]
            longest = max(longest, *(draft.longest for draft in group))
            room = (self.args.micro_batch_tokens or 1 << 62) // longest - count
            if count and room < len(group):
                break
            admitted.append(group[: max(room, 1)])
            count += len(admitted[-1])
            del group[: len(admitted[-1])]
            if not group:
                del self._waiting[0]
        return admitted

    def _begin_all(self, groups: list[list[Draft]]) -> Iterator[_Rows]:
        if self.kept and len(groups) > 1:
            first, known = groups[-1][0].context, self.kept.find(groups[-1][0].context).length
            if sum(max(shared_length(first, group[0].context) - known, 0) for group in groups[:-1]) > _PASS_TOKENS:
                yield from self._begin_all([groups.pop()])  # the others then find what they share with it
        pasts = [self.kept.find(group[0].context) if self.kept else Past([], 0) for group in groups]
        for alike in like_lengths([len(it[0].context) - past.length for it, past in zip(groups, pasts, strict=True)]):
            yield self._begin([groups[i] for i in alike], [pasts[i] for i in alike])

    def _begin(self, groups: list[list[Draft]], pasts: list[Past]) -> _Rows:
        """Computes each group's context once, and its rows' first tokens."""
        model, contexts = self.network.model, [group[0].context for group in groups]
        padded = callboard.pad(contexts, side="left")
        ids, attended = (each.long() for each in callboard.torch.to(padded, self.network.device))
        # All compute equally many, some again, which leaves no gap between a row's tokens.
        new = max(len(context) - past.length for context, past in zip(contexts, pasts, strict=True))
        reused = [max(len(context) - new, 0) for context in contexts]
        if self.kept:
            cache = from_rows([(past.states, count) for past, count in zip(pasts, reused, strict=True)], new)
        else:
            cache = transformers.DynamicCache(config=model.config)
        positions = (attended.cumsum(1) - 1).clamp(min=0)
        last = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
        logits = self._next_logits(ids[:, -new:], attended, positions[:, -new:], cache, **last)
        rows = [(at, draft) for at, group in enumerate(groups) for draft in group]
        drafts = [draft for _, draft in rows]
        self._record(drafts, [self._choose(logits[self._tensor([at for at, _ in rows])], self._draws(drafts, 1))])
        for at, draft in rows:
            draft.reused = reused[at] if draft is groups[at][0] else len(draft.context)
        for at, context in enumerate(contexts):
            if self.kept:  # at once, for the rest of its group, which may be just behind
                self.kept.add(context, cache, at, ids.shape[1] - len(context))
        return cache, rows

    def _advance(self, batch: list[Draft], cache: Any) -> None:
        steps = min(_ROUND_TOKENS, *(draft.tokens_left for draft in batch))
        width = max(draft.cached for draft in batch)
        tokens = self._tensor([[draft.tokens[-1]] for draft in batch])
        positions, draws = self._tensor([[draft.cached] for draft in batch]), self._draws(batch, steps)
        attended = (torch.arange(width + steps, device=tokens.device) >= width - positions).long()
        choices = []
        for step in range(steps):
            logits = self._next_logits(tokens, attended[:, : width + step + 1], positions + step, cache)
            choices.append(self._choose(logits, draws[:, step, None]))
            tokens = choices[-1][0]
        starts = [width - draft.cached for draft in batch]
        self._record(batch, choices)
        for at, draft in enumerate(batch):
            if self.kept and not draft.tokens_left:
                self.kept.add(np.append(draft.context, draft.tokens[:-1]), cache, at, starts[at])

    def _next_logits(self, ids: Any, attended: Any, positions: Any, cache: Any, **options: Any) -> torch.Tensor:
        inputs = {"input_ids": ids, "attention_mask": attended, "position_ids": positions, self._cache_argument: cache}
        return self.network.model(**inputs, use_cache=True, **options).logits[:, -1]

    @functools.cached_property
    def _cache_argument(self) -> str:
        return _parts.cache_argument(self.network.model)

    @torch.no_grad()
    def _generate(self, batch: list[Draft]) -> None:
        """Leaves the loop to transformers, for a family whose state only that knows how to keep."""
        model, draws = self.network.model, self._draws(batch, len(batch[0].draws))
        choices: list[tuple[torch.Tensor, torch.Tensor]] = []

        def force(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            choices.append(self._choose(scores, draws[:, len(choices), None]))
            return torch.zeros_like(scores).scatter_(1, choices[-1][0], 1)

        padded = callboard.pad([draft.context for draft in batch], model.generation_config.pad_token_id, side="left")
        ids, attended = callboard.torch.to(padded, self.network.device)
        if model.config.model_type == "recurrent_gemma":  # or a prompt of one token would go on from the last batch
            model(input_ids=ids[:, :1].long(), use_cache=False)
        model.generate(
            input_ids=ids.long(),
            attention_mask=attended.long(),
            max_new_tokens=draws.shape[1],
            logits_processor=transformers.LogitsProcessorList([force]),
        )
        self._record(batch, choices)

    def _choose(self, logits: torch.Tensor, draws: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        self.heed()
        return choose(logits[:, : self.size], draws, self.args)

    def _record(self, drafts: list[Draft], choices: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        all_tokens, all_log_probs = (torch.cat(each, 1).tolist() for each in zip(*choices, strict=True))
        for draft, tokens, log_probs in zip(drafts, all_tokens, all_log_probs, strict=True):
            known = len(draft.tokens)
            draft.tokens += tokens
            draft.log_probs += log_probs
            if end := self.find_end(draft, known):
                del draft.tokens[end:], draft.log_probs[end:]
                draft.ended = True
            if not np.isfinite(draft.log_probs[known:]).all():
                raise FloatingPointError("the model's output is not finite; its weights may have diverged")

    def _draws(self, drafts: list[Draft], count: int) -> torch.Tensor:
        return self._tensor(np.stack([draft.draws[len(draft.tokens) :][:count] for draft in drafts]))

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self.network.device)
