"""Units of time, such as "15min", "B" or "M": what they count, and how they are spelled."""

import functools
import re
from typing import Any, NamedTuple

import pandas as pd
from pandas import offsets
from pandas.tseries.frequencies import to_offset

NANOSECONDS = {name: pd.Timedelta(1, name).value for name in ("W", "D", "h", "min", "s", "ms", "us", "ns")}
"""The units of fixed length, longest first."""
HOUR, DAY, WEEK = NANOSECONDS["h"], NANOSECONDS["D"], NANOSECONDS["W"]
MONTHS = {"Y": 12, "Q": 3, "M": 1}

_MONTHS_IN_OFFSET = {
    (offsets.YearBegin, offsets.YearEnd, offsets.BYearBegin, offsets.BYearEnd): 12,
    (offsets.QuarterBegin, offsets.QuarterEnd, offsets.BQuarterBegin, offsets.BQuarterEnd): 3,
    (offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd): 1,
}
_PANDAS_NAMES = {"M": "ME", "Q": "QE", "Y": "YE", "BM": "BME", "BQ": "BQE", "BY": "BYE"}
_PANDAS_NAMES |= {"A": "YE", "AS": "YS", "BA": "BYE", "BAS": "BYS", "d": "D", "H": "h", "T": "min", "S": "s"}
"""What pandas calls the frequencies whose short or older names it no longer reads."""


class Unit(NamedTuple):
    """A unit of time.

    Attributes:
        kind: "fixed", "months", "business" or "offset".
        size: For those kinds in turn: a number of nanoseconds, of months or of weekdays, or a pandas offset.
    """

    kind: str
    size: Any


@functools.lru_cache
def parse(unit: str) -> Unit:
    """Read a unit, which may be any pandas frequency."""
    try:
        offset = to_offset(re.sub("[A-Za-z]+", lambda name: _PANDAS_NAMES.get(name[0], name[0]), unit))
    except ValueError:
        offset = None
    if offset is None or offset.n < 1:
        raise ValueError(f'unit must be such as "s", "15min", "h", "D", "B", "W", "M", "Q" or "Y", not {unit!r}')
    return _from_offset(offset)


def _from_offset(offset: Any) -> Unit:
    for kinds, months in _MONTHS_IN_OFFSET.items():
        if isinstance(offset, kinds):
            return Unit("months", offset.n * months)
    if isinstance(offset, offsets.Week):
        return Unit("fixed", offset.n * WEEK)
    if isinstance(offset, offsets.Tick | offsets.Day):
        return Unit("fixed", offset.nanos)
    return Unit("business", offset.n) if type(offset) is offsets.BDay else Unit("offset", offset)


def spell(size: int, units: dict[str, int]) -> str:
    """Spell a number of `NANOSECONDS`, or of `MONTHS`, in the longest of those units that divides it."""
    name = next(name for name, length in units.items() if size % length == 0)
    return name if size == units[name] else f"{size // units[name]}{name}"


def unit_of_frequency(freq: Any) -> str | None:
    """Spell an index's `freq` as a unit, or return None if it is more than a name can say, such as its own holidays."""
    if freq is None or freq.n < 1 or not freq.freqstr[0].isalnum() or getattr(freq, "calendar", None) is not None:
        return None
    kind, size = _from_offset(freq)
    if kind in ("months", "fixed"):
        return spell(size, MONTHS if kind == "months" else NANOSECONDS)
    return freq.freqstr
