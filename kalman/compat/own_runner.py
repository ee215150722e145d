"""One series' job, run by a copy of a user's own filter."""

from typing import Any

import numpy as np
import scipy.linalg

from ..arrays import Array, floats
from ..inference.job import Job
from ..model.structure import arguments
from .motion import Motion
from .originals import (
    LINEAR,
    UNSCENTED,
    Loop,
    control_for,
    copied,
    has_own_motion,
    home_of,
    kind_of,
    overrides,
    points_of,
)
from .runner import FilterpyRunner, slope
from .shapes import Function


def _on_part(function: Function, seen: Any, m: int, padded: int, shape: tuple[int, ...] = ()) -> Function:
    """Make a function whose first `padded` arguments are whole measurements take just the elements present."""

    def whole(part: Array) -> Array:
        values = np.zeros((*part.shape[: part.ndim - len(shape) - 1], m))
        values[..., seen] = part.reshape(*values.shape[:-1], -1)
        return values.reshape(*values.shape, *shape)

    def on_part(*given: Array) -> Array:
        return np.asarray(function(*map(whole, given[:padded]), *given[padded:]))[seen]

    return function if isinstance(seen, slice) else on_part


class OwnRunner(FilterpyRunner):
    """The job's model was converted from `kf`, whose attributes are replaced only where a row has its own."""

    def __init__(self, job: Job, kf: Any, loop: Loop) -> None:
        self.kf, self.loop, self.rows = kf, loop, job.series.rows
        super().__init__(job, None)
        self.predicts_first, self.is_uneven = not loop.update_first, not set(self.dt[1:]) <= {0, 1}
        (self.sensor,), self.form = job.model.sensors, np.shape(kf.x)[1:]
        self.motion = Motion(kf, loop.u_is_column) if has_own_motion(kf) else None
        self.jacobians: dict[int, Array | None] = {}
        self.notes += self._differences()

    def _kind(self, job: Job) -> str:
        return kind_of(self.kf)

    def _differences(self) -> list[str]:
        """Say what the filter does that its model does not."""
        kf, notes = self.kf, []
        if home_of(kf, "update") == "kalman":
            notes.append("The filter is kalman.compat's, so that ran in filterpy's place.")
        else:
            for name, size in (("Q", self.structure.n), ("R", self.measurement.m)):
                if size > 1 and np.ndim(getattr(kf, name)) < 2:
                    notes.append(f"{name} is not a matrix. filterpy adds it to every row, and we to the diagonal.")
        for method in ("update",) if self.motion else ("predict", "update"):
            if overrides(kf, method):
                notes.append(f"The filter has its own {method}, which the model knows nothing of.")
        if self.kind != UNSCENTED:
            return notes
        if points_of(kf) is None:
            notes.append(
                f"We have nothing like these {type(kf.points_fn).__name__}, since we take only symmetric points that "
                'cannot give a negative variance, and so used those of method="unscented".'
            )
        elif kf.points_fn.sqrt is not scipy.linalg.cholesky:
            notes.append("The filter has its own sqrt_method, whereas our sigma points come from Cholesky's factor.")
        if (kf.x_mean and self.structure.angles.any()) or (kf.z_mean and self.angles.any()):
            notes.append("We average angles by their differences, which is not quite a mean of sines and cosines.")
        return notes

    def _new_filter(self) -> Any:
        return copied(self.kf)

    def _draw_points(self, kf: Any) -> None:
        super()._draw_points(kf)
        if self.kind == UNSCENTED:
            self.note(
                "Sigma points were drawn for each update that follows no prediction. filterpy would use old ones."
            )

    def _predict(self, kf: Any, t: int) -> None:
        """Predict into row t. That into row 0 is the filter's own first step."""
        dt, u = self.dt[t] if t else 1.0, [] if self.u is None else [control_for(kf, self.u[t], self.loop.u_is_column)]
        if not dt:
            return self._draw_points(kf)
        if t and self.Q is not None:
            kf.Q = self.transitions[t][1]
        if self.kind == UNSCENTED:
            kf.fx = self.kf.fx if dt == 1 and not u else lambda x, step: self.kf.fx(x, step * dt, *u)
            return self._predict_by_points(kf, t)
        if self.motion:
            self._set_jacobian(kf, self.motion, t)
        elif t and self.is_uneven:
            kf.F, kf.Q, B = self.transitions[t]
            kf.B = kf.B if B is None else B
        kf.predict(*u)

    def _set_jacobian(self, kf: Any, motion: Motion, t: int) -> None:
        """Set F, as the user's loop must if `predict` does not. It is worked out once, and so is not timed."""
        if t not in self.jacobians:
            step = np.ravel(kf.x).astype(float), 1.0, None if self.u is None else self.u[t]
            self.jacobians[t] = motion.jacobian(*step) if motion.own_jacobian(*step) is None else None
            if self.jacobians[t] is not None:
                self.note("The filter's prediction works out no Jacobian, so F was set to the derivative before it.")
        F = self.jacobians[t]
        kf.F = (motion.F if F is None else F).copy()

    def _update(self, kf: Any, t: int) -> None:
        (z, R, H), seen, own, m = self.readings[t], self.seen[t], self.kf, self.measurement.m
        is_whole, z = isinstance(seen, slice), z.reshape(-1, *self.form)
        kf.R = own.R if is_whole and "R" not in self.rows else R
        if self.kind == LINEAR:
            kf.H, kf.dim_z = own.H if is_whole and "H" not in self.rows else H, len(z)
            return kf.update(z)
        ((_, _, context),) = self._sensors(t)

        def expected(x: Array) -> Array:
            return floats(self.sensor.H(x.ravel(), *context), "the result of Hx").reshape(-1, *self.form)[seen]

        if self.kind == UNSCENTED:
            if t == 0 and not self.predicts_first:
                self._draw_points(kf)
            kf.hx = own.hx if is_whole and not context else expected
            kf.residual_z = _on_part(own.residual_z, seen, m, 2)
            kf.z_mean = own.z_mean and _on_part(own.z_mean, seen, m, 1)
            return kf.update(z)
        if arguments(kf.update)[1] < 3:  # A subclass that knows its own functions, as one in an IMMEstimator must.
            return kf.update(z)
        H = slope(self.sensor.H, self.sensor.jacobian, np.ravel(kf.x).astype(float), kf.P, context, self.angles)[seen]
        kf.update(z, lambda x: H, expected, residual=_on_part(self.loop.residual or np.subtract, seen, m, 2, self.form))
