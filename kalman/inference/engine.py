"""A model, set up for the kernels. An engine runs one series or stream at a time."""

import math
import warnings
from typing import Any

import numpy as np

from .._compiled.lanes import aligned
from ..arrays import Array
from ..kernels import nonlinear, status
from ..kernels.belief import Belief, Root
from ..kernels.cholesky import Cholesky
from ..kernels.discretise import discretise
from ..kernels.forward import Run, forward
from ..kernels.motion import Motion
from ..model.dynamics import expand
from ..model.model import Model
from ..model.structure import arguments
from ..observe import Normal, Observation
from .callbacks import Callback, UserFunction
from .errors import explain
from .method import choose
from .rig import Rig, linearisation
from .series import Series


def _fixed_correlation(motion: Motion) -> Array | None:
    """Return the correlations of Q if no step changes them. That is so when each element is a single power of dt."""
    n, series = motion.n, motion.series
    terms = series.terms[: series.count, n : 2 * n, :n]
    Q = terms.sum(axis=0)
    if series.reach < math.inf or np.count_nonzero(terms) > np.count_nonzero(Q) or Q.diagonal().min() < 0:
        return None
    stds = np.sqrt(Q.diagonal())
    stds[stds == 0] = 1.0
    powers = (terms != 0).argmax(axis=0)
    is_even = 2 * powers == powers.diagonal() + powers.diagonal()[:, None]
    return Q / stds / stds[:, None] if is_even[Q != 0].all() else None


class Engine:
    """The kernels' view of a model: its motion, a `Rig` of sensors, and a belief."""

    rig: Rig

    def __init__(self, model: Model, method: Any = None, gate: float | None = None) -> None:
        self.structure = structure = model.structure()
        self.observations, self.start, self.gate = model.sensors, structure.start(model.prior), gate
        self._method, n = method, structure.n
        self.method = choose(method, all(isinstance(sensor, Normal) for sensor in self.observations))
        self.supply: Callback | None = None
        self.motion = self._motion()
        self.run = Run(motion=self.motion, belief=Belief(n, 3 * n), before=Belief(n, n))
        self.functions = [
            UserFunction("the dynamics' function f", d.function, d.jacobian, True, span, span, n)
            for d, span in structure.nonlinear
        ]
        if self.functions:
            self._require_prior()
            self.run.linearisation = linearisation(self.functions, structure, structure.angles, self.method)
            self.run.linearise, self.motion.bends = nonlinear.linearise_motion.address, self.run.linearisation.bends
        self.angles = structure.angles if structure.angles.any() else None
        self._controlled: bool | None = None

    def _require_prior(self) -> None:
        if len(self.start.flat):
            raise ValueError("a nonlinear model needs a prior with finite variances: Model(..., Gaussian(mean, cov))")

    def _motion(self) -> Motion:
        structure = self.structure
        n, k = structure.n, structure.controls
        capacity = 2 if structure.rows else max(2, min(12, 200_000 // n**2))
        motion = Motion(n=n, controls=k, capacity=capacity, slots=aligned(capacity, 2 * n + k, n), cholesky=Cholesky(n))
        motion.steps, motion.ranks = np.zeros(capacity), np.zeros(capacity, np.int64)
        motion.slots[0, :n, :n] = np.eye(n)
        if k or structure.nonlinear:
            motion.drift = aligned(n)
        if structure.rates:
            expand(motion, *structure.rates)
            motion.supply, motion.correlation = discretise.address, _fixed_correlation(motion)
            motion.unit_rows = aligned(n, n)
        elif structure.rows:
            F, Q, B = (
                m if m is None else np.ascontiguousarray(m).reshape(-1, *m.shape[-2:]) for m in structure.transition(1)
            )
            motion.F, motion.Q, motion.B, motion.varying = F, Q, B, True
        else:
            motion.F, motion.Q, motion.B = np.zeros((1, n, n)), np.zeros((1, n, n)), np.zeros((1, n, k))

            def supply() -> None:
                motion.F[0], motion.Q[0], B = structure.transition(motion.asked)
                if k:
                    motion.B[0] = B

            self.supply = Callback(supply)
            motion.supply = self.supply.address
        return motion

    def new_rig(self, observations: tuple[Observation, ...], rows: dict[str, Any], width: int | None) -> Rig:
        """Set up some sensors, for calls that bring such rows and so many columns."""
        if any(callable(sensor.H) for sensor in observations):
            self._require_prior()
        method = choose(self._method, all(isinstance(sensor, Normal) for sensor in observations))
        rig = Rig(observations, self.structure, self.start.mean, method, self.gate, rows, width)
        n = self.structure.n
        if (rig.hooks.any or rig.hooks.weigh) and self.run.trial is None:
            self.run.trial, self.run.prior = Belief(n, 3 * n), self.run.prior or Belief(n, 3 * n)
        return rig

    def use(self, rig: Rig) -> None:
        """Observe through those sensors from now on."""
        self.rig, self.run.sensors, self.run.hooks = rig, rig.sensors, rig.hooks

    def control(self, u: Array | None) -> None:
        """Set the control of each row, shape (T, k)."""
        if u is None and self._controlled is False:
            return
        structure = self.structure
        takers = [u is not None and arguments(function.f)[1] > 2 for function in self.functions]
        if u is None and structure.needs_control:
            raise ValueError("these dynamics have a control, so the call needs u=")
        if u is not None and not (structure.controls or any(takers)):
            raise ValueError("u= was given, but these dynamics have no control")
        if u is not None and structure.controls not in (0, u.shape[1]):
            raise ValueError(f"u must have {structure.controls} elements in each row, but has {u.shape[1]}")
        self.motion.u = u
        for function, takes in zip(self.functions, takers, strict=True):
            function.bind(u if takes else None, self.start.mean)
        self._controlled = u is not None

    def load(self, series: Series, future: bool = False) -> None:
        """Check that a series fits the model, and point the kernels at it. The model has no tables for the future."""
        rig, motion, (T, m) = self.rig, self.motion, series.y.shape
        if m != rig.m:
            hint = " Rows are times, so it may need transposing." if rig.m == T else ""
            raise ValueError(
                f"y must have {rig.m} column(s), one for each element of the signal, but has shape {(T, m)}.{hint} "
                "To observe something else of the state, give the observation an H"
            )
        rig.bind(series.rows)
        if future and self.structure.rows:
            raise ValueError("the dynamics' matrices vary in time, so to forecast, extend them and y with rows of NaN")
        if future and (stale := rig.tables.varying(series.rows)):
            raise ValueError(
                f"the model has {stale} only for its own rows. Pass what varies for the new rows by keyword"
            )
        if rig.limit not in (None, T):
            raise ValueError(
                f"{rig.varying} has {rig.limit} rows, but {T} are needed. Pass it for these rows by keyword"
            )
        if self.structure.rows not in (None, T):
            raise ValueError(f"the dynamics' matrices vary in time and have {self.structure.rows} rows, but y has {T}")
        if self.structure.rows:
            for dt in set(series.dt[int(len(series.dt) > 1) :, 0].tolist()) - {0.0}:
                self.structure.transition(dt)
        self.control(series.u)
        rig.sensors.y = series.y
        if motion.dt is not series.dt:
            motion.dt = series.dt
        if self.supply:  # A user's transition may depend on anything, so ask again.
            motion.filled = motion.slot = 0

    def restart(self, start: Root | None = None) -> None:
        """Go back to row 0, with the prior. Or start from a belief about the time before row 0."""
        run, rig = self.run, self.rig
        run.belief.load(start or self.start)
        run.t, run.started, run.settled, run.last_dt = 0, start is not None, False, math.nan
        if rig.hooks.any or rig.densities:
            rig.reset()

    @property
    def is_steady(self) -> bool:
        """Whether like rows do the same to the covariance, so that it can settle."""
        rig = self.rig
        return not (rig.sensors.varying or rig.hooks.any or rig.hooks.weigh or self.motion.varying or self.functions)

    def forward(self, stop: int) -> int:
        """Filter towards row `stop`, pausing often enough to notice Ctrl-C. Return `DONE` or `OPENING`."""
        run, n, m = self.run, self.structure.n, self.rig.m
        run.stop = min(stop, run.t + 1 + 100_000_000 // (n**3 + m * (n * n + m + 100) + 100))
        return self.check(forward.call(run.address))

    def check(self, outcome: int) -> int:
        """Raise the error that a status stands for."""
        if outcome not in (status.DONE, status.OPENING):
            raise explain(self, outcome, self.run.t)
        return outcome

    def warn_of_stalls(self) -> None:
        """Tell the user of updates that did not converge."""
        if self.run.stalls:
            stalls, self.run.stalls = self.run.stalls, 0
            warnings.warn(f"the iterated update did not converge at {stalls} row(s)", RuntimeWarning, stacklevel=4)
