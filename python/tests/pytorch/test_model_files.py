"""What is loaded is what is saved, and what cannot be is refused."""

import importlib.metadata
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from families import (
    changed,
    edit,
    exported,
    log_probs,
    reload,
    rewrite,
    sample,
    save,
    save_family,
    stored,
    trained,
)

import callboard
from callboard import hf, testing
from callboard.hf import _versions
from callboard.hf._engine import _saving

CLASSIFIER = transformers.AutoModelForSequenceClassification
ACTORS = [hf.Policy, hf.Reference, hf.Trainer, hf.Critic, hf.RewardTrainer, hf.Reward]


def without(model, pattern):
    rewrite(model, {name: tensor for name, tensor in stored(model).items() if not re.search(pattern, name)})
    return {"model": model}


@pytest.mark.parametrize("actor", ACTORS)
def test_a_missing_tensor_is_refused_by_name(actor, tmp_path):
    with pytest.raises(callboard.InvalidError, match=r"is missing model\.layers\.1\.mlp\.up_proj\.weight, which"):
        testing.build(actor, without(save_family(tmp_path, "llama"), "1.mlp.up_proj"))


@pytest.mark.parametrize(
    ("family", "lost"),
    [
        ("qwen3", "lm_head.weight"),
        ("qwen3_moe", "layers.0.mlp.experts.3.up_proj"),
        ("qwen3_moe", "layers.0.mlp.experts.11."),
        ("deepseek_v3", "e_score_correction_bias"),
        ("qwen3_5", "visual.merger"),
    ],
)
def test_so_is_an_output_layer_an_expert_a_buffer_or_part_of_a_tower(family, lost, tmp_path):
    with pytest.raises(callboard.InvalidError, match=f"is missing .*{lost}"):
        testing.build(hf.Trainer, without(save_family(tmp_path, family), lost))


def test_only_a_new_head_may_be_missing(tmp_path):
    reward = without(save_family(tmp_path / "reward", "llama", auto_class=CLASSIFIER, num_labels=1), "score")
    with pytest.raises(callboard.InvalidError, match=r"is missing score\.weight"):
        testing.build(hf.RewardTrainer, reward)

    encoder = save_family(tmp_path / "encoder", "bert", auto_class=transformers.AutoModelForMaskedLM)
    trainer = testing.build(hf.RewardTrainer, {"model": encoder, "lora": {"rank": 2}, "learning_rate": 0.01})
    before = exported(trainer)
    testing.call(trainer, "train", {"chosen": ["a cat"], "rejected": ["the dog"]})
    result = save(trainer, tmp_path / "result")
    assert {"bert.pooler.dense.weight", "classifier.weight"} <= changed(before, stored(result))
    assert type(reload(result)) is transformers.BertForSequenceClassification
    assert not any(name.startswith("cls.") for name in stored(result))
    with pytest.raises(callboard.InvalidError, match="give a causal language model"):
        testing.build(hf.Policy, {"model": encoder})


def test_damaged_files_and_a_missing_tokenizer_are_refused(tmp_path):
    model = save_family(tmp_path, "qwen3")
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(callboard.InvalidError, match="tokenizer"):
        testing.build(hf.Policy, {"model": model})
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-100])
    with pytest.raises(callboard.InvalidError, match="cannot load the model"):
        testing.build(hf.Policy, {"model": model})


def test_an_openrlhf_reward_model_has_its_head(tmp_path):
    model = save_family(tmp_path, "llama")
    head = torch.randn(1, 32)
    rewrite(model, stored(model) | {"value_head.weight": head})
    edit(tmp_path / "config.json", architectures=["RewardModel"], value_head_prefix="value_head")
    assert testing.build(hf.Reward, {"model": model})._network.model.score.weight.equal(head)


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["full", "lora"])
@pytest.mark.parametrize("family", ["qwen3_5", "gemma3"])
def test_what_text_does_not_reach_is_kept_as_it_was(family, lora, tmp_path):
    base = tmp_path / "base"
    model = save_family(base, family)
    rewrite(model, stored(model) | {"mtp.fc.weight": torch.randn(4, 4).bfloat16()})
    (base / "preprocessor_config.json").write_text('{"do_resize": false}')
    (base / "generation_config.json").write_text('{"temperature": 0.6, "eos_token_id": [2, 9]}')
    files = {name: (base / name).read_text() for name in ("preprocessor_config.json", "generation_config.json")}
    before = stored(model)
    trainer, _ = trained(model, lora=lora, weight_decay=0.5)
    shutil.rmtree(base)

    result = Path(save(trainer, tmp_path / "result"))
    moved = changed(before, stored(result))
    assert moved and all("language_model" in name or "lm_head" in name for name in moved)
    assert {name: (result / name).read_text() for name in files} == files
    assert exported(trainer).keys() == before.keys()
    state = torch.distributed.checkpoint.FileSystemReader(result / "training-state-1").read_metadata()
    assert not any(re.search("vis|projector", key) for key in state.state_dict_metadata)


def test_a_config_keeps_the_keys_that_an_older_reader_knows(tmp_path):
    model, file = save_family(tmp_path / "base", "llama"), tmp_path / "base/config.json"
    config = {key: it for key, it in json.loads(file.read_text()).items() if key not in ("rope_parameters", "dtype")}
    config |= {"rope_theta": 5e5, "torch_dtype": "bfloat16", "do_sample": True, "top_k": 7}
    file.write_text(json.dumps(config))
    (tmp_path / "base/generation_config.json").unlink()
    result = save(trained(model, lora={"rank": 2})[0], tmp_path / "result")
    assert json.loads(Path(result, "config.json").read_text()) == config | {"torch_dtype": "float32"}
    assert reload(result).generation_config.top_k == 7


def test_a_family_without_the_actors_head_is_refused(tmp_path):
    model = save_family(tmp_path, "rwkv")
    with pytest.raises(callboard.InvalidError, match="has no AutoModelForTokenClassification"):
        testing.build(hf.Critic, {"model": model})


def test_buffers_and_float32_tensors_of_a_bfloat16_model_keep_their_values(tmp_path):
    model = save_family(tmp_path / "base", "deepseek_v3")
    before = {
        name: torch.rand_like(tensor) if re.search(r"bias|norm|\.experts.*down", name) else tensor.bfloat16()
        for name, tensor in stored(model).items()
    }
    rewrite(model, before)
    edit(tmp_path / "base/config.json", dtype="bfloat16")
    config = {"model": model, "dtype": "bfloat16"}
    trainer = testing.build(hf.Trainer, config)
    result = save(trainer, tmp_path / "result")
    assert not changed(before, stored(result)) and reload(result).dtype == torch.float32

    policy, other = (testing.build(hf.Policy, config) for _ in range(2))
    for tensor in policy._network.model.state_dict().values():
        tensor.zero_()
    policy._network.assign(exported(trainer).items())
    assert not changed(other._network.model.state_dict(), policy._network.model.state_dict())


def test_a_bfloat16_gemma_computes_alike_in_the_policy_and_the_trainer(tmp_path):
    model = save_family(tmp_path, "gemma3")
    reload(model).bfloat16().save_pretrained(model)
    policy = testing.build(hf.Policy, {"model": model})
    samples = sample(policy)
    assert log_probs(testing.build(hf.Trainer, {"model": model}), samples) == log_probs(policy, samples)


@pytest.mark.parametrize("same", [True, False])
def test_an_output_layer_that_is_stored_although_tied_is_saved(same, tmp_path):
    model = save_family(tmp_path / "base", "llama")
    before = stored(model)
    before["lm_head.weight"] = before["model.embed_tokens.weight"] * (1 if same else 2)
    Path(model, "model.safetensors").unlink()
    torch.save(before, Path(model, "pytorch_model.bin"))
    trainer, samples = trained(model)
    result = save(trainer, tmp_path / "result")
    after = stored(result)
    assert "lm_head.weight" in changed(before, after)
    assert after["lm_head.weight"].equal(after["model.embed_tokens.weight"]) == same
    assert reload(result).config.tie_word_embeddings == same
    assert log_probs(testing.build(hf.Reference, {"model": result}), samples) == log_probs(trainer, samples)


def test_experts_that_are_stored_transposed_stay_so(tmp_path):
    text = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    model = save_family(tmp_path, "qwen3_vl_moe", tower=tower, **text)
    published = {"gate_up_proj": (4, 32, 16), "down_proj": (4, 8, 32)}
    before = {name: torch.randn(published.get(name.split(".")[-1], it.shape)) for name, it in stored(model).items()}
    rewrite(model, before)
    weights = exported(testing.build(hf.Trainer, {"model": model, "lora": {"rank": 2}}))
    assert not changed(before, weights)
    policy = testing.build(hf.Policy, {"model": model})._network
    doubled = {name: tensor * 2 for name, tensor in policy.model.state_dict().items()}
    policy.assign((name, tensor * 2) for name, tensor in weights.items())
    assert not changed(doubled, policy.model.state_dict())


def test_a_large_model_is_written_in_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(_saving, "_SHARD_BYTES", 40_000)
    model = save_family(tmp_path / "base", "qwen3_moe")
    result = Path(save(testing.build(hf.Trainer, {"model": model}), tmp_path / "result"))
    shards = list(result.glob("model-*-of-*.safetensors"))
    assert len(shards) > 2 and {file.stat().st_mode for file in shards} == {(result / "config.json").stat().st_mode}
    assert not changed(reload(model).state_dict(), reload(result).state_dict())
    assert not changed(stored(model), exported(testing.build(hf.Trainer, {"model": str(result)})))


def test_what_cannot_be_saved_is_refused_at_set_up(tmp_path, monkeypatch):
    model = save_family(tmp_path, "llama")
    with monkeypatch.context() as patch:
        patch.setattr(transformers.PreTrainedTokenizerBase, "save_pretrained", lambda *_: json.dumps({1}))
        with pytest.raises(callboard.InvalidError, match="could be trained but not saved"):
            testing.build(hf.Trainer, {"model": model})
    edit(tmp_path / "config.json", quantization_config={"quant_method": "gptq", "bits": 4})
    with pytest.raises(callboard.InvalidError, match="is quantized with gptq"):
        testing.build(hf.Trainer, {"model": model, "lora": {}})


def test_an_mxfp4_model_is_trained_and_saved_unpacked(tmp_path):
    model = save_family(tmp_path / "base", "gpt_oss", intermediate_size=32)
    plain, packed = stored(model), {}
    for name, tensor in plain.items():
        if name.endswith("_proj"):
            packed[f"{name}_blocks"] = torch.randint(256, (4, tensor.shape[2], 1, 16), dtype=torch.uint8)
            packed[f"{name}_scales"] = torch.full((4, tensor.shape[2], 1), 123, dtype=torch.uint8)
        else:
            packed[name] = tensor
    rewrite(model, packed)
    edit(tmp_path / "base/config.json", quantization_config={"quant_method": "mxfp4"})
    trainer, samples = trained(model)
    result, policy = save(trainer, tmp_path / "result"), testing.build(hf.Policy, {"model": model})
    assert stored(result).keys() == plain.keys() and "quant" not in Path(result, "config.json").read_text()
    policy._network.assign(exported(trainer).items())
    for actor in (policy, testing.build(hf.Reference, {"model": result})):
        assert log_probs(actor, samples) == pytest.approx(log_probs(trainer, samples), abs=1e-4)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt2", "qwen3_5"])
def test_a_policy_also_takes_the_names_that_a_model_has_in_memory(family, tmp_path):
    model, other = (save_family(tmp_path / str(seed), family, seed=seed) for seed in (0, 1))
    policy = testing.build(hf.Policy, {"model": model})
    samples = sample(policy)
    policy._network.assign(transformers.AutoModelForCausalLM.from_pretrained(other).named_parameters())
    assert log_probs(policy, samples) == log_probs(testing.build(hf.Reference, {"model": other}), samples)


def test_a_policy_refuses_weights_that_lack_an_expert_or_do_not_fit(tmp_path):
    model = save_family(tmp_path, "qwen3_moe")
    assign, weights = testing.build(hf.Policy, {"model": model})._network.assign, stored(model)
    name = "model.layers.1.mlp.experts.10.up_proj.weight"
    with pytest.raises(callboard.InvalidError, match=r"layers\.1\.mlp\.experts\.gate_up_proj did not arrive"):
        assign(weight for weight in weights.items() if weight[0] != name)
    with pytest.raises(callboard.InvalidError, match=f"has no weight {name} of shape"):
        assign((weights | {name: weights[name].T}).items())


_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
_FACTORS = {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.mark.parametrize(
    ("family", "rope", "limit"),
    [
        ("qwen3", _YARN, 512),
        ("qwen3", {"type": "yarn", "factor": 2.0}, 256),
        ("qwen3", _YARN | {"original_max_position_embeddings": 32}, 128),
        ("llama", {"type": "linear", "factor": 2.0}, 256),
        ("llama", {"rope_type": "dynamic", "factor": 3.0}, 384),
        ("llama", _LLAMA3 | {"factor": 8.0, "original_max_position_embeddings": 64}, 128),
        ("llama", _FACTORS | {"rope_type": "longrope", "factor": 4.0, "original_max_position_embeddings": 32}, 128),
        ("gemma3_text", {"rope_type": "linear", "factor": 8.0}, 128),
    ],
)
def test_the_context_length_honours_rope_scaling_once(family, rope, limit, tmp_path):
    model = save_family(tmp_path, family)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["rope_parameters"]
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_scaling": rope}))
    reference = testing.build(hf.Reference, {"model": model})
    rows = {"prompt_tokens": [[5] * (limit - 1), [5] * limit], "response_tokens": [[6], [6]]}
    dropped = testing.call(reference, "log_probs", rows).dropped
    assert list(dropped) == [1] and f"limit of {limit}" in dropped[1]


def test_the_positions_that_roberta_reserves_hold_no_text(tmp_path):
    model = save_family(tmp_path, "roberta", auto_class=CLASSIFIER, pad_token_id=1)
    reward = testing.build(hf.Reward, {"model": model})
    assert reward._network.max_tokens == 126
    assert testing.call(reward, "score", {"response": ["xyz" * 100]}).metrics["at_length_limit"] == 1


@pytest.mark.parametrize("package", _versions.LOWEST)
def test_an_old_package_is_refused_with_the_command_to_run(package, llama, monkeypatch):
    wanted, version = f"{package}>={_versions.LOWEST[package]}", importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.9.0" if name == package else version(name))
    with pytest.raises(callboard.InvalidError, match=f"pip install '{wanted}'"):
        testing.build(hf.Trainer, {"model": llama, "lora": {"rank": 2}})
    root = Path(__file__).parents[3]
    for file in ("pyproject.toml", "docs/model-files.md"):
        assert wanted in (root / file).read_text()
