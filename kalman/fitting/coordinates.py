"""Maps from free coordinates onto the values that parameters may take, so that constraints hold by construction.

Each map is analytic. It folds back at a closed edge such as a variance of zero, so a maximum on the edge is an ordinary
smooth maximum in the coordinates.
"""

import copy
import math
from typing import Any

import numpy as np

from ..arrays import Array

FLOOR = 1e-3
"""The share of its typical size below which a positive value stops being searched on a log scale."""
FARTHEST_AR, FARTHEST_MA = 0.9995, 0.996
"""The largest partial correlations from which to search. Any nearer to 1, there is little slope to follow."""
COMPLEX_STEP = 1e-30
"""An imaginary step gives a derivative with no cancellation, so it may be far below the rounding error."""


class Coordinates:
    """A map from `size` coordinates to as many numbers.

    Attributes:
        allowed: The least and the greatest value of a number.
    """

    size, allowed = 1, (-math.inf, math.inf)

    def numbers(self, z: Any) -> Any:
        """Return the numbers at some coordinates."""
        raise NotImplementedError

    def jacobian(self, z: Array) -> Array:
        """Return the derivative of each number (row) in each coordinate. By default `numbers` takes a complex stack."""
        return self.numbers(z + COMPLEX_STEP * 1j * np.eye(self.size)).imag.T / COMPLEX_STEP

    def locate(self, numbers: Array) -> Array:
        """Return the coordinates of some numbers, or of the nearest that are allowed."""
        raise NotImplementedError

    def edges(self, z: Array) -> Array:
        """Return for each coordinate the nearest place where it folds back, or NaN."""
        return np.full(len(z), np.nan)

    def limit(self, z: float, sign: int) -> tuple[float, float]:
        """For a map of one number, return where z ends or next folds back, up (1) or down (-1), and its number."""
        return sign * math.inf, self.allowed[sign > 0]


class Single(Coordinates):
    """A map of one number. Maps of the same `form` may be joined into one, whose attributes are arrays."""

    @property
    def form(self) -> Any:
        return type(self)

    def slopes(self, z: Array) -> Array:
        """Return the derivative of each number in its own coordinate."""
        raise NotImplementedError


def joined(maps: list[Any]) -> Single:
    """Return one map that works on the coordinates of several at once."""
    whole = copy.copy(maps[0])
    for name in vars(whole).keys() - {"is_open"}:
        setattr(whole, name, np.array([getattr(each, name) for each in maps]).T)
    return whole


class Line(Single):
    """Any real number."""

    def __init__(self, typical: float) -> None:
        self.unit = abs(typical) or 1.0

    def numbers(self, z: Any) -> Any:
        return self.unit * z

    def slopes(self, z: Array) -> Array:
        return self.unit * np.ones(len(z))

    def locate(self, numbers: Array) -> Array:
        return numbers / self.unit


class Logarithm(Single):
    """A positive number that cannot be zero."""

    allowed = (0.0, math.inf)

    def numbers(self, z: Any) -> Any:
        return np.exp(z)

    def slopes(self, z: Array) -> Array:
        return np.exp(z)

    def locate(self, numbers: Array) -> Array:
        return np.log(numbers)


class Interval(Single):
    """A number from `near` to `far`, which may be infinite. Its distance from `near` goes as sinh².

    Attributes:
        bounds: The numbers at `near` and at `far`.
        reach: The coordinate of `far` if the map did not fold. The folds lie π/2 times that apart.
    """

    def __init__(self, near: float, far: float, typical: float) -> None:
        width = abs(far - near)
        distance = min(abs(typical - near), width) or min(width, abs(near) or 1.0)
        self.bounds, self.allowed = (near, far), (min(near, far), max(near, far))
        self.near, self.unit = near, math.copysign(FLOOR * distance, far - near)
        self.reach = math.asinh(math.sqrt((far - near) / self.unit))
        self.is_open = self.reach == math.inf

    @property
    def form(self) -> Any:
        return type(self), self.is_open

    def numbers(self, z: Any) -> Any:
        if self.is_open:
            return self.near + self.unit * np.sinh(z) ** 2
        value = self.near + self.unit * np.sinh(self.reach * np.sin(z / self.reach)) ** 2
        return np.minimum(np.maximum(value, self.allowed[0]), self.allowed[1])

    def slopes(self, z: Array) -> Array:
        if self.is_open:
            return self.unit * np.sinh(2 * z)
        return self.unit * np.sinh(2 * self.reach * np.sin(z / self.reach)) * np.cos(z / self.reach)

    def locate(self, numbers: Array) -> Array:
        z = np.arcsinh(np.sqrt((numbers.clip(*self.allowed) - self.near) / self.unit))
        return z if self.is_open else self.reach * np.arcsin(np.minimum(z / self.reach, 1.0))

    def edges(self, z: Array) -> Array:
        quarter = self.reach * math.pi / 2
        return np.zeros(len(z)) if self.is_open else quarter * np.round(z / quarter)

    def limit(self, z: float, sign: int) -> tuple[float, float]:
        quarter = self.reach * math.pi / 2
        if quarter == math.inf:
            is_inwards = (sign < 0) == (z >= 0)
            return (0.0, self.bounds[0]) if is_inwards else (sign * math.inf, self.bounds[1])
        fold = math.floor(z / quarter) + (sign > 0)
        return fold * quarter, self.bounds[fold % 2]


class Reciprocal(Interval):
    """A positive number whose limit at infinity is a model too, such as degrees of freedom.

    A model cannot hold an infinite value, so with no upper bound the search ends at `largest`.
    """

    def __init__(self, low: float, high: float, typical: float, largest: float) -> None:
        near = 1 / (high if high < math.inf else max(largest, 2 * low))
        super().__init__(near, 1 / low if low else math.inf, 1 / typical)
        self.bounds = high, low

    def numbers(self, z: Any) -> Any:
        return 1 / super().numbers(z)

    def slopes(self, z: Array) -> Array:
        return -super().slopes(z) * self.numbers(z) ** 2

    def locate(self, numbers: Array) -> Array:
        return super().locate(1 / numbers)


class Covariance(Coordinates):
    """The lower triangle of a covariance matrix, by way of its Cholesky factor."""

    def __init__(self, typical: Array) -> None:
        self.n, self.lower = len(typical), np.tril_indices(len(typical))
        self.size, self.diagonal = len(self.lower[0]), self.lower[0] == self.lower[1]
        self.stds = np.sqrt(typical)
        self.units = self.stds[self.lower[0]] * np.where(self.diagonal, 0.3, 0.5)

    def numbers(self, z: Any) -> Any:
        factor = np.zeros((*z.shape[:-1], self.n, self.n), z.dtype)
        factor[..., *self.lower] = self.units * np.sinh(z)
        return (factor @ factor.swapaxes(-1, -2))[..., *self.lower]

    def locate(self, numbers: Array) -> Array:
        matrix = np.zeros((self.n, self.n))
        matrix[self.lower] = numbers
        np.fill_diagonal(matrix, np.maximum(np.diag(matrix), 0.0))
        matrix += np.diag(1e-6 * np.maximum(np.diag(matrix), self.stds**2))  # A start may be singular.
        return np.arcsinh(np.linalg.cholesky(matrix)[self.lower] / self.units)

    def edges(self, z: Array) -> Array:
        return np.where(self.diagonal, 0.0, np.nan)


class Correlation(Coordinates):
    """What lies below the diagonal of a covariance whose variances are known. It may reach a singular matrix.

    Each row of the Cholesky factor lies on a sphere, and the coordinates are its angles.
    """

    def __init__(self, variances: Array) -> None:
        self.n, self.lower = len(variances), np.tril_indices(len(variances), -1)
        self.size, self.units = len(self.lower[0]), np.sqrt(variances[self.lower[0]] * variances[self.lower[1]])

    def numbers(self, z: Any) -> Any:
        angles = np.zeros((*z.shape[:-1], self.n, self.n), z.dtype)
        angles[..., *self.lower] = z
        factor = np.sin(angles) + np.eye(self.n)
        factor[..., 1:] *= np.cumprod(np.cos(angles), axis=-1)[..., :-1]
        return self.units * (factor @ factor.swapaxes(-1, -2))[..., *self.lower]

    def locate(self, numbers: Array) -> Array:
        matrix = np.eye(self.n)
        matrix[self.lower] = (1 - 1e-6) * numbers / self.units  # A start may be singular.
        factor = np.linalg.cholesky(matrix)
        return np.arcsin(factor[self.lower] / np.sqrt(1 - np.cumsum(factor**2, axis=1) + factor**2)[self.lower])


class Polynomial(Coordinates):
    """The coefficients of a stationary autoregression, or an invertible moving average, from partial correlations."""

    LARGEST = 1 - 1e-8  # At 1 the stationary variance is infinite. Here it keeps half its digits.

    def __init__(self, size: int, moving_average: bool) -> None:
        self.size, self.moving_average, self.sign = size, moving_average, -1 if moving_average else 1
        self.farthest_start = FARTHEST_MA if moving_average else FARTHEST_AR

    def from_partials(self, partials: list[Any]) -> list[Any]:
        """Return the coefficients, by Durbin and Levinson's recursion. So few numbers are quickest in a list."""
        coefficients: list[Any] = []
        for partial in partials:
            coefficients = [a - partial * b for a, b in zip(coefficients, reversed(coefficients), strict=True)]
            coefficients.append(partial)
        return [self.sign * coefficient for coefficient in coefficients]

    def numbers(self, z: Any) -> Any:
        # A moving average often has its maximum on the unit circle, so its coordinates fold there.
        partials = (self.LARGEST * (np.sin(z) if self.moving_average else np.tanh(z))).tolist()
        return np.array(self.from_partials(partials) if z.ndim == 1 else [self.from_partials(p) for p in partials])

    def locate(self, numbers: Array) -> Array:
        coefficients, partials = self.sign * numbers, np.empty(self.size)
        for k in reversed(range(self.size)):
            partials[k] = partial = min(max(coefficients[k], -self.farthest_start), self.farthest_start)
            coefficients = (coefficients[:k] + partial * coefficients[:k][::-1]) / (1 - partial**2)
        return np.arcsin(partials) if self.moving_average else np.arctanh(partials)
