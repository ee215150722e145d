"""Running one job over many series, where one that fails spoils no other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..arrays import Array
from ..data.dataset import Dataset
from ..inference.hindsight import owners
from ..inference.infer import infer
from ..inference.job import Job, Moments, Outcome
from ..inference.origins import lacks_origin, with_origin
from ..inference.transforms import log_jacobian, row_log_jacobians, transformed, transforms_y
from ..kernels.packing import WIDTH
from ..lazy import cached_property
from . import groups
from .judging import Verdict, judge
from .parallel import map_series, report

PARTS = 64
"""The most tasks that an executor is given. Each has a run of series, which can then share their covariances."""


@dataclass
class Jobs(Sequence[Job]):
    """The job of each series.

    Attributes:
        template: The job with all the rows, end to end.
        bounds: The row at which each series starts, and then the number of rows.
        faults: The errors of series that cannot be run, by position.
        models: The model of each series, if they differ.
        starts: For forecasts, the packed belief that each goes on from. The template has one of them.
    """

    template: Job
    bounds: Any
    faults: dict[int, Exception] = field(default_factory=dict)
    models: list[Any] | None = None
    starts: Any = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, position: Any) -> Any:
        if position in self.faults:
            raise self.faults[position]
        model = self.template.model if self.models is None else self.models[position]
        series = self.template.series[self.bounds[position] : self.bounds[position + 1]]
        job = self.template._replace(model=model, series=series)
        job = job if self.starts is None else job._replace(start=self.starts[position])
        return job if self.models is None else transformed(job)

    def part(self, first: int, last: int) -> "Jobs":
        """Return the jobs of a run of series."""
        bounds = self.bounds[first : last + 1]
        template = self.template._replace(series=self.template.series[bounds[0] : bounds[-1]])
        faults = {position - first: fault for position, fault in self.faults.items() if first <= position < last}
        starts = None if self.starts is None else self.starts[first:last]
        return Jobs(template, bounds - bounds[0], faults, self.models and self.models[first:last], starts)

    @cached_property
    def is_compiled(self) -> bool:
        """Whether the loop over the series can be compiled code."""
        has_its_starts = self.template.start is None or self.starts is not None
        return self.models is None and has_its_starts and groups.suits(self.template)

    def judged(self, threads: bool, known: Verdict | None) -> Verdict:
        """Return how that loop is to run them. One that is `known` may have the model from before its snapshot."""
        if known is not None:
            return known._replace(job=known.job._replace(model=self.template.model))
        return judge(Verdict(self.template, self.bounds, np.isin(np.arange(len(self)), list(self.faults))), threads)


@dataclass
class Results:
    """What many jobs found. Outputs lie end to end, with NaN for a series that failed. The rest is by position.

    Attributes:
        outcomes: Those of the series that were run alone, without their outputs.
        places: If series share the state's covariances, the row at which each one's begin.
        is_uniform: Whether they all have the same.
        rejected: If there is a gate, what it left out.
        lasts, verdict: If `Groups` ran the series, their last beliefs as it has them, and how it ran them.
    """

    loglik: Array
    outputs: dict[str, Moments]
    errors: dict[int, Exception] = field(default_factory=dict)
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    places: Any = None
    is_uniform: bool = False
    lasts: Any = None
    rejected: Any = None
    verdict: Verdict | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"verdict": None}

    def spread_out(self, shared: Array, bounds: Any) -> Array:
        """Return the state's covariances, or something made of them, with a row for each row of each series."""
        if self.places is None:
            return shared
        return shared.take(np.arange(bounds[-1]) + np.repeat(self.places - bounds[:-1], np.diff(bounds)), axis=0)

    def put(self, position: int, outcome: Outcome | Exception, bounds: Any) -> None:
        """Enter the result of one series."""
        if isinstance(outcome, Exception):
            self.loglik[position], self.errors[position] = np.nan, outcome
        else:
            self.loglik[position], self.outcomes[position] = outcome.loglik, outcome._replace(outputs={})
        if self.rejected is not None:
            self.rejected[bounds[position] : bounds[position + 1]] = getattr(outcome, "rejected", False)
        self.paste(getattr(outcome, "outputs", {}), position, position + 1, bounds)

    def paste(self, outputs: dict[str, Moments], first: int, last: int, bounds: Any) -> None:
        """Enter the outputs of a run of series. Those that are not given become NaN."""
        if self.places is not None and self.outputs:
            mean, covs = self.outputs["state"]
            self.outputs["state"] = Moments(mean, self.spread_out(covs, bounds))
        self.places, self.is_uniform = None, False
        for name in outputs.keys() - self.outputs.keys():
            self.outputs[name] = Moments(*(np.full((bounds[-1], *half.shape[1:]), np.nan) for half in outputs[name]))
        for name, output in self.outputs.items():
            for i, half in enumerate(output):
                half[bounds[first] : bounds[last]] = outputs[name][i] if name in outputs else np.nan


def draw(jobs: Jobs, smoothed: Results, count: int, rng: np.random.Generator) -> tuple[Array, list[int]]:
    """Return paths of the state, shape (count, rows, n), and the series that must draw their own alone.

    `smoothed` has the state, from jobs that are compiled, and that smooth or forecast.
    """
    verdict = jobs.judged(True, smoothed.verdict)
    is_open = np.logical_or.reduceat(np.isnan(smoothed.outputs["state"].mean).any(axis=1), jobs.bounds[:-1])
    verdict = verdict._replace(job=verdict.job._replace(smooth=True), is_left=verdict.is_left | is_open)
    compiled = verdict.groups((), starts=jobs.starts)
    compiled.draw(count, rng)
    is_left = ~np.isfinite(compiled.run_all(True).loglik)
    compiled.paths[:, is_left.repeat(np.diff(jobs.bounds))] = np.nan
    return compiled.paths, np.flatnonzero(is_left).tolist()


def last_beliefs(jobs: Jobs, results: Results) -> Array:
    """Return each series' last belief, packed, from results that have `lasts`. A failed series gets another's."""
    lasts = results.lasts.copy()
    for position, outcome in results.outcomes.items():
        lasts[position] = outcome.last
    for position in {*np.flatnonzero(lasts[:, WIDTH] == 0).tolist()} - results.errors.keys():
        lasts[position] = infer(jobs[position], ()).last
    lasts[list(results.errors)] = lasts[np.isfinite(results.loglik).argmax()]
    return lasts


def _blank(jobs: Jobs) -> Results:
    rejected = None if jobs.template.gate is None else np.zeros(jobs.template.series.y.shape, bool)
    return Results(np.full(len(jobs), np.nan), {}, rejected=rejected)


def _run_compiled(jobs: Jobs, wanted: tuple[str, ...], full: bool, threads: bool, verdict: Verdict) -> Results:
    # A smoother's predictions are the filter's, which under non-Gaussian sensors is a pass of its own.
    is_joint = verdict.job.smooth and not verdict.job.measurement.is_gaussian
    apart = tuple(name for name in wanted if is_joint and name.startswith("predicted"))
    compiled = verdict.groups(tuple(name for name in wanted if name not in apart), full, jobs.starts).run_all(threads)
    results = Results(compiled.loglik, compiled.outputs, places=compiled.places, is_uniform=compiled.is_uniform)
    results.lasts, results.verdict = compiled.lasts, verdict
    results.rejected = compiled.rejected if verdict.rejected is None else verdict.rejected.copy()
    if apart:
        filtered = verdict.filtering().groups(apart, full).run_all(threads)
        results.outputs |= filtered.outputs
        results.loglik[~np.isfinite(filtered.loglik)] = np.nan
    return results


def _run_here(jobs: Jobs, wanted: tuple[str, ...], full: bool, threads: bool, known: Verdict | None = None) -> Results:
    if jobs.is_compiled:
        results = _run_compiled(jobs, wanted, full, threads, jobs.judged(threads, known))
    else:
        results = _blank(jobs)
    alone = np.flatnonzero(~np.isfinite(results.loglik)).tolist()
    outcomes = map_series(lambda b: infer(jobs[b], wanted, full), alone, threads=None if threads else False)
    for position in alone[::-1]:
        results.put(position, outcomes.pop(), jobs.bounds)
    return results


def run(
    jobs: Jobs, wanted: tuple[str, ...], full: bool = True, executor: Any = None, known: Verdict | None = None
) -> Results:
    """Run the jobs, keeping the outputs that `infer` would. `known` is the verdict of an earlier run."""
    if executor is None:
        return _run_here(jobs, wanted, full, True, known)
    results = _blank(jobs)
    spans = list(pairwise(np.linspace(0, len(jobs), min(len(jobs), PARTS) + 1).astype(int).tolist()))
    function = partial(_run_here, wanted=wanted, full=full, threads=False)
    parts = map_series(function, [jobs.part(*span) for span in spans], executor)
    for (first, last), part in zip(spans, parts, strict=True):
        if isinstance(part, Exception):
            results.errors |= dict.fromkeys(range(first, last), part)
            continue
        bounds = jobs.bounds[first : last + 1] - jobs.bounds[first]
        outputs = {
            name: Moments(mean, part.spread_out(spread, bounds)) for name, (mean, spread) in part.outputs.items()
        }
        results.paste(outputs, first, last, jobs.bounds)
        results.loglik[first:last] = part.loglik
        if results.rejected is not None:
            results.rejected[jobs.bounds[first] : jobs.bounds[last]] = part.rejected
        results.errors |= {first + position: error for position, error in part.errors.items()}
        results.outcomes |= {first + position: outcome for position, outcome in part.outcomes.items()}
    return results


def jobs_for(dataset: Dataset, model: Any, smooth: bool, method: Any, gate: Any, models: Any = None) -> Jobs:
    """Return the jobs of a call for many series. `models` has a model, or an error, for each."""
    packed: Any = dataset.items
    faults = {position: error for position, error in enumerate(models or ()) if isinstance(error, Exception)}
    template = Job(model, packed.whole.series, smooth, method, gate)
    if models is None and model is not None and lacks_origin(model.sensors):
        models = [model] * len(packed)
    if models is not None:  # Series may lie far apart, so each has an origin of its own.
        for position, own in enumerate(models := list(models)):
            if position not in faults and lacks_origin(own.sensors):
                models[position] = with_origin(Job(own, template.series[packed.span(position)])).model
    return Jobs(transformed(template) if models is None else template, packed.bounds, faults | packed.faults, models)


def _log_jacobians(jobs: Jobs, results: Results) -> Array:
    """Return what the transforms of y add to the log-likelihood of each series that succeeded."""
    found, series = np.zeros(len(jobs)), jobs.template.series
    if series.original is not None:
        is_used = np.isfinite(series.y) & (True if results.rejected is None else results.rejected == 0)
        rows = row_log_jacobians(jobs.template.measurement, series.original, is_used)
        return np.bincount(owners(jobs.bounds), rows, len(jobs)).astype(float)
    for position, outcome in results.outcomes.items():
        found[position] = log_jacobian(jobs[position], outcome.rejected)
    return found


def checked_run(dataset: Dataset, jobs: Jobs, wanted: tuple[str, ...], executor: Any) -> Results:
    """Run the jobs of a call, and tell the user of those that failed. Its `loglik` is that of y as it was given."""
    results, keys = run(jobs, wanted, True, executor), dataset.keys or []
    report({keys[position]: results.errors[position] for position in sorted(results.errors)}, len(keys))
    if jobs.template.model is not None and transforms_y(jobs.template.model):
        results.loglik = results.loglik + _log_jacobians(jobs, results)
    return results
