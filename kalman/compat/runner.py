"""One series' job, as a filterpy user would write it."""

import functools
from collections.abc import Callable
from typing import Any

import filterpy.kalman
import numpy as np

from ..angles import wrapped
from ..arrays import Array, at, floats, square
from ..differences import central
from ..inference.job import Job, Moments
from ..inference.measurement import further_arguments, noise_matrix
from ..inference.method import Unscented, choose
from ..inference.propagation import in_row
from ..model.structure import arguments
from .originals import EXTENDED, LINEAR, UNSCENTED, state_of

STEP_IN_STDS, LEAST_STEP = 1e-4, 1e-8
"""A difference's step is small beside a state's standard deviation, but at least this share of its value."""


def _value(function: Any, x: Array, extra: tuple[Any, ...]) -> Array:
    return floats(function(x.copy(), *extra), "the result of a function").ravel()


def slope(function: Any, jacobian: Any, x: Array, P: Array, extra: tuple[Any, ...], angles: Array) -> Array:
    """Return a Jacobian. filterpy needs one, so central differences stand in if the model has none."""
    if jacobian is not None:
        return _value(jacobian, x, extra).reshape(-1, len(x))
    steps = np.maximum(STEP_IN_STDS * np.sqrt(np.abs(np.diag(P))), LEAST_STEP * np.abs(x))
    changes = [central(lambda point: _value(function, point, extra), x, step, angles) for step in np.diag(steps)]
    return np.transpose(changes) / np.where(steps > 0, steps, 1.0)


def _difference(angles: Array) -> Callable[..., Any]:
    return (lambda a, b: wrapped(a - b, angles)) if angles.any() else np.subtract


def _average(angles: Array) -> Any:
    if not angles.any():
        return None
    return lambda points, weights: points[0] + weights @ wrapped(points - points[0], angles)


class Runner:
    """filterpy's loop over one series.

    Attributes:
        kind: The name of the filterpy class that does the job.
        first: The first row that filterpy can estimate.
        is_handed_over: Whether it starts from our estimate of that row.
        predicts_first: Whether a prediction leads into that row.
        seen: The elements that are present in each row, or None if there are none.
        obstacle: Why filterpy cannot smooth this series, if it cannot.
        notes: Where filterpy does something else than we do. A run may add to them.
    """

    kind: str
    seen: list[Any]
    state_angles: Array
    first, is_handed_over, predicts_first, obstacle = 0, False, False, ""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        """Add a note, unless it is there."""
        if text not in self.notes:
            self.notes.append(text)

    def _new_filter(self) -> Any:
        raise NotImplementedError

    def _predict(self, kf: Any, t: int) -> None:
        raise NotImplementedError

    def _update(self, kf: Any, t: int) -> None:
        raise NotImplementedError

    def _skip(self, kf: Any) -> None:
        """Do what a row with no measurement needs."""

    def filter(self) -> Moments:
        """Return filterpy's estimates, from row `first` on."""
        kf, n, rows = self._new_filter(), len(self.state_angles), range(self.first, len(self.seen))
        means, covariances = np.empty((len(rows), n)), np.empty((len(rows), n, n))
        for t in rows:
            try:
                if t > self.first or self.predicts_first:
                    self._predict(kf, t)
                if self.seen[t] is None:
                    self._skip(kf)
                elif t > self.first or not self.is_handed_over:
                    self._update(kf, t)
            except np.linalg.LinAlgError as error:
                raise type(error)(f"filterpy cannot do this job: in row {t} it failed with: {error}") from error
            means[t - self.first], covariances[t - self.first] = state_of(kf)
        return Moments(means, covariances)

    def smooth(self) -> Moments:
        """Return filterpy's smoothed estimates of the same rows, if there is no obstacle."""
        raise NotImplementedError


class FilterpyRunner(Runner):
    """A job, set up for filterpy. Its matrices are worked out beforehand, so that filterpy is not timed on them.

    `filtered` has our own estimates, which only a model with no prior needs.
    """

    def __init__(self, job: Job, filtered: Moments | None) -> None:
        super().__init__()
        series, self.measurement = job.series, job.measurement
        self.structure = structure = self.measurement.structure
        self.y, self.u, self.dt = series.y, series.u, np.broadcast_to(series.dt[:, 0], len(series)).tolist()
        self.H, self.offset = self.measurement.design(series.rows), self.measurement.offset(series.rows)
        self.R = self.measurement.noise(series.rows)
        self.angles, self.state_angles = self.measurement.angles(self.H), structure.angles
        self.contexts = np.atleast_1d(series.rows["context"]) if "context" in series.rows else None
        self._start(job, filtered)
        functions = [part.dynamics.function for part in structure.nonlinear]
        self._takes_u = [self.u is not None and arguments(function)[1] > 2 for function in functions]
        self._extras = [further_arguments(sensor, structure, self.contexts) for sensor in self.measurement.sensors]
        self.Q = job.engine().Q
        transition = functools.cache(structure.transition)
        self.transitions = {t: self._transition(t, transition(self.dt[t])) for t in range(self.first + 1, len(series))}
        self.seen = [slice(None) if row.all() else row if row.any() else None for row in ~np.isnan(self.y)]
        self.readings = {t: self._reading(t, seen) for t, seen in enumerate(self.seen) if seen is not None}
        self.kind = self._kind(job)
        self.obstacle, self._has_seen_points = self._obstacle(), False

    def _start(self, job: Job, filtered: Moments | None) -> None:
        prior = self.structure.start(job.model.prior)
        self.x, self.P = prior.mean, prior.factor.T @ prior.factor
        if filtered is not None and len(prior.diffuse):
            self.first, self.is_handed_over = int(np.isnan(filtered.mean).any(axis=1).sum()), True
            if self.first >= len(self.y) - 1:
                raise ValueError(
                    "filterpy cannot do this job: it has no diffuse start, and the data do not determine the state "
                    "before their last row. Give the model a prior"
                )
            self.x, self.P = filtered.mean[self.first], filtered.spread[self.first]
            self.note(f"filterpy has no diffuse start, so it was started from our estimate of row {self.first}.")

    def _transition(self, t: int, matrices: tuple[Any, ...]) -> tuple[Array, Array, Any]:
        F, Q, B = in_row(matrices, t)
        if self.dt[t] == 0:
            F, Q, B = np.eye(len(F)), np.zeros_like(F), None
        return F, Q if self.Q is None else at(self.Q, t), None if self.u is None else B

    def _reading(self, t: int, seen: Any) -> tuple[Array, Array, Array]:
        """Return z less its offset, R and H, for the elements that are present in row t."""
        return (self.y[t] - at(self.offset, t))[seen], noise_matrix(self.R, t)[seen][:, seen], at(self.H, t)[seen]

    def _kind(self, job: Job) -> str:
        method, structure = choose(job.method, True), self.structure
        if job.method in ("iterated", "laplace") or method.moments:
            raise ValueError(f"filterpy cannot do this job: it has no method like {job.method!r}")
        is_linear = not self.measurement.needs_linearising
        self.points: Unscented | None = None if is_linear and job.method is None else method.points
        is_plain = is_linear and job.method is None and not (self.angles.any() or structure.angles.any())
        return LINEAR if is_plain else UNSCENTED if self.points else EXTENDED

    def _obstacle(self) -> str:
        steps = set(self.dt[self.first + 1 :])
        if self.kind == EXTENDED:
            return "filterpy has no extended smoother"
        if self.u is not None:
            return "filterpy's smoothers take no control"
        if self.kind == UNSCENTED and (self.structure.rows or self.Q is not None or len(steps) > 1 or 0 in steps):
            return "filterpy's unscented smoother needs every step to be alike"
        return ""

    def _parts(self, t: int) -> list[tuple[Any, slice, tuple[Any, ...]]]:
        """Return each nonlinear part of the dynamics, with its place and its further arguments in row t."""
        return [
            (part, span, (self.dt[t], self.u[t]) if takes_u else (self.dt[t],))  # type: ignore[index]
            for (part, span), takes_u in zip(self.structure.nonlinear, self._takes_u, strict=True)
            if self.dt[t]
        ]

    def _sensors(self, t: int) -> list[tuple[Any, slice, tuple[Any, ...]]]:
        """Do the same for each nonlinear sensor that has something to say in row t."""
        sensors, spans = self.measurement.sensors, self.measurement.spans
        return [
            (sensor, span, () if extras is None else (at(extras, t),))
            for sensor, span, extras in zip(sensors, spans, self._extras, strict=True)
            if callable(sensor.H) and not np.isnan(self.y[t, span]).all()
        ]

    def _f(self, x: Array, dt: float, t: int, parts: list[Any]) -> Array:
        F, _, B = self.transitions[t]
        moved = F @ x if B is None else F @ x + B @ self.u[t]  # type: ignore[index]
        for part, span, extra in parts:
            moved[span] = _value(part.function, x[span], extra)
        return moved

    def _noise(self, x: Array, t: int) -> Array:
        """Return the Q of the step from the mean x into row t."""
        Q = self.transitions[t][1]
        for part, span in self.structure.nonlinear:
            if part.noise_function and self.Q is None and self.dt[t]:
                extra = [] if part.noise_parameters is None else [np.array(part.noise_parameters, float)]
                if not extra and self.u is not None and arguments(part.noise_function)[1] > 2:
                    extra = [self.u[t]]
                own, Q = part.noise_function(x[span].copy(), self.dt[t], *extra), Q.copy()
                Q[span, span] = square(floats(own, "Q"), span.stop - span.start, "Q")
        return Q

    def _h(self, x: Array, t: int, sensors: list[Any]) -> Array:
        signal = at(self.H, t) @ x
        for sensor, span, extra in sensors:
            signal[span] += _value(sensor.H, x, extra)
        return signal[self.seen[t]]

    def _new_filter(self) -> Any:
        n, m, angles = self.structure.n, self.measurement.m, self.structure.angles
        if self.points:
            points = filterpy.kalman.MerweScaledSigmaPoints(n, self.points.alpha, self.points.beta, self.points.kappa)
            kf = filterpy.kalman.UnscentedKalmanFilter(
                n, m, 1.0, self._h, self._f, points, x_mean_fn=_average(angles), residual_x=_difference(angles)
            )
        else:
            kf = getattr(filterpy.kalman, self.kind)(n, m)
        kf.x, kf.P = self.x.copy(), self.P.copy()
        return kf

    def _predict(self, kf: Any, t: int) -> None:
        F, kf.Q, B = self.transitions[t]
        if self.kind == LINEAR:
            return kf.predict(u=None if B is None else self.u[t], B=B, F=F)  # type: ignore[index]
        parts, kf.Q = self._parts(t), self._noise(kf.x, t)
        if self.points:
            return self._predict_by_points(kf, t, t=t, parts=parts)
        kf.F, moved = F.copy(), self._f(kf.x, self.dt[t], t, parts)
        for part, span, extra in parts:
            state = kf.x[span], kf.P[span, span]
            kf.F[span, span] = slope(part.function, part.jacobian, *state, extra, self.structure.angles[span])
        kf.predict()
        kf.x = moved

    def _predict_by_points(self, kf: Any, row: int, **keywords: Any) -> None:
        """Predict in an unscented filter, and the first time, see which points it leaves for the update."""
        kf.predict(**keywords)
        if self._has_seen_points or (row and not self.dt[row]):
            return
        self._has_seen_points = True
        if not np.array_equal(kf.sigmas_f, kf.points_fn.sigma_points(kf.x, kf.P)):
            self.note(
                f"filterpy {filterpy.__version__} updates with the sigma points that it predicted with, which leave "
                "out Q, so it is not exact even on a linear model. We draw them afresh, as filterpy 2.0 does."
            )

    def _draw_points(self, kf: Any) -> None:
        """Give an unscented filter the points for an update that no prediction has led to."""
        if self.kind == UNSCENTED:
            kf.sigmas_f = kf.points_fn.sigma_points(kf.x, kf.P)

    def _update(self, kf: Any, t: int) -> None:
        (z, R, H), seen = self.readings[t], self.seen[t]
        kf.dim_z = len(z)
        if self.kind == LINEAR:
            return kf.update(z, R, H)
        sensors, residual = self._sensors(t), _difference(self.angles[seen])
        if self.points:
            if t == self.first:
                self._draw_points(kf)
            kf.residual_z, kf.z_mean = residual, _average(self.angles[seen])
            return kf.update(z, R, t=t, sensors=sensors)
        H = at(self.H, t).copy()
        for sensor, span, extra in sensors:
            H[span] = slope(sensor.H, sensor.jacobian, kf.x, kf.P, extra, self.angles[span])
        kf.update(z, lambda x: H[seen], self._h, R, hx_args=(t, sensors), residual=residual)

    def smooth(self) -> Moments:
        kf, filtered, t = self._new_filter(), self.filter(), self.first + 1
        if not self.transitions:
            return filtered
        if self.kind == UNSCENTED:
            kf.fx, kf.Q = functools.partial(self._f, t=t, parts=self._parts(t)), self.transitions[t][1]
            if any(part.noise_function for part, _ in self.structure.nonlinear):
                return self._smooth_in_pairs(kf, *filtered)
            return Moments(*kf.rts_smoother(*filtered)[:2])
        Fs, Qs, _ = zip(self.transitions[t], *self.transitions.values(), strict=True)
        return Moments(*kf.rts_smoother(*filtered, Fs, Qs)[:2])

    def _smooth_in_pairs(self, kf: Any, means: Array, covariances: Array) -> Moments:
        """Run the unscented smoother back one step at a time, so that each has the Q of its own state."""
        for k in reversed(range(len(means) - 1)):
            kf.Q, pair = self._noise(means[k], self.first + k + 1), slice(k, k + 2)
            means[pair], covariances[pair] = kf.rts_smoother(means[pair], covariances[pair])[:2]
        return Moments(means, covariances)
