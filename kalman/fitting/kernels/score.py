"""The derivative of a Gaussian log-likelihood in its noise covariances, from one backward pass over the gains.

Let r be the derivative of the log-likelihood in a predicted state, and N its covariance. The derivative in the
covariance of any noise that enters there is (r rᵀ - N) / 2. For the noise of an observation, u and D play their parts
(Durbin and Koopman, Time Series Analysis by State Space Methods). N is kept as the rows of a square root, each of which
goes back through an update as r does:

    u = v / S - K · r        r ← r + u h

In the diffuse phase the innovation is v - w · δ, and the derivative is that for a known δ, averaged over δ's posterior.
So each row has its own δ beside it. That of r is the posterior mean, and the root of the posterior covariance gives
further rows, whose squares are added as r's is.
"""

import math

from ..._compiled.jit import entry, inline, kernel
from ..._compiled.lanes import aligned
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector, given, transposed
from ...kernels import status
from ...kernels.algebra import add, dot, fill, multiply, padded, scale, triangularise
from ...kernels.families import GAUSSIAN
from ...kernels.filter import filter_rows
from ...kernels.least_squares import marginalise
from ...kernels.scratch import Scratch
from ...kernels.sensors import read, whiten
from ...kernels.transition import select

SPARE_ROWS = 6
"""How many rows the root of N gains between one triangularisation and the next."""


class ScorePass(Struct):
    """A forward pass that keeps its gains, and the backward pass that follows it."""

    scratch: Scratch
    length: int
    step: Integers
    """Which of the distinct transitions leads into each row. Number 0 is the identity."""
    F: Stack
    last_diffuse: int
    """The last row of the diffuse phase, or -1."""
    d: int

    # Twice the derivatives.
    by_Q: Stack
    by_R: Matrix
    by_start: Matrix

    rows: Matrix
    """First r, then a row for each row of the root of δ's covariance, then the root of N. δ starts at a whole lane."""
    added: int
    """How many of them come before the root of N."""
    count: int
    width: int
    u: Matrix
    """That of each row, for each element."""
    product: Matrix
    column: Vector

    def __init__(self, steps: int, n: int, m: int, is_correlated: bool) -> None:
        super().__init__(F=aligned(steps, n, n), by_Q=aligned(steps, n, n), by_R=aligned(m, m), by_start=aligned(n, n))
        most = 1 + 3 * n + SPARE_ROWS + (m if is_correlated else 1)
        self.rows, self.product = aligned(2, most, self.F.shape[-1] + n)
        self.u, self.column = aligned(most, m), aligned(most)


@entry
def forward(score: ScorePass) -> int:
    """Filter the series from its start, and note where the diffuse phase ends."""
    scratch = score.scratch
    belief, transition = scratch.belief, scratch.transition
    transition.filled = transition.slot = 0  # The transitions that it keeps have the last pass's Q.
    score.last_diffuse, score.d = -1, belief.d
    is_diffuse = belief.d > 0
    for t in range(score.length):
        outcome = select(transition, score.step[t], float(score.step[t]), True)
        if outcome == status.DONE:
            outcome = filter_rows(scratch, t + 1)
        if not status.is_done(outcome):
            return outcome
        if is_diffuse:
            score.last_diffuse, is_diffuse = t, belief.d == score.d
            if not is_diffuse and belief.age:  # It did not collapse: δ left the state before anything had seen it.
                score.d = 0
    if is_diffuse:
        marginalise(scratch.solution, belief, belief.n)
    return status.DONE


@kernel
def _enter_diffuse_phase(score: ScorePass) -> None:
    """Undo the collapse. What the later rows say of the state, they say of δ through its covariance with the state."""
    start, marginal, rows = score.scratch.solution.start, score.scratch.solution.marginal, score.rows
    n, d, rank, first = marginal.n, score.d, start.count, padded(marginal.n)
    effects, score.width = marginal.root[marginal.count - rank :], first + d
    for j in range(score.count):
        fill(rows[j][first:], start.mean, 0 if j else d, d)
        for k in range(rank):
            add(rows[j][first:], dot(effects[k], rows[j], n), start.root[k], d)
    for j in range(score.count - 1, 0, -1):
        fill(rows[j + rank], rows[j], score.width, score.width)
    for k in range(rank):
        fill(rows[1 + k], rows[0], 0, n)
        fill(rows[1 + k][first:], start.root[k], d, d)
    score.added, score.count = 1 + rank, score.count + rank


@inline
def _compress(score: ScorePass) -> None:
    n, added, width = score.scratch.sensors.n, score.added, score.width
    needed = n if width == n else n + score.d
    if score.count - added >= needed + SPARE_ROWS:
        triangularise(score.rows[added:], score.count - added, 0, width, width, score.column, 0.0)
        score.count = added + needed


@inline
def _undo_update(score: ScorePass, t: int, i: int) -> float:
    """Carry the rows back through the update by element i, and return u² - D."""
    sensors, rows, total = score.scratch.sensors, score.rows, 0.0
    n, h, gain, precision = sensors.n, sensors.design[i], sensors.gain[t, i], sensors.precision[t, i]
    for j in range(score.count):
        innovation = 0.0 if j else sensors.innovation[t, i]
        if score.width > n:
            innovation -= dot(rows[j][padded(n) :], sensors.trace[t, i], score.d)
        score.u[j, i] = u = precision * innovation - dot(rows[j], gain, n)
        add(rows[j], u, h, n)
        total += u * u if j < score.added else -u * u
    new = rows[score.count]
    fill(new, h, 0, score.width)
    scale(new, math.sqrt(precision), h, n)
    score.u[score.count, i] = math.sqrt(precision)
    score.count += 1
    return total - precision


@kernel
def _add_correlated(score: ScorePass) -> None:
    """Add u uᵀ - D as it is before the elements are decorrelated, and clear u."""
    whitening, m = score.scratch.sensors.whitening, score.scratch.sensors.m
    for j in range(score.count):
        u = score.u[j]
        for k in range(whitening.rank - 1, -1, -1):
            u[whitening.cholesky.order[k]] -= dot(u, whitening.mixing[k], m)
        for i in range(m):
            add(score.by_R[i], u[i] if j < score.added else -u[i], u, m)
        fill(u, u, 0, m)


@inline
def _undo_prediction(score: ScorePass, total: Matrix, F: Matrix) -> None:
    """Add r rᵀ - N to the total, and carry the rows back through F."""
    n, rows, product, root = score.scratch.sensors.n, score.rows, score.product, score.rows[score.added :]
    multiply(product, transposed(root), root, n, score.count - score.added, padded(n))
    for i in range(n):
        for j in range(score.added):
            add(product[i], -rows[j, i], rows[j], n)
        add(total[i], -1.0, product[i], n)
    multiply(product, rows, F, score.count, n, padded(n))
    for j in range(score.count):
        fill(rows[j], product[j], n, n)


@entry
def backward(score: ScorePass) -> bool:
    """Add the derivatives to the totals. Return False if they are spoilt, because an exact observation may fix a δ."""
    sensors = score.scratch.sensors
    score.added, score.count, score.width = 1, 1, sensors.n
    fill(score.rows[0], score.rows[0], 0, sensors.n)
    for t in range(score.length - 1, -1, -1):
        if t == score.last_diffuse and score.d:
            _enter_diffuse_phase(score)
        read(sensors, t)
        sensors.design, is_correlated = sensors.H, given(sensors.R)
        if is_correlated:
            whiten(sensors)
        for i in range(sensors.m - 1, -1, -1):
            if sensors.family[i] != GAUSSIAN:
                continue
            if sensors.precision[t, i] == math.inf:  # Otherwise it was known already, and changed nothing.
                if t <= score.last_diffuse:
                    return False
                continue
            derivative = _undo_update(score, t, i)
            if not is_correlated:
                score.by_R[i, i] += derivative
                _compress(score)
        if is_correlated:
            _add_correlated(score)
            _compress(score)
        _undo_prediction(score, score.by_Q[score.step[t]] if t else score.by_start, score.F[score.step[t]])
    return True
