"""Giving an origin to each `LatLon` that has none: that of another, or else the first fix."""

import functools
from typing import Any

import numpy as np

from ..arrays import Array
from ..geodesy import Origin
from ..model.model import Model, altered, with_sensors
from ..observe import LatLon
from .job import Job
from .measurement import Measurement

WITNESSES, WILD = 15, 20.0
"""Among the first so many fixes, a wild one lies so many times as far from most of them as the most central does."""
HARMLESS = 1e-3
"""In radii of the Earth, so 6 km. An origin as far off as this turns the axes by less than 0.1° outside the Arctic."""


def _waits(sensor: Any) -> bool:
    return isinstance(sensor, LatLon) and sensor.origin is None


def lacks_origin(sensors: tuple[Any, ...]) -> bool:
    """Say whether some `LatLon` waits for a first fix."""
    return any(map(_waits, sensors))


def origins_of(sensors: tuple[Any, ...]) -> tuple[Origin, ...]:
    """Return the origins that some sensors have."""
    return tuple(sensor.origin for sensor in sensors if isinstance(sensor, LatLon) and sensor.origin)


def _first_sound(fixes: Array) -> Array:
    """Return the first of some fixes that is not wild."""
    lat, lon = np.radians(fixes).T
    points = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    remoteness = np.median(np.linalg.norm(points[:, None] - points, axis=2), axis=1)
    return fixes[np.argmax(remoteness <= max(WILD * remoteness.min(), HARMLESS))]


def first_fix(measurement: Measurement, y: Array) -> tuple[Origin, ...]:
    """Return the first sound fix in some rows, or nothing. A receiver that has none may log zeros."""
    fixes = np.stack([y[:, span] for _, span in measurement.maps], axis=1).reshape(-1, 2)
    is_fix = (np.abs(fixes) <= (90, 360)).all(axis=1) & fixes.any(axis=1)
    return (tuple(_first_sound(fixes[is_fix][:WITNESSES]).tolist()),) if is_fix.any() else ()


@functools.lru_cache(maxsize=256)
def _at(sensor: LatLon, origin: Origin) -> Any:
    """Return one copy every time, because a stream knows its sensors by their identity."""
    return altered(sensor, "origin", origin)


def located(sensors: tuple[Any, ...], origin: Origin) -> tuple[Any, ...]:
    """Return some sensors, with that origin for those that wait for one."""
    return tuple(_at(sensor, origin) if _waits(sensor) else sensor for sensor in sensors)


def model_at(model: Model, origin: Origin | None) -> Model:
    """Do the same for a model's sensors, if there is an origin."""
    return with_sensors(model, located(model.sensors, origin)) if origin and lacks_origin(model.sensors) else model


def with_origin(job: Job) -> Job:
    """Return a job whose model lacks none."""
    if not lacks_origin(job.model.sensors) or (measurement := job.measurement).m != job.series.y.shape[1]:
        return job
    y = job.series.y if job.series.original is None else job.series.original
    origins = origins_of(job.model.sensors) or first_fix(measurement, y) or ((0.0, 0.0),)
    return job._replace(model=model_at(job.model, origins[0]))
