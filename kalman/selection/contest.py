"""Choosing a model for one column by AIC: first its observation and its seasons, and then its trend."""

import contextlib
import dataclasses
import functools
import math
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..data.dataset import elapsed
from ..data.steps import usual_step_of
from ..fitting.criteria import has_counts
from ..inference.series import Series
from ..model.dynamics import Dynamics
from ..model.model import Model
from ..model.parameters import Unknown
from ..models import ARMA, Level, Regression, Seasonal, Trend
from ..observe import Binomial, LogNormal, NegativeBinomial, Normal, Observation, Poisson
from .candidates import (
    BLATANT_ERROR,
    OUTLIER_GATE,
    Candidate,
    drift,
    fitted,
    observed,
    outliers_cost,
    straight_line,
    with_heavy_tails,
)
from .choice import Choice
from .excerpts import FEWEST_SERIES, excerpts, representatives
from .seasons import calendar_periods, find_seasons

LEVEL, DRIFT, TREND = Level(), Trend(None, 0.0, continuous=True), Trend(continuous=True)
"""The trends: no slope, a steady one, and one that drifts. Observations for amounts are compared under the second."""
SMALL_COUNT = 10
"""Whole numbers that are never below this are as good as continuous."""
EVENTS_PER_STATE = 5
"""Counts need so many rows that are not zero for each state, or the rate's posterior has a mean far out in its tail."""
ROUNDING_VARIANCE = 1 / 12
"""That of rounding to whole numbers."""
REFUTED = 100.0
"""A trend whose AIC is this far above the best has no say in forecasts. On M3, nearer ones still helped."""
FEW = 3.0
"""Values of 0 and 1 are outcomes, and not counts, if counts would have had a 2 more often than this."""
SWINGS = ARMA([Unknown(0.8, 0.5, 0.99)])
"""Departures from the trend that die away. Briefer ones are as good as noise, and longer ones as good as the level."""
SWING_ROWS, SWING_PENALTY = 300, 10.0
"""It takes so many rows to tell swings from a level that drifts, and they must gain so much in AIC."""
SWING_SHARE = 0.75
"""They must also take over this share of the level's drift. Otherwise they only pass noise off as signal."""
DOUBTFUL_PENALTY = 5.0
"""What each state of a doubtful season must gain in deviance beyond AIC's 2. That makes it about BIC."""
LONG_PERIOD = 24
"""In rows. The screen's short autoregression cannot tell a longer season from a smooth curve under noise."""
NARROWEST_LOG = 1.25
"""Over values that differ by a smaller factor, the logarithm is as good as straight."""
WIDEST_LOG = 0.1
"""A logarithm that leaves one-step errors of more variance than this has forecasts whose mean is all in the tail."""
LOG_PENALTY = 150.0
"""What a logarithm must gain in deviance if there is no season. It turns a slope into exponential growth, which on M3's
series was the worse forecast even where it was the better fit."""
LARGEST_VALUE, LEAST_CHANGE = 1e146, 1e-142
"""Their squares leave doubles the twenty or so powers of ten that sums of variances, and small parts of them, need."""


_AIC = operator.attrgetter("aic")


def _seasons_of(candidate: Candidate) -> list[Dynamics]:
    """Return its seasons, and any swings."""
    return [part for part in candidate.template.dynamics.parts if isinstance(part, Seasonal | ARMA)]


def _with_level_jumps(series: Series, states: int) -> Series:
    """Carry the jumps that one candidate needed over to another, as jumps in its level."""
    return dataclasses.replace(series, jumps=np.pad(np.asarray(series.jumps)[:, :1], ((0, 0), (0, states - 1))))


class _Contest:
    """The candidates for a column of some series that share a model. They are fitted to `data`, which are excerpts."""

    def __init__(self, whole: list[Series], unit: str | None, method: Any, mapper: Any) -> None:
        self.whole, self.unit, self.method, self.mapper = representatives(whole), unit, method, mapper
        self.data, self.values, self.rows = excerpts(self.whole), observed(whole), whole[0].rows
        self.has_seasons = True
        self.mostly_repeats = len(self.values) < 2 or not np.median(np.abs(np.diff(self.values)))

    def seasons(self, scale: Any = np.positive, data: list[Series] | None = None) -> list[Dynamics]:
        """Return the seasons that at least half of the series have, once y has been put on a scale."""
        data, found = (data or self.whole)[: FEWEST_SERIES * self.has_seasons], []
        for series in data:
            sizes = np.ravel(series.rows.get("exposure", series.rows.get("trials", 1.0)))
            offset = np.ravel(series.rows.get("offset", 0.0)) if scale is np.positive else 0.0
            found += find_seasons(scale(series.y[:, 0] / sizes - offset), elapsed(series), self.unit)
        votes, richest = Counter(season.period for season in found), {season.period: season for season in sorted(found)}
        return [season.part() for period, season in richest.items() if 2 * votes[period] >= len(data)]

    def fit(self, trend: Dynamics, seasons: list[Dynamics], sensor: Observation, gate: Any = None) -> Candidate:
        """Fit the sum of a trend, seasons and any regressors."""
        X = self.rows.get("X")
        effects = [] if X is None else [Regression(1 if X.ndim < 2 else X.shape[1])]
        template = Model(functools.reduce(operator.add, [trend, *seasons, *effects]), sensor)
        size = sum(len(part.names) for part in template.dynamics.parts)
        data = [series if series.jumps is None else _with_level_jumps(series, size) for series in self.data]
        return fitted(template, data, self.method, gate, self.mapper)

    def trials(self, *each: tuple[Dynamics, list[Dynamics], Observation]) -> list[Candidate]:
        """Fit some candidates, and leave out any that the data cannot support."""
        found = []
        for arguments in each:
            with contextlib.suppress(ValueError):
                found.append(self.fit(*arguments))
        return [candidate for candidate in found if candidate.aic < math.inf]

    def _for_counts(self) -> Candidate:
        """Return the best level for counts. A constant one has nothing to fit, and suits the sparsest."""
        twos = len(self.values) * self.values.mean() ** 2 / 2  # So many a Poisson would give.
        is_share = "trials" in self.rows or ("exposure" not in self.rows and self.values.max() == 1 and twos > FEW)
        sensors: list[Observation] = [Binomial()] if is_share else [Poisson(), NegativeBinomial()]
        constant, events = self.fit(Level(0.0), [], sensors[0]), np.count_nonzero(observed(self.data))
        if events < EVENTS_PER_STATE:
            return constant
        seasons = self.seasons(np.sqrt)
        is_rich = events > EVENTS_PER_STATE * sum(len(season.names) for season in seasons)
        each = [(LEVEL, own, sensor) for own in ([[], seasons] if seasons and is_rich else [[]]) for sensor in sensors]
        if len(found := self.trials(*each)) < len(each):  # Bursts that no level can follow may be plain overdispersion.
            found += self.trials(*((Level(0.0), [], sensor) for sensor in sensors[1:]))
        return min([constant, *found], key=_AIC)

    def _for_positive_values(self, plain: Candidate) -> Iterator[tuple[Candidate, float]]:
        """Yield candidates for counts and for logarithms, if the values allow, each with what to add to its AIC."""
        values, rows = self.values, len(observed(self.data))
        if 0 <= values.min() < SMALL_COUNT and (values == values.round()).all():
            # A density flatters whole numbers, unless it is spread over their rounding.
            flattery = rows * math.log1p(ROUNDING_VARIANCE / plain.typical_variance())
            with contextlib.suppress(ValueError):
                yield self._for_counts(), -flattery
        if values.max() > NARROWEST_LOG * values.min() > 0 and not self.mostly_repeats:
            handicap = 0.0 if (seasons := self.seasons(np.log)) else LOG_PENALTY
            logs = np.log(values)
            likely_gain = rows * np.log(np.exp(2 * (logs - logs.mean())).mean())  # If noise grows with the values.
            if 2 * likely_gain > handicap:
                found = self.trials((DRIFT, seasons, LogNormal()))
                yield from ((logged, handicap) for logged in found if logged.typical_variance() < WIDEST_LOG)

    def _is_doubtful(self, seasons: list[Any]) -> bool:
        """Say whether the screen may have been fooled: by uneven times, as it counts rows, or by a slow wander."""
        calendar, longest = calendar_periods(self.unit) if self.unit else [], LONG_PERIOD * usual_step_of(self.whole)
        if all(season.period > longest and season.period not in calendar for season in seasons):
            return True
        return any(np.ptp(series.dt[1:]) > 0 for series in self.whole if len(series.dt) > 1)

    def _plain(self) -> Candidate:
        """Return the candidate with Gaussian noise."""
        plain = self.fit(DRIFT, self.seasons(), Normal())
        if _seasons_of(plain) and self._is_doubtful(_seasons_of(plain)):
            without = self.trials((DRIFT, [], Normal()), (TREND, [], Normal()))
            states = sum(len(season.names) for season in _seasons_of(plain))
            if (best := min(without, key=_AIC, default=plain)).aic < plain.aic + DOUBTFUL_PENALTY * states:
                self.has_seasons = False
                return best
        return plain

    def _screened(self, seasons: list[Dynamics], gate: float) -> Candidate:
        """Return a Gaussian candidate that leaves out what a gate rejects, which may have hidden a season."""
        screened = self.fit(DRIFT, seasons, Normal(), gate)
        found = [] if seasons else self.seasons(data=screened.data)
        return self.fit(DRIFT, found, Normal(), gate) if found else screened

    def _best_scale(self, plain: Candidate) -> tuple[Candidate, float]:
        """Return the best of the plain candidate and those for counts and logarithms, and its AIC with its handicap."""
        is_too_short = plain.aic == math.inf and self.values.min() != 0  # Only a zero then speaks for counts.
        is_plain = "R" in self.rows or "offset" in self.rows or is_too_short
        entries = [(plain, 0.0), *([] if is_plain else self._for_positive_values(plain))]
        return min(((each, each.aic + handicap) for each, handicap in entries), key=operator.itemgetter(1))

    def _with_swings(self, first: Candidate) -> Candidate:
        """Add swings to a long seasonal series, if they are what its level follows. Its forecasts then come back."""
        seasons = _seasons_of(first)
        is_long = len(observed(self.data)) >= SWING_ROWS and not any((series.dt % 1).any() for series in self.whole)
        if seasons and is_long and not has_counts(first.model):
            for found in self.trials((DRIFT, [*seasons, SWINGS], first.template.observation)):
                takes_over = drift(found.model) < (1 - SWING_SHARE) * drift(first.model)
                if takes_over and found.aic + SWING_PENALTY < first.aic:
                    return found
        return first

    def _trends(self, first: Candidate) -> list[Candidate]:
        """Return a candidate's observation and seasons under each trend, the best first."""
        first = self._with_swings(first)
        seasons, sensor, own = _seasons_of(first), first.template.observation, first.template.dynamics.parts[0]
        # Under a link, the forecasts of a slope that drifts soon have an absurd mean.
        trends = (LEVEL, DRIFT, TREND) if type(sensor) is Normal else (LEVEL, DRIFT)
        found = self.trials(*((trend, seasons, sensor) for trend in trends if trend is not own))
        if has_counts(first.model):
            found = found if np.count_nonzero(observed(self.data)) > 2 * EVENTS_PER_STATE else []
            return [min([first, *found], key=_AIC)]
        return sorted([first, *found], key=_AIC) if first.aic < math.inf else found or [self.fit(LEVEL, [], sensor)]

    def _gated(self, plain: Candidate, gate: float) -> list[Candidate]:
        """Choose without what the user's gate rejects, since evidences compare only on the same rows."""
        ungated, screened = self.data, self._screened(_seasons_of(plain), gate)
        self.data = screened.data
        best, *rivals = self._trends(self._best_scale(screened)[0])
        return [fitted(best.template, ungated, self.method, gate, self.mapper)._replace(aic=best.aic), *rivals]

    def _needs_log(self, best: Candidate, screened: Candidate) -> bool:
        """Say whether a logarithm wins without the outliers too, and makes them mild. It has no heavy-tailed form."""
        if not isinstance(best.model.observation, LogNormal) or best.has_outliers(BLATANT_ERROR):
            return False
        data = [dataclasses.replace(series, jumps=None) for series in screened.data]
        logged, plain = (fitted(each.template, data, self.method, None, self.mapper) for each in (best, screened))
        return logged.aic < plain.aic

    def winners(self, gate: Any) -> list[Candidate]:
        """Return the best candidate, and then any others that its forecasts are to draw on."""
        if "exposure" in self.rows or "trials" in self.rows:
            return self._trends(self._for_counts())
        plain = self._plain()
        if gate is not None:
            return self._gated(plain, gate)
        best, aic = self._best_scale(plain)
        # Where values mostly repeat, as from an idle machine, all that happens would be an outlier.
        may_have_outliers = "R" not in self.rows and not has_counts(best.model) and not self.mostly_repeats
        if may_have_outliers and best.has_outliers():
            screened = self._screened(_seasons_of(best), OUTLIER_GATE)
            if screened.aic + outliers_cost(screened.data, self.data) < aic and not self._needs_log(best, screened):
                self.data = screened.data
                return [with_heavy_tails(candidate) for candidate in self._trends(screened)]
        # The few steps of a series that mostly stands still, such as a switch, are no slope to carry on.
        return self._trends(best)[: 1 if self.mostly_repeats else None]


def _check_size(values: Array) -> None:
    """Refuse values whose variances doubles cannot hold."""
    size, changes = np.abs(values).max(initial=0.0), np.abs(np.diff(values))
    change = np.median(changes[changes > 0]) if changes.any() else size
    if size > LARGEST_VALUE or 0 < change < LEAST_CHANGE:
        fault = f"is as large as {size:.0e}" if size > LARGEST_VALUE else f"varies by only about {change:.0e}"
        raise ValueError(f"y {fault}, so its variances are too near the limits of doubles, 1e±308. Use other units")


@np.errstate(all="ignore")
def choose(data: list[Series], unit: str | None, method: Any, gate: Any, mapper: Any = None) -> Choice:
    """Choose and fit a model for some series of one column. `unit` is that of their timestamps, if they had any."""
    _check_size(values := observed(data))
    if data[0].rows.keys().isdisjoint(("exposure", "trials", "X", "offset")) and (line := straight_line(data)):
        return Choice(line, Model(TREND, Normal())).with_unit(unit)
    if not len(values):
        raise ValueError("y has no observations from which to choose a model")
    best, *rivals = _Contest(data, unit, method, mapper).winners(gate)
    plausible = tuple(rival.model for rival in rivals if rival.aic < best.aic + REFUTED)
    return Choice(best.model, best.template, plausible).with_unit(unit)
