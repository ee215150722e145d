"""Maps from free coordinates onto the values that parameters may take, so that constraints hold by construction.

Each map is analytic and takes complex coordinates, which gives its derivative by a complex step. A map folds back at a
closed edge such as a variance of zero, so a maximum on the edge is an ordinary smooth maximum in the coordinates.
"""

import math
from typing import Any

import numpy as np

from ..arrays import Array

FLOOR = 1e-3
"""The share of its typical size below which a positive value stops being searched on a log scale."""


class Coordinates:
    """A map from `size` coordinates to as many numbers.

    Attributes:
        allowed: The least and the greatest value of a number.
    """

    size, allowed = 1, (-math.inf, math.inf)

    def numbers(self, z: Any) -> Any:
        """Return the numbers at some coordinates."""
        raise NotImplementedError

    def locate(self, numbers: Array) -> Array:
        """Return the coordinates of some numbers, or of the nearest that are allowed."""
        raise NotImplementedError

    def edges(self, z: Array) -> Array:
        """Return for each coordinate the nearest place where it folds back, or NaN."""
        return np.full(self.size, np.nan)

    def limit(self, z: float, sign: int) -> tuple[float, float]:
        """For a map of one number, return where z ends or next folds back, up (1) or down (-1), and its number."""
        return sign * math.inf, self.allowed[sign > 0]


class Line(Coordinates):
    """Any real number."""

    def __init__(self, typical: float) -> None:
        self.unit = abs(typical) or 1.0

    def numbers(self, z: Any) -> Any:
        return self.unit * z

    def locate(self, numbers: Array) -> Array:
        return numbers / self.unit


class Logarithm(Coordinates):
    """A positive number that cannot be zero."""

    allowed = (0.0, math.inf)

    def numbers(self, z: Any) -> Any:
        return np.exp(z)

    def locate(self, numbers: Array) -> Array:
        return np.log(numbers)


class Interval(Coordinates):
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

    def numbers(self, z: Any) -> Any:
        if self.reach == math.inf:
            return self.near + self.unit * np.sinh(z) ** 2
        value = self.near + self.unit * np.sinh(self.reach * np.sin(z / self.reach)) ** 2
        return value if np.iscomplexobj(value) else value.clip(*self.allowed)

    def locate(self, numbers: Array) -> Array:
        z = np.arcsinh(np.sqrt((numbers.clip(*self.allowed) - self.near) / self.unit))
        return z if self.reach == math.inf else self.reach * np.arcsin(np.minimum(z / self.reach, 1.0))

    def edges(self, z: Array) -> Array:
        quarter = self.reach * math.pi / 2
        return np.zeros(1) if quarter == math.inf else quarter * np.round(z / quarter)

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
        factor = np.zeros((self.n, self.n), z.dtype)
        factor[self.lower] = self.units * np.sinh(z)
        return (factor @ factor.T)[self.lower]

    def locate(self, numbers: Array) -> Array:
        matrix = np.zeros((self.n, self.n))
        matrix[self.lower] = numbers
        matrix += np.diag(1e-6 * np.maximum(np.diag(matrix), self.stds**2))  # A start may be singular.
        return np.arcsinh(np.linalg.cholesky(matrix)[self.lower] / self.units)

    def edges(self, z: Array) -> Array:
        return np.where(self.diagonal, 0.0, np.nan)


class Polynomial(Coordinates):
    """The coefficients of a stationary autoregression, or an invertible moving average, from partial correlations."""

    LARGEST = 1 - 1e-8  # At 1 the stationary variance is infinite. Here it keeps half its digits.

    def __init__(self, size: int, moving_average: bool) -> None:
        self.size, self.moving_average, self.sign = size, moving_average, -1 if moving_average else 1

    def numbers(self, z: Any) -> Any:
        # A moving average often has its maximum on the unit circle, so its coordinates fold there.
        coefficients = z[:0]
        for partial in self.LARGEST * (np.sin(z) if self.moving_average else np.tanh(z)):
            coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
        return self.sign * coefficients

    def locate(self, numbers: Array) -> Array:
        coefficients, partials = self.sign * numbers, np.empty(self.size)
        for k in reversed(range(self.size)):
            partials[k] = partial = np.clip(coefficients[k], -0.99, 0.99)
            coefficients = (coefficients[:k] + partial * coefficients[:k][::-1]) / (1 - partial**2)
        return np.arcsin(partials) if self.moving_average else np.arctanh(partials)
