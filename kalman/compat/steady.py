"""Steps with a fixed gain, which move x alone and keep its shape."""

from typing import Any

import numpy as np

from ..arrays import Array, finite
from .shapes import elements, matrix


def predicted(x: Any, F: Any, drift: Array) -> Array:
    """Return F x + drift."""
    n = len(drift)
    return finite(matrix(F, (n, n), "F") @ elements(x, n, "x") + drift, "F x + B u").reshape(np.shape(x)).copy()


def updated(x: Any, K: Any, y: Array) -> Array:
    """Return x + K y, leaving out the elements of y that are NaN."""
    n = np.size(x)
    change = matrix(K, (n, y.size), "K") @ np.where(np.isnan(y), 0.0, y).ravel()
    return finite(elements(x, n, "x") + change, "x + K y").reshape(np.shape(x)).copy()
