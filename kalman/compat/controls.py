"""The controls that a filter has applied, kept for its smoother, which is given only means and covariances."""

import warnings
from typing import NamedTuple

import numpy as np

from ..arrays import Array

BLOCK_BYTES = 2**13
"""A prediction copies the open block, so that is closed at this size."""
MOST_BYTES = 2**25
"""A filter may run for ever, so the oldest blocks go beyond this. With four states it is half a million predictions."""
ADVICE = "Pass us=, with the control that leads into each row"


class Controls(NamedTuple):
    """For each prediction since the first that had a control, the x that it started from and its B u.

    It never changes, so copies of a filter share it.

    Attributes:
        n: The number of states.
        closed, open: Those pairs of vectors as bytes, oldest first.
        is_whole: Whether none has been dropped.
    """

    n: int
    closed: tuple[bytes, ...] = ()
    open: bytes = b""
    is_whole: bool = True


def recorded(controls: Controls | None, starts: Array, drifts: Array) -> Controls | None:
    """Return the record with one more prediction, or with a row of each argument for each of several."""
    n = starts.shape[-1]
    if controls is None or controls.n != n:
        if not drifts.any():
            return None
        controls = Controls(n)
    _, closed, block, is_whole = controls
    if len(block) >= BLOCK_BYTES:
        closed, block = (*closed, block), b""
        kept = int((np.cumsum([len(each) for each in reversed(closed)]) <= MOST_BYTES).sum())
        closed, is_whole = closed[len(closed) - kept :], is_whole and kept == len(closed)
    return Controls(n, closed, block + np.concatenate([starts, drifts], axis=-1).tobytes(), is_whole)


def recalled(controls: Controls, means: Array, present: Array) -> Array:
    """Return the B u that led into each of two or more means, which must be, to the last digit, those of the record."""
    pairs = np.frombuffer(b"".join((*controls.closed, controls.open))).reshape(-1, 2, controls.n)
    starts, steps, drifts = pairs[:, 0], len(means) - 1, np.zeros_like(means)
    stops = 1 + np.flatnonzero((starts == means[-2]).all(axis=1))[::-1]
    # A state at rest starts many predictions. The latest that also led to the last mean is tried first.
    led_elsewhere = (np.vstack([starts, present])[stops] != means[-1]).any(axis=1)
    for stop in stops[np.argsort(led_elsewhere, kind="stable")]:
        count = min(stop, steps)  # Any earlier rows come before the first control.
        if np.array_equal(starts[stop - count : stop], means[steps - count : steps]):
            if count < steps and not controls.is_whole:
                raise ValueError(f"Xs has {steps + 1:,} rows, but only the last {count:,} controls are kept. {ADVICE}")
            drifts[-count:] = pairs[stop - count : stop, 1]
            return drifts
    warnings.warn(
        "this filter has had a control, but Xs are not the states that it predicted from, one after another, so they "
        f"are smoothed as if they had none. {ADVICE}",
        stacklevel=3,
    )
    return drifts
