"""One reward in each style. Each pays where the response holds the answer."""


def columns(response, answer):
    print("scoring", answer)
    return float(answer in response)


def verl(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": float(ground_truth in solution_str), "length": len(solution_str)}


def trl(prompts, completions, **kwargs):
    return [float(answer in text) for text, answer in zip(completions, kwargs["answer"], strict=True)]


def broken(response: str, answer: str) -> float:
    return parse(answer)


def parse(text):
    return float(text)
