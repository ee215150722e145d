"""Pictures of estimates."""

import itertools
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from ..data.dataset import Data
from ..model.calls import missing_noise
from ..observe import family_of
from .tables import column_name

MOST_PANELS = 8
LONG_GAP = 5.5
"""A stretch of more than this many usual steps without an observation is shaded."""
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


def band(ax: Any, x: Any, centre: Any, low: Any, high: Any, label: str, level: float, what: str = "interval") -> Any:
    """Draw a line within its interval, and return the line."""
    (line,) = ax.plot(x, centre, lw=1.6, label=label)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.22, lw=0, label=f"{100 * level:g}% {what}")
    return line


def legend(ax: Any, rows: int) -> None:
    """Add a legend with each label once.

    Finding the best place for it is too slow among very many rows, and tends to pick a forecast, which has no dots. So
    with a forecast it goes beside the axes, or over the past if the figure's layout would not make room there.
    """
    handles, labels = ax.get_legend_handles_labels()
    distinct = dict(zip(labels, handles, strict=True))
    place: dict[str, Any] = {"loc": "upper right" if rows > 10_000 else "best"}
    if distinct.keys() & {"forecast", "forecast signal"}:
        if ax.figure.get_constrained_layout():
            place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        elif ax.get_aspect() == "auto":  # A track's past may lie on any side.
            place = {"loc": "upper left"}
    for text in ax.legend(distinct.values(), distinct.keys(), fontsize="small", **place).get_texts():
        text.set(**TEXT)


def time_axis(data: Data, ax: Any) -> Any:
    """Return where each row of a series lies on the horizontal axis, and give that axis its ticks and its label."""
    labels, x, name = data.labels if data.stamps is None else data.stamps, data.times, "time"
    if data.stamps is not None and labels.dtype.kind == "m":
        x, name = labels.total_seconds().to_numpy(), f"{labels.name or name} (s)"
    elif data.stamps is not None:
        from ..data.timestamps import instants

        stamps = instants(labels)
        x, locator = (stamps.tz_convert(None) if stamps.tz else stamps).to_numpy(), AutoDateLocator(stamps.tz)
        ax.xaxis.update_units(x)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, stamps.tz))
        name = f"{labels.name or name}" + (f" ({stamps.tz})" if stamps.tz else "")
    elif labels is not None and labels.name is not None and _is_axis(labels):
        x, name = labels.to_numpy(float), str(labels.name)
    elif x is None and labels is not None and _is_axis(labels):
        x, name = labels.to_numpy(float), "index"
    elif x is None:
        x, name = np.arange(float(len(data.series))), "row"
    ax.set_xlabel(name, **TEXT)
    return x


def _is_axis(labels: Any) -> bool:
    return labels.dtype.kind in "iuf" and labels.is_monotonic_increasing


def _mark_gaps(ax: Any, x: Any, missing: Any) -> None:
    """Tick the rows with no observation along the bottom, and shade the long stretches without one."""
    whole_height, seen = ax.get_xaxis_transform(), x[~missing]
    if missing.any():
        ax.plot(x[missing], np.full(missing.sum(), 0.012), "|", color="0.6", transform=whole_height, label="missing")
    steps = np.diff(seen).astype(float)
    if (steps > 0).any():
        for i in np.flatnonzero(steps > LONG_GAP * np.median(steps[steps > 0]))[:200]:
            ax.axvspan(seen[i], seen[i + 1], color="0.93", lw=0, zorder=0, label="gap")


def _draw_columns(estimate: Any, axes: Any, x: Any, level: float) -> None:
    """Draw a column of y on each axes. A forecast's band is for the observations themselves."""
    y, is_forecast = estimate.y, estimate.kind == "forecast"
    on_link_scale = any(family_of(each).is_own and not hasattr(each, "given") for each in estimate.model.sensors)
    quantity = estimate.signal if on_link_scale else estimate.expected
    has_noise = not missing_noise(estimate.model.sensors, estimate._job.series.rows)
    predicts_y = is_forecast and has_noise and not on_link_scale
    low, high = estimate.interval(level) if predicts_y else quantity.interval(level)
    centre = quantity.mean if on_link_scale else quantity.median
    centre, low, high = (values.reshape(y.shape) for values in (centre, low, high))
    rejected = np.broadcast_to(estimate.rejected.reshape(len(y), -1 if len(y) else 1), y.shape)
    what = "prediction interval" if predicts_y else "interval"
    for i, panel in enumerate(axes):
        if not is_forecast:
            dots = panel.twinx() if on_link_scale else panel
            observed(dots, x, y[:, i], rejected[:, i])
            _mark_gaps(panel, x, np.isnan(y[:, i]))
        band(panel, x, centre[:, i], low[:, i], high[:, i], estimate.kind + " signal" * on_link_scale, level, what)
        panel.set_ylabel(column_name(estimate._data, i), **TEXT)


def observed(ax: Any, x: Any, y: Any, rejected: Any) -> None:
    """Draw observations as dots, and those that the gate left out as crosses."""
    ax.plot(x, np.where(rejected, np.nan, y), ".", color="0.35", ms=4 if len(y) < 500 else 2, label="data")
    if rejected.any():
        ax.plot(x[rejected], y[rejected], "x", color="tab:red", label="rejected")


def plot_estimate(estimate: Any, ax: Any, level: float, kind: str | None) -> Any:
    """Draw the data, the estimate and its band against time, or as a track in the plane."""
    if _wants_track(estimate.names, ax, kind):
        from .track_plots import plot_tracks

        return plot_tracks({estimate.kind: estimate}, ax, level)
    columns = estimate._data.series.y.shape[1]
    axes = panels(min(columns, MOST_PANELS), ax)
    for panel in axes:
        if panel is axes[-1] or not panel.get_shared_x_axes().joined(panel, axes[-1]):
            x = time_axis(estimate._data, panel)
    _draw_columns(estimate, axes, x, level)
    if columns > MOST_PANELS:
        axes[0].set_title(f"The first {MOST_PANELS} of {columns} columns")
    legend(axes[0], len(estimate))
    return axes[0] if len(set(axes)) == 1 else axes


def _wants_track(names: list[str], ax: Any, kind: str | None) -> bool:
    """Say whether to draw a track. By default, that is for something that moves in a plane."""
    if kind not in (None, "series", "track"):
        raise ValueError(f'kind must be "series" or "track", not {kind!r}')
    is_planar = {"x", "vx", "y"} <= set(names) and "z" not in names
    return kind == "track" or (kind is None and np.size(ax) == 1 and is_planar)


def plot_many(estimates: Any, ax: Any, level: float, kind: str | None) -> Any:
    """Draw the first few of many series: tracks on one plane, or a panel for the first column of each."""
    if not _wants_track(estimates.names, ax, kind):
        return panel_for_each(estimates, _draw_columns, ax, level)
    from .track_plots import plot_tracks

    shown = {f"series {key}": estimate for key, estimate in itertools.islice(estimates.items(), MOST_PANELS)}
    return _counted([plot_tracks(shown, ax, level)], len(shown), len(estimates))


def panel_for_each(results: Any, draw: Any, ax: Any, level: float) -> Any:
    """Give each of the first few series a panel, which `draw(result, axes, x, level)` fills."""
    shown = dict(itertools.islice(results.items(), MOST_PANELS))
    axes = panels(len(shown), ax)
    for panel, (key, result) in zip(axes, shown.items(), strict=True):
        draw(result, [panel], time_axis(result._data, panel), level)
        panel.set_ylabel(f"{key}: {panel.get_ylabel()}", **TEXT)
        if ax is None:
            panel.label_outer()
    legend(axes[0], len(result._data.series))
    return _counted(axes, len(shown), len(results))


def _counted(axes: Any, shown: int, total: int) -> Any:
    if shown < total:
        axes[0].set_title(f"{shown} of {total} series")
    return axes[0] if len(set(axes)) == 1 else axes
