"""Smoothing a rotation that is all but unknown until some later row.

The backward pass carries a correction along a straight line in a chart, which is wrong for a large turn. But a vague
prior says nearly the same about any mean. So its mean is turned to the smoothed one, and the pass is made again.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from ..angles import difference, displaced
from ..arrays import Array
from ..model.gaussian import Gaussian
from .job import Job
from .system import system_of

VAGUE = 0.3
"""Radians. About an axis with a smaller standard deviation, no turn is large."""
HARMLESS_PULL = 0.1
"""The prior's mean is turned only if that moves the posterior by fewer standard deviations than this."""
SHORT_TURN, MOST_TURNS = 0.02, 5
"""Over the first, in radians, a straight line errs by 1% of the correction. Each pass all but squares the turn."""


def _vague_precision(cov: Array, rotations: tuple[int, ...]) -> Array:
    """Return the precision about the axes that are vague, and zero elsewhere."""
    precision = np.zeros_like(cov)
    for i in rotations:
        variances, axes = np.linalg.eigh(cov[i : i + 3, i : i + 3])
        is_vague = variances > VAGUE**2
        precision[i : i + 3, i : i + 3] = axes[:, is_vague] / variances[is_vague] @ axes[:, is_vague].T
    return precision


def _turned(prior: Gaussian, turn: Array, job: Job) -> Gaussian:
    """Turn a prior's mean. Its uncertainty stays as it was in the world's frame."""
    from scipy.spatial.transform import Rotation

    system, frames = system_of(job.model), np.eye(prior.size)
    for i in system.rotations:
        frames[i : i + 3, i : i + 3] = Rotation.from_rotvec(turn[i : i + 3]).as_matrix()
    root = prior.root.factor @ frames
    return Gaussian(displaced(prior.mean, turn, system.angles), root.T @ root)


def oriented(job: Job, first_state: Callable[[Job], tuple[Array, Array]]) -> Job:
    """Return a job with such a prior, or the same if it needs none. `first_state` smooths a job, and gives row 0."""
    if job.model.prior is None or job.start is not None or not (system := system_of(job.model)).rotations:
        return job
    if system.is_diffuse or not np.isnan(job.series.y[:1]).any():
        return job
    prior, turn = job.model.prior, np.zeros(system.n)
    precision = _vague_precision(prior.cov, system.rotations)
    for _ in range(MOST_TURNS if precision.any() else 0):
        (mean, cov), last = first_state(job), turn
        turn = np.linalg.pinv(precision) @ (pull := precision @ difference(mean, prior.mean, system.angles))
        if np.abs(turn - last).max() < SHORT_TURN or pull @ cov @ pull > HARMLESS_PULL**2:
            break
        job = job._replace(model=dataclasses.replace(job.model, prior=_turned(prior, turn, job)))
    return job
