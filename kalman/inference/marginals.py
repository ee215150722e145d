"""The posterior of each signal, closely enough to average a response over it.

Laplace's Gaussian has the mode right, but at low counts its upper tail is far too heavy to go through an exponential.
So the job is run again by matching moments, and each signal is corrected for the likelihoods of its neighbours.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..kernels.families import POISSON
from ..lazy import cached_property
from . import passes
from .engine import Engine
from .job import SIGNALS, STATES, Job, Moments, Outcome, has_hindsight, with_verdict
from .kernels.neighbours import LAGS, write_sites
from .laplace_smoother import Approximation, LaplaceSmoother, NoModeError
from .neighbours import FORECAST_TEMPERING, Track, determined, no_sites
from .predictive import Marginal, Readout
from .skew import SCORES, Skew
from .system import system_of

NARROW, WIDE = 0.01, 0.02
"""Up to the first variance a signal counts as Gaussian, which errs by half that in a rate. A correction fades in."""
FAR = 750.0
"""Stands for a signal that has run off to infinity: the exponential of minus this is zero."""
PIN_WEIGHT = 1e-10
"""A pin is so weak that it moves the path only in the directions that nothing else holds."""
RUNS = 1e-6
"""A signal runs off with the observations that have no mode, if it moves by this share of their step."""
GROWTH = 1.1
"""A filter's rows are solved together again each time their number grows by this factor, so the time stays linear."""
JUMP, RARE = 0.5, 0.02
"""They also are when a signal moves by so many standard deviations, if none has for this share of the rows so far."""
SINGULAR = 1e-12
"""An eigenvalue of a correlation matrix that is below this share of the largest is rounding error."""


def blended(laplace: Moments, widest: Any, matched: Marginal) -> Marginal:
    """Fade from Laplace's signals to better ones, by the lesser of their variance and the `widest` observed one."""
    assert matched.skew is not None
    share = ((np.minimum(laplace.variance, widest) - NARROW) / (WIDE - NARROW)).clip(0, 1)
    share = np.where(np.isfinite(laplace.variance + matched.variance), share, 0.0)
    with np.errstate(invalid="ignore"):
        mean, variance = (
            np.where(share > 0, old + share * (new - old), old)
            for old, new in ((laplace.mean, matched.mean), (laplace.variance, matched.variance))
        )
    shape = SCORES + share[..., None] * (matched.skew.quantiles - SCORES)
    return Marginal(mean, variance, Skew(shape, (share > 0) & matched.skew.is_skewed))


def pins(found: Approximation) -> list[Approximation]:
    """Return the sites with the signals that have no mode pinned: first at zero, and then at their Newton step."""
    is_held, pinned = found.runaway != 0, []
    for point in (0 * found.runaway, found.runaway):
        site = np.stack(np.broadcast_arrays(point, 0.0, 0.0, PIN_WEIGHT, PIN_WEIGHT, 1.0))
        pinned.append(
            found._replace(sites=np.where(is_held, site, found.sites), family=np.where(is_held, POISSON, found.family))
        )
    return pinned


def way_between(first: Array, second: Array) -> Array:
    """From signals under each of the `pins`, return -1 or 1 for those that run off to infinity, and otherwise 0."""
    step = np.nan_to_num(second - first)
    return np.sign(step) * (np.abs(step) > RUNS)


def run_off(found: Marginal, way: Array) -> Marginal:
    """Put the undetermined signals that run off one way or the other at the end of their range."""
    runs = np.isinf(found.variance) & (way != 0)
    return Marginal(np.where(runs, FAR * way, found.mean), np.where(runs, 0.0, found.variance), found.skew)


def smoother_gain(filtered: Array, F: Array, predicted: Array) -> Array:
    """Return the regression of each state on the next. One that is not determined is the next one moved back."""
    std = np.sqrt(np.diagonal(determined(predicted), axis1=1, axis2=2))
    units = np.where(std > 0, std, 1.0)
    scales = units[:, :, None] * units[:, None]
    values, vectors = np.linalg.eigh(determined(predicted) / scales)
    inverse = vectors / np.where(values > SINGULAR * values[:, -1:], values, np.inf)[:, None] @ vectors.mT
    gain = determined(filtered) @ F.mT @ (inverse / scales)
    diffuse = np.isinf(np.diagonal(filtered, axis1=1, axis2=2))
    if (rows := diffuse.any(axis=1)).any():
        gain[rows] = np.where(diffuse[rows, :, None], np.linalg.pinv(F[rows]), gain[rows])
    return gain


def _propagated(job: Job, laplace: Approximation) -> Approximation:
    """Return the sites that expectation propagation reaches from those at the mode."""
    mode = LaplaceSmoother(job.engine(smooths=True))
    mode.restore(laplace)
    mode.propagate()
    return mode.result()


def design_rows(job: Job) -> Array:
    """Return H at each row."""
    H = np.nan_to_num(job.measurement.design(job.series.rows))
    return np.broadcast_to(H, (len(job.series), *H.shape[1:]))


def transition_rows(job: Job) -> Array:
    """Return F into each row."""
    structure, T = system_of(job.model).structure, len(job.series)
    steps, n = np.broadcast_to(job.series.dt[:, 0], T), structure.n
    F = np.empty((T, n, n))
    for dt in np.unique(steps):
        table = np.reshape(structure.transition(float(dt))[0], (-1, n, n)) if dt > 0 else np.eye(n)[None]
        F[steps == dt] = table[steps == dt] if len(table) > 1 else table
    return F


def track_under_sites(*parts: Any) -> Track:
    """Return a smoothed track from the filtered, predicted and smoothed states, the signal, F, H and the sites."""
    filtered, predicted, state, signal, F, H, sites = parts
    return Track(
        state, signal, state, smoother_gain(np.roll(filtered.spread, 1, axis=0), F, predicted.spread), H, sites
    )


def smoothed_track(mode: LaplaceSmoother, F: Array, H: Array) -> Track:
    """Return the track under a smoother's present sites. Its engine is left with the last belief."""
    engine, rows = mode.engine, mode.rows
    names = ("state", "predicted", "state", "signal")
    outputs, moments = zip(*(passes.new_output(engine, name, rows, name != "signal") for name in names), strict=True)
    engine.restart()
    mode.smoother.forward()
    mode.smoother.backward(*outputs[2:])
    engine.restart()
    engine.scratch.state, engine.scratch.predicted = outputs[:2]
    engine.run()
    write_sites.call((sites := no_sites(rows, mode.m)).reshape(rows * mode.m, -1), mode.sites.address)
    return track_under_sites(*moments, F[:rows], H[:rows], sites)


def _going_on(track: Track, span: slice, outputs: dict[str, Moments], F: Array, H: Array, sites: Array) -> Track:
    """Extend a track by some rows of a filter's outputs, for which `sites` are."""
    state, signal, before = (Moments(*(a[span] for a in outputs[k])) for k in ("state", "signal", "predicted"))
    gains = smoother_gain(np.vstack([track.state.spread[-1:], state.spread])[:-1], F[span], before.spread)
    return track.rows(slice(-LAGS, None)).followed_by(Track(state, signal, before, gains, H[span], sites))


def stops(outputs: dict[str, Moments], is_observed: Any, steps: Any) -> list[int]:
    """Return the numbers of rows after which a filter is to solve all so far together.

    The outputs are those of a plain filter. `steps` numbers the time of each row, from 1.
    """
    after, before = outputs["signal"], outputs["predicted_signal"]
    has_jumped = np.abs(after.mean - before.mean) > JUMP * np.sqrt(after.variance)
    is_event: Any = (has_jumped | (np.isfinite(after.variance) & np.isinf(before.variance))).any(axis=1)
    stages, due, last_stage, last_event = np.log(steps.clip(1)) // np.log(GROWTH), [], -1, 0
    for t in np.flatnonzero(is_observed):
        if stages[t] > last_stage or (is_event[t] and steps[t] - last_event >= RARE * steps[t]):
            due.append(steps[t])
        last_stage, last_event = stages[t], steps[t] if is_event[t] else last_event
    last_observed = np.maximum.accumulate(np.where(is_observed, np.arange(len(steps)), 0))
    return (1 + last_observed[np.searchsorted(steps, np.unique(due), "right") - 1]).tolist()


class Refiltering:
    """A filter that matches moments, and can go on from the smoother's belief, as it cannot revise its own sites.

    Args:
        new_engine: Gives an engine for the series, which smooths if it is asked to.
        F, H: Those of each row.
    """

    def __init__(self, new_engine: Callable[[bool], Engine], F: Array, H: Array) -> None:
        self.new_engine, self.engine, self.F, self.H = new_engine, new_engine(False), F, H
        self.outputs = {name: passes.keep_output(self.engine, name, name in STATES) for name in STATES + SIGNALS}

    def track(self, stop: int, end: int) -> Track:
        """Solve the rows before `stop` by expectation propagation, and filter on from them to `end`."""
        engine, solver, m = self.engine, self.new_engine(True), self.H.shape[1]
        solver.rows = stop
        mode = LaplaceSmoother(solver)
        mode.climb()
        mode.propagate()
        solved, sites = smoothed_track(mode, self.F, self.H), no_sites(end - stop, m)
        engine.start = solver.conclude()[1]
        engine.restart(True, stop)
        latest = engine.scratch.sensors.sites.address
        for t in range(stop, end):
            engine.forward(t + 1)
            write_sites.call(sites[t - stop], latest)
        return _going_on(solved, slice(stop, end), self.outputs, self.F, self.H, sites)


class Marginals:
    """The signals of a job with non-Gaussian sensors, whose outcome is known.

    Args:
        signal: The moments of the signal in that outcome.
        origin: For a forecast, the marginals of what it goes on from.
    """

    def __init__(self, job: Job, outcome: Outcome, signal: Moments, origin: "Marginals | None" = None) -> None:
        is_judged = job.gate is not None or has_hindsight(job)
        self.job = with_verdict(job, outcome.rejected, outcome.jumps) if is_judged else job
        self.outcome, self.origin, self._is_nonlinear = outcome, origin, job.measurement.needs_linearising
        self._found: dict[str, Marginal] = {}
        self.readout = Readout(job.measurement, job.series.rows)
        self.observed = ~np.isnan(self.job.series.y) & self.readout.is_skewed & (self.readout.sizes > 0)
        self.held_back = self.observed & np.isinf(signal.variance)
        widest = np.where(self.observed & ~self.held_back, signal.variance, 0.0).max(axis=1)
        self.widest: Array = np.maximum.accumulate(np.maximum(widest, origin.widest[-1] if origin else 0.0))

    def marginal(self, name: str, laplace: Moments) -> Marginal:
        """Improve on the output "signal", or on a filter's "predicted_signal"."""
        name = "signal" if self.origin else name  # A forecast has no updates.
        if name in self._found:
            return self._found[name]
        found, is_predicted = Marginal(*laplace), name != "signal"
        widest = self.widest[-1:] if self.job.smooth else self.widest
        if (np.minimum(laplace.variance, widest[:, None]) > NARROW).any():
            found = blended(laplace, widest[:, None], self._corrected(name, is_predicted))
        if not is_predicted and np.isinf(laplace.variance).any():
            found = run_off(found, self._runaway())
        return self._found.setdefault(name, found)

    @cached_property
    def _smoothed(self) -> "Marginals":
        """The same at the last row, but closer: a filter cannot go back on its early approximations."""
        job = self.job._replace(smooth=True)
        if self.job.smooth or self.origin or self._is_nonlinear:
            return self
        try:
            outcome = passes.run(job, ("signal",), False)
        except NoModeError:  # Nothing at all is determined.
            return self
        return Marginals(job, outcome, outcome.outputs["signal"])

    @cached_property
    def _matched(self) -> Outcome:
        """The outcome of matching moments."""
        start = self.origin._smoothed._matched.last if self.origin else self.job.start
        job = self.job._replace(method="moments", start=start)
        if not job.smooth:
            return passes.run(job, STATES + SIGNALS, False)
        found = self.outcome.approximation
        if self.job.method != "moments":
            found = None if found is None or self._is_nonlinear else _propagated(job, found)
        return passes.run(job, ("signal",), False, found)

    @cached_property
    def _design(self) -> Array:
        return design_rows(self.job)

    @cached_property
    def _transitions(self) -> Array:
        return transition_rows(self.job)

    @cached_property
    def _track(self) -> Track | None:
        """That of a smoother, or of a forecast and what it goes on from. None if there is no linear model of it."""
        if self.origin:
            earlier = self.origin._smoothed._track
            if earlier is None or earlier.H.shape[1:] != self._design.shape[1:]:
                return None
            sites = no_sites(*self.observed.shape)
            return _going_on(earlier, slice(None), self._matched.outputs, self._transitions, self._design, sites)
        if self._is_nonlinear or not self.job.smooth:
            return None
        mode = LaplaceSmoother(self.job._replace(method="moments").engine(smooths=True))
        mode.restore(self._matched.approximation)
        return smoothed_track(mode, self._transitions, self._design)

    def _corrected(self, name: str, is_predicted: bool) -> Marginal:
        """Return the signals by matching moments, each with the skew that the likelihoods give it."""
        matched, own = self._matched.outputs[name], self.job.measurement.own
        if self._track is not None:
            rows = np.arange(len(self._track.H))[-len(self.observed) :]
            if self.origin:
                return self._track.marginal(rows, matched, own, power=FORECAST_TEMPERING)
            return self._track.marginal(rows, matched, own, is_smoothed=True)
        if not (self.origin or self._is_nonlinear):
            return self._filtered(name, is_predicted)
        is_tilted = self.observed & (matched.variance > 0) & (matched.variance < np.inf) & (not is_predicted)
        shapes = self.readout.shapes(np.where(is_tilted, self.job.series.y, np.nan), *matched)
        return Marginal(*matched, Skew(shapes, is_tilted))

    def _filtered(self, name: str, is_predicted: bool) -> Marginal:
        """Correct a filter's signals, from each of the `stops` to the next."""
        job, (T, m) = self.job._replace(method="moments"), self.observed.shape
        again = Refiltering(job.engine, self._transitions, self._design)
        mean, variance = map(np.array, self._matched.outputs[name])
        skew = Skew(np.tile(SCORES, (T, m, 1)), np.zeros((T, m), bool))
        due = stops(self._matched.outputs, self.observed.any(axis=1), np.arange(1, T + 1))
        for stop, end in itertools.pairwise([*due, T + 1]):
            last = min(end, T)
            if not len(rows := np.arange(stop, last) if is_predicted else np.arange(stop - 1, end - 1)):
                continue
            track = again.track(stop, last)
            places = rows + len(track.H) - last
            source, at = (again.outputs[name], rows) if is_predicted else (track.signal, places)
            gaussian = Moments(source.mean[at], source.spread[at])
            found = track.marginal(places, gaussian, job.measurement.own, is_predicted=is_predicted)
            assert found.skew is not None
            mean[rows], variance[rows], (skew.quantiles[rows], skew.is_skewed[rows]) = *found[:2], found.skew
        return Marginal(mean, variance, skew)

    def _runaway(self) -> Array:
        """Return -1 or 1 for the signals that run off to infinity (in a filter, for good), and otherwise 0."""
        if self.origin is None and not self.job.smooth:
            is_held = self.held_back.any() and self._smoothed is not self
            return self._smoothed._runaway() * self.held_back if is_held else np.zeros(self.observed.shape)
        if not self._pinned:
            return np.zeros(self.observed.shape)
        return way_between(*(outcome.outputs["signal"].mean for outcome in self._pinned))

    @cached_property
    def _pinned(self) -> list[Outcome]:
        """If some observations have no mode, the outcome under each of the `pins`."""
        if self.origin:
            before = self.origin._smoothed._pinned
            return [passes.run(self.job._replace(start=pin.last), ("signal",), False) for pin in before]
        found = self.outcome.approximation
        if found is None or not found.runaway.any():
            return []
        return [passes.run(self.job, ("signal",), False, pin) for pin in pins(found)]
