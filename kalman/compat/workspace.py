"""The memory that a `KalmanFilter` shares with the kernels."""

from typing import Any

import numpy as np

from .._compiled.structs import Struct
from ..arrays import Array
from .kernels import steps
from .shapes import elements, height, matrix

_ARRAY, _NUMBERS = np.ndarray, (float, int)
_NOTHING: Any = object()


class Slot:
    """One of a step's matrices.

    A new value is copied into a buffer. An array of doubles that comes twice running is then read where it lies,
    which costs nothing and follows every edit.

    Attributes:
        current: The object that needs no loading, because the kernel reads its memory or because it cannot change.
    """

    __slots__ = ("_buffer", "_last", "_name", "_step", "current")

    def __init__(self, step: Struct, name: str) -> None:
        self._step, self._name, self._buffer = step, name, getattr(step, name)
        self.current = self._last = _NOTHING

    def load(self, value: Any) -> None:
        """Have the kernel use a value."""
        buffer: Any = self._buffer
        if not (type(value) is _ARRAY and value.shape == buffer.shape and value.dtype.kind in "fi"):
            buffer[...] = matrix(value, buffer.shape, self._name)
        elif value is self._last and value.dtype == buffer.dtype and value.flags.carray:
            setattr(self._step, self._name, value)
            self.current = value
            return
        else:
            buffer[...] = value
        if type(self.current) is _ARRAY:
            setattr(self._step, self._name, buffer)
        self.current, self._last = value if isinstance(value, _NUMBERS) else _NOTHING, value


class Sensor:
    """Room for updates by m elements."""

    def __init__(self, owner: steps.Propagation, m: int) -> None:
        self.step = step = steps.Correction(owner, m)
        self.m, self.shape, self.address, self.z = m, (m, owner.n), step.address, step.z
        self.H, self.R = Slot(step, "H"), Slot(step, "R")
        self.z_shapes = {(m,): step.z, (m, 1): step.z[:, None]}

    def load_z(self, z: Any) -> None:
        """Copy in a measurement."""
        if type(z) is _ARRAY and z.dtype.kind in "fi" and (buffer := self.z_shapes.get(z.shape)) is not None:
            buffer[...] = z
        elif self.m == 1 and isinstance(z, _NUMBERS):
            self.z[0] = z
        else:
            self.z[:] = elements(z, self.m, "z")

    def update_with(self, inv: Any) -> int:
        """Update, inverting S with a user's function."""
        outcome = steps.update.call(self.address, True, False)
        if outcome == steps.SILENT:
            return outcome
        m, n = self.shape
        S, inverse = self.step.found[n : n + 2 * m, :m].reshape(2, m, m)
        seen = np.ix_(*[~np.isnan(self.z)] * 2)
        inverse[...] = 0.0
        inverse[seen] = matrix(inv(S[seen]), S[seen].shape, "the result of inv")
        return steps.update.call(self.address, False, True)


class Workspace:
    """A state with its sensors.

    Attributes:
        views: Where the value of each attribute that the kernels write is to be found, in filterpy's shape.
        sensor: That of the last update.
    """

    def __init__(self, n: int, m: int) -> None:
        self.step = step = steps.Propagation(n)
        self.n, self.address, self.drifting = n, step.address, False
        self.F, self.Q = Slot(step, "F"), Slot(step, "Q")
        self.sensors = {m: Sensor(step, m)}
        self.arrange((n, 1), self.sensors[m])

    def arrange(self, shape: tuple[int, ...], sensor: Sensor) -> None:
        """Give vectors the form of an x of that shape, and show the results of that sensor."""
        n, m, step, record = self.n, sensor.m, self.step, sensor.step.record[:, : sensor.m]
        self.shape, self.sensor = shape, sensor
        self.views = views = {"K": record[:n], "S": record[n : n + m], "SI": record[n + m : -2]}
        views["y"], views["z"] = (row[:, None] if len(shape) == 2 else row for row in record[-2:])
        for suffix, state in (("", step.state), ("_prior", step.prior), ("_post", step.post)):
            views["x" + suffix], views["P" + suffix] = state[n, :n].reshape(shape), state[:n, :n]

    def sensor_for(self, H: Any) -> Sensor:
        """Return the room for an update through H."""
        m = height(H, self.n)
        if not m:
            raise ValueError(f"H must have at least one row, but has shape {np.shape(H)}")
        if m not in self.sensors:
            self.sensors[m] = Sensor(self.step, m)
        return self.sensors[m]

    def load_state(self, held: dict[str, Any]) -> None:
        """Copy in x and P, if the user has them."""
        views = self.views
        if "x" in held:
            x = held["x"]
            if type(x) is not _ARRAY or x.shape != self.shape or x.dtype.kind != "f":
                x = self._adopt(x, held)
            self.views["x"][...] = x
        if "P" in held:
            views["P"][...] = matrix(held["P"], (self.n, self.n), "P")

    def _adopt(self, x: Any, held: dict[str, Any]) -> Array:
        """Check an x, and take on its form. Earlier results keep theirs."""
        shape = (self.n, 1) if np.ndim(x) == 2 else np.shape(x)
        x = elements(x, self.n, "x").reshape(shape)
        if shape != self.shape:
            for name in ("x_prior", "x_post", "y", "z"):
                held.setdefault(name, self.views[name].copy())
            self.arrange(shape, self.sensor)
        return x

    def failure(self, outcome: int, inputs: dict[str, Array], where: str = "") -> ValueError:
        """Return the error for a step that had those inputs."""
        if outcome == steps.SINGULAR:
            return np.linalg.LinAlgError(
                f"{where}S = H P Hᵀ + R is singular. Make R positive, or set inv to numpy.linalg.pinv"
            )
        for name, value in ({"x": self.views["x"], "P": self.views["P"]} | inputs).items():
            if (np.isinf(value) if name == "z" else ~np.isfinite(value)).any():
                return ValueError(f"{where}{name} must be finite, but is {value.tolist()}")
        return ValueError(f"{where}the estimate overflowed")
