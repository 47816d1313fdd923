import pytest

import callboard
from callboard import testing


class Stage(callboard.Actor):
    @callboard.method(outputs=["trimmed", "advantage", "heat"], drops=True)
    def edit(self, tokens: list[list[int]], advantage: list[float]) -> tuple[list[list[int]], list[float], list[float]]:
        callboard.set_origin("advantage", callboard.Origin(kl_weight=0.5))
        callboard.drop(1, "it is too long")
        return tokens, advantage, [callboard.origin("tokens").temperature] * 2


def test_an_output_has_the_origin_that_it_is_given_or_else_that_of_like_inputs():
    greedy = callboard.Origin(temperature=0, vocabulary="abc", vocabulary_size=3)
    columns = {"tokens": [[1], [2]], "advantage": [1.0, 2.0]}
    result = testing.call(testing.build(Stage), "edit", columns, origins={"tokens": greedy, "heat": greedy})
    assert result.origins == {"trimmed": greedy, "advantage": callboard.Origin(kl_weight=0.5)}
    assert (result.columns["heat"], result.dropped) == ([0, 0], {1: "it is too long"})


def test_an_update_cannot_drop_rows():
    with pytest.raises(ValueError, match="neither mutates nor expands"):
        callboard.method(mutates=True, drops=True)


def test_a_function_in_trls_style_gets_the_conversation_of_turns_and_not_that_of_the_data():
    seen = []

    def reward(prompts, completions, **kwargs):
        seen.append((prompts[0], completions[0]))
        return [0.0]

    def say(*said):
        return [{"role": each[0], "content": each[1]} for each in said]

    system, first = say(("system", "Be")), say(("user", "1?"), ("assistant", "1"), ("user", "2?"))
    begun, rest = say(("assistant", "It is ")), say(("tool", "Hm"), ("assistant", "3"))
    whole = [*system, *first, *say(("assistant", "It is 2")), *rest]
    columns = {"prompt": [first + begun], "response": ["2\n3"], "messages": [whole]}
    sampled = callboard.Origin(temperature=1)
    for origins in ({"messages": sampled, "response": sampled}, {"response": sampled}, {"messages": sampled}):
        testing.call(testing.build(reward), "score", columns, origins=origins)
    assert seen == [
        (system + first + begun, say(("assistant", "2")) + rest),
        *[(first + begun, say(("assistant", "2\n3")))] * 2,
    ]


def test_completion_ids_are_those_that_the_model_wrote():
    def reward(completion_ids, **kwargs):
        return list(map(sum, completion_ids))

    columns = {"response_tokens": [[1, 20, 300]], "loss_mask": [[True, False, True]]}
    assert testing.call(testing.build(reward), "score", columns).columns["reward"] == [301]


def test_a_function_that_returns_nothing_is_refused():
    def reward(response):
        len(response)

    with pytest.raises(callboard.InvalidError, match="never returns a value"):
        testing.call(testing.build(reward), "score", {"response": ["a"]})
