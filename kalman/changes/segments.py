"""Cutting a job into segments."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.infer import infer
from ..inference.job import Job
from ..inference.series import Series
from ..model.model import with_components
from ..model.parameters import Wrapper, original, with_values


def steps(series: Series) -> Array:
    """Return the time that passes before each row, which is none for the first."""
    dt = np.array(np.broadcast_to(series.dt[:, 0], len(series)))
    dt[:1] = 0.0
    return dt


def with_own_rows(job: Job) -> Job:
    """Return the same job, with each of the sensors' tables that varies in time among the rows, where it can be cut."""
    sensors, rows = job.measurement, job.series.rows
    if not sensors.varying(rows):
        return job
    own = {
        "H": sensors.design(rows),
        "offset": sensors.offset(rows),
        "R": sensors.noise(rows),
        "size": sensors.size(rows),
    }
    rows = rows | {name: table for name, table in own.items() if len(table) > 1}
    if "H" in rows:
        rows.pop("X", None)
    return job._replace(series=dataclasses.replace(job.series, rows=rows))


def _stacks(part: Any, rows: int) -> dict[str, Any]:
    """Return the fields of some dynamics that hold a matrix for each row."""
    names = [field.name for field in dataclasses.fields(part)] if dataclasses.is_dataclass(part) else []
    arrays = {name: value for name in names if isinstance(value := getattr(part, name), np.ndarray)}
    return {name: array for name, array in arrays.items() if array.ndim == 3 and len(array) == rows}


def has_timed_dynamics(job: Job) -> bool:
    """Say whether the dynamics hold a matrix for each row."""
    return any(_stacks(original(part), len(job.series)) for part in job.model.dynamics.parts)


def _cut_part(part: Any, rows: int, span: slice) -> Any:
    if isinstance(part, Wrapper):
        return dataclasses.replace(part, part=_cut_part(part.part, rows, span))  # type: ignore[type-var]
    stacks = _stacks(part, rows)
    return with_values(part, {name: stack[span] for name, stack in stacks.items()}) if stacks else part


def cut(job: Job, start: int, stop: int) -> Job:
    """Return the job of smoothing some rows alone, from the prior. The job has been through `with_own_rows`."""
    model, span = job.model, slice(start, stop)
    if has_timed_dynamics(job):
        parts = [_cut_part(part, len(job.series), span) for part in model.dynamics.parts]
        model = with_components(model, [*parts, *model.sensors])
    return Job(model, job.series[span], True, job.method)


def alone(job: Job, start: int, stop: int) -> Series:
    """Return one segment's data for the job's own model.

    If that has a matrix for each row, the other rows stay as gaps that take no time, so the prior reaches the segment.
    """
    if not has_timed_dynamics(job):
        return job.series[start:stop]
    y = np.full(job.series.y.shape, np.nan)
    y[start:stop] = job.series.y[start:stop]
    dt = np.zeros((len(y), 1))
    dt[start + 1 : stop, 0] = steps(job.series)[start + 1 : stop]
    return dataclasses.replace(job.series, y=y, dt=dt)


def evidence(job: Job, start: int, stop: int) -> float:
    """Return the log-evidence for one segment: for non-Gaussian data, the joint Laplace approximation."""
    return infer(cut(job, start, stop), ()).loglik


def spans(changes: Any, rows: int) -> list[tuple[int, int]]:
    """Return the first row of each segment, and the row after its last."""
    return list(itertools.pairwise([0, *map(int, changes), rows]))
