"""What `changepoints` returns."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, Indices, Mask
from ..data.dataset import Data, Dataset
from ..inference.job import Job
from ..inference.system import snapshot
from ..inference.transforms import log_jacobian
from ..lazy import cached_property
from ..many.parallel import report
from ..model.gaussian import Gaussian
from ..results.collection import RowCollection
from ..results.estimate import Estimate
from . import segments
from .hypotheses import Posterior
from .lines import Lines
from .parts import Stretch, carrying_jobs, joined

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..hints import Panels


class Segmentation:
    """The changes in one series. The estimates of the state are for the most probable segmentation.

    Attributes:
        index: The first row of each new segment, in the most probable segmentation.
        probability: The probability that a new segment begins at each row, over all segmentations. Shape (T,).
        log_evidence: The log-probability of the data, over all segmentations.
        model: The model, with the prior and any parameters that were taken from the data.
    """

    _lines: Lines | None = None
    _fresh: Any = None
    """Which states a change draws afresh, if not all."""

    def __init__(
        self, job: Job, data: Data, posterior: Posterior, lines: Lines | None = None, fresh: Any = None
    ) -> None:
        self._lines, self._fresh = lines, fresh
        self._job, self._data, self.model = job._replace(model=snapshot(job.model)), data, job.model
        self.index, self.probability, self.log_evidence = posterior
        self.log_evidence += log_jacobian(job)

    def __repr__(self) -> str:
        rows = np.array2string(self.index, separator=", ", threshold=12)
        return f"<Segmentation: {len(self.probability)} rows, changes at {rows}, log_evidence={self.log_evidence:.6g}>"

    @cached_property
    def log_bayes_factor(self) -> float:
        """`log_evidence`, less the log-evidence for no change."""
        if self._lines is not None:
            return self.log_evidence - self._lines.unchanged
        return self.log_evidence - log_jacobian(self._job) - segments.evidence(self._job, 0, len(self.probability))

    @property
    def bayes_factor(self) -> float:
        """How many times more probable the data are than with no change. It is infinite beyond 1e308."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bayes_factor))

    @property
    def times(self) -> Array:
        """The time of each row, in the model's unit."""
        return np.arange(float(len(self.probability))) if self._data.times is None else self._data.times.copy()

    @property
    def _labels(self) -> Any:
        from ..data.frames import row_index

        return row_index(self._data.labels, self._data.times, len(self.probability))

    @property
    def labels(self) -> Any:
        """What `index` points to: y's pandas index, or else the times."""
        return self._labels[self.index]

    @property
    def segment(self) -> Indices:
        """The number of each row's segment, from 0. Shape (T,)."""
        return np.searchsorted(self.index, np.arange(len(self.probability)), "right")

    @property
    def _spikes(self) -> Mask:
        return np.isnan(self._job.series.y) & ~np.isnan(self._data.series.y)

    @property
    def outliers(self) -> Indices:
        """The rows in which the default model left out a spike."""
        return np.flatnonzero(self._spikes.any(axis=1))

    def _jobs(self) -> Iterator[Job]:
        """Yield the job of smoothing each segment."""
        whole, spans = self._job, segments.spans(self.index, len(self.probability))
        if self._fresh is not None:
            yield from carrying_jobs(whole, spans, self._fresh)
            return
        for k, span in enumerate(spans):
            job = segments.cut(whole, *span)
            yield job if self._lines is None else job._replace(model=self._lines.model(job.model, k))

    @cached_property
    def segments(self) -> list[Estimate]:
        """The smoothed estimate of each segment. The last one can forecast."""
        data, times, estimates = self._data, self.times, []
        together = None if self._fresh is None or not len(self.index) else joined(self._job, self.index, self._fresh)
        whole = None if together is None else Estimate(together, Data(together.series, data.flat))
        for (start, stop), job in zip(segments.spans(self.index, len(times)), self._jobs(), strict=True):
            own = {name: v[start:stop] for name in ("labels", "stamps") if (v := getattr(data, name)) is not None}
            part = dataclasses.replace(data, series=job.series, times=times[start:stop], **own)
            estimates.append(Estimate(job, part) if whole is None else Stretch(job, part, whole, slice(start, stop)))
        return estimates

    @cached_property
    def mean(self) -> Array:
        """The mean of the state at each row, shape (T, n)."""
        return np.concatenate([segment.mean for segment in self.segments])

    @cached_property
    def cov(self) -> Array:
        """Its covariance, shape (T, n, n)."""
        return np.concatenate([segment.cov for segment in self.segments])

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each element of the state, shape (T, n)."""
        return np.concatenate([segment.std for segment in self.segments])

    @property
    def before(self) -> list[Gaussian]:
        """The state in the last row before each change."""
        return [Gaussian(segment.mean[-1], segment.cov[-1]) for segment in self.segments[:-1]]

    @property
    def after(self) -> list[Gaussian]:
        """The state in the first row after each change."""
        return [Gaussian(segment.mean[0], segment.cov[0]) for segment in self.segments[1:]]

    def to_frame(self) -> "DataFrame":
        """Return a table with a row for each row of y: its segment, the probability of a change, and the state."""
        from ..data.frames import state_frame

        leading = {"segment": self.segment, "probability": self.probability}
        return state_frame(self.mean, self.std, self.model.names, self._labels, leading)

    def plot(self, ax: "Panels" = None, level: float = 0.95) -> Any:
        """Draw the data with each segment's estimate, above the probability of a change. Return the axes."""
        from .plots import plot_segmentation

        return plot_segmentation(self, ax, level)


class Segmentations(RowCollection[Segmentation]):
    """The changes in many series, each found by itself. `result[key]` is one series' `Segmentation`.

    A series that failed has no changes and NaN results, and asking for it raises its error.

    Attributes:
        index: A list with each series' `index`.
        log_evidence: Shape (B,).
        probability: Shape (B, T), or for a long table an entry for each of its rows, in its order.
    """

    def __init__(self, each: list[Any], dataset: Dataset) -> None:
        super().__init__(dataset, {position: one for position, one in enumerate(each) if isinstance(one, Exception)})
        self._each = each
        report(self.errors, len(each))
        self.index = [getattr(one, "index", np.zeros(0, np.int64)) for one in each]
        self.log_evidence = np.array([getattr(one, "log_evidence", np.nan) for one in each])
        self.probability = self._gathered("probability")

    def _result(self, position: int) -> Segmentation:
        return self._each[position]

    def _description(self) -> str:
        return f"{len(self)} series, {sum(map(len, self.index))} changes"

    def _gathered(self, name: str) -> Array:
        """Lay out, as the series were, a member of each that has an entry for each row."""
        parts = [one if isinstance(one, Exception) else getattr(one, name) for one in self._each]
        return self._laid_out([x if isinstance(x, Exception) else self._shared(x) for x in parts])

    def _shared(self, table: Array) -> Array:
        """Return a member's entries for the states that every series has."""
        return table if table.ndim == 1 else table[(slice(None), *[slice(len(self._names))] * (table.ndim - 1))]

    @cached_property
    def _names(self) -> list[str]:
        """The states that every series has. With no model each has its own seasons, so those are the lines alone."""
        first = self._first
        return first.model.names[: None if first._lines is None else 2 * first._data.series.y.shape[1]]

    @cached_property
    def mean(self) -> Array:
        """The mean of the state, laid out as `probability` is with a last axis of n."""
        return self._gathered("mean")

    @cached_property
    def cov(self) -> Array:
        """Its covariance."""
        return self._gathered("cov")

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return self._gathered("std")

    def to_frame(self) -> "DataFrame":
        """Return the table of every series in one, with the rows and the keys that `Estimates.to_frame` has."""
        leading = {"segment": self._gathered("segment"), "probability": self.probability}
        return self._state_frame(self.mean, self.std, self._names, **leading)

    def plot(self, ax: "Panels" = None, level: float = 0.95) -> Any:
        """Draw the first column of the first few series with their segments, a panel for each. Return the axes."""
        from ..results.plots import panel_for_each
        from .plots import draw_columns

        return panel_for_each(self, draw_columns, ax, level)
