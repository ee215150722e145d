"""The model of one call, which may bring a noise that the model has left out."""

from typing import Any

import numpy as np

from ..observe import Normal, StudentT
from .model import Model, altered, with_sensors


def noise_name(sensor: Any) -> str:
    """Return the parameter of a sensor's noise that a call may bring in its place, or "" if there is none."""
    return "R" if isinstance(sensor, Normal) else "scale" if isinstance(sensor, StudentT) else ""


def lacks_noise(sensor: Any) -> bool:
    """Say whether a sensor's noise was left out for a call's own, which `checked_model` marks with NaN."""
    return isinstance(noise := getattr(sensor, noise_name(sensor), None), float) and bool(np.isnan(noise))


def missing_noise(sensors: Any, rows: dict[str, Any]) -> str | None:
    """Name a sensor's noise that neither it nor the keywords have, if there is one."""
    return next((noise_name(s) for s in sensors if lacks_noise(s) and noise_name(s) not in rows), None)


def checked_model(model: Any, rows: dict[str, Any]) -> Model:
    """Return the model for a call. An R or a scale that was left out is not unknown if the call brings one."""
    if not isinstance(model, Model):
        has_one = isinstance(getattr(model, "model", None), Model)
        came = f"a {type(model).__name__}. Pass its .model" if has_one else repr(model)
        raise TypeError(f"model must be a kalman.Model(dynamics, observation), not {came}")

    def is_brought(sensor: Any) -> bool:
        return rows.get(name := noise_name(sensor)) is not None and getattr(sensor, name) is None

    if not rows or not any(map(is_brought, model.sensors)):
        return model
    sensors = [
        altered(sensor, noise_name(sensor), np.nan) if is_brought(sensor) else sensor for sensor in model.sensors
    ]
    return with_sensors(model, sensors)
