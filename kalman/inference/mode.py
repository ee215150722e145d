"""The joint mode of a whole path under non-Gaussian observations, and expectation propagation from it.

Each Newton step is one pass of the Gaussian smoother over the sites, so the time is linear in the length.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._compiled.structs import UNSET
from ..arrays import Array, wrapped
from ..kernels import sites as kernels
from ..kernels import status
from ..kernels.families import STUDENT
from ..kernels.laplace import take_series
from ..kernels.sites import BEGIN, CONVERGED, FAILED, HOLD_BACK, MOVING, NEWTON, NO_MODE, advance_sites
from ..kernels.tracks import Track
from .smoother import Smoother

MOST_ITERATIONS = 2000
MOST_WILD = 0.25
"""A mode is suspect if a larger share of the data lie ten scales from it. Even Cauchy noise has only 6% there."""


class SearchError(ValueError):
    """An iteration did not converge."""


class NoModeError(ValueError):
    """The data push some signal to infinity, and no prior holds it back."""


class Approximation(NamedTuple):
    """The Gaussian model that stands for a non-Gaussian one: its sites, and the path that it is linearised along."""

    sites: Array
    kind: Array
    around: Array | None


class JointMode:
    """Finds the sites for the series that a smoother's engine has loaded."""

    def __init__(self, smoother: Smoother, rows: int) -> None:
        self.smoother, self.engine, self.rows = smoother, smoother.engine, rows
        rig = self.engine.rig
        self.sites = sites = rig.new_sites(rows * rig.m)
        sites.whole, sites.diffuse = True, len(self.engine.start.flat) > 0
        self.held_back = False

    @contextlib.contextmanager
    def installed(self) -> Iterator["JointMode"]:
        """Have the engine update by these sites as they stand, with no gate and no iteration of its own."""
        engine, hooks = self.engine, self.engine.rig.hooks
        kept = hooks.sites, hooks.screen, hooks.iterate
        hooks.sites, hooks.screen, hooks.iterate, engine.run.stop = self.sites, 0, 0, self.rows
        engine.rig.prepare_signal()
        try:
            engine.check(take_series.call(engine.run.address))
            yield self
        finally:
            (hooks.sites, hooks.screen, hooks.iterate), engine.run.around = kept, None

    def _respond(self, variances: bool = False, state: Track = UNSET) -> None:
        """Find the posterior of each signal under the present sites."""
        sites, shape = self.sites, (self.rows, self.engine.rig.m)
        signal = Track(mean=sites.target.reshape(shape), variance=sites.variance.reshape(shape) if variances else None)
        sites.scoring = False
        self.engine.restart()
        self.smoother.forward(self.rows)
        self.smoother.backward(state, signal, mean_only=not variances)
        sites.scoring = True

    def _give_up(self, verdict: int, what: str) -> None:
        if verdict == FAILED and self.engine.rig.densities:
            self.engine.run.t = int(np.isfinite(self.sites.value + self.sites.slope).argmin()) // self.engine.rig.m
            self.engine.check(status.FUNCTION_FAILED)
        raise SearchError(
            f"{what} did not converge. Check that the model can explain the data, or give a tighter prior"
        )

    def climb(self, start: Array | None = None, hold_back: bool = False) -> None:
        """Iterate to the mode, from those signals or from the data. Observations with none may be held back."""
        sites = self.sites
        sites.target[:] = np.nan if start is None else start.reshape(-1)
        verdict = advance_sites.call(sites.address, BEGIN)
        most = MOST_ITERATIONS // 10 if self.engine.rig.densities else MOST_ITERATIONS  # Those are slow to fail.
        while verdict == MOVING and sites.iterations < most:
            if not np.isfinite(sites.value.sum() + sites.slope.sum()):
                verdict = FAILED
                break
            self._respond()
            verdict = advance_sites.call(sites.address, NEWTON)
            if verdict == NO_MODE and hold_back:
                verdict, self.held_back = advance_sites.call(sites.address, HOLD_BACK), True
        if verdict == NO_MODE:
            row = int(np.where(sites.kind > 0, np.abs(sites.step), 0).argmax()) // self.engine.rig.m
            raise NoModeError(
                f"the posterior has no mode: the data (such as only zeros, as in row {row}) push the signal to "
                "infinity. Give the model a prior: Model(..., prior=Gaussian(mean, cov))"
            )
        if verdict != CONVERGED:
            self._give_up(verdict, "the search for the most probable path")

    def climb_highest(self, filtered: Array) -> None:
        """Heavy tails can make many modes. Keep the better of those that the data and the filter's signals lead to."""
        from scipy.ndimage import median_filter

        y, kind = (column.reshape(filtered.shape) for column in (self.sites.y, self.sites.kind))
        robust = np.full(filtered.shape, np.nan)
        for i in range(y.shape[1]):
            if (seen := kind[:, i] == STUDENT).any():
                robust[seen, i] = median_filter(y[seen, i], 7, mode="mirror")
        found = self._climb_from(robust, filtered)
        if not found:
            self._give_up(MOVING, "the search for the most probable path")
        self.restore(max(found, key=lambda pair: pair[0])[1])
        sites, heavy = self.sites, self.sites.kind == STUDENT
        if (np.abs(sites.y - sites.point) > 10 * sites.size)[heavy].sum() > MOST_WILD * heavy.sum():
            # After a jump that the dynamics cannot make, both starts can lead between the two sides. So try each side.
            ends = (np.isnan(robust).argmin(axis=0), -1 - np.isnan(robust[::-1]).argmin(axis=0))
            sides = [np.tile(robust[end, np.arange(y.shape[1])], (self.rows, 1)) for end in ends]
            self.restore(max(found + self._climb_from(*sides), key=lambda pair: pair[0])[1])

    def _climb_from(self, *starts: Array) -> list[tuple[float, Approximation]]:
        """Return the evidence and the sites of the mode that each start leads to, if it does."""
        found = []
        for start in starts:
            with contextlib.suppress(SearchError):
                self.climb(start)
                found.append((self.evidence(), self.result()))
        return found

    def follow(self, around: Array, start: Array) -> None:
        """For a nonlinear model, find the mode again and again, each time linearising along the last: Gauss-Newton."""
        run, angles = self.engine.run, self.engine.structure.angles
        path = Track(mean=np.empty_like(around), variance=np.empty_like(around))
        damping, last = 1.0, None
        for _ in range(200):
            run.around = around
            self.climb(start)
            self._respond(True, path)
            step = wrapped(path.mean - around, angles)
            scaled = step / (np.sqrt(path.variance) + 1e-6 * np.abs(around) + 1e-300)
            if np.abs(scaled).max() < 1e-6:
                return
            if last is not None:  # Aitken's rule, as in the iterated filter.
                along = np.vdot(last, last - scaled) / np.vdot(last - scaled, last - scaled)
                damping = min(1.0, max(0.02, damping * along) if along > 0 else 2 * damping)
            around, start, last = around + damping * step, self.sites.point.copy(), scaled
        self._give_up(MOVING, "the search for the most probable path")

    def propagate(self) -> None:
        """From the mode, iterate the sites until every signal has the right mean and variance."""
        sites, verdict = self.sites, MOVING
        sites.iterations = 0
        while verdict == MOVING and sites.iterations < MOST_ITERATIONS:
            self._respond(variances=True)
            verdict = kernels.propagate.call(sites.address)
        if verdict != CONVERGED:
            self._give_up(verdict, "expectation propagation")

    def evidence(self) -> float:
        """Return the log-evidence under the present sites. The engine is left at the last row."""
        self.engine.restart()
        while self.engine.run.t < self.rows:
            self.engine.forward(self.rows)
        return self.engine.run.belief.loglik

    def result(self) -> Approximation:
        """Return a copy of what has been found."""
        sites = self.sites
        table = np.stack([sites.point, sites.value, sites.slope, sites.weight, sites.curvature])
        return Approximation(table, sites.kind.astype(np.int8), self.engine.run.around)

    def restore(self, found: Approximation) -> None:
        """Take up an earlier result."""
        sites = self.sites
        sites.point[:], sites.value[:], sites.slope[:], sites.weight[:], sites.curvature[:] = found.sites
        sites.kind[:], self.engine.run.around = found.kind, found.around
