"""The Markov chain of the modes: its matrix, which may be unknown, and its probabilities at the first row."""

from typing import Any

import numpy as np

from ..arrays import Array, finite
from ..model.parameters import Unknown, holds_unknown

STATIONARY = "stationary"
USUAL_STAY = 0.9
"""Where the search for a matrix that was left out begins. Modes are of use because they last."""


def is_unknown(transition: Any) -> bool:
    """Say whether a checked transition is still to be estimated."""
    return not isinstance(transition, np.ndarray)


def _distributions(value: Any, shape: tuple[int, ...], name: str) -> Array:
    """Return probabilities that must add up to 1 along their last axis."""
    array = finite(value, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, for {shape[0]} models, but has shape {array.shape}")
    sums = array.sum(axis=-1, keepdims=True)
    if array.min() < 0 or np.abs(sums - 1).max() > 1e-6:
        each = " in each row" * (array.ndim - 1)
        raise ValueError(f"{name} must be probabilities that add up to 1{each}, but is {array.tolist()}")
    return np.ascontiguousarray(array / sums)


def as_matrix(transition: Any, count: int) -> Array:
    """Return the matrix that a complete transition stands for."""
    if np.isscalar(transition):
        stay = float(finite(transition, "transition"))
        if not 0 <= stay <= 1:
            raise ValueError(f"transition must be a number from 0 to 1, not {transition!r}")
        transition = np.where(np.eye(count), stay, (1 - stay) / (count - 1))
    return _distributions(transition, (count, count), "transition")


def split(value: Any) -> tuple[Any, Any]:
    """Return the numbers in a matrix or a row, with each `Unknown` at its start, and which of them are unknown."""
    if isinstance(value, Unknown):
        if (value.low or 0) > 0 or (value.high is not None and value.high < 1):
            raise ValueError("an Unknown in a transition matrix takes no bounds but 0 and 1. Fit a function for others")
        return value.start, np.ones(np.shape(value.start), bool)
    if not holds_unknown(value):
        return value, np.zeros(np.shape(value), bool)
    numbers, marks = zip(*map(split, value), strict=True)
    return numbers, marks


def is_stay(transition: Any) -> bool:
    """Say whether a transition is one unknown probability of staying."""
    return isinstance(transition, Unknown) and not np.ndim(transition.start)


def checked_transition(transition: Any, count: int) -> Any:
    """Return a matrix, or for one that is to be estimated an `Unknown`, or lists of numbers and of them."""
    if transition is None:
        return Unknown(as_matrix(USUAL_STAY, count))
    if not holds_unknown(transition):
        return as_matrix(transition, count)
    if is_stay(transition):
        as_matrix(float(transition.start), count)
        return transition
    start, marks = split(transition)
    start, marks = as_matrix(start, count), np.array(marks)
    if (marks.sum(axis=1) == 1).any() or (marks.any(axis=1) & ((start * marks).sum(axis=1) == 0)).any():
        raise ValueError(
            "each row of transition adds up to 1, so it must have no Unknown, or at least two with something to share"
        )
    cells = start.astype(object)
    cells[marks] = [Unknown(number) for number in start[marks].tolist()]
    return Unknown(start) if marks.all() else cells.tolist()


def balance(transition: Array) -> Array:
    """Return the matrix A for which the long-run probabilities p solve p A = 1."""
    return np.eye(len(transition)) - transition + 1.0


def long_run(transition: Array) -> Array:
    """Return the probabilities that the chain keeps."""
    count = len(transition)
    reaches = np.linalg.matrix_power((transition > 0) | np.eye(count, dtype=bool), count)
    if not reaches.all(axis=0).any():
        raise ValueError(
            f"transition {transition.tolist()} has no one stationary distribution, because no mode can be reached "
            "from all the others. Give probabilities as numbers"
        )
    solution = np.linalg.solve(balance(transition).T, np.ones(count)).clip(0) * reaches.all(axis=0)
    return solution / solution.sum()


def checked_start(probabilities: Any, transition: Any, count: int) -> Any:
    """Return the probabilities at the first row, or `STATIONARY` if they must wait for a checked transition."""
    if probabilities is None:
        is_whole = isinstance(transition, Unknown) and not is_stay(transition)
        probabilities = STATIONARY if is_whole else np.full(count, 1 / count)
    if holds_unknown(probabilities):
        raise ValueError(f"probabilities cannot be Unknown, as one row says little of them. Use {STATIONARY!r}")
    if not isinstance(probabilities, str):
        return _distributions(probabilities, (count,), "probabilities")
    if probabilities != STATIONARY:
        raise ValueError(f"probabilities must be numbers or {STATIONARY!r}, not {probabilities!r}")
    return STATIONARY if is_unknown(transition) else long_run(transition)
