"""The picture of `--plot`: the library's own plots, one above another."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from .. import verbs
from ..changes.plots import draw_columns
from ..results.plots import MOST_PANELS, TEXT, legend, time_axis
from ..selection.estimates import plot_kind
from .verbs import Analysis, model_of

PANEL_HEIGHT, TRACK_HEIGHT = 2.6, 6.0
"""In inches."""


def _segmentations(analysis: Analysis, shown: list[tuple[list[str], Any]], width: int) -> Any:
    """Return a figure with a panel for each column of each segmentation."""
    count = width * len(shown)
    figure, panels = plt.subplots(count, figsize=(9, 1 + 1.9 * count), layout="constrained")
    for (_, result), title, axes in zip(shown, analysis.titles, panels.reshape(-1, width), strict=False):
        for panel in axes:
            x = time_axis(result._data, panel)
        draw_columns(result, axes, x, analysis.options.level)
        axes[0].set_title(title, **TEXT)
    legend(panels[0], len(shown[0][1].probability))
    return figure


def _figure(analysis: Analysis) -> Any:
    options, table, results = analysis.options, analysis.table, analysis.results
    # Only the changes of many series come as several results of several columns each.
    width = min(len(results[0][0]), MOST_PANELS)
    shown = results[: MOST_PANELS // width]
    if len(shown) < len(results):
        analysis.note(f"the plot shows the first {len(shown)} of {len(results)} results")
    if options.verb == "changepoints" and len(results) > 1:
        return _segmentations(analysis, shown, width)
    panels = [None]
    if len(shown) > 1:
        heights = [PANEL_HEIGHT if len(names) == 1 else TRACK_HEIGHT for names, _ in shown]
        _, panels = plt.subplots(len(shown), figsize=(9, sum(heights)), height_ratios=heights, layout="constrained")
    if options.verb == "forecast" and not table.keys.empty:
        analysis.note("the plot shows the first series")
        shown = [(names, result[result.keys[0]]) for names, result in shown]
    for position, ((names, result), panel) in enumerate(zip(shown, panels, strict=True)):
        if options.verb == "fit":
            gate = analysis.gates[tuple(names)]
            result = verbs.smooth(**analysis.arguments(names, table), model=result.model, gate=gate)
        is_track = options.verb != "changepoints" and plot_kind(model_of(result), panel, None)
        style = {"kind": "track"} if is_track else {}
        axes = result.plot(panel, options.level, **style)
        if panel is not None and not is_track:
            panel.set_ylabel(", ".join(names), parse_math=False)
        if analysis.forecasts:
            analysis.forecasts[position].plot(axes, options.level, **style)
    return np.ravel(axes)[0].figure


def plot(analysis: Analysis, file: Any) -> None:
    """Draw the results to an open file, or on the screen if there is none."""
    if file is not None:
        plt.switch_backend("agg")
    figure = _figure(analysis)
    if file is not None:
        figure.savefig(file, format=Path(analysis.options.plot).suffix[1:].lower(), dpi=150)
    elif figure.canvas.required_interactive_framework is None:
        raise ValueError("there is no screen to show a plot on, so name a file: --plot picture.png")
    else:
        plt.show()
    plt.close(figure)
