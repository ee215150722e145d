"""Arithmetic on rows. Every inner loop runs along a row, so that it uses whole lanes."""

import math

from .._compiled.jit import inline, kernel
from .._compiled.lanes import LANES, NARROW, load, load_until, span, store, store_until, total
from .._compiled.views import Vector

LOG_TWO_PI = math.log(2 * math.pi)
EPSILON = 2.2e-16
UNDERFLOW = 1e-290
"""A sum of squares below this has lost digits, and counts as zero."""


@inline
def padded(n: int) -> int:
    """Round up to whole lanes."""
    return (n + LANES - 1) & -LANES


@inline
def dot(a: Vector, b: Vector, n: int) -> float:
    """Return a[:n] · b[:n]."""
    if n == 1:
        return a[0] * b[0]
    last = (n - 1) & -span(a, NARROW)
    products, c = load_until(a, last, n) * load_until(b, last, n), 0
    while c < last:
        products += load(a, c, NARROW) * load(b, c, NARROW)
        c += span(a, NARROW)
    return total(products)


@inline
def copy(target: Vector, source: Vector, n: int) -> None:
    """Set target[:n] = source[:n], touching nothing beyond."""
    c = 0
    while c < n:
        store_until(target, c, n, load_until(source, c, n))
        c += span(target, NARROW)


@inline
def fill(row: Vector, source: Vector, n: int, width: int) -> None:
    """Set a padded row to source[:n], followed by zeros up to `width`."""
    c = 0
    while c < width:
        store(row, c, load_until(source, c, n))
        c += span(row, NARROW)


@inline
def scale(row: Vector, weight: float, source: Vector, n: int) -> None:
    """Set a padded row to weight * source[:n]."""
    c = 0
    while c < n:
        store(row, c, weight * load_until(source, c, n))
        c += span(row, NARROW)


@inline
def add(row: Vector, weight: float, source: Vector, n: int) -> None:
    """Add weight * source[:n] to a padded row."""
    c = 0
    while c < n:
        store(row, c, load(row, c, NARROW) + weight * load_until(source, c, n))
        c += span(row, NARROW)


@kernel
def swap(a: Vector, b: Vector, n: int) -> None:
    """Exchange a[:n] and b[:n]."""
    for i in range(n):
        a[i], b[i] = b[i], a[i]


@inline
def log_sum(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b))."""
    return a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))
