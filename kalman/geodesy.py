"""Latitude and longitude on the WGS 84 ellipsoid, as metres east and north of an origin.

The projection is the azimuthal equidistant one, which keeps distances and directions from the origin. It has no seam at
±180° and no trouble at the poles. Across those directions it stretches by 0.4% at 1,000 km, and by 4% at 3,000 km.
"""

import functools
from typing import Any

import numpy as np

from .arrays import Array

Origin = tuple[float, float]
STEP = 0.5
"""In metres, for differences. The projection is straight to a billionth over it, unless a pole is near."""


@functools.cache
def _ellipsoid() -> Any:
    import pyproj

    return pyproj.Geod(ellps="WGS84")


def to_plane(fixes: Array, origin: Origin) -> Array:
    """Take (lat, lon) along axis 1 to (east, north). Half a fix is none, and an impossible one is infinite."""
    lat, lon = fixes[:, 0], fixes[:, 1]
    start = np.full_like(lat, origin[1]), np.full_like(lat, origin[0])
    azimuth, _, distance = _ellipsoid().inv(*start, lon.copy(), lat.copy(), return_back_azimuth=False)
    plane = np.stack([distance * np.sin(np.radians(azimuth)), distance * np.cos(np.radians(azimuth))], axis=1)
    is_impossible = np.stack([np.abs(lat) > 90, np.abs(lon) > 360], axis=1)
    return np.where(is_impossible, np.inf, plane)


def to_degrees(plane: Array, origin: Origin) -> Array:
    """Take (east, north) along axis 1 to (lat, lon), with the longitude between -180 and 180."""
    east, north = plane[:, 0], plane[:, 1]
    start = np.full_like(east, origin[1]), np.full_like(east, origin[0])
    lon, lat, _ = _ellipsoid().fwd(*start, np.degrees(np.arctan2(east, north)), np.hypot(east, north))
    return np.stack([lat, lon], axis=1)


def slopes(plane: Array, origin: Origin) -> Array:
    """Return the derivative of `to_degrees` at each of some points (T, 2), shape (T, 2, 2)."""
    ahead, behind = (to_degrees(plane[:, :, None] + step * np.eye(2), origin) for step in (STEP, -STEP))
    change = ahead - behind
    return (change - 360 * np.round(change / 360)) / (2 * STEP)
