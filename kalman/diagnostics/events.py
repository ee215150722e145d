"""Outliers and breaks in the user's own terms: by date, and in the data's units."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, at
from ..inference import passes
from ..inference.predictive import Readout
from .search import Search, Step

MOST_NAMED = 5
"""A finding names so many events, and counts the rest."""


class Event(NamedTuple):
    """An outlier or a break.

    Attributes:
        row: Its position. A break is at the first row whose state it changes.
        when: That row's time or label as text, such as "1983-02" or "row 77".
        name: The state that breaks, or the column of an outlier ("y" if there is only one).
        size: How far an outlier lies from what the other rows predict, in y's units; or how far the state moves.
        statistic: Its t-statistic, with the other events allowed for.
        effect: What it adds to y at that row, or NaN for a break that does not move exactly one column at once.
        description: All that in words.
    """

    row: int
    when: str
    name: str
    size: float
    statistic: float
    effect: float
    description: str


def _written(stamps: Any, row: int) -> str:
    """Write a timestamp with no more detail than the series has."""
    stamp = stamps[row]
    if stamps.dtype.kind != "M":
        return str(stamp).removeprefix("0 days ")
    local = stamps.tz_localize(None)
    if (local != local.normalize()).any():
        has_seconds = (local != local.floor("min")).any()
        return str(local[row].isoformat(" ", "auto" if has_seconds else "minutes"))
    if (local.day == 1).all() or local.is_month_end.all():
        return str(stamp.strftime("%Y" if local.month.nunique() == 1 else "%Y-%m"))
    return str(stamp.strftime("%Y-%m-%d"))


def when(data: Any, row: int) -> str:
    """Return what a row is called: its timestamp, its label, its time, or else its number."""
    if data.stamps is not None:
        return _written(data.stamps, row)
    labels = data.labels
    if labels is not None and (labels.name is not None or labels.dtype.kind not in "iu" or data.times is None):
        label = labels[row]
        if labels.dtype.kind in "Mm":
            return _written(labels, row)
        if labels.name is not None or labels.dtype.kind not in "iu" or (labels != np.arange(len(labels))).any():
            return f"{label:.12g}" if isinstance(label, float) else str(label)
    return f"row {row}" if data.times is None else f"time {data.times[row]:.12g}"


def _amount(value: float) -> str:
    """Write a size to three figures, with its sign."""
    return f"{float(f'{value:.3g}'):+,.12g}"


def _effect(step: Step, move: Array) -> tuple[float, str]:
    """Return what a break adds to y at its row, and that in words if the state is not on y's scale."""
    job, row = step.job, step.shock.row
    measurement, rows = job.measurement, job.series.rows
    change = step.size * at(measurement.design(rows), row) @ move
    if measurement.is_nonlinear or measurement.maps or np.count_nonzero(change) != 1:
        return math.nan, ""
    column = int(np.flatnonzero(change)[0])
    if measurement.each([f.link == "identity" and not f.transform for f in measurement.families])[column]:
        return float(change[column]), ""
    signal = passes.run(job._replace(smooth=True), ("signal",), False).outputs["signal"].mean
    readout = Readout(measurement, rows)
    after, before = (readout.response(each)[row, column] for each in (signal, signal - change))
    return float(after - before), f", which changes y by {_amount(after - before)}, or {after / before - 1:+.0%}"


def event(step: Step, search: Search, data: Any) -> Event:
    """Put a step of a search in the terms of the data."""
    (is_break, row, column, _), size = step.shock, step.size
    date, measurement = when(data, row), search.job.measurement
    if is_break:
        name, (effect, gloss) = search.names[column], _effect(step, search.moves[column])
        what = "a shock to" if name.startswith(("arma", "arima")) else "a break in"
        what = f"{what} {name}" if row else f"an error in the prior's {name}"
    else:
        y = search.job.series.y[[row]]
        transform = measurement.each([family.transform or "" for family in measurement.families])[column]
        if transform == "log":
            size = float((measurement.inverse(y) - measurement.inverse(y - size))[0, column])
        label = data.columns[column] if data.columns else column
        name, effect, gloss = "y" if measurement.m == 1 else str(label), size, ""
        what = "an outlier" if measurement.m == 1 else f"an outlier in column {label!r}"
        if transform == "map":
            way = "east" if any(span.start == column for _, span in measurement.maps) else "north"
            what, gloss = "an outlying fix", f" m {way}"
    words = f"{what} at {date}, of {_amount(size)}{gloss} (t = {step.statistic:+.1f})"
    return Event(row, date, name, size, step.statistic, effect, words)


def listed(events: list[Event]) -> str:
    """Describe the largest of some events, in the order of their rows."""
    largest = sorted(sorted(events, key=lambda each: -abs(each.statistic))[:MOST_NAMED])
    rest = [f"and {len(events) - len(largest)} more"] if len(events) > len(largest) else []
    return "; ".join([each.description for each in largest] + rest)
