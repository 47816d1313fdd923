"""From one tiny model and one batch, two updates have the gradients that TRL's trainers give them."""

import statistics
from pathlib import Path

import pytest
import torch
from chat_models import assistant, make_tokenizer, save_model, user
from oracle import columns_of
from trl_oracle import ROWS, repeat, run_grpo, run_trl

from callboard import testing

ROUNDING = 2e-5
ROW_MEANS = {"aggregation": "seq-mean-token-mean"}
# TRL's settings, and our args. It has no dual clip by default.
POLICY_LOSSES = {
    "grpo": (
        {"loss_type": "grpo", "beta": 0.04, "use_bias_correction_kl": False},
        {"kl_weight": 0.04, "dual_clip": 0} | ROW_MEANS,
    ),
    "dr_grpo": (
        {"loss_type": "dr_grpo", "scale_rewards": "none"},
        {"aggregation": "seq-mean-token-sum-norm", "norm_length": 24, "dual_clip": 0},
    ),
    "dapo": (
        {"loss_type": "dapo", "epsilon_high": 0.28, "mask_truncated_completions": True},
        {"clip": (0.2, 0.28), "mask_truncated": True, "dual_clip": 0},
    ),
    "grpo_without_the_truncated": (
        {"loss_type": "grpo", "mask_truncated_completions": True, "delta": 1.5},
        {"mask_truncated": True, "dual_clip": 1.5} | ROW_MEANS,
    ),
    "gspo": (
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 3e-4, "epsilon_high": 4e-4},
        {"loss": "gspo"},
    ),
    "gspo_with_a_wide_clip": (
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.2},
        {"loss": "gspo", "clip": 0.2},
    ),
    "cispo": ({"loss_type": "cispo", "epsilon_high": 5}, {"loss": "cispo"}),
    "cispo_with_a_low_cap": ({"loss_type": "cispo", "epsilon_high": 1.2}, {"loss": "cispo", "clip": (1, 0.2)}),
    "entropy": (
        {"entropy_coef": 0.1, "per_device_train_batch_size": ROWS, "gradient_accumulation_steps": 1},
        {"entropy_bonus": 0.1, "dual_clip": 0},
    ),
}
WORDS = [("ab", "Yes."), ("a longer one", "No, never."), ("x", "It depends on it."), ("why?", "Because")] * 2
TEXTS = [{"prompt": f"{i}{asked}:", "completion": f" {said}"} for i, (asked, said) in enumerate(WORDS)]
PAIRS = [
    {"prompt": it["prompt"], "chosen": it["completion"], "rejected": " No" + " no" * i} for i, it in enumerate(TEXTS)
]


def as_messages(record):
    return {key: [(user if key == "prompt" else assistant)(text)] for key, text in record.items()}


def dialogue(i):
    return {"messages": [it for asked, said in WORDS[i : i + 1 + i % 3] for it in (user(asked), assistant(said))]}


GIVEN_REPLIES = {
    "sft_on_text": ("SFT", TEXTS, {}),
    "sft_on_completions": ("SFT", list(map(as_messages, TEXTS)), {}),
    "sft_on_conversations": ("SFT", list(map(dialogue, range(ROWS))), {"assistant_only_loss": True}),
    "dpo_on_text": ("DPO", PAIRS, {}),
    "dpo_on_messages": ("DPO", list(map(as_messages, PAIRS)), {}),
}


@pytest.fixture(scope="module")
def cases(llama, tmp_path_factory):
    made = {}
    for name, (theirs, ours) in POLICY_LOSSES.items():
        gradients, logged, columns = run_grpo(llama, **theirs)
        assert 0 < sum(columns["truncated"]) < ROWS
        case = {"model": llama, "method": "train", "args": ours | {"temperature": 0.8}, "columns": columns}
        made[name] = case | {"gradients": gradients, "logged": logged}
    model = save_model(tmp_path_factory.mktemp("chat"), make_tokenizer("qwen2_5", end="<|im_end|>"), hidden_size=16)
    for name, (kind, records, theirs) in GIVEN_REPLIES.items():
        gradients, logged = run_trl(kind, model, records, **theirs)
        case = {"model": model, "method": kind.lower(), "args": {}, "columns": columns_of(records)}
        made[name] = case | {"gradients": gradients, "logged": logged}
    return made


@pytest.mark.parametrize("name", [*POLICY_LOSSES, *GIVEN_REPLIES])
def test_one_rank_has_trls_gradients(cases, name):
    with testing.context(ROWS):
        assert repeat(cases[name], range(ROWS)) < ROUNDING
        ours = testing.metric_values()
    logged = cases[name]["logged"]
    assert ours["loss"] == pytest.approx(statistics.mean(each["loss"] for each in logged), abs=1e-3)
    if name in ("grpo", "dapo", "gspo", "cispo_with_a_low_cap"):
        assert ours["clip_fraction"] > 0
    if name == "entropy":
        assert ours["entropy"] == pytest.approx(statistics.mean(each["entropy"] for each in logged), rel=1e-4)


def test_two_ranks_have_them_too(cases, head, tmp_path):
    torch.save(cases, tmp_path / "cases.pt")
    actor = f"python:{Path(__file__).with_name('trl_oracle.py')}:Repeater"
    pipeline = {
        "data": {"prompts_per_step": ROWS},
        "models": {
            "it": {"actor": actor, "config": {"cases": str(tmp_path / "cases.pt")}, "replicas": 2, "trains": True}
        },
        "flow": [{"call": "it.repeat"}],
    }
    (metrics,) = head(pipeline, records=[{"row": row} for row in range(ROWS)]).lines("metrics.jsonl")
    errors = {key: value for key, value in metrics.items() if key.startswith("it/error/")}
    assert len(errors) == 2 * len(cases) and max(errors.values()) < ROUNDING, errors
