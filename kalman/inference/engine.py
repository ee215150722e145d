"""A model's values, joined to new scratch. An engine serves one call or one stream, in one thread."""

import functools
import warnings
from typing import Any

import numpy as np

from ..arrays import Array, at
from ..kernels import status
from ..kernels.filter import attach, conclude, filter_rows, restart
from ..kernels.packing import DIFFUSE, packed_size
from ..kernels.stream import NEVER
from ..kernels.transition import receive
from ..model.dynamics import checked_transition
from .callbacks import Callback, NoiseFunction, UserFunction
from .channel import Channel, chained, linearisation
from .errors import Failure
from .gates import checked_gate, gates_of
from .layout import scratch_blueprint
from .measurement import Measurement
from .method import choose
from .series import UNIT_STEP, Series
from .system import System, needs_prior

PAUSE = 100_000_000
"""Rough operations between pauses, in which Python notices Ctrl-C."""
SEEN = 1e-3
"""A state has shown its size once its column of H has reached this share of its largest."""


def _supply(system: System, transition: Any) -> None:
    """Work out the step that the kernel asks for."""
    structure, dt, n = system.structure, transition.asked, system.n
    for part in structure.parts:
        pair, first = part.dynamics.transition(dt), part.span.start
        if (
            type(pair) is not tuple
            or len(pair) != 2
            or not receive.call(transition.address, first, part.span.stop - first, *pair)
        ):
            F, Q = checked_transition(part.dynamics, dt, pair)
            if F.shape != (part.n, part.n) or Q.shape != F.shape:
                raise ValueError(f"transition gave {part.n} states for dt=1, but {F.shape[-1]} for dt={dt:g}")
            receive.call(transition.address, first, part.n, F, Q)
    if structure.controls:
        transition.matrices[2 * n :, : structure.controls] = structure.control(dt)


def _noise_table(Q: Array, n: int) -> Array:
    """Shape the keyword Q as (rows, n, n)."""
    if Q.ndim == 3 and Q.shape[1:] == (n, n):
        return Q
    if Q.ndim > 2 or (Q.ndim == 2 and Q.shape[1] != n):
        raise ValueError(
            f"Q must be a number, {n} variances or a {n} x {n} matrix in each row, but has shape {Q.shape[1:]}"
        )
    variances, table = Q.reshape(-1, 1) if Q.ndim < 2 else Q, np.zeros((len(np.atleast_1d(Q)), n, n))
    table[:, range(n), range(n)] = variances
    return table


def first_alike_rows(y: Array, H: Array, bounds: Any) -> Any:
    """Return for each series between the bounds the row by which every state has been seen at about its full size."""
    sizes = np.where(np.isnan(y)[:, :, None], 0.0, np.abs(np.nan_to_num(H))).max(axis=1, initial=0.0)
    is_seen = sizes >= SEEN * np.maximum.reduceat(sizes, bounds[:-1]).repeat(np.diff(bounds), axis=0)
    return np.minimum.reduceat(np.where(is_seen, np.arange(len(y))[:, None], NEVER), bounds[:-1]).max(axis=1)


class Engine:
    """The kernels, set up for some dynamics and, if it is given, a measurement model.

    Attributes:
        channel: The sensors that the scratch was built with.
        functions, noises: The dynamics' functions f and Q.
        callbacks: All that may fail in the dynamics' code.
    """

    functions: list[UserFunction] = []
    noises: list[NoiseFunction] = []
    callbacks: list[Any] = []
    dt: Array = UNIT_STEP
    u: Any = None
    F: Any = None
    Q: Any = None

    def __init__(
        self,
        system: System,
        measurement: Measurement | None,
        rows: dict[str, Any],
        method: Any = None,
        gate: Any = None,
        *,
        start: Array | None = None,
        smooths: bool = False,
        streams: bool = False,
    ) -> None:
        """`rows` are the keywords of the call, and `start` a packed belief to use in place of the model's."""
        self.system, self.method, self.start = system, method, system.start if start is None else start
        self.gate = gate if gate is None else checked_gate(gate, len(system.sensors))
        self.layout = system.layout(system.is_diffuse if start is None else bool(start[DIFFUSE]), smooths, streams)
        self.channel: Any
        self.channel = self.new_channel(measurement, rows) if measurement else None
        self.scratch = scratch_blueprint(self.layout, self.channel and self.channel.shape).build()
        if system.calls_python:
            self._add_users_code()
        if self.channel and measurement and (measurement.is_nonlinear or measurement.own):
            self.channel.add_users_code(self.scratch.sensors, rows)

    def new_channel(self, measurement: Measurement, rows: dict[str, Any]) -> Channel:
        """Return some sensors' values and shape, for calls that bring such rows."""
        method = choose(self.method, measurement.is_gaussian, measurement.sees_only_directions)
        values = measurement.values(rows)
        gates = () if self.gate is None else gates_of(self.gate, measurement.sensors, self.system.sensors)
        shape = measurement.layout(values, method.points is not None, method.moments, gates, self.layout.streams)
        return Channel(measurement, values, shape, method)

    def _add_users_code(self) -> None:
        system, scratch = self.system, self.scratch
        supply = Callback("the transition", functools.partial(_supply, system, scratch.transition))
        scratch.transition.supply, parts = supply.hook, system.structure.nonlinear
        if parts:
            if system.rotations:
                if self.layout.diffuse:
                    raise needs_prior("a model with a rotation")
                scratch.rotations, scratch.anchor = system.angles, np.zeros(system.n)
            self.functions = [
                UserFunction("the dynamics' function f", d.function, d.jacobian, True, span, span, system.n)
                for d, span in parts
            ]
            self.noises = [
                NoiseFunction(d.noise_function, d.noise_parameters, span) for d, span in parts if d.noise_function
            ]
            method = choose(self.method, system.is_gaussian, all(part.dynamics.nearly_linear for part in parts))
            n, angles = system.n, system.angles
            scratch.dynamics = linearisation(self.functions, n, angles, n, angles, method)
            scratch.noises = chained(self.noises)
        self.callbacks = [supply, *self.functions, *self.noises]

    def set_control(self, u: Array | None) -> None:
        """Check the control of each row, shape (T, k), and pass it on to the functions that take one."""
        structure, functions = self.system.structure, self.functions + self.noises
        if u is None and structure.needs_control:
            raise ValueError("these dynamics have a control, so the call needs u=")
        if u is not None and not (structure.controls or any(function.most_arguments > 2 for function in functions)):
            raise ValueError("u= was given, but these dynamics have no control")
        if u is not None and structure.controls not in (0, u.shape[1]):
            raise ValueError(f"u must have {structure.controls} elements in each row, but has {u.shape[1]}")
        for function in functions:
            function.bind(u if function.most_arguments > 2 else None)
        self.u = u

    def overrides(self, t: int) -> tuple[Any, Any]:
        """Return the F and the Q that row t has in place of the model's, or None for each."""
        return None if self.F is None else at(self.F, t), None if self.Q is None else at(self.Q, t)

    def _check_fits(self, series: Series, future: bool) -> None:
        structure, channel, (T, m) = self.system.structure, self.channel, series.y.shape
        if m != channel.m:
            hint = " Rows are times, so it may need transposing." if channel.m == T else ""
            raise ValueError(
                f"y must have {channel.m} column(s), one for each element of the signal, but has shape {(T, m)}.{hint} "
                "To observe something else of the state, give the observation an H"
            )
        if future and structure.rows:
            raise ValueError("the dynamics' matrices vary in time, so to forecast, extend them and y with rows of NaN")
        if future and (stale := channel.measurement.varying(series.rows)):
            raise ValueError(
                f"the model has {stale} only for its own rows. Pass what varies for the new rows by keyword"
            )
        if (rows := channel.values.rows) != T and channel.values.what_varies:
            raise ValueError(
                f"{channel.values.what_varies} has {rows} rows, but {T} are needed. Pass it for these rows by keyword"
            )
        if structure.rows not in (None, T):
            raise ValueError(f"the dynamics' matrices vary in time and have {structure.rows} rows, but y has {T}")

    def load(self, series: Series, future: bool = False) -> None:
        """Check that a series fits the model, and point the kernels at it. The model has no tables for the future."""
        self._check_fits(series, future)
        system, scratch, channel = self.system, self.scratch, self.channel
        self.rows, self.dt, channel.y, channel.original = len(series.y), series.dt, series.y, series.original
        if series.y.strides[1] != 8 and channel.m > 1:
            channel.y = np.ascontiguousarray(series.y)
        attach.call(scratch.address, system.transition.address, channel.values.address, channel.y, series.dt)
        if series.u is not None or self.functions or system.structure.needs_control:
            self.set_control(series.u)
            scratch.transition.u = series.u
        if "Q" in series.rows:
            self.Q = scratch.transition.Q = _noise_table(series.rows["Q"], system.n)
            scratch.transition.overridden = True
        if series.jumps is not None:
            scratch.jumps = series.jumps
        is_varying = system.is_varying or self.Q is not None
        scratch.may_be_steady = channel.shape.is_plain and not (
            is_varying or channel.values.varying or series.jumps is not None
        )
        if self.layout.diffuse:
            scratch.alike_from = NEVER if is_varying or len(series.dt) > 1 else 0
            if not scratch.alike_from and len(channel.values.H) > 1:
                scratch.alike_from = first_alike_rows(series.y, channel.values.H, [0, self.rows])[0]

    def restart(self, started: bool = False, t: int = 0) -> None:
        """Go back to the start. It describes row t, or if `started` the time before that."""
        restart.call(self.scratch.address, self.start, t, started)

    def forward(self, stop: int) -> int:
        """Filter towards row `stop`, pausing often enough to notice Ctrl-C. Return any status that is no failure."""
        outcome = filter_rows.call(self.scratch.address, min(stop, self.scratch.t + self.rows_in_a_pause))
        return outcome and self.check(outcome)

    @property
    def rows_in_a_pause(self) -> int:
        """How many rows are filtered between one pause and the next."""
        n, m = self.system.n, self.channel.m
        return 1 + PAUSE // (n**3 + m * (n * n + m + 100) + 100)

    def filter_until(self, stop: int) -> None:
        """Filter the rows before that one, with no attention to single rows."""
        while self.scratch.t < stop:
            self.forward(stop)

    def run(self) -> float:
        """Filter the rest of the series, and return the log-likelihood."""
        self.filter_until(self.rows)
        return conclude.call(self.scratch.address, None)

    def conclude(self) -> tuple[float, Array]:
        """Return the log-likelihood so far, and the belief, packed."""
        n = self.system.n
        packed = np.zeros(packed_size(n, n, n * self.layout.diffuse))
        return conclude.call(self.scratch.address, packed), packed

    def check(self, outcome: int) -> int:
        """Raise the error that a status stands for, if it is a failure."""
        if outcome != status.FULL and not status.is_done(outcome):
            raise Failure(self, self.scratch.t).error(outcome)
        return outcome

    def warn_of_stalls(self) -> None:
        """Tell the user of updates that did not converge."""
        if self.scratch.stalls:
            stalls, self.scratch.stalls = self.scratch.stalls, 0
            warnings.warn(f"the iterated update did not converge at {stalls} row(s)", RuntimeWarning, stacklevel=4)
