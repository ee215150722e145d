"""Filtering and smoothing a *team*: `LANES` runs of rows under one linear model, each in a lane of its own.

With few states, a step is a chain of square roots and divisions that each wait for the last. A team takes the same step
(`predict`, `update_root` and the smoother's) for all its members in little more time. The ordinary scratch reads each
member's row and writes its results. Anything unusual, such as an exact observation or an error, raises `Diverged`.
"""

import math

from .._compiled.abreast import abreast, require, where
from .._compiled.jit import entry, inline, kernel, quick_entry
from .._compiled.lanes import LANES, aligned, load_member, store
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Stack, Vector, as_matrix, given
from . import status
from .algebra import LOG_TWO_PI, dot, scale
from .belief import Belief, map_root
from .families import ABSENT, GAUSSIAN, constant
from .filter import write_beliefs
from .outputs import Output, write
from .predict import predict
from .records import Records, locate, record
from .scratch import Scratch
from .sensors import Sensors, read, separate
from .sites import Sites
from .smoother import Backward, carry_root_back, smooth_mean
from .transition import Transition, noise_root, prepare
from .update import update_mean, update_root

MOST_STATES = 20
"""With more, a single series fills the lanes as well, and a team no longer fits the cache."""
NO_READING = 1 / (2 * math.pi)
"""A gap is a reading of zero, of nothing, with this variance. Its density is then one."""
HIGHEST_PEAK = 1e4
"""If a site rises by more from its point, its evidence as a Gaussian observation loses digits."""


class Member(Struct):
    """One run of rows."""

    next: "Member"
    start: int
    """Its row at step 0."""
    first: int
    stop: int
    """The steps whose results it writes."""
    dt: float
    """The step for which the team has its transition."""
    sites: Sites
    state: Output
    signal: Output
    cov: Stack
    """If given, where its covariances go in place of the state's own."""
    records: Records
    """Those of any rows before `start`."""


class Team(Struct):
    """The members at one step. Their floats lie abreast."""

    step: int
    leader: Member
    scratch: Scratch
    backward: Backward
    design: Matrix
    value: Vector
    noise: Vector
    presence: Vector
    """The m elements of the present row, of which each is there or not. One more row of `design` is work space."""
    gain: Vector
    sums: Vector
    """The log-likelihood and the NIS."""

    def __init__(self, n: int, m: int, smooths: bool, drifts: bool) -> None:
        columns = n * (1 + smooths)
        transition = Transition.abreast(n, drifts)
        scratch = Scratch(belief=Belief(n, columns, False, n, LANES), before=Belief(n, n, False, 0, LANES))
        super().__init__(scratch=scratch, backward=Backward(n, False, LANES) if smooths else None)
        self.design, self.gain, scratch.transition = aligned(m + 1, n * LANES), aligned(columns * LANES), transition
        (self.value, self.noise, self.presence), self.sums = aligned(3, m * LANES), aligned(2 * LANES)
        for _ in range(LANES):
            self.leader = Member(next=self.leader, dt=math.nan)

    @property
    def members(self) -> list[Member]:
        """Each in the order of the lanes."""
        found = [self.leader]
        while found[-1].next is not None:
            found.append(found[-1].next)
        return found


@inline
def _put(row: Vector, w: int, source: Vector, n: int, is_present: bool) -> None:
    for i in range(n):
        row[i * LANES + w] = source[i] if is_present else 0.0


@inline
def _take(row: Vector, source: Vector, w: int, n: int) -> None:
    c = 0
    while c < n:
        store(row, c, load_member(source, c, w))
        c += LANES


@quick_entry
def put_member(team: Team, w: int, belief: Belief) -> None:
    """Make a belief about the state that of member w."""
    beliefs, team.sums[w], team.sums[LANES + w] = team.scratch.belief, belief.loglik, belief.nis
    _put(beliefs.mean, w, belief.mean, belief.n, True)
    for j in range(belief.n):
        _put(beliefs.root[j], w, belief.root[j], belief.n, True)


@inline
def take_member(belief: Belief, beliefs: Belief, w: int, count: int) -> None:
    """Copy the belief of member w, with so many rows of its root."""
    n = belief.n = belief.width = beliefs.n
    belief.count, belief.d = count, 0
    _take(belief.mean, beliefs.mean, w, n)
    for j in range(count):
        _take(belief.root[j], beliefs.root[j], w, n)


@kernel
def _put_transition(team: Team, w: int, transition: Transition) -> None:
    n, slot, own = transition.n, transition.slot, team.scratch.transition
    own.ranks[0] = max(own.ranks[0], transition.ranks[slot])
    for j in range(n):
        _put(own.slots[0, j], w, transition.slots[slot, j], n, True)
        _put(noise_root(own)[j], w, noise_root(transition)[j], n, j < transition.ranks[slot])


@quick_entry
def _site_evidence(sites: Sites, k: int) -> float:
    """Return what a site adds to the log-likelihood, beyond the Gaussian observation that stands for it."""
    sites.applied[k] = weight = sites.weight[k]
    peak = 0.5 * sites.slope[k] ** 2 / weight
    require(sites.curvature[k] >= 0.0 and peak < HIGHEST_PEAK)
    height = sites.value[k] + constant(sites.family[k], sites.y[k], sites.size[k], sites.shape[k])
    return height + peak + 0.5 * (LOG_TWO_PI - math.log(weight))


@inline
def _put_sites(team: Team, w: int, sensors: Sensors, sites: Sites, t: int) -> None:
    """Give a member the fixed sites of row t, as Gaussian observations."""
    for i in range(sensors.m):
        k, at = (t - sites.first_row) * sensors.m + i, i * LANES + w
        if sites.family[k] != ABSENT:
            noise = 1.0 / sites.weight[k]
            value = sites.point[k] + sites.slope[k] * noise - sensors.offset[i]
            team.value[at], team.noise[at], team.presence[at] = value, noise, 1.0
            if sites.scoring:
                team.sums[w] += _site_evidence(sites, k)


@inline
def _put_row(team: Team, w: int, sensors: Sensors, sites: Sites, t: int) -> None:
    """Give a member the independent elements of row t."""
    read(sensors, t)
    for i in range(sensors.m):
        sensors.value[i] = sensors.y[t, i] - sensors.offset[i]
    outcome, design, noises = separate(sensors, t)
    require(outcome == status.DONE)
    for i in range(sensors.m):
        value, noise, is_present, at = sensors.value[i], noises[i], sensors.family[i] == GAUSSIAN, i * LANES + w
        team.value[at], team.noise[at] = where(is_present, value, 0.0), where(is_present, noise, NO_READING)
        team.presence[at] = is_present
    if given(sites):
        _put_sites(team, w, sensors, sites, t)
    varies = sensors.values.varying or given(sensors.R)
    for i in range(sensors.m if varies or team.step == 0 else 0):
        h = design[i] if sensors.family[i] == GAUSSIAN else sensors.H[i]
        _put(team.design[i], w, h, sensors.n, team.presence[i * LANES + w] != 0.0 or not varies)


@inline
def _update(team: Team, m: int) -> None:
    belief, h, gain, sums = team.scratch.belief, team.design[m], team.gain, team.sums
    for i in range(m):
        scale(h, team.presence[i], team.design[i], belief.n)
        variance = update_root(belief, h, team.noise[i], gain, True)
        innovation = team.value[i] - dot(h, belief.mean, belief.n)
        update_mean(belief, gain, innovation)
        nis = innovation / variance * innovation
        sums[0], sums[1] = sums[0] - 0.5 * (LOG_TWO_PI + math.log(variance) + nis), sums[1] + nis


@inline
def _write_signal_mean(signal: Output, t: int, belief: Belief, sensors: Sensors) -> None:
    """Write no more than a Newton step needs."""
    for i in range(sensors.m):
        signal.mean[t, i] = dot(sensors.values.H[t, i], belief.mean, belief.n) + sensors.values.offset[t, i]


@inline
def _write(team: Team, scratch: Scratch, belief: Belief, beliefs: Belief, count: int) -> None:
    """Write each member's outputs at the present step, by way of an ordinary belief."""
    member = team.leader
    for w in range(LANES if given(member.state) or given(member.signal) else 0):
        if member.first <= team.step < member.stop:
            scratch.t = member.start + team.step
            take_member(belief, beliefs, w, count)
            if given(member.cov):
                member.state.cov = member.cov
            if not (count or given(member.state)):
                _write_signal_mean(member.signal, scratch.t, belief, scratch.sensors)
            elif given(member.signal):
                read(scratch.sensors, scratch.t)
                write_beliefs(scratch, member.state, member.signal, belief, -1)
            else:
                write(member.state, scratch.t, belief, belief.n, -1)
        member = member.next


@entry
def filter_team(team: Team, scratch: Scratch, stop: int) -> int:
    """Filter until that step, and keep records or else write the outputs. A failure leaves `sums` not finite."""
    transition, n, together = scratch.transition, scratch.transition.n, abreast(team.scratch)
    while team.step < stop:
        member = team.leader
        for w in range(LANES):
            require(prepare(transition, member.start + team.step) == status.DONE)
            if transition.steps[transition.slot] != member.dt:
                member.dt = transition.steps[transition.slot]
                _put_transition(team, w, transition)
            if given(transition.drift):
                _put(team.scratch.transition.drift, w, transition.drift, n, True)
            _put_row(team, w, scratch.sensors, member.sites, member.start + team.step)
            member = member.next
        predict(together, False)
        _update(abreast(team), scratch.sensors.m)
        if given(together.records):
            record(together.records, together.belief, False)
        else:
            _write(team, scratch, scratch.belief, team.scratch.belief, n)
        team.step += 1
    return status.DONE


@quick_entry
def begin_team_backward(team: Team) -> None:
    """Start at the last step, whose e have their prior."""
    noises = abreast(team.backward.noises)
    for j in range(noises.n):
        noises.mean[j] = 0.0
        for i in range(noises.n):
            noises.root[j, i] = 1.0 if i == j else 0.0


@entry
def smooth_team(team: Team, backward: Backward, scratch: Scratch, stop: int) -> int:
    """Smooth back to that step, using up the records. Then `backward` has the leader's noises."""
    records, noises, joint = abreast(team.scratch.records), abreast(team.backward.noises), abreast(team.backward.joint)
    n, has_roots = joint.n, not backward.mean_only
    while team.step > stop:
        end, team.step = records.end, team.step - 1
        start, width, extra, _, records.end = locate(records, end, n)
        link, noise = as_matrix(records.data[start:], width), as_matrix(records.data[start - extra * n :], n)
        smooth_mean(joint, noises, link, records.data[end - 1 - width :], width)
        if has_roots:
            map_root(joint, noises, link, width)
            carry_root_back(noises, joint, noise, extra)
        _write(team, scratch, backward.joint, team.backward.joint, n * has_roots)
    take_member(backward.noises, team.backward.noises, 0, n)
    return status.DONE
