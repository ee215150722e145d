"""The estimate of one column, or one track, under a model that was chosen for it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..data.dataset import Data
from ..hints import Values
from ..inference import simulation
from ..inference.infer import sample
from ..inference.job import Job, Moments
from ..inference.predictive import Marginal, Readout
from ..inference.transforms import transformed
from ..lazy import cached_property
from ..model.model import Model
from ..models import Trend
from ..observe import LatLon, family_of
from ..pickling import register_classes
from ..results.estimate import Estimate
from ..results.quantities import Expected
from .choice import Choice

if TYPE_CHECKING:
    from ..diagnostics.diagnosis import Diagnosis
    from ..hints import Panels


def plot_kind(model: Model, ax: Any, kind: str | None) -> str | None:
    """Return the kind of plot to draw. By default latitude and longitude are a track, whatever the model of motion."""
    has_track = any(isinstance(sensor, LatLon) for sensor in model.sensors)
    return "track" if kind is None and has_track and np.size(ax) == 1 else kind


class _NotNegative(Readout):
    """A readout whose bounds and draws stop at zero."""

    def response_at(self, score: float, signal: Marginal) -> Array:
        return np.maximum(super().response_at(score, signal), 0.0)

    def quantile(self, probability: float, *signal: Any, **more: Any) -> Array:
        return np.maximum(super().quantile(probability, *signal, **more), 0.0)

    def draw(self, signal: Array, rng: np.random.Generator) -> Array:
        return np.maximum(super().draw(signal, rng), 0.0)


class ChosenEstimate(Estimate):
    """An `Estimate` whose `.signal` is `.expected`, whatever the link. A forecast's also draws on the other trends.

    Attributes:
        choice: What was chosen, in words and as code.
    """

    def __init__(
        self, choice: Choice, own: Estimate, rivals: list[Estimate] | None = None, stops_at_zero: bool = False
    ) -> None:
        """Take the estimate under the chosen model, and for a forecast those under its rivals."""
        super().__init__(own._job, own._data, own._outcome)
        self.choice, self._own, self._rivals, self._stops_at_zero = choice, own, rivals, stops_at_zero

    @classmethod
    def smoothed(cls, choice: Choice, data: Data, method: Any, gate: Any) -> "ChosenEstimate":
        """Smooth a column, or a latitude and a longitude in that order."""
        job = Job(choice.model, data.series, True, method, choice.gate or gate)
        return cls(choice, Estimate(transformed(job), data))

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.choice}"

    @property
    def signal(self) -> Expected:  # type: ignore[override]
        """The smooth curve, on y's own scale."""
        return self.expected

    @property
    def _marginals(self) -> Any:  # type: ignore[override]
        """Those of the chosen model. Only counts have any, and they have no rivals."""
        return self._own._marginals

    @cached_property
    def readout(self) -> Readout:
        return _NotNegative(self._job.measurement, self._job.series.rows) if self._stops_at_zero else self._own.readout

    def _forecasts_stop_at_zero(self) -> bool:
        """Say whether y is an amount that cannot be negative, under a model that does not know so.

        It is taken for one if it has never been negative, unless it is falling, as a position on its way through zero
        would be. Whole numbers are counts even then, except on an exact line.
        """
        if self.kind == "forecast":
            return self._stops_at_zero
        y, family = self._job.series.y, family_of(self.model.observation)
        if family.link != "identity" or family.transform or (y < 0).any():
            return False
        is_falling = isinstance(self.model.dynamics.parts[0], Trend) and self.mean[-1, 1] < 0
        return not is_falling or bool(self.choice.rivals and not (y % 1 > 0).any())

    @cached_property
    def _others(self) -> list[Estimate]:
        """The estimates under the rivals, which are run when a forecast first needs them."""
        if self._rivals is not None:
            return self._rivals
        return [Estimate(self._job._replace(model=model), self._data) for model in self.choice.rivals]

    def _carried(self, data: Data) -> Estimate:
        own, *rivals = (estimate._carried(data) for estimate in (self._own, *self._others))
        return ChosenEstimate(self.choice, own, rivals, self._forecasts_stop_at_zero())

    @cached_property
    def _combined(self) -> Moments:
        """The median of the trends' forecasts, which one wild slope cannot move. Their disagreement adds variance."""
        each = [estimate.output("signal", False) for estimate in (self._own, *self._others)]
        means, variances = map(np.array, zip(*each, strict=True))
        mean = np.median(means, axis=0)
        variance = np.median(variances, axis=0) + np.mean((means - mean) ** 2, axis=0)
        return Moments(np.maximum(mean, 0.0) if self._stops_at_zero else mean, variance)

    @property
    def _is_combined(self) -> bool:
        """Whether it is a forecast that may differ from the chosen model's."""
        return bool(self._rivals) or self._stops_at_zero

    def output(self, name: str, full: bool) -> Moments:
        if not self._is_combined or name == "predicted":
            return self._own.output(name, full)
        mean, variance = self._combined
        return Moments(mean, variance[:, :, None] if full else variance)

    def output_mean(self, name: str) -> Array:
        return self.output(name, False).mean if self._is_combined else self._own.output_mean(name)

    def diagnose(self, truth: Values | None = None) -> "Diagnosis":
        return self._own.diagnose(truth)

    def plot(self, ax: "Panels" = None, level: float = 0.95, kind: str | None = None) -> Any:
        return super().plot(ax, level, plot_kind(self.model, ax, kind))

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the chosen model's paths of the signal, and give each row the combined forecast's mean and variance."""
        if not self._is_combined:
            return self._own._draw(n, rng)
        paths = simulation.signals(self._job, sample(self._job, n, rng, None, pins=True))
        return self.readout.draw(
            simulation.reshaped(paths, self._own.output("signal", False), self.marginal("signal")), rng
        )


register_classes()
