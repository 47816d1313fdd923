"""PEFT adapters as models, and LoRA in training."""

import shutil
import tarfile
from pathlib import Path

import huggingface_hub
import peft
import pytest
import torch
import transformers
from families import (
    byte_level,
    changed,
    edit,
    exported,
    reload,
    resume,
    rewrite,
    save,
    save_family,
    stored,
    train,
    trained,
)
from safetensors.torch import load_file, save_file

import callboard
from callboard import hf, testing

TOKENS = torch.tensor([[5, 40, 7, 90, 33]])
LORA = {"rank": 2}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def adapt(model, folder, config=None, **settings):
    """Saves a random adapter, and returns peft's logits with it."""
    settings = {"r": 2, "target_modules": "all-linear", "init_lora_weights": False} | settings
    adapted = peft.get_peft_model(model, config or peft.LoraConfig(**settings)).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    adapted.save_pretrained(folder)
    return adapted(input_ids=TOKENS).logits


def assert_gives(logits, model):
    torch.testing.assert_close(model(input_ids=TOKENS).logits, logits, atol=1e-3, rtol=1e-3)


def loaded(actor, folder, **config):
    return testing.build(actor, {"model": str(folder), **config})._network


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"task_type": "CAUSAL_LM"}),
        ("llama", {"use_dora": True, "use_rslora": True}),
        ("llama", {"modules_to_save": ["lm_head", "norm"]}),
        ("llama", {"modules_to_save": ["embed_tokens"]}),
        ("llama", {"target_modules": ["embed_tokens", "q_proj"]}),
        ("llama", {"target_modules": ["lm_head", "v_proj"]}),
        ("llama", {"trainable_token_indices": [5, 7]}),
        ("llama", {"config": peft.IA3Config()}),
        ("gpt2", {}),
        (
            "qwen3_moe",
            {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
        ),
        ("gemma3", {"target_modules": ["q_proj"]}),
        ("qwen3_5", {}),
    ],
)
def test_an_adapter_is_its_base_with_that_merged_in(family, settings, tmp_path):
    base, adapter = save_family(tmp_path / "base", family), tmp_path / "adapter"
    logits = adapt(transformers.AutoModelForCausalLM.from_pretrained(base), adapter, **settings)
    policy = loaded(hf.Policy, adapter)
    assert_gives(logits, policy.model)
    for lora in (None, LORA):
        trainer = testing.build(hf.Trainer, {"model": str(adapter), "lora": lora})
        result = save(trainer, tmp_path / f"result-{bool(lora)}")
        assert_gives(logits, reload(result))
        assert stored(result).keys() - {"lm_head.weight"} == stored(base).keys() - {"lm_head.weight"}
        policy.assign(exported(trainer).items())
    assert_gives(logits, policy.model)
    if family == "llama":
        body = loaded(hf.Critic, adapter).model.model
        assert not changed(policy.model.model.state_dict(), body.state_dict())


@pytest.mark.parametrize(
    "settings", [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}, {"trainable_token_indices": [280]}]
)
def test_an_adapter_brings_its_tokenizer_added_tokens_and_generation_settings(settings, tmp_path):
    model, adapter, tokenizer = reload(save_family(tmp_path / "base", "llama")), tmp_path / "adapter", byte_level()
    tokenizer.add_tokens(["<tool>"])
    model.resize_token_embeddings(len(tokenizer))
    logits = adapt(model, adapter, **settings)
    tokenizer.save_pretrained(adapter)
    (adapter / "generation_config.json").write_text('{"eos_token_id": 9}')
    assert testing.build(hf.Policy, {"model": str(adapter)})._sampler.ends == [2, 9]
    result = save(testing.build(hf.Trainer, {"model": str(adapter)}), tmp_path / "result")
    assert_gives(logits, reload(result))
    assert reload(result).generation_config.eos_token_id == 9
    assert "<tool>" in transformers.AutoTokenizer.from_pretrained(result).get_vocab()


@pytest.mark.parametrize("family", ["llama", "roberta"])
def test_a_reward_adapter_brings_its_head(family, tmp_path):
    encoder = transformers.AutoModelForMaskedLM if family == "roberta" else None
    base, adapter = save_family(tmp_path / "base", family, auto_class=encoder), tmp_path / "adapter"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=1)
    head, targets = ("classifier", ["query"]) if encoder else ("score", "all-linear")
    logits = adapt(model, adapter, task_type="SEQ_CLS", modules_to_save=[head], target_modules=targets)
    assert_gives(logits, loaded(hf.Reward, adapter).model)
    trainer = testing.build(hf.RewardTrainer, {"model": str(adapter), "lora": LORA})
    assert_gives(logits, loaded(hf.Reward, save(trainer, tmp_path / "result")).model)
    if not encoder:
        values = loaded(hf.Critic, adapter).model(input_ids=TOKENS).logits
        torch.testing.assert_close(values[:, -1], logits, atol=1e-3, rtol=0)


def test_a_base_may_be_relative_another_adapter_or_in_the_same_folder(tmp_path, monkeypatch):
    base, first, second = save_family(tmp_path / "base", "llama"), tmp_path / "first", tmp_path / "runs/second"
    logits = adapt(reload(base), first)
    for name in ("../base", "./base"):
        edit(first / "adapter_config.json", base_model_name_or_path=name)
        assert_gives(logits, loaded(hf.Reference, first).model)
    both = shutil.copytree(first, shutil.copytree(base, tmp_path / "runs/both"), dirs_exist_ok=True)
    assert_gives(logits, loaded(hf.Reference, both).model)

    logits = adapt(loaded(hf.Policy, first).model, second)
    edit(second / "adapter_config.json", base_model_name_or_path="first")
    monkeypatch.chdir(tmp_path)
    assert_gives(logits, loaded(hf.Reference, second).model)


def test_an_adapter_and_its_base_may_be_on_the_hub(tmp_path, monkeypatch):
    folders = {name: tmp_path / f"models--org--{name}/snapshots/{'c' * 40}" for name in ("base", "adapter")}
    logits = adapt(reload(save_family(folders["base"], "llama")), folders["adapter"])
    edit(folders["adapter"] / "adapter_config.json", base_model_name_or_path="org/base", revision="v2")
    for folder, ref in zip(folders.values(), ("v2", "main"), strict=True):
        (folder.parents[1] / "refs").mkdir()
        (folder.parents[1] / "refs" / ref).write_text(folder.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert_gives(logits, reload(save(testing.build(hf.Trainer, {"model": "org/adapter"}), tmp_path / "result")))


def test_an_adapter_that_cannot_be_merged_whole_is_refused(tmp_path):
    base, adapter = save_family(tmp_path / "base", "llama"), tmp_path / "adapter"
    adapt(reload(base), adapter)

    def refused(message, actor=hf.Policy):
        with pytest.raises(callboard.InvalidError, match=message):
            loaded(actor, adapter)

    refused("no trained score.weight", hf.Reward)
    for name, message in [
        ("./gone", "its base model './gone' cannot be found; set base_model_name_or_path in .*adapter_config.json"),
        (None, "its base model None cannot be found"),
        (str(adapter), "is its own base"),
        (
            save_family(tmp_path / "shallow", "llama", num_hidden_layers=1),
            r"has no layer for the tensor model\.layers\.1",
        ),
        (save_family(tmp_path / "wide", "llama", hidden_size=64), "(?s)cannot merge.*size mismatch"),
        (without_norm(save_family(tmp_path / "damaged", "llama")), r"is missing model\.norm\.weight"),
    ]:
        edit(adapter / "adapter_config.json", base_model_name_or_path=name)
        refused(message)

    edit(adapter / "adapter_config.json", base_model_name_or_path=base)
    file = adapter / "adapter_model.safetensors"
    save_file({name: it.clone() for name, it in load_file(file).items() if "1.mlp.up_proj.lora_B" not in name}, file)
    refused(r"lacks the tensor model\.layers\.1\.mlp\.up_proj\.lora_B\.weight")
    adapt(reload(base), adapter, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    refused("give a LoRA adapter")


def without_norm(model):
    rewrite(model, {name: tensor for name, tensor in stored(model).items() if name != "model.norm.weight"})
    return model


def kinds(names):
    """Returns what the tensors are within their layer's MLP, whichever layer and expert they belong to."""
    parts = [name.removesuffix(".weight").split(".")[4:] for name in names if "attn" not in name]
    return {".".join(part for part in each if not part.isdigit()) for each in parts}


_MATRICES = {"experts.gate_proj", "experts.up_proj", "experts.down_proj"}
_BY_NAME = ["gate_proj", "up_proj", "down_proj"]


@pytest.mark.parametrize(
    ("family", "targets", "moved"),
    [
        ("qwen3_moe", "all-linear", _MATRICES),
        ("qwen3_moe", _BY_NAME, _MATRICES),
        ("qwen3_moe", ["q_proj"], set()),
        ("qwen3_moe", r".*\.down_proj", {"experts.down_proj"}),
        ("mixtral", ["w1", "w3"], {"experts.w1", "experts.w3"}),
        ("gpt_oss", "all-linear", {"experts.gate_up_proj", "experts.down_proj"}),
        ("gpt_oss", _BY_NAME, {"experts.gate_up_proj", "experts.down_proj"}),
        ("deepseek_v3", "all-linear", {*_MATRICES, *_BY_NAME, *(f"shared_{name}" for name in _MATRICES)}),
    ],
)
def test_lora_reaches_the_experts_and_not_the_router(family, targets, moved, tmp_path):
    model = save_family(tmp_path, family)
    trainer, _ = trained(model, lora=LORA | {"target_modules": targets})
    assert kinds(changed(stored(model), exported(trainer))) == moved


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("*_proj", "not a regular expression"),
        (["up_proj"], "leaves out .*gate_proj"),
        (["embed_tokens"], "only linear layers"),
        ("q_proj", "matches no"),
    ],
)
def test_lora_targets_that_cannot_be_met_are_refused(targets, message, tmp_path):
    with pytest.raises(callboard.InvalidError, match=message):
        testing.build(hf.Trainer, {"model": save_family(tmp_path, "qwen3_moe"), "lora": {"target_modules": targets}})


def test_experts_that_lora_cannot_reach_are_not_passed_over(tmp_path):
    attention = {"rope_theta": 1e4, "kv_n_heads": 2, "clip_qkv": 8.0}
    experts = {"hidden_size": 32, "ffn_hidden_size": 32, "moe_num_experts": 2}
    model = save_family(tmp_path, "dbrx", d_model=32, attn_config=attention, ffn_config=experts)
    with pytest.raises(callboard.InvalidError, match="cannot adapt the experts of DBRX"):
        loaded(hf.Trainer, model, lora=LORA)
    assert loaded(hf.Trainer, model, lora={"target_modules": ["Wqkv", "out_proj"]})


def test_a_lora_resume_needs_the_base_and_the_settings_that_it_had(tmp_path):
    model = save_family(tmp_path / "base", "qwen3_moe")
    trainer, samples = trained(model, lora=LORA)
    checkpoint = save(trainer, tmp_path / "checkpoint")
    moved = str(shutil.copytree(model, tmp_path / "moved"))
    resumed = resume(hf.Trainer, {"model": moved, "lora": LORA, "learning_rate": 0.01}, checkpoint)
    assert train(resumed, samples) == train(trainer, samples)
    assert not changed(exported(trainer), exported(resumed))

    def refused(**config):
        with pytest.raises(callboard.InvalidError, match=r"another base model .* or with other lora settings"):
            resume(hf.Trainer, {"model": model, "lora": LORA} | config, checkpoint)

    refused(model=checkpoint)
    refused(lora=LORA | {"alpha": 16})
    refused(lora=LORA | {"target_modules": ["q_proj"]})
    weights = stored(moved)
    weights["model.layers.1.mlp.experts.7.up_proj.weight"][3, 3] += 1e-4
    rewrite(moved, weights)
    refused(model=moved)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Bases, and checkpoints after one step, that commit d2d305e wrote with peft 0.18.1. Never regenerate them."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "training-state-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["gpt2-lora", "qwen2_moe-lora", "gemma3-lora", "qwen3_5", "qwen3_5-lora", "bert-lora"])
def test_a_checkpoint_of_version_1_resumes_whole(released, name, tmp_path):
    actor = hf.RewardTrainer if "bert" in name else hf.Trainer
    config = {"model": str(released / name / "base"), "lora": LORA if "lora" in name else None, "learning_rate": 0.01}
    trainer = resume(actor, config, released / name / "checkpoint")
    assert_gives(torch.load(released / name / "logits.pt"), trainer._network.model)
    assert max(state["step"] for state in trainer._learner.optimizer.state.values()) == 1

    again = resume(actor, config, save(trainer, tmp_path / "again"))
    assert not changed(exported(trainer), exported(again))
    if "lora" in name:
        other = shutil.copytree(config["model"], tmp_path / "other")
        rewrite(other, {name: tensor * 1.01 for name, tensor in stored(other).items()})
        with pytest.raises(callboard.InvalidError, match="another base model"):
            resume(actor, config | {"model": str(other)}, released / name / "checkpoint")
