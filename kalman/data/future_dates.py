"""The timestamps of a forecast. Each function returns an index of the same kind, zone and name as the past's."""

from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from .timestamps import instants
from .units import DAY, NANOSECONDS, parse

RESOLUTIONS = ("s", "ms", "us", "ns")
RECENT_MONTHS = 24
"""How many of the last monthly dates show their calendar. So many fall on business month ends only by design."""
WHOLE_STEP_TOLERANCE = 1e-9
"""The relative rounding error that a sum of steps may have and still be a whole number."""


def next_periods(past: Any, period: str, steps: int) -> Any:
    """Return the next timestamps of a series with that period, by its own calendar if it has one."""
    if isinstance(past, pd.DatetimeIndex):
        freq, (kind, size) = past.freq, parse(period)
        if freq is None and kind == "months" and past.day.nunique() > 1 and not past.is_month_end.all():
            calendars = pd.offsets.BMonthEnd(size), pd.offsets.BMonthBegin(size)
            freq = next((offset for offset in calendars if all(map(offset.is_on_offset, past[-RECENT_MONTHS:]))), None)
        if freq is not None:
            return pd.date_range(past[-1], periods=steps + 1, freq=freq, name=past.name, unit=past.unit)[1:]
    return after_units(past, period, np.arange(1.0, steps + 1))


def after_durations(past: Any, durations: Any) -> Any:
    """Return the timestamps that lie those durations after the last."""
    return pd.Index(past[-1] + pd.TimedeltaIndex(durations), name=past.name)


def after_units(past: Any, unit: str, counts: Array) -> Any:
    """Return the timestamps that lie so many units after the last."""
    kind, size = parse(unit)
    dates = instants(past)
    ahead = _after_fixed(dates, size, counts) if kind == "fixed" else _after_calendar_steps(dates, unit, counts)
    if isinstance(past, pd.PeriodIndex):
        ahead = ahead.to_period(past.freq)
    elif isinstance(past, pd.TimedeltaIndex):
        ahead = ahead - np.datetime64(0, "s")
    return ahead.rename(past.name)


def _after_fixed(past: Any, size: int, counts: Array) -> Any:
    nanoseconds = np.round(counts * size)
    finer = RESOLUTIONS[RESOLUTIONS.index(past.unit) :]
    resolution = next(name for name in finer if not (nanoseconds % NANOSECONDS[name]).any())
    lengths = pd.TimedeltaIndex((nanoseconds / NANOSECONDS[resolution]).astype(f"m8[{resolution}]"))
    if size % DAY == 0 and not (counts % 1).any() and _keeps_local_time(past):
        return _localized(past[-1].tz_localize(None) + lengths, past.tz)
    return past[-1] + lengths


def _keeps_local_time(past: Any) -> bool:
    """Say whether days are to be counted on the local clock. They are, unless the past kept to another zone's."""
    if past.tz is None:
        return False
    return (past.hour == past[-1].hour).all() or (np.diff(past.asi8) % (DAY // NANOSECONDS[past.unit])).any()


def _after_calendar_steps(past: Any, unit: str, counts: Array) -> Any:
    (kind, size), last = parse(unit), past[-1].tz_localize(None)
    steps = counts if kind == "offset" else counts * size
    if not np.allclose(steps, steps.round(), rtol=WHOLE_STEP_TOLERANCE, atol=0):
        raise ValueError(f"dt must be whole steps of the unit {unit!r} to give dates. Pass the dates as times=")
    if kind == "months":
        # A short month hides which day is meant. DateOffset clips it to each month's length.
        day = 31 if past.is_month_end.all() else past.day[-12:].max() if last.is_month_end else last.day
        dates = [last + pd.DateOffset(months=round(k), day=int(day)) for k in steps]
    else:
        dates = [last + round(k) * (pd.offsets.BDay() if kind == "business" else size) for k in steps]
    return _localized(pd.DatetimeIndex(dates, dtype=f"M8[{past.unit}]"), past.tz)


def _localized(local: Any, zone: Any) -> Any:
    """Put local times into a zone: one that happens twice at its first, and one that is skipped just after the skip."""
    return local.tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")


def conformed(past: Any, times: Any) -> Any:
    """Return the timestamps that the user gave, or say why they cannot follow the past's."""
    if isinstance(past, pd.PeriodIndex) and isinstance(times, pd.DatetimeIndex):
        times = times.to_period(past.freq)
    if type(times) is not type(past):
        came = "numbers" if times is None else times.dtype
        raise TypeError(f"times must be of the series' own kind, {past.dtype}, not {came}. Numbers can be given as dt=")
    if isinstance(past, pd.DatetimeIndex) and (past.tz or times.tz):
        if not (past.tz and times.tz):
            raise TypeError(
                f"times must have a time zone if the series has one, but these are {times.tz} and {past.tz}"
            )
        times = times.tz_convert(past.tz)
    return times.rename(past.name)
