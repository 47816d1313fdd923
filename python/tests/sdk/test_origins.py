import pytest

import callboard
from callboard import testing


class Stage(callboard.Actor):
    @callboard.method(outputs=["tokens", "advantage", "heat"], drops=True)
    def edit(self, tokens: list[list[int]], advantage: list[float]) -> tuple[list[list[int]], list[float], list[float]]:
        callboard.set_origin("advantage", callboard.Origin(kl_weight=0.5))
        callboard.drop(1, "it is too long")
        return tokens, advantage, [callboard.origin("tokens").temperature] * 2


def test_an_output_has_the_origin_that_it_is_given_or_else_that_of_its_namesake():
    greedy = callboard.Origin(temperature=0, vocabulary="abc", vocabulary_size=3)
    columns = {"tokens": [[1], [2]], "advantage": [1.0, 2.0]}
    result = testing.call(testing.build(Stage), "edit", columns, origins={"tokens": greedy, "heat": greedy})
    assert result.origins == {"tokens": greedy, "advantage": callboard.Origin(kl_weight=0.5)}
    assert (result.columns["heat"], result.dropped) == ([0, 0], {1: "it is too long"})


def test_an_update_cannot_drop_rows():
    with pytest.raises(ValueError, match="neither mutates nor expands"):
        callboard.method(mutates=True, drops=True)
