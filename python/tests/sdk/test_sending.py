"""A script's function gives in another process what it gives in the script."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

SDK = Path(__file__).parents[2]

SEND = """
from callboard._running import _pipeline
writer = _pipeline.Writer()
references = writer.convert(targets, "models.m.config.targets")
print(writer.text(references))
print(repr([{use} for target in targets]))
"""
RECEIVE = """
import json, sys
from callboard import _loading, testing
with testing.context():
    targets = [_loading.find(*it.removeprefix("python:").rsplit(":", 1)) for it in json.loads(sys.argv[1])]
print(repr([{use} for target in targets]))
"""

CASES = {
    "globals and helpers": r"""
        import math, os.path, re, xml.dom.minidom
        import numpy as np
        from collections import Counter as Tally
        from math import sqrt
        WORDS, NUMBER, WEIGHTS = {"a", "bb", "ccc", "dddd"}, re.compile(r"\d+"), np.arange(3.0)
        ODD = [math.inf, (1,), (), b"x", None, {1: frozenset("ab")}, list(range(2000))]
        UNUSED = open(__file__)
        def even(n): return n == 0 or odd(n - 1)
        def odd(n): return n != 0 and even(n - 1)
        def score(n):
            tag = xml.dom.minidom.parseString("<a/>").firstChild.tagName
            seen = sorted(WORDS), NUMBER.findall("a12"), WEIGHTS.tolist(), ODD[:5], sum(ODD[6]), Tally("aa")
            return even(n), sqrt(n), tag, seen, os.path.basename(__file__)
        targets = [score]
    """,
    "values as they are now, and defaults as they were": """
        bonus, targets = 1, []
        def early(n, add=bonus, *, more=bonus): return n + add + more + bonus
        for k in (2, 3):
            def each(n, k=k):
                '''a text
        that must not be indented'''
                return n * k, each.__doc__.strip()
            targets.append(each)
        bonus = 10
        targets += [early, *[lambda n, j=j: n + j for j in (4, 5)]]
    """,
    "closures and partials": """
        import functools
        def make(scale):
            seen = []
            def note(n): seen.append(n)
            def score(n):
                note(n)
                return scale * n if n < 5 else score(n - 5), len(seen)
            return score
        def power(n, by): return n**by
        renamed = make(7)
        renamed.__name__ = "seven"
        targets = [make(2), make(3), renamed, functools.partial(power, by=2), lambda n: renamed.__name__]
    """,
    "lambdas on one line": "targets = [lambda n: n - 1, lambda n: 1 - n, (lambda k: lambda n: n * k)(5)]",
    "decorators": """
        import functools
        REWARDS = []
        def register(f):
            REWARDS.append(f)
            return f
        def doubled(f):
            @functools.wraps(f)
            def wrapper(n): return 2 * f(n)
            return wrapper
        def plus_one(f): return lambda n: f(n) + 1
        @functools.cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        @register
        @doubled
        def a(n): return fibonacci(n + 30) + len(REWARDS)
        @plus_one
        @doubled
        def b(n): return n
        targets = [a, b, fibonacci, lambda n: (a.__name__, [f(n) for f in REWARDS])]
    """,
    "classes and instances": """
        from __future__ import annotations
        import collections, dataclasses, enum, typing
        BONUS = 1
        Pair = collections.namedtuple("Pair", "a b", defaults=[9])
        class Mode(enum.Enum):
            UP = enum.auto()
        class Point(typing.NamedTuple):
            x: int
        @dataclasses.dataclass
        class Settings:
            mode: Mode = Mode.UP
            bonus: float = BONUS
            tags: set[str] = dataclasses.field(default_factory=set)
        class Base:
            scale = 2
            def __call__(self, n): return self.scale * n
        class Judge(Base):
            def __init__(self, settings): self.settings = settings
            def __call__(self, n): return super().__call__(n), self.settings.mode, Settings().bonus, self is JUDGE
            @property
            def tags(self): return sorted(self.settings.tags)
            def score(self, n): return self.tags, Pair(n), Point(n), typing.get_type_hints(Settings)["mode"].__name__
        BONUS, Base.scale, JUDGE = 5, 3, Judge(Settings(tags={"x", "y", "z"}))
        targets = [JUDGE, JUDGE.score]
    """,
    "a function that has been defined again": """
        def score(n): return n
        old = score
        def score(n): return old(n) + 1
        targets = [old, score]
    """,
    "a module beside the script": """
        import helpers
        from helpers import make, triple
        FACTOR = -1
        targets = [lambda n: helpers.triple(n) + triple(n) + FACTOR, make(2), triple, helpers.Judge()]
    """,
    "inside main": """
        def main():
            import math
            shift = 3
            class Judge:
                def __call__(self, n): return math.floor(n / 2) + shift
            return [Judge()]
        targets = main()
    """,
    "a script that is edited meanwhile": """
        import callboard
        def score(n): return n + 1
        open(__file__, "w").write("\\n\\ndef score(n): return 0")
        targets = [score]
    """,
}
HELPERS = """
FACTOR = 3
def triple(n): return FACTOR * n
def make(k): return lambda n: triple(n) * k + FACTOR
class Judge:
    def __call__(self, n): return -n
"""


def python(folder, *arguments, **env):
    env = os.environ | {"PYTHONPATH": str(SDK)} | env
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)


def send(folder, source, use="target(4)", **env):
    (folder / "my code").mkdir(exist_ok=True)
    (folder / "my code/helpers.py").write_text(HELPERS)
    (folder / "my code/train.py").write_text(textwrap.dedent(source) + SEND.format(use=use))
    return python(folder, "my code/train.py", **env)


def kept(folder):
    return "".join(file.read_text() for file in folder.glob(".callboard-files/*/*.py"))


@pytest.mark.parametrize("case", CASES)
def test_a_worker_gets_what_the_script_has(case, tmp_path):
    if "lambda" in case and sys.version_info < (3, 11):
        pytest.skip("Python 3.10 knows no columns")
    first, again = (send(tmp_path, CASES[case], PYTHONHASHSEED=seed) for seed in "12")
    assert first.returncode == 0, first.stderr
    assert first.stdout == again.stdout
    references, expected = first.stdout.splitlines()
    (tmp_path / "my code/train.py").unlink()
    received = python(tmp_path, "-c", RECEIVE.format(use="target(4)"), references)
    assert received.stdout.strip() == expected, received.stderr + kept(tmp_path)


def test_the_source_keeps_its_comments_and_no_secret(tmp_path):
    source = """
        import argparse, os
        KEY = os.environ["JUDGE_API_KEY"]
        ARGS = argparse.Namespace(key=KEY)
        def score(n):
            return KEY, ARGS.key  # as written
        targets = [score]
    """
    references, _ = send(tmp_path, source, JUDGE_API_KEY="that of the script").stdout.splitlines()
    assert "    return KEY, ARGS.key  # as written\n" in kept(tmp_path)
    assert "that of the script" not in kept(tmp_path)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob(".callboard-files/*/*")] == [0o600]
    received = python(tmp_path, "-c", RECEIVE.format(use="target(4)"), references, JUDGE_API_KEY="the worker's")
    assert received.stdout == repr([("the worker's",) * 2]) + "\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import threading; LOCK = threading.Lock()\ndef f(n): return LOCK", "uses LOCK, which cannot be copied"),
        ("import numpy; BIG = numpy.zeros(5_000_000)\ndef f(n): return BIG", "uses BIG, which is over the limit of 32"),
        ("BIG = ['x' * 40_000_000]\ndef f(n): return BIG", "uses BIG, which is over the limit of 32"),
        ("exec('def f(n): return n')", "the source of f cannot be found; define it"),
        ("f = object()", "a pipeline cannot hold a value of the type object"),
    ],
)
def test_what_cannot_be_sent_is_named(source, words, tmp_path):
    last = send(tmp_path, source + "\ntargets = [f]").stderr.splitlines()[-1]
    assert last.startswith("callboard.PipelineError: models.m.config.targets.0: ")
    assert words in last
