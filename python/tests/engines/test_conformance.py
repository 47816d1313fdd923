"""What holds for every kind of policy."""

import re

import numpy as np
import pytest
import transformers
from pytorch.chat_models import assistant, one_row, user

from callboard import hf, testing

with_a_tokenizer = pytest.mark.only("hf", "sglang", "vllm")
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}}
RECORDS = [
    {"name": "text", "prompt": "One and one make"},
    {"name": "messages", "prompt": [{"role": "system", "content": "Be brief."}, user("1 + 1?")]},
    {"name": "begun", "prompt": [user("2 + 2?"), assistant("It is")]},
    {"name": "templated", "prompt": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"},
    {"name": "started", "prompt": "<s>Once"},
    {"name": "long", "prompt": "a" * 1100},
]
STOP = ["B", "7", "Q", "?", "z"]
NEW_TOKENS = 12


def sampling_args(kind):
    return {"max_new_tokens": NEW_TOKENS, "temperature": 0.7} | ({} if kind == "tiny-lm" else {"stop": STOP})


def single(train, kind, **options):
    records = RECORDS + ([] if kind == "tiny-lm" else [{"name": "tools", "prompt": [user("Add.")], "tools": [TOOL]}])
    return train(kind, [{"call": "policy.generate", "args": sampling_args(kind)}], records, **options)


def several(train, kind, lora=False):
    turn = [{"call": "policy.turn", "args": sampling_args(kind) | {"temperature": 1}}, {"call": "bystander.answer"}]
    flow = [
        {"repeat": turn, "until": "done", "max_turns": 3},
        {"call": "policy.log_probs", "outputs": {"log_probs": "own_log_probs"}},
    ]
    return train(kind, flow, RECORDS[:3], lora=lora, sharded=kind != "tiny-lm" and not lora)


def distance(rows, column):
    """Returns the widest gap between the sampler's log-probability of a sampled token and the column's."""
    return max(np.max(np.abs(np.subtract(it["log_probs"], it[column])) * it.get("loss_mask", 1)) for it in rows)


def require_the_trainers_weights(outcome):
    for step in (1, 2, 3, 4):
        rows = [row for row in outcome.rows if row["step"] == step]
        assert distance(rows, "trainers_log_probs") < 1e-4
        moved = distance(rows, "first_log_probs")
        assert moved < 1e-4 if step == 1 else moved > 1e-2


@pytest.mark.parametrize("flow", [single, several])
def test_log_probs_are_the_trainers_before_and_after_each_reload(train, kind, flow):
    require_the_trainers_weights(flow(train, kind))


def test_a_policy_scores_tokens_as_it_has_sampled_them(train, kind):
    assert distance(several(train, kind).rows, "own_log_probs") < 1e-4


@with_a_tokenizer
def test_an_adapter_comes_without_its_base(train, kind):
    outcome = several(train, kind, lora=True)
    require_the_trainers_weights(outcome)
    assert distance(outcome.rows, "own_log_probs") < 1e-4
    if kind != "hf":
        log = (outcome.notes / "out/logs/policy.0.0.log").read_text()
        loads = re.findall(r'/(load_lora_adapter|collective_rpc|update_weights_from_disk) HTTP/1.1" 200', log)
        assert loads == ["load_lora_adapter"] * 4


@with_a_tokenizer
def test_an_agent_is_answered_with_the_trainers_weights_and_its_turns_make_one_sequence(train, kind):
    flow = [{"call": "agent.run", "uses": "policy", "args": {"max_new_tokens": NEW_TOKENS, "temperature": 0.7}}]
    outcome = train(kind, flow, [RECORDS[1], {"name": "asked", "prompt": [user("Add.")]}])
    require_the_trainers_weights(outcome)
    for row in outcome.rows:
        assert len(row["sequence_lengths"]) == 4 and sum(row["loss_mask"]) <= 3 + 2 * NEW_TOKENS
        assert row["refusal"] == "context_length_exceeded"
        assert row["response"].startswith(row["completion"]) and not re.search("[a-m]", row["completion"])
    assert any(row["response"] != row["completion"] for row in outcome.rows)


def test_a_prompt_that_is_too_long_is_dropped(train, kind):
    names = {row["name"] for row in single(train, kind).rows}
    assert names - {"tools"} == {record["name"] for record in RECORDS} - {"long"}


def test_a_response_keeps_to_max_new_tokens(train, kind):
    assert max(len(row["response_tokens"]) for row in single(train, kind).rows) == NEW_TOKENS


@with_a_tokenizer
def test_prompts_become_the_same_tokens(train, kind, model):
    policy = testing.build(hf.Policy, {"model": model})
    for row in single(train, kind).rows:
        own = one_row(policy, "generate", {"max_new_tokens": 1}, prompt=row["prompt"], tools=row["tools"] or [])
        assert row["prompt_tokens"] == list(own["prompt_tokens"]), row["name"]


@with_a_tokenizer
def test_a_reward_sees_what_the_model_wrote_up_to_its_stop(train, kind, model):
    tokenizer, endings = transformers.AutoTokenizer.from_pretrained(model), set()
    for row in single(train, kind).rows:
        pieces = [piece or "" for piece in tokenizer.convert_ids_to_tokens(row["response_tokens"])]
        assert row["response"] == "".join(it for it in pieces if it not in ("<pad>", "<|im_end|>"))
        ends = [piece == "<|im_end|>" or any(text in piece for text in STOP) for piece in pieces]
        assert not any(ends[:-1]) and row["truncated"] != ends[-1]
        endings.add(row["truncated"])
    assert endings == {False, True}


def test_turns_keep_the_environments_words_out_of_the_loss_and_the_response(train, kind):
    rows = several(train, kind).rows
    for row in rows:
        assert len(row["response_tokens"]) == len(row["log_probs"]) == len(row["loss_mask"])
        assert row["loss_mask"][0] and row["loss_mask"][-1] and "Not " not in row["response"]
        assert row["messages"][-1]["role"] == "assistant" and row["messages"][-1]["content"].endswith(row["action"])
        heard = [it for it in row["messages"] if it["content"].startswith("Not ")]
        assert len(heard) == np.count_nonzero(np.diff(np.int8(row["loss_mask"])) == 1)
    assert {np.count_nonzero(np.diff(np.int8(row["loss_mask"])) == 1) for row in rows} == {0, 1, 2}
