"""What a smoother decides before its last pass, for all the series at once: outliers, jumps, and which mode to seek."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.hindsight import Review, counts, owners
from ..inference.job import Job, Moments, has_hindsight, with_verdict
from ..inference.laplace_smoother import MOST_WILD, WILD, running_medians
from ..inference.streaks import Streaks, streak_starts
from .groups import Groups
from .parallel import map_series


class Verdict(NamedTuple):
    """How to run some series as `Groups`.

    Attributes:
        job: That of them all. If it had hindsight, it is as `with_verdict` leaves it.
        is_left: Whether each series is left to be run alone.
        rejected: What a gate with hindsight left out.
        guesses: Under heavy tails, the signals that lead to each series' best mode.
    """

    job: Job
    bounds: Any
    is_left: Any
    rejected: Any = None
    guesses: Array | None = None

    def groups(self, wanted: tuple[str, ...], full: bool = True, starts: Any = None) -> Groups:
        """Set the loop over the series up."""
        groups = Groups(self.job, self.bounds, self.is_left, wanted, full, starts)
        groups.guesses = self.guesses
        return groups

    def filtering(self) -> "Verdict":
        """Return the same for a filter."""
        return Verdict(self.job._replace(smooth=False), self.bounds, self.is_left)


def _with_guesses(verdict: Verdict, threads: bool) -> Verdict:
    """Choose among the first starts of `LaplaceSmoother.climb_highest`. A series that needs its others is left."""
    measurement, series = verdict.job.measurement, verdict.job.series
    is_heavy = measurement.each([family.has_heavy_tails for family in measurement.families])
    if not is_heavy.any():
        return verdict
    is_heavy, owner = is_heavy & ~np.isnan(series.y), owners(verdict.bounds)
    filtered = verdict.filtering().groups(("signal",), False).run_all(threads)
    verdict = verdict._replace(is_left=~np.isfinite(filtered.loglik))
    starts = running_medians(series.y, is_heavy, owner), filtered.outputs["signal"].mean
    first, second = (verdict._replace(guesses=start).groups(("signal",), False).run_all(threads) for start in starts)
    is_first = (first.loglik >= second.loglik)[owner, None]
    mode = np.where(is_first, first.outputs["signal"].mean, second.outputs["signal"].mean)
    with np.errstate(all="ignore"):  # The rows of a series that failed hold anything.
        is_wild = is_heavy & (np.abs(series.y - mode) > WILD * measurement.size(series.rows))
    wild, heavy = counts(is_wild, verdict.bounds), counts(is_heavy, verdict.bounds)
    is_left = (wild > MOST_WILD * heavy) | ~np.isfinite(first.loglik + second.loglik)
    return verdict._replace(is_left=is_left, guesses=np.where(is_first, *starts))


def _smoothed_signal(job: Job, bounds: Any, full: bool, threads: bool) -> tuple[Moments, Any]:
    """Smooth for a `Review`."""
    verdict = _with_guesses(Verdict(job, bounds, np.zeros(len(bounds) - 1, bool)), threads)
    smoothed = verdict.groups(("signal",), full).run_all(threads)
    signal, is_found = smoothed.outputs["signal"], np.isfinite(smoothed.loglik)
    for half in signal:
        half[~is_found.repeat(np.diff(bounds))] = np.nan
    return signal, is_found


def _with_streaks(job: Job, failed: Any, owner: Any) -> Any:
    """Return the series in which some sensor fails twice running."""
    found = []
    for span in job.measurement.spans:
        rows = np.flatnonzero(~np.isnan(job.series.y[:, span]).all(axis=1))
        starts = streak_starts(failed[rows, span])
        found.append(owner[rows[starts]][owner[rows[starts]] == owner[rows[starts + 1]]])
    return np.unique(np.concatenate(found))


def judge(verdict: Verdict, threads: bool) -> Verdict:
    """Do as `hindsight.judge` does for each series, if the job needs it. Only streaks are explained one by one."""
    job, bounds = verdict.job, verdict.bounds
    if not has_hindsight(job) or job.start is not None:
        return verdict
    gated = verdict.filtering().groups(())
    gated.mark_failures()
    is_left = ~np.isfinite(gated.run_all(threads).loglik)
    failed: Any = gated.rejected != 0
    in_streaks, all_jumps = np.zeros_like(failed), np.zeros((len(failed), gated.n))
    hard = [b for b in _with_streaks(job, failed, owners(bounds)).tolist() if not is_left[b]]
    spans = [slice(bounds[b], bounds[b + 1]) for b in hard]
    explained = map_series(lambda span: Streaks(job._replace(series=job.series[span])).explain(), spans, threads=False)
    for position, span, found in zip(hard, spans, explained, strict=True):
        if isinstance(found, Exception):
            is_left[position] = True
        else:
            failed[span], in_streaks[span], all_jumps[span] = found
    rejected, jumps = None, all_jumps if all_jumps.any() else None
    if job.gate is not None:
        review = Review(job, jumps, bounds, partial(_smoothed_signal, threads=threads))
        review.is_judged[is_left] = False
        rejected = review.verdict(failed, in_streaks)
        is_left = ~review.is_judged
    return _with_guesses(Verdict(with_verdict(job, rejected, jumps), bounds, is_left, rejected), threads)
