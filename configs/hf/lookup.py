import re


def score(response: str, answer: str) -> float:
    """Gives 1 if the first number in the response is the answer."""
    return float(re.findall(r"\d+", response)[:1] == [answer])
