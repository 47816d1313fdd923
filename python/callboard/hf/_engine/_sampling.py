"""Responds with a model of this process's own."""

import functools
from typing import Any

import numpy as np
import torch
import transformers

import callboard

from .._settings import SamplingArgs
from ._decoding import Decoder, Draft
from ._network import Network
from ._responses import Responder


class Sampler(Responder):
    def __init__(self, network: Network) -> None:
        ends = network.text.ends
        super().__init__(network.text, ends, network.distribution().size, network.max_tokens)
        self.network, self.sampler = network, "" if network.dtype == torch.float32 else "bfloat16"
        # A model's own penalties and cut-offs would sample from another distribution than the one that is trained.
        network.model.generation_config = transformers.GenerationConfig(
            eos_token_id=ends or None, pad_token_id=(ends or [0])[0], use_cache=True
        )

    def begin(self, args: SamplingArgs) -> None:
        self.network.distribution(args.temperature)  # refuses earlier turns that were sampled otherwise
        super().begin(args)

    def extend(self, contexts: dict[int, Any], args: SamplingArgs) -> dict[int, tuple[Any, Any]]:
        drafts = [Draft(row, it, callboard.row_rng(row).random(args.max_new_tokens)) for row, it in contexts.items()]
        Decoder(self.network, args, self.size, functools.partial(self.end_of, args)).finish(drafts)
        return {it.row: (np.array(it.tokens, np.int32), np.array(it.log_probs, np.float32)) for it in drafts}

    def end_of(self, args: SamplingArgs, draft: Draft, known: int) -> int | None:
        return self.find_end(args, draft.tokens, known)
