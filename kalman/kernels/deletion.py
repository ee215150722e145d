"""How improbable a non-Gaussian reading is, given all the others."""

from .._compiled.jit import entry, kernel
from .._compiled.views import Vector
from .families import centre, expand, guess

HALVINGS = 50
"""Enough for a bisection to reach rounding."""
LEAST_REDUNDANCY = 1e-6
"""A reading's redundancy is one less its leverage. With less than this, the others say nothing about it."""


@kernel
def _deviance_left_out(family: int, y: float, size: float, shape: float, mean: float, variance: float) -> float:
    """Return the least sum of the reading's deviance and the squared distance of its signal from the prediction."""
    origin, near, far = centre(family, y, size, shape), mean, guess(family, y, size)
    for _ in range(HALVINGS):
        middle = 0.5 * (near + far)
        slope = variance * expand(family, y, middle - origin, size, shape)[1] - (middle - mean)
        near, far = (middle, far) if slope * (far - near) > 0.0 else (near, middle)
    return -2.0 * expand(family, y, near - origin, size, shape)[0] + (near - mean) ** 2 / (variance + 1e-300)


@entry
def add_deviances(
    total: Vector,
    rows: int,
    family: int,
    shape: float,
    y: Vector,
    size: Vector,
    mean: Vector,
    variance: Vector,
    used: Vector,
) -> None:
    """Add one element's deviance in each row, from its smoothed signal. Where it was `used`, its own pull is undone."""
    for t in range(rows):
        if used[t] == 0.0:
            total[t] += _deviance_left_out(family, y[t], size[t], shape, mean[t], variance[t])
            continue
        value, slope, weight = expand(family, y[t], mean[t] - centre(family, y[t], size[t], shape), size[t], shape)
        redundancy = 1.0 - weight * variance[t]
        if redundancy > LEAST_REDUNDANCY:
            total[t] += -2.0 * value + slope * slope * variance[t] / redundancy
