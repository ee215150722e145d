"""The picture of a segmentation."""

from typing import Any

import numpy as np

from ..observe import Custom
from .plots import MOST_PANELS, TEXT, band, panels


def _axis(result: Any) -> Any:
    """Return what to plot against: timestamps, numeric times, an index of numbers, or else the rows."""
    data = result._data
    if data.stamps is not None:
        stamps = data.stamps.to_timestamp() if hasattr(data.stamps, "to_timestamp") else data.stamps
        return np.asarray(stamps.tz_localize(None) if getattr(stamps, "tz", None) else stamps)
    is_numbered = data.times is None and data.labels is not None and data.labels.dtype.kind in "iuf"
    return np.asarray(data.labels) if is_numbered and data.labels.is_monotonic_increasing else result.times


def plot_segmentation(result: Any, ax: Any, level: float) -> Any:
    """Draw a panel for each column of y, and one for the probability. A single `ax` gets the data alone."""
    y, x, changes = result._data.series.y, _axis(result), result.index
    on_link_scale = any(isinstance(sensor, Custom) for sensor in result.model.sensors)
    names = result._data.columns or [None] * y.shape[1]
    names = [name if name is not None else "y" if len(names) == 1 else f"y[{i}]" for i, name in enumerate(names)]
    curves = []
    for segment in result.segments:
        quantity = segment.signal if on_link_scale else segment.expected
        curves.append([quantity.mean if on_link_scale else quantity.median, *quantity.interval(level)])
    # A NaN between the segments breaks the line there.
    broken = np.insert(np.concatenate(curves, axis=1).reshape(3, *y.shape), changes, np.nan, axis=1)
    *axes, last = panels(min(y.shape[1], MOST_PANELS) + 1, ax)
    for i, panel in enumerate(axes):
        (panel.twinx() if on_link_scale else panel).plot(x, y[:, i], ".", color="0.35", ms=4, label="data")
        band(panel, np.insert(x, changes, x[changes]), *broken[:, :, i], "signal" if on_link_scale else "fit", level)
        if len(changes):
            whole_height = panel.get_xaxis_transform()
            panel.vlines(x[changes], 0, 1, color="tab:red", ls="--", label="change", lw=1, transform=whole_height)
        panel.set_ylabel(str(names[i]), **TEXT)
    if y.shape[1] > MOST_PANELS:
        axes[0].set_title(f"The first {MOST_PANELS} of {y.shape[1]} columns")
    axes[0].legend(loc="upper right" if len(y) > 10_000 else "best")
    last.set_xlabel("row" if np.array_equal(x, np.arange(len(x))) else "time")
    if last is axes[0]:
        return last
    last.plot(x, result.probability, color="tab:red", lw=1.2, drawstyle="steps-mid")
    last.set(ylabel="probability of a change", ylim=(0, max(0.1, 1.05 * result.probability.max())))
    return np.array([*axes, last])
