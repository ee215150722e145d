"""Counting timestamps in a unit, finding their own period, and carrying them on."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..arrays import Array

_SECOND = 10**9
_HOUR, _DAY = 3600 * _SECOND, 86400 * _SECOND
_LENGTHS = {"W": 7 * _DAY, "D": _DAY, "h": _HOUR, "min": 60 * _SECOND, "s": _SECOND, "ms": 10**6, "us": 1000, "ns": 1}
_MONTHS = {"Y": 12, "Q": 3, "M": 1}
_SPELLINGS = {"A": "Y", "d": "D", "H": "h", "T": "min", "S": "s"}
_SLACK = 4
"""Days by which monthly dates may wander, as the last trading day of each month does."""


class Unit(NamedTuple):
    """So many nanoseconds, months or business days; or the steps of some other pandas offset."""

    kind: str
    size: Any


def parse(unit: str) -> Unit:
    """Read a unit such as "s", "15min", "B" or "M"."""
    if match := re.fullmatch(r"([1-9]\d*)?(?:B?([YAQM])[SE]?|([A-Za-z]+))(?:-[A-Z]{3})?", unit):
        count, name = int(match[1] or 1), match[2] or match[3]
        name = _SPELLINGS.get(name, name)
        if name in _MONTHS:
            return Unit("months", count * _MONTHS[name])
        if name in _LENGTHS:
            return Unit("fixed", count * _LENGTHS[name])
        if name == "B":
            return Unit("business", count)
    try:
        offset = pd.tseries.frequencies.to_offset(unit)
    except ValueError:
        offset = None
    if offset is None or offset.n < 1:
        raise ValueError(f'unit must be such as "s", "15min", "h", "D", "B", "W", "M", "Q" or "Y", not {unit!r}')
    return Unit("fixed", offset.nanos) if isinstance(offset, pd.offsets.Tick) else Unit("offset", offset)


def _spell(size: int, names: dict[str, int]) -> str:
    name = next(name for name, length in names.items() if size % length == 0)
    return name if size == names[name] else f"{size // names[name]}{name}"


def as_stamps(values: Any, text: bool = False) -> Any:
    """Return an index of dates, periods or durations, or None if the values are not such. `text` admits ISO dates."""
    index = values if isinstance(values, pd.Index) else pd.Index(values, copy=True)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if index.dtype.kind in "fiub" or isinstance(index, pd.MultiIndex):
        return None
    kind = pd.api.types.infer_dtype(np.asarray(index.dropna(), object))
    if kind == "timedelta":
        return pd.TimedeltaIndex(index)
    if kind not in ("date", "datetime", "datetime64") and not (text and kind == "string"):
        return None
    try:
        zones = {getattr(pd.Timestamp(value), "tzinfo", None) for value in index.dropna()[[0, -1]]}
        return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601", utc=kind == "string" and zones != {None}))
    except ValueError as error:
        reason = str(error).partition(" You might")[0]
        raise ValueError(f"times must be numbers, timestamps in one time zone or ISO dates: {reason}") from None


def instants(stamps: Any) -> Any:
    """Return periods as their starts, and durations as times after 1970."""
    if isinstance(stamps, pd.PeriodIndex):
        return stamps.to_timestamp()
    return pd.DatetimeIndex(stamps.to_numpy() + np.datetime64(0, "s")) if stamps.dtype.kind == "m" else stamps


class Timeline:
    """The steps between timestamps. `within` marks those that count, when several series lie end to end."""

    def __init__(self, stamps: Any, within: Any = slice(None)) -> None:
        self.freq, self.durations = stamps.freqstr, stamps.dtype.kind == "m"
        self.stamps, self.within = instants(stamps), within
        self.tick = _LENGTHS[self.stamps.unit]
        self.elapsed = np.diff(self.stamps.asi8)
        self.is_even = len(self.elapsed) > 0 and self.elapsed.min() == self.elapsed.max()

    def steps(self, unit: str) -> Array:
        """Return each step in that unit."""
        kind, size = parse(unit)
        if kind == "fixed" and self.is_even and (self.stamps.tz is None or self.elapsed[0] * self.tick < _HOUR):
            return np.broadcast_to(self.elapsed[0] / (size / self.tick), self.elapsed.shape)
        if kind == "fixed":
            return self._ticks(size) / (size / self.tick)
        if kind == "offset":
            return self._offsets(size, unit)
        if kind == "business":
            return self._business_days() / size
        months, drift = self._months()
        if (drift[self.within] <= _SLACK).all() and (self.elapsed[self.within][months[self.within] == 0] == 0).all():
            return months / size
        wall = self.stamps.tz_localize(None)
        position = (wall.day - 1 + (wall - wall.normalize()) / pd.Timedelta(days=1)) / wall.days_in_month
        return np.maximum(months + np.diff(position), 0) / size

    def _ticks(self, size: int) -> Any:
        """Return the time that passed. A day on the wall clock is a day, though the clocks changed during it."""
        if self.stamps.tz is None or size <= _HOUR:
            return self.elapsed
        day, grid = _DAY // self.tick, min(size, _DAY) // self.tick
        wall, before = ((self.stamps - pd.Timedelta(k, self.stamps.unit)).tz_localize(None).asi8 for k in (0, 1))
        # Where the clocks skip midnight, the day's first instant stands for it.
        wall = np.diff(np.where(before // day < wall // day, wall // day * day, wall))
        return np.where((self.elapsed % grid != 0) & (wall % grid == 0) & (wall > 0), wall, self.elapsed)

    def _months(self) -> tuple[Any, Any]:
        """Return the calendar months between rows, and by how many days each step misses being whole."""
        wall = self.stamps.tz_localize(None)
        day, length = wall.day.to_numpy(), wall.days_in_month.to_numpy()
        clipped = np.minimum(day[1:], length[:-1]) - np.minimum(day[:-1], length[1:])
        drift = np.minimum(np.abs(clipped), np.abs(np.diff(length - day)))
        return np.diff(wall.to_numpy().astype("M8[M]").astype(np.int64)), drift

    def _business_days(self) -> Array:
        wall = self.stamps.tz_localize(None).to_numpy()
        days = wall.astype("M8[D]")
        if not np.is_busday(days).all():
            row = int(np.is_busday(days).argmin())
            raise ValueError(f'the unit "B" counts weekdays, but times has {days[row]} in row {row}. Use the unit "D"')
        return np.busday_count(days[:-1], days[1:]) + np.diff((wall - days) / np.timedelta64(1, "D"))

    def _offsets(self, offset: Any, unit: str) -> Array:
        positions = pd.date_range(self.stamps.min(), self.stamps.max(), freq=offset).get_indexer(self.stamps)
        if (positions < 0).any():
            row = int(positions.argmin())
            raise ValueError(f"times must fall on steps of the unit {unit!r}, but row {row} is {self.stamps[row]}")
        return np.diff(positions).astype(float)

    def period(self) -> str | None:
        """Return the timestamps' own period, or None if they have no clear one."""
        if self.freq and self.freq[0].isalnum() and (unit := _plain(self.freq)):
            return unit
        if self.is_even and 0 < (step := int(self.elapsed[0]) * self.tick) < 23 * _HOUR:
            return _spell(step, _LENGTHS)
        elapsed = self.elapsed[self.within]
        moves = elapsed > 0
        if not moves.any():
            return None
        least = int(elapsed.min() or elapsed[moves].min()) * self.tick
        monthly = None
        if least >= (28 - _SLACK) * _DAY and not self.durations:
            months, drift = (values[self.within][moves] for values in self._months())
            if months.min() > 0 and drift.max() <= _SLACK and (size := _grid(months)):
                monthly = _spell(size, _MONTHS)
                if not drift.any():
                    return monthly
        size = _grid(elapsed if moves.all() else elapsed[moves]) * self.tick
        if self.stamps.tz is not None and least >= _HOUR:
            usual = int(np.median(elapsed[moves])) * self.tick
            for guess in (_DAY, usual):
                size = max(size, _grid(self._ticks(guess)[self.within][moves]) * self.tick)
        if size == _DAY and not self.durations and elapsed.max() * self.tick > 2 * _DAY:
            weekday = self.stamps.day_of_week.to_numpy()
            if weekday.max() < 5 and (np.diff(weekday)[self.within][moves] <= 0).any():
                return "B"
        if monthly and (not size or np.ptp(elapsed[moves]) * self.tick > _HOUR and size % _LENGTHS["W"]):
            return monthly
        return _spell(size, _LENGTHS) if size else monthly

    def usual_unit(self) -> str | None:
        """Return the longest ordinary unit that about fits into a typical step, or None if time stands still."""
        elapsed = self.elapsed[self.within]
        if not (elapsed > 0).any():
            return None
        usual = np.median(elapsed[elapsed > 0]) * self.tick
        return next(name for name, length in _LENGTHS.items() if name != "W" and 0.9 * length <= usual)


def _plain(freq: str) -> str | None:
    """Spell a pandas frequency as a unit. One with a calendar of its own is left to be found from the dates."""
    if re.match(r"\d*[Cc]", freq):
        return None
    kind, size = parse(freq)
    return _spell(size, _MONTHS) if kind == "months" else _spell(size, _LENGTHS) if kind == "fixed" else freq


def _grid(steps: Any) -> int:
    """Return the shortest step if it is the usual one and the others are its multiples, and otherwise 0."""
    least = int(steps.min())
    longer = steps[steps != least]
    shortest = len(steps) - len(longer)
    if (longer % least).any():
        return 0
    if shortest >= len(longer):
        return least
    commonest = np.unique(longer, return_counts=True)[1].max()
    return least if shortest >= max(commonest, 5, len(steps) / 4) else 0


def choose_unit(timeline: Timeline, model: Any) -> str | None:
    """Return the unit in which a model counts timestamps. With no model, choose one."""
    if model is None:
        return timeline.period() or timeline.usual_unit()
    if model.unit is not None:
        return model.unit
    parts = model.dynamics.parts
    if any(part.in_seconds for part in parts):
        if not any(hasattr(part, "period") and not part.in_seconds for part in parts):
            return "s"
        reason = "the model has both a part that counts seconds and one with a period"
    elif (unit := timeline.period()) or not timeline.usual_unit():
        return unit
    else:
        reason = "the timestamps have no clear period"
    suggestion = timeline.period() or timeline.usual_unit() or "s"
    raise ValueError(f'{reason}, so say what a step of 1 is, such as Model(..., unit="{suggestion}")')


def advance(stamps: Any, unit: str, counts: Array) -> Any:
    """Return the timestamps that lie so many units after the last of `stamps`, as an index of the same kind."""
    past = instants(stamps)
    (kind, size), last = parse(unit), past[-1]
    wall = last.tz_localize(None)
    on_the_wall = kind != "fixed" or (size % _DAY == 0 and not (counts % 1).any())
    if kind == "fixed":
        if on_the_wall and past.tz is not None and len(past) > 1:  # Unless the past kept to another zone's clock.
            on_the_wall = (past.hour == last.hour).all() or (np.diff(past.asi8) % (_DAY // _LENGTHS[past.unit])).any()
        resolution = past.unit if not (counts * (size / _LENGTHS[past.unit]) % 1).any() else "ns"
        lengths = np.round(counts * (size / _LENGTHS[resolution])).astype(f"m8[{resolution}]")
        ahead = (wall if on_the_wall else last) + pd.TimedeltaIndex(lengths)
    else:
        multiples = counts if kind == "offset" else counts * size
        if not np.allclose(multiples, multiples.round(), rtol=1e-9, atol=0):
            raise ValueError(f"dt must be whole steps of the unit {unit!r} to give dates. Pass the dates as times=")
        if kind == "months":
            day = 31 if past.is_month_end.all() else last.day if not last.is_month_end else past.day[-12:].max()
            dates = [wall + pd.DateOffset(months=round(k), day=int(day)) for k in multiples]
        else:
            dates = [wall + round(k) * (pd.offsets.BDay() if kind == "business" else size) for k in multiples]
        ahead = pd.DatetimeIndex(dates, dtype=f"M8[{past.unit}]")
    if on_the_wall:
        ahead = ahead.tz_localize(past.tz, ambiguous=np.ones(len(ahead), bool), nonexistent="shift_forward")
    if isinstance(stamps, pd.PeriodIndex):
        return ahead.to_period(stamps.freq).rename(stamps.name)
    return (ahead - pd.Timestamp(0).as_unit("s") if stamps.dtype.kind == "m" else ahead).rename(stamps.name)


def following(stamps: Any, period: str, steps: int) -> Any:
    """Return the next timestamps of a series with that period, by its own calendar if it has one."""
    if isinstance(stamps, pd.DatetimeIndex):
        freq, (kind, size) = stamps.freq, parse(period)
        if freq is None and kind == "months" and stamps.day.nunique() > 1 and not stamps.is_month_end.all():
            calendars = pd.offsets.BMonthEnd(size), pd.offsets.BMonthBegin(size)
            freq = next((offset for offset in calendars if all(map(offset.is_on_offset, stamps[-24:]))), None)
        if freq is not None:
            return pd.date_range(stamps[-1], periods=steps + 1, freq=freq, name=stamps.name, unit=stamps.unit)[1:]
    return advance(stamps, period, np.arange(1.0, steps + 1))


def as_durations(dt: Any) -> Any:
    """Return one duration or several, such as "6h" or a Timedelta, as an array; or None if they are numbers."""
    values = np.ravel(dt)
    if values.dtype.kind in "fiub" or (len(values) and isinstance(values[0], int | float) and values.dtype == object):
        return None
    try:
        return pd.to_timedelta(values).to_numpy()
    except ValueError as error:
        raise ValueError(f'dt must be a number or a duration such as "6h": {error}') from None


def duration_in(dt: Any, model: Any) -> float:
    """Count one duration in a model's unit, which must have a fixed length."""
    unit = model.unit or ("s" if all(part.in_seconds for part in model.dynamics.parts) else None)
    if unit is None or parse(unit).kind != "fixed":
        raise ValueError(f'dt is a duration, so the model needs a unit of fixed length, such as unit="D", not {unit}')
    return pd.Timedelta(dt) / pd.Timedelta(parse(unit).size)


def after(stamps: Any, durations: Any) -> Any:
    """Return the timestamps that lie those durations after the last of `stamps`."""
    return pd.Index(stamps[-1] + pd.TimedeltaIndex(durations), name=stamps.name)


def like(stamps: Any, past: Any) -> Any:
    """Return the times of a forecast as an index of the same kind and zone as the series had."""
    if isinstance(past, pd.PeriodIndex) and isinstance(stamps, pd.DatetimeIndex):
        stamps = stamps.to_period(past.freq)
    if type(stamps) is not type(past):
        came = "numbers" if stamps is None else stamps.dtype
        raise TypeError(f"times must be of the series' own kind, {past.dtype}, not {came}. Numbers can be given as dt=")
    if isinstance(past, pd.DatetimeIndex) and (past.tz or stamps.tz):
        if not (past.tz and stamps.tz):
            raise TypeError(
                f"times must have a time zone if the series has one, but these are {stamps.tz} and {past.tz}"
            )
        stamps = stamps.tz_convert(past.tz)
    return stamps.rename(past.name)
