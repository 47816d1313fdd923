import re

import nbclient
import nbformat

CELLS = [
    "import callboard, dataclasses, re\nDIGIT = re.compile('[0-4]')",
    "@dataclasses.dataclass\nclass Settings:\n    scale: float = 1",
    "@dataclasses.dataclass\nclass Settings:\n    scale: float = 2",
    "def low(text):\n    return len(DIGIT.findall(text))\n%env SEEN=1",
    "%%time\ndef score(response: str) -> float:\n    return Settings().scale * (low(response) >= 0)",
    "run = callboard.run('quickstart.yaml', out='a', set={'steps': 8, 'models.reward.actor': score})\nrun",
    "run.curve()",
    "def low(text):\n    raise ValueError('from a cell')",
    "callboard.run('quickstart.yaml', set={'models.reward.actor': score, 'retries.user': 0})",
    "callboard.check('quickstart.yaml', set={'stesp': 1})",
    "import os, signal, threading\n"
    "def interrupt():\n"
    "    next(live.follow())\n"
    "    os.killpg(0, signal.SIGINT)  # as Jupyter's stop button does\n"
    "live = callboard.run('quickstart.yaml', set={'steps': 100_000}, wait=False)\n"
    "threading.Thread(target=interrupt).start()\n"
    "live.wait()",
    "live.summary['state']",
]


def test_a_notebook_trains_on_its_cells_functions_and_shows_a_bar(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.NotebookClient(notebook, timeout=120, allow_errors=True).execute()
    *_, training, curve, _, failing, mistaken, interrupted, state = (cell.outputs for cell in notebook.cells)

    (bar,) = (output.data for output in training if output.output_type == "display_data")
    assert re.match(r'<progress value="8" max="8"></progress> <code>8/8  reward/mean 2.000 ', bar["text/html"])
    said = "".join(output.get("text", "") for output in training)
    assert "bottleneck" in said
    assert "step 8/8" not in said
    assert training[-1].data["text/plain"].endswith("/a: succeeded, 8 steps>")
    assert curve[0].data["text/plain"] == str(dict.fromkeys(range(1, 9), 2))

    assert failing[-1].ename == "RunError"
    assert "raise ValueError('from a cell')" in failing[-1].evalue
    assert (mistaken[-1].ename, 'did you mean "steps"' in mistaken[-1].evalue) == ("PipelineError", True)
    assert interrupted[-1].ename == "KeyboardInterrupt"
    assert state[0].data["text/plain"] == "'stopped'"
