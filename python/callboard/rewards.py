"""Ready-made reward functions. A pipeline names one as python:callboard.rewards:NAME."""

import dataclasses
import functools
import re
from typing import Any

from ._context import metrics

__all__ = ["math_verify"]

# math-verify stops itself with SIGALRM, so it works in the main thread only, where a function's calls run.
_RESPONSE_SECONDS = 10
_ANSWER_SECONDS = 60

_BOX = re.compile(r"\\(boxed|fbox)\b")
_EMPTY_BOX = re.compile(r"\\boxed\{\s*\}")
_NOUN = re.compile(r"(?<=\d) (?!.*illion|thousand|hundred|dozen|squared|cubed)[a-z]{4,}\.?$")
# math-verify takes many letters at the end for units, as in 3t. One that is meant so is set as text, or is a word.
_UNIT = re.compile(r"\\(text|mbox|mathrm)\b|\d[\s\\,]*[a-zA-Z]{2,}[\s^\d]*\}")
_MARKED = re.compile(r"(?s:.*)(?:####|(?<![^\n])A:|(?i:answer is:?|answer:))[\s*]*(.*)")
_DELIMITER = re.compile(r"(?<!\\)\$|(?<!\\)\\[()\[\]]")
_COMMAND = re.compile(r"\\(text|mbox|mathrm|begin|end)\w*\s*\{[^{}]*\}|\\[a-zA-Z]+|\b(and|or)\b")
_PROSE = re.compile(r"[a-zA-Z]{3}\s+[a-zA-Z]{2}|[a-zA-Z]{2}\s+[a-zA-Z]{3}|\d\s+\d")
_WORDS = re.compile(r"[\w\s.,]*[a-zA-Z]{3}[\w\s.,]*")
# Plain text that means something else as LaTeX, where 1e-5 is e - 5.
_AS_LATEX = (
    (r"(?<=\d)e(?=[-+]?\d+$)", "E"),
    (r"(?<=\d) (\d+)/(\d+)", r"\\frac{\1}{\2}"),
    (r"(?<=\d) (?=\d{3}\b)", ""),
    (r"(?<![\\a-zA-Z])pi\b", r"\\pi"),
    (r"√\s*(\d+|\w)", r"\\sqrt{\1}"),
    (r"\*\*", "^"),
)


def math_verify(response: str, answer: str) -> float:
    """Returns 1 if the response's final answer equals the answer as mathematics, and else 0."""
    from math_verify import verify
    from math_verify.errors import TimeoutException

    want = _read_answer(answer)
    try:
        return float(verify(want, _read_response(response), timeout_seconds=_RESPONSE_SECONDS, raise_on_error=True))
    except TimeoutException:  # such as over a tower of powers
        metrics().sum("timeouts", 1)
    except Exception as error:  # SymPy cannot compare the two, as with a matrix and a number
        if isinstance(error, MemoryError) or "threaded environment" in str(error):
            raise
    return 0.0


vars(math_verify).update(__callboard_requires__=["math_verify"], __callboard_holds__={"answer": "maths"})


@functools.lru_cache(maxsize=4096)
def _read_answer(answer: str) -> list[Any]:
    from math_verify.errors import TimeoutException

    try:
        if _BOX.search(answer):
            parsed = _parse(answer, _ANSWER_SECONDS)
        else:
            marked = _MARKED.fullmatch(answer.strip())
            parsed = _parse_bare(marked[1] if marked else answer, _ANSWER_SECONDS)
    except TimeoutException:
        parsed = []
    if not parsed:
        raise ValueError(
            f"math-verify cannot read the answer {answer!r:.80}; write it as LaTeX, with words in \\text{{}}, "
            "or give the stage `on_error: drop` to leave such prompts out"
        )
    return parsed


def _read_response(response: str) -> list[Any]:
    """Numbers are never picked out of plain text, since math-verify would find 6 in 6x."""
    if _BOX.search(response := _EMPTY_BOX.sub("", response)):
        return _parse(response, _RESPONSE_SECONDS)
    marked = _MARKED.match(response)
    return _parse_bare(_NOUN.sub("", marked[1]) if marked else response, _RESPONSE_SECONDS) or _parse(
        response, _RESPONSE_SECONDS
    )


def _parse_bare(text: str, seconds: int) -> list[Any]:
    """Reads all of text as one expression. Without a box around it, math-verify would find 2 in 2\\sqrt{3}."""
    text = _DELIMITER.sub("", text).strip().removesuffix(".").strip("* ")
    for plain, latex in _AS_LATEX:
        text = re.sub(plain, latex, text)
    if _PROSE.search(_COMMAND.sub("_", text)) or text.count("{") != text.count("}"):
        return []
    parsed = _parse(f"\\boxed{{{text}}}", seconds)
    # A word would be the product of its letters.
    is_word = _WORDS.fullmatch(_COMMAND.sub("+", text)) and any(getattr(each, "free_symbols", 0) for each in parsed)
    return [] if is_word else parsed


def _parse(text: str, seconds: int) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    latex = LatexExtractionConfig(boxed_match_priority=0)
    has_unit = bool(_UNIT.search(text.rpartition("\\boxed")[2].partition("\n")[0]))
    latex = dataclasses.replace(
        latex, normalization_config=dataclasses.replace(latex.normalization_config, units=has_unit)
    )
    return list(parse(text, [latex], "no_fallback", "first_match", parsing_timeout=seconds, raise_on_error=True))
