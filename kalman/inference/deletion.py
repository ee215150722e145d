"""Deletion residuals: how far each reading lies from what all the others predict, from one pass of the smoother."""

from typing import Any

import numpy as np

from ..angles import difference
from ..arrays import Array
from ..kernels.deletion import LEAST_REDUNDANCY, add_deviances
from .job import Job, Moments


def _squared_lengths(errors: Array, cov: Array) -> Array:
    """Return eᵀ C⁻¹ e for each row, over the directions in which C, whose scale is one, does not vanish."""
    if errors.shape[1] == 1:
        return np.where(cov[:, 0, 0] > LEAST_REDUNDANCY, errors[:, 0] ** 2 / cov[:, 0, 0], 0.0)
    # By Gershgorin's theorem no eigenvalue is below this, which spares most rows the slower decomposition.
    least = (2 * cov.diagonal(0, 1, 2) - np.abs(cov).sum(axis=2)).min(axis=1)
    lengths, regular = np.empty(len(cov)), least > LEAST_REDUNDANCY
    lengths[regular] = (errors[regular] * np.linalg.solve(cov[regular], errors[regular, :, None])[..., 0]).sum(axis=1)
    values, vectors = np.linalg.eigh(cov[~regular])
    along = np.einsum("ti,tij->tj", errors[~regular], vectors)
    lengths[~regular] = np.where(values > LEAST_REDUNDANCY, along**2 / values, 0.0).sum(axis=1)
    return lengths


def _gaussian(errors: Array, signal_cov: Array, R: Array, used: Any) -> Array:
    """The smoothed residual has covariance R - V where the reading was used, and R + V where it was not."""
    cov = R + np.where(used, -1.0, 1.0)[:, None, None] * signal_cov
    scale = np.sqrt(np.where(used[:, None], R.diagonal(0, 1, 2), cov.diagonal(0, 1, 2)))
    known = np.isfinite(errors) & np.isfinite(scale) & (scale > 0)
    cov = np.where(known[:, :, None] & known[:, None], cov / scale[:, :, None] / scale[:, None], np.eye(R.shape[1]))
    lengths = _squared_lengths(np.where(known, errors / scale, 0.0), cov)
    contradicts = ~used & ((scale == 0) & (np.abs(errors) > 0) | np.isinf(errors)).any(axis=1)
    return np.where(contradicts, np.inf, lengths)


@np.errstate(all="ignore")
def deletion_nis(job: Job, signal: Moments, used: Any) -> Array:
    """Return the NIS or deviance of each sensor's readings against all the others, shape (T, sensors).

    `signal` was smoothed from the readings that `used` marks. Where the others say nothing, the result is zero.
    """
    measurement, y = job.measurement, job.series.y
    values, R = measurement.values(job.series.rows), measurement.noise(job.series.rows)
    errors, nis = difference(y, signal.mean, values.angles), np.zeros(used.shape)
    for sensor, (span, family) in enumerate(zip(measurement.spans, measurement.families, strict=True)):
        if family.is_gaussian:
            noise = R[:, span, span] if R.ndim == 3 else R[:, span, None] * np.eye(span.stop - span.start)
            cov = signal.spread[:, span, span] if signal.spread.ndim == 3 else signal.spread[:, span, None]
            nis[:, sensor] = _gaussian(errors[:, span], cov, noise, used[:, sensor])
            continue
        for i in range(span.start, span.stop):
            size = np.broadcast_to(values.size[:, i], len(y))
            rows = np.flatnonzero(np.isfinite(errors[:, i] + signal.variance[:, i]) & (size > 0))
            mean = y[:, i] - errors[:, i] if family.has_heavy_tails else signal.mean[:, i]  # Beside y, if an angle.
            columns = (y[:, i], size, mean, signal.variance[:, i], used[:, sensor].astype(float))
            total = np.zeros(len(rows))
            add_deviances.call(total, len(rows), family.code, values.shape[0, i], *(c[rows] for c in columns))
            nis[rows, sensor] += total
    return nis
