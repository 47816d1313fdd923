"""Users' losses and optimizers, the correction for another sampler, and schedules."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
import user_losses
from oracle import columns_of, plain_log_probs, watch_gradients, worst_error

import callboard
from callboard import hf, testing

LOSSES = Path(user_losses.__file__)
SAMPLED = callboard.Origin(temperature=1)


def loss(name):
    return {"loss": f"python:{LOSSES}:{name}"}


@pytest.fixture(scope="module")
def plain(llama):
    return transformers.AutoModelForCausalLM.from_pretrained(llama)


@pytest.fixture(scope="module")
def rows(plain):
    """The sampler was off by a little for most tokens, and by much for some."""
    rng, made = np.random.default_rng(0), []
    for length, advantage in ((3, 1.0), (7, -0.5), (1, 0.0), (5, 2.0), (4, 0.0), (6, -1.0)):
        prompt, response = rng.integers(2, 30, 4).tolist(), rng.integers(2, 30, length).tolist()
        log_probs = (plain_log_probs(plain, prompt, response).detach().numpy() + rng.normal(0, 0.7, length)).tolist()
        made.append(
            {"prompt_tokens": prompt, "response_tokens": response, "log_probs": log_probs, "advantage": advantage}
        )
    return made


def train(model, columns, args=None, config=None, **options):
    trainer = testing.build(hf.Trainer, {"model": model, "max_grad_norm": 0} | (config or {}))
    gradients = watch_gradients(trainer)
    return gradients, testing.call(trainer, "train", columns, args, **options).metrics


def plain_gradients(model, rows, token_losses):
    model.zero_grad()
    losses = [token_losses(row, plain_log_probs(model, row["prompt_tokens"], row["response_tokens"])) for row in rows]
    torch.cat(losses).mean().backward()
    return {name: each.grad.clone() for name, each in model.named_parameters()}


def pipeline(model, trainer=None, config=None, **args):
    return {
        "steps": 3,
        "data": {"prompts_per_step": 4, "samples_per_prompt": 4},
        "models": {
            "policy": {"actor": "python:callboard.hf:Policy", "config": {"model": model}, "weights_from": "trainer"},
            "reward": {"actor": "builtin:brevity-reward", "config": {"max_characters": 20}},
            "advantage": {"actor": "builtin:advantage"},
            "trainer": {
                "actor": trainer or "python:callboard.hf:Trainer",
                "config": {"model": model, "learning_rate": 0.01} | (config or {}),
                "trains": True,
            },
        },
        "flow": [
            {"call": "policy.generate", "args": {"max_new_tokens": 12}},
            {"call": "reward.score"},
            {"call": "advantage.grpo"},
            {"call": "trainer.train", "args": args},
        ],
    }


RECORDS = [{"prompt": f"say {letter}:"} for letter in "abcdefghijkl"]


def test_a_users_loss_gives_the_built_in_ones_weights(head, llama):
    cut = {"epochs": 2, "mini_batch_rows": 8}
    ours = head(pipeline(llama, clip=0.1, dual_clip=0, **cut), records=RECORDS)
    theirs = head(pipeline(llama, epsilon=0.1, **loss("clipped"), **cut), records=RECORDS)
    assert min(ours.series("trainer/clip_fraction")) > 0 and "trainer/sampler_gap" not in ours.lines("metrics.jsonl")[0]
    torch.testing.assert_close(theirs.weights("trainer"), ours.weights("trainer"), rtol=0, atol=0)
    assert theirs.series("trainer/widest") == pytest.approx([0.2] * 3) and min(theirs.series("trainer/ratio")) > 0


def test_a_loss_reads_columns_of_rows_and_of_tokens(llama, plain, rows):
    rows = [row | {"weight": i / 2, "bonus": row["log_probs"]} for i, row in enumerate(rows)]
    columns = {key: column for key, column in columns_of(rows).items() if key not in ("advantage", "log_probs")}
    wanted = plain_gradients(plain, rows, lambda row, new: -3 * new * (row["weight"] + torch.tensor(row["bonus"])))
    for tokens in (8, 4096):
        found, _ = train(llama, columns, loss("weighted") | {"scale": 3, "micro_batch_tokens": tokens})
        assert worst_error(found, wanted) < 1e-5


def test_rows_without_an_advantage_count_where_the_loss_says_so(llama, plain, rows):
    def tethered(row, new):
        return user_losses.tethered(new, torch.tensor(row["log_probs"]), row["advantage"])

    rows = [row | {"log_probs": [each - 2 for each in row["log_probs"]]} for row in rows]
    assert (
        worst_error(train(llama, columns_of(rows), loss("tethered"))[0], plain_gradients(plain, rows, tethered)) < 1e-5
    )


def test_entropy_is_reported_and_can_be_learned(llama, plain, rows):
    def entropies(row):
        logits = plain(torch.tensor([row["prompt_tokens"] + row["response_tokens"]])).logits[0, 3:-1]
        return torch.distributions.Categorical(logits=logits).entropy()

    found, metrics = train(llama, columns_of(rows), loss("spread_out"))
    assert worst_error(found, plain_gradients(plain, rows, lambda row, _: -entropies(row))) < 1e-5
    assert metrics["entropy"] == pytest.approx(torch.cat(list(map(entropies, rows))).mean().item(), rel=1e-5)
    # A row that is not computed counts by its surprise.
    estimates = [entropies(row) if row["advantage"] else -torch.tensor(row["log_probs"]) for row in rows]
    assert train(llama, columns_of(rows))[1]["entropy"] == pytest.approx(torch.cat(estimates).mean().item(), rel=1e-5)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (loss("averaged"), "must return a loss for each token"),
        (loss("whitened"), "other values alone than among others"),
        (loss("unmasked"), "other values alone than among others"),
        (loss("detached"), "has no gradient"),
        (loss("misnamed"), "has no parameter new_log_probs"),
        (loss("cliped"), 'did you mean "clipped"'),
        (loss("weighted"), 'the column "weight" is missing'),
        (loss("clipped") | {"epsilom": 1}, 'did you mean "epsilon"'),
        (loss("clipped") | {"epsilon": "wide"}, "epsilon must be a number"),
        (loss("clipped") | {"clip": 0.1}, "clip has no effect on the loss clipped"),
        ({"loss": "gspo", "dual_clip": 3}, "dual_clip has no effect on the loss gspo"),
        ({"loss": "gpso"}, 'did you mean "gspo"'),
        ({"loss": "dr_grpo"}, "seq-mean-token-sum-norm"),
        ({"importance_cap": 0.5}, "at least 1"),
        ({"mask_truncated": True}, 'the column "truncated" is missing'),
    ],
)
def test_mistakes_are_named(llama, rows, args, message):
    with pytest.raises(callboard.InvalidError, match=message):
        train(llama, columns_of(rows), args)


def test_trls_epsilon_is_not_taken_for_adams(llama):
    with pytest.raises(callboard.InvalidError, match="TRL's is `clip`"):
        testing.build(hf.Trainer, {"model": llama, "epsilon": 0.2})


def test_check_knows_the_columns_that_a_loss_reads(check, llama, tmp_path):
    shutil.copy(LOSSES, tmp_path)
    (tmp_path / "data.jsonl").write_text('{"prompt": "a", "weigth": 1}\n' * 4)
    described = pipeline(llama, loss="python:user_losses.py:weighted") | {"version": 1}
    described["data"]["path"] = "data.jsonl"
    (tmp_path / "it.yaml").write_text(json.dumps(described))
    assert 'reads the column "weight"' in check(2, tmp_path / "it.yaml")
    check(0, tmp_path / "it.yaml", "--set", "data.columns.weight=weigth")


@pytest.mark.parametrize(
    ("columns", "origin", "options", "is_on"),
    [
        ({"weight_version": 4}, SAMPLED, {}, False),
        ({"weight_version": 3}, SAMPLED, {}, True),
        ({"weight_version": 4}, callboard.Origin(temperature=1, sampler="vllm"), {}, True),
        ({"weight_version": 4}, SAMPLED, {"config": {"dtype": "bfloat16"}}, True),
        ({}, SAMPLED, {}, True),
        ({}, callboard.Origin(), {}, False),
        ({"weight_version": 3}, SAMPLED, {"args": {"importance_cap": 0}}, False),
        ({"weight_version": 4}, SAMPLED, {"args": {"importance_cap": 3}}, True),
    ],
)
def test_the_correction_is_on_where_the_sampler_can_differ(llama, rows, columns, origin, options, is_on):
    given = columns_of([row | columns for row in rows])
    _, metrics = train(llama, given, origins={"response_tokens": origin}, step=5, weight_version=4, **options)
    assert ("sampler_gap" in metrics) == is_on


def test_the_correction_weights_tokens_and_clips_against_the_weights_before_the_step(llama, plain, rows):
    rows = [row | {"advantage": row["advantage"] or 1.0} for row in rows]
    old = [plain_log_probs(plain, row["prompt_tokens"], row["response_tokens"]).detach() for row in rows]
    rows = [row | {"old": each} for row, each in zip(rows, old, strict=True)]

    def decoupled(row, new):
        weights = (row["old"] - torch.tensor(row["log_probs"])).exp().clamp(max=2)
        return weights * user_losses.clipped(new, row["old"], row["advantage"])[0]

    trainer = testing.build(hf.Trainer, {"model": llama, "max_grad_norm": 0, "learning_rate": 0.02})
    moved, errors = transformers.AutoModelForCausalLM.from_pretrained(llama), []

    def compare(*_):
        moved.load_state_dict(trainer.module.state_dict())
        found = {name: each.grad for name, each in trainer.module.named_parameters()}
        errors.append(worst_error(found, plain_gradients(moved, rows, decoupled)))

    trainer.optimizer.register_step_pre_hook(compare)
    columns = {key: column for key, column in columns_of(rows).items() if key != "old"}
    metrics = testing.call(trainer, "train", columns, {"importance_cap": 2, "epochs": 3, "dual_clip": 0}).metrics
    assert len(errors) == 3 and max(errors) < 1e-4 and metrics["clip_fraction"] > 0
    gaps = torch.cat([row["old"] - torch.tensor(row["log_probs"]) for row in rows])
    assert metrics["sampler_gap"] == pytest.approx(gaps.abs().mean().item(), rel=1e-4)
    assert metrics["importance_cap_fraction"] == pytest.approx((gaps > math.log(2)).float().mean().item())


def test_stale_samples_are_corrected_alike_on_one_rank_and_on_two(head, llama):
    stale = pipeline(llama, config={"epsilon": 0.01}, mini_batch_rows=8) | {"max_staleness": 1}
    one = head(stale, records=RECORDS)
    two = head(stale, "--set=models.trainer.replicas=2", "--set=models.trainer.config.strategy=fsdp", records=RECORDS)
    for run in (one, two):
        assert [line.get("trainer/sampler_gap", 0) > 0 for line in run.lines("metrics.jsonl")] == [False, True, True]
    assert two.series("trainer/entropy") == pytest.approx(one.series("trainer/entropy"), rel=1e-4)
    torch.testing.assert_close(two.weights("trainer"), one.weights("trainer"), rtol=0, atol=1e-5)


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_the_schedules_are_those_of_transformers_after_the_warm_up(llama, rows, schedule):
    trainer = testing.build(hf.Trainer, {"model": llama, "learning_rate": 1, "schedule": schedule, "warmup_steps": 2})
    rates = []
    trainer.optimizer.step = lambda: rates.append(trainer.optimizer.param_groups[0]["lr"])
    for step in range(1, 8):
        assert (
            testing.call(trainer, "train", columns_of(rows), step=step, total_steps=7).metrics["learning_rate"]
            == rates[-1]
        )
    theirs = transformers.get_scheduler(schedule, torch.optim.SGD([torch.zeros(1)]), 2, 7).lr_lambdas[0]
    assert rates == pytest.approx([0.5, 1, *map(theirs, range(2, 7))])


def test_a_subclasss_optimizer_and_a_schedule_are_right_across_a_resume(head, llama):
    described = pipeline(llama, f"python:{LOSSES}:Adamax", {"schedule": "cosine"}) | {"checkpoint": {"every_steps": 1}}
    whole = head(described, "--set=checkpoint.keep=4", records=RECORDS)
    rates, weights = whole.series("trainer/learning_rate"), whole.weights("trainer")
    assert rates == pytest.approx([0.01, 0.0075, 0.0025]) and (weights["model.norm.weight"] == 1).all()
    for lost in ("final", *sorted(path for path in (whole.folder / "checkpoints").glob("step-*"))[-2:]):
        shutil.rmtree(whole.folder / lost) if not (whole.folder / lost).is_symlink() else (whole.folder / lost).unlink()
    resumed = head(whole.folder.parent / "pipeline.yaml", "--set=checkpoint.keep=4", "--resume", out=whole.folder)
    assert resumed.series("trainer/learning_rate") == rates
    torch.testing.assert_close(resumed.weights("trainer"), weights, rtol=0, atol=0)
