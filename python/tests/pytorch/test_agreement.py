"""A trainer sees what was sampled, and a reward what the model wrote."""

import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
import transformers
import trl
from chat_models import assistant, make_tokenizer, one_row, save_model, user

import callboard
from callboard import hf, testing

CLASSIFIER = {"auto": transformers.AutoModelForSequenceClassification, "num_labels": 1}


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    """Two thirds of its rows stand for no token."""
    return save_model(tmp_path_factory.mktemp("padded"), make_tokenizer(), vocab_size=312)


@pytest.fixture(scope="module")
def sampled(padded):
    args = {"max_new_tokens": 12, "temperature": 0.6}
    result = testing.call(testing.build(hf.Policy, {"model": padded}), "generate", {"prompt": ["a", "bc"] * 2}, args)
    result.columns["advantage"] = [1.0, -1.0, 0.5, -0.5]
    return result


def read(kind, model, method, sampled, args=None, columns=None, **origins):
    actor, columns = testing.build(kind, {"model": model}), sampled.columns | (columns or {})
    return testing.call(actor, method, columns, args, origins=sampled.origins | origins, step=1)


def test_every_reader_has_the_samplers_temperature_and_ids(padded, sampled):
    assert max(np.concatenate(sampled.columns["response_tokens"])) < len(make_tokenizer())
    for kind, args in ((hf.Reference, {}), (hf.Trainer, {}), (hf.Policy, {"temperature": 0.6})):
        scored = np.concatenate(read(kind, padded, "log_probs", sampled, args).columns["log_probs"])
        assert scored == pytest.approx(np.concatenate(sampled.columns["log_probs"]), abs=1e-4)
    metrics = read(hf.Trainer, padded, "train", sampled).metrics
    assert metrics["clip_fraction"] == 0 and abs(metrics["approx_kl"]) < 1e-5 and metrics["grad_norm"] > 0
    with pytest.raises(callboard.InvalidError, match=r"temperature is 1 here, but the tokens were sampled at 0\.6"):
        read(hf.Trainer, padded, "train", sampled, {"temperature": 1})


def test_a_servers_tokens_are_scored_over_all_rows(padded, sampled):
    scored = read(hf.Reference, padded, "log_probs", sampled, response_tokens=callboard.Origin(temperature=0.6))
    prompt, response = sampled.columns["prompt_tokens"][0], sampled.columns["response_tokens"][0]
    logits = transformers.AutoModelForCausalLM.from_pretrained(padded)(torch.tensor([prompt])).logits[0, -1]
    assert scored.columns["log_probs"][0][0] == pytest.approx((logits / 0.6).log_softmax(-1)[response[0]].item(), 1e-4)


def test_another_vocabulary_is_refused_and_a_longer_one_is_not(sampled, tmp_path):
    other = save_model(tmp_path / "other", make_tokenizer(pieces=True))
    for kind, method in ((hf.Reference, "log_probs"), (hf.Trainer, "train"), (hf.Critic, "values")):
        with pytest.raises(callboard.InvalidError, match="has another vocabulary"):
            read(kind, other, method, sampled)
    longer = make_tokenizer()
    longer.add_special_tokens({"pad_token": "[PAD]"})
    assert read(hf.Critic, save_model(tmp_path / "longer", longer), "values", sampled).columns["values"]


def test_a_reader_with_a_shorter_context_drops_what_it_cannot_take(tmp_path):
    folder = save_model(tmp_path, make_tokenizer(), max_position_embeddings=4)
    rows = {"prompt_tokens": [[9, 9], [9, 9]], "response_tokens": [[9, 9, 9], [9, 9]]}
    for kind, method in ((hf.Reference, "log_probs"), (hf.Critic, "values")):
        result = testing.call(testing.build(kind, {"model": folder}), method, rows)
        assert list(result.dropped) == [0] and len(result.columns[method][1]) == 2


def test_a_kl_penalty_counts_once(padded, sampled):
    reference = {"ref_log_probs": [[value - 2 for value in row] for row in sampled.columns["log_probs"]]}
    penalised = {"advantage": callboard.Origin(kl_weight=0.05)}

    def loss(args=None, columns=reference, **origins):
        return read(hf.Trainer, padded, "train", sampled, args, columns, **origins).metrics["loss"]

    assert loss(**penalised) == loss({"kl_weight": 0}) < loss() == loss({"kl_weight": 0.001})
    with pytest.raises(callboard.InvalidError, match=r"hold a KL penalty of weight 0\.05 already"):
        loss({"kl_weight": 0.1}, **penalised)
    with pytest.raises(callboard.InvalidError, match="needs the column ref_log_probs"):
        loss({"kl_weight": 0.1}, {})


@pytest.mark.parametrize("pieces", [False, True])
def test_a_response_is_what_the_model_wrote(pieces, tmp_path):
    says = ["▁" if pieces else " ", "'", "s", "<think>", "<pad>", "a", "</think>"]
    policy = testing.build(hf.Policy, {"model": save_model(tmp_path, make_tokenizer(pieces=pieces), says=says)})
    row = one_row(policy, "generate", prompt="It")
    assert (row["response"], row["truncated"]) == (" 's<think>a</think>", False)


def test_turns_keep_the_environments_words_out_of_the_response(tmp_path):
    tokenizer = make_tokenizer("llama3_1", pieces=True, end="<|eot_id|>")
    policy = testing.build(hf.Policy, {"model": save_model(tmp_path, tokenizer, says=["N", "O"])})
    prompt, result = [user("3 + 4?"), assistant("Say: ")], {"role": "tool", "content": "#### 7"}
    row = one_row(policy, "turn", prompt=prompt)
    for observation in ([result], "Again."):
        row = one_row(policy, "turn", **row, prompt=prompt, observation=observation)
    assert (row["action"], row["response"]) == ("NO", "NO\nNO\nNO")
    said = assistant("NO")
    assert row["messages"] == [prompt[0], assistant("Say: NO"), result, said, user("Again."), said]
    conversation = tokenizer.apply_chat_template([prompt[0], assistant("Say:NO"), *row["messages"][2:]])["input_ids"]
    assert row["prompt_tokens"] + row["response_tokens"] == conversation


def test_a_plain_observation_gains_no_space(tmp_path):
    tokenizer = make_tokenizer(pieces=True)
    policy, args = testing.build(hf.Policy, {"model": save_model(tmp_path, tokenizer, says="N")}), {"max_new_tokens": 1}
    row = one_row(policy, "turn", args, **one_row(policy, "turn", args, prompt="a"), prompt="a", observation="b")
    assert tokenizer.convert_ids_to_tokens(row["response_tokens"]) == ["N", "b", "N"]


def score_of(folder, tokens, **config):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **config)
    return pytest.approx(model(torch.tensor([tokens])).logits.item(), abs=1e-5)


@pytest.mark.parametrize(
    "pair",
    [
        {"prompt": "Well? ", "chosen": "Good", "rejected": "Bad</s>"},
        {"chosen": "Good", "rejected": "Bad"},
        {"prompt": [user("Well?")], "chosen": [assistant("Good")], "rejected": [assistant("Bad")]},
        {
            "prompt": [user("?")],
            "chosen": [assistant("Y")],
            "rejected": [assistant("N")],
            "tools": '[{"type": "function", "function": {"name": "f"}}]',
        },
    ],
    ids=["text", "no prompt", "messages", "tools"],
)
def test_a_reward_model_gets_the_tokens_that_trl_trains_it_on(pair, tmp_path):
    folder = save_model(tmp_path, make_tokenizer(), **CLASSIFIER)
    config = trl.RewardConfig(str(tmp_path / "out"), use_cpu=True, bf16=False, report_to=[])
    theirs = trl.RewardTrainer(folder, config, train_dataset=datasets.Dataset.from_list([pair])).train_dataset[0]
    for kind in (hf.Reward, hf.RewardTrainer):
        actor = testing.build(kind, {"model": folder})
        for side in ("chosen", "rejected"):
            assert one_row(actor, "score", **pair, response=pair[side])["reward"] == score_of(
                folder, theirs[f"{side}_ids"]
            )


def test_a_reward_model_from_openrlhf_is_scored_at_its_end_token(tmp_path):
    tokenizer = make_tokenizer()
    folder = save_model(tmp_path, tokenizer, **CLASSIFIER, pad_token_id=2, value_head_prefix="score")
    rewards = testing.call(testing.build(hf.Reward, {"model": folder}), "score", {"response": ["Good\n", "So-so soup"]})
    tokens = tokenizer.encode("Good </s>", add_special_tokens=False)
    assert rewards.columns["reward"][0] == score_of(folder, tokens, pad_token_id=None)


def test_a_reward_model_goes_on_seeing_the_ending_that_it_was_trained_on(tmp_path):
    tokenizer, saved = make_tokenizer(), tmp_path / "saved"
    saved.mkdir()
    with testing.context():
        testing.build(hf.RewardTrainer, {"model": save_model(tmp_path, tokenizer)}).save(
            callboard.Checkpoint(str(saved))
        )
    # The first release trained without an end token, and wrote no word of that.
    old = Path(shutil.copytree(saved, tmp_path / "old"))
    config = json.loads((old / "config.json").read_text())
    del config["scores_end_token"]
    (old / "config.json").write_text(json.dumps(config))
    for folder, text in ((saved, "Good</s>"), (old, "Good")):
        reward = one_row(testing.build(hf.Reward, {"model": str(folder)}), "score", response="Good")["reward"]
        assert reward == score_of(folder, tokenizer.encode(text))


def test_a_reward_model_sees_a_continued_message_as_one(tmp_path):
    reward = testing.build(hf.Reward, {"model": save_model(tmp_path, make_tokenizer(), **CLASSIFIER)})
    continued = one_row(reward, "score", prompt=[user("Well?"), assistant("It is")], response=" good")
    assert continued == one_row(reward, "score", prompt=[user("Well?")], response="It is good")


def test_a_run_of_tool_turns_trains_on_what_was_sampled_and_leaves_out_a_long_prompt(head, tmp_path):
    folder = save_model(tmp_path, make_tokenizer(end="<|im_end|>"), vocab_size=160, max_position_embeddings=700)
    model, actors = {"config": {"model": folder}}, f"python:{Path(__file__).with_name('tide_actors.py')}"
    turn = {"call": "policy.turn", "args": {"max_new_tokens": 8, "temperature": 0.5}}
    pipeline = {
        "data": {"prompts_per_step": 2, "samples_per_prompt": 4, "shuffle": False},
        "models": {
            "policy": model | {"actor": "python:callboard.hf:Policy", "weights_from": "trainer"},
            "tides": {"actor": f"{actors}:step"},
            "judge": {"actor": f"{actors}:judge"},
            "advantage": {"actor": "builtin:advantage"},
            "trainer": model | {"actor": "python:callboard.hf:Trainer", "trains": True},
        },
        "flow": [
            {"repeat": [turn, {"call": "tides.step"}], "until": "done", "max_turns": 2},
            {"call": "judge.score"},
            {"call": "trainer.log_probs", "outputs": {"log_probs": "ref_log_probs"}},
            {"call": "advantage.reinforce_pp", "args": {"kl_weight": 0.1}},
            {"call": "trainer.train"},
        ],
        "save_rows": True,
    }
    tools = [{"name": "tide_table"}]
    run = head(pipeline, records=[{"prompt": [user(text)], "tools": tools} for text in ("a", "b", "c" * 700, "d")])
    assert run.series("data/dropped_prompts") == [0, 1] and run.series("trainer/clip_fraction") == [0, 0]
    assert run.series("advantage/kl") == pytest.approx([0, 0], abs=1e-5) and min(run.series("trainer/grad_norm")) > 0
    assert [row["roles"] for row in run.lines("rows.jsonl")] == ["assistant tool assistant"] * 12
