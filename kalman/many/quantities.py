"""Quantities of many series, laid out as the series were."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..data.dataset import Data
from ..inference import simulation
from ..inference.job import Moments, Outcome
from ..inference.predictive import Marginal
from ..lazy import cached_property
from ..results.estimate import Estimate
from . import batch, marginals


class Whole(Estimate):
    """Series end to end, as the source of quantities that need no Python for each series.

    Args:
        alone: Gives the estimate of the series at a position, or None if it failed.
    """

    _origin: "Whole | None" = None

    def __init__(self, jobs: batch.Jobs, data: Data, results: batch.Results, alone: Callable[[int], Any]) -> None:
        self._alone = alone
        self._jobs, self._job, self._data, self.model = jobs, jobs.template, data, jobs.template.model
        self.mean, self._outputs, self._results = results.outputs["state"].mean, {}, results
        rejected = None if results.rejected is None else results.rejected == 1
        self._outcome = Outcome(np.nan, {"state": Moments(self.mean, np.empty(0))}, np.empty(0), rejected)

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        return self._results.spread_out(self._results.outputs["state"].spread, self._jobs.bounds)

    def _run_again(self, wanted: tuple[str, ...], full: bool) -> dict[str, Moments]:
        return batch.run(self._jobs, wanted, full, None, self._results.verdict).outputs

    def has_marginal(self, name: str) -> bool:
        """Say whether that needs no Python for each series. Counts and amounts make it depend on the other rows."""
        if not self._job.measurement.is_skewed:
            return True
        past = self if self._origin is None else self._origin
        has_origin = self._origin is not None and len(self) > 0 and past.kind != "forecast"
        return (has_origin or (self.kind == "smoothed" and name == "signal")) and marginals.can_be_together(past._jobs)

    def marginal(self, name: str) -> Marginal:
        return self._skewed if self._job.measurement.is_skewed else super().marginal(name)

    @cached_property
    def _skewed(self) -> Marginal:
        origin = None if self._origin is None else (self._origin._jobs, self._origin.output("signal", False))

        def alone(position: int) -> Marginal | None:
            return None if (estimate := self._alone(position)) is None else estimate.marginal("signal")

        return marginals.signals(self._jobs, self.output("signal", False), origin, alone)

    def paths(self, n: int, rng: np.random.Generator) -> tuple[Array, list[int]]:
        """Return what `sample` draws, shape (n, rows, states), and the series that must draw their own alone."""
        if self.kind != "filtered":
            return batch.draw(self._jobs, self._results, n, rng)
        jobs = replace(self._jobs, template=self._job._replace(smooth=True))
        if jobs.is_compiled and "state" in (smoothed := batch.run(jobs, ("state",))).outputs:
            return batch.draw(jobs, smoothed, n, rng)
        return np.full((n, *self.mean.shape), np.nan), list(range(len(jobs)))

    def readings(self, n: int, rng: np.random.Generator) -> tuple[Array, list[int]]:
        """Do the same for `simulate`, if the model is linear and `has_marginal("signal")`."""
        self._require_noise("a draw of y")
        paths, left = self.paths(n, rng)
        signals, is_skewed = simulation.signals(self._job, paths), self._job.measurement.is_skewed
        return self._shaped_as_y(self._draw_at(signals, is_skewed, rng)), left


class Quantities:
    """A quantity of each series, such as its signal, laid out as the series were."""

    def __init__(self, gather: Callable[..., Any], pick: Callable[[Estimate], Any]) -> None:
        self._gather, self._pick = gather, pick

    def _gathered(self, read: Callable[[Any], Any]) -> Any:
        return self._gather(lambda estimate: read(self._pick(estimate)))

    @cached_property
    def mean(self) -> Array:
        """The mean of each element."""
        return self._gathered(lambda quantity: quantity.mean)

    @cached_property
    def median(self) -> Array:
        """For `expected`, the response at the median of the signal."""
        return self._gathered(lambda quantity: quantity.median)

    @cached_property
    def std(self) -> Array:
        """The standard deviation of each element."""
        return self._gathered(lambda quantity: quantity.std)

    @cached_property
    def cov(self) -> Array:
        """The covariance matrix of each row."""
        return self._gathered(lambda quantity: quantity.cov)

    @cached_property
    def nis(self) -> Array:
        """For `innovation`, the normalised innovation squared of each row."""
        return self._gathered(lambda quantity: quantity.nis)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of the central interval with that probability."""
        both = self._gathered(lambda quantity: np.stack(quantity.interval(level), axis=-1))
        return both[..., 0], both[..., 1]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.mean, dtype=dtype)

    def __repr__(self) -> str:
        return f"Quantities(mean={self.mean!r}, std={self.std!r})"
