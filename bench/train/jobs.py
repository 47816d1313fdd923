"""The work that both trainers are given."""

import dataclasses
import importlib.metadata
import json
import math
import random
import statistics
import zlib
from pathlib import Path
from typing import Any, Literal

from scripts import multiply

ROOT = Path(__file__).parents[2]
GROUP = 8
LORA = {"rank": 16, "alpha": 32}
KL_WEIGHT = 0.04
LEARNING_RATE = 1e-6
REPLIES = {"reward_model": ("chosen", "rejected"), "sft": ("completion",), "dpo": ("chosen", "rejected")}


@dataclasses.dataclass
class Job:
    kind: Literal["grpo", "reward_model", "sft", "dpo"]
    model: str
    records: list[dict[str, Any]]
    per_step: int
    lengths: list[int] = dataclasses.field(default_factory=list)
    """Of each of a step's responses, in the order of its rows."""
    lora: bool = False
    scripts: list[list[str]] = dataclasses.field(default_factory=list)
    """The replies of each of a step's episodes. Their `lengths` take in the tool's results between them."""

    @property
    def steps(self) -> int:
        return len(self.records) // self.per_step

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def read(cls, file: str) -> "Job":
        return cls(**json.loads(Path(file).read_text()))


def score(response: str) -> float:
    """Costs nothing, and leaves no group with equal rewards."""
    return zlib.crc32(response.encode()) / 2**32


def chat_length(tokenizer: Any, messages: list[dict[str, str]]) -> int:
    options = {"tools": [multiply], "add_generation_prompt": messages[-1]["role"] == "user", "return_dict": False}
    return len(tokenizer.apply_chat_template(messages, chat_template=tool_template().read_text(), **options))


def tool_template() -> Path:
    """Returns Qwen 2.5's, whose calls both systems parse as they come. The model's own has no place for tools."""
    return Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates/qwen2_5.jinja")))


class Maker:
    """Makes jobs out of the word problems in configs/data. `scale` stretches every length."""

    def __init__(self, model: str, tokenizer: Any, steps: int, scale: float) -> None:
        self._model, self._tokenizer, self._steps, self._scale = model, tokenizer, steps, scale
        lines = (ROOT / "configs/data/word-problems.jsonl").read_text().splitlines()
        self._problems, self._random = [json.loads(line) for line in lines], random.Random(0)

    def grpo(self, prompts: int, examples_up_to: int, lengths: list[int], lora: bool = False) -> Job:
        records = [{"prompt": self._prompt(examples_up_to)} for _ in range(prompts * self._steps)]
        return Job("grpo", self._model, records, prompts, [max(round(each * self._scale), 2) for each in lengths], lora)

    def episodes(self, prompts: int) -> Job:
        """Each makes one or two calls and then answers, with 6 to 22 tokens of its own before each of these."""
        records = [
            {"prompt": [{"role": "user", "content": self._prompt(0).replace("Problem:", f"Problem {number}:")}]}
            for number in range(prompts * self._steps)
        ]
        job = Job("grpo", self._model, records, prompts)
        for row in range(prompts * GROUP):
            script, messages = [], list(records[0]["prompt"])
            for turn in range(1 + row % 2, -1, -1):
                a, b = self._random.sample(range(100, 1000), 2)
                call = json.dumps({"name": multiply.__name__, "arguments": {"a": a, "b": b}})
                thought = f"{a}. {self._examples(self._random.randint(2, 18)).strip()}"
                script.append(f"{thought}\n<tool_call>\n{call}\n</tool_call>" if turn else thought)
                messages += [{"role": "assistant", "content": script[-1]}, {"role": "tool", "content": str(a * b)}]
            job.scripts.append(script)
            # The template ends the last turn with a newline, which no model writes.
            job.lengths.append(
                chat_length(self._tokenizer, messages[:-1]) - chat_length(self._tokenizer, messages[:1]) - 1
            )
        return job

    def long_tail(self, rows: int) -> list[int]:
        """Returns lengths from 8 to 256 with a median of 22, evenly spread over their distribution."""
        lengths = [round(8 * 32 ** ((row / (rows - 1)) ** 1.75)) for row in range(rows)]
        return self._random.sample(lengths, rows)

    def replies(self, kind: Literal["reward_model", "sft", "dpo"], per_step: int) -> Job:
        """The replies of each step have log-normal lengths, with a median of 60 tokens."""
        columns, spread = REPLIES[kind], statistics.NormalDist(math.log(60), 0.7)
        count = len(columns) * per_step
        lengths = [round(math.exp(spread.inv_cdf((row + 0.5) / count))) for row in range(count)]
        records = []
        for _ in range(self._steps):
            replies = iter([self._examples(length) for length in self._random.sample(lengths, count)])
            records += [{"prompt": self._prompt(0)} | {it: next(replies) for it in columns} for _ in range(per_step)]
        return Job(kind, self._model, records, per_step)

    def _prompt(self, tokens: int) -> str:
        question = self._random.choice(self._problems)["question"]
        asked = f"\n\nWork through this problem step by step, and end with the number.\n\nProblem: {question}\nAnswer:"
        return self._examples(tokens - len(self._tokenizer.encode(asked))) + asked if tokens else asked.lstrip()

    def _examples(self, tokens: int) -> str:
        wanted = round(tokens * self._scale)
        chosen = self._random.choices(self._problems, k=wanted // 20 + 1)
        text = "".join(f" {each['question']}\n{each['answer']}\n" for each in chosen)
        return self._tokenizer.decode(self._tokenizer.encode(text, add_special_tokens=False, verbose=False)[:wanted])
