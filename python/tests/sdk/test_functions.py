import asyncio

import numpy as np
import pytest

import callboard
from callboard import testing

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
        (lambda response: None, "gave None for row 0"),
        (lambda response: (1, "why"), r"gave \(1, 'why'\) for row 0"),
        (lambda response: {"points": 1}, "a dict with a score"),
        (lambda completions: [1, None, 1], "gave None for row 1"),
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
