"""The opening stretch of a filter that has no prior, while its counts have no mode.

Zeros alone push a log-rate to minus infinity, so the filter holds them back and stays undetermined. It keeps the rows,
and when a later one may have given them a mode, it finds the joint mode of them all and carries on from that.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..kernels import status
from ..kernels.belief import Root
from ..model.dynamics import Dynamics
from ..model.gaussian import Gaussian
from ..model.model import Model
from .engine import Engine
from .errors import at
from .mode import JointMode
from .series import Series
from .smoother import Smoother


@dataclass(frozen=True, eq=False)
class _Recorded(Dynamics):
    matrices: tuple[Array, Array, Array]

    def discrete_form(self) -> tuple[Array, Array, Array]:
        return self.matrices


class Reading(NamedTuple):
    """One row as it was observed, with each sensor's number of columns."""

    sensors: tuple[Any, ...]
    widths: tuple[int, ...]
    y: Array
    H: Array
    offset: Array
    R: Array
    size: Array


@dataclass
class Opening:
    """The belief before the first row that was held back, and every transition (F, Q, drift) and reading since."""

    start: Root
    loglik: float
    moves: list[tuple[Array, Array, Array]]
    readings: list[Reading | None]
    diffuse: int
    held: int = 0
    last_held: Array | None = None
    varied: bool = False

    @classmethod
    def begin(cls, engine: Engine) -> "Opening":
        """Start from the belief before the update that the engine has just made."""
        prior = engine.run.prior
        return cls(prior.root(), prior.loglik, [], [], prior.diffuse)

    def follow(self, engine: Engine, t: int, moved: bool, observed: bool, outcome: int) -> bool:
        """Keep the engine's step at row t, and mend its belief. Say whether the opening goes on."""
        self._keep(engine, t, moved and bool(self.moves), observed)
        belief, reading = engine.run.belief, self.readings[-1]
        promising = belief.diffuse < self.diffuse
        if outcome == status.OPENING and reading is not None:
            # More of the same seldom makes a mode, so it is tried ever more rarely. The time stays linear.
            differs = self.last_held is not None and not np.array_equal(reading.y, self.last_held, equal_nan=True)
            self.held, self.last_held, self.varied = self.held + 1, reading.y, self.varied or differs or promising
            promising |= (self.varied and (differs or self.held < 32)) or self.held.bit_count() == 1
        goes_on = self._solve(engine) if promising and len(self.moves) > 1 else True
        self.diffuse = belief.diffuse
        return goes_on

    def _keep(self, engine: Engine, t: int, moved: bool, observed: bool) -> None:
        motion, rig, n = engine.motion, engine.rig, engine.structure.n
        slot = motion.slot if moved else 0
        noise = motion.slots[slot, n + motion.controls :][: motion.ranks[slot], :n]
        drift = motion.drift[:n].copy() if moved and motion.drift is not None else np.zeros(n)
        self.moves.append((motion.slots[slot, :n, :n].T.copy(), noise.T @ noise, drift[:, None]))
        reading, sensors = None, rig.sensors
        if observed:
            R = np.diag(at(sensors.variance, t)) if sensors.R is None else at(sensors.R, t)
            size = np.ones(rig.m) if rig.gaussian else at(rig.hooks.sites.sizes, t)
            y = np.where(sensors.kind >= 0, at(sensors.y, t), np.nan)
            values = (np.array(value) for value in (y, at(sensors.H, t), at(sensors.offset, t), R, size))
            reading = Reading(rig.tables.sensors, tuple(s.stop - s.start for s in rig.tables.spans), *values)
        self.readings.append(reading)

    def _problem(self) -> tuple[Model, Series]:
        """Write the rows as one model and series, with every sensor that was used side by side."""
        T, n = len(self.moves), len(self.start.mean)
        columns: dict[Any, slice] = {}
        sensors, m = [], 0
        for reading in filter(None, self.readings):
            if reading[:2] not in columns:
                columns[reading[:2]], m = slice(m, m + len(reading.y)), m + len(reading.y)
                sensors += [s.of_width(k, n) for s, k in zip(reading.sensors, reading.widths, strict=True)]
        y = np.full((T, m), np.nan)
        rows = {"H": np.zeros((T, m, n)), "offset": np.zeros((T, m)), "size": np.ones((T, m))}
        R = np.zeros((T, m, m))
        for t, kept in enumerate(self.readings):
            if kept is not None:
                span = columns[kept[:2]]
                y[t, span], rows["H"][t, span], rows["offset"][t, span], R[t, span, span], rows["size"][t, span] = kept[
                    2:
                ]
        if any(sensor.family == 0 for sensor in sensors):
            rows["R"] = R
        F, Q, B = map(np.array, zip(*self.moves, strict=True))
        model = Model(_Recorded((F, Q, B)), sensors, Gaussian.from_root(self.start))
        return model, Series(y, u=np.ones((T, 1)), rows=rows)

    def _solve(self, engine: Engine) -> bool:
        model, series = self._problem()
        solver = Engine(model)
        solver.use(solver.new_rig(model.sensors, series.rows, series.y.shape[1]))
        solver.load(series)
        with JointMode(Smoother(solver), len(series)).installed() as mode:
            mode.climb(hold_back=True)
            if engine.method.moments:
                mode.propagate()
            loglik = self.loglik + mode.evidence()
        engine.run.belief.load(solver.run.belief.root(), loglik)
        return mode.held_back
