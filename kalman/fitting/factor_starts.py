"""Starts for a factor model, from the principal components of its series."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..models import Factors

ROUNDS = 30
"""Of expectation and maximisation for static factors. That is enough to show which peak a start leads to."""
LEAST_NOISE = 0.02
"""The share of each column's variance that is left to its noise, at the least."""
SAME = 0.1
"""Starts are one if the correlations that they explain are all this close, or the cosines between their spans to 1."""
LARGEST_ROOT = 0.98
"""An autoregression that least squares makes more persistent than this is shrunk to it."""


def _moments(a: Array, b: Array) -> Array:
    """Return the mean product of each column of a with each of b, over the rows that have both."""
    counts = np.isfinite(a).T.astype(float) @ np.isfinite(b)
    return np.nan_to_num(a).T @ np.nan_to_num(b) / np.maximum(counts, 1.0)


def _components(moments: Array, count: int) -> Array:
    """Return the loadings of the largest principal components."""
    sizes, axes = np.linalg.eigh(moments)
    return (axes * np.sqrt(np.maximum(sizes, 1e-3 * np.abs(sizes).max())))[:, ::-1][:, :count]


def _noise(loadings: Array) -> Array:
    return np.maximum(1 - (loadings**2).sum(axis=1), LEAST_NOISE)


def _weights(loadings: Array, noise: Array) -> Any:
    """Return the matrix that gives the expected factors of a row."""
    weighted = loadings.T / noise
    return np.linalg.solve(np.eye(len(weighted)) + weighted @ loadings, weighted)


def _static_factors(correlations: Array, loadings: Any) -> Array:
    """Move loadings towards their maximum likelihood, as if the rows were independent (Rubin and Thayer)."""
    noise, identity = _noise(loadings), np.eye(loadings.shape[1])
    for _ in range(ROUNDS):
        weights = _weights(loadings, noise)
        cross = weights @ correlations
        loadings = np.linalg.solve(identity - weights @ loadings + cross @ weights.T, cross).T
        noise = np.maximum(1 - (loadings * cross.T).sum(axis=1), LEAST_NOISE)
    return loadings


def _scores(z: Array, loadings: Array) -> Any:
    """Return the expected factors of each row, from the columns that it has."""
    weighted, count = loadings / _noise(loadings)[:, None], loadings.shape[1]
    each = (weighted[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)
    precisions = np.eye(count) + (np.isfinite(z) @ each).reshape(-1, count, count)
    return np.linalg.solve(precisions, (np.nan_to_num(z) @ weighted)[:, :, None])[:, :, 0]


def _autoregression(scores: Array, order: int) -> tuple[Array, Array]:
    """Return the coefficients, and a root of the covariance of the noise, for factors scaled to unit variance."""
    rows, count = scores.shape
    scores = scores / np.maximum(np.sqrt(np.mean(scores**2, axis=0)), 1e-3)
    past = np.hstack([scores[:, :0], *(np.pad(scores, ((lag + 1, 0), (0, 0)))[:rows] for lag in range(order))])
    weights = np.linalg.solve(past.T @ past + np.eye(count * order), past.T @ scores)
    errors, ar = scores - past @ weights, weights.T.reshape(count, order, count).transpose(1, 0, 2)
    if order:
        radius = np.abs(np.linalg.eigvals(np.vstack([weights.T, np.eye(count * (order - 1), count * order)]))).max()
        ar = ar * (LARGEST_ROOT / max(radius, LARGEST_ROOT)) ** np.arange(1, order + 1)[:, None, None]
    return ar, np.linalg.cholesky(errors.T @ errors / rows + 1e-3 * np.eye(count))


def _identified(z: Array, loadings: Array, order: int) -> tuple[Array, Array]:
    """Return loadings and coefficients for factors with unit noise, rotated to make the loadings lower triangular."""
    ar, root = _autoregression(_scores(z, loadings), order)
    rotation, upper = np.linalg.qr((loadings @ root).T)
    change = root @ rotation * np.where(np.diag(upper) < 0, -1.0, 1.0)
    return np.tril(loadings @ change), np.linalg.solve(change, ar @ change)


def factor_starts(part: Factors, y: Array) -> list[dict[str, Any]]:
    """Return values for the parameters, with the noise `R` that each leaves, and the `size` of each column of y."""
    count, stds = part.count, np.sqrt(np.diag(_moments(y, y)))
    if not stds.any() or y.shape[1] < count:
        return []
    stds = np.where(stds > 0, stds, stds.max())
    z = y / stds
    sizes, axes = np.linalg.eigh(_moments(z, z))
    correlations = (axes * np.maximum(sizes, 0.0)) @ axes.T  # With gaps they may be impossible together.
    lagged = _moments(z[1:], z[:-1])
    first = _components(correlations, count + 1)
    # Peaks differ in which of two weak factors they take, or in one column being a factor by itself.
    closest = np.abs(correlations - np.diag(np.diag(correlations))).max(axis=0).argmax()
    alone = correlations[:, [closest]]
    origins = [first[:, :count], np.hstack([alone, _components(correlations - alone * alone.T, count - 1)])]
    if first.shape[1] > count:
        origins.append(np.delete(first, count - 1, axis=1))
    found = [_static_factors(correlations, loadings) for loadings in origins]
    if part.order and lagged.any():  # A weak factor may show only by its persistence.
        axes = np.linalg.svd(lagged + lagged.T, hermitian=True)[0][:, :count]
        if np.linalg.svd(axes.T @ np.linalg.qr(found[0])[0], compute_uv=False).min() < 1 - SAME:
            found.append(axes * np.sqrt(np.maximum(np.diag(axes.T @ correlations @ axes), SAME) / 2))
    starts = []
    explained: list[Array] = []
    for loadings in found:
        if all(np.abs(loadings @ loadings.T - other).max() > SAME for other in explained):
            explained.append(loadings @ loadings.T)
            lower, ar = _identified(z, loadings, part.order)
            starts.append({"loadings": stds[:, None] * lower, "ar": ar, "R": stds**2 * _noise(loadings), "size": stds})
    return starts
