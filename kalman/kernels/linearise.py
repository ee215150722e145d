"""Nonlinear functions, made linear about a belief so that the ordinary predict and update apply.

Every method gives a value and a slope. The extended filter takes them from derivatives. The unscented one regresses the
function on sigma points (statistical linearisation), and also gives a square root of the linearisation error's
covariance, which counts as extra noise. No covariance is ever subtracted.
"""

import math

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.views import Matrix, for_all_time, given, transposed
from .algebra import add, copy, fill, scale
from .angles import ROTATION, ZERO, into_chart, offset_from, reset, rotate_rows
from .belief import Belief, assign_root, std_of
from .differences import by_differences
from .functions import Function, Linearisation, evaluate, evaluate_around, odd_and_even
from .qr import triangularise
from .quaternions import exp

DEPENDENT = 1e-26
"""A state whose variance the others explain to within this share gets no sigma points of its own."""


@kernel
def _by_sigma_points(lin: Linearisation, function: Function, spread: float, alpha: float) -> bool:
    """Evaluate at the mean and at ± spread along each row of the root."""
    n, inputs, x = lin.n, function.inputs, lin.centre[function.start :]
    copy(function.points[0], x, inputs)
    for j in range(n):
        row, up, down = lin.belief.root[j][function.start :], function.points[2 * j + 1], function.points[2 * j + 2]
        for k in range(inputs):
            up[k], down[k] = x[k] + spread * row[k], x[k] - spread * row[k]
    if not evaluate_around(lin, function, 2 * n + 1):
        return False
    # Taking this share of the mean's shift from each row of the error does the work of the centre point's weight.
    squared = spread * spread
    centre = squared / n * (1.0 - math.sqrt(max(0.0, 1.0 + n * (lin.beta - alpha * alpha) / squared)))
    changes, errors, over_spread = lin.changes, lin.error_root, 1.0 / spread
    for i in range(function.outputs):
        column, shift = function.place + i, 0.0
        for j in range(n):
            odd, even = odd_and_even(function, j, i)
            changes[j, column], errors[j, column], shift = odd * over_spread, even, shift + even
        shift /= squared
        for j in range(n):
            errors[j, column] = (errors[j, column] - centre * shift) * over_spread
        lin.value[column] = function.values[0, i] + shift
    return True


@kernel
def _regress(lin: Linearisation) -> None:
    """Solve root @ slope = changes, by back substitution."""
    n, m, rows = lin.n, lin.m, lin.belief.root
    for j in range(n):
        fill(lin.slope[j], lin.value, 0, m)
    for j in range(n - 1, -1, -1):
        pivot = j
        while pivot < n and rows[j, pivot] == 0.0:
            pivot += 1
        if pivot < n:
            slope = lin.slope[pivot]
            fill(slope, lin.changes[j], m, m)
            for k in range(pivot + 1, n):
                add(slope, -rows[j, k], lin.slope[k], m)
            scale(slope, 1.0 / rows[j, pivot], slope, m)


@kernel
def _by_derivatives(lin: Linearisation, function: Function, belief: Belief) -> bool:
    if function.has_jacobian:
        for p in range(2):
            copy(function.points[p], lin.centre[function.start :], function.inputs)
        if not evaluate(function, 1, True):
            return False
        for i in range(function.outputs):
            for j in range(function.inputs):
                lin.slope[function.start + j, function.place + i] = function.jacobian[i, j]
    else:
        for j in range(lin.n):
            lin.stds[j] = std_of(belief, j)
        if not by_differences(lin, function):
            return False
    for i in range(function.outputs):
        lin.value[function.place + i] = function.values[0, i]
    return True


@kernel
def _find_centre(lin: Linearisation, belief: Belief) -> None:
    """Reset a copy of the belief that has been moved to the point."""
    assign_root(lin.belief, belief, lin.n)
    copy(lin.belief.mean, lin.point, lin.n)
    reset(lin.belief, belief.mean, lin.state_angles)
    copy(lin.centre, lin.belief.mean, lin.n)


@kernel
def _rotate_slopes(lin: Linearisation, belief: Belief) -> None:
    """Take the slopes from the chart about the centre to the belief's."""
    for i in range(lin.n):
        if lin.state_angles[i] == ROTATION and offset_from(belief.mean, lin.point, i) != ZERO:
            rotate_rows(transposed(lin.slope), lin.m, i, exp(offset_from(belief.mean, lin.point, i)))


@quick_entry
def linearise(lin: Linearisation, belief: Belief, around: Matrix, t: int, spread: float) -> bool:
    """Linearise the wanted functions at the belief's mean, or at `around[t]` if that is given. Say whether they ran."""
    n, lin.narrowing = lin.n, 1.0
    if not lin.held:
        fill(lin.point, belief.mean, n, n)
    if given(around):
        copy(lin.point, around[t], n)
        if given(lin.state_angles):
            into_chart(for_all_time(lin.point), 1, belief.mean, lin.state_angles, n)
    if lin.has_rotations:
        _find_centre(lin, belief)
    elif spread:
        assign_root(lin.belief, belief, n)
    if spread:
        triangularise(lin.belief.root, belief.count, 0, n, n, lin.belief.column, DEPENDENT)
        # Points that went far round a circle would seem to be near.
        for j in range(n if given(lin.state_angles) else 0):
            if lin.state_angles[j]:
                lin.narrowing = min(lin.narrowing, 0.5 * math.pi / (spread * std_of(belief, j)))
    function = lin.first
    while given(function):
        if function.wanted:
            if spread:
                if not _by_sigma_points(lin, function, lin.narrowing * spread, lin.narrowing * lin.alpha):
                    return False
            elif not _by_derivatives(lin, function, belief):
                return False
            copy(lin.anchor[function.place :], function.values[0], function.outputs)
        function = function.next
    if spread:
        _regress(lin)
    if lin.has_rotations:
        _rotate_slopes(lin, belief)
    lin.error_rank = n if spread else 0
    return True


@inline
def intercept(lin: Linearisation, column: int) -> float:
    """Return one output's linearised value at a state of zero."""
    value = lin.value[column]
    for j in range(lin.n):
        value -= lin.point[j] * lin.slope[j, column]
    return value
