"""Filters that are fed one observation at a time."""

import datetime
import math
import struct
from typing import Any

import numpy as np

from ..arrays import Array, floats, whole
from ..data.inputs import checked_model
from ..inference.passes import Moments
from ..inference.predictive import Readout
from ..inference.series import one_row
from ..kernels import stream
from ..kernels.stream import MOVE, OBSERVE, REFUSED, STEP
from ..model.gaussian import Gaussian
from ..model.model import Model, sensors_of
from ..results.quantities import Expected, Innovation, Quantity
from . import snapshot
from .live import NOTHING, Live
from .window import Window

_DOUBLE, _ARRAY, _NUMBERS, _UNKNOWN = np.dtype(float), np.ndarray, (float, int), object()
_CONNECTIONS = {"_advance", "_address", "_belief", "_mean", "_buffer", "_pack", "_observation"}
"""The attributes of a filter that point into its own engine, and that a copy makes afresh."""


def vector(value: Any, name: str) -> Array:
    """Return a number, a vector, a row or a column as a vector."""
    array = floats(value, name)
    if array.ndim > 2 or (array.ndim == 2 and 1 not in array.shape):
        raise ValueError(f"{name} must be a number or a vector, but has shape {array.shape}")
    return array.reshape(-1)


def step_length(dt: Any, timed: bool, model: Model, moves: Any) -> float:
    """Return a stream's dt in the model's unit. Where nothing moves it may be missing, as the first of `diff` is."""
    if not moves and (dt is None or dt != dt):
        return 1.0
    if dt is None and timed:
        raise ValueError("this filter has been given a dt before, so it needs one in every step")
    if isinstance(dt, datetime.timedelta | np.timedelta64):
        from ..data.timestamps import duration_in

        dt = duration_in(dt, model)
    length = 1.0 if dt is None else dt if isinstance(dt, float) else floats(dt, "dt")
    if not ((isinstance(length, float) or length.ndim == 0) and 0 <= length < math.inf):
        raise ValueError(f"dt must be a number that is finite and not negative, but is {dt}")
    return float(length)


class _LastUpdate:
    """A copy of one of a filter's signals, as a source of quantities."""

    def __init__(self, live: Live, what: int) -> None:
        if live.last is None:
            raise ValueError("the filter has had no update yet")
        (rig, rows), t = live.last, live.run.last_t
        self._mean, self._cov = live.describe(what)
        self.readout, self.y = Readout(rig.tables, rows, slice(t, t + 1)), rig.sensors.last_y[None].copy()

    def track(self, name: str, full: bool) -> Moments:
        return Moments(self._mean[None], (self._cov if full else np.diag(self._cov))[None])

    def shaped(self, columns: Array) -> Array:
        return columns[0]


class Filter:
    """A filter that is fed one observation at a time. A call that raises an error leaves it as it was.

    Args:
        model: A model with no unknown parameters.
        method: As for `kalman.filter`.
        gate: As for `kalman.filter`.
    """

    def __init__(self, model: Model, *, method: Any = None, gate: float | None = None) -> None:
        self.model, self.method, self.gate = checked_model(model, {}), method, gate
        self._timed = False
        self._connect()

    def _connect(self) -> None:
        self._live = live = self._start()
        self._advance, self._address = stream.advance.call, live.run.address
        self._belief, self._mean = live.run.belief, live.run.belief.mean[: live.engine.structure.n]
        self._buffer: Any = NOTHING
        self._pack, self._observation = struct.Struct("").pack_into, _UNKNOWN

    def _start(self) -> Live:
        return Live(self.model, self.method, self.gate)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _CONNECTIONS}
        return state | {"_live": snapshot.capture(self._live)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        self._connect()
        snapshot.restore(self._live, state["_live"])

    def step(self, z: Any, dt: Any = None, u: Any = None, **rows: Any) -> None:
        """Predict over dt, and update by z. On an untouched filter there is no prediction: the prior is for this row.

        NaN or None marks what is missing. The keywords are `kalman.filter`'s, with one row's values.
        """
        # A call like the last goes straight to the kernel, which checks the values. All else takes the long way.
        live = self._live
        if (
            live.direct
            and self._observation is None
            and not rows
            and (isinstance(dt, _NUMBERS) if self._timed else dt is None)
            and (live.control is None if u is None else self._put_control(u))
        ):
            row = z if type(z) is _ARRAY and z.dtype is _DOUBLE and z.ndim == 1 else self._packed(z)
            outcome = self._advance(self._address, row, 1.0 if dt is None else dt, STEP)
            if outcome != REFUSED:
                return live.settle(outcome, True, True) if outcome else None
        self._go(STEP, z, dt, u, None, rows)

    def _put_control(self, u: Any) -> bool:
        """Overwrite the last control, if there was one of the same size."""
        control, u = self._live.control, vector(u, "u")
        if control is None or control.shape != u.shape:
            return False
        control[:] = u
        return True

    def _packed(self, z: Any) -> Array:
        """Return plain numbers as an array, and anything else as an empty one."""
        try:
            if isinstance(z, float) or type(z) is int or type(z) is np.int64:
                self._pack(self._buffer, 0, z)
            elif type(z) is list or type(z) is tuple:
                self._pack(self._buffer, 0, *z)
            else:
                return NOTHING
        except struct.error:
            return NOTHING
        return self._buffer

    def predict(self, dt: Any = None, u: Any = None) -> None:
        """Carry the state forward by dt, which is 1 unless the filter has ever been given one."""
        live = self._live
        is_alike = isinstance(dt, _NUMBERS) if self._timed else dt is None
        if live.direct and is_alike and (live.control is None if u is None else self._put_control(u)):
            outcome = self._advance(self._address, NOTHING, 1.0 if dt is None else dt, MOVE)
            if outcome != REFUSED:
                return live.settle(outcome, True, False) if outcome else None
        self._go(MOVE, None, dt, u, None, {})

    def update(self, z: Any, observation: Any = None, **rows: Any) -> None:
        """Take in z, from the model's own sensors or from another `observation`."""
        if self._live.direct and observation is self._observation and not rows:
            row = z if type(z) is _ARRAY and z.dtype is _DOUBLE and z.ndim == 1 else self._packed(z)
            outcome = self._advance(self._address, row, 1.0, OBSERVE)
            if outcome != REFUSED:
                return self._live.settle(outcome, False, True) if outcome else None
        self._go(OBSERVE, z, None, None, tuple(observation) if isinstance(observation, list) else observation, rows)

    def _go(self, action: int, z: Any, dt: Any, u: Any, observation: Any, rows: dict[str, Any]) -> None:
        live, sensors = self._live, None if observation is None else sensors_of(observation)
        length = step_length(dt, self._timed, self.model, action == MOVE or (action == STEP and live.run.started))
        rows = one_row(rows) if rows else rows
        row = NOTHING if action == MOVE else live.absent(sensors, rows) if z is None else vector(z, "z")
        live.advance(action, row, length, None if u is None else vector(u, "u"), sensors, rows)
        self._timed = self._timed or dt is not None
        if action != MOVE:
            self._observation = observation
            if len(self._buffer) != len(row):
                self._buffer, self._pack = np.empty(len(row)), struct.Struct(f"{len(row)}d").pack_into

    @property
    def mean(self) -> Array:
        """The mean of the state, shape (n,)."""
        if self._belief.diffuse or self._belief.strained or self._live.engine.angles is not None:
            return self._live.describe(stream.STATE).mean
        return self._mean.copy()

    @property
    def cov(self) -> Array:
        """The covariance of the state, shape (n, n)."""
        return self._live.describe(stream.STATE).spread

    @property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return np.sqrt(np.diag(self.cov))

    @property
    def belief(self) -> Gaussian:
        """The state, as a `Gaussian`."""
        return Gaussian.from_root(self._belief.root())

    @property
    def loglik(self) -> float:
        """The log-likelihood of all that has been observed."""
        return self._belief.loglik

    @property
    def innovation(self) -> Innovation:
        """The last observation less its prediction, with `.mean`, `.std` and `.cov`."""
        return Innovation(_LastUpdate(self._live, stream.PREDICTED_SIGNAL), "signal")

    @property
    def signal(self) -> Quantity:
        """`H x + offset` for the sensors of the last update."""
        return Quantity(_LastUpdate(self._live, stream.SIGNAL), "signal")

    @property
    def expected(self) -> Expected:
        """The mean of y for the sensors of the last update."""
        return Expected(_LastUpdate(self._live, stream.SIGNAL), "signal")

    @property
    def rejected(self) -> bool:
        """Whether the gate left out any of the last observation."""
        last = self._live.last
        return self.gate is not None and last is not None and bool(last[0].hooks.gate.rejected.any())


class FixedLagSmoother(Filter):
    """A `Filter` that also revises the last `lag` steps in the light of all that has come since, in constant memory.

    `.mean` and `.cov` are for the present, as in any filter. `.smoothed` is for `lag` steps ago.
    """

    _live: Window

    def __init__(self, model: Model, lag: int, *, method: Any = None, gate: float | None = None) -> None:
        self.lag = whole(lag, "lag", 0, 10_000_000)
        super().__init__(model, method=method, gate=gate)

    def _start(self) -> Live:
        return Window(self.model, self.lag, self.method, self.gate)

    def window(self) -> tuple[Array, Array]:
        """Return the means and covariances of the last `lag` steps and the present one, oldest first."""
        return self._live.smooth()

    @property
    def smoothed(self) -> Gaussian:
        """The state `lag` steps ago, or at the first step if there have been fewer."""
        means, covs = self.window()
        return Gaussian(means[0], covs[0])
