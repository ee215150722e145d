"""What is taken out of a column before its changes are sought: seasons, spikes and the seam of a longitude."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..data.steps import usual_step
from ..selection.seasons import (
    FEWEST_FOUND_CYCLES,
    MOST_HARMONICS,
    MOST_SPARSE,
    Season,
    calendar_periods,
    find_seasons,
    waves,
)

WILD = 4.0
"""A value or a difference that is this many standard deviations out is no part of the noise: one in 16,000 would be."""
NEIGHBOURS = 12
"""A spike must also be wild beside so many differences on each side of it, since the variance may have changed."""
SCREENED_ROWS = 1_000
"""With no calendar to go by, a season must show in the last so many rows before all are screened."""
LONGEST_JAGGED = 200
"""A pattern of up to so many rows may have a value of its own in each. That takes in the hours of a week."""
EXACT_RUN = (4, 10)
"""Rounded noise flickers. Values are exact if most last for a quarter of the series, kept between these many rows."""
SEASON_PRICE = 3.0
"""Beyond Akaike's penalty, a season must gain this for each factor of e in the length. A fainter one does no harm."""
SAME_PERIOD = 3.0
"""A period within so many standard errors of a whole number of steps is taken to be that."""
REFITS = 4
"""Enough for a period to settle, from where the screen leaves it."""
DEPENDENT = 1e-10
"""A combination of columns with less than this share of the largest variance says nothing that the others do not."""
PRECISION = 1e-6
"""Noise below this share of a column's standard deviation is lost in the sums of squares, and counts as rounding."""


class Wave(NamedTuple):
    """A season of one column, with the coefficients of its harmonics at time zero."""

    season: Season
    coefficients: Array

    def stretched(self, step: float) -> "Wave":
        """Return the same wave for times that are `step` times as large, in which each harmonic has two states."""
        if step == 1:
            return self
        season = self.season._replace(period=self.season.period * step)
        if season.period == 2 * season.harmonics:  # `Seasonal` would take its last harmonic to move in whole steps.
            season = season._replace(period=math.nextafter(season.period, math.inf))
        return Wave(season, np.pad(self.coefficients, (0, len(self.coefficients) % 2)))

    def at(self, time: float) -> Array:
        """Return the state of its `Seasonal` at a time."""
        cos, sin = waves(np.array([time]), self.season.period, self.season.harmonics).reshape(-1, 2).T
        a, b = np.pad(self.coefficients, (0, len(self.coefficients) % 2)).reshape(-1, 2).T
        return np.column_stack([a * cos + b * sin, b * cos - a * sin]).ravel()[: len(self.coefficients)]


class Cleaned(NamedTuple):
    """A column less its seasons, with NaN for its spikes, and the smallest step that it is seen to take."""

    values: Array
    season: Array
    """What its seasons add to each row, at the column's mean level."""
    waves: list[Wave]
    resolution: float


def unwrapped(longitudes: Array) -> Array:
    """Add whole turns to longitudes, so that they have no seam. Medians count the turns, so a wild fix adds none."""
    longitudes, seen = longitudes.copy(), ~np.isnan(longitudes)
    radians = np.pad(np.radians(longitudes[seen]), 2, "reflect")
    sin, cos = (np.median(np.lib.stride_tricks.sliding_window_view(f(radians), 5), axis=1) for f in (np.sin, np.cos))
    turns = np.round((np.degrees(np.unwrap(np.arctan2(sin, cos))) - longitudes[seen]) / 360)
    longitudes[seen] += 360 * (turns - turns[0])
    return longitudes


def _sizes(differences: Array) -> Array:
    return np.abs(differences - np.median(differences))


def _usual(sizes: Array) -> float:
    """Return the standard deviation of some differences, from their sizes, ignoring the few that are wild."""
    # Coarsely rounded values are mostly equal to their neighbours, so a median of the sizes would say nothing.
    upper_quartile, upper_decile = np.quantile(sizes, [0.75, 0.9])
    return float(max(upper_quartile / 1.15, upper_decile / 1.645 / 3))


def noise_variance(values: Array) -> float:
    """Return the variance of the white noise that would differ as much from one value to the next."""
    if len(values) < 3:
        return float(np.var(values)) if len(values) else 0.0
    sizes = _sizes(np.diff(values))
    return float(np.mean(sizes[sizes <= WILD * _usual(sizes)] ** 2) / 2)


def _resolution(values: Array) -> float:
    """Return the step to which values seem to be rounded. The more often they repeat, the more steps are that small."""
    sizes = np.abs(np.diff(values))
    moves = sizes[sizes > 0]
    repeats = 1 - len(moves) / max(len(sizes), 1)
    step = np.quantile(moves, repeats, method="lower") if len(moves) and repeats else 0.0
    runs = np.diff(np.flatnonzero(sizes), prepend=-1, append=len(sizes))
    if np.quantile(runs, 0.25, method="lower") >= np.clip(len(values) / 4, *EXACT_RUN):
        step = 0.0
    return float(max(step, PRECISION * np.std(values), 1e-13 * np.abs(values).max()))


def _spikes(values: Array, resolution: float) -> Any:
    """Return the places of the values that, alone or in pairs, stand far from those around them."""
    if len(values) < 10:
        return np.zeros(0, np.int64)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, 2, "reflect"), 5)
    # On a slope, the ends of the series and the corners of a step differ from their medians too.
    excess = np.abs(values - np.partition(windows, 2)[:, 2]) - 2.5 * abs(np.median(np.diff(values))) - resolution
    suspects = np.flatnonzero(excess > WILD * np.sqrt(noise_variance(values)))
    sizes, offsets = np.pad(np.abs(np.diff(values)), NEIGHBOURS + 1, "reflect"), np.arange(NEIGHBOURS)
    before, after = (np.median(sizes[suspects[:, None] + offsets + shift], axis=1) for shift in (0, NEIGHBOURS + 2))
    return suspects[excess[suspects] > WILD * np.maximum(before, after)]


def _without_steps(values: Array) -> Array:
    differences = np.diff(values)
    sizes = _sizes(differences)
    return np.append(0.0, np.where(sizes > WILD * _usual(sizes), np.median(differences), differences).cumsum())


def _screened(values: Array, times: Array, unit: str | None) -> list[Season]:
    """Screen for seasons. Large steps can hide one, or pass for a long one, so then it is done again without them."""
    seasons, calendar = find_seasons(values, times, unit), calendar_periods(unit) if unit else []
    longest = 2 * MOST_HARMONICS * np.ptp(times) / (len(times) - 1) * 1.01
    if seasons and all(season.period <= longest or season.period in calendar for season in seasons):
        return seasons
    calm = _without_steps(values)
    return (
        seasons
        if np.allclose(calm, values - values[0], 0, PRECISION * values.std())
        else find_seasons(calm, times, unit)
    )


def _jagged(values: Array, times: Array) -> Season | None:
    """Return a season with all harmonics, if the differences repeat at a lag that needs more than the screen's."""
    step, differences = usual_step(np.diff(times)), np.diff(_without_steps(values))
    places = ((times[1:] - times[0]) / step).round().astype(np.int64)
    lags = np.arange(2, min(int((places[-1] + 1) / FEWEST_FOUND_CYCLES), LONGEST_JAGGED) + 1)
    if len(lags) < 2 * MOST_HARMONICS or places[-1] > MOST_SPARSE * len(places):
        return None
    even = np.bincount(places, differences - differences.mean())
    products = np.correlate(np.pad(even, (0, lags[-1])), even)
    rows = int(lags[products[lags].argmax()])
    is_clear = products[rows] * math.sqrt(len(values)) > WILD * products[0]
    return Season(rows * step, rows // 2, 0.0) if is_clear and rows > 2 * MOST_HARMONICS else None


def _akaike(values: Array, times: Array, seasons: list[Season]) -> float:
    """Return Akaike's criterion for some seasons, corrected for few rows. They are fitted to the differences."""
    table = np.diff(np.column_stack([times / np.ptp(times), *(_table(times, season) for season in seasons)]), axis=0)
    differences, (rows, size) = np.diff(_without_steps(values)), table.shape
    left = differences - table @ np.linalg.lstsq(table, differences)[0]
    return rows * math.log(left.var() + PRECISION**2 * values.var()) + 2 * size * rows / max(rows - size - 1, 1)


def _seasons(values: Array, times: Array, unit: str | None) -> list[Season]:
    """Return the calendar's seasons, or if it has none those that the data suggest."""
    if unit and (seasons := _screened(values, times, unit)):
        return seasons
    last = values[-SCREENED_ROWS:], times[-SCREENED_ROWS:]
    seasons, jagged = _screened(*last, None), _jagged(*last)
    if jagged and _akaike(*last, [jagged]) + SEASON_PRICE * math.log(len(last[0])) < _akaike(*last, seasons):
        return [jagged]
    return _screened(values, times, None) if seasons and len(values) > SCREENED_ROWS else seasons


def _regress(values: Array, table: Array, rho: float) -> tuple[Array, Array]:
    """Return coefficients and their standard errors, for autoregressive noise. Wild innovations are left out."""
    design, target = table[1:] - rho * table[:-1], values[1:] - rho * values[:-1]
    sizes = _sizes(target - design @ np.linalg.pinv(design.T @ design, DEPENDENT, True) @ (design.T @ target))
    kept = sizes <= WILD * _usual(sizes) + PRECISION * values.std()
    inverse = np.linalg.pinv(design[kept].T @ design[kept], DEPENDENT, True)
    return inverse @ (design[kept].T @ target[kept]), _usual(sizes) * np.sqrt(np.abs(inverse.diagonal()))


def _table(times: Array, season: Season) -> Array:
    return waves(times, season.period, season.harmonics)[:, : len(season.part().names)]


def _drift(wave: Wave, times: Array) -> Array:
    """Return how much a season would change if it gained a radian over the series."""
    season, nudge = wave.season, 1e-4
    faster = season._replace(period=season.period / (1 + nudge * season.period / (2 * np.pi * np.ptp(times))))
    if len(faster.part().names) != len(wave.coefficients):  # A harmonic that only changes its sign has no other period.
        return np.zeros(len(times))
    return (_table(times, faster) - _table(times, season)) @ wave.coefficients / nudge


def _fit(values: Array, times: Array, seasons: list[Season], others: Array, rho: float) -> list[tuple[Wave, float]]:
    """Return each season with its coefficients, and the sum of their squares in standard errors."""
    tables = [_table(times, season) for season in seasons]
    bounds = np.cumsum([table.shape[1] for table in tables])
    coefficients, errors = _regress(values, np.column_stack([*tables, others]), rho)
    scores = np.split((coefficients / (errors + PRECISION * values.std())) ** 2, bounds)
    each = zip(seasons, np.split(coefficients, bounds), scores, strict=False)
    return [(Wave(season, own), float(score.sum())) for season, own, score in each]


def _retimed(wave: Wave, left: Array, times: Array, others: Array, rho: float) -> Season:
    """Take a Gauss-Newton step in a season's period, given what all the seasons have `left`. Prefer a whole one."""
    season, drift = wave.season, _drift(wave, times)
    if not (scale := drift.std()):
        return season
    table = np.column_stack([drift / scale, _table(times, season), others])
    radians, error = (x[0] / scale for x in _regress(left, table, rho))
    per_radian, step = season.period**2 / (2 * np.pi * np.ptp(times)), usual_step(np.diff(times))
    period = season.period - np.clip(radians, -1.0, 1.0) * per_radian
    whole = round(period / step) * step
    new = season._replace(period=float(whole if abs(period - whole) < SAME_PERIOD * error * per_radian else period))
    return new if len(new.part().names) == len(wave.coefficients) else season


def _pattern(found: list[Wave], times: Array) -> Array:
    return sum((_table(times, wave.season) @ wave.coefficients for wave in found), np.zeros(len(times)))


def _fitted(values: Array, times: Array, seasons: list[Season], calendar: list[float]) -> list[Wave]:
    """Fit the seasons, and the periods that are not the calendar's. Drop those that were only a change in disguise.

    They are fitted beside a line and the likeliest shift. Any other changes make the noise look like a random walk, and
    then only differences are fitted, in which a change spoils one row.
    """
    values, line = values - values.mean(), np.column_stack([np.ones(len(times)), (times - times[0]) / np.ptp(times)])
    fits = _fit(values, times, seasons, line, 1.0)
    for _ in range(REFITS):
        found = [wave for wave, _ in fits]
        left = values - _pattern(found, times)
        others = np.column_stack([line, np.arange(len(left)) > np.abs(np.cumsum(left - left.mean())[:-1]).argmax()])
        left -= others @ np.linalg.lstsq(others, left)[0]
        rho = max(left[1:] @ left[:-1] / (left @ left or 1.0), 0.0)
        seasons = [w.season if w.season.period in calendar else _retimed(w, left, times, others, rho) for w in found]
        fits = _fit(values, times, seasons, others, rho)
    return [wave for wave, score in fits if score > 2 * len(wave.coefficients) + SEASON_PRICE * math.log(len(values))]


def _pays(residuals: Array, fit: Array, parameters: int) -> bool:
    """Say whether a fit to some residuals is worth its parameters, by Akaike's criterion and a margin."""
    rows = len(residuals)
    return bool(np.sum((residuals - fit) ** 2) * np.exp((2 * parameters + np.log(rows)) / rows) < np.sum(residuals**2))


def _growth(left: Array, pattern: Array, rows: int) -> Array:
    """Return what a season adds to its `pattern` by growing with the level, which is a mean of so many rows."""
    sums, rows = np.append(0.0, np.cumsum(left - left.mean())), min(max(rows, 1), len(left))
    # Only whole periods average the season out, so at the ends it is the means that are carried on.
    term = pattern * np.pad(
        (sums[rows:] - sums[:-rows]) / rows, (rows // 2, (rows - 1) // 2), "reflect", reflect_type="odd"
    )
    steps, residuals = np.diff(term), np.diff(_without_steps(left))
    residuals -= residuals.mean()
    factor = steps @ residuals / (steps @ steps or 1.0)
    return term * factor * _pays(residuals, factor * steps, 1)


def _detail(left: Array, times: Array, period: float) -> Array:
    """Return what repeats in a period of whole steps, and is too fine for its harmonics, such as a weekend's hours."""
    step = usual_step(np.diff(times))
    rows, places = round(period / step), (times / step).round().astype(np.int64)
    if abs(rows * step - period) > 1e-6 * period or not 2 * MOST_HARMONICS < rows < len(left) / FEWEST_FOUND_CYCLES:
        return np.zeros(len(left))
    adjacent = np.diff(places) == 1
    residuals, phases = np.diff(left)[adjacent], places[1:][adjacent] % rows
    residuals -= residuals.mean()
    rises = np.bincount(phases, residuals, rows) / np.maximum(np.bincount(phases, minlength=rows), 1)
    detail = np.cumsum(rises - rises.mean())
    return (detail - detail.mean())[places % rows] * _pays(residuals, rises[phases], rows)


def cleaned(column: Array, times: Array, unit: str | None) -> Cleaned:
    """Take the seasons and the spikes out of a column."""
    column, season, seen = column.copy(), np.zeros(len(column)), np.flatnonzero(~np.isnan(column))
    if len(seen) < 2:
        return Cleaned(column, season, [], 0.0)
    resolution = _resolution(column[seen])
    # With no calendar, time is counted in usual steps, so that its unit cannot matter.
    step = 1.0 if unit else usual_step(np.diff(times))
    times = (times / step).round(6)
    seasons = _seasons(column[seen], times[seen], unit)
    found = _fitted(column[seen], times[seen], seasons, calendar_periods(unit) if unit else []) if seasons else []
    if found:
        pattern = _pattern(found, times[seen])
        left, longest = column[seen] - pattern, found[-1].season.period
        left -= _detail(left, times[seen], longest)
        season[seen] = column[seen] - left
        column[seen] = left - _growth(left, pattern, round(longest * len(seen) / np.ptp(times[seen])))
    column[seen[_spikes(column[seen], resolution)]] = np.nan
    return Cleaned(column, season, [wave.stretched(step) for wave in found], resolution)
