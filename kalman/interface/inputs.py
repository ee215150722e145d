"""Reading the arguments that all verbs share."""

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, floats
from ..inference.series import UNIT_STEP, Series, row_value
from ..model import Model
from ..observe import Normal


@dataclass
class Data:
    """A series, with what is needed to give results back in the user's own terms.

    Attributes:
        flat: Whether y came as shape (T,).
        times: The time of each row in the model's unit, or None if they are 0, 1, 2 and so on.
    """

    series: Series
    flat: bool
    times: Array | None = None

    def shaped(self, columns: Array) -> Array:
        """Return an array of shape (T, m) in y's own shape."""
        return columns[:, 0] if self.flat else columns


def _steps(times: Array, rows: int) -> Array:
    if times.shape != (rows,):
        raise ValueError(f"times must have one entry for each of the {rows} rows, but has shape {times.shape}")
    dt = np.zeros((rows, 1))
    with np.errstate(invalid="ignore"):
        np.subtract(times[1:], times[:-1], out=dt[1:, 0])
    if rows and not (dt.min() >= 0 and np.isfinite(times[0] + times[-1])):
        if not np.isfinite(times).all():
            row = int(np.isfinite(times).argmin())
            raise ValueError(f"times must be finite, but row {row} is {times[row]}")
        row = int((dt < 0).argmax())
        raise ValueError(f"times must not run backwards, but row {row} is {times[row]:g} after {times[row - 1]:g}")
    # Times such as 0.1 * arange(T) are even but for their own rounding, and even steps are much faster.
    if rows > 2 and np.ptp(dt[1:]) <= min(1e-15 * max(abs(times[0]), abs(times[-1])), 1e-9 * dt[1, 0]):
        return np.full((1, 1), (times[-1] - times[0]) / (rows - 1))
    return dt if rows > 1 else UNIT_STEP


def per_row(name: str, value: Any, rows: int) -> Any:
    """Return a copy of the value of a row keyword, which must be a scalar or have an entry for each row."""
    table = row_value(name, value)
    if table.ndim and len(table) != rows:
        raise ValueError(f"{name} must have an entry for each of the {rows} rows, but has shape {table.shape}")
    return table


def read(y: Any, times: Any, u: Any, rows: dict[str, Any], keep: bool = True) -> Data:
    """Check one series. With `keep` it is copied, so that results can be worked out later whatever becomes of y."""
    y = floats(y, "y")
    if not 1 <= y.ndim <= 2:
        raise ValueError(f"y must have shape (T,) or (T, m), but has shape {y.shape}")
    flat, T = y.ndim == 1, len(y)
    y = y[:, None] if flat else y
    series = Series(y.copy() if keep or y.strides[1] != 8 else y, UNIT_STEP, None, {})
    if times is not None:
        times = np.array(floats(times, "times"))
        series.dt = _steps(times, T)
    if u is not None:
        u = np.array(floats(u, "u"), order="C")
        if u.ndim not in (1, 2) or len(u) != T:
            raise ValueError(f"u must have shape ({T},) or ({T}, k), a row for each row of y, but has shape {u.shape}")
        series.u = u[:, None] if u.ndim == 1 else u
    if rows:
        series.rows = {name: per_row(name, value, T) for name, value in rows.items() if value is not None}
    return Data(series, flat, times)


@dataclass
class Dataset:
    """All the series of a call.

    Attributes:
        keys: What each of many series is called, or None if the call was for one.
        unit: The unit in which timestamps were counted, if there were any.
    """

    items: list[Data]
    keys: list[Any] | None = None
    unit: str | None = None


def gather(y: Any, model: Model | None, times: Any, u: Any, by: Any, rows: dict[str, Any]) -> Dataset:
    """Check one series or many. With no model, a unit for timestamps is chosen."""
    if by is not None:
        raise TypeError("by= names a column, so y must be a table")
    y = floats(y, "y")
    if y.ndim != 3:
        return Dataset([read(y, times, u, rows)])

    def pick(value: Any, b: int) -> Any:
        return value[b] if np.ndim(value) > 1 else value

    items = [read(y[b], pick(times, b), pick(u, b), {k: pick(v, b) for k, v in rows.items()}) for b in range(len(y))]
    return Dataset(items, list(range(len(y))))


def checked_model(model: Any, rows: dict[str, Any]) -> Model:
    """Return the model for a call. An R that was left out is not unknown if the call brings one."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a kalman.Model(dynamics, observation), not {model!r}")
    if rows.get("R") is None or not any(isinstance(s, Normal) and s.R is None for s in model.sensors):
        return model
    sensors = [copy.copy(sensor) for sensor in model.sensors]
    for sensor in sensors:
        if isinstance(sensor, Normal) and sensor.R is None:
            object.__setattr__(sensor, "R", np.nan)
    return dataclasses.replace(model, observation=sensors if isinstance(model.observation, tuple) else sensors[0])


def future(data: Data, steps: Any, times: Any, dt: Any, u: Any, rows: dict[str, Any]) -> Data:
    """Return the rows that follow a series, with nothing observed in them."""
    series = data.series
    last = len(series) - 1.0 if data.times is None else data.times[-1]
    if times is not None:
        times = np.atleast_1d(floats(times, "times"))
        if dt is not None or steps not in (None, len(times)):
            raise ValueError(
                f"times already says how many steps to forecast and how long each is, so steps={steps} and dt={dt} cannot apply"
            )
    else:
        dt = floats(_usual_step(series) if dt is None else dt, "dt")
        if dt.shape not in ((), (steps,)):
            raise ValueError(f"dt must be a number, or one for each of the {steps} steps, but has shape {dt.shape}")
        times = last + np.cumsum(np.broadcast_to(dt, steps))
    ahead = read(np.full((len(times), series.y.shape[1]), np.nan), None, u, rows)
    between = _steps(np.append(last, times), len(times) + 1)
    ahead.series.dt = between[1:] if len(between) > 1 else between
    if dt is not None:
        ahead.series.dt = np.array(dt).reshape(-1, 1)
    return Data(ahead.series, data.flat, times)


def _usual_step(series: Series) -> float:
    """Return the spacing of the times, if they lie on a grid."""
    steps = series.dt[series.dt > 0]
    if not len(steps):
        return 1.0
    multiples = steps / steps.min()
    if not np.allclose(multiples, multiples.round(), rtol=1e-6, atol=0):
        raise ValueError("the times are uneven, so say when to forecast: with dt= for each step, or with times=")
    return float(steps.min())
