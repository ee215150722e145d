"""The Laplace smoother: the joint mode of a whole path under non-Gaussian observations (Durbin and Koopman 2000).

Each Newton step is one pass of the Gaussian smoother over the sites, so the time is linear in the length. Expectation
propagation goes on from the mode in the same way.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from ..angles import difference, displaced, wrapped
from ..arrays import Array, row_error
from ..kernels import newton, status
from ..kernels.angles import ANGLE
from ..kernels.families import ABSENT, GAUSSIAN, OWN, STUDENT
from ..kernels.iterated import MOST_ITERATIONS as MOST_LINEARISATIONS
from ..kernels.iterated import RESOLUTION, aitken
from ..kernels.laplace import take_series
from ..kernels.moments import match_moments
from ..kernels.outputs import Output
from ..kernels.peaks import find_misshapen
from ..kernels.sites import CONVERGED, FAILED, MOVING, Sites
from ..pickling import register_classes
from .engine import Engine
from .smoother import Smoother

MOST_ITERATIONS = 2000
WILD, MOST_WILD = 10.0, 0.25
"""A mode is suspect if a larger share of the data lie ten scales from it. Even Cauchy noise has only 6% there."""
MEDIAN_WINDOW = 7
"""A running median of so many values ignores up to three outliers in a row."""
PATH_TOLERANCE = 1e-6
"""In standard deviations."""


class SearchError(ValueError):
    """An iteration did not converge."""


class NoModeError(ValueError):
    """The data push some signal to infinity, and no prior holds it back."""


class Approximation(NamedTuple):
    """The Gaussian model that stands for a non-Gaussian one.

    Attributes:
        sites: Each one's point, value, slope, weight, curvature and unit, shape (6, T m).
        family: That of each, or `ABSENT`.
        runaway: For an observation that has no mode, the way that its signal runs, which is ±1. Otherwise zero.
        around: For a nonlinear model, the path along which it is linearised.
    """

    sites: Array
    family: Any
    runaway: Array
    around: Array | None


def _merit(found: tuple[float, Approximation]) -> tuple[int, float]:
    """Rank a mode by its evidence. That lacks the terms of any observations held back, so fewer of those come first."""
    evidence, approximation = found
    return -int(np.count_nonzero(approximation.runaway)), evidence


def running_medians(y: Array, is_used: Any, owner: Any) -> Array:
    """Return those of each column's used values, mirrored at the ends of each `owner`'s rows. The rest are NaN."""
    medians, reach = np.full(y.shape, np.nan), MEDIAN_WINDOW // 2
    for i in range(y.shape[1]):
        rows = np.flatnonzero(is_used[:, i])
        first, stop = (owner[rows].searchsorted(owner[rows], side)[:, None] for side in ("left", "right"))
        period = (2 * (stop - first - 1)).clip(1)
        places = (np.arange(len(rows))[:, None] - first + np.arange(-reach, reach + 1)) % period
        medians[rows, i] = np.sort(y[rows, i][first + np.minimum(places, period - places)])[:, reach]
    return medians


class LaplaceSmoother:
    """Finds the sites of an engine's series. From then on the engine updates by them as they stand."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.smoother, self.rows, self.m = engine, Smoother(engine), engine.rows, engine.channel.m
        sensors, self.sites = engine.scratch.sensors, Sites(engine.rows * engine.channel.m)
        self.sites.fixed, self.sites.diffuse, self.sites.density = True, engine.layout.diffuse, sensors.sites.density
        sensors.sites, sensors.gate = self.sites, None
        if sensors.linearisation:
            sensors.linearisation.iterates = False
        self.take_series()

    def take_series(self) -> None:
        """Give the sites their observations, and the sizes and shapes that the sensors have now."""
        self.engine.check(take_series.call(self.engine.scratch.address, self.rows))

    @property
    def held_back(self) -> bool:
        """Whether some observations have no mode."""
        return bool(self.sites.runaway.any())

    def _respond(self, variances: bool = False, state: Any = None, is_near: bool = False) -> None:
        """Find the posterior of each signal under the present sites.

        Near the mode outliers take their own negative weights, so that Newton's method converges quadratically.
        """
        sites = self.sites
        sites.scoring = is_near and bool(sites.floored)
        self._smooth_signals(variances, state)
        if sites.scoring:
            sites.weight[:] = sites.applied
        sites.scoring = True

    def _smooth_signals(self, variances: bool, state: Any) -> None:
        sites, shape = self.sites, (self.rows, self.m)
        signal = Output(mean=sites.target.reshape(shape), variance=sites.variance.reshape(shape) if variances else None)
        self.engine.restart()
        self.smoother.forward()
        self.smoother.backward(state, signal, mean_only=not variances)
        self._turn_targets_to(sites.point)

    def _turn_targets_to(self, anchors: Array) -> None:
        """Move the targets that are angles with heavy tails by whole turns, to lie beside the anchors."""
        if (angles := self.engine.channel.values.angles) is not None:
            targets, anchors = self.sites.target.reshape(-1, self.m), anchors.reshape(-1, self.m)
            is_angle = (angles == ANGLE) & (self.sites.family.reshape(-1, self.m) == STUDENT)
            targets[:] = np.where(is_angle, anchors + wrapped(targets - anchors, angles), targets)

    def _give_up(self, verdict: int, what: str) -> None:
        if verdict == FAILED and self.engine.channel.densities:
            self.engine.scratch.t = int(np.isfinite(self.sites.value + self.sites.slope).argmin()) // self.m
            self.engine.check(status.FUNCTION_FAILED)
        check = "your density is smooth and that " if self.engine.channel.densities else ""
        raise SearchError(
            f"{what} did not converge. Check that {check}the model can explain the data, or give a tighter prior"
        )

    def climb(self, start: Array | None = None, is_near: bool = False) -> None:
        """Iterate to the mode, from those signals or from the data. Observations that have none are held back.

        A start that `is_near` the mode needs none of the cautious first steps.
        """
        sites, verdict = self.sites, MOVING
        sites.target[:] = np.nan if start is None else start.reshape(-1)
        self._turn_targets_to(sites.y)
        newton.begin.call(sites.address, is_near)
        most = MOST_ITERATIONS // 10 if self.engine.channel.densities else MOST_ITERATIONS  # Those are slow to fail.
        while verdict == MOVING and sites.iterations < most:
            if not np.isfinite(sites.value.sum() + sites.slope.sum()):
                verdict = FAILED
                break
            self._respond(is_near=sites.change < newton.NEARER if sites.iterations else is_near)
            if self.engine.system.rotations:  # Each change of chart bends the prior that a line search relies on.
                sites.anchored = False
            verdict = newton.newton.call(sites.address)
        if verdict != CONVERGED:
            self._give_up(verdict, "the search for the most probable path")

    def require_rounded_peaks(self) -> None:
        """Refuse a mode that lies on a corner or a flat top of a user's density."""
        if self.engine.channel.densities:
            self._respond(variances=True)
            if (site := find_misshapen.call(self.sites.address)) >= 0:
                self.engine.scratch.t = site // self.m
                self.engine.check(status.FUNCTION_FAILED)

    def require_something_determined(self) -> None:
        """Refuse a series none of whose observations has a mode."""
        channel = self.engine.channel
        if (
            self.held_back
            and (self.sites.family == ABSENT).all()
            and np.isnan(channel.y[:, channel.values.family[0] == GAUSSIAN]).all()
        ):
            cause = (
                "and in every other, the data (such as only zeros) push the signal to infinity, so the posterior has "
                "no mode. Give the model a prior: Model(..., prior=Gaussian(mean, cov))"
            )
            if channel.densities:
                cause = (
                    "and in every other, no mode was found. Either your density has no curvature or is not smooth (as "
                    "with abs), and needs a smooth form or a ParticleFilter, or the data (such as only zeros) push the "
                    "signal to infinity. Then give the model a prior: Model(..., prior=Gaussian(mean, cov))"
                )
            raise row_error(int(self.sites.runaway.astype(bool).argmax()) // self.m, cause, NoModeError)

    def climb_highest(self, filtered: Array) -> None:
        """Heavy tails can make many modes. Keep the better of those that the data and the filter's signals lead to."""
        robust = self.robust_start()
        found = self._climb_from(robust, filtered)
        if not found:
            self._give_up(MOVING, "the search for the most probable path")
        self.restore(max(found, key=_merit)[1])
        sites, heavy = self.sites, self.sites.family == STUDENT
        if (np.abs(sites.y - sites.point) > WILD * sites.size)[heavy].sum() > MOST_WILD * heavy.sum():
            # After a jump that the dynamics cannot make, both starts can lead between the two sides. So try each side.
            ends = (np.isnan(robust).argmin(axis=0), -1 - np.isnan(robust[::-1]).argmin(axis=0))
            sides = [np.tile(robust[end, np.arange(self.m)], (self.rows, 1)) for end in ends]
            self.restore(max(found + self._climb_from(*sides), key=_merit)[1])

    def robust_start(self) -> Array:
        """Return the running medians of the signals that explain each reading that may have heavy tails."""
        sites = self.sites
        sites.target[:] = np.nan
        newton.begin.call(sites.address, False)
        guesses, family = (column.reshape(self.rows, self.m) for column in (sites.point, sites.family))
        return running_medians(guesses, (family == STUDENT) | (family == OWN), np.zeros(self.rows, int))

    def _climb_from(self, *starts: Array) -> list[tuple[float, Approximation]]:
        """Return the evidence and the sites of the mode that each start leads to, if it does."""
        found = []
        for start in starts:
            if self.held_back:
                self.take_series()
            with contextlib.suppress(SearchError):
                self.climb(start)
                found.append((self.evidence(), self.result()))
        return found

    def follow(self, around: Array, start: Array) -> None:
        """For a nonlinear model, find the mode again and again, each time linearising along the last: Gauss-Newton."""
        scratch, angles = self.engine.scratch, self.engine.system.angles
        path = Output(mean=np.empty_like(around), variance=np.empty_like(around))
        damping, last, around = 1.0, None, np.nan_to_num(around)  # No function is needed where it is not determined.
        for _ in range(MOST_LINEARISATIONS):
            scratch.around = around
            self.climb(start)
            self._respond(True, path, is_near=True)
            step = np.nan_to_num(difference(path.mean, around, angles))
            scaled = step / (np.sqrt(path.variance) + RESOLUTION * np.abs(around) + 1e-300)
            if np.abs(scaled).max() < PATH_TOLERANCE:
                return
            if last is not None:
                damping = aitken(damping, np.vdot(last, last - scaled), np.vdot(last - scaled, last - scaled))
            around, start, last = displaced(around, damping * step, angles), self.sites.point.copy(), scaled
        self._give_up(MOVING, "the search for the most probable path")

    def propagate(self) -> None:
        """From the mode, iterate the sites until every signal has the right mean and variance."""
        sites, verdict = self.sites, MOVING
        sites.iterations = 0
        while verdict == MOVING and sites.iterations < MOST_ITERATIONS:
            self._respond(variances=True)
            verdict = match_moments.call(sites.address)
        if verdict != CONVERGED:
            self._give_up(verdict, "expectation propagation")

    def evidence(self) -> float:
        """Return the log-evidence under the present sites. The engine is left at the last row."""
        self.engine.restart()
        return self.engine.run()

    def result(self) -> Approximation:
        """Return a copy of what has been found."""
        sites = self.sites
        table = np.stack([sites.point, sites.value, sites.slope, sites.weight, sites.curvature, sites.unit])
        return Approximation(table, sites.family.astype(np.int8), sites.runaway.copy(), self.engine.scratch.around)

    def restore(self, found: Approximation) -> None:
        """Take up an earlier result."""
        sites = self.sites
        sites.point[:], sites.value[:], sites.slope[:], sites.weight[:], sites.curvature[:], sites.unit[:] = found.sites
        sites.family[:], sites.runaway[:], self.engine.scratch.around = found.family, found.runaway, found.around


register_classes()
