"""Rows of data that have been read, and the order of their times."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.regressors import regressor_positions
from ..model.model import Model
from .header import Note


class Table(NamedTuple):
    """Rows of data, indexed by their rows in the file.

    Attributes:
        times: An index of numbers or timestamps, or None.
        keys: The columns that tell series apart, as text. There may be none.
        row_keywords: The values of such as `exposure`.
        regressors: The columns that explain the values. There may be none.
    """

    values: pd.DataFrame
    times: Any
    keys: pd.DataFrame
    row_keywords: dict[str, Any]
    regressors: pd.DataFrame

    @property
    def has_timestamps(self) -> bool:
        """Whether there are times, and they are not plain numbers."""
        return self.times is not None and self.times.dtype.kind != "f"

    def take(self, positions: Any) -> "Table":
        """Return some of the rows."""
        times = None if self.times is None else self.times[positions]
        row_keywords = {name: column[positions] for name, column in self.row_keywords.items()}
        return Table(
            self.values.iloc[positions], times, self.keys.iloc[positions], row_keywords, self.regressors.iloc[positions]
        )

    def keywords_for(self, names: list[str], model: Model | None) -> dict[str, Any]:
        """Return the row keywords for some columns of values. Each has one column for all, or one for each."""
        places = self.values.columns.get_indexer(names)
        rows = {name: given[:, places] if given.shape[1] > 1 else given for name, given in self.row_keywords.items()}
        if self.regressors.shape[1]:
            order = model and regressor_positions(self.regressors.columns, model)
            rows["X"] = self.regressors.to_numpy()[:, order or slice(None)]
        return rows

    def key_texts(self) -> Any:
        """Return one key for each row."""
        first, *others = (column for _, column in self.keys.items())
        return (first.str.cat(others, sep=", ") if others else first).to_numpy(object)

    def series(self) -> list[Any]:
        """Return the positions of the rows of each series."""
        if self.keys.empty:
            return [np.arange(len(self.values))]
        return list(self.keys.groupby(self.key_texts(), sort=False).indices.values())

    def rises(self) -> bool:
        """Say whether each time is later than the one before it in its series."""
        return all(times.is_monotonic_increasing and times.is_unique for times in map(self.times.take, self.series()))


def oldest_first(table: Table, note: Note) -> Table:
    """Turn over a table that has its newest row first."""
    series = [table.times[rows] for rows in table.series()]
    if all(t.is_monotonic_decreasing for t in series) and not all(t.is_monotonic_increasing for t in series):
        note("the newest row is first, so the rows were turned over")
        return table.take(slice(None, None, -1))
    return table


def split_future(table: Table, steps: int | None) -> tuple[Table, list[Table]]:
    """Return the rows up to each series' last value, and for each series the rows after it that are to be forecast."""
    has_value, is_past, futures = table.values.notna().any(axis=1).to_numpy(), np.ones(len(table.values), bool), []
    for rows in table.series():
        if not has_value[rows].any():
            which = f" of {table.key_texts()[rows[0]]!r}" if table.keys.shape[1] else ""
            raise ValueError(f"no row{which} has a value, so there is nothing to forecast from")
        last = np.flatnonzero(has_value[rows])[-1]
        ahead = rows[last + 1 :]
        if len(ahead) < (steps or 1):
            raise ValueError(
                f"a forecast needs the future values of {', '.join(map(repr, table.regressors))}, but {len(ahead)} "
                f"row(s) follow the last value, in row {table.values.index[rows[last]]}. Add a row for each of the "
                f"{f'{steps} ' if steps else ''}steps, with its regressors and with "
                f"{', '.join(map(repr, table.values))} left empty"
            )
        is_past[ahead] = False
        futures.append(table.take(ahead[:steps]))
    return table.take(is_past), futures


def check_order(times: Any, rows: Any) -> None:
    """Raise an error at the first time that is before the one above it."""
    if not times.is_monotonic_increasing:
        at = int(np.argmax(times[1:] < times[:-1])) + 1
        raise ValueError(
            f"row {rows[at]}, column {times.name!r}: the time goes back from {times[at - 1]} to {times[at]}. "
            "Sort the rows, name the column that tells series apart with --by, or pass --no-time"
        )
