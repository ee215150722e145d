"""Observations that are Gaussian once y has been transformed, such as `LogNormal`.

A verb transforms y on its way in, and all of inference then sees ordinary Gaussian data. So every log-likelihood in
here is that of the transformed y, and whatever hands one to the user adds `log_jacobian`. `Readout` is the way back.
"""

import dataclasses
from typing import Any

import numpy as np

from ..arrays import Array
from ..model.model import Model
from ..observe import family_of
from .job import Job
from .measurement import Measurement
from .origins import origins_of, with_origin


def transforms_y(model: Model) -> bool:
    """Say whether some sensor of a model does."""
    return any(family_of(sensor).transform for sensor in model.sensors)


def require_same_transforms(models: tuple[Model, ...]) -> None:
    """Refuse models that are to be weighed on the same data, but would see them on different scales."""
    each = [[family_of(sensor).transform for sensor in model.sensors] for model in models]
    if any(map(any, each)) and any(transforms != each[0] for transforms in each):
        kinds = [[type(sensor).__name__ for sensor in model.sensors] for model in models]
        raise ValueError(f"the models must all see y on one scale, but their observations are {kinds}")
    if len(origins := {origins_of(model.sensors)[:1] for model in models}) > 1:
        raise ValueError(f"the models must all have one origin, or all leave it to the first fix, but have {origins}")


def transformed(job: Job) -> Job:
    """Return a job whose y is on the scale that inference works on. One that already is comes back as it is."""
    series = job.series
    if not transforms_y(job.model):
        return job
    job = with_origin(job)
    # If y does not fit the sensors, an engine will say so.
    if series.original is not None or (measurement := job.measurement).m != series.y.shape[1]:
        return job
    return job._replace(series=dataclasses.replace(series, y=measurement.forward(series.y), original=series.y))


def row_log_jacobians(measurement: Measurement, y: Array, is_used: Any) -> Array:
    """Return what the transforms add to the log-likelihood of each row of the original y, over the elements used."""
    total = np.zeros(len(y))
    with np.errstate(all="ignore"):
        for sensor, span in measurement.transforms:
            total += np.where(is_used[:, span], sensor.log_jacobian(y[:, span]), 0.0).sum(axis=1)
    return total


def log_jacobian(job: Job, rejected: Any = None) -> float:
    """Return what they add to the log-likelihood of a job, if a gate left out the `rejected` elements."""
    if job.series.original is None:
        return 0.0
    is_used = ~np.isnan(job.series.y) if rejected is None else ~(np.isnan(job.series.y) | rejected)
    return float(row_log_jacobians(job.measurement, job.series.original, is_used).sum())
