"""A user's nonlinear functions, and the room in which they are linearised."""

import math

from .._compiled.jit import call, inline, quick_entry
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Vector, given
from . import status
from .angles import into_chart, out_of_chart
from .belief import Belief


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
    argument: Vector
    """A copy of the present row's, which the function may change."""
    precision: float
    """The relative rounding error of its arithmetic, or zero until that has been probed."""


class Linearisation(Struct):
    """Some functions of n states, with m outputs in all: f(x) ≈ value + (x - point) @ slope + e @ error_root."""

    first: Function
    n: int
    m: int
    spread: float
    """How many standard deviations out the sigma points lie, or zero to use derivatives."""
    narrowing: float
    """The share of that which they last could, without going far round an angle."""
    alpha: float
    beta: float
    state_angles: Integers
    angles: Integers
    """Those of the states and of the outputs, each if there are any."""
    has_rotations: bool
    point: Vector
    centre: Vector
    """The point, in the belief's chart and as the functions take it. Only with rotations are they two."""
    held: bool
    """Whether `point` has been set by an iteration, and is not to be the belief's mean."""
    value: Vector
    anchor: Vector
    """The value, in the chart about the functions' own result at the centre; and that result."""
    slope: Matrix
    error_root: Matrix
    error_rank: int
    belief: Belief
    """A copy whose root is a triangle."""
    changes: Matrix
    stds: Vector
    steps: Vector

    # For sensors: the row's H, offset and R, as linearised.
    H: Matrix
    offset: Vector
    R: Matrix
    every: bool
    """Whether to linearise sensors that are silent."""
    available: Matrix
    """If given, zero in the rows that have no context."""
    iterates: bool
    """Whether an update is iterated: always, or with sigma points only in a row where they lie too far apart."""
    as_needed: bool
    """Whether the functions bend only as rotations do, so that after a short turn one update is enough."""
    last_step: Vector
    travelled: Vector
    """An iteration's last step, and the sum of them all."""


@inline
def evaluate(function: Function, count: int, differentiate: bool) -> bool:
    """Evaluate a function at its first `count` points, and say whether all its values are finite."""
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
def evaluate_around(lin: Linearisation, function: Function, count: int) -> bool:
    """Do so at points that surround the first. They are in the chart about it, and their values about its own."""
    points, values = function.points, function.values
    if lin.has_rotations:
        out_of_chart(points[1:], count - 1, points[0], lin.state_angles[function.start :], function.inputs)
    if not evaluate(function, count, False):
        return False
    if given(lin.angles):
        into_chart(values[1:], count - 1, values[0], lin.angles[function.place :], function.outputs)
    return True


@inline
def odd_and_even(function: Function, j: int, i: int) -> tuple[float, float]:
    """Return the odd and even parts of output i's change, between the centre and pair j of points."""
    centre = function.values[0, i]
    up, down = function.values[2 * j + 1, i] - centre, function.values[2 * j + 2, i] - centre
    return 0.5 * (up - down), 0.5 * (up + down)


@quick_entry
def evaluate_all(function: Function, count: int) -> bool:
    """`evaluate`, for Python."""
    return evaluate(function, count, False)
