"""SFT and DPO: which tokens count, where the reference comes from, and the held-out losses."""

import json
import math
import re

import numpy as np
import pytest
import torch
import transformers
from chat_models import TEMPLATES, assistant, make_tokenizer, save_model, user
from oracle import columns_of, plain_log_probs, watch_gradients, worst_error

import callboard
from callboard import hf, testing
from callboard._mini_batches import StepRow
from callboard.hf._engine import _dealing
from callboard.hf._engine._passes import Row
from callboard.hf._engine._transcribing import Transcriber
from callboard.hf._settings import Prompting

DIALOGUE = [user("one?"), assistant("First."), user("two?"), assistant("Second.")]
PAIRS = [
    {"prompt": f"say {'ab' * i}:", "chosen": " yes" * (1 + i % 2), "rejected": " no" * (1 + i % 3)} for i in range(6)
]


def transcriber(tokenizer, *ends):
    return Transcriber(tokenizer, tokenizer.convert_tokens_to_ids([tokenizer.eos_token, *ends]))


def shown(tokenizer, transcripts):
    """Returns each transcript's text, with brackets around what counts."""
    texts = []
    for each in transcripts:
        marked = [
            f"⟦{token}⟧" if at in each.counted else token
            for at, token in enumerate(tokenizer.convert_ids_to_tokens(each.tokens))
        ]
        texts.append("".join(marked).replace("⟧⟦", ""))
    return texts


@pytest.mark.parametrize(
    "template", sorted(path.stem for path in TEMPLATES.glob("*.jinja") if "training" not in path.stem)
)
def test_each_turn_counts_once_and_in_the_context_that_a_policy_has(template):
    tokenizer = make_tokenizer(template)
    text, args = transcriber(tokenizer), Prompting()
    transcripts = text.conversation(DIALOGUE, None, args)
    counted = "".join(tokenizer.decode([each.tokens[at] for at in each.counted]) for each in transcripts)
    assert [counted.count(word) for word in ("First.", "Second.", "one?", "two?")] == [1, 1, 0, 0]
    contexts = [each.tokens[:at] for each in transcripts for at in each.counted if at - 1 not in each.counted]
    assert contexts == [text.prompt(DIALOGUE[:turns], None, args) for turns in (1, 3)]


CHATML = "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant {% endif %}"  # noqa: E501
ASKED, OPEN = "<|im_start|>user one?<|im_end|>", "<|im_start|>assistant "
SECOND = f"{ASKED}{OPEN}First.<|im_end|><|im_start|>user two?<|im_end|>{OPEN}⟦Second.<|im_end|>⟧"


@pytest.mark.parametrize(
    ("prompt", "reply", "args", "expected"),
    [
        ("one?", " First.", {}, "<s>one?⟦ First.</s>⟧"),
        ("one?", " First.</s>", {}, "<s>one?⟦ First.</s>⟧"),
        ("one?", "", {}, "<s>one?⟦</s>⟧"),
        ("one?", "First.", {"chat": True}, f"{ASKED}{OPEN}⟦First.<|im_end|>⟧"),
        ("one?", [assistant("First.")], {}, f"{ASKED}{OPEN}⟦First.<|im_end|>⟧"),
        ([user("one?"), assistant("Fi")], "rst.", {}, f"{ASKED}{OPEN}Fi⟦rst.<|im_end|>⟧"),
        (DIALOGUE[:3], "Second.", {}, SECOND),
        ("two?", DIALOGUE, {}, SECOND),
        ("two? ", DIALOGUE, {}, SECOND),
        ("one? First. two?", DIALOGUE, {}, SECOND),
        (DIALOGUE[:3], DIALOGUE[2:], {}, SECOND),
        ([{"role": "system", "content": "s"}, user("two?")], DIALOGUE, {}, f"<|im_start|>system s<|im_end|>{SECOND}"),
        (f"{ASKED}{OPEN}", "a<|im_end|>\n", {}, f"<s>{ASKED}{OPEN}⟦a<|im_end|>\n⟧"),
        (None, [DIALOGUE[0], DIALOGUE[1] | {"weight": 0}, *DIALOGUE[2:]], {}, SECOND),
        ("one?", "a", {"system_prompt": "s"}, f"<|im_start|>system s<|im_end|>{ASKED}{OPEN}⟦a<|im_end|>⟧"),
    ],
)
def test_the_forms_of_a_prompt_and_its_reply(prompt, reply, args, expected):
    tokenizer = make_tokenizer(CHATML)
    assert shown(tokenizer, transcriber(tokenizer).reply(prompt, reply, None, Prompting(**args), "it")) == [expected]


def test_a_reply_gets_no_space_that_only_a_texts_start_would():
    tokenizer = make_tokenizer(None, pieces=True)
    assert shown(tokenizer, transcriber(tokenizer).reply("a:", "b c", None, Prompting(), "it")) == ["<s>▁a:⟦b▁c</s>⟧"]


def test_pairs_without_a_prompt_have_the_one_that_they_begin_with():
    tokenizer = make_tokenizer(CHATML)

    def sides(*replies):
        return [shown(tokenizer, it)[0] for it in transcriber(tokenizer).pair(None, *replies, None, Prompting())]

    assert sides("It is blue", "It is black") == ["<s>It is⟦ blue</s>⟧", "<s>It is⟦ black</s>⟧"]
    assert sides("a" * 20 + "b", "a" * 20 + "c")[0].startswith("<s>aaaa⟦")  # some scripts have no spaces
    for replies in (("Paris.", "Prague."), ([assistant("a")], [assistant("b")])):
        with pytest.raises(callboard.InvalidError, match="has no prompt"):
            sides(*replies)
    assert sides(DIALOGUE, [*DIALOGUE[:3], assistant("No.")]) == [SECOND, SECOND.replace("Second", "No")]


@pytest.mark.parametrize("template", ["qwen3", "deepseek_r1_distill"])
def test_reasoning_is_learned_in_every_turn_though_the_template_strips_it(template):
    tokenizer = make_tokenizer(template)
    messages = [
        user("one?"),
        assistant("<think>\nHm.\n</think>\n\nFirst."),
        user("two?"),
        assistant("<think>\nSo.\n</think>\n\nSecond."),
    ]
    first, second = shown(tokenizer, transcriber(tokenizer).conversation(messages, None, Prompting()))
    assert "Hm.\n</think>\n\nFirst." in first.partition("⟦")[2] and "Hm." not in second
    assert "So.\n</think>\n\nSecond." in second.partition("⟦")[2] and second.count("<think>") == 1


@pytest.mark.parametrize("template", ["qwen3", "deepseek_r1_distill", "nemotron_3_nano"])
def test_reasoning_is_closed_whether_a_turn_has_it_under_a_key_or_not_at_all(template):
    tokenizer = make_tokenizer(template)
    for reply, thought in ((DIALOGUE[1], ""), (DIALOGUE[1] | {"reasoning_content": "Hm."}, "Hm.")):
        (text,) = shown(tokenizer, transcriber(tokenizer).conversation([DIALOGUE[0], reply], None, Prompting()))
        assert (
            re.search(rf"<think>\s*{thought}\s*</think>\s*First", text.replace("⟦", ""))
            and "⟦" in text.partition("</")[0]
        )


def test_a_model_that_ends_its_turn_by_opening_the_next_learns_to():
    tokenizer = make_tokenizer("glm4moe")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|user|>"]})
    texts = shown(tokenizer, transcriber(tokenizer, "<|user|>").conversation(DIALOGUE, None, Prompting()))
    assert re.findall(r"(\w+)\.<\|user\|>⟧", "".join(texts)) == ["First", "Second"]


@pytest.mark.parametrize(("end", "saved"), [("</s>", [2, 6]), ("<|im_end|>", 6)])
def test_the_result_of_sft_stops_where_its_template_closes_a_turn(tmp_path, end, saved):
    trainer = testing.build(hf.Trainer, {"model": save_model(tmp_path / "base", make_tokenizer(CHATML, end=end))})
    testing.call(trainer, "sft", {"messages": [DIALOGUE]})
    with testing.context():
        trainer.save(callboard.Checkpoint(str(tmp_path)))
    assert transformers.GenerationConfig.from_pretrained(tmp_path).eos_token_id == saved


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_in_bfloat16_too_a_trainer_starts_level_with_its_own_reference(llama, lora):
    trainer = testing.build(hf.Trainer, {"model": llama, "dtype": "bfloat16", "lora": lora})
    assert testing.call(trainer, "dpo_loss", columns_of(PAIRS)).columns["margin"] == [0] * len(PAIRS)


def test_a_call_counts_and_its_result_does_not():
    tokenizer, call = make_tokenizer("qwen2_5"), {"name": "add", "arguments": {"a": 1}}
    messages = [
        user("one?"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "42"},
        DIALOGUE[1],
    ]
    (text,) = shown(tokenizer, transcriber(tokenizer).conversation(messages, [{"name": "add"}], Prompting()))
    counted = [part.partition("⟧")[0] for part in text.split("⟦")[1:]]
    assert '"name": "add"' in counted[0] and counted[1] == "First.<|im_end|>\n" and "42" not in counted[0]


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    """Its template rewrites earlier turns."""
    return save_model(tmp_path_factory.mktemp("qwen3"), make_tokenizer("qwen3"), hidden_size=16)


def test_sft_is_the_mean_over_tokens_whatever_the_passes(qwen3):
    records, plain = [DIALOGUE, DIALOGUE[:2], DIALOGUE * 2], transformers.AutoModelForCausalLM.from_pretrained(qwen3)
    transcripts = [it for each in records for it in transcriber(make_tokenizer()).conversation(each, None, Prompting())]
    losses = [
        -plain_log_probs(plain, it.tokens[:1], it.tokens[1:])[[at - 1 for at in it.counted]] for it in transcripts
    ]
    (wanted := torch.cat(losses).mean()).backward()
    trainer = testing.build(hf.Trainer, {"model": qwen3, "max_grad_norm": 0})
    found, passes = watch_gradients(trainer), []
    trainer.module.model.embed_tokens.register_forward_hook(lambda _, tokens, __: passes.append(tokens[0].numel()))
    for budget in (4096, 200):
        passes.clear()
        result = testing.call(trainer, "sft", {"messages": records}, {"micro_batch_tokens": budget})
        assert worst_error(found, {name: each.grad for name, each in plain.named_parameters()}) < 1e-5
        assert result.metrics["loss"] == pytest.approx(wanted.item(), rel=1e-5) and max(passes) <= budget
    held_out = testing.call(trainer, "sft_loss", {"messages": records})
    assert held_out.metrics["loss"] == pytest.approx(wanted.item(), rel=1e-5)
    assert held_out.columns["loss"][1] == pytest.approx(losses[2].mean().item(), rel=1e-5)


def test_a_row_over_the_limit_loses_its_end_and_is_counted(llama):
    trainer = testing.build(hf.Trainer, {"model": llama})
    records = {"prompt": ["abc", "abc", "a" * 300], "completion": ["d", "defghi", "b"]}
    cut = testing.call(trainer, "sft_loss", records, {"max_length": 5})
    plain = transformers.AutoModelForCausalLM.from_pretrained(llama)
    assert cut.columns["loss"][1:] == pytest.approx([-plain_log_probs(plain, [2, 3, 4], [5, 6]).mean().item(), 0])
    assert cut.metrics["at_length_limit"] == pytest.approx(2 / 3) and list(cut.dropped) == [2]
    assert testing.call(trainer, "sft", records).metrics["at_length_limit"] == pytest.approx(1 / 3)
    with pytest.raises(callboard.InvalidError, match="every reply begins past max_length"):
        testing.call(trainer, "sft", records, {"max_length": 3})


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_dpo_has_one_reference_whether_it_is_a_stages_or_the_trainers_own(llama, lora):
    pairs = columns_of(PAIRS)
    scored = testing.call(testing.build(hf.Reference, {"model": llama}), "pair_log_probs", pairs)
    held_out = []
    for columns in (pairs, pairs | scored.columns):
        trainer = testing.build(hf.Trainer, {"model": llama, "learning_rate": 0.01, "lora": lora})
        losses = [testing.call(trainer, "dpo", columns, origins=scored.origins).metrics["loss"] for _ in range(3)]
        assert losses[0] == pytest.approx(math.log(2), abs=1e-5) and losses[2] < losses[1] < losses[0]
        held_out.append(testing.call(trainer, "dpo_loss", columns))
        assert held_out[-1].metrics["loss"] == pytest.approx(
            testing.call(trainer, "dpo", columns).metrics["loss"], rel=1e-4
        )
    assert held_out[0].columns["margin"] == pytest.approx(held_out[1].columns["margin"], abs=1e-3)
    assert all(held_out[0].columns["correct"]) and held_out[0].metrics["accuracy"] == 1
    with pytest.raises(callboard.InvalidError, match="give both stages the same chat"):
        testing.call(trainer, "dpo", columns, {"chat": True}, origins=scored.origins)


def described(model, method, **trainer):
    config = {"model": model, "learning_rate": 0.01, "epsilon": 0.01} | trainer.pop("config", {})
    return {
        "data": {"prompts_per_step": 3},
        "models": {"trainer": {"actor": "python:callboard.hf:Trainer", "config": config, "trains": True} | trainer},
        "flow": [{"call": f"trainer.{method}", "args": {"mini_batch_rows": 2, "max_length": 150}}],
        "evaluation": {"data": {"path": "data.jsonl"}, "flow": [{"call": f"trainer.{method}_loss"}]},
    }


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_sharded_ranks_learn_and_evaluate_as_one_does(head, qwen3, method):
    """One record has nothing under the limit, and the last step has fewer rows than there are replicas."""
    dialogues = [
        DIALOGUE,
        DIALOGUE[:2],
        DIALOGUE * 2,
        [user("?" * 200), assistant("No.")],
        DIALOGUE[2:],
        DIALOGUE,
        DIALOGUE,
    ]
    records = [
        {"messages": it} if method == "sft" else {"chosen": it, "rejected": [*it[:-1], assistant("Eh")]}
        for it in dialogues
    ]
    one = head(described(qwen3, method), records=records)
    two = head(described(qwen3, method, replicas=2, config={"strategy": "fsdp"}), records=records)
    assert two.lines("metrics.jsonl")[-1]["eval/trainer/loss"] == pytest.approx(
        one.lines("metrics.jsonl")[-1]["eval/trainer/loss"], rel=1e-4
    )
    assert two.series("trainer/loss") == pytest.approx(one.series("trainer/loss"), rel=1e-4)
    torch.testing.assert_close(two.weights("trainer"), one.weights("trainer"), rtol=0, atol=1e-5)


def test_a_pair_of_many_turns_reaches_another_rank_in_its_order():
    rows = tuple(Row(np.array([turn]), 0, np.array([0]), np.array([1])) for turn in range(12))
    (arrived,) = _dealing._decode(
        _dealing._encode({0: _dealing.Example(rows, {}, 1)}), [StepRow(0, 0, [1], {})]
    ).values()
    assert [row.tokens[0] for row in arrived.rows] == list(range(12))


def test_a_reference_stage_trains_the_weights_that_the_frozen_copy_does(head, llama):
    alone = described(llama, "dpo") | {"evaluation": None}
    staged = alone | {"flow": [{"call": "frozen.pair_log_probs", "args": {"max_length": 150}}, *alone["flow"]]}
    staged["models"] = alone["models"] | {
        "frozen": {"actor": "python:callboard.hf:Reference", "config": {"model": llama}}
    }
    one, other = head(alone, records=PAIRS), head(staged, records=PAIRS)
    assert min(other.series("ref_chosen_logps/std")) > 0
    torch.testing.assert_close(other.weights("trainer"), one.weights("trainer"), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"prompt": "a", "response": "b"}, 'has neither "completion" nor "messages"'),
        ({"prompt": None, "completion": "b"}, 'data.jsonl:1: the record has neither "prompt"'),
        ({"messages": DIALOGUE[:1]}, "data.jsonl:1"),
        ({"messages": "plain text"}, "has no reply to learn from"),
    ],
)
def test_check_refuses_data_with_nothing_to_learn(check, llama, tmp_path, record, message):
    (tmp_path / "data.jsonl").write_text(f"{json.dumps(record)}\n" * 3)
    pipeline = described(llama, "sft") | {"version": 1, "data": {"path": "data.jsonl", "prompts_per_step": 3}}
    (tmp_path / "it.yaml").write_text(json.dumps(pipeline))
    assert message in check(2, tmp_path / "it.yaml")
