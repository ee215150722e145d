"""A gate for a smoother, which judges each reading against the whole record.

First the streaks of failures are explained, which finds the bursts and the jumps. Then single readings are rejected and
let back in by their deletion residuals, until none changes. The two steps lower the same cost.
"""

import contextlib
from typing import Any

import numpy as np

from ..arrays import Array
from . import passes
from .deletion import deletion_nis
from .job import Job, screened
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


def _worst_nearby(excess: Array) -> Any:
    """Mark the readings that fail and that are the worst among their neighbours, of any sensor."""
    from scipy.ndimage import maximum_filter1d

    worst, failing = np.zeros(excess.shape, bool), excess.max(axis=1)
    rows = np.flatnonzero(failing > 0)
    is_peak = failing[rows] == maximum_filter1d(failing[rows], 2 * NEIGHBOURS + 1)
    rows = rows[is_peak & (failing[rows] > max(1.0, ECHO * failing.max()))]
    worst[rows, excess[rows].argmax(axis=1)] = True
    return worst


class _Review:
    """Judges single readings, given the jumps. Its arrays have a column for each sensor."""

    def __init__(self, job: Job, jumps: Array | None, thresholds: Array) -> None:
        self.job, self.jumps, self.seen = job._replace(smooth=True), jumps, ~np.isnan(job.series.y)
        self.firsts = [span.start for span in job.measurement.spans]
        self.sensor_of = job.measurement.each(list(range(len(self.firsts))))
        self.thresholds = thresholds[range(len(thresholds)), np.add.reduceat(self.seen, self.firsts, axis=1).clip(1)]
        measurement = job.measurement
        self.is_exact = measurement.is_gaussian and not (measurement.is_nonlinear or measurement.structure.nonlinear)

    def by_sensor(self, elements: Any) -> Any:
        return np.logical_or.reduceat(elements, self.firsts, axis=1)

    def by_element(self, sensors: Any) -> Any:
        return sensors[:, self.sensor_of] & self.seen

    def excess(self, rejected: Any) -> Array:
        """Return each reading's deletion NIS, in thresholds."""
        job = screened(self.job, self.by_element(rejected), self.jumps)
        signal = passes.run(job, ("signal",), len(self.sensor_of) > len(self.firsts)).outputs["signal"]
        return deletion_nis(self.job, signal, ~rejected) / self.thresholds

    def refine(self, rejected: Any) -> tuple[Any, Array]:
        """Reject and let back in until nothing changes. Return the verdict, and the last `excess`."""
        rejections = np.zeros(rejected.shape, int)
        for _ in range(MOST_ROUNDS):
            excess = self.excess(rejected)
            suspect = np.where(rejected | (rejections >= MOST_REJECTIONS), 0.0, excess)
            leaving, returning = _worst_nearby(suspect), rejected & (excess <= 1.0)
            rejected, rejections = (rejected | leaving) & ~returning, rejections + leaving
            if not (leaving.any() or returning.any()):
                break
            is_isolated = not (self._is_near(returning, rejected & ~leaving) or ((suspect > 1.0) & ~leaving).any())
            if self.is_exact and is_isolated and suspect.max() < MARGINAL:
                break
        return rejected, excess

    @staticmethod
    def _is_near(some: Any, others: Any) -> bool:
        """Say whether any of some readings is a neighbour of one of the others."""
        rows, other_rows = np.nonzero(some)[0], np.nonzero(others)[0]
        return bool((other_rows.searchsorted(rows - NEIGHBOURS) < other_rows.searchsorted(rows + NEIGHBOURS + 1)).any())


def judge(job: Job) -> tuple[Any, Any]:
    """Return the elements of y that a gate with hindsight rejects, and the jumps, as `Series.jumps`.

    Heavy tails with no gate reject nothing, but they too need the jumps.
    """
    if not len(job.series):
        return None if job.gate is None else np.zeros(job.series.y.shape, bool), None
    streaks = Streaks(job)
    failed, all_jumps = streaks.explain()
    jumps = all_jumps if all_jumps.any() else None
    if job.gate is None:
        return None, jumps
    review = _Review(job, jumps, np.where(streaks.is_gated[:, None], streaks.gate.thresholds, np.inf))
    rejected, excess = review.refine(review.by_sensor(failed) & streaks.is_gated)
    in_streaks = review.by_sensor(np.isnan(streaks.y) & review.seen)
    if streaks.engine.layout.diffuse and np.count_nonzero(excess[rejected & ~in_streaks] > MARGINAL) > 1:
        # With no prior, a bad reading can be the first of its season. Then the later ones fail, and make no streak.
        with contextlib.suppress(ValueError):  # The outliers that this lets in may be too much for a search.
            rejected = min(rejected, review.refine(rejected & in_streaks)[0], key=np.count_nonzero)
    return review.by_element(rejected), jumps
