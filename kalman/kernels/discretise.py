"""The exact transition of dx = (A x + B u) dt + noise over any step.

From F' = A F, Q' = A Q + Q Aᵀ + Qc and B' = F B, the three are power series in dt. For a trend or a constant velocity
the series end after a few terms. Otherwise they are summed for a short step, which is then doubled (scaling and
squaring).
"""

import math
from typing import Any

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.lanes import LANES, NARROW, WIDE, load, span, store
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Stack, Vector
from .algebra import UNDERFLOW, add, fill, padded, scale
from .products import multiply

SHORT_STEP, TERMS = 0.5, 23
"""Over a step in which the state grows by e to this power at most, so many terms are exact to rounding."""
SQUARINGS = 6
"""The growth rate is read off |A| to the power 64, where even units 1e18 apart overstate it by less than two."""
MOST_DOUBLINGS = 100
"""Even a state that decays by one rounding in each step is gone after 2 to this power."""


class PowerSeries(Struct):
    """The coefficients of the powers of dt / unit, as the rows of F, then of Q, then of B."""

    n: int
    controls: int
    terms: Stack
    count: int
    unit: float
    reach: float
    """The longest step for which the terms suffice."""
    correlation: Matrix
    has_correlation: bool
    """If no step changes Q's correlations, as when each element is one power of dt, its root need only be scaled."""


@quick_entry
def plan(series: PowerSeries, A: Matrix, work: Stack) -> int:
    """Choose the unit of time, and return the most terms that the series can have."""
    n, power, product, log_rate = series.n, work[0], work[1], 0.0
    for i in range(n):
        for j in range(n):
            power[i, j] = abs(A[i, j])
    for squarings in range(max(SQUARINGS, int(math.log2(n)) + 1) + 1):
        largest = 0.0
        for i in range(n):
            row = 0.0
            for j in range(n):
                row += power[i, j]
            largest = max(largest, row)
        if largest == 0.0:
            series.unit, series.reach = 1.0, math.inf
            return 2 * min(n, 1 << squarings) + 1
        log_rate += math.log(largest) / (1 << squarings)
        for i in range(n):
            scale(product[i], 1.0 / largest, power[i], n)
        multiply(power, product, product, n, n, padded(n))
    series.unit = series.reach = SHORT_STEP * math.exp(-log_rate)
    return TERMS


@kernel
def _find_correlation(series: PowerSeries) -> bool:
    """Say whether each element of Q is one power of dt, half way between those of its two variances."""
    n, terms, Q = series.n, series.terms, series.correlation
    for i in range(n):
        for j in range(n):
            for power in range(series.count):
                if terms[power, n + i, j] != 0.0:
                    if Q[i, j] != 0.0:
                        return False
                    Q[i, j] = power
    for i in range(n):
        for j in range(n):
            if Q[i, j] != 0.0 and (2 * Q[i, j] != Q[i, i] + Q[j, j] or terms[int(Q[i, i]), n + i, i] <= 0.0):
                return False
    for i in range(n):
        for j in range(n):
            if i != j and Q[i, j] != 0.0:
                stds = math.sqrt(terms[int(Q[i, i]), n + i, i]) * math.sqrt(terms[int(Q[j, j]), n + j, j])
                Q[i, j] = terms[int(Q[i, j]), n + i, j] / stds
    for i in range(n):
        Q[i, i] = Q[i, i] != 0.0
    return True


@quick_entry
def expand(series: PowerSeries, A: Matrix, Qc: Matrix, B: Matrix, most: int) -> None:
    """Work out the terms."""
    n, k, terms, unit = series.n, series.controls, series.terms, series.unit
    for i in range(n):
        terms[0, i, i] = 1.0
        scale(terms[1, i], unit, A[i], n)
        scale(terms[1, n + i], unit, Qc[i], n)
        scale(terms[1, 2 * n + i], unit, B[i], k)
    series.count = 2
    for power in range(2, most):
        term, size = terms[power], 0.0
        for block in range(0, 3 * n, n):
            multiply(term[block:], terms[1], terms[power - 1][block:], n, n, padded(max(n, k)))
        for i in range(n):
            for j in range(i + 1):
                term[n + i, j] = term[n + j, i] = term[n + i, j] + term[n + j, i]
        for i in range(3 * n):
            for j in range(max(n, k)):
                term[i, j] /= power
                size += abs(term[i, j])
        if size == 0.0:
            break
        series.count = power + 1
    series.has_correlation = series.reach == math.inf and _find_correlation(series)


@kernel
def _double(matrices: Matrix, work: Stack, n: int, controls: int) -> None:
    """Turn the transition over a step into that over two: Q + F Q Fᵀ, B + F B and F F."""
    F, Q, B, a, b, width = matrices, matrices[n:], matrices[2 * n :], work[0], work[1], padded(n)
    multiply(a, F, Q, n, n, width)
    for i in range(n):
        for j in range(n):
            b[i, j] = a[j, i]
    multiply(a, F, b, n, n, width)
    for i in range(n):
        add(Q[i], 1.0, a[i], n)
    if controls:
        multiply(a, F, B, n, n, padded(controls))
        for i in range(n):
            add(B[i], 1.0, a[i], controls)
    multiply(a, F, F, n, n, width)
    for i in range(n):
        fill(F[i], a[i], n, n)


@inline
def _sum_terms(total: Vector, series: PowerSeries, dt: float, c: int, zero: Any) -> int:
    """Sum some elements by Horner's rule, with all the padded rows read as one."""
    found = zero
    for power in range(series.count - 1, -1, -1):
        found = dt * found + load(series.terms[power, 0], c, zero)
    store(total, c, found)
    return c + span(total, zero)


@quick_entry
def discretise(series: PowerSeries, dt: float, matrices: Matrix, work: Stack) -> None:
    """Write F, Q and B over dt, one below another."""
    n, doublings = series.n, 0
    while dt > series.reach:
        dt, doublings = 0.5 * dt, doublings + 1
    dt /= series.unit
    length, c = (3 if series.controls else 2) * n * padded(max(n, series.controls)), 0
    while c + 4 * LANES <= length:
        c = _sum_terms(matrices[0], series, dt, c, WIDE)
    while c < length:
        c = _sum_terms(matrices[0], series, dt, c, NARROW)
    for _ in range(doublings):
        _double(matrices, work, n, series.controls)


@quick_entry
def discretise_each(series: PowerSeries, steps: Vector, count: int, matrices: Stack, work: Stack) -> None:
    """Do that for each of some steps."""
    for k in range(count):
        discretise(series, steps[k], matrices[k], work)


@quick_entry
def sum_long_run(matrices: Matrix, work: Stack, n: int) -> bool:
    """Double a step until F has vanished, and say whether it did. Q is then the long-run covariance (Smith's method).

    Unlike a general solver of the Lyapunov equation, it is exact in any units, and leaves zeros where they belong.
    """
    for _ in range(MOST_DOUBLINGS):
        _double(matrices, work, n, 0)
        left, check = 0.0, 0.0
        for i in range(n):
            for j in range(n):
                left, check = left + abs(matrices[i, j]), check + matrices[n + i, j]
        if left < UNDERFLOW:
            return math.isfinite(check)
    return False
