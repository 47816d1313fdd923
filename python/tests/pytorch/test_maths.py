import dataclasses
import json
import math
import random
from typing import NamedTuple

import numpy as np
import pytest
import torch
import vectors

import callboard
import callboard.torch as helpers
from callboard import testing
from callboard.torch._policy_loss import results_of

DTYPES = {
    "f16": torch.half,
    "bf16": torch.bfloat16,
    "f32": torch.float,
    "f64": torch.double,
    "i64": torch.long,
    "bool": torch.bool,
}


def tensor(written):
    if written is None:
        return None
    data = [float(value) if isinstance(value, str) else value for value in written["data"]]
    return torch.tensor(data, dtype=DTYPES[written["dtype"]]).reshape(written["shape"])


def close(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-5, nan_ok=True)


@vectors.cases("policy_loss")
def test_policy_loss(case):
    given, expected = case["input"], case["expected"]
    new, old, advantages, mask = (tensor(given[key]) for key in ("logprobs", "old_logprobs", "advantages", "mask"))

    def compute(*tensors):
        clip = given["clip_low"], given["clip_high"]
        return helpers.policy_loss(
            helpers.PolicyLoss(clip, float(given["dual_clip"]), given["agg"], mask.shape[1]), *tensors
        )

    if "error" in expected:
        with pytest.raises(ValueError):
            compute(new, old, advantages, mask)
        return
    result = compute(new.requires_grad_(), old, advantages, mask)
    wanted = {key: float(value) for key, value in expected.items()}
    if "quirk" in case and math.isnan(wanted["loss"]):
        # The reference lets what is under the mask, or an empty mask, make the loss NaN. Ours is that of the rest.
        wanted["loss"] = compute(*(t.where(mask != 0, 0) for t in (new, old, advantages)), mask).loss.item()
        assert math.isfinite(wanted["loss"])
    assert {key: getattr(result, key).item() for key in wanted} == close(wanted)
    result.loss.backward()
    assert not new.grad[mask == 0].any()


@vectors.cases("value_loss")
def test_value_loss(case):
    given, expected = case["input"], case["expected"]
    *values, mask = (tensor(given[key]) for key in ("predictions", "old_values", "returns", "mask"))

    def compute(*tensors):
        return helpers.value_loss(helpers.ValueLoss(float(given["clip"]), given["agg"], mask.shape[1]), *tensors, mask)

    if "error" in expected:
        with pytest.raises(ValueError):
            compute(*values)
        return
    wanted = {key: float(value) for key, value in expected.items()}
    if "quirk" in case and math.isnan(wanted["loss"]):
        wanted["loss"] = compute(*(t.where(mask != 0, 0) for t in values)).loss.item()
        assert math.isfinite(wanted["loss"])
    assert {key: getattr(compute(*values), key).item() for key in wanted} == close(wanted)


def test_preference_loss():
    chosen, rejected = torch.tensor([0.0, 2, -1000]), torch.tensor([0.0, 1, 1000])
    losses = helpers.preference_loss(helpers.PreferenceLoss(0.1), chosen, rejected)
    assert losses.tolist() == close([math.log(2), 1.2132617, 2000])


@vectors.cases("kl")
def test_kl(case):
    given = case["input"]
    arguments = given["estimator"], tensor(given["logprobs"]), tensor(given["ref_logprobs"])
    if "error" in case["expected"]:
        with pytest.raises(ValueError):
            helpers.kl(*arguments)
    else:
        assert helpers.kl(*arguments).numpy() == close(tensor(case["expected"]["kl"]).numpy())


@pytest.mark.parametrize(
    "aggregation", ["token-mean", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"]
)
def test_micro_batches_add_up_to_their_mini_batch(aggregation):
    torch.manual_seed(0)
    new, old, advantages, reference = torch.randn(4, 5, 6)
    tensors = new, old, advantages, torch.arange(6) < torch.tensor([[1], [6], [3], [2], [5]]), reference
    settings = helpers.PolicyLoss(aggregation=aggregation, norm_length=6, kl_weight=0.3)
    parts = [
        torch.stack(helpers.policy_loss(settings, *(t[rows] for t in tensors), total_rows=5, total_tokens=17))
        for rows in (slice(2), slice(2, 5))
    ]
    torch.testing.assert_close(sum(parts), torch.stack(helpers.policy_loss(settings, *tensors)))


@vectors.cases("norms")
def test_norms(case):
    given, expected = case["input"], case["expected"]
    if given["op"] == "global_l2":
        tensors = [tensor(written) for written in given["tensors"]]
        got, exact = (
            helpers.l2_norm(tensors),
            math.hypot(*(x for t in tensors if t is not None for x in t.flatten().tolist())),
        )
    elif "error" in expected:
        with pytest.raises(ValueError, match="mask"):
            helpers.mean_row_norm(tensor(given["tensor"]), tensor(given["mask"]))
        return
    else:
        rows, mask = tensor(given["tensor"]), tensor(given["mask"])
        kept = [math.hypot(*row) for i, row in enumerate(rows.tolist()) if mask is None or mask[i]]
        (got, count), exact = helpers.mean_row_norm(rows, mask), sum(kept) / max(len(kept), 1)
        assert count == len(kept)
    assert got == pytest.approx(exact if "quirk" in case else float(expected["norm"]), rel=1e-5, nan_ok=True)


def test_norms_by_group_and_counts_take_a_tied_weight_once():
    model = torch.nn.Sequential(
        torch.nn.Linear(1, 1), torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 2, bias=False)
    )
    model[1].weight = model[0].weight
    model[2].requires_grad_(False)
    for parameter, value in zip(model.parameters(), (3, 4, 0), strict=True):
        parameter.data.fill_(value)
    assert helpers.norms_by_group(model.named_parameters(), depth=1) == {"0": 5, "2": 0}
    assert helpers.parameter_counts(model) == (4, 2)


def test_to_casts_nested_floats_and_leaves_its_input():
    class Pair(NamedTuple):
        left: object
        right: object

    @dataclasses.dataclass
    class Box:
        inside: object

    data = {"a": [torch.ones(1), Pair(np.ones(1), "text")], "b": Box(torch.ones(1, dtype=torch.long))}
    moved = helpers.to(data, "meta", torch.bfloat16)
    tensors = moved["a"][0], moved["a"][1].left, moved["b"].inside
    assert [(t.device.type, t.dtype) for t in tensors] == [("meta", torch.bfloat16)] * 2 + [("meta", torch.long)]
    assert moved["a"][1].right == "text"
    assert (data["a"][0].dtype, data["b"].inside.device.type) == (torch.float, "cpu")


def test_seeded_covers_torch():
    def draw():
        return random.random(), torch.rand(1).item()

    with testing.context(seed=1):
        undisturbed = draw()
    with testing.context(seed=1):
        with callboard.seeded(2):
            first = draw()
        with callboard.seeded(2):
            assert draw() == first != undisturbed
        assert draw() == undisturbed


def test_columns_as_tensors():
    class Doubler(callboard.Actor):
        @callboard.method(outputs=["twice", "halves"])
        def double(self, x: torch.Tensor, tokens: list[torch.Tensor]) -> tuple[torch.Tensor, list[torch.Tensor]]:
            assert (x.dtype, tokens[0].dtype) == (torch.bfloat16, torch.long)
            return x.mul_(2), [row.bfloat16() / 2 for row in tokens]

    result = testing.call(testing.build(Doubler), "double", {"x": torch.ones(2).bfloat16(), "tokens": [[1, 2], []]})
    assert result.columns == {"twice": [2, 2], "halves": [[0.5, 1], []]}


def test_gpu_memory_covers_every_simulated_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    readings = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
    for number, name in enumerate(readings):
        monkeypatch.setattr(torch.cuda, name, lambda gpu, number=number: 10 * gpu + number)
    assert helpers.gpu_memory() == [helpers.GPUMemory(0, 1, 2, 3), helpers.GPUMemory(10, 11, 12, 13)]


def test_a_policy_loss_heeds_a_setting_that_is_changed_later():
    settings, tensors = helpers.PolicyLoss(), (torch.ones(1, 1), torch.zeros(1, 1), torch.ones(1, 1), torch.ones(1, 1))
    settings.clip /= 2
    assert helpers.policy_loss(settings, *tensors).loss.item() == pytest.approx(-1.1)


GRADIENTS = json.loads((vectors.ROOT / "rl/testdata/policy_gradients.json").read_text())


@pytest.mark.parametrize("case", GRADIENTS, ids=[case["name"] for case in GRADIENTS])
def test_each_policy_loss_has_the_gradient_that_it_has_in_go(case):
    given = {key: torch.tensor(value) for key, value in case.items() if key.endswith(("log_probs", "entropy"))}
    new, old = given.pop("new_log_probs").requires_grad_(), given.pop("old_log_probs")
    entropy, mask = given.get("entropy", torch.zeros(())).requires_grad_(), torch.tensor(case["mask"])
    settings = helpers.PolicyLoss(**case["settings"] | {"clip": tuple(case["settings"]["clip"])})
    advantages = torch.tensor(case["advantages"])
    helpers.policy_loss(settings, new, old, advantages, mask, total_rows=len(mask), **given).loss.backward()
    torch.testing.assert_close(new.grad, torch.tensor(case["grad"]), rtol=1e-4, atol=1e-6)
    if "entropy_grad" in case:
        torch.testing.assert_close(entropy.grad, torch.tensor(case["entropy_grad"]))
    tensors = given | {"new_log_probs": new, "log_probs": old, "advantage": advantages}
    results, wanted = (
        results_of(settings, tensors, mask != 0, len(mask), None),
        case["metrics"] | {"loss": case["loss"]},
    )
    assert {name: results[name].item() for name in wanted} == close(wanted)
