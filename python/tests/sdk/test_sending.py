"""A script's function gives in another process what it gives in the script."""

import ast
import base64
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

SDK = Path(__file__).parents[2]

SEND = """
from callboard._running import _pipeline
writer = _pipeline.Writer()
references = [writer.convert(it, "models.m.actor") for it in targets]
print(writer.text(references))
print(repr([{use} for target in targets]))
"""
RECEIVE = """
import json, sys
from callboard import _loading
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
    "classes as they are now": """
        import dataclasses, functools, re
        import numpy as np
        class Base: scale, pattern, weights = 1, re.compile("x"), np.ones(2)
        class Settings(Base):
            class Inner: scale = 1
            def method(self): return 1
        Settings.scale, Base.pattern, Settings.Inner.scale, Base.weights[0] = np.float64(5), re.compile("a"), 6, 7
        Settings.method = lambda self: 8
        def times(w): return lambda f: functools.wraps(f)(lambda self: w * f(self))
        w = 2
        @dataclasses.dataclass
        class Fields:
            a: float = dataclasses.field(default=w)
            b: float = w
            c: list = dataclasses.field(default_factory=list)
            @times(w)
            def method(self): return 1
            @functools.cached_property
            def once(self): return self.a
        w = Fields.b = 9
        def make(k):
            class Judge:
                scale = k
                def __call__(self, n): return float(self.scale)
            return Judge()
        def score(n):
            defaults = [it.default is dataclasses.MISSING for it in dataclasses.fields(Fields)]
            own = Settings.scale, Base.pattern, Settings.Inner.scale, Base.weights, Settings().method()
            return own, Fields(), Fields().method(), Fields().once, Fields.b, defaults, dataclasses.asdict(Fields())
        targets = [score, *map(make, np.arange(2.0))]
    """,
    "kinds of classes": """
        import abc, dataclasses, enum, pickle, typing
        T, Id = typing.TypeVar("T"), typing.NewType("Id", int)
        class Box(abc.ABC, typing.Generic[T]):
            @abc.abstractmethod
            def get(self) -> T: ...
        class Full(Box[int]):
            def get(self): return Id(3)
        @dataclasses.dataclass(frozen=True, slots=True)
        class Key:
            name: str
        class Planet(enum.Enum):
            EARTH = 1, 2
            def __init__(self, mass, radius): self.mass = mass
        class Level(str, enum.Enum):
            LOW = ALSO = "low"
        class Row(typing.TypedDict):
            text: str
        KEYS, old = {Key("a"), Key("b"), Key("c")}, Level.LOW
        class Level(enum.Enum):
            LOW = 5
        def score(n):
            stored = pickle.loads(pickle.dumps(Key("a")))
            return Full().get(), stored in KEYS, Planet.EARTH.mass, old.value, Level.LOW.value, Row(text="a")
        targets = [score]
    """,
    "pydantic": """
        import pydantic
        class Part(pydantic.BaseModel):
            size: int = 1
        class Verdict(pydantic.BaseModel):
            parts: list[Part]
        targets = [lambda n: (Verdict(parts=[{"size": str(n)}]), Verdict.model_json_schema())]
    """,
    "identity": """
        MISSING = object()
        TABLE, SEEN = {4: MISSING}, set()
        ALSO = [SEEN]
        def get(default=MISSING): return default is MISSING
        def counter():
            count = 0
            def up():
                nonlocal count
                count += 1
            return up, lambda: count
        up, read = counter()
        def f(n): return 1 if n == 0 else f(n - 1)
        g = f
        def f(n): return 7
        targets = [lambda n: (TABLE[n] is MISSING, get(), up(), read(), g(n), ALSO[0] is SEEN)]
    """,
    "registries": """
        import functools, sys
        from os import environ
        from random import random
        ALL = []
        def register(cls): return ALL.append(cls) or cls
        class Counting(type):
            def __init__(cls, *arguments, **keywords): ALL.append(cls)
        class Check(metaclass=Counting):
            all = {}
            def __init_subclass__(cls, *, key): Check.all[key] = cls
        @register
        class A(Check, key="a"): pass
        @functools.singledispatch
        def size(x): return 0
        @size.register
        def _(x: str): return len(x)
        exec("def hidden(): return 3")
        sys.argv.append("5")
        def score(n):
            import os, random as module
            names = [it.__name__ for it in ALL], list(Check.all)
            return names, size("ab"), size(n), environ is os.environ, random == module.random, hidden(), sys.argv[1:]
        targets = [score]
    """,
    "what the script has set in a module": """
        import helpers, plugin
        from helpers import LOCK, MISSING, SETTINGS, register
        helpers.FACTOR, SETTINGS["scale"], helpers.Judge.sign = 5, 6, 1
        @register
        def seven(n): return 7
        def score(n):
            with LOCK:
                return helpers.FACTOR, helpers.total(n), helpers.is_missing(MISSING), SETTINGS is helpers.SETTINGS
        targets = [score, helpers.triple, helpers.total, helpers.Judge(), helpers.make(2)]
    """,
    "what another module has set in a module": "import helpers, plugin; targets = [helpers.total]",
    "a module that has been edited since": """
        import helpers
        open(helpers.__file__, "a").write("def triple(n): return 0")
        targets = [helpers.triple]
    """,
    "the search path and the folder": """
        import os, sys
        sys.path.insert(0, "fork")
        os.makedirs("fork", exist_ok=True)
        open("fork/colorsys.py", "w").write("OWN = 1")
        import colorsys
        def score(n):
            from helpers import FACTOR
            return FACTOR, colorsys.OWN, open("fork/colorsys.py").read()
        targets = [score]
    """,
}
HELPERS = """
import threading
LOCK, MISSING, SETTINGS, ALL = threading.Lock(), object(), {"scale": 1}, []
def register(f): return ALL.append(f) or f
def total(n): return [SETTINGS["scale"] * f(n) for f in ALL]
def is_missing(it): return it is MISSING
FACTOR = 3
def triple(n): return FACTOR * n
def make(k): return lambda n: triple(n) * k + FACTOR
class Judge:
    sign = -1
    def __call__(self, n): return self.sign * n
"""


def python(folder, *arguments, **env):
    env = os.environ | {"PYTHONPATH": str(SDK)} | env
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True)


def send(folder, source, use="target(4)", **env):
    (folder / "my code").mkdir(exist_ok=True)
    (folder / "my code/helpers.py").write_text(HELPERS)
    (folder / "my code/plugin.py").write_text("import helpers\n@helpers.register\ndef eight(n): return 8")
    (folder / "my code/train.py").write_text(textwrap.dedent(source) + SEND.format(use=use))
    return python(folder, "my code/train.py", **env)


def kept(folder):
    return "".join(file.read_text() for file in folder.glob(".callboard-files/*/*.py"))


@pytest.mark.parametrize("case", CASES)
def test_a_worker_gets_what_the_script_has(case, tmp_path):
    first, again = (send(tmp_path, CASES[case], PYTHONHASHSEED=seed) for seed in "12")
    assert first.returncode == 0, first.stderr
    assert first.stdout == again.stdout
    references, expected = first.stdout.splitlines()
    (tmp_path / "my code/train.py").unlink()
    received = python(tmp_path / "my code", "-c", RECEIVE.format(use="target(4)"), references)
    assert received.stdout.strip() == expected, received.stderr + kept(tmp_path)


def test_an_untouched_module_goes_by_name(tmp_path):
    sent = send(tmp_path, "import helpers; targets = [helpers.total, helpers.triple]")
    file = tmp_path / "my code/helpers.py"
    assert json.loads(sent.stdout.splitlines()[0]) == [f"python:{file}:total", f"python:{file}:triple"]


def test_the_source_and_signature_arrive_and_no_secret(tmp_path):
    source = """
        from __future__ import annotations
        import argparse, os
        from collections.abc import Sequence
        KEY, NAME = os.environ["JUDGE_API_KEY"], os.environ["TOKENIZER_NAME"]
        ARGS = argparse.Namespace(header="Bearer " + KEY, raw=KEY.encode())
        def score(n: Sequence[int]):
            "Scores."
            return KEY, ARGS.header, ARGS.raw, NAME  # as written
        targets = [score]
    """
    env = {"JUDGE_API_KEY": "that of the script", "TOKENIZER_NAME": "a tokenizer's name"}
    references, _ = send(tmp_path, source, **env).stdout.splitlines()
    pickled = base64.b64decode(re.search("pickled='(.*)'", kept(tmp_path))[1])
    assert b"a tokenizer's name" in pickled
    assert b"that of the script" not in pickled + kept(tmp_path).encode()
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob(".callboard-files/*/*")] == [0o600]

    (tmp_path / "my code/train.py").write_text("edited")
    use = "(target(4), target.__doc__, str(_annotations.signature_of(target)), inspect.getsource(target))"
    receive = ["-c", "import inspect; from callboard import _annotations" + RECEIVE.format(use=use), references]
    ((value, doc, signature, text),) = ast.literal_eval(python(tmp_path, *receive, JUDGE_API_KEY="own").stdout)
    assert value == ("own", "Bearer own", b"own", "a tokenizer's name")
    assert (doc, signature.split(")")[0]) == ("Scores.", "(n: collections.abc.Sequence[int]")
    assert text.endswith("NAME  # as written\n")
    assert text in textwrap.dedent(source)
    assert "JUDGE_API_KEY, which is not sent; set it for the worker" in python(tmp_path, *receive).stderr

    receive[1] = "import sys; sys.modules['cloudpickle'] = None; from callboard import *\n" + receive[1]
    assert "-m pip install cloudpickle" in python(tmp_path, *receive).stderr
    (file,) = tmp_path.glob(".callboard-files/*/*.py")
    file.write_text(re.sub("python='.*'", "python='3.9'", file.read_text()))
    assert "name a Python 3.9 in CALLBOARD_PYTHON" in python(tmp_path, *receive).stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import threading; LOCK = threading.Lock()\ndef f(n): return LOCK", "uses LOCK, which cannot be copied"),
        ("import helpers; helpers.FACTOR = (n for n in ()); f = helpers.triple", "uses helpers.FACTOR, which cannot"),
        ("import numpy; BIG = numpy.zeros(5_000_000)\ndef f(n): return BIG", "BIG, which would pass the limit of 32"),
        ("BIG = ['x' * 40_000_000]\ndef f(n): return BIG", "uses BIG, which would pass the limit of 32"),
        ("def f(n): return globals()['g']", "f calls globals(), and only what it names is sent; put"),
        ("class A: pass\ndef f(n): return A.__subclasses__()", "f calls __subclasses__()"),
        ("import os; f = 'Bearer ' + os.environ['MY_KEY']", 'leave it out, and read os.environ["MY_KEY"]'),
        ("f = object()", "a pipeline cannot hold a value of the type object"),
    ],
)
def test_what_cannot_be_sent_is_named(source, words, tmp_path):
    last = send(tmp_path, source + "\ntargets = [f]", MY_KEY="that of the script").stderr.splitlines()[-1]
    assert last.startswith("callboard.PipelineError: models.m.actor: ")
    assert words in last
