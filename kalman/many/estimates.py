"""What the verbs return for many series."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..arrays import MOST_ROWS, Array, whole
from ..data.dataset import Data, Dataset, Packed
from ..data.foreign import of_forecast
from ..data.futures import Futures, futures, row_times
from ..data.inputs import has_row_for_each_time
from ..hints import Duration, Observations, Seed, Values
from ..inference.job import Moments
from ..inference.series import Series
from ..inference.system import snapshot
from ..kernels.packing import DIFFUSE
from ..lazy import cached_property
from ..model.model import Model
from ..pickling import register_classes
from ..results import tables
from ..results.collection import RowCollection
from ..results.estimate import Estimate, as_html
from . import batch
from .parallel import failures, map_series, report
from .quantities import Quantities, Whole

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..hints import Panels


class Estimates(RowCollection[Estimate]):
    """An `Estimate` for each of many series, with the same members.

    Arrays have a leading axis of B, or for a long table one row for each of its rows, in its order. `estimates[key]` is
    the estimate of one series. A series that failed has NaN results, and asking for it raises its error.

    Attributes:
        keys: What each series is called: its position in an array, or its value of `by`, in order of first appearance.
        loglik: The log-likelihood of each series, shape (B,).
        errors: The error of each series that failed, by key.
    """

    _origin: "Estimates | None" = None
    """What forecasts for non-Gaussian sensors go on from."""

    def __init__(self, dataset: Dataset, jobs: batch.Jobs, results: batch.Results) -> None:
        super().__init__(dataset, results.errors)
        self._model, self._results, self.loglik = jobs.template.model, results, results.loglik
        if jobs.models is None:  # Later passes must not see edits to a user's own parts.
            jobs = replace(jobs, template=jobs.template._replace(model=snapshot(self._model)))
        self._jobs = jobs
        self._built: dict[int, Estimate] = {}

    @classmethod
    def of_each(cls, dataset: Dataset, jobs: batch.Jobs, each: list[Any]) -> Self:
        """Collect an estimate, or an error, that has been made for each series."""
        results = batch.Results(np.empty(len(each)), {})
        for position, one in enumerate(each):
            results.put(position, getattr(one, "_outcome", one), jobs.bounds)
            results.loglik[position] = getattr(one, "loglik", np.nan)
        many = cls(dataset, jobs, results)
        many._built = {position: one for position, one in enumerate(each) if position not in results.errors}
        return many

    def _result(self, position: int) -> Estimate:
        if position not in self._built:
            outcome, span = self._results.outcomes.get(position), self._packed.span(position)
            if outcome is not None:
                state = Moments(*(half[span].copy() for half in self._results.outputs["state"]))
                outcome = outcome._replace(outputs={"state": state})
            estimate = Estimate(self._jobs[position], self._packed[position], outcome)
            if self._origin is not None:
                estimate._origin = self._origin._at(position)
            self._built[position] = estimate
        return self._built[position]

    def _description(self) -> str:
        return f"{self._first.kind}, {len(self)} series of ({', '.join(self.names)})"

    def _repr_html_(self) -> str:
        return as_html(self)

    def _each(self, read: Callable[[int], Any], positions: Sequence[int]) -> list[Any]:
        """Return what `read` makes of each position, or the error of a series that had already failed."""
        values = map_series(read, positions)
        for position, value in zip(positions, values, strict=True):
            if isinstance(value, Exception) and position not in self._results.errors:
                value.add_note(f"That was in series {self.keys[position]!r}.")
                raise value
        return values

    def _from_each(self, read: Callable[[Estimate], Any]) -> Any:
        """Lay out, as the series were, an array that `read` makes of each estimate with an entry for each row."""
        return self._laid_out(self._each(lambda position: read(self._at(position)), range(len(self))))

    @cached_property
    def _whole(self) -> Whole | None:
        if not self._jobs.is_compiled:
            return None
        whole = Whole(self._jobs, self._packed.whole, self._results, self._unless_failed)
        whole._origin = None if self._origin is None else self._origin._whole
        return whole

    def _unless_failed(self, position: int) -> Estimate | None:
        return None if position in self._results.errors else self._at(position)

    def _from_rows(self, read: Callable[[Estimate], Any]) -> Any:
        """Do the same for something that is worked out row by row, and so if possible for all the series at once."""
        return self._from_each(read) if self._whole is None else self._packed.arranged(read(self._whole))

    def _from_marginal(self, name: str, read: Callable[[Estimate], Any]) -> Any:
        """Do the same for something that needs the marginal of that output."""
        is_together = self._whole is not None and self._whole.has_marginal(name)
        return self._from_rows(read) if is_together else self._from_each(read)

    def _from_covariances(self, shared: Array) -> Array:
        if self._results.is_uniform and self._packed.order is None:
            return np.broadcast_to(shared[: self._packed.bounds[1]], (*self.mean.shape[:2], *shared.shape[1:]))
        return self._packed.arranged(self._results.spread_out(shared, self._packed.bounds))

    @property
    def model(self) -> Model:
        """The model that all the series share."""
        if self._jobs.models is not None:
            raise AttributeError("each series has a model of its own, so use .models or estimates[key].model")
        return self._model

    @property
    def models(self) -> dict[Any, Model]:
        """The model of each series that succeeded, by key."""
        models = self._jobs.models or [self.model] * len(self)
        return {key: model for key, model in zip(self.keys, models, strict=True) if key not in self.errors}

    @cached_property
    def names(self) -> list[str]:
        """The name of each element of the state."""
        return self._first.names

    @cached_property
    def mean(self) -> Array:
        """The mean of the state."""
        return self._packed.arranged(self._results.outputs["state"].mean)

    @cached_property
    def cov(self) -> Array:
        """The covariance of the state. For an array of series with the same gaps it is stored once, and read-only."""
        return self._from_covariances(self._results.outputs["state"].spread)

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return self._from_covariances(np.sqrt(np.diagonal(self._results.outputs["state"].spread, axis1=1, axis2=2)))

    @property
    def y(self) -> Array:
        """A copy of the observations, with a last axis of m."""
        return self._packed.arranged(self._packed.whole.series.y.copy())

    @property
    def times(self) -> Array:
        """The time of each row, in the model's unit."""
        if self._whole is None:
            return self._from_each(lambda estimate: estimate.times)
        has_failed = np.isin(np.arange(len(self)), list(self._failed)).repeat(np.diff(self._packed.bounds))
        return self._packed.arranged(np.where(has_failed, np.nan, row_times(self._packed)))

    @cached_property
    def predicted(self) -> Quantities:
        """The state given the earlier rows only."""
        return Quantities(self._from_rows, operator.attrgetter("predicted"))

    @cached_property
    def signal(self) -> Quantities:
        """`H x + offset`, on the scale of the link."""
        return Quantities(self._from_rows, operator.attrgetter("signal"))

    @cached_property
    def expected(self) -> Quantities:
        """The mean of y, exposure or trials included."""
        return Quantities(partial(self._from_marginal, "signal"), operator.attrgetter("expected"))

    @cached_property
    def innovation(self) -> Quantities:
        """y less its prediction from the earlier rows."""
        return Quantities(partial(self._from_marginal, "predicted_signal"), operator.attrgetter("innovation"))

    @property
    def components(self) -> dict[str, Quantities]:
        """What each part of the dynamics adds to the signal."""
        return {name: Quantities(self._from_rows, partial(self._component, name)) for name in self._first.components}

    def _component(self, name: str, estimate: Estimate) -> Any:
        return estimate.components[name]

    @cached_property
    def rejected(self) -> Array:
        """What the gate left out."""
        is_known = self._results.rejected is not None or self._jobs.template.gate is None
        return (self._from_rows if is_known else self._from_each)(lambda estimate: estimate.rejected)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper bounds on a new y at each row, noise included."""
        return Quantities(partial(self._from_marginal, "signal"), lambda estimate: estimate).interval(level)

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """Draw n paths for each series: shape (B, n, T, states), or for a long table (n, rows, states)."""
        return self._draws("sample", n, rng, None if self._whole is None else self._whole.paths)

    def simulate(self, n: int = 1, rng: Seed = None) -> Array:
        """Draw n new series of y for each: shape (B, n, T, m), or for a long table (n, rows) and y's columns."""
        if self._whole is None:
            return self._draws("simulate", n, rng, None)
        is_together = not self._jobs.template.measurement.needs_linearising and self._whole.has_marginal("signal")
        return self._draws("simulate", n, rng, self._whole.readings if is_together else None)

    def _draws(self, method: str, n: int, rng: Any, together: Callable[..., tuple[Array, list[int]]] | None) -> Array:
        """Draw for all the series `together`, if they can be, and by a method of its estimate for each that is left."""
        n, rng = whole(n, "n"), np.random.default_rng(rng)
        draws, left = (None, list(range(len(self)))) if together is None else together(n, rng)
        streams = dict(zip(left, rng.spawn(len(left)), strict=True))
        each = self._each(lambda b: self._draw(method, self._at(b), n, streams[b]).swapaxes(0, 1), left)
        if draws is None:
            laid_out = self._laid_out(each)
        else:
            rows = draws.swapaxes(0, 1)
            for position, own in zip(left, each, strict=True):
                rows[self._packed.span(position)] = np.nan if isinstance(own, Exception) else own
            laid_out = self._packed.arranged(rows)
        time_axis = int(self._packed.order is None)
        return laid_out.swapaxes(time_axis, time_axis + 1)

    def _draw(self, method: str, estimate: Estimate, n: int, rng: Any) -> Array:
        return getattr(estimate, method)(n, rng)

    def diagnose(self, truth: Values | None = None) -> dict[Any, Any]:
        """Check the model on each series that succeeded, by key. `truth` is laid out as `mean` is."""
        if truth is None:
            return {key: estimate.diagnose() for key, estimate in self.items()}
        if np.shape(truth) != self.mean.shape:
            raise ValueError(f"truth must have the shape of the mean, {self.mean.shape}, not {np.shape(truth)}")
        order = slice(None) if self._packed.order is None else self._packed.order
        rows = np.reshape(truth, (-1, len(self.names)))[order]
        return {key: e.diagnose(rows[self._packed.span(self._positions[key])]) for key, e in self.items()}

    def forecast(
        self,
        steps: int | None = None,
        *,
        times: Values | None = None,
        dt: Duration | Values | None = None,
        u: Observations | None = None,
        **rows: Any,
    ) -> "Estimates":
        """Carry each series forward from its own last row. The results have shape (B, steps, ...).

        What has a leading axis of B is each series' own. What is a scalar, or has shape (steps,), serves them all.
        From a pandas object each series takes the rows that have its labels.
        """
        times, u, rows = of_forecast(times, u, rows, self._by)
        given: dict[str, Any] = {"times": times, "dt": dt, "u": u} | rows
        by_label = {name for name, value in ({"u": u} | rows).items() if has_row_for_each_time(value, len(self), steps)}
        own = {name: np.asarray(v) for name, v in given.items() if np.ndim(v) > 1 and name not in by_label}
        for name, value in own.items():
            if len(value) != len(self):
                raise ValueError(f"{name} must have shape (steps,) or ({len(self)}, steps, ...), not {value.shape}")

        if self._results.lasts is not None:
            steps = whole(steps, "steps", 0, MOST_ROWS) if times is None else steps
            return self._carried(futures(self._packed, self._results.errors, steps, given, own))

        def ahead(position: int) -> Estimate:
            return self._at(position).forecast(steps, **given | {name: own[name][position] for name in own})

        forecasts = map_series(ahead, range(len(self)))
        report(failures(self.keys, forecasts), len(self))
        first = next(forecast for forecast in forecasts if isinstance(forecast, Estimate))
        blank = Series(np.full((len(self) * len(first), first.y.shape[1]), np.nan))
        packed = Packed(Data(blank, first._data.flat), np.arange(len(self) + 1) * len(first))
        jobs = batch.Jobs(first._job, packed.bounds, models=self._jobs.models)
        return self.of_each(Dataset(packed, self.keys, by=self._by), jobs, forecasts)

    def _carried(self, ahead: Packed) -> "Estimates":
        """Return the forecasts for the rows that follow each series, all at once."""
        starts = batch.last_beliefs(self._jobs, self._results)
        template = self._jobs.template._replace(series=ahead.whole.series, smooth=False, gate=None)
        template = template._replace(start=starts[starts[:, DIFFUSE].argmax()])
        jobs = batch.Jobs(template, ahead.bounds, ahead.faults, starts=starts)
        dataset = Dataset(ahead, self.keys, by=self._by)
        forecasts = Estimates(dataset, jobs, batch.checked_run(dataset, jobs, ("state",), None))
        if not self._jobs.template.measurement.is_gaussian:
            forecasts._origin = self
        return forecasts

    def to_frame(self) -> "DataFrame":
        """Return a DataFrame of the states and their standard deviations.

        A long table's result has its index and its `by` columns. Any other is indexed by series and by time.
        """
        from ..data import frames

        if isinstance(self._packed, Futures):
            mean, std = (each.reshape(-1, len(self.names)) for each in (self.mean, self.std))
            frame = frames.state_frame(mean, std, self.names, None, {})
            return frames.stacked_futures(frame, self._packed, self._keys, self._by, list(self._failed))
        if self._first.kind == "forecast":
            return frames.stacked({key: estimate.to_frame() for key, estimate in self.items()}, self._by)
        return self._state_frame(self.mean, self.std, self.names)

    def table(self, level: float = 0.95) -> "DataFrame":
        """Return a DataFrame with the columns of `Estimate.table`, and the rows and the keys of `to_frame`."""
        from ..data import frames

        if isinstance(self._packed, Futures):
            columns = tables.forecast_columns(self, tables.column_names(self._packed.whole), level)
            frame = tables.as_frame(columns, None)
            return frames.stacked_futures(frame, self._packed, self._keys, self._by, list(self._failed))
        if self._first.kind == "forecast":
            return frames.stacked({key: estimate.table(level) for key, estimate in self.items()}, self._by)
        index, keys = frames.long_index(self._packed, self._keys, self._by)
        names, is_gated = tables.column_names(self._packed.whole), self._jobs.template.gate is not None
        return tables.as_frame([*keys.items(), *tables.estimate_columns(self, names, level, is_gated)], index)

    def plot(self, ax: "Panels" = None, level: float = 0.95, kind: str | None = None) -> Any:
        """Draw the first few series, as tracks or with a panel for each. Return the matplotlib axes."""
        from ..results.plots import plot_many

        return plot_many(self, ax, level, kind)


register_classes()
