"""Calling a user's NumPy function once for a whole cloud of states, where that gives what a call for each would."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array

FEWEST_STATES = 100
"""A smaller cloud is hardly more than the calls that check the result."""
FIRST_CHECKS = 64
"""How many states are checked in the first call, beside those that are in every call."""
SAME = 1e-9
"""NumPy's loops for arrays and for scalars differ by a few roundings, of terms as large as the cloud's values."""


def _as_columns(f: Callable[[Array], Any], states: Array) -> Array:
    """`x[0]`, `F @ x` and `np.array([a, b])` all go on working when each element of x is a row of numbers."""
    result = f(states.T.copy())
    return np.atleast_2d(np.broadcast_arrays(*result) if isinstance(result, list | tuple) else result).T


def _as_rows(f: Callable[[Array], Any], states: Array) -> Array:
    """So do `x[..., 0]` and `x @ F.T` when x has a row for each state."""
    return np.reshape(f(states.copy()), (len(states), -1))


def _fails(f: Callable[[Array], Any], state: Array) -> bool:
    try:
        f(state.copy())
    except Exception:
        return True
    return False


class Vectorised:
    """Tries each way to pass a function a whole cloud, until one fails. A way that has failed is never tried again.

    A function may run on a cloud and yet mean something else there, as `np.linalg.norm(x)` does. So every result is
    checked against plain calls, at the states that are likeliest to take another branch: each element's extremes.
    """

    def __init__(self) -> None:
        self.ways, self.is_new = [_as_columns, _as_rows], True

    def __call__(self, f: Callable[[Array], Any], states: Array, outputs: int) -> Array | None:
        """Return f at each of the states (N, n), or None if it must be called for each."""
        while self.ways and len(states) >= max(FEWEST_STATES, 4 * states.shape[1]):
            try:
                with np.errstate(all="ignore"):
                    values = np.asarray(self.ways[0](f, states))
                    if (
                        values.shape == (len(states), outputs)
                        and values.dtype == float
                        and self._agree(f, states, values)
                    ):
                        self.is_new = False
                        return values
            except Exception:
                if _fails(f, states[0]):  # The fault is the function's own, and the plain calls will explain it.
                    return None
            self.ways, self.is_new = self.ways[1:], True
        return None

    def _agree(self, f: Callable[[Array], Any], states: Array, values: Array) -> bool:
        columns = np.ascontiguousarray(states.T)
        checked = [*range(FIRST_CHECKS if self.is_new else 1), *columns.argmin(axis=1), *columns.argmax(axis=1)]
        wanted = np.array([np.ravel(f(states[k].copy())) for k in checked], float)
        found = values[checked]
        return wanted.shape == found.shape and bool((np.abs(found - wanted) <= SAME * np.abs(wanted).max(axis=0)).all())
