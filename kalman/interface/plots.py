"""Pictures of estimates."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from ..observe import Custom

MOST_PANELS = 8
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Keeps a user's text as text."""


def panels(count: int, ax: Any) -> Any:
    """Return that many axes, one above another: those given, or new ones."""
    if ax is None:
        size = (9, 1.4 + 2.4 * count if count < 4 else 1.7 * count)
        return plt.subplots(count, sharex=True, squeeze=False, figsize=size, layout="constrained")[1][:, 0]
    axes = np.ravel(ax)
    if len(axes) not in (1, count):
        raise ValueError(f"ax must be one axes, or {count}, but has {len(axes)}")
    return np.broadcast_to(axes, count)


def band(ax: Any, x: Any, centre: Any, low: Any, high: Any, label: str, level: float) -> Any:
    """Draw a line within its interval, and return the line."""
    (line,) = ax.plot(x, centre, lw=1.6, label=label)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.22, lw=0, label=f"{100 * level:g}% interval")
    return line


def plot_estimate(estimate: Any, ax: Any, level: float) -> Any:
    """Draw the data, the estimate and its band. A forecast's band is for the observations themselves."""
    y, x, job = estimate.y, estimate.times, estimate._job
    on_link_scale = any(isinstance(sensor, Custom) for sensor in estimate.model.sensors)
    quantity = estimate.signal if on_link_scale else estimate.expected
    low, high = estimate.interval(level) if job.start and not on_link_scale else quantity.interval(level)
    centre = quantity.mean if on_link_scale else quantity.median
    centre, low, high = (values.reshape(y.shape) for values in (centre, low, high))
    rejected = np.broadcast_to(estimate.rejected.reshape(len(y), -1 if len(y) else 1), y.shape)
    label = "forecast" if job.start else "smoothed" if job.smooth else "filtered"
    axes = panels(min(y.shape[1], MOST_PANELS), ax)
    for i, panel in enumerate(axes):
        if not job.start:
            dots = panel.twinx() if on_link_scale else panel
            dots.plot(x, np.where(rejected[:, i], np.nan, y[:, i]), ".", color="0.35", ms=4, label="data")
            if rejected[:, i].any():
                dots.plot(x[rejected[:, i]], y[rejected[:, i], i], "x", color="tab:red", label="rejected")
        band(panel, x, centre[:, i], low[:, i], high[:, i], label + " signal" * on_link_scale, level)
        panel.set_ylabel("y" if y.shape[1] == 1 else f"y[{i}]", **TEXT)
    if y.shape[1] > MOST_PANELS:
        axes[0].set_title(f"The first {MOST_PANELS} of {y.shape[1]} columns")
    axes[0].legend(loc="upper right" if len(y) > 10_000 else "best")
    axes[-1].set_xlabel("row" if estimate._data.times is None else "time")
    return axes[0] if len(axes) == 1 else axes
