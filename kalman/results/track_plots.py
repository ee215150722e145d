"""Pictures of paths in the plane."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Ellipse, PathPatch
from matplotlib.path import Path

from ..arrays import Array, fraction
from ..observe import Custom
from .plots import TEXT, legend, observed
from .tables import column_names

ELLIPSES = 25
"""The most that one track gets."""
KM = 1000.0


def _on_map(estimate: Any, frame: Any) -> tuple[Array, Array, Array, list[str]]:
    """Do as `_position` does for latitudes and longitudes, in km from the origin of the `LatLon` that is the frame."""
    (sensor, span), signal = estimate.readout.maps[0], estimate.output("signal", True)
    mean, cov = signal.mean[:, span], signal.spread[:, span, span]
    if sensor.origin != frame.origin:
        slopes, mean = sensor.slopes(mean), frame.forward(sensor.inverse(mean))
        turn = np.linalg.pinv(np.nan_to_num(frame.slopes(mean))) @ slopes
        cov = turn @ cov @ turn.swapaxes(1, 2)
    axes = [f"km east of longitude {frame.origin[1]:.5g}°", f"km north of latitude {frame.origin[0]:.5g}°"]
    return mean / KM, cov / KM**2, frame.forward(estimate.y[:, span]) / KM, axes


def _position(estimate: Any, first: Any) -> tuple[Array, Array, Array | None, list[str]]:
    """Return the position's mean and covariance, the observations if they are of the position, and the axes' names."""
    y, names = estimate.y, estimate.names
    columns = column_names(estimate._data)
    if estimate.readout.maps:
        return _on_map(estimate, first.readout.maps[0][0])
    if not {"x", "y"} <= set(names):
        if y.shape[1] != 2 or any(isinstance(sensor, Custom) for sensor in estimate.model.sensors):
            raise ValueError(f"a track needs states named x and y, or two columns of y, but the states are {names}")
        return estimate.expected.mean, estimate.expected.cov, y, columns
    plane = [names.index("x"), names.index("y")]
    mean, cov = estimate.mean[:, plane], estimate.cov[:, plane][:, :, plane]
    signal = estimate.signal.mean.reshape(y.shape)[:, :2]
    if signal.shape == mean.shape and np.allclose(signal, mean, rtol=1e-6, atol=0, equal_nan=True):
        return mean, cov, y[:, :2], columns[:2] if estimate._data.columns else ["x", "y"]
    return mean, cov, None, ["x", "y"]


def _ellipses(ax: Any, mean: Array, cov: Array, level: float, colour: Any) -> None:
    """Draw regions of that probability, spread evenly along the path. They share one fill, so overlaps stay pale."""
    rows = np.flatnonzero(np.isfinite(mean).all(axis=1))
    if not len(rows):
        return
    distance = np.append(0.0, np.cumsum(np.hypot(*np.diff(mean[rows], axis=0).T)))
    picked = np.searchsorted(distance, np.linspace(0, distance[-1], ELLIPSES)).clip(max=len(rows) - 1)
    diameter, rims = 2 * math.sqrt(-2 * math.log1p(-level)), []
    for row in rows[np.unique(picked)]:
        variances, directions = np.linalg.eigh(cov[row])
        (minor, major), angle = diameter * np.sqrt(variances.clip(0)), math.degrees(math.atan2(*directions[::-1, 1]))
        rim = ax.add_patch(Ellipse(mean[row], major, minor, angle=angle, fill=False, color=(colour, 0.6), lw=0.6))
        rims.append(rim.get_path().transformed(rim.get_patch_transform()))
    union = Path.make_compound_path(*rims)
    ax.add_patch(PathPatch(union, color=(colour, 0.18), lw=0, label=f"{100 * level:g}% region"))


def plot_tracks(estimates: dict[str, Any], ax: Any, level: float) -> Any:
    """Draw some estimates, by label, as paths with a ring at the start."""
    level = fraction(level, "the level")
    if np.size(ax) != 1:
        raise ValueError(f"ax must be one axes for a track, but has {np.size(ax)}")
    positions = [_position(estimate, next(iter(estimates.values()))) for estimate in estimates.values()]
    ax = plt.subplots(figsize=(7, 6), layout="constrained")[1] if ax is None else np.ravel(ax)[0]
    for (label, estimate), (mean, cov, seen, names) in zip(estimates.items(), positions, strict=True):
        if seen is not None and estimate.kind != "forecast":
            rejected = estimate.rejected if estimate.rejected.ndim == 1 else estimate.rejected[:, 0]
            observed(ax, seen[:, 0], seen[:, 1], rejected)
        (line,) = ax.plot(*mean.T, lw=1.6, label=label)
        ax.plot(*mean[np.isfinite(mean).all(axis=1)][:1].T, "o", color=line.get_color(), markerfacecolor="white")
        _ellipses(ax, mean, cov, level, line.get_color())
        ax.set_xlabel(names[0], **TEXT)
        ax.set_ylabel(names[1], **TEXT)
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    legend(ax, sum(map(len, estimates.values())))
    return ax
