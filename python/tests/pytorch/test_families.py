"""Every family samples what its trainer scores, and comes out of training as the model that went in."""

import json
from pathlib import Path

import pytest
from families import (
    FAMILIES,
    PROMPTS,
    byte_level,
    changed,
    exported,
    log_probs,
    reload,
    sample,
    save,
    save_family,
    sentencepiece_style,
    stored,
    train,
)

from callboard import hf, testing


def sampled_log_probs(samples):
    return [value for row in samples.columns["log_probs"] for value in row]


@pytest.mark.parametrize(
    ("tokenizer", "spare_rows", "lora"),
    [(byte_level, 40, None), (sentencepiece_style, 0, {"rank": 2})],
    ids=["byte-level", "sentencepiece-lora"],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_update_clips_nothing_and_the_result_is_the_same_model(family, tokenizer, spare_rows, lora, tmp_path):
    model = save_family(tmp_path / "base", family, tokenizer, spare_rows)
    for temperature in (0.6, 1.4):
        policy = testing.build(hf.Policy, {"model": model})
        trainer = testing.build(hf.Trainer, {"model": model, "learning_rate": 0.01, "lora": lora})
        samples = sample(policy, temperature)
        assert max(map(max, samples.columns["response_tokens"])) < len(policy._network.tokenizer)
        assert log_probs(trainer, samples) == pytest.approx(sampled_log_probs(samples), abs=1e-3)
        metrics = train(trainer, samples)
        assert metrics["clip_fraction"] == 0 and metrics["approx_kl"] == pytest.approx(0, abs=1e-4)

    learnt = log_probs(trainer, samples)
    assert learnt != pytest.approx(sampled_log_probs(samples), abs=1e-2)
    policy._network.assign(exported(trainer).items())
    assert log_probs(policy, samples) == pytest.approx(learnt, abs=1e-3)

    result = save(trainer, tmp_path / "result")
    assert type(reload(result)) is type(reload(model))
    assert changed(stored(model), stored(result)) and not changed(exported(trainer), stored(result))
    assert log_probs(testing.build(hf.Reference, {"model": result}), samples) == pytest.approx(learnt, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "sync", "config"),
    [
        ("qwen3_moe", "store", {"strategy": "fsdp", "lora": {"rank": 2}, "gradient_checkpointing": True}),
        ("qwen3_5_moe", "channel", {"strategy": "ddp", "weight_decay": 0.1}),
    ],
)
def test_a_whole_run_on_two_ranks_and_its_resume(head, family, sync, config, tmp_path):
    model = save_family(tmp_path, family, spare_rows=7)
    pipeline = {
        "steps": 2,
        "data": {"prompts_per_step": 4, "epochs": 3},
        "models": {
            "policy": {
                "actor": "python:callboard.hf:Policy",
                "config": {"model": model},
                "weights_from": "trainer",
                "sync": sync,
            },
            "trainer": {
                "actor": "python:callboard.hf:Trainer",
                "config": {"model": model, "learning_rate": 0.02} | config,
                "trains": True,
                "replicas": 2,
            },
        },
        "flow": [
            {"call": "policy.generate", "args": {"max_new_tokens": 12, "temperature": 0.7}},
            {"call": "trainer.train"},
        ],
    }
    run = head(pipeline, records=[{"prompt": prompt, "advantage": i - 1.5} for i, prompt in enumerate(PROMPTS)])
    if "lora" in config:
        head(run.folder.parent / "pipeline.yaml", "--resume", "--set", "steps=3", out=run.folder)
    assert set(run.series("trainer/clip_fraction")) == {0}
    assert max(map(abs, run.series("trainer/approx_kl"))) < 1e-4

    result = run.folder / "final/trainer"
    moved = changed(stored(model), stored(result))
    assert any(".experts." in name for name in moved) and not any("visual" in name for name in moved)
    configs = [json.loads(Path(folder, "config.json").read_text()) for folder in (model, result)]
    assert configs[0]["architectures"] == configs[1]["architectures"] and reload(result)
