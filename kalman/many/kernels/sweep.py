"""The loop over series that lie end to end. Each *team* is a leader, and the series that share its covariances."""

import math

from ..._compiled.jit import call, entry, inline
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector, given
from ...kernels import status
from ...kernels.backward import Rewind
from ...kernels.belief import Belief, assign
from ...kernels.forward import Run
from ...kernels.tracks import Track
from .followers import Followers, follow, follow_back, write_means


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
    """Give series that can share covariances the same number. Followers check the rare others as they go."""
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
    """The teams from `first` up to `last`. A series that fails is left with a log-likelihood of NaN."""

    first: int
    last: int
    bounds: Integers
    members: Integers
    """The series, team by team."""
    edges: Integers
    """Where each team starts among them."""
    loglik: Vector
    start: Belief
    run: Run
    forward: int
    rewind: Rewind
    backward: int
    """Zero for a filter."""
    state: Track
    covs: Stack
    """If given, where the covariances of the state go: each team's once, from its row in `places`."""
    places: Integers
    followers: Followers


@inline
def _run_team(sweep: Sweep, start: int, stop: int) -> bool:
    """Run the leader over those rows, with the followers in step. Say whether it succeeded."""
    run, team, n = sweep.run, sweep.followers, sweep.start.n
    assign(run.belief, sweep.start)
    run.t, run.started, run.settled, run.last_dt = start, False, False, math.nan
    if sweep.backward:
        run.tape.end = 0
    while run.t < stop:
        run.stop = run.t + 1 if team.count else stop
        if call(sweep.forward, run) != status.DONE or run.t < run.stop:
            return False
        if team.count:
            if run.belief.strained:  # The gains alone cannot then give the followers' means.
                return False
            t = run.t - 1 - start
            follow(team, run, t, sweep.start.mean)
            if given(run.state):
                write_means(team, run.state.mean, t, team.means[t], n)
    for w in range(team.count):
        for i in range(n):
            team.loglik[w] += 0.0 * team.means[stop - start - 1, i, w]
    if sweep.backward:
        sweep.rewind.fresh = True
        run.t = stop - 1
        if call(sweep.backward, sweep.rewind) != status.DONE:
            return False
        if team.count:
            follow_back(team, run.tape, sweep.state.mean, stop - start, n)
    return True


@entry
def run_teams(sweep: Sweep) -> int:
    """Filter or smooth each team."""
    team = sweep.followers
    for k in range(sweep.first, sweep.last):
        members = sweep.members[sweep.edges[k] :]
        team.lead, team.count = sweep.bounds[members[0]], sweep.edges[k + 1] - sweep.edges[k] - 1
        for w in range(team.count):
            team.starts[w] = sweep.bounds[members[w + 1]]
        if given(sweep.covs):
            sweep.state.cov = sweep.covs[sweep.places[members[0]] - team.lead :]
        if _run_team(sweep, team.lead, sweep.bounds[members[0] + 1]):
            sweep.loglik[members[0]] = sweep.run.belief.loglik
            for w in range(team.count):
                sweep.loglik[members[w + 1]] = team.loglik[w]
    return status.DONE
