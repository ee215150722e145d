"""Fitting one candidate for a column or a track, so that its AIC can be compared with any other's."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..data.dataset import elapsed
from ..data.steps import usual_step_of
from ..fitting.counts import estimate_checked
from ..fitting.criteria import Criteria, has_counts
from ..fitting.parameterised import from_model
from ..inference import passes
from ..inference.job import Job
from ..inference.series import Series
from ..inference.transforms import transformed, transforms_y
from ..model.calls import checked_model, lacks_noise
from ..model.model import Model
from ..models import Regression, Trend
from ..observe import Normal, StudentT
from .choice import signal_of

ROUNDING = 1e-13
"""Departures from a straight line that are below this share of the values are not noise."""
LEAST_NOISE = 0.05
"""The noise has at least this share of the variance that a step adds to the signal. The likelihood often peaks at no
noise at all, but it can hardly tell that from so little."""
WILD_ERROR = 8.0
"""A one-step error is wild if it is so many robust standard deviations, which a short series gives only roughly."""
BLATANT_ERROR, NEIGHBOURS = 25.0, 5
"""A wild error may be growth or a change of pace. It counts if so many values come back after it, or it is so large."""
FEW_ROWS = 40
"""Among fewer, one outlier spoils the errors of all the rest, so a blatant one is also sought in the values."""
WILDEST_DRIFT = 2.0
"""A log-rate that gains more variance than this in a step has forecasts whose mean grows e-fold in each."""
WILD_SHARE = 0.2
"""Wild errors matter once they make up this share of the sum of squares."""
STUDENT_SCALE = 0.8
"""The scale of Student's t with 4 degrees of freedom that fits a standard normal best is about this."""
OUTLIER_GATE = 1 - 1e-5
"""It passes all of a few thousand Gaussian values."""
MEDIAN_SIZE = 0.6745
"""That of a standard normal."""


def observed(data: list[Series]) -> Array:
    """Return all the values of a column that are not missing."""
    values = np.concatenate([series.y[:, 0] for series in data])
    return values[np.isfinite(values)]


class Candidate(NamedTuple):
    """A model with unknowns, the same fitted, and its AIC, which is infinite if the data are too few for it.

    `data` are what it was fitted to: on the scale of inference, and less what a gate left out.
    """

    template: Model
    model: Model
    aic: float
    data: list[Series]

    def _one_step_errors(self) -> Iterator[tuple[Array, Array]]:
        """Yield the error and its variance in each row of each series, for a Gaussian candidate."""
        for series in self.data:
            job = Job(self.model, series)
            mean, variance = passes.run(job, ("predicted_signal",), False).outputs["predicted_signal"]
            yield (series.y - mean)[:, 0], variance[:, 0] + job.measurement.noise(series.rows).ravel()

    def typical_variance(self) -> float:
        """Return the median variance of a one-step error."""
        variances = np.concatenate([variance[np.isfinite(errors)] for errors, variance in self._one_step_errors()])
        return float(np.median(variances)) if len(variances) else math.inf

    def has_outliers(self, least: float = WILD_ERROR) -> bool:
        """Say whether wild one-step errors, at values that stand apart, make up much of the sum of squares."""
        sizes = np.concatenate([np.abs(errors) / np.sqrt(variance) for errors, variance in self._one_step_errors()])
        if not (is_known := sizes > 0).any():
            return False
        sizes = np.where(is_known, sizes, 0.0) / (np.median(sizes[is_known]) / MEDIAN_SIZE)
        y = np.concatenate([series.y[:, 0] for series in self.data])
        distances = np.abs(y - np.nanmedian(y))
        if len(y) < FEW_ROWS and np.nanmax(distances) > BLATANT_ERROR * np.nanmedian(distances) / MEDIAN_SIZE:
            return _is_spike(y, np.nanargmax(distances)) or sizes.max() > BLATANT_ERROR
        wild = [sizes[t] for t in np.flatnonzero(sizes > least) if sizes[t] > BLATANT_ERROR or _is_spike(y, t)]
        return bool(np.dot(wild, wild) > WILD_SHARE * (sizes @ sizes))


def _is_spike(y: Array, t: Any) -> bool:
    """Say whether a series comes back after a row, by the medians of a few values on each side."""
    before, after = (side[~np.isnan(side)][:NEIGHBOURS] for side in (y[:t][::-1], y[t + 1 :]))
    return bool(
        len(before) and len(after) and 2 * abs(np.median(after) - np.median(before)) < abs(y[t] - np.median(before))
    )


def drift(model: Model, step: float = 1.0) -> float:
    """Return the variance that a step adds to a model's level."""
    return float(model.dynamics.parts[0].transition(step)[1][0, 0])


def _with_some_noise(model: Model, data: list[Series]) -> Model:
    """Raise a Gaussian model's noise to the least that is believed."""
    sensor = model.observation
    if not isinstance(sensor, Normal) or lacks_noise(sensor):
        return model
    step, added = usual_step_of(data), 0.0
    for part in model.dynamics.parts:
        if not isinstance(part, Regression):
            signal = np.asarray(signal_of(part))[0]
            added += float(signal @ part.transition(step)[1] @ signal)
    least = max(LEAST_NOISE * added, float(ROUNDING * np.abs(observed(data)).max(initial=0.0)) ** 2)
    return model if least <= sensor.R else dataclasses.replace(model, observation=type(sensor)(least))


def fitted(template: Model, data: list[Series], method: Any, gate: Any, mapper: Any) -> Candidate:
    """Fit a candidate to some series."""
    parameterised = from_model(checked_model(template, data[0].rows), data[0])
    if transforms_y(template):
        start = parameterised.model(parameterised.initial(1.0))
        data = [transformed(Job(start, series)).series for series in data]
    found = estimate_checked(parameterised, data, method, gate, mapper)
    model = _with_some_noise(found.model, found.data)
    criteria = Criteria(model, found.likelihood.method, found.data, parameterised.size)
    is_sound = criteria.observations > parameterised.size + criteria.diffuse() + 1 and criteria.aic() < math.inf
    if has_counts(model):
        is_sound &= found.peak.converged and drift(model, usual_step_of(data)) < WILDEST_DRIFT
    return Candidate(template, model, criteria.aic() if is_sound else math.inf, found.data)


def outliers_cost(screened: list[Series], data: list[Series]) -> float:
    """Return the deviance of what a gate took out of the data: outliers, and jumps.

    Each has a chance in proportion to their number, and a size that is uniform over the range of the data.
    """
    values = observed(data)
    outliers = len(values) - len(observed(screened))
    jumps = sum(int(series.jumps.any(axis=1).sum()) for series in screened if series.jumps is not None)
    chance = (outliers + jumps) / len(values) / math.e  # The e stands for the other rows, which are neither.
    y = np.concatenate([series.y for series in data])
    extent = np.linalg.norm(np.nanmax(y, axis=0) - np.nanmin(y, axis=0))
    return 2 * outliers * y.shape[1] * math.log(extent) - 2 * (outliers + jumps) * math.log(chance or 1.0)


def with_heavy_tails(candidate: Candidate) -> Candidate:
    """Give Student's noise to a Gaussian candidate that was fitted without the outliers.

    Its own likelihood is slow to search, with a peak for each way to explain them, and has no bound if values repeat.
    """
    scale = STUDENT_SCALE * math.sqrt(candidate.model.observation.R)
    template = dataclasses.replace(candidate.template, observation=StudentT())
    return candidate._replace(
        template=template, model=dataclasses.replace(candidate.model, observation=StudentT(scale=scale))
    )


def straight_line(data: list[Series]) -> Model | None:
    """Return the model of a column that lies on a straight line, or has too few values to stray from one."""
    size, scatter = np.abs(observed(data)).max(initial=0.0) or 1.0, math.nan
    for series in data:
        if (seen := np.isfinite(series.y[:, 0])).sum() >= 3:
            times, y = (values - values.mean() for values in (elapsed(series)[seen], series.y[seen, 0]))
            scatter = np.fmax(scatter, np.abs(y - times * (times @ y) / (times @ times or 1.0)).max())
        if scatter > ROUNDING * size:
            return None
    # Nothing says how good one or two values are, so their error is put at their own size.
    R = None if "R" in data[0].rows else float(size if math.isnan(scatter) else ROUNDING * size) ** 2
    return checked_model(Model(Trend(0.0, 0.0, continuous=True), Normal(R)), data[0].rows)
