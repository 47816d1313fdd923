from __future__ import annotations

import asyncio
import dataclasses
import enum
import functools
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pytest
from numpy.typing import NDArray

import callboard
from callboard import _loading, hf, testing


class Parts(NamedTuple):
    word: list[str]
    length: list[int]


@dataclasses.dataclass
class Limits:
    most: int
    mode: Literal["fast", "exact"] = "fast"

    def __post_init__(self):
        if self.most < 0:
            raise ValueError(f"most is {self.most}; it must be at least 0")


@dataclasses.dataclass
class Sample(callboard.Actor):
    rate: float = 1
    loud: bool = False
    name: str = ""
    clip: float | tuple[float, float] = 0.2
    limits: Limits | None = None

    @callboard.method(outputs=["total", "notes"], scope="group")
    def mixed(
        self,
        text: list[str],
        tokens: list[NDArray[np.int32]],
        image: np.ndarray,
        chat: list[list[dict[str, str]]],
        anything,
        weight: list[float] | None = None,
        *,
        scale: float = 1,
    ) -> tuple[NDArray[np.float32], list[Any]]:
        assert tokens[0].dtype == np.int32
        return np.array([scale * row.sum() for row in tokens]), [{"weight": weight}] * len(text)

    @callboard.method(expands=True)
    def split(self, text: list[str]) -> tuple[list[int], Parts]:
        words = [(row, word) for row, line in enumerate(text) for word in line.split()]
        return [row for row, _ in words], Parts([word for _, word in words], [len(word) for _, word in words])

    @callboard.method(outputs=["out"])
    async def echo(self, given, *, args: Limits):
        return given[: args.most]


def test_the_description_follows_from_the_signature():
    _, mixed, split = _loading.build("Sample", Sample, {}).describe()["methods"]
    assert mixed["inputs"] == [
        {"name": "text", "kind": "string"},
        {"name": "tokens", "kind": "ragged", "dtype": "I32", "any_shape": True},
        {"name": "image", "kind": "dense", "any_shape": True},
        {"name": "chat", "kind": "json"},
        {"name": "anything"},
        {"name": "weight", "kind": "dense", "dtype": "F64", "optional": True},
    ]
    assert mixed["outputs"] == [
        {"name": "total", "kind": "dense", "dtype": "F32", "any_shape": True},
        {"name": "notes"},
    ]
    assert mixed["scope"] == "group"
    assert [column["name"] for column in split["outputs"]] == ["word", "length"]


def test_a_call_gets_columns_and_args():
    columns = {"text": ["a"], "tokens": [[1, 2]], "image": np.zeros((1, 2, 2)), "chat": [[{}]], "anything": [1]}
    result = testing.call(testing.build(Sample), "mixed", columns, {"scale": 2})
    assert result.columns == {"total": [6.0], "notes": [{"weight": None}]}


def test_a_method_that_expands():
    sample = testing.build(Sample)
    result = testing.call(sample, "split", {"text": ["to be", "", "or"]})
    assert (result.parents, result.columns) == ([0, 0, 2], {"word": ["to", "be", "or"], "length": [2, 2, 2]})
    assert testing.call(sample, "split", {"text": [""]}).columns == {"word": [], "length": []}


class Filter(callboard.Actor):
    @callboard.method(expands=True, inputs_from="positive")
    def keep(self, *, positive: list[str], **columns: list[float]) -> list[int]:
        return [i for i, row in enumerate(zip(*(columns[name] for name in positive), strict=True)) if min(row) > 0]


def test_a_filter_has_no_outputs_and_an_arg_may_name_the_inputs():
    (keep,) = _loading.build("Filter", Filter, {}).describe()["methods"]
    assert (keep["returns"], keep["outputs"], keep["inputs_from"]) == ("columns", [], "positive")
    result = testing.call(testing.build(Filter), "keep", {"a": [1, 0, 1], "b": [1, 1, 2]}, {"positive": ["a", "b"]})
    assert (result.parents, result.columns) == ([0, 2], {})

    class Misspelt(callboard.Actor):
        @callboard.method(inputs_from="weight")
        def add(self, *, weights: dict[str, float], **columns): ...

    with pytest.raises(callboard.InvalidError, match='did you mean "weights"'):
        testing.build(Misspelt)


def test_mistakes_in_a_call():
    sample = testing.build(Sample)
    assert testing.call(sample, "echo", {"given": ["a"]}, {"most": 1}).columns == {"out": ["a"]}
    with pytest.raises(ValueError, match='one value per row: "out" has 1 for 2'):
        testing.call(sample, "echo", {"given": ["a", "b"]}, {"most": 1})
    with pytest.raises(callboard.InvalidError, match='the column "text" is missing'):
        testing.call(sample, "split", {"txt": ["a"]})
    with pytest.raises(callboard.InvalidError, match='column "text": it is dense, and the method reads it as string'):
        testing.call(sample, "split", {"text": [1]})
    with pytest.raises(callboard.InvalidError, match='did you mean "split"'):
        testing.call(sample, "splat", {})


def test_config_takes_the_annotated_types():
    sample = testing.build(Sample, {"rate": 2, "loud": "Yes", "clip": [0.2, 1], "limits": {"most": 1e3}})
    assert sample == Sample(2.0, True, "", (0.2, 1.0), Limits(1000))
    assert (type(sample.rate), type(sample.limits.most)) == (float, int)


@pytest.mark.parametrize(
    ("config", "key", "message"),
    [
        ({"rat": 1}, "rat", 'did you mean "rate"'),
        ({"rate": "fast"}, "rate", 'rate must be a number, not "fast"'),
        ({"rate": True}, "rate", "must be a number"),
        ({"rate": None}, "rate", "has no value"),
        ({"name": 7}, "name", 'quote it: "7"'),
        ({"clip": [1, 2, 3]}, "clip", "must have 2 items"),
        ({"clip": "x"}, "clip", "must be a number"),
        ({"limits": {}}, "limits.most", "is required"),
        ({"limits": {"most": 1.5}}, "limits.most", "a whole number"),
        ({"limits": {"most": -1}}, "limits.most", "at least 0"),
        ({"limits": {"most": 1, "mode": "exakt"}}, "limits.mode", 'did you mean "exact"'),
    ],
)
def test_a_mistake_in_config_names_its_key(config, key, message):
    with pytest.raises(callboard.InvalidError, match=message) as caught:
        testing.build(Sample, config)
    assert caught.value.key == key


class NotAnActor:
    pass


class Unmarked(callboard.Actor):
    def score(self, response): ...


class ScalarColumn(callboard.Actor):
    @callboard.method
    def score(self, temperature: float): ...


class HalfAHook(Sample):
    def save(self, checkpoint): ...


class TooFewTypes(callboard.Actor):
    @callboard.method(outputs=["a", "b"])
    def score(self) -> list[float]: ...


class NeedsMore(Sample):
    requires = ("a_package_that_is_not_there",)


@pytest.mark.parametrize(
    ("actor", "message"),
    [
        (NotAnActor, r"write class NotAnActor\(callboard.Actor\)"),
        (Unmarked, "mark them with @callboard.method"),
        (ScalarColumn, r"write list\[float\].*args go after a \*"),
        (HalfAHook, "add load"),
        (TooFewTypes, "its return type has 1"),
        (NeedsMore, "pip install a_package_that_is_not_there"),
    ],
)
def test_a_mistake_in_a_class_says_how_to_fix_it(actor, message):
    with pytest.raises(callboard.InvalidError, match=message):
        testing.build(actor)


def test_an_override_is_still_a_method():
    class Upper(Sample):
        def split(self, text: list[str]) -> tuple[list[int], Parts]:
            return super().split([line.upper() for line in text])

    assert testing.call(testing.build(Upper), "split", {"text": ["a"]}).columns["word"] == ["A"]


def test_hugging_face_settings_are_checked_without_torch():
    train = _loading.describe_instance("Trainer", type("T", (hf.Trainer,), {"requires": ()})("m")).method("train")
    assert train.parse_args(b'{"clip": [0.2, 0.28]}')["args"].clip == (0.2, 0.28)
    with pytest.raises(callboard.InvalidError, match=r"dual_clip is 1\.0; it must be above 1"):
        train.parse_args(b'{"dual_clip": 1}')


def test_the_sdk_imports_nothing_heavy_and_pickles_only_a_scripts_own_code():
    package = Path(callboard.__file__).parent
    script = "import sys, callboard._host, callboard.hf; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=package.parent, text=True).split()
    assert not {"torch", "transformers", "asyncio", "grpc", "cloudpickle"} & set(loaded)
    # Rows, weights and messages are never pickled. Only the code that callboard.run writes is.
    pickling = {path.relative_to(package).parts[0] for path in package.rglob("*.py") if "pickle" in path.read_text()}
    assert pickling == {"_running", "_receiving.py"}
    assert not {"callboard._running", "callboard._receiving"} & set(loaded)


def test_hooks_and_wrapped_methods_may_be_async():
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    class Client(callboard.Actor):
        async def setup(self):
            self.loop = asyncio.get_running_loop()

        @callboard.method(outputs=["same"])
        @logged
        async def ask(self, text: list[str]) -> list[bool]:
            return [asyncio.get_running_loop() is self.loop] * len(text)

    assert testing.call(testing.build(Client), "ask", {"text": ["a"]}).columns == {"same": [True]}


def test_a_column_is_never_taken_for_an_arg():
    @callboard.method(outputs=["scaled"])
    def scale(*, factor: float = 2, **columns) -> list[float]:
        return columns["x"] * factor

    assert testing.call(testing.build(scale), "scale", {"x": [1.0], "factor": [5.0]}).columns == {"scaled": [2.0]}


class Mode(enum.Enum):
    FAST, EXACT = "fast", "exact"


def test_config_becomes_paths_and_enums():
    @dataclasses.dataclass
    class Reader(callboard.Actor):
        folder: Path
        how: Mode

        @callboard.method
        def read(self):
            pass

    assert testing.build(Reader, {"folder": "a/b", "how": "exact"}) == Reader(Path("a/b"), Mode.EXACT)
    with pytest.raises(callboard.InvalidError, match='how cannot be "exactt"; did you mean "exact"'):
        testing.build(Reader, {"folder": "a/b", "how": "exactt"})


def test_a_file_loads_from_a_package_that_imports_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    package = tmp_path / "graders"
    package.mkdir()
    (package / "__init__.py").write_text("from .exact import grade")
    (package / "marks.py").write_text("BEST = 3")
    (package / "exact.py").write_text("from .marks import BEST\ndef grade(): return BEST")
    assert _loading.find(str(package / "exact.py"), "grade")() == 3
