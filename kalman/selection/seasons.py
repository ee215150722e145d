"""Which seasons a series may have, and with how many harmonics: from its calendar, or else from its periodogram.

This is a quick screen, by regression on fixed waves. The models that it suggests are then weighed by their evidence.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..models import Seasonal

DAY, WEEK, YEAR = 86_400.0, 604_800.0, 31_557_600.0
"""In seconds."""
FEWEST_CYCLES, FEWEST_FOUND_CYCLES = 2.0, 3.0
"""A season must have been seen so many times: one of the calendar, and one that only the data suggest."""
MOST_HARMONICS = 12
"""Enough for any pattern in the hours of a day. Each costs two states."""
FAMILIAR = (4, 7, 12, 24)
"""Periods in rows that are tried whatever the periodogram says, since series often come without their dates."""
FAMILIAR_PENALTY, SEARCH_PENALTY = 3.0, 4.0
"""In deviance. A familiar period pays the first, and any other the second for each factor of e in the series' length."""
MOST_FOUND, TRIED = 2, 2
"""How many seasons may be found in the data, and how many of the periodogram's suggestions are tried for each."""
LAGS = 2
"""The order of the autoregression that stands for whatever else there is in a series' changes."""
MOST_ROWS = 30_000
"""Of a longer series the last rows are screened. That is over three years of hours."""
PADDING, NEIGHBOURS = 8, 15
"""The periodogram is so many times finer than it need be, and is judged against so many frequencies around each."""


class Season(NamedTuple):
    """A period in the model's unit, and how far its harmonics lower the deviance beyond Akaike's penalty for them."""

    period: float
    harmonics: int
    gain: float

    def part(self, q: float | None = None) -> Seasonal:
        """Return it as a part of a model."""
        return Seasonal(round(self.period) if float(self.period).is_integer() else self.period, q, self.harmonics)


def calendar_periods(unit: str | None) -> list[float]:
    """Return the day, the week and the year in a unit of time, as far as that unit can count them."""
    from ..data.units import parse

    kind, size = parse(unit)
    if kind == "months":
        return [12 / size]
    if kind == "business":
        return [5 / size, YEAR / WEEK * 5 / size]
    return [round(length / (size / 1e9), 4) for length in (DAY, WEEK, YEAR)] if kind == "fixed" else []


def waves(times: Array, period: float, harmonics: int) -> Array:
    """Return the cosine and then the sine of each harmonic, shape (T, 2 harmonics)."""
    angles = np.outer(times * (2 * math.pi / period), np.arange(1, harmonics + 1))
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(times), -1)


class _Screen:
    """A series' changes, which rids it of its trend, and the seasons that have been found in them so far."""

    def __init__(self, y: Array, times: Array) -> None:
        self.y, self.times = y, times
        steps = np.diff(times)
        self.step, self.is_whole = float(np.median(steps[steps > 0])), bool((times == times.round()).all())
        self.seasons: list[Season] = []
        self.known = times[:, None] / times[-1]
        self.left = self._residuals(np.diff(self.known, axis=0), np.diff(y))

    @staticmethod
    def _residuals(X: Array, y: Array) -> Array:
        return y - X @ np.linalg.lstsq(X, y)[0]

    def _most_harmonics(self, period: float) -> int:
        """Stop at half the rate of the rows, and before the first harmonic that a shorter season already has."""
        rows = period / self.step
        most = min(MOST_HARMONICS, int(rows / 2) if self.is_whole and self.step == 1 else math.ceil(rows / 2) - 1)
        for season in self.seasons:
            gaps = np.abs(np.arange(1, most + 1)[:, None] / period - np.arange(1, season.harmonics + 1) / season.period)
            most = int(np.append(gaps.min(axis=1, initial=np.inf) * self.times[-1] < 1, True).argmax())
        return min(most, (len(self.y) - self.known.shape[1] - LAGS - 4) // 3)

    def weigh(self, period: float) -> Season:
        """Regress the changes on a period's harmonics, with autoregressive noise, and keep as many as pay."""
        if (most := self._most_harmonics(period)) < 1:
            return Season(period, 0, -math.inf)
        sizes = np.where(2 * np.arange(1, most + 1) * self.step == period, 1, 2)  # The fastest wave has no sine.
        own = waves(self.times, period, most)[:, : sizes.sum()]
        table = np.diff(np.column_stack([self.known, own, self.y]), axis=0)
        noise = self._residuals(table[:, :-1], table[:, -1])
        past = np.column_stack([noise[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])
        weights = np.linalg.lstsq(past, noise[LAGS:])[0]
        table = table[LAGS:] - sum(w * table[LAGS - lag : -lag] for lag, w in enumerate(weights, 1))
        explained = np.linalg.qr(table, mode="r")[self.known.shape[1] :, -1] ** 2
        variance = max(explained[-1] / (len(table) - table.shape[1] - LAGS), 1e-20 * explained.sum(), 1e-300)
        gains = np.cumsum(np.add.reduceat(explained[:-1], np.cumsum(sizes) - sizes) / variance - 2 * sizes)
        return Season(period, int(gains.argmax()) + 1, float(gains.max()))

    def keep(self, season: Season) -> None:
        """Take a season out, before any other is looked for."""
        own = waves(self.times, season.period, season.harmonics)
        self.seasons.append(season)
        self.known = np.column_stack([self.known, own[:, own.std(axis=0) > 1e-6]])
        self.left = self._residuals(np.diff(self.known, axis=0), np.diff(self.y))

    def suggestions(self) -> list[float]:
        """Return the periods, in rows, whose harmonics stand highest above the periodogram around them."""
        places = ((self.times[1:] - self.times[1]) / self.step).round().astype(int)
        if (length := int(places[-1]) + 1) > 4 * len(places):
            return []
        power = np.abs(np.fft.rfft(np.bincount(places, self.left, length), PADDING * length)) ** 2
        around = np.lib.stride_tricks.sliding_window_view(np.pad(power[::PADDING], NEIGHBOURS // 2, "reflect"), NEIGHBOURS)
        heights = power / (np.repeat(np.median(around, axis=1), PADDING)[: len(power)] / math.log(2) + 1e-300)
        periods = np.arange(2, int(length / FEWEST_FOUND_CYCLES) + 1)
        if not len(periods):
            return []
        bins = np.outer(PADDING * length / periods, np.arange(1, MOST_HARMONICS + 1)).round().astype(int)
        gains = np.where(bins < len(power), 2 * heights.take(bins, mode="clip") - 4, 0.0).cumsum(axis=1).max(axis=1)
        best = periods[np.argsort(-gains)[:TRIED]].astype(float).tolist()
        lowest = math.ceil(PADDING * FEWEST_FOUND_CYCLES)
        peak = lowest + int(heights[lowest:].argmax())
        return best + [round(PADDING * length / peak, 3)] * bool(2 * heights[peak] - 4 > gains.max())

    def search(self) -> Season | None:
        """Return the best period that the data suggest, less a penalty for the search, if any is left."""
        longest, penalty = self.times[-1] / self.step / FEWEST_FOUND_CYCLES, SEARCH_PENALTY * math.log(len(self.y))
        penalties = dict.fromkeys(self.suggestions(), penalty) | {n: FAMILIAR_PENALTY for n in FAMILIAR if n <= longest}
        found = [self.weigh(rows * self.step) for rows in penalties]
        found = [season._replace(gain=season.gain - cost) for season, cost in zip(found, penalties.values(), strict=True)]
        best = max(found, key=lambda season: season.gain, default=None)
        return best if best and best.gain > 0 else None


def find_seasons(y: Array, times: Array, unit: str | None) -> list[Season]:
    """Return the seasons of one column, shortest first. `unit` is that of the times, if they were timestamps."""
    seen = np.flatnonzero(np.isfinite(y))[-MOST_ROWS:]
    if len(seen) < 8 or not np.ptp(y[seen]) or not np.ptp(times[seen]):
        return []
    screen = _Screen((y[seen] - y[seen].mean()) / y[seen].std(), times[seen] - times[seen[0]])
    span = screen.times[-1] + screen.step
    calendar = [period for period in calendar_periods(unit) if period < span * 50] if unit else []
    for period in calendar:
        if period * FEWEST_CYCLES <= span and (season := screen.weigh(period)).gain > 0:
            screen.keep(season)
    while not calendar and len(screen.seasons) < MOST_FOUND and (found := screen.search()):
        screen.keep(found)
    return sorted(screen.seasons)
