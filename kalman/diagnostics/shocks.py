"""The ways in which a model's state can break that mean something, and a job that allows for such shocks."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import models
from ..arrays import Array
from ..inference.job import Job
from ..model.dynamics import checked_transition
from ..model.gaussian import Gaussian

WIDE = 100.0
"""A break is allowed for by noise this many times its size, which leaves a residual of 0.01 at most."""


class Shock(NamedTuple):
    """An outlier in a column of y, or a break along one of the `directions`, with a rough size on the model's scale."""

    is_break: bool
    row: int
    column: int
    size: float


def _own_directions(part: Any, n: int) -> Iterator[tuple[int | None, Array]]:
    """Yield a part's directions, each with the state that it is named after, or None for an ARIMA's level."""
    unit = np.eye(n)
    if isinstance(part, models.Each):
        size = n // part.columns
        for i, copy in enumerate(part.copies):
            for state, direction in _own_directions(copy, size):
                yield state if state is None else state + i * size, direction @ unit[i * size : (i + 1) * size]
    elif isinstance(part, models.ARMA | models.ARIMA):
        if isinstance(part, models.ARIMA) and not part.stationary.all():
            yield None, 1.0 * ~part.stationary  # A step moves the present value and all its forecasts alike.
        Q = checked_transition(part, 1.0)[1]
        if Q[0, 0]:
            yield 0, Q[0] / Q[0, 0]
    elif isinstance(part, models.Seasonal | models.Cycle):
        if getattr(part, "harmonics", None) is None:
            yield 0, unit[0]
    elif isinstance(part, models.Factors):
        yield from enumerate(unit[: part.count])
    else:
        F, Q = (matrix.reshape(-1, n, n)[-1] for matrix in checked_transition(part, 1.0))
        is_copy = (np.count_nonzero(F, axis=1) == 1) & (F.sum(axis=1) == 1) & (F.diagonal() == 0)
        yield from ((i, unit[i]) for i in range(n) if Q[i, i] or not is_copy[i])


def directions(job: Job) -> tuple[list[str], Array]:
    """Return the names of the breaks that are looked for, and how each moves the state, shape (k, n).

    Lags and auxiliary states have none of their own.
    """
    structure = job.measurement.structure
    states, names, found = structure.names, [], []
    has_plain_noise = not (structure.nonlinear or "Q" in job.series.rows)
    for part in structure.parts:
        for state, own in _own_directions(part.dynamics, part.n):
            if has_plain_noise or np.count_nonzero(own) == 1:
                name = states[part.span][int(own.argmax()) if state is None else state]
                names.append(name.replace("arima", "level") if state is None else name)
                found.append(own @ np.eye(structure.n)[part.span])
    return names, np.reshape(found, (-1, structure.n))


def _noise_of_each_row(job: Job) -> Array:
    structure, T = job.measurement.structure, len(job.series)
    steps, table = np.broadcast_to(job.series.dt[:, 0], T), np.zeros((T, structure.n, structure.n))
    for dt in np.unique(steps[1:]):
        table[steps == dt] = np.broadcast_to(structure.transition(dt)[1], table.shape)[steps == dt]
    return table


def allowing_for(job: Job, shocks: Iterable[Shock], moves: Array) -> Job:
    """Return a job that lacks the outliers, and has wide noise at the breaks, which run along the rows of `moves`."""
    model, y, rows = job.model, job.series.y.copy(), dict(job.series.rows)
    jumps = np.zeros((len(y), moves.shape[1]))
    for shock in shocks:
        if not shock.is_break:
            y[shock.row, shock.column] = np.nan
            continue
        root = WIDE * abs(shock.size) * moves[shock.column]
        if shock.row == 0 and model.prior is not None:
            model = dataclasses.replace(model, prior=Gaussian(model.prior.mean, model.prior.cov + np.outer(root, root)))
        elif np.count_nonzero(root) == 1:
            jumps[shock.row] += root
        else:
            if "Q" not in rows:
                rows["Q"] = _noise_of_each_row(job)
            rows["Q"][shock.row] += np.outer(root, root)
    series = dataclasses.replace(job.series, y=y, rows=rows, jumps=jumps if jumps.any() else None)
    return job._replace(model=model, series=series)
