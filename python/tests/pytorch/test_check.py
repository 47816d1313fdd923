"""What `head check` makes of models of real shapes, of which there is only a config.json."""

import json
import re
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[3] / "configs" / "gpu"
# Of Qwen2.5: width, inner width, layers, heads and heads of keys.
SHAPES = {"7B": (3584, 18944, 28, 28, 4), "32B": (5120, 27648, 64, 40, 8), "72B": (8192, 29568, 80, 64, 8)}
KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    folders = {size: tmp_path_factory.mktemp(size) for size in SHAPES}
    for size, folder in folders.items():
        config = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "torch_dtype": "bfloat16"}
        config |= {"vocab_size": 152064, "max_position_embeddings": 32768, "tie_word_embeddings": False}
        (folder / "config.json").write_text(json.dumps(config | dict(zip(KEYS, SHAPES[size], strict=True))))
    return folders


def sets(**settings):
    """A double underscore in a key stands for a dot."""
    return [part for key, value in settings.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]


def on(policy, trainer=None):
    return sets(models__policy__config__model=policy, models__trainer__config__model=trainer or policy)


def row(text, model):
    """Returns the GiB of weights, gradients, optimizer, activations, cache and CUDA."""
    cells = re.split(r"\s\s+", re.search(rf"^{model} .*GiB.*", text, re.MULTILINE)[0])[2:8]
    units = {"GiB": 1, "MiB": 1 / 1024}
    return [0 if cell == "-" else float(cell.split()[0]) * units[cell.split()[1]] for cell in cells]


def test_the_7b_recipe_fits_one_node(check, qwen):
    text = check(0, RECIPES / "7b.yaml", "--simulate-gpus", "8", *on(qwen["7B"]))
    assert "warning" not in text and "not checked" not in text
    parameters = 7_615_616_512 / 2**30  # as published
    assert row(text, "policy")[0] == pytest.approx(2 * parameters, rel=0.005)
    assert row(text, "trainer")[:3] == pytest.approx([each * parameters / 8 for each in (4, 4, 8)], rel=0.005)
    assert re.search(r":\d+ +14.2 GiB +99.3 GiB", text) and "113 GiB for a checkpoint" in text


def test_dpo_without_a_reference_needs_room_for_a_frozen_copy(check, qwen):
    flags = RECIPES.parent / "hf/dpo.yaml", "--simulate-gpus", "8", "--set=evaluation=null"
    trainer = {"model": str(qwen["7B"]), "strategy": "fsdp", "gradient_checkpointing": True}
    flags += (*sets(models__trainer__config=json.dumps(trainer), models__trainer__replicas=4),)
    flags += (*sets(models__trainer__resources__gpus=1),)
    frozen = {"actor": "python:callboard.hf:Reference", "config": {"model": str(qwen["7B"])}, "resources": {"gpus": 1}}
    reference = sets(models__frozen=json.dumps(frozen), flow="[{call: frozen.pair_log_probs}, {call: trainer.dpo}]")
    weights = [row(check(0, *flags, *others), "trainer")[0] for others in (reference, [])]
    assert weights[1] == pytest.approx(1.5 * weights[0], rel=0.01)


def test_the_32b_recipe_fits_four_nodes_if_their_stores_are_large(check, qwen):
    command = (RECIPES / "32b.yaml", "--workers", "4", "--simulate-gpus", "8x80GiB", *on(qwen["32B"]))
    text = check(0, *command, "--store-size", "160GiB")
    assert "warning" not in text and "not checked" not in text
    assert sorted(re.findall(r":\d+ +(\S+) GiB of 160 GiB", text)) == ["122", "122", "61.0", "61.0"]
    refusal = check(2, *command, "--store-size", "76GiB")
    assert "must hold about 122 GiB of weights; raise --store-size" in refusal


def test_what_cannot_fit_is_refused_with_the_setting_that_helps(check, qwen):
    sizes = sets(models__reference__config__model=qwen["72B"], models__trainer__config__strategy="ddp")
    text = check(2, "configs/gsm8k.yaml", "--simulate-gpus", "4x80GiB", *on(qwen["72B"], qwen["7B"]), *sizes)
    assert re.search(r"gsm8k.yaml:\d+:\d+: policy needs at least 135 GiB on a GPU of 80.0 GiB.*builtin:vllm", text)
    assert re.search(r"reference needs .*set config.strategy to fsdp and give it more ranks", text)
    assert re.search(r"trainer needs at least 113 GiB .*set config.strategy to fsdp, or set config.lora", text)
    assert re.search(r"policy is qwen2 with 80 layers .* of trainer, which is qwen2 with 28 layers", text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"policy needs at least 135 GiB .*raise resources.gpus"),
        ({"models__policy__resources__gpus": 3}, r"the 64 attention heads .* cannot be shared among 3 GPUs"),
        ({"models__policy__ranks": 2, "models__policy__actor": "builtin:sglang"}, r"policy: ranks is 2"),
    ],
    ids=["one-gpu", "heads", "ranks"],
)
def test_an_engine_that_could_not_start_is_refused(check, qwen, tmp_path, settings, message):
    (tmp_path / "data.jsonl").write_text('{"prompt": "a"}\n')
    policy = {"actor": "builtin:vllm", "config": {"model": str(qwen["72B"])}, "resources": {"gpus": 1}}
    pipeline = {"data": {"path": "data.jsonl"}, "models": {"policy": policy}, "flow": [{"call": "policy.generate"}]}
    (tmp_path / "p.yaml").write_text(json.dumps({"version": 1} | pipeline))
    assert re.search(message, check(2, tmp_path / "p.yaml", "--simulate-gpus", "8x80GiB", *sets(**settings)))


def test_a_budget_that_may_never_be_filled_only_draws_a_warning(check, qwen):
    budget = sets(flow__3__args__micro_batch_tokens=1_000_000)
    text = check(0, RECIPES / "7b.yaml", "--simulate-gpus", "8", *on(qwen["7B"]), *budget)
    assert re.search(r"warning: trainer may run out of memory.*lower micro_batch_tokens", text)


def test_layouts_that_nccl_cannot_run_are_refused(check, llama):
    models = [*on(llama), *sets(models__reference__config__model=llama)]
    layout = sets(
        models__trainer__resources__gpus=0.5, models__policy__sync="channel", models__policy__resources="null"
    )
    text = check(2, "configs/gsm8k.yaml", "--simulate-gpus", "2", *models, *layout)
    assert "two ranks of trainer would share a GPU" in text and "a channel cannot join CPUs and GPUs" in text

    shared = sets(models__policy__colocate="main", models__trainer__colocate="main", models__policy__sync="channel")
    text = check(2, "configs/gsm8k.yaml", "--simulate-gpus", "4", *models, *shared)
    assert "two members of the channel from trainer to policy would share a GPU" in text
