"""The estimate of one column under a model that was chosen for it."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..data.dataset import Data
from ..inference import simulation
from ..inference.infer import sample
from ..inference.job import Job, Moments
from ..inference.transforms import transformed
from ..pickling import register_classes
from ..results.estimate import Estimate
from ..results.quantities import Expected
from .choice import Choice


class ChosenEstimate(Estimate):
    """An `Estimate` whose `.signal` is `.expected`, whatever the link. A forecast's also draws on the other trends.

    Attributes:
        choice: What was chosen, in words and as code.
    """

    def __init__(self, choice: Choice, own: Estimate, rivals: list[Estimate] | None = None) -> None:
        """Take the estimate under the chosen model, and for a forecast those under its rivals."""
        super().__init__(own._job, own._data, own._outcome)
        self.choice, self._own, self._origin, self._rivals = choice, own, own._origin, rivals

    @classmethod
    def smoothed(cls, choice: Choice, data: Data, method: Any, gate: Any) -> "ChosenEstimate":
        """Smooth a column."""
        return cls(choice, Estimate(transformed(Job(choice.model, data.series, True, method, gate)), data))

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.choice}"

    @property
    def signal(self) -> Expected:  # type: ignore[override]
        """The smooth curve, on y's own scale."""
        return self.expected

    @cached_property
    def _others(self) -> list[Estimate]:
        """The estimates under the rivals, which are run when a forecast first needs them."""
        if self._rivals is not None:
            return self._rivals
        return [Estimate(self._job._replace(model=model), self._data) for model in self.choice.rivals]

    def _carried(self, data: Data) -> Estimate:
        own, *rivals = (estimate._carried(data) for estimate in (self._own, *self._others))
        return ChosenEstimate(self.choice, own, rivals)

    @cached_property
    def _combined(self) -> Moments:
        """The median of the trends' forecasts, which one wild slope cannot move. Their disagreement adds variance."""
        each = [estimate.output("signal", False) for estimate in (self._own, *self._others)]
        means, variances = map(np.array, zip(*each, strict=True))
        mean = np.median(means, axis=0)
        return Moments(mean, np.median(variances, axis=0) + np.mean((means - mean) ** 2, axis=0))

    def output(self, name: str, full: bool) -> Moments:
        if not self._rivals or name == "predicted":
            return self._own.output(name, full)
        mean, variance = self._combined
        return Moments(mean, variance[:, :, None] if full else variance)

    def output_mean(self, name: str) -> Array:
        return self.output(name, False).mean if self._rivals else self._own.output_mean(name)

    def diagnose(self, truth: Any = None) -> Any:
        return self._own.diagnose(truth)

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        """Draw the chosen model's paths of the signal, and give each row the combined forecast's mean and variance."""
        if not self._rivals:
            return self._own._draw(n, rng)
        paths = simulation.signals(self._job, sample(self._job, n, rng, None, pins=True))
        return self.readout.draw(
            simulation.reshaped(paths, self._own.output("signal", False), self.marginal("signal")), rng
        )


register_classes()
