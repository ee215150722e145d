"""The loop over series that lie end to end, in groups that share their covariances."""

import math

from ..._compiled.jit import entry, inline
from ..._compiled.structs import Struct
from ..._compiled.views import IntegerMatrix, Integers, Matrix, Stack, Vector, given, nothing
from ...inference.kernels.laplace_smoother import Climb, find_mode, propagate
from ...inference.kernels.neighbours import write_sites
from ...inference.kernels.opening import Progress, filter_opening
from ...kernels import status
from ...kernels.algebra import copy
from ...kernels.filter import conclude, filter_rows, restart
from ...kernels.outputs import Output
from ...kernels.packing import HEADER, packed_size
from ...kernels.scratch import Scratch
from ...kernels.smoother import Backward, begin_backward, smooth_rows
from .means import Group, begin, conclude_means, filter_means, smooth_means


class Patterns(Struct):
    """Series to be told apart by their gaps and their steps, and by the roots of any priors of their own."""

    count: int
    m: int
    bounds: Integers
    y: Matrix
    dt: Matrix
    uneven: bool
    roots: IntegerMatrix
    root_size: int
    hashes: Integers


@inline
def _mix(state: int, value: int) -> int:
    state = (state ^ value) * 0x2545F4914F6CDD1D
    return state ^ (state >> 29)


@entry
def hash_patterns(patterns: Patterns) -> int:
    """Give series that can share covariances the same number. A group finds out the rare others as it goes."""
    m = patterns.m
    for b in range(patterns.count):
        start, rows, state = patterns.bounds[b], patterns.bounds[b + 1] - patterns.bounds[b], 1
        y = patterns.y[start]
        for k in range(rows * m):
            if math.isnan(y[k]):
                state = _mix(state, k + 2)
        for t in range(1, rows if patterns.uneven else 0):
            state = _mix(state, int(math.log(patterns.dt[start + t, 0] + 1e-300) * 2.0**50))
        for k in range(patterns.root_size):
            state = _mix(state, patterns.roots[b, k])
        patterns.hashes[b] = state
    return status.DONE


class Batch(Struct):
    """Some series and their results. One that fails is left with no finite log-likelihood."""

    bounds: Integers
    members: Integers
    """The series, group by group."""
    edges: Integers
    """Where each group starts among them."""
    loglik: Vector
    priors: Matrix
    size: int
    """A packed belief for each series, and its length."""
    blank_prior: Vector
    blank_row: Matrix
    scratch: Scratch
    group: Group
    state: Output

    # Each of these is used only if it is given.
    backward: Backward
    climb: Climb
    opening: Progress
    """For a smoother of non-Gaussian data, and for their filter if it has no prior."""
    alike_from: Integers
    """That of the scratch, for each series."""
    sites: Matrix
    """Where the sites of a smoother go, as a table."""
    covs: Stack
    places: Integers
    """Where the covariances of the state go: each group's once, from its row in `places`."""
    lasts: Matrix
    """Each series' last belief, packed. Its width is left at zero if a group ends in the diffuse phase."""
    paths: Stack
    draws: Matrix
    samples: int
    """So many paths of the state, and for each the standard normal numbers of one row after another."""
    draws_per_row: int
    roster: "Roster"  # type: ignore[name-defined]  # noqa: F821


@inline
def _filter_alone(batch: Batch, prior: Vector, start: int, stop: int) -> bool:
    """Filter the series in those rows, and say whether that succeeded."""
    scratch = batch.scratch
    scratch.sensors.y, scratch.transition.u, scratch.stalls = batch.group.y, batch.group.u, 0
    if given(batch.climb):
        if not find_mode(batch.climb, prior, start, stop) or scratch.sensors.sites.held_back:
            return False
        if batch.climb.matches_moments and not propagate(batch.climb, prior, start, stop):
            return False
    if given(batch.sites):
        write_sites(batch.sites[start * scratch.sensors.m :], scratch.sensors.sites)
    restart(scratch, prior, start, batch.group.started != 0)
    if given(scratch.records):
        scratch.records.end = 0
    if given(batch.opening) and not filter_opening(batch.opening, scratch, stop):
        return False
    while scratch.t < stop:
        if not status.is_done(filter_rows(scratch, stop)):
            return False
    return not scratch.stalls


@inline
def _filter_group(batch: Batch, members: Integers, start: int, stop: int) -> bool:
    """Filter the blank series that has the gaps of those rows, with the group in step. Say whether that succeeded."""
    scratch, group, sensors = batch.scratch, batch.group, batch.scratch.sensors
    sensors.y, scratch.transition.u = batch.blank_row, nothing(group.u)
    copy(batch.blank_prior, batch.priors[members[0]], batch.size)
    for i in range(sensors.n):
        batch.blank_prior[HEADER + i] = 0.0
    restart(scratch, batch.blank_prior, start, group.started != 0)
    if given(scratch.records):
        scratch.records.end = 0
    if given(scratch.solution):
        scratch.solution.has_replaced = False
    begin(group, batch.priors, members, scratch.belief)
    for t in range(start, stop):
        for i in range(sensors.m):
            batch.blank_row[0, i] = math.nan if math.isnan(group.y[t, i]) else sensors.values.offset[t, i]
        if filter_rows(scratch, t + 1) != status.DONE:
            return False
        filter_means(group, scratch, t - start)
    conclude_means(group, scratch, stop - start)
    return True


@inline
def _smooth(batch: Batch, start: int, stop: int) -> bool:
    """Smooth the rows that have just been filtered, or draw paths through them. Say whether that succeeded."""
    scratch, backward = batch.scratch, batch.backward
    for k in range(batch.samples if given(batch.paths) else 1):
        if given(batch.paths):
            backward.state.mean, backward.draws = batch.paths[k], batch.draws[k][start * batch.draws_per_row :]
        scratch.t = stop - 1
        begin_backward(backward, scratch)
        if smooth_rows(backward, scratch, scratch.records) != status.DONE:
            return False
    if batch.group.count:
        smooth_means(batch.group, scratch.belief, scratch.records, batch.state.mean, stop - start)
    return True


@inline
def _conclude(batch: Batch, members: Integers, rows: int) -> None:
    """Write the log-likelihoods of a series or a group, and their last beliefs."""
    group, belief = batch.group, batch.scratch.belief
    keeps = given(batch.lasts) and not (group.count and belief.d)
    loglik = conclude(batch.scratch, batch.lasts[members[0]] if keeps else nothing(batch.blank_prior))
    batch.loglik[members[0]] = loglik
    for w in range(group.count):
        batch.loglik[members[w]] = loglik - 0.5 * group.nis[w]
        if keeps:
            last = batch.lasts[members[w]]
            copy(last, batch.lasts[members[0]], packed_size(belief.n, belief.n, 0))
            for i in range(belief.n):
                last[HEADER + i] = group.means[rows - 1, i, w]


@entry
def run_groups(batch: Batch, first: int, last: int) -> int:
    """Filter or smooth the groups from `first` up to `last`."""
    group = batch.group
    for k in range(first, last):
        members, size = batch.members[batch.edges[k] :], batch.edges[k + 1] - batch.edges[k]
        start, stop = batch.bounds[members[0]], batch.bounds[members[0] + 1]
        if math.isfinite(batch.loglik[members[0]]):  # It was in a team.
            continue
        group.count = size if size > 1 else 0
        for w in range(group.count):
            group.starts[w] = batch.bounds[members[w]]
        if given(batch.alike_from):
            batch.scratch.alike_from = batch.alike_from[members[0]]
        if given(batch.covs):
            batch.state.cov = batch.covs[batch.places[members[0]] - start :]
        if group.count:
            is_filtered = _filter_group(batch, members, start, stop)
        else:
            is_filtered = _filter_alone(batch, batch.priors[members[0]], start, stop)
        if is_filtered and (not given(batch.backward) or _smooth(batch, start, stop)):
            _conclude(batch, members, stop - start)
    return status.DONE
