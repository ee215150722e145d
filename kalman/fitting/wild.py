"""A series as rough as another would be without its outliers and jumps, from which to guess the size of its noise."""

import dataclasses

import numpy as np

from ..inference.series import Series

WILD = 10.0
"""A change is wild if it is so many times further from the median change than usual. For Gaussian ones that is 5.2σ."""
USUAL = 0.4
"""The quantile of those distances that is usual. An outlier spoils two changes, so it bears a third of outliers."""


def without_wild_changes(series: Series) -> Series:
    """Return a series that has the median change in place of each wild one, or the same series if it has none."""
    y, is_changed = series.y.copy(), False
    for column in y.T:
        seen = np.isfinite(column)
        values = column[seen]
        if len(changes := np.diff(values)) < 2:
            continue
        distances = np.abs(changes - (median := np.median(changes)))
        # Readings that are rounded, or counts, may mostly repeat.
        if distances.any() and (wild := distances > WILD * np.quantile(distances[distances > 0], USUAL)).any():
            path = np.append(0.0, np.where(wild, median, changes).cumsum())
            path += np.median(values) - np.median(path)
            column[seen], is_changed = path + max(values.min() - path.min(), 0.0), True  # Counts stay positive.
    return dataclasses.replace(series, y=y) if is_changed else series
