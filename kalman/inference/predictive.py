"""From a Gaussian belief about the signal to the distribution of y itself."""

import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..observe import Normal, Observation, normal_grid
from .tables import Tables


def normal_quantile(probability: float) -> float:
    """Return the point that a standard normal falls below with that probability."""
    return statistics.NormalDist().inv_cdf(probability)


class Readout:
    """What some sensors make of a signal, whose means and variances are (T, m).

    Attributes:
        R: The Gaussian noise, as `Tables.noise` gives it.
        sizes: For each row and element, the exposure, trials or scale, or for a Gaussian one its variance.
    """

    def __init__(self, tables: Tables, rows: dict[str, Any], span: slice | None = None) -> None:
        """`span` picks rows out of the tables that vary."""
        R, size = (t if span is None or len(t) == 1 else t[span] for t in (tables.noise(rows), tables.size(rows)))
        self.tables, self.R, self.angles = tables, R, tables.angles(tables.design(rows))
        self.sizes = np.where(tables.family == 0, R if R.ndim == 2 else np.diagonal(R, axis1=1, axis2=2), size)

    def _each(self, *arrays: Array) -> Iterator[tuple[Any, ...]]:
        """Yield each sensor with its columns of the arrays, and then of the sizes."""
        sizes = np.broadcast_to(self.sizes, arrays[0].shape)
        for sensor, span in zip(self.tables.sensors, self.tables.spans, strict=True):
            yield sensor, *(array[:, span] for array in (*arrays, sizes))

    def response(self, signal: Array) -> Array:
        """Return the mean of y at given signals."""
        with np.errstate(all="ignore"):
            return np.hstack([sensor.response(*rest) for sensor, *rest in self._each(signal)])

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return the mean and variance of the response, and the mean variance of y about it."""
        with np.errstate(all="ignore"):
            each = [sensor.moments(*rest) for sensor, *rest in self._each(mean, variance)]
        expected, spread, noise = map(np.hstack, zip(*each, strict=True))
        unknown = np.isinf(variance)
        return expected, np.where(unknown, np.inf, spread), np.where(unknown & np.isnan(noise), np.inf, noise)

    def covariance(self, mean: Array, cov: Array, with_noise: bool) -> Array:
        """Return the covariance of the response, or `with_noise` that of y."""
        variance, diagonal = np.diagonal(cov, axis1=1, axis2=2), np.arange(self.tables.m)
        _, spread, noise = self.moments(mean, variance)
        cov = cov.copy() if not self.tables.family.any() or self.tables.m == 1 else self._mehler(mean, cov, variance)
        if with_noise and self.R.ndim == 3:
            gaussian = self.tables.family[0] == 0
            cov += np.where(gaussian & gaussian[:, None], self.R, 0.0)
        cov[:, diagonal, diagonal] = spread + noise if with_noise else spread
        return cov

    def _mehler(self, mean: Array, cov: Array, variance: Array) -> Array:
        """Sum Mehler's series for the covariance of functions of correlated Gaussians."""
        std, (nodes, weights) = np.sqrt(variance), normal_grid(0.25)
        with np.errstate(all="ignore"):
            responses = np.stack([self.response(mean + node * std) for node in nodes], axis=-1)
            correlation = np.nan_to_num(cov / std[:, :, None] / std[:, None])
        total, previous, hermite = np.zeros_like(cov), np.ones_like(nodes), nodes
        for k in range(1, 16):
            coefficient = np.nan_to_num(responses @ (weights * hermite))
            total += correlation**k * coefficient[:, :, None] * coefficient[:, None]
            previous, hermite = hermite, (nodes * hermite - np.sqrt(k) * previous) / np.sqrt(k + 1)
        return total

    def cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return the probability of an observation of at most y, for each element alone."""
        return np.hstack([_Mixture(sensor, *rest).cdf(y) for sensor, y, *rest in self._each(y, mean, variance)])

    def quantile(self, probability: float, mean: Array, variance: Array) -> Array:
        """Return the least y that has that probability at or below it, for each element alone."""
        return np.hstack([_Mixture(*each).quantile(probability) for each in self._each(mean, variance)])

    def draw(self, signal: Array, rng: np.random.Generator) -> Array:
        """Draw y at given signals."""
        R = np.nan_to_num(self.R)
        noise = rng.standard_normal(signal.shape)
        if R.ndim == 3:
            std = np.sqrt(np.diagonal(R, axis1=1, axis2=2))
            units = np.where(std > 0, std, 1.0)
            values, vectors = np.linalg.eigh(R / units[:, :, None] / units[:, None])
            noise = (vectors @ (np.sqrt(values.clip(0)) * noise)[:, :, None])[:, :, 0]
        draws = [
            centre + np.sqrt(size) * error if isinstance(s, Normal) else s.given(centre, size).rvs(centre.shape, rng)
            for s, centre, error, size in self._each(signal, noise)
        ]
        return np.hstack(draws).astype(float)


class _Mixture:
    """One sensor's distribution of y, averaged over the signal."""

    def __init__(self, sensor: Observation, mean: Array, variance: Array, size: Array) -> None:
        self.sensor, self.mean, self.std, self.size = sensor, mean, np.sqrt(variance), size
        with np.errstate(all="ignore"):
            _, spread, noise = sensor.moments(mean, variance, size)
            # The nodes must be close beside the noise, or the average would rise in steps.
            ratio = np.sqrt(np.minimum(noise, size**2 if sensor.size_field == "scale" else np.inf) / spread)
        self.nodes, self.weights = normal_grid(float(np.clip(0.5 * ratio[ratio > 0].min(initial=1.0), 0.02, 0.4)))

    def cdf(self, y: Array) -> Array:
        with np.errstate(all="ignore"):
            if isinstance(self.sensor, Normal):
                return self.sensor.given(self.mean, self.std**2 + self.size).cdf(y)
            probability = np.empty_like(y)
            for rows in np.array_split(np.arange(len(y)), 1 + y.size * len(self.nodes) // 1_000_000):
                signals = self.mean[rows, :, None] + self.std[rows, :, None] * self.nodes
                each = self.sensor.given(signals, self.size[rows, :, None]).cdf(y[rows, :, None])
                probability[rows] = each @ self.weights
            return probability

    def _bound(self, tail: float) -> Array:
        """Return the quantile of y at the same quantile of the signal."""
        signal = self.mean + normal_quantile(tail) * self.std
        bound = self.sensor.given(signal, self.size).ppf(tail)
        # scipy finds no quantile for counts above about 1e11, whose noise is far within a factor of two.
        return np.where(np.isnan(bound), self.sensor.response(signal, self.size) * (2 if tail > 0.5 else 0.5), bound)

    def quantile(self, probability: float) -> Array:
        with np.errstate(all="ignore"):
            if isinstance(self.sensor, Normal):
                return self.mean + normal_quantile(probability) * np.sqrt(self.std**2 + self.size)
            low, high = self._bound(probability / 2) - self.sensor.discrete, self._bound((1 + probability) / 2)
            for _ in range(80 if self.sensor.discrete else 45):
                if self.sensor.discrete and not (high - low > 1).any():
                    break
                middle = np.ceil((low + high) / 2) if self.sensor.discrete else (low + high) / 2
                enough = self.cdf(middle) >= probability
                low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high + 0.0  # Not -0.
