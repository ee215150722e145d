"""Which elements are angles. filterpy is told by functions that subtract, add and average, so those are tried out."""

from typing import Any

import numpy as np

from ..angles import wrapped
from ..arrays import Array, floats
from .shapes import Function

TURNS = (0.3, -2.0, 4.0, -4.0, 5.5, -5.5)
"""Differences on both sides of a half turn, and within what a function that wraps only once can take."""
LONG = (200.0, -400.0, 1e5, -1e7)
"""Differences that show any other period, such as 360, or a limit."""
TOLERANCE = 1e-6
"""Of a probe of order 1. It lets a function have π in single precision."""
SPREAD = 1e-3
"""Of the points that are averaged. A mean of sines and cosines is then the plain mean, to the cube of this."""


def _refusal(name: str, what: str) -> ValueError:
    return ValueError(
        f"a Model holds plain numbers and angles in radians, but {name} does not {what} as either. Restate the filter "
        "in those terms"
    )


def angles_in(subtract: Function, shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """Return the elements whose differences a function wraps to within ±π. It must leave the others as they are."""
    size = shape[0]

    def error(index: int, gap: float, is_angle: bool) -> float:
        gaps = np.full(size, 0.1)
        gaps[index] = gap
        found = floats(subtract(gaps.reshape(shape) / 2, -gaps.reshape(shape) / 2), f"the result of {name}").ravel()
        expected = wrapped(gaps, np.full(size, is_angle))
        return np.abs(found - expected).max() / max(1, abs(gap)) if found.size == size else np.inf

    angles = []
    for index in range(size if subtract is not np.subtract else 0):
        if all(error(index, gap, True) < TOLERANCE for gap in TURNS):
            angles.append(index)
        elif not all(error(index, gap, False) < TOLERANCE for gap in TURNS + LONG):
            raise _refusal(name, f"subtract element {index}")
    return tuple(angles)


def check_mean(average: Any, weights: int, size: int, name: str) -> None:
    """Refuse a function that does not give the mean of that many points when they lie close together."""
    if average is None:
        return
    points = np.linspace(0.2, 0.9, size) + SPREAD * np.linspace(-1, 1, weights)[:, None] ** 2
    found = floats(average(points.copy(), np.full(weights, 1 / weights)), f"the result of {name}").ravel()
    if found.size != size or not np.abs(found - points.mean(axis=0)).max() < TOLERANCE:
        raise _refusal(name, "average every element")


def check_sum(add: Function, size: int, angles: tuple[int, ...], name: str) -> None:
    """Refuse a function that does not add a change to a state, whole turns of its angles aside."""
    state, marks = np.linspace(0.2, 0.9, size), np.isin(np.arange(size), angles)
    for gap in TURNS:
        found: Array = floats(add(state.copy(), np.full(size, gap)), f"the result of {name}").ravel()
        if found.size != size or not np.abs(wrapped(found - state - gap, marks)).max() < TOLERANCE:
            raise _refusal(name, "add to every element")
