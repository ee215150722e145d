"""The default model: for each column, a level and a slope that both drift, seen through noise."""

import dataclasses
from typing import Any

import numpy as np

from .. import models
from ..arrays import Array
from ..data.inputs import checked_model
from ..inference.series import Series
from ..model.model import Model
from ..observe import Normal
from .estimation import estimate
from .likelihood import Mapper
from .parameterised import from_model

ROUNDING = 1e-13
"""Departures from a straight line that are below this share of the values are not noise."""


def trends(columns: int, Qc: Any, R: Any) -> Model:
    """Return the default model with those noises, of which None is unknown."""
    names = [name + (str(i) if columns > 1 else "") for i in range(columns) for name in ("level", "slope")]
    dynamics = models.Continuous(np.kron(np.eye(columns), np.eye(2, k=1)), Qc, names=tuple(names))
    return Model(dynamics, Normal(R, H=np.eye(2 * columns)[::2]))


def _scatter(series: Series) -> float:
    """Return how far a column strays from a straight line, or NaN if it has too few values to tell."""
    seen = np.isfinite(series.y[:, 0])
    if seen.sum() < 3:
        return np.nan
    times, y = np.cumsum(np.broadcast_to(series.dt[:, 0], len(seen)))[seen], series.y[seen, 0]
    times, y = times - times.mean(), y - y.mean()
    return float(np.abs(y - times * (times @ y) / (times @ times or 1.0)).max())


def _column(series: Series, i: int) -> Series:
    """Cut one column out of a series, with its share of the row keywords."""
    rows = {}
    for name, table in series.rows.items():
        is_wide = name in ("R", "offset") and np.ndim(table) > 1 and table.shape[1] > 1
        rows[name] = table if not is_wide else table[:, i] if table.ndim == 2 else table[:, i, i]
    return dataclasses.replace(series, y=series.y[:, [i]], rows=rows)


def _noises(data: list[Series], method: Any, gate: Any, mapper: Mapper | None) -> tuple[Array, float]:
    """Return the densities of the level and the slope, and the variance of the noise, for one column."""
    size = max(float(np.abs(series.y[np.isfinite(series.y)]).max(initial=0.0)) for series in data)
    scatter = np.fmax.reduce([_scatter(series) for series in data])
    if np.isnan(scatter):  # Nothing says how good so few values are, so their error is put at their own size.
        return np.zeros(2), size**2 or 1.0
    if scatter <= ROUNDING * size:
        return np.zeros(2), (ROUNDING * (size or 1.0)) ** 2
    parameterised = from_model(checked_model(trends(1, None, None), data[0].rows), data[0])
    found = estimate(parameterised, data, method, gate, mapper)
    values = parameterised.values(found.likelihood.space.numbers(found.peak.z))
    return values["continuous.Qc"], values.get("observation.R", 1.0)


def default_model(data: list[Series], method: Any, gate: Any, mapper: Mapper | None = None) -> Model:
    """Fit the default model to each column alone, and put them side by side."""
    columns = data[0].y.shape[1]
    if not columns:
        raise ValueError(f"y must have at least one column, but has shape {data[0].y.shape}")
    Qc, R = zip(*(_noises([_column(s, i) for s in data], method, gate, mapper) for i in range(columns)), strict=True)
    noise = None if "R" in data[0].rows else R if columns > 1 else R[0]
    return checked_model(trends(columns, np.concatenate(Qc), noise), data[0].rows)
