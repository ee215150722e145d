"""A prior for a new segment's state, taken from the data: any segment may look like any part of the series."""

import dataclasses

import numpy as np

from ..arrays import Array
from ..data.steps import usual_step
from ..inference.job import Job
from ..inference.system import needs_prior
from ..model.gaussian import Gaussian, SquareRoot
from .segments import steps, with_own_rows


def _column_means(values: Array) -> Array:
    """Return the mean of each column without its NaNs, or zero if it has nothing else."""
    return np.nansum(values, axis=0) / np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)


def _responses(job: Job, H: Array, horizon: int) -> Array:
    """Return what each element of a segment's first state adds to each signal at some later rows, shape (k, m, n)."""
    structure = job.model.structure()
    F, _ = structure.last_transition(usual_step(steps(job.series)))
    if (growth := np.abs(np.linalg.eigvals(F)).max()) > 1.001:
        horizon = min(horizon, int(3 / np.log(growth)))
    lags = np.append(np.arange(2 * structure.n), np.linspace(0, horizon, 32).astype(int))
    return np.array([H @ np.linalg.matrix_power(F, lag) for lag in lags])


def with_prior(job: Job, pieces: int) -> Job:
    """Return the job, ready to be cut into about that many segments. Its model is given a prior if it has none.

    Stationary parts keep their own. The rest is centred where the signal stays at the data's mean, and each element is
    vague enough to move the signal by the data's whole spread within a segment.
    """
    model, rows = job.model, job.series.rows
    start = model.structure().start(model.prior)
    if model.prior is not None or not len(start.diffuse):
        return with_own_rows(job)
    sensors, free = job.measurement, start.diffuse.any(axis=0)
    if sensors.own:
        raise needs_prior("a Custom observation or your own", "it does not say what its signal is like")
    signal, H = sensors.implied_signal(job.series.y, rows), np.nan_to_num(sensors.design(rows))
    typical = H[0] if len(H) == 1 else np.copysign(np.sqrt(np.mean(H**2, axis=0)), H.mean(axis=0))
    responses = _responses(job, typical, len(signal) // pieces)
    design = responses[:, :, free].reshape(-1, free.sum())
    norms = np.where(design.any(axis=0), np.linalg.norm(design, axis=0), 1.0)
    if len(H) == 1:
        target = (_column_means(signal) - responses @ start.mean).reshape(-1)
    else:
        seen = ~np.isnan(signal)
        design, target = H[seen][:, free], (signal - H @ start.mean)[seen]
    mean = start.mean.copy()
    mean[free] = np.linalg.lstsq(design / norms, target, rcond=1e-10)[0] / norms
    variance = _column_means((signal - H @ mean) ** 2)
    if len(H) > 1:  # Coefficients that nearly cancel can move far more than the residuals show.
        variance = np.maximum(variance, _column_means((signal - _column_means(signal)) ** 2))
    is_direct = sensors.each([family.link == "identity" for family in sensors.families])
    least = np.where(is_direct, 1e-20 * _column_means(signal**2), 1.0)
    variance = np.where(variance + least > 0, np.maximum(variance, least), 1.0)
    precision = (np.mean(responses[:, :, free] ** 2, axis=0) / variance[:, None]).max(axis=0)
    root = start.factor.copy()
    root[free, free] = np.where(precision > 0, precision, 1.0) ** -0.5
    prior = Gaussian.from_root(SquareRoot(mean, root, root[:0]))
    return with_own_rows(job._replace(model=dataclasses.replace(model, prior=prior)))
