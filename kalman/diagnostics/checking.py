"""Finding the faults in a model before it meets any data."""

import contextlib
import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array, finite, root
from ..hints import Observations, Values
from ..inference.measurement import Measurement, further_arguments, has_context, takes_context
from ..inference.series import row_value
from ..inference.system import needs_prior
from ..model.model import Model
from ..model.parameters import Wrapper, with_starts
from ..model.structure import arguments
from ..observe import Custom
from . import observability
from .derivatives import UserFunction, check_density

POINTS = 5
"""Functions are tried at the prior's mean, and at draws from the prior: a wrong derivative can be right at one."""
PATH_STEPS = 400
"""How far a nonlinear model is followed to learn what its sensors can see: long enough for a slow turn to show."""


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


def check(model: Model, *, dt: float = 1.0, u: Values | None = None, **rows: Any) -> Report:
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
        _Inspection(_started(model), float(dt), u, rows, problems).run()
    return Report(list(dict.fromkeys(problems)))


@contextlib.contextmanager
def _noting(problems: list[str], where: str = "") -> Iterator[None]:
    """Turn an exception, which may be any at all from the user's code, into a problem."""
    try:
        yield
    except Exception as error:
        problems.append(where + (str(error) if type(error) in (ValueError, TypeError) else repr(error)))


def _started(model: Model) -> Model:
    """Return a model with its unknowns at their starts. Loadings that were left out suit the rest of the model."""
    widths = [getattr(part, "columns", 0) for part in model.dynamics.parts if isinstance(part, Wrapper)]
    widths += [R.shape[-1] for s in model.sensors if isinstance(R := getattr(s, "R", 0), np.ndarray) and s.H is None]
    parts = [with_starts(part, max(widths, default=0)) for part in model.dynamics.parts]
    return Model(functools.reduce(operator.add, parts), [with_starts(sensor) for sensor in model.sensors], model.prior)


class _Inspection:
    """The checks of one complete model."""

    def __init__(
        self, model: Model, dt: float, u: Observations | None, rows: dict[str, Any], problems: list[str]
    ) -> None:
        self.model, self.dt, self.u, self.rows, self.problems = model, dt, u, rows, problems
        self.structure = model.structure()
        mean, prior_root, diffuse = self.structure.start(model.prior)
        self.is_nonlinear = bool(self.structure.nonlinear) or any(callable(s.H) for s in model.sensors)
        if self.is_nonlinear and diffuse.any():
            raise needs_prior("to be checked, a nonlinear model", "its functions are tried at states drawn from that")
        std = np.linalg.norm(prior_root, axis=0)
        self.scale = np.where(std > 0, std, np.where(mean != 0, np.abs(mean), 1))
        self.points = [
            mean,
            *(mean + np.random.default_rng(0).uniform(-1, 1, (POINTS - 1, len(prior_root))) @ prior_root),
        ]

    def run(self) -> None:
        # Two lengths of step, because a forgotten dt does not show in a step of 1.
        steps = (self.dt,) if self.structure.rows else (self.dt, 2 * self.dt)
        with _noting(self.problems):
            for dt in steps:
                self.structure.check(dt, row=1 if self.structure.rows else 0)
        angles = self.structure.angles
        self.transitions = [
            UserFunction(
                f"{p.name}'s f", p.dynamics.function, p.dynamics.jacobian, p.span, p.span, angles[p.span], angles
            )
            for p in self.structure.nonlinear
        ]
        for function in self.transitions:
            self._check_function(function, [self._transition_arguments(function, dt) for dt in steps])
        self._check_sensors()
        if not self.problems:
            self.problems += self._unobservable()

    def _transition_arguments(self, function: UserFunction, dt: float) -> tuple[Any, ...]:
        fewest, most = arguments(function.f)
        if self.u is None and fewest > 2:
            raise ValueError(f"{function.name} takes a control, so check needs a typical one: check(model, u=...)")
        return (dt,) if self.u is None or most < 3 else (dt, self.u)

    def _sensor_arguments(self, sensor: Any, t: int) -> tuple[Any, ...]:
        extras = further_arguments(sensor, self.structure, self.contexts if len(self.contexts) else None)
        return () if extras is None else (extras[t % len(extras)],)

    def _check_sensors(self) -> None:
        sensors, rows = self.model.sensors, self.rows
        contexts = np.atleast_1d(rows.get("context", np.nan))
        self.contexts = contexts[has_context(contexts)]
        for sensor in sensors:
            takes_context(sensor, len(self.contexts) > 0)
        measurement = Measurement(sensors, self.structure, self.points[0], rows, None)
        self.H, R = measurement.design(rows), measurement.noise(rows)
        lengths = {len(table) for table in (self.H, R, measurement.offset(rows), measurement.size(rows))}
        if len(lengths := (lengths | {self.structure.rows or 1}) - {1}) > 1:
            self.problems.append(f"what varies in time has different numbers of rows: {sorted(lengths)}")
        R = R if R.ndim == 3 else R[:, :, None] * np.eye(measurement.m)
        if not (absent := np.isnan(R).any(axis=(1, 2), keepdims=True)).all():
            with _noting(self.problems):
                root(np.where(absent, 0.0, R), "R")

        angles, self.measurements = measurement.angles(self.H), []
        for number, (sensor, span) in enumerate(zip(sensors, measurement.spans, strict=True), 1):
            name = f"sensor {number}'s" if len(sensors) > 1 else "the sensor's"
            if callable(sensor.H):
                function = UserFunction(
                    f"{name} H", sensor.H, sensor.jacobian, slice(None), span, angles[span], self.structure.angles
                )
                self._check_function(function, [self._sensor_arguments(sensor, t) for t in range(2)])
                self.measurements.append((function, sensor))
            if isinstance(sensor, Custom):
                for label, f, slope in (("grad", sensor.logpdf, sensor.grad), ("hess", sensor.grad, sensor.hess)):
                    with _noting(self.problems, f"{name} {label}: "):
                        check_density(f, slope)

    def _check_function(self, function: UserFunction, others: list[tuple[Any, ...]]) -> None:
        with _noting(self.problems, f"{function.name}: "):
            for point, rest in itertools.product(self.points, others):
                function.check(point, rest, self.scale)

    def _unobservable(self) -> list[str]:
        if self.is_nonlinear or len(self.H) > 1 or self.structure.rows:
            blocks = observability.time_varying(self._linearised())
        else:
            blocks = observability.time_invariant(self.structure.transition(self.dt)[0], self.H[0])
        return observability.problems(blocks, self.structure.names, self.is_nonlinear)

    def _linearised(self) -> Iterator[tuple[Array, Array]]:
        """Yield F into each row, and its H, along the path from a draw of the prior."""
        x, Fs = self.points[-1], self.structure.transition(self.dt)[0]
        rows = max(len(self.H), self.structure.rows or 1, len(self.contexts))
        for t in range(rows if rows > 1 else max(PATH_STEPS, 2 * len(x))):
            F = (Fs[t] if Fs.ndim == 3 else Fs).copy() if t else np.eye(len(x))
            x, before = F @ x, x
            for f in self.transitions if t else ():
                rest = self._transition_arguments(f, self.dt)
                x[f.gives], F[f.gives, f.reads] = f.value(before[f.reads], rest), f.slopes(before, rest, self.scale)
            H = np.nan_to_num(self.H[t % len(self.H)])
            for f, sensor in self.measurements:
                H[f.gives] = f.slopes(x, self._sensor_arguments(sensor, t), self.scale)
            yield F, H
