"""The picture of a diagnosis."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import ndtri

from ..results.plots import MOST_PANELS, TEXT, time_axis

GUIDE: dict[str, Any] = {"color": "0.3", "lw": 0.9, "ls": "--"}


def plot_diagnosis(diagnosis: Any) -> Any:
    """Draw the checks under their verdict. Dashed lines are 95% bounds, or where the points should lie."""
    checks = {"NIS": diagnosis.innovations} | ({} if diagnosis.errors is None else {"NEES": diagnosis.errors})
    layout: Any = [["residuals"] * 2, *([name] * 2 for name in checks), ["quantiles", "lags"]]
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
    verdict = diagnosis.findings[:3] or ["The model is consistent with the data."]
    figure.suptitle("\n".join(textwrap.fill(line, 110) for line in verdict), fontsize=10, **TEXT)
    return np.array(list(axes.values()))
