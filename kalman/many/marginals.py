"""What `inference.marginals` does for a smoother or a forecast of counts, for all the series at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.hindsight import counts, owners
from ..inference.job import Moments
from ..inference.marginals import NARROW, blended, design_rows, smoother_gain, track_under_sites, transition_rows
from ..inference.neighbours import FORECAST_TEMPERING, Track, no_sites
from ..inference.predictive import Marginal, Readout
from ..inference.skew import SCORES, Skew
from .batch import Jobs
from .groups import Groups


def can_be_together(jobs: Jobs) -> bool:
    """Say whether the series are linear and log-concave, with nothing to judge."""
    job, measurement = jobs.template, jobs.template.measurement
    is_nonlinear = measurement.needs_linearising or measurement.maps
    return jobs.is_compiled and job.gate is None and not (is_nonlinear or measurement.has_heavy_tails)


def _at(moments: Moments, rows: Any) -> Moments:
    return Moments(moments.mean[rows], moments.spread[rows])


def _smoothed(jobs: Jobs, is_wanted: Any) -> tuple[Track, Any, Any]:
    """Smooth by matching moments. Return the track of the series that could be, which those are, and last beliefs."""
    job = jobs.template._replace(smooth=True, method="moments")
    groups = Groups(job, jobs.bounds, ~is_wanted, ("state", "signal", "predicted"), False)
    groups.keep_sites()
    is_found = np.isfinite(groups.run_all(True).loglik)
    owner, outputs = owners(jobs.bounds), groups.outputs
    rows = np.flatnonzero(is_found[owner])
    moments = (_at(outputs[name], rows) for name in ("filtered", "predicted", "state", "signal"))
    track = track_under_sites(*moments, transition_rows(job)[rows], design_rows(job)[rows], groups.sites[rows])
    track.gains[rows == jobs.bounds[owner[rows]]] = 0.0  # No series has neighbours in the one before.
    return track, is_found, groups.lasts


def _of_forecasts(jobs: Jobs, past: Jobs, earlier: Track, is_found: Any, lasts: Array) -> Marginal:
    """Correct the forecasts of the series that `_smoothed` has found, each after its own part of that track."""
    job = jobs.template._replace(method="moments", start=lasts[is_found.argmax()])
    ahead = Groups(job, jobs.bounds, ~is_found, ("state", "signal", "predicted"), False, lasts).run_all(True)
    rows, steps = np.flatnonzero(is_found[owners(jobs.bounds)]), jobs.bounds[1]
    state, signal, before = (_at(ahead.outputs[name], rows) for name in ("state", "signal", "predicted"))
    ends, previous = np.diff(past.bounds)[is_found].cumsum(), np.roll(state.spread, 1, axis=0)
    previous[::steps] = earlier.state.spread[ends - 1]
    gains = smoother_gain(previous, transition_rows(job)[rows], before.spread)
    later = Track(state, signal, before, gains, design_rows(job)[rows], no_sites(*signal.mean.shape))
    order = np.insert(np.arange(len(earlier.H)), ends.repeat(steps), len(earlier.H) + np.arange(len(rows)))
    track, places = earlier.followed_by(later).rows(order), np.flatnonzero(order >= len(earlier.H))
    return track.marginal(places, signal, [], power=FORECAST_TEMPERING)


def _put(target: Marginal, rows: Any, source: Marginal) -> None:
    target.mean[rows], target.variance[rows] = source.mean, source.variance
    if source.skew is not None and target.skew is not None:
        target.skew.quantiles[rows], target.skew.is_skewed[rows] = source.skew


def signals(
    jobs: Jobs, laplace: Moments, origin: tuple[Jobs, Moments] | None, alone: Callable[[int], Marginal | None]
) -> Marginal:
    """Improve on the signals of smoothers, or of forecasts that go on from an `origin` with its own signals.

    A series with a signal that is not determined, or that the compiled loop leaves, is asked for `alone`.
    """
    past, seen = origin or (jobs, laplace)
    readout, owner = Readout(past.template.measurement, past.template.series.rows), owners(jobs.bounds)
    is_observed = ~np.isnan(past.template.series.y) & readout.is_skewed & (readout.sizes > 0)
    widest = np.maximum.reduceat(np.where(is_observed, seen.variance, 0.0).max(axis=1), past.bounds[:-1])[owner, None]
    is_left = counts(~np.isfinite(laplace.variance), jobs.bounds) + counts(~np.isfinite(seen.variance), past.bounds) > 0
    is_wide = ~is_left & (counts(np.minimum(laplace.variance, widest) > NARROW, jobs.bounds) > 0)
    shapes: Array = np.tile(SCORES, (*laplace.mean.shape, 1))
    found = Marginal(laplace.mean.copy(), laplace.variance.copy(), Skew(shapes, np.zeros(laplace.mean.shape, bool)))
    if is_wide.any():
        track, is_found, lasts = _smoothed(past, is_wide)
        is_left |= is_wide & ~is_found
        if len(rows := np.flatnonzero(is_found[owner])):
            matched = (
                _of_forecasts(jobs, past, track, is_found, lasts)
                if origin
                else track.marginal(np.arange(len(rows)), track.signal, [], is_smoothed=True)
            )
            _put(found, rows, blended(_at(laplace, rows), widest[rows], matched))
    for b in np.flatnonzero(is_left).tolist():
        if own := alone(b):
            _put(found, slice(jobs.bounds[b], jobs.bounds[b + 1]), own)
    return found
