"""The rows that follow each of many series."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.series import Series
from ..pickling import register_classes
from .dataset import Data, Packed, elapsed
from .horizon import future
from .inputs import has_labels


@dataclass
class Futures(Packed):
    """Series that end alike have one future between them.

    Attributes:
        distinct: The futures.
        which: The place among them of each series' own.
    """

    distinct: list[Data] = field(default_factory=list)
    which: Any = None

    def __getitem__(self, position: Any) -> Any:
        position = range(len(self))[position]
        if position in self.faults:
            raise self.faults[position]
        data = self.distinct[self.which[position]]
        return replace(data, series=data.series[:], key=self.key(position))


def row_times(packed: Packed) -> Array:
    """Return the time of each row of each series or future, in the model's unit, end to end."""
    whole, bounds = packed.whole, packed.bounds
    if isinstance(packed, Futures):
        return np.array([data.times for data in packed.distinct])[packed.which].ravel()
    if whole.stamps is None and whole.times is not None:
        return whole.times.copy()
    if whole.stamps is not None and len(whole.series.dt) > 1:  # One sum for them all would round differently.
        return np.concatenate([elapsed(whole.series[packed.span(position)]) for position in range(len(packed))])
    step = 1.0 if whole.stamps is None else whole.series.dt[0, 0]
    return step * (np.arange(bounds[-1]) - bounds[:-1].repeat(np.diff(bounds)))


def _endings(packed: Packed, given: dict[str, Any]) -> Any:
    """Return a number for each series, which is the same for those that are sure to have the same future."""
    whole, lengths = packed.whole, np.diff(packed.bounds)
    has_own_labels = whole.labels is not None and whole.stamps is None and (whole.times is None or whole.labels.name)
    if (
        isinstance(packed, Futures)
        or has_own_labels
        or len(whole.series.dt) > 1
        or has_labels(None, given, [whole.model])
    ):
        return np.arange(len(packed))
    clock = whole.times if whole.stamps is None else whole.stamps.asi8
    if clock is None:
        return lengths
    return np.unique(clock[packed.bounds[1:] - 1], return_inverse=True)[1] * (lengths.max() + 1) + lengths


def _joined(tables: list[Any], which: Any, steps: int) -> Any:
    """Lay the distinct futures' values of one kind end to end, as the series have them."""
    if tables[0] is None or not np.ndim(tables[0]):
        return tables[0]
    stacked = np.stack([np.broadcast_to(table, (steps, *table.shape[1:])) for table in tables])
    return stacked[which].reshape(-1, *stacked.shape[2:])


def futures(packed: Packed, failed: dict[int, Exception], steps: Any, given: dict[str, Any], own: Any) -> Futures:
    """Return what `future` makes of each series that has not failed. `own` has those of `given` that each has alone."""
    endings = np.arange(len(packed)) if own else _endings(packed, given)
    endings = np.where(np.isin(np.arange(len(packed)), list(failed)), -1, endings)
    _, firsts, kinds = np.unique(endings, return_index=True, return_inverse=True)
    distinct, places, faults = list[Data](), np.zeros(len(firsts), int), dict(failed)
    for kind, position in enumerate(firsts.tolist()):
        if position in failed:
            continue
        rows = given | {name: values[position] for name, values in own.items()}
        try:
            distinct.append(future(packed[position], steps, rows.pop("times"), rows.pop("dt"), rows.pop("u"), rows))
            places[kind] = len(distinct) - 1
        except (ValueError, TypeError) as error:
            faults |= dict.fromkeys(np.flatnonzero(kinds == kind).tolist(), error)
    if not distinct:
        raise next(error for position, error in faults.items() if position not in failed)
    which, each = places[kinds], [data.series for data in distinct]
    steps, width = each[0].y.shape
    is_even = all(len(series.dt) == 1 and series.dt[0, 0] == each[0].dt[0, 0] for series in each)
    series = Series(
        np.full((len(packed) * steps, width), np.nan),
        each[0].dt if is_even else _joined([series.dt for series in each], which, steps),
        _joined([series.u for series in each], which, steps),
        {name: _joined([series.rows[name] for series in each], which, steps) for name in each[0].rows},
    )
    whole, bounds = Data(series, distinct[0].flat, columns=distinct[0].columns), np.arange(len(packed) + 1) * steps
    return Futures(whole, bounds, None, faults, packed.by, packed.keys, distinct, which)


register_classes()
