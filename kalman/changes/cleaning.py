"""What is taken out of a column before its changes are sought: seasons and spikes."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..selection.seasons import FEWEST_FOUND_CYCLES, MOST_HARMONICS, Season, calendar_periods, find_seasons, waves

WILD = 4.0
"""A value or a difference that is this many standard deviations out is no part of the noise: one in 16,000 would be."""
NEIGHBOURS = 12
"""A spike must also be wild beside so many differences on each side of it, since the variance may have changed."""
SCREENED_ROWS = 1_000
"""With no calendar to go by, a season must show in the last so many rows before all are screened."""
EXACT_RUN = 8
"""Rounded noise flickers. If most values last so many rows, they are exact, and their steps are no sign of rounding."""
PRECISION = 1e-6
"""Noise below this share of a column's standard deviation is lost in the sums of squares, and counts as rounding."""


class Wave(NamedTuple):
    """A season of one column, with the coefficients of its harmonics at time zero."""

    season: Season
    coefficients: Array

    def at(self, time: float) -> Array:
        """Return the state of its `Seasonal` at a time."""
        cos, sin = waves(np.array([time]), self.season.period, self.season.harmonics).reshape(-1, 2).T
        a, b = np.append(self.coefficients, [0.0] * (len(self.coefficients) % 2)).reshape(-1, 2).T
        return np.column_stack([a * cos + b * sin, b * cos - a * sin]).ravel()[: len(self.coefficients)]


class Cleaned(NamedTuple):
    """A column less its seasons, with NaN for its spikes, and the smallest step that it is seen to take."""

    values: Array
    waves: list[Wave]
    resolution: float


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
    if np.quantile(np.diff(np.flatnonzero(sizes), prepend=-1, append=len(sizes)), 0.25, method="lower") >= EXACT_RUN:
        step = 0.0
    return float(max(step, PRECISION * np.std(values), 1e-13 * np.abs(values).max()))


def _spikes(values: Array, resolution: float) -> Array:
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


def _seasons(values: Array, times: Array, unit: str | None) -> list[Season]:
    """Screen for seasons. Large steps can hide one, or pass for a long one, so then it is done again without them."""
    if not unit and len(values) > SCREENED_ROWS and not _seasons(values[-SCREENED_ROWS:], times[-SCREENED_ROWS:], None):
        return []
    seasons, calendar = find_seasons(values, times, unit), calendar_periods(unit) if unit else []
    longest = 2 * MOST_HARMONICS * np.ptp(times) / (len(times) - 1) * 1.01
    if seasons and all(season.period <= longest or season.period in calendar for season in seasons):
        return seasons
    calm = _without_steps(values)
    return seasons if np.allclose(calm, values - values[0], 0, PRECISION * values.std()) else find_seasons(calm, times, unit)


def _fitted(values: Array, times: Array, seasons: list[Season]) -> tuple[list[Wave], Array]:
    """Return the seasons and their sum. They are fitted to the differences, in which a change spoils only one row."""
    tables = [waves(times, season.period, season.harmonics)[:, : len(season.part().names)] for season in seasons]
    table = np.column_stack([*tables, times / np.ptp(times)])
    design, differences = np.diff(table, axis=0), np.diff(values)
    rough = np.linalg.lstsq(design, differences, 1e-8)[0]
    sizes = _sizes(differences - design @ rough)
    kept = sizes <= WILD * _usual(sizes) + PRECISION * values.std()
    # A small shift is not wild, but the season would take a share of it. The likeliest is where the sums stray most.
    left = values - table[:, :-1] @ rough[:-1]
    kept[np.abs(np.cumsum(left - left.mean())[:-1]).argmax()] = False
    coefficients = np.linalg.lstsq(design[kept], differences[kept], 1e-8)[0][:-1]
    each = np.split(coefficients, np.cumsum([own.shape[1] for own in tables])[:-1])
    return list(map(Wave, seasons, each)), table[:, :-1] @ coefficients


def _pays(residuals: Array, fit: Array, parameters: int) -> bool:
    """Say whether a fit to some residuals is worth its parameters, by Akaike's criterion, with a margin against chance."""
    rows = len(residuals)
    return bool(np.sum((residuals - fit) ** 2) * np.exp((2 * parameters + np.log(rows)) / rows) < np.sum(residuals**2))


def _growth(left: Array, pattern: Array, rows: int) -> Array:
    """Return what a season adds to its `pattern` by growing with the level, which is a mean of so many rows."""
    sums = np.cumsum(np.pad(left - left.mean(), (rows // 2 + 1, (rows - 1) // 2), "reflect"))
    term = pattern * (sums[rows:] - sums[:-rows]) / rows
    steps, residuals = np.diff(term), np.diff(_without_steps(left))
    residuals -= residuals.mean()
    factor = steps @ residuals / (steps @ steps or 1.0)
    return term * factor * _pays(residuals, factor * steps, 1)


def _detail(left: Array, times: Array, period: float) -> Array:
    """Return what repeats in a period of whole steps, and is too fine for its harmonics, such as a weekend's hours."""
    step = np.median(np.diff(times)) or period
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
    column, seen = column.copy(), np.flatnonzero(~np.isnan(column))
    if len(seen) < 2:
        return Cleaned(column, [], 0.0)
    found: list[Wave] = []
    resolution = _resolution(column[seen])
    if seasons := _seasons(column[seen], times[seen], unit):
        found, pattern = _fitted(column[seen], times[seen], seasons)
        left, longest = column[seen] - pattern, seasons[-1].period
        left -= _detail(left, times[seen], longest)
        column[seen] = left - _growth(left, pattern, round(longest * len(seen) / np.ptp(times[seen])))
    column[seen[_spikes(column[seen], resolution)]] = np.nan
    return Cleaned(column, found, resolution)
