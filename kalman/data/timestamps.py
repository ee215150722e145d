"""Counting timestamps in a unit, and finding their own period."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array, row_error
from .units import DAY, HOUR, MONTHS, NANOSECONDS, WEEK, parse, spell, unit_of_frequency

MONTHLY_DRIFT_DAYS = 4
"""Days by which monthly dates may wander, as the last trading day of each month does."""
SHORTEST_MONTH = (28 - MONTHLY_DRIFT_DAYS) * DAY
SHORTEST_DAY = 23 * HOUR
"""A day on which the clocks go forward. Even steps that are shorter cannot be days."""
FEWEST_REGULAR_STEPS, LEAST_REGULAR_SHARE = 5, 0.25
"""Where most steps are gaps, the shortest is the period only if it is this frequent, and so is no accident."""
UNIT_FIT = 0.9
"""A typical step may be this share of its unit, so that a clock which runs a little fast keeps the unit."""


def instants(stamps: Any) -> Any:
    """Return periods as their starts, and durations as times after 1970."""
    if isinstance(stamps, pd.PeriodIndex):
        return stamps.to_timestamp()
    return pd.DatetimeIndex(stamps.to_numpy() + np.datetime64(0, "s")) if stamps.dtype.kind == "m" else stamps


class Timeline:
    """The steps between timestamps. `within` marks those that count, when several series lie end to end.

    Attributes:
        tick: The timestamps' resolution, in nanoseconds. They are not converted, as nanoseconds span only 584 years.
        elapsed: Each step, in ticks.
    """

    def __init__(self, stamps: Any, within: Any = slice(None)) -> None:
        self.freq, self.are_durations = stamps.freq, stamps.dtype.kind == "m"
        self.stamps, self.within = instants(stamps), within
        self.tick = NANOSECONDS[self.stamps.unit]
        self.elapsed = np.diff(self.stamps.asi8)
        self.is_even = len(self.elapsed) > 0 and self.elapsed.min() == self.elapsed.max()

    def steps(self, unit: str) -> Array:
        """Return each step in that unit."""
        kind, size = parse(unit)
        if kind == "fixed":
            return self._fixed_steps(size)
        if kind == "offset":
            return self._offset_steps(size, unit)
        if kind == "business":
            return self._business_days() / size
        months, drift = self._months()
        are_whole = (drift <= MONTHLY_DRIFT_DAYS) & ((months != 0) | (self.elapsed == 0))
        if are_whole[self.within].all():
            return months / size
        local = self.stamps.tz_localize(None)
        share_of_month = (local.day - 1 + (local - local.normalize()) / pd.Timedelta(days=1)) / local.days_in_month
        return np.maximum(months + np.diff(share_of_month), 0) / size

    def _fixed_steps(self, size: int) -> Array:
        # A ratio of whole numbers, so that a whole step comes out whole at every resolution.
        common = math.gcd(self.tick, size)
        numerator, denominator = float(self.tick // common), float(size // common)
        if self.is_even and (self.stamps.tz is None or int(self.elapsed[0]) * self.tick < HOUR):
            return np.broadcast_to(self.elapsed[0] * numerator / denominator, self.elapsed.shape)
        return self._local_ticks(size) * numerator / denominator

    def _local_ticks(self, size: int) -> Any:
        """Return each step in ticks, by the local clock where only that makes it whole days or whole units."""
        if self.stamps.tz is None or size <= HOUR:
            return self.elapsed
        day, grid = DAY // self.tick, min(size, DAY) // self.tick
        local = self.stamps.tz_localize(None).asi8
        just_before = (self.stamps - np.timedelta64(1, self.stamps.unit)).tz_localize(None).asi8
        # Where the clocks skip midnight, the day's first instant stands for it.
        steps = np.diff(np.where(just_before // day < local // day, local // day * day, local))
        return np.where((self.elapsed % grid != 0) & (steps % grid == 0) & (steps > 0), steps, self.elapsed)

    def _months(self) -> tuple[Any, Any]:
        """Return the calendar months between rows, and by how many days each step misses being whole."""
        local = self.stamps.tz_localize(None)
        day, length = local.day.to_numpy(), local.days_in_month.to_numpy()
        from_start = np.minimum(day[1:], length[:-1]) - np.minimum(day[:-1], length[1:])
        from_end = np.diff(length - day)
        return np.diff(local.to_period("M").asi8), np.minimum(np.abs(from_start), np.abs(from_end))

    def _business_days(self) -> Array:
        local = self.stamps.tz_localize(None).to_numpy()
        days = local.astype("M8[D]")
        if not np.is_busday(days).all():
            row = int(np.is_busday(days).argmin())
            raise row_error(row, f'the time is {days[row]}, but the unit "B" counts weekdays. Use the unit "D"')
        return np.busday_count(days[:-1], days[1:]) + np.diff((local - days) / np.timedelta64(1, "D"))

    def _offset_steps(self, offset: Any, unit: str) -> Array:
        positions = pd.date_range(self.stamps.min(), self.stamps.max(), freq=offset).get_indexer(self.stamps)
        if (positions < 0).any():
            row = int(positions.argmin())
            raise row_error(row, f"the time is {self.stamps[row]}, but times must fall on steps of the unit {unit!r}")
        return np.diff(positions).astype(float)

    def period(self) -> str | None:
        """Return the timestamps' own period, or None if they have no clear one. Unlike `infer_freq`, allow gaps."""
        if unit := unit_of_frequency(self.freq):
            return unit
        if self.is_even and 0 < (step := int(self.elapsed[0]) * self.tick) < SHORTEST_DAY:
            return spell(step, NANOSECONDS)
        elapsed = self._moving(self.elapsed)
        if not len(elapsed):
            return None
        shortest, longest = int(elapsed.min()) * self.tick, int(elapsed.max()) * self.tick
        monthly = None
        if shortest >= SHORTEST_MONTH and not self.are_durations:
            months, drift = map(self._moving, self._months())
            if months.min() > 0 and drift.max() <= MONTHLY_DRIFT_DAYS and (size := _regular_step(months)):
                monthly = spell(size, MONTHS)
                if not drift.any():
                    return monthly
        size = _regular_step(elapsed) * self.tick
        if self.stamps.tz is not None and shortest >= HOUR:
            for guess in (DAY, self._typical_step()):
                size = max(size, _regular_step(self._moving(self._local_ticks(guess))) * self.tick)
        if size == DAY and longest > 2 * DAY and not self.are_durations and self._skips_weekends():
            return "B"
        # Steps of 30 days, or of four weeks, also keep near one place in the month for a while.
        is_fixed = size and (longest - shortest <= HOUR or size % WEEK == 0)
        return spell(size, NANOSECONDS) if is_fixed or (size and not monthly) else monthly

    def _moving(self, steps: Any) -> Any:
        """Keep, of an array with an entry for each step, those that lie within a series and take some time."""
        steps, moves = steps[self.within], self.elapsed[self.within] > 0
        return steps if moves.all() else steps[moves]

    def _typical_step(self) -> int:
        return int(np.median(self._moving(self.elapsed)) * self.tick)

    def _skips_weekends(self) -> bool:
        weekday = self.stamps.day_of_week.to_numpy()
        return weekday.max() < 5 and (self._moving(np.diff(weekday)) <= 0).any()

    def usual_unit(self) -> str | None:
        """Return the longest ordinary unit that about fits into a typical step, or None if time stands still."""
        if not len(self._moving(self.elapsed)):
            return None
        typical = self._typical_step()
        return next(name for name, length in NANOSECONDS.items() if length <= DAY and UNIT_FIT * length <= typical)


def _regular_step(steps: Any) -> int:
    """Return the shortest step if it is the usual one and the others are its multiples, and otherwise 0."""
    shortest = int(steps.min())
    gaps = steps[steps != shortest]
    regular = len(steps) - len(gaps)
    if (gaps % shortest).any():
        return 0
    if regular >= len(gaps):
        return shortest
    commonest_gap = np.unique(gaps, return_counts=True)[1].max()
    return shortest if regular >= max(commonest_gap, FEWEST_REGULAR_STEPS, LEAST_REGULAR_SHARE * len(steps)) else 0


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


def duration_in(dt: Any, model: Any) -> float:
    """Count one duration in a model's unit, which must have a fixed length."""
    unit = model.unit or ("s" if all(part.in_seconds for part in model.dynamics.parts) else None)
    if unit is None or parse(unit).kind != "fixed":
        raise ValueError(f'dt is a duration, so the model needs a unit of fixed length, such as unit="D", not {unit}')
    return pd.Timedelta(dt) / pd.Timedelta(parse(unit).size)
