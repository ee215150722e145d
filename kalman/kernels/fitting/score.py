"""The derivative of a Gaussian log-likelihood in its noise covariances, from one backward pass over the gains.

Let r be the derivative of the log-likelihood in a predicted state, and N its covariance. The derivative in the
covariance of any noise that enters there is (r rᵀ - N) / 2. For the noise of an observation, u and D play their parts
(Durbin and Koopman, Time Series Analysis by State Space Methods). An update that meets a flat prior has a precision of
zero, and needs nothing else.
"""

import math

from ..algebra import add, dot, fill, multiply, padded
from ..jit import entry, inline, kernel
from ..sensors import GAUSSIAN, Sensors, _whiten, read
from ..structs import Struct
from ..views import Integers, Matrix, Stack, Vector, as_matrix, given, transposed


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
    N: Matrix
    u: Vector
    D: Matrix
    links: Matrix
    """The covariance of r with each element of u."""
    scratch: Matrix


@inline
def _undo_update(back: Rewinding, t: int, i: int) -> None:
    """Carry r and N back through the update by element i."""
    sensors, N, link = back.sensors, back.N, back.links[i]
    n, h, gain, precision = sensors.n, sensors.design[i], sensors.gain[t, i], sensors.precision[t, i]
    if precision == math.inf:  # It was known already, and changed nothing.
        precision = 0.0
    fill(link, link, 0, n)
    for j in range(n):
        add(link, -gain[j], N[j], n)
    back.u[i] = u = precision * sensors.innovation[t, i] - dot(gain, back.r, n)
    back.D[i, i] = variance = precision - dot(gain, link, n)
    add(back.r, u, h, n)
    for j in range(n):
        add(N[j], link[j], h, n)
    add(link, variance, h, n)
    for j in range(n):
        if h[j] != 0.0:
            add(N[j], h[j], link, n)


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
    """Add up the derivatives, from the last row to the first. They, r and N must start at zero."""
    sensors, r, N, scratch = back.sensors, back.r, back.N, back.scratch
    n, width = sensors.n, padded(sensors.n)
    for t in range(back.rows - 1, -1, -1):
        read(sensors, t)
        sensors.design = sensors.slope
        if given(sensors.covariance):
            _whiten(sensors)
        for i in range(sensors.m - 1, -1, -1):
            if sensors.kind[i] == GAUSSIAN:
                _undo_update(back, t, i)
                if not given(sensors.covariance):
                    back.by_R[i, i] += back.u[i] ** 2 - back.D[i, i]
        if given(sensors.covariance):
            _add_correlated(back, t)

        total, F = back.by_Q[back.which[t]] if t else back.by_start, back.F[back.which[t]]
        for j in range(n):
            add(total[j], r[j], r, n)
            add(total[j], -1.0, N[j], n)
        multiply(scratch, as_matrix(r, 0), F, 1, n, width)
        fill(r, scratch[0], n, n)
        multiply(scratch, N, F, n, n, width)
        multiply(N, transposed(F), scratch, n, n, width)
    return 0
