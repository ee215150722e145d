"""Taking pandas objects apart, and putting results into them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Array, floats
from ..model.model import Model
from .dataset import Packed
from .dates import detect_timestamps
from .futures import Futures
from .labels import Labels
from .regressors import regressor_names


class Table(NamedTuple):
    """A call's arguments, with the names of columns replaced by their contents."""

    y: Array
    columns: list[Any] | None
    times: Any
    u: Any
    rows: dict[str, Any]
    by: list[Any]


def numbers(values: Any, name: str) -> Array:
    """Return the numbers in a Series or DataFrame, with NaN for what is missing. They may be the caller's own."""
    dtypes = [values.dtype] if values.ndim == 1 else values.dtypes
    if all(dtype.kind in "fiub" for dtype in dtypes):
        plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
        return values.to_numpy(np.float64) if plain else values.to_numpy(np.float64, na_value=np.nan)
    if values.ndim == 1:
        return floats(values.to_numpy(), name)
    return np.column_stack([numbers(column, f"column {label!r} of {name}") for label, column in values.items()])


def row_values(values: Any, name: str) -> Any:
    """Return the contents of `u` or of a row keyword. A context may hold anything, and its integers stay integers."""
    if name != "context":
        return numbers(values, name)
    dtypes = [values.dtype] if values.ndim == 1 else values.dtypes
    if not all(dtype.kind in "iu" for dtype in dtypes):
        return values.to_numpy()
    return values.to_numpy(object, na_value=None) if values.isna().any(axis=None) else values.to_numpy(np.int64)


class _Columns:
    """Finds what an argument refers to, and remembers which columns are thereby not observations."""

    def __init__(self, y: Any) -> None:
        self.y, self.used = y, set[Any]()
        self.names = list(y.columns) if y.ndim == 2 else []

    def named(self, label: Any, argument: str) -> Any:
        """Return the column or the level of the index with that name, or a table of those in a list."""
        if isinstance(label, list):
            return pd.concat([self.named(each, argument) for each in label], axis=1)
        if label in self.names:
            if self.names.count(label) > 1:
                raise ValueError(f"{argument}={label!r} must name one column, but y has several of that name")
            self.used.add(label)
            return self.y[label]
        if label in self.y.index.names:
            return pd.Series(self.y.index.get_level_values(label), self.y.index, name=label)
        known = self.names + [name for name in self.y.index.names if name is not None]
        raise ValueError(f"{argument}={label!r} must name a column or an index level of y, which has {known}")

    def names_columns(self, value: Any, argument: str) -> bool:
        if isinstance(value, str):
            return True
        is_text = isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)
        return is_text and (argument not in ("times", "context") or value[0] in self.names)

    def row_keyword(self, value: Any, argument: str, model: Model | None) -> Any:
        """Return the columns that a keyword names, in the order given unless they are the regressors' own names."""
        if not self.names_columns(value, argument):
            return value
        table = self.named(value, argument)
        if argument == "X" and model is not None and table.ndim == 2:
            is_by_name = any(set(value) & set(names) for names in regressor_names(model))
            return table if is_by_name else numbers(table, argument)
        return row_values(table, argument)

    def aligned(self, value: Any, argument: str) -> Any:
        is_labelled = isinstance(value, pd.Series | pd.DataFrame)
        return Labels(len(self.y), self.y.index).aligned(value, argument) if is_labelled else value

    def keys(self, by: Any) -> list[Any]:
        if by is None:
            return []
        if pd.api.types.is_scalar(by):
            return [self.named(by, "by")]
        if isinstance(by, list | tuple) and by and all(v in self.names or v in self.y.index.names for v in by):
            return [self.named(label, "by") for label in by]
        by = self.aligned(by, "by")
        if np.ndim(by) != 1 or len(by) != len(self.y):
            raise ValueError(f"by must name columns of y, which has {self.names}, or give a key for each of its rows")
        if isinstance(by, pd.Series) and by.name in self.names and by.equals(self.y[by.name]):
            self.used.add(by.name)
        return [pd.Series(by)]

    def timestamps(self, keys: list[Any]) -> Any:
        """Return the index if it holds timestamps, or else the only level or column that does."""
        index, taken = self.y.index, self.used | ({key.name for key in keys} - {None})
        levels = [index.get_level_values(i) for i, name in enumerate(index.names) if name not in taken]
        found = [stamps for stamps in map(detect_timestamps, levels) if stamps is not None]
        if not found and self.y.ndim == 2:
            others = (column for label, column in self.y.items() if label not in taken)
            found = [s for s in map(detect_timestamps, others) if s is not None]
            self.used.update(stamps.name for stamps in found)
        if len(found) > 1:
            raise ValueError(f"y has timestamps in each of {[stamps.name for stamps in found]}, so pick one as times=")
        return found[0] if found else None


def unpack(y: Any, times: Any, u: Any, by: Any, rows: dict[str, Any], model: Model | None) -> Table:
    """Split a Series or DataFrame into observations and the other arguments that it holds."""
    table = _Columns(y)
    keys, u = table.keys(by), table.row_keyword(u, "u", model)
    rows = {name: table.row_keyword(value, name, model) for name, value in rows.items()}
    times = table.aligned(times, "times")
    if isinstance(times, pd.Series) and times.name in table.names and times.equals(y[times.name]):
        times = times.name
    if times is None:
        times = table.timestamps(keys)
    elif table.names_columns(times, "times"):
        times = table.named(times, "times")
    if table.used:
        y = y.loc[:, [label not in table.used for label in table.names]]
        if not y.shape[1]:
            raise ValueError(f"y must have a column of observations, but has only {table.names}")
    columns = list(y.columns) if y.ndim == 2 else None if y.name is None else [y.name]
    return Table(numbers(y, "y"), columns, times, u, rows, keys)


def group(keys: list[Any]) -> tuple[Any, list[Any]]:
    """Return the number of each row's series, and the series' keys in order of first appearance."""
    for key in keys:
        if key.isna().any():
            raise ValueError(f"by must give every row a key, but row {int(key.isna().argmax())} has none")
    codes, distinct = (pd.Index(keys[0]) if len(keys) == 1 else pd.MultiIndex.from_arrays(keys)).factorize()
    return codes, distinct.tolist()


def state_frame(mean: Array, std: Array, names: list[str], index: Any, keys: dict[Any, Any]) -> Any:
    """Return a table with the keys, each element of the state, and then each one's standard deviation."""
    columns = [*names, *(f"{name}_std" for name in names)]
    frame = pd.DataFrame(np.concatenate([mean.T, std.T]).T, index, columns, copy=False)
    for position, (name, values) in enumerate(keys.items()):
        frame.insert(position, name, values, allow_duplicates=True)
    return frame


def row_index(labels: Any, times: Array | None, rows: int) -> Any:
    """Return the index for a table of results."""
    if labels is not None:
        return labels.copy()
    return pd.RangeIndex(rows) if times is None else pd.Index(times, name="time", copy=True)


def _key_names(by: list[Any] | None) -> list[Any]:
    return ["series" if name is None else name for name in by or [None]]


def long_index(packed: Packed, keys: list[Any], by: list[Any] | None) -> tuple[Any, dict[Any, Any]]:
    """Return the index for the results of many series, and the columns of keys that it lacks."""
    whole, owner = packed.whole, np.repeat(np.arange(len(keys)), np.diff(packed.bounds))
    if by is None:
        rows = np.arange(len(owner)) - packed.bounds[owner]
        times = next(values for values in (whole.labels, whole.times, rows) if values is not None)
        return pd.MultiIndex.from_arrays([owner, times], names=["series", "row" if times is rows else "time"]), {}
    back = packed.arranged(np.arange(len(owner)))
    index, owners = whole.labels[back], pd.Index(keys)[owner[back]]
    return index, {name: owners.get_level_values(i) for i, name in enumerate(_key_names(by)) if name not in index.names}


def stacked(frames: dict[Any, Any], by: list[Any] | None) -> Any:
    """Join the tables of several series, under their keys."""
    return pd.concat(frames, names=_key_names(by))


def stacked_futures(frame: Any, futures: Futures, keys: list[Any], by: list[Any] | None, failed: list[int]) -> Any:
    """Index one table of all the forecasts as `stacked` would theirs, and drop the rows of the series that failed."""
    steps, kept = len(frame) // len(keys), np.delete(np.arange(len(keys)), failed)
    first, *others = (row_index(data.labels, data.times, steps) for data in futures.distinct)
    times = first.append(others).take((steps * futures.which[kept, None] + np.arange(steps)).ravel())
    owners = pd.Index(keys).take(kept.repeat(steps))
    levels = [index.get_level_values(i) for index in (owners, times) for i in range(index.nlevels)]
    rows = (steps * kept[:, None] + np.arange(steps)).ravel()
    return frame.take(rows).set_axis(pd.MultiIndex.from_arrays(levels, names=_key_names(by) + list(first.names)))
