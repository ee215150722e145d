"""The Gaussian-like things that an estimate carries, each worked out when it is first asked for."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ..arrays import Array, fraction, wrapped
from ..inference.passes import Moments
from ..inference.predictive import Readout, normal_quantile


class Source(Protocol):
    """What quantities are drawn from: an estimate, or a filter's last update."""

    @property
    def readout(self) -> Readout: ...

    @property
    def y(self) -> Array: ...

    def track(self, name: str, full: bool) -> Moments: ...

    def shaped(self, columns: Array) -> Array: ...


def tails(level: float) -> tuple[float, float]:
    """Return the probabilities at the ends of a central interval."""
    level = fraction(level, "the level")
    return (1 - level) / 2, (1 + level) / 2


class Quantity:
    """A mean with its uncertainty. Where the data have not determined it, the mean is NaN and the variance infinite."""

    def __init__(self, source: Source, track: str) -> None:
        self._source, self._track = source, track

    @cached_property
    def _moments(self) -> Moments:
        return self._source.track(self._track, False)

    def _shaped(self, columns: Array) -> Array:
        return columns if self._track == "predicted" else self._source.shaped(columns)

    def _marginals(self) -> tuple[Array, Array]:
        return self._moments

    def _covariance(self, moments: Moments) -> Array:
        return moments.spread

    @cached_property
    def _both(self) -> tuple[Array, Array]:
        return self._marginals()

    @cached_property
    def mean(self) -> Array:
        """The mean of each element."""
        return self._shaped(self._both[0]).copy()

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each element."""
        return self._shaped(np.sqrt(self._both[1]))

    @cached_property
    def cov(self) -> Array:
        """The covariance matrix of each row."""
        cov = self._covariance(self._source.track(self._track, True))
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


class Expected(Quantity):
    """The mean of y: the signal on the user's scale, such as a rate times its exposure."""

    def _marginals(self) -> tuple[Array, Array]:
        return self._source.readout.moments(*self._moments)[:2]

    def _covariance(self, moments: Moments) -> Array:
        return self._source.readout.covariance(*moments, with_noise=False)

    def _quantile(self, probability: float) -> Array:
        mean, variance = self._moments
        return self._source.readout.response(mean + normal_quantile(probability) * np.sqrt(variance))

    @cached_property
    def median(self) -> Array:
        """The response at the mean of the signal. Under a log link it is below the mean."""
        return self._shaped(self._source.readout.response(self._moments.mean))


class Innovation(Quantity):
    """The error of each one-step prediction of y, with the spread that the model expected of it."""

    def _marginals(self) -> tuple[Array, Array]:
        readout = self._source.readout
        expected, spread, noise = readout.moments(*self._moments)
        return wrapped(self._source.y - expected, readout.angles), spread + noise

    def _covariance(self, moments: Moments) -> Array:
        return self._source.readout.covariance(*moments, with_noise=True)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.mean, dtype=dtype)
