"""The estimates of independent columns, which are run apart so that a wide table costs its columns' sum."""

import dataclasses
import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array, block_diagonal
from ..data.dataset import Data
from ..inference.job import Job
from ..inference.transforms import transformed
from ..many.quantities import Quantities
from ..pickling import register_classes
from ..results.components import Component, Components
from ..results.estimate import Estimate
from ..results.tables import column_names
from .choice import Choices, side_by_side
from .estimates import ChosenEstimate
from .excerpts import column_of


def split(data: Data) -> list[Data]:
    """Return each column as a series of its own."""
    names = data.columns or [None] * data.series.y.shape[1]
    return [
        dataclasses.replace(data, series=column_of(data.series, i), flat=False, columns=data.columns and [name])
        for i, name in enumerate(names)
    ]


def _joined(columns: list[Any], read: Callable[[Estimate], Array]) -> Array:
    return np.concatenate([read(column) for column in columns], axis=1)


class ColumnQuantities(Quantities):
    """A quantity of each column, side by side."""

    def __init__(self, columns: list[Any], name: str) -> None:
        super().__init__(partial(_joined, columns), operator.attrgetter(name))
        self._columns = columns

    @cached_property
    def cov(self) -> Array:
        """The covariance matrix of each row."""
        return block_diagonal([self._pick(column).cov for column in self._columns])

    @cached_property
    def nis(self) -> Array:
        """For `innovation`, the normalised innovation squared of each row."""
        each = np.array([self._pick(column).nis for column in self._columns])
        return np.where(np.isnan(each).all(axis=0), np.nan, np.nansum(each, axis=0))


class SideBySide(Estimate):
    """An `Estimate` of several columns, each under a model of its own. Its `.model` has them all.

    Attributes:
        choice: What was chosen for each column, by its name.
    """

    def __init__(self, columns: list[Any], data: Data) -> None:
        self._columns: list[ChosenEstimate] = columns
        self._data, self.loglik = data, sum(column.loglik for column in columns)
        self.mean = self._joined("mean")
        self.choice = Choices(zip(column_names(data), (column.choice for column in columns), strict=True))
        self.predicted, self.signal, self.expected, self.innovation = (  # type: ignore[assignment]
            ColumnQuantities(columns, name) for name in ("predicted", "signal", "expected", "innovation")
        )

    def _joined(self, name: str) -> Array:
        return _joined(self._columns, operator.attrgetter(name))

    def __repr__(self) -> str:
        return f"<Estimate: {self.kind}, {len(self)} rows of {len(self._columns)} columns>\n{self.choice}"

    @cached_property
    def model(self) -> Any:  # type: ignore[override]
        """One model of all the columns."""
        return side_by_side([column.model for column in self._columns])

    @cached_property
    def _job(self) -> Job:  # type: ignore[override]
        """What was asked of all the columns. In a forecast, the start is that of the first alone."""
        return self._columns[0]._job._replace(model=self.model, series=self._data.series)

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        """The covariance of the state, shape (T, n, n)."""
        return block_diagonal([column.cov for column in self._columns])

    @cached_property
    def std(self) -> Array:
        return self._joined("std")

    @cached_property
    def names(self) -> list[str]:
        pairs = zip(column_names(self._data), self._columns, strict=True)
        return [f"{name}[{label}]" for label, column in pairs for name in column.names]

    @cached_property
    def rejected(self) -> Any:
        return np.column_stack([column.rejected for column in self._columns])

    @cached_property
    def components(self) -> Components:
        each, zeros = [column.components for column in self._columns], np.zeros((len(self), 1))
        parts = {}
        for label in dict.fromkeys(label for own in each for label in own):
            parts[label] = Component(
                *map(np.hstack, zip(*(own.get(label, (zeros, zeros)) for own in each), strict=True))
            )
        return Components(parts, self._data)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        low, high = map(np.hstack, zip(*(column.interval(level) for column in self._columns), strict=True))
        return low, high

    def diagnose(self, truth: Any = None) -> Any:
        if self.kind == "forecast":
            return self._columns[0].diagnose()  # It says why a forecast has nothing to check.
        return Estimate(transformed(self._job), self._data).diagnose(truth)

    def _carried(self, data: Data) -> Estimate:
        return SideBySide([column._carried(own) for column, own in zip(self._columns, split(data), strict=True)], data)

    def sample(self, n: int = 1, rng: Any = None) -> Array:
        rng = np.random.default_rng(rng)
        return np.concatenate([column.sample(n, rng) for column in self._columns], axis=2)

    def simulate(self, n: int = 1, rng: Any = None) -> Array:
        rng = np.random.default_rng(rng)
        return np.concatenate([column.simulate(n, rng) for column in self._columns], axis=2)


register_classes()
