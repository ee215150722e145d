"""A quick search for a peak of a seasonal ARMA's exact likelihood, for a series with no gaps and no other noise.

With the variance concentrated out, that likelihood is a sum of squares. The coordinates give the partial correlations
of four polynomials in turn: by tanh for the autoregression and the seasonal one, and by sin for the moving averages.
"""

import math

from ..._compiled.jit import entry, kernel
from ..._compiled.views import Integers, Matrix, Vector

ROUNDS, ENOUGH = 60, 0.002
"""A descent ends after this many steps, or at one that gains less log-likelihood than this."""
STEP = 1e-6
"""For the differences that give the derivatives of the residuals."""
FARTHEST = 4.1
"""It keeps an autoregression's partial correlations within 0.9995, where a later search still has a slope to follow."""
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
    is_steady, log_ratios, precision, scale = False, 0.0, 1 / variance, 1 / math.sqrt(variance)
    for t in range(length):
        innovation = w[t] - mean[0]
        e[t] = innovation * scale
        _advance(mean, n, ar, p)
        for i in range(n):
            mean[i] += gain[i] * (innovation * precision)
        if not is_steady:
            share, left = change[0] * precision, 0.0
            _advance(change, n, ar, p)
            for i in range(n):
                gain[i], change[i] = gain[i] - share * change[i], change[i] - share * gain[i]
                left += change[i] ** 2
            log_ratios -= (t + 1) * math.log(1 - share**2)
            precision /= 1 - share**2
            is_steady, scale = left * precision**2 < STEADY, math.sqrt(precision)
    work[6, 0] = math.exp(log_ratios / length / 2) / scale
    for t in range(length):
        e[t] *= work[6, 0]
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
def descend(w: Vector, length: int, orders: Integers, z: Vector, work: Matrix, slopes: Matrix, system: Matrix) -> float:
    """Move z to a minimum and return the sum of squares there. The variance of the shocks is left in `work[6, 0]`.

    `work` has eight rows, twice as long as there are lags. `slopes` has a row as long as the series for each coordinate
    and two more, and `system` has a row for each coordinate and one more column.
    """
    size = orders[0] + orders[1] + orders[2] + orders[3]
    e, other, trial = slopes[size], slopes[size + 1], work[7]
    least, damping, has_moved = _residuals(w, length, orders, z, work, e), 0.01, True
    for _ in range(ROUNDS):
        for k in range(size * has_moved):
            z[k] += STEP
            _residuals(w, length, orders, z, work, other)
            z[k] -= STEP
            for t in range(length):
                slopes[k, t] = (other[t] - e[t]) / STEP
        _step(slopes, e, length, size, damping * least, system)
        for k in range(size):
            trial[k] = z[k] + system[k, size]
            if k < orders[0] + orders[1]:
                trial[k] = min(max(trial[k], -FARTHEST), FARTHEST)
        squares = _residuals(w, length, orders, trial, work, other)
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
    least = _residuals(w, length, orders, z, work, e)
    work[6, 0] = least / length / work[6, 0] ** 2
    return least
