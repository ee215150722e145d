"""Rotations as unit quaternions (w, x, y, z), and the rotation vectors that stand for them.

All are tuples, and these functions serve kernels, functions under `numba.njit` and plain Python alike.
"""

import math
from typing import Any

from numba.extending import register_jitable

Triple = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

SMALL = 1e-3
"""Where the square of half the angle is below this, the series here are exact to rounding, and far quicker."""

_jitable = register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True)


@_jitable
def triple(row: Any, i: int) -> Triple:
    """Return three elements of a row, from i on."""
    return row[i], row[i + 1], row[i + 2]


@_jitable
def exp(vector: Triple) -> Quaternion:
    """Return the rotation about a vector by its length."""
    x, y, z = vector
    square = 0.25 * (x * x + y * y + z * z)
    if square < SMALL:
        w = 1.0 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720)))
        weight = 0.5 - square * (1 / 12 - square * (1 / 240 - square * (1 / 10080)))
    else:
        half = math.sqrt(square)
        w, weight = math.cos(half), 0.5 * math.sin(half) / half
    return w, weight * x, weight * y, weight * z


@_jitable
def log(q: Quaternion) -> Triple:
    """Return the vector of a rotation, which is no longer than π."""
    w, x, y, z = q
    square = x * x + y * y + z * z
    if square < SMALL:
        tangent = square / (w * w)
        weight = 2.0 / w * (1.0 - tangent * (1 / 3 - tangent * (1 / 5 - tangent * (1 / 7 - tangent * (1 / 9)))))
    else:
        sine = math.sqrt(square)
        weight = math.copysign(2.0, w) * math.atan2(sine, abs(w)) / sine
    return weight * x, weight * y, weight * z


@_jitable
def inverse(q: Quaternion) -> Quaternion:
    """Return the rotation that undoes another."""
    return q[0], -q[1], -q[2], -q[3]


@_jitable
def cross(a: Triple, b: Triple) -> Triple:
    """Return a × b."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_jitable
def product(p: Quaternion, q: Quaternion) -> Quaternion:
    """Return the rotation p, followed by q about the axes that p has led to."""
    x, y, z = cross(p[1:], q[1:])
    w = p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3]
    return w, p[0] * q[1] + q[0] * p[1] + x, p[0] * q[2] + q[0] * p[2] + y, p[0] * q[3] + q[0] * p[3] + z


@_jitable
def rotate(q: Quaternion, vector: Triple) -> Triple:
    """Return a vector, rotated."""
    once = cross(q[1:], vector)
    twice = cross(q[1:], once)
    return (
        vector[0] + 2.0 * (q[0] * once[0] + twice[0]),
        vector[1] + 2.0 * (q[0] * once[1] + twice[1]),
        vector[2] + 2.0 * (q[0] * once[2] + twice[2]),
    )
