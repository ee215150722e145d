"""The loop over series that lie end to end, in groups that share their covariances."""

import math

from ..._compiled.jit import entry, inline
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector, given, nothing
from ...kernels import status
from ...kernels.filter import conclude, filter_rows, restart
from ...kernels.outputs import Output
from ...kernels.packing import HEADER
from ...kernels.scratch import Scratch
from ...kernels.smoother import Backward, begin_backward, smooth_rows
from .means import Group, begin, conclude_means, filter_means, smooth_means


class Patterns(Struct):
    """Series to be told apart by their gaps and their steps."""

    count: int
    m: int
    bounds: Integers
    y: Matrix
    dt: Matrix
    uneven: bool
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
        patterns.hashes[b] = state
    return status.DONE


class Sweep(Struct):
    """Some series and their results. One that fails is left with no finite log-likelihood."""

    bounds: Integers
    members: Integers
    """The series, group by group."""
    edges: Integers
    """Where each group starts among them."""
    loglik: Vector
    prior: Vector
    blank_prior: Vector
    """Packed beliefs. The second has a mean of zero."""
    blank_row: Matrix
    scratch: Scratch
    backward: Backward
    """Given for a smoother."""
    state: Output
    covs: Stack
    """If given, where the covariances of the state go: each group's once, from its row in `places`."""
    places: Integers
    group: Group


@inline
def _filter_alone(sweep: Sweep, start: int, stop: int) -> bool:
    """Filter the series in those rows, and say whether that succeeded."""
    scratch = sweep.scratch
    scratch.sensors.y, scratch.transition.u = sweep.group.y, sweep.group.u
    restart(scratch, sweep.prior, start, False)
    return filter_rows(scratch, stop) == status.DONE


@inline
def _filter_group(sweep: Sweep, start: int, stop: int) -> bool:
    """Filter the blank series that has the gaps of those rows, with the group in step. Say whether that succeeded."""
    scratch, group, sensors = sweep.scratch, sweep.group, sweep.scratch.sensors
    sensors.y, scratch.transition.u = sweep.blank_row, nothing(group.u)
    restart(scratch, sweep.blank_prior, start, False)
    if given(scratch.solution):
        scratch.solution.has_replaced = False
    begin(group, sweep.prior[HEADER:], scratch.belief)
    for t in range(start, stop):
        for i in range(sensors.m):
            sweep.blank_row[0, i] = math.nan if math.isnan(group.y[t, i]) else sensors.values.offset[t, i]
        if filter_rows(scratch, t + 1) != status.DONE:
            return False
        filter_means(group, scratch, t - start)
    conclude_means(group, scratch, stop - start)
    return True


@inline
def _smooth(sweep: Sweep, start: int, stop: int) -> bool:
    """Smooth the rows that have just been filtered. Say whether that succeeded."""
    scratch = sweep.scratch
    scratch.t = stop - 1
    begin_backward(sweep.backward, scratch)
    if smooth_rows(sweep.backward, scratch, scratch.records) != status.DONE:
        return False
    if sweep.group.count:
        smooth_means(sweep.group, scratch.belief, scratch.records, sweep.state.mean, stop - start)
    return True


@entry
def run_groups(sweep: Sweep, first: int, last: int) -> int:
    """Filter or smooth the groups from `first` up to `last`."""
    scratch, group = sweep.scratch, sweep.group
    for k in range(first, last):
        members, size = sweep.members[sweep.edges[k] :], sweep.edges[k + 1] - sweep.edges[k]
        start, stop = sweep.bounds[members[0]], sweep.bounds[members[0] + 1]
        group.count = size if size > 1 else 0
        for w in range(group.count):
            group.starts[w] = sweep.bounds[members[w]]
        if given(sweep.covs):
            sweep.state.cov = sweep.covs[sweep.places[members[0]] - start :]
        if given(scratch.records):
            scratch.records.end = 0
        is_filtered = _filter_group(sweep, start, stop) if group.count else _filter_alone(sweep, start, stop)
        if is_filtered and (not given(sweep.backward) or _smooth(sweep, start, stop)):
            loglik = conclude(scratch, nothing(sweep.prior))
            for w in range(size):
                sweep.loglik[members[w]] = loglik - 0.5 * group.nis[w] if group.count else loglik
    return status.DONE
