"""Putting a kernel's status into words."""

from typing import Any

import numpy as np

from ..arrays import root
from ..kernels import status
from ..kernels.families import is_possible


def at(table: Any, t: int) -> Any:
    """Return row t of a table that may have one row for all times."""
    return table[t if len(table) > 1 else 0]


def _name(engine: Any) -> str:
    """Return what the caller calls the observations."""
    return "y" if engine.run.undo is None else "z"


def _blame(name: str, error: BaseException, t: int) -> BaseException:
    if not isinstance(error, Exception):
        return error
    kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
    blamed = (TypeError if isinstance(error, TypeError) else ValueError)(f"in row {t}, {name} failed: {kind}{error}")
    blamed.__cause__ = error
    return blamed


def _function_failure(engine: Any, t: int) -> BaseException:
    if engine.supply and engine.supply.errors:
        return _blame("the transition", engine.supply.errors.pop(), t)
    rig = getattr(engine, "rig", None)
    for function in engine.functions + (rig.functions if rig else []):
        if error := function.failure():
            function.call.count = 0
            return _blame(function.name, error, t)
    if engine.rig.densities:
        return _blame("Custom's logpdf", engine.rig.densities.failure(), t)
    return ValueError(f"in row {t}, the estimate overflowed. Check the scale of the data and of the model")


def _not_finite(engine: Any, t: int) -> str:
    u = engine.motion.u
    if u is not None and (t or len(u) == 1) and not np.isfinite(at(u, t)).all():
        return f"u must be finite, but is {at(u, t)}"
    sensors, lin = engine.rig.sensors, engine.rig.hooks.linearisation
    y = at(sensors.y, t)
    seen = ~np.isnan(y)
    if np.isinf(y).any():
        return f"{_name(engine)} must be finite, or NaN where it is missing, but is {y}"
    for name, table in (("H (or X)", sensors.H), ("offset", sensors.offset)):
        if not np.isfinite(at(table, t)[seen]).all():
            return f"{name} must be finite beside an observation, but is {at(table, t)[seen]}"
    if lin and lin.available is not None and not at(lin.available, t):
        return "context is missing beside an observation"
    return "the estimate overflowed. The dynamics may be explosive, or the data on too large a scale"


def _bad_observation(engine: Any, t: int) -> str:
    rig = engine.rig
    y, sizes = at(rig.sensors.y, t), at(rig.hooks.sites.sizes, t)
    for sensor, span in zip(rig.tables.sensors, rig.tables.spans, strict=True):
        for value, size in zip(y[span], sizes[span], strict=True):
            if sensor.family and not np.isnan(value) and not is_possible(sensor.family, value, size):
                beside = f", with {sensor.size_field} {size:g}" if sensor.size_field else ""
                wanted = f"a {type(sensor).__name__} observation must be {sensor.support}"
                return f"{_name(engine)} is {value:g}{beside}, but {wanted}"
    return "y is not a possible observation"


def explain(engine: Any, outcome: int, t: int) -> BaseException:
    """Return the error for a status at row t."""
    if outcome == status.FUNCTION_FAILED:
        return _function_failure(engine, t)
    sensors, cause = engine.run.sensors, "a covariance is not valid"
    try:
        if outcome == status.BAD_TRANSITION:
            engine.structure.check(float(at(engine.motion.dt, t)[0]), t)
            cause = "the transition overflowed"
        if outcome == status.BAD_NOISE:
            seen = sensors.kind == 0
            R = np.diag(at(sensors.variance, t)) if sensors.R is None else at(sensors.R, t)
            root(R[np.ix_(seen, seen)], "R")
    except ValueError as error:
        cause = str(error)
    if outcome == status.NOT_FINITE:
        cause = _not_finite(engine, t)
    if outcome == status.BAD_OBSERVATION:
        cause = _bad_observation(engine, t)
    if outcome == status.CONTRADICTION:
        seen = f"{_name(engine)} is {at(sensors.y, t)}"
        cause = f"{seen}, which is impossible: R is zero, and the model is certain of another value"
    failure = ValueError(f"in row {t}, {cause}")
    vars(failure).update(row=int(t), cause=cause)
    return failure
