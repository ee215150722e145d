"""The means of series that have the same gaps and steps, and so the same covariances and gains.

For such a *group* the filter itself runs once, on a *blank* series: one with those gaps, and innovations of zero.
Its gains are applied here to each series' mean, and its log-likelihood less half a series' NIS is that series' own.
Each series is a column, so that every operation runs along whole lanes of them.

In the diffuse phase they also share the triangle U of the least-squares problem U δ ≈ b, and each has its own b.
"""

import math

from ..._compiled.jit import inline, kernel
from ..._compiled.lanes import LANES, NARROW, load, store
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector, as_matrix, given, transposed
from ...kernels.algebra import add, fill, padded, scale
from ...kernels.belief import Belief
from ...kernels.families import GAUSSIAN
from ...kernels.least_squares import LeastSquares, solve
from ...kernels.packing import HEADER
from ...kernels.products import multiply
from ...kernels.qr import triangularise
from ...kernels.records import Records, locate
from ...kernels.scratch import Scratch
from ...kernels.sensors import Sensors
from ...kernels.transition import Transition


class Group(Struct):
    """The series of a group. One whose NIS is not finite must be run alone."""

    count: int
    uneven: bool
    """Whether the steps differ from row to row."""
    started: bool
    """Whether the priors are for the time before the first row, as in a forecast."""
    starts: Integers
    """The row at which each series starts. The blank series is filtered in the rows of the first."""
    y: Matrix
    u: Matrix
    nis: Vector
    means: Stack
    """For each row, the state and its augmented columns. With no stride in time, each row overwrites the last."""
    inputs: Matrix
    """What a step multiplies: the last state and the control, or going backwards e and δ."""
    values: Matrix
    product: Matrix

    b: Matrix
    delta: Matrix
    problem: Matrix
    """Room for U beside every b."""


@inline
def _clear(rows: Matrix, first: int, last: int, count: int) -> None:
    for i in range(first, last):
        fill(rows[i], rows[i], 0, count)


@inline
def begin(group: Group, priors: Matrix, members: Integers, blank: Belief) -> None:
    """Start each series from its packed prior, which is the blank series' but for its mean."""
    n = blank.n
    for w in range(group.count):
        mean, group.nis[w] = priors[members[w]][HEADER:], 0.0
        for i in range(n):
            group.means[0, i, w] = mean[i]
        for i in range(n, n + n * n if group.started else 0):
            group.nis[w] = group.nis[w] if mean[i] == priors[members[0], HEADER + i] else math.nan
    _clear(group.b, 0, blank.d, group.count)


@inline
def _predict(group: Group, transition: Transition, t: int) -> None:
    n, count, inputs = transition.n, group.count, group.inputs
    for i in range(n):
        fill(inputs[i], group.means[max(t - 1, 0), i], count, count)
    for k in range(transition.controls):
        for w in range(count):
            inputs[n + k, w] = group.u[group.starts[w] + t, k] if given(group.u) else 0.0
    for w in range(count if group.uneven else 0):
        if transition.dt[group.starts[w] + t, 0] != transition.dt[group.starts[0] + t, 0]:
            group.nis[w] = math.nan
    multiply(group.means[t], transposed(transition.slots[transition.slot]), inputs, n, n + transition.controls, count)


@inline
def _read(group: Group, sensors: Sensors, t: int) -> None:
    """Read the row's observations, and decorrelate them."""
    count, values, present = group.count, group.values, False
    y, offset, starts = group.y[t:], sensors.values.offset[t:], group.starts
    for i in range(sensors.m):
        if sensors.family[i] == GAUSSIAN:
            present, row = True, values[i]
            for w in range(count):
                row[w] = y[starts[w], i] - offset[starts[w], i]
        else:
            for w in range(count):
                if not math.isnan(y[starts[w], i]):
                    group.nis[w] = math.nan
    if present and given(sensors.R):
        whitening = sensors.whitening
        for k in range(whitening.rank):
            for i in range(sensors.m):
                add(values[i], -whitening.mixing[k, i], values[whitening.cholesky.order[k]], count)


@kernel
def _rotate_in(group: Group, innovation: Vector, precision: float, trace: Vector, d: int) -> None:
    """Replay the rotations of `update_diffuse`, and leave in each innovation the part that no δ can explain."""
    weight = math.sqrt(precision)
    for c in range(0, group.count, LANES):
        residual = weight * load(innovation, c, NARROW)
        for j in range(d):
            cos, sin, b = trace[d + 2 * j], trace[d + 2 * j + 1], load(group.b[j], c, NARROW)
            store(group.b[j], c, cos * b + sin * residual)
            residual = cos * residual - sin * b
        store(innovation, c, (1.0 / weight) * residual)


@inline
def _update(group: Group, sensors: Sensors, mean: Matrix, width: int, d: int) -> None:
    """Update by each element. One with no variance has an infinite precision, and leaves no NIS finite."""
    count, nis = group.count, group.nis
    for i in range(sensors.m):
        if sensors.family[i] == GAUSSIAN:
            innovation, precision = group.values[i], sensors.precision[i]
            multiply(group.product, sensors.design[i:], mean, 1, sensors.n, count)
            add(innovation, -1.0, group.product[0], count)
            for j in range(width):
                if sensors.gain[i, j] != 0.0:
                    add(mean[j], sensors.gain[i, j], innovation, count)
            if d:
                _rotate_in(group, innovation, precision, sensors.trace[i], d)
            for c in range(0, count, LANES):
                error = load(innovation, c, NARROW)
                store(nis, c, load(nis, c, NARROW) + precision * error * error)


@kernel
def _solve(group: Group, solution: LeastSquares, belief: Belief) -> None:
    """Find each series' δ, with the pivots that `solve` takes. Rows of `problem` beyond the rank are the residuals."""
    solve(solution, belief)
    d, rank, order, count, R, at = belief.d, solution.rank, solution.order, group.count, group.problem, padded(belief.n)
    for i in range(d):
        fill(R[i], R[i], 0, at)
        for k in range(rank):
            R[i, k] = belief.information[i, order[k]] / belief.norms[order[k]]
        fill(R[i][at:], group.b[i], count, count)
    triangularise(R, d, 0, rank, at + count, solution.start.column, 0.0)
    _clear(group.delta, 0, d, count)
    for k in range(rank - 1, -1, -1):  # Back substitution.
        scaled = R[k][at:]
        for j in range(k + 1, rank):
            add(scaled, -R[k, j], R[j][at:], count)
        scale(scaled, 1.0 / R[k, k], scaled, count)
        scale(group.delta[order[k]], 1.0 / belief.norms[order[k]], scaled, count)


@kernel
def _integrate(group: Group, solution: LeastSquares, belief: Belief) -> None:
    """Find each series' δ, and add to its NIS what that leaves unexplained."""
    _solve(group, solution, belief)
    for k in range(solution.rank, belief.d):
        for w in range(group.count):
            group.nis[w] += group.problem[k, padded(belief.n) + w] ** 2


@kernel
def _marginal_means(group: Group, belief: Belief, mean: Matrix, width: int) -> Matrix:
    """Return the first `width` rows of the means, with the effect of each series' δ."""
    multiply(group.product, transposed(belief.diffuse), group.delta, width, belief.d, group.count)
    for i in range(width):
        add(group.product[i], 1.0, mean[i], group.count)
    return group.product


@kernel
def _collapse(group: Group, solution: LeastSquares, mean: Matrix) -> None:
    """End the diffuse phase, as the filter has just done."""
    belief, solution.has_replaced = solution.replaced, False
    _integrate(group, solution, belief)
    marginal = _marginal_means(group, belief, mean, belief.width)
    for i in range(belief.width):
        fill(mean[i], marginal[i], group.count, group.count)
    _clear(group.b, 0, belief.d, group.count)


@kernel
def _write(group: Group, out: Matrix, t: int, mean: Matrix, n: int) -> None:
    """Write row t of each series. What is undetermined in the blank series, and so NaN, is so in them all."""
    starts, rows = group.starts, out[t:]
    for i in range(n):
        undetermined, element = 0.0 * rows[group.starts[0], i], mean[i]
        for w in range(group.count):
            rows[starts[w], i] = element[w] + undetermined


@kernel
def filter_means(group: Group, scratch: Scratch, t: int) -> None:
    """Do to each mean what the filter has just done at the blank series' row t."""
    belief, solution, mean = scratch.belief, scratch.solution, group.means[t]
    has_collapsed = given(solution) and solution.has_replaced != 0
    if t or group.started:
        _predict(group, scratch.transition, t)
    _clear(mean, belief.n, belief.width, group.count)
    _read(group, scratch.sensors, t)
    _update(group, scratch.sensors, mean, belief.width, solution.replaced.d if has_collapsed else belief.d)
    if has_collapsed:
        _collapse(group, solution, mean)
    if given(scratch.state):
        if belief.d:
            _solve(group, solution, belief)
            mean = _marginal_means(group, belief, mean, belief.n)
        _write(group, scratch.state.mean, t, mean, belief.n)


@kernel
def conclude_means(group: Group, scratch: Scratch, rows: int) -> None:
    """Finish each NIS. It becomes NaN if the last mean is not finite."""
    if scratch.belief.d:
        _integrate(group, scratch.solution, scratch.belief)
    for i in range(scratch.belief.n):
        add(group.nis, 0.0, group.means[rows - 1, i], group.count)


@kernel
def smooth_means(group: Group, last: Belief, records: Records, out: Matrix, rows: int) -> None:
    """Smooth the means, by the blank series' records. `last` is its belief at the last row."""
    n, count, noises, joint, end = last.n, group.count, group.inputs, group.product, records.end
    _clear(noises, 0, n, count)
    for j in range(last.d):
        fill(noises[n + j], group.delta[j], count, count)
    known = n + last.d
    for t in range(rows - 1, -1, -1):
        start, width, _, _, end = locate(records, end, n)
        multiply(joint, transposed(as_matrix(records.data[start:], width)), noises, width, known, count)
        for i in range(width):
            add(joint[i], 1.0, group.means[t, i], count)
        _write(group, out, t, joint, n)
        known = width - n
        for i in range(known):
            fill(noises[i], joint[n + i], count, count)
