"""The picture of a segmentation."""

from typing import Any

import numpy as np

from ..observe import family_of
from ..results.plots import MOST_PANELS, TEXT, band, legend, observed, panels, time_axis
from ..results.tables import column_name


def _curves(result: Any, on_link_scale: bool, level: float) -> Any:
    """Return the estimate and the ends of its band, shape (3, rows, m), with a row of NaN between the segments."""
    curves = []
    for segment in result.segments:
        quantity = segment.signal if on_link_scale else segment.expected
        curves.append([quantity.mean if on_link_scale else quantity.median, *quantity.interval(level)])
    joined = np.concatenate(curves, axis=1).reshape(3, len(result.probability), -1)
    return np.insert(joined, result.index, np.nan, axis=1)


def draw_columns(result: Any, axes: Any, x: Any, level: float) -> None:
    """Draw a column of y on each of the axes, with the estimate and the changes."""
    data, changes, y = result._data, result.index, result._data.series.y
    on_link_scale = any(family_of(sensor).is_own for sensor in result.model.sensors)
    curves, spikes = _curves(result, on_link_scale, level), result._spikes
    for i, panel in enumerate(axes):
        observed(panel.twinx() if on_link_scale else panel, x, y[:, i], spikes[:, i])
        centre, low, high = curves[:, :, i]
        band(panel, np.insert(x, changes, x[changes]), centre, low, high, "signal" if on_link_scale else "fit", level)
        if len(changes):
            whole_height = panel.get_xaxis_transform()
            panel.vlines(x[changes], 0, 1, color="tab:red", ls="--", label="change", lw=1, transform=whole_height)
        sharing = [column_name(data, k) for k, other in enumerate(axes) if other is panel]
        panel.set_ylabel(", ".join(sharing), **TEXT)


def plot_segmentation(result: Any, ax: Any, level: float) -> Any:
    """Draw a panel for each column of y, and one for the probability. A single `ax` gets the data alone."""
    y = result._data.series.y
    *axes, last = panels(min(y.shape[1], MOST_PANELS) + 1, ax)
    x = time_axis(result._data, last)
    draw_columns(result, axes, x, level)
    if y.shape[1] > MOST_PANELS:
        axes[0].set_title(f"The first {MOST_PANELS} of {y.shape[1]} columns")
    legend(axes[0], len(y))
    if last is axes[0]:
        return last
    last.plot(x, result.probability, color="tab:red", lw=1.2, drawstyle="steps-mid")
    last.set(ylabel="probability of a change", ylim=(0, max(0.1, 1.05 * result.probability.max())))
    return np.array([*axes, last])
