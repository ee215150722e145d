"""The Jacobian of a user's function, by central differences.

Each state's step is a share of its standard deviation, so units do not matter. The share grows where the rounding of
the values would show, and a step shrinks where their curvature does.
"""

import math

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.views import given
from .algebra import EPSILON, copy, scale
from .angles import ROTATION
from .functions import Function, Linearisation, evaluate_around, odd_and_even

SINGLE = 6e-8
"""The precision of a function that rounds to 32 bits, as jax and torch do by default."""
SHARE, SINGLE_SHARE = 1e-4, 0.05
"""The first step, in standard deviations, for each precision."""
LONGEST_SHARE, LONGEST_SINGLE_SHARE = 0.1, 1.0
HARMLESS_ROUNDING = 1e-12
"""The rounding of a value, in its standard deviations, beyond which the first step is too short."""
VISIBLE_CURVATURE = 1e-3
"""The ratio of the second difference to the first beyond which a step is too long. The slope errs by its square."""
SHRINK, MOST_SHRINKS = 0.02, 6
PROBE = 1e-7
"""A step this much shorter than an ordinary one changes a double, and all but never a single."""
CLEAR = 100.0
"""A change of so many roundings is surely no rounding error."""
NOISE, LEAST_NOISE = 8.0, 1e4 * EPSILON
"""A second difference is noise up to so many roundings of a value, or in a long calculation up to this share of it."""
SHORTEST = 1e-10
"""A step that is a smaller share of its state is not shrunk again, since rounding would take most of its digits."""


@inline
def _is_rotation(lin: Linearisation, function: Function, j: int) -> bool:
    """Say whether an input is part of a rotation. Its unit is the radian, so one step suits them all."""
    return lin.has_rotations != 0 and lin.state_angles[function.start + j] >= ROTATION


@inline
def _size(lin: Linearisation, function: Function, i: int) -> float:
    """Return the number whose rounding an output bears. The elements of a rotation share theirs."""
    return 1.0 if given(lin.angles) and lin.angles[function.place + i] >= ROTATION else abs(function.values[0, i])


@kernel
def _surround(lin: Linearisation, function: Function, backwards: float) -> bool:
    """Evaluate at the point, and for each state one step forwards and `backwards` steps back."""
    n, x, steps = function.inputs, lin.centre[function.start :], lin.steps
    for p in range(2 * n + 1):
        copy(function.points[p], x, n)
    for j in range(n):
        steps[j] = (x[j] + steps[j]) - x[j]
        function.points[2 * j + 1, j] += steps[j]
        function.points[2 * j + 2, j] -= backwards * steps[j]
    return evaluate_around(lin, function, 2 * n + 1)


@kernel
def _probe_precision(lin: Linearisation, function: Function) -> float:
    """Look for an output that ignores a tiny step which a longer one says it should feel."""
    for j in range(function.inputs):
        lin.steps[j] = SINGLE_SHARE * lin.stds[function.start + j] + SHARE * abs(lin.centre[function.start + j])
    for j in range(function.inputs if _surround(lin, function, -PROBE) else 0):
        for i in range(function.outputs):
            centre, far, near = function.values[0, i], function.values[2 * j + 1, i], function.values[2 * j + 2, i]
            if near == centre and PROBE * abs(far - centre) > CLEAR * EPSILON * _size(lin, function, i):
                return SINGLE
    return EPSILON


@kernel
def _difference(lin: Linearisation, function: Function) -> float:
    """Take central differences with the present steps. Return the values' rounding error, in standard deviations."""
    if not _surround(lin, function, 1.0):
        return math.nan
    rounding = 0.0
    for i in range(function.outputs):
        variance = 0.0
        for j in range(function.inputs):
            slope = odd_and_even(function, j, i)[0] / lin.steps[j] if lin.steps[j] else 0.0
            lin.slope[function.start + j, function.place + i] = slope
            variance += (slope * lin.stds[function.start + j]) ** 2
        if variance:
            rounding = max(rounding, function.precision * _size(lin, function, i) / math.sqrt(variance))
    return rounding


@kernel
def _shrink_curved_steps(lin: Linearisation, function: Function) -> bool:
    """Shorten each step over which some output bends visibly, and say whether there was one."""
    shrunk, noise = False, max(LEAST_NOISE, NOISE * function.precision)
    shortest = max(SHORTEST, CLEAR * function.precision / SHRINK)
    for j in range(function.inputs):
        for i in range(0 if _is_rotation(lin, function, j) else function.outputs):
            odd, even = odd_and_even(function, j, i)
            # An output with no slope at all is at its peak, where central differences are already right.
            visible = odd != 0.0 and abs(even) > VISIBLE_CURVATURE * abs(odd) + noise * _size(lin, function, i)
            if visible and lin.steps[j] > shortest * abs(lin.centre[function.start + j]):
                lin.steps[j] *= SHRINK
                shrunk = True
                break
    return shrunk


@quick_entry
def by_differences(lin: Linearisation, function: Function) -> bool:
    """Fill in a function's slopes and its value at the point. Say whether it ran."""
    if function.precision == 0.0:
        function.precision = _probe_precision(lin, function)
    is_single, rounding = function.precision == SINGLE, 0.0
    share, longest = (SINGLE_SHARE, LONGEST_SINGLE_SHARE) if is_single else (SHARE, LONGEST_SHARE)
    least = 0.7 * math.sqrt(function.precision)
    for _ in range(2):
        for j in range(function.inputs):
            lin.steps[j] = max(share * lin.stds[function.start + j], least * abs(lin.centre[function.start + j]))
            if _is_rotation(lin, function, j):
                lin.steps[j] = function.precision ** (1 / 3)
        rounding = _difference(lin, function)
        if not rounding > HARMLESS_ROUNDING:
            break
        share = min(longest, 8.0 * rounding ** (1 / 3))  # This balances rounding against curvature.
    for _ in range(MOST_SHRINKS):
        if math.isnan(rounding):  # A step may have left the function's domain.
            scale(lin.steps, SHRINK**2, lin.steps, function.inputs)
        elif not _shrink_curved_steps(lin, function):
            break
        rounding = _difference(lin, function)
    return not math.isnan(rounding)
