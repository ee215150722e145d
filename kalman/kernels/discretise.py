"""The exact transition of dx = (A x + B u) dt + noise over any step.

F, Q and B are power series in dt. For a trend or a constant velocity the series end after a few terms. Otherwise they
are summed for a short step, which is then doubled.
"""

from .._compiled.jit import kernel, quick_entry
from .._compiled.lanes import LANES, NARROW, load, store
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Stack
from . import status
from .algebra import add, fill, multiply, padded
from .motion import Motion


class Series(Struct):
    """The coefficients of the powers of dt / unit, as the rows of F, then of Q, then of B."""

    terms: Stack
    count: int
    unit: float
    reach: float
    """The longest step for which the terms suffice."""
    value: Matrix
    """The sum. The motion's F, Q and B are views of it."""
    height: int
    columns: int
    scratch: Stack


@kernel
def _double(series: Series, n: int, controls: int) -> None:
    """Turn the transition over a step into that over two: Q + F Q Fᵀ, B + F B and F F."""
    F, Q, B, a, b = series.value, series.value[n:], series.value[2 * n :], series.scratch[0], series.scratch[1]
    width = padded(n)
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


@quick_entry
def discretise(motion: Motion) -> int:
    """Fill in the motion's F, Q and B for the step that was asked."""
    series, step, doublings = motion.series, motion.asked, 0
    while step > series.reach:
        step, doublings = 0.5 * step, doublings + 1
    step /= series.unit
    terms = series.terms
    for c in range(0, series.columns, LANES):
        for i in range(series.height):
            row = NARROW
            for power in range(series.count - 1, -1, -1):
                row = step * row + load(terms[power, i], c, NARROW)
            store(series.value[i], c, row)
    for _ in range(doublings):
        _double(series, motion.n, motion.controls)
    return status.DONE
