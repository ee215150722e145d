"""Nonlinear functions, made linear about a belief so that the ordinary predict and update apply.

Every method gives a value and a slope. Sigma points also give *bends*: rows of extra noise that stand for what the
slope leaves out. They are all positive, so no covariance is ever subtracted.
"""

import math

from .._compiled.jit import call, inline, kernel
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Vector, given
from . import status
from .algebra import add, copy, fill, scale, triangularise
from .belief import Belief, assign, std_of
from .tracks import wrap

EPSILON = 2.2e-16


class Function(Struct):
    """A user's function, which reads `inputs` states from `start` on and gives `outputs` values from `place` on."""

    next: "Function"
    start: int
    inputs: int
    place: int
    outputs: int
    wanted: bool
    evaluate: int
    """A hook that fills in `count` rows of `values` from `points`, and with `differentiate` also `jacobian`."""
    count: int
    differentiate: bool
    has_jacobian: bool
    points: Matrix
    values: Matrix
    jacobian: Matrix
    t: int
    dt: float
    extra: Matrix
    """The control, or the context, of each row."""


class Linearisation(Struct):
    """Some functions of n states, with m outputs in all: f(x) ≈ value + (x - point) @ slope + e @ bends."""

    first: Function
    n: int
    m: int
    spread: float
    """How many standard deviations out the sigma points lie, or zero to use derivatives."""
    alpha: float
    beta: float
    state_angles: Integers
    angles: Integers
    point: Vector
    held: bool
    """Whether `point` has been set by an iteration, and is not to be the belief's mean."""
    value: Vector
    slope: Matrix
    bends: Matrix
    bent: int
    root: Belief
    changes: Matrix
    stds: Vector
    steps: Vector

    # For sensors: the row's H, offset and R, as linearised.
    design: Matrix
    base: Vector
    covariance: Matrix
    every: bool
    """Whether to linearise sensors that are silent."""
    available: Matrix
    """If given, zero in the rows that have no context."""
    cautious: bool
    """Whether to turn to iterated derivatives in a row where sigma points lie too far apart."""
    last_step: Vector


@inline
def _evaluate(function: Function, count: int, differentiate: bool) -> bool:
    function.count, function.differentiate = count, differentiate
    if call(function.evaluate, function) != status.DONE:
        return False
    check = 0.0
    for p in range(count):
        for i in range(function.outputs):
            check += function.values[p, i]
    for i in range(function.outputs if differentiate else 0):
        for j in range(function.inputs):
            check += function.jacobian[i, j]
    return math.isfinite(check)


@inline
def _differences(lin: Linearisation, function: Function, j: int, i: int) -> tuple[float, float]:
    """Return the odd and even parts of output i's change, between the centre and pair j of points."""
    centre = function.values[0, i]
    up, down = function.values[2 * j + 1, i] - centre, function.values[2 * j + 2, i] - centre
    if lin.angles[function.place + i]:
        up, down = wrap(up), wrap(down)
    return 0.5 * (up - down), 0.5 * (up + down)


@kernel
def _difference(lin: Linearisation, function: Function) -> float:
    """Take central differences with the present steps. Return the values' rounding error, in standard deviations."""
    n, x, steps = function.inputs, lin.point[function.start :], lin.steps
    for p in range(2 * n + 1):
        copy(function.points[p], x, n)
    for j in range(n):
        steps[j] = (x[j] + steps[j]) - x[j]
        function.points[2 * j + 1, j] += steps[j]
        function.points[2 * j + 2, j] -= steps[j]
    if not _evaluate(function, 2 * n + 1, False):
        return math.nan
    rounding = 0.0
    for i in range(function.outputs):
        variance = 0.0
        for j in range(n):
            slope = _differences(lin, function, j, i)[0] / steps[j] if steps[j] else 0.0
            lin.slope[function.start + j, function.place + i] = slope
            variance += (slope * lin.stds[function.start + j]) ** 2
        if variance:
            rounding = max(rounding, EPSILON * abs(function.values[0, i]) / math.sqrt(variance))
    return rounding


@kernel
def _shrink_curved_steps(lin: Linearisation, function: Function) -> bool:
    """Shorten each step over which some output bends visibly, and say whether there was one."""
    shrunk = False
    for j in range(function.inputs):
        for i in range(function.outputs):
            odd, even = _differences(lin, function, j, i)
            # An output with no slope at all is at its peak, where central differences are already right.
            visible = odd != 0.0 and abs(even) > 1e-3 * abs(odd) + 1e4 * EPSILON * abs(function.values[0, i])
            if visible and lin.steps[j] > 1e-10 * abs(lin.point[function.start + j]):
                lin.steps[j] *= 0.02
                shrunk = True
                break
    return shrunk


@kernel
def _by_differences(lin: Linearisation, function: Function) -> bool:
    """Differentiate numerically. Each state's step is a share of its standard deviation, so units do not matter.

    The share grows where rounding of the values would show, and a step shrinks where their curvature does.
    """
    share = 1e-4
    for _ in range(2):
        for j in range(function.inputs):
            lin.steps[j] = max(share * lin.stds[function.start + j], 1e-8 * abs(lin.point[function.start + j]))
        rounding = _difference(lin, function)
        if not rounding > 1e-12:
            break
        share = min(0.1, 8.0 * rounding ** (1 / 3))
    for _ in range(6):
        if math.isnan(rounding):  # A step may have left the function's domain.
            scale(lin.steps, 1e-3, lin.steps, function.inputs)
        elif not _shrink_curved_steps(lin, function):
            break
        rounding = _difference(lin, function)
    return not math.isnan(rounding)


@kernel
def _by_sigma_points(lin: Linearisation, function: Function, spread: float, alpha: float) -> bool:
    """Evaluate at the mean and at ± spread along each row of the root."""
    n, inputs, x = lin.n, function.inputs, lin.point[function.start :]
    copy(function.points[0], x, inputs)
    for j in range(n):
        row, up, down = lin.root.rows[j][function.start :], function.points[2 * j + 1], function.points[2 * j + 2]
        for k in range(inputs):
            up[k], down[k] = x[k] + spread * row[k], x[k] - spread * row[k]
    if not _evaluate(function, 2 * n + 1, False):
        return False
    # Taking this share of the mean's shift from each bend does the work of the centre point's weight.
    squared = spread * spread
    centre = squared / n * (1.0 - math.sqrt(max(0.0, 1.0 + n * (lin.beta - alpha * alpha) / squared)))
    for i in range(function.outputs):
        column, shift = function.place + i, 0.0
        for j in range(n):
            odd, even = _differences(lin, function, j, i)
            lin.changes[j, column], lin.bends[j, column] = odd / spread, even
            shift += even / squared
        for j in range(n):
            lin.bends[j, column] = (lin.bends[j, column] - centre * shift) / spread
        lin.value[column] = function.values[0, i] + shift
    return True


@kernel
def _regress(lin: Linearisation) -> None:
    """Solve root @ slope = changes, by back substitution."""
    n, m, rows = lin.n, lin.m, lin.root.rows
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
            copy(function.points[p], lin.point[function.start :], function.inputs)
        if not _evaluate(function, 1, True):
            return False
        for i in range(function.outputs):
            for j in range(function.inputs):
                lin.slope[function.start + j, function.place + i] = function.jacobian[i, j]
    else:
        for j in range(lin.n):
            lin.stds[j] = std_of(belief, j)
        if not _by_differences(lin, function):
            return False
    for i in range(function.outputs):
        lin.value[function.place + i] = function.values[0, i]
    return True


@kernel
def linearise(lin: Linearisation, belief: Belief, around: Matrix, t: int, spread: float) -> bool:
    """Linearise the wanted functions at the belief's mean, or at `around[t]` if that is given. Say whether they ran."""
    n, narrowing = lin.n, 1.0
    if not lin.held:
        fill(lin.point, belief.mean, n, n)
    for j in range(n if given(around) else 0):
        gap = around[t, j] - belief.mean[j]
        lin.point[j] = around[t, j] + (wrap(gap) - gap if lin.state_angles[j] else 0.0)
    if spread:
        assign(lin.root, belief)
        triangularise(lin.root.rows, belief.count, 0, n, n, lin.root.scratch, 1e-26)
        # Points that went far round a circle would seem to be near.
        for j in range(n):
            if lin.state_angles[j]:
                narrowing = min(narrowing, 0.5 * math.pi / (spread * std_of(belief, j)))
    function = lin.first
    while given(function):
        if function.wanted:
            if spread:
                if not _by_sigma_points(lin, function, narrowing * spread, narrowing * lin.alpha):
                    return False
            elif not _by_derivatives(lin, function, belief):
                return False
        function = function.next
    if spread:
        _regress(lin)
    lin.bent = n if spread else 0
    return True


@inline
def intercept(lin: Linearisation, column: int) -> float:
    """Return one output's linearised value at a state of zero."""
    value = lin.value[column]
    for j in range(lin.n):
        value -= lin.point[j] * lin.slope[j, column]
    return value
