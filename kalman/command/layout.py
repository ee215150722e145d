"""Choosing which columns are the times, the values and the keys of separate series, and reading them."""

import contextlib
import re
import shlex
from argparse import Namespace
from typing import Any

import pandas as pd

from ..model.model import Model
from . import cells, time_column, times
from .header import NoData, Schema
from .table import Table

ROWS_PER_SERIES = 3
"""A column is taken for keys only if its series are this long on average. Times rise under any column of labels."""
_KEY_NAME = re.compile(r"(.*[ _])?(id|key|series|group|trip|track|run|station|site|store|sensor|device)", re.IGNORECASE)
_FLAGS = {spell(str(flag)): str(int(flag)) for flag in (False, True) for spell in (str, str.lower, str.upper)}
"""A regressor may be True or False, as pandas, JSON and spreadsheets write them."""


class Layout:
    """What each column of a table is for. The first rows settle it, and later ones are read in the same way.

    Attributes:
        time, values, by, regressors: The names of the columns in each role.
        row_keywords: Those of the columns for `exposure` and `trials`, if there are any.
    """

    def __init__(self, header: Schema, body: pd.DataFrame, options: Namespace, delimiter: str, is_whole: bool) -> None:
        """Unless `body` is the whole table, empty columns may fill later, and even steps prove nothing."""
        self.header, self.options, self.is_whole = header, options, is_whole
        self.delimiter, self.decimal = delimiter, "." if header.types else options.decimal
        self.formats = [options.date_format] if options.date_format else []
        self._key_spellings: dict[Any, str] = {}
        self._may_be_serial = False

        self.by, self.time, self.values = self._named("by"), self._named("time"), self._named("columns")
        self.row_keywords = {name: self._named(name) for name in ("exposure", "trials") if getattr(options, name)}
        self.regressors = self._named("regressors")
        passed_over: list[str] = []
        if not options.time and not options.no_time:
            self.time, passed_over = self._find_time(body)
        kinds = ("number",) if is_whole else ("number", "empty")
        self.values = self.values or [n for n in self._unused() if header.kinds[n] in kinds and n not in passed_over]
        self._clock = [n for n in self.time[1:] if header.kinds[n] == "time" or n.casefold() in times.CLOCK_PARTS]
        self.has_clock = bool(self._clock) or any(":" in cell for name in self.time for cell in body[name].iloc[:1])
        self._check(body)

    def _check(self, body: pd.DataFrame) -> None:
        if not self.values:
            raise NoData(f"no column has values to work on. The columns are {', '.join(map(repr, self.header.kinds))}")
        if both := [name for name in self.regressors if name in self.values]:
            raise ValueError(f"{both[0]!r} cannot explain itself, so leave it out of --columns or of --regressors")
        for name in self._numeric() if self.header.types else ():
            if self.header.kinds[name] in ("word", "time"):
                raise ValueError(f"column {name!r} must hold numbers, but holds {self.header.types[name]}")
        if len(self.time) - len(self._clock) > 3:
            raise ValueError("--time must name one column, a date and a clock, or a year, a month and perhaps a day")
        for name, columns in self.row_keywords.items():
            if len(columns) not in (1, len(self.values)):
                raise ValueError(f"--{name} must name one column, or one for each of {', '.join(self.values)}")
        # With times, such a row is dropped for having none. Without them, it would move every other row by a step.
        if not self.time and self.header.start > 1 and set(body.iloc[0]) - {""} == {"-"}:
            fault = "may be a unit or a missing value. Delete the row if it holds units, and otherwise write NaN"
            cells.refuse(body[body.iloc[0].eq("-").idxmax()], True, fault)

    def _named(self, option: str) -> list[str]:
        """Find the columns that an option names, in any case or by number. A list may be one argument, with commas."""
        names = list(self.header.kinds)
        known = {str(i + 1): name for i, name in self.header.names.items()}
        known |= {name.casefold(): name for name in names} | {name: name for name in names}
        found = []
        for text in getattr(self.options, option) or ():
            for word in [text] if text in known else text.split(","):
                if (name := known.get(word.strip(), known.get(word.strip().casefold()))) is None:
                    raise ValueError(f"--{option}: there is no column {word!r}, only {', '.join(map(repr, names))}")
                found.append(name)
        return list(dict.fromkeys(found))

    def _numeric(self) -> list[str]:
        return self.values + self.regressors + sum(self.row_keywords.values(), [])

    def _unused(self) -> list[str]:
        used = self.time + self.by + self._numeric()
        return [name for name in self.header.kinds if name not in used]

    def _find_time(self, body: pd.DataFrame) -> tuple[list[str], list[str]]:
        """Return the columns of the time, and those that were passed over for being constant."""
        free, kinds = self._unused(), self.header.kinds
        candidates = time_column.candidates(self.header, body, free, bool(self.formats))
        if self.is_whole:
            first, numeric = next(iter(kinds)), [name for name in free if kinds[name] == "number"]
            leaves_values = first in numeric and (len(numeric) > 1 or self.values)
            if leaves_values and not candidates and time_column.is_axis(body[first], first in self.header.untitled):
                return [first], []
            for position, names in enumerate(candidates):
                if any(_varies(body[name]) for name in names):
                    return names, sum(candidates[:position], [])
        return next(iter(candidates), []), []

    def _formats_of(self, column: pd.Series) -> list[str]:
        if self.header.kinds[column.name] == "number":
            spelling = times.format_of_numbers(column)
            self._may_be_serial = spelling == times.PLAIN and times.date_format_of_numbers(column) == times.SERIAL
            return [spelling]
        formats = time_column.formats_of(column)
        if not formats:
            cells.refuse(column, True, "is not a known spelling of time. Pass --date-format, or --no-time")
        order = self.options.order
        return [spelling for spelling in formats if order and re.search(f"{order}.%[dm]", spelling)] or formats

    def _times(self, body: pd.DataFrame) -> Any:
        date = [name for name in self.time if name not in self._clock]
        column = body[date[0]]
        if (absent := column.isin(cells.MISSING)).any():
            cells.refuse(column, absent, "is not a time, and every row with values needs one")
        if len(date) > 1:
            stamps = times.calendar_dates(body[date])
        elif date[0] in self.header.stamps:
            stamps = self.header.stamps[date[0]][body.index - self.header.start]
        else:
            column = times.local_dates(column) if self.is_whole and not self.formats else column
            stamps, self.formats = times.read(column, self.formats or self._formats_of(column), self.decimal or ".")
        for name in self._clock:
            if not isinstance(stamps, pd.DatetimeIndex):
                cells.refuse(column, True, f"is not a day, so {name!r} cannot be added to it. Pass --date-format")
            stamps = (stamps + times.time_of_day(body[name])).rename(stamps.name)
        return stamps

    def _numbers(self, body: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        return pd.DataFrame({name: cells.numbers(body[name], self.decimal or ".") for name in names}, body.index)

    def _values(self, body: pd.DataFrame) -> pd.DataFrame:
        """Read the values. If text stops a column that nobody asked for, say how to go on without it."""
        try:
            return self._numbers(body, self.values)
        except ValueError as error:
            readable = []
            for name in () if self.options.columns else self.values:
                with contextlib.suppress(ValueError):
                    readable += list(self._numbers(body, [name]))
            if not readable:
                raise
            words = readable if any("," in name for name in readable) else [",".join(readable)]
            options = " ".join(f"--columns {shlex.quote(word)}" for word in words)
            raise ValueError(f"{error}. To leave the column out, pass {options}") from None

    def _regressors(self, body: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
        regressors = self._numbers(body[self.regressors].replace(_FLAGS), self.regressors)
        for name, column in regressors.items():
            if (lacking := column.isna() & values.notna().any(axis=1)).any():
                cells.refuse(body[name], lacking, "is missing, but a row that has a value needs all its regressors")
        return regressors

    def _keys(self, body: pd.DataFrame) -> pd.DataFrame:
        keys = pd.DataFrame({name: cells.keys(body[name]) for name in self.by}, body.index)
        for name in self.by:
            cells.check_keys(keys[name], self._key_spellings)
        return keys

    def read(self, body: pd.DataFrame) -> Table:
        """Read rows of text. Where there are times, a row with nothing in it is no row at all."""
        if self.time:
            body = body[~body.isin(cells.MISSING).all(axis=1).to_numpy(bool)]
        numeric_times = [name for name in self.time if self.header.kinds[name] == "number"]
        numeric = self._numeric() + numeric_times
        self.decimal = self.decimal or cells.decimal_mark((body[name] for name in numeric), self.delimiter)
        stamps = self._times(body) if self.time and len(body) else None
        if self.options.unit and len(body) and (stamps is None or stamps.dtype.kind == "f"):
            if self._may_be_serial:
                raise self._ambiguous_days()
            raise ValueError("--unit is for timestamps, and this table has none")
        row_keywords = {name: self._numbers(body, columns).to_numpy() for name, columns in self.row_keywords.items()}
        values = self._values(body)
        return Table(values, stamps, self._keys(body), row_keywords, self._regressors(body, values))

    def find_series(self, table: Table, body: pd.DataFrame) -> Table:
        """Where the times repeat or go back, look for a column of keys under each of which they rise."""
        if table.times is None or self.by or table.rises():
            return table
        for name, kind in self.header.kinds.items():
            is_needed = name in self.values and (self.options.columns or len(self.values) == 1)
            if (kind == "word" or _KEY_NAME.fullmatch(name)) and not is_needed and name not in self.regressors:
                keyed = table._replace(keys=cells.keys(body.loc[table.values.index, name]).to_frame())
                if ROWS_PER_SERIES * keyed.keys[name].nunique() <= len(keyed.keys) and keyed.rises():
                    self.by, self.values = [name], [other for other in self.values if other != name]
                    cells.check_keys(keyed.keys[name], self._key_spellings)
                    return keyed._replace(values=table.values[self.values])
        return table

    def check_time(self, table: Table, body: pd.DataFrame, is_whole: bool) -> None:
        """Refuse a time column that `--time` did not name, if it cannot be the time."""
        if table.times is not None and not self.options.time:
            may_be_values = self.values if len(self.values) > 1 and not self.options.columns else []
            others = {name: self.header.kinds[name] for name in self._unused() + may_be_values}
            time_column.check(table, body, self.time, others, is_whole)

    def check_days(self, table: Table, model: Model | None) -> None:
        """Refuse times that may be a spreadsheet's dates or plain numbers, if it matters to the model which."""
        if self._may_be_serial and time_column.dates_would_differ(table.times, model):
            raise self._ambiguous_days()

    def _ambiguous_days(self) -> ValueError:
        return ValueError(
            f"column {self.time[0]!r}: each time may be a spreadsheet's date or a plain number, and the result depends "
            f"on which. {times.format_advice(times.SERIAL)}"
        )

    def describe(self) -> str:
        """Say what was chosen."""
        roles = {"time": self.time, "values": self.values, "regressors": self.regressors}
        roles |= {"a series for each": self.by, "not used": self._unused()}
        said = [f"{role}: {', '.join(map(repr, names))}" for role, names in roles.items() if names]
        return "; ".join(said if self.time else ["no time column, so rows are 1 apart", *said])


def _varies(column: pd.Series) -> bool:
    filled = column[~column.isin(cells.MISSING)]
    return len(filled) > 1 and bool((filled != filled.iloc[0]).any())
