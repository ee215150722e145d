"""Timing one job beside its peers."""

import gc
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Job(NamedTuple):
    """`build` returns a callable for "kalman" and for each peer. `target` is a ratio, or one for each peer."""

    name: str
    target: float | dict[str, float]
    build: Callable
    tolerance: float = 1e-6


def check(job, sides):
    """Run each side once, which also compiles it, and make sure that they agree."""
    ours = sides["kalman"]()
    for name, side in sides.items():
        theirs = side()
        if ours is not None and theirs is not None:
            error = np.nanmax(np.abs(np.ravel(ours) - np.ravel(theirs))) / np.nanmax(np.abs(ours))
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
