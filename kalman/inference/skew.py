"""The shape of a signal's posterior where it is far from Gaussian, as a table of its standardised quantiles.

At an observed row the shape is that of the tilted distribution of expectation propagation: the true likelihood, times a
Gaussian that stands for all else that is known. Elsewhere it is an observed row's, diluted by Gaussian noise.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..observe import normal_grid

SPACING = 0.25
SCORES, WEIGHTS = normal_grid(SPACING)
"""A shape has the quantiles at these normal scores. So the scores are themselves the shape of a Gaussian."""
REACH, NODES = 14.0, 449
"""A tilted distribution is integrated so many standard deviations each way, as one tail may be only exponential."""
WIDEST_STEP, MOST_DOUBLINGS = 0.125, 6
"""Nodes are doubled until they are this close on the link's scale, where a zero cuts the tail off within a unit."""
BATCH = 200_000
"""How many nodes are worked on at once."""
MOST_STEPS, TOLERANCE = 60, 1e-6
"""Of Newton's method for a tilted distribution's Gaussian factor. The tolerance is in standard deviations."""


def _normalised(logs: Array) -> tuple[Array, Array]:
    """Return each row's exponentials as shares of their sum, and the logarithm of that sum."""
    peak = logs.max(axis=1, keepdims=True)
    masses = np.exp(logs - peak)
    total = masses.sum(axis=1, keepdims=True)
    return masses / total, (peak + np.log(total))[:, 0]


def _standardised(loglik: Array, z: Array) -> Array:
    """Multiply each row's likelihood by the Gaussian factor that gives z mean 0 and variance 1, and return the masses.

    The factor is exp(a z + b (z² - 1)). The logarithm of the integral is convex in a and b, and least at the answer.
    """
    powers, middle = np.stack([z, z * z - 1]), len(z) // 2
    products = (powers[:, None] * powers).reshape(4, -1)
    # Start from a standard normal, times what the likelihood has beyond its own parabola.
    below, at, above = loglik[:, middle - 1 : middle + 2].T
    step = z[1] - z[0]
    parabola = np.stack([(above - below) / (2 * step), (above - 2 * at + below) / (2 * step**2)], axis=1)
    logs = loglik - np.nan_to_num(parabola, posinf=0.0, neginf=0.0) @ powers - z * z / 2
    (masses, height), length = _normalised(logs), np.ones(len(logs))
    for _ in range(MOST_STEPS):
        rows = np.flatnonzero(np.abs(masses @ powers.T).max(axis=1) > TOLERANCE)
        if not len(rows):
            break
        slope = masses[rows] @ powers.T
        curvature = (masses[rows] @ products.T).reshape(-1, 2, 2) - slope[:, :, None] * slope[:, None]
        newton = np.linalg.solve(curvature + TOLERANCE * np.eye(2), slope[:, :, None])[:, :, 0]
        newton *= (length[rows] / np.linalg.norm(newton, axis=1).clip(1.0))[:, None]
        trial = logs[rows] - newton @ powers
        trial_masses, trial_height = _normalised(trial)
        gains = trial_height <= height[rows]
        length[rows] = np.where(gains, np.minimum(2 * length[rows], 1.0), length[rows] / 4)
        rows = rows[gains]
        logs[rows], masses[rows], height[rows] = trial[gains], trial_masses[gains], trial_height[gains]
    return masses


def _scores(below: Array, above: Array) -> Array:
    """Return the normal scores of points with those probabilities on each side, keeping the digits of both tails."""
    from scipy.special import ndtri

    return np.sign(above - below) * ndtri(np.minimum(below, above).clip(1e-300))


def tilted(loglik: Callable[[Any, Array], Array], mean: Array, std: Array) -> Array:
    """Return the shapes (k, scores) of the tilted distributions that have those means and standard deviations.

    `loglik(which, signals)` is that of some of the k observations, each at a row of signals.
    """
    shapes = np.tile(SCORES, (len(mean), 1))
    doublings = np.ceil(np.log2(std * 2 * REACH / (NODES - 1) / WIDEST_STEP)).clip(0, MOST_DOUBLINGS).astype(int)
    for doubling in np.unique(doublings):
        z, alike = np.linspace(-REACH, REACH, ((NODES - 1) << doubling) + 1), np.flatnonzero(doublings == doubling)
        edges = (z[1:] + z[:-1]) / 2
        for which in np.array_split(alike, 1 + len(alike) * len(z) // BATCH):
            with np.errstate(all="ignore"):
                logs = loglik(which, mean[which, None] + std[which, None] * z)
                masses = _standardised(np.where(np.isfinite(logs), logs, -np.inf), z)
            scores = _scores(masses.cumsum(axis=1)[:, :-1], masses[:, ::-1].cumsum(axis=1)[:, -2::-1])
            for i, each in zip(which, scores, strict=True):
                shapes[i] = np.interp(SCORES, each, edges)
    return shapes


def _sum_of(first: Array, second: Array) -> Array:
    """Return the quantiles of the sum of two independent variables, from theirs."""
    from scipy.special import ndtr

    narrow, wide = sorted((first, second), key=lambda quantiles: quantiles**2 @ WEIGHTS)
    points = narrow + wide
    scores = np.interp(points[:, None] - narrow, wide, SCORES)
    return np.interp(SCORES, _scores(ndtr(scores) @ WEIGHTS, ndtr(-scores) @ WEIGHTS), points)


def at_scores(quantiles: Array, scores: Array) -> Array:
    """Interpolate tables of quantiles, along their last axis, at other normal scores."""
    place = (scores - SCORES[0]) / SPACING
    left = np.floor(place).clip(0, len(SCORES) - 2).astype(int)
    return quantiles[..., left] + (place - left) * (quantiles[..., left + 1] - quantiles[..., left])


class Skew:
    """Standardised signals (T, m). Each is `correlation` times a variable of some `shape`, plus Gaussian noise."""

    def __init__(self, shape: Array, correlation: Array) -> None:
        self.shape, self.correlation = shape, correlation

    def components(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the means and variances (T, m, scores) of Gaussians whose mixture, by `WEIGHTS`, is the signal."""
        means = mean[..., None] + (np.sqrt(variance) * self.correlation)[..., None] * self.shape
        return means, np.broadcast_to((variance * (1 - self.correlation**2))[..., None], means.shape)

    @cached_property
    def quantiles(self) -> Array:
        """Those of each standardised signal, at `SCORES`."""
        quantiles = np.where(self.correlation[..., None] == 0, SCORES, self.shape)
        for t, i in np.argwhere((self.correlation != 1) & (quantiles != SCORES).any(axis=-1)):
            correlation = self.correlation[t, i]
            quantiles[t, i] = _sum_of(np.sort(correlation * self.shape[t, i]), np.sqrt(1 - correlation**2) * SCORES)
        return quantiles
