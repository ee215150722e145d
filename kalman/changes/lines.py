"""The default: straight segments, under a noise level that allows for drift and for correlated noise."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import models
from ..arrays import Array
from ..inference.job import Job
from ..inference.series import Series
from ..model.model import Model
from ..observe import Normal
from .hypotheses import Posterior
from .priors import with_prior
from .search import search
from .segments import steps

SPIKE = 4.0
"""One or two values that are this many standard deviations from those around them are left out."""
UNIT_ROOT = 21.8
"""Dickey and Fuller's 5% point for T (1 - ρ) about a line. Below it, a series cannot be told from a random walk."""


def _jitter(values: Array) -> float:
    """Return the variance of the noise from one value to the next, ignoring the few differences that are steps."""
    differences = np.diff(values)
    if len(differences) < 2:
        return float(np.var(values)) if len(values) else 0.0
    sizes = np.abs(differences - np.median(differences))
    # Coarsely rounded values are mostly equal to their neighbours, so a median of the sizes would say nothing.
    usual = max(np.quantile(sizes, 0.75) / 1.15, np.quantile(sizes, 0.9) / 1.645 / 3)
    return float(np.mean(sizes[sizes <= 4 * usual] ** 2) / 2)


def _without_spikes(column: Array) -> Array:
    column, seen = column.copy(), np.flatnonzero(~np.isnan(column))
    values = column[seen]
    if len(values) >= 10:
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, 2, "reflect"), 5)
        excess = np.abs(values - np.partition(windows, 2)[:, 2])
        # On a slope, the ends of the series and the corners of a step differ from their medians too.
        drift = 2.5 * abs(np.median(np.diff(values)))
        column[seen[excess > SPIKE * np.sqrt(_jitter(values)) + drift]] = np.nan
    return column


def _residuals(values: Array, times: Array, labels: Any) -> Array:
    """Return what is left after fitting a line to the values with each label."""
    sizes = np.maximum(np.bincount(labels), 1)
    values, times = (x - (np.bincount(labels, x) / sizes)[labels] for x in (values, times))
    squares = np.bincount(labels, times**2)
    return values - times * (np.bincount(labels, times * values) / np.where(squares > 0, squares, 1.0))[labels]


class _Scatter(NamedTuple):
    """Residuals about some lines, as an autoregression of order one."""

    variance: float
    rho: float
    rows: int
    lines: int

    @classmethod
    def about(cls, values: Array, times: Array, labels: Any) -> "_Scatter":
        residuals = _residuals(values, times, labels)
        squares = float(residuals @ residuals + 1e-24 * (values @ values))
        rho = float(residuals[1:] @ residuals[:-1]) / squares
        return cls(squares / len(values), rho, len(values), labels[-1] + 1)

    @property
    def loglik(self) -> float:
        return -0.5 * self.rows * math.log(self.variance * (1 - max(self.rho, 0.0) ** 2))

    @property
    def noise(self) -> float:
        """The variance of white noise that would blur a mean as much, taken two standard errors high."""
        freedom = max(self.rows - 3 * self.lines + 1, 1)
        # Each fitted line takes some of the correlation with it.
        rho = min(max(self.rho + (2 + 4 * self.rho) * self.lines / self.rows, 0.0), 0.999)
        return self.variance * self.rows / freedom * (1 + rho) / (1 - rho) * (1 + 2 * math.sqrt(2 / freedom))


def _noise(column: Array, times: Array, changes: Any) -> float:
    """Return the noise variance that goes with those changes. With None, return a first value that errs low."""
    seen = np.flatnonzero(~np.isnan(column))
    values, times = column[seen], times[seen]
    if len(values) < 4 or not np.ptp(values):
        return float(4 * np.ptp(values) ** 2 or values[0] ** 2 or 1.0) if len(values) else 1.0
    least = max(1e-20 * np.var(values), 1e-26 * np.max(values**2))
    if changes is None:
        return max(_jitter(values), least)
    values = values - values.mean()
    one_line = _Scatter.about(values, times, np.zeros(len(seen), np.int64))
    pieces = _Scatter.about(values, times, np.searchsorted(changes, seen, "right"))
    if one_line.rho > 0.5 and one_line.rows * (1 - one_line.rho) < UNIT_ROOT:
        # A series that wanders has no such variance. There, mark what is large beside the series as a whole.
        return float(max(min(pieces.noise, np.var(values)), least))
    # Correlated noise can be cut into pieces that look white, so the changes must pay for their place and their line.
    price = (pieces.lines - 1) * (math.log(one_line.rows / pieces.lines) + 3)
    return float(max((pieces if pieces.loglik - one_line.loglik > price else one_line).noise, least))


def _lines(noise: Array, unit: str | None) -> Model:
    """Return the model in which each column follows a straight line."""
    if len(noise) == 1:
        return Model(models.Trend(0.0, 0.0), Normal(noise[0]), unit=unit)
    return Model(models.ConstantVelocity(len(noise), 0.0), Normal(noise), unit=unit)


def fit_lines(
    series: Series, unit: str | None, count: int | None, hazard: float | None = None, capacity: int | None = None
) -> tuple[Job, Posterior]:
    """Find changes and the noise of each column in turn, starting from little noise, until they agree.

    A noise level that was fitted as if there were no change would hide the changes, and the more so the more there are.
    So it comes from all the changes that there seem to be, whatever `count` asks for. The job lacks the spikes.
    """
    y = np.column_stack([_without_spikes(column) for column in series.y.T])
    series, times = Series(y, series.dt), np.cumsum(steps(series))
    noise, pieces = np.array([_noise(column, times, None) for column in y.T]), 2
    for attempt in range(12):
        job = with_prior(Job(_lines(noise, unit), series, True), pieces)
        found = search(job, None, hazard, capacity)
        wanted = np.array([_noise(column, times, found.changes) for column in y.T])
        if attempt > 2:  # From here on it may only rise, so that it cannot go round in circles.
            wanted = np.maximum(wanted, noise)
        if (wanted < 1.1 * noise).all() and (wanted > 0.7 * noise).all():
            break
        noise, pieces = wanted, len(found.changes) + 2
    return job, found if count is None else search(job, count, None, capacity)
