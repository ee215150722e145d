"""The shape of a signal's posterior where it is far from Gaussian, as a table of its standardised quantiles.

It comes from a log-density at some nodes. For a nonlinear model it is that of the tilted distribution of expectation
propagation: the true likelihood, times a Gaussian that stands for all else that is known.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
COARSE_STEP, SPAN, STRETCH = 0.75, 9.0, 3.0
"""A corrected density is found at STRETCH sinh(u / STRETCH) standard deviations, for u within the span. That reaches 30
of them. The step in u is halved until it is no longer than the coarse one on the link's scale too."""
ORDINARY = 30.0
"""A signal too wide for that has such steps only this far from zero, where a count can cut it off."""
REFINEMENT = 16
"""A spline puts so many nodes in each of those steps."""
TAIL = 4.0
"""Beyond so many standard deviations a density may only fall, whatever errors its correction has summed up."""
OFFSET, DEEPEST = 16.0, 1e4
"""The spline is of log(OFFSET + the fall in log-density). The fall is capped, as a cliff would make the spline ring."""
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


def _scores(masses: Array) -> Array:
    """Return the normal scores of the edges between each row's masses, keeping the digits of both tails."""
    from scipy.special import ndtri

    below, above = masses.cumsum(axis=1)[:, :-1], masses[:, ::-1].cumsum(axis=1)[:, -2::-1]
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
            for i, each in zip(which, _scores(masses), strict=True):
                shapes[i] = np.interp(SCORES, each, edges)
    return shapes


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


def tabulated(z: Array, logs: Array) -> tuple[Array, Array, Array]:
    """Return the mean, variance and shape of each distribution, from its log-density at the nodes z."""
    from scipy.interpolate import CubicSpline

    for tail in np.flatnonzero(z < -TAIL)[::-1], np.flatnonzero(z > TAIL):
        logs[:, tail] = np.minimum.accumulate(logs[:, tail], axis=1)
    edges = np.interp(np.arange((len(z) - 1) * REFINEMENT + 1) / REFINEMENT, np.arange(len(z)), z)
    # A count cuts a log-density off exponentially, which a spline follows only after another logarithm.
    depth = np.log(OFFSET + (logs.max(axis=1, keepdims=True) - logs).clip(max=DEEPEST))
    between = np.exp(CubicSpline(z, depth, axis=1)((edges[1:] + edges[:-1]) / 2))
    masses = _normalised(np.log(np.diff(edges)) - between)[0]
    quantiles = np.array([np.interp(SCORES, each, edges[1:-1]) for each in _scores(masses)])
    mean = quantiles @ WEIGHTS
    variance = (quantiles - mean[:, None]) ** 2 @ WEIGHTS
    return mean, variance, (quantiles - mean[:, None]) / np.sqrt(variance)[:, None]


def at_scores(quantiles: Array, scores: Array) -> Array:
    """Interpolate tables of quantiles, along their last axis, at other normal scores."""
    place = (scores - SCORES[0]) / SPACING
    left = np.floor(place).clip(0, len(SCORES) - 2).astype(int)
    return quantiles[..., left] + (place - left) * (quantiles[..., left + 1] - quantiles[..., left])


class Skew(NamedTuple):
    """The `quantiles` (T, m, scores) of standardised signals, and which of them are not simply Gaussian."""

    quantiles: Array
    is_skewed: Any

    def components(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the means and variances (T, m, scores) of Gaussians whose mixture, by `WEIGHTS`, is the signal."""
        means = mean[..., None] + np.where(self.is_skewed, np.sqrt(variance), 0.0)[..., None] * self.quantiles
        return means, np.broadcast_to(np.where(self.is_skewed, 0.0, variance)[..., None], means.shape)
