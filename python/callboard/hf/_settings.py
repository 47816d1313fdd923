"""The actors' config and their methods' args."""

import dataclasses
import math
import re
from typing import Any, Literal

from .. import _settings
from .._annotations import signature_of
from .._chat import Message, as_messages, as_tools
from .._context import Process
from .._errors import InvalidError
from .._loss_function import find_loss
from .._objective import PolicyLoss, PreferenceLoss, ValueLoss, at_least

# Other large values have a use: they make AdamW's step follow the gradient's size.
_TRL_EPSILON = 0.2


@dataclasses.dataclass
class ModelConfig:
    model: str
    """A name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    trust_remote_code: bool = False
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """What it computes in: by default bfloat16 on a GPU and float32 on a CPU."""
    attention: str | None = None
    """An attn_implementation, such as flash_attention_2."""
    chat_template: str | None = None
    """A Jinja file that takes the place of the tokenizer's template, also in the model that is saved."""

    def __post_init__(self) -> None:
        pass

    def _dtype_on(self, gpu: bool) -> str:
        return self.dtype.replace("auto", "bfloat16" if gpu else "float32")

    def _shards(self, process: Process) -> int:
        """Returns over how many ranks each parameter is spread. They are neighbours in the group."""
        return 1


@dataclasses.dataclass
class ShardingConfig(ModelConfig):
    strategy: Literal["ddp", "fsdp", "hsdp"] = "ddp"
    """With ddp each rank has the whole model. fsdp shards it over the group, and hsdp over each replica's ranks."""

    def _shards(self, process: Process) -> int:
        if self.strategy == "hsdp" and process.ranks_per_replica == 1 < process.world_size:
            raise InvalidError(
                "strategy hsdp shards over the ranks of a replica, and this model's have one; "
                "set ranks to the GPUs of a node and replicas to the nodes, or choose fsdp"
            )
        return {"ddp": 1, "fsdp": process.world_size, "hsdp": process.ranks_per_replica}[self.strategy]


@dataclasses.dataclass
class ClassifierConfig(ModelConfig):
    with_prompt: bool = True
    chat: bool = False
    """Treats a plain prompt as a user's message. Messages always get the chat template."""
    micro_batch_tokens: int = 8192

    def __post_init__(self) -> None:
        at_least(0, self, "micro_batch_tokens")


@dataclasses.dataclass
class LoRA:
    rank: int = 16
    alpha: float = 32
    target_modules: str | list[str] = "all-linear"

    def __post_init__(self) -> None:
        at_least(1, self, "rank")
        try:
            re.compile(self.target_modules if isinstance(self.target_modules, str) else "")
        except re.error as error:
            raise ValueError(f"target_modules is not a regular expression: {error}; or give a list of names") from None


@dataclasses.dataclass
class TrainingConfig(ShardingConfig):
    learning_rate: float = 1e-6
    warmup_steps: int = 0
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    """0 is no clipping."""
    report_norms: bool = False
    """Adds the norms of the weights that train, and of each layer's weights and gradients, to the metrics."""
    gradient_checkpointing: bool = False
    lora: LoRA | None = None
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the learning rate goes on after the warm-up. The last two reach 0 at the end of the run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(0, self, "learning_rate", "warmup_steps", "epsilon", "weight_decay", "max_grad_norm")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError(f"betas is {list(self.betas)}; each must be at least 0 and below 1")
        if self.epsilon == _TRL_EPSILON:
            raise ValueError(
                f"epsilon is {self.epsilon:g}, but it is AdamW's here; TRL's is `clip` in the args of the stage train"
            )

    def _rate_factor(self, step: int, total_steps: int) -> float:
        """It follows from the step alone, so a resume has no state to restore."""
        step, warm = max(step, 1), self.warmup_steps
        if self.schedule != "constant" and not total_steps:
            raise InvalidError(f"schedule {self.schedule} needs a run with a number of steps; choose constant")
        if step <= warm:
            return step / warm
        progress = min((step - 1 - warm) / max(total_steps - warm, 1), 1)
        return {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[self.schedule]


@dataclasses.dataclass
class Prompting:
    """The args that say how a prompt is put to the model."""

    chat: bool = False
    """Treats a plain prompt as a user's message. Prompts that are messages always get the chat template."""
    system_prompt: str = ""
    """Goes before prompts that have no system message, and implies chat."""
    template_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Further variables for the chat template, such as enable_thinking."""

    def is_plain(self, prompt: Any) -> bool:
        return isinstance(prompt, str) and not (self.chat or self.system_prompt)

    def messages(self, prompt: Any) -> list[Message]:
        messages = as_messages(prompt, "user", "prompt")
        if self.system_prompt and messages[0]["role"] not in ("system", "developer"):
            return [{"role": "system", "content": self.system_prompt}, *messages]
        return messages

    def variables(self, tools: Any) -> dict[str, Any]:
        # Some templates take an empty list for a reason to talk about tools.
        return {"tools": as_tools(self.template_args.get("tools", tools)) or None} | {
            key: value for key, value in self.template_args.items() if key != "tools"
        }


@dataclasses.dataclass
class SamplingArgs(Prompting):
    max_new_tokens: int = 256
    temperature: float = 1.0
    """0 takes the likeliest token."""
    top_k: int = 0
    top_p: float = 1.0
    stop: list[str] = dataclasses.field(default_factory=list)
    """A response ends with the token that completes one of these texts."""
    micro_batch_tokens: int = 32768

    def __post_init__(self) -> None:
        at_least(1, self, "max_new_tokens")
        at_least(0, self, "temperature", "top_k", "micro_batch_tokens")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p is {self.top_p}; it must be above 0 and at most 1")
        if "" in self.stop:
            raise ValueError("stop has an empty text, which would end every response at once; remove it")


@dataclasses.dataclass
class ScoringArgs:
    temperature: float | None = None
    """By default the one that the tokens were sampled at, or 1 for tokens from the data."""
    micro_batch_tokens: int = 4096

    def __post_init__(self) -> None:
        at_least(0, self, "temperature", "micro_batch_tokens")


@dataclasses.dataclass
class TrainerScoringArgs(ScoringArgs):
    adapter: bool = True
    """False switches LoRA off, which leaves the model that training began with: a reference at no cost in memory."""


@dataclasses.dataclass
class ValueArgs:
    micro_batch_tokens: int = 4096

    def __post_init__(self) -> None:
        at_least(0, self, "micro_batch_tokens")


@dataclasses.dataclass
class Batching:
    """The args that cut a step's rows into updates."""

    epochs: int = 1
    mini_batch_rows: int = 0
    micro_batch_rows: int = 0
    micro_batch_tokens: int = 4096

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[misc]  # of the loss's args, which follow it among the bases
        at_least(0, self, "epochs", "mini_batch_rows", "micro_batch_rows", "micro_batch_tokens")


@dataclasses.dataclass
class TrainArgs(Batching, PolicyLoss):
    kl_weight: float | None = None  # type: ignore[assignment]
    """By default 0.001 where there is a column ref_log_probs, unless the advantages hold a penalty."""
    importance_cap: float | None = None  # type: ignore[assignment]
    """By default 2 where the sampler can differ from the trainer, and else 0."""
    mask_truncated: bool = False
    """Leaves out the responses that were cut off."""
    temperature: float | None = None
    """By default the one that the tokens were sampled at, or 1 for tokens from the data."""
    _theirs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The args of a user's loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(0, self, "temperature")

    @classmethod
    def _parse(cls, given: dict[str, Any]) -> "TrainArgs":
        """A user's loss has its args among ours, and its names come first."""
        function = find_loss(_settings.convert(given.get("loss", cls.loss), str, "loss"))
        theirs = {} if function.is_builtin else function.args
        ours = {key: each for key, each in signature_of(cls).parameters.items() if key != "_theirs"}
        values = _settings.fill((ours | theirs).values(), given)
        args = _settings.construct(cls, {key: value for key, value in given.items() if key not in theirs})
        args._theirs = {key: value for key, value in values.items() if key in theirs}
        return args

    def _function_args(self) -> dict[str, Any]:
        return super()._function_args() | self._theirs

    def _columns(self) -> dict[str, bool]:
        """Returns those that the stage reads, and whether it can do without each."""
        needed = ["log_probs"] * bool(self.importance_cap) + ["truncated"] * self.mask_truncated
        return {"weight_version": True} | self._function.columns | dict.fromkeys(needed, False)


@dataclasses.dataclass
class TextArgs(Prompting):
    """The args that turn a record's text into tokens to score."""

    max_length: int | None = None
    """A longer row loses its end. By default it is the model's limit."""
    micro_batch_tokens: int = 4096

    def __post_init__(self) -> None:
        at_least(2, self, "max_length")
        at_least(0, self, "micro_batch_tokens")


@dataclasses.dataclass
class SFTArgs(Batching, TextArgs):
    pass


@dataclasses.dataclass
class DPOLossArgs(TextArgs):
    beta: float = 0.1
    """The higher it is, the closer the model stays to the reference."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.beta > 0:
            raise ValueError(f"beta is {self.beta}; it must be above 0 (usually 0.1)")


@dataclasses.dataclass
class DPOArgs(Batching, DPOLossArgs):
    pass


@dataclasses.dataclass
class CriticArgs(Batching, ValueLoss):
    pass


@dataclasses.dataclass
class PairArgs(Batching, PreferenceLoss):
    center_weight: float = 0.01
