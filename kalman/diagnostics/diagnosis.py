"""Checking a model against its own one-step errors, and saying in words what looks wrong."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..arrays import Array, floats, wrapped
from ..inference.infer import screened
from ..inference.job import Job
from ..observe import Poisson
from ..pickling import register_classes
from ..results.estimate import Estimate
from ..results.quantities import squared_distances
from ..results.text import Text
from . import residuals as statistics
from .rescaling import rescaling

FALSE_ALARMS, CHECKS = 0.01, 6
"""About the share of right models in which something is found, and how many checks divide it among themselves."""
FEWEST = 10
"""The number of residuals below which a column is not checked for pattern."""
MOST_LAGS = 60
"""Enough to show a year in weekly data."""


class Consistency(NamedTuple):
    """Squared errors in units of their own covariance: NIS or NEES.

    Attributes:
        values: The sum of squares in each row, or NaN where there is none.
        bounds: The lower and upper ends of each row's 95% interval.
        ratio: The mean square of an element, which should be near 1.
        ratio_bounds: Its 95% interval.
        freedom: The number of independent squares that the ratio is worth.
    """

    values: Array
    bounds: tuple[Array, Array]
    ratio: float
    ratio_bounds: tuple[float, float]
    freedom: float


def _consistency(values: Array, sizes: Array, freedom: float) -> Consistency:
    """Put bounds on sums of squares, each of `sizes` standard normals."""
    distinct, places = np.unique(np.where(sizes > 0, sizes, np.nan), return_inverse=True)
    low, high = (special.chdtri(distinct, tail)[places] for tail in (0.975, 0.025))
    least, most = (special.chdtri(freedom, [0.975, 0.025]) / freedom).tolist()
    ratio = float(np.nansum(values) / sizes.sum())
    return Consistency(np.where(sizes > 0, values, np.nan), (low, high), ratio, (least, most), freedom)


def _is_off(ratio: float, count: float, alpha: float) -> bool:
    return bool(min(special.chdtr(count, ratio * count), special.chdtrc(count, ratio * count)) < alpha / 2)


def _times(factor: float, above: str, below: str) -> str:
    """Say how far a factor is from 1, such as "about 9 times too small"."""
    size = max(factor, 1 / max(factor, 1e-300))
    amount = "far" if size > 1e5 else f"about {float(format(size, '.2g')):g} times"
    return f"{amount} {above if factor > 1 else below}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """How well a model describes the data.

    Attributes:
        findings: What looks wrong, in words. It is empty if nothing does.
        residuals: The standardised one-step errors, in y's own shape: standard normals if the model is right.
        innovations: The NIS, with its bounds.
        errors: The NEES, with its bounds, if the truth was given.
        autocorrelation: That of the residuals at lags 1, 2 and so on.
        factors: For a Gaussian model, what "Q" and "R" seem to need multiplying by.
    """

    findings: list[str]
    residuals: Array
    innovations: Consistency
    errors: Consistency | None
    autocorrelation: Array
    factors: dict[str, float]
    _data: Any

    @property
    def ok(self) -> bool:
        """Whether nothing looks wrong."""
        return not self.findings

    @property
    def nis(self) -> Array:
        """The normalised innovation squared of each row."""
        return self.innovations.values

    @property
    def nees(self) -> Array | None:
        """The normalised estimation error squared of each row, if the truth was given."""
        return None if self.errors is None else self.errors.values

    def summary(self) -> str:
        """Return the findings, and the figures behind them."""
        lines = [f"- {finding}" for finding in self.findings] or ["The model is consistent with the data."]
        if self.innovations.freedom < FEWEST:
            lines.append(f"There are too few residuals ({self.innovations.freedom:g}) to check much.")
        for name, check in (("NIS", self.innovations), ("NEES", self.errors)):
            if check is not None:
                low, high = check.ratio_bounds
                lines.append(f"Mean {name} per element: {check.ratio:.3g} (95% bounds {low:.3g} to {high:.3g})")
        return Text("\n".join(lines))

    def __repr__(self) -> str:
        return str(self.summary())

    def plot(self) -> Any:
        """Draw the residuals, their distribution and autocorrelation, and the NIS and NEES. Return the axes."""
        from .plots import plot_diagnosis

        return plot_diagnosis(self)


def _patterns(column: Array, correlation: Array, pairs: Array, alpha: float) -> Iterator[str]:
    """Yield what sets one column's residuals apart from white noise, whatever their size."""
    rows = np.flatnonzero(np.isfinite(column))
    z, count = column[rows], len(rows)
    if count < FEWEST or not z.any():
        return
    if abs(z.mean()) * math.sqrt(count - 1) > -special.stdtrit(count - 1, alpha / 2) * z.std():
        side = "low" if z.mean() > 0 else "high"
        yield f"the predictions run {side}, by {abs(z.mean()):.2g} standard deviations. A trend may be missing"
    scores = np.nan_to_num(correlation**2 * pairs)
    if scores.any() and min(special.chdtrc((pairs > 0).sum(), scores.sum()), special.chdtrc(1, scores[0])) < alpha / 3:
        lag = int(np.argmax(scores >= scores.max() / 2)) + 1  # A season shows at its multiples too.
        cause = "The estimate lags behind the data" if correlation[0] > 0 else "The estimate chases the noise"
        cause = cause if lag == 1 else "A season, a cycle or an ARMA part may be missing"
        yield f"the errors are autocorrelated ({correlation[lag - 1]:+.2f} at lag {lag}). {cause}"
    spread = max(1.0, float(np.median(np.abs(z))) / 0.6745)
    wild = np.abs(z) > -special.stdtrit(count / 2 if spread > 1.2 else 1e9, alpha / 2 / count) * spread
    if wild.any():
        worst = int(np.abs(z).argmax())
        yield (
            f"there are outliers or jumps: {wild.sum()} in all, the worst in row {rows[worst]} at {z[worst]:+.1f} "
            "standard deviations. Try gate=, a heavier-tailed observation, or changepoints"
        )
    third = (~wild).sum() // 3
    early, late = np.sum(z[~wild][:third] ** 2), np.sum(z[~wild][-third:] ** 2)
    if early and late and special.fdtrc(third, third, max(early / late, late / early)) < alpha / 2:
        yield f"the errors' variance is {_times(late / early, 'larger', 'smaller')} in the last third than in the first"


def _residuals(estimate: Any, job: Job) -> tuple[Array, Array]:
    """Return the one-step errors, each standardised alone, and their correlation matrix in each row."""
    readout, y = estimate.readout.for_transformed_y(), job.series.y
    if readout.measurement.is_gaussian:
        predicted = estimate.output("predicted_signal", True)
        errors = wrapped(y - predicted.mean, readout.angles)
        return statistics.standardised(errors, readout.covariance(*predicted, True))
    # At low counts a mode lies above the mean, which would look like a bias in the model.
    job = job._replace(method=job.method or "moments")
    filtered = Estimate(job, estimate._data)
    predicted, marginal = filtered.output("predicted_signal", True), filtered.marginal("predicted_signal")
    residuals = statistics.quantile_residuals(y, readout, marginal)
    with np.errstate(all="ignore"):
        _, correlation = statistics.standardised(residuals, readout.covariance(*predicted, True, marginal))
    diagonal = np.arange(y.shape[1])
    correlation[:, diagonal, diagonal] = np.isfinite(residuals)  # Even where y has no finite variance.
    return residuals, correlation


def _innovations(estimate: Any, job: Job) -> tuple[Array, Consistency]:
    """Return the standardised one-step errors, and their NIS."""
    if np.isfinite(job.series.y).any():
        residuals, correlation = _residuals(estimate, job)
        sizes = np.linalg.matrix_rank(correlation, statistics.REDUNDANT, hermitian=True)
        if sizes.any():
            return residuals, _consistency(squared_distances(residuals, correlation), sizes, int(sizes.sum()))
    raise ValueError("there is nothing to diagnose, because no observation could be predicted from earlier ones")


def _state_errors(estimate: Any, truth: Any) -> Consistency:
    truth = floats(truth, "truth")
    truth = truth[:, None] if truth.ndim == 1 and estimate.mean.shape[1] == 1 else truth
    if truth.shape != estimate.mean.shape:
        raise ValueError(f"truth must be the states, shape {estimate.mean.shape}, but has shape {truth.shape}")
    errors = wrapped(truth - estimate.mean, estimate.readout.measurement.structure.angles)
    white = statistics.whiten(errors, estimate.cov)
    if np.isnan(white).all():
        raise ValueError("truth must have a value for some state that is determined and not known exactly")
    return _consistency(np.nansum(white**2, axis=1), np.isfinite(white).sum(axis=1), statistics.effective_count(white))


def diagnose(estimate: Any, truth: Any = None) -> Diagnosis:
    """Check an estimate's model against the data, and against the true states, shape (T, n), if they are known."""
    job, readout, rejected = estimate._job, estimate.readout, estimate._outcome.rejected
    measurement, ungated = readout.measurement, screened(job, rejected, None)._replace(smooth=False, start=None)
    residuals, innovations = _innovations(estimate, ungated)
    m, alpha = measurement.m, FALSE_ALARMS / CHECKS

    findings, factors = [], {}
    if measurement.is_gaussian:
        found = rescaling(ungated, readout.R, int(innovations.freedom))
        factors = {"Q": found.Q, "R": found.R} if found.gain > -math.log(alpha) else {"Q": 1.0, "R": 1.0}
        findings = [f"{k} seems {_times(v, 'too small', 'too large')}" for k, v in factors.items() if v != 1]
    names = estimate._data.columns or range(m)
    prefixes = [f"in column {name!r}, " if m > 1 else "" for name in names]
    correlation, pairs = statistics.autocorrelation(residuals, min(max(1, len(residuals) // 5), MOST_LAGS))
    is_poisson = measurement.each([isinstance(sensor, Poisson) for sensor in measurement.sensors])
    for i, prefix in enumerate(prefixes):
        seen = residuals[np.isfinite(residuals[:, i]), i]
        if len(seen) and (m > 1 or not findings) and _is_off(ratio := np.mean(seen**2), len(seen), alpha / m):
            hint = ". Try NegativeBinomial, or a larger Q" if ratio > 1 and is_poisson[i] else ""
            findings.append(
                f"{prefix}the errors' variance is {_times(ratio, 'larger', 'smaller')} than predicted{hint}"
            )
        findings += [
            prefix + pattern for pattern in _patterns(residuals[:, i], correlation[:, i], pairs[:, i], alpha / m)
        ]
    if rejected is not None:
        left_out, rows = int(rejected.any(axis=1).sum()), int(np.isfinite(job.series.y).any(axis=1).sum())
        if left_out and special.pdtrc(left_out - 1, rows * len(job.model.sensors) * (1 - job.gate)) < alpha:
            findings.append(f"the gate rejected {left_out} of {rows} rows, which is more than chance explains")
    errors = None if truth is None else _state_errors(estimate, truth)
    if errors is not None and _is_off(errors.ratio, errors.freedom, alpha):
        findings.append(
            f"against the truth, the state's covariance is {_times(errors.ratio, 'too small', 'too large')}"
        )
    findings = [f"{finding[0].upper()}{finding[1:]}." for finding in findings]
    shaped = estimate.shaped
    return Diagnosis(findings, shaped(residuals), innovations, errors, shaped(correlation), factors, estimate._data)


register_classes()
