"""Starts for the coefficients of an ARMA or an ARIMA.

The likelihood has a peak wherever a nearly cancelling pair of roots can explain a bump or a dip in the periodogram.
Least squares is cheap enough to be tried from many such places.
"""

import math
from typing import Any

import numpy as np

from ..arrays import Array
from ..models import ARIMA, ARMA
from .coordinates import Polynomial
from .kernels.least_squares import descend

POLYNOMIALS = ("ar", "seasonal_ar", "ma", "seasonal_ma")
FREQUENCIES = 12
"""At how many frequencies a pair of complex roots is tried."""
SAME = 0.1
"""Minima whose partial correlations are all this close are one."""
NEAR_CIRCLE = 0.98
"""The partial correlation at which a moving average is tried on the unit circle, where least squares is misled."""
MOST_MINIMA = 6
"""How many of the lowest minima go on to be compared by their likelihood."""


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
    return np.array(origins)


def _minima(w: Array, orders: list[int], period: int) -> list[tuple[float, Array]]:
    """Return the sum of squares and the partial correlations at each distinct minimum, the lowest first."""
    size, points, shape = sum(orders), np.arctanh(_origins(orders)), np.array([*orders, period])
    work, system = np.empty((size + 4, len(w))), np.empty((size, size + 1))
    squares = [descend.call(w, len(w), shape, z, size, work, system) for z in points]
    minima: list[tuple[float, Array]] = []
    for k in np.argsort(squares):
        partials = np.tanh(points[k])
        if all(np.abs(partials - other).max() > SAME for _, other in minima):
            minima.append((squares[k], partials))
    return minima[:MOST_MINIMA]


def _on_circle(partials: Array, orders: list[int]) -> list[Array]:
    """Return a minimum with each moving average in turn moved out to the unit circle."""
    moved, firsts = [], np.cumsum([0, *orders])
    for k in (2, 3):
        if orders[k]:
            largest = firsts[k] + np.abs(partials[firsts[k] : firsts[k + 1]]).argmax()
            if 0.5 < abs(partials[largest]) < NEAR_CIRCLE - SAME:
                moved.append(partials.copy())
                moved[-1][largest] = math.copysign(NEAR_CIRCLE, partials[largest])
    return moved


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
    count = np.isfinite(w).sum() - orders[0] - orders[1] * period
    w = np.where(np.isfinite(w), w, 0.0)
    if count <= sum(orders) or not w.any():
        return []
    if not sum(orders):
        return [{"q": w @ w / count}]
    unit = np.abs(w).max()
    minima = _minima(w / unit, orders, period)
    minima += [(minima[0][0], partials) for partials in _on_circle(minima[0][1], orders)]
    starts: list[dict[str, Any]] = []
    for squares, partials in minima:
        pieces = zip(POLYNOMIALS, np.split(partials, np.cumsum(orders)[:-1]), strict=True)
        values = {name: Polynomial(len(own), name.endswith("ma")).from_partials(own.tolist()) for name, own in pieces}
        starts.append(values | {"q": squares * unit**2 / count})
    return [start for start in starts if start["q"] > 0]
