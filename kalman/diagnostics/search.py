"""Finding outliers and breaks one at a time, each given the others (de Jong and Penzer 1998).

One event shows in many auxiliary residuals, and most in its own. So the largest is taken and allowed for, and the rest
are worked out afresh.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..arrays import Array
from ..inference.job import Job
from .auxiliary import Auxiliary
from .residuals import outlier_bound, robust_spread
from .shocks import Shock, allowing_for, directions

MOST_EVENTS = 20
"""Each costs a few passes, and a model that has more needs changing."""
PATIENCE = 3
"""The search ends after so many doubtful shocks in a row. It goes on past one, which a later one may have masked."""
TIE = 1e-5
"""Residuals that differ by less than this share stand for shocks that the data cannot tell apart."""
COEFFICIENT_MARGIN = 3.84
"""A break in the coefficient of a steady regressor is much like one in the level, so its t² must lead by this."""
LEAST_SPREAD = 0.01
"""A fit to a huge outlier makes the noise too large, but residuals smaller than this may be what `WIDE` leaves."""


class Step(NamedTuple):
    """A shock, with its t-statistic and its size given some others, and the job that allows for it too."""

    shock: Shock
    statistic: float
    size: float
    job: Job
    after: Callable[[], Auxiliary]
    """Gives that job's residuals. They cost several passes, and many steps never need them."""


class Search:
    """The search of one job. `alpha` is the chance of finding something if its model is right."""

    def __init__(self, job: Job, rejected: Any, alpha: float) -> None:
        self.job, self.alpha, (self.names, self.moves) = job, alpha, directions(job)
        parts = job.measurement.structure.parts
        coefficients = np.repeat([part.dynamics.regressors > 0 for part in parts], [part.n for part in parts])
        self.is_coefficient = self.moves[:, coefficients].any(axis=1)
        self.is_rejected = np.zeros(len(job.series), bool) if rejected is None else rejected.any(axis=1)
        self.plain = Auxiliary(job, self.moves)
        self.tests = max(1, int(np.isfinite(self.plain.observations).sum() + np.isfinite(self.plain.breaks).sum()))
        self.bound = float(-special.ndtri(alpha / 2 / self.tests))

    def allowing_for(self, steps: list[Step], job: Job | None = None) -> Job:
        """Return this job, or another on the same rows, with the shocks of those steps allowed for."""
        return allowing_for(job or self.job, [step.shock for step in steps], self.moves)

    def _largest(self, residuals: Auxiliary, is_break: bool) -> tuple[float, Shock | None]:
        """Return the largest residual of one kind, without its sign, and its shock."""
        table = np.nan_to_num(np.abs(residuals.breaks if is_break else residuals.observations))
        if is_break and not self.is_coefficient.all():
            plainest = table[:, ~self.is_coefficient].max()
            table *= ~self.is_coefficient | (table**2 > plainest**2 + COEFFICIENT_MARGIN)
        if not (top := table.max(initial=0.0)):
            return 0.0, None
        is_tied = table >= top * (1 - TIE)
        # A break in a gap is dated by the first row that shows it, which a gate may have rejected.
        rows = np.flatnonzero(is_tied[:, column := int(is_tied.any(axis=0).argmax())])
        row = int(rows[self.is_rejected[rows]][0] if self.is_rejected[rows].any() else rows[-1])
        sizes = residuals.break_sizes if is_break else residuals.outlier_sizes
        return top, Shock(is_break, row, column, float(sizes[row, column]))

    def _step(self, shock: Shock, others: list[Step], residuals: Auxiliary) -> Step:
        job = allowing_for(self.job, [*(step.shock for step in others), shock], self.moves)
        after = functools.cache(lambda: Auxiliary(job, self.moves))
        return Step(shock, *residuals.refined(shock, after), job, after)

    def _best(self, others: list[Step], residuals: Auxiliary) -> Step | None:
        """Return the shock that explains most, if it stands out at all. An outlier wins a tie."""
        wildness, outlier = self._largest(residuals, False)
        views = filter(None, (residuals, residuals.light))
        changes = [self._largest(view, True) for view in views]
        if max(wildness, *(size for size, _ in changes)) < self.bound * self._floors(residuals).min():
            return None
        steps = [
            self._step(change, others, residuals)
            for sharpness, change in changes
            if change and self._is_apart(change) and (sharpness > wildness or not self.job.measurement.is_gaussian)
        ]
        if steps and abs((best := max(steps, key=lambda step: abs(step.statistic))).statistic) > wildness * (1 + TIE):
            return best
        return outlier and self._step(outlier, others, residuals)

    def _is_apart(self, change: Shock) -> bool:
        """Say whether a break reaches more than one observation, and so differs from an outlier."""
        return bool(np.isfinite(self.job.series.y[change.row :]).sum() > 1)

    def _floors(self, residuals: Auxiliary) -> Array:
        """Return the most that the spread of each column's residuals can be, if that is below 1, and otherwise 1."""
        z = residuals.observations
        count = np.isfinite(z).sum(axis=0)
        most = np.sqrt(np.nansum(z**2, axis=0) / special.chdtri(count / 2, 1 - self.alpha) / 2)
        return np.where(self.job.measurement.gaussian & (count > 0), most.clip(LEAST_SPREAD, 1.0), 1.0)

    def _stands_out(self, step: Step) -> bool:
        """Judge a shock by the spread of the other residuals of its kind, since the model's noise may be wrong."""
        shock, after = step.shock, step.after()
        floors = self._floors(after)
        column = (after.breaks if shock.is_break else after.observations)[:, shock.column]
        column, floor = column[np.isfinite(column)], floors.max() if shock.is_break else floors[shock.column]
        spread = max(floor, robust_spread(column))
        return abs(step.statistic) > outlier_bound(spread, len(column), self.alpha / self.tests)

    def run(self) -> list[Step]:
        """Return the shocks that chance does not explain, in the order of their rows, each sized given the others."""
        steps: list[Step] = []
        sure = 0
        while len(steps) < min(sure + PATIENCE, MOST_EVENTS):
            if not (step := self._best(steps, steps[-1].after() if steps else self.plain)):
                break
            steps.append(step)
            sure = len(steps) if self._stands_out(step) else sure
        steps = steps[:sure]
        # An early choice was made among events that were not yet allowed for, so each is made again given the rest.
        while len(steps) > 1:
            count = len(steps)
            for _ in range(count):
                steps = steps[1:]
                step = self._best(steps, Auxiliary(self.allowing_for(steps), self.moves))
                steps += [step] if step and self._stands_out(step) else []
            if len(steps) == count:
                break
        return sorted(steps, key=lambda step: (step.shock.row, step.shock))

    def largest(self) -> list[Step]:
        """Return the largest shock, even if chance explains it, and then the largest of the other kind."""
        (wildness, outlier), (sharpness, change) = (self._largest(self.plain, kind) for kind in (False, True))
        if not (shock := change if sharpness > wildness * (1 + TIE) else outlier):
            return []
        first = self._step(shock, [], self.plain)
        other = self._largest(first.after(), not shock.is_break)[1]
        steps = [first, self._step(other, [first], first.after())] if other else [first]
        return [step for step in steps if abs(step.statistic) > 1]  # Less may be rounding, in data that fit exactly.
