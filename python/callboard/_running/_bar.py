"""A notebook's progress bar. On a terminal the program draws its own."""

import html
import sys


class Bar:
    """Is plain HTML, which needs no widgets and stays in the saved notebook."""

    def __init__(self) -> None:
        self._step, self._steps, self._text = 0, 0, ""
        self._handle = sys.modules["IPython.display"].display(self, display_id=True)

    def show(self, step: int, steps: int, text: str) -> None:
        self._step, self._steps, self._text = step, steps, text
        self._handle.update(self)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        if not self._steps:
            return ""
        return f'<progress value="{self._step}" max="{self._steps}"></progress> <code>{html.escape(self._text)}</code>'


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return "IPython.display" in sys.modules and ipython is not None and hasattr(ipython.get_ipython(), "kernel")
