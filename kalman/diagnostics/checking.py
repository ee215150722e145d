"""Finding the faults in a model before it meets any data."""

import contextlib
import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, finite, root
from ..inference.callbacks import shaped_result
from ..inference.series import row_value
from ..inference.tables import Tables, has_context, takes_context
from ..model.model import Model
from ..model.parameters import Unknown, holds_unknown, unknown_fields
from ..model.structure import arguments
from ..observe import Custom

_POINTS = 5  # Functions are tried at the prior's mean, and at draws from the prior to make up this many points.
_STEPS = 400  # How far a nonlinear model is followed to learn what its sensors can see.


@dataclasses.dataclass(frozen=True)
class Report:
    """What `check` found. It is true if there are no `problems`, and prints as a list of them."""

    problems: list[str]

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        heading = f"{len(self.problems) or 'No'} problem{'' if len(self.problems) == 1 else 's'} found"
        return "\n- ".join([heading + ("." if self.ok else ":"), *self.problems])


def check(model: Model, *, dt: float = 1.0, u: Any = None, **rows: Any) -> Report:
    """Look for wrong shapes, wrong derivatives, noise that is not a covariance, and states that no sensor can see.

    Args:
        model: Unknown parameters are tried at their starts, or at 1.
        dt: A typical step.
        u: A typical control, if the dynamics are a function that needs one.
        **rows: As for `kalman.filter`, if the model needs them: `X` or `context`, say, for a typical run of rows.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a kalman.Model, not {type(model).__name__}")
    if finite(dt, "dt").ndim or dt <= 0:
        raise ValueError(f"dt must be a positive number, but is {dt}")
    rows = {name: row_value(name, value) for name, value in rows.items()}
    u = None if u is None else finite(u, "u")
    problems: list[str] = []
    with np.errstate(all="ignore"), _noting(problems):
        dynamics = functools.reduce(operator.add, map(_with_starts, model.dynamics.parts))
        complete = Model(dynamics, [_with_starts(sensor) for sensor in model.sensors], model.prior)
        _Inspection(complete, float(dt), u, rows, problems).run()
    return Report(list(dict.fromkeys(problems)))


@contextlib.contextmanager
def _noting(problems: list[str], where: str = "") -> Iterator[None]:
    """Turn an exception, which may be any at all from the user's code, into a problem."""
    try:
        yield
    except Exception as error:
        problems.append(where + (str(error) if type(error) in (ValueError, TypeError) else repr(error)))


def _with_starts(part: Any) -> Any:
    def start(value: Any) -> Any:
        if isinstance(value, Unknown):
            return value.start
        return [start(item) for item in value] if holds_unknown(value) else 1.0 if value is None else value

    values = {name: start(getattr(part, name)) for name in unknown_fields(part)}
    if values and dataclasses.is_dataclass(type(part)):
        return dataclasses.replace(part, **values)
    part = copy.copy(part)
    vars(part).update(values)
    return part


class _Function(NamedTuple):
    """A user's function, which reads some of the state. Compiled ones are run as Python, to check their indices."""

    name: str
    f: Any
    jacobian: Any
    reads: slice
    gives: slice
    angles: Any

    def value(self, x: Array, rest: tuple[Any, ...]) -> Array:
        return shaped_result(getattr(self.f, "py_func", self.f)(x.copy(), *rest), self.angles.shape, "it")

    def slopes(self, x: Array, rest: tuple[Any, ...], scale: Array) -> tuple[Array, Array]:
        finite(self.value(x, rest), f"its result at the state {x}")
        return _differentiate(lambda point: self.value(point, rest), x, scale[self.reads], self.angles)

    def stated_slopes(self, x: Array, rest: tuple[Any, ...]) -> Array:
        result = getattr(self.jacobian, "py_func", self.jacobian)(x.copy(), *rest)
        return shaped_result(result, (len(self.angles), len(x)), "its jacobian")


def _differentiate(f: Callable[[Array], Array], x: Array, scale: Array, angles: Array) -> tuple[Array, Array]:
    """Return a Jacobian and the error of each entry. The steps shrink until the entries settle."""

    def central(step: Array) -> tuple[Array, Array]:
        try:
            ahead, behind = f(x + step), f(x - step)
        except (ValueError, ArithmeticError):  # Outside the domain, so a shorter step is needed.
            ahead = behind = angles * np.nan
        change, width = ahead - behind, ((x + step) - (x - step)).sum()
        change -= angles * 2 * np.pi * np.round(change / (2 * np.pi))
        return change / width, 1e-15 * np.abs(ahead) / width

    slopes, errors = np.zeros((len(angles), len(x))), np.full((len(angles), len(x)), np.inf)
    for j, axis in enumerate(np.diag(scale)):
        unsettled = np.ones(len(angles), bool)
        for share in 10.0 ** -np.arange(2, 14):
            (coarse, _), (fine, rounding) = central(share * axis), central(share * axis / 2)
            error = np.abs(fine - coarse) + rounding
            better = unsettled & (error < errors[:, j])
            slopes[better, j], errors[better, j] = (fine + (fine - coarse) / 3)[better], error[better]
            unsettled &= ~(np.abs(fine - coarse) <= 1e-6 * np.abs(fine))
            if not unsettled.any():
                break
    return slopes, errors


def _disagree(stated: Array, slopes: Array, errors: Array) -> Any:
    return ~(np.abs(stated - slopes) <= 10 * errors + 1e-5 * np.abs(slopes))


def _blind_directions(views: Array, tolerance: float) -> Array:
    """Return the null space of an observability matrix, after scaling it so that no unit matters."""
    for axis in (0, 1) * 4:
        size = np.abs(views).max(axis=axis, keepdims=True)
        views = views / np.where(size > 0, size, 1)
    _, values, directions = np.linalg.svd(np.linalg.qr(views, mode="r"))
    return directions[np.count_nonzero(values > tolerance * values[0]) :]


class _Inspection:
    """The checks of one complete model."""

    def __init__(self, model: Model, dt: float, u: Any, rows: dict[str, Any], problems: list[str]) -> None:
        self.model, self.dt, self.u, self.rows, self.problems = model, dt, u, rows, problems
        self.structure = model.structure()
        self.names = self.structure.names
        mean, spread, flat = self.structure.start(model.prior)
        self.is_nonlinear = bool(self.structure.nonlinear) or any(callable(s.H) for s in model.sensors)
        if self.is_nonlinear and flat.any():
            raise ValueError("a nonlinear model needs a prior with finite variances: Model(..., Gaussian(mean, cov))")
        std = np.linalg.norm(spread, axis=0)
        self.scale = np.where(std > 0, std, np.where(mean != 0, np.abs(mean), 1))
        self.points = [mean, *(mean + np.random.default_rng(0).uniform(-1, 1, (_POINTS - 1, len(spread))) @ spread)]

    def run(self) -> None:
        # Two lengths of step, because a forgotten dt does not show in a step of 1.
        steps = (self.dt,) if self.structure.rows else (self.dt, 2 * self.dt)
        with _noting(self.problems):
            for dt in steps:
                self.structure.check(dt, row=1 if self.structure.rows else 0)
        self.motions = [
            _Function(f"{p.name}'s f", p.dynamics.function, p.dynamics.jacobian, p.span, p.span, angles)
            for p in self.structure.nonlinear
            for angles in [self.structure.angles[p.span]]
        ]
        for function in self.motions:
            self._check_function(function, [self._motion_arguments(function, dt) for dt in steps])
        self._check_sensors()
        if not self.problems:
            self._check_sight()

    def _motion_arguments(self, function: _Function, dt: float) -> tuple[Any, ...]:
        fewest, most = arguments(function.f)
        if self.u is None and fewest > 2:
            raise ValueError(f"{function.name} takes a control, so check needs a typical one: check(model, u=...)")
        return (dt,) if self.u is None or most < 3 else (dt, self.u)

    def _sensor_arguments(self, function: _Function, t: int) -> tuple[Any, ...]:
        return (self.contexts[t % len(self.contexts)],) if len(self.contexts) and arguments(function.f)[1] > 1 else ()

    def _check_sensors(self) -> None:
        sensors, rows = self.model.sensors, self.rows
        contexts = np.atleast_1d(rows.get("context", np.nan))
        self.contexts = contexts[has_context(contexts)]
        for sensor in sensors:
            takes_context(sensor, len(self.contexts) > 0)
        tables = Tables(sensors, self.structure, self.points[0], rows, None)
        self.H, R = tables.design(rows), tables.noise(rows)
        lengths = {len(table) for table in (self.H, R, tables.offset(rows), tables.size(rows))}
        if len(lengths := (lengths | {self.structure.rows or 1}) - {1}) > 1:
            self.problems.append(f"what varies in time has different numbers of rows: {sorted(lengths)}")
        R = R if R.ndim == 3 else R[:, :, None] * np.eye(tables.m)
        if not (absent := np.isnan(R).any(axis=(1, 2), keepdims=True)).all():
            with _noting(self.problems):
                root(np.where(absent, 0.0, R), "R")

        angles, self.views = tables.angles(self.H), []
        for number, (sensor, span) in enumerate(zip(sensors, tables.spans, strict=True), 1):
            name = f"sensor {number}'s" if len(sensors) > 1 else "the sensor's"
            if callable(sensor.H):
                function = _Function(f"{name} H", sensor.H, sensor.jacobian, slice(None), span, angles[span])
                self._check_function(function, [self._sensor_arguments(function, t) for t in range(2)])
                self.views.append(function)
            if isinstance(sensor, Custom):
                self._check_density(sensor, name)

    def _check_function(self, function: _Function, others: list[tuple[Any, ...]]) -> None:
        with _noting(self.problems, f"{function.name}: "):
            for x, rest in ((point[function.reads], rest) for point in self.points for rest in others):
                slopes, errors = function.slopes(x, rest, self.scale)
                stated = slopes if function.jacobian is None else function.stated_slopes(x, rest)
                if wrong := np.argwhere(_disagree(stated, slopes, errors)).tolist():
                    entries = [f"[{i}, {j}] is {stated[i, j]:.6g} but should be {slopes[i, j]:.6g}" for i, j in wrong]
                    listed = "; ".join(entries[:5]) + (f"; and {len(wrong) - 5} more" if len(wrong) > 5 else "")
                    at = ", ".join(map(str, (x, *rest)))
                    raise ValueError(f"its jacobian disagrees with it at ({at}): entry {listed}")

    def _check_density(self, sensor: Custom, name: str) -> None:
        """Try the derivatives on an observation of 1, which nearly every distribution allows."""
        for label, f, derivative in (("grad", sensor.logpdf, sensor.grad), ("hess", sensor.grad, sensor.hess)):
            if f is not None and derivative is not None:
                with _noting(self.problems, f"{name} {label}: "):
                    function = _Function(name, lambda s, f=f: f(1.0, s[0]), None, slice(1), slice(1), np.zeros(1))
                    signal, stated = np.array([0.37]), np.array(derivative(1.0, 0.37))
                    if np.isfinite(function.value(signal, ())).all():
                        slope, error = function.slopes(signal, (), np.ones(1))
                        if _disagree(stated, slope, error):
                            raise ValueError(
                                f"at y=1 and signal=0.37 it is {stated:.6g} but should be {slope.item():.6g}"
                            )

    def _check_sight(self) -> None:
        """Report the directions of the first state that change no reading, however long the sensors watch."""
        varies = self.is_nonlinear or len(self.H) > 1 or self.structure.rows
        views, blind = np.zeros((1, self.structure.n)), np.eye(self.structure.n)
        for more in self._follow() if varies else self._stride():
            if not np.isfinite(more).all():
                break
            views = np.vstack([views, more])
            blind = min(blind, _blind_directions(views, 1e-6 if self.is_nonlinear else 1e-9), key=len)
            if not len(blind):
                return
        share = (blind**2).sum(axis=0)
        if hidden := [name for name, s in zip(self.names, share, strict=True) if s > 1 - 1e-6]:
            self.problems.append(f"the sensors cannot see {', '.join(hidden)} (unobservable)")
        if mixed := [name for name, s in zip(self.names, share, strict=True) if 1e-6 < s <= 1 - 1e-6]:
            self.problems.append(
                f"the sensors see {', '.join(mixed)} only in combination, not each alone (unobservable)"
            )

    def _stride(self) -> Iterator[Array]:
        """Yield H, H F, H F², ... with ever longer strides, since a slow cycle looks like a level at first."""
        F = self.structure.transition(self.dt)[0]
        for _ in range(10):
            views = [self.H[0]]
            for _ in range(len(F)):
                views.append(views[-1] @ F)
            yield np.vstack(views)
            F = np.linalg.matrix_power(F, 3)

    def _follow(self) -> Iterator[Array]:
        """Yield the derivative of each row's signal by the first state, along the path from a draw of the prior."""
        n, Fs = self.structure.n, self.structure.transition(self.dt)[0]
        rows = max(len(self.H), self.structure.rows or 1, len(self.contexts))
        steps = rows if rows > 1 else max(_STEPS, 2 * n)
        x, carry, views = self.points[-1], np.eye(n), []
        for t in range(steps):
            if t:
                F = (Fs[t] if Fs.ndim == 3 else Fs).copy()
                x, before = F @ x, x
                for f in self.motions:
                    rest = self._motion_arguments(f, self.dt)
                    x[f.gives], F[f.gives, f.reads] = f.value(before[f.reads], rest), self._slope(f, before, rest)
                carry = F @ carry
            H = np.nan_to_num(self.H[t % len(self.H)])
            for f in self.views:
                H[f.gives] = self._slope(f, x, self._sensor_arguments(f, t))
            views.append(H @ carry)
            if t & (t + 1) == 0 or t == steps - 1:  # Each time that the path has doubled.
                yield np.vstack(views)
                views = []

    def _slope(self, function: _Function, state: Array, rest: tuple[Any, ...]) -> Array:
        x = state[function.reads]
        slopes, errors = _differentiate(
            lambda p: function.value(p, rest), x, self.scale[function.reads], function.angles
        )
        return np.where(np.abs(slopes) > errors, slopes, 0.0)
