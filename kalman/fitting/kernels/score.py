"""The derivative of a Gaussian log-likelihood in its noise covariances, from one backward pass over the gains.

Let r be the derivative of the log-likelihood in a predicted state, and N its covariance. The derivative in the
covariance of any noise that enters there is (r rᵀ - N) / 2. For the noise of an observation, u and D play their parts
(Durbin and Koopman, Time Series Analysis by State Space Methods). An update that meets a flat prior has a precision of
zero, and needs nothing else.

N is kept as a square root. Just after a diffuse start the gains can be 1e8, and N itself would lose their square.
"""

import math

from ..._compiled.jit import entry, inline, kernel
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector, as_matrix, given, transposed
from ...kernels.algebra import add, dot, fill, multiply, padded, scale, triangularise
from ...kernels.sensors import GAUSSIAN, Sensors, read, whiten

SPARE_ROWS = 6
"""How many rows the root of N gains between one triangularisation and the next."""


class Rewinding(Struct):
    """A backward pass, after a forward one that kept its gains."""

    sensors: Sensors
    rows: int
    F: Stack
    which: Integers
    """The transition that leads into each row."""

    # Twice the derivatives.
    by_Q: Stack
    by_R: Matrix
    by_start: Matrix

    r: Vector
    S: Matrix
    count: int
    """N is Sᵀ S, over this many rows."""
    u: Vector
    D: Matrix
    links: Matrix
    """The covariance of r with each element of u."""
    scratch: Matrix
    column: Vector


@inline
def _undo_update(back: Rewinding, t: int, i: int) -> None:
    """Carry r and N back through the update by element i."""
    sensors, S, link = back.sensors, back.S, back.links[i]
    n, h, gain, precision = sensors.n, sensors.design[i], sensors.gain[t, i], sensors.precision[t, i]
    if precision == math.inf:  # It was known already, and changed nothing.
        precision = 0.0
    fill(link, link, 0, n)
    variance = precision
    for j in range(back.count):
        seen = dot(S[j], gain, n)
        variance += seen * seen
        add(link, -seen, S[j], n)
        add(S[j], -seen, h, n)
    add(link, variance, h, n)
    back.u[i] = u = precision * sensors.innovation[t, i] - dot(gain, back.r, n)
    back.D[i, i] = variance
    add(back.r, u, h, n)
    scale(S[back.count], math.sqrt(precision), h, n)
    back.count += 1
    if back.count == n + SPARE_ROWS:
        triangularise(S, back.count, 0, n, n, back.column, 0.0)
        back.count = n


@kernel
def _add_correlated(back: Rewinding, t: int) -> None:
    """Fill in the rest of D, and add u uᵀ - D as it is before the elements are decorrelated."""
    sensors, D, u = back.sensors, back.D, back.u
    m, n, kind = sensors.m, sensors.n, sensors.kind
    for j in range(m):
        for i in range(j, -1, -1):
            if kind[i] != GAUSSIAN or kind[j] != GAUSSIAN:
                D[i, j] = D[j, i] = 0.0
                continue
            if i < j:
                D[i, j] = -dot(sensors.gain[t, i], back.links[j], n)
                add(back.links[j], D[i, j], sensors.design[i], n)
            D[i, j] = D[j, i] = u[i] * u[j] - D[i, j]
    for k in range(sensors.rank - 1, -1, -1):
        pivot, mixing = sensors.cholesky.order[k], sensors.mixing[k]
        for i in range(m):
            D[i, pivot] -= dot(D[i], mixing, m)
        for i in range(m):
            add(D[pivot], -mixing[i], D[i], m)
    for i in range(m):
        add(back.by_R[i], 1.0, D[i], m)


@entry
def rewind(back: Rewinding) -> int:
    """Add up the derivatives, from the last row to the first. They and r must start at zero."""
    sensors, r, back.count = back.sensors, back.r, 0
    n, width = sensors.n, padded(sensors.n)
    for t in range(back.rows - 1, -1, -1):
        read(sensors, t)
        sensors.design = sensors.slope
        if given(sensors.covariance):
            whiten(sensors)
        for i in range(sensors.m - 1, -1, -1):
            if sensors.kind[i] == GAUSSIAN:
                _undo_update(back, t, i)
                if not given(sensors.covariance):
                    back.by_R[i, i] += back.u[i] ** 2 - back.D[i, i]
        if given(sensors.covariance):
            _add_correlated(back, t)

        total, F = back.by_Q[back.which[t]] if t else back.by_start, back.F[back.which[t]]
        S, scratch = back.S, back.scratch
        multiply(scratch, transposed(S), S, n, back.count, width)
        for j in range(n):
            add(scratch[j], -r[j], r, n)
            add(total[j], -1.0, scratch[j], n)
        multiply(scratch, as_matrix(r, 0), F, 1, n, width)
        fill(r, scratch[0], n, n)
        multiply(scratch, S, F, back.count, n, width)
        back.S, back.scratch = scratch, S
    return 0
