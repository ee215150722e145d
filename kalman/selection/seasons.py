"""Which seasons a series may have, and with how many harmonics: from its calendar, or else from its periodogram.

This is a quick screen, by regression on fixed waves. The models that it suggests are then weighed by their evidence.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Array
from ..data.steps import usual_step
from ..models import Seasonal

DAY, WEEK, YEAR = 86_400.0, 604_800.0, 31_557_600.0
"""In seconds."""
FEWEST_CYCLES, FEWEST_FOUND_CYCLES = 2.0, 3.0
"""A season must have been seen so many times: one of the calendar, and one that only the data suggest."""
MOST_HARMONICS = 12
"""Enough for any pattern in the hours of a day. Each costs two states."""
FAMILIAR = (4, 7, 12, 24)
"""Periods in rows that are tried first whatever the periodogram says, since series often come without dates."""
CALENDAR_PENALTY, FAMILIAR_PENALTY = 6.0, 10.0
"""What such periods must gain in deviance, so that a few in a hundred series that have no season are given one."""
SEARCH_PENALTY, FRACTION_PENALTY = 5.0, 10.0
"""Any other pays the first for each factor of e in the series' length, and the second if it is not whole."""
RIVAL_COST = 0.01
"""The share of its gain that a period gives up for each harmonic, so that none of its multiples is preferred."""
MOST_FOUND = 2
"""How many seasons may be found in the data."""
LAGS = 3
"""The order of the autoregression that stands for whatever else there is in a series."""
MOST_ROWS = 30_000
"""Of a longer series the last rows are screened. That is over three years of hours."""
PADDING, NEIGHBOURS = 8, 15
"""The periodogram is so many times finer than it need be, and is judged against so many frequencies around each."""
SUGGESTING, HARMONIC_COST, LEAST_SUGGESTION = 4, 1.2, 1.2
"""So many harmonics suggest a period. Each costs twice the mean log-height of noise, and they must add up to more."""
MOST_SPARSE = 4
"""Rows that fill less than one in so many steps have no useful periodogram."""


class Season(NamedTuple):
    """A period in the model's unit, and how far its harmonics lower the deviance beyond Akaike's penalty for them."""

    period: float
    harmonics: int
    gain: float

    def part(self, q: float | None = None) -> Seasonal:
        """Return it as a part of a model."""
        return Seasonal(round(self.period) if float(self.period).is_integer() else self.period, q, self.harmonics)


def calendar_periods(unit: str) -> list[float]:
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


def _residuals(table: Array) -> Array:
    """Return what a table's other columns leave of its last."""
    return table[:, -1] - table[:, :-1] @ np.linalg.lstsq(table[:, :-1], table[:, -1])[0]


def _whitened(table: Array) -> Array:
    """Filter a regression's table so that its errors are white. They may wander, so its changes first give them."""
    noise = np.append(0.0, _residuals(np.diff(table[:, 1:], axis=0)).cumsum())
    noise = _residuals(np.column_stack([table[:, :2], noise]))
    past = np.column_stack([noise[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])
    weights = np.linalg.lstsq(past, noise[LAGS:])[0]
    return table[LAGS:] - sum(weight * table[LAGS - lag : -lag] for lag, weight in enumerate(weights, 1))


class _Screen:
    """A series, and what is `known` to be in it: a straight line, and the waves of the seasons found so far."""

    def __init__(self, y: Array, times: Array) -> None:
        self.y, self.times = y, times
        self.step, self.is_whole = usual_step(np.diff(times)), bool((times == times.round()).all())
        self.seasons: list[Season] = []
        self.known = np.column_stack([np.ones(len(y)), times / times[-1]])

    def _most_harmonics(self, period: float) -> int:
        """Stop at half the rate of the rows, and before the first harmonic that a shorter season already has."""
        rows = period / self.step
        most = min(MOST_HARMONICS, int(rows / 2) if self.is_whole and self.step == 1 else math.ceil(rows / 2) - 1)
        for season in self.seasons:
            gaps = np.abs(np.arange(1, most + 1)[:, None] / period - np.arange(1, season.harmonics + 1) / season.period)
            most = int(np.append(gaps.min(axis=1, initial=np.inf) * self.times[-1] < 1, True).argmax())
        return min(most, (len(self.y) - self.known.shape[1] - 2 * LAGS - 4) // 2)

    def _gains(self, period: float) -> Array:
        """Regress on a period's harmonics, with autoregressive noise, and return what each gains beyond its penalty."""
        if (most := self._most_harmonics(period)) < 1:
            return np.array([-math.inf])
        sizes = np.where(2 * np.arange(1, most + 1) * self.step == period, 1, 2)  # The fastest wave has no sine.
        own = waves(self.times, period, most)[:, : sizes.sum()]
        table = _whitened(np.column_stack([self.known, own, self.y]))
        explained = np.linalg.qr(table).R[self.known.shape[1] :, -1] ** 2
        variance = max(explained[-1] / (len(table) - table.shape[1] - LAGS), 1e-20 * explained.sum(), 1e-300)
        return np.add.reduceat(explained[:-1], np.cumsum(sizes) - sizes) / variance - 2 * sizes

    def weigh(self, period: float) -> Season:
        """Return a period's season, with as many harmonics as pay."""
        totals = self._gains(period).cumsum()
        return Season(period, int(totals.argmax()) + 1, float(totals.max()))

    def _fundamental(self, season: Season, penalty: float) -> Season:
        """Return the season of a fraction of the period, if the harmonics that it lacks do not pay for a search."""
        gains = self._gains(season.period)[: season.harmonics]
        for k in range(season.harmonics, 1, -1):
            if gains.sum() - gains[k - 1 :: k].sum() < penalty < gains[k - 1 :: k].sum():
                return self.weigh(season.period / k)
        return season

    def keep(self, season: Season) -> None:
        """Take a season out, before any other is looked for."""
        own = waves(self.times, season.period, season.harmonics)
        self.seasons.append(season)
        self.known = np.column_stack([self.known, own[:, own.std(axis=0) > 1e-6]])

    def suggestion(self) -> float | None:
        """Return the period, in rows, whose harmonics stand highest above the periodogram around them."""
        places = ((self.times[LAGS:] - self.times[LAGS]) / self.step).round().astype(int)
        if not NEIGHBOURS <= (length := int(places[-1]) + 1) <= MOST_SPARSE * len(places):
            return None
        left = _residuals(_whitened(np.column_stack([self.known, self.y])))
        power = np.abs(np.fft.rfft(np.bincount(places, left, length), PADDING * length)) ** 2
        around = sliding_window_view(np.pad(power[::PADDING], NEIGHBOURS // 2, "reflect"), NEIGHBOURS)
        usual = np.repeat(np.median(around, axis=1), PADDING)[: len(power)] / math.log(2)
        # A harmonic counts for less than all its height, or a multiple of the period would seem as good by chance.
        gains = np.append(np.log1p(power / (usual + 1e-300)) - HARMONIC_COST, 0.0)
        first = np.arange(math.ceil(PADDING * FEWEST_FOUND_CYCLES), len(power))
        totals = gains.take(np.outer(first, np.arange(1, SUGGESTING + 1)), mode="clip").cumsum(axis=1).max(axis=1)
        return PADDING * length / first[totals.argmax()] if totals.max() > LEAST_SUGGESTION else None

    def search(self) -> Season | None:
        """Return the best period that the data suggest, less a penalty for the search, if any is left."""
        longest, penalty = self.times[-1] / self.step / FEWEST_FOUND_CYCLES, SEARCH_PENALTY * math.log(len(self.y))
        penalties: dict[float, float] = {}
        if rows := self.suggestion():
            penalties = {float(f"{rows:.5g}"): penalty + FRACTION_PENALTY, round(rows): penalty}
        penalties |= {rows: FAMILIAR_PENALTY for rows in FAMILIAR if rows <= longest and not self.seasons}
        found = [(self.weigh(rows * self.step), cost) for rows, cost in penalties.items()]
        best = max((season._replace(gain=season.gain - cost) for season, cost in found), key=_worth, default=None)
        return self._fundamental(best, penalty) if best and best.gain > 0 else None


def _worth(season: Season) -> float:
    """Rank rival periods. The noise is estimated apart for each, so their gains can be compared only roughly."""
    return season.gain * (1 - RIVAL_COST * season.harmonics) if season.gain > 0 else season.gain


def find_seasons(y: Array, times: Array, unit: str | None) -> list[Season]:
    """Return the seasons of one column, shortest first. `unit` is that of the times, if they were timestamps."""
    seen = np.flatnonzero(np.isfinite(y))[-MOST_ROWS:]
    if len(seen) < 8 or not np.ptp(y[seen]) or not np.ptp(times[seen]):
        return []
    screen = _Screen((y[seen] - y[seen].mean()) / y[seen].std(), times[seen] - times[seen[0]])
    span = screen.times[-1] + screen.step
    calendar = calendar_periods(unit) if unit else []
    for period in calendar:
        if period * FEWEST_CYCLES <= span and (season := screen.weigh(period)).gain > CALENDAR_PENALTY:
            screen.keep(season)
    # A record of less than a day, as from an instrument, has nothing of the calendar in it.
    has_calendar = any(period <= span for period in calendar)
    while not has_calendar and len(screen.seasons) < MOST_FOUND and (found := screen.search()):
        screen.keep(found)
    return sorted(screen.seasons)
