"""Starts for the coefficients of an ARMA or an ARIMA.

The likelihood has a peak wherever a nearly cancelling pair of roots can explain a bump or a dip in the periodogram.
Without gaps or other noise it is cheap enough to be climbed from many such places.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..models import ARIMA, ARMA
from .coordinates import Polynomial
from .kernels.arma import descend

POLYNOMIALS = ("ar", "seasonal_ar", "ma", "seasonal_ma")
FREQUENCIES = 12
"""At how many frequencies a pair of complex roots is tried."""
SAME = 0.2
"""Minima whose coordinates are all this close are one."""
NEAR_CIRCLE = 0.97
"""The partial correlation from which a moving average is tried, because it often has a peak on the unit circle."""
MOST_MINIMA = 6
"""How many of the lowest minima go on to be compared by the likelihood of the whole model."""
SURVEYED = 1000
"""So many values of a long series show where its peaks are."""


class _Minimum(NamedTuple):
    squares: float
    variance: float
    partials: Array
    z: Array


def _origins(orders: list[int]) -> Array:
    """Return the partial correlations from which to descend: zeros, and nearly cancelling roots."""
    firsts, origins = np.cumsum([0, *orders]), [np.zeros(sum(orders))]
    for ar, ma in ((0, 2), (1, 3)):
        shared, pairs = min(orders[ar], orders[ma]), []
        if shared:
            pairs += [([sign * a], [sign * b]) for sign in (1, -1) for a, b in ((0.95, 0.8), (0.8, 0.95))]
        if shared and max(orders[ar], orders[ma]) > 1:
            count = FREQUENCIES if shared > 1 else 2
            for cosine in np.cos(math.pi * (np.arange(count) + 0.5) / count):
                pairs.append(([cosine, -0.85], [cosine, -0.92]))
        for pair in pairs:
            origins.append(np.zeros(sum(orders)))
            for k, partials in zip((ar, ma), pair, strict=True):
                origins[-1][firsts[k] : firsts[k + 1]][: len(partials)] = partials[: orders[k]]
        for k in range(firsts[ma], firsts[ma + 1])[:2]:
            origins += [sign * NEAR_CIRCLE * np.eye(sum(orders))[k] for sign in ((1, -1) if k == firsts[ma] else (-1,))]
    return np.array(origins)


def _minima(w: Array, orders: list[int], period: int, origins: Any) -> list[_Minimum]:
    """Return the distinct minima that those partial correlations lead to, the lowest first."""
    size, shape, is_ar = sum(orders), np.array([*orders, period]), np.arange(sum(orders)) < orders[0] + orders[1]
    work = np.empty((8, 2 * (size + (orders[1] + orders[3]) * period + 1)))
    slopes, system, found = np.empty((size + 2, len(w))), np.empty((size, size + 1)), []
    for z in np.where(is_ar, np.arctanh(np.where(is_ar, origins, 0.0)), np.arcsin(origins)):
        if (squares := descend.call(w, len(w), shape, z, work, slopes, system)) > 0:
            partials = np.where(is_ar, np.tanh(z), np.sin(z))
            found.append(_Minimum(squares, work[6, 0], partials, np.where(is_ar, z, np.arcsin(partials))))
    minima: list[_Minimum] = []
    for minimum in sorted(found, key=lambda minimum: minimum.squares):
        if all(np.abs(minimum.z - other.z).max() > SAME for other in minima):
            minima.append(minimum)
    return minima[:MOST_MINIMA]


def arma_starts(part: ARMA | ARIMA, columns: list[Array]) -> list[dict[str, Any]]:
    """Return values for a part's parameters that suit some series, each of which has a value or NaN at every step."""
    orders = [np.size(getattr(part, name, ())) for name in POLYNOMIALS]
    period = part.seasonal[3] if isinstance(part, ARIMA) and part.seasonal else 1
    differences = part.differences if isinstance(part, ARIMA) else np.ones(1)
    lags = np.flatnonzero(differences)
    each = [
        sum(differences[lag] * y[lags[-1] - lag : len(y) - lag] for lag in lags) for y in columns if len(y) > lags[-1]
    ]
    w = np.concatenate([np.zeros(0), *each])
    count, w = np.isfinite(w).sum(), np.where(np.isfinite(w), w, 0.0)
    if count <= sum(orders) or not w.any():
        return []
    if not sum(orders):
        return [{"q": w @ w / count}]
    unit = np.abs(w).max()
    minima = _minima(w[:SURVEYED] / unit, orders, period, _origins(orders))
    if len(w) > SURVEYED:
        minima = _minima(w / unit, orders, period, [np.zeros(sum(orders)), *(one.partials for one in minima)])
    starts = []
    for _, variance, partials, _ in minima:
        pieces = zip(POLYNOMIALS, np.split(partials, np.cumsum(orders)[:-1]), strict=True)
        values = {name: Polynomial(len(own), name.endswith("ma")).from_partials(own.tolist()) for name, own in pieces}
        starts.append(values | {"q": variance * unit**2 * len(w) / count})
    return starts
