"""Columns of text as times. pandas finds their formats, and parses them."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .cells import numbers, refuse

CLOCK, QUARTER, SERIAL, PLAIN = "clock", "quarter", "serial", "number"
"""Formats that strptime lacks: 12:30, 2024 Q1, a spreadsheet's count of days, and a number that is no date."""
CLOCK_PARTS = ("hour", "minute", "second")
SERIAL_DAYS = (10_000, 80_000)
"""The numbers that may be a spreadsheet's dates: 1927 to 2119. No year is among them."""
_SERIAL_ORIGIN = "1899-12-30"
_PATTERNS = {CLOCK: r"\d+:\d\d(?::\d\d(?:\.\d+)?)?", QUARTER: r"\d{4}[ -]?Q[1-4]", "%Y-%m": r"\d{4}-\d\d"}
_COMPACT = {"%Y%m%d": r"(19|20)\d\d[01]\d[0-3]\d", "%Y%m": r"(19|20)\d\d(0[1-9]|1[0-2])"}
_OFFSET = r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_COUNT_NAME = r"sec|milli|micro|elapsed|epoch|step|index|[ _(\[]([mµun]?s|min|h)\b"
"""A column with such a name counts something other than days."""


def formats_of(cell: str) -> list[str]:
    """Return the formats that a timestamp may have. There are several if the day or the month may be first."""
    if known := [name for name, pattern in _PATTERNS.items() if re.fullmatch(pattern, cell)]:
        return known
    if re.match(r"\d{4}([/.-])\d\d?\1\d", cell) and not re.search("[AaPp][Mm]$", cell):
        return ["ISO8601"]
    # pandas finds the format only of a real day, with its century, before noon. So it is shown an example like that.
    example, lacks_day = re.subn(r"^(?=[A-Za-z]+[ -]\d{4}$)", "28 ", cell)
    example = re.sub(r"^\d\d?([/.-])\d\d?\1", r"28\g<1>11\1", example)
    example = re.sub(r"^\d\d?([ -][A-Za-z]+)", lambda start: "28" + start[1].title(), example)
    example, lacks_century = re.subn(r"^(28[ /.-]\w{2,3}[ /.-])\d\d(?=$|[ ,T])", r"\g<1>2024", example)
    example = re.sub(r"\d\d?(:[\d:.]+ ?)[AaPp][Mm]$", r"11\1AM", example)
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(example) if re.search(r"\d{4}", example) else None
    if not guess or "%Y" not in guess or not re.search("%[mbB]", guess):
        return []
    guess = guess.removeprefix("%d ") if lacks_day else guess
    guess = guess.replace("%Y", "%y") if lacks_century else guess
    if re.search("%[bB]", guess):  # One month, May, cannot tell a short name from a full one.
        return [re.sub("%[bB]", month, guess) for month in ("%b", "%B")]
    if re.search("%[dm].%[dm].%[yY]", guess):
        return [re.sub("%[dm](.)%[dm]", order, guess) for order in (r"%d\1%m", r"%m\1%d")]
    return [guess]


def date_format_of_numbers(column: pd.Series) -> str | None:
    """Return the format in which a column of numbers could be dates, if there is one."""
    if re.search(_COUNT_NAME, str(column.name), re.IGNORECASE):
        return None
    for spelling, pattern in _COMPACT.items():
        if column.str.fullmatch(pattern).all():
            return spelling
    if (
        column.str.fullmatch(r"\d{5}([.,]\d*)?").all()
        and column.str.slice(0, 5).astype(int).between(*SERIAL_DAYS).all()
    ):
        return SERIAL
    return None


def format_of_numbers(column: pd.Series) -> str:
    """Return the format of times that are numbers. Those that could be dates need a name that says they are.

    Without one, a spreadsheet's days are plain numbers, whose steps are right. Those of 20240131 would not be.
    """
    spelling = date_format_of_numbers(column)
    date_names = "date|datum|month|monat|" + ("week|quarter" if spelling == SERIAL else "day")
    if spelling and re.search(date_names, str(column.name), re.IGNORECASE):
        return spelling
    if spelling not in (None, SERIAL):
        refuse(column, True, f"may be a date or a plain number. {format_advice(spelling)}")
    return PLAIN


def format_advice(spelling: str) -> str:
    """Say how to settle whether some numbers are dates in that format."""
    return f"Pass --date-format {spelling} or --date-format {PLAIN}, or --no-time if it is not the time"


def serial_dates(days: Any) -> Any:
    """Return a spreadsheet's counts of days as dates."""
    return pd.to_datetime(days, unit="D", origin=_SERIAL_ORIGIN).round("s")


def parse(column: pd.Series, spelling: str, decimal: str = ".") -> Any:
    """Return an index of the times in one format, with NaT for those that do not fit it."""
    if spelling == PLAIN:
        return pd.Index(numbers(column, decimal))
    if spelling == SERIAL:
        return serial_dates(pd.Index(numbers(column, decimal)))
    if spelling == CLOCK:
        padded = column.where(column.str.count(":") == 2, column + ":00").where(column.str.fullmatch(_PATTERNS[CLOCK]))
        return pd.TimedeltaIndex(pd.to_timedelta(padded.to_numpy(object, na_value=None), errors="coerce"))
    if spelling == QUARTER:
        quarters = column.str.replace("[ -]", "", regex=True).where(column.str.fullmatch(_PATTERNS[QUARTER]))
        return pd.PeriodIndex(quarters.to_numpy(object, na_value=None), freq="Q")
    zoned = column.str.contains(_OFFSET).to_numpy(bool)
    text = column.to_numpy(object)
    stamps = pd.to_datetime(text, format=spelling, errors="coerce", utc=bool(zoned.any()), cache=False)
    if zoned.any() and not zoned.all() and not stamps.hasnans:
        refuse(column, zoned != zoned[0], "differs from the first time: either all have a time zone, or none")
    is_monthly = re.search("%[mbB]", spelling) and "%d" not in spelling
    return stamps.to_period("M") if is_monthly else stamps


def read(column: pd.Series, formats: list[str], decimal: str = ".") -> tuple[Any, list[str]]:
    """Read a column of times in whichever of the formats fits them all. Return them, and the formats that fit."""
    readings = {spelling: parse(column, spelling, decimal) for spelling in formats}
    fitting = [spelling for spelling, stamps in readings.items() if not stamps.hasnans]
    if not fitting:
        bad = min((stamps.isna() for stamps in readings.values()), key=np.sum)
        refuse(column, bad, "is not a time like the others. Correct it, or say how they are written with --date-format")
    first, last = readings[fitting[0]], readings[fitting[-1]]
    if not first.equals(last):
        refuse(column, first != last, "may have the day or the month first. Pass --day-first or --month-first")
    return first.rename(column.name), fitting


def time_of_day(column: pd.Series) -> Any:
    """Read a column of clock times, or the numbers of one called hour, minute or second, as durations."""
    unit = str(column.name).casefold()
    if unit in CLOCK_PARTS and ":" not in column.iloc[0]:
        return pd.to_timedelta(read(column, [PLAIN])[0], unit=unit)
    return read(column, [CLOCK])[0]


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
    return read(text.rename("date"), formats)[0]
