import numpy as np
import pytest
import safetensors.numpy

from callboard import pad
from callboard._annotations import PYTHON, ColumnType
from callboard._columns import read_column, write_column
from callboard._frames import Column, FrameReader, FrameWriter


def frame_of(rows, **columns):
    ids = np.arange(rows, dtype=np.uint64)
    return FrameWriter(ids, ids, {name: write_column(value, ColumnType()) for name, value in columns.items()})


def reader_of(frame):
    return FrameReader(np.frombuffer(frame.to_bytes(), np.uint8))


def test_a_frame_is_a_safetensors_file():
    frame = frame_of(2, flag=[True, False], text=["é", ""], tokens=[[1, 2, 3], []], half=np.ones((2, 3), np.float16))
    tensors = safetensors.numpy.load(frame.to_bytes())
    assert tensors["flag"].tolist() == [True, False]
    assert tensors["text"].tobytes() == "é".encode()
    assert tensors["__offsets__.tokens"].tolist() == [0, 3, 3]
    assert tensors["half"].shape == (2, 3)

    memory = bytearray(frame.size)
    frame.write(memory)
    assert memory == frame.to_bytes()


@pytest.mark.parametrize("seed", range(30))
def test_any_spans_give_the_rows_that_they_name(seed):
    rng = np.random.default_rng(seed)
    make = [
        lambda: float(rng.random()),
        lambda: rng.integers(0, 9, rng.integers(0, 4)).tolist(),
        lambda: "ü" * int(rng.integers(0, 4)),
        lambda: bytes(int(rng.integers(0, 4))),
        lambda: {"n": [int(rng.integers(9))]},
    ][seed % 5]
    spans, expected = [], []
    for _ in range(rng.integers(1, 4)):
        rows = [make() for _ in range(12)]
        start, step, count = (int(rng.integers(low, 4)) for low in (0, 0, 1))
        spans.append((reader_of(frame_of(12, it=rows)).column("it"), start, step, min(count, 3)))
        expected += [rows[start + i * step] for i in range(min(count, 3))]
    assert read_column(spans, ColumnType(form=PYTHON)) == expected


def test_adjacent_rows_are_read_in_place_and_all_are_read_only():
    column = reader_of(frame_of(4, x=np.arange(8.0).reshape(4, 2))).column("x")
    adjacent, strided = (read_column([(column, 1, step, 2)], ColumnType()) for step in (1, 2))
    assert np.shares_memory(adjacent, column.data)
    assert strided.tolist() == [[2, 3], [6, 7]]
    assert not adjacent.flags.writeable and not strided.flags.writeable


def test_bfloat16_is_read_as_float32():
    column = Column("dense", "BF16", np.array([0x3F80, 0xC020], np.uint16).view(np.int16))
    assert read_column([(column, 0, 1, 2)], ColumnType()).tolist() == [1.0, -2.5]


def test_rewards_have_one_type_whether_or_not_they_are_whole():
    assert write_column([0, 0], ColumnType()).dtype == write_column([0, 0.5], ColumnType()).dtype


@pytest.mark.parametrize(
    ("value", "declared", "message"),
    [
        ([1.0, None], ColumnType(), "numbers only, and has None"),
        ([0.5], ColumnType("dense", "I64"), "f64 cannot become i64"),
        ([[1 << 40]], ColumnType("ragged", "I32"), "does not fit i32"),
        ([np.zeros((1, 2)), np.zeros((1, 3))], ColumnType(), "differ only in length"),
        (["a", 1], ColumnType("string"), "row 1 is 1, not text"),
        ("abc", ColumnType(), "not a list or an array"),
        ([{"x": float("nan")}], ColumnType(), "JSON"),
    ],
)
def test_values_that_do_not_fit_are_refused(value, declared, message):
    with pytest.raises((TypeError, ValueError), match=message):
        write_column(value, declared)


def test_pad():
    padded, mask = pad([[1, 2, 3], [], [4]], -1, side="left")
    assert padded.tolist() == [[1, 2, 3], [-1, -1, -1], [-1, -1, 4]]
    assert mask.tolist() == (padded != -1).tolist()
    assert pad([np.ones((1, 2)), np.ones((2, 2))])[0].tolist() == [[[1, 1], [0, 0]], [[1, 1], [1, 1]]]
