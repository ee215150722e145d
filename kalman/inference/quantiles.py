"""Quantiles of a mixture, which has a distribution function but no inverse of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..observe import Family

Distribution = Callable[[Array], Array]
"""A distribution function for each element of a table. It is passed NaN for those that are not asked about."""
MOST_STEPS = 200
"""So many halvings narrow a range by 1e60."""
TOLERANCE = 1e-11
"""A continuous quantile is found once the odds at it are right to this share."""
WIDE = 1e3
"""Positive bounds that differ by a larger factor, as in a long forecast of a rate, are searched in the logarithm."""
LARGEST_MEAN = 1e9
"""For counts with a larger mean, scipy finds no quantile or never returns. Those at this one, scaled up, are bounds."""
TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max / 2


def capped(family: Family, signal: Array, size: Array, largest_mean: float) -> tuple[Array, Any]:
    """Return signals at which no count has a larger mean, and the factor by which to scale counts back up."""
    if not (family.discrete and family.link == "log"):
        return signal, 1.0
    lowered = np.minimum(signal, np.log(largest_mean / size))
    return lowered, np.exp(signal - lowered)


def quantile_given(sensor: Any, family: Family, signal: Array, size: Array, probability: float) -> Array:
    """Return the quantile of y at known signals, as a bound for `least_reaching`."""
    lowered, factor = capped(family, signal, size, LARGEST_MEAN)
    bound = sensor.given(lowered, size).ppf(probability) * factor
    # What scipy still refuses has no spread to speak of, or none that a double can show.
    return np.where(np.isnan(bound), sensor.response(signal, size) * (2 if probability > 0.5 else 0.5), bound)


def cdf_given(sensor: Any, signal: Array, size: Array, y: Array) -> Array:
    """Return the probability of at most y at known signals. It is a step if there is no noise, or a mean overflows."""
    cdf = sensor.given(signal, size).cdf(y)
    is_refused = np.isnan(cdf) & ~np.isnan(y)
    return np.where(is_refused, np.heaviside(y - sensor.response(signal, size), 1.0), cdf) if is_refused.any() else cdf


def least_reaching(probability: float, cdf: Distribution, low: Array, high: Array, discrete: Any) -> Array:
    """Return the least y from `low` to `high` with that probability at or below it. `discrete` marks the counts."""
    found = high
    for search, is_its in ((_least_count, discrete), (_root, np.logical_not(discrete))):
        if np.any(is_its):
            found = np.where(is_its, search(probability, cdf, np.where(is_its, low, np.nan), high), found)
    return found + 0.0  # Not -0.


def _is_wide(low: Array, high: Array) -> Any:
    return (low >= 0) & (high / WIDE > low)


def _least_count(probability: float, cdf: Distribution, low: Array, high: Array) -> Array:
    low = np.floor(low) - 1
    for _ in range(MOST_STEPS):
        top = np.minimum(high, HUGE)
        middle = np.ceil(np.where(_is_wide(low + 2, top), np.sqrt(abs(low + 2)) * np.sqrt(abs(top)), (low + top) / 2))
        if not (is_open := (low < middle) & (middle < top)).any():
            break
        is_enough = cdf(np.where(is_open, middle, np.nan)) >= probability
        low, high = np.where(is_open & ~is_enough, middle, low), np.where(is_open & is_enough, middle, high)
    return np.ceil(high)


def _root(probability: float, cdf: Distribution, low: Array, high: Array) -> Array:
    """Search on the logit of the probability, which is nearly straight."""
    from scipy.optimize.elementwise import find_root
    from scipy.special import logit

    is_wide = _is_wide(low, high)

    def y_at(x: Array, places: Any) -> Array:
        return np.exp(x, out=np.array(x), where=is_wide.flat[places])

    def excess(x: Array, places: Any) -> Array:
        table = np.full(low.shape, np.nan)
        table.flat[places] = y_at(x, places)
        return logit(cdf(table).flat[places].clip(1e-300, np.nextafter(1, 0))) - logit(probability)

    places = np.arange(low.size).reshape(low.shape)
    ends = [np.where(is_wide, np.log(end.clip(TINY, HUGE)), end) for end in (low, high)]
    search = find_root(excess, ends, args=(places,), tolerances={"fatol": TOLERANCE}, maxiter=MOST_STEPS)
    # If the quantile is at a bound, rounding may leave it just outside.
    return np.where(np.isnan(search.x), np.where(search.f_bracket[0] >= 0, low, high), y_at(search.x, places))
