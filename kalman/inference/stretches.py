"""One long series as a team: cut into `LANES` overlapping stretches, which are filtered and smoothed abreast.

Most filters forget where they started. So a stretch can begin from a wrong belief, some rows before those that it
answers for, and in a smoother it also runs on past them. Neighbours must agree to rounding where they join. If they do
not, or if the team gives up, the series is run row by row.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._compiled.abreast import Diverged
from .._compiled.blueprints import Blueprint
from .._compiled.lanes import LANES, aligned
from .._compiled.structs import UNSET
from ..arrays import Array
from ..kernels.algebra import EPSILON
from ..kernels.filter import restart
from ..kernels.packing import HEADER, LOGLIK, NIS
from ..kernels.records import Records, record_size
from ..kernels.team import MOST_STATES, Team, begin_team_backward, filter_team, put_member, smooth_team
from .engine import Engine

FEWEST_ROWS = 3000
"""A shorter series gains less than it takes to find out how soon its filter forgets."""
HEAD = 32
"""The first rows, and the first after a diffuse phase, are unlike the rest. So they go one by one."""
AGREED, ROUNDINGS = 1e-12, 32
"""Two beliefs are the same if they differ by this share of a standard deviation, and so many roundings of a mean."""
MOST_ROUNDING = 1e-7
"""The rounding of one element's mean reaches the others. It may excuse no more than this share of their deviations."""
MARGIN, SPARE = 2, 0.002
"""A stretch may have to lose 15 digits of its error where the trial lost 12, and has other gaps. So it warms up for so
many times as long, and for at least that share of the series, which costs next to nothing."""
MOST_OVERLAP = 0.1
"""If neighbours would have more than this share of the rows in common, a team gains too little."""
FEW_CHANGES = 0.02
"""If a smaller share of the rows differ from the last in their gaps, the steady state is quicker."""


@functools.lru_cache(maxsize=64)
def _blueprint(n: int, m: int, smooths: bool, drifts: bool) -> Blueprint[Team]:
    return Blueprint(Team(n, m, smooths, drifts))


def new_team(engine: Engine, steps: int, records: Records | None = None) -> Team:
    """Return a team for an engine's model. A smoother's has room for so many steps, in those records if they have."""
    n, smooths = engine.system.n, engine.layout.smooths
    team = _blueprint(n, engine.channel.m, smooths, engine.scratch.transition.drift is not None).build()
    if smooths:
        size = steps * record_size(n, 0) * LANES
        if not records or len(records.data) < size:
            records = Records(data=aligned(size, make=np.empty))
        team.scratch.records, records.end = records, 0
    return team


def suits_a_team(engine: Engine) -> bool:
    """Say whether each row is a linear step and a Gaussian update, with no more to do or to write."""
    scratch, sensors = engine.scratch, engine.scratch.sensors
    has_more = (
        (engine.layout.smooths and (scratch.state or scratch.signal))
        or scratch.jumps is not None
        or sensors.gate
        or scratch.predicted
        or scratch.predicted_signal
    )
    is_linear = not engine.channel.measurement.needs_linearising and engine.channel.values.angles is None
    is_gaussian = not sensors.sites or sensors.sites.fixed
    asks_python = engine.system.calls_python and (len(engine.dt) > 1 or engine.system.is_varying)
    return engine.system.n <= MOST_STATES and is_linear and is_gaussian and not (has_more or asks_python)


def is_mostly_steady(engine: Engine) -> bool:
    """Say whether the first rows have so few gaps that the covariance is mostly steady."""
    if not engine.scratch.may_be_steady:
        return False
    some = slice(0, FEWEST_ROWS)
    gaps, steps = np.isnan(engine.channel.y[some]), engine.dt[some]
    changes = np.count_nonzero(gaps[1:] != gaps[:-1]) / gaps.shape[1] + np.count_nonzero(steps[1:] != steps[:-1])
    return bool(changes < FEW_CHANGES * len(gaps))


def _stds(beliefs: Array) -> Array:
    """Return the standard deviations of some beliefs, each a mean above a root. None is quite zero."""
    return np.sqrt(np.square(beliefs[1:]).sum(axis=0)) + 1e-300


@np.errstate(all="ignore")
def _mean_tolerance(beliefs: Array) -> float:
    """Return by how many standard deviations their means may differ from others that are the same."""
    return AGREED + min(ROUNDINGS * EPSILON * float((np.abs(beliefs[0]) / _stds(beliefs)).max()), MOST_ROUNDING)


@np.errstate(all="ignore")
def _disagreement(one: Array, other: Array, mean_tolerance: float) -> float:
    """Return how far apart beliefs are, as a multiple of what counts as the same."""
    apart = np.abs(one - other)
    apart[0] = (apart[0] - ROUNDINGS * EPSILON * np.abs(one[0])) * (AGREED / mean_tolerance)
    return float((apart / _stds(one)).max()) / AGREED


def _members(beliefs: Any) -> Array:
    """Return a copy of each member's mean above its root, shape (1 + n, n, LANES)."""
    n = beliefs.n
    return np.concatenate([beliefs.mean[None], beliefs.root[:n]])[:, : n * LANES].reshape(1 + n, n, LANES)


class Stretches:
    """Runs the rest of an engine's series as a team, for as long as that succeeds.

    Attributes:
        may_pay: False once it has not.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.smooths, self.n = engine, engine.layout.smooths, engine.system.n
        self.may_pay = engine.rows >= FEWEST_ROWS and not is_mostly_steady(engine)
        self._warm_up, self._team = 0, UNSET

    def forward(self, filter_until: Callable[[int], None]) -> bool:
        """Filter a head of the series with that function, and say whether the team could take all the rest."""
        engine, scratch = self.engine, self.engine.scratch
        if not (self.may_pay and suits_a_team(engine)):
            return False
        while scratch.belief.d and scratch.t < engine.rows // 2:
            filter_until(scratch.t + HEAD)
        if scratch.belief.d:
            return False
        filter_until(scratch.t + HEAD + (engine.rows - scratch.t - HEAD) % LANES)
        self.first, self._head = scratch.t, engine.conclude()[1]
        return self._attempt(self._filter)

    def backward(self, backward: Any) -> bool:
        """Smooth the team's rows, and leave `backward` at the head's last. Say whether that succeeded."""
        return self._attempt(functools.partial(self._smooth, backward))

    def _attempt(self, run: Callable[[], bool]) -> bool:
        """If a run fails, go back to the end of the head, where any error will be met again and explained."""
        try:
            self.may_pay = run()
        except (Diverged, ValueError):
            self.may_pay = False
        if not self.may_pay:
            self._resume(self._head, self.first)
        return self.may_pay

    def _resume(self, packed: Array, t: int) -> None:
        scratch = self.engine.scratch
        restart.call(scratch.address, packed, t, True)
        scratch.belief.loglik, scratch.belief.nis = packed[LOGLIK], packed[NIS]

    def _body(self, packed: Array) -> Array:
        return packed[HEADER : HEADER + (1 + self.n) * self.n].reshape(1 + self.n, self.n)

    def _find_warm_up(self) -> int:
        """Follow the head's belief and a wrong one until they agree. Return zero if that would take too long."""
        engine, beliefs = self.engine, [self._head, self._head.copy()]
        tolerance = _mean_tolerance(self._body(self._head))
        self._body(beliefs[1])[0] += tolerance / AGREED * self._body(self._head)[1:].sum(axis=0)
        most = MOST_OVERLAP * (engine.rows - self.first) / (MARGIN * (1 + self.smooths))
        done, rows = 0, HEAD
        while rows <= most:
            for k, belief in enumerate(beliefs):
                self._resume(belief, self.first + done)
                engine.filter_until(self.first + rows)
                beliefs[k] = engine.conclude()[1]
            one, other = map(self._body, beliefs)
            left = AGREED * _disagreement(one, other, max(tolerance, _mean_tolerance(one)))
            if left <= AGREED:
                return LANES * math.ceil(max(MARGIN * rows, SPARE * engine.rows) / LANES)
            # The share of the difference that is left decays about exponentially. It may grow at first.
            done, rows = rows, math.ceil(1.1 * rows * math.log(AGREED) / math.log(left)) if left < 0.5 else 4 * rows
        return 0

    def _filter(self) -> bool:
        engine, scratch = self.engine, self.engine.scratch
        self._warm_up = warm_up = self._warm_up or self._find_warm_up()
        if not warm_up:
            return False
        overlap = warm_up * (1 + self.smooths)
        stride = (engine.rows - self.first - overlap) // LANES
        self._steps, self._join = stride + overlap, stride + warm_up
        self._team = team = new_team(engine, self._steps, self._team and self._team.scratch.records)
        self._resume(self._head, self.first)
        for w, member in enumerate(team.members):
            member.start, member.first = self.first + w * stride, warm_up if w else 0
            member.stop = self._join if member.next else self._steps
            member.sites, member.state, member.signal = scratch.sensors.sites, scratch.state, scratch.signal
            put_member.call(team.address, w, scratch.belief.address)

        beliefs, sums = [], []
        for stop in (warm_up, self._join, self._steps):
            while team.step < stop:
                filter_team.call(team.address, scratch.address, min(stop, team.step + engine.rows_in_a_pause))
            beliefs.append(_members(team.scratch.belief))
            sums.append(team.sums.reshape(2, LANES).copy())
            team.sums[:] = 0.0
        self._tolerance = _mean_tolerance(beliefs[1])
        apart = _disagreement(beliefs[1][..., :-1], beliefs[0][..., 1:], self._tolerance)
        if not (apart <= 1 and np.isfinite(sums).all()):
            return False
        last = self._head.copy()
        last[[LOGLIK, NIS]] = sums[0][:, 0] + sums[1].sum(axis=1) + sums[2][:, -1]
        self._body(last)[:] = beliefs[2][..., -1]
        self._resume(last, engine.rows)
        return True

    def _smooth(self, backward: Any) -> bool:
        team, scratch, noises = self._team, self.engine.scratch, []
        for member in team.members:
            member.state, member.signal = backward.state, backward.signal
        begin_team_backward.call(team.address)
        for stop in (self._join, self._warm_up, 0):
            while team.step > stop:
                step = max(stop, team.step - self.engine.rows_in_a_pause)
                smooth_team.call(team.address, backward.address, scratch.address, step)
            noises.append(_members(team.backward.noises))
        scratch.t = self.first - 1
        return _disagreement(noises[1][..., 1:], noises[0][..., :-1], self._tolerance) <= 1
