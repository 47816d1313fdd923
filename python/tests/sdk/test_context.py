import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import vectors

import callboard
from callboard import testing
from callboard._weights import into_buckets


def draw():
    return random.random(), np.random.random()


def test_a_rows_stream_follows_its_id_and_the_seed_alone():
    def first(rows, row, seed=1):
        with testing.context(rows, seed=seed):
            return callboard.row_rng(row).random()

    assert first([5, 9], 1) == first([9], 0)
    assert len({first([5, 9], 0), first([5, 9], 1), first([9], 0, seed=2)}) == 3


def test_shared_and_rank_streams():
    shared, own = zip(
        *testing.group(3, lambda _: (callboard.shared_rng().random(), callboard.rank_rng().random())), strict=True
    )
    assert (len(set(shared)), len(set(own))) == (1, 3)


def test_global_generators_repeat_for_the_same_rows_only():
    def drawn(rows):
        with testing.context(rows, seed=1):
            return draw()

    assert drawn([1, 2]) == drawn([1, 2]) != drawn([3, 4])


def test_seeded_restores_the_generators():
    with testing.context():
        undisturbed = draw()
    with testing.context():
        with callboard.seeded(5):
            first = draw()
        with callboard.seeded(5):
            assert draw() == first
        with callboard.seeded(5, per_rank=True):
            assert draw() != first
        assert draw() == undisturbed


def test_a_methods_own_threads_see_its_call():
    with testing.context(step=3), ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: callboard.current().step).result() == 3
    with pytest.raises(RuntimeError, match=r"callboard\.testing\.context"):
        callboard.current()


def test_all_reduce_sums_in_pieces_and_leaves_its_input():
    def run(rank):
        values = np.full((3, 500_000), rank + 1, np.float32)
        total = callboard.all_reduce(values)
        assert (values == rank + 1).all()
        return total

    for total in testing.group(3, run):
        assert total.shape == (3, 500_000) and (total == 6).all()


def test_a_rank_that_fails_does_not_hang_the_others():
    def run(rank):
        if rank == 1:
            raise KeyError("the cause")
        callboard.barrier()

    with pytest.raises(KeyError, match="the cause"):
        testing.group(3, run)


@pytest.mark.parametrize("replicas", [2, 3, 9])
def test_mini_batches_do_not_depend_on_the_replicas(replicas):
    def members(size):
        def run(rank):
            ids = list(range(7))[rank::size]
            with testing.context(ids or [0], seed=3, filler=not ids):
                batches = callboard.mini_batches(
                    [i + 1 for i in ids or [0]], epochs=2, mini_batch_rows=3, micro_batch_tokens=7
                )
            for micro in (micro for batch in batches for micro in batch.micro if not micro.filler):
                assert sum(ids[row] + 1 for row in micro.rows) <= 7
            return [(b, {ids[row] for m in b.micro if not m.filler for row in m.rows}) for b in batches]

        found = []
        for shares in zip(*testing.group(size, run), strict=True):
            rows = set().union(*(ids for _, ids in shares))
            totals = {(batch.rows, batch.loss_tokens, len(batch.micro)) for batch, _ in shares}
            assert totals == {(len(rows), sum(rows) + len(rows), len(shares[0][0].micro))}
            found.append(rows)
        return found

    alone = members(1)
    assert [len(rows) for rows in alone] == [3, 2, 2, 3, 2, 2] and alone[:3] != alone[3:]
    assert members(replicas) == alone


def test_mini_batches_keep_groups_and_give_every_rank_work():
    tokens = [900, *range(100, 147)]

    def run(rank):
        with testing.context(48, groups=[row // 4 for row in range(48)]) as call:
            identity = call._worker.identity
            identity.ranks_per_replica, identity.rank_in_replica = 8, rank
            return callboard.mini_batches(tokens, mini_batch_rows=18, micro_batch_tokens=256, by_rank=True)

    for shares in zip(*testing.group(8, run), strict=True):
        passes = [[micro.rows for micro in share.micro if not micro.filler] for share in shares]
        assert all(passes) and len({len(share.micro) for share in shares}) == 1
        assert all(
            len(rows) == 1 or len(rows) * max(tokens[row] for row in rows) <= 256 for it in passes for rows in it
        )
        rows = [row for it in passes for rows in it for row in rows]
        assert len(set(rows)) == len(rows) == 16 and len({row // 4 for row in rows}) == 4


def test_metrics():
    with testing.context():
        metrics = callboard.metrics()
        metrics.mean("mean", 1, 1)
        metrics.mean("mean", np.float32(3), 99)
        metrics.mean("mean", float("nan"), 0)
        for value in (3, 4):
            metrics.norm("norm", value)
        metrics.record("a", {"b": [1, None, np.array([True])]})
        assert testing.metric_values() == pytest.approx({"mean": 2.98, "norm": 5, "a_b_0": 1, "a_b_2_0": 1})
        with pytest.raises(ValueError, match="both as mean and as sum"):
            metrics.sum("mean", 1)
        with pytest.raises(ValueError, match="both flatten to 'a_b_0'"):
            metrics.record("a_b", [1])
        with pytest.raises(ValueError, match="not negative"):
            metrics.mean("mean", 1, -1)


@vectors.cases("bools")
def test_booleans_in_config(case):
    def function(response, *, flag: bool):
        return flag

    try:
        result = testing.call(testing.build(function, {"flag": case["input"]["value"]}), "score", {"response": [""]})
    except callboard.InvalidError:
        assert "error" in case["expected"]
    else:
        assert result.columns["reward"] == [case["expected"]["value"]]


def test_buckets_are_bounded_and_copy_what_they_hold_back():
    def weights():
        scratch = np.zeros(3 << 20, np.uint8)
        for i in range(25):
            scratch[:] = i
            yield f"w{i}", scratch

    buckets = list(into_buckets(weights()))
    assert [len(bucket) for bucket in buckets] == [10, 10, 5]
    assert all((column.data == int(name[1:])).all() for bucket in buckets for name, column in bucket.items())
    with pytest.raises(ValueError, match="yielded twice"):
        list(into_buckets([("w", [1]), ("w", [1])]))
