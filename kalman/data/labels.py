"""Matching the rows and columns of a pandas object to those of y, by label."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .dates import are_timestamps, detect_timestamps

BY_POSITION = "or pass its .to_numpy() to match by position"


def are_row_numbers(index: Any) -> bool:
    """Say whether an index is of integers, and has no name."""
    return index.name is None and index.dtype.kind in "iu"


def is_default(index: Any) -> bool:
    """Say whether an index is 0, 1, 2 and so on with no name, as pandas makes when it is given none."""
    return are_row_numbers(index) and index.equals(pd.RangeIndex(len(index)))


def _parsed(index: Any) -> Any:
    """Return an index with dates in any spelling turned into timestamps, which compare by the instant."""
    if isinstance(index, pd.MultiIndex):
        return pd.MultiIndex.from_arrays([_parsed(index.get_level_values(i)) for i in range(index.nlevels)])
    stamps = detect_timestamps(index)
    return index if stamps is None else stamps


@dataclass
class Labels:
    """All that the rows and columns of y, or of a forecast, are called.

    Attributes:
        length: The number of rows.
        index: Their index, or None.
        times: Their times as an index, named as the column that they came from, or None.
        keys: For a long table, an index for each of `by` with the key of every row.
        columns: The names of y's columns, or None.
        of_many: Whether the rows are those of several series.
        of_forecast: Whether they are those of a forecast.
    """

    length: int
    index: Any = None
    times: Any = None
    keys: list[Any] = field(default_factory=list)
    columns: list[Any] | None = None
    of_many: bool = False
    of_forecast: bool = False

    def positions(self, index: Any, name: str) -> Any:
        """Return the position in a table's index of each row here, or None if either side has no labels."""
        if self.index is not None and index.equals(self.index):
            return np.arange(self.length)
        theirs = _parsed(index)
        ours = self._counterpart(theirs, name)
        if ours is None:
            return None
        if ours.equals(theirs):
            return np.arange(self.length)
        if not theirs.is_unique:
            raise ValueError(
                f"{name} cannot be matched to {self._owner} by label, because its index has "
                f"{theirs[theirs.duplicated()].tolist()[0]} more than once. Give each row its own label, {BY_POSITION}"
            )
        found = theirs.get_indexer(ours)
        if (found < 0).any():
            lacking = ours[found < 0].tolist()
            kinds = "" if ours.dtype == theirs.dtype else f" (its labels are {theirs.dtype}, and those {ours.dtype})"
            advice = "Pass the new rows' values by keyword," if self.of_forecast else "Add those rows,"
            raise ValueError(
                f"{name} lacks {len(lacking)} of the {self.length} rows of {self._owner}{kinds}, the first of them "
                f"{lacking[0]}. {advice} {BY_POSITION}"
            )
        return found

    @property
    def _owner(self) -> str:
        return "the forecast" if self.of_forecast else "y"

    def _counterpart(self, theirs: Any, name: str) -> Any:
        """Return the labels here that an index speaks of, or None if there is nothing to compare."""
        own = [] if self.index is None else [self.index.get_level_values(i) for i in range(self.index.nlevels)]
        named = {one.name: one for one in (*own, *self.keys, self.times) if one is not None and one.name is not None}
        ours: Any = None if self.index is None else _parsed(self.index)
        if all(level in named for level in theirs.names):
            levels = [_parsed(named[level]) for level in theirs.names]
            return pd.MultiIndex.from_arrays(levels) if theirs.nlevels > 1 else levels[0]
        if are_timestamps(theirs) and are_timestamps(self.times) and not are_timestamps(ours):
            return self.times
        has_index = ours is not None and not self._has_no_labels(ours, theirs)
        is_by_key_and_date = theirs.nlevels == len(self.keys) + 1 > 1 and are_timestamps(self.times)
        if is_by_key_and_date and not (has_index and ours.nlevels > 1):
            return pd.MultiIndex.from_arrays([*map(_parsed, self.keys), self.times])
        if not has_index:
            # Dates beside other labels may well be in another order, so only plain row numbers go by position.
            return self.times if are_timestamps(self.times) and not self._has_no_labels(theirs, self.times) else None
        if self._has_no_labels(theirs, ours):
            return None
        if ours.nlevels != theirs.nlevels:
            raise ValueError(
                f"{name} cannot be matched to {self._owner} by label, because its index has the levels "
                f"{list(theirs.names)} and not {list(ours.names)}. Name its levels as those are, {BY_POSITION}"
            )
        if are_row_numbers(ours) and not ours.is_unique:
            raise ValueError(
                f"{name} cannot be matched to y by label, because y's row numbers repeat. "
                f"Give it y's index, {BY_POSITION}"
            )
        return ours

    def _has_no_labels(self, index: Any, other: Any) -> bool:
        """Say whether an index only counts its rows, beside another that is of a different kind."""
        # A forecast's inputs are often the end of a longer table, and keep its row numbers.
        counts = are_row_numbers(index) and index.is_monotonic_increasing if self.of_forecast else is_default(index)
        if not counts:
            return False
        if other.dtype.kind not in "iu":
            return True
        if other.name is None:  # Both are row numbers, unless the other's repeat, as they do after `concat`.
            return not other.is_unique and len(other) == len(index)
        return not other.isin(index).all()

    def aligned(self, table: Any, name: str) -> Any:
        """Return a Series or DataFrame that was passed to a call, with its rows in the order of those here."""
        if self.of_forecast and is_default(table.index) and len(table) == self.length:
            return table
        positions = self.positions(table.index, name)
        return table if positions is None else table.iloc[positions]


def column_positions(theirs: Any, columns: list[Any] | None, name: str) -> Any:
    """Return the column of a table for each of y's columns, or None if they go by position."""
    if columns is None or list(theirs) == columns:
        return None
    if len(theirs) == 1 and (len(columns) == 1 or theirs[0] not in columns):
        return None  # One column serves them all.
    counts = Counter(theirs)
    unmatched = [label for label in columns if counts[label] != 1 or columns.count(label) > 1]
    if not unmatched:
        return [theirs.get_loc(label) for label in columns]
    if is_default(theirs) or is_default(pd.Index(columns)):
        return None
    raise ValueError(
        f"{name} must have one column named as each of y's, {columns}, but {unmatched[0]!r} cannot be matched in "
        f"{list(theirs)}. Rename its columns, {BY_POSITION}"
    )
