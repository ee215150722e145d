"""Gaussian observations: read a row, decorrelate it, and update by one element at a time."""

import math

import numpy as np

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.lanes import aligned
from .._compiled.structs import Struct
from .._compiled.views import IntegerMatrix, Integers, Matrix, Stack, Vector, given
from . import status
from .algebra import add, dot, fill
from .belief import Belief, mean_of
from .cholesky import Cholesky, factor
from .exact import exact_add, exact_dot
from .tracks import wrap
from .update import condition, shift

ABSENT, GAUSSIAN = -1, 0


class Sensors(Struct):
    """The m elements that are observed: y = H x + offset + noise."""

    m: int
    n: int
    y: Matrix
    H: Stack
    offset: Matrix
    variance: Matrix
    R: Stack
    """Given in place of `variance` if the noise is correlated."""
    varying: bool
    """Whether H or the noise differ from row to row."""
    family: IntegerMatrix
    """`GAUSSIAN`, or another of `families`."""
    any_gaussian: bool
    angles: Integers
    last_y: Vector
    """In a stream, the last row that was accepted."""

    # The present row. A nonlinear sensor puts its linearisation here.
    kind: Integers
    """The family of each element, or `ABSENT`."""
    slope: Matrix
    base: Vector
    covariance: Matrix

    # The same, as independent observations of design · x. They were worked out for the elements in `pattern`.
    design: Matrix
    value: Vector
    noise: Vector
    pattern: Integers
    whitened: Matrix
    residual: Vector
    mixing: Matrix
    rank: int
    masked: Matrix
    cholesky: Cholesky

    # What the covariance half of the last update found. With a stride in time, that of every update.
    gain: Stack
    precision: Matrix
    constant: Matrix
    innovation: Matrix

    def __init__(self, m: int, n: int) -> None:
        super().__init__(m=m, n=n, value=aligned(m), kind=np.zeros(m, np.int64), family=np.zeros((1, m), np.int64))
        self.any_gaussian = True
        self.keep_gains(1)

    def keep_gains(self, rows: int) -> None:
        """Make room for the gains of that many rows. With one, each row overwrites the last."""
        self.gain = aligned(rows, self.m, 3 * self.n)
        self.precision, self.constant, self.innovation = np.zeros((3, rows, self.m))

    def correlate(self, R: Stack) -> None:
        """Set the noise to full matrices, or with None go back to `variance`."""
        m = self.m
        if R is not None and self.cholesky is None:
            self.cholesky, self.whitened, self.residual = Cholesky(m), aligned(m, self.n), np.zeros(m)
            self.mixing, self.masked = aligned(2, m, m)
            self.pattern = np.empty(m, np.int64)
        if R is not None:
            self.pattern.fill(ABSENT)
        self.R = R


@inline
def read(sensors: Sensors, t: int) -> bool:
    """Make row t the present one, and say whether it has the same elements as the last."""
    same, y, family, kinds = True, sensors.y[t], sensors.family[t], sensors.kind
    for i in range(sensors.m):
        kind = ABSENT if math.isnan(y[i]) else family[i]
        same &= kind == kinds[i]
        kinds[i] = kind
    sensors.slope, sensors.base, sensors.covariance = sensors.H[t], sensors.offset[t], sensors.R[t]
    return same


@kernel
def _decorrelate(sensors: Sensors) -> int:
    """Find the multiple of each element to take from those after it, so that their noises are independent."""
    m, n, kind, mixing, order = sensors.m, sensors.n, sensors.kind, sensors.mixing, sensors.cholesky.order
    for i in range(m):
        for j in range(m):
            sensors.masked[i, j] = sensors.covariance[i, j] if kind[i] == kind[j] == GAUSSIAN else 0.0
        fill(sensors.whitened[i], sensors.slope[i], n, n)
        sensors.residual[i], sensors.pattern[i] = 0.0, ABSENT
    sensors.rank = factor(sensors.cholesky, mixing, sensors.masked, 0.0)
    if sensors.rank < 0:
        return status.BAD_NOISE
    for k in range(sensors.rank):
        pivot = order[k]
        std, mixing[k, pivot] = mixing[k, pivot], 0.0
        sensors.residual[pivot] = std * std
        for i in range(m):
            mixing[k, i] /= std
            if sensors.rank < m:
                exact_add(sensors.whitened[i], -mixing[k, i], sensors.whitened[pivot], n)
            else:
                add(sensors.whitened[i], -mixing[k, i], sensors.whitened[pivot], n)
    for i in range(m):
        sensors.pattern[i] = kind[i]
    return status.DONE


@kernel
def whiten(sensors: Sensors) -> int:
    """Turn the present row's correlated elements into independent ones."""
    stale, present = sensors.varying != 0, False
    for i in range(sensors.m):
        stale |= sensors.pattern[i] != sensors.kind[i]
        present |= sensors.kind[i] == GAUSSIAN
    if not present:
        return status.DONE
    if stale and _decorrelate(sensors) != status.DONE:
        return status.BAD_NOISE
    for k in range(sensors.rank):
        add(sensors.value, -sensors.value[sensors.cholesky.order[k]], sensors.mixing[k], sensors.m)
    sensors.design, sensors.noise = sensors.whitened, sensors.residual
    return status.DONE


@kernel
def _unwrap(sensors: Sensors, belief: Belief) -> None:
    """Move each observed angle by whole turns, to lie beside its prediction."""
    for i in range(sensors.m):
        if sensors.angles[i] and sensors.kind[i] == GAUSSIAN:
            predicted = mean_of(belief, sensors.slope[i])
            sensors.value[i] = predicted + wrap(sensors.value[i] - predicted)


@kernel
def _contradicts(sensors: Sensors, belief: Belief, t: int, i: int, innovation: float) -> bool:
    """Say whether an innovation that has no variance is more than rounding error."""
    terms = 0.0
    for k in range(sensors.m):
        if sensors.kind[k] == GAUSSIAN and (k == i or given(sensors.covariance)):
            terms += abs(sensors.y[t, k]) + abs(sensors.base[k])
    for k in range(sensors.n):
        terms += abs(sensors.design[i, k] * belief.mean[k])
    return abs(innovation) > 1e-8 * terms


@inline
def assimilate(belief: Belief, sensors: Sensors, t: int, mean_only: bool) -> int:
    """Update a belief by the Gaussian elements of the present row. With `mean_only`, reuse the gains."""
    kind, value, y, base = sensors.kind, sensors.value, sensors.y[t], sensors.base
    for i in range(sensors.m):
        value[i] = y[i] - base[i]
    if given(sensors.angles):
        _unwrap(sensors, belief)
    if given(sensors.covariance):
        if whiten(sensors) != status.DONE:
            return status.BAD_NOISE
    else:
        sensors.design, sensors.noise = sensors.slope, sensors.variance[t]
    for i in range(sensors.m):
        if kind[i] != GAUSSIAN:
            continue
        h, gain, noise = sensors.design[i], sensors.gain[t, i], sensors.noise[i]
        if not mean_only:
            if not 0.0 <= noise < math.inf:
                return status.BAD_NOISE
            variance, sensors.constant[t, i] = condition(belief, h, noise, gain)
            sensors.precision[t, i] = 1.0 / (variance + noise)
        sensors.innovation[t, i] = innovation = shift(belief, gain, value[i] - dot(h, belief.mean, sensors.n))
        if sensors.precision[t, i] == math.inf:
            if _contradicts(sensors, belief, t, i, innovation):
                return status.CONTRADICTION
            misfit = 0.0 * innovation
        else:
            misfit = innovation * sensors.precision[t, i] * innovation
        belief.misfit += misfit
        belief.loglik += sensors.constant[t, i] - 0.5 * misfit
    return status.DONE if math.isfinite(belief.loglik) else status.NOT_FINITE


@quick_entry
def update_once(belief: Belief, sensors: Sensors) -> int:
    """Update a belief by the only row."""
    read(sensors, 0)
    return assimilate(belief, sensors, 0, False)


@kernel
def project(signal: Belief, belief: Belief, sensors: Sensors) -> None:
    """Set `signal` to the belief about the present row's H x + offset."""
    n = sensors.n
    signal.count, signal.diffuse = belief.count, belief.diffuse
    for i in range(sensors.m):
        h = sensors.slope[i]
        signal.mean[i] = mean_of(belief, h) + sensors.base[i]
        for j in range(belief.count):
            signal.rows[j, i] = dot(h, belief.rows[j], n)
        for j in range(belief.diffuse):
            signal.flat[j, i] = exact_dot(h, belief.flat[j], n)
