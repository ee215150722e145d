"""A filter that keeps its gains, which is the forward half of the disturbance smoother (`disturbances.py`).

Given the gains, the means are linear in the data. So the `Means` are kept apart, and `respond` finds those that any
other data would have, at a small part of the filter's cost.
"""

import math

import numpy as np

from .._compiled.jit import entry, inline, kernel
from .._compiled.lanes import aligned
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Stack, Vector, given, transposed
from . import status
from .algebra import add, copy, dot, fill
from .belief import Belief
from .families import ABSENT, GAUSSIAN
from .filter import filter_rows
from .least_squares import marginalise
from .products import multiply
from .scratch import Scratch
from .sensors import STALE, read, whiten
from .transition import select


class Means(Struct):
    """All that depends on the values of the data. In the diffuse phase it is given δ = 0."""

    innovation: Matrix
    state: Matrix
    """After each row."""
    signal: Matrix
    """That of each site, after its own update."""
    delta: Vector
    """The posterior mean of δ."""

    def __init__(self, rows: int, m: int, n: int) -> None:
        super().__init__(state=np.empty((rows, n)), delta=np.zeros(n))
        self.innovation, self.signal = np.zeros((2, rows, m))


class Gains(Struct):
    """What a filter did at each row."""

    scratch: Scratch
    length: int
    step: Integers
    """Which of the transitions leads into each row."""
    F: Stack
    is_tabulated: bool
    """Whether the filter reads its transitions from tables, of which F is one. Otherwise it fills F in."""

    like: Integers
    """The row that has each row's gains: itself, or in the steady state an earlier one."""
    gain: Stack
    precision: Matrix
    """One over each innovation's variance, or zero for an element that was not used."""
    effect: Stack
    """In the diffuse phase, the w of each innovation v - w · δ."""
    H: Stack
    """Given only if the sensors are linearised."""
    cov: Stack
    diffuse: Stack
    """If these are given, the rest of the belief after each row."""
    signal_cov: Stack
    signal_effect: Stack
    signal_variance: Matrix
    """If these are given, each element's signal after each row: P h, δ's effect on it, and h P h."""
    means: Means

    d: int
    last_diffuse: int
    """The number of δ, and the last row that has them or else -1."""
    is_regular: bool
    """Whether the data determine every δ."""
    is_constrained: bool
    """Whether an exact observation may have fixed one, which the backward pass cannot undo."""
    work: Matrix

    def __init__(self, rows: int, m: int, n: int) -> None:
        super().__init__(like=np.empty(rows, np.int64), precision=np.empty((rows, m)), means=Means(rows, m, n))
        (self.gain, self.effect), self.work = np.empty((2, rows, m, n)), aligned(3, n)


@inline
def is_gaussian(gains: Gains, i: int) -> bool:
    """Say whether an element is Gaussian. In each row those are taken first, and then the sites."""
    return gains.scratch.sensors.values.family[0, i] == GAUSSIAN


@inline
def present(gains: Gains, t: int) -> None:
    """Give the sensors row t's H, and the `design` of its Gaussian elements."""
    sensors = gains.scratch.sensors
    sensors.design = sensors.H = gains.H[t] if given(gains.H) else sensors.values.H[t]
    if given(sensors.values.R):
        H = sensors.H
        read(sensors, t)
        sensors.H = H
        whiten(sensors)


@kernel
def _keep_signal_covariances(gains: Gains, belief: Belief, t: int) -> None:
    sensors, n, cov = gains.scratch.sensors, belief.n, gains.work[0]
    for i in range(sensors.m):
        h, variance, reach = sensors.H[i], 0.0, n
        while reach > 1 and h[reach - 1] == 0.0:
            reach -= 1
        fill(cov, cov, 0, n)
        for j in range(belief.count):
            along = dot(belief.root[j], h, reach)
            if along != 0.0:
                add(cov, along, belief.root[j], n)
                variance += along * along
        copy(gains.signal_cov[t, i], cov, n)
        gains.signal_variance[t, i] = variance
        for j in range(belief.d):
            gains.signal_effect[t, i, j] = dot(belief.diffuse[j], h, reach)


@inline
def _keep_gains(gains: Gains, belief: Belief, t: int) -> None:
    sensors, transition, n = gains.scratch.sensors, gains.scratch.transition, belief.n
    for i in range(sensors.m):
        family = sensors.family[i] if is_gaussian(gains, i) else sensors.sites.family[t * sensors.m + i]
        precision = 0.0 if family == ABSENT else sensors.precision[i]
        if precision == math.inf:  # After the diffuse phase it was known already, and changed nothing.
            precision, gains.is_constrained = 0.0, gains.is_constrained or gains.last_diffuse == t
        gains.precision[t, i] = precision
        copy(gains.gain[t, i], sensors.gain[i], n)
        copy(gains.effect[t, i], sensors.trace[i], belief.d)
        if given(gains.H):
            copy(gains.H[t, i], sensors.H[i], n)
    is_known = gains.is_tabulated or t == 0 or (t > 1 and gains.step[t] == gains.step[t - 1])
    for i in range(0 if is_known else n):
        for j in range(n):
            gains.F[gains.step[t], i, j] = transition.slots[transition.slot, j, i]
    if given(gains.cov):
        multiply(gains.cov[t], transposed(belief.root), belief.root, n, belief.count, n)
        for j in range(belief.d):
            copy(gains.diffuse[t, j], belief.diffuse[j], n)
    if given(gains.signal_cov):
        _keep_signal_covariances(gains, belief, t)


@kernel
def _keep_signals(gains: Gains, t: int) -> None:
    """Find each site's signal, by taking the row's updates back off its mean."""
    sensors, means, mean = gains.scratch.sensors, gains.means, gains.work[0]
    fill(mean, means.state[t], sensors.n, sensors.n)
    for i in range(sensors.m - 1, -1, -1):
        if gains.precision[t, i] != 0.0 and not is_gaussian(gains, i):
            means.signal[t, i] = dot(sensors.H[i], mean, sensors.n) + sensors.offset[i]
            add(mean, -means.innovation[t, i], gains.gain[t, i], sensors.n)


@entry
def filter_keeping_gains(gains: Gains) -> int:
    """Filter a series from its start. Any sites must be fixed."""
    scratch, means = gains.scratch, gains.means
    transition, sensors, solution, n = scratch.transition, scratch.sensors, scratch.solution, scratch.belief.n
    gains.d, gains.last_diffuse, gains.is_regular, gains.is_constrained = scratch.belief.d, -1, True, False
    transition.filled = transition.slot = 0  # What it has kept may be from other tables.
    if given(sensors.whitening):
        sensors.whitening.pattern[0] = STALE
    is_diffuse = gains.d > 0
    for t in range(gains.length):
        belief, was_steady, outcome = scratch.belief, scratch.steady != 0, status.DONE
        if gains.is_tabulated and (t == 0 or gains.step[t] != gains.step[t - 1]):
            outcome = select(transition, gains.step[t], float(gains.step[t]), True)
        if is_diffuse:
            gains.last_diffuse, solution.has_replaced = t, False
        if outcome == status.DONE:
            outcome = filter_rows(scratch, t + 1)
        if not status.is_done(outcome):
            return outcome
        if is_diffuse and solution.has_replaced:
            belief, is_diffuse = solution.replaced, False
        elif is_diffuse and belief.d == 0:  # δ left the state before anything had seen it.
            gains.d, gains.is_regular, is_diffuse = 0, False, False
        gains.like[t] = gains.like[t - 1] if was_steady and scratch.steady else t
        if gains.like[t] == t:
            _keep_gains(gains, belief, t)
        copy(means.state[t], belief.mean, n)
        for i in range(sensors.m):
            means.innovation[t, i] = sensors.innovation[i]
        if given(sensors.sites):
            _keep_signals(gains, t)
    if is_diffuse:
        marginalise(solution, scratch.belief, n)
    if gains.d:
        copy(means.delta, solution.start.mean, gains.d)
        gains.is_regular = solution.rank == gains.d
    return status.DONE


@inline
def start_effects(gains: Gains) -> Matrix:
    """Return how each row of the root of δ's covariance moves the state, where the diffuse phase ends."""
    solution = gains.scratch.solution
    return solution.marginal.root[solution.marginal.count - solution.rank :]


@kernel
def _solve_for_delta(gains: Gains, means: Means, mean: Vector, pull: Vector) -> None:
    """End the diffuse phase. δ's mean is its covariance times the `pull` of the innovations."""
    start, effects, delta = gains.scratch.solution.start, start_effects(gains), gains.work[1]
    fill(delta, pull, 0, gains.d)
    for k in range(start.count):
        along = dot(start.root[k], pull, gains.d)
        add(delta, along, start.root[k], gains.d)
        add(mean, along, effects[k], gains.scratch.belief.n)
    copy(means.delta, delta, gains.d)


@entry
def respond(gains: Gains, values: Matrix, means: Means) -> None:
    """Filter the means alone: from a start of zero, with no drift, and with those values for the sites alone."""
    sensors, mean, moved, pull = gains.scratch.sensors, gains.work[0], gains.work[1], gains.work[2]
    n = sensors.n
    fill(mean, mean, 0, n)
    fill(pull, pull, 0, n)
    for t in range(gains.length):
        for i in range(n if t else 0):
            moved[i] = dot(gains.F[gains.step[t], i], mean, n)
        fill(mean, moved, n if t else 0, n)
        present(gains, t)
        for takes_gaussian in (True, False):
            for i in range(sensors.m):
                if gains.precision[t, i] == 0.0 or is_gaussian(gains, i) != takes_gaussian:
                    continue
                h = sensors.design[i] if takes_gaussian else sensors.H[i]
                means.innovation[t, i] = innovation = (0.0 if takes_gaussian else values[t, i]) - dot(h, mean, n)
                add(mean, innovation, gains.gain[t, i], n)
                means.signal[t, i] = dot(h, mean, n)
                if t <= gains.last_diffuse:
                    add(pull, gains.precision[t, i] * innovation, gains.effect[t, i], gains.d)
        copy(means.state[t], mean, n)
        if t == gains.last_diffuse and gains.d:
            _solve_for_delta(gains, means, mean, pull)
