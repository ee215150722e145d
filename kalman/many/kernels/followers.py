"""The means of series that have the same gaps as a *leader*, and so the same covariances and gains.

Each follower is a column, so that every operation here runs along whole lanes of series.
"""

import math

from ..._compiled.jit import inline, kernel
from ..._compiled.lanes import LANES, NARROW, load, store
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector, as_matrix, given, transposed
from ...kernels.algebra import add, fill, multiply
from ...kernels.forward import Run
from ...kernels.sensors import GAUSSIAN
from ...kernels.tape import Tape, shape_at


class Followers(Struct):
    """A follower whose log-likelihood ends as NaN could not follow, and must be run alone."""

    count: int
    uneven: bool
    """Whether the steps differ from row to row."""
    lead: int
    """The leader's first row."""
    starts: Integers
    loglik: Vector
    means: Stack
    """For each row, the state and its passengers. With no stride in time, each row overwrites the last."""
    inputs: Matrix
    """What a step multiplies: the last state and the control, or going backwards the sources."""
    values: Matrix
    product: Matrix


@inline
def _predict(team: Followers, run: Run, t: int) -> None:
    motion, n, count, inputs = run.motion, run.motion.n, team.count, team.inputs
    for i in range(n):
        fill(inputs[i], team.means[t - 1, i], count, count)
    for k in range(motion.controls):
        for w in range(count):
            inputs[n + k, w] = motion.u[team.starts[w] + t, k] if given(motion.u) else 0.0
    for w in range(count if team.uneven else 0):
        if motion.dt[team.starts[w] + t, 0] != motion.dt[team.lead + t, 0]:
            team.loglik[w] = math.nan
    multiply(team.means[t], transposed(motion.slots[motion.slot]), inputs, n, n + motion.controls, count)


@inline
def _read(team: Followers, run: Run, t: int) -> None:
    """Read the row's observations, and decorrelate them as the leader's were."""
    sensors, count, values, present = run.sensors, team.count, team.values, False
    y, offset, starts = sensors.y[t:], sensors.offset[t:], team.starts
    for i in range(sensors.m):
        if sensors.kind[i] == GAUSSIAN:
            present, row = True, values[i]
            for w in range(count):
                row[w] = y[starts[w], i] - offset[starts[w], i]
        else:
            for w in range(count):
                if not math.isnan(y[starts[w], i]):
                    team.loglik[w] = math.nan
    if present and given(sensors.covariance):
        for k in range(sensors.rank):
            for i in range(sensors.m):
                add(values[i], -sensors.mixing[k, i], values[sensors.cholesky.order[k]], count)


@kernel
def follow(team: Followers, run: Run, t: int, prior: Vector) -> None:
    """Do to each follower's mean what the leader has just done at its row t."""
    sensors, n, width, count, mean = run.sensors, run.motion.n, run.belief.width, team.count, team.means[t]
    if t:
        _predict(team, run, t)
    else:
        for w in range(count):
            team.loglik[w] = 0.0
            for i in range(n):
                mean[i, w] = prior[i]
    for i in range(n, width):
        fill(mean[i], prior, 0, count)
    _read(team, run, t)
    loglik = team.loglik
    for i in range(sensors.m):
        if sensors.kind[i] == GAUSSIAN:
            innovation, precision, constant = team.values[i], sensors.precision[0, i], sensors.constant[0, i]
            multiply(team.product, sensors.design[i:], mean, 1, n, count)
            add(innovation, -1.0, team.product[0], count)
            for j in range(width):
                if sensors.gain[0, i, j] != 0.0:
                    add(mean[j], sensors.gain[0, i, j], innovation, count)
            for c in range(0, count, LANES):
                error = load(innovation, c, NARROW)
                store(loglik, c, constant + load(loglik, c, NARROW) - 0.5 * precision * error * error)


@kernel
def write_means(team: Followers, out: Matrix, t: int, mean: Matrix, n: int) -> None:
    """Write row t of each follower. What the leader's data have not determined is NaN for them too."""
    starts, rows = team.starts, out[t:]
    for i in range(n):
        undetermined, element = 0.0 * rows[team.lead, i], mean[i]
        for w in range(team.count):
            rows[starts[w], i] = element[w] + undetermined


@kernel
def follow_back(team: Followers, tape: Tape, out: Matrix, rows: int, n: int) -> None:
    """Smooth the followers' means, by the links on the leader's tape."""
    count, sources, joint, end, known = team.count, team.inputs, team.product, tape.end, 0
    for t in range(rows - 1, -1, -1):
        full, width, extra, diffuse = shape_at(tape, end)
        start = full - 1 - (n + diffuse + 1) * width
        multiply(joint, transposed(as_matrix(tape.data[start:], width)), sources, width, known, count)
        for i in range(width):
            add(joint[i], 1.0, team.means[t, i], count)
        write_means(team, out, t, joint, n)
        known = width - n
        for i in range(known):
            fill(sources[i], joint[n + i], count, count)
        end = start - extra * known if full == end else end - 1 - width
