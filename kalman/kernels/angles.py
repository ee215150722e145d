"""Angles and rotations, which the linear filter handles in a *chart*: flat coordinates about some anchor a.

    an angle θ        has the coordinate     a + wrap(θ - a)
    a rotation θ      has the coordinates    a + log(exp(a)⁻¹ exp(θ))

So in a chart, a difference from the anchor is a small rotation in the body's frame. Between operations a belief is in
the chart about its own mean. An update moves the mean within that chart, and `reset` then changes to the chart about
the new mean: the multiplicative filter of Lefferts, Markley and Shuster (1982). An angle's charts differ only by whole
turns, so it needs no reset.
"""

import math
from typing import Any

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.views import Integers, Matrix, Vector, for_all_time, given
from .belief import Belief
from .quaternions import Quaternion, Triple, exp, inverse, log, product, rotate, triple

ANGLE, ROTATION, WITHIN_ROTATION = 1, 2, 3
"""What an array of `angles` says of each element, or else zero. A rotation's first has the second, and two follow."""
ZERO = (0.0, 0.0, 0.0)


@inline
def wrap(angle: float) -> float:
    """Return the same angle between -π and π."""
    return angle if abs(angle) <= math.pi else angle - 2 * math.pi * math.floor(angle / (2 * math.pi) + 0.5)


@inline
def _put(row: Any, i: int, vector: Triple) -> None:
    row[i], row[i + 1], row[i + 2] = vector


@inline
def offset_from(anchor: Vector, row: Vector, i: int) -> Triple:
    """Return how far the rotation at i lies from the anchor of its chart."""
    return row[i] - anchor[i], row[i + 1] - anchor[i + 1], row[i + 2] - anchor[i + 2]


@kernel
def wrap_all(row: Vector, angles: Integers, n: int) -> None:
    """Make each angle, and each rotation vector, no longer than π."""
    for i in range(n):
        if angles[i] == ANGLE:
            row[i] = wrap(row[i])
        elif angles[i] == ROTATION and row[i] ** 2 + row[i + 1] ** 2 + row[i + 2] ** 2 > math.pi**2:
            _put(row, i, log(exp(triple(row, i))))


@quick_entry
def into_chart(rows: Matrix, count: int, anchor: Vector, angles: Integers, n: int) -> None:
    """Replace the angles and rotations in some rows by their coordinates about an anchor."""
    for i in range(n):
        if angles[i] == ANGLE:
            for p in range(count):
                gap = rows[p, i] - anchor[i]
                rows[p, i] += wrap(gap) - gap
        elif angles[i] == ROTATION:
            back = inverse(exp(triple(anchor, i)))
            for p in range(count):
                if offset_from(anchor, rows[p], i) != ZERO:
                    x, y, z = log(product(back, exp(triple(rows[p], i))))
                    _put(rows[p], i, (anchor[i] + x, anchor[i + 1] + y, anchor[i + 2] + z))


@quick_entry
def out_of_chart(rows: Matrix, count: int, anchor: Vector, angles: Integers, n: int) -> None:
    """Do the reverse."""
    for i in range(n):
        if angles[i] == ROTATION:
            there = exp(triple(anchor, i))
            for p in range(count):
                offset = offset_from(anchor, rows[p], i)
                if offset != ZERO:
                    _put(rows[p], i, log(product(there, exp(offset))))


@inline
def subtract(row: Vector, other: Vector, angles: Integers, n: int) -> None:
    """Take another row from a row, going the shortest way round if `angles` is given."""
    if given(angles):
        into_chart(for_all_time(row), 1, other, angles, n)
    for i in range(n):
        row[i] -= other[i]


@quick_entry
def change_charts(rows: Matrix, anchors: Matrix, count: int, angles: Integers, n: int, inwards: bool) -> None:
    """Take each row into, or out of, the chart about an anchor of its own."""
    for p in range(count):
        if inwards:
            into_chart(rows[p:], 1, anchors[p], angles, n)
        else:
            out_of_chart(rows[p:], 1, anchors[p], angles, n)


@kernel
def rotate_rows(rows: Matrix, count: int, i: int, q: Quaternion) -> None:
    """Rotate the three elements from i on, in each of some rows."""
    for j in range(count):
        x, y, z = rotate(q, (rows[j, i], rows[j, i + 1], rows[j, i + 2]))
        rows[j, i], rows[j, i + 1], rows[j, i + 2] = x, y, z


@kernel
def step_in_chart(point: Vector, share: float, step: Vector, anchor: Vector, angles: Integers, n: int) -> None:
    """Move a point in a chart by a share of a step. A rotation steps about the anchor's axes, as `reset` has it."""
    for i in range(n):
        if not given(angles) or angles[i] < ROTATION:
            point[i] += share * step[i]
        elif angles[i] == ROTATION:
            turn = exp((share * step[i], share * step[i + 1], share * step[i + 2]))
            x, y, z = log(product(turn, exp(offset_from(anchor, point, i))))
            _put(point, i, (anchor[i] + x, anchor[i + 1] + y, anchor[i + 2] + z))


@quick_entry
def reset(belief: Belief, anchor: Vector, angles: Integers) -> None:
    """Take a belief from the chart about an anchor to the chart about its own mean: the multiplicative filter's reset.

    Its uncertainty stays as it was in the world's frame, as in the invariant filter of Barrau and Bonnabel (2017). So
    a heading that gravity cannot show never leaks into the tilt, and never comes to seem known.
    """
    for i in range(belief.n):
        if angles[i] == ROTATION:
            rotate_rows(belief.root, belief.count, i, inverse(exp(offset_from(anchor, belief.mean, i))))
    out_of_chart(for_all_time(belief.mean), 1, anchor, angles, belief.n)


@quick_entry
def undo_reset(belief: Belief, anchor: Vector, angles: Integers) -> None:
    """Do the reverse."""
    into_chart(for_all_time(belief.mean), 1, anchor, angles, belief.n)
    for i in range(belief.n):
        if angles[i] == ROTATION:
            rotate_rows(belief.root, belief.count, i, exp(offset_from(anchor, belief.mean, i)))
