"""Choosing a model of motion for latitudes and longitudes, by AIC. Every candidate treats all directions alike."""

import contextlib
import dataclasses
import math
import operator
from typing import Any

import numpy as np

from ..arrays import Array
from ..data.steps import usual_step_of
from ..inference.job import Job
from ..inference.series import Series
from ..inference.transforms import transformed
from ..model.calls import checked_model
from ..model.dynamics import Dynamics
from ..model.model import Model
from ..model.parameters import Unknown
from ..models import ConstantVelocity, Continuous
from ..observe import LatLon
from .candidates import OUTLIER_GATE, Candidate, fitted, outliers_cost
from .choice import Choice
from .coordinates import complete_fixes
from .excerpts import excerpts, representatives

ONE_VARIANCE = Unknown(1.0)
"""A variance that east and north share. If it were left out, each would get its own."""
FIRST_TIMESCALE = 5.0
"""The search for the time in which a velocity fades starts at so many usual steps."""
GATE_PENALTY = 30.0
"""What leaving fixes out must gain in deviance. Real motion is jerky, and a hard stop alone gains 10 or so."""
FARTHEST, STRAY_SHARE = 17e6, 0.02
"""Beyond so many metres from the origin its plane tears, at the far side of the Earth. So many fixes there are no
outliers."""


def random_walk(q: Any = ONE_VARIANCE) -> Continuous:
    """Return a level in the plane."""
    return Continuous(np.zeros((2, 2)), q, names=("x", "y"))


def _in_metres(series: Series) -> Array:
    """Return the fixes east and north of the first."""
    return complete_fixes(transformed(Job(Model(random_walk(0.0), LatLon(1.0)), series)).series.y)


def _check(data: list[Series]) -> None:
    if names := sorted(data[0].rows.keys() - {"R"}):
        raise ValueError(f"{names[0]}= cannot apply to latitude and longitude. Smooth the other columns by themselves")
    for series in data:
        if np.count_nonzero(np.hypot(*_in_metres(series).T) > FARTHEST) > max(1, STRAY_SHARE * len(series)):
            raise ValueError(
                f"the track goes more than {FARTHEST / 1000:,.0f} km from its first fix, and no one map holds that. "
                "Smooth it in shorter stretches, or leave out that fix if it is wrong"
            )


def _without_velocities(series: Series) -> Series:
    return series if series.jumps is None else dataclasses.replace(series, jumps=series.jumps[:, ::2].copy())


class _Contest:
    """The candidates for the fixes of some series that share a model."""

    def __init__(self, whole: list[Series], method: Any, mapper: Any) -> None:
        self.data, self.method, self.mapper = excerpts(representatives(whole)), method, mapper
        self.sensor = LatLon(None if "R" in whole[0].rows else ONE_VARIANCE)

    def fit(self, motion: Dynamics, data: list[Series], gate: Any = None) -> Candidate:
        """Fit one kind of motion."""
        return fitted(Model(motion, self.sensor), data, self.method, gate, self.mapper)

    def best(self, steady: Candidate) -> Candidate:
        """Return the best of a velocity that drifts, one that also fades, and none, on the data that the first had."""
        fading = ConstantVelocity(2, timescale=Unknown(FIRST_TIMESCALE * usual_step_of(self.data)))
        found = [steady]
        for motion, data in ((fading, steady.data), (random_walk(), list(map(_without_velocities, steady.data)))):
            with contextlib.suppress(ValueError):
                found.append(self.fit(motion, data))
        return min(found, key=operator.attrgetter("aic"))

    def gated(self, gate: Any) -> Candidate:
        """Choose on the fixes that one gate passes, since evidences compare only on the same rows, and then refit."""
        best = self.best(self.fit(ConstantVelocity(2), self.data, gate))
        return self.fit(best.template.dynamics, self.data, gate)

    def too_short(self) -> Choice:
        """Return a straight line. Nothing says how good so few fixes are, so their error is put at their extent."""
        template = Model(ConstantVelocity(2), self.sensor)
        R = self.sensor.R and float(np.square(np.concatenate(list(map(_in_metres, self.data)))).max())
        return Choice(checked_model(Model(ConstantVelocity(2, 0.0), LatLon(R)), self.data[0].rows), template)


@np.errstate(all="ignore")
def choose_motion(data: list[Series], unit: str | None, method: Any, gate: Any, mapper: Any = None) -> Choice:
    """Choose and fit a model for some series of latitudes and longitudes.

    `LatLon` has no heavy-tailed form. So where a column would get heavy tails, a track gets a gate.
    """
    _check(data)
    contest, own_gate = _Contest(data, method, mapper), None
    best = contest.best(contest.fit(ConstantVelocity(2), contest.data))
    if best.aic == math.inf:
        return contest.too_short().with_unit(unit)
    if gate is not None:
        best = contest.gated(gate)
    elif "R" not in data[0].rows:
        screened = contest.gated(OUTLIER_GATE)
        if screened.aic + outliers_cost(screened.data, best.data) + GATE_PENALTY < best.aic:
            best, own_gate = screened, OUTLIER_GATE
    return Choice(best.model, best.template, gate=own_gate).with_unit(unit)
