"""An environment that answers as a tool, and a reward as TRL would call it."""

import callboard


@callboard.method(outputs=["observation", "done"])
def step(action: list[str]) -> tuple[list[list[dict]], list[bool]]:
    return [[{"role": "tool", "name": "tide_table", "content": "At noon."}]] * len(action), [False] * len(action)


def judge(completions, log_extra, **kwargs):
    log_extra("roles", [" ".join(message["role"] for message in completion) for completion in completions])
    return [float(sum(map(str.islower, completion[-1]["content"]))) for completion in completions]
