import pytest

from callboard import rewards, testing


def score(responses, answer):
    columns = {"response": responses, "answer": [answer] * len(responses)}
    return testing.call(testing.build(rewards.math_verify), "score", columns)


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (
            r"2\sqrt{3}",
            [r"So $\boxed{\sqrt{12}}$.", r"#### 2\sqrt{3}", "A: 2√3", r"We get $2\sqrt3$ here."],
            ["#### 2"],
        ),
        (r"$\frac{1}{2}$", [r"\boxed{0.5}", "The answer is 1/2.", "0.5", "#### **1/2**"], [r"\boxed{2}", ""]),
        (
            "6",
            ["#### 6 apples"],
            ["#### 6x", "the answer is 6x", "7 or 6", r"\boxed{7} or \boxed{6}", r"\boxed{6\foo}"],
        ),
        (
            "6",
            [r"\boxed{5}. That is wrong. It is \boxed{6}"],
            [r"It has $6$. \boxed{\frac{1}{}}", r"\boxed{\begin{pmatrix}6\\6\end{pmatrix}}"],
        ),
        ("x+2d", [r"\boxed{2d + x}"], [r"\boxed{x+2}"]),
        (
            "18",
            ["#### 18 dollars", r"\boxed{18 \text{ km}}", r"\boxed{18 cm}", r"In \boxed{}, so \boxed{18}"],
            [r"\boxed{18t}", "#### 18 million"],
        ),
        ("3, 5", [r"\boxed{5, 3}"], [r"\boxed{3}", r"\boxed{5}"]),
        ("$3$ or $5$", [r"\boxed{3, 5}"], [r"\boxed{5}"]),
        ("(1,2]", [r"\boxed{(1, 2]}"], [r"\boxed{[1,2]}", r"\boxed{1}"]),
        ("x^2 + 2x + 1", [r"\boxed{(x+1)^2}", "A: (x+1)**2"], [r"\boxed{1}"]),
        ("1 1/2", [r"\boxed{1.5}"], [r"\boxed{1}"]),
        ("1e-5", [r"\boxed{10^{-5}}"], [r"\boxed{e-5}"]),
        ("pi/2", [r"\boxed{\frac{\pi}{2}}"], [r"\boxed{2}"]),
        (r"\text{Paris}", [r"\boxed{\text{Paris}}", r"\boxed{Paris}"], [r"\boxed{\text{Pairs}}"]),
        ("She has 9 * 2 of them.\n#### 1,800", [r"\boxed{1800}"], [r"\boxed{9}"]),
        (r"As $a = 3$, we get $\boxed{\frac{a}{2}}$.", [r"\boxed{a/2}"], [r"\boxed{3}"]),
    ],
)
def test_answers_are_compared_as_mathematics(answer, right, wrong):
    assert score(right + wrong, answer).columns["reward"] == [1] * len(right) + [0] * len(wrong)


@pytest.mark.parametrize(
    "answer", ["", "???", r"\frac{1}{", "Paris", "6 million", "3 5", "First add 2, then take $5$ off"]
)
def test_an_answer_that_cannot_be_read_is_an_error(answer):
    with pytest.raises(ValueError, match="math-verify cannot read the answer"):
        score([r"\boxed{5}"], answer)


def test_a_response_that_takes_too_long_is_wrong_and_counted(monkeypatch):
    monkeypatch.setattr(rewards, "_RESPONSE_SECONDS", 1)
    result = score([r"\boxed{9^{9^{9^{9}}}}"], "1")
    assert (result.columns["reward"], result.metrics["timeouts"]) == ([0], 1)
