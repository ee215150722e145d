"""The QR factorisation, which reduces a stack of rows to a triangle with the same rowsᵀ rows.

It is by Householder's reflections, except in a large stack that is nearly a triangle already, as after a seasonal
shift. A reflection would fill that in, and Givens' rotations do not.
"""

import math
from typing import Any

from .._compiled.abreast import is_abreast, somewhere, where
from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.lanes import LANES, MEDIUM, NARROW, WIDE, is_zero, load, span, store, with_one
from .._compiled.views import STACK_SIZE, Integers, Matrix, Vector, given, nothing, on_stack
from .algebra import UNDERFLOW, dot, fill, padded, scale

SMALL_PIVOT = 1e-4
"""A reflection looks for a better pivot when the first row holds less than this share of the sum of squares."""
TALL = 24
"""With fewer rows, a reflection costs less than a search for zeros."""
BLOCK = 4
"""So many reflections of a large stack are applied together. The sums for more would not fit in the registers."""
FEW = 4
"""Rotations pay if no more than one row in so many has an element to remove, or lacks a run of zeros after it."""


@inline
def _exchange(one: Vector, other: Vector, column: int, width: int, is_wanted: bool) -> None:
    c = column & -span(one, NARROW)
    while c < width:
        first, second = load(one, c, NARROW), load(other, c, NARROW)
        store(one, c, where(is_wanted, second, first))
        store(other, c, where(is_wanted, first, second))
        c += span(one, NARROW)


@kernel
def _promote_largest(rows: Matrix, f: Vector, count: int, width: int) -> int:
    """Put the row with the largest f first, and return where it was. Series abreast each find their own."""
    place, largest = 0.0, abs(f[0])
    for j in range(1, count):
        is_larger = abs(f[j]) > largest
        place, largest = where(is_larger, float(j), place), where(is_larger, abs(f[j]), largest)
    for j in range(1, count):
        is_there = place == float(j)
        if somewhere(is_there):
            f[0], f[j] = where(is_there, f[j], f[0]), where(is_there, f[0], f[j])
            _exchange(rows[0], rows[j], 0, width, is_there)
    return int(place)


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
    return c + span(rows, zero)


@inline
def _reflect(rows: Matrix, f: Vector, count: int, squares: float, column: int, width: int) -> None:
    """Mix the rows by the Householder reflection that takes f to (‖f‖, 0, ..., 0).

    f is a copy of that column of the rows, those before it are zero, and `squares` is f · f. Pivoting keeps small rows
    accurate beside large ones.
    """
    if somewhere(f[0] * f[0] < SMALL_PIVOT * squares):
        _promote_largest(rows, f, count, width)
    lanes = span(rows, NARROW)
    norm, c = math.sqrt(squares), column & -lanes
    if width - c > lanes:
        while width - c > 3 * lanes:
            c = _reflect_columns(rows, f, count, norm, column, c, WIDE)
        if width - c > lanes:
            c = _reflect_columns(rows, f, count, norm, column, c, MEDIUM)
    if c < width:
        _reflect_columns(rows, f, count, norm, column, c, NARROW)


@inline
def _next_element(row: Vector, column: int, width: int) -> int:
    """Return the first column after that one in which a row is not zero, or else the width."""
    c = column + 1
    while c < width:
        if c & (LANES - 1) == 0 and is_zero(load(row, c, NARROW)):
            c += LANES
        elif row[c] == 0.0:
            c += 1
        else:
            return c
    return width


@inline
def _sort_for_rotations(keys: Integers, rows: Matrix, f: Vector, count: int, column: int, width: int) -> int:
    """List the rows that have an element in f, with the longest run of zeros after it first.

    Each key is the end of that run times `count`, plus the row. Return how many there are, or 0 to reflect instead.
    """
    found, full = 0, 0
    for j in range(count - 1, -1, -1):
        if f[j] != 0.0:
            following = _next_element(rows[j], column, width)
            full += following == column + 1
            if found == STACK_SIZE or full > FEW + (count - j) // FEW:
                return 0
            k, key, found = found, following * count + j, found + 1
            while k and keys[k - 1] < key:
                keys[k], k = keys[k - 1], k - 1
            keys[k] = key
    return found


@quick_entry
def _rotate_rows(rows: Matrix, f: Vector, count: int, column: int, width: int) -> bool:
    """Do what `_reflect` would by rotations, if the zeros make that quicker, and say whether they did.

    One row gathers the column from the others in turn. In that order, none gains an element before its own next.
    """
    keys = on_stack()
    found = _sort_for_rotations(keys, rows, f, count, column, width)
    if not found:
        return False
    pivot, norm = rows[keys[0] % count], f[keys[0] % count]
    pivot[column] = 0.0
    for k in range(1, found):
        row, element, before = rows[keys[k] % count], f[keys[k] % count], norm
        squares, row[column] = norm * norm + element * element, 0.0
        norm = math.sqrt(squares) if squares > UNDERFLOW else math.hypot(norm, element)
        cos, sin = before / norm, element / norm
        for c in range((keys[k] // count) & -LANES, width, LANES):
            gathered, own = load(pivot, c, NARROW), load(row, c, NARROW)
            store(pivot, c, cos * gathered + sin * own)
            store(row, c, cos * own - sin * gathered)
    pivot[column] = norm
    for c in range(column & -LANES, width if norm < 0.0 else 0, LANES):
        store(pivot, c, -1.0 * load(pivot, c, NARROW))
    _exchange(rows[0], pivot, column, width, True)
    return True


@inline
def _gather(rows: Matrix, count: int, column: int, f: Vector) -> float:
    """Copy a column into f, and return its sum of squares."""
    even, odd = 0.0, 0.0
    for j in range(count):
        f[j] = element = rows[j, column]
        even, odd = odd, even + element * element
    return even + odd


@inline
def _height(rows: Matrix, count: int, column: int) -> int:
    """Count the rows up to the last with an element in a column. Appended rows are often a triangle themselves."""
    while count > 0 and not somewhere(rows[count - 1, column] != 0.0):
        count -= 1
    return count


@inline
def _reflect_columns_by_block(rows: Matrix, v: Matrix, count: int, overlaps: Any, c: int, zero: Any) -> int:
    """Multiply some columns by I - vᵀ v for each of the four v in turn, in two passes and not eight."""
    one = two = three = four = zero
    for j in range(count):
        row = load(rows[j], c, zero)
        one, two, three, four = one + v[0, j] * row, two + v[1, j] * row, three + v[2, j] * row, four + v[3, j] * row
    two = two - overlaps[0] * one
    three = three - overlaps[1] * one - overlaps[2] * two
    four = four - overlaps[3] * one - overlaps[4] * two - overlaps[5] * three
    for j in range(count):
        store(rows[j], c, load(rows[j], c, zero) - v[0, j] * one - v[1, j] * two - v[2, j] * three - v[3, j] * four)
    return c + span(rows, zero)


@quick_entry
def _reflect_block(rows: Matrix, count: int, first: int, width: int, v: Matrix) -> int:
    """Reflect for `BLOCK` columns, and return the number of pivots. Later columns take the reflections all at once."""
    panel, done, height, negated = first & -LANES, 0, 0, 0
    for k in range(BLOCK):
        fill(v[k], v[k], 0, count)
    for column in range(first, first + BLOCK):
        rest, f = rows[done:], v[done][done:]
        active = _height(rest, count - done, column)
        squares = _gather(rest, active, column, f)
        if squares < UNDERFLOW:
            for j in range(active):
                rest[j, column] = f[j] = 0.0
            continue
        if f[0] * f[0] < SMALL_PIVOT * squares:
            other = done + _promote_largest(rest, f, active, width)
            for k in range(done):
                v[k, done], v[k, other] = v[k, other], v[k, done]
        norm = math.sqrt(squares)
        _reflect_columns(rest, f, active, norm, column, panel, NARROW)
        weight, negated = 1.0 / math.sqrt(norm * (norm + abs(f[0]))), negated | (f[0] > 0.0) << done
        f[0] += math.copysign(norm, f[0])
        scale(v[done], weight, v[done], done + active)
        done, height = done + 1, max(height, done + active)
    overlaps = (
        dot(v[1], v[0], height),
        dot(v[2], v[0], height),
        dot(v[2], v[1], height),
        dot(v[3], v[0], height),
        dot(v[3], v[1], height),
        dot(v[3], v[2], height),
    )
    c = panel + LANES
    while width - c > LANES:
        c = _reflect_columns_by_block(rows, v, height, overlaps, c, MEDIUM)
    if c < width:
        _reflect_columns_by_block(rows, v, height, overlaps, c, NARROW)
    for k in range(done):
        if negated >> k & 1:  # As in the panel, where the pivot is made positive.
            scale(rows[k][panel + LANES :], -1.0, rows[k][panel + LANES :], padded(width) - panel - LANES)
    return done


@inline
def _is_dense(f: Vector, count: int) -> bool:
    found = 0
    for j in range(count):
        found += somewhere(f[j] != 0.0)
    return found >= TALL and FEW * found > count


@kernel
def triangularise_in_blocks(
    rows: Matrix, count: int, first: int, last: int, width: int, f: Vector, floor: float, block: Matrix
) -> None:
    """Do as `triangularise` does. If there is no floor, `block` may give `BLOCK` more work vectors."""
    done, column = 0, first
    while column < last:
        rest = rows[done:]
        active = _height(rest, count - done, column)
        least = UNDERFLOW + (floor * _gather(rows, done, column, f) if floor else 0.0)
        squares = _gather(rest, active, column, f)
        if squares < least:
            for j in range(active):
                rest[j, column] = 0.0
        elif count >= TALL and active > 1 and not is_abreast(rows) and _rotate_rows(rest, f, active, column, width):
            done += 1
        elif given(block) and column % BLOCK == 0 and column + BLOCK <= last and _is_dense(f, active):
            done, column = done + _reflect_block(rest, count - done, column, width, block), column + BLOCK - 1
        else:
            if active > 1 or somewhere(f[0] < 0.0):
                _reflect(rest, f, active, squares, column, width)
            done += 1
        column += 1


@quick_entry
def triangularise(rows: Matrix, count: int, first: int, last: int, width: int, f: Vector, floor: float) -> None:
    """Bring the columns from `first` to `last` into echelon form, keeping rowsᵀ rows.

    A column whose remaining sum of squares is below `floor` times its whole is taken to depend on those before it.
    """
    triangularise_in_blocks(rows, count, first, last, width, f, floor, nothing(rows))
