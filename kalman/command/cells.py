"""Columns of text as numbers and times. A column is a Series of text, named, and indexed by the rows of its file."""

import calendar
import re
import warnings
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

MISSING = ["", "-", ".", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "None"]
CLOCK, QUARTER = "clock", "quarter"
"""Spellings of time that have no strptime format."""

_GROUPING = "'’ "
_NUMBER = {
    mark: rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}
_ANY_NUMBER = re.compile(r"\(?[^\w\s]{0,2} ?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?(?: ?[^\d\s]{1,4})?|[+-]?inf")
"""Takes in amounts such as $5 and 3 kg, so that a column of them is reported and not passed over as text."""
_DAY_AND_MONTH = re.compile(r"\d\d?([/.-])\d\d?\1(\d{4}|\d\d)(?:(,? +|T)\d\d?:\d\d(:\d\d)?(\.\d+)?( ?[AaPp][Mm])?)?")
_MONTHS = {*calendar.month_name, *calendar.month_abbr}
_CLOCK = r"\d+:\d\d(?::\d\d(?:\.\d+)?)?"
_OFFSET = r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def refuse(column: pd.Series, bad: Any, fault: str) -> NoReturn:
    """Raise an error about the first cell that `bad` marks."""
    row = column.index[np.argmax(bad)]
    raise ValueError(f"row {row}, column {column.name!r}: {column[row]!r:.60} {fault}")


def kind_of(cell: str) -> str:
    """Say what one cell looks like: "empty", "number", "time" or "word"."""
    if cell in MISSING:
        return "empty"
    if any(re.fullmatch(pattern, cell) for pattern in _NUMBER.values()):
        return "number"
    return "time" if time_formats(cell) else "number" if _ANY_NUMBER.fullmatch(cell) else "word"


def _plain(column: pd.Series) -> pd.Series:
    """Spell digits, spaces and minus signs in ASCII."""
    if column.str.contains("[^ -~]").any():
        return column.str.normalize("NFKC").str.replace("−", "-").astype(column.dtype)
    return column


def decimal_mark(columns: Iterable[pd.Series], delimiter: str) -> str | None:
    """Find the decimal mark from the numbers that can be read in one way only, if there are any."""
    votes, doubts = {".": 0, ",": 0}, []
    for column in map(_plain, columns):
        if delimiter != ";" and not column.str.contains(",", regex=False).any():
            votes["."] += delimiter == "," and bool(column.str.contains(".", regex=False).any())
            continue
        point, comma = (column.str.fullmatch(_NUMBER[mark]).to_numpy(bool) for mark in ".,")
        votes["."] += (point & ~comma).sum()
        votes[","] += (comma & ~point).sum()
        if (either := point & comma & column.str.contains("[.,]").to_numpy(bool)).any():
            doubts.append((column, either))
    if doubts and not any(votes.values()):
        refuse(*doubts[0], "may have a decimal mark or a mark between thousands. Pass --decimal . or --decimal ,")
    return "," if votes[","] > votes["."] else "." if votes["."] else None


def numbers(column: pd.Series, mark: str) -> pd.Series:
    """Read a column of numbers, with NaN for what is missing."""
    text, absent = _plain(column), column.isin(MISSING).to_numpy(bool)
    if (bad := ~absent & ~text.str.fullmatch(_NUMBER[mark]).to_numpy(bool)).any():
        hint = "" if mark == "." else " with a decimal comma"
        refuse(column, bad, f"is not a number{hint}. Correct it, or leave the cell empty if the value is missing")
    if mark == "," or text.str.contains(f"[,{_GROUPING}]").any():
        text = text.str.replace(f"[{_GROUPING}{',' if mark == '.' else '.'}]", "", regex=True).str.replace(",", ".")
    values = text.mask(absent).astype("double[pyarrow]").to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        refuse(column, np.isinf(values), "is too large a number")
    return pd.Series(values, column.index, name=column.name)


def time_formats(cell: str) -> list[str]:
    """Return the formats that a timestamp may have: none, one, or day first and month first."""
    if re.fullmatch(r"\d{4}-\d\d", cell):
        return ["%Y-%m"]
    if re.match(r"\d{4}([/.-])\d\d?\1\d", cell) and not re.search("[AaPp][Mm]$", cell):
        return ["ISO8601"]
    if match := _DAY_AND_MONTH.fullmatch(cell):
        mark, year, gap, seconds, fraction, half = match.groups("")
        hour = f"{gap}%{'I' if half else 'H'}:%M{seconds and ':%S'}{fraction and '.%f'}{half and half[:-2] + '%p'}"
        rest = ("%Y" if len(year) == 4 else "%y") + (gap and hour)
        return [mark.join((*order, rest)) for order in (("%d", "%m"), ("%m", "%d"))]
    if re.fullmatch(_CLOCK, cell):
        return [CLOCK]
    if re.fullmatch(r"\d{4}[ -]?Q[1-4]", cell):
        return [QUARTER]
    if re.fullmatch(r"\d\d?[ -][A-Za-z]{3}[ -]\d\d", cell):
        return [cell[-3].join(("%d", "%b", "%y"))]
    if (match := re.fullmatch(r"([A-Za-z]+)([ -])\d{4}", cell)) and match[1].title() in _MONTHS:
        return [f"%b{match[2]}%Y", f"%B{match[2]}%Y"]
    if not re.search(r"\d{4}", cell) or len(cell) > 60:
        return []
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(cell, dayfirst=first) for first in (not cell[:4].isdigit(), False)]
    formats = [guess for guess in guesses if guess and "%Y" in guess and re.search("%[mbB]", guess)]
    if "May" in cell:  # Its short and its full name are alike.
        formats = [guess.replace("%B", name).replace("%b", name) for guess in formats for name in ("%b", "%B")]
    return list(dict.fromkeys(formats))


def _parsed(column: pd.Series, spelling: str) -> Any:
    if spelling == CLOCK:
        padded = column.where(column.str.count(":") == 2, column + ":00").where(column.str.fullmatch(_CLOCK))
        return pd.TimedeltaIndex(pd.to_timedelta(padded.to_numpy(object, na_value=None), errors="coerce"))
    if spelling == QUARTER:
        quarters = column.str.replace("[ -]", "", regex=True).where(column.str.fullmatch(r"\d{4}[ -]?Q[1-4]"))
        return pd.PeriodIndex(quarters.to_numpy(object, na_value=None), freq="Q")
    zoned = column.str.contains(_OFFSET).to_numpy(bool)
    text = column.to_numpy(object)
    stamps = pd.to_datetime(text, format=spelling, errors="coerce", utc=bool(zoned.any()), cache=False)
    if zoned.any() and not zoned.all() and not stamps.hasnans:
        refuse(column, zoned != zoned[0], "differs from the first time: either all have a time zone, or none")
    is_monthly = re.search("%[mbB]", spelling) and "%d" not in spelling
    return stamps.to_period("M") if is_monthly else stamps


def local_dates(column: pd.Series) -> pd.Series:
    """Drop the zone from times that are all local midnights. In UTC, summer time would make their days uneven."""
    midnights = column.str.fullmatch(r"\d{4}-\d\d-\d\d[T ]00:00(?::00(?:\.0+)?)?[+-]\d\d:?\d\d")
    return column.str.slice(0, 10) if midnights.all() else column


def calendar_dates(parts: pd.DataFrame) -> Any:
    """Join a column of years and one of months, quarters or weeks, or those of years, months and days."""
    year, *rest = (column.str.replace(r"^[QqWw]|\.0$", "", regex=True) for _, column in parts.items())
    second = str(parts.columns[1]).casefold()
    if second == "quarter":
        text, formats = year + "Q" + rest[0], [QUARTER]
    elif second == "week":
        text, formats = year + "-W" + rest[0] + "-1", ["%G-W%V-%u"]
    else:
        text, formats = year.str.cat(rest, sep="-"), [f"%Y-%{month}" + "-%d" * (len(rest) - 1) for month in "mbB"]
    return timestamps(text.rename("date"), formats)[0]


def timestamps(column: pd.Series, formats: list[str]) -> tuple[Any, list[str]]:
    """Read a column of timestamps in whichever of the formats fits them all. Return them, and those that fit."""
    readings = {spelling: _parsed(column, spelling) for spelling in formats}
    fitting = [spelling for spelling, stamps in readings.items() if not stamps.hasnans]
    if not fitting:
        bad = min((stamps.isna() for stamps in readings.values()), key=np.sum)
        refuse(column, bad, "is not a time like the others. Correct it, or say how they are written with --date-format")
    first, last = readings[fitting[0]], readings[fitting[-1]]
    if not first.equals(last):
        refuse(column, first != last, "may have the day or the month first. Pass --day-first or --month-first")
    return first.rename(column.name), fitting
