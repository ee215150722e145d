"""A gate for a smoother, which judges each reading against the whole record.

First the streaks of failures are explained, which finds the bursts and the jumps. Then single readings are rejected and
let back in by their deletion residuals, until none changes. The two steps lower the same cost. The second takes any
number of series at once, end to end, and judges each as if it were alone.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from . import passes
from .deletion import deletion_nis
from .job import Job, Moments, with_verdict
from .streaks import Streaks

MOST_ROUNDS = 50
"""Each is a pass of the smoother. A few are enough unless the model is far from the data."""
MOST_REJECTIONS = 2
"""A reading that has been rejected and let back in so often stays in, which ends any cycle."""
NEIGHBOURS = 5
"""An outlier makes its neighbours look bad too, so a round rejects only the worst within so many readings."""
ECHO = 0.25
"""It also echoes further off, as in its season of other years, so a round spares all below this share of the worst."""
MARGINAL = 2.5
"""A reading within so many thresholds pulls too little to change the verdict on others."""


def owners(bounds: Any) -> Any:
    """Return the series of each row."""
    return np.arange(len(bounds) - 1).repeat(bounds[1:] - bounds[:-1])


def _worst_nearby(excess: Array, bounds: Any, owner: Any) -> Any:
    """Mark the readings that fail and that are the worst among their neighbours, of any sensor."""
    from scipy.ndimage import maximum_filter1d

    worst, failing = np.zeros(excess.shape, bool), excess.max(axis=1)
    rows, spaced = np.flatnonzero(failing > 0), np.zeros(len(failing) + NEIGHBOURS * len(bounds))
    places = np.arange(len(rows)) + NEIGHBOURS * owner[rows]  # No series has neighbours in the next.
    spaced[places] = failing[rows]
    is_peak = failing[rows] == maximum_filter1d(spaced, 2 * NEIGHBOURS + 1)[places]
    least = np.fmax(1.0, ECHO * np.maximum.reduceat(failing, bounds[:-1]))
    rows = rows[is_peak & (failing[rows] > least[owner[rows]])]
    worst[rows, excess[rows].argmax(axis=1)] = True
    return worst


def _near(some: Any, others: Any, owner: Any) -> Any:
    """Return the series in which any of some readings is a neighbour of one of the others."""
    rows, other_rows = np.nonzero(some)[0], np.nonzero(others)[0]
    places, other_places = rows + NEIGHBOURS * owner[rows], other_rows + NEIGHBOURS * owner[other_rows]
    is_near = other_places.searchsorted(places - NEIGHBOURS) < other_places.searchsorted(places + NEIGHBOURS + 1)
    return owner[rows[is_near]]


def counts(marked: Any, bounds: Any) -> Any:
    """Return how many readings are marked in each series."""
    return np.add.reduceat(marked.ravel(), bounds[:-1] * marked.shape[1], dtype=int)


def _smooth_alone(job: Job, bounds: Any, full: bool) -> tuple[Moments, Any]:
    return passes.run(job, ("signal",), full).outputs["signal"], True


class Review:
    """Judges single readings, given the jumps. Its arrays have a column for each sensor.

    Args:
        bounds: The row at which each series starts, and then the number of rows.
        smooth: Takes a job, its bounds and `full`. Returns the signal, and for each series whether it was found.

    Attributes:
        is_judged: For each series, whether it is to be, and has been smoothed each time so far.
    """

    def __init__(
        self, job: Job, jumps: Array | None, bounds: Any, smooth: Callable[[Job, Any, bool], tuple[Moments, Any]]
    ) -> None:
        self.job, self.jumps, self.seen = job._replace(smooth=True), jumps, ~np.isnan(job.series.y)
        self.bounds, self.lengths, self.smooth = bounds, np.diff(bounds), smooth
        self.is_judged = np.ones(len(self.lengths), bool)
        measurement, engine = job.measurement, job.engine()
        self.firsts = [span.start for span in measurement.spans]
        self.sensor_of = measurement.each(list(range(len(self.firsts))))
        gate = engine.scratch.sensors.gate
        self.is_gated, self.is_diffuse = gate.rejects == 1, engine.layout.diffuse
        thresholds = np.where(self.is_gated[:, None], gate.thresholds, np.inf)
        self.thresholds = thresholds[range(len(thresholds)), np.add.reduceat(self.seen, self.firsts, axis=1).clip(1)]
        self.is_exact = measurement.is_gaussian and not measurement.needs_linearising

    def verdict(self, failed: Any, in_streaks: Any) -> Any:
        """Return the elements of y to reject, from those that failed the filter and those that `Streaks` took out."""
        rejected, in_streaks = self._by_sensor(failed) & self.is_gated, self._by_sensor(in_streaks)
        excess = self._refine(rejected, self.is_judged.copy())
        # With no prior, a bad reading can be the first of its season. Then the later ones fail, and make no streak.
        is_doubtful = self.is_judged & (counts(rejected & ~in_streaks & (excess > MARGINAL), self.bounds) > 1)
        if self.is_diffuse and is_doubtful.any():
            with contextlib.suppress(ValueError):  # The outliers that this lets in may be too much for a search.
                self._refine(afresh := rejected & in_streaks, is_doubtful.copy())
                is_better = is_doubtful & (counts(afresh, self.bounds) < counts(rejected, self.bounds))
                rejected = np.where(is_better.repeat(self.lengths)[:, None], afresh, rejected)
        return rejected[:, self.sensor_of] & self.seen

    def _by_sensor(self, elements: Any) -> Any:
        return np.logical_or.reduceat(elements, self.firsts, axis=1)

    def _refine(self, rejected: Any, is_open: Any) -> Array:
        """Change `rejected` in the series that are open, until each has settled. Return their last `_excess`."""
        rejections, excess = np.zeros(rejected.shape, int), np.zeros(rejected.shape)
        for _ in range(MOST_ROUNDS):
            if not len(series := np.flatnonzero(is_open)):
                break
            rows: Any = slice(None) if is_open.all() else np.flatnonzero(is_open.repeat(self.lengths))
            bounds, out = np.append(0, self.lengths[series].cumsum()), rejected[rows]
            excess[rows], self.is_judged[series] = self._excess(rows, bounds, out)
            leaving, returning, goes_on = self._changes(excess[rows], out, rejections[rows], bounds)
            rejected[rows], rejections[rows] = (out | leaving) & ~returning, rejections[rows] + leaving
            is_open[series] = goes_on & self.is_judged[series]
        return excess

    def _excess(self, rows: Any, bounds: Any, rejected: Any) -> tuple[Array, Any]:
        """Return the deletion NIS of the series in those rows, in thresholds, and which of them could be smoothed."""
        job = self.job._replace(series=self.job.series[rows])
        without = with_verdict(job, rejected[:, self.sensor_of], None if self.jumps is None else self.jumps[rows])
        signal, is_found = self.smooth(without, bounds, len(self.sensor_of) > len(self.firsts))
        return deletion_nis(job, signal, ~rejected) / self.thresholds[rows], is_found

    def _changes(self, excess: Array, rejected: Any, rejections: Any, bounds: Any) -> tuple[Any, Any, Any]:
        """Return the readings to reject, those to let back in, and whether each series then needs another round."""
        owner = owners(bounds)
        suspect = np.where(rejected | (rejections >= MOST_REJECTIONS), 0.0, excess)
        leaving, returning = _worst_nearby(suspect, bounds, owner), rejected & (excess <= 1.0)
        goes_on = counts(leaving | returning, bounds) > 0
        if not (self.is_exact and goes_on.any()):
            return leaving, returning, goes_on
        # Under a linear Gaussian model, changes that are marginal and isolated can cause no others.
        may_spread = counts(~(suspect < MARGINAL) | ((suspect > 1.0) & ~leaving), bounds) > 0
        may_spread[_near(returning, rejected & ~returning, owner)] = True
        return leaving, returning, goes_on & may_spread


def judge(job: Job) -> tuple[Any, Any]:
    """Return the elements of y that a gate with hindsight rejects, and the jumps, as `Series.jumps`.

    Heavy tails with no gate reject nothing, but they too need the jumps.
    """
    if not len(job.series):
        return None if job.gate is None else np.zeros(job.series.y.shape, bool), None
    failed, in_streaks, all_jumps = Streaks(job).explain()
    jumps = all_jumps if all_jumps.any() else None
    if job.gate is None:
        return None, jumps
    return Review(job, jumps, np.array([0, len(job.series)]), _smooth_alone).verdict(failed, in_streaks), jumps
