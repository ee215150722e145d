"""The estimates of many series under chosen models, which need not have the same parts."""

import copy
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from ..arrays import Array
from ..data.dataset import Dataset
from ..lazy import cached_property
from ..many import batch
from ..many.estimates import Estimates
from ..many.quantities import Quantities
from ..pickling import register_classes
from ..results.components import Component
from ..results.estimate import Estimate
from .choice import Choices
from .estimates import plot_kind


class ChosenEstimates(Estimates):
    """`Estimates` whose state has every element that any series' has. Where a series lacks one, it is exactly 0."""

    _whole = None  # Nothing may be worked out by one filter for them all.

    @classmethod
    def of_each(cls, dataset: Dataset, jobs: batch.Jobs, each: list[Any]) -> Self:
        errors = {position: one for position, one in enumerate(each) if isinstance(one, Exception)}
        many = cls(dataset, jobs, batch.Results(np.array([getattr(one, "loglik", np.nan) for one in each]), {}, errors))
        many._built = {position: one for position, one in enumerate(each) if position not in errors}
        return many

    @property
    def choice(self) -> Any:
        """What was chosen for all the series, or if they share no model for each, by key."""
        if self._jobs.models is None:
            return self._first.choice  # type: ignore[attr-defined]
        return Choices((key, estimate.choice) for key, estimate in self.items())  # type: ignore[attr-defined]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, estimate in self.items() for name in estimate.names))

    def _widened(self, estimate: Estimate, values: Array, axes: int = 1) -> Array:
        """Give the last axes of an array a place for every element of the state."""
        places = [self.names.index(name) for name in estimate.names]
        wide = np.zeros((*values.shape[:-axes], *[len(self.names)] * axes))
        index: Any = (..., *np.ix_(*[places] * axes))
        wide[index] = values
        return wide

    @cached_property
    def mean(self) -> Array:
        return self._from_each(lambda estimate: self._widened(estimate, estimate.mean))

    @cached_property
    def cov(self) -> Array:
        return self._from_each(lambda estimate: self._widened(estimate, estimate.cov, 2))

    @cached_property
    def std(self) -> Array:
        return self._from_each(lambda estimate: self._widened(estimate, estimate.std))

    @cached_property
    def predicted(self) -> Quantities:
        return Quantities(self._from_each, self._prediction)

    def _prediction(self, estimate: Estimate) -> Any:
        mean, std = (self._widened(estimate, values) for values in (estimate.predicted.mean, estimate.predicted.std))
        cov = self._widened(estimate, estimate.predicted.cov, 2)
        return SimpleNamespace(mean=mean, std=std, cov=cov, interval=Component(mean, std).interval)

    def _draw(self, method: str, estimate: Estimate, n: int, rng: Any) -> Array:
        draws = super()._draw(method, estimate, n, rng)
        return self._widened(estimate, draws) if method == "sample" else draws

    @property
    def components(self) -> dict[str, Quantities]:
        labels = dict.fromkeys(label for _, estimate in self.items() for label in estimate.components)
        return {label: Quantities(self._from_each, partial(self._component, label)) for label in labels}

    def _component(self, name: str, estimate: Estimate) -> Any:
        zeros = np.zeros_like(estimate.expected.mean)
        return estimate.components.get(name, Component(zeros, zeros))

    def plot(self, ax: Any = None, level: float = 0.95, kind: str | None = None) -> Any:
        if (kind := plot_kind(self._first.model, ax, kind)) != "track":
            return super().plot(ax, level, kind)
        shown = copy.copy(self)
        shown._built = {position: getattr(one, "track", one) for position, one in self._built.items()}
        return Estimates.plot(shown, ax, level, kind)


register_classes()
