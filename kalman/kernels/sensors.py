"""The update by a row of Gaussian observations, one element at a time (sequential processing).

Correlated noises are first made independent, by a triangular change of variables. A missing element is skipped.
"""

import math

import numpy as np

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.lanes import aligned
from .._compiled.structs import Struct
from .._compiled.views import IntegerMatrix, Integers, Matrix, Stack, Vector, for_all_time, given
from . import status
from .algebra import LOG_TWO_PI, UNDERFLOW, add, dot, fill
from .angles import into_chart
from .belief import Belief
from .cholesky import Cholesky, factor
from .diffuse import constrain, update_diffuse
from .exact import exact_add
from .families import ABSENT, GAUSSIAN
from .functions import Linearisation
from .least_squares import LeastSquares, marginal_of, pack_marginal
from .packing import unpack
from .sites import Sites
from .update import update_mean, update_root

CONSISTENT = 1e-8
"""An exact observation agrees with what is known exactly if they differ by less than this share of their terms."""
STALE = ABSENT - 1
"""No element has this family, so a `Whitening` with it in its pattern is worked out again."""


class SensorValues(Struct):
    """The m elements that are observed, as tables over time. Their signal is H x + offset. It never changes."""

    H: Stack
    offset: Matrix
    variance: Matrix
    R: Stack
    """Given in place of `variance` if the noise is correlated."""
    size: Matrix
    shape: Matrix
    family: IntegerMatrix
    angles: Integers
    varying: bool
    """Whether H or the noise differ from row to row."""
    rows: int
    """How many rows there are values for, or zero if none varies."""


class Whitening(Struct):
    """The change of variables that makes the noises of the elements in `pattern` independent."""

    pattern: Integers
    mixing: Matrix
    """The multiple of each pivot that is taken from the other elements."""
    rank: int
    design: Matrix
    noise: Vector
    masked: Matrix
    cholesky: Cholesky

    def __init__(self, m: int, n: int) -> None:
        super().__init__(pattern=np.full(m, ABSENT), design=aligned(m, n), noise=np.zeros(m), cholesky=Cholesky(m))
        self.mixing, self.masked = aligned(2, m, m)


class Sensors(Struct):
    """Some sensors at the present row."""

    m: int
    n: int
    values: SensorValues
    y: Matrix
    any_gaussian: bool
    # Each of these is given only if the sensors need it.
    whitening: Whitening
    linearisation: Linearisation
    gate: "Gates"  # type: ignore[name-defined]  # noqa: F821
    sites: Sites
    stream: "Readings"  # type: ignore[name-defined]  # noqa: F821
    signal: Belief
    """Room for the belief about the signal."""

    # A nonlinear sensor puts its linearisation here.
    family: Integers
    H: Matrix
    offset: Vector
    R: Matrix

    # The same, as independent observations of design · x.
    design: Matrix
    value: Vector
    noise: Vector

    # What the last update found.
    gain: Matrix
    precision: Vector
    constant: Vector
    """The log-density of an innovation of zero."""
    innovation: Vector
    trace: Matrix
    """See `update_diffuse`."""

    def __init__(self, m: int, n: int, columns: int, diffuse: bool) -> None:
        super().__init__(m=m, n=n, value=aligned(m), family=np.zeros(m, np.int64))
        self.signal = Belief(1, m, True, columns + 2 * n)  # A belief's rows, those of δ, and a linearisation's error.
        self.gain, self.trace = aligned(m, columns), np.zeros((m, 3 * n)) if diffuse else None
        self.precision, self.constant, self.innovation = np.zeros((3, m))


@inline
def noise_variance(values: SensorValues, t: int, i: int) -> float:
    """Return that of element i in row t."""
    return values.R[t, i, i] if given(values.R) else values.variance[t, i]


@inline
def add_noise(cov: Matrix, sensors: Sensors, t: int) -> None:
    """Add row t's R to a covariance."""
    values = sensors.values
    for i in range(sensors.m):
        if given(values.R):
            for k in range(sensors.m):
                cov[i, k] += values.R[t, i, k]
        else:
            cov[i, i] += values.variance[t, i]


@inline
def read(sensors: Sensors, t: int) -> bool:
    """Make row t the present one, and say whether it has the same elements as the last."""
    values, same, y, present = sensors.values, True, sensors.y[t], sensors.family
    family = values.family[t]
    for i in range(sensors.m):
        kind = ABSENT if math.isnan(y[i]) else family[i]
        same &= kind == present[i]
        present[i] = kind
    sensors.H, sensors.offset, sensors.R = values.H[t], values.offset[t], values.R[t]
    return same


@kernel
def _decorrelate(sensors: Sensors, whitening: Whitening) -> int:
    m, n, family, mixing, design = sensors.m, sensors.n, sensors.family, whitening.mixing, whitening.design
    for i in range(m):
        for j in range(m):
            whitening.masked[i, j] = sensors.R[i, j] if family[i] == family[j] == GAUSSIAN else 0.0
        fill(design[i], sensors.H[i], n, n)
        whitening.noise[i], whitening.pattern[i] = 0.0, ABSENT
    whitening.rank = factor(whitening.cholesky, mixing, whitening.masked, 0.0)
    if whitening.rank < 0:
        return status.BAD_NOISE
    for k in range(whitening.rank):
        pivot = whitening.cholesky.order[k]
        std, mixing[k, pivot] = mixing[k, pivot], 0.0
        whitening.noise[pivot] = std * std
        for i in range(m):
            mixing[k, i] /= std
            if whitening.rank < m:
                exact_add(design[i], -mixing[k, i], design[pivot], n)
            else:
                add(design[i], -mixing[k, i], design[pivot], n)
    for i in range(m):
        whitening.pattern[i] = family[i]
    return status.DONE


@quick_entry
def whiten(sensors: Sensors) -> int:
    """Turn the present row's correlated elements into independent ones."""
    whitening, present = sensors.whitening, False
    stale = sensors.values.varying != 0 or given(sensors.linearisation)
    for i in range(sensors.m):
        stale |= whitening.pattern[i] != sensors.family[i]
        present |= sensors.family[i] == GAUSSIAN
    sensors.design, sensors.noise = whitening.design, whitening.noise
    if not present:
        return status.DONE
    if stale and _decorrelate(sensors, whitening) != status.DONE:
        return status.BAD_NOISE
    for k in range(whitening.rank):
        add(sensors.value, -sensors.value[whitening.cholesky.order[k]], whitening.mixing[k], sensors.m)
    return status.DONE


@quick_entry
def _unwrap(sensors: Sensors, marginal: Belief) -> None:
    """Put each observed angle or rotation in the chart about its prediction."""
    predicted = sensors.signal.mean
    for i in range(sensors.m):
        predicted[i] = dot(sensors.H[i], marginal.mean, sensors.n)
    into_chart(for_all_time(sensors.value), 1, predicted, sensors.values.angles, sensors.m)


@quick_entry
def _update_without_variance(sensors: Sensors, belief: Belief, t: int, i: int, innovation: float) -> int:
    """Take in an element whose innovation has no variance: it either fixes a δ, or must be zero."""
    if belief.d and math.isfinite(innovation) and constrain(belief, sensors.design[i], innovation):
        return status.DONE
    terms = 0.0
    for k in range(sensors.m):
        if sensors.family[k] == GAUSSIAN and (k == i or given(sensors.R)):
            terms += abs(sensors.y[t, k]) + abs(sensors.offset[k])
    for k in range(sensors.n):
        terms += abs(sensors.design[i, k] * belief.mean[k])
    if not math.isfinite(innovation):
        return status.NOT_FINITE
    return status.CONTRADICTION if abs(innovation) > CONSISTENT * terms else status.DONE


@inline
def separate(sensors: Sensors, t: int) -> tuple[int, Matrix, Vector]:
    """Set `design` and `noise` to the present row's independent elements, mix `value` to match, and return both."""
    if given(sensors.R):
        return whiten(sensors), sensors.design, sensors.noise
    sensors.design, sensors.noise = design, noise = sensors.H, sensors.values.variance[t]
    return status.DONE, design, noise


@inline
def update_gaussian(
    belief: Belief, sensors: Sensors, solution: LeastSquares, t: int, mean_only: bool, is_triangle: bool
) -> int:
    """Update a belief by the Gaussian elements of the present row. In the steady state, reuse the gains.

    If the root `is_triangle`, as a prediction leaves it, half of it need not be read.
    """
    family, value, y, offset = sensors.family, sensors.value, sensors.y[t], sensors.offset
    for i in range(sensors.m):
        value[i] = y[i] - offset[i]
    if given(sensors.values.angles):
        _unwrap(sensors, marginal_of(solution, belief))
    outcome, design, noises = separate(sensors, t)
    if outcome != status.DONE:
        return outcome
    for i in range(sensors.m):
        if family[i] != GAUSSIAN:
            continue
        h, gain, noise = design[i], sensors.gain[i], noises[i]
        if not mean_only:
            if not 0.0 <= noise < math.inf:
                return status.BAD_NOISE
            variance = update_root(belief, h, noise, gain, is_triangle)
            is_triangle &= noise >= UNDERFLOW
            sensors.precision[i] = 1.0 / variance
            sensors.constant[i] = -0.5 * (LOG_TWO_PI + math.log(variance)) if variance != 0.0 else 0.0
        precision = sensors.precision[i]
        sensors.innovation[i] = innovation = value[i] - dot(h, belief.mean, sensors.n)
        if precision == math.inf:
            outcome = _update_without_variance(sensors, belief, t, i, innovation)
            if outcome != status.DONE:
                return outcome
            continue
        update_mean(belief, gain, innovation)
        if belief.d:
            nis = update_diffuse(belief, h, gain, innovation, precision, sensors.trace[i])
        else:
            nis = innovation * precision * innovation
        belief.nis += nis
        belief.loglik += sensors.constant[i] - 0.5 * nis
    return status.DONE if math.isfinite(belief.loglik) else status.NOT_FINITE


@quick_entry
def update_packed(packed: Vector, belief: Belief, sensors: Sensors, solution: LeastSquares) -> int:
    """Update a packed Gaussian, in place, by the only row."""
    unpack(belief, packed)
    read(sensors, 0)
    outcome = update_gaussian(belief, sensors, solution, 0, False, False)
    pack_marginal(packed, belief, solution)
    return outcome
