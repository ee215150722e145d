"""The default: straight segments, each with noise of its own, under seasons that carry on."""

import dataclasses
import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from .. import models
from ..arrays import Array
from ..data.steps import usual_step
from ..inference.job import Job
from ..inference.series import Series
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..observe import Normal
from .cleaning import DEPENDENT, Cleaned, cleaned, noise_variance
from .discrete import Discrete, discrete
from .hypotheses import Posterior
from .line_search import Columns, LineSearch
from .search import change_prior
from .segments import steps

EXPECTED_CHANGES = 0.7
"""In a series, a priori. With more, over a fifth of faint random walks are given one."""
ROWS_PER_CHANGE = 200
"""At most one change is expected in so many rows: in a few, correlated noise looks like steps."""
ROWS_PER_COLUMN = 5
"""Columns are decorrelated if there are so many complete rows for each, and most rows are complete."""
LOG_RANGE = 1.5
"""A positive column's logarithm is tried if its values differ by this factor. Over less, it is nearly straight."""
LOG_ROWS = 1_000
"""A longer column is thinned to so many rows for that choice."""
SIZES = (1e-100, 1e100)
"""A column's largest value must lie between these, or be zero, to leave room for sums of squares."""


class Lines(NamedTuple):
    """What the default finds that no one `Model` can hold.

    Attributes:
        unchanged: The log-evidence for no change.
        noises: Each segment's R, shape (segments, m).
        means: The mean of each segment's prior, with the seasons as they are at its first row.
    """

    unchanged: float
    noises: Array
    means: Array

    def model(self, whole: Model, segment: int) -> Model:
        """Return one segment's model."""
        assert whole.prior is not None
        noise = self.noises[segment]
        sensor = dataclasses.replace(whole.observation, R=noise[0] if len(noise) == 1 else noise)
        return dataclasses.replace(whole, observation=sensor, prior=Gaussian(self.means[segment], whole.prior.cov))


def _standardised(y: Array, rounding: Array) -> tuple[Columns, Array]:
    """Return columns with mean 0 and variance 1, and what each was divided by."""
    seen = [column[~np.isnan(column)] for column in y]
    scales = np.sqrt([values.var() for values in seen] + rounding)
    rounding = rounding / scales**2
    noise = np.array([noise_variance(values) for values in seen]) / scales**2 + rounding
    return Columns((y - [[values.mean()] for values in seen]) / scales[:, None], noise, rounding), scales


def _unchanged(values: Array, rounding: float, times: Array) -> float:
    """Return the log-evidence for no change in one column without gaps, in its own units."""
    column, scale = _standardised(values[None], np.array([rounding]))
    search = LineSearch(column, times, np.zeros(len(times)), False)
    return search.evidence(0, len(times)) - len(values) * math.log(scale[0])


def _if_discrete(raw: Array, column: Cleaned, times: Array) -> Discrete | None:
    """Return a column as counts or as a few levels, if that gives "no change" more evidence than a line does."""
    seen = ~np.isnan(column.values)
    found = discrete(np.where(seen, raw, np.nan), column.season, times)
    if found is None or column.resolution < found.step / 2:  # Exact values step, and do not flicker.
        return None
    line = _unchanged(column.values[seen], (column.resolution / 2) ** 2, times[seen])
    return found if found.evidence(0, len(times)) > line else None


def _on_best_scales(y: Array, rounding: Array, times: Array, others: list[Discrete | None]) -> tuple[Columns, float]:
    """Return standardised columns and the log-Jacobian. A column is logged if that gives "no change" more evidence.

    Noise that grows with the level, as a price's does, would otherwise be a series of changes in variance.
    """
    y, rounding, log_jacobian = y.copy(), rounding.copy(), 0.0
    lowest, highest = np.nanmin(y, axis=1), np.nanmax(y, axis=1)
    is_line = np.array([other is None for other in others])
    for i in np.flatnonzero(is_line & (lowest > 2 * np.sqrt(rounding)) & (highest > LOG_RANGE * lowest)):
        logs, blur = np.log(y[i]), rounding[i] * np.nanmean(y[i] ** -2)
        seen = np.flatnonzero(~np.isnan(logs))
        stride = math.ceil(len(seen) / LOG_ROWS)
        rows, ticks = seen[::stride], times[seen[::stride]] / stride
        if _unchanged(logs[rows], blur, ticks) - logs[rows].sum() > _unchanged(y[i, rows], rounding[i], ticks):
            y[i], rounding[i], log_jacobian = logs, blur, log_jacobian - np.nansum(logs)
    columns, scales = _standardised(y, rounding)
    discretes = tuple(other and other._replace(step=other.step / s) for other, s in zip(others, scales, strict=True))
    return columns._replace(discrete=discretes), float(log_jacobian - (~np.isnan(y)).sum(axis=1) @ np.log(scales))


def _views(columns: Columns) -> list[tuple[Columns, float]]:
    """Return the ways of looking at some columns, each with the log-Jacobian of its change of variables.

    Both make the noises uncorrelated. One stays close to the columns, and shows a change in one of them. The other has
    their principal components, and shows a change that they share. Discrete columns stay as they are in both.
    """
    is_line = np.array([other is None for other in columns.discrete])
    lines, rest = columns.take(np.flatnonzero(is_line)), columns.take(np.flatnonzero(~is_line))
    y = lines.y
    complete = ~np.isnan(y).any(axis=0)
    if len(y) <= 1 or complete.sum() < max(ROWS_PER_COLUMN * len(y), 0.9 * (~np.isnan(y)).any(axis=0).sum()):
        return [(columns, 0.0)]
    differences = np.diff(y[:, complete]) / np.sqrt(lines.noise)[:, None]
    variances, axes = np.linalg.eigh(np.cov(differences) + np.diag(2 * lines.rounding / lines.noise))
    kept = variances > DEPENDENT * variances[-1]
    principal = (axes[:, kept] / np.sqrt(variances[kept])).T / np.sqrt(lines.noise)
    views = []
    for matrix in [axes @ principal, principal] if kept.all() else [principal]:
        view, scales = _standardised(matrix @ y, matrix**2 @ lines.rounding)
        stretches = np.linalg.svd(matrix / scales[:, None], compute_uv=False)
        y_all, noise, rounding = map(np.concatenate, zip(view[:3], rest[:3], strict=True))
        view = Columns(y_all, noise, rounding, (None,) * len(matrix) + rest.discrete)
        views.append((view, complete.sum() * float(np.log(stretches).sum())))
    return views


def _learned_prior(dt: Array) -> tuple[Array, float]:
    """Return the log-odds of a first change at each row, and their normaliser, where the hazard is unknown.

    Its prior is exponential, so the number of changes is geometric, and its mean is the odds that there are any.
    """
    expected = min(EXPECTED_CHANGES, np.count_nonzero(dt) / ROWS_PER_CHANGE)
    with np.errstate(divide="ignore"):
        return np.log(expected / (1 + expected) * dt / (dt.sum() or 1.0)), math.log1p(expected)


def _search(
    columns: Columns, times: Array, odds: Array, count: int | None, is_learned: bool
) -> tuple[Posterior, float]:
    """Return the posterior and the log-evidence for no change.

    Changes are sought in the columns that show one by themselves, so that many which do not change cannot hide it.
    Each change pays for that choice.
    """
    views = _views(columns)
    price = math.log(sum(len(view.y) for view, _ in views))
    odds, outcomes = odds - price * (count is None), []
    for view, log_jacobian in views:
        searches = [LineSearch(view.take([i]), times, odds, is_learned) for i in range(len(view.y))]
        each = [search.posterior(count) for search in searches]
        unchanged = np.array([search.evidence(0, len(times)) for search in searches])
        gains = [found.log_evidence for found in each] - unchanged
        changing = np.flatnonzero((gains > price + math.log(2)) | (np.arange(len(gains)) == gains.argmax()))
        found = each[changing[0]]
        if len(changing) > 1:
            found = LineSearch(view.take(changing), times, odds, is_learned).posterior(count)
        outcomes.append((found.log_evidence - unchanged[changing].sum(), found, unchanged.sum() + log_jacobian))
    gain, found, _ = max(outcomes, key=operator.itemgetter(0))
    none = max(outcome[2] for outcome in outcomes)
    return found._replace(log_evidence=none + gain - price * bool(count)), none


def _scatter(values: Array, times: Array, changes: Any, least: float) -> Array:
    """Return for each segment the variance of white noise that would blur its line as much as its residuals do."""
    seen = np.flatnonzero(~np.isnan(values))
    labels, segments = np.searchsorted(changes, seen, "right"), len(changes) + 1
    total = functools.partial(np.bincount, labels, minlength=segments)
    rows = np.maximum(total(), 1)
    values, times = (x - (total(x) / rows)[labels] for x in (values[seen], times[seen]))
    residuals = values - times * (total(times * values) / np.maximum(total(times**2), 1e-300))[labels]
    squares = total(residuals**2) + least
    rho = (total(residuals * np.append(0.0, residuals[:-1] * (np.diff(labels) == 0))) / squares).clip(0.0, 0.999)
    # Residuals that wander say as much as about four independent values would.
    return squares / np.maximum(rows - 2, 1) * np.minimum((1 + rho) / (1 - rho), np.maximum(rows / 4, 1))


def _models(columns: list[Cleaned], times: Array, changes: Any, unit: str | None) -> tuple[Model, tuple[Array, Array]]:
    """Return a model for the whole series, and the noise and the prior of each segment."""
    width, bounds = len(columns), np.array([0, *changes, len(times)])
    lines = models.Trend(0.0, 0.0) if width == 1 else models.ConstantVelocity(width, 0.0)
    seasons = [(i, wave.season.part(0.0), wave) for i, column in enumerate(columns) for wave in column.waves]
    H = [np.kron(np.eye(width), [1.0, 0.0]), *(np.eye(width)[:, [i]] * part.signal for i, part, _ in seasons)]
    duration = times[-1] / (len(changes) + 1) or 1.0
    noises, mean, variances = [], [], []
    for column in columns:
        values = column.values[~np.isnan(column.values)]
        centre = values.mean() if len(values) else 0.0
        spread = (values.var() + column.resolution**2 / 12 if len(values) else 0.0) or centre**2 or 1.0
        least = noise_variance(values) + column.resolution**2 / 12 or spread
        noises.append(_scatter(column.values, times, changes, least))
        mean += [centre, 0.0]
        variances += [4 * spread, 12 * spread / duration**2]
    R = np.column_stack(noises)
    pooled = np.diff(bounds) @ R / len(times)
    for i, _, wave in seasons:
        variances += [2 * pooled[i] / len(times)] * len(wave.coefficients)
    means = [np.concatenate([mean, *(wave.at(time) for _, _, wave in seasons)]) for time in times[bounds[:-1]]]
    dynamics = functools.reduce(operator.add, [part for _, part, _ in seasons], lines)
    sensor = Normal(pooled[0] if width == 1 else pooled, H=np.hstack(H) if seasons and width > 1 else None)
    return Model(dynamics, sensor, Gaussian(means[0], variances), unit=unit), (R, np.array(means))


def fit_lines(
    series: Series, unit: str | None, count: int | None, hazard: float | None = None
) -> tuple[Job, Posterior, Lines]:
    """Find the changes with no model. The job lacks the spikes."""
    for i, size in enumerate(np.fmax.reduce(np.abs(series.y), axis=0)):
        if size > 0 and not SIZES[0] < size < SIZES[1]:
            raise ValueError(
                f"the values in column {i} of y reach {size:.3g}, which cannot be squared safely. Rescale it"
            )
    dt = steps(series)
    times, is_learned = np.cumsum(dt), count is None and hazard is None
    odds, normaliser = _learned_prior(dt) if is_learned else change_prior(dt, count, hazard)
    columns = [cleaned(column, times, unit) for column in series.y.T]
    y, resolutions = np.array([column.values for column in columns]), np.array([c.resolution for c in columns])
    varies = np.fmax.reduce(y, axis=1) > np.fmin.reduce(y, axis=1)
    # Constant columns say nothing of changes. If all are, one of zeros stands for them.
    values, rounding = (y[varies], (resolutions[varies] / 2) ** 2) if varies.any() else (0 * times[None], np.ones(1))
    ticks = times / usual_step(dt)
    others = [_if_discrete(series.y[:, i], columns[i], ticks) for i in np.flatnonzero(varies)] or [None]
    standard, log_jacobian = _on_best_scales(values, rounding, ticks, others)
    found, unchanged = _search(standard, ticks, odds, count, is_learned)
    found = found._replace(log_evidence=float(found.log_evidence - normaliser + log_jacobian))
    model, own = _models(columns, times, found.changes, unit)
    job = Job(model, Series(np.where(np.isnan(y.T), np.nan, series.y), series.dt), True)
    return job, found, Lines(float(unchanged + log_jacobian), *own)
