"""The distribution of a signal, and of y, as weighted particles give it."""

import copy
import statistics
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, at
from ..inference.mixtures import centred, moments_of
from ..inference.predictive import Readout, normal_quantile
from ..inference.quantiles import cdf_given, least_reaching, quantile_given
from ..observe import Family
from ..pickling import register_classes
from ..results.quantities import Expected, Quantity

SCORES = np.linspace(-4.5, 4.5, 361)
"""The normal scores at which quantiles are kept. Each stands for at most 1% of the weight."""
PROBABILITIES = np.array([statistics.NormalDist().cdf(score) for score in SCORES])
WEIGHTS = np.diff(np.r_[0, (PROBABILITIES[1:] + PROBABILITIES[:-1]) / 2, 1])


class Summary(NamedTuple):
    """What is kept of weighted points: means (T, m), covariances (T, m, m) and quantiles (T, m, scores)."""

    mean: Array
    cov: Array
    quantiles: Array

    @classmethod
    def empty(cls, rows: int, m: int) -> "Summary":
        """Return one for `put` to fill in."""
        return cls(*(np.full((rows, m, *rest), np.nan) for rest in [(), (m,), SCORES.shape]))

    def put(self, t: int, points: Array, weights: Array, angles: Array | None) -> None:
        """Summarise points (N, m) in row t. Angles are unwrapped about their mean."""
        self.mean[t], self.cov[t] = moments_of(points, weights, angles)
        if angles is not None:
            mean, gaps = centred(points, weights, angles)
            points = np.where(angles, mean + gaps, points)
        self.quantiles[t] = np.quantile(points, PROBABILITIES, axis=0, weights=weights, method="inverted_cdf").T

    def put_responses(self, t: int, signals: Array, weights: Array, readout: Readout) -> None:
        """Summarise the mean of y at each particle's signal (N, m). Longitudes are unwrapped about their mean."""
        row = copy.copy(readout)
        row.sizes = at(readout.sizes, t)[None]
        points = row.response(signals)
        if readout.maps:
            points = readout.beside(points, points[weights.argmax()])
            mean = weights @ points
            points += readout.beside(mean, 0.0) - mean
        self.put(t, points, weights, readout.angles if readout.angles.any() else None)

    def quantile(self, probability: float) -> Array:
        """Interpolate between the quantiles that were kept."""
        place = float(np.interp(normal_quantile(probability), SCORES, np.arange(len(SCORES))))
        below = min(int(place), len(SCORES) - 2)
        low, high = self.quantiles[..., below], self.quantiles[..., below + 1]
        return low + (place - below) * (high - low)


def quantile_of_y(readout: Readout, signal: Summary, probability: float) -> Array:
    """Return the least y with that probability at or below it, in the mixture over the signals."""
    tails = probability / 2, (1 + probability) / 2
    ends = np.stack([signal.quantile(tail) for tail in tails], axis=-1)

    def of_sensor(sensor: Any, family: Family, span: slice) -> Array:
        size = readout.sizes[:, span, None].clip(np.finfo(float).tiny)

        def cdf(y: Array) -> Array:
            return cdf_given(sensor, signal.quantiles[:, span], size, y[..., None]) @ WEIGHTS

        bounds = np.concatenate([quantile_given(sensor, family, ends[:, span], size, tail) for tail in tails], axis=-1)
        low, high, discrete = bounds.min(axis=-1), bounds.max(axis=-1), readout.discrete[span]
        return least_reaching(probability, cdf, low, high, discrete)

    with np.errstate(all="ignore"):
        return np.hstack(
            list(map(of_sensor, readout.distributions, readout.measurement.families, readout.measurement.spans))
        )


class ParticleSignal(Quantity):
    """A signal whose intervals are quantiles of the particles. Its source has their `_signals`, as a `Summary`."""

    def _quantile(self, probability: float) -> Array:
        return self._source._signals.quantile(probability)  # type: ignore[attr-defined]


class ParticleExpected(Expected):
    """The mean of y over the particles. Its source has their `_responses`, as a `Summary`."""

    @property
    def _summary(self) -> Summary:
        return self._source._responses  # type: ignore[attr-defined]

    def _marginals(self) -> tuple[Array, Array]:
        return self._summary.mean, np.diagonal(self._summary.cov, axis1=1, axis2=2)

    def _means(self) -> Array:
        return self._summary.mean

    def _covariance(self, moments: object) -> Array:
        return self._summary.cov.copy()

    def _quantile(self, probability: float) -> Array:
        return self._summary.quantile(probability)


register_classes()
