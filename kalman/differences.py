"""Derivatives by finite differences. A difference is the change over one step, not yet divided by its length."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from .angles import difference, displaced
from .arrays import Array

HALVINGS = 5
"""Of the step, in an extrapolation. By then a second difference has lost three digits to rounding."""
CONVERGED = 1e-11
"""An extrapolation of numbers of order 1 that moves less than this is as near as rounding allows."""
STEP_SHARES = 10.0 ** -np.arange(2, 14)
"""The steps that `jacobian` tries, as shares of a scale that may be far too large, such as that of a vague prior."""
AGREEMENT = 1e-6
"""If a step and its half give slopes that differ by less than this share, shorter steps would only add rounding."""
ROUNDING = 1e-15
"""The relative error of a function's value: a few units in its last place."""


def central(f: Callable[[Array], Any], x: Array, step: Array, angles: Any = None, x_angles: Any = None) -> Any:
    """Return the central difference. `angles` marks the angles and rotations of f, and `x_angles` those of x."""
    return difference(f(displaced(x, step, x_angles)), f(displaced(x, -step, x_angles)), angles) / 2


def one_sided(f: Callable[[Array], float], x: Array, step: Array, value: float) -> tuple[float, float]:
    """Return the forward and the backward difference. `value` is f(x)."""
    return f(x + step) - value, value - f(x - step)


def second(f: Callable[[Array], float], x: Array, step: Array, value: float) -> float:
    """Return the second difference. `value` is f(x)."""
    forward, backward = one_sided(f, x, step, value)
    return forward - backward


def hessian(second_along: Callable[[Array], float], axes: Array) -> Array:
    """Return the Hessian in the coordinates of some axes (rows), from the second derivative along any one vector."""
    matrix = np.diag([second_along(axis) for axis in axes])
    for i, j in itertools.combinations(range(len(axes)), 2):
        between = second_along((axes[i] + axes[j]) / 2)
        matrix[i, j] = matrix[j, i] = 2 * between - (matrix[i, i] + matrix[j, j]) / 2
    return matrix


def extrapolated(quotient: Callable[[float], Any]) -> Any:
    """Take a central quotient from a step of 1 to a step of 0 (Richardson), and keep the estimate that moved least."""
    row = [quotient(1.0)]
    best, least = row[0], np.inf
    for halving in range(1, HALVINGS + 1):
        previous, row = row, [quotient(0.5**halving)]
        for order, coarse in enumerate(previous, 1):
            row.append(row[-1] + (row[-1] - coarse) / (4**order - 1))
            if (change := np.abs(row[-1] - coarse).max()) < least:
                best, least = row[-1], change
        if least < CONVERGED:
            break
    return best


def jacobian(
    f: Callable[[Array], Array], x: Array, scale: Array, angles: Array, x_angles: Any = None
) -> tuple[Array, Array]:
    """Return a Jacobian and the error of each entry. The steps shrink from `scale` until the entries converge."""

    def quotient(step: Array) -> Array:
        step = (x + step) - x  # The step that rounding will really take.
        try:
            return central(f, x, step, angles, x_angles) / step.sum()
        except (ValueError, ArithmeticError):  # Outside the domain, so a shorter step is needed.
            return angles * np.nan

    slopes, errors = np.zeros((len(angles), len(x))), np.full((len(angles), len(x)), np.inf)
    size = np.where(np.equal(angles, 0), np.abs(f(x)), np.maximum(np.abs(f(x)), 1.0))
    for j, axis in enumerate(np.diag(scale)):
        pending = np.ones(len(angles), bool)
        for step in STEP_SHARES[:, None] * axis:
            coarse, fine = quotient(step), quotient(step / 2)
            error = np.abs(fine - coarse) + ROUNDING * (size / step[j] + np.abs(fine))
            better = pending & (error < errors[:, j])
            slopes[better, j], errors[better, j] = (fine + (fine - coarse) / 3)[better], error[better]
            pending &= ~(np.abs(fine - coarse) <= AGREEMENT * np.abs(fine))
            if not pending.any():
                break
    return slopes, errors
