"""Timing one job beside its peers."""

import gc
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Job(NamedTuple):
    """`build` returns a callable for "kalman" and for each peer. `target` is a ratio, or one for each peer.

    A side returns its answer, or a function that works the answer out if that is no part of the job. Where the answer
    is `maximised`, ours may be higher than a peer's.
    """

    name: str
    target: float | dict[str, float]
    build: Callable
    tolerance: float = 1e-6
    maximised: bool = False


def answer(side):
    result = side()
    return result() if callable(result) else result


def check(job, sides):
    """Run each side once, which also compiles it, and make sure that they agree."""
    ours = answer(sides["kalman"])
    for name, side in sides.items():
        theirs = answer(side)
        if ours is not None and theirs is not None:
            excess = np.ravel(theirs) - np.ravel(ours)
            error = (np.max(excess) if job.maximised else np.nanmax(np.abs(excess))) / np.nanmax(np.abs(ours))
            if not error <= job.tolerance:
                raise AssertionError(f"{job.name}: {name} differs by {error:.1e}")


def best_times(sides, seconds):
    """Return each side's best time. The sides take turns, so that a slow spell of the machine hits them all."""
    best, spent = dict.fromkeys(sides, np.inf), dict.fromkeys(sides, 0.0)
    for turn in range(1, 4):
        for name, side in sides.items():
            gc.collect()
            while spent[name] < seconds * turn / 3 or (turn < 3 and spent[name] == best[name] < 2 * seconds):
                start = time.perf_counter()
                side()
                elapsed = time.perf_counter() - start
                best[name], spent[name] = min(best[name], elapsed), spent[name] + elapsed
    return best
