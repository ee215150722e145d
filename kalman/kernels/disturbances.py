"""The disturbance smoother (Koopman 1993), whose one backward pass gives the gradient of the log-likelihood too.

Let r be the derivative of the log-likelihood in the predicted state, and N its covariance. Let u and D be the same for
an observation, and x the smoothed state. Then the derivatives are

    in a drift: r      in Q: (r rᵀ - N) / 2      in F: r xᵀ - N F P
    in an offset: u    in R: (u uᵀ - D) / 2      in h: u x - Cov(u, x)

The smoothed noises are Q r and R u, and the auxiliary residuals r / √N and u / √D. N is kept as a square root, each
of whose columns goes back through an update and a prediction just as r does:

    u = v / S - K · r        r ← r + u h        r ← Fᵀ r

So r and those columns are *terms*, side by side, and each derivative is one weighted sum of products over them. Only
the first term sees the data. Each update adds one, h / √S, and a QR factorisation keeps their number down.

In the diffuse phase the innovation is v - w · δ, and the derivatives are those for a known δ, averaged over its
posterior. So each term has its own δ. That of the first is the posterior mean, and its root adds further terms.
"""

import math

import numpy as np

from .._compiled.jit import entry, inline, kernel
from .._compiled.lanes import LANES, aligned, load_until, store_until
from .._compiled.structs import Struct
from .._compiled.views import IntegerMatrix, Matrix, Stack, Vector, as_matrix, given, transposed
from .algebra import add, copy, dot, fill, padded, scale
from .gains import Gains, Means, is_gaussian, present, start_effects
from .products import multiply
from .qr import triangularise

SPARE_TERMS = 4
"""The fewest terms that are added between one QR factorisation and the next. With many states it is half as many as
those, which spreads its n³ over enough rows to cost each n²."""
STEADY = 1e-13
"""N has reached its steady state when a row changes no variance in it by more than this share."""
MOST_CANCELLATION = 1e9
"""x is found as a + P r, which under a vague prior loses as many digits as P N has. This leaves it seven."""
MOST_SIGNAL_CANCELLATION = 1e5
"""A signal's variance is the filter's less what the later rows tell. This leaves it ten digits."""


@inline
def _spare(n: int) -> int:
    return max(SPARE_TERMS, n // 2)


class Derivatives(Struct):
    """The sums that a backward pass adds to, each only if it is given. They have the shapes of the model's tables."""

    F: Stack
    Q: Stack
    F_entries: IntegerMatrix
    Q_entries: IntegerMatrix
    F_count: int
    Q_count: int
    """The row and the column of each entry that is wanted. Those of Q are in its lower triangle."""
    start: Matrix
    H: Stack
    offset: Matrix
    variance: Matrix
    R: Stack

    # These are not sums, but what the first term is at each row.
    r: Matrix
    u: Matrix
    x: Matrix
    """Written only if a derivative in F or H needs it."""
    signal: Matrix
    signal_variance: Matrix
    """The posterior of each site's signal, or of every element's if the gains have `signal_cov`."""


class Terms(Struct):
    """A backward pass. Its matrices have a column for each term."""

    gains: Gains
    means: Means
    totals: Derivatives
    n: int
    depth: int
    """The number of δ at the present row."""
    count: int
    limit: int
    """The count at which they are next factorised."""
    weights: Vector
    """What each term counts for, which for the root of N is negative."""
    repeats: float
    """How many rows of the steady state the present one stands for."""

    columns: Matrix
    """n rows for r, then those for δ, and then n for x if that is needed."""
    has_x: bool
    later: Matrix
    """The weighted r of the row after."""
    later_count: int
    u: Matrix
    variances: Vector
    """The diagonal of N at the row after."""
    is_accurate: bool

    unit: Matrix
    product: Matrix
    stacked: Matrix
    work: Matrix

    def __init__(self, n: int, d: int, m: int, is_correlated: bool) -> None:
        # Terms of each sign are factorised apart, and those of correlated elements not until the row is done.
        most = padded(1 + 2 * (n + d) + _spare(n)) + d + (m if is_correlated else 1)
        super().__init__(n=n, columns=aligned(2 * n + d, most), u=aligned(m, most), variances=np.zeros(n))
        (self.later, self.product), self.stacked = aligned(2, n, most), aligned(most, 2 * n + d)
        self.weights, self.unit, self.work = aligned(most), aligned(most, most), aligned(4, most)
        self.unit[range(most), range(most)] = 1.0


@inline
def _weigh(terms: Terms, target: Vector, source: Vector) -> None:
    for c in range(0, terms.count, LANES):
        store_until(
            target, c, terms.count, load_until(source, c, terms.count) * load_until(terms.weights, c, terms.count)
        )


@inline
def _combine(terms: Terms, target: Vector, factors: Vector, rows: Matrix, height: int) -> None:
    multiply(as_matrix(target, 0), as_matrix(factors, 0), rows, 1, height, padded(terms.count))


@kernel
def _compress(terms: Terms) -> None:
    """Replace the terms of each sign, the first aside, by as few as give the same sums."""
    columns, stacked, needed, kept = terms.columns, terms.stacked, terms.n + terms.depth, 0
    height, signs = needed + terms.n * terms.has_x, terms.work[0]
    for sign in (1.0, -1.0):
        found = 0
        for j in range(1, terms.count):
            if sign * terms.weights[j] > 0.0:
                fill(stacked[kept + found], signs, 0, height)
                for i in range(height):
                    stacked[kept + found, i] = columns[i, j]
                signs[kept + found], found = sign, found + 1
        if found > needed:
            triangularise(stacked[kept:], found, 0, needed, height, terms.work[1], 0.0)
        kept += min(found, needed)
    for i in range(needed + terms.n):
        fill(columns[i], columns[i], 1, terms.count)
        for j in range(kept if i < height else 0):
            columns[i, 1 + j] = stacked[j, i]
    fill(terms.weights, terms.weights, 1, terms.count)
    for j in range(kept):
        terms.weights[1 + j] = signs[j] * terms.repeats
    terms.count, terms.limit = 1 + kept, padded(1 + kept + _spare(terms.n))


@kernel
def _enter_diffuse_phase(terms: Terms, with_variances: bool) -> None:
    """Undo the collapse. What the later rows say of the state, they say of δ through its covariance with the state."""
    start, n, d, count = terms.gains.scratch.solution.start, terms.n, terms.gains.d, terms.count
    deltas, terms.depth = terms.columns[n:], d
    multiply(terms.product, start_effects(terms.gains), terms.columns, start.count, n, padded(count))
    multiply(deltas, transposed(start.root), terms.product, d, start.count, padded(count))
    for i in range(d):
        deltas[i, 0] += terms.means.delta[i]
    for k in range(start.count if with_variances else 0):
        for i in range(d):
            deltas[i, count + k] = start.root[k, i]
        terms.weights[count + k], terms.count = 1.0, count + k + 1


@kernel
def _smooth_state(terms: Terms, t: int) -> None:
    """Find x = a + P r + δ @ diffuse after row t, and with it the derivative in the next row's F."""
    gains, totals, n, count = terms.gains, terms.totals, terms.n, terms.count
    x, cov = terms.columns[n + terms.depth :], gains.cov[gains.like[t]]
    multiply(x, cov, terms.columns, n, n, count)
    for i in range(n):
        add(x[i], terms.means.state[t, i], terms.unit[0], count)
        for j in range(terms.depth):
            add(x[i], gains.diffuse[t, j, i], terms.columns[n + j], count)
        if given(totals.x):
            totals.x[t, i] = x[i, 0]
        if count > 1 and cov[i, i] * dot(terms.columns[i][1:], terms.columns[i][1:], count - 1) > MOST_CANCELLATION:
            terms.is_accurate = False
    for k in range(totals.F_count if t + 1 < gains.length else 0):
        i, j = totals.F_entries[k, 0], totals.F_entries[k, 1]
        totals.F[gains.step[t + 1], i, j] += dot(terms.later[i], x[j], min(count, terms.later_count))


@kernel
def _smooth_signal(terms: Terms, t: int, i: int, taken: Vector, effects: Vector) -> None:
    """Write the posterior of a site's signal. `taken` is K · r, and `effects` w · δ."""
    sensors, totals, count, signals = terms.gains.scratch.sensors, terms.totals, terms.count, terms.work[2]
    weight, share = sensors.sites.applied[t * sensors.m + i], dot(sensors.H[i], terms.gains.gain[t, i], terms.n)
    scale(signals, 1.0 / weight, taken, count)
    if terms.depth:
        add(signals, 1.0 - share, effects, count)
    totals.signal[t, i] = terms.means.signal[t, i] + signals[0]
    if given(totals.signal_variance):
        _weigh(terms, terms.work[3], signals)
        totals.signal_variance[t, i] = share / weight + dot(terms.work[3][1:], signals[1:], count - 1)


@kernel
def _smooth_row_signals(terms: Terms, t: int) -> None:
    """Write the posterior of each signal, h · x, which is h · (a + P r + δ @ diffuse) with no need of the rest of x."""
    gains, sensors, totals, n = terms.gains, terms.gains.scratch.sensors, terms.totals, terms.n
    signals, effects = terms.work[0], terms.work[1]
    for i in range(sensors.m):
        _combine(terms, signals, gains.signal_cov[t, i], terms.columns, n)
        if terms.depth:
            _combine(terms, effects, gains.signal_effect[t, i], terms.columns[n:], terms.depth)
            add(signals, 1.0, effects, terms.count)
        filtered = dot(sensors.values.H[t, i], terms.means.state[t], n) + sensors.values.offset[t, i]
        totals.signal[t, i], variance, size = filtered + signals[0], gains.signal_variance[t, i], 0.0
        for j in range(1, terms.count):
            variance, size = variance + terms.weights[j] * signals[j] ** 2, size + signals[j] ** 2
        totals.signal_variance[t, i] = variance
        terms.is_accurate &= size <= MOST_SIGNAL_CANCELLATION * variance


@inline
def _undo_update(terms: Terms, t: int, i: int, h: Vector, with_variances: bool) -> None:
    """Carry the terms back through the update by element i, and leave their u."""
    gains, columns, u, n, new = terms.gains, terms.columns, terms.u[i], terms.n, terms.count
    gain, precision = gains.gain[gains.like[t], i], gains.precision[gains.like[t], i]
    terms.count = count = new + with_variances
    taken, effects = terms.work[0], terms.work[1]
    _combine(terms, taken, gain, columns, n)
    scale(u, -1.0, taken, count)
    add(u, precision * terms.means.innovation[t, i], terms.unit[0], count)
    if terms.depth:
        _combine(terms, effects, gains.effect[t, i], columns[n:], terms.depth)
        add(u, -precision, effects, count)
    if given(terms.totals.signal) and not is_gaussian(gains, i):
        _smooth_signal(terms, t, i, taken, effects)
    if with_variances:  # An outlier under heavy tails has a negative precision, and so a positive term.
        size = math.sqrt(abs(precision))
        add(u, size, terms.unit[new], count)
        add(terms.weights, -math.copysign(terms.repeats, precision), terms.unit[new], count)
        for k in range(n if given(terms.totals.H) else 0):
            add(columns[n + terms.depth + k], gain[k] * size / precision, terms.unit[new], count)
    for k in range(n):
        if h[k] != 0.0:
            add(columns[k], h[k], u, count)


@inline
def _credit_element(terms: Terms, t: int, i: int, sees_constants: bool) -> None:
    """Add to the derivatives in one element's offset, noise and row of H."""
    totals, u, weighted, count = terms.totals, terms.u, terms.work[0], terms.count
    _weigh(terms, weighted, u[i])
    if given(totals.u):
        totals.u[t, i] = u[i, 0]
    if given(totals.offset) and sees_constants:
        totals.offset[t, i] += u[i, 0]
    if given(totals.variance):
        totals.variance[t, i] += 0.5 * dot(weighted, u[i], count)
    for k in range(terms.gains.scratch.sensors.m if given(totals.R) else 0):
        totals.R[t, i, k] += 0.5 * dot(weighted, u[k], count)
    for k in range(terms.n if given(totals.H) else 0):
        totals.H[t, i, k] += dot(weighted, terms.columns[terms.n + terms.depth + k], count)


@kernel
def _undo_whitening(terms: Terms, t: int, sees_constants: bool) -> None:
    """Turn the u of decorrelated elements into those of the elements themselves, and credit them."""
    gains, sensors = terms.gains, terms.gains.scratch.sensors
    for k in range(sensors.whitening.rank - 1, -1, -1):
        for i in range(sensors.m):
            if sensors.whitening.mixing[k, i] != 0.0:
                add(
                    terms.u[sensors.whitening.cholesky.order[k]],
                    -sensors.whitening.mixing[k, i],
                    terms.u[i],
                    terms.count,
                )
    for i in range(sensors.m):
        if is_gaussian(gains, i) and sensors.family[i] == sensors.values.family[0, i]:
            _credit_element(terms, t, i, sees_constants)


@inline
def _undo_row(terms: Terms, t: int, with_variances: bool, sees_constants: bool) -> None:
    """Carry the terms back through a row's updates."""
    gains, sensors = terms.gains, terms.gains.scratch.sensors
    present(gains, t)
    for takes_gaussian in range(0 if given(sensors.sites) else 1, 2):
        is_correlated = takes_gaussian and given(sensors.values.R)
        for i in range(sensors.m if is_correlated else 0):
            fill(terms.u[i], terms.u[i], 0, terms.count + sensors.m)
        for i in range(sensors.m - 1, -1, -1):
            if gains.precision[gains.like[t], i] != 0.0 and is_gaussian(gains, i) == takes_gaussian:
                _undo_update(terms, t, i, sensors.design[i] if takes_gaussian else sensors.H[i], with_variances)
                if not is_correlated:
                    _credit_element(terms, t, i, sees_constants)
                    if terms.count >= terms.limit:
                        _compress(terms)
        if is_correlated:
            _undo_whitening(terms, t, sees_constants)
            if terms.count >= terms.limit:
                _compress(terms)


@inline
def _undo_prediction(terms: Terms, t: int) -> None:
    """Add to the derivatives in what enters row t, and carry the terms back through F."""
    totals, columns, later, n, count = terms.totals, terms.columns, terms.later, terms.n, terms.count
    for i in range(n):
        _weigh(terms, later[i], columns[i])
        if given(totals.r):
            totals.r[t, i] = columns[i, 0]
    if t == 0:
        for i in range(n if given(totals.start) else 0):
            for j in range(n):
                totals.start[i, j] += 0.5 * dot(later[i], columns[j], count)
        return
    step = terms.gains.step[t]
    for k in range(totals.Q_count):
        i, j = totals.Q_entries[k, 0], totals.Q_entries[k, 1]
        totals.Q[step, i, j] = totals.Q[step, j, i] = totals.Q[step, i, j] + 0.5 * dot(later[i], columns[j], count)
    multiply(terms.product, transposed(terms.gains.F[step]), columns, n, n, padded(count))
    for i in range(n):
        copy(columns[i], terms.product[i], count)


@kernel
def _is_steady(terms: Terms) -> bool:
    """Say whether N is as it was at the last call."""
    is_same = True
    for i in range(terms.n):
        variance = dot(terms.columns[i][1:], terms.columns[i][1:], terms.count - 1) if terms.count > 1 else 0.0
        is_same &= abs(variance - terms.variances[i]) <= STEADY * variance
        terms.variances[i] = variance
    return is_same


@kernel
def _repeat(terms: Terms, repeats: float) -> None:
    """Let the next row's terms, the first aside, count so many times."""
    factor, terms.repeats = repeats / terms.repeats, repeats
    for j in range(1, terms.count):
        terms.weights[j] = math.copysign(repeats, terms.weights[j])
    for i in range(terms.n):
        for j in range(1, terms.later_count):
            terms.later[i, j] *= factor


@entry
def smooth_disturbances(terms: Terms, weight: float, with_variances: bool, sees_constants: bool) -> bool:
    """Go back through a series, adding to the totals. Say whether they are accurate.

    The first term's products count with that `weight`, and there are others only `with_variances`. The derivative in
    an offset is linear in that term, and is added if it `sees_constants`.
    """
    gains, n, skipped, full_count = terms.gains, terms.n, 0, 1
    for i in range(2 * n + gains.d):
        fill(terms.columns[i], terms.weights, 0, terms.count)
    fill(terms.weights, terms.weights, 0, terms.count)
    terms.weights[0], terms.repeats, terms.variances[0] = weight, 1.0, math.nan
    terms.count, terms.later_count, terms.limit, terms.depth = 1, 1, padded(1 + n + _spare(n)), 0
    terms.has_x, terms.is_accurate = given(terms.totals.H), True
    for t in range(gains.length - 1, -1, -1):
        if t == gains.last_diffuse and gains.d:
            _enter_diffuse_phase(terms, with_variances != 0)
        if terms.has_x or terms.totals.F_count:
            _smooth_state(terms, t)
        if given(gains.signal_cov):
            _smooth_row_signals(terms, t)
        _undo_row(terms, t, with_variances != 0 and not skipped, sees_constants != 0)
        _undo_prediction(terms, t)
        # Once N is steady, one row stands for all the rest that share its gains, and they move the first term alone.
        if skipped:
            skipped -= 1
            terms.count = 1 if skipped else full_count
            continue
        terms.later_count = terms.count
        if terms.repeats > 1.0:
            skipped, full_count = int(terms.repeats) - 1, terms.count
            _repeat(terms, 1.0)
            terms.count = 1
        elif with_variances and t - gains.like[t] > 1 and _is_steady(terms):
            _repeat(terms, float(t - gains.like[t]))
    return terms.is_accurate != 0 and not gains.is_constrained
