"""The picture of a diagnosis."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import ndtri

from ..results.plots import MOST_PANELS, TEXT, time_axis
from .events import MOST_NAMED

GUIDE: dict[str, Any] = {"color": "0.3", "lw": 0.9, "ls": "--"}


def _plot_auxiliary(diagnosis: Any, ax: Any) -> None:
    """Draw the observations' auxiliary residuals as dots and the breaks' as lines, and date the events."""
    x = time_axis(diagnosis._data, ax)
    for i, column in enumerate(np.atleast_2d(diagnosis.observation_residuals.T)[:MOST_PANELS]):
        ax.plot(x, column, ".", ms=3, color="0.35", label=None if i else "observation")
    shown = [(name, column) for name, column in diagnosis._break_residuals.items() if np.isfinite(column).any()]
    for name, column in sorted(shown, key=lambda pair: -np.nanmax(np.abs(pair[1])))[:MOST_PANELS]:
        ax.plot(x, column, lw=0.9, label=name)
    for bound in (-1.96, 1.96):
        ax.axhline(bound, **GUIDE)
    events = sorted(diagnosis.outliers + diagnosis.breaks, key=lambda event: -abs(event.statistic))
    for event in events:
        ax.axvline(x[event.row], color="tab:red", lw=0.7, alpha=0.6, zorder=0)
    for row, date in {event.row: event.when for event in events[:MOST_NAMED]}.items():
        place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "ha": "right", "va": "top", "rotation": 90}
        place |= {"xytext": (-6, -2), "textcoords": "offset points"}
        ax.annotate(date, (x[row], 0.98), color="tab:red", fontsize=7, **place, **TEXT)
    for text in ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=7, fontsize=8, frameon=False).get_texts():
        text.set(**TEXT)
    ax.set_ylabel("auxiliary residual")


def plot_diagnosis(diagnosis: Any) -> Any:
    """Draw the checks under their verdict. Dashed lines are 95% bounds, or where the points should lie."""
    checks = {"NIS": diagnosis.innovations} | ({} if diagnosis.errors is None else {"NEES": diagnosis.errors})
    layout: Any = [["residuals"] * 2, *([name] * 2 for name in checks), ["quantiles", "lags"]]
    if diagnosis.observation_residuals is not None:
        layout.append(["auxiliary"] * 2)
    figure, axes = plt.subplot_mosaic(layout, figsize=(9, 1 + 2.1 * len(layout)), layout="constrained")
    x = time_axis(diagnosis._data, axes["residuals"])
    columns = zip(np.atleast_2d(diagnosis.residuals.T), np.atleast_2d(diagnosis.autocorrelation.T), strict=True)
    for residuals, correlation in list(columns)[:MOST_PANELS]:
        (dots,) = axes["residuals"].plot(x, residuals, ".", ms=3)
        seen = np.sort(residuals[np.isfinite(residuals)])
        axes["quantiles"].plot(ndtri((np.arange(len(seen)) + 0.5) / len(seen)), seen, ".", ms=3)
        axes["lags"].vlines(np.arange(1, len(correlation) + 1), 0, correlation, color=dots.get_color())
    count = np.isfinite(diagnosis.nis).sum()
    for bound in (-1.96, 1.96):
        axes["residuals"].axhline(bound, **GUIDE)
        axes["lags"].axhline(bound / np.sqrt(count), **GUIDE)
    axes["quantiles"].axline((0, 0), slope=1, **GUIDE)
    for name, check in checks.items():
        axes[name].plot(time_axis(diagnosis._data, axes[name]), check.values, ".", ms=3)
        for bound in check.bounds:
            axes[name].plot(x[np.isfinite(bound)], bound[np.isfinite(bound)], drawstyle="steps-mid", **GUIDE)
        axes[name].set_ylabel(name)
    axes["residuals"].set_ylabel("standardised residual")
    axes["quantiles"].set(xlabel="normal quantile", ylabel="sorted residual")
    axes["lags"].set(xlabel="lag", ylabel="autocorrelation")
    if "auxiliary" in axes:
        _plot_auxiliary(diagnosis, axes["auxiliary"])
    verdict = diagnosis.findings[:3] or ["The model is consistent with the data."]
    figure.suptitle("\n".join(textwrap.fill(line, 110) for line in verdict), fontsize=10, **TEXT)
    return np.array(list(axes.values()))
