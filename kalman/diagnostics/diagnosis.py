"""Checking a model against its data, by its one-step errors and its auxiliary residuals."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..angles import difference
from ..arrays import Array, floats
from ..inference.gates import gates_of
from ..inference.job import Job, with_verdict
from ..pickling import register_classes
from ..results.estimate import Estimate
from ..results.quantities import squared_distances, standardised
from ..results.text import Text
from . import residuals as statistics
from .advice import Advice
from .auxiliary import with_some_noise
from .events import Event, event, listed
from .findings import FEWEST, is_off, patterns, times
from .rescaling import rescaling
from .search import MOST_EVENTS, Search

FALSE_ALARMS, CHECKS = 0.01, 6
"""About the share of right models in which something is found, and how many checks divide it among themselves."""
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
        outliers: The observations that lie further from the rest than chance explains, as `Event`s in time order.
        breaks: The same for sudden moves of the state.
        observation_residuals: The standardised auxiliary residual of each observation, in y's own shape.
        state_residuals: That of a shock to each state as it enters each row, shape (T, n). Both have NaN where a shock
            cannot be estimated, and are None if none could be, or if the diagnosis was pickled by 0.1.0.
    """

    findings: list[str]
    residuals: Array
    innovations: Consistency
    errors: Consistency | None
    autocorrelation: Array
    factors: dict[str, float]
    _data: Any
    outliers: list[Event] = dataclasses.field(default_factory=list)
    breaks: list[Event] = dataclasses.field(default_factory=list)
    observation_residuals: Array | None = None
    state_residuals: Array | None = None
    _break_residuals: dict[str, Array] | None = None
    _remark: str = ""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"outliers": [], "breaks": []} | state)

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
        if self._remark:
            lines.append(self._remark)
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
        """Draw the residuals, their distribution and autocorrelation, the auxiliary residuals, the NIS and the NEES.

        Return the axes.
        """
        from .plots import plot_diagnosis

        return plot_diagnosis(self)


def _residuals(estimate: Any, job: Job) -> tuple[Array, Array]:
    """Return the one-step errors, each standardised alone, and their correlation matrix in each row."""
    readout, y = estimate.readout.for_transformed_y(), job.series.y
    if readout.measurement.is_gaussian:
        predicted = estimate.output("predicted_signal", True)
        errors = difference(y, predicted.mean, readout.angles)
        return standardised(errors, readout.covariance(*predicted, True))
    # At low counts a mode lies above the mean, which would look like a bias in the model.
    job = job._replace(method=job.method or "moments")
    filtered = Estimate(job, estimate._data)
    predicted, marginal = filtered.output("predicted_signal", True), filtered.marginal("predicted_signal")
    residuals = statistics.quantile_residuals(y, readout, marginal)
    with np.errstate(all="ignore"):
        _, correlation = standardised(residuals, readout.covariance(*predicted, True, marginal))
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
    errors = difference(truth, estimate.mean, estimate.readout.measurement.structure.angles)
    white = statistics.whiten(errors, estimate.cov)
    if np.isnan(white).all():
        raise ValueError("truth must have a value for some state that is determined and not known exactly")
    return _consistency(np.nansum(white**2, axis=1), np.isfinite(white).sum(axis=1), statistics.effective_count(white))


def _events(estimate: Any, job: Job, alpha: float) -> tuple[Job, dict[str, Any]]:
    """Return the job with its outliers and breaks allowed for, and the fields of a diagnosis that tell of them."""
    data, noisy = estimate._data, job
    if job.measurement.gaussian.any():
        noisy = with_some_noise(job, estimate.output("predicted_signal", False).variance)
    try:
        with np.errstate(all="ignore"):
            search = Search(noisy, estimate._outcome.rejected, alpha)
            steps = search.run()
            events = [event(step, search, data) for step in steps or search.largest()]
    except ValueError as error:  # A model that can be filtered may still have no mode to smooth about.
        return job, {"_remark": f"Outliers and breaks could not be looked for: {error}"}
    remark = ""
    if events and not steps:
        remark = f"The largest auxiliary residuals, which do not stand out enough to be findings: {listed(events)}."
    elif len(steps) == MOST_EVENTS:
        remark = f"The search for outliers and breaks stopped at {MOST_EVENTS}, so there may be more."
    found = list(zip(steps, events, strict=False))
    return search.allowing_for(steps, job) if steps else job, {
        "outliers": [each for step, each in found if not step.shock.is_break],
        "breaks": [each for step, each in found if step.shock.is_break],
        "observation_residuals": data.shaped(search.plain.observations),
        "state_residuals": search.plain.states,
        "_break_residuals": dict(zip(search.names, search.plain.breaks.T, strict=True)),
        "_remark": remark,
    }


def _autocorrelation(residuals: Array) -> tuple[Array, Array]:
    return statistics.autocorrelation(residuals, min(max(1, len(residuals) // 5), MOST_LAGS))


def _column_findings(estimate: Any, residuals: Array, is_rescaled: bool, alpha: float) -> list[str]:
    """Say what is wrong with each column's errors. `is_rescaled` tells that their size has been remarked on."""
    (correlation, pairs), m, findings = _autocorrelation(residuals), residuals.shape[1], []
    for i, name in enumerate(estimate._data.columns or range(m)):
        advice, seen, found = Advice(estimate._job, i), residuals[np.isfinite(residuals[:, i]), i], []
        if len(seen) and (m > 1 or not is_rescaled) and is_off(ratio := np.mean(seen**2), len(seen), alpha / m):
            hint = f". {hint}" if ratio > 1 and (hint := advice.excess_variance()) else ""
            found.append(f"the errors' variance is {times(ratio, 'larger', 'smaller')} than predicted{hint}")
        found += patterns(residuals[:, i], correlation[:, i], pairs[:, i], alpha / m, advice)
        findings += [f"in column {name!r}, {finding}" if m > 1 else finding for finding in found]
    return findings


def _event_findings(estimate: Any, outliers: list[Event], breaks: list[Event]) -> list[str]:
    findings, job = [], estimate._job
    if outliers:
        names = [str(name) for name in estimate._data.columns or range(job.measurement.m)]
        column = names.index(max(outliers, key=lambda each: abs(each.statistic)).name) if len(names) > 1 else 0
        findings.append(f"there is {listed(outliers)}. {Advice(job, column).outliers()}")
    if breaks:
        advice = Advice(job, 0).breaks() if breaks[-1].row else "Correct the prior, or widen it"
        findings.append(f"there is {listed(breaks)}. {advice}")
    return findings


def diagnose(estimate: Any, truth: Any = None) -> Diagnosis:
    """Check an estimate's model against the data, and against the true states, shape (T, n), if they are known."""
    job, readout, rejected = estimate._job, estimate.readout, estimate._outcome.rejected
    ungated, alpha = with_verdict(job, rejected, None)._replace(smooth=False, start=None), FALSE_ALARMS / CHECKS
    residuals, innovations = _innovations(estimate, ungated)
    cleaned, events = _events(estimate, ungated, alpha)
    # One wild value would fail most of the other checks, so they are made with the events allowed for.
    rest, freedom = residuals, innovations.freedom
    if cleaned is not ungated:
        rest = _residuals(Estimate(cleaned, estimate._data), cleaned)[0]
        freedom -= len(events["outliers"]) + len(events["breaks"])  # Each uses up one innovation.

    findings, factors = [], {}
    if readout.measurement.is_gaussian:
        found = rescaling(cleaned, readout.R, max(int(freedom), 1), -math.log(alpha))
        factors = {"Q": found.Q, "R": found.R}
        findings = [f"{k} seems {times(v, 'too small', 'too large')}" for k, v in factors.items() if v != 1]
    findings += _column_findings(estimate, rest, bool(findings), alpha)
    findings += _event_findings(estimate, events.get("outliers", []), events.get("breaks", []))
    if rejected is not None:
        left_out, rows = int(rejected.any(axis=1).sum()), int(np.isfinite(job.series.y).any(axis=1).sum())
        chance = sum(1 - gate.probability for gate in gates_of(job.gate, job.model.sensors, job.model.sensors) if gate)
        if left_out and special.pdtrc(left_out - 1, rows * chance) < alpha:
            findings.append(f"the gate rejected {left_out} of {rows} rows, which is more than chance explains")
    errors = None if truth is None else _state_errors(estimate, truth)
    if errors is not None and is_off(errors.ratio, errors.freedom, alpha):
        findings.append(f"against the truth, the state's covariance is {times(errors.ratio, 'too small', 'too large')}")
    findings = [f"{finding[0].upper()}{finding[1:]}." for finding in findings]
    residuals, correlation = estimate.shaped(residuals), estimate.shaped(_autocorrelation(residuals)[0])
    return Diagnosis(findings, residuals, innovations, errors, correlation, factors, estimate._data, **events)


register_classes()
