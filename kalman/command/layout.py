"""Choosing which columns are the times, the values and the keys of separate series, and reading them."""

import re
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from . import cells
from .sheet import Header, NoData, Note

_TIME_NAME = re.compile(
    r"(t|ts|time|times|timestamp|date|datetime|epoch|elapsed|step|index|year|month|week|day|seconds?|jahr|monat|datum|zeit)"
    r"( ?[(\[].*|[ _](s|ms|us|ns|sec|min|h|utc))?",
    re.IGNORECASE,
)
_KEY_NAME = re.compile(r"(.*[ _])?(id|key|series|group|trip|track|run|station|site|store|sensor|device)", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?(total|sum|summe|mean|average)s?:?", re.IGNORECASE)


class Table(NamedTuple):
    """Rows of data, indexed by their rows in the file.

    Attributes:
        times: An index of numbers or timestamps, or None.
        keys: The columns that tell series apart, as text. There may be none.
        extras: The values of row keywords such as `exposure`.
    """

    values: pd.DataFrame
    times: Any
    keys: pd.DataFrame
    extras: dict[str, Any]

    def take(self, positions: Any) -> "Table":
        """Return some of the rows."""
        times = None if self.times is None else self.times[positions]
        extras = {name: column[positions] for name, column in self.extras.items()}
        return Table(self.values.iloc[positions], times, self.keys.iloc[positions], extras)

    def key_texts(self) -> Any:
        """Return one key for each row."""
        first, *others = (column for _, column in self.keys.items())
        return (first.str.cat(others, sep=", ") if others else first).to_numpy(object)

    def series(self) -> list[Any]:
        """Return the positions of the rows of each series."""
        if not self.keys.shape[1]:
            return [slice(None)]
        codes = pd.factorize(self.key_texts())[0]
        return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


class Layout:
    """What each column of a table is for. The first rows settle it, and later ones are read in the same way."""

    def __init__(self, header: Header, body: pd.DataFrame, options: Namespace, delimiter: str, whole: bool) -> None:
        """Unless `body` is the `whole` table, empty columns may fill later, and even steps prove nothing."""
        self.header, self.options, self._is_whole = header, options, whole
        self.by = self._named(options.by, "--by")
        self.extras = {name: self._named(getattr(options, name), f"--{name}") for name in ("exposure", "trials")}
        self.extras = {name: columns for name, columns in self.extras.items() if columns}
        values = self._named(options.columns, "--columns")
        taken = [*self.by, *values, *sum(self.extras.values(), [])]
        numeric = [name for name, kind in header.kinds.items() if kind == "number" or (kind == "empty" and not whole)]
        self.time = self._named(options.time, "--time")
        if len(self.time) > 3:
            raise ValueError("--time must name one column, a date and a clock, or a year, a month and perhaps a day")
        if not options.time and not options.no_time:
            self.time = self._find_time(body, [name for name in header.kinds if name not in taken])
        self.values = values or [name for name in numeric if name not in taken + self.time]
        if not self.values:
            raise NoData(f"no column has values to work on. The columns are {', '.join(map(repr, header.kinds))}")
        for name, columns in self.extras.items():
            if len(columns) not in (1, len(self.values)):
                raise ValueError(f"--{name} must name one column, or one for each of {', '.join(self.values)}")
        self.has_clock = any(":" in cell for name in self.time for cell in body[name].iloc[:1])
        self.delimiter, self.decimal = delimiter, options.decimal
        self.formats = [options.date_format] if options.date_format else []

    def groups(self, together: bool) -> list[list[str]]:
        """Return the columns of values in the groups that go through a model."""
        return [self.values] if together else [[name] for name in self.values]

    def extras_of(self, table: Table, names: list[str]) -> dict[str, Any]:
        """Return the row keywords for some columns of values. Each has one column for all, or one for each."""
        places = [self.values.index(name) for name in names]
        return {name: values[:, places] if values.shape[1] > 1 else values for name, values in table.extras.items()}

    @staticmethod
    def has_stamps(table: Table) -> bool:
        """Say whether the times are timestamps."""
        return table.times is not None and table.times.dtype.kind != "f"

    def _named(self, wanted: list[str] | None, option: str) -> list[str]:
        """Find columns by name in any case, or by number. A list may be one argument, with commas."""
        names = list(self.header.kinds)
        known = {str(i + 1): name for i, name in self.header.names.items()}
        known |= {name.casefold(): name for name in names} | {name: name for name in names}
        found = []
        for word in (word for text in wanted or () for word in ([text] if text in known else text.split(","))):
            if (name := known.get(word.strip(), known.get(word.strip().casefold()))) is None:
                raise ValueError(f"{option}: there is no column {word!r}, only {', '.join(map(repr, names))}")
            found.append(name)
        return list(dict.fromkeys(found))

    def _find_time(self, body: pd.DataFrame, free: list[str]) -> list[str]:
        """Return the column of times, or those that make them up: a date and a clock, or a year, month and day."""
        kinds, lower = self.header.kinds, {name.casefold(): name for name in free}
        if stamps := [name for name in free if kinds[name] == "time"]:
            clocks = [name for name in stamps if self._formats_of(body[name]) == [cells.CLOCK]]
            return [name for name in stamps if name not in clocks][:1] + clocks[:1]
        numeric = [name for name in free if kinds[name] == "number"]
        for parts in (("month", "day"), ("month",), ("quarter",), ("week",)):
            if lower.get("year") in numeric and lower.keys() >= {*parts}:
                return [lower[part] for part in ("year", *parts)]
        named = [name for name in free if _TIME_NAME.fullmatch(name)]
        if named and (kinds[named[0]] != "word" or named[0].casefold() in ("date", "time") or self.options.date_format):
            return sorted(named, key=lambda name: name.casefold() == "index")[:1]
        first = next(iter(kinds))
        if self._is_whole and first in numeric and (len(numeric) > 1 or self.options.columns):
            steps = np.diff(pd.to_numeric(body[first].iloc[:1000].astype(object), errors="coerce"))
            is_even = len(steps) > 1 and np.allclose(steps, steps[0], rtol=1e-6, atol=0)
            if (steps > 0).all() and (is_even or (first in self.header.untitled and len(steps) >= 10)):
                return [first]
        return []

    def _formats_of(self, column: pd.Series) -> list[str]:
        formats = next(filter(None, map(cells.time_formats, column.iloc[:100])), [])
        if self.options.order and any(re.match("%[dm].%[dm]", spelling) for spelling in formats):
            return [spelling for spelling in formats if spelling.startswith(self.options.order)] or formats
        return formats

    def _times(self, body: pd.DataFrame) -> Any:
        column = body[self.time[0]]
        if (absent := column.isin(cells.MISSING)).any():
            cells.refuse(column, absent, "is not a time, and every row with values needs one")
        if self.header.kinds[column.name] == "number" and not self.formats:
            if len(self.time) > 1:
                return cells.calendar_dates(body[self.time])
            for spelling, pattern in (("%Y%m%d", r"(19|20)\d\d[01]\d[0-3]\d"), ("%Y%m", r"(19|20)\d\d(0[1-9]|1[0-2])")):
                if re.search("date|day|month", str(column.name), re.I) and column.str.fullmatch(pattern).all():
                    return cells.timestamps(column, [spelling])[0]
            times = pd.Index(cells.numbers(column, self.decimal or "."))
            if str(column.name).casefold() in ("date", "datum") and times.min() > 10_000 and times.max() < 80_000:
                return pd.to_datetime(times, unit="D", origin="1899-12-30").round("s")  # As spreadsheets count days.
            return times
        column = cells.local_dates(column) if self._is_whole and not self.formats else column
        formats = self.formats or self._formats_of(column)
        if not formats:
            cells.refuse(column, True, "is not a known spelling of time. Pass --date-format, or --no-time")
        stamps, self.formats = cells.timestamps(column, formats)
        for name in self.time[1:]:
            stamps = (stamps + cells.timestamps(body[name], [cells.CLOCK])[0]).rename(column.name)
        return stamps

    def read(self, body: pd.DataFrame) -> Table:
        """Read rows of text. Where there are times, a row with nothing in it is no row at all."""
        if self.time:
            body = body[~body.isin(cells.MISSING).all(axis=1).to_numpy(bool)]
        measured = [
            *self.values,
            *sum(self.extras.values(), []),
            *(n for n in self.time if self.header.kinds[n] == "number"),
        ]
        self.decimal = self.decimal or cells.decimal_mark((body[name] for name in measured), self.delimiter)

        def numbers(names: list[str]) -> pd.DataFrame:
            return pd.DataFrame({name: cells.numbers(body[name], self.decimal or ".") for name in names})

        times = self._times(body) if self.time and len(body) else None
        extras = {name: numbers(columns).to_numpy() for name, columns in self.extras.items()}
        return Table(numbers(self.values), times, body[self.by], extras)

    def describe(self) -> str:
        """Say what was chosen."""
        unused = [name for name in self.header.kinds if name not in self.time + self.values + self.by]
        unused = [name for name in unused if name not in sum(self.extras.values(), [])]
        roles = {"time": self.time, "values": self.values, "a series for each": self.by, "not used": unused}
        said = [f"{role}: {', '.join(map(repr, names))}" for role, names in roles.items() if names]
        return "; ".join(said if self.time else ["no time column, so rows are 1 apart", *said])


def without_footer(body: pd.DataFrame, note: Note) -> pd.DataFrame:
    """Drop empty rows from the end, and a row of totals."""
    filled = np.flatnonzero((body != "").any(axis=1))
    body = body.iloc[: filled.max(initial=0) + 1]
    if len(body) > 1 and any(_TOTAL.fullmatch(last) and last != before for before, last in body.iloc[-2:].T.to_numpy()):
        note(f"skipped row {body.index[-1]}, which holds totals")
        return body.iloc[:-1]
    return body


def _rises(table: Table) -> bool:
    return all(table.times[rows].is_monotonic_increasing and table.times[rows].is_unique for rows in table.series())


def find_series(table: Table, body: pd.DataFrame, layout: Layout) -> Table:
    """Where the times repeat or go back, look for a column of keys under each of which they rise."""
    if table.times is None or layout.by or _rises(table):
        return table
    for name, kind in layout.header.kinds.items():
        is_needed = name in layout.values and (layout.options.columns or len(layout.values) == 1)
        if (kind == "word" or _KEY_NAME.fullmatch(name)) and not is_needed:
            keyed = table._replace(keys=body.loc[table.values.index, [name]])
            if 3 * keyed.keys[name].nunique() <= len(keyed.keys) and _rises(keyed):
                layout.by, layout.values = [name], [other for other in layout.values if other != name]
                return keyed._replace(values=table.values[layout.values])
    return table


def in_order(table: Table, note: Note) -> Table:
    """Turn over a table that has its newest row first. Any other step back in time is an error."""
    if table.times is None:
        return table
    series = table.series()
    if all(table.times[rows].is_monotonic_decreasing for rows in series) and not all(
        table.times[rows].is_monotonic_increasing for rows in series
    ):
        note("the newest row is first, so the rows were turned over")
        return table.take(slice(None, None, -1))
    for rows in series:
        check_order(table.times[rows], table.values.index[rows])
    if not _rises(table):
        note("some times repeat, and those rows count as readings of the same moment. For separate series, pass --by")
    return table


def check_order(times: Any, rows: Any) -> None:
    """Raise an error at the first time that is before the one above it."""
    if not times.is_monotonic_increasing:
        at = int(np.argmax(times[1:] < times[:-1])) + 1
        raise ValueError(
            f"row {rows[at]}, column {times.name!r}: the time goes back from {times[at - 1]} to {times[at]}. "
            "Sort the rows, name the column that tells series apart with --by, or pass --no-time"
        )
