"""The posterior over segmentations into straight lines, each with noise of its own.

A segment's evidence takes a pass over its rows for each kind of noise, so only a shortlist of changes is weighed.
Windows of all widths propose them. The posterior over those is summed, each change of the best segmentation is moved to
its best row, each segment proposes another, and so on until the segmentation stays as it is.
"""

import bisect
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from ..arrays import Array
from .discrete import Discrete
from .hypotheses import Posterior
from .kernels import lines as kernels
from .kernels import noises
from .kernels.bank import TIE
from .paths import best_changes, empty_graph, sum_paths

FAMILIES = (
    (0.345, 0.0, [0.0]),
    (0.04, 0.0, [1.0]),
    (0.05, 0.0, [0.7, 0.3, 0.5, 0.85, 0.95]),
    (0.01, 0.0, [-0.4, -0.8]),
    (0.11, 0.45, [0.95]),
    (0.11, 0.75, [0.87]),
    (0.12, 0.85, [0.93]),
    (0.015, 0.99, [1.0]),
)
"""The prior over fixed kinds of noise: a probability, the white noise's share, and the correlations that divide it.

The last four are levels that drift under white noise. They can mimic a small shift, so their probability sets the
balance between missing one and marking a drift. The kinds that are fitted to each segment have the rest.
"""
KINDS = np.array([(rho, white, math.log(prior / len(rhos))) for prior, white, rhos in FAMILIES for rho in rhos])
ONE_SHIFT = 2 / 3
"""The prior probability that a series which changes does so by one step, and is otherwise the same.

Such a step need not pay to learn the slope and the noise again, so it stands out from a level that drifts.
"""
DISCRETE = 0.75
"""In a column of counts or of a few levels, the prior probability that a segment is that and no line under noise."""
FINER = 0.7
"""A value within this share of a step of rounding from another shows that they were not rounded to that step."""

# These set how hard the search looks, and not how it weighs what it finds.
NARROWEST, CUTS = 16, 16
"""The rows in the narrowest window, and the number of places at which a window is first tried."""
SHORT = 1_500
"""Up to so many rows, every row and every kind of noise is tried in placing a change."""
PROMISING = -4.0
"""A window proposes its best change if the log posterior odds of that, by the window alone, are above this."""
FEWEST_PROPOSALS = 6
SCORED_ROWS = 60_000
"""A segment may pass over as many candidates as keeps the rows that a round scores near this, and at least one."""
PLAUSIBLE = 5.0
"""A row whose log-probability is within this of a change's best row stands for the same change."""
MOST_ROUNDS = 12
DRIFT_SHARE = 0.25
"""Fitting a drift takes some twenty passes, so segments with less than this share of the rows have the fixed kinds."""


class Columns(NamedTuple):
    """Standardised values, shape (m, T), with each column's typical noise variance and that of its rounding."""

    y: Array
    noise: Array
    rounding: Array
    discrete: tuple[Discrete | None, ...] = ()
    """For each column, what else it may be."""

    def take(self, chosen: Any) -> "Columns":
        """Return those at some positions."""
        discrete = tuple(self.discrete[i] for i in chosen if self.discrete)
        return Columns(self.y[chosen], self.noise[chosen], self.rounding[chosen], discrete)


def _floors(columns: Columns) -> Array:
    """Return each column's least value if rows rest on it, as dry days do, and otherwise NaN.

    Rounded values repeat too, but then no others lie within a step of rounding, which is two standard deviations of it.
    """
    least = np.fmin.reduce(columns.y, axis=1)
    excess = columns.y - least[:, None]
    rests = (excess[:, 1:] + excess[:, :-1] == 0).any(axis=1)
    is_finer = ((excess > 0) & (excess < FINER * 2 * np.sqrt(columns.rounding)[:, None])).any(axis=1)
    return np.where(rests & is_finer, least, np.nan)


class Candidate(NamedTuple):
    """A change, with the log posterior odds that it is at each row from `first`, given the changes around it."""

    row: int
    first: int
    odds: Array

    def at(self, row: int) -> float:
        return float(self.odds[row - self.first]) if 0 <= row - self.first < len(self.odds) else -math.inf

    @property
    def shape(self) -> Array:
        """The probability of each of those rows, relative to that of its own."""
        return np.exp(self.odds - self.at(self.row))


class LineSearch:
    """Some columns, with the log prior odds of a change at each row.

    If the hazard `is_learned`, those are the odds of the first change, and k changes have k! times their product.
    """

    def __init__(self, columns: Columns, times: Array, odds: Array, is_learned: bool) -> None:
        self.is_learned, self.discrete = is_learned, columns.discrete or (None,) * len(columns.y)
        self.odds, self.rows, self._known = odds, len(times), dict[tuple[int, int], float]()
        self.lines = lines = kernels.LineData(columns=len(columns.y), count=len(KINDS) + 2)
        lines.fewest_for_drift = max(NARROWEST, DRIFT_SHARE * np.isfinite(columns.y).sum(axis=1).min())
        lines.y, lines.noise, lines.rounding = map(np.ascontiguousarray, columns[:3])
        lines.floor = _floors(columns)
        lines.times, lines.kinds, lines.terms = times, np.pad(KINDS, ((0, 2), (0, 0))), np.empty(lines.count)
        room = self.rows + CUTS + 1
        lines.log_gammas = gammaln((np.arange(room) + kernels.SCALE_ROWS) / 2) - gammaln(kernels.SCALE_ROWS / 2)
        lines.sums, lines.sides = np.empty((room, kernels.SUMS)), np.empty((2, room))
        lines.whitened, lines.weights = np.empty((room, 4)), np.empty((room, 3))
        self.kinds = len(KINDS) if self.rows <= SHORT else 2

    def evidence(self, start: int, stop: int) -> float:
        """Return the log-evidence for one segment."""
        if (start, stop) not in self._known:
            self._known[start, stop] = sum(self._column_evidence(i, start, stop) for i in range(len(self.discrete)))
        return self._known[start, stop]

    def _column_evidence(self, column: int, start: int, stop: int) -> float:
        line = noises.evidence.call(self.lines.address, column, start, np.array([stop]))
        discrete = self.discrete[column]
        return _either(line, discrete.evidence(start, stop)) if discrete else line

    def _gains(self, cuts: Any, kinds: int) -> Array:
        """Return the log Bayes factor for a change at each cut. Each row of `cuts` spans a window."""
        gains = np.empty(cuts.size)
        kernels.split_each.call(
            self.lines.address, cuts.ravel(), cuts.size // cuts.shape[-1], cuts.shape[-1], kinds, gains
        )
        return gains.reshape(cuts.shape)

    def _candidate(self, start: int, stop: int, near: int | None = None) -> Candidate | None:
        """Return the best change between two rows. A long series is tried coarsely, and finely `near` a row."""
        rows = np.arange(start, stop + 1)
        stride = (stop - start) // CUTS
        if self.rows <= SHORT or stride < 2:
            gains = self._gains(rows, self.kinds)
        else:
            wanted = np.zeros(len(rows), bool)
            wanted[::stride] = wanted[-1] = True
            if near is not None:
                wanted[max(near - start - stride, 0) : near - start + stride + 1] = True
            gains = np.interp(rows, rows[wanted], self._gains(rows[wanted], self.kinds))
        odds = gains[1:-1] + self.odds[start + 1 : stop]
        if not len(odds) or odds.max() == -math.inf:
            return None
        return Candidate(start + 1 + _last_best(odds), start + 1, odds)

    def _proposals(self, fewest: int, most: int) -> list[Candidate]:
        """Return the best change in each promising window that holds no better one."""
        widths = [self.rows]
        while widths[-1] > NARROWEST * (1 if self.rows <= SHORT else 8):
            widths.append(widths[-1] // (2 if self.rows <= SHORT else 4))
        tables, typical = [], np.median(self.odds[np.isfinite(self.odds)])
        for width in widths:
            starts = np.linspace(0, self.rows - width, math.ceil(2 * self.rows / width) - 1).astype(np.int64)
            cuts = starts[:, None] + np.arange(CUTS + 1) * width // CUTS
            gains = self._gains(cuts, min(self.kinds, kernels.MAIN_KINDS))[:, 1:-1]
            best = cuts[np.arange(len(cuts)), gains.argmax(axis=1) + 1]
            tables.append(
                np.column_stack([gains.max(axis=1) + typical + math.log(width / CUTS), starts, starts + width, best])
            )
        windows = np.concatenate(tables)
        found: list[Candidate] = []
        taken = [self.rows]
        for odds, *places in windows[np.argsort(-windows[:, 0].round(6), kind="stable")].tolist():
            start, stop, near = map(int, places)
            if len(found) >= (most if odds > PROMISING else fewest):
                break
            if taken[bisect.bisect_right(taken, start)] >= stop and (new := self._candidate(start, stop, near)):
                found.append(new)
                bisect.insort(taken, new.row)
        return found

    def _revised(self, changes: list[int], fewest: int) -> list[Candidate]:
        """Return the changes, each at its best row between its neighbours, and the best that could be added."""
        edges, moved = [0, *changes, self.rows], []
        for k in range(1, len(edges) - 1):
            new = self._candidate(edges[k - 1], edges[k + 1], edges[k])
            assert new is not None
            before, after = edges[k - 1], edges[k + 1]
            old, fresh = (
                self.evidence(before, t) + self.evidence(t, after) + self.odds[t] for t in (edges[k], new.row)
            )
            if fresh < old - TIE:  # Rows were compared under normal noise, which can mislead.
                new = Candidate(edges[k], new.first, np.minimum(new.odds, new.at(edges[k]) - TIE * 2))
                new.odds[new.row - new.first] += TIE * 2
            moved.append(new)
            edges[k] = new.row
        added = []
        for k, (start, stop) in enumerate(itertools.pairwise(edges)):
            new = self._candidate(start, stop)
            if new and self.rows > SHORT and new.at(new.row) > 2 * PROMISING:
                new = self._candidate(start, stop, new.row)
            if new and all(old.at(new.row) < old.at(old.row) - PLAUSIBLE for old in moved[max(k - 1, 0) : k + 1]):
                added.append(new)
        added.sort(key=lambda new: -new.at(new.row))
        return moved + [new for k, new in enumerate(added) if k < fewest or new.at(new.row) > PROMISING]

    def _weigh(self, candidates: list[Candidate], changes: list[int], count: int | None) -> Posterior:
        """Sum over the segmentations that the candidates allow."""
        rows = [0, *(candidate.row for candidate in candidates), self.rows]
        nodes, shapes = len(rows), [candidate.shape for candidate in candidates]
        reach = max(2, int(math.sqrt(2 * SCORED_ROWS / self.rows)))
        reach = min(nodes, reach if count is None else max(reach, 2 * nodes // (count + 1)))
        graph = empty_graph(nodes, reach + 2, count)
        # A candidate stands for all its rows, so a change whose place is uncertain is not the less for that.
        masses = [self.odds[row] + math.log(shape.sum()) for row, shape in zip(rows[1:], shapes, strict=False)]
        # The k! is shared among the changes, for as many as there seem to be.
        seeming = max(len(changes) or sum(candidate.at(candidate.row) > 0 for candidate in candidates), 1)
        graph.odds = graph.mass = np.pad(np.add(masses, self.is_learned * math.lgamma(seeming + 1) / seeming), 1)
        kept = {j: i for i, j in itertools.pairwise(np.searchsorted(rows, [0, *changes, self.rows]).tolist())}
        for j in range(1, nodes):
            origins = set(range(max(j - reach, 0), j))
            if j in kept:  # The last segmentation stays possible, and so does no change at all.
                origins |= {kept[j], 0} if j == nodes - 1 else {kept[j]}
            for k, i in enumerate(sorted(origins)):
                graph.origin[j, k], graph.evidence[j, k] = i, self.evidence(rows[i], rows[j])
        sum_paths(graph)
        probability, reached = np.zeros(self.rows), graph.reach[1:-1].sum(axis=1)
        for candidate, shape, share in zip(candidates, shapes, reached, strict=True):
            probability[candidate.first : candidate.first + len(shape)] += share / shape.sum() * shape
        return Posterior(best_changes(graph, rows), probability.clip(0.0, 1.0), float(graph.total[-1, -1]))

    def posterior(self, count: int | None = None) -> Posterior:
        """Find `count` changes, or any number. The evidence lacks the normaliser of the prior odds."""
        if count == 0 or not np.isfinite(self.odds).any():
            return Posterior(np.zeros(0, np.int64), np.zeros(self.rows), self.evidence(0, self.rows))
        fewest = FEWEST_PROPOSALS + (count or 0)
        candidates = self._proposals(fewest, self.rows if count is None else 3 * fewest)
        if len(candidates) < (count or 0):
            spare = np.setdiff1d(np.flatnonzero(np.isfinite(self.odds)), [candidate.row for candidate in candidates])
            rows = spare[np.linspace(0, len(spare) - 1, (count or 0) - len(candidates)).astype(int)]
            candidates += [Candidate(row, row, np.zeros(1)) for row in rows.tolist()]
        found = self._weigh(sorted(candidates, key=_row), [], count)
        for _ in range(MOST_ROUNDS):
            candidates = self._revised(found.changes.tolist(), FEWEST_PROPOSALS)
            changes = [candidate.row for candidate in candidates[: len(found.changes)]]
            found = self._weigh(sorted(candidates, key=_row), changes, count)
            if found.changes.tolist() == changes:
                break
        return self._or_one_shift(found) if self.is_learned and self.rows <= SHORT else found

    def _or_one_shift(self, free: Posterior) -> Posterior:
        """Average the posterior over free segments with that of one shift, through which slopes and noise carry on."""
        each = np.empty((self.lines.columns, self.rows))
        for column, evidences in enumerate(each):
            kernels.shift.call(self.lines.address, column, np.array([self.rows]), evidences)
            if discrete := self.discrete[column]:
                evidences[:] = _either(evidences, discrete.shifts())
        # The shift takes the prior odds of any number of changes, which are a geometric series.
        shifts = each.sum(axis=0) + self.odds - math.log1p(-np.exp(self.odds).sum()) + math.log(ONE_SHIFT)
        unchanged, segments = self.evidence(0, self.rows), free.log_evidence + math.log(1 - ONE_SHIFT)
        total = float(np.logaddexp.reduce([segments, unchanged + math.log(ONE_SHIFT), logsumexp(shifts)]))
        shifted, changed = np.exp(shifts - total), 1 - math.exp(unchanged - total)
        changes, probability = free.changes, shifted + math.exp(segments - total) * free.probability
        if changed <= 0.5:
            changes = changes[:0]
        elif not len(changes) or shifted.sum() > changed / 2:
            changes = np.array([_last_best(probability / probability.max())])
        return Posterior(changes, probability, total)


def _either(line: Any, discrete: Any) -> Any:
    return np.logaddexp(math.log(1 - DISCRETE) + line, math.log(DISCRETE) + discrete)


def _last_best(scores: Array) -> int:
    """Return the place of the best score. Of rows that tie, as in a gap, that is the last."""
    return int(np.flatnonzero(scores >= scores.max() - TIE)[-1])


def _row(candidate: Candidate) -> int:
    return candidate.row
