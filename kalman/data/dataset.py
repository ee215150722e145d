"""The checked input of a call: one series, or many laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.series import Series
from ..model.model import Model


@dataclass
class Data:
    """A series, with what is needed to give results back in the user's own terms.

    Attributes:
        flat: Whether y came as shape (T,).
        times: The time of each row in the model's unit, or None if they are 0, 1, 2 and so on.
        labels: y's pandas index, or else the timestamps, or None.
        columns: The name of each column of y, or None.
        stamps: The timestamps, as a pandas index, if the times came as such.
        unit: The unit in which they were counted.
        period: For a forecast, the period of the timestamps that it carries on.
        model: The model of the call, whose names and labelled tables a forecast's rows are matched to.
        time_name: The name of the column or index that the times came from.
        key: For one series of a long table, the name and the value of each of `by`.
        has_row_ids: Whether the index of a long table tells all its rows apart, so that the labels which follow one
            series may be those of the next. It is noted only where a model's own tables could be misread by them.
    """

    series: Series
    flat: bool
    times: Array | None = None
    labels: Any = None
    columns: list[Any] | None = None
    stamps: Any = None
    unit: str | None = None
    period: str | None = None
    model: Model | None = None
    time_name: Any = None
    key: tuple[tuple[Any, Any], ...] = ()
    has_row_ids: bool = False

    def shaped(self, columns: Array) -> Array:
        """Return an array of shape (T, m) in y's own shape."""
        return columns[:, 0] if self.flat else columns


@dataclass
class Packed(Sequence[Data]):
    """Many series end to end, so that nothing is done for each until it is asked for.

    Attributes:
        whole: All the rows, one series after another. Its `times` are those that were given as numbers.
        bounds: The row at which each series starts, and then the number of rows.
        order: For a long table, the table's row for each row here. For an array, None.
        faults: What is wrong with the times of some series, by position. Asking for such a series raises it.
        by, keys: For a long table, as in `Dataset`.
    """

    whole: Data
    bounds: Any
    order: Any = None
    faults: dict[int, Exception] = field(default_factory=dict)
    by: list[Any] | None = None
    keys: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def span(self, position: int) -> slice:
        """Return the rows of one series."""
        return slice(*self.bounds[position : position + 2].tolist())

    def __getitem__(self, position: Any) -> Any:
        position = range(len(self))[position]
        if position in self.faults:
            raise self.faults[position]
        whole, span = self.whole, self.span(position)
        series = whole.series[span]
        times, labels, stamps = (v if v is None else v[span] for v in (whole.times, whole.labels, whole.stamps))
        if stamps is not None:
            times = elapsed(series)
        return replace(whole, series=series, times=times, labels=labels, stamps=stamps, key=self.key(position))

    def key(self, position: int) -> tuple[tuple[Any, Any], ...]:
        """Return `Data.key` for one series."""
        if not (self.by and self.keys):
            return ()
        return tuple(zip(self.by, self.keys[position] if len(self.by) > 1 else [self.keys[position]], strict=True))

    def arranged(self, rows: Any) -> Any:
        """Return what has an entry for each row here in the caller's layout: (B, T, ...), or the table's order."""
        if self.order is None:
            return rows.reshape(len(self), self.bounds[1], *rows.shape[1:])
        result = np.empty_like(rows)
        result[self.order] = rows
        return result


def elapsed(series: Series) -> Array:
    """Return the time of each row since the first."""
    if len(series.dt) == 1:
        times = np.arange(0.0, len(series))
        times *= series.dt[0, 0]
        return times
    return np.cumsum(series.dt[:, 0])


@dataclass
class Dataset:
    """All the series of a call.

    Attributes:
        keys: What each of many series is called, or None if the call was for one.
        unit: The unit in which timestamps were counted, if there were any.
        by: The names of the columns that the keys came from, for a long table.
    """

    items: Sequence[Data]
    keys: list[Any] | None = None
    unit: str | None = None
    by: list[Any] | None = None

    def only(self, executor: Any, shared: bool = True) -> Data:
        """Return the series of a call that was for one."""
        if not shared:
            raise ValueError("shared=False is for many series, but y is one. Many are (B, T, m), or come with by=")
        if executor is not None:
            raise ValueError("executor= shares out many series, but y is one. Many are (B, T, m), or come with by=")
        return self.items[0]
