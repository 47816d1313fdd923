"""The tokenizer's share of the built-in vLLM and SGLang actors, which run this and ask it in lines of JSON.

So their prompts, turns and responses are made by the code that makes Policy's. It keeps nothing between requests:
`generate` and `turn` are asked once for the contexts to sample from, and again with the samples and what was rendered.
An agent's request is asked about as `question`, and then as `reply`.
"""

import functools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import safetensors
import transformers

import callboard
from callboard import testing

from ..._actor_pb2 import Failure
from ..._columns import to_json
from ..._errors import failure_of
from .._settings import ModelConfig, SamplingArgs
from . import _parts, _requests
from ._folders import find, read_tokenizer
from ._responses import Responder, end_tokens
from ._text import Text
from ._turns import turn

_ARRAYS = {"prompt_tokens": np.int32, "response_tokens": np.int32, "log_probs": np.float32, "loss_mask": bool}


class _UnsampledError(Exception):
    """Carries the contexts."""


class _RenderedOnce(Text):
    """Gives the second request the tokens that the first one made, since a template may print the time."""

    rendered: list[list[int]]
    earlier: Iterator[list[int]] | None

    def prompt(self, *arguments: Any) -> list[int]:
        return self._once(super().prompt, arguments)

    def observation(self, *arguments: Any) -> list[int]:
        return self._once(super().observation, arguments)

    def _once(self, render: Callable[..., list[int]], arguments: tuple[Any, ...]) -> list[int]:
        self.rendered.append(next(self.earlier) if self.earlier else render(*arguments))
        return self.rendered[-1]


class _Remote(Responder):
    sampled: dict[str, Any] | None = None

    def extend(self, contexts: dict[int, Any], args: SamplingArgs) -> dict[int, tuple[Any, Any]]:
        if self.sampled is None:
            raise _UnsampledError(contexts)
        extended = {}
        for row in contexts:
            tokens, log_probs = self.sampled[str(row)]["tokens"], self.sampled[str(row)]["log_probs"]
            end = self.find_end(args, tokens, 0)
            extended[row] = np.array(tokens[:end], np.int32), np.array(log_probs[:end], np.float32)
        return extended


class _Service:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config

    @functools.cached_property
    def _model(self) -> tuple[_RenderedOnce, list[int], int]:
        folders, trusts = find(self._config.model, self._config.revision), self._config.trust_remote_code
        base = folders[-1]
        settings = transformers.AutoConfig.from_pretrained(base.name, revision=base.revision, trust_remote_code=trusts)
        tokenizer, generation = read_tokenizer(folders, settings, self._config), base.json("generation_config.json")
        ends = transformers.GenerationConfig.from_model_config(settings)
        ends.eos_token_id = generation.get("eos_token_id") if generation else ends.eos_token_id
        # An engine samples from all of the model's rows, also those beyond the tokenizer's ids.
        return _RenderedOnce(tokenizer), end_tokens(ends, tokenizer), settings.get_text_config().vocab_size

    def vocabulary(self) -> dict[str, Any]:
        _, ends, size = self._model
        return {"ends": ends, "size": size, "digest": self.digest(size)}

    def digest(self, size: int) -> str:
        return self._model[0].digest(size)

    def sample(
        self, method: str, rows: list[Any], args: Any, max_tokens: int, sampled: Any = None, rendered: Any = None
    ) -> dict[str, Any]:
        text, responder = self._model[0], _Remote(*self._model, max_tokens)
        responder.sampled, text.rendered, text.earlier = sampled, [], None if sampled is None else iter(rendered)
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        columns |= {name: [np.array(row, _ARRAYS[name]) for row in columns[name]] for name in columns.keys() & _ARRAYS}
        run = responder.generate if method == "generate" else functools.partial(turn, responder)
        with testing.context() as call:
            try:
                written = run(**columns, args=SamplingArgs(**args))
            except _UnsampledError as unsampled:
                return {"contexts": unsampled.args[0], "rendered": text.rendered}
            return {"columns": written._asdict(), "dropped": call._dropped, "metrics": testing.metric_values()}

    def question(self, request: dict[str, Any], earlier: Any, args: Any, max_tokens: int) -> dict[str, Any]:
        text, responder = self._model[0], _Remote(*self._model, max_tokens)
        text.rendered, text.earlier = [], None
        context, question = _requests.read(responder, request, np.array(earlier or (), np.int32), SamplingArgs(**args))
        refusal = {} if question.max_new_tokens else {"reply": _requests.refuse(responder, context)}
        return {"context": context, "question": question._asdict()} | refusal

    def reply(self, question: dict[str, Any], tokens: list[int]) -> dict[str, Any]:
        responder, asked = _Remote(*self._model, None), _requests.Question(**question)
        kept = tokens[: responder.find_end(asked.limit(SamplingArgs()), tokens, 0)]
        return {"reply": _requests.reply(responder, asked, np.array(kept, np.int32)), "length": len(kept)}

    def missing(self, given: dict[str, int]) -> list[str]:
        """Returns the tensors that a reload would leave out, of which an engine only warns. It may know other names."""
        base = find(self._config.model, self._config.revision)[-1]
        own: dict[str, int] = {}
        for file in base.weight_files():
            if file.suffix == ".safetensors":
                with safetensors.safe_open(file, "np") as opened:
                    own |= {name: math.prod(opened.get_slice(name).get_shape()) for name in opened.keys()}  # noqa: SIM118
        own = {name: size for name, size in own.items() if not name.endswith(("inv_freq", "attn.bias", "masked_bias"))}
        if base.json("config.json").get("tie_word_embeddings"):
            own.pop("lm_head.weight", None)
        return sorted(own.keys() - given.keys()) if sum(given.values()) < sum(own.values()) else []

    def outline(self, on_gpu: bool) -> dict[str, Any]:
        from ._sizing import Outline

        outline = Outline(self._config, "AutoModelForCausalLM", on_gpu)
        if outline.quantization:
            raise NotImplementedError(f"it is quantized with {outline.quantization}")
        return {
            "weights": outline.parameters * outline.width,
            "cached_per_token": outline.cached_per_token,
            "context": _parts.context_length(outline.model) or 0,
            "heads": outline.heads,
            "latent": hasattr(outline.text, "kv_lora_rank"),
            "architecture": outline.architecture,
        }


def main() -> None:
    # What libraries print must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    service = _Service(ModelConfig(**json.loads(sys.argv[1])))
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            with testing.context():
                answer = to_json({"value": getattr(service, request["ask"])(**request["with"] or {})})
        except Exception as error:
            failure = failure_of(error, Failure.CODE_USER)
            answer = to_json({"error": failure.message, "invalid": isinstance(error, callboard.InvalidError)})
        answers.write(answer + b"\n")
        answers.flush()


if __name__ == "__main__":
    main()
