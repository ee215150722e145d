"""Cutting a job into segments."""

import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from ..inference import passes
from ..inference.passes import Job


def with_own_rows(job: Job) -> Job:
    """Return the same job, with each of the sensors' tables that varies in time among the rows, where it can be cut."""
    tables, rows = passes.tables(job), job.series.rows
    if not tables.varying(rows):
        return job
    own = {"H": tables.design(rows), "offset": tables.offset(rows), "R": tables.noise(rows), "size": tables.size(rows)}
    rows = rows | {name: table for name, table in own.items() if len(table) > 1}
    if "H" in rows:
        rows.pop("X", None)
    return job._replace(series=dataclasses.replace(job.series, rows=rows))


def _stacks(part: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(part).items() if isinstance(value, np.ndarray) and value.ndim == 3}


def has_timed_dynamics(job: Job) -> bool:
    """Say whether the dynamics hold a matrix for each row."""
    return any(map(_stacks, job.model.dynamics.parts))


def cut(job: Job, start: int, stop: int) -> Job:
    """Return the job of smoothing some rows alone, from the prior. The job has been through `with_own_rows`."""
    model, span = job.model, slice(start, stop)
    if has_timed_dynamics(job):
        parts = [
            dataclasses.replace(part, **{name: stack[span] for name, stack in stacks.items()})
            if (stacks := _stacks(part))
            else part
            for part in model.dynamics.parts
        ]
        model = dataclasses.replace(model, dynamics=functools.reduce(operator.add, parts))
    return Job(model, job.series[span], True, job.method)


def evidence(job: Job, start: int, stop: int) -> float:
    """Return the log-evidence for one segment: for non-Gaussian data, the joint Laplace approximation."""
    return passes.infer(cut(job, start, stop), ()).loglik


def spans(changes: Any, rows: int) -> list[tuple[int, int]]:
    """Return the first row of each segment, and the row after its last."""
    edges = [0, *map(int, changes), rows]
    return list(zip(edges, edges[1:], strict=False))
