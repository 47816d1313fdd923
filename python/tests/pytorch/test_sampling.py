"""The sampler shares prompts, and lets rows leave and join, without changing any row's sample."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from chat_models import make_tokenizer, one_row, save_model
from families import FAMILIES, PROMPTS, exported, reload, save_family
from oracle import plain_log_probs
from torch.utils._python_dispatch import TorchDispatchMode

import callboard
from callboard import hf, testing
from callboard.hf._engine import _cache, _linear
from callboard.hf._engine._choosing import choose
from callboard.hf._settings import SamplingArgs

GROUPS = [prompt for prompt in PROMPTS for _ in range(3)]
# transformers keeps their state in ways of their own.
GENERATED = {"rwkv": {}, "mamba": {}, "bloom": {}, "recurrent_gemma": {"num_hidden_layers": 3}}


def ending_often(folder):
    """Returns a policy, and a list that gets the shape of each of its passes and the length of its mask."""
    policy, passes = testing.build(hf.Policy, {"model": folder}), []
    policy._sampler.ends = list(range(2, 22))

    def watch(_, __, inputs):
        mask = inputs.get("attention_mask")
        passes.append((*inputs["input_ids"].shape, None if mask is None else mask.shape[-1]))

    policy._network.model.register_forward_pre_hook(watch, with_kwargs=True)
    return policy, passes


def generate(policy, prompts=GROUPS, **args):
    return testing.call(policy, "generate", {"prompt": prompts}, {"max_new_tokens": 20} | args, seed=1).columns


@pytest.mark.parametrize("family", [*FAMILIES, *GENERATED])
def test_a_row_gets_the_same_sample_in_any_company(family, tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "_SPARE_TOKENS", 2)
    monkeypatch.setattr(_linear, "_BAND_OUTPUTS", 40)
    folder = save_family(tmp_path, family, **GENERATED.get(family, {}))
    (policy, passes), plain = ending_often(folder), reload(folder)
    alone = generate(policy, micro_batch_tokens=1)
    assert len(set(map(len, alone["response_tokens"]))) > 2
    for budget in (200, 0):
        passes.clear()
        samples = generate(policy, micro_batch_tokens=budget)
        assert samples["response_tokens"] == alone["response_tokens"]
        assert not budget or all(rows * (width or 0) <= budget for rows, _, width in passes)
        for prompt, response, ours in zip(
            *map(samples.get, ("prompt_tokens", "response_tokens", "log_probs")), strict=True
        ):
            assert ours == pytest.approx(plain_log_probs(plain, prompt, response).tolist(), abs=1e-3)


def test_a_prompt_is_computed_once_and_rows_leave_and_join(tmp_path):
    policy, passes = ending_often(save_family(tmp_path, "llama"))
    lengths = list(map(len, generate(policy)["response_tokens"]))
    assert passes[0][0] == len(PROMPTS) and {tokens for _, tokens, _ in passes[1:]} == {1}
    assert sum(rows for rows, _, _ in passes[1:]) <= sum(length + 2 for length in lengths) < 12 * max(lengths)

    passes.clear()
    generate(policy, [f"the cat {number}" for number in range(10, 40)], micro_batch_tokens=100)
    # A batch that is wider than any prompt has rows that began earlier.
    joined = [after for before, after in itertools.pairwise(passes) if before[1] > 1 and after[1] == 1]
    assert any(width > passes[0][1] + 1 for _, _, width in joined)


def test_the_host_does_not_wait_for_each_token(tmp_path, monkeypatch):
    policy, waits = testing.build(hf.Policy, {"model": save_family(tmp_path, "llama")}), []
    policy._sampler.ends = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            if any(name in str(function) for name in ("_local_scalar_dense", "nonzero", "aten.item")):
                waits.append(function)
            return function(*args, **kwargs or {})

    tolist = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: waits.append(tolist) or tolist(tensor))
    with Watch():
        generate(policy, max_new_tokens=65)
    assert 16 <= len(waits) <= 40


@pytest.mark.parametrize("pieces", [False, True])
@pytest.mark.parametrize("method", ["generate", "turn"])
def test_a_response_ends_with_its_stop_text(pieces, method, tmp_path):
    policy = testing.build(
        hf.Policy, {"model": save_model(tmp_path, make_tokenizer(pieces=pieces), says="abcdefghijk")}
    )
    for stop, response, truncated in (
        (["a"], "a", False),
        (["z", "hi", "cdefg"], "abcdefg", False),
        (["hij"], "abcdefghij", False),
        (["ba", "?a"], "abcdefghij", True),
    ):
        row = one_row(policy, method, {"stop": stop, "max_new_tokens": 10}, prompt="?")
        assert (row["response"], row["truncated"], len(row["log_probs"])) == (response, truncated, len(response))
    with pytest.raises(callboard.InvalidError, match="stop has an empty text"):
        one_row(policy, method, {"stop": [""]}, prompt="?")


def test_a_draw_takes_the_token_whose_share_it_falls_in():
    rng = np.random.default_rng(0)
    logits = torch.tensor(rng.normal(0, 3, (1, 1000)), dtype=torch.float32)
    logits[0, :300] = logits[0, -5:] = -torch.inf
    edges = logits[0].double().softmax(-1).cumsum(-1)
    likely = [token for token in range(300, 995) if edges[token] - edges[token - 1] > 1e-5]
    draws = torch.tensor(
        [0, *((edges[token] + edges[token - 1]) / 2 for token in likely), 1 - 2**-53], dtype=torch.float64
    )
    chosen, _ = choose(logits.expand(len(draws), -1), draws[:, None], SamplingArgs())
    assert chosen[:, 0].tolist() == [300, *likely, 994]


@pytest.mark.parametrize("family", ["llama", "gpt2", "mamba", "zamba"])
def test_a_policy_that_has_sampled_takes_new_weights(family, tmp_path, monkeypatch):
    """Mamba computes with a layer's weights itself, and Zamba has the same ones in several layers."""
    monkeypatch.setattr(_linear, "_BAND_OUTPUTS", 40)
    settings = {"num_hidden_layers": 4, "layers_block_type": ["mamba", "hybrid"] * 2} if family == "zamba" else {}
    first, second = (save_family(tmp_path / str(seed), family, seed=seed, **settings) for seed in (0, 1))
    policy = testing.build(hf.Policy, {"model": first})
    before = generate(policy)
    policy._network.assign(exported(testing.build(hf.Trainer, {"model": second})).items())
    assert before != generate(policy) == generate(testing.build(hf.Policy, {"model": second}))


@pytest.mark.skipif(not _linear.available(), reason="without AVX-512 the weights stay where they were mapped")
def test_a_policy_keeps_no_second_copy_of_its_weights_in_their_mapped_file(tmp_path):
    first, second = (save_family(tmp_path / name, "llama", intermediate_size=4096) for name in ("first", "second"))
    policy, file = testing.build(hf.Policy, {"model": first}), Path(first, "model.safetensors")
    policy._receiver.take(exported(testing.build(hf.Trainer, {"model": second})).items())
    generate(policy)
    maps = Path("/proc/self/smaps").read_text()
    copied = re.findall(rf"{re.escape(str(file))}\n.*?Anonymous: +(\d+) kB", maps, re.DOTALL)
    assert copied and sum(map(int, copied)) * 1024 < file.stat().st_size / 4
