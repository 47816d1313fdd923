"""A LoRA adapter stays apart from its base: in the trainer, on its way to the policy, and when it is saved."""

import json
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from families import FAMILIES, changed, exported, log_probs, reload, resume, sample, save, save_family, stored, trained
from oracle import plain_log_probs

import callboard
from callboard import hf, testing

LORA = {"lora": {"rank": 2}}


def adapter_of(trainer):
    with testing.context() as call:
        call._worker.identity.adapter_suffices = True
        return {name: tensor.clone() for name, tensor in trainer.export_weights()}


class Weight:
    def __init__(self, name, tensor):
        self.name, self.torch = name, lambda: tensor


def give(policy, tensors):
    with testing.context():
        policy.import_weights([[Weight(*each) for each in tensors.items()]])


def scored_by(model, samples):
    rows = zip(samples.columns["prompt_tokens"], samples.columns["response_tokens"], strict=True)
    return torch.cat([plain_log_probs(model, *row) for row in rows]).tolist()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_adapter_alone_makes_the_trainers_model_here_and_in_peft(family, tmp_path):
    model = save_family(tmp_path / "base", family)
    trainer, samples = trained(model, **LORA)
    policy, learnt = testing.build(hf.Policy, {"model": model}), pytest.approx(log_probs(trainer, samples), abs=1e-3)
    before = log_probs(policy, samples)
    assert before != learnt and all("lora_" in name for name in adapter_of(trainer))
    for _ in range(2):
        sample(policy)
        give(policy, adapter_of(trainer))
        assert log_probs(policy, samples) == learnt
    later = sample(policy)
    assert log_probs(trainer, later) == pytest.approx(np.concatenate(later.columns["log_probs"]), abs=1e-3)

    off = testing.call(trainer, "log_probs", samples.columns, {"adapter": False}).columns["log_probs"]
    assert np.concatenate(off) == pytest.approx(before, abs=1e-4) and log_probs(trainer, samples) == learnt

    folder = Path(save(trainer, tmp_path / "result"), "adapter")
    assert json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"] == model
    assert scored_by(peft.PeftModel.from_pretrained(reload(model), folder), samples) == learnt
    assert log_probs(testing.build(hf.Reference, {"model": str(folder)}), samples) == learnt


def test_a_reward_models_adapter_has_its_head(tmp_path):
    config, pairs = {"model": save_family(tmp_path / "base", "llama")}, {"chosen": ["the cat"], "rejected": ["a dog"]}
    trainer = testing.build(hf.RewardTrainer, config | LORA | {"learning_rate": 0.01})
    testing.call(trainer, "train", pairs)
    folder, rows = f"{save(trainer, tmp_path / 'result')}/adapter", {"response": ["hello"]}
    wanted = pytest.approx(testing.call(trainer, "score", rows).columns["reward"], abs=1e-4)
    assert testing.call(testing.build(hf.Reward, {"model": folder}), "score", rows).columns["reward"] == wanted
    theirs = peft.AutoPeftModelForSequenceClassification.from_pretrained(folder, num_labels=1)
    assert theirs(torch.tensor([trainer._network.tokenizer.encode("hello</s>")])).logits[0].tolist() == wanted


def test_in_bfloat16_the_base_stays_narrow_and_is_saved_as_it_was(tmp_path):
    model = save_family(tmp_path / "base", "llama")
    config = {"dtype": "bfloat16", "lora": {"rank": 2, "target_modules": ["q_proj"]}}
    trainer, _ = trained(model, **config)
    kinds = {(each.requires_grad, each.dtype) for each in trainer._network.model.parameters()}
    assert kinds == {(True, torch.float32), (False, torch.bfloat16)}
    result = save(trainer, tmp_path / "result")
    assert {name.split(".")[-2] for name in changed(stored(model), stored(result))} == {"q_proj"}
    assert not changed(adapter_of(resume(hf.Trainer, config | {"model": model}, result)), adapter_of(trainer))


def test_a_bfloat16_policy_gets_an_update_that_merging_would_round_away(tmp_path):
    model = save_family(tmp_path / "base", "llama")
    transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16).save_pretrained(model)
    trainer, samples = trained(model, dtype="bfloat16", learning_rate=1e-5, **LORA)

    def change(weights):
        """Computed in float32, so that only the weights are rounded."""
        policy = testing.build(hf.Policy, {"model": model})
        before = log_probs(policy, samples)
        give(policy, weights)
        return np.array(log_probs(policy, samples)) - before

    true = change(stored(save(trainer, tmp_path / "result")))
    assert np.linalg.norm(change(adapter_of(trainer)) - true) < 0.02 * np.linalg.norm(true)
    assert np.linalg.norm(change(exported(trainer)) - true) > 0.3 * np.linalg.norm(true)

    narrow = testing.build(hf.Policy, {"model": model, "dtype": "bfloat16"})
    give(narrow, adapter_of(trainer))
    assert not changed(
        stored(model),
        {
            name.replace(".base_layer", ""): each
            for name, each in narrow._network.model.named_parameters()
            if "lora_" not in name
        },
    )
    assert log_probs(narrow, samples) == pytest.approx(log_probs(trainer, samples), abs=0.1)


def test_a_policy_follows_another_base_and_whole_weights_between_adapters(tmp_path):
    own, theirs = (save_family(tmp_path / str(seed), "llama", seed=seed) for seed in (0, 1))
    (first, samples), (second, _) = trained(theirs, **LORA), trained(own, **LORA)
    policy = testing.build(hf.Policy, {"model": own})
    for trainer, export in ((first, adapter_of), (first, exported), (second, adapter_of), (first, adapter_of)):
        give(policy, export(trainer))
        assert log_probs(policy, samples) == pytest.approx(log_probs(trainer, samples), abs=1e-3)


def test_only_an_adapter_can_be_switched_off(llama):
    rows = {"prompt_tokens": [[3]], "response_tokens": [[4]]}
    with pytest.raises(callboard.InvalidError, match=r"give it config\.lora, or use a Reference"):
        testing.call(testing.build(hf.Trainer, {"model": llama}), "log_probs", rows, {"adapter": False})
