"""The Gaussian-like things that an estimate carries, each worked out when it is first asked for."""

from typing import Any, Protocol

import numpy as np

from ..arrays import Array, cholesky_room, fraction
from ..inference.job import Moments
from ..inference.kernels.distances import SINGULAR, find_distances
from ..inference.predictive import Marginal, Readout, normal_quantile
from ..lazy import cached_property

NO_VARIANCE = 1e-14
"""An eigenvalue of a correlation matrix that is a smaller share of the largest is rounding error."""
RULED_OUT = 1e-5
"""An error cannot lie so many of its elements' standard deviations along such a direction. It is 100 of its own."""
READING_ROUNDING = 1e-14
"""It may lie further by this share of the readings, which is what a few sums do to them."""


class Source(Protocol):
    """What quantities are drawn from: an estimate, or a filter's last update."""

    @property
    def readout(self) -> Readout: ...

    @property
    def y(self) -> Array: ...

    def output(self, name: str, full: bool) -> Moments: ...

    def output_mean(self, name: str) -> Array: ...

    def marginal(self, name: str) -> Marginal: ...

    def shaped(self, columns: Array) -> Array: ...


def tails(level: float) -> tuple[float, float]:
    """Return the probabilities at the ends of a central interval."""
    level = fraction(level, "the level")
    return (1 - level) / 2, (1 + level) / 2


def squared_distances(errors: Array, cov: Array, readings: Array | None = None) -> Array:
    """Return the squared Mahalanobis length of each row of errors (T, m), over its elements that are not NaN.

    Given `readings` that no filter has taken yet, it is infinite for those that a singular covariance rules out.
    """
    (count, m), covs = errors.shape, np.ascontiguousarray(cov if cov.ndim == 3 else cov[None], float)
    distances, work = np.empty(count), cholesky_room(m).build()
    errors = np.ascontiguousarray(errors, float)
    if find_distances.call(distances, count, errors, covs, work.address, np.empty((m + 2, m))):
        rows = distances == SINGULAR
        rounding = np.inf if readings is None else READING_ROUNDING * np.abs(readings[rows])
        distances[rows] = _singular_distances(errors[rows], np.broadcast_to(covs, (count, m, m))[rows], rounding)
    return distances


def standardised(errors: Array, cov: Array) -> tuple[Array, Array]:
    """Return errors (T, k) in units of their standard deviations, and their correlation matrices.

    An error that is missing, undetermined or without variance becomes NaN, and its correlations zero.
    """
    variances = np.diagonal(cov, axis1=1, axis2=2)
    used = np.isfinite(errors) & np.isfinite(variances) & (variances > 0)
    stds = np.sqrt(np.where(used, variances, 1.0))
    correlation = np.where(used[:, :, None] & used[:, None], cov, 0.0) / stds[:, :, None] / stds[:, None]
    return np.where(used, errors / stds, np.nan), correlation


def _singular_distances(errors: Array, covs: Array, rounding: Any) -> Array:
    """Return squared distances by the pseudo-inverse of the correlations, which favours no element and no unit."""
    scaled, correlation = standardised(errors, covs)
    is_used, scaled = ~np.isnan(scaled), np.nan_to_num(scaled)[:, :, None]
    solved = np.linalg.pinv(correlation, NO_VARIANCE, hermitian=True) @ scaled
    distances = (scaled * solved).sum(axis=(1, 2))
    unexplained = np.abs(scaled - correlation @ solved).max(axis=(1, 2))
    slack = np.nansum(rounding / np.sqrt(np.where(is_used, np.diagonal(covs, axis1=1, axis2=2), np.nan)), axis=1)
    return np.where(unexplained <= RULED_OUT * (1 + np.sqrt(distances)) + slack, distances, np.inf)


class Quantity:
    """A mean with its uncertainty. Where the data have not determined it, the mean is NaN and the variance infinite."""

    def __init__(self, source: Source, name: str) -> None:
        self._source, self._name = source, name

    @cached_property
    def _moments(self) -> Moments:
        return self._source.output(self._name, False)

    def _shaped(self, columns: Array) -> Array:
        return columns if self._name == "predicted" else self._source.shaped(columns)

    def _marginals(self) -> tuple[Array, Array]:
        return self._moments

    def _means(self) -> Array:
        return self._source.output_mean(self._name)

    def _covariance(self, moments: Moments) -> Array:
        return moments.spread.copy()

    @cached_property
    def _both(self) -> tuple[Array, Array]:
        return self._marginals()

    @cached_property
    def mean(self) -> Array:
        """The mean of each element."""
        return self._shaped(self._means()).copy()

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each element."""
        return self._shaped(np.sqrt(self._both[1]))

    @cached_property
    def cov(self) -> Array:
        """The covariance matrix of each row."""
        cov = self._covariance(self._source.output(self._name, True))
        return cov if isinstance(self._source, Rows) else cov[0]

    def _quantile(self, probability: float) -> Array:
        mean, variance = self._both
        return mean + normal_quantile(probability) * np.sqrt(variance)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of the central interval with that probability."""
        low, high = (self._shaped(self._quantile(probability)) for probability in tails(level))
        return low, high

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mean={self.mean!r}, std={self.std!r})"


class Rows:
    """Marks a source that has a leading axis of time."""


class _OnScaleOfY(Quantity):
    @cached_property
    def _signal(self) -> Marginal:
        return self._source.marginal(self._name)


class Expected(_OnScaleOfY):
    """The mean of y: the signal on the user's scale, such as a rate times its exposure."""

    def _marginals(self) -> tuple[Array, Array]:
        return self._source.readout.moments(*self._signal)[:2]

    def _means(self) -> Array:
        measurement = self._source.readout.measurement
        return super()._means() if measurement.is_gaussian and not measurement.transforms else self._both[0]

    def _covariance(self, moments: Moments) -> Array:
        return self._source.readout.covariance(*moments, with_noise=False, marginal=self._signal)

    def _quantile(self, probability: float) -> Array:
        return self._source.readout.response_at(normal_quantile(probability), self._signal)

    @cached_property
    def median(self) -> Array:
        """The response at the median of the signal. Under a log link it is below the mean."""
        return self._shaped(self._quantile(0.5))


class Innovation(_OnScaleOfY):
    """The error of each one-step prediction of y, with the spread that the model expected of it."""

    def _marginals(self) -> tuple[Array, Array]:
        readout = self._source.readout
        expected, spread, noise = readout.moments(*self._signal)
        return readout.errors(self._source.y, expected), spread + noise

    def _means(self) -> Array:
        return self._both[0]

    @cached_property
    def nis(self) -> Any:
        """The normalised innovation squared, vᵀ S⁻¹ v, over the elements that were observed and could be predicted."""
        errors, cov = self._both[0], self.cov.reshape(len(self._both[0]), *self._both[0].shape[1:] * 2)
        nis = squared_distances(errors, cov)
        return nis if isinstance(self._source, Rows) else float(nis[0])

    def _covariance(self, moments: Moments) -> Array:
        return self._source.readout.covariance(*moments, with_noise=True, marginal=self._signal)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.mean, dtype=dtype)
