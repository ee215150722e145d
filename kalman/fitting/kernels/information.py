"""The average information (Gilmour, Thompson and Cullis 1995), which is near minus the Hessian of the log-likelihood.

Each parameter has a *working series*: the y that the model would give if it were driven by

    (dQ r + dR u) / √2 + dF x + dH x + d offset,

where d is the derivative in that parameter, and r, u and x are smoothed. The information is the sum of the products of
those series' standardised innovations. The gains are known, so only their means are filtered, all side by side.
"""

import math

import numpy as np

from ..._compiled.jit import entry, inline, kernel
from ..._compiled.lanes import aligned
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Stack, Vector, given
from ...kernels.algebra import add, copy, fill, padded, scale
from ...kernels.disturbances import Derivatives
from ...kernels.gains import Gains, is_gaussian, present, start_effects
from ...kernels.products import multiply

HALF = math.sqrt(0.5)


class Working(Struct):
    """The working series of `count` parameters. All its matrices have a column for each."""

    count: int
    gains: Gains
    smoothed: Derivatives
    F: Stack
    Q: Stack
    H: Stack
    offset: Stack
    R: Stack
    """The slopes of each table, with a row for each of its entries."""

    innovations: Matrix
    """Standardised, with a row for each element of y."""
    explained: Matrix
    """Rows whose products are to be taken off theirs, for what δ explains."""
    squares: Vector
    """The sum of r dQ r and u dR u: twice the part of each derivative that depends on the data."""

    error: Matrix
    """The working state less its estimate."""
    values: Matrix
    pull: Matrix
    moved: Matrix
    innovation: Vector

    def __init__(self, count: int, rows: int, m: int, n: int) -> None:
        super().__init__(count=count, innovations=np.empty((rows * m, count)), values=aligned(m, count))
        (self.error, self.pull, self.moved, self.explained), vectors = aligned(4, n, count), aligned(2, count)
        self.squares, self.innovation = vectors


@inline
def _predict(working: Working, t: int, n: int) -> None:
    smoothed, error, count, step = working.smoothed, working.error, working.count, working.gains.step[t]
    multiply(working.moved, working.gains.F[step], error, n, n, padded(count))
    for i in range(n):
        fill(error[i], working.moved[i], count, count)
    for k in range(smoothed.Q_count):
        i, j = smoothed.Q_entries[k, 0], smoothed.Q_entries[k, 1]
        slope, first, second = working.Q[step, i * n + j], smoothed.r[t, i], smoothed.r[t, j]
        add(error[i], HALF * second, slope, count)
        add(working.squares, first * second * (1 + (i != j)), slope, count)
        if i != j:
            add(error[j], HALF * first, slope, count)
    for k in range(smoothed.F_count):
        i, j = smoothed.F_entries[k, 0], smoothed.F_entries[k, 1]
        add(error[i], smoothed.x[t - 1, j], working.F[step, i * n + j], count)


@inline
def _drive_sensors(working: Working, t: int, m: int, n: int) -> None:
    """Set `values` to what is added to each element's signal, and decorrelate them."""
    smoothed, values, count, sensors = working.smoothed, working.values, working.count, working.gains.scratch.sensors
    for i in range(m):
        fill(values[i], values[i], 0, count)
        if given(sensors.values.R) and sensors.family[i] != sensors.values.family[0, i]:
            continue
        if not given(sensors.values.R) and working.gains.precision[working.gains.like[t], i] == 0.0:
            continue
        if given(smoothed.offset):
            add(values[i], 1.0, working.offset[t, i], count)
        for k in range(n if given(smoothed.H) else 0):
            add(values[i], smoothed.x[t, k], working.H[t, i * n + k], count)
        for k in range(m if given(smoothed.R) else given(smoothed.variance)):
            slope, u = (
                (working.R[t, i * m + k], smoothed.u[t, k])
                if given(smoothed.R)
                else (working.R[t, i], smoothed.u[t, i])
            )
            add(values[i], HALF * u, slope, count)
            add(working.squares, u * smoothed.u[t, i], slope, count)
    for k in range(sensors.whitening.rank if given(sensors.values.R) else 0):
        for i in range(m):
            add(values[i], -sensors.whitening.mixing[k, i], values[sensors.whitening.cholesky.order[k]], count)


@inline
def _update(working: Working, t: int, i: int, h: Vector, n: int) -> None:
    gains, error, innovation, count = working.gains, working.error, working.innovation, working.count
    gain, precision = gains.gain[gains.like[t], i], gains.precision[gains.like[t], i]
    fill(innovation, working.values[i], count, count)
    for k in range(n):
        if h[k] != 0.0:
            add(innovation, h[k], error[k], count)
    for k in range(n):
        add(error[k], -gain[k], innovation, count)
    for j in range(gains.d if t <= gains.last_diffuse else 0):
        add(working.pull[j], max(precision, 0.0) * gains.effect[t, i, j], innovation, count)
    scale(innovation, math.sqrt(max(precision, 0.0)), innovation, count)
    copy(working.innovations[t * gains.scratch.sensors.m + i], innovation, count)


@kernel
def _explain(working: Working, n: int) -> None:
    """End the diffuse phase, with each working series' own δ."""
    start, count = working.gains.scratch.solution.start, working.count
    multiply(working.explained, start.root, working.pull, start.count, working.gains.d, padded(count))
    for k in range(start.count):
        for i in range(n):
            add(working.error[i], -start_effects(working.gains)[k, i], working.explained[k], count)


@entry
def filter_working_series(working: Working) -> None:
    """Write the innovations, what δ explains of them, and the squares, for the series that has just been smoothed."""
    gains, sensors, count = working.gains, working.gains.scratch.sensors, working.count
    m, n = sensors.m, sensors.n
    fill(working.squares, working.squares, 0, count)
    for i in range(n):
        for matrix in (working.error, working.pull, working.explained):
            fill(matrix[i], matrix[i], 0, count)
    for t in range(gains.length):
        if t:
            _predict(working, t, n)
        present(gains, t)
        _drive_sensors(working, t, m, n)
        for takes_gaussian in range(1, -1 if given(sensors.sites) else 0, -1):
            for i in range(m):
                if is_gaussian(gains, i) != takes_gaussian:
                    continue
                if gains.precision[gains.like[t], i] != 0.0:
                    _update(working, t, i, sensors.design[i] if takes_gaussian else sensors.H[i], n)
                else:
                    for k in range(count):
                        working.innovations[t * m + i, k] = 0.0
        if t == gains.last_diffuse and gains.d:
            _explain(working, n)
