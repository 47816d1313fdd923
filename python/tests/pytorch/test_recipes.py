"""The pipelines in configs/hf, for two steps each on a tiny random model."""

import json
import math
import shutil
from pathlib import Path

import pytest
import transformers
from chat_models import make_tokenizer, save_model

from callboard import hf, testing

CONFIGS = Path(__file__).parents[3] / "configs" / "hf"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, llama):
    """A copy of the pipelines that differs only in the model's name."""
    root = tmp_path_factory.mktemp("checkout")
    for file in shutil.copytree(CONFIGS, root / "configs" / "hf").glob("*.yaml"):
        file.write_text(file.read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", llama))
    return root


@pytest.fixture(scope="module")
def recipe(head, checkout):
    def run(name, *settings):
        flags = [part for setting in ("steps=2", *settings) for part in ("--set", setting)]
        run = head(checkout / "configs" / "hf" / f"{name}.yaml", *flags, out=checkout / "runs" / f"hf-{name}")
        assert run.series("step") == [1, 2]
        return run

    return run


@pytest.fixture(scope="module")
def reward_model(recipe):
    return recipe("reward-model", "models.reward.replicas=2", "models.reward.config.lora={rank: 2}")


def test_the_saved_reward_model_is_the_one_that_both_replicas_evaluated(reward_model):
    first, last = reward_model.lines("metrics.jsonl")
    pairs = [json.loads(line) for line in (CONFIGS / "data" / "pairs-held-out.jsonl").read_text().splitlines()]
    saved = testing.build(hf.Reward, {"model": str(reward_model.folder / "final" / "reward")})
    margins = testing.call(saved, "compare", {key: [pair[key] for pair in pairs] for key in pairs[0]}).columns["margin"]
    assert last["eval/margin/mean"] == pytest.approx(sum(margins) / len(margins), abs=1e-5)
    assert last["eval/margin/mean"] != pytest.approx(first["baseline/margin/mean"], abs=1e-5)


def test_ppo_trains_both_models(recipe, reward_model):
    run = recipe("ppo")
    first, last = run.lines("metrics.jsonl")
    assert first["advantage/kl"] == pytest.approx(0, abs=1e-5) and last["advantage/kl"] != 0
    assert min(last["critic/grad_norm"], last["trainer/grad_norm"], last["reward/std"]) > 0
    assert {"eval/carry/score/mean", "eval/no-carry/score/mean"} <= last.keys()


def test_grpo_runs_as_reinforce_pp(recipe):
    last = recipe("grpo", "flow.3.call=advantage.reinforce_pp").lines("metrics.jsonl")[-1]
    assert last["reward/mean"] == pytest.approx(last["match/mean"] + 0.1 * last["brevity/mean"], rel=1e-5)
    assert last["filter/kept_groups"] == 4 and last["trainer/grad_norm"] > 0


@pytest.mark.parametrize("name", ["lookup", "lora"])
def test_the_lookup_recipes_evaluate_before_and_after(recipe, name):
    run = recipe(name, "evaluation.prompts=8", "data.prompts_per_step=2")
    first, last = run.lines("metrics.jsonl")
    assert "baseline/reward/mean" in first and "eval/reward/mean" in last
    assert ("trainer/kl" in last) == (run.folder / "final/trainer/adapter").exists() == (name == "lora")


def test_sft_dpo_dapo_and_distillation_each_go_on_from_those_before(recipe, head, checkout, llama):
    short = "evaluation.prompts=8"
    first, last = recipe("sft", short, "models.trainer.config.learning_rate=0.01").lines("metrics.jsonl")
    assert last["eval/trainer/loss"] < first["baseline/trainer/loss"]
    first, last = recipe("dpo", short).lines("metrics.jsonl")
    assert first["baseline/trainer/loss"] == pytest.approx(math.log(2), abs=1e-4) and last["eval/margin/std"] > 0
    brevity = "models.reward={actor: 'builtin:brevity-reward', config: {max_characters: 20}}"
    last = recipe("dapo", short, brevity).lines("metrics.jsonl")[-1]
    assert 0 < last["truncated/mean"] < 1 and last["trainer/grad_norm"] > 0 and "eval/reward/mean" in last
    # Two steps have hardly moved the teacher, so the model that SFT began with is the one to learn from.
    flags = "steps=8", short, "models.trainer.config.learning_rate=0.005", f"models.teacher.config.model={llama}"
    divergences = head(checkout / "configs/hf/distill.yaml", *(f"--set={it}" for it in flags)).series(
        "trainer/teacher_kl"
    )
    assert 0 < divergences[-1] < 0.75 * divergences[0]


def test_best_of_n_saves_one_row_for_each_prompt(recipe, reward_model):
    run = recipe("best-of-n")
    rows = run.lines("rows.jsonl")
    assert len({str(row["prompt"]) for row in rows}) == len(rows) == 16
    assert max(row["reward"] for row in rows) == pytest.approx(max(run.series("reward/max")))


def test_multi_turn_masks_what_the_game_says(recipe, llama):
    run = recipe("multi-turn", "save_rows=true", "flow.0.max_turns=2")
    decode = transformers.AutoTokenizer.from_pretrained(llama).decode
    for row in run.lines("rows.jsonl"):
        masked = [token for token, kept in zip(row["response_tokens"], row["loss_mask"], strict=True) if not kept]
        assert decode(masked, skip_special_tokens=True) == "\nuser:eply with a whole number\nassistant:"
        assert row["guesses"] == 2
    assert run.series("trainer/approx_kl") == pytest.approx([0, 0], abs=1e-4)


def test_the_calculator_is_shown_in_sft_as_the_agent_shows_it(head, tmp_path):
    model = save_model(tmp_path / "model", make_tokenizer(None), max_position_embeddings=512)
    for file in shutil.copytree(CONFIGS, tmp_path / "configs/hf").glob("calculator*.yaml"):
        file.write_text(file.read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", model))
    flags = [f"--set={it}" for it in ("steps=1", "evaluation.prompts=2", "data.prompts_per_step=2", "save_rows=true")]
    head(tmp_path / "configs/hf/calculator-sft.yaml", *flags, out=tmp_path / "runs/hf-calculator-sft")
    run = head(tmp_path / "configs/hf/calculator.yaml", *flags)
    assert {"baseline/reward/mean", "eval/reward/mean", "agent/turns"} <= run.lines("metrics.jsonl")[0].keys()
    tokenizer, row = (
        transformers.AutoTokenizer.from_pretrained(run.folder / "final/trainer"),
        run.lines("rows.jsonl")[0],
    )
    shown = json.loads((CONFIGS / "data/products-conversations.jsonl").read_text().splitlines()[0])["tools"]
    taught = tokenizer.apply_chat_template(row["prompt"], shown, add_generation_prompt=True, return_dict=False)
    assert row["prompt_tokens"] == taught and "calculate(expression)" in tokenizer.decode(taught)
