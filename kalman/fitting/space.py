"""The space that a search moves in: unconstrained coordinates for all the free parameters of a model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..differences import central
from ..model.parameters import original
from ..models import Factors
from .coordinates import (
    Coordinates,
    Correlation,
    Covariance,
    Interval,
    Line,
    Logarithm,
    Polynomial,
    Reciprocal,
    Single,
    joined,
)
from .parameterised import STABLE_KINDS, FreeParameter, ParameterisedModel, element_name
from .trend_bounds import keep_trends_valid
from .vector_ar import VectorAutoregression

NEARLY_INFINITE = 1e6
"""Degrees of freedom that stand for infinity. The variance is then within two millionths of the Gaussian's."""
R_PER_COUNT = 1e5
"""A negative binomial's variance is the Poisson's times 1 + mean / r, so its infinity must grow with the counts too."""
DAMPING_MARGIN = 1e-6
"""How far a damping stays from 1, where the start would turn from stationary to diffuse, and from 0."""
STEP = 1e-5
"""For central differences of the numbers, where one's bound curves with another."""
NEAR_UNIT_ROOT, UNIT_ROOT = 7.0, 8.0
"""The coordinates of partial correlations 2e-6 and 2e-7 short of 1. No series is long enough to tell those from it."""
ON_BOUND, NUDGE = 1e-2, 0.1
"""A start this near a bound is moved this far, which gives it a slope and still leaves it negligible."""


def _coordinates(
    parameterised: ParameterisedModel, parameter: FreeParameter, typical: Array, largest_count: float
) -> Coordinates:
    kind, low, high, size = parameter.kind, parameter.low, parameter.high, float(typical[0])
    fixed, first = parameterised.fixed[parameter.key], parameter.indices[0]
    if kind == "vector_ar":
        part = original(parameterised.components[parameter.label])
        return VectorAutoregression(len(typical), part.count if isinstance(part, Factors) else fixed.shape[-1])
    if kind == "loadings":
        sizes = parameterised.guesses.sizes.get(parameter.key)
        return Line(size if sizes is None else sizes[first // fixed.shape[-1]])
    if kind == "correlation":
        n = fixed.shape[-1]
        return Correlation(np.diag(fixed.reshape(-1, n, n)[first // n**2]))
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


def _reflections(parameterised: ParameterisedModel) -> list[tuple[int, Array]]:
    """Return the first loading of each factor whose sign is open, and what a change of sign does to each number."""
    reflections = []
    for label, part in parameterised.components.items():
        if not isinstance(part, Factors) or part.loadings is not None:
            continue
        own = [p for p in parameterised.free if p.label == label]
        count, prior = part.count, parameterised.template and parameterised.template.prior
        given = np.reshape(parameterised.fixed.get(f"{label}.ar", part.ar), (-1, count, count))
        is_tied = count > 1 and ((given * (1 - np.eye(count))).any() or any(p.kind == "real" for p in own))
        if is_tied or (prior and (np.any(prior.mean) or np.any(np.triu(np.atleast_2d(prior.cov), 1)))):
            continue
        for factor in range(count):
            signs = np.ones(parameterised.size)
            for p in own:
                rows, columns = np.divmod(p.indices, count)
                flips = (columns == factor) ^ ((rows % count == factor) & (p.kind != "loadings"))
                signs[p.span] = np.where(flips, -1.0, 1.0)
            first = next(p.span.start for p in own if p.kind == "loadings" and p.indices[0] == factor * (count + 1))
            reflections.append((first, signs))
    return reflections


class Space:
    """Coordinates for a parameterised model.

    Attributes:
        shear: The identity, except where one number's bound moves with another.
        starts: The user's starting point, and then those from the data, best first.
        noises: Which coordinates set the size of some noise, about in proportion to its logarithm.
        variances: Which are those of one variance with no upper bound, which goes as sinh² of its coordinate.
        is_unbounded: Which coordinates are plain numbers, whose scale is not known.
    """

    _signs_at: Array | None = None

    def __init__(
        self, parameterised: ParameterisedModel, typical: Array, shortest_step: float, largest_counts: dict[str, float]
    ) -> None:
        self.parameterised, self.size = parameterised, parameterised.size
        self.typical = typical
        self.scales = {"typical": typical, "shortest_step": shortest_step, "largest_counts": largest_counts}
        bounded, self.shear, self._damped = keep_trends_valid(parameterised, typical, shortest_step)
        self._is_sheared, self._reflections = np.count_nonzero(self.shear) > self.size, _reflections(parameterised)
        self.maps = [
            (_coordinates(parameterised, p, typical[p.span], largest_counts.get(p.key, 0.0)), p.span) for p in bounded
        ]
        forms: dict[Any, list[int]] = {}
        each = {span.start: coordinates for coordinates, span in self.maps if isinstance(coordinates, Single)}
        for k, single in each.items():
            forms.setdefault(single.form, []).append(k)
        self._singles = [(joined([each[k] for k in places]), np.array(places)) for places in forms.values()]
        self._blocks = [(coordinates, span) for coordinates, span in self.maps if span.start not in each]
        self._all: list[tuple[Coordinates, Any]] = [*self._singles, *self._blocks]
        given, (self.noises, self.variances, self.is_unbounded) = typical.copy(), np.zeros((3, self.size), bool)
        for parameter, (coordinates, span) in zip(bounded, self.maps, strict=True):
            # Coefficients that all start from zero say nothing of where the peak is.
            if parameter.start is not None and (parameter.kind not in STABLE_KINDS or parameter.start.any()):
                given[span] = parameter.start
            if isinstance(coordinates, Interval | Covariance) and (parameter.low == 0 or parameter.is_variance):
                self.noises[span] = parameter.on_diagonal
            self.noises[span] |= parameter.kind in ("scale", "df", "dispersion")
            self.variances[span] = parameter.kind == "variance" and parameter.high == math.inf
            self.is_unbounded[span] = isinstance(coordinates, Line) and parameter.kind != "loadings"
        starts = [given] * bool((given != typical).any()) + [typical, *parameterised.guesses.starts[1:]]
        self.starts = [self.inside(self.locate(numbers)) for numbers in starts]

    def _signs(self, z: Array) -> Any:
        """Return the signs that leave no factor's first loading negative. The likelihood is the same with them."""
        z = z if self._signs_at is None else self._signs_at
        return math.prod(signs for first, signs in self._reflections if z[first] < 0)

    def hold_signs(self, z: Array) -> None:
        """From now on keep the signs of a peak, so that the numbers do not jump when a first loading passes zero."""
        self._signs_at = z

    def numbers(self, z: Array) -> Array:
        """Return the numbers at a point."""
        numbers = np.empty(self.size)
        for coordinates, places in self._all:
            numbers[places] = coordinates.numbers(z[places])
        if self._reflections:
            numbers *= self._signs(z)
        numbers = self.shear @ numbers if self._is_sheared else numbers
        for trend in self._damped:
            trend.adjust(numbers)
        return numbers

    def jacobian(self, z: Array) -> Array:
        """Return the derivative of each number (row) in each coordinate (column)."""
        if self._damped:
            return np.transpose([central(self.numbers, z, step) for step in STEP * np.eye(self.size)]) / STEP
        jacobian = np.zeros((self.size, self.size))
        for single, places in self._singles:
            jacobian[places, places] = single.slopes(z[places])
        for block, span in self._blocks:
            jacobian[span, span] = block.jacobian(z[span])
        if self._reflections:
            jacobian *= np.reshape(self._signs(z), (-1, 1))
        return self.shear @ jacobian if self._is_sheared else jacobian

    def locate(self, numbers: Array) -> Array:
        """Return the point that has those numbers, or one near it."""
        numbers, z = 2 * numbers - self.shear @ numbers, np.empty(self.size)
        for coordinates, places in self._all:
            z[places] = coordinates.locate(numbers[places])
        return z

    def edges(self, z: Array) -> Array:
        """Return for each coordinate the nearest place where it meets a bound, or NaN."""
        edges = np.empty(self.size)
        for coordinates, places in self._all:
            edges[places] = coordinates.edges(z[places])
        return edges

    def own_coordinate(self, k: int) -> Any:
        """Return the map of number k, if that number depends on coordinate k alone, but for a factor's sign."""
        found = next(coordinates for coordinates, span in self.maps if k < span.stop)
        is_tied = np.count_nonzero(self.shear[k]) > 1 or any(
            trend.moved.start <= k < trend.moved.stop for trend in self._damped
        )
        return found if isinstance(found, Single) and not is_tied else None

    def on_bounds(self, at_bound: Any) -> list[FreeParameter]:
        """Return the free parameters whose coordinates are marked as on a bound. A singular covariance is not one."""
        return [p for p in self.parameterised.free if p.kind != "covariance" and at_bound[p.span].any()]

    def names_on_bounds(self, at_bound: Any) -> Iterator[str]:
        """Yield the name of the first element of each of those."""
        for parameter in self.on_bounds(at_bound):
            index = np.unravel_index(parameter.indices[0], self.parameterised.fixed[parameter.key].shape)
            yield element_name(parameter.key, tuple(map(int, index)))

    def unit_roots(self, z: Array) -> list[FreeParameter]:
        """Return the stationary autoregressions that have all but reached a unit root."""
        return [p for p in self.parameterised.free if p.kind == "ar" and (np.abs(z[p.span]) > NEAR_UNIT_ROOT).any()]

    def at_unit_roots(self, z: Array) -> Array:
        """Return the point with those at `UNIT_ROOT`. If there are none, it is z itself."""
        for parameter in self.unit_roots(z):
            z, own = z.copy(), z[parameter.span]
            z[parameter.span] = np.where(np.abs(own) > NEAR_UNIT_ROOT, np.copysign(UNIT_ROOT, own), own)
        return z

    def inside(self, z: Array) -> Array:
        """Move a point off any bound, where the slope is always zero."""
        return np.where(np.abs(z - self.edges(z)) < ON_BOUND, z + NUDGE, z)
