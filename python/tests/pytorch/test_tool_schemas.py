import json
from typing import Any, Literal, Optional

import pytest
from transformers.utils import get_json_schema

from callboard import testing
from callboard.agents import ToolAgent


def bare():
    """Takes nothing."""


async def search(query: str, limit: int = 5, *, exact: bool = False) -> list[str]:
    """Searches the index.

    It may take a while.

    Args:
        limit: How many, which goes
            on in a second line.

        query: What to look for: any words.
        exact: Whether to match (choices: [true, false])

    Returns:
        The titles.

    Raises:
        KeyError: Never.
    """


def typed(
    a: Optional[float],  # noqa: UP045
    b: str | int | None,
    c: list[int] | Literal["all", 0],
    d: dict[str, list[bool]],
    e: tuple[int, str],
    f: Any,
    g: "Literal['x', 'y']",
    h: dict,
    i: str = "tea",
) -> None:
    """
    Has many types.

    Args:
        a: A.
        b: B.
        c: C.
        d: D.
        e: E.
        f: F.
        g: G.
        h: H.
        i: The drink (Choices: ["tea", " coffee"])
    """


class Shop:
    def reset(self): ...

    def buy(self, item: str) -> int:
        """Buys.

        Args:
            item: Which.
        """


@pytest.mark.parametrize("tool", [bare, search, typed, Shop().buy])
def test_the_model_sees_the_text_that_trl_shows_it(tool):
    config = {"environment": Shop} if tool.__name__ == "buy" else {"tools": [tool]}
    (shown,) = testing.episode(ToolAgent, {"prompt": "Hi."}, ["Ho."], config).requests[0]["tools"]
    assert json.dumps(shown) == json.dumps(get_json_schema(tool))
