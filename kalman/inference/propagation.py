"""Putting many states at once through a model's dynamics and sensors, in NumPy."""

from typing import Any

import numpy as np

from ..arrays import Array, at, check_covariance, root
from ..kernels import status
from ..kernels.functions import evaluate_all
from .callbacks import UserFunction
from .engine import Engine
from .errors import Failure


def in_row(matrices: tuple[Any, ...], t: int) -> list[Any]:
    """Return row t of those matrices that vary in time, and the others as they are."""
    return [matrix if matrix is None or matrix.ndim == 2 else matrix[t] for matrix in matrices]


ROUNDED_CORRELATION = 1e-10
"""A correlation matrix that is this far from symmetric, or from positive, is checked in full."""


def _roots(covs: Array, name: str) -> Array:
    """Return a root of each of many covariances, which may be singular and have any units."""
    std = np.sqrt(np.abs(np.diagonal(covs, axis1=1, axis2=2)))
    units = np.where(std > 0, std, 1.0)
    correlations = covs / units[:, :, None] / units[:, None]
    values, vectors = np.linalg.eigh(correlations)
    faults = np.maximum(-values[:, 0], np.abs(correlations - correlations.mT).max(axis=(1, 2)))
    if faults.max() > ROUNDED_CORRELATION:
        check_covariance(covs[faults.argmax()], name)
    return np.sqrt(values.clip(0))[:, :, None] * vectors.mT * std[:, None]


class Propagator:
    """Applies the model of an engine, whose tables are those of the series or the row in hand, to states (N, n)."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._last: tuple[float, Array, Array, Array | None] | None = None

    def _apply(self, function: UserFunction, states: Array, t: int, dt: float, channel: Any = None) -> Array:
        call = function.call
        points = states[:, call.start : call.start + call.inputs]
        if (values := function.at_once(points, t, dt)) is not None and np.isfinite(values.sum()):
            return values
        call.points = points.copy()
        call.values, call.t, call.dt = np.zeros((len(states), call.outputs)), t, dt
        if not evaluate_all.call(call.address, len(states)):
            call.points[0] = call.points[np.isfinite(call.values).all(axis=1).argmin()]  # The error names this one.
            raise Failure(self.engine, t, channel).error(status.FUNCTION_FAILED)
        return call.values

    def transition(self, t: int, mean: Array) -> tuple[Array, Array, Array | None]:
        """Return F, the rows of Q's root, and B, for the step from a state with that mean into row t.

        Given states (N, n) in place of a mean, a Q that depends on the state has a root for each.
        """
        engine, system, dt = self.engine, self.engine.system, float(at(self.engine.dt, t)[0])
        given_F, given_Q = engine.overrides(t)
        is_fixed = not (system.transition.rows or system.transition.volatile or system.may_be_edited or engine.noises)
        if self._last is not None and self._last[0] == dt and given_F is None and given_Q is None:
            return self._last[1:]
        F, Q, B = in_row(system.structure.transition(dt), t)
        name, states = f"in row {t}, Q for dt={dt:g}", np.atleast_2d(mean)
        if engine.noises and given_Q is None:
            Q = np.tile(Q, (len(states), 1, 1))
            for function in engine.noises:
                first, k = function.call.start, function.call.inputs
                Q[:, first : first + k, first : first + k] = self._apply(function, states, t, dt).reshape(-1, k, k)
            if mean.ndim == 2:
                return F, _roots(Q, name), B
            Q = Q[0]
        rows = root(Q if given_Q is None else given_Q, name)
        found = F if given_F is None else given_F, rows[rows.any(axis=1)], B
        self._last = (dt, *found) if is_fixed and given_F is None and given_Q is None else None
        return found

    def moved(self, states: Array, t: int, mean: Array | None = None) -> tuple[Array, Array]:
        """Return where the states go in row t, and the rows of the root of the noise that is still to be added.

        A Q that depends on the state is taken at the `mean`, or with none at each of the states.
        """
        engine, u = self.engine, self.engine.u
        F, rows, B = self.transition(t, states if mean is None else mean)
        with np.errstate(all="ignore"):
            moved = np.dot(states, F.T)
            if B is not None and u is not None:
                moved += B @ at(u, t)
        for function, part in zip(engine.functions, engine.system.structure.nonlinear, strict=True):
            if dt := float(at(engine.dt, t)[0]):
                moved[:, part.span] = self._apply(function, states, t, dt)
        if not np.isfinite(moved).all():
            has_control = u is not None and not np.isfinite(at(u, t)).all()
            raise Failure(engine, t).error(status.NOT_FINITE if has_control else status.BAD_TRANSITION)
        return moved, rows

    def signal(self, states: Array, t: int, channel: Any, values: Any, every: bool = True) -> Array:
        """Return each state's signal in row t. Without `every`, the functions of silent sensors are not called."""
        signal = np.dot(states, at(values.H, t).T)
        if (offset := at(values.offset, t)).any():
            signal += offset
        for function in channel.functions:
            span = slice(function.call.place, function.call.place + function.call.outputs)
            lacks_context = function.call.extra is not None and not at(channel.available, t)[0]
            is_wanted = not lacks_context and (every or not np.isnan(at(channel.y, t)[span]).all())
            signal[:, span] += self._apply(function, states, t, 0.0, channel) if is_wanted else np.nan
        return signal
