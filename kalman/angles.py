"""Arithmetic on arrays whose last axis may hold angles and rotations, which `angles` marks as `kernels.angles` does."""

from typing import Any

import numpy as np

from .arrays import Array, whole
from .kernels.angles import ANGLE, ROTATION, WITHIN_ROTATION, change_charts
from .kernels.quaternions import cross, exp, inverse, log, product, rotate, triple

__all__ = ["cross", "exp", "inverse", "log", "product", "rotate", "triple"]


def marks_of(n: int, angles: Any, rotations: Any, owner: str) -> Any:
    """Return the marks of n elements, given the index of each angle and the first index of each rotation."""
    marks = np.zeros(n, np.int64)
    for index in angles:
        marks[whole(index, f"an index in {owner}'s angles", 0, n - 1)] = ANGLE
    for index in rotations:
        if (first := whole(index, f"an index in {owner}'s rotations")) + 3 > n:
            raise ValueError(f"{owner}'s rotation at {first} takes the elements up to {first + 2}, but there are {n}")
        if marks[first : first + 3].any():
            raise ValueError(
                f"{owner}'s rotation at {first} overlaps another, or an angle. List only the first index of each"
            )
        marks[first : first + 3] = ROTATION, WITHIN_ROTATION, WITHIN_ROTATION
    return marks


def rotations_in(angles: Any) -> tuple[int, ...]:
    """Return the first index of each rotation."""
    return () if angles is None else tuple(np.flatnonzero(np.equal(angles, ROTATION)).tolist())


def _recharted(values: Array, anchors: Any, angles: Any, inwards: bool) -> Array:
    values, anchors = (np.array(each, float, order="C") for each in np.broadcast_arrays(values, anchors))
    rows = values.reshape(-1, len(angles))
    change_charts.call(rows, anchors.reshape(rows.shape), len(rows), angles.copy(), len(angles), inwards)
    return values


def wrapped(values: Array, angles: Any) -> Array:
    """Make each angle, and each rotation vector, no longer than π. Those that are so already keep every digit."""
    if angles is None or not angles.any():
        return values
    values = values - 2 * np.pi * np.where(angles == ANGLE, np.round(values / (2 * np.pi)), 0.0)
    for first in rotations_in(angles):
        length = np.linalg.norm(vectors := values[..., first : first + 3], axis=-1, keepdims=True)
        vectors *= 1 - 2 * np.pi * np.round(length / (2 * np.pi)) / np.maximum(length, np.pi)
    return values


def difference(values: Array, anchors: Array, angles: Any) -> Array:
    """Return values less anchors, the shortest way round. Between rotations that is one in the anchor's own frame."""
    if rotations_in(angles):
        return _recharted(values, anchors, angles, True) - anchors
    return wrapped(values - anchors, angles)


def displaced(anchors: Array, steps: Array, angles: Any) -> Array:
    """Return the values whose `difference` from the anchors is `steps`."""
    return _recharted(anchors + steps, anchors, angles, False) if rotations_in(angles) else anchors + steps
