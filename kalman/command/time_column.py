"""Which column is the time when `--time` does not say, and whether it can be."""

import re

import numpy as np
import pandas as pd

from ..data import units
from ..data.timestamps import FEWEST_REGULAR_STEPS, Timeline
from ..model.model import Model
from . import times
from .csv_reader import SAMPLE_ROWS
from .header import Schema
from .table import Table

JUDGED_ROWS = 1000
"""A time column is judged by this many rows."""
EVEN_STEPS_RTOL = 1e-6
"""Steps that differ by less than this share were even before they were rounded."""
RISES_BEYOND_CHANCE = 10
"""Noise seldom rises this many times to each fall, so a column that does is counting something."""
REPEATS = "some times repeat, and those rows count as readings of the same moment. For separate series, pass --by"

_TIME_NAME = re.compile(
    r"(t|ts|time|times|timestamp|date|datetime|epoch|elapsed|step|index|year|month|week|day|seconds?|millis|micros"
    r"|jahr|monat|datum|zeit)( ?[(\[].*|[ _](s|ms|us|ns|sec|min|h|utc))?",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(r"(.*[ _])?(date|datum)([ _].*)?", re.IGNORECASE)


def formats_of(column: pd.Series) -> list[str]:
    """Return the formats that the first timestamp in a column may have."""
    return next(filter(None, map(times.formats_of, column.iloc[:SAMPLE_ROWS])), [])


def candidates(header: Schema, body: pd.DataFrame, free: list[str], has_format: bool) -> list[list[str]]:
    """List what may be the time by its cells or its name, best first. Each is a column, or those that make it up."""
    numeric = [name for name in free if header.kinds[name] == "number"]
    stamps = [name for name in free if header.kinds[name] == "time"]
    clocks = [name for name in stamps if formats_of(body[name]) == [times.CLOCK]]
    numeric_dates = [[name] for name in numeric if _DATE_NAME.fullmatch(name) and _may_be_dates(body[name])]
    dates = [[name] for name in stamps if name not in clocks] + (numeric_dates if clocks else [])
    lower = {name.casefold(): name for name in free}
    for parts in (("month", "day"), ("month",), ("quarter",), ("week",)):
        if lower.get("year") in numeric and lower.keys() >= {*parts} and (not clocks or "day" in parts):
            dates.append([lower[part] for part in ("year", *parts)])
    named = sorted(filter(_TIME_NAME.fullmatch, free), key=lambda name: name.casefold() == "index")
    named = [
        name for name in named if header.kinds[name] != "word" or name.casefold() in ("date", "time") or has_format
    ]
    return [date + clocks[:1] for date in dates] + [[name] for name in clocks + named] + numeric_dates


def _may_be_dates(column: pd.Series) -> bool:
    return times.date_format_of_numbers(column[column != ""]) is not None


def dates_would_differ(days: pd.Index, model: Model | None) -> bool:
    """Say whether a model would take some numbers for other steps, were they a spreadsheet's dates."""
    if model is not None and model.unit is not None:
        return units.parse(model.unit) != units.parse("D")
    days = days[(days >= times.SERIAL_DAYS[0]) & (days <= times.SERIAL_DAYS[1])].unique().sort_values()
    if len(days) <= FEWEST_REGULAR_STEPS or not (period := Timeline(times.serial_dates(days)).period()):
        return False
    kind, size = units.parse(period)
    has_season = model is not None and any(hasattr(part, "period") for part in model.dynamics.parts)
    # Months and weekdays are even steps only as dates. Weeks are so either way, but a season would count them.
    return kind != "fixed" or (has_season and size % units.WEEK == 0)


def _as_numbers(column: pd.Series) -> np.ndarray:
    return pd.to_numeric(column.str.replace(",", ".").astype(object), errors="coerce").to_numpy(float)


def is_axis(column: pd.Series, is_untitled: bool) -> bool:
    """Say whether a first column of numbers, with no usual name, rises as times do."""
    steps = np.diff(_as_numbers(column[column != ""].iloc[:JUDGED_ROWS]))
    if len(steps) < 2:
        return False
    if _may_be_dates(column):  # They may repeat for several series, or have the newest first.
        return bool((steps >= 0).all() or (steps <= 0).all()) and bool(steps.any())
    is_even = np.allclose(steps, steps[0], rtol=EVEN_STEPS_RTOL, atol=0)
    return bool((steps > 0).all()) and (is_even or (is_untitled and len(steps) >= RISES_BEYOND_CHANCE))


def _repeats(table: Table) -> tuple[np.ndarray, int]:
    """Return the pairs of rows that follow each other in a series and have one time, and the number of all steps."""
    series = table.series()
    earlier, later = np.concatenate([own[:-1] for own in series]), np.concatenate([own[1:] for own in series])
    rows, is_repeat = table.values.index.to_numpy(), table.times[earlier] == table.times[later]
    return np.column_stack([rows[earlier], rows[later]])[is_repeat], len(earlier)


def _is_finer(column: pd.Series, kind: str, pairs: np.ndarray) -> bool:
    """Say whether a column goes on rising between the rows of each pair."""
    column = column.loc[pairs[:JUDGED_ROWS].ravel()]
    name = str(column.name)
    is_time = kind == "time" or _TIME_NAME.fullmatch(name) or name.casefold() in times.CLOCK_PARTS
    readings = [times.parse(column, spelling) for spelling in formats_of(column)] if kind == "time" else []
    values = min(readings, key=lambda stamps: stamps.isna().sum()) if readings else _as_numbers(column)
    rises, falls = (values[1::2] > values[::2]).sum(), (values[1::2] < values[::2]).sum()
    return rises > falls if is_time else rises >= RISES_BEYOND_CHANCE * max(falls, 1)


def check(table: Table, body: pd.DataFrame, time: list[str], others: dict[str, str], is_whole: bool) -> None:
    """Refuse a time that is constant, or that mostly stands still while one of the other columns, by kind, goes on."""
    pairs, steps = _repeats(table)
    if not steps or 2 * len(pairs) < steps:
        return
    subject = f"{', '.join(map(repr, time))} cannot be taken as the time, because it"
    otherwise = f"--no-time to take the rows as 1 apart, or --time {','.join(time)} if they are readings of one moment"
    for name, kind in others.items():
        if kind in ("number", "time") and _is_finer(body[name], kind, pairs):
            parts = [other for other in others if other.casefold() in times.CLOCK_PARTS]
            finer = ",".join(time + parts) if name in parts else name
            raise ValueError(
                f"{subject} is the same in rows {pairs[0, 0]} and {pairs[0, 1]}, while {name!r} rises. "
                f"Pass --time {finer} if that is the time, --by {name} if it tells series apart, {otherwise}"
            )
    if len(pairs) == steps and (is_whole or steps >= SAMPLE_ROWS):
        raise ValueError(f"{subject} never changes. Pass --time with the right column, {otherwise}")
