"""Running one job here and in filterpy."""

import html
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import verbs
from ..angles import wrapped
from ..arrays import Array, floats
from ..data import inputs
from ..data.dataset import Data
from ..estimators.filters import MultipleModels
from ..estimators.switching import matched
from ..inference.infer import infer
from ..inference.job import Job, Moments
from ..inference.method import Unscented
from ..inference.system import system_of, width_of
from ..model.calls import checked_model
from ..model.model import Model
from . import originals, shapes
from .conversion import converted, require_expressible
from .modes_runner import ModesRunner
from .originals import Loop, ManyFilters, OneFilter
from .own_runner import OwnRunner
from .runner import FilterpyRunner, Runner
from .shapes import Function, PerRow

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
        notes: What filterpy could not do, and where it is known to do something else than we do.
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

    def plot(self, ax: "Sequence[Axes] | NDArray[Any] | None" = None) -> NDArray[Any]:
        """Draw the difference at each row, and below it both times. Return the two matplotlib axes."""
        import matplotlib.pyplot as plt

        if ax is None:
            ax = plt.subplots(2, figsize=(9, 5.5), height_ratios=(3, 1.5), layout="constrained")[1]
        axes = np.asarray(ax, object).ravel()
        if len(axes) != 2:
            raise ValueError(f"ax must be two axes, but has {len(axes)}")
        (rows, bars), places = axes, np.arange(len(self.trials))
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
        return axes


def _timed(action: Callable[[], Any]) -> tuple[Any, float]:
    """Return what an action gives, and its best time. A quick one is repeated."""
    times: list[float] = []
    while sum(times) < TIMING_SECONDS and len(times) < 20:
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
    return result, min(times)


def _differences(ours: Moments, theirs: Moments, other: Runner) -> Array:
    """Return each row's largest difference in the mean, in the covariance, and in the mean without scaling."""
    mean, cov = ours.mean[other.first :], ours.spread[other.first :]
    std = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    # An element that is known exactly is judged against its own size.
    size = (np.abs(mean) + std).max(axis=0)
    unit = np.where(std > 1e-14 * size, std, np.where(size > 0, size, 1.0))
    gap = np.abs(wrapped(mean - theirs.mean, other.state_angles))
    spread = np.abs(cov - theirs.spread) / unit[:, :, None] / unit[:, None]
    largest = np.array([(gap / unit).max(axis=1), spread.max(axis=(1, 2)), gap.max(axis=1)])
    return np.pad(np.where(np.isnan(largest), np.inf, largest), ((0, 0), (other.first, 0)), constant_values=np.nan)


def _trial(ours: list[Moments], others: list[Runner], smooth: bool, call: Callable[[], Any]) -> Trial:
    with np.errstate(all="ignore"):
        theirs, their_seconds = _timed(lambda: [other.smooth() if smooth else other.filter() for other in others])
        mean, cov, gap = np.hstack([_differences(*each) for each in zip(ours, theirs, others, strict=True)])
    call()  # Nothing is left to compile or import after this.
    return Trial(mean, cov, float(np.nanmax(gap)), _timed(lambda: call().cov)[1], their_seconds)


def _models(native: Model | MultipleModels) -> tuple[Model, ...]:
    return (native,) if isinstance(native, Model) else native.models


def _estimate(native: Model | MultipleModels, data: Data, method: Any, smooth: bool) -> Moments:
    """Return our estimates of one series."""
    if isinstance(native, Model):
        return infer(Job(native, data.series, smooth, method)).outputs["state"]
    estimate = native.filter(data.series.y, times=data.times, u=data.series.u, **data.series.rows)
    return Moments(estimate.mean, estimate.cov)


def _runner(method: Any, native: Model | MultipleModels, data: Data, filtered: Moments) -> Runner:
    """Return what does a model's job in filterpy."""
    if isinstance(native, Model):
        return FilterpyRunner(Job(native, data.series, method=method), filtered)
    settings = native.members()
    jobs = [
        Job(checked_model(each, data.series.rows), data.series, method=settings["method"]) for each in native.models
    ]
    if any((places != np.arange(places.shape[1])).any() for places in matched([system_of(job.model) for job in jobs])):
        raise ValueError("filterpy cannot do this job: its modes must all have the same states, in the same order")
    return ModesRunner([FilterpyRunner(job, None) for job in jobs], settings["transition"], settings["probabilities"])


def _own_runner(
    kf: Any, loop: Loop, method: Any, native: Model | MultipleModels, data: Data, filtered: Moments
) -> Runner:
    """Return what runs a copy of a user's own filter, from which `native` was converted."""
    filters = [kf] if isinstance(native, Model) else originals.modes_of(kf)
    modes: list[FilterpyRunner] = [
        OwnRunner(Job(model, data.series, method=method), each, loop)
        for model, each in zip(_models(native), filters, strict=True)
    ]
    runner = modes[0] if isinstance(native, Model) else ModesRunner(modes, *originals.chain_of(kf), kf)
    with np.errstate(all="ignore"):
        runner.filter()  # What is to be worked out for it, or compiled, is then not timed.
    return runner


def _row_shape(values: Any) -> tuple[int, ...]:
    """Return the shape of the first entry that is not None, if the values are a list or an array."""
    if not (isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim)):
        return ()
    return np.shape(next((entry for entry in values if entry is not None), 0))


def _gathered(
    native: Model | MultipleModels, y: Any, times: Any, u: Any, by: Any, rows: dict[str, Any]
) -> Sequence[Data]:
    """Return each series of a job that filterpy can be given."""
    first, *others = _models(native)
    for model in (first, *others):
        require_expressible(model)
    series = inputs.gather(y, first, times, u, by, rows, variants=others).items
    if not series or not all(len(data.series) for data in series):
        raise ValueError("y must have at least one row to compare")
    return series


def _compared(
    pairs: list[tuple[Any, Data]], runner: Callable[..., Runner], method: Any, y: Any, keywords: dict[str, Any]
) -> Comparison:
    """Run each series under its model, here and in filterpy. The last two arguments are those of our timed calls."""
    ours = [_estimate(*pair, method, False) for pair in pairs]
    others, native = [runner(*pair, filtered) for pair, filtered in zip(pairs, ours, strict=True)], pairs[0][0]
    call: Callable[[], Any]
    if isinstance(native, MultipleModels):
        call = partial(native.filter, y, **keywords)
    else:
        call = partial(verbs.filter, y, native, method=method, **keywords)
    trials, obstacle = {"filter": _trial(ours, others, False, call)}, max(other.obstacle for other in others)
    if not obstacle:
        try:
            ours = [_estimate(*pair, method, True) for pair in pairs]
            trials["smoother"] = _trial(ours, others, True, partial(verbs.smooth, *call.args, **call.keywords))
        except np.linalg.LinAlgError as error:
            obstacle = f"filterpy's smoother failed with: {error}"
    notes = list(dict.fromkeys(note for other in others for note in other.notes))
    if obstacle:
        notes.append(f"The smoother was not compared: {obstacle}.")
    return Comparison(trials, others[0].kind, notes)


def _compare_own(y: Any, kf: Any, loop: Loop, times: Any, u: Any, by: Any, rows: dict[str, Any]) -> Comparison:
    """Compare a user's own filter. As in filterpy, a measurement may be None, and it or a control may be a column."""
    kf, method = originals.without_control(kf) if u is None else kf, originals.method_of(kf)
    native = converted(kf, loop._replace(update_first=True), None)
    m = width_of(_models(native)[0], {})
    if _row_shape(y) in ((m,), (m, 1)):
        y = shapes.measurements(y, m)
    if _row_shape(u)[1:] == (1,) and np.ndim(y) < 3:
        u, loop = floats(u, "u")[:, :, 0], loop._replace(u_is_column=True)
    pairs = []
    for data in _gathered(native, y, times, u, by, rows):
        first_control = None if loop.update_first or data.series.u is None else data.series.u[0]
        pairs.append((converted(kf, loop, first_control), data))
    return _compared(
        pairs, partial(_own_runner, kf, loop, method), method, y, {"times": times, "u": u, "by": by} | rows
    )


def compare(
    y: PerRow,
    model: Model | MultipleModels | OneFilter | ManyFilters,
    *,
    times: ArrayLike | None = None,
    u: ArrayLike | None = None,
    by: Hashable | list[Hashable] | None = None,
    method: str | Unscented | None = None,
    Hx: Function | None = None,
    HJacobian: Function | None = None,
    residual: Function | None = None,
    update_first: bool = False,
    **rows: Any,
) -> Comparison:
    """Filter and smooth here and in filterpy, and report the largest differences and both times.

    If filterpy cannot filter this job, a `ValueError` says why. If it cannot smooth it, or is known to do something
    else than we do, a note does.

    Args:
        y: As for `kalman.filter`, and so are `times`, `u`, `by`, `method` and the row keywords.
        model: A `Model` or `MultipleModels`, for which filterpy runs the filter that it and `method` ask for. Or your
            own filterpy filter, of which a copy is run beside what `from_filterpy` makes of it. That brings its own
            method, and its first prediction takes the first row of `u`.
        Hx: For your own filter, as for `from_filterpy`, and so are `HJacobian`, `residual` and `update_first`.
    """
    if rows.pop("gate", None) is not None:
        raise ValueError("filterpy cannot do this job: it has no gate")
    if method is not None and not isinstance(model, Model):
        raise TypeError(f"method= is for a Model, because a {type(model).__name__} has its own")
    loop = Loop(Hx, HJacobian, residual, update_first, False)
    if not isinstance(model, Model | MultipleModels):
        if originals.is_filter(model):
            return _compare_own(y, model, loop, times, u, by, rows)
        advice = ". Pass its .model" if hasattr(model, "model") else ""
        raise TypeError(
            f"model must be a Model, MultipleModels, or one of filterpy's {originals.KINDS}, not "
            f"{type(model).__name__}{advice}"
        )
    if loop.has_functions or update_first:
        raise TypeError(
            f"Hx, HJacobian, residual and update_first are for a filterpy filter, not a {type(model).__name__}"
        )
    native = model if isinstance(model, MultipleModels) else checked_model(model, rows)
    pairs = [(native, data) for data in _gathered(native, y, times, u, by, rows)]
    return _compared(pairs, partial(_runner, method), method, y, {"times": times, "u": u, "by": by} | rows)
