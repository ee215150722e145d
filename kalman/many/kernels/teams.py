"""Series that share no covariances, taken `LANES` at a time as a team.

Each first runs a *head* of its rows alone, which gets it through any diffuse phase and leaves all with as many to go.
"""

from ..._compiled.jit import entry, inline, kernel, quick_entry
from ..._compiled.lanes import LANES
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, given, nothing
from ...inference.kernels.laplace_smoother import begin_climb
from ...kernels import status
from ...kernels.filter import conclude, filter_rows, restart
from ...kernels.newton import PATIENCE, newton
from ...kernels.sites import CONVERGED, FAILED
from ...kernels.smoother import Backward, begin_backward, smooth_rows
from ...kernels.team import Member, Team, begin_team_backward, filter_team, put_member, smooth_team, take_member
from .batch import Batch


class Roster(Struct):
    """Some of a batch's series, team by team. Those of a team that fails are left with no finite log-likelihood."""

    series: Integers
    count: int
    begun: int
    team: Team
    climbers: Team
    """For non-Gaussian data, the same members as they seek their modes."""


@kernel
def _turn_to(batch: Batch, member: Member, b: int) -> None:
    """Point the scratch at what belongs to the member that has series b."""
    scratch = batch.scratch
    scratch.records, scratch.sensors.sites = member.records, member.sites
    if given(batch.alike_from):
        scratch.alike_from = batch.alike_from[b]
    if given(batch.covs):
        batch.state.cov = member.cov = batch.covs[batch.places[b] - batch.bounds[b] :]


@kernel
def _filter(batch: Batch, team: Team, series: Integers) -> bool:
    """Filter the heads and then the rest, and say whether that succeeded."""
    scratch, bounds, steps = batch.scratch, batch.bounds, batch.bounds[series[0] + 1]
    for w in range(LANES):
        steps = min(steps, bounds[series[w] + 1] - bounds[series[w]] - 1)
    w, member = 0, team.leader
    while w < LANES and steps > 0:
        b = series[w]
        _turn_to(batch, member, b)
        restart(scratch, batch.priors[b], bounds[b], batch.group.started != 0)
        if given(member.records):
            member.records.end = 0
        member.start, member.stop = bounds[b + 1] - steps, steps
        while scratch.t < member.start or (scratch.belief.d and scratch.t < bounds[b + 1]):
            if filter_rows(scratch, max(member.start, scratch.t + 1)) != status.DONE:
                return False
        put_member(team, w, scratch.belief)
        if scratch.t > member.start:  # They must all have longer heads.
            w, member, steps = 0, team.leader, bounds[b + 1] - scratch.t
        else:
            w, member = w + 1, member.next
    team.step = 0
    if given(team.scratch.records):
        team.scratch.records.end = 0
    return steps > 0 and filter_team(team, scratch, steps) == status.DONE


@quick_entry
def _smooth(batch: Batch, team: Team, backward: Backward, series: Integers) -> None:
    scratch, member = batch.scratch, team.leader
    begin_backward(backward, scratch)
    begin_team_backward(team)
    smooth_team(team, backward, scratch, 0)
    for w in range(LANES):
        _turn_to(batch, member, series[w])
        take_member(backward.noises, team.backward.noises, w, scratch.belief.n)
        backward.signal, scratch.t = member.signal, member.start - 1
        smooth_rows(backward, scratch, member.records)
        member = member.next


@quick_entry
def _find_modes(batch: Batch, team: Team, series: Integers) -> bool:
    """Fix each member's sites at its mode, and say whether Newton's method got them all there in good time."""
    climb, member, is_moving = batch.climb, team.leader, (1 << LANES) - 1
    for w in range(LANES):
        _turn_to(batch, member, series[w])
        climb.backward.signal, member.sites.scoring = member.signal, False
        if not begin_climb(climb, batch.priors[series[w]], batch.bounds[series[w]], batch.bounds[series[w] + 1]):
            return False
        member = member.next
    for _ in range(PATIENCE):
        if not _filter(batch, team, series):
            return False
        _smooth(batch, team, climb.backward, series)
        member = team.leader
        for w in range(LANES):
            verdict = newton(member.sites) if is_moving >> w & 1 else CONVERGED
            if verdict == FAILED or member.sites.held_back:
                return False
            if verdict == CONVERGED:
                is_moving &= ~(1 << w)
            member.sites.scoring, member = verdict == CONVERGED, member.next
        if not is_moving:
            return True
    return False


@inline
def _conclude(batch: Batch, team: Team, series: Integers) -> None:
    belief = batch.scratch.belief
    for w in range(LANES):
        take_member(belief, team.scratch.belief, w, belief.n)
        belief.loglik, belief.nis = team.sums[w], team.sums[LANES + w]
        last = batch.lasts[series[w]] if given(batch.lasts) else nothing(batch.loglik)
        batch.loglik[series[w]] = conclude(batch.scratch, last)


@entry
def run_teams(batch: Batch) -> int:
    """Filter or smooth the teams that have not been begun. If one gives up, call again for the rest."""
    roster = batch.roster
    while roster.begun < roster.count:
        series, team = roster.series[roster.begun :], roster.team
        roster.begun += LANES
        if (not given(roster.climbers) or _find_modes(batch, roster.climbers, series)) and _filter(batch, team, series):
            if given(batch.backward):
                _smooth(batch, team, batch.backward, series)
            _conclude(batch, team, series)
    return status.DONE
