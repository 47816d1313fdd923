"""Rows that hold several sequences, as episodes do."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from oracle import plain_log_probs, watch_gradients, worst_error

import callboard
from callboard import hf, testing

ADVANTAGES = [1.0, -0.5, 2.0, -1.5]


@pytest.fixture(scope="module")
def plain(llama):
    return transformers.AutoModelForCausalLM.from_pretrained(llama)


@pytest.fixture(scope="module")
def episodes(plain):
    """Each is a list of a prompt, a response, its mask and its log-probabilities. One has made no request."""
    rng, made = np.random.default_rng(0), []
    for lengths in ([(4, 6)], [(4, 5), (2, 3), (7, 4)], [], [(3, 1), (3, 8)]):
        made.append([])
        for prompt_length, length in lengths:
            prompt, response = rng.integers(2, 30, prompt_length).tolist(), rng.integers(2, 30, length).tolist()
            mask = [*(rng.random(length - 1) < 0.6), True]
            made[-1].append((prompt, response, mask, plain_log_probs(plain, prompt, response).tolist()))
    return made


def columns_of(episodes):
    names = {"prompt_tokens": np.int32, "response_tokens": np.int32, "loss_mask": np.float32, "log_probs": np.float32}
    columns = {
        name: [np.array([it for sequence in episode for it in sequence[i]], dtype) for episode in episodes]
        for i, (name, dtype) in enumerate(names.items())
    }
    lengths = [[len(part) for sequence in episode for part in sequence[:2]] for episode in episodes]
    return columns | {"sequence_lengths": [np.array(each, np.int32) for each in lengths]}


def test_a_reference_scores_each_sequence_in_its_own_context(llama, episodes):
    columns = columns_of(episodes)
    scored = testing.call(testing.build(hf.Reference, {"model": llama}), "log_probs", columns).columns["log_probs"]
    for got, want in zip(scored, columns["log_probs"], strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    "args",
    [
        {},
        {"micro_batch_tokens": 8},
        {"aggregation": "seq-mean-token-mean", "micro_batch_tokens": 8},
        {"aggregation": "seq-mean-token-sum", "micro_batch_rows": 1},
        {"loss": "gspo"},
    ],
    ids=str,
)
def test_an_episode_counts_as_one_row_however_its_sequences_are_passed(llama, plain, episodes, args):
    aggregation = args.get("aggregation", "seq-mean-token-mean" if "loss" in args else "token-mean")
    plain.zero_grad()
    rows = [
        -advantage * torch.cat([plain_log_probs(plain, *each[:2])[torch.tensor(each[2])] for each in episode])
        for episode, advantage in zip(episodes, ADVANTAGES, strict=True)
        if episode
    ]
    {
        "token-mean": torch.cat(rows).mean(),
        "seq-mean-token-sum": torch.cat(rows).sum() / len(episodes),
        "seq-mean-token-mean": sum(row.mean() for row in rows) / len(episodes),
    }[aggregation].backward()

    trainer = testing.build(hf.Trainer, {"model": llama, "max_grad_norm": 0})
    gradients = watch_gradients(trainer)
    metrics = testing.call(trainer, "train", columns_of(episodes) | {"advantage": ADVANTAGES}, args).metrics
    assert metrics["clip_fraction"] == 0
    assert worst_error(gradients, {name: each.grad for name, each in plain.named_parameters()}) < 1e-4


def test_a_critic_takes_sequences_as_it_would_rows(llama, episodes):
    def learn(columns):
        critic = testing.build(hf.Critic, {"model": llama, "learning_rate": 0.01})
        targets = {"values": [0 * each for each in columns["log_probs"]], "returns": columns["log_probs"]}
        testing.call(critic, "train", columns | targets)
        return np.concatenate(testing.call(critic, "values", columns).columns["values"])

    apart = learn(columns_of([[sequence] for episode in episodes for sequence in episode]))
    assert apart.std() > 0
    np.testing.assert_allclose(learn(columns_of(episodes)), apart, atol=1e-5)


def test_lengths_that_do_not_add_up_are_refused(llama, episodes):
    columns = columns_of(episodes[:1]) | {"sequence_lengths": [np.array([4, 5], np.int32)]}
    with pytest.raises(callboard.InvalidError, match="sequence_lengths do not add up"):
        testing.call(testing.build(hf.Reference, {"model": llama}), "log_probs", columns)


def test_each_sampled_token_of_an_agent_is_trained_once_in_its_context(head, llama, plain):
    styles, config = {"append": 1, "rewrite": 2, "parallel": 3, "delegate": 2}, {"model": llama}
    pipeline = {
        "save_rows": True,
        "data": {"prompts_per_step": 4, "samples_per_prompt": 4},
        "models": {
            "agent": {"actor": f"python:{Path(__file__).with_name('talking_agent.py')}:talk"},
            "policy": {"actor": "python:callboard.hf:Policy", "config": config, "weights_from": "trainer"},
            "advantage": {"actor": "builtin:advantage"},
            "trainer": {"actor": "python:callboard.hf:Trainer", "config": config, "trains": True, "replicas": 2},
        },
        "flow": [
            {"call": "agent.run", "uses": "policy", "args": {"max_new_tokens": 6, "temperature": 0.8}},
            {"call": "advantage.grpo"},
            {"call": "trainer.train", "args": {"clip": 1e-4, "micro_batch_tokens": 128}},
        ],
    }
    run = head(pipeline, records=[{"prompt": style} for style in styles])
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(llama), run.lines("rows.jsonl")
    for row in rows:
        columns = (np.array(row[name]) for name in ("response_tokens", "loss_mask", "log_probs"))
        lengths, trained = np.reshape(row["sequence_lengths"], (-1, 2)), []
        prompts = np.split(row["prompt_tokens"], lengths[:-1, 0].cumsum())
        for prompt, *parts in zip(prompts, *(np.split(it, lengths[:-1, 1].cumsum()) for it in columns), strict=True):
            response, mask, log_probs = parts
            logits = plain(torch.tensor([[*prompt, *response]])).logits[0, len(prompt) - 1 : -1] / 0.8
            wanted = logits.log_softmax(1).detach().numpy()[np.arange(len(response)), response]
            np.testing.assert_allclose(log_probs[mask], wanted[mask], atol=1e-4)
            for start, end in np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2):
                text = tokenizer.decode(response[start:end]).removesuffix("<end>")
                trained.append([len(prompt) + start, end - start, text.strip()])
        assert sorted(trained) == sorted([*usage, text.strip()] for *usage, text in row["seen"])
        assert len(lengths) == styles[row["prompt"]]
    (metrics,) = run.lines("metrics.jsonl")
    assert len(rows) == 16 and metrics["trainer/clip_fraction"] == 0 < metrics["trainer/grad_norm"]
