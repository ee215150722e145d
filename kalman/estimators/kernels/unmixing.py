"""The backward pass of the interacting multiple-model smoother, after Lopez and Danès (2015), in square-root form.

Each mode takes the core's backward step, which ends at the mixture that the mode started the row from. What the later
rows say of that mixture, its posterior over its prior, is a likelihood. That updates and weighs each mode that was
mixed in, and the pairs are merged by the earlier mode. Where y does not depend on the state, this is Kim's (1994)
smoother, and exact.

As in `kernels/smoother.py`, a posterior is of the standard normals e in x = mean + e @ root, and not of x.
"""

import math

from ..._compiled.jit import entry, kernel, quick_entry
from ..._compiled.lanes import aligned
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Vector, as_matrix, given
from ...kernels import status
from ...kernels.algebra import EPSILON, add, dot, fill, log_sum, scale
from ...kernels.angles import ANGLE, wrap
from ...kernels.belief import Belief, assign, assign_root, compress
from ...kernels.qr import triangularise
from ...kernels.records import Records, locate
from ...kernels.smoother import Backward, begin_backward, smooth_rows
from ...kernels.update import update_mean, update_root
from .mixing import Mode, ModeBank, align, blend, combine, element, normalise, weigh_origins

FARTHEST = 3.0
"""In standard deviations. Merging can make a posterior move without narrowing, as if by a reading infinitely far off,
which a wide mode would follow without limit. So the reading is put no further than this beyond the posterior."""
NEGLIGIBLE = 1e-26
"""A variance below this share of another is rounding error."""
MOST_SWEEPS = 30
"""Jacobi's method converges quadratically, and takes about five."""


class SmoothedMode(Struct):
    """One mode in the backward pass."""

    next: "SmoothedMode"
    mode: Mode
    backward: Backward
    records: Records
    """Those of the rows that are still to be smoothed."""
    log_probability: float
    pair: Belief
    """The posterior at the row before, given also one mode at the present row."""
    merged: Belief
    log_merged: float
    """The mixture of the pairs so far, and its weight."""

    def __init__(self, n: int, most: int) -> None:
        super().__init__(pair=Belief(n + most, n + most), merged=Belief(n, n, spare=2 * (n + most) + 1))


class Unmixing(Struct):
    """The backward pass at row t."""

    bank: ModeBank
    first: SmoothedMode
    t: int
    record: Records
    """One row's."""

    # The later rows as independent readings of the mixture: value = design · (x - mean) + noise.
    design: Matrix
    value: Vector
    noise: Vector
    strength: Vector
    """The standard deviation of design · x."""
    excess: Vector
    """The posterior's variance beyond what the reading leaves, as a share of the prior's."""
    axes: Matrix
    work: Matrix

    def __init__(self, most: int) -> None:
        super().__init__(record=Records(), design=aligned(most, most), axes=aligned(most, 2 * most))
        self.value, self.noise, self.strength, self.excess = aligned(4, most)
        self.work = aligned(most + 3, 2 * most)


@kernel
def _standard(belief: Belief, n: int) -> None:
    """Make a belief that of n standard normals."""
    belief.n = belief.width = belief.count = n
    fill(belief.mean, belief.mean, 0, n)
    for j in range(n):
        fill(belief.root[j], belief.mean, 0, n)
        belief.root[j, j] = 1.0


@quick_entry
def _principal_axes(axes: Matrix, posterior: Belief) -> None:
    """Give each row of `axes` the root's extent along one principal axis and then that axis, by Jacobi's rotations."""
    n = posterior.n
    for k in range(n):
        for j in range(n):
            axes[k, j], axes[k, n + j] = posterior.root[j, k], 1.0 * (j == k)
    for _ in range(MOST_SWEEPS):
        has_turned = False
        for k in range(n):
            for j in range(k):
                a, b, cross = dot(axes[j], axes[j], n), dot(axes[k], axes[k], n), dot(axes[j], axes[k], n)
                if abs(cross) <= n * EPSILON * math.sqrt(a * b) + NEGLIGIBLE**2:
                    continue
                ratio, has_turned = (b - a) / (2.0 * cross), True
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1.0 + ratio * ratio))
                cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                for c in range(2 * n):
                    one, other = axes[j, c], axes[k, c]
                    axes[j, c], axes[k, c] = cosine * (one - tangent * other), cosine * (other + tangent * one)
        if not has_turned:
            break


@quick_entry
def _find_readings(unmixing: Unmixing, posterior: Belief) -> None:
    """Find the readings, one along each principal axis, that would take the bank's `blend` to that posterior."""
    n, axes, work, prior = posterior.n, unmixing.axes, unmixing.work, unmixing.bank.blend
    _principal_axes(axes, posterior)
    for k in range(n):
        mean, variance = dot(axes[k][n:], posterior.mean, n), dot(axes[k], axes[k], n)
        reach = mean * mean + FARTHEST**2
        noise, strength = min(variance, FARTHEST**2 / reach), math.sqrt(max(1.0 - variance, mean * mean / reach))
        unmixing.noise[k], unmixing.excess[k] = max(noise, NEGLIGIBLE), variance - noise
        unmixing.strength[k], unmixing.value[k] = strength, mean / strength if strength > 0.0 else 0.0
        for j in range(n):
            work[k, j], work[j, n + k], unmixing.design[k, j] = prior.root[k, j], axes[k, n + j], 0.0
    # Solve root @ design = axis. What a singular root cannot reach does not move x, so nothing was learnt of it.
    triangularise(work, n, 0, n, 2 * n, prior.column, NEGLIGIBLE)
    for j in range(n - 1, -1, -1):
        pivot = j
        while pivot < n and work[j, pivot] == 0.0:
            pivot += 1
        for k in range(n if pivot < n else 0):
            unmixing.design[k, pivot] = (work[j, n + k] - dot(work[j], unmixing.design[k], n)) / work[j, pivot]


@kernel
def _project(h: Vector, design: Vector, mean: Vector, mode: Mode, origin: Mode) -> float:
    """Write design · (x - mean) as h · e plus the constant that is returned, for the x that `origin` gave to `mode`.

    The e are the origin's own, and then the mode's, which stand in for the elements that the origin lacks.
    """
    theirs, own, constant = origin.earlier, mode.earlier, 0.0
    fill(h, h, 0, theirs.n + own.n)
    for c in range(own.n):
        place, gap = mode.places[origin.index, c], element(mode, origin, c) - mean[c]
        constant += design[c] * (wrap(gap) if mode.angles[c] == ANGLE else gap)
        for j in range(theirs.n if place >= 0 else 0):
            h[j] += design[c] * theirs.root[j, place]
        for j in range(own.n if place < 0 else 0):
            h[theirs.n + j] += design[c] * own.root[j, c]
    return constant


@quick_entry
def _update_pair(unmixing: Unmixing, mode: Mode, origin: SmoothedMode) -> float:
    """Update by the readings what one mode gave to another's mixture, and return their log-evidence."""
    pair, n, size = origin.pair, mode.earlier.n, origin.mode.earlier.n
    for c in range(n):
        size = origin.mode.earlier.n + n if mode.places[origin.mode.index, c] < 0 else size
    _standard(pair, size)
    h, gain, evidence, widened = unmixing.work[0], unmixing.work[1], 0.0, 0
    for k in range(n):
        constant = _project(h, unmixing.design[k], unmixing.bank.blend.mean, mode, origin.mode)
        if unmixing.excess[k] > 0.0:  # It widens no mode by more than it does the mixture.
            scale(pair.root[size + widened], math.sqrt(unmixing.excess[k]) / max(1.0, dot(h, h, size)), h, size)
            widened += 1
        scale(h, unmixing.strength[k], h, size)
        innovation = unmixing.value[k] - unmixing.strength[k] * constant - dot(h, pair.mean, size)
        variance = update_root(pair, h, unmixing.noise[k], gain, False)
        update_mean(pair, gain, innovation)
        evidence -= 0.5 * (math.log(variance) + innovation * innovation / variance)
    pair.count += widened
    return evidence


@quick_entry
def _merge(each: SmoothedMode, log_weight: float) -> None:
    """Add a mode's pair to its mixture, keeping the mean and the covariance."""
    merged, pair, n, total = each.merged, each.pair, each.merged.n, log_sum(each.log_merged, log_weight)
    old, new = math.exp(each.log_merged - total), math.exp(log_weight - total)
    for j in range(n):
        scale(merged.root[j], math.sqrt(old), merged.root[j], n)
    gap = merged.root[n]
    fill(gap, pair.mean, n, n)
    add(gap, -1.0, merged.mean, n)
    add(merged.mean, new, gap, n)
    scale(gap, math.sqrt(old * new), gap, n)
    for j in range(pair.count):
        scale(merged.root[n + 1 + j], math.sqrt(new), pair.root[j], n)
    merged.count, each.log_merged = n + 1 + pair.count, total
    compress(merged)


@kernel
def _share_out(unmixing: Unmixing, later: SmoothedMode) -> None:
    """Share one mode's posterior and probability among the modes that it may have come from."""
    bank, origin = unmixing.bank, unmixing.first
    if later.log_probability == -math.inf or weigh_origins(bank, later.mode) == -math.inf:
        return
    blend(bank, later.mode)
    _find_readings(unmixing, later.backward.noises)
    while given(origin):
        if bank.log_weights[origin.mode.index] > -math.inf:
            bank.log_weights[origin.mode.index] += _update_pair(unmixing, later.mode, origin)
        origin = origin.next
    normalise(bank, bank.log_weights)
    origin = unmixing.first
    while given(origin):
        if bank.log_weights[origin.mode.index] > -math.inf:
            _merge(origin, later.log_probability + bank.log_weights[origin.mode.index])
        origin = origin.next


@kernel
def _recall(belief: Belief, records: Records) -> None:
    """Read the filter's belief from the last record."""
    n = belief.n
    start, width, _, _, _ = locate(records, records.end, n)
    root = as_matrix(records.data[start:], width)
    for j in range(n):
        fill(belief.root[j], root[j], n, n)
    fill(belief.mean, root[n], n, n)


@quick_entry
def _unmix(unmixing: Unmixing) -> None:
    """Go from the posterior of the mixture that each mode started row t from, to each mode's at the row before."""
    bank, each = unmixing.bank, unmixing.first
    while given(each):
        _recall(each.mode.earlier, each.records)
        _standard(each.merged, each.mode.earlier.n)
        bank.log_probability[each.mode.index] = bank.log_filtered[unmixing.t - 1, each.mode.index]
        each.log_merged, each = -math.inf, each.next
    align(bank)
    each = unmixing.first
    while given(each):
        _share_out(unmixing, each)
        each = each.next
    each = unmixing.first
    while given(each):
        assign(each.backward.noises, each.merged)
        each.log_probability, each = each.log_merged, each.next


@entry
def smooth_modes(unmixing: Unmixing, stop: int) -> int:
    """Smooth from row t back to row `stop`. After a failure, the bank's `failed` is the mode."""
    bank, record = unmixing.bank, unmixing.record
    while unmixing.t >= stop:
        t, each = unmixing.t, unmixing.first
        while given(each):
            mode, records, n = each.mode, each.records, each.mode.earlier.n
            if t == bank.t - 1:
                begin_backward(each.backward, mode.scratch)
                each.log_probability = bank.log_filtered[t, mode.index]
            start = locate(records, records.end, n)[4]
            record.data, record.end = records.data[start:], records.end - start
            records.end, mode.scratch.t = start, t
            outcome = smooth_rows(each.backward, mode.scratch, record)
            if outcome != status.DONE:
                bank.failed = mode.index
                return outcome
            assign_root(mode.earlier, each.backward.joint, n)
            bank.log_probability[mode.index], each = each.log_probability, each.next
        normalise(bank, bank.log_probability)
        align(bank)
        combine(bank, t)
        for i in range(bank.count):
            bank.probabilities[t, i] = bank.weights[i]
        if t > 0 and bank.first.scratch.transition.dt[t, 0] > 0.0:
            _unmix(unmixing)
        unmixing.t -= 1
    return status.DONE
