"""The log-likelihood and its exact gradient, for linear Gaussian models whose only unknowns are noise covariances.

Q, R and the covariance of a stationary start are then linear in the unknown numbers. So a search builds no models: the
filter reads those matrices from tables that are overwritten.
"""

from typing import Any, NamedTuple

import numpy as np

from .._compiled.structs import UNSET
from ..arrays import Array, root
from ..inference.job import Job
from ..inference.measurement import noise_matrix
from ..inference.series import Series
from ..inference.system import System, system_of
from ..kernels.families import ABSENT
from ..kernels.sensors import SensorValues, Whitening
from ..kernels.transition import TransitionValues
from ..model.dynamics import discretised
from ..model.gaussian import SquareRoot
from ..model.model import Model
from ..model.parameters import is_built_in
from ..observe import LogNormal, Normal
from .kernels.score import ScorePass, backward, forward
from .parameterised import ParameterisedModel

MOST_NUMBERS = 60_000_000
"""In the tables of transitions and of gains. Beyond this, differences of the log-likelihood take less memory."""


class Matrices(NamedTuple):
    """A model's matrices. P, `mean` and `diffuse` describe the start.

    F, Q and B are tables: first for a step of zero, and then for each distinct step, or each row if they vary in time.
    """

    Q: Array
    R: Array
    P: Array
    F: Array
    B: Array
    mean: Array
    diffuse: Array


def _transitions(system: System, steps: Array) -> tuple[Array, Array, Array]:
    """Return the tables of F, Q and B."""
    structure, n, series = system.structure, system.n, system.transition.series
    count = 1 + (structure.rows or len(steps))
    F, Q, B = np.zeros((count, n, n)), np.zeros((count, n, n)), np.zeros((count, n, structure.controls))
    F[0] = np.eye(n)
    places: Any = [(slice(1, None), 1.0)] if structure.rows else enumerate(steps.tolist(), 1)
    for k, dt in places:
        F[k], Q[k], control = structure.transition(dt) if series is None else discretised(series, dt)
        B[k] = 0.0 if control is None else control
    return F, Q, B


def _noise(model: Model, system: System, series: Series) -> Array:
    """Return the R of a model with that system's dynamics, or zeros if the rows override it."""
    measurement = system.measurement(series.rows, series.y.shape[1], model.sensors)
    return np.zeros((measurement.m,) * 2) if "R" in series.rows else noise_matrix(measurement.noise({}), 0)


def _matrices(model: Model, steps: Array, series: Series) -> Matrices:
    system = system_of(model)
    (F, Q, B), (mean, factor, diffuse) = _transitions(system, steps), SquareRoot.unpacked(system.start)
    return Matrices(Q, _noise(model, system, series), factor.T @ factor, F, B, mean, diffuse)


def _is_known_linear(parameterised: ParameterisedModel, model: Model) -> bool:
    """Say whether the unknowns all belong to the library's own classes, whose noises are linear in them."""
    parts = model.components
    owners = [parts.get(parameter.key.rpartition(".")[0]) for parameter in parameterised.free]
    return all(map(is_built_in, owners))


class Basis(NamedTuple):
    """The matrices at zero, and what each unknown number adds to Q, R and P."""

    model: Model
    steps: Array
    zero: Matrices
    slopes: list[Array]

    def at(self, numbers: Array) -> list[Array]:
        """Return Q, R and P."""
        return [z + (numbers @ slope).reshape(z.shape) for z, slope in zip(self.zero, self.slopes, strict=False)]


def linear_basis(parameterised: ParameterisedModel, model: Model, typical: Array, data: list[Series]) -> Basis | None:
    """Return the basis, or None if the exact gradient does not apply. `model` is one that `parameterised` makes."""
    if not all(parameter.is_variance for parameter in parameterised.free):
        return None
    if any("Q" in series.rows or series.jumps is not None for series in data):
        return None
    system, longest = system_of(model), max(data, key=len)
    structure = system.structure
    if structure.nonlinear or system.transition.volatile:
        return None
    if any(type(s) not in (Normal, LogNormal) or callable(s.H) for s in model.sensors):
        return None
    steps = np.unique(np.concatenate([series.dt[int(len(series.dt) > 1) :, 0] for series in data]))
    if structure.rows and steps.tolist() != [1.0]:
        return None
    steps = steps[steps > 0] if steps.any() else np.ones(1)
    tables = (structure.rows or len(steps)) * (parameterised.size + 6)
    if tables * structure.n**2 + longest.y.size * 4 * structure.n > MOST_NUMBERS:
        return None
    if any(np.ndim(getattr(s, "R", 0)) == 3 for s in model.sensors):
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
    zero = _matrices(parameterised.model(0 * typical), steps, longest)
    probed = [
        zero._replace(R=_noise(probe, system, longest)) if only_R else _matrices(probe, steps, longest)
        for probe, only_R in zip(map(parameterised.model, probes * sizes), is_sensor, strict=True)
    ]
    # A user's dynamics may do anything with a noise parameter, so check them at a point that no probe has visited.
    checks = (
        []
        if _is_known_linear(parameterised, model)
        else [_matrices(parameterised.model(0.7 * typical), steps, longest)]
    )
    for matrices in probed + checks:
        if not all(a is b or np.array_equal(a, b) for a, b in zip(matrices[3:], zero[3:], strict=True)):
            return None
    apart = (2 * np.eye(parameterised.size) - probes) / sizes[:, None]
    slopes = [apart @ np.array([(matrices[k] - zero[k]).ravel() for matrices in probed]) for k in range(3)]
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
        zero, n, m = basis.zero, len(basis.zero.P), len(basis.zero.R)
        self.loaded: Series | None = None
        self.moves_start = basis.slopes[2].any()
        self.transition = TransitionValues(F=zero.F, Q=zero.Q.copy(), B=zero.B)
        off_diagonal = ~np.eye(m, dtype=bool)
        self.is_correlated = bool(zero.R[off_diagonal].any() or basis.slopes[1][:, off_diagonal.ravel()].any())
        is_ever_correlated = self.is_correlated or any(np.ndim(series.rows.get("R", 0)) == 3 for series in data)
        self.passes = ScorePass(len(zero.F), n, m, is_ever_correlated)
        self.passes.F[:, :, :n] = zero.F

    def __reduce__(self) -> Any:
        return Score, (self.basis, self.data)

    def _load(self, series: Series) -> None:
        """Make an engine for a series, which reads the tables in place of the model's values and keeps its gains."""
        self.loaded = None
        self.engine = engine = Job(self.basis.model, series).engine()
        scratch, own, n, m = engine.scratch, engine.channel.values, engine.system.n, engine.channel.m
        step = np.arange(1, len(series) + 1)
        if not engine.system.structure.rows:
            step[:] = np.searchsorted(self.basis.steps, series.dt[:, 0], side="right")
        step[:1] = 1
        self.passes.scratch, self.passes.step, self.passes.length = scratch, step, len(series)
        # The filter knows a transition by its dt, so that becomes its place in the tables.
        scratch.transition.values, scratch.transition.dt = self.transition, step[:, None].astype(float)
        scratch.may_be_steady = False
        scratch.sensors.keep_gains(max(1, len(series)), n, engine.layout.diffuse)
        if "R" not in series.rows:
            scratch.sensors.values = SensorValues(
                H=own.H, offset=own.offset, family=own.family, angles=own.angles, varying=own.varying, rows=own.rows
            )
            scratch.sensors.whitening = Whitening(m, n) if self.is_correlated else UNSET
        self.loaded = series

    def _set_noise(self, R: Array) -> None:
        sensors = self.engine.scratch.sensors
        if self.is_correlated:
            sensors.values.R, sensors.whitening.pattern[:] = R[None], ABSENT
        else:
            sensors.values.variance = R.diagonal()[None].copy()

    def accepts(self, numbers: Array) -> bool:
        """Say whether every series can be filtered at those numbers, and has an exact gradient there."""
        try:
            return bool(np.isfinite(self(numbers, True)[1]).all())
        except ValueError:
            return False

    def __call__(self, numbers: Array, gradient: bool) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient, which is NaN if it was not asked for or is not to be had."""
        passes, zero, (Q, R, P) = self.passes, self.basis.zero, self.basis.at(numbers)
        start = SquareRoot(zero.mean, root(P, "the start"), zero.diffuse).packed() if self.moves_start else None
        self.transition.Q[:] = Q
        loglik = passes.u[:] = passes.by_Q[:] = passes.by_R[:] = passes.by_start[:] = 0.0
        for series in self.data:
            if series is not self.loaded:
                self._load(series)
            if "R" not in series.rows:
                self._set_noise(R)
            if start is not None:
                self.engine.start = start
            self.engine.restart()
            self.engine.check(forward.call(passes.address))
            gradient = gradient and backward.call(passes.address)
            loglik += self.engine.run()
        if not gradient:
            return loglik, numbers * np.nan
        totals = passes.by_Q[:, :, : len(P)], passes.by_R[:, : len(R)], passes.by_start[:, : len(P)]
        each = [slope @ total.ravel() for slope, total in zip(self.basis.slopes, totals, strict=True)]
        return loglik, (each[0] + each[1] + each[2]) / 2
