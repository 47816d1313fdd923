import asyncio
import functools
import json
import math
from collections.abc import Callable

import numpy as np
import pytest

import callboard
from callboard import _loading, testing

ROWS = {"response": ["4", "five", "6"], "answer": ["4", "5", "6"]}


def per_row(response, answer):
    return response == answer


def per_row_annotated(response: str, answer: str) -> float:
    return float(response == answer)


def per_batch(response, answer):
    return [1 if r == a else 0 for r, a in zip(response, answer, strict=True)]


def per_batch_annotated(response: list[str], answer: list[str]) -> np.ndarray:
    return np.array(response) == np.array(answer)


def verl(data_source, solution_str, ground_truth, extra_info=None):
    assert (data_source, extra_info) == ("", {})
    return {"score": float(solution_str == ground_truth), "length": len(solution_str), "pred": solution_str}


async def verl_async(solution_str, **kwargs):
    return solution_str == kwargs["ground_truth"]


def trl(prompts, completions, **kwargs):
    assert prompts == [""] * 3
    return [float(c == a) for c, a in zip(completions, kwargs["answer"], strict=True)]


def trl_named(completions, ground_truth, trainer_state, **kwargs):
    assert trainer_state.global_step == 4
    return [float(c == a) for c, a in zip(completions, ground_truth, strict=True)]


@callboard.method(outputs=["reward"])
def decorated(response: list[str], answer: list[str]):
    return per_batch(response, answer)


@pytest.mark.parametrize(
    "function",
    [per_row, per_row_annotated, per_batch, per_batch_annotated, verl, verl_async, trl, trl_named, decorated],
)
def test_each_style_gives_the_reward(function):
    actor = testing.build(function)
    for method in ("score", function.__name__):
        assert testing.call(actor, method, ROWS, step=5).columns == {"reward": [1.0, 0.0, 1.0]}


def test_the_other_numbers_of_a_dict_become_metrics():
    assert testing.call(testing.build(verl), "score", ROWS).metrics == {"length": 2.0}


def test_verl_gets_the_columns_that_the_data_has():
    def function(data_source, solution_str, ground_truth, extra_info, bonus=0.0):
        return (data_source == "gsm8k") + extra_info.get("weight", 0) + bonus

    columns = ROWS | {"data_source": ["gsm8k", "math", "math"], "extra_info": [{"weight": 2}, {}, None]}
    assert testing.call(testing.build(function, {"bonus": 10}), "score", columns).columns["reward"] == [13, 10, 10]
    with pytest.raises(callboard.InvalidError, match='did you mean "bonus"'):
        testing.build(function, {"bonsu": 10})


def test_trl_gets_messages_where_the_prompts_are_messages():
    def function(completions, **kwargs):
        assert kwargs["prompts"][0][0]["role"] == "user"
        assert kwargs["completion_ids"] == [[7, 8]]
        return [len(completion[0]["content"]) for completion in completions]

    columns = {"prompt": [[{"role": "user", "content": "?"}]], "response": ["abc"], "response_tokens": [[7, 8]]}
    assert testing.call(testing.build(function), "score", columns).columns["reward"] == [3]


def test_a_list_annotation_can_be_one_rows_tokens():
    def function(response_tokens: list[int]) -> float:
        return sum(response_tokens)

    assert testing.call(testing.build(function), "score", {"response_tokens": [[1, 2], []]}).columns["reward"] == [3, 0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda response: lambda: 1, "annotate it with `-> Callable`"),
        (lambda response: (1, "why"), r"gave \(1, 'why'\) for row 0"),
        (lambda response: {"points": 1}, "a dict with a score"),
        (lambda completions: [1, "1", 1], "gave '1' for row 1"),
        (lambda completions: [1], "given 3 rows"),
        (lambda completions: 1, "given 3 rows"),
    ],
)
def test_what_is_no_reward_never_becomes_one(function, message):
    with pytest.raises(TypeError, match=message):
        testing.call(testing.build(function), "score", ROWS)


def test_an_exception_names_its_row():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        testing.call(testing.build(lambda response: int(response)), "score", ROWS)
    assert caught.value.__notes__ == ["in the row with response='five'"]


def test_an_async_row_that_fails_is_named_and_cancels_the_others():
    cancelled = []

    async def reward(response: str) -> float:
        if response == "five":
            raise KeyError("no number")
        try:
            return await asyncio.Event().wait()
        finally:
            cancelled.append(response)

    with pytest.raises(KeyError) as raised:
        testing.call(testing.build(reward), "score", ROWS)
    assert raised.value.__notes__ == ["in the row with response='five'"]
    assert cancelled == ["4", "6"]


def test_a_parameter_gets_the_column_of_its_own_name_first():
    columns = ROWS | {"ground_truth": ["x", "five", "x"]}
    for function in (verl, verl_async, trl_named):
        assert testing.call(testing.build(function), "score", columns, step=5).columns["reward"] == [0, 1, 0]
    with pytest.raises(callboard.InvalidError, match='"answer" is missing'):
        testing.call(testing.build(verl), "score", {"response": ["4"]})


def test_verls_batch_style():
    def function(data_sources, solution_strs, ground_truths, extra_infos):
        assert (data_sources, extra_infos) == ([""] * 3, [{}] * 3)
        return per_batch(solution_strs, ground_truths)

    assert testing.call(testing.build(function), "score", ROWS).columns["reward"] == [1, 0, 1]


def test_none_reaches_the_next_function_and_nan_stays_nan():
    first = testing.call(testing.build(lambda completions: [None, math.nan, {"score": None}]), "score", ROWS)
    second = testing.build(lambda earlier: float(earlier is None))
    assert testing.call(second, "score", {"earlier": first.columns["reward"]}).columns["reward"] == [1, 0, 1]


def factory(bonus: float) -> Callable[..., float]:
    return lambda response, answer: (response == answer) + bonus


def unannotated_factory(bonus, unused=0):
    return lambda completions, answer, **kwargs: [right + bonus for right in per_batch(completions, answer)]


class Callback:
    def __init__(self, bonus: float):
        self.bonus = bonus

    async def __call__(self, solution_str, ground_truth):
        return (solution_str == ground_truth) + self.bonus


def with_bonus(response, answer, bonus):
    return (response == answer) + bonus


@pytest.mark.parametrize(
    ("target", "config"),
    [
        (factory, {"bonus": 2}),
        (unannotated_factory, {"bonus": 2}),
        (Callback, {"bonus": 2}),
        (Callback(2), {}),
        (Callback(2).__call__, {}),
        (functools.partial(with_bonus, bonus=2), {}),
        (functools.partial(with_bonus, bonus=5), {"bonus": 2}),
    ],
)
def test_whatever_makes_or_is_a_function(target, config):
    built = _loading.build("it", target, config)
    assert testing.call(built, "score", ROWS | {"bonus": [9] * 3}).columns["reward"] == [3, 2, 3]


def test_a_factorys_config_is_checked_and_a_function_with_defaults_is_no_factory():
    with pytest.raises(callboard.InvalidError, match="bonus is required"):
        testing.build(factory)
    assert testing.call(testing.build(lambda text=None: len(text)), "score", {"text": ["ab"]}).columns["reward"] == [2]
    assert testing.call(testing.build(Callback, {"bonus": 0}), "score", ROWS).columns["reward"] == [1, 0, 1]


def keys_of(function, **plan):
    """Calls it as a pipeline does."""
    args = {"__extras__": {"alone": True, "taken": ["answer"], "prefix": "reward/"} | plan}
    result = testing.call(testing.build(function), "score", ROWS, args, step=3)
    return [json.loads(row or "{}") for row in result.columns.pop("__extras__")], result


def test_trls_helpers_come_through_kwargs():
    def function(**kwargs):
        kwargs["log_metric"]("step", kwargs["trainer_state"].global_step)
        for text in kwargs["completions"]:
            kwargs["log_extra"]("size", [len(text)])
        return [0, 0, 0]

    extras, result = keys_of(function)
    assert (extras, result.metrics) == ([{"size": 1}, {"size": 4}, {"size": 1}], {"step": 2})
    with pytest.raises(TypeError, match='1 values of "size" for 3 rows'):
        keys_of(lambda completions, log_extra: log_extra("size", [1]) or [0, 0, 0])
    assert keys_of(lambda response, log_extra: log_extra("it", response) or 0)[0][1] == {"it": "five"}


def test_a_dicts_other_values_may_be_anything():
    values = {
        "4": {"acc": np.True_, "answer": {1j}},
        "five": {"odd": [math.inf, np.float32(0.5), None]},
        "6": {"acc": 0},
    }
    extras, _ = keys_of(lambda response: {"score": 0} | values[response])
    assert extras == [{"acc": True, "reward/answer": "{1j}"}, {"odd": ["+Inf", 0.5, None]}, {"acc": 0}]
    extras, result = keys_of(lambda response: {"score": 0} | values[response], outputs={"acc": {"kind": "json"}})
    assert (result.columns["acc"], extras[2]) == ([True, None, 0], {})
    with pytest.raises(callboard.InvalidError, match="limit of 256 keys"):
        keys_of(lambda response: {"score": 0} | dict.fromkeys(range(300), "x"))


def grade(text):
    result = dict(score=0, pred=text)  # noqa: C408
    result["tries"] = 1
    return result


def test_what_the_source_spells_out_is_described():
    def function(completions, log_extra, **others):
        log_extra("note", others["notes"])
        table = {"unrelated": others.get("rival")}
        table["messages"] = []
        return [grade(text) if table else {"reward": 1, "acc": 1} for text in completions]

    described = testing.build(function).describe()["methods"][0]["function"]
    assert described == {"reads": ["notes", "response", "rival"], "keys": ["acc", "note", "pred", "tries"]}
