"""A quick search for a peak of a seasonal ARMA's exact likelihood, for a series with no gaps and no other noise.

With the variance concentrated out, that likelihood is a sum of squares. The coordinates give the partial correlations
of four polynomials in turn: by tanh for the autoregression and the seasonal one, and by sin for the moving averages.
"""

import math

from ..._compiled.jit import entry, kernel
from ..._compiled.views import Integers, Matrix, Vector
from ...kernels.algebra import add, copy, dot, scale
from .scoring import eliminate

ROUNDS, ENOUGH = 60, 0.002
"""A descent ends after this many steps, or at one that gains less log-likelihood than this."""
STEP = 1e-6
"""For the differences that give the derivatives of the residuals."""
FARTHEST = 4.1
"""It keeps an autoregression's partial correlations within 0.9995, where a later search still has a slope to follow."""
SAME = 0.2
"""Minima whose coordinates are all this close are one."""
STEADY = 1e-16
"""The gain has stopped changing once the variance of an innovation can change by no more than this share."""


@kernel
def _add_lag(c: Vector, k: int, partial: float) -> None:
    """Extend k coefficients by Durbin and Levinson's recursion."""
    for j in range((k + 1) // 2):
        c[j], c[k - 1 - j] = c[j] - partial * c[k - 1 - j], c[k - 1 - j] - partial * c[j]
    c[k] = partial


@kernel
def _polynomial(orders: Integers, which: int, z: Vector, product: Vector, c: Vector) -> int:
    """Write the product of the two autoregressive (0) or moving-average (2) polynomials, and return its degree."""
    first, degree = orders[0] + orders[1] if which else 0, 0
    product[0] = 1.0
    for factor in range(2):
        count, lag = orders[which + factor], orders[4] if factor else 1
        for k in range(count):
            _add_lag(c, k, math.sin(z[first + k]) if which else math.tanh(z[first + k]))
        for i in range(degree + count * lag, 0, -1):
            total = product[i] if i <= degree else 0.0
            for k in range(count):
                if 0 <= i - (k + 1) * lag <= degree:
                    total -= c[k] * product[i - (k + 1) * lag]
            product[i] = total
        first, degree = first + count, degree + count * lag
    return degree


@kernel
def _autocovariances(ar: Vector, p: int, count: int, g: Vector, c: Vector) -> None:
    """Write those of an autoregression with unit noise, from lag 0 to `count`, by way of its partial correlations."""
    for k in range(p):
        c[k] = -ar[k + 1]
    variance = 1.0
    for k in range(p - 1, -1, -1):
        _add_lag(c, k, -c[k])
        c[k] = -c[k]
        variance /= 1 - c[k] ** 2
        for j in range(k):
            c[j] /= 1 - c[k] ** 2
    g[0] = variance
    for k in range(count):
        g[k + 1] = c[k] * variance if k < p else 0.0
        for j in range(min(k, p)):
            g[k + 1] += c[j] * g[k - j]
        if k < p:
            variance *= 1 - c[k] ** 2
            _add_lag(c, k, c[k])


@kernel
def _advance(x: Vector, n: int, ar: Vector, p: int) -> None:
    """Move a vector of n forecasts on by a step."""
    last = 0.0
    for j in range(1, p + 1):
        last -= ar[j] * x[n - j]
    for i in range(n - 1):
        x[i] = x[i + 1]
    x[n - 1] = last


@kernel
def _go_on_steadily(
    w: Vector, first: int, length: int, weight: float, ar: Vector, p: int, ma: Vector, q: int, e: Vector
) -> None:
    """Write the residuals from a row on. In the steady state the innovations are the shocks."""
    scale(e[first:], weight, w[first:], length - first)
    for j in range(1, p + 1):
        add(e[first:], weight * ar[j], w[first - j :], length - first)
    latest = e[first - 1]
    for t in range(first, length if q else first):
        residual = e[t]
        for j in range(2, q + 1):
            residual -= ma[j] * e[t - j]
        e[t] = latest = residual - ma[1] * latest


@kernel
def _residuals(w: Vector, length: int, orders: Integers, z: Vector, work: Matrix, e: Vector) -> float:
    """Write residuals whose sum of squares is least at a peak, and return that sum. `orders` ends with the period.

    The filter is Chandrasekhar's, which carries the change in the covariance as one vector.
    """
    ar, ma, g, mean, gain, change = work[0], work[1], work[2], work[3], work[4], work[5]
    p, q = _polynomial(orders, 0, z, ar, g), _polynomial(orders, 2, z, ma, g)
    n, variance = max(p, q + 1), 0.0
    _autocovariances(ar, p, n + q, g, mean)
    for h in range(n):
        mean[h] = gain[h] = change[h] = 0.0
    for i in range(q + 1):
        for j in range(q + 1):
            weight = ma[i] * ma[j]
            if weight != 0.0:
                variance += weight * g[abs(i - j)]
                for h in range(n):
                    gain[h] = change[h] = gain[h] + weight * g[abs(h + 1 + i - j)]
    # The variances only fall, so the mean of their logarithms is that of the last, plus that of their ratios to it.
    steady_rows, log_ratios, precision, weight = 0, 0.0, 1 / variance, 1 / math.sqrt(variance)
    for t in range(length):
        if steady_rows > n:
            _go_on_steadily(w, t, length, weight, ar, p, ma, q, e)
            break
        innovation = w[t] - mean[0]
        e[t] = innovation * weight
        _advance(mean, n, ar, p)
        for i in range(n):
            mean[i] += gain[i] * (innovation * precision)
        if steady_rows:
            steady_rows += 1
        else:
            share, left = change[0] * precision, 0.0
            _advance(change, n, ar, p)
            for i in range(n):
                gain[i], change[i] = gain[i] - share * change[i], change[i] - share * gain[i]
                left += change[i] ** 2
            log_ratios -= (t + 1) * math.log(1 - share**2)
            precision /= 1 - share**2
            steady_rows, weight = int(left * precision**2 < STEADY), math.sqrt(precision)
    work[6, 0] = math.exp(log_ratios / length / 2) / weight
    scale(e, work[6, 0], e, length)
    return dot(e, e, length)


@kernel
def _step(slopes: Matrix, e: Vector, length: int, size: int, ridge: float, system: Matrix) -> None:
    """Solve for the step of Levenberg and Marquardt. It is left in the system's last column."""
    for i in range(size):
        for j in range(i + 1):
            system[i, j] = system[j, i] = dot(slopes[i], slopes[j], length) + ridge * (i == j)
        system[i, size] = -dot(slopes[i], e, length)
    eliminate(system, size)


@kernel
def _is_among(z: Vector, size: int, first_average: int, known: Matrix, count: int) -> bool:
    for k in range(count):
        distance = 0.0
        for i in range(size):
            distance = max(distance, abs((z[i] if i < first_average else math.asin(math.sin(z[i]))) - known[k, i]))
        if distance < SAME:
            return True
    return False


@entry
def descend(
    w: Vector,
    length: int,
    orders: Integers,
    z: Vector,
    known: Matrix,
    count: int,
    work: Matrix,
    slopes: Matrix,
    system: Matrix,
) -> float:
    """Move z to a minimum and return the sum of squares there, or zero once it nears one of the `known` minima.

    The variance of the shocks is left in `work[6, 0]`. `work` has eight rows, twice as long as there are lags. `slopes`
    has a row as long as the series, and a lane more, for each coordinate and two more. `system` has a row for each
    coordinate, and one more column.
    """
    size = orders[0] + orders[1] + orders[2] + orders[3]
    e, other, trial = slopes[size], slopes[size + 1], work[7]
    least, damping, has_moved = _residuals(w, length, orders, z, work, e), 0.01, True
    for _ in range(ROUNDS):
        for k in range(size * has_moved):
            z[k] += STEP
            _residuals(w, length, orders, z, work, other)
            z[k] -= STEP
            scale(slopes[k], 1.0 / STEP, other, length)
            add(slopes[k], -1.0 / STEP, e, length)
        _step(slopes, e, length, size, damping * least, system)
        for k in range(size):
            trial[k] = z[k] + system[k, size]
            if k < orders[0] + orders[1]:
                trial[k] = min(max(trial[k], -FARTHEST), FARTHEST)
        squares = _residuals(w, length, orders, trial, work, other)
        has_moved = squares < least
        damping *= 0.2 if has_moved else 8.0
        if has_moved:
            copy(z, trial, size)
            e, other = other, e
            gain, least = length / 2 * (1 - squares / least), squares
            if _is_among(z, size, orders[0] + orders[1], known, count):
                return 0.0
            if gain < ENOUGH:
                break
    least = _residuals(w, length, orders, z, work, e)
    work[6, 0] = least / length / work[6, 0] ** 2
    return least
