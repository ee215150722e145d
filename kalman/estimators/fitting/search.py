"""Finding the highest proper peak of the likelihood of multiple models.

It has many peaks, a saddle wherever two modes are alike, and a pole wherever a mode's variance shrinks onto a point.
So all the modes are first fitted to all the rows. The rows are then divided among the modes in several ways, each mode
is fitted to its share, and a climb starts from each result. None of this depends on units.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...arrays import Array
from ...fitting.search import Peak, Point, climb, maximise
from ...observe import family_of
from .likelihood import ModesLikelihood
from .parameters import ParameterisedModes

GUIDED_SLOPE, SCREENING_SLOPE = 0.5, 0.02
"""Where climbs stop, in log-likelihood per standard error: one to a start, and one that only ranks its peak."""
SAME_HEIGHT = 0.02
"""Screened peaks this close are one, perhaps with the modes in another order. The earlier start gives the order."""
MOST_ROUNDS, SETTLED = 6, 10.0
"""A climb that gained more than the second has left the ground that its axes suited, so it is repeated."""
DOUBT = 0.02
"""The weight that each row has in the modes that it was not given to. It keeps every mode's variance from zero."""
WINDOW, BLOCKS = 7, 12
"""The rows over which residuals are averaged to show a spell, and how many spells a random division has."""
RARE = 4.0
"""The power of the ranks that leaves one of two modes a sixth of the rows, and its inverse a sixteenth."""
MOST_SLOPES = 3
"""Each regressor's division costs a climb, and one that finds the modes serves for all."""
SUNK = 2.0
"""A noise whose coordinate is below this has too little slope to rise again."""
NARROWER, FAR_NARROWER = math.log(3), math.log(1e6)
"""A mode has collapsed if its mean log-density exceeds another's by the first on few points, or by the second."""
SPARE_POINTS = 2
"""Few points are no more than a mode has parameters, and this many besides."""


def _ascend(likelihood: ModesLikelihood, z: Array, slope: float, moving: Any = True) -> Point:
    point = Point(likelihood.value(z), z)
    for _ in range(MOST_ROUNDS if point.value > -math.inf else 0):
        axes = likelihood.axes(point.z, point.value) * np.reshape(moving, (-1, 1))
        before, point = point, climb(likelihood.gradient, point, axes, slope)
        if point.value < before.value + SETTLED:
            break
    return point


def _guided(likelihood: ModesLikelihood, guide: Array, z: Array, moving: Any = True) -> Array:
    """Fit each mode to the rows that a guide gives it."""
    likelihood.guide = guide
    try:
        found = _ascend(likelihood, z, GUIDED_SLOPE, moving).z
    finally:
        likelihood.guide = None
    return likelihood.space.inside(found)


def _standardised(table: Array) -> Array:
    """Give each column a mean of 0 and a variance of 1, with zeros for what is missing."""
    seen = np.isfinite(table)
    centred = np.where(seen, table - np.nansum(table, axis=0) / seen.sum(axis=0), 0.0)
    return np.nan_to_num(centred / np.sqrt((centred**2).sum(axis=0) / seen.sum(axis=0)))


def _ranks(score: Any) -> Array:
    """Return the share of the rows that come before each."""
    return np.argsort(np.argsort(score, kind="stable")) / len(score)


def _divisions(residuals: Array, y: Array, regressors: Array, count: int) -> Iterator[Array]:
    """Yield places from 0 to 1 for the rows: by level, by spread, by slope, by time, and in spells at random."""
    rows, rng, residuals = len(y), np.random.default_rng(0), _standardised(residuals)

    def averaged(score: Array) -> Array:
        return np.convolve(score, np.ones(WINDOW))[WINDOW // 2 :][:rows]

    for table in (residuals, _standardised(y)):
        axis = np.linalg.eigh(table.T @ table)[1][:, -1]
        yield _ranks(table @ axis * np.sign(axis[0] or 1.0))
    spread = _ranks(averaged((residuals**2).sum(axis=1)))
    yield from (spread, spread**RARE, spread ** (1 / RARE))
    for column in _standardised(regressors).T[:MOST_SLOPES]:
        yield _ranks(averaged(column * residuals[:, 0]))
    yield np.arange(rows) / rows
    for _ in range(2 * count - 3):
        yield _ranks(rng.permutation(BLOCKS)[np.arange(rows) * BLOCKS // rows])


def _are_alike(likelihood: ModesLikelihood, z: Array) -> bool:
    """Say whether every mode gives every row the same density, to well within the error of a guided climb."""
    return bool(np.ptp(likelihood.weigh(z).evidence, axis=1).max() < 1e-3)


def _are_interchangeable(likelihood: ModesLikelihood, pooled: Array) -> bool:
    """Say whether putting the modes in another order would only rename the parameters."""
    parameterised = likelihood.space.parameterised
    if not isinstance(parameterised, ParameterisedModes):
        return False
    own = {tuple((p.key, p.low, p.high) for p in mode.free) for mode in parameterised.modes}
    is_free = len(parameterised.rows) == len(parameterised.modes) and not parameterised.fixed["transition"].any()
    is_even = len(np.unique(likelihood.recipe(pooled).transition.round(12))) <= 2
    return len(own) == 1 and (is_free or is_even) and _are_alike(likelihood, pooled)


def _starts(likelihood: ModesLikelihood, y: Array, count: int) -> Iterator[Array]:
    space = likelihood.space
    if not _are_alike(likelihood, space.starts[0]):
        yield space.starts[0]
    # Means come first, or a variance would grow to cover their distance from the data.
    pooled, even = space.starts[-1], np.full((len(y), count), 1 / count)
    for moving in (space.is_unbounded, True):
        pooled = _guided(likelihood, even, pooled, moving) if np.any(moving) else pooled
    orders, seen = [np.arange(count)], np.isfinite(y).any(axis=1)
    if not _are_interchangeable(likelihood, pooled):
        orders += [orders[0][::-1], *(np.roll(orders[0], shift) for shift in range(1, count) if count > 2)]
    start, tried = np.where(space.noises & (np.abs(pooled) < SUNK), space.starts[-1], pooled), set()
    for places in _divisions(likelihood.residuals(pooled)[seen], y[seen], likelihood.regressors()[seen], count):
        ranks = (places * count).astype(int)
        for order in orders:
            if (division := order[ranks].tobytes()) not in tried:
                tried.add(division)
                guide = even.copy()
                guide[seen] = DOUBT / count + (1 - DOUBT) * np.eye(count)[order[ranks]]
                yield _guided(likelihood, guide, start)


def _has_collapsed(likelihood: ModesLikelihood, z: Array, y: Array) -> bool:
    """Say whether some mode has shrunk onto a few values of y, or onto a pattern that it fits exactly."""
    parameterised, seen = likelihood.space.parameterised, np.isfinite(y).any(axis=1)
    _, evidence, log_probabilities = likelihood.weigh(z)
    weights = np.exp(log_probabilities[seen])
    heights = (weights * evidence[seen]).sum(axis=0) / weights.sum(axis=0)
    distinct = np.zeros_like(weights)
    np.maximum.at(distinct, np.unique(y[seen] @ np.ones(y.shape[1]), return_inverse=True, equal_nan=False)[1], weights)
    sizes, may_shrink = np.full(len(heights), parameterised.size / len(heights)), np.ones(len(heights), bool)
    if isinstance(parameterised, ParameterisedModes):
        sizes = np.array([mode.size for mode in parameterised.modes])
        may_shrink = np.array([any(map(is_spread, mode.free)) for mode in parameterised.modes])
    excess = heights - np.fmin.reduce(heights)
    is_narrow = (excess > FAR_NARROWER) | ((excess > NARROWER) & (distinct.sum(axis=0) < sizes + SPARE_POINTS + 0.5))
    return bool((is_narrow & may_shrink).any())


def is_spread(parameter: Any) -> bool:
    """Say whether a free parameter is the size of some noise, and may go to zero."""
    return (parameter.is_variance or parameter.kind == "scale") and parameter.low <= 0


def highest_peak(likelihood: ModesLikelihood) -> tuple[Peak, bool]:
    """Return the highest peak at which no mode has collapsed, and True; or if there is none, some peak and False."""
    space, y = likelihood.space, np.concatenate([series.y for series in likelihood.data])
    models = likelihood.recipe(space.starts[0]).models
    is_bounded = all(family_of(sensor).discrete for model in models for sensor in model.sensors)
    points: list[Point] = []
    for z in list(_starts(likelihood, y, len(models))):
        point = _ascend(likelihood, z, SCREENING_SLOPE)
        if point.value > -math.inf and all(abs(point.value - other.value) > SAME_HEIGHT for other in points):
            points.append(point)
    proper = [point for point in points if is_bounded or not _has_collapsed(likelihood, point.z, y)]
    # `maximise` is only to finish a climb, because its own restarts might lead to a pole.
    first, space.noises = space.starts[0], np.zeros(space.size, bool)
    for point in sorted(proper, key=lambda point: -point.value):
        space.starts = [point.z]
        peak = maximise(likelihood)
        if is_bounded or not _has_collapsed(likelihood, peak.z, y):
            return peak, True
    z = points[0].z if points else first
    return Peak(likelihood.value(z), z, np.full((space.size, space.size), np.nan), space.noises.copy(), False), False
