"""Many short series under one linear Gaussian model, with no Python for each."""

from itertools import pairwise
from typing import Any

import numpy as np

from .._compiled.lanes import LANES, aligned
from .._compiled.structs import UNSET
from ..inference.engine import Engine
from ..inference.job import STATES, Job, Moments
from ..inference.passes import new_output
from ..inference.smoother import BLOCK, Smoother
from ..kernels.belief import Belief
from ..kernels.packing import HEADER
from ..kernels.records import Records, record_size
from ..kernels.stream import NEVER
from .kernels.means import Group
from .kernels.sweep import Patterns, Sweep, hash_patterns, run_groups

GROUP = 128
"""The most series in a group. More would spread its cost, but their means would not fit the cache."""
_TASK = 3e8
"""Rough operations in a task: a fraction of a second, so that Ctrl-C and a progress bar get their turn."""


def suits(job: Job) -> bool:
    """Say whether a job's series, which lie end to end, can be run as `Groups`."""
    if job.gate is not None or job.start is not None or not job.series.y.size:
        return False
    try:
        engine = job.engine()
    except (ValueError, TypeError):  # The fault may lie with one series. Running them apart finds out which.
        return False
    has_own_rows = engine.channel.measurement.varying(job.series.rows)
    return engine.channel.shape.is_plain and not (has_own_rows or engine.system.is_varying)


def _shares_gains(engine: Engine) -> bool:
    """Say whether series with the same gaps and steps have the same gains, and nothing else moves their means."""
    values = engine.channel.values
    wraps = engine.system.angles is not None or values.angles is not None
    if wraps or values.varying or (engine.Q is not None and len(engine.Q) > 1):
        return False
    # An observation with no noise fixes part of a diffuse state outright, and not through a gain.
    noises = values.variance if values.R is None else np.linalg.eigvalsh(np.nan_to_num(values.R))
    return not engine.layout.diffuse or bool(noises.min() > 0)


class Groups:
    """A job whose series lie end to end between `bounds`. Run each of `tasks()`, from any threads.

    Attributes:
        loglik: That of each series. It is not finite for one that must be run alone, because it is long or it failed.
        outputs: Those that are wanted, by name.
        places: If series share covariances, the row of the state's at which each series' own begin. Otherwise None.
        is_uniform: Whether they all share the same.
    """

    def __init__(self, job: Job, bounds: Any, wanted: tuple[str, ...], full: bool, skipped: list[int]) -> None:
        self.job, self.bounds, self.full = job, bounds.astype(np.int64), full
        self.smooths, self.lengths = job.smooth and bool(wanted), np.diff(self.bounds)
        engine = job.engine(self.smooths)
        self.n, self.m, self.columns = engine.system.n, engine.channel.m, engine.layout.columns
        is_short = self.lengths * record_size(self.n, 0) <= BLOCK
        is_short[skipped] = False
        self.members = np.flatnonzero(is_short).astype(np.int64)
        self.edges = np.arange(len(self.members) + 1, dtype=np.int64)
        self.longest = int(self.lengths[self.members].max(initial=1))
        self.places: Any = None
        self.is_uniform = False
        rows = stored = len(job.series)
        if wanted in ((), ("state",)) and len(self.members) > 1 and _shares_gains(engine):
            stored = self._form_groups()
        self.loglik, self.outputs = np.full(len(self.lengths), np.nan), {}
        for name in wanted:
            k = self.n if name in STATES else self.m
            spread = np.empty((stored, k, k) if full or name in STATES else (rows, k))
            self.outputs[name] = Moments(np.empty((rows, k)), spread)

    def _form_groups(self) -> int:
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
        most = min(GROUP, BLOCK // (self.columns * self.longest) if self.smooths else GROUP)
        begins = (positions - first) % max(most, 1) == 0
        self.members, self.edges = members, np.append(positions[begins], len(members)).astype(np.int64)
        owner = np.arange(len(lengths))
        owner[members] = members[np.maximum.accumulate(np.where(begins, positions, 0))]
        room = np.where(owner == np.arange(len(lengths)), lengths, 0)
        self.places = (np.cumsum(room) - room)[owner]
        self.is_uniform = len(members) == len(lengths) and not is_new[1:].any()
        return int(room.sum())

    def tasks(self, cores: int) -> list[tuple[int, int]]:
        """Split the groups into ranges of about equal work. A small batch is one task."""
        n, m, firsts = self.n, self.m, self.members[self.edges[:-1]]
        each = (8 * n + 4 * m) * n * n + 300 + (np.diff(self.edges) - 1) * (n * (n + m) + 10)
        work = np.cumsum(self.lengths[firsts] * each.astype(float))
        if not len(work):
            return []
        count = 1 if work[-1] < _TASK / 100 else cores * int(1 + work[-1] / _TASK / cores)
        cuts = np.unique([0, *np.searchsorted(work, work[-1] * np.arange(1, count) / count), len(work)]).tolist()
        return list(pairwise(cuts))

    def _new_group(self, engine: Engine) -> Group:
        n, count = self.n, int(np.diff(self.edges).max())
        group = Group(starts=np.zeros(count, np.int64), nis=aligned(count), values=aligned(self.m, count))
        group.y, group.u, group.uneven = engine.channel.y, engine.u, len(engine.dt) > 1
        group.inputs, group.product = aligned(2, self.columns + engine.system.structure.controls, count)
        group.means = aligned(self.longest if self.smooths and count > 1 else 1, self.columns, count)
        group.b, group.delta, group.problem = aligned(3, n, n + LANES + count)
        return group

    def run(self, task: tuple[int, int]) -> None:
        """Work out the results of a range of groups."""
        engine, n = self.job.engine(self.smooths), self.n
        scratch, group = engine.scratch, self._new_group(engine)
        sweep = Sweep(scratch=scratch, prior=engine.start, group=group, loglik=self.loglik)
        sweep.bounds, sweep.members, sweep.edges = self.bounds, self.members, self.edges
        sweep.blank_prior, sweep.blank_row = engine.start.copy(), np.empty((1, self.m))
        sweep.blank_prior[HEADER : HEADER + n] = 0.0
        if engine.layout.diffuse and self.places is not None:
            scratch.solution.replaced = Belief(n, self.columns, True)
        if len(engine.channel.values.H) > 1:
            scratch.alike_from = NEVER  # The engine took the rows for one series, but each has its own regressors.
        if self.smooths:
            room = self.longest * record_size(n, n * engine.layout.diffuse)
            scratch.records = Records(data=np.empty(room + record_size(n, n)), limit=room)
            sweep.backward = Smoother(engine).pass_back
        for name, (mean, spread) in self.outputs.items():
            output = new_output(engine, name, 0, self.full)[0]
            output.mean = mean
            output.cov, output.variance = (spread, UNSET) if spread.ndim == 3 else (UNSET, spread)
            setattr(sweep.backward if self.smooths and name in ("state", "signal") else scratch, name, output)
            if name == "state" and self.places is not None:
                sweep.state, sweep.covs, sweep.places = output, spread, self.places
        run_groups.call(sweep.address, *task)
