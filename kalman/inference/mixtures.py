"""The moments of weighted points, some of whose elements may be angles or rotations."""

from typing import Any, NamedTuple

import numpy as np

from ..angles import difference, displaced, rotations_in, wrapped
from ..arrays import Array
from ..kernels.angles import ANGLE
from .job import Moments

AVERAGINGS = 3
"""The mean of rotations is found in the chart about the last guess. Each time leaves about a sixth of their variance
as a share of the error, so this is ample for any cloud that a mean can describe."""


class Found(NamedTuple):
    """What an estimator found in a series: the outputs of a pass, its own extras, and where it ended."""

    loglik: float
    outputs: dict[str, Moments]
    extras: dict[str, Any]
    end: Any


def centred(points: Array, weights: Array, angles: Any) -> tuple[Array, Array]:
    """Return the mean of points (..., k, n) with weights (..., k), and each point less that mean."""
    weights = weights[..., None, :]
    reference = weights @ points
    if angles is None or not angles.any():
        shift = weights @ (gaps := points - reference)  # What rounding left, which matters far from zero.
        return (reference + shift)[..., 0, :], np.subtract(gaps, shift, out=gaps)
    reference = np.where(angles == ANGLE, np.arctan2(weights @ np.sin(points), weights @ np.cos(points)), reference)
    if rotations_in(angles):
        heaviest = np.take_along_axis(points, weights.argmax(axis=-1)[..., None], axis=-2)
        reference = np.where(angles > ANGLE, heaviest, reference)
        for _ in range(AVERAGINGS):
            reference = displaced(reference, weights @ difference(points, reference, angles), angles)
    gaps = difference(points, reference, angles)
    shift = weights @ gaps
    return wrapped(displaced(reference, shift, angles), angles)[..., 0, :], gaps - shift


def moments_of(points: Array, weights: Array, angles: Any) -> Moments:
    """Return the mean and covariance of weighted points."""
    mean, gaps = centred(points, weights, angles)
    cov = (gaps * weights[..., None]).mT @ gaps
    return Moments(mean, (cov + cov.mT) / 2)


def mixture(parts: list[Moments], weights: Array, angles: Any) -> Moments:
    """Return the moments at each row of a mixture of k outputs, with weights (T, k)."""
    mean, between = moments_of(np.stack([part.mean for part in parts], axis=1), weights, angles)
    return Moments(mean, between + sum(w[:, None, None] * p.spread for w, p in zip(weights.T, parts, strict=True)))
