"""Many short series under one linear Gaussian model, with no Python for each."""

from typing import Any

import numpy as np

from .._compiled.lanes import aligned
from ..inference.engine import Engine
from ..inference.passes import Borrowed, Job, Moments, new_track, writing
from ..inference.smoother import BLOCK, new_tape
from ..kernels.backward import backward
from ..kernels.belief import Belief
from ..kernels.forward import forward
from .kernels.followers import Followers
from .kernels.sweep import Patterns, Sweep, hash_patterns, run_teams

TEAM = 128
"""The most followers of one leader. More would spread its cost further, but their means would leave the cache."""
_TASK = 3e8
"""Rough operations in a task: a fraction of a second, so that Ctrl-C and a progress bar get their turn."""


def suits(job: Job) -> bool:
    """Say whether a job's series, which lie end to end, can be run as a fleet."""
    if job.gate is not None or not job.series.y.size:
        return False
    try:
        with Borrowed(job) as smoother:
            engine, rig = smoother.engine, smoother.engine.rig
            has_own_rows = engine.structure.rows or rig.tables.varying(job.series.rows)
            return rig.gaussian and not (has_own_rows or engine.functions or rig.hooks.any)
    except (ValueError, TypeError):  # The fault may lie with one series. Running them apart finds out which.
        return False


class Fleet:
    """A job whose series lie end to end between `bounds`. Run each of `tasks()`, from any threads.

    Attributes:
        loglik: That of each series. It stays NaN for one that must be run alone, because it is long or it failed.
        tracks: The wanted tracks, as `passes.infer` names them.
        places: If series share covariances, the row of the state's at which each series' own begin. Otherwise None.
        is_uniform: Whether they all share the same.
    """

    def __init__(self, job: Job, bounds: Any, wanted: tuple[str, ...], full: bool, skipped: list[int]) -> None:
        self.job, self.bounds, self.full = job, bounds.astype(np.int64), full
        with Borrowed(job) as smoother:
            engine = smoother.engine
            self.n, self.m = n, m = engine.structure.n, engine.rig.m
            wraps = engine.angles is not None or engine.rig.sensors.angles is not None
            may_share = wanted in ((), ("state",)) and full and not (engine.rig.sensors.varying or wraps)
        self.smooths, self.lengths = job.smooth and bool(wanted), np.diff(self.bounds)
        is_short = self.lengths * (3 * n * n + 2 * n + 1) <= BLOCK
        is_short[skipped] = False
        self.members = np.flatnonzero(is_short).astype(np.int64)
        self.edges = np.arange(len(self.members) + 1, dtype=np.int64)
        self.longest = int(self.lengths[self.members].max(initial=1))
        self.places: Any = None
        self.is_uniform = False
        rows = stored = len(job.series)
        if may_share and len(self.members) > 1:
            stored = self._form_teams()
        self.loglik, self.tracks = np.full(len(self.lengths), np.nan), {}
        for name in wanted:
            k = n if name in ("state", "predicted") else m
            self.tracks[name] = Moments(np.empty((rows, k)), np.empty((stored, k, k) if full else (rows, k)))

    def _form_teams(self) -> int:
        """Put series with the same gaps and steps together, and return how many rows of covariances they need."""
        series, lengths = self.job.series, self.lengths
        patterns = Patterns(count=len(lengths), m=self.m, bounds=self.bounds, y=np.ascontiguousarray(series.y))
        patterns.dt, patterns.uneven, patterns.hashes = series.dt, len(series.dt) > 1, np.empty_like(lengths)
        hash_patterns.call(patterns.address)
        members = self.members[np.lexsort((patterns.hashes[self.members], lengths[self.members]))]
        is_new = np.append(True, (np.diff(patterns.hashes[members]) != 0) | (np.diff(lengths[members]) != 0))
        if is_new.all():
            return len(series)
        positions = np.arange(len(members))
        first = np.maximum.accumulate(np.where(is_new, positions, 0))
        most = min(TEAM, BLOCK // (3 * self.n * self.longest) if self.smooths else TEAM)
        leads = (positions - first) % (most + 1) == 0
        self.members, self.edges = members, np.append(positions[leads], len(members)).astype(np.int64)
        leader = np.arange(len(lengths))
        leader[members] = members[np.maximum.accumulate(np.where(leads, positions, 0))]
        room = np.where(leader == np.arange(len(lengths)), lengths, 0)
        self.places = (np.cumsum(room) - room)[leader]
        self.is_uniform = len(members) == len(lengths) and not is_new[1:].any()
        return int(room.sum())

    def tasks(self, cores: int) -> list[tuple[int, int]]:
        """Split the teams into ranges of about equal work. A small fleet is one task."""
        n, m, leaders = self.n, self.m, self.members[self.edges[:-1]]
        each = (8 * n + 4 * m) * n * n + 300 + (np.diff(self.edges) - 1) * (n * (n + m) + 10)
        work = np.cumsum(self.lengths[leaders] * each.astype(float))
        if not len(work):
            return []
        count = 1 if work[-1] < _TASK / 100 else cores * int(1 + work[-1] / _TASK / cores)
        cuts = np.unique([0, *np.searchsorted(work, work[-1] * np.arange(1, count) / count), len(work)]).tolist()
        return list(zip(cuts, cuts[1:], strict=False))

    def _followers(self, engine: Engine) -> Followers:
        n, count = self.n, int(np.diff(self.edges).max()) - 1
        team = Followers(starts=np.zeros(count, np.int64), loglik=aligned(count), values=aligned(self.m, count))
        team.uneven = len(self.job.series.dt) > 1
        team.inputs, team.product = aligned(2, 3 * n + engine.structure.controls, count)
        team.means = aligned(self.longest if self.smooths and count else 1, 3 * n, count)
        return team

    def run(self, task: tuple[int, int]) -> None:
        """Work out the results of a range of teams."""
        with Borrowed(self.job) as smoother:
            engine: Any = smoother.engine
            rewind: Any = smoother.rewind
            tracks = {}
            for name, (mean, spread) in self.tracks.items():
                tracks[name] = track = new_track(engine, name, 0, self.full)
                track.mean = mean
                setattr(track, "cov" if self.full else "variance", spread)
            sweep = Sweep(run=engine.run, forward=forward.address, state=tracks.get("state"), loglik=self.loglik)
            sweep.bounds, sweep.members, sweep.edges = self.bounds, self.members, self.edges
            (sweep.first, sweep.last), sweep.followers = task, self._followers(engine)
            sweep.start = Belief(self.n, self.n)
            sweep.start.load(engine.start)
            if self.places is not None and tracks:
                sweep.covs, sweep.places = self.tracks["state"].spread, self.places
            engine.run.may_settle = engine.is_steady and tracks.keys() <= {"state"}
            if self.smooths:
                sweep.rewind, sweep.backward = rewind, backward.address
                engine.run.tape = new_tape(self.n, 4 * self.longest)  # Records are longer while the state is diffuse.
                rewind.state, rewind.signal, rewind.tape = tracks.get("state"), tracks.get("signal"), engine.run.tape
                rewind.mean_only, rewind.draws = False, None
            with writing(engine, {} if self.smooths else tracks):
                run_teams.call(sweep.address)
            engine.run.tape = rewind.state = rewind.signal = rewind.tape = None
            while engine.supply and engine.supply.errors:  # An ordinary error comes again when its series runs alone.
                if not isinstance(error := engine.supply.errors.pop(), Exception):
                    raise error
