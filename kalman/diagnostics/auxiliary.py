"""Auxiliary residuals (Harvey and Koopman 1992): the t-statistic of an outlier or a break at each row."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..arrays import Array
from ..inference import passes
from ..inference.disturbances import CANCELLED, disturbances
from ..inference.job import Job
from ..inference.laplace_smoother import MEDIAN_WINDOW, Approximation
from ..inference.predictive import Readout
from .shocks import WIDE, Shock

LEAST_NOISE = 1e-7
"""An exact sensor is given this share of its signal's one-step variance as noise, which the backward pass needs."""
FAR_TAIL = 1e-12
"""A distribution function is not accurate beyond this probability."""
CURVATURE = 4
"""Its row in `Approximation.sites`."""
FLAT = 0.1
"""Outliers can cancel a break's curvature. Below this share of that under light tails, its residual means nothing."""
ALONE = 1e-6
"""If the other rows give less than this share of a signal's precision, they do not predict it."""


def with_some_noise(job: Job, predicted_variance: Array) -> Job:
    """Return a job none of whose Gaussian observations is exact. The variances, shape (T, m), set the scale."""
    measurement = job.measurement
    typical = np.ma.median(np.ma.masked_invalid(predicted_variance), axis=0).filled(0.0)
    R, least = measurement.noise(job.series.rows), LEAST_NOISE * typical * measurement.gaussian
    if R.ndim == 2 and not (least > R).any():
        return job
    R = np.maximum(R, least) if R.ndim == 2 else R + np.diag(least)
    return job._replace(series=dataclasses.replace(job.series, rows=job.series.rows | {"R": R}))


def _over(scores: Array, variances: Array, power: float = 1.0) -> Array:
    return scores / np.where(variances > 0, variances, np.nan) ** power


class Auxiliary:
    """The auxiliary residuals of a job, with NaN where a shock cannot be estimated.

    Attributes:
        observations, outlier_sizes: The residual of each element of y, and its distance from what the rest predict.
        states: The residual of each state.
        breaks, break_sizes: The residual and the estimate of a break along each row of `moves`.
        loglik: For a non-Gaussian model, the evidence.
        light: Under heavy tails, the residuals of a running median with Gaussian noise. Otherwise None.
    """

    def __init__(self, job: Job, moves: Array, stand_in: Approximation | None = None) -> None:
        """With a `stand_in` for its non-Gaussian observations, the residuals are those of that Gaussian model."""
        self.job, is_gaussian = job, job.measurement.is_gaussian or stand_in is not None
        outcome: Any = None if is_gaussian else passes.run(job._replace(smooth=True), ("signal",), False)
        self.approximation: Any = stand_in if is_gaussian else outcome.approximation
        found = disturbances(job, self.approximation)
        if found is None:
            raise ValueError("an exact observation fixes a state that has no prior")
        u, D, r, N = found
        if job.model.prior is None:
            N[0] = 0.0
        self._state_variances = variances = N.diagonal(0, 1, 2)
        along = np.einsum("tik,ki->tk", N @ moves.T, moves)
        self._scores, self._variances = r @ moves.T, np.where(along > CANCELLED * variances @ moves.T**2, along, 0.0)
        self.observations, self.outlier_sizes, self.states = _over(u, D, 0.5), _over(u, D), _over(r, variances, 0.5)
        self.breaks, self.break_sizes = (_over(self._scores, self._variances, power) for power in (0.5, 1.0))
        self.light: Auxiliary | None = None
        if not is_gaussian:
            self.loglik = outcome.loglik
            self._use_own_distributions(outcome, u, D)
            self.light = self._with_light_tails(moves)
        if self.light:
            self.breaks[self._variances < FLAT * self.light._variances] = np.nan
            self.states[variances < FLAT * self.light._state_variances] = np.nan

    def _use_own_distributions(self, outcome: Any, u: Array, D: Array) -> None:
        """Give each non-Gaussian observation its normal quantile in what the others predict: its tails are its own."""
        y, readout = self.job.series.y, Readout(self.job.measurement, self.job.series.rows).for_transformed_y()
        signal, curvature = outcome.outputs["signal"], outcome.approximation.sites[CURVATURE].reshape(y.shape)
        share = 1 - curvature * signal.variance
        is_used = np.isfinite(y + signal.mean) & (share > ALONE) & (D != 0) & ~readout.measurement.gaussian
        variance = np.where(is_used, signal.variance / share, 1.0)
        mean, seen = np.where(is_used, signal.mean - variance * u, 0.0), np.where(is_used, y, 1.0)
        middle = (readout.cdf(seen - readout.discrete, mean, variance) + readout.cdf(seen, mean, variance)) / 2
        quantile = ndtri(middle.clip(FAR_TAIL, 1 - FAR_TAIL))
        is_beyond = (np.minimum(middle, 1 - middle) < FAR_TAIL) & (np.abs(self.observations) > np.abs(quantile))
        own, gaussian = np.where(is_beyond, self.observations, quantile), readout.measurement.gaussian
        self.observations = np.where(gaussian, self.observations, np.where(is_used, own, np.nan))
        self.outlier_sizes = np.where(gaussian, self.outlier_sizes, y - readout.response(mean))

    def _with_light_tails(self, moves: Array) -> "Auxiliary | None":
        """Return the residuals of a running median under Gaussian noise, if the model has heavy tails.

        Those take the rows beside a break for outliers, so that its score peaks at the wrong row. A median keeps edges.
        """
        from scipy.ndimage import median_filter

        y, measurement = self.job.series.y, self.job.measurement
        columns = np.flatnonzero(measurement.each([family.has_heavy_tails for family in measurement.families]))
        if not len(columns):
            return None
        sites = self.approximation.sites.copy()
        point, _, slope, weight, curvature, _ = sites.reshape(-1, *y.shape)
        scales = np.broadcast_to(measurement.size(self.job.series.rows), y.shape)
        for i in columns:
            seen = np.isfinite(y[:, i])
            point[seen, i], slope[seen, i] = median_filter(y[seen, i], MEDIAN_WINDOW, mode="mirror"), 0.0
            weight[seen, i] = curvature[seen, i] = scales[seen, i] ** -2.0
        return Auxiliary(self.job, moves, self.approximation._replace(sites=sites))

    def refined(self, shock: Shock, after: Callable[[], "Auxiliary"]) -> tuple[float, float]:
        """Return a shock's t-statistic and its size, given the residuals `after` it is allowed for.

        In a non-Gaussian model a break's score is skewed, so the root of the likelihood ratio takes its place.
        """
        at = shock.row, shock.column
        if not shock.is_break:
            return float(self.observations[at]), float(self.outlier_sizes[at])
        if self.job.measurement.is_gaussian:
            return float(self.breaks[at]), float(self.break_sizes[at])
        noise, allowed = (WIDE * shock.size) ** 2, after()
        size, left = float(noise * allowed._scores[at]), max(1 - noise * allowed._variances[at], CANCELLED)
        ratio = 2 * (allowed.loglik - self.loglik) - math.log(left) + size**2 / noise
        return math.copysign(math.sqrt(max(ratio, 0.0)), size), size
