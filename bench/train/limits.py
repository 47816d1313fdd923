"""The least that a job can cost: its necessary arithmetic and memory traffic, at the machine's measured rates."""

import dataclasses
import timeit
from typing import Any

import torch
import transformers
from jobs import GROUP, LORA, REPLIES, Job, chat_length

_FLOAT_BYTES = 4
# AdamW reads a weight, its gradient and two moments, and writes all but the gradient.
_ADAM_ACCESSES = 7


@dataclasses.dataclass
class Machine:
    flops: float
    bytes_per_second: float

    @classmethod
    def measure(cls) -> "Machine":
        """Takes the faster of torch's two libraries for a large product in float32, and sums 512 MiB."""
        square, long = torch.randn(2048, 2048), torch.ones(128 << 20)
        products: list[Any] = [lambda: square @ square]
        if torch.backends.mkldnn.is_available():
            products.append(lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], ""))
        fastest = min(min(timeit.repeat(product, number=1, repeat=8)) for product in products)
        return cls(2 * len(square) ** 3 / fastest, long.nbytes / min(timeit.repeat(long.sum, number=1, repeat=8)))


class Limits:
    def __init__(self, model: str, tokenizer: Any) -> None:
        config = transformers.AutoConfig.from_pretrained(model)
        with torch.device("meta"):
            network = transformers.AutoModelForCausalLM.from_config(config)
        output = network.get_output_embeddings()
        kinds = torch.nn.Linear | transformers.pytorch_utils.Conv1D
        matrices = [each.weight for each in network.modules() if isinstance(each, kinds) and each is not output]
        self._tokenizer, self._all = tokenizer, network.num_parameters()
        self._body, self._head = sum(each.numel() for each in matrices), output.weight.numel()
        self._adapter = sum(LORA["rank"] * sum(each.shape) for each in matrices)
        self._per_key = config.num_hidden_layers * 2 * config.hidden_size
        """The multiplications of one token with one that it attends to."""
        heads = config.num_attention_heads
        self._cached = self._per_key * getattr(config, "num_key_value_heads", heads) // heads

    def gigabytes(self) -> float:
        """Weights, gradients and two moments."""
        return 4 * _FLOAT_BYTES * self._all / 1e9

    def seconds(self, job: Job, machine: Machine) -> float:
        """Of a step that is timed. Each prompt is computed once for sampling and once for training."""
        records = job.records[job.per_step :]
        costs = [
            self._step(job, records[at : at + job.per_step], machine) for at in range(0, len(records), job.per_step)
        ]
        return sum(costs) / len(costs)

    def _step(self, job: Job, records: list[dict[str, Any]], machine: Machine) -> float:
        prompts = [
            chat_length(self._tokenizer, it["prompt"]) if job.scripts else len(self._tokenizer.encode(it["prompt"]))
            for it in records
        ]
        reading = sum(self._forward(0, prompt) for prompt in prompts)
        update = _ADAM_ACCESSES * _FLOAT_BYTES * (self._adapter if job.lora else self._all) / machine.bytes_per_second
        if not job.lengths:
            for prompt, record in zip(prompts, records, strict=True):
                for length in (len(self._tokenizer.encode(record[side])) for side in REPLIES[job.kind]):
                    # A reward model reads the end token. A language model predicts it.
                    scored = job.kind == "reward_model"
                    reading += self._forward(prompt, length + scored) + (0 if scored else 2 * self._head * (length + 1))
            # A backward pass costs two forward ones, and DPO's reference another.
            return (4 if job.kind == "dpo" else 3) * reading / machine.flops + update

        rows = [(prompts[row // GROUP], length) for row, length in enumerate(job.lengths)]
        written = [sum(len(self._tokenizer.encode(it)) + 1 for it in script) for script in job.scripts] or job.lengths
        # A tool's results are read, and not sampled.
        results = sum(self._forward(prompt, length - own) for (prompt, length), own in zip(rows, written, strict=True))
        sampling = (reading + results) / machine.flops
        for token in range(1, max(written)):
            going = [row for row, length in enumerate(written) if length > token]
            keys = sum(prompts[group] for group in {row // GROUP for row in going}) + len(going) * token
            flops = sum(self._forward(rows[row][0] + token, 1) + 2 * self._head for row in going)
            traffic = _FLOAT_BYTES * (self._body + self._head + keys * self._cached)
            sampling += max(flops / machine.flops, traffic / machine.bytes_per_second)
        scoring = (
            reading + sum(self._forward(prompt, length - 1) for prompt, length in rows) + 2 * self._head * sum(written)
        )
        # A backward pass costs two forward ones. Under LoRA it costs one, and the reference another.
        return sampling + 3 * scoring / machine.flops + update

    def _forward(self, before: int, tokens: int) -> float:
        return 2 * tokens * (self._body + self._per_key * (before + (tokens + 1) / 2))
