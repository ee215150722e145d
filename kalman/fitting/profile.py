"""Intervals from the profile likelihood: the highest likelihood that is left when one number is held at some value.

A number such as an element of a covariance depends on several coordinates, so it cannot be held by fixing one. It is
drawn to a target by a quadratic penalty instead. Wherever it comes to rest, the others are at their best for that
value, so the point is exactly on the profile.
"""

import functools
import math

import numpy as np

from ..arrays import Array
from .coordinates import Line
from .likelihood import Likelihood
from .scoring import score
from .search import Peak, Point, climb, highest, principal_axes, restarts, scan

Z95 = 1.959963984540054
"""The 97.5% point of the normal distribution. An interval ends where the root of the deviance reaches it."""
TOLERANCE = 0.01
"""In the root of the deviance. It puts an end within about 0.01 standard errors of its place."""
SLOPE_TOLERANCE = 0.03
"""In log-likelihood per standard error. What is then left to gain is well within `TOLERANCE`."""
STIFFNESS = 100.0
"""The penalty's curvature beside the likelihood's at the peak. It must outweigh any upward curve of the profile."""
LONGEST_STEP = 1.0
"""In widths. It stands in for the standard error along an axis that is flat at the peak, and may not be further off."""
LOG_RANGE = 16.0
"""On a logarithmic scale, an interval that is still open this far from the estimate (a factor of 1e7) has no end."""
LINEAR_RANGE = 1e4
"""The same on a linear scale, in standard errors."""
POOR_GUESS = 10.0
"""A guess that is this far below the peak, five times as far as an interval's end, may be worse than none."""
NEAR_BOUND = 2.0
"""Within this distance of a bound a coordinate is not yet logarithmic, and the likelihood may be all but level."""


class _Profile:
    """The profile of number k. A point's *position* says how far that number has moved, in about standard errors.

    It is measured in the number's own coordinate if it has one, because the profile is nearer a parabola there.
    """

    def __init__(self, likelihood: Likelihood, peak: Peak, k: int) -> None:
        self.likelihood, self.space, self.peak, self.k = likelihood, likelihood.space, peak, k
        self.coordinate = self.space.own_coordinate(k)
        curvatures, axes = principal_axes(likelihood, peak.curvature)
        self.axes = axes / np.sqrt(np.maximum(curvatures, LONGEST_STEP**-2))
        self.origin = self._measure(peak.z)
        moves = [max(abs(self._measure(peak.z + s * axis) - self.origin) for s in (1, -1)) for axis in self.axes.T]
        self.unit = float(np.linalg.norm(moves))

    def _measure(self, z: Array) -> float:
        return z[self.k] if self.coordinate else self.space.numbers(z)[self.k]

    def _position(self, z: Array) -> float:
        return (self._measure(z) - self.origin) / self.unit

    def _position_gradient(self, z: Array) -> Array:
        return (np.eye(len(z)) if self.coordinate else self.space.jacobian(z))[self.k] / self.unit

    def _penalty(self, target: float, z: Array) -> float:
        return STIFFNESS * (self._position(z) - target) ** 2 / 2

    def _placed(self, target: float, z: Array) -> Array:
        """Return a point with the number at its target, if it has a coordinate of its own."""
        return np.where(np.arange(len(z)) == self.k, self.origin + target * self.unit, z) if self.coordinate else z

    def _climb(self, target: float, start: Array) -> Point:
        """Return the nearest maximum of the penalised likelihood, and its penalised value."""

        if self.coordinate and self.likelihood.has_information:  # It can be held, so the penalty is zero.
            found = score(self.likelihood, self._placed(target, start), SLOPE_TOLERANCE**2, held=self.k)
            if found.is_near:
                return Point(found.value, found.z)
            start = found.z

        def penalised(z: Array) -> tuple[float, Array]:
            value, gradient = self.likelihood.gradient(z)
            pull = STIFFNESS * (target - self._position(z)) * self._position_gradient(z)
            return value - self._penalty(target, z), gradient + pull

        # Shorten the axes across the penalty's valley, so that the curvature is again about 1 in every direction.
        across = self._position_gradient(start) @ self.axes
        curvatures, rotation = np.linalg.eigh(np.eye(len(start)) + STIFFNESS * np.outer(across, across))
        axes = self.axes @ rotation / np.sqrt(np.maximum(curvatures, 1.0))
        return climb(penalised, self._point(target, start), axes, SLOPE_TOLERANCE)

    def _point(self, target: float, z: Array) -> Point:
        return Point(self.likelihood.value(z) - self._penalty(target, z), z)

    def _maximise(self, target: float, guesses: list[Array]) -> Point:
        """Return the point of the profile that the penalty draws to a target, and its log-likelihood."""
        guesses = [self._placed(target, self.space.inside(z)) for z in guesses]
        self.likelihood.prepare(guesses[0])
        start = self._point(target, guesses[0])
        if start.value < self.peak.value - POOR_GUESS:
            start = highest(start, *(self._point(target, z) for z in guesses[1:]))
        best = self._climb(target, start.z if start.value > -math.inf else self.peak.z)
        # Another number that lies by its bound may now do better far from it, with no slope to say so.
        for j in np.flatnonzero(np.abs(best.z - self.space.edges(best.z)) < NEAR_BOUND):
            if j != self.k:
                moved = scan(lambda z: self._point(target, z).value, best, np.eye(len(best.z))[j])
                best = self._climb(target, moved.z) if moved.value > best.value + TOLERANCE else best
        return Point(best.value + self._penalty(target, best.z), best.z)

    def _range(self, sign: int) -> tuple[float, float]:
        """Return how far the position can go one way, and the end of the interval if it is still open there."""
        if self.coordinate is None:
            return LINEAR_RANGE, math.nan
        edge, number = self.coordinate.limit(self.origin, sign)
        distance = abs(edge - self.origin)
        if distance < math.inf:
            return distance / self.unit, number
        return LINEAR_RANGE if isinstance(self.coordinate, Line) else LOG_RANGE / self.unit, number

    def _excess(self, point: Point) -> float:
        """Return the root of the deviance less its critical value: 0 if they are all but equal, and at most Z95."""
        excess = math.sqrt(2 * max(self.peak.value - point.value, 0.0)) - Z95
        return 0.0 if abs(excess) < TOLERANCE else min(excess, Z95)

    def _follow(self, sign: int, inside: dict[float, Point]) -> bool:
        """Follow the profile outwards, and say whether the interval ends.

        `inside` has the points within the interval, by the distance of their targets. It gains those that are found.
        """
        from scipy.optimize import brentq

        farthest, near = self._range(sign)[0], max(inside)
        tangent = sign * self.axes @ (self._position_gradient(self.peak.z) @ self.axes)

        @functools.cache
        def excess(distance: float) -> float:
            if distance in inside:
                return self._excess(inside[distance])
            *_, before, last = 0.0, *sorted(d for d in inside if d < distance)
            z = inside[last].z
            direction = (z - inside[before].z) / (last - before) if last else tangent
            point = self._maximise(sign * distance, [z + (distance - last) * direction, z])
            if self._excess(point) <= 0:
                inside[distance] = point
            return self._excess(point)

        # A parabola's interval would end at the first target. Failing that, go on until the end is bracketed.
        far = min(near + Z95 * (1 + 1 / STIFFNESS), farthest)
        while excess(far) < 0:
            if far == farthest:
                return False
            secant = far * Z95 / max(excess(far) + Z95, Z95 / 2)
            near, far = far, min(max(secant, 2 * near), farthest)
        brentq(excess, near, far, xtol=TOLERANCE**2, rtol=TOLERANCE**2)
        return True

    def end(self, sign: int) -> float:
        """Return the end of the interval that lies towards higher positions (1) or lower ones (-1)."""
        inside = {0.0: Point(self.peak.value, self.peak.z)}
        starts = list(restarts(self.likelihood, self.space.starts[-1], self.peak))
        while self._follow(sign, inside):
            # A ridge from a lower peak may be the higher one out here. If so, follow that.
            distance, point = max(inside), inside[max(inside)]
            own = np.arange(self.space.size) == self.k
            best = highest(point, *(self._maximise(sign * distance, [np.where(own, point.z, z)]) for z in starts))
            if self._excess(best) > self._excess(point) - TOLERANCE:
                return float(self.space.numbers(point.z)[self.k])
            inside[distance] = best
        return self._range(sign)[1] if self.coordinate else self._stopped_at(inside[max(inside)].z, sign)

    def _stopped_at(self, z: Array, sign: int) -> float:
        """Return the end of an open interval: infinite if the number followed its target, or else the bound it met."""
        followed = abs(self._position(z)) > LINEAR_RANGE / 2
        return sign * math.inf if followed else float(self.space.numbers(z)[self.k])


def interval(likelihood: Likelihood, peak: Peak, k: int) -> list[float]:
    """Return the least and the greatest value of number k that a likelihood-ratio test at 5% does not reject."""
    profile = _Profile(likelihood, peak, k)
    ends = [profile.end(-1), profile.end(1), float(likelihood.space.numbers(peak.z)[k])]
    return [min(ends), max(ends)]
