"""Running one job here and in filterpy."""

import html
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import verbs
from ..angles import wrapped
from ..arrays import Array
from ..data import inputs
from ..inference.infer import infer
from ..inference.job import Job, Moments
from ..model.model import Model
from .conversion import require_normal
from .runner import FilterpyRunner

TIMING_SECONDS = 0.1


@dataclass
class Trial:
    """How the two libraries did at filtering, or at smoothing.

    Attributes:
        mean_difference: The largest difference in each row's mean, in standard deviations.
        cov_difference: Likewise for the covariance, each element over the product of its two standard deviations.
        absolute: The largest difference in any mean, in the state's own units.
    """

    mean_difference: Array
    cov_difference: Array
    absolute: float
    seconds: float
    filterpy_seconds: float

    @property
    def max_difference(self) -> float:
        """The largest difference in any mean or covariance."""
        return float(np.nanmax([self.mean_difference, self.cov_difference]))

    @property
    def speedup(self) -> float:
        """filterpy's time over ours."""
        return self.filterpy_seconds / self.seconds


@dataclass(repr=False)
class Comparison:
    """What `compare` found. Print it for a table.

    Attributes:
        trials: "filter", and "smoother" if filterpy can smooth this job.
        against: The filterpy class that was run.
        notes: What filterpy could not do, and why.
    """

    trials: dict[str, Trial]
    against: str
    notes: list[str]

    @property
    def max_difference(self) -> float:
        """The largest difference in any mean or covariance, in standard deviations, so that units do not matter."""
        return max(trial.max_difference for trial in self.trials.values())

    @property
    def speedup(self) -> float:
        """filterpy's time over ours, for the filter."""
        return self.trials["filter"].speedup

    def summary(self) -> str:
        """Return the table."""
        line = "{:<10}{:>12}{:>12}{:>12}{:>12}{:>12}{:>10}".format
        lines = [
            f"kalman against filterpy's {self.against}, on {len(self.trials['filter'].mean_difference):,} rows",
            f"{'':<10}{'largest difference':>36}{'milliseconds':>24}",
            line("", "mean", "mean / std", "cov / std²", "kalman", "filterpy", "speedup"),
        ]
        for name, trial in self.trials.items():
            differences = trial.absolute, np.nanmax(trial.mean_difference), np.nanmax(trial.cov_difference)
            times = (f"{1e3 * seconds:.3f}" for seconds in (trial.seconds, trial.filterpy_seconds))
            lines.append(line(name, *(f"{value:.1e}" for value in differences), *times, f"{trial.speedup:.1f}x"))
        return "\n".join(lines + self.notes)

    __repr__ = summary

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"

    def plot(self, ax: Any = None) -> Any:
        """Draw the difference at each row, and below it both times. Return the two matplotlib axes."""
        import matplotlib.pyplot as plt

        if ax is None:
            ax = plt.subplots(2, figsize=(9, 5.5), height_ratios=(3, 1.5), layout="constrained")[1]
        if np.size(ax) != 2:
            raise ValueError(f"ax must be two axes, but has {np.size(ax)}")
        (rows, bars), places = np.ravel(ax), np.arange(len(self.trials))
        for name, trial in self.trials.items():
            for what, values in (("mean", trial.mean_difference), ("covariance", trial.cov_difference)):
                rows.semilogy(np.maximum(values, 1e-17), lw=1, label=f"{name}, {what}")
        rows.set(xlabel="row", ylabel="difference (standard deviations)", title=f"Against filterpy's {self.against}")
        rows.legend(loc="upper left", bbox_to_anchor=(1, 1))
        for shift, label, field in ((-0.2, "kalman", "seconds"), (0.2, "filterpy", "filterpy_seconds")):
            lengths = [1e3 * getattr(trial, field) for trial in self.trials.values()]
            bars.bar_label(bars.barh(places + shift, lengths, 0.4, label=label), fmt="%.3g", padding=3)
        bars.set(yticks=places, yticklabels=list(self.trials), xlabel="milliseconds", ylim=(len(places) - 0.5, -0.5))
        bars.margins(x=0.1)
        bars.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return np.ravel(ax)


def _timed(action: Callable[[], Any]) -> tuple[Any, float]:
    """Return what an action gives, and its best time. A quick one is repeated."""
    times: list[float] = []
    while sum(times) < TIMING_SECONDS and len(times) < 20:
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
    return result, min(times)


def _differences(ours: Moments, theirs: Moments, other: FilterpyRunner) -> Array:
    """Return each row's largest difference in the mean, in the covariance, and in the mean without scaling."""
    mean, cov = ours.mean[other.first :], ours.spread[other.first :]
    std = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    # An element that is known exactly is judged against its own size.
    size = (np.abs(mean) + std).max(axis=0)
    unit = np.where(std > 1e-14 * size, std, np.where(size > 0, size, 1.0))
    gap = np.abs(wrapped(mean - theirs.mean, other.structure.angles))
    spread = np.abs(cov - theirs.spread) / unit[:, :, None] / unit[:, None]
    largest = np.array([(gap / unit).max(axis=1), spread.max(axis=(1, 2)), gap.max(axis=1)])
    return np.pad(np.where(np.isnan(largest), np.inf, largest), ((0, 0), (other.first, 0)), constant_values=np.nan)


def _trial(jobs: list[Job], others: list[FilterpyRunner], smooth: bool, call: Callable[[], Any]) -> Trial:
    with np.errstate(all="ignore"):
        theirs, their_seconds = _timed(lambda: [other.smooth() if smooth else other.filter() for other in others])
        ours = [infer(job._replace(smooth=smooth)).outputs["state"] for job in jobs]
        mean, cov, gap = np.hstack([_differences(*each) for each in zip(ours, theirs, others, strict=True)])
    call()  # Nothing is left to compile or import after this.
    return Trial(mean, cov, float(np.nanmax(gap)), _timed(lambda: call().cov)[1], their_seconds)


def compare(
    y: Any, model: Model, *, times: Any = None, u: Any = None, by: Any = None, method: Any = None, **rows: Any
) -> Comparison:
    """Filter and smooth here and in filterpy, and report the largest differences and both times.

    The arguments are those of `kalman.filter`. filterpy runs its linear, extended or unscented filter, as the model and
    `method` ask. If it cannot filter this job, a `ValueError` says why. If it cannot smooth it, a note does.
    """
    if rows.pop("gate", None) is not None:
        raise ValueError("filterpy cannot do this job: it has no gate")
    model = inputs.checked_model(model, rows)
    require_normal(model)
    jobs = [Job(model, data.series, method=method) for data in inputs.gather(y, model, times, u, by, rows).items]
    if not jobs or not all(len(job.series) for job in jobs):
        raise ValueError("y must have at least one row to compare")
    others = [FilterpyRunner(job, infer(job).outputs["state"]) for job in jobs]
    keywords = {"times": times, "u": u, "by": by, "method": method} | rows
    trials, notes = {"filter": _trial(jobs, others, False, partial(verbs.filter, y, model, **keywords))}, []
    if others[0].is_handed_over:
        notes.append(f"filterpy has no diffuse start, so it was started from our estimate of row {others[0].first}.")
    obstacle = max(other.obstacle for other in others)
    if not obstacle:
        try:
            trials["smoother"] = _trial(jobs, others, True, partial(verbs.smooth, y, model, **keywords))
        except np.linalg.LinAlgError as error:
            obstacle = f"filterpy's smoother failed with: {error}"
    if obstacle:
        notes.append(f"The smoother was not compared: {obstacle}.")
    return Comparison(trials, others[0].kind, notes)
