"""Keeping a search where a Trend's Q is a covariance over a step shorter than 1: q_level ≥ share * q_slope."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..model.parameters import original
from ..models import Trend
from .parameterised import FreeParameter, ParameterisedModel

MARGIN = 1 + 1e-9
"""It keeps the bound clear of rounding."""


def _least_share(damping: float, dt: float) -> float:
    if damping == 1:
        return (1 - dt**2) / 12 * MARGIN
    Q = Trend(0.0, 1.0, damping).transition(dt)[1]
    return (Q[0, 1] ** 2 / Q[1, 1] - Q[0, 0]) / dt * MARGIN


class DampedTrend(NamedTuple):
    """One whose damping is unknown, so that its bound moves. The linear bounds are those of no damping, the weakest.

    Attributes:
        damping, level, slope: Where each is among the numbers, or None for a variance that was given.
    """

    damping: slice
    level: Any
    slope: Any
    given_slope: float
    dt: float

    @property
    def moved(self) -> slice:
        """The numbers that `adjust` changes."""
        return self.level or self.slope

    def adjust(self, numbers: Array) -> None:
        """Move numbers from within the weakest bound to within their own."""
        share, weakest = _least_share(float(numbers[self.damping][0]), self.dt), _least_share(1.0, self.dt)
        if self.level:
            numbers[self.level] += (share - weakest) * (numbers[self.slope] if self.slope else self.given_slope)
        else:
            numbers[self.slope] *= weakest / share


def keep_trends_valid(
    parameterised: ParameterisedModel, typical: Array, dt: float
) -> tuple[list[FreeParameter], Array, list[DampedTrend]]:
    """Return the parameters with bounds, a shear of their numbers, and the trends that must then be adjusted."""
    free, shear, damped = list(parameterised.free), np.eye(parameterised.size), []
    where = {(parameter.key, parameter.indices[0]): k for k, parameter in enumerate(free)}
    for label, whole in parameterised.model(typical).components.items() if dt < 1 else ():
        for i, part in enumerate(getattr(whole, "copies", [whole]) if isinstance(original(whole), Trend) else ()):
            if not isinstance(part, Trend) or part.continuous:
                continue
            level, slope, damping = (where.get((f"{label}.{name}", i)) for name in ("q_level", "q_slope", "damping"))
            share = _least_share(part.damping if damping is None else 1.0, dt)
            if getattr(whole, "correlated", False):
                if level is not None and slope is not None and free[level].kind == free[slope].kind == "covariance":
                    shear[free[level].span, free[slope].span] = share * np.eye(len(free[level].indices))
                continue
            if level is not None and slope is None:
                free[level] = free[level]._replace(low=max(free[level].low, share * part.q_slope))
            elif level is None and slope is not None and part.q_level:
                free[slope] = free[slope]._replace(high=min(free[slope].high, part.q_level / share))
            elif level is not None and slope is not None and free[level].low <= 0 and free[level].high == np.inf:
                shear[free[level].span, free[slope].span] = share
            else:
                continue
            if damping is not None:
                spans = (None if k is None else free[k].span for k in (level, slope))
                damped.append(DampedTrend(free[damping].span, next(spans), next(spans), part.q_slope, dt))
    return free, shear, damped
