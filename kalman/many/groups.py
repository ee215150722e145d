"""Many short series under one model, with no Python for each."""

import contextlib
import math
from itertools import pairwise
from typing import Any, Self

import numpy as np

from .._compiled.abreast import Diverged
from .._compiled.lanes import LANES, aligned
from .._compiled.structs import UNSET
from ..inference.engine import Engine, first_alike_rows
from ..inference.job import STATES, Job, Moments
from ..inference.kernels.laplace_smoother import Climb
from ..inference.kernels.opening import Progress
from ..inference.neighbours import no_sites
from ..inference.passes import new_output
from ..inference.smoother import BLOCK, Smoother
from ..inference.streaks import give_hindsight
from ..inference.stretches import FEWEST_ROWS, is_mostly_steady, new_team, suits_a_team
from ..kernels.belief import Belief
from ..kernels.outputs import Output
from ..kernels.packing import HEADER, packed_size
from ..kernels.records import Records, record_size
from ..kernels.sites import Sites
from ..kernels.stream import NEVER
from .kernels.batch import Batch, Patterns, hash_patterns, run_groups
from .kernels.means import Group
from .kernels.teams import Roster, run_teams
from .parallel import cores, map_series

GROUP = 128
"""The most series in a group. More would spread its cost, but their means would not fit the cache."""
MOST_LASTS = 1 << 24
"""The most numbers that are kept in case of a forecast. Beyond that, each series is run again for one."""
NEWTON_PASSES = 6
"""About how many a mode takes."""
_TASK = 3e8
"""Rough operations in a task: a fraction of a second, so that Ctrl-C and a progress bar get their turn."""


def suits(job: Job) -> bool:
    """Say whether a job's series, which lie end to end, can be run as `Groups`."""
    if not job.series.y.size:
        return False
    try:
        engine = job.engine()
    except (ValueError, TypeError):  # The fault may lie with one series. Running them apart finds out which.
        return False
    channel = engine.channel
    if channel.measurement.varying(job.series.rows) or engine.system.structure.rows or channel.densities:
        return False
    # A joint mode is steered from Python if it takes linearising or turning angles, as are some matched moments.
    has_modes = not channel.measurement.is_gaussian and (job.smooth or engine.layout.diffuse)
    turns = channel.measurement.has_heavy_tails and channel.values.angles is not None
    matches = channel.method.moments and (channel.measurement.has_heavy_tails or not job.smooth)
    return not (has_modes and (channel.measurement.needs_linearising or matches or turns))


def _shares_gains(engine: Engine) -> bool:
    """Say whether series with the same gaps and steps have the same gains, and nothing else moves their means."""
    values = engine.channel.values
    wraps = engine.system.angles is not None or values.angles is not None
    is_linear = engine.channel.shape.is_plain and not engine.functions
    has_own_noise = engine.scratch.jumps is not None or (engine.Q is not None and len(engine.Q) > 1)
    if wraps or not is_linear or values.varying or has_own_noise:
        return False
    # An observation with no noise fixes part of a diffuse state outright, and not through a gain.
    noises = values.variance if values.R is None else np.linalg.eigvalsh(np.nan_to_num(values.R))
    return not engine.layout.diffuse or bool(noises.min() > 0)


class Groups:
    """A job whose series lie end to end between `bounds`. Its gate, if it has one, has no hindsight.

    Attributes:
        loglik: That of each series. It is not finite for one that must be run alone, because it is long or it failed.
        outputs: Those that are wanted, by name.
        places: If series share covariances, the row of the state's at which each series' own begin. Otherwise None.
        is_uniform: Whether they all share the same.
        lasts: If the state is wanted and they are not too large, each series' last belief as `Batch` leaves it.
        rejected: If there is a gate, what it left out.
        calls_python: Whether the model has plain Python functions, for which threads would only contend.
        guesses: If they are set, the signals from which to seek each mode.
    """

    paths: Any = None
    guesses: Any = None
    sites: Any = None
    marks_failures = False

    def __init__(
        self, job: Job, bounds: Any, skipped: Any, wanted: tuple[str, ...] = (), full: bool = True, starts: Any = None
    ) -> None:
        """`skipped` indexes the series to leave out, and `starts` has a packed belief for each to go on from."""
        self.job, self.bounds, self.full = job, bounds.astype(np.int64), full
        self.has_modes = job.smooth and starts is None and not job.measurement.is_gaussian
        self.smooths, self.lengths = self.has_modes or (job.smooth and bool(wanted)), np.diff(self.bounds)
        engine = job.engine(self.smooths)
        self.priors = engine.start[None] if starts is None else starts
        self.calls_python = any(each.call.evaluate < 0 for each in engine.functions + engine.channel.functions)
        self.n, self.m, self.columns = engine.system.n, engine.channel.m, engine.layout.columns
        is_short = self.lengths * record_size(self.n, 0) <= BLOCK
        is_short[skipped] = False
        if job.smooth and starts is None and engine.system.rotations:  # `oriented` may have to turn their priors.
            is_short &= ~np.isnan(job.series.y[self.bounds[:-1]]).any(axis=1)
        self.members = np.flatnonzero(is_short).astype(np.int64)
        self.edges = np.arange(len(self.members) + 1, dtype=np.int64)
        self.longest = int(self.lengths[self.members].max(initial=1))
        H = engine.channel.values.H
        has_own_regressors = len(H) > 1 and engine.layout.diffuse and engine.scratch.alike_from != NEVER
        self.alike_from = first_alike_rows(engine.channel.y, H, self.bounds) if has_own_regressors else None
        self.places: Any = None
        self.is_uniform = False
        rows = stored = len(job.series)
        can_share = wanted in ((), ("state",)) and not (starts is not None and engine.layout.diffuse)
        if can_share and len(self.members) > 1 and _shares_gains(engine):
            stored = self._form_groups()
        self.loglik, self.outputs = np.full(len(self.lengths), np.nan), {}
        self._shape_of_lasts = shape = len(self.lengths), packed_size(self.n, self.n, self.n * engine.layout.diffuse)
        self.lasts = np.zeros(shape) if "state" in wanted and math.prod(shape) <= MOST_LASTS else None
        self.rejected = None if job.gate is None else np.zeros(job.series.y.shape, np.int64)
        for name in wanted:
            k = self.n if name in STATES else self.m
            spread = np.empty((stored, k, k) if full or name in STATES else (rows, k))
            self.outputs[name] = Moments(np.empty((rows, k)), spread)

    def _form_groups(self) -> int:
        """Put series with the same gaps and steps together, and return how many rows of covariances they need."""
        series, lengths = self.job.series, self.lengths
        patterns = Patterns(count=len(lengths), m=self.m, bounds=self.bounds, y=np.ascontiguousarray(series.y))
        patterns.dt, patterns.uneven, patterns.hashes = series.dt, len(series.dt) > 1, np.empty_like(lengths)
        if len(self.priors) > 1:
            patterns.roots, patterns.root_size = self.priors[:, HEADER + self.n :].view(np.int64), self.n**2
        hash_patterns.call(patterns.address)
        members = self.members[np.lexsort((patterns.hashes[self.members], lengths[self.members]))]
        is_new = np.append(True, (np.diff(patterns.hashes[members]) != 0) | (np.diff(lengths[members]) != 0))
        if is_new.all():
            return len(series)
        positions = np.arange(len(members))
        first = np.maximum.accumulate(np.where(is_new, positions, 0))
        most = min(GROUP, BLOCK // (self.columns * self.longest) if self.smooths else GROUP)
        begins = (positions - first) % max(most, 1) == 0
        self.members, self.edges = members, np.append(positions[begins], len(members)).astype(np.int64)
        owner = np.arange(len(lengths))
        owner[members] = members[np.maximum.accumulate(np.where(begins, positions, 0))]
        room = np.where(owner == np.arange(len(lengths)), lengths, 0)
        self.places = (np.cumsum(room) - room)[owner]
        self.is_uniform = len(members) == len(lengths) and not is_new[1:].any()
        return int(room.sum())

    def mark_failures(self) -> None:
        """Have the tasks filter as `Streaks` first does, and mark in `rejected` all that fails."""
        self.marks_failures, self.rejected = True, np.zeros(self.job.series.y.shape, np.int64)

    def keep_sites(self) -> None:
        """Have a smoother's tasks keep its `sites`, shape (rows, m, columns), and its "filtered" states under them."""
        self.sites, (mean, cov) = no_sites(len(self.job.series), self.m), self.outputs["state"]
        self.outputs["filtered"] = Moments(np.empty_like(mean), np.empty_like(cov))
        self.lasts = np.zeros(self._shape_of_lasts)

    def draw(self, count: int, rng: np.random.Generator) -> None:
        """Have the tasks draw so many `paths` of the state, shape (count, rows, n).

        A row takes up to n numbers for its noise or its start, n for δ or a linearisation's error, and n for a jump.
        """
        rows, self.smooths, self.places = len(self.job.series), True, None
        self.members, self.edges = np.sort(self.members), np.arange(len(self.members) + 1, dtype=np.int64)
        has_jumps = self.job.series.jumps is not None
        self.paths, self.draws_per_row = np.empty((count, rows, self.n)), (2 + has_jumps) * self.n
        self.draws = rng.standard_normal((count, rows * self.draws_per_row))

    def tasks(self, cores: int) -> list[tuple[int, int]]:
        """Split the groups into ranges of about equal work. A small batch is one task."""
        n, m, firsts = self.n, self.m, self.members[self.edges[:-1]]
        each = (8 * n + 4 * m) * n * n + 300 + (np.diff(self.edges) - 1) * (n * (n + m) + 10)
        passes = NEWTON_PASSES if self.has_modes else 1
        work = np.cumsum(self.lengths[firsts] * each.astype(float) * passes)
        if not len(work):
            return []
        count = 1 if work[-1] < _TASK / 100 else cores * int(1 + work[-1] / _TASK / cores)
        cuts = np.unique([0, *np.searchsorted(work, work[-1] * np.arange(1, count) / count), len(work)]).tolist()
        return list(pairwise(cuts))

    def _new_group(self, engine: Engine) -> Group:
        n, count = self.n, int(np.diff(self.edges).max())
        group = Group(starts=np.zeros(count, np.int64), nis=aligned(count), values=aligned(self.m, count))
        group.y, group.u, group.uneven = engine.channel.y, engine.u, len(engine.dt) > 1
        group.started = self.job.start is not None
        group.inputs, group.product = aligned(2, self.columns + engine.system.structure.controls, count)
        group.means = aligned(self.longest if self.smooths and count > 1 else 1, self.columns, count)
        group.b, group.delta, group.problem = aligned(3, n, n + LANES + count)
        return group

    def _new_records(self, engine: Engine) -> Records:
        room = self.longest * record_size(self.n, self.n * engine.layout.diffuse)
        return Records(data=np.empty(room + record_size(self.n, self.n)), limit=room)

    def _new_sites(self) -> Sites:
        sites = Sites(self.longest * self.m)
        sites.fixed = True
        return sites

    def _new_climb(self, engine: Engine) -> Climb:
        """Give a smoothing engine the sites of a whole series, and return the search for their mode."""
        sensors, backward = engine.scratch.sensors, Smoother(engine).pass_back
        sensors.sites, sensors.gate = self._new_sites(), UNSET
        backward.signal, backward.mean_only = Output(), True
        return Climb(
            scratch=engine.scratch,
            backward=backward,
            guesses=self.guesses,
            matches_moments=engine.channel.method.moments,
        )

    def _new_opening(self, solver: Engine) -> Progress:
        solver.scratch.records, solver.scratch.jumps = self._new_records(solver), UNSET
        opening = Progress(climb=self._new_climb(solver))
        opening.start, opening.better = np.zeros((2, packed_size(self.n, self.n, self.n)))
        opening.used, opening.jumps = np.empty((self.longest, self.m)), np.empty((self.longest, self.n))
        return opening

    def run_all(self, threads: bool) -> Self:
        """Run every task, if `threads` on all the cores."""
        threads = threads and not self.calls_python
        for error in filter(None, map_series(self.run, self.tasks(cores() if threads else 1), threads=threads)):
            raise error
        return self

    def run(self, task: tuple[int, int]) -> None:
        """Work out the results of a range of groups."""
        engine, n = self.job.engine(self.smooths), self.n
        scratch, group = engine.scratch, self._new_group(engine)
        batch = Batch(scratch=scratch, priors=self.priors, size=self.priors.shape[1], group=group, loglik=self.loglik)
        batch.bounds, batch.members, batch.edges = self.bounds, self.members, self.edges
        batch.blank_prior, batch.blank_row, batch.lasts = np.empty(batch.size), np.empty((1, self.m)), self.lasts
        batch.alike_from = self.alike_from
        batch.sites = None if self.sites is None else self.sites.reshape(-1, self.sites.shape[2])
        if self.marks_failures:
            give_hindsight(scratch.sensors.gate, self.rejected)
        elif self.rejected is not None:
            scratch.sensors.gate.rejected = self.rejected
        if self.has_modes:
            batch.climb = self._new_climb(engine)
        elif engine.layout.diffuse and not (engine.channel.shape.all_gaussian or self.marks_failures):
            solver = self.job.engine(smooths=True)  # It must outlive the loop, which reads its values by address.
            batch.opening = self._new_opening(solver)
        if engine.layout.diffuse and self.places is not None:
            scratch.solution.replaced = Belief(n, engine.layout.columns, True)
        if self.smooths:
            scratch.records, batch.backward = self._new_records(engine), Smoother(engine).pass_back
        if self.paths is not None:
            batch.paths, batch.draws, batch.samples = self.paths, self.draws, len(self.paths)
            batch.backward.state, batch.backward.mean_only = Output(angles=engine.system.angles), True
            batch.draws_per_row = self.draws_per_row
        for name, (mean, spread) in self.outputs.items():
            own = "state" if name == "filtered" else name
            output = new_output(engine, own, 0, self.full)[0]
            output.mean = mean
            output.cov, output.variance = (spread, UNSET) if spread.ndim == 3 else (UNSET, spread)
            setattr(batch.backward if self.smooths and name in ("state", "signal") else scratch, own, output)
            if name == "state" and self.places is not None:
                batch.state, batch.covs, batch.places = output, spread, self.places
        is_plain_climb = not (engine.channel.measurement.has_heavy_tails or engine.channel.method.moments)
        if self.paths is None and is_plain_climb and suits_a_team(engine):
            self._run_teams(engine, batch, task)
        run_groups.call(batch.address, *task)

    def _run_teams(self, engine: Engine, batch: Batch, task: tuple[int, int]) -> None:
        """Run most of the series that are in no group, with those of like lengths together."""
        edges = self.edges[task[0] : task[1] + 1]
        series = self.members[edges[:-1][np.diff(edges) == 1]]
        if len(series) < LANES or self.lengths[series].sum() < FEWEST_ROWS or is_mostly_steady(engine):
            return
        series = series[self.lengths[series].argsort(kind="stable")][len(series) % LANES :]
        batch.roster = roster = Roster(series=series, count=len(series), team=new_team(engine, self.longest))
        writer = batch.backward or engine.scratch
        for member in roster.team.members:
            member.state, member.signal = writer.state, writer.signal
            member.records = self._new_records(engine) if self.smooths else UNSET
            member.sites = self._new_sites() if self.has_modes else UNSET
        if self.has_modes:
            roster.climbers = new_team(engine, self.longest, roster.team.scratch.records)
            for climber, member in zip(roster.climbers.members, roster.team.members, strict=True):
                climber.records, climber.sites, climber.signal = member.records, member.sites, Output()
        while roster.begun < roster.count:
            with contextlib.suppress(Diverged):
                run_teams.call(batch.address)
