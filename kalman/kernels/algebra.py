"""Dense linear algebra on rows. Every inner loop runs along a row, so that it uses whole lanes."""

import math
from typing import Any

from .._compiled.jit import inline, kernel
from .._compiled.lanes import LANES, MEDIUM, NARROW, WIDE, load, load_until, size, store, store_until, total, with_one
from .._compiled.views import Matrix, Vector

LOG_TWO_PI = math.log(2 * math.pi)
EPSILON = 2.2e-16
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
    if n == 1:
        return a[0] * b[0]
    last = (n - 1) & -LANES
    products, c = load_until(a, last, n) * load_until(b, last, n), 0
    while c < last:
        products += load(a, c, NARROW) * load(b, c, NARROW)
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


@kernel
def swap(a: Vector, b: Vector, n: int) -> None:
    """Exchange a[:n] and b[:n]."""
    for i in range(n):
        a[i], b[i] = b[i], a[i]


@inline
def log_sum(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b))."""
    return a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))


@inline
def _put(row: Vector, c: int, end: int, lanes: Any) -> None:
    if c + size(lanes) <= end:
        store(row, c, lanes)
    else:
        store_until(row, c, end, lanes)


@inline
def _multiply_columns(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, c: int, end: int, zero: Any) -> None:
    for i in range(count):
        row = zero
        for j in range(inner):
            row += a[i, j] * load(b[j], c, zero)
        _put(out[i], c, end, row)


@inline
def _multiply_tile(
    out: Matrix, a: Matrix, b: Matrix, i: int, first: int, last: int, c: int, end: int, zero: Any
) -> None:
    """Work out four rows at once, which keeps the processor's multipliers full."""
    one = two = three = four = zero
    for j in range(first, last):
        row = load(b[j], c, zero)
        one, two = one + a[i, j] * row, two + a[i + 1, j] * row
        three, four = three + a[i + 2, j] * row, four + a[i + 3, j] * row
    _put(out[i], c, end, one)
    _put(out[i + 1], c, end, two)
    _put(out[i + 2], c, end, three)
    _put(out[i + 3], c, end, four)


@inline
def _is_blank(a: Matrix, i: int, j: int) -> bool:
    return abs(a[i, j]) + abs(a[i + 1, j]) + abs(a[i + 2, j]) + abs(a[i + 3, j]) == 0.0


@kernel
def _multiply_wide(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    pairs = (width + LANES - 1) & -(2 * LANES)
    if count < 4:
        for c in range(0, pairs, 2 * LANES):
            _multiply_columns(out, a, b, count, inner, c, width, MEDIUM)
        if pairs < width:
            _multiply_columns(out, a, b, count, inner, pairs, width, NARROW)
        return
    for top in range(0, count, 4):
        i, first, last = min(top, count - 4), 0, inner
        # Half of a triangle is zeros.
        while first < last and _is_blank(a, i, first):
            first += 1
        while first < last and _is_blank(a, i, last - 1):
            last -= 1
        for c in range(0, pairs, 2 * LANES):
            _multiply_tile(out, a, b, i, first, last, c, width, MEDIUM)
        if pairs < width:
            _multiply_tile(out, a, b, i, first, last, pairs, width, NARROW)


@inline
def multiply(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    """Set out[:count, :width] = a[:count, :inner] @ b[:inner, :width]. The rows of b are read in whole lanes."""
    if width > LANES:
        _multiply_wide(out, a, b, count, inner, width)
    elif count == 4:
        _multiply_tile(out, a, b, 0, 0, inner, 0, width, NARROW)
    elif width > 0:
        _multiply_columns(out, a, b, count, inner, 0, width, NARROW)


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
    weighted, odd = f[0] * lead, zero
    for pair in range(1, (count + 1) >> 1):  # Two sums, so that neither waits for the other.
        odd += f[2 * pair - 1] * load(rows[2 * pair - 1], c, zero)
        weighted += f[2 * pair] * load(rows[2 * pair], c, zero)
    if not count & 1:
        odd += f[count - 1] * load(rows[count - 1], c, zero)
    weighted += odd
    normal = 1.0 / (norm * (norm + abs(f[0]))) * (weighted + math.copysign(norm, f[0]) * lead)
    normal = with_one(normal, column - c)  # As it is up to rounding. This makes the zeros exact.
    for j in range(1, count):
        store(rows[j], c, load(rows[j], c, zero) - f[j] * normal)
    store(rows[0], c, 1.0 / norm * weighted)
    return c + size(zero)


@inline
def _reflect(rows: Matrix, f: Vector, count: int, squares: float, column: int, width: int) -> None:
    """Mix the rows by the Householder reflection that takes f to (‖f‖, 0, ..., 0).

    f is a copy of that column of the rows, those before it are zero, and `squares` is f · f. Pivoting keeps small rows
    accurate beside large ones.
    """
    if f[0] * f[0] < SMALL_PIVOT * squares:
        _promote_largest(rows, f, count, width)
    norm, c = math.sqrt(squares), column & -LANES
    if width - c > LANES:
        while width - c > 3 * LANES:
            c = _reflect_columns(rows, f, count, norm, column, c, WIDE)
        if width - c > LANES:
            c = _reflect_columns(rows, f, count, norm, column, c, MEDIUM)
    if c < width:
        _reflect_columns(rows, f, count, norm, column, c, NARROW)


@inline
def _gather(rows: Matrix, count: int, column: int, f: Vector) -> float:
    """Copy a column into f, and return its sum of squares."""
    even, odd = 0.0, 0.0
    for j in range(count):
        f[j] = element = rows[j, column]
        even, odd = odd, even + element * element
    return even + odd


@kernel
def triangularise(rows: Matrix, count: int, first: int, last: int, width: int, f: Vector, floor: float) -> None:
    """Householder QR: bring the columns from `first` to `last` into echelon form, keeping rowsᵀ rows.

    A column whose remaining sum of squares is below `floor` times its whole is taken to depend on those before it.
    """
    done = 0
    for column in range(first, last):
        rest, active = rows[done:], count - done
        while active > 0 and rest[active - 1, column] == 0.0:  # Appended rows are often a triangle themselves.
            active -= 1
        least = UNDERFLOW + (floor * _gather(rows, done, column, f) if floor else 0.0)
        squares = _gather(rest, active, column, f)
        if squares < least:
            for j in range(active):
                rest[j, column] = 0.0
        else:
            if active > 1 or f[0] < 0.0:
                _reflect(rest, f, active, squares, column, width)
            done += 1
