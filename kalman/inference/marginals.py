"""The posterior of each signal, closely enough to average a response over it.

Laplace's Gaussian has the mode right, but at low counts its upper tail is far too heavy to go through an exponential.
So the job is run again by matching moments, and each signal takes the skew of the nearest observation in its column.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels.families import POISSON
from . import passes
from .hindsight import has_hindsight, screened
from .job import Job, Moments, Outcome
from .laplace_smoother import Approximation, LaplaceSmoother, NoModeError
from .predictive import Marginal, Readout
from .skew import SCORES, Skew
from .system import system_of

NARROW, WIDE = 0.01, 0.02
"""Up to the first variance a signal counts as Gaussian, which errs by half that in a rate. A correction fades in."""
FAR = 750.0
"""Stands for a signal that has run off to infinity: the exponential of minus this is zero."""
RUNS = 1e-3
"""A signal runs off with the observations that have no mode, if it moves by this share of their step."""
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
    shape = SCORES + share[..., None] * (matched.skew.shape - SCORES)
    return Marginal(mean, variance, Skew(shape, np.where(share > 0, matched.skew.correlation, 0.0)))


def pins(found: Approximation) -> list[Approximation]:
    """Return the sites with the signals that have no mode pinned: first at zero, and then at their Newton step."""
    is_held, pinned = found.runaway != 0, []
    for point in (0 * found.runaway, found.runaway):
        site = np.stack(np.broadcast_arrays(point, 0.0, 0.0, 1.0, 1.0, 1.0))  # A Gaussian of unit variance.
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


def determined(cov: Array) -> Array:
    """Return covariances with zeros for what the data have not determined."""
    return np.where(np.isfinite(cov), cov, 0.0)


def correlation(covariance: Array, variance: Array) -> Array:
    """Return the correlation of signals with variables of unit variance, or zero where it is not known."""
    with np.errstate(all="ignore"):
        return determined(covariance / np.sqrt(variance)).clip(-1, 1)


def smoother_gain(filtered: Array, F: Array, predicted: Array) -> Array:
    """Return the regression of each state on the next. One that is not determined is the next one moved back."""
    std = np.sqrt(np.diagonal(determined(predicted), axis1=1, axis2=2))
    units = np.where(std > 0, std, 1.0)
    scales = units[:, :, None] * units[:, None]
    gain = determined(filtered) @ F.mT @ (np.linalg.pinv(determined(predicted) / scales, SINGULAR, True) / scales)
    diffuse = np.isinf(np.diagonal(filtered, axis1=1, axis2=2))
    rows = diffuse.any(axis=1)
    gain[rows] = np.where(diffuse[rows, :, None], np.linalg.pinv(F[rows]), gain[rows])
    return gain


class _Carried(NamedTuple):
    """Each column's last observed signal: its shape (m, scores), and its regression (m, n) on the present state."""

    shape: Array
    regression: Array


class Marginals:
    """The signals of a job with non-Gaussian sensors, whose outcome is known.

    Args:
        signal: The moments of the signal in that outcome.
        origin: For a forecast, the marginals of what it goes on from.
    """

    def __init__(self, job: Job, outcome: Outcome, signal: Moments, origin: "Marginals | None" = None) -> None:
        is_judged = job.gate is not None or has_hindsight(job)
        self.job = screened(job, outcome.rejected, outcome.jumps) if is_judged else job
        self.outcome, self.origin = outcome, origin
        self.readout = Readout(job.measurement, job.series.rows)
        self.observed = ~np.isnan(self.job.series.y) & self.readout.is_skewed & (self.readout.sizes > 0)
        self.held_back = self.observed & np.isinf(signal.variance)
        widest = np.where(self.observed & ~self.held_back, signal.variance, 0.0).max(axis=1)
        self.widest: Array = np.maximum.accumulate(np.maximum(widest, origin.widest[-1] if origin else 0.0))

    def marginal(self, name: str, laplace: Moments) -> Marginal:
        """Improve on the output "signal", or on a filter's "predicted_signal"."""
        found, is_predicted = Marginal(*laplace), name != "signal" and self.origin is None
        widest = self.widest[-1:] if self.job.smooth else self.widest
        if (np.minimum(laplace.variance, widest[:, None]) > NARROW).any():
            skew = self._skew_before() if is_predicted else self._skew()
            mean, variance = self._matched.outputs[name]
            found = blended(laplace, widest[:, None], Marginal(mean, variance, skew))
        if not is_predicted and np.isinf(laplace.variance).any():
            found = run_off(found, self._runaway())
        return found

    @cached_property
    def _smoothed(self) -> "Marginals":
        """The same at the last row, but closer: a filter cannot go back on its early approximations."""
        job = self.job._replace(smooth=True)
        if self.job.smooth or self.origin or job.measurement.is_nonlinear or system_of(job.model).structure.nonlinear:
            return self
        try:
            outcome = passes.run(job, ("signal",), False)
        except NoModeError:  # Nothing at all is determined.
            return self
        return Marginals(job, outcome, outcome.outputs["signal"])

    @cached_property
    def _matched(self) -> Outcome:
        """The outcome of matching moments, with the filter's covariances as "filtered" and "predicted"."""
        start = self.origin._smoothed._matched.last if self.origin else self.job.start
        job = self.job._replace(method="moments", start=start)
        if not job.smooth:
            outcome = passes.run(job, ("state", "signal", "predicted", "predicted_signal"), False)
            return outcome._replace(outputs=outcome.outputs | {"filtered": outcome.outputs["state"]})
        known = self.outcome.approximation if self.job.method == "moments" else None
        outcome, engine = passes.run(job, ("state", "signal"), False, known), job.engine(smooths=True)
        LaplaceSmoother(engine).restore(outcome.approximation)
        engine.restart()
        engine.scratch.state, outcome.outputs["filtered"] = passes.new_output(engine, "state", engine.rows, True)
        engine.scratch.predicted, outcome.outputs["predicted"] = passes.new_output(engine, "state", engine.rows, True)
        engine.run()
        return outcome

    @cached_property
    def _anchors(self) -> Array:
        """Which signals have a tilted distribution of their own."""
        variance = self._matched.outputs["signal"].variance
        return self.observed & (variance > 0) & (variance < np.inf)

    @cached_property
    def _shapes(self) -> Array:
        return self.readout.shapes(np.where(self._anchors, self.job.series.y, np.nan), *self._matched.outputs["signal"])

    @cached_property
    def _design(self) -> Array:
        """H at each row."""
        H = np.nan_to_num(self.job.measurement.design(self.job.series.rows))
        return np.broadcast_to(H, (len(self.observed), *H.shape[1:]))

    def _standardised(self, t: int) -> Array:
        """Return the rows of H that give the anchors at row t unit variance."""
        anchors = self._anchors[t]
        return self._design[t, anchors] / np.sqrt(self._matched.outputs["signal"].variance[t, anchors, None])

    def _gains(self, rows: Any) -> Array:
        """Return the regression of the state before each of those rows on the state at it."""
        outputs, structure = self._matched.outputs, system_of(self.job.model).structure
        filtered, n = outputs["filtered"].spread[rows - 1], structure.n
        if structure.nonlinear:
            return np.zeros_like(filtered)
        filtered[rows == 0] = self.origin._smoothed._matched.outputs["filtered"].spread[-1] if self.origin else 0.0
        steps, F = np.broadcast_to(self.job.series.dt[:, 0], len(self.observed))[rows], np.empty_like(filtered)
        for dt in np.unique(steps):
            table = np.reshape(structure.transition(float(dt))[0], (-1, n, n)) if dt > 0 else np.eye(n)[None]
            F[steps == dt] = table[rows[steps == dt]] if len(table) > 1 else table
        return smoother_gain(filtered, F, outputs["predicted"].spread[rows])

    def _carry_forward(self, rows: Any, state: str, signal: str) -> tuple[Skew, _Carried]:
        """Give the signals at those rows the skew of the last observation before each. All gaps must be among them."""
        (T, m, n), outputs = self._design.shape, self._matched.outputs
        shapes, regressions = np.tile(SCORES, (T, m, 1)), np.zeros((T, m, n))
        last = _Carried(np.tile(SCORES, (m, 1)), np.zeros((m, n)))
        if self.origin and self.origin.observed.shape[1] == m:
            last = _Carried(*map(np.copy, self.origin._smoothed._after_gaps[1]))
        for t, gain in zip([*rows, T], [*self._gains(rows), np.eye(n)], strict=True):
            if t > 0:
                anchors = self._anchors[t - 1]
                last.shape[anchors], last.regression[anchors] = self._shapes[t - 1, anchors], self._standardised(t - 1)
            last.regression[:] = last.regression @ gain
            if t < T:
                shapes[t], regressions[t] = last
        covariance = ((regressions @ determined(outputs[state].spread)) * self._design).sum(axis=2)
        return Skew(shapes, correlation(covariance, outputs[signal].variance)), last

    @cached_property
    def _after_gaps(self) -> tuple[Skew, _Carried]:
        return self._carry_forward(np.flatnonzero(~self._anchors.all(axis=1)), "state", "signal")

    def _carry_back(self) -> Skew:
        """Give the smoothed signals in gaps the skew of the next observation."""
        (T, m, n), outputs = self._design.shape, self._matched.outputs
        shapes, covariance = np.tile(SCORES, (T, m, 1)), np.zeros((T, m))
        shape, with_state = np.tile(SCORES, (m, 1)), np.zeros((m, n))
        rows = 1 + np.flatnonzero(~self._anchors[:-1].all(axis=1))[::-1]
        for t, gain in zip(rows, self._gains(rows), strict=True):
            anchors = self._anchors[t]
            shape[anchors] = self._shapes[t, anchors]
            with_state[anchors] = self._standardised(t) @ determined(outputs["state"].spread[t])
            with_state = with_state @ gain.T
            shapes[t - 1], covariance[t - 1] = shape, (with_state * self._design[t - 1]).sum(axis=1)
        return Skew(shapes, correlation(covariance, outputs["signal"].variance))

    def _skew_before(self) -> Skew:
        return self._carry_forward(np.arange(len(self.observed)), "predicted", "predicted_signal")[0]

    def _skew(self) -> Skew:
        """Give each signal the skew of its own observation, or else of the neighbour that says the most about it."""
        best = Skew(self._shapes, self._anchors * 1.0)
        for other in [self._after_gaps[0], *([self._carry_back()] if self.job.smooth else [])]:
            is_closer = np.abs(other.correlation) > np.abs(best.correlation)
            best = Skew(
                np.where(is_closer[..., None], other.shape, best.shape),
                np.where(is_closer, other.correlation, best.correlation),
            )
        return best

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
