"""Conditional least squares for a seasonal ARMA, whose minima lie near the peaks of its likelihood.

The coordinates are the arctanh of the partial correlations of four polynomials in turn: the autoregression, the
seasonal one, the moving average, and the seasonal one.
"""

import math

from ..._compiled.jit import entry, kernel
from ..._compiled.views import Integers, Matrix, Vector

ROUNDS, ENOUGH = 40, 0.01
"""A descent ends after this many steps, or at one that gains less log-likelihood than this."""
STEP = 1e-6
"""For the differences that give the derivatives of the residuals."""
FARTHEST = 3.0
"""It keeps each partial correlation within 0.995, where a later search still has a slope to follow."""


@kernel
def _residuals(w: Vector, length: int, orders: Integers, z: Vector, c: Vector, e: Vector) -> float:
    """Write the residuals to e, and return the sum of their squares. `orders` ends with the period."""
    for t in range(length):
        e[t] = w[t]
    first = 0
    for polynomial in range(4):
        count, lag = orders[polynomial], orders[4] if polynomial % 2 else 1
        for k in range(count):  # Durbin and Levinson's recursion.
            c[k] = math.tanh(z[first + k])
            for j in range((k + 1) // 2):
                c[j], c[k - 1 - j] = c[j] - c[k] * c[k - 1 - j], c[k - 1 - j] - c[k] * c[j]
        first += count
        if count and polynomial < 2:
            for t in range(length - 1, count * lag - 1, -1):
                for j in range(count):
                    e[t] -= c[j] * e[t - (j + 1) * lag]
        elif count:
            for t in range(length):
                for j in range(count):
                    if t >= (j + 1) * lag:
                        e[t] += c[j] * e[t - (j + 1) * lag]
        if polynomial == 1:  # The first values are conditioned on.
            for t in range(min(length, orders[0] + orders[1] * lag)):
                e[t] = 0.0
    return _dot(e, e, length)


@kernel
def _dot(a: Vector, b: Vector, length: int) -> float:
    total = 0.0
    for t in range(length):
        total += a[t] * b[t]
    return total


@kernel
def _step(slopes: Matrix, e: Vector, length: int, size: int, ridge: float, system: Matrix) -> None:
    """Solve for the step of Levenberg and Marquardt, by elimination. It is left in the system's last column."""
    for i in range(size):
        for j in range(i + 1):
            system[i, j] = system[j, i] = _dot(slopes[i], slopes[j], length) + ridge * (i == j)
        system[i, size] = -_dot(slopes[i], e, length)
    for i in range(size):
        for j in range(size, i - 1, -1):
            system[i, j] /= system[i, i]
        for row in range(size):
            if row != i:
                for j in range(size, i - 1, -1):
                    system[row, j] -= system[row, i] * system[i, j]


@entry
def descend(w: Vector, length: int, orders: Integers, z: Vector, size: int, work: Matrix, system: Matrix) -> float:
    """Move z to a minimum and return the sum of squares there. `work` needs size + 4 rows of that length."""
    e, other, c, trial = work[size], work[size + 1], work[size + 2], work[size + 3]
    least, damping, has_moved = _residuals(w, length, orders, z, c, e), 0.01, True
    for _ in range(ROUNDS):
        for k in range(size * has_moved):
            z[k] += STEP
            _residuals(w, length, orders, z, c, other)
            z[k] -= STEP
            for t in range(length):
                work[k, t] = (other[t] - e[t]) / STEP
        _step(work, e, length, size, damping * least, system)
        for k in range(size):
            trial[k] = min(max(z[k] + system[k, size], -FARTHEST), FARTHEST)
        squares = _residuals(w, length, orders, trial, c, other)
        has_moved = squares < least
        damping *= 0.2 if has_moved else 8.0
        if has_moved:
            for k in range(size):
                z[k] = trial[k]
            for t in range(length):
                e[t] = other[t]
            gain, least = length / 2 * (1 - squares / least), squares
            if gain < ENOUGH:
                break
    return least
