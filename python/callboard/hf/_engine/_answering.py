"""Samples for agents' requests as they come, in passes that they share."""

import asyncio
import contextvars
from typing import Any, NamedTuple

import numpy as np

import callboard

from .._settings import SamplingArgs
from . import _parts, _requests
from ._decoding import Decoder, Draft
from ._keeping import Kept
from ._responses import NO_TOKENS, NO_VALUES
from ._sampling import Sampler

# Between passes it takes requests until none has come for this long, or for at most so many of these pauses.
_PAUSE_SECONDS, _PAUSES = 0.001, 16


class _Request(NamedTuple):
    shared: SamplingArgs
    """What all rows of a pass have in common."""
    own: SamplingArgs
    done: "asyncio.Future[None]"


class Answerer:
    """It lasts for as long as the weights stay as and where they are, since it keeps what it has computed with them."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, model = sampler, sampler.network.model
        # A sum's last bits depend on the rows beside it, and on the pass in which each of its keys was made.
        self._alone = callboard.current_process().deterministic
        self._streams = _parts.regroups_cache(model)
        self._kept = Kept(0) if self._streams and _parts.only_attends(model) and not self._alone else None
        self._requests: dict[Draft, _Request] = {}
        self._queue: list[Draft] = []
        self._task: asyncio.Task[None] | None = None

    async def answer(self, row: int, request: dict[str, Any], earlier: Any, args: SamplingArgs) -> tuple[Any, ...]:
        """Returns the reply, its context, its tokens and their log-probabilities."""
        context, question = _requests.read(self._sampler, request, earlier, args)
        if not question.max_new_tokens:
            return _requests.refuse(self._sampler, context), context, NO_TOKENS, NO_VALUES
        draft = Draft(row, context, callboard.row_rng(row).random(question.max_new_tokens))
        shared = SamplingArgs(
            temperature=args.temperature, top_k=args.top_k, top_p=args.top_p, micro_batch_tokens=args.micro_batch_tokens
        )
        self._requests[draft] = _Request(shared, question.limit(args), asyncio.get_running_loop().create_future())
        self._queue.append(draft)
        if not self._task:
            self._task = contextvars.Context().run(asyncio.create_task, self._work())  # it is no one call's
        try:
            await self._requests[draft].done
        finally:
            del self._requests[draft]
            draft.ended = True
            if not self._requests:
                self._task.cancel()
                self._task = None
        callboard.metrics().sum("context_tokens", len(context))
        callboard.metrics().sum("reused_tokens", draft.reused)
        tokens = np.array(draft.tokens, np.int32)
        return _requests.reply(self._sampler, question, tokens), context, tokens, np.array(draft.log_probs, np.float32)

    async def _work(self) -> None:
        decoder: Decoder | None = None
        taken: list[Draft] = []
        while True:
            await self._listen()
            taken = list(filter(self._pending, taken))
            if not (taken or self._queue):
                continue
            if not (decoder and taken):
                decoder = self._decoder(self._requests[self._queue[0]])
            joining = self._take(decoder.args, taken)
            taken += joining
            failure = None
            try:
                if self._streams:
                    decoder.add(joining)
                    decoder.make_round()
                else:
                    decoder.finish(joining)
            except Exception as error:
                failure, decoder = error, None
            for draft in taken:
                if (failure or not draft.tokens_left) and (request := self._pending(draft)):
                    request.done.set_exception(failure) if failure else request.done.set_result(None)
                    draft.ended = True

    async def _listen(self) -> None:
        """Lets replies out, and requests and cancellations in."""
        for _ in range(_PAUSES):
            before = len(self._queue), len(self._requests)
            await asyncio.sleep(_PAUSE_SECONDS)
            if before == (len(self._queue), len(self._requests)):
                break
        self._queue = list(filter(self._pending, self._queue))

    def _pending(self, draft: Draft) -> _Request | None:
        request = self._requests.get(draft)
        return request if request and not request.done.done() else None

    def _take(self, shared: SamplingArgs, taken: list[Draft]) -> list[Draft]:
        """Requests that are sampled otherwise wait for the batch to end."""
        alike = [draft for draft in self._queue if self._requests[draft].shared == shared]
        joining = alike[: int(not taken)] if self._alone else alike
        gone = set(joining)
        self._queue = [draft for draft in self._queue if draft not in gone]
        return joining

    def _decoder(self, first: _Request) -> Decoder:
        def find_end(draft: Draft, known: int) -> int | None:
            return self._sampler.end_of(self._requests[draft].own, draft, known)

        if self._kept:
            self._kept.limit = first.shared.micro_batch_tokens or SamplingArgs.micro_batch_tokens
        return Decoder(self._sampler.network, first.shared, self._sampler.size, find_end, lambda: None, self._kept)
