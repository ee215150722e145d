"""The part of the data on which a model is chosen: one column, and of long or many series some of the rows."""

import dataclasses

import numpy as np

from ..inference.series import Series

MOST_ROWS = 4000
"""So many rows fix a variance to a few percent. More would add time, and hardly change the curve."""
BLOCKS = 40
"""Half of those rows are the last ones, and the rest lie in so many blocks before them."""
FEWEST_SERIES = 8
"""Of many series that share a model, at least so many have a say, however long they are."""


def columns_of(series: Series, columns: list[int]) -> Series:
    """Cut some columns out of a series, with their share of the row keywords.

    The keywords keep their order, because the `R` of a track is east and then north whichever coordinate comes first.
    """
    rows, own = {}, columns[0] if len(columns) == 1 else sorted(columns)
    for name, table in series.rows.items():
        if name == "X" or np.ndim(table) < 2 or table.shape[1] == 1:
            rows[name] = table
        elif table.shape[1:] not in ((width := series.y.shape[1],), (width, width)):
            raise ValueError(f"{name} must have an entry for each of y's {width} columns, but has shape {table.shape}")
        else:
            rows[name] = np.ascontiguousarray(table[:, own] if table.ndim == 2 else table[:, own][..., own])
    return dataclasses.replace(series, y=series.y.take(columns, axis=1), rows=rows)


def _thinned(series: Series, most: int) -> Series:
    """Keep about so many observed rows, at their own times.

    The gaps between the blocks grow geometrically towards the past, so that motion shows on every scale from one row to
    the whole series. One more block holds the largest change, which may be the only outlier.
    """
    seen = np.flatnonzero(np.isfinite(series.y[:, 0]))
    if len(seen) <= most:
        return series
    size, spare = most // (2 * BLOCKS), len(seen) - most
    gaps = np.geomspace(spare, 1, BLOCKS)
    starts = size * np.arange(BLOCKS) + (np.append(0, gaps[:-1].cumsum()) * spare / gaps.sum()).astype(int)
    wildest = np.abs(np.diff(series.y[seen, 0])).argmax() - size // 2
    places = np.append(np.add.outer(np.append(starts, wildest), np.arange(size)), len(seen) - 1 - np.arange(most // 2))
    kept = seen[np.unique(places.clip(0, len(seen) - 1))]
    steps = np.append(
        0.0, np.add.reduceat(np.broadcast_to(series.dt[:, 0], len(series))[: kept[-1] + 1], kept[:-1] + 1)
    )
    return dataclasses.replace(series[kept], dt=steps[:, None])  # type: ignore[index]


def representatives(data: list[Series]) -> list[Series]:
    """Return evenly spaced ones of the series that have any observation."""
    observed = [series for series in data if np.isfinite(series.y).any()]
    count = max(FEWEST_SERIES, MOST_ROWS * len(observed) // max(sum(map(len, observed)), 1))
    return [observed[k] for k in np.unique(np.linspace(0, len(observed) - 1, min(count, len(observed))).astype(int))]


def excerpts(data: list[Series]) -> list[Series]:
    """Return some rows of each series, which are about `MOST_ROWS` in all."""
    return [_thinned(series, MOST_ROWS // min(len(data), FEWEST_SERIES)) for series in data]
