import pytest
import trl.rewards

from callboard import testing

RESPONSES = [r"<think>Half.</think> $\boxed{0.5}$", r"\boxed{2}", r"<think>So.</think> \boxed{3}"]
SOLUTIONS = [r"$\frac{1}{2}$", "$1$", "none to be found"]
TOKENS = [[1, 2, 3, 4], [1, 1, 1, 1, 1, 1, 1], [5] * 12]
FACTORIES = {
    "accuracy_reward": None,
    "reasoning_accuracy_reward": None,
    "think_format_reward": None,
    "get_cosine_scaled_reward": {"max_len": 10},
    "get_repetition_penalty_reward": {},
    "get_soft_overlong_punishment": {"max_completion_len": 10, "soft_punish_cache": 5},
}


def as_in_trl(name):
    function, config = getattr(trl.rewards, name), FACTORIES[name]
    completions = [[{"role": "assistant", "content": text}] for text in RESPONSES]
    made = function if config is None else function(**config)
    return made(completions=completions, solution=SOLUTIONS, completion_ids=TOKENS)


@pytest.mark.parametrize("name", FACTORIES)
def test_each_ready_made_reward_gives_what_it_gives_trl(name):
    actor = testing.build(getattr(trl.rewards, name), FACTORIES[name])
    columns = {"response": RESPONSES, "solution": SOLUTIONS, "response_tokens": TOKENS}
    got = testing.call(actor, "score", columns).columns["reward"]
    assert [None if each != each else each for each in got] == as_in_trl(name)


def test_a_pipeline_adds_them_up(head, classifier):
    records = [
        {"prompt": [{"role": "user", "content": "?"}], "response": r, "solution": s, "response_tokens": t}
        for r, s, t in zip(RESPONSES, SOLUTIONS, TOKENS, strict=True)
    ]
    overlong = "get_soft_overlong_punishment"
    judge = {"model": classifier, "with_prompt": False}
    rewards = {
        "right": {"actor": "python:trl.rewards:accuracy_reward"},
        "short": {"actor": f"python:trl.rewards:{overlong}", "config": FACTORIES[overlong], "weight": 0.5},
        "liked": {"actor": "python:callboard.hf:Reward", "config": judge, "weight": 2},
    }
    pipeline = {
        "data": {"shuffle": False},
        "models": {
            "reward": {"rewards": rewards},
            "maths": {"actor": "python:callboard.rewards:math_verify"},
        },
        "flow": [
            {"call": "reward.score"},
            {
                "call": "maths.score",
                "inputs": {"answer": "solution"},
                "outputs": {"reward": "verified"},
                "on_error": "default",
                "defaults": {"verified": None},
            },
        ],
        "retries": {"user": 0},
        "save_rows": True,
    }
    run = head(pipeline, records=records)
    rows = run.lines("rows.jsonl")
    assert [row["right"] for row in rows] == [row["verified"] for row in rows] == [1, 0, None]
    assert [row["reward"] - 2 * row["liked"] for row in rows] == pytest.approx([1, -0.2, -0.5], abs=1e-6)
    assert (rows[2]["gold_parsed"], run.series("right/mean")) == ("[unparseable]", [0.5])
