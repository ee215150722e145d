"""What `filter`, `smooth` and `forecast` return."""

import html
from typing import TYPE_CHECKING, Any

import numpy as np

from ..angles import wrapped
from ..arrays import MOST_ROWS, Array, Mask, whole
from ..data.dataset import Data
from ..data.horizon import future
from ..hints import Duration, Observations, Seed, Values
from ..inference import simulation
from ..inference.infer import infer, sample
from ..inference.job import Job, Moments, Outcome
from ..inference.predictive import Marginal, Readout
from ..inference.system import snapshot, system_of
from ..inference.transforms import log_jacobian, transforms_y
from ..lazy import cached_property
from ..model.calls import missing_noise
from ..model.model import Model
from . import tables
from .quantities import Expected, Innovation, Quantity, Rows, tails

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..diagnostics.diagnosis import Diagnosis
    from ..hints import Panels
    from .components import Components

FEW_SENSORS = 8
"""The signal's covariances are kept with its variances if it has no more elements than this, or than the state."""


def as_html(result: Any) -> str:
    """Show a result in a notebook: what it is, and the two ends of its table."""
    summary, *more = map(html.escape, repr(result).split("\n", 1))
    choice = "".join(f'<pre style="white-space: pre-wrap">{text}</pre>' for text in more)
    summary = summary.removeprefix("&lt;").removesuffix("&gt;")
    return f"<p>{summary}</p>{choice}{result.to_frame().to_html(max_rows=10, max_cols=20)}"


class Estimate(Rows):
    """The state at each row of a series. All but the attributes below is worked out when it is first asked for.

    Where the data have not determined something, its mean is NaN and its variance infinite.

    Attributes:
        mean: The mean of the state, shape (T, n).
        cov: Its covariance, shape (T, n, n).
        loglik: The log-likelihood of all the data.
        model: The model, with any parameters that were estimated.
    """

    def __init__(self, job: Job, data: Data, outcome: Outcome | None = None) -> None:
        self._data, self._outcome, self.model = data, outcome or infer(job), job.model
        self._job = job if (model := snapshot(job.model)) is job.model else job._replace(model=model)
        self.mean, self.cov = self._outcome.outputs["state"]
        self.loglik = self._outcome.loglik + log_jacobian(job, self._outcome.rejected)
        self._outputs: dict[str, Moments] = {}

    model: Model
    _origin: "Estimate | None" = None
    """What a forecast for non-Gaussian sensors goes on from."""

    @cached_property
    def _summary(self) -> Outcome:
        """The outcome, for those who need none of its outputs."""
        return self._outcome

    def __len__(self) -> int:
        return len(self._job.series)

    def __repr__(self) -> str:
        return f"<Estimate: {self.kind}, {len(self)} rows of ({', '.join(self.names)}), loglik={self.loglik:.6g}>"

    def _repr_html_(self) -> str:
        return as_html(self)

    @property
    def kind(self) -> str:
        """Which it is: "filtered", "smoothed" or "forecast"."""
        return "forecast" if self._job.start is not None else "smoothed" if self._job.smooth else "filtered"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("readout", "_marginals")}

    def output(self, name: str, full: bool) -> Moments:
        """Return an output of the job, with covariances if `full`. The first request runs it again, for them all."""
        if name not in self._outputs or (full and self._outputs[name].spread.ndim == 2):
            is_small = self._job.series.y.shape[1] <= max(system_of(self._job.model).n, FEW_SENSORS)
            wanted: tuple[str, ...] = ("predicted", "signal", "predicted_signal")
            if name == "signal" and self._job.smooth and not self._job.measurement.is_gaussian:
                wanted = ("signal",)  # Predictions would take a filter of their own.
            self._outputs = self._outputs | self._run_again(wanted, full or is_small)
        moments = self._outputs[name]
        return moments if full else Moments(moments.mean, moments.variance)

    def _run_again(self, wanted: tuple[str, ...], full: bool) -> dict[str, Moments]:
        return infer(self._job, wanted, full, self._summary).outputs

    def output_mean(self, name: str) -> Array:
        """Return the means of an output. Those of a linear signal need no pass, if the whole state is determined."""
        measurement, rows, mean = self._job.measurement, self._job.series.rows, self._outcome.outputs["state"].mean
        if name != "signal" or self._outputs or measurement.is_nonlinear or np.isnan(mean.sum()):
            return self.output(name, False).mean
        values = measurement.values(rows)
        signal = mean @ values.H[0].T if len(values.H) == 1 else np.einsum("tmn,tn->tm", values.H, mean)
        return wrapped(signal + values.offset, values.angles)

    @cached_property
    def _marginals(self) -> Any:
        """What improves on Gaussian signals, if anything need."""
        if self._job.measurement.is_gaussian or not (len(self) and self.readout.is_skewed.any()):
            return None
        from ..inference.marginals import Marginals

        origin = None if self._origin is None else self._origin._marginals
        return Marginals(self._job, self._outcome, self.output("signal", False), origin)

    def marginal(self, name: str) -> Marginal:
        """Return the distribution of each element of the output "signal" or "predicted_signal"."""
        moments = self.output(name, False)
        cov = self.output(name, True).spread if self.readout.maps else None
        if self._marginals is None:
            return Marginal(*moments, cov=cov)
        if name == "predicted_signal" and self._job.smooth:  # A smoother's predictions are the filter's.
            return Estimate(self._marginals.job._replace(smooth=False), self._data).marginal(name)
        return self._marginals.marginal(name, moments)._replace(cov=cov)

    def shaped(self, columns: Array) -> Array:
        """Return an array of shape (T, m) in y's own shape."""
        return self._data.shaped(columns)

    @cached_property
    def readout(self) -> Readout:
        """What the sensors make of a signal."""
        return Readout(self._job.measurement, self._job.series.rows)

    @property
    def y(self) -> Array:
        """A copy of the observations, shape (T, m)."""
        series = self._job.series
        return (series.y if series.original is None else series.original).copy()

    @property
    def times(self) -> Array:
        """The time of each row, in the model's unit."""
        return np.arange(float(len(self))) if self._data.times is None else self._data.times.copy()

    @cached_property
    def names(self) -> list[str]:
        """The name of each element of the state."""
        return self.model.names

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each element of the state, shape (T, n)."""
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @cached_property
    def predicted(self) -> Quantity:
        """The state given the earlier rows only."""
        return Quantity(self, "predicted")

    @cached_property
    def signal(self) -> Quantity:
        """`H x + offset`, on the scale of the link."""
        return Quantity(self, "signal")

    @cached_property
    def expected(self) -> Expected:
        """The mean of y, exposure or trials included."""
        if transforms_y(self.model):
            self._require_noise("the mean of y")
        return Expected(self, "signal")

    @cached_property
    def innovation(self) -> Innovation:
        """y less its prediction from the earlier rows."""
        return Innovation(self, "predicted_signal")

    @cached_property
    def rejected(self) -> Mask:
        """What the gate left out: shape (T,), or for a list of sensors the shape of y."""
        rejected: Any = self._summary.rejected
        rejected = np.zeros(self._job.series.y.shape, bool) if rejected is None else rejected
        return np.array(self.shaped(rejected), bool) if len(self.model.sensors) > 1 else rejected.any(axis=1)

    @cached_property
    def components(self) -> "Components":
        """What each part of the dynamics adds to the signal, by the part's label."""
        from .components import components

        return components(self)

    def diagnose(self, truth: Values | None = None) -> "Diagnosis":
        """Check the model against the data, and against the true states if they are known."""
        from ..diagnostics.diagnosis import diagnose

        return diagnose(self, truth)

    def to_frame(self) -> "DataFrame":
        """Return a DataFrame on y's index: each element of the state, and then each one's `_std`."""
        from ..data.frames import row_index, state_frame

        index = row_index(self._data.labels, self._data.times, len(self))
        return state_frame(self.mean, self.std, self.names, index, {})

    def table(self, level: float = 0.95) -> "DataFrame":
        """Return a DataFrame on y's index and scale, with the columns that the command writes.

        Each column of y is followed by its `_mean`, `_std`, `_low` and `_high`. They describe `.expected`, the mean of
        y. In a forecast they describe future y itself, noise included. Under a gate, the last column is `_rejected`.
        """
        from ..data.frames import row_index

        names = tables.column_names(self._data)
        if self.kind == "forecast":
            columns = tables.forecast_columns(self, names, level)
        else:
            columns = tables.estimate_columns(self, names, level, self._job.gate is not None)
        return tables.as_frame(columns, row_index(self._data.labels, self._data.times, len(self)))

    def _require_noise(self, what: str) -> None:
        if name := missing_noise(self.model.sensors, self._job.series.rows):
            raise ValueError(f"the model has no {name} of its own, so {what} needs one: forecast(steps, {name}=...)")

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper bounds on a new y at each row, noise included. For counts they are counts."""
        self._require_noise("an interval for y")
        signal = self.marginal("signal")
        low, high = (self.shaped(self.readout.quantile(probability, *signal)) for probability in tails(level))
        return low, high

    def forecast(
        self,
        steps: int | None = None,
        *,
        times: Values | None = None,
        dt: Duration | Values | None = None,
        u: Observations | None = None,
        **rows: Any,
    ) -> "Estimate":
        """Carry the last state forward, by so many steps or to the given times.

        Steps have the data's own spacing unless `dt` says otherwise, in the model's unit or as a duration. `u[0]`
        carries the state into the first new row. Whatever varies from row to row must be given for the new rows.
        """
        if not len(self):
            raise ValueError("there is nothing to forecast from, because the series has no rows")
        if times is None:
            steps = whole(steps, "steps", 0, MOST_ROWS)
        return self._carried(future(self._data, steps, times, dt, u, rows))

    def _carried(self, data: Data) -> "Estimate":
        """Return the forecast for some rows that follow these."""
        ahead = Estimate(Job(self._job.model, data.series, method=self._job.method, start=self._summary.last), data)
        if not self._job.measurement.is_gaussian:
            ahead._origin = self
        return ahead

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """Draw n paths of the state given all the data, shape (n, T, states), with a NumPy generator or a seed."""
        known = self._outcome if self._job.smooth else None
        return sample(self._job, whole(n, "n"), np.random.default_rng(rng), known)

    def simulate(self, n: int = 1, rng: Seed = None) -> Array:
        """Draw n new series of y given all the data, noise included, with a NumPy generator or a seed.

        The result has a leading axis of n, and then y's own shape. Each draw is joint over the rows and the columns, so
        those of a forecast give the distribution of a total or a maximum. What the data do not determine is NaN.
        """
        n, rng = whole(n, "n"), np.random.default_rng(rng)
        self._require_noise("a draw of y")
        return np.ascontiguousarray(self._shaped_as_y(self._draw(n, rng)))

    def _shaped_as_y(self, draws: Array) -> Array:
        """Give draws (T, m, n) a leading axis of n, then y's own shape, and wrap their angles."""
        draws = wrapped(np.moveaxis(draws, -1, 0), self.readout.angles)
        return draws[:, :, 0] if self._data.flat else draws

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        """Draw y, shape (T, m, n)."""
        job = self._job
        if self.kind == "filtered":
            return Estimate(job._replace(smooth=True), self._data)._draw(n, rng)
        if self.kind == "forecast" and job.measurement.structure.nonlinear:
            return self.readout.draw(simulation.signals(job, simulation.paths_from_start(job, n, rng)), rng)
        signals = simulation.signals(job, sample(job, n, rng, self._outcome if job.smooth else None, pins=True))
        return self._draw_at(signals, bool(self.readout.is_skewed.any() or np.isnan(self.mean).any()), rng)

    def _draw_at(self, signals: Array, needs_marginal: bool, rng: np.random.Generator) -> Array:
        """Draw y at Gaussian draws of the signal, which are first given its own marginal if they need that."""
        if needs_marginal:
            signals = simulation.reshaped(signals, self.output("signal", False), self.marginal("signal"))
        return self.readout.draw(signals, rng)

    def plot(self, ax: "Panels" = None, level: float = 0.95, kind: str | None = None) -> Any:
        """Draw the data, the estimate and its band, and return the matplotlib axes.

        `kind` is "series", for a panel for each column of y, or "track", for a path in the plane with ellipses. The
        default is a track for motion in two dimensions.
        """
        from .plots import plot_estimate

        return plot_estimate(self, ax, level, kind)
