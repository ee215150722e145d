"""The log-likelihood and its exact gradient, for linear Gaussian models whose only unknowns are noise covariances.

Q, R and the covariance of a stationary start are then linear in the unknown numbers. So one engine serves a whole
search: its matrices are overwritten, and no model is built.
"""

from typing import Any, NamedTuple

import numpy as np

from .._compiled.lanes import aligned
from ..arrays import Array, root
from ..inference.engine import Engine
from ..inference.series import Series
from ..inference.tables import Tables
from ..kernels.discretise import discretise
from ..kernels.motion import Motion
from ..model.dynamics import expand
from ..model.model import Model
from ..model.structure import Structure
from ..observe import Normal
from .kernels.score import SPARE_ROWS, Rewinding, rewind
from .parameterised import ParameterisedModel

MOST_NUMBERS = 60_000_000
"""In the tables of transitions and of gains. Beyond this, differences of the log-likelihood take less memory."""


class System(NamedTuple):
    """A model's matrices, with F, Q and B for each distinct step. R is the last row's, and P the start's covariance."""

    Q: Array
    R: Array
    P: Array
    F: Array
    B: Array
    mean: Array
    flat: Array


def _transitions(structure: Structure, steps: Array) -> list[Array]:
    """Return F, Q and B for each step, or for each row if they vary in time."""
    n, count = structure.n, structure.rows or len(steps)
    F, Q, B = np.empty((count, n, n)), np.empty((count, n, n)), np.zeros((count, n, structure.controls))
    if structure.rates and count > 1:  # Setting up the series pays only over several steps.
        motion = Motion()
        expand(motion, *structure.rates)
        for k, motion.asked in enumerate(steps.tolist()):
            discretise.call(motion.address)
            F[k], Q[k], B[k] = motion.F[0], motion.Q[0], motion.B[0]
        return [F, Q, B]
    places: Any = [(slice(None), 1.0)] if structure.rows else enumerate(steps.tolist())
    for k, dt in places:
        F[k], Q[k], control = structure.transition(dt) if dt else (np.eye(n), 0.0, None)
        B[k] = 0.0 if control is None else control
    return [F, Q, B]


def _noise(model: Model, structure: Structure, mean: Array, series: Series) -> Array:
    R = Tables(model.sensors, structure, mean, series.rows, series.y.shape[1]).noise({})[-1]
    R = np.zeros(len(R)) if "R" in series.rows else R  # The rows override it.
    return R if R.ndim == 2 else np.diag(R)


def _system(model: Model, steps: Array, series: Series) -> System:
    structure = model.structure()
    (F, Q, B), start = _transitions(structure, steps), structure.start(model.prior)
    R = _noise(model, structure, start.mean, series)
    return System(Q, R, start.rows.T @ start.rows, F, B, start.mean, start.flat)


def _is_known_linear(parameterised: ParameterisedModel, model: Model) -> bool:
    """Say whether the unknowns all belong to the library's own classes, whose noises are linear in them."""
    parts = model.components
    owners = [parts.get(parameter.key.rpartition(".")[0]) for parameter in parameterised.free]
    return all(type(owner).__module__.startswith("kalman.") for owner in owners)


class Basis(NamedTuple):
    """A system at zero, and what each unknown number adds to its Q, R and P."""

    model: Model
    steps: Array
    zero: System
    slopes: list[Array]

    def at(self, numbers: Array) -> list[Array]:
        """Return Q, R and P."""
        return [z + (numbers @ slope).reshape(z.shape) for z, slope in zip(self.zero, self.slopes, strict=False)]


def linear_basis(parameterised: ParameterisedModel, model: Model, typical: Array, data: list[Series]) -> Basis | None:
    """Return the basis, or None if the exact gradient does not apply. `model` is one that `parameterised` makes."""
    if not all(parameter.is_variance for parameter in parameterised.free):
        return None
    structure, longest = model.structure(), max(data, key=len)
    if structure.nonlinear or any(type(s) is not Normal or callable(s.H) for s in model.sensors):
        return None
    steps = np.unique(np.concatenate([series.dt[int(len(series.dt) > 1) :, 0] for series in data]))
    tables = (structure.rows or len(steps)) * (parameterised.size + 6) + 2 * len(longest) * (len(steps) > 1)
    if tables * structure.n**2 + longest.y.size * 3 * structure.n > MOST_NUMBERS:
        return None
    if any(np.ndim(getattr(s, "R", 0)) == 3 for s in model.sensors) or (structure.rows and steps.tolist() != [1.0]):
        return None

    # Each probe turns on one number. To stay a covariance, one off the diagonal takes its two variances with it.
    probes, sizes, is_sensor = np.eye(parameterised.size), typical.copy(), np.zeros(parameterised.size, bool)
    sensors = list(model.components)[len(structure.parts) :]
    for parameter in parameterised.free:
        is_sensor[parameter.span] = parameter.key.rpartition(".")[0] in sensors
        if parameter.kind == "covariance":
            diagonal = parameter.span.start + np.flatnonzero(parameter.on_diagonal)
            i, j = (diagonal[index] for index in np.tril_indices(len(diagonal)))
            own = np.arange(parameter.span.start, parameter.span.stop)
            probes[own, i] = probes[own, j] = 1.0
            sizes[parameter.span] = np.sqrt(typical[i] * typical[j])
    zero = _system(parameterised.model(0 * typical), steps, longest)
    systems = [
        zero._replace(R=_noise(probe, structure, zero.mean, longest)) if only_R else _system(probe, steps, longest)
        for probe, only_R in zip(map(parameterised.model, probes * sizes), is_sensor, strict=True)
    ]
    # A user's dynamics may do anything with a noise parameter, so check them at a point that no probe has visited.
    checks = (
        [] if _is_known_linear(parameterised, model) else [_system(parameterised.model(0.7 * typical), steps, longest)]
    )
    for system in systems + checks:
        if not all(a is b or np.array_equal(a, b) for a, b in zip(system[3:], zero[3:], strict=True)):
            return None
    apart = (2 * np.eye(parameterised.size) - probes) / sizes[:, None]
    slopes = [apart @ np.array([(system[k] - zero[k]).ravel() for system in systems]) for k in range(3)]
    basis = Basis(model, steps, zero, slopes)
    for found, wanted in zip(basis.at(0.7 * typical), checks[0], strict=False) if checks else ():
        stds = np.sqrt(np.abs(np.diagonal(wanted, axis1=-2, axis2=-1)))
        if not (np.abs(found - wanted) <= 1e-9 * stds[..., None] * stds[..., None, :]).all():
            return None
    return basis


class Score:
    """Works out the log-likelihood of some series, and its gradient, for one set of numbers after another."""

    def __init__(self, basis: Basis, data: list[Series]) -> None:
        self.basis, self.data = basis, data
        self.engine = engine = Engine(basis.model)
        engine.use(engine.new_rig(basis.model.sensors, data[0].rows, data[0].y.shape[1]))
        n, m, sensors, zero = engine.structure.n, engine.rig.m, engine.rig.sensors, basis.zero
        sensors.keep_gains(max(1, *map(len, data)))
        engine.motion.supply = 0
        self.loaded: Series | None = None
        self.moves_start = basis.slopes[2].any()
        self.was_strained = False
        self.back = back = Rewinding(sensors=sensors, F=aligned(*zero.F.shape), by_Q=aligned(*zero.F.shape))
        back.F[:, :, :n] = zero.F
        back.S, back.scratch = aligned(2, n + SPARE_ROWS, n)
        back.by_start, back.r, back.column = aligned(n, n), aligned(n), aligned(n + SPARE_ROWS)
        back.by_R, back.D, back.u, back.links = aligned(m, m), aligned(m, m), aligned(m), aligned(m, n)
        off_diagonal = ~np.eye(m, dtype=bool)
        self.correlated = zero.R[off_diagonal].any() or basis.slopes[1][:, off_diagonal.ravel()].any()

    def __reduce__(self) -> Any:
        return Score, (self.basis, self.data)

    def _load(self, series: Series) -> None:
        self.loaded = None
        self.engine.load(series)
        motion, zero, rows = self.engine.motion, self.basis.zero, len(series)
        which = np.searchsorted(self.basis.steps, series.dt[:, 0]).clip(max=len(zero.F) - 1)
        self.which = np.arange(rows) if motion.varying else which[:1] if len(zero.F) == 1 else which
        motion.F, motion.B = zero.F[self.which], zero.B[self.which]
        motion.Q = zero.Q[self.which]
        if "R" not in series.rows and not self.correlated:
            self.engine.rig.sensors.variance = np.empty((1, len(zero.R)))
        self.back.which, self.back.rows, self.loaded = np.zeros(rows, np.int64) + self.which, rows, series

    def accepts(self, numbers: Array) -> bool:
        """Say whether every series can be filtered at those numbers, from a start that leaves the gains accurate."""
        try:
            self(numbers, False)
        except ValueError:
            return False
        return not self.was_strained

    def __call__(self, numbers: Array, gradient: bool) -> tuple[float, Array]:
        engine, back, (Q, R, P) = self.engine, self.back, self.basis.at(numbers)
        motion, sensors, n, m = engine.motion, engine.rig.sensors, len(P), len(R)
        start = engine.start._replace(rows=root(P, "the start")) if self.moves_start else engine.start
        loglik = back.by_Q[:] = back.by_R[:] = back.by_start[:] = 0.0
        for series in self.data:
            if series is not self.loaded:
                self._load(series)
            motion.Q[:], motion.filled, motion.slot = Q[self.which], 0, 0
            if "R" not in series.rows and self.correlated:
                sensors.correlate(R[None])
            elif "R" not in series.rows:
                sensors.variance[0] = R.diagonal()
            engine.restart(start)
            engine.run.started = False
            while engine.run.t < len(series):
                engine.forward(len(series))
            loglik += engine.run.belief.loglik
            self.was_strained |= bool(engine.run.belief.was_strained)
            if gradient:
                back.r[:] = 0.0
                rewind.call(back.address)
        if not gradient:
            return loglik, numbers * 0
        totals = back.by_Q[:, :, :n], back.by_R[:, :m], back.by_start[:, :n]
        each = [slope @ total.ravel() for slope, total in zip(self.basis.slopes, totals, strict=True)]
        return loglik, (each[0] + each[1] + each[2]) / 2
