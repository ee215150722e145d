"""The sizes of the steps that series take. Steps of zero do not count."""

import numpy as np

from ..arrays import Array
from ..inference.series import Series


def usual_step(steps: Array) -> float:
    """Return the middle one of some steps, or 1 if there is none. A median might be a step that no model can take."""
    steps = steps[steps > 0]
    return float(np.sort(steps)[len(steps) // 2]) if len(steps) else 1.0


def usual_step_of(data: list[Series]) -> float:
    """Return the usual step of some series together."""
    return usual_step(np.concatenate([series.dt for series in data]))


def shortest_step_of(data: list[Series]) -> float:
    """Return the shortest step of some series, or 1 if that is shorter."""
    return min(series.dt[series.dt > 0].min(initial=1.0) for series in data)
