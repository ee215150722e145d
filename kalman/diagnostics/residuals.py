"""Errors on a standard scale, and the statistics that say whether they look like white noise."""

import numpy as np
from scipy.special import ndtri, stdtrit

from ..arrays import Array
from ..inference.predictive import Marginal, Readout
from ..results.quantities import standardised

SEED = 0x9E3779B97F4A7C15
"""Not one that simulated data are likely to share."""
NEAR_ONE = 1.2
"""A spread of residuals up to this is taken as known, and a larger one as estimated."""
REDUNDANT = 1e-10
"""An error with less than this share of its variance left, given the others, is put down to rounding in them."""


def whiten(errors: Array, cov: Array) -> Array:
    """Return errors (T, k) as independent standard normals, with NaN for the missing, undetermined and redundant."""
    rest, left = standardised(errors, cov)
    rest, white = np.nan_to_num(rest), np.empty_like(errors)
    for i in range(errors.shape[1]):
        pivot = np.where(left[:, i, i] > REDUNDANT, left[:, i, i], np.inf)
        white[:, i] = np.where(pivot < np.inf, rest[:, i] / np.sqrt(pivot), np.nan)
        weights = left[:, i + 1 :, i] / pivot[:, None]
        rest[:, i + 1 :] -= weights * rest[:, [i]]
        left[:, i + 1 :, i + 1 :] -= weights[:, :, None] * left[:, [i], i + 1 :]
    return white


def quantile_residuals(y: Array, readout: Readout, predicted: Marginal) -> Array:
    """Return the standard normal quantile of each observation in its one-step prediction.

    A count stands for a whole step of its distribution function, so a point is drawn within that step (Dunn and Smyth's
    randomised quantile residuals). The seed is fixed.
    """
    below, upto = readout.cdf(y - readout.discrete, *predicted), readout.cdf(y, *predicted)
    probability = below + np.random.default_rng(SEED).random(y.shape) * (upto - below)
    return np.where(np.isfinite(y + predicted.variance), ndtri(probability.clip(1e-15, 1 - 1e-15)), np.nan)


def _lagged_sums(columns: Array) -> Array:
    """Return the sum of x[t] x[t + k] down each column, for every lag k."""
    size = 1 << (2 * len(columns)).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(columns, size, axis=0)) ** 2, size, axis=0)[: len(columns)]


def autocorrelation(residuals: Array, lags: int) -> tuple[Array, Array]:
    """Return each column's autocorrelation at lags 1 to `lags`, and the number of pairs behind each."""
    seen = np.isfinite(residuals)
    centred = np.where(seen, residuals - np.nansum(residuals, axis=0) / seen.sum(axis=0).clip(1), 0.0)
    sums, pairs = _lagged_sums(centred)[: lags + 1], _lagged_sums(seen * 1.0)[: lags + 1].round()
    with np.errstate(all="ignore"):
        products = np.where(pairs > 0, sums / pairs, np.nan)
        return products[1:] / products[0], pairs[1:]


def effective_count(white: Array) -> float:
    """Return how many independent squares the squares of some standard normals are worth, if they persist in time."""
    counts, sums = np.isfinite(white).sum(axis=0), _lagged_sums(np.nan_to_num(white))
    persistence = 2 * ((sums / np.where(sums[0] > 0, sums[0], 1.0)) ** 2).sum(axis=0) - 1
    return float(counts.sum() ** 2 / (counts * (2 * persistence).clip(1, counts.clip(1))).sum())


def robust_spread(z: Array) -> float:
    """Return the standard deviation about zero that the median size of some normal residuals implies."""
    return float(np.median(np.abs(z)) / ndtri(0.75)) if len(z) else 0.0


def outlier_bound(spread: float, count: int, alpha: float) -> float:
    """Return the size that a residual exceeds with chance alpha, if `count` of them have that spread."""
    freedom = max(count / 2, 1) if spread > NEAR_ONE else 1e9  # A median is worth about half as many squares.
    return float(-stdtrit(freedom, alpha / 2) * spread)
