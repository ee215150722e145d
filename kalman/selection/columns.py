"""The estimates of independent columns, which are run apart so that a wide table costs its columns' sum."""

import dataclasses
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array, block_diagonal
from ..data.dataset import Data
from ..inference.job import Job
from ..inference.transforms import transformed
from ..lazy import cached_property
from ..many.quantities import Quantities
from ..pickling import register_classes
from ..results.components import Component, Components
from ..results.estimate import Estimate
from ..results.tables import column_names
from .choice import Choice, Choices, side_by_side
from .estimates import ChosenEstimate, plot_kind
from .excerpts import columns_of

Groups = list[list[int]]
"""The positions in y of the columns that go through each model: one, or a latitude and then its longitude."""


def part_of(data: Data, group: list[int]) -> Data:
    """Return some columns as a series of their own."""
    names = data.columns and [data.columns[i] for i in group]
    return dataclasses.replace(data, series=columns_of(data.series, group), flat=False, columns=names)


def named_choices(choices: list[Choice], groups: Groups, data: Data) -> Choice | Choices:
    """Return the only choice, or else that for each column by its name."""
    by_position = {i: choice for choice, group in zip(choices, groups, strict=True) for i in group}
    named = Choices((name, by_position[i]) for i, name in enumerate(column_names(data)))
    return choices[0] if len(choices) == 1 else named


def _joined(columns: list[Any], order: Any, read: Callable[[Estimate], Array]) -> Array:
    return np.concatenate([read(column) for column in columns], axis=1)[:, order]


class ColumnQuantities(Quantities):
    """A quantity of each column, side by side and then put in an order."""

    def __init__(self, columns: list[Any], name: str, order: Any = slice(None)) -> None:
        super().__init__(partial(_joined, columns, order), operator.attrgetter(name))
        self._columns, self._order = columns, order

    @cached_property
    def cov(self) -> Array:
        """The covariance matrix of each row."""
        return block_diagonal([self._pick(column).cov for column in self._columns])[:, self._order][..., self._order]

    @cached_property
    def nis(self) -> Array:
        """For `innovation`, the normalised innovation squared of each row."""
        each = np.array([self._pick(column).nis for column in self._columns])
        return np.where(np.isnan(each).all(axis=0), np.nan, np.nansum(each, axis=0))


class SideBySide(Estimate):
    """An `Estimate` of several columns, each under a model of its own but for the two of a track.

    What has y's shape is in y's order. `.model` has all the models, and takes each longitude right after its latitude.

    Attributes:
        choice: What was chosen for each column, by its name. For a track alone, its one choice.
    """

    def __init__(self, columns: list[Any], groups: Groups, data: Data) -> None:
        self._columns: list[ChosenEstimate] = columns
        self._groups, self._order = groups, np.argsort(np.concatenate(groups))
        self._data, self.loglik = data, sum(column.loglik for column in columns)
        self.mean = np.hstack([column.mean for column in columns])
        self.choice = named_choices([column.choice for column in columns], groups, data)
        self.predicted = ColumnQuantities(columns, "predicted")  # type: ignore[assignment]
        self.signal, self.expected, self.innovation = (  # type: ignore[assignment]
            ColumnQuantities(columns, name, self._order) for name in ("signal", "expected", "innovation")
        )

    def _in_order(self, each: Iterable[Array]) -> Array:
        """Join an array for each model, with a last axis for its columns."""
        return np.concatenate(list(each), axis=-1)[..., self._order]

    def __repr__(self) -> str:
        return f"<Estimate: {self.kind}, {len(self)} rows of {len(self._order)} columns>\n{self.choice}"

    @cached_property
    def model(self) -> Any:  # type: ignore[override]
        """One model of all the columns."""
        return side_by_side([column.model for column in self._columns])

    @cached_property
    def _job(self) -> Job:  # type: ignore[override]
        """What was asked of all the columns, in the model's order. In a forecast, the start is the first's alone."""
        gate = next((column._job.gate for column in self._columns if column._job.gate), None)
        series = part_of(self._data, np.concatenate(self._groups).tolist()).series
        return self._columns[0]._job._replace(model=self.model, series=series, gate=gate)

    @property
    def y(self) -> Array:
        return self._data.series.y.copy()

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        """The covariance of the state, shape (T, n, n)."""
        return block_diagonal([column.cov for column in self._columns])

    @cached_property
    def std(self) -> Array:
        return np.hstack([column.std for column in self._columns])

    @cached_property
    def names(self) -> list[str]:
        if len(self._columns) == 1:
            return self._columns[0].names
        labels = column_names(self._data)
        pairs = zip(self._groups, self._columns, strict=True)
        return [f"{name}[{', '.join(labels[i] for i in group)}]" for group, column in pairs for name in column.names]

    @cached_property
    def rejected(self) -> Any:
        if len(self._columns) == 1:
            return self._columns[0].rejected
        pairs = zip(self._groups, self._columns, strict=True)
        return self._in_order(np.repeat(column.rejected[:, None], len(group), axis=1) for group, column in pairs)

    @cached_property
    def components(self) -> Components:
        each, parts = [column.components for column in self._columns], {}
        zeros = [np.zeros((2, len(self), len(group))) for group in self._groups]
        for label in dict.fromkeys(label for own in each for label in own):
            pairs = zip(each, zeros, strict=True)
            parts[label] = Component(*self._in_order(np.array(own.get(label, no)) for own, no in pairs))
        return Components(parts, self._data)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        low, high = self._in_order(np.array(column.interval(level)) for column in self._columns)
        return low, high

    def diagnose(self, truth: Any = None) -> Any:
        if self.kind == "forecast":
            return self._columns[0].diagnose()  # It says why a forecast has nothing to check.
        data = part_of(self._data, np.concatenate(self._groups).tolist())
        return Estimate(transformed(self._job), data).diagnose(truth)

    def _carried(self, data: Data) -> Estimate:
        pairs = zip(self._groups, self._columns, strict=True)
        return SideBySide([column._carried(part_of(data, group)) for group, column in pairs], self._groups, data)

    def sample(self, n: int = 1, rng: Any = None) -> Array:
        rng = np.random.default_rng(rng)
        return np.concatenate([column.sample(n, rng) for column in self._columns], axis=2)

    def simulate(self, n: int = 1, rng: Any = None) -> Array:
        rng = np.random.default_rng(rng)
        return self._in_order(column.simulate(n, rng) for column in self._columns)

    @property
    def track(self) -> Estimate:
        """The estimate of the first latitude and longitude alone, or if there are none this one."""
        return next((column for column in self._columns if column.readout.maps), self)

    def plot(self, ax: Any = None, level: float = 0.95, kind: str | None = None) -> Any:
        kind = plot_kind(self.model, ax, kind)
        return Estimate.plot(self.track if kind == "track" else self, ax, level, kind)


register_classes()
