"""The Hugging Face actors in one process."""

import numpy as np
import pytest
import torch
import transformers

import callboard
from callboard import hf, testing

PROMPTS = ["a", "the cat sat", "hello", "a"]


@pytest.fixture(params=["llama", "gpt2"])
def model(request):
    return request.getfixturevalue(request.param)


def generate(policy, prompts=PROMPTS, rows=None, **args):
    args = {"max_new_tokens": 24} | args
    return testing.call(policy, "generate", {"prompt": prompts}, args, rows=rows or len(prompts), seed=1).columns


def log_probs(actor, samples, **args):
    return np.concatenate(testing.call(actor, "log_probs", samples, args).columns["log_probs"])


def train(trainer, samples, **args):
    return testing.call(trainer, "train", samples | {"advantage": [1.0, -1.0, 0.5, -0.5]}, args, step=1).metrics


def exported(trainer):
    with testing.context():
        return {name: tensor.clone() for name, tensor in trainer.export_weights()}


@pytest.mark.parametrize("args", [{}, {"temperature": 0.7, "top_k": 5, "top_p": 0.9}])
def test_sampling_log_probs_are_the_models(model, args):
    samples = generate(testing.build(hf.Policy, {"model": model}), **args)
    plain, temperature = transformers.AutoModelForCausalLM.from_pretrained(model), args.get("temperature", 1)
    expected = []
    for prompt, response in zip(samples["prompt_tokens"], samples["response_tokens"], strict=True):
        logits = plain(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1].detach()
        expected += (logits / temperature).log_softmax(-1)[range(len(response)), response].tolist()
        if "top_k" in args:
            assert all(token in best for token, best in zip(response, logits.topk(5).indices, strict=True))
    assert np.concatenate(samples["log_probs"]) == pytest.approx(expected, abs=1e-4)
    reference = testing.build(hf.Reference, {"model": model})
    assert log_probs(reference, samples, temperature=temperature, micro_batch_tokens=60) == pytest.approx(
        expected, abs=1e-4
    )


def test_a_rows_sample_depends_on_its_id_and_not_on_its_batch(model):
    policy = testing.build(hf.Policy, {"model": model})
    together = generate(policy)["response"]
    assert together[0] != together[3]
    assert [generate(policy, [prompt], rows=[i])["response"][0] for i, prompt in enumerate(PROMPTS)] == together


def test_samples_follow_the_distribution_and_stop_at_the_end_token(llama):
    samples = generate(testing.build(hf.Policy, {"model": llama}), ["ab"] * 3000, max_new_tokens=2)
    logits = transformers.AutoModelForCausalLM.from_pretrained(llama)(torch.tensor(samples["prompt_tokens"][:1])).logits
    shares = np.bincount([tokens[0] for tokens in samples["response_tokens"]], minlength=31) / 3000
    assert shares == pytest.approx(logits[0, -1].softmax(-1).tolist(), abs=0.025)
    assert [0] in samples["response_tokens"]
    for tokens, truncated in zip(samples["response_tokens"], samples["truncated"], strict=True):
        assert 0 not in tokens[:-1] and truncated == (tokens[-1] != 0)


def test_chat_prompts_get_the_template(llama):
    policy, decode = (
        testing.build(hf.Policy, {"model": llama}),
        transformers.AutoTokenizer.from_pretrained(llama).decode,
    )
    assert decode(generate(policy, [[{"role": "user", "content": "hi"}]])["prompt_tokens"][0]) == "user:hi\nassistant:"
    assert decode(generate(policy, ["hi"], system_prompt="be")["prompt_tokens"][0]) == "system:be\nuser:hi\nassistant:"


@pytest.mark.parametrize("method", ["generate", "turn"])
def test_a_prompt_that_is_too_long_is_dropped_and_changes_no_other(llama, method):
    policy, args = testing.build(hf.Policy, {"model": llama}), {"max_new_tokens": 24}
    result = testing.call(policy, method, {"prompt": ["a" * 233, "a" * 232]}, args)
    assert list(result.dropped) == [0] and "233 tokens, which with max_new_tokens 24 is over" in result.dropped[0]
    alone = testing.call(policy, method, {"prompt": ["a" * 232]}, args, rows=[1])
    assert result.columns["response_tokens"] == [[], *alone.columns["response_tokens"]]
    assert len(testing.call(policy, method, {"prompt": ["a" * 300] * 2}, args).dropped) == 2
    with pytest.raises(callboard.InvalidError, match="leaves no room for a prompt"):
        testing.call(policy, method, {"prompt": ["a"]}, {"max_new_tokens": 256})


def test_reward_is_the_classifiers_probability(classifier, llama):
    columns = {"prompt": ["a", "b ", ""], "response": [" cat", "dog and more", "z" * 300]}
    result = testing.call(testing.build(hf.Reward, {"model": classifier, "label": "good"}), "score", columns)
    plain = transformers.pipeline("text-classification", classifier, top_k=None)
    expected = [
        next(s["score"] for s in scores if s["label"] == "good")
        for scores in plain(["a cat", "b dog and more", "z" * 256])
    ]
    assert result.columns["reward"] == pytest.approx(expected, abs=1e-5)
    assert result.metrics["at_length_limit"] == pytest.approx(1 / 3)
    with pytest.raises(callboard.InvalidError, match='did you mean "good"'):
        testing.build(hf.Reward, {"model": classifier, "label": "goood"})
    with pytest.raises(callboard.InvalidError, match="choose a sequence classifier"):
        testing.build(hf.Reward, {"model": llama})


def test_a_missing_model_says_how_to_name_one(tmp_path):
    with pytest.raises(callboard.InvalidError, match=r"cannot load the model.*or a folder"):
        testing.build(hf.Policy, {"model": str(tmp_path)})


def test_accumulation_and_recomputation_leave_the_update_alone(model):
    samples = generate(testing.build(hf.Policy, {"model": model}))
    config = {"model": model, "learning_rate": 0.05, "epsilon": 0.01}
    whole, pieces = (
        testing.build(hf.Trainer, config),
        testing.build(hf.Trainer, config | {"gradient_checkpointing": True}),
    )
    before = log_probs(whole, samples)
    metrics = train(whole, samples)
    assert metrics["approx_kl"] == pytest.approx(0, abs=1e-5)
    assert train(pieces, samples, micro_batch_tokens=30) == pytest.approx(metrics, abs=1e-5)
    torch.testing.assert_close(exported(pieces), exported(whole), atol=1e-5, rtol=0)
    assert np.abs(log_probs(whole, samples) - before).max() > 0.1


def test_an_update_favours_the_better_response_and_is_clipped(llama):
    samples = generate(testing.build(hf.Policy, {"model": llama}))
    # With so large an epsilon, AdamW is plain gradient descent at a rate of 1.
    trainer = testing.build(hf.Trainer, {"model": llama, "learning_rate": 1e4, "epsilon": 1e4, "max_grad_norm": 0.01})
    before = exported(trainer)
    first = train(trainer, samples)
    moved = sum((tensor - before[name]).square().sum() for name, tensor in exported(trainer).items()).sqrt()
    assert first["grad_norm"] > 0.1 and moved == pytest.approx(0.01, rel=1e-2)
    assert train(trainer, samples)["loss"] < first["loss"]


def test_the_layers_norms_make_up_the_whole_before_clipping(llama):
    trainer = testing.build(hf.Trainer, {"model": llama, "report_norms": True, "max_grad_norm": 0.01})
    weights = torch.cat([tensor.flatten() for tensor in exported(trainer).values()])
    metrics = train(trainer, generate(testing.build(hf.Policy, {"model": llama})))
    assert metrics["weight_norm"] == pytest.approx(weights.norm().item()) and metrics["grad_norm/model.layers.1"] > 0
    for total in ("grad_norm", "weight_norm"):
        layers = [value for name, value in metrics.items() if name.startswith(f"{total}/")]
        assert np.linalg.norm(layers) == pytest.approx(metrics[total])


@pytest.mark.parametrize("extra", [{}, {"lora": {"rank": 2}}], ids=["full", "lora"])
def test_a_checkpoint_is_a_pretrained_model_and_resumes_exactly(model, extra, tmp_path):
    samples = generate(testing.build(hf.Policy, {"model": model}))
    config = {"model": model, "learning_rate": 0.01} | extra
    trainer, resumed = testing.build(hf.Trainer, config), testing.build(hf.Trainer, config, seed=1)
    train(trainer, samples)
    with testing.context():
        trainer.save(callboard.Checkpoint(str(tmp_path)))
        resumed.load(callboard.Checkpoint(str(tmp_path)))

    saved = log_probs(testing.build(hf.Reference, {"model": str(tmp_path)}), samples)
    assert saved == pytest.approx(log_probs(trainer, samples), abs=1e-4)
    assert saved != pytest.approx(np.concatenate(samples["log_probs"]), abs=1e-2)
    assert train(resumed, samples) == train(trainer, samples)
    torch.testing.assert_close(exported(resumed), exported(trainer), atol=0, rtol=0)


def test_a_checkpoint_of_another_model_is_refused(llama, gpt2, tmp_path):
    with testing.context():
        testing.build(hf.Trainer, {"model": llama}).save(callboard.Checkpoint(str(tmp_path)))
        with pytest.raises(callboard.InvalidError, match="cannot load the checkpoint"):
            testing.build(hf.Trainer, {"model": gpt2}).load(callboard.Checkpoint(str(tmp_path)))


def test_bfloat16_keeps_float32_weights_and_exports_narrow_ones(llama):
    config = {"model": llama, "dtype": "bfloat16"}
    samples, trainer = generate(testing.build(hf.Policy, config)), testing.build(hf.Trainer, config)
    assert train(trainer, samples)["approx_kl"] == pytest.approx(0, abs=0.02)
    assert {tensor.dtype for tensor in exported(trainer).values()} == {torch.bfloat16}
    assert {parameter.dtype for parameter in trainer._network.model.parameters()} == {torch.float32}


def test_an_offloaded_trainer_refuses_to_train_until_it_is_back(llama):
    samples = generate(testing.build(hf.Policy, {"model": llama}))
    trainer, undisturbed = (testing.build(hf.Trainer, {"model": llama}) for _ in range(2))
    trainer.offload(["weights", "optimizer"])
    trainer.onload(["weights"])
    with pytest.raises(RuntimeError, match="needs the optimizer"):
        train(trainer, samples)
    trainer.onload(["optimizer"])
    assert train(trainer, samples) == train(undisturbed, samples)


def test_a_nan_never_reaches_the_weights(llama):
    samples, trainer = generate(testing.build(hf.Policy, {"model": llama})), testing.build(hf.Trainer, {"model": llama})
    with pytest.raises(FloatingPointError, match="norm is nan"):
        testing.call(trainer, "train", samples | {"advantage": [float("nan")] * 4})
    assert all(tensor.isfinite().all() for tensor in exported(trainer).values())
