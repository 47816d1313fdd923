"""The reward trainer, the critic and turns, in one process."""

import shutil

import numpy as np
import pytest
import transformers

import callboard
from callboard import hf, testing


def say(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


def reply(content):
    return [{"role": "assistant", "content": content}]


def save(trainer, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with testing.context():
        trainer.save(callboard.Checkpoint(str(folder)))
    return str(folder)


PAIRS = {"prompt": ["say ", "tell me ", "a"], "chosen": ["yes", "yes please", "y"], "rejected": ["no", "never", "n"]}
ROWS = {"prompt_tokens": [[3, 4], [5]], "response_tokens": [[6, 7, 8], [9, 0]]}


@pytest.mark.parametrize("extra", [{}, {"lora": {"rank": 2}}], ids=["full", "lora"])
@pytest.mark.parametrize("base", ["llama", "gpt2"])
def test_a_reward_model_learns_and_serves_as_reward_and_critic(request, base, extra, tmp_path):
    config = {"model": request.getfixturevalue(base), "learning_rate": 0.02} | extra
    trainer, resumed = testing.build(hf.RewardTrainer, config), testing.build(hf.RewardTrainer, config, seed=1)
    testing.call(trainer, "train", PAIRS, {"epochs": 15, "micro_batch_rows": 2})
    verdicts = testing.call(trainer, "compare", PAIRS).columns
    assert min(verdicts["margin"]) > 1 and all(verdicts["correct"])

    folder = save(trainer, tmp_path)
    with testing.context():
        resumed.load(callboard.Checkpoint(folder))
    reward = testing.build(hf.Reward, {"model": folder})
    for other in (reward, resumed):
        assert testing.call(other, "compare", PAIRS).columns["margin"] == pytest.approx(verdicts["margin"], abs=1e-4)
    values = testing.call(testing.build(hf.Critic, {"model": folder} | extra), "values", ROWS).columns["values"]
    if base == "llama":  # its two heads have one name, so a value is the reward of what came before
        assert values[0][2:] == pytest.approx(testing.call(reward, "score", {"response": ["bcef"]}).columns["reward"])


def test_every_layout_of_a_pair_is_the_same_conversation(llama):
    trainer = testing.build(hf.RewardTrainer, {"model": llama})
    whole = {"chosen": [say("hi", "yes")], "rejected": [say("hi", "no")]}
    margins = [
        testing.call(trainer, "compare", layout).columns["margin"]
        for layout in (
            {"chosen": ["user:hi\nassistant:yes\n"], "rejected": ["user:hi\nassistant:no\n"]},
            {"prompt": ["user:hi\n"], "chosen": ["assistant:yes\n"], "rejected": ["assistant:no\n"]},
            {"prompt": [say("hi")], "chosen": [reply("yes")], "rejected": [reply("no")]},
            {"prompt": [say("hi")], "chosen": ["yes"], "rejected": ["no"]},
            {"prompt": ["hi"], "chosen": [reply("yes")], "rejected": [reply("no")]},
            whole,
            whole | {"prompt": ["hi"]},
            whole | {"prompt": [say("hi")]},
        )
    ]
    assert margins[0] != [0] and margins == [pytest.approx(margins[0], abs=1e-5)] * len(margins)
    with pytest.raises(callboard.InvalidError, match=r"the rejected .* must be text, or a list of messages"):
        testing.call(trainer, "compare", whole | {"rejected": [{"text": "no"}]})


def test_a_wrong_start_says_what_to_do(llama, classifier, tmp_path):
    saved = tmp_path / "run" / "final" / "trainer"
    with pytest.raises(callboard.InvalidError, match=f"first run the pipeline .* --out {tmp_path}/run$"):
        testing.build(hf.Policy, {"model": str(saved)})
    shutil.copytree(llama, saved)
    for near in (saved.parent.parent, saved.parent, saved.with_name("policy")):
        with pytest.raises(callboard.InvalidError, match=f"did you mean {saved}"):
            testing.build(hf.Policy, {"model": str(near)})
    with pytest.raises(callboard.InvalidError, match="a classifier with one output"):
        testing.build(hf.RewardTrainer, {"model": classifier})


@pytest.mark.parametrize("extra", [{}, {"lora": {"rank": 2}}], ids=["full", "lora"])
def test_a_critic_starts_at_zero_and_learns_the_unmasked_returns(gpt2, extra):
    critic = testing.build(hf.Critic, {"model": gpt2, "learning_rate": 0.02} | extra)
    values = testing.call(critic, "values", ROWS).columns
    assert values == {"values": [[0, 0, 0], [0, 0]]}
    targets = {"returns": [[1, np.nan, -1], [0.5, 0.5]], "loss_mask": [[1, 0, 1], [1, 1]]}
    testing.call(critic, "train", ROWS | values | targets, {"epochs": 60, "clip": 10})
    (first, _, last), second = testing.call(critic, "values", ROWS).columns["values"]
    assert [first, last, *second] == pytest.approx([1, -1, 0.5, 0.5], abs=0.15)


def test_masked_tokens_add_nothing_to_an_update(llama):
    def train(**columns):
        trainer = testing.build(hf.Trainer, {"model": llama})
        return testing.call(trainer, "train", columns, {"aggregation": "seq-mean-token-mean", "kl_weight": 1}).metrics

    nan = np.nan
    short = train(
        prompt_tokens=[[3, 4]],
        response_tokens=[[6, 7]],
        log_probs=[[-3.0, -4]],
        ref_log_probs=[[-2.0, -5]],
        advantage=[2],
    )
    masked = train(
        **ROWS,
        log_probs=[[-3, -4, nan], [nan, nan]],
        ref_log_probs=[[-2, -5, nan], [nan, nan]],
        advantage=[[2, 2, nan], [nan, nan]],
        loss_mask=[[True, True, False], [False, False]],
    )
    # The row without tokens is one of the two that the mean is over, as in TRL.
    halved = {name: short[name] / 2 for name in ("loss", "grad_norm")}
    assert short["grad_norm"] > 0 and masked == pytest.approx(short | halved, rel=1e-4)


def test_turns_append_tokens_as_the_template_would(llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = tokenizer.chat_template.replace("\n", "<end>\n")
    tokenizer.save_pretrained(folder)
    policy, args = testing.build(hf.Policy, {"model": str(folder)}), {"max_new_tokens": 12, "system_prompt": "be"}
    columns = {"prompt": ["hi"] * 40}
    first = testing.call(policy, "turn", columns, args).columns
    assert set(first["truncated"]) == {True, False}
    observations = ["z" * 250] + [[{"role": "tool", "content": "more"}]] * 39
    result = testing.call(policy, "turn", columns | first | {"observation": observations}, args, seed=1)
    second = result.columns
    assert (second["action"][0], second["loss_mask"][0]) == ("", first["loss_mask"][0])
    assert result.metrics["out_of_room"] == 1

    scored = testing.call(policy, "log_probs", second).columns["log_probs"]
    for row in range(1, 40):
        earlier, tokens, mask = first["response_tokens"][row], second["response_tokens"][row], second["loss_mask"][row]
        said = tokenizer.decode(earlier).removesuffix("<end>")
        assert tokens[: len(earlier)] == earlier
        assert tokenizer.decode(second["prompt_tokens"][row] + tokens[: len(earlier) + mask.count(False)]) == (
            f"system:be<end>\nuser:hi<end>\nassistant:{said}<end>\ntool:more<end>\nassistant:"
        )
        assert np.array(second["log_probs"][row])[mask] == pytest.approx(np.array(scored[row])[mask], abs=1e-4)


def test_plain_turns_have_no_template(llama):
    policy, columns = testing.build(hf.Policy, {"model": llama}), {"prompt": ["a"], "observation": ["bc"]}
    first = testing.call(policy, "turn", columns, {"max_new_tokens": 1}).columns
    second = testing.call(policy, "turn", columns | first, {"max_new_tokens": 1}).columns
    assert (second["prompt_tokens"], second["loss_mask"]) == ([[2, 3, 4]], [[True, False, False, True]])
    assert second["response"] == [f"{first['action'][0]}\n{second['action'][0]}"]
