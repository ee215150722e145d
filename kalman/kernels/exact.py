"""Arithmetic for observations with no noise, in which a zero must be told from rounding error.

A sum counts as zero when it is negligible beside its own terms. That test is the same in any units.
"""

import math

from .._compiled.jit import inline, kernel
from .._compiled.views import Matrix, Vector

CANCELLED = 1e-11
"""The share of its terms below which a sum is zero. It leaves room for the rounding of many earlier steps."""


@inline
def cancel(a: float, b: float) -> float:
    """Return a + b."""
    return 0.0 if abs(a + b) < CANCELLED * abs(a) else a + b


@kernel
def exact_dot(a: Vector, b: Vector, n: int) -> float:
    """Return a[:n] · b[:n]."""
    value, terms = 0.0, 0.0
    for i in range(n):
        value += a[i] * b[i]
        terms += abs(a[i] * b[i])
    return 0.0 if abs(value) < CANCELLED * terms else value


@kernel
def exact_add(row: Vector, weight: float, source: Vector, n: int) -> None:
    """Add weight * source[:n] to a row."""
    if weight != 0.0:
        for i in range(n):
            row[i] = cancel(row[i], weight * source[i])


@kernel
def exact_rotate(a: Vector, b: Vector, cos: float, sin: float, n: int) -> None:
    """Apply a Givens rotation to two rows."""
    for i in range(n):
        a[i], b[i] = cancel(cos * a[i], sin * b[i]), cancel(cos * b[i], -sin * a[i])


@kernel
def isolate(rows: Matrix, count: int, h: Vector, n: int, width: int, gain: Vector) -> float:
    """Rotate the rows until one alone has a product with h, and return that product, or zero if none has.

    That row is taken out: `gain` receives it, over the product, and the last row takes its place and leaves zeros.
    """
    lead, norm = -1, 0.0
    for j in range(count):
        f = exact_dot(rows[j], h, n)
        if f == 0.0:
            continue
        if lead < 0:
            lead, norm = j, f
            continue
        joint = math.hypot(norm, f)
        exact_rotate(rows[lead], rows[j], norm / joint, f / joint, width)
        norm = joint
    if lead >= 0:
        for i in range(width):
            gain[i] = rows[lead, i] / norm
            rows[lead, i] = rows[count - 1, i]
            rows[count - 1, i] = 0.0
    return abs(norm)
