"""Quantiles of a mixture, which has a distribution function but no inverse of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array

BISECTIONS = 50
"""So many halvings leave 1e-15 of the first interval."""


def least_reaching(probability: float, cdf: Callable[[Array], Any], low: Array, high: Array, discrete: Any) -> Array:
    """Return the least y from `low` to `high` with that probability at or below it. `discrete` marks the counts."""
    low = low - discrete
    for _ in range(BISECTIONS):
        if discrete.all() and not (high - low > 1).any():
            break
        middle = np.where(discrete, np.ceil((low + high) / 2), (low + high) / 2)
        enough = cdf(middle) >= probability
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return high + 0.0  # Not -0.
