"""The space that a search moves in: unconstrained coordinates for all the free parameters of a model."""

import math
from typing import Any

import numpy as np

from ..arrays import Array
from .coordinates import Coordinates, Covariance, Interval, Line, Logarithm, Polynomial, Reciprocal
from .parameterised import FreeParameter, ParameterisedModel, is_kind_of

NEARLY_INFINITE = 1e6
"""Degrees of freedom that stand for infinity. The variance is then within two millionths of the Gaussian's."""
R_PER_COUNT = 1e5
"""A negative binomial's variance is the Poisson's times 1 + mean / r, so its infinity must grow with the counts too."""
DAMPING_MARGIN = 1e-6
"""How far a damping stays from 1, where the start would turn from stationary to diffuse, and from 0."""
ON_BOUND, NUDGE = 1e-2, 0.1
"""A start this near a bound is moved this far, which gives it a slope and still leaves it negligible."""


def _coordinates(parameter: FreeParameter, typical: Array, largest_count: float) -> Coordinates:
    kind, low, high, size = parameter.kind, parameter.low, parameter.high, float(typical[0])
    if kind in ("ar", "ma"):
        return Polynomial(len(typical), kind == "ma")
    if kind == "covariance":
        return Covariance(typical[parameter.on_diagonal])
    if kind in ("df", "dispersion"):
        largest = max(NEARLY_INFINITE, R_PER_COUNT * largest_count)
        return Reciprocal(max(low, 0.0), high, max(size, largest_count), largest)
    if kind == "damping":
        return Interval(min(high, 1 - DAMPING_MARGIN), max(low, DAMPING_MARGIN), min(size, 0.9))
    if kind in ("positive", "scale") and low <= 0 and high == math.inf:
        return Logarithm()
    low = low if kind == "real" else max(low, 0.0)
    if high <= low:
        raise ValueError(f"{parameter.key} cannot be negative, so its upper bound must be above zero, not {high:g}")
    if low > -math.inf:
        return Interval(low, high, size if size > low else 2 * abs(low))
    return Interval(high, low, size) if high < math.inf else Line(size)


def _keep_trends_valid(
    parameterised: ParameterisedModel, typical: Array, dt: float
) -> tuple[list[FreeParameter], Array]:
    """Return bounds on the parameters, and a shear of their numbers, that keep a Trend's Q valid over a step dt < 1."""
    free, shear, share = list(parameterised.free), np.eye(parameterised.size), (1 - dt**2) / 12 * (1 + 1e-9)
    where = {parameter.key: k for k, parameter in enumerate(free)}
    for label, part in parameterised.model(typical).components.items() if share > 0 else ():
        if not is_kind_of(part, "Trend"):
            continue
        level, slope = where.get(f"{label}.q_level"), where.get(f"{label}.q_slope")
        if level is not None and slope is None:
            free[level] = free[level]._replace(low=max(free[level].low, share * part.q_slope))
        elif level is None and slope is not None and part.q_level:
            free[slope] = free[slope]._replace(high=min(free[slope].high, part.q_level / share))
        elif level is not None and slope is not None and free[level].low <= 0 and free[level].high == math.inf:
            shear[free[level].span, free[slope].span] = share
    return free, shear


class Space:
    """Coordinates for a parameterised model.

    Attributes:
        shear: The identity, except where one number's bound moves with another.
        starts: The user's starting point and that from the data, or one if they are the same.
        noises: Which coordinates set the size of some noise, about in proportion to its logarithm.
        is_unbounded: Which coordinates are plain numbers, whose scale is not known.
    """

    def __init__(
        self, parameterised: ParameterisedModel, typical: Array, shortest_step: float, largest_counts: dict[str, float]
    ) -> None:
        self.parameterised, self.size = parameterised, parameterised.size
        bounded, self.shear = _keep_trends_valid(parameterised, typical, shortest_step)
        self.maps = [(_coordinates(p, typical[p.span], largest_counts.get(p.key, 0.0)), p.span) for p in bounded]
        # Usually every number is a plain variance, and one expression then maps them all.
        units = [each.unit for each, _ in self.maps if type(each) is Interval and each.allowed == (0, math.inf)]
        self._units = np.array(units) if len(units) == self.size else None
        given, self.noises = typical.copy(), np.zeros(self.size, bool)
        for parameter, (coordinates, span) in zip(bounded, self.maps, strict=True):
            given[span] = given[span] if parameter.start is None else parameter.start
            if isinstance(coordinates, Interval | Covariance) and (parameter.low == 0 or parameter.is_variance):
                self.noises[span] = parameter.on_diagonal
            self.noises[span] |= parameter.kind in ("scale", "df", "dispersion")
        self.is_unbounded = np.array([isinstance(each, Line) for each, _ in self.maps for _ in range(each.size)], bool)
        self.variances = np.array([type(each) is Interval and each.allowed[1] == math.inf and p.is_variance for p, (each, _) in zip(bounded, self.maps) for _ in range(each.size)], bool)
        self.starts = [self.inside(self.locate(given))]
        if (given != typical).any():
            self.starts.append(self.inside(self.locate(typical)))

    def numbers(self, z: Array) -> Array:
        """Return the numbers at a point."""
        if self._units is not None:
            return self.shear @ (self._units * np.sinh(z) ** 2)
        return self.shear @ np.concatenate([z[:0], *(coordinates.numbers(z[span]) for coordinates, span in self.maps)])

    def locate(self, numbers: Array) -> Array:
        """Return the point that has those numbers, or one near it."""
        numbers = 2 * numbers - self.shear @ numbers
        return np.concatenate([numbers[:0], *(coordinates.locate(numbers[span]) for coordinates, span in self.maps)])

    def edges(self, z: Array) -> Array:
        """Return for each coordinate the nearest place where it meets a bound, or NaN."""
        return np.concatenate([z[:0], *(coordinates.edges(z[span]) for coordinates, span in self.maps)])

    def own_coordinate(self, k: int) -> Coordinates | None:
        """Return the map of number k, if that number depends on coordinate k alone."""
        found = next(coordinates for coordinates, span in self.maps if k < span.stop)
        return None if isinstance(found, Covariance | Polynomial) or np.count_nonzero(self.shear[k]) > 1 else found

    def on_bounds(self, at_bound: Any) -> list[FreeParameter]:
        """Return the free parameters whose coordinates are marked as on a bound. A singular covariance is not one."""
        return [p for p in self.parameterised.free if p.kind != "covariance" and at_bound[p.span].any()]

    def inside(self, z: Array) -> Array:
        """Move a point off any bound, where the slope is always zero."""
        return np.where(np.abs(z - self.edges(z)) < ON_BOUND, z + NUDGE, z)

    def jacobian(self, z: Array) -> Array:
        """Return the derivative of each number (row) in each coordinate (column)."""
        if self._units is not None:
            return self.shear * (self._units * np.sinh(2 * z))
        jacobian, stepped = np.zeros((self.size, self.size)), z + 1e-30j * np.eye(self.size)
        for coordinates, span in self.maps:
            for k in range(span.start, span.stop):
                jacobian[span, k] = 1e30 * coordinates.numbers(stepped[k, span]).imag
        return self.shear @ jacobian
