"""Dense linear algebra on rows. Every inner loop runs along a row, so that it uses whole lanes."""

import math
from typing import Any

from .jit import inline, kernel
from .lanes import LANES, MEDIUM, NARROW, WIDE, load, load_until, size, store, store_until, total, with_one
from .views import Matrix, Vector

UNDERFLOW = 1e-290
"""A sum of squares below this has lost digits, and counts as zero."""
SMALL_PIVOT = 1e-4
"""A reflection looks for a better pivot when the first row holds less than this share of the sum of squares."""


@inline
def padded(n: int) -> int:
    """Round up to whole lanes."""
    return (n + LANES - 1) & -LANES


@inline
def dot(a: Vector, b: Vector, n: int) -> float:
    """Return a[:n] · b[:n]."""
    products, c = load_until(a, 0, n) * load_until(b, 0, n), LANES
    while c < n:
        products += load_until(a, c, n) * load_until(b, c, n)
        c += LANES
    return total(products)


@inline
def copy(target: Vector, source: Vector, n: int) -> None:
    """Set target[:n] = source[:n], touching nothing beyond."""
    c = 0
    while c < n:
        store_until(target, c, n, load_until(source, c, n))
        c += LANES


@inline
def fill(row: Vector, source: Vector, n: int, width: int) -> None:
    """Set a padded row to source[:n], followed by zeros up to `width`."""
    c = 0
    while c < width:
        store(row, c, load_until(source, c, n))
        c += LANES


@inline
def scale(row: Vector, weight: float, source: Vector, n: int) -> None:
    """Set a padded row to weight * source[:n]."""
    c = 0
    while c < n:
        store(row, c, weight * load_until(source, c, n))
        c += LANES


@inline
def add(row: Vector, weight: float, source: Vector, n: int) -> None:
    """Add weight * source[:n] to a padded row."""
    c = 0
    while c < n:
        store(row, c, load(row, c, NARROW) + weight * load_until(source, c, n))
        c += LANES


@inline
def _multiply_columns(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, c: int, end: int, zero: Any) -> int:
    for i in range(count):
        row = zero
        for j in range(inner):
            row += a[i, j] * load(b[j], c, zero)
        if c + size(zero) <= end:
            store(out[i], c, row)
        else:
            store_until(out[i], c, end, row)
    return c + size(zero)


@kernel
def _multiply_wide(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> int:
    c = 0
    while width - c > 3 * LANES:
        c = _multiply_columns(out, a, b, count, inner, c, width, WIDE)
    if width - c > LANES:
        c = _multiply_columns(out, a, b, count, inner, c, width, MEDIUM)
    return c


@inline
def multiply(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    """Set out[:count, :width] = a[:count, :inner] @ b[:inner, :width]. The rows of b are read in whole lanes."""
    c = _multiply_wide(out, a, b, count, inner, width) if width > LANES else 0
    if c < width:
        _multiply_columns(out, a, b, count, inner, c, width, NARROW)


@kernel
def _promote_largest(rows: Matrix, f: Vector, count: int, width: int) -> None:
    largest = 0
    for j in range(1, count):
        if abs(f[j]) > abs(f[largest]):
            largest = j
    f[0], f[largest] = f[largest], f[0]
    for c in range(0, width, LANES):
        first = load(rows[0], c, NARROW)
        store(rows[0], c, load(rows[largest], c, NARROW))
        store(rows[largest], c, first)


@inline
def _reflect_columns(rows: Matrix, f: Vector, count: int, norm: float, column: int, c: int, zero: Any) -> int:
    lead = load(rows[0], c, zero)
    weighted = f[0] * lead
    for j in range(1, count):
        if f[j] != 0.0:
            weighted += f[j] * load(rows[j], c, zero)
    normal = 1.0 / (norm * (norm + abs(f[0]))) * (weighted + math.copysign(norm, f[0]) * lead)
    normal = with_one(normal, column - c)  # As it is up to rounding. This makes the zeros exact.
    for j in range(1, count):
        if f[j] != 0.0:
            store(rows[j], c, load(rows[j], c, zero) - f[j] * normal)
    store(rows[0], c, 1.0 / norm * weighted)
    return c + size(zero)


@kernel
def _reflect_wide(rows: Matrix, f: Vector, count: int, norm: float, column: int, c: int, width: int) -> int:
    while width - c > 3 * LANES:
        c = _reflect_columns(rows, f, count, norm, column, c, WIDE)
    if width - c > LANES:
        c = _reflect_columns(rows, f, count, norm, column, c, MEDIUM)
    return c


@inline
def reflect(rows: Matrix, f: Vector, count: int, squares: float, column: int, width: int) -> float:
    """Mix the rows by the Householder reflection that takes f to (‖f‖, 0, ..., 0), and return ‖f‖.

    f is a copy of that column of the rows, those before it are zero, and `squares` is f · f. Pivoting keeps small rows
    accurate beside large ones.
    """
    if f[0] * f[0] < SMALL_PIVOT * squares:
        _promote_largest(rows, f, count, width)
    norm = math.sqrt(squares)
    c = column & -LANES
    if width - c > LANES:
        c = _reflect_wide(rows, f, count, norm, column, c, width)
    if c < width:
        _reflect_columns(rows, f, count, norm, column, c, NARROW)
    return norm


@kernel
def triangularise(rows: Matrix, count: int, first: int, last: int, width: int, f: Vector, floor: float) -> None:
    """Bring the columns from `first` to `last` into echelon form, keeping rowsᵀ rows. Later columns ride along.

    A column whose remaining sum of squares is below `floor` times its whole is taken to depend on those before it.
    """
    done = 0
    for column in range(first, last):
        rest, squares, least = rows[done:], 0.0, UNDERFLOW
        for j in range(count - done):
            f[j] = rest[j, column]
            if f[j] != 0.0:
                squares += f[j] * f[j]
        if floor > 0.0:
            for j in range(done):
                least += floor * rows[j, column] ** 2
        if squares < least:
            for j in range(count - done):
                rest[j, column] = 0.0
        else:
            reflect(rest, f, count - done, squares, column, width)
            done += 1


@inline
def _sweep_columns(rows: Matrix, count: int, turns: Matrix, lead: Vector, c: int, zero: Any) -> int:
    f, keep, give = turns[0], turns[1], turns[2]
    weighted = load(lead, c, zero)
    for j in range(count - 1, -1, -1):
        if f[j] != 0.0:
            row = load(rows[j], c, zero)
            store(rows[j], c, keep[j] * row - give[j] * weighted)
            weighted += f[j] * row
    store(lead, c, weighted)
    return c + size(zero)


@kernel
def _sweep_wide(rows: Matrix, count: int, turns: Matrix, lead: Vector, width: int) -> int:
    c = 0
    while width - c > 3 * LANES:
        c = _sweep_columns(rows, count, turns, lead, c, WIDE)
    if width - c > LANES:
        c = _sweep_columns(rows, count, turns, lead, c, MEDIUM)
    return c


@inline
def sweep(rows: Matrix, n: int, h: Vector, noise: float, turns: Matrix, lead: Vector, width: int) -> float:
    """Rotate each row in turn into a source of noise, which takes over its product f with h. Return f · f.

    `lead` gains f @ rows. This is Carlson's update. It works upwards, so a triangle stays one, and small rows are never
    mixed with the large ones above them.
    """
    squares, last, over_last = 0.0, noise, 1.0 / math.sqrt(noise)
    for j in range(n - 1, -1, -1):
        turns[0, j] = f = dot(rows[j], h, n)
        if f != 0.0:
            squares += f * f
            over = 1.0 / math.sqrt(noise + squares)
            turns[1, j], turns[2, j] = last * over_last * over, f * over * over_last
            last, over_last = noise + squares, over
    c = _sweep_wide(rows, n, turns, lead, width) if width > LANES else 0
    if c < width:
        _sweep_columns(rows, n, turns, lead, c, NARROW)
    return squares
