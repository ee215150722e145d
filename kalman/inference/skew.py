"""The shape of a signal's posterior where it is far from Gaussian, as a table of its standardised quantiles.

It comes from a log-density at some nodes. For a nonlinear model it is that of the tilted distribution of expectation
propagation: the true likelihood, times a Gaussian that stands for all else that is known.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..observe import normal_grid
from .kernels.quadrature import find_quantiles

SPACING = 0.25
SCORES, WEIGHTS = normal_grid(SPACING)
"""A shape has the quantiles at these normal scores. So the scores are themselves the shape of a Gaussian."""
TAILS = np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in SCORES[SCORES <= 0]])
"""The probability below each of those quantiles, up to the median."""
REACH, NODES = 14.0, 449
"""A tilted distribution is integrated so many standard deviations each way, as one tail may be only exponential."""
WIDEST_STEP, MOST_DOUBLINGS = 0.125, 6
"""Nodes are doubled until they are this close on the link's scale, where a zero cuts the tail off within a unit."""
COARSE_STEP, SPAN, STRETCH = 0.75, 9.0, 3.0
"""A corrected density is found at STRETCH sinh(u / STRETCH) standard deviations, for u within the span. That reaches 30
of them. The step in u is halved until it is no longer than the coarse one on the link's scale too."""
ORDINARY = 30.0
"""A signal too wide for that has such steps only this far from zero, where a count can cut it off."""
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


def tilted(loglik: Callable[[Any, Array], Array], mean: Array, std: Array) -> Array:
    """Return the shapes (k, scores) of the tilted distributions that have those means and standard deviations.

    `loglik(which, signals)` is that of some of the k observations, each at a row of signals.
    """
    shapes = np.tile(SCORES, (len(mean), 1))
    doublings = np.ceil(np.log2(std * 2 * REACH / (NODES - 1) / WIDEST_STEP)).clip(0, MOST_DOUBLINGS).astype(int)
    for doubling in np.unique(doublings):
        z, alike = np.linspace(-REACH, REACH, ((NODES - 1) << doubling) + 1), np.flatnonzero(doublings == doubling)
        work = np.tile(z, (4, 1))
        for which in np.array_split(alike, 1 + len(alike) * len(z) // BATCH):
            with np.errstate(all="ignore"):
                logs = loglik(which, mean[which, None] + std[which, None] * z)
                logs = np.log(_standardised(np.where(np.isfinite(logs), logs, -np.inf), z))
            for i, work[1] in zip(which, logs, strict=True):
                find_quantiles.call(work, len(z) - 1, TAILS, len(TAILS) - 1, shapes[i])
    return shapes


@functools.cache
def _coarse_nodes(doublings: float) -> Array:
    u = np.linspace(-SPAN, SPAN, (round(2 * SPAN / COARSE_STEP) << int(doublings)) + 1)
    return STRETCH * np.sinh(u / STRETCH)


def nodes_for(mean: Array, std: Array) -> Iterator[tuple[Array, Any]]:
    """Yield nodes in standard deviations, each time with the signals that they suit. A NaN is left out."""
    doublings = np.ceil(np.log2(std)).clip(0)
    for doubling in np.unique(doublings[doublings <= MOST_DOUBLINGS]):
        yield _coarse_nodes(doubling), np.flatnonzero(doublings == doubling)
    for i in np.flatnonzero(doublings > MOST_DOUBLINGS):
        z, close = _coarse_nodes(MOST_DOUBLINGS), (np.arange(-ORDINARY, ORDINARY, COARSE_STEP) - mean[i]) / std[i]
        gap = close[1] - close[0]
        yield np.concatenate([z[z < close[0] - gap], close, z[z > close[-1] + gap]]), np.array([i])


def at_scores(quantiles: Array, scores: Array) -> Array:
    """Interpolate tables of quantiles, along their last axis, at other normal scores."""
    place = (scores - SCORES[0]) / SPACING
    left = np.floor(place).clip(0, len(SCORES) - 2).astype(int)
    return quantiles[..., left] + (place - left) * (quantiles[..., left + 1] - quantiles[..., left])


class Skew(NamedTuple):
    """The `quantiles` (T, m, scores) of standardised signals, and which of them are not simply Gaussian."""

    quantiles: Array
    is_skewed: Any
