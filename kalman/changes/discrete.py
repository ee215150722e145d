"""The evidence for a segment of small counts, or of values that take only a few levels.

Such values are far from normal. A spell of zeros is calm and a burst is wild, though nothing has changed.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ..arrays import Array
from .kernels import counts as kernels

SCATTERS = {0.0: 0.6, 0.06: 0.08, 0.15: 0.08, 0.4: 0.08, 1.0: 0.08, 2.5: 0.08}
"""The prior over a rate's relative variance from row to row. With none, the counts are Poisson."""
MOTIONS = (
    (1.0, 0.0, (0.003, 0.01, 0.03, 0.1)),
    (0.98, 0.4, (0.02, 0.07)),
    (0.96, 0.0, (0.02, 0.06)),
    (0.85, 0.0, (0.06, 0.2)),
    (0.6, 0.0, (0.1, 0.3, 0.9)),
)
"""A memory, a momentum and some paces: random walks, smooth swings, and slow and quick autoregressions."""
WANDERING = np.array([(*motion, pace, scatter) for *motion, paces in MOTIONS for pace in paces for scatter in SCATTERS])
STEADY = 0.25
"""The prior probability that a rate does not wander. It sets the balance between missing a step and marking a drift."""
CHOOSING_ROWS = 2_000
"""The kind of wandering is chosen from so many rows."""
LEAST_EXPOSURE = 0.05
"""A season is fitted as a sum of waves, which can dip below zero. It leaves at least this share of the mean rate."""
FLICKER = 0.6
"""A run of k rows ends with probability FLICKER / (k + 1), as a random walk returns to an edge that it has crossed."""
CROSSINGS = np.array([0.002, 0.01, 0.03, 0.06, 0.1, 0.2])
"""Or it ends at one of these rates, by either edge."""
MOST_LEVELS = 8
"""With more levels, rounded values are close enough to normal."""
WHOLE, MOST_STEPS = 1e-3, 1e6
"""Values lie on a grid if they are within this share of a step from it, and span no more than so many steps."""


class Counts:
    """Counts with a constant rate, or one that scatters, or one that wanders.

    Of the many ways to wander, the one that best explains the whole column stands for all, in every segment. Otherwise
    a rate that lay between two of them would seem to change from one to the other.
    """

    def __init__(self, counts: Array, season: Array, times: Array) -> None:
        exposure = np.maximum(counts.mean() + season, LEAST_EXPOSURE * counts.mean())
        self.table = np.column_stack([counts, exposure, times, gammaln(counts + 1)])
        each = _running(self.table[:CHOOSING_ROWS], WANDERING)[:, -1]
        best = WANDERING[each.argmax()]
        shares = np.resize(list(SCATTERS.values()), len(each))
        wandering = (1 - STEADY) * np.average(np.exp(each - each.max()), weights=shares)
        self.kinds = np.array([(1.0, 0.0, 0.0, 0.0), (1.0, 0.0, 0.0, best[kernels.SCATTER]), best])
        self.priors = np.log([STEADY / 2, STEADY / 2, wandering])

    def evidence(self, start: int, stop: int) -> float:
        """Return the log-probability of some values."""
        return float(np.logaddexp.reduce(self.priors + _running(self.table[start:stop], self.kinds)[:, -1]))

    def shifts(self) -> Array:
        """Return that of all the values, if a steady rate steps after each number of them."""
        before, after = (_running(table, self.kinds[:2]) for table in (self.table, self.table[::-1].copy()))
        return np.logaddexp.reduce(self.priors[:2, None] + before + after[:, ::-1])


def _running(table: Array, kinds: Array) -> Array:
    totals = np.zeros((len(kinds), len(table) + 1))
    kernels.running_evidence.call(table, len(table), kinds, len(kinds), totals)
    return totals


def _dirichlet(tallies: Any, prior: Array) -> float:
    """Return the log-probability of sequences with those tallies of outcomes, along the last axis."""
    totals = gammaln(prior.sum(axis=-1)) - gammaln((prior + tallies).sum(axis=-1))
    return float(totals.sum() + (gammaln(prior + tallies) - gammaln(prior)).sum())


class Levels:
    """Levels 0, 1, 2 and so on: independent, or a Markov chain, or what rounding leaves of a value that wanders."""

    def __init__(self, levels: Array) -> None:
        self.levels, self.size = levels.astype(np.int64), int(levels.max()) + 1
        each = np.arange(self.size)
        self.short_moves = 0.25 ** np.maximum(np.abs(each[:, None] - each) - 1, 0)
        longest = np.diff(np.flatnonzero(np.diff(levels)), prepend=-1, append=len(levels) - 1).max()
        self.flickers = FLICKER / np.arange(2, longest + 2)
        stays = np.log1p(-self.flickers - CROSSINGS[:, None])
        self.lasts = stays.cumsum(axis=1) - stays

    def _rounded(self, levels: Any) -> float:
        """Return the log-probability of the runs of a value that wanders, given its first level.

        It flickers while it is near the edge of a level. The longer a run has lasted, the less likely it is to end,
        and to end by the edge at which it began.
        """
        ends = np.flatnonzero(np.diff(levels))
        ages, moves = np.diff(ends, prepend=-1, append=len(levels) - 1) - 1, levels[ends + 1] - levels[ends]
        is_back = np.append(0.5, moves[1:] * moves[:-1] < 0)[: len(moves)]
        has_one_edge = levels[ends] % (self.size - 1) == 0
        hazards = self.flickers[ages[:-1]] * np.where(has_one_edge, 1.0, is_back)
        hazards = hazards + np.outer(CROSSINGS, np.where(has_one_edge, 1.0, 0.5))
        each = self.lasts[:, ages].sum(axis=1) + np.log(hazards).sum(axis=1)
        sizes = _dirichlet(np.bincount(np.abs(moves), minlength=self.size)[1:], self.short_moves[0, 1:])
        return float(np.logaddexp.reduce(each)) - math.log(len(each)) + sizes

    def evidence(self, start: int, stop: int) -> float:
        """Return the log-probability of some values."""
        levels, size = self.levels[start:stop], self.size
        if not len(levels):
            return 0.0
        moves = np.bincount(levels[:-1] * size + levels[1:], minlength=size * size).reshape(size, size)
        chains = np.logaddexp(self._rounded(levels), _dirichlet(moves, self.short_moves)) - math.log(size)
        return float(np.logaddexp(chains, _dirichlet(np.bincount(levels, minlength=size), np.ones(size)))) - math.log(3)

    def shifts(self) -> Array:
        """Levels have no mean that could step while all else carries on."""
        return np.full(len(self.levels) + 1, -np.inf)


class Discrete(NamedTuple):
    """A column of whole steps. To compare with a line's density, each probability is spread over a step."""

    family: Counts | Levels
    seen_before: Any
    """The number of values before each row, and after the last."""
    step: float

    def evidence(self, start: int, stop: int) -> float:
        """Return the log-evidence for some rows."""
        start, stop = self.seen_before[start], self.seen_before[stop]
        return self.family.evidence(start, stop) - (stop - start) * math.log(self.step)

    def shifts(self) -> Array:
        """Return the log-evidence for one step at each row."""
        return self.family.shifts()[self.seen_before[:-1]] - self.seen_before[-1] * math.log(self.step)


def discrete(column: Array, season: Array, times: Array) -> Discrete | None:
    """Return a column as counts that fall as low as 1, or as a few levels: the more probable, if it can be either."""
    is_seen = ~np.isnan(column)
    values = column[is_seen]
    distinct = np.unique(values)
    if len(distinct) < 2:
        return None
    step = np.diff(distinct).min()
    levels, lowest = (values - distinct[0]) / step, distinct[0] / step
    if levels.max() > MOST_STEPS or np.abs(levels - levels.round()).max() > WHOLE:
        return None
    families: list[Counts | Levels] = []
    if min(abs(lowest), abs(lowest - 1)) < WHOLE:
        families.append(Counts((levels + lowest).round(), season[is_seen] / step, times[is_seen]))
    if levels.max().round() < MOST_LEVELS:
        families.append(Levels(levels.round()))
    best = max(families, key=lambda family: family.evidence(0, len(values)), default=None)
    return Discrete(best, np.append(0, is_seen.cumsum()), step) if best else None
