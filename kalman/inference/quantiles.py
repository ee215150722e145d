"""Quantiles of a mixture, which has a distribution function but no inverse of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array

Distribution = Callable[[Array], Array]
"""A distribution function for each element of a table. It is passed NaN for those that are not asked about."""
MOST_STEPS = 200
"""So many halvings narrow a range by 1e60, which is enough even where a forecast of a rate spans many powers of ten."""
TOLERANCE = 1e-11
"""A continuous quantile is found once the odds at it are right to this share."""


def quantile_given(sensor: Any, signal: Array, size: Array, probability: float) -> Array:
    """Return the quantile of y at known signals, as a bound for `least_reaching`."""
    bound = sensor.given(signal, size).ppf(probability)
    # scipy finds no quantile for counts above about 1e11, whose noise is far within a factor of two.
    return np.where(np.isnan(bound), sensor.response(signal, size) * (2 if probability > 0.5 else 0.5), bound)


def least_reaching(probability: float, cdf: Distribution, low: Array, high: Array, discrete: Any) -> Array:
    """Return the least y from `low` to `high` with that probability at or below it. `discrete` marks the counts."""
    found = high
    for search, is_its in ((_least_count, discrete), (_root, np.logical_not(discrete))):
        if np.any(is_its):
            found = np.where(is_its, search(probability, cdf, np.where(is_its, low, np.nan), high), found)
    return found + 0.0  # Not -0.


def _least_count(probability: float, cdf: Distribution, low: Array, high: Array) -> Array:
    low = low - 1
    for _ in range(MOST_STEPS):
        middle = np.ceil((low + high) / 2)
        if not (is_open := (low < middle) & (middle < high)).any():
            break
        is_enough = cdf(np.where(is_open, middle, np.nan)) >= probability
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high


def _root(probability: float, cdf: Distribution, low: Array, high: Array) -> Array:
    """Search on the logit of the probability, which is nearly straight."""
    from scipy.optimize.elementwise import find_root
    from scipy.special import logit

    def excess(y: Array, places: Any) -> Array:
        table = np.full(low.shape, np.nan)
        table.flat[places] = y
        return logit(cdf(table).flat[places].clip(1e-300, np.nextafter(1, 0))) - logit(probability)

    places = np.arange(low.size).reshape(low.shape)
    search = find_root(excess, (low, high), args=(places,), tolerances={"fatol": TOLERANCE}, maxiter=MOST_STEPS)
    # If the quantile is at a bound, rounding may leave it just outside.
    return np.where(np.isnan(search.x), np.where(search.f_bracket[0] >= 0, low, high), search.x)
