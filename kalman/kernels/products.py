"""The product of two matrices, which skips the zeros of a triangle, a shift or a block-diagonal sum."""

from typing import Any

from .._compiled.abreast import is_abreast, somewhere
from .._compiled.jit import inline, kernel, quick_entry, shared_entry
from .._compiled.lanes import LANES, MEDIUM, NARROW, is_zero, load, load_until, span, store, store_until, total
from .._compiled.views import (
    STACK_SIZE,
    Integers,
    Matrix,
    Vector,
    as_stored,
    given,
    is_transposed,
    nothing,
    on_stack,
    transposed,
)

SHORT = 8
"""Sums of so few terms gain nothing from being worked out four at a time."""
WORTH_A_SEARCH = 32
"""With fewer terms in each sum, zeros cost less to multiply than to find."""
WORTH_A_MIRROR = 16
"""A smaller symmetric product costs less to work out whole than to copy one half of."""
SPARSE = 3
"""Terms are listed if no more than one in so many counts."""


@inline
def _put(row: Vector, c: int, end: int, lanes: Any) -> None:
    if c + span(row, lanes) <= end:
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
    out: Matrix, a: Matrix, b: Matrix, i: int, terms: Integers, first: int, last: int, c: int, end: int, zero: Any
) -> None:
    """Work out four rows at once, which keeps the processor's multipliers full. Sum a range, of `terms` if given."""
    one = two = three = four = zero
    for k in range(first, last):
        j = terms[k] if given(terms) else k
        row = load(b[j], c, zero)
        one, two = one + a[i, j] * row, two + a[i + 1, j] * row
        three, four = three + a[i + 2, j] * row, four + a[i + 3, j] * row
    _put(out[i], c, end, one)
    _put(out[i + 1], c, end, two)
    _put(out[i + 2], c, end, three)
    _put(out[i + 3], c, end, four)


@inline
def _multiply_strip(
    out: Matrix, a: Matrix, b: Matrix, i: int, terms: Integers, first: int, last: int, start: int, stop: int
) -> None:
    """Do so for the columns from `start` to `stop`."""
    c = start
    while c + span(b, NARROW) < stop:
        _multiply_tile(out, a, b, i, terms, first, last, c, stop, MEDIUM)
        c += span(b, MEDIUM)
    if c < stop:
        _multiply_tile(out, a, b, i, terms, first, last, c, stop, NARROW)


@inline
def _is_blank(a: Matrix, i: int, j: int) -> bool:
    return not somewhere(abs(a[i, j]) + abs(a[i + 1, j]) + abs(a[i + 2, j]) + abs(a[i + 3, j]) != 0.0)


@inline
def _list_columns(terms: Integers, a: Matrix, i: int, first: int, last: int) -> int:
    """List the columns in which four rows of a are not all zero. Return how many, or -1 as soon as they seem dense."""
    found = 0
    for j in range(first, last):
        if not _is_blank(a, i, j):
            if found == STACK_SIZE or found > 2 * LANES + (j - first) // SPARSE:
                return -1
            terms[found], found = j, found + 1
    return found


@inline
def _list_rows(terms: Integers, b: Matrix, inner: int, c: int, stop: int) -> int:
    """Do the same for the rows of b, in its columns from c to `stop`, which are one or two sets of lanes."""
    found, other = 0, (stop - 1) & -LANES
    for j in range(inner):
        if not (is_zero(load(b[j], c, NARROW)) and is_zero(load(b[j], other, NARROW))):
            if found == STACK_SIZE or found > 3 * LANES + j // SPARSE:
                return -1
            terms[found], found = j, found + 1
    return found


@kernel
def _multiply_by_rows(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, start: int, stop: int) -> None:
    """Work out some columns, with the terms that the rows of a call for."""
    terms = on_stack()
    for top in range(0, count, 4):
        i, first, last = min(top, count - 4), 0, inner
        while first < last and _is_blank(a, i, first):
            first += 1
        while first < last and _is_blank(a, i, last - 1):
            last -= 1
        found = _list_columns(terms, a, i, first, last) if last - first >= WORTH_A_SEARCH else -1
        if found < 0:
            _multiply_strip(out, a, b, i, nothing(terms), first, last, start, stop)
        else:
            _multiply_strip(out, a, b, i, terms, 0, found, start, stop)


@inline
def _multiply_wide(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    if count < 4 or (inner <= SHORT and not is_abreast(b)):
        c = 0
        while c + span(b, NARROW) < width:
            _multiply_columns(out, a, b, count, inner, c, width, MEDIUM)
            c += span(b, MEDIUM)
        if c < width:
            _multiply_columns(out, a, b, count, inner, c, width, NARROW)
        return
    terms, done = on_stack(), 0
    for c in range(0, width if inner >= WORTH_A_SEARCH else 0, 2 * LANES):
        stop = min(c + 2 * LANES, width)
        found = _list_rows(terms, b, inner, c, stop)
        if 0 <= found <= inner // 2:
            if done < c:
                _multiply_by_rows(out, a, b, count, inner, done, c)
            for top in range(0, count, 4):
                _multiply_strip(out, a, b, min(top, count - 4), terms, 0, found, c, stop)
            done = stop
    if done < width:
        _multiply_by_rows(out, a, b, count, inner, done, width)


@shared_entry
def _multiply_plain(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    _multiply_wide(out, a, b, count, inner, width)


@quick_entry
def _multiply_transposed(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    _multiply_wide(out, transposed(a), b, count, inner, width)


@inline
def multiply(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    """Set out[:count, :width] = a[:count, :inner] @ b[:inner, :width]. The rows of b are read in whole lanes."""
    if width > span(b, NARROW) and is_transposed(a):
        _multiply_transposed(out, as_stored(a), b, count, inner, width)
    elif width > span(b, NARROW):
        _multiply_plain(out, as_stored(a), b, count, inner, width)
    elif count == 4:
        _multiply_tile(out, a, b, 0, nothing(on_stack()), 0, inner, 0, width, NARROW)
    elif width > 0:
        _multiply_columns(out, a, b, count, inner, 0, width, NARROW)


@quick_entry
def _multiply_symmetric(out: Matrix, root: Matrix, count: int, n: int) -> None:
    columns = transposed(root)
    for top in range(0, n, 4):
        i, last = min(top, n - 4), count
        while last and _is_blank(columns, i, last - 1):
            last -= 1
        _multiply_strip(out, columns, root, i, nothing(on_stack()), 0, last, i & -LANES, n)
    for i in range(LANES, n):
        for j in range(i & -LANES):
            out[i, j] = out[j, i]


@inline
def covariance(out: Matrix, root: Matrix, count: int, n: int) -> None:
    """Set out[:n, :n] = rootᵀ root, from so many rows of it."""
    if n >= WORTH_A_MIRROR:
        _multiply_symmetric(out, root, count, n)
    else:
        multiply(out, transposed(root), root, n, count, n)


@inline
def project(out: Vector, a: Matrix, b: Vector, count: int, n: int, is_triangle: bool) -> None:
    """Set out[:count] = a[:count, :n] @ b[:n], for four rows or more. An upper triangle's zeros are skipped."""
    lanes = span(b, NARROW)
    last = (n - 1) & -lanes
    tail = load_until(b, last, n)
    for top in range(0, count, 4):
        i = min(top, count - 4)
        one, two = load_until(a[i], last, n) * tail, load_until(a[i + 1], last, n) * tail
        three, four = load_until(a[i + 2], last, n) * tail, load_until(a[i + 3], last, n) * tail
        for c in range(i & -lanes if is_triangle else 0, last, lanes):
            part = load(b, c, NARROW)
            one, two = one + load(a[i], c, NARROW) * part, two + load(a[i + 1], c, NARROW) * part
            three, four = three + load(a[i + 2], c, NARROW) * part, four + load(a[i + 3], c, NARROW) * part
        out[i], out[i + 1], out[i + 2], out[i + 3] = total(one), total(two), total(three), total(four)
