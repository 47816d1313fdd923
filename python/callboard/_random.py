"""Random streams. Runs repeat only while these values stay the same in every release."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np

from ._context import Call, current
from ._elements import Array, to_ids

# The first four are numbered as in Go's SDK.
_ROW_STREAM, _SHARED_STREAM, _RANK_STREAM, MINI_BATCH_STREAM, _GLOBAL_STREAM = range(5)
_MASK = (1 << 64) - 1


def mix(seed: int, *numbers: int) -> int:
    """Folds numbers into a seed with the SplitMix64 finalizer."""
    for number in numbers:
        seed = (seed + (number + 1) * 0x9E3779B97F4A7C15) & _MASK
        seed = ((seed ^ seed >> 30) * 0xBF58476D1CE4E5B9) & _MASK
        seed = ((seed ^ seed >> 27) * 0x94D049BB133111EB) & _MASK
        seed ^= seed >> 31
    return seed


def child_ids(ids: list[int], parents: list[int]) -> Array:
    """Returns the ids of the rows that a method made, given the position of each one's parent."""
    born, children = [0] * len(ids), []
    for parent in parents:
        children.append(mix(ids[parent] ^ _MASK, born[parent]))
        born[parent] += 1
    return to_ids(children)


def row_rng(row: int) -> "np.random.Generator":
    """Returns the stream of the input's row-th row.

    It depends on the run's seed, the step, the stage and the row's id, and on nothing else.
    Each call starts the stream anew, as do shared_rng and rank_rng.
    """
    return _stream(_ROW_STREAM, int(current().row_ids[row]))


def shared_rng() -> "np.random.Generator":
    """Returns a stream that is the same in every process that has this call, and in all models during set-up."""
    return _stream(_SHARED_STREAM, 0)


def rank_rng() -> "np.random.Generator":
    """Returns a stream that differs by rank."""
    return _stream(_RANK_STREAM, current()._worker.identity.rank)


def _stream(kind: int, number: int) -> "np.random.Generator":
    return np.random.Generator(np.random.PCG64(mix(current()._invocation.seed, kind, number)))


@contextlib.contextmanager
def seeded(seed: int | None = None, *, per_rank: bool = False) -> Iterator[None]:
    """Seeds the global generators of Python, NumPy and torch for a block, and then restores them.

    The seed is the call's by default. With per_rank, each rank gets other numbers.
    """
    seed = current()._invocation.seed if seed is None else seed
    if per_rank:
        seed = mix(seed, _RANK_STREAM, current()._worker.identity.rank)
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.enter_context(torch.random.fork_rng(devices=range(torch.cuda.device_count())))
        seed_globals(seed)
        yield


def seed_for(call: Call, *others: int) -> None:
    """Seeds the global generators, so that a replay repeats itself.

    For a method, `others` is its first row's id, or replicas that hold samples of one prompt would all draw the same.
    """
    seed_globals(mix(call._invocation.seed, _GLOBAL_STREAM, *others))


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if torch := sys.modules.get("torch"):
        # torch.manual_seed would queue a callback on every call for each kind of device that is not in use.
        torch.default_generator.manual_seed(seed & _MASK)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed & _MASK)
