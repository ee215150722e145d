"""From a belief about the signal to the distribution of y itself."""

import copy
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..angles import difference, displaced, rotations_in
from ..arrays import Array
from ..model.structure import arguments
from ..observe import OWN, Family, Normal, family_of, normal_grid, own_given
from .measurement import Measurement
from .quantiles import capped, cdf_given, least_reaching, quantile_given
from .skew import SCORES, WEIGHTS, Skew, at_scores, tilted

LARGEST_DRAWN_MEAN = 1e14
"""NumPy draws only counts that fit an integer. One with a larger mean, from the tail of a long forecast, is drawn at
this mean and scaled up, which errs by a ten-millionth."""
AT_ONCE = 1000
"""So many distribution functions are found together, which makes up for the time that scipy takes to start."""
CLOSEST_NODES, WIDEST_NODES = 0.02, 0.4
"""The limits, in standard deviations, on the spacing of the nodes that average y's distribution over its signal."""
MEHLER_TERMS = 15
"""The terms of Mehler's series fall off as the powers of a variance over their factorials."""


def normal_quantile(probability: float) -> float:
    """Return the point that a standard normal falls below with that probability."""
    return statistics.NormalDist().inv_cdf(probability)


class Marginal(NamedTuple):
    """The distribution of each signal alone, shape (T, m). With no `skew` it is Gaussian.

    `cov` is there only if some sensor's columns each depend on several signals.
    """

    mean: Array
    variance: Array
    skew: Skew | None = None
    cov: Array | None = None

    def at(self, score: float) -> Array:
        """Return the quantile at a normal score."""
        standard = score if self.skew is None else at_scores(self.skew.quantiles, np.array(score))
        return self.mean + standard * np.sqrt(self.variance) if np.any(standard) else self.mean

    def at_each(self, scores: Array) -> Array:
        """Return each signal's quantiles at normal scores of its own, shape (T, m, k)."""
        if self.skew is not None:
            scores = scores.copy()
            for t, i in np.argwhere(self.skew.is_skewed):
                scores[t, i] = at_scores(self.skew.quantiles[t, i], scores[t, i])
        return self.mean[..., None] + scores * np.sqrt(np.where(np.isinf(self.variance), 0.0, self.variance))[..., None]


class _OwnDistribution:
    """Gives a user's observation, from its `given`, the methods that the built-in ones have."""

    def __init__(self, sensor: Any) -> None:
        self.sensor = sensor

    def given(self, signal: Array, size: Array) -> Any:
        given = own_given(self.sensor)
        return given(signal, size) if arguments(given)[0] > 1 else given(signal)

    def response(self, signal: Array, size: Array) -> Array:
        return self.given(signal, size).mean() + 0 * signal

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        return _averaged(OWN, self, mean[..., None] + np.sqrt(variance)[..., None] * SCORES, size[..., None])

    @property
    def discrete(self) -> bool:
        return hasattr(self.given(np.zeros(1), np.ones(1)), "pmf")


class Readout:
    """What some sensors make of a signal, whose means and variances are (T, m).

    Attributes:
        R: The Gaussian noise, as `Measurement.noise` gives it.
        distributions: For each sensor, what has its `response`, `moments` and `given`.
        sizes: For each row and element, the exposure, trials or scale, or for a Gaussian one its variance.
    """

    def __init__(self, measurement: Measurement, rows: dict[str, Any], span: slice | None = None) -> None:
        """`span` picks rows out of the tables that vary."""
        R, size = (
            t if span is None or len(t) == 1 else t[span] for t in (measurement.noise(rows), measurement.size(rows))
        )
        self.measurement, self.R, self.angles = measurement, R, measurement.angles(measurement.design(rows))
        self.sizes = np.where(measurement.gaussian, R if R.ndim == 2 else np.diagonal(R, axis1=1, axis2=2), size)
        pairs = zip(measurement.sensors, measurement.families, strict=True)
        self.distributions: list[Any] = [
            _OwnDistribution(sensor) if family.is_own else sensor for sensor, family in pairs
        ]
        self._transforms, self.maps = measurement.transforms, measurement.maps

    def for_transformed_y(self) -> "Readout":
        """Return the readout of y as inference sees it, in which a sensor that transforms y is a plain `Normal`."""
        plain, pairs = copy.copy(self), zip(self.distributions, self.measurement.families, strict=True)
        plain.distributions = [Normal() if family.transform else own for own, family in pairs]
        plain._transforms, plain.maps = [], []
        return plain

    def in_degrees(self, mean: Array, variance: Array, cov: Array | None) -> tuple["Readout", Array, Array]:
        """Return a readout and signals in which each `LatLon` is a plain `Normal` of degrees, by its slopes."""
        if not self.maps:
            return self, mean, variance
        plain = copy.copy(self)
        mean = mean.copy()
        variance = variance.copy()
        pairs = zip(self.distributions, self.measurement.families, strict=True)
        plain.distributions = [Normal() if family.transform == "map" else own for own, family in pairs]
        plain.maps, plain.sizes = [], np.array(np.broadcast_to(self.sizes, mean.shape))
        for sensor, span in self.maps:
            slopes, is_open = sensor.slopes(mean[:, span]), np.isinf(variance[:, span]).any(axis=1, keepdims=True)
            for variances, full in ((variance, cov), (plain.sizes, self.R if self.R.ndim == 3 else None)):
                block = variances[:, span, None] * np.eye(2) if full is None else full[:, span, span]
                variances[:, span] = np.where(is_open, np.inf, ((slopes @ block) * slopes).sum(axis=2))
            mean[:, span] = sensor.inverse(mean[:, span])
        return plain, mean, variance

    def beside(self, values: Array, anchors: Any) -> Array:
        """Return values (..., m) with their longitudes moved by whole turns, to lie beside those of the anchors."""
        is_longitude = np.isin(np.arange(self.measurement.m), [span.stop - 1 for _, span in self.maps])
        return (
            np.where(is_longitude, values - 360 * np.round((values - anchors) / 360), values) if self.maps else values
        )

    def errors(self, y: Array, expected: Array) -> Array:
        """Return y less its prediction. Angles wrap, and degrees are the error in metres times the slopes."""
        errors = difference(y, expected, self.angles)
        for sensor, span in self.maps:
            centre = sensor.forward(expected[:, span])
            errors[:, span] = (sensor.slopes(centre) @ (sensor.forward(y[:, span]) - centre)[:, :, None])[:, :, 0]
        return errors

    def response_at(self, score: float, signal: Marginal) -> Array:
        """Return the quantile of the mean of y at a normal score."""
        with np.errstate(invalid="ignore"):
            plain, mean, variance = self.in_degrees(signal.mean, signal.variance, signal.cov)
        return plain.response(signal._replace(mean=mean, variance=variance).at(score))

    @property
    def _families(self) -> list[Family]:
        pairs = zip(self.distributions, self.measurement.families, strict=True)
        return [family._replace(discrete=own.discrete) if family.is_own else family_of(own) for own, family in pairs]

    @property
    def discrete(self) -> Any:
        """Which elements are counts."""
        return self.measurement.each([family.discrete for family in self._families])

    @property
    def is_skewed(self) -> Any:
        """Which elements have a likelihood that may skew their signal."""
        return self.measurement.each([family.link != "identity" for family in self.measurement.families])

    def _each(self, *arrays: Array) -> Iterator[tuple[Any, ...]]:
        """Yield each sensor with its columns of the arrays, and then of the sizes."""
        sizes = np.broadcast_to(self.sizes if arrays[0].ndim == 2 else self.sizes[..., None], arrays[0].shape)
        for sensor, span in zip(self.distributions, self.measurement.spans, strict=True):
            yield sensor, *(array[:, span] for array in (*arrays, sizes))

    def response(self, signal: Array) -> Array:
        """Return the mean of y at given signals."""
        with np.errstate(all="ignore"):
            return np.hstack([sensor.response(*rest) for sensor, *rest in self._each(signal)])

    def shapes(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return each signal's shape (T, m, scores), from its posterior moments and its observation, if any."""
        shapes = np.tile(SCORES, (*y.shape, 1))
        sizes = np.broadcast_to(self.sizes, y.shape)
        for sensor, span in zip(self.measurement.sensors, self.measurement.spans, strict=True):
            if (seen := ~np.isnan(y[:, span])).any():
                shapes[:, span][seen] = _tilted_shapes(sensor, *(a[:, span][seen] for a in (y, mean, variance, sizes)))
        return shapes

    def moments(
        self, mean: Array, variance: Array, skew: Skew | None = None, cov: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the mean and variance of the response, and the mean variance of y about it."""
        with np.errstate(all="ignore"):
            plain, mean, variance = self.in_degrees(mean, variance, cov)
            each = [sensor.moments(*rest) for sensor, *rest in plain._each(mean, variance)]
            expected, spread, noise = map(np.hstack, zip(*each, strict=True))
            if skew is not None:
                signals = mean[..., None] + np.sqrt(variance)[..., None] * skew.quantiles
                pairs = zip(self.measurement.families, plain._each(signals), strict=True)
                skewed = np.concatenate([_averaged(family, *rest) for family, rest in pairs], axis=2)
                expected, spread, noise = np.where(skew.is_skewed, skewed, (expected, spread, noise))
        unknown = np.isinf(variance)
        return expected, np.where(unknown, np.inf, spread), np.where(unknown & np.isnan(noise), np.inf, noise)

    def covariance(self, mean: Array, cov: Array, with_noise: bool, marginal: Marginal | None = None) -> Array:
        """Return the covariance of the response, or `with_noise` that of y. A `marginal` overrides the moments."""
        variance, diagonal = np.diagonal(cov, axis1=1, axis2=2), np.arange(self.measurement.m)
        marginal = marginal or Marginal(mean, variance, cov=cov)
        expected, spread, noise = self.moments(*marginal)
        found = cov + self.R if with_noise and self.R.ndim == 3 else cov.copy()
        if self._transforms:
            if self.maps and with_noise and self.R.ndim == 2:  # The slopes mix its elements.
                found[:, diagonal, diagonal] += self.R
            found = self._transformed_back(found, expected)
        if not (self.measurement.is_gaussian or self.measurement.m == 1):
            gaussian = self.measurement.gaussian
            found = np.where(gaussian & gaussian[:, None], found, self._mehler(marginal, cov))
        found[:, diagonal, diagonal] = spread + noise if with_noise else spread
        return found

    def _transformed_back(self, cov: Array, expected: Array) -> Array:
        """Take a covariance of Gaussian elements to y's scale, by the slope of the way back at the mean of y.

        That is exact between a log-normal and a normal (Stein's lemma), and with `expm1` between two log-normals.
        """
        slopes = np.ones_like(expected)
        is_log = self.measurement.each([family.transform == "log" for family in self.measurement.families])
        with np.errstate(all="ignore"):
            for sensor, span in self._transforms:
                slopes[:, span] = np.exp(-sensor.log_jacobian(expected[:, span]))
            scaled = np.where(is_log & is_log[:, None], np.expm1(cov), cov) * slopes[:, :, None] * slopes[:, None]
            scaled = np.where(cov == 0, 0.0, scaled)
            for sensor, span in self.maps:
                mixing = sensor.slopes(sensor.forward(expected[:, span]))
                scaled[:, span] = mixing @ scaled[:, span]
                scaled[:, :, span] = scaled[:, :, span] @ mixing.swapaxes(1, 2)
        return np.nan_to_num(scaled, posinf=np.inf, neginf=-np.inf) if self.maps else scaled

    def _mehler(self, marginal: Marginal, cov: Array) -> Array:
        """Sum Mehler's series for the covariance of functions of correlated Gaussians."""
        std, nodes, weights = np.sqrt(np.diagonal(cov, axis1=1, axis2=2)), SCORES, WEIGHTS
        with np.errstate(all="ignore"):
            responses = np.stack([self.response(marginal.at(node)) for node in nodes], axis=-1)
            correlation = np.nan_to_num(cov / std[:, :, None] / std[:, None])
        total, previous, hermite = np.zeros_like(cov), np.ones_like(nodes), nodes
        for k in range(1, MEHLER_TERMS + 1):
            coefficient = np.nan_to_num(responses @ (weights * hermite))
            total += correlation**k * coefficient[:, :, None] * coefficient[:, None]
            previous, hermite = hermite, (nodes * hermite - np.sqrt(k) * previous) / np.sqrt(k + 1)
        return total

    def _mixtures(
        self, mean: Array, variance: Array, skew: Skew | None, cov: Array | None
    ) -> Iterator[tuple["_Mixture", slice]]:
        """Yield each sensor's distribution of y, with its columns."""
        with np.errstate(invalid="ignore"):
            plain, mean, variance = self.in_degrees(mean, variance, cov)
        for family, span, each in zip(
            plain._families, self.measurement.spans, plain._each(mean, variance), strict=True
        ):
            sensor, centre, spread, size = each
            yield _Mixture(family, sensor, centre, spread, size, skew.quantiles[:, span] if skew else None), span

    def cdf(self, y: Array, mean: Array, variance: Array, skew: Skew | None = None, cov: Array | None = None) -> Array:
        """Return the probability of an observation of at most y, for each element alone."""
        return np.hstack([mixture.cdf(y[:, span]) for mixture, span in self._mixtures(mean, variance, skew, cov)])

    def quantile(
        self, probability: float, mean: Array, variance: Array, skew: Skew | None = None, cov: Array | None = None
    ) -> Array:
        """Return the least y that has that probability at or below it, for each element alone."""
        return np.hstack([mixture.quantile(probability) for mixture, _ in self._mixtures(mean, variance, skew, cov)])

    def draw(self, signal: Array, rng: np.random.Generator) -> Array:
        """Draw y at given signals, shape (T, m, draws). It is NaN where the signal or the size is."""
        R = np.nan_to_num(self.R)
        noise = rng.standard_normal(signal.shape)
        if R.ndim == 3:
            std = np.sqrt(np.diagonal(R, axis1=1, axis2=2))
            units = np.where(std > 0, std, 1.0)
            values, vectors = np.linalg.eigh(R / units[:, :, None] / units[:, None])
            noise = vectors @ (np.sqrt(values.clip(0))[:, :, None] * noise)
        draws = [
            centre + np.sqrt(size) * error if family.is_gaussian else _drawn(s, family, centre, size, rng)
            for family, (s, centre, error, size) in zip(
                self.measurement.families, self._each(signal, noise), strict=True
            )
        ]
        y = np.hstack(draws)
        if rotations_in(self.angles):
            y = displaced(signal.mT, (y - signal).mT, self.angles).mT
        return self.measurement.inverse(y)


def _averaged(family: Family, sensor: Any, signals: Array, size: Array) -> tuple[Array, Array, Array]:
    """Return what a sensor's `moments` does, from its signals' quantiles at the `SCORES`, along the last axis."""
    if family.is_own:
        given = sensor.given(signals, size)
        responses, noises = given.mean() + 0 * signals, given.var() + 0 * signals
    elif family.link == "logit":  # Its `moments` would integrate over each quantile again.
        chance = sensor.response(signals, 1.0)
        responses, noises = size * chance, size * chance * (1 - chance)
    else:
        responses, _, noises = sensor.moments(signals, np.zeros(()), size)
    expected = responses @ WEIGHTS
    spread = np.where(np.isinf(expected), np.inf, (responses - expected[..., None]) ** 2 @ WEIGHTS)
    return expected, spread, noises @ WEIGHTS


def _drawn(sensor: Any, family: Family, signal: Array, size: Array, rng: np.random.Generator) -> Array:
    """Draw a non-Gaussian sensor's y. scipy refuses a NaN, so any other number stands in for one."""
    is_known = ~np.isnan(signal + size)
    signal, size = np.where(is_known, signal, 0.0), np.where(is_known, size, 1.0)
    with np.errstate(divide="ignore", over="ignore"):
        lowered, factor = capped(family, signal, size, LARGEST_DRAWN_MEAN)
        draws = sensor.given(lowered, size).rvs(signal.shape, rng) * factor
    return np.where(is_known, np.round(draws) if family.discrete else draws, np.nan)


def log_likelihood(sensor: Any, y: Array, signals: Array, size: Array) -> Array:
    """Return that of a sensor's observations (k, 1), each at a row of signals."""
    given = (_OwnDistribution(sensor) if family_of(sensor).is_own else sensor).given(signals, size)
    return (given.logpmf if hasattr(given, "pmf") else given.logpdf)(y)


def _tilted_shapes(sensor: Any, y: Array, mean: Array, variance: Array, size: Array) -> Array:
    """Return the shape of the signal of each of a sensor's observations (k,), from its posterior moments."""
    return tilted(lambda k, signals: log_likelihood(sensor, y[k, None], signals, size[k, None]), mean, variance**0.5)


class _Mixture:
    """One sensor's distribution of y, averaged over the signal."""

    def __init__(
        self, family: Family, sensor: Any, mean: Array, variance: Array, size: Array, quantiles: Array | None
    ) -> None:
        """`quantiles` are those of the standardised signal, unless it is Gaussian."""
        self.quantiles = quantiles
        self.family, self.sensor, self.mean, self.std, self.size = family, sensor, mean, np.sqrt(variance), size
        with np.errstate(all="ignore"):
            expected, spread, noise = sensor.moments(mean, variance, size)
            # The nodes must be close beside the noise, or the average would rise in steps.
            if family.link == "log":  # The nodes are even in the logarithm, and the moments may overflow.
                relative_noise = np.fmax(noise / (spread + expected**2), np.finfo(float).eps)
                ratio = np.sqrt(relative_noise / variance)
            else:
                ratio = np.sqrt(np.minimum(noise, size**2 if family.has_heavy_tails else np.inf) / spread)
        self.spacings = np.clip(0.5 * np.where(ratio > 0, ratio, 1.0).min(axis=1), CLOSEST_NODES, WIDEST_NODES)

    def _signals(self, rows: Any, scores: Array) -> Array:
        standard = scores if self.quantiles is None else at_scores(self.quantiles[rows], scores)
        return self.mean[rows, :, None] + self.std[rows, :, None] * standard

    def cdf(self, y: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.family.is_gaussian:
                return cdf_given(self.sensor, self.mean, self.std**2 + self.size, y)
            probability, asked = np.full_like(y, np.nan), np.flatnonzero(~np.isnan(y).all(axis=1))
            # Rows that need close nodes, as in a gap, go together so that the rest do not pay for them.
            for rows in np.array_split(asked[self.spacings[asked].argsort()], 1 + len(asked) * y.shape[1] // AT_ONCE):
                nodes, weights = normal_grid(self.spacings[rows].min(initial=WIDEST_NODES))
                signals = self._signals(rows, nodes)
                probability[rows] = (
                    cdf_given(self.sensor, signals, self.size[rows, :, None], y[rows, :, None]) @ weights
                )
            return probability

    def _bound(self, tail: float) -> Array:
        """Return the quantile of y at the same quantile of the signal."""
        signal = self._signals(slice(None), np.array([normal_quantile(tail)]))[..., 0]
        return quantile_given(self.sensor, self.family, signal, self.size, tail)

    def quantile(self, probability: float) -> Array:
        with np.errstate(all="ignore"):
            if self.family.is_gaussian:
                quantile = self.mean + normal_quantile(probability) * np.sqrt(self.std**2 + self.size)
                return self.sensor.inverse(quantile) if self.family.transform else quantile
            low, high = self._bound(probability / 2), self._bound((1 + probability) / 2)
            return least_reaching(probability, self.cdf, low, high, self.family.discrete)
