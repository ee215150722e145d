"""Putting many states at once through a model's dynamics and sensors."""

from typing import Any

import numpy as np

from .._compiled.jit import Hook
from ..arrays import Array, root
from ..kernels import status
from .callbacks import UserFunction
from .engine import Engine
from .errors import at, explain


def in_row(matrices: tuple[Any, ...], t: int) -> list[Any]:
    """Return row t of those matrices that vary in time, and the others as they are."""
    return [matrix if matrix is None or matrix.ndim == 2 else matrix[t] for matrix in matrices]


class Propagator:
    """Applies the model of an engine, whose tables are those of the series or the row in hand, to states (N, n)."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._last: tuple[float, Array, Array, Array | None] | None = None

    def _transition(self, dt: float, t: int) -> tuple[Array, Array, Array | None]:
        """Return F, the rows of Q's root, and B."""
        structure = self.engine.structure
        if self._last is None or self._last[0] != dt or structure.rows:
            F, Q, B = in_row(structure.transition(dt), t)
            rows = root(Q, f"in row {t}, Q for dt={dt:g}")
            self._last = dt, F, rows[rows.any(axis=1)], B
        return self._last[1:]

    def _apply(self, function: UserFunction, states: Array, t: int, dt: float) -> Array:
        call = function.call
        call.points = states[:, call.start : call.start + call.inputs].copy()
        call.values, call.count, call.t, call.dt = np.zeros((len(states), call.outputs)), len(states), t, dt
        outcome, bad = Hook(call.evaluate)(call.address), ~np.isfinite(call.values).all(axis=1)
        if outcome or bad.any():
            call.points[0] = call.points[bad.argmax()]  # The error names this one.
            raise explain(self.engine, status.FUNCTION_FAILED, t)
        return call.values

    def moved(self, states: Array, t: int) -> tuple[Array, Array]:
        """Return where the states go in row t, and the rows of the root of the noise that is still to be added."""
        engine, u = self.engine, self.engine.motion.u
        dt = float(at(engine.motion.dt, t)[0])
        F, rows, B = self._transition(dt, t)
        with np.errstate(all="ignore"):
            moved = states @ F.T + (0.0 if B is None or u is None else B @ at(u, t))
        for function, part in zip(engine.functions, engine.structure.nonlinear, strict=True):
            moved[:, part.span] = self._apply(function, states, t, dt)
        if not np.isfinite(moved).all():
            has_control = u is not None and not np.isfinite(at(u, t)).all()
            raise explain(engine, status.NOT_FINITE if has_control else status.BAD_TRANSITION, t)
        return moved, rows

    def signal(self, states: Array, t: int, every: bool = True) -> Array:
        """Return each state's signal in row t. Without `every`, the functions of silent sensors are not called."""
        rig, sensors = self.engine.rig, self.engine.rig.sensors
        signal = states @ at(sensors.H, t).T + at(sensors.offset, t)
        for function in rig.functions:
            span = slice(function.call.place, function.call.place + function.call.outputs)
            lacks_context = function.call.extra is not None and not at(rig.hooks.linearisation.available, t)[0]
            is_wanted = not lacks_context and (every or not np.isnan(at(sensors.y, t)[span]).all())
            signal[:, span] += self._apply(function, states, t, 0.0) if is_wanted else np.nan
        return signal

    def observed_signal(self, states: Array, t: int) -> Array:
        """Return the signals for an update, making sure that they and the row are finite where it is not missing."""
        signal, y = self.signal(states, t, False), at(self.engine.rig.sensors.y, t)
        if not np.isfinite((signal - y)[:, ~np.isnan(y)]).all():
            raise explain(self.engine, status.NOT_FINITE, t)
        return signal
