"""Calling a user's NumPy function once for a whole cloud of states, where that gives what a call for each would."""

import dis
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any

import numpy as np

from ..arrays import Array

FEWEST_STATES = 100
"""A smaller cloud is hardly more than the calls that check the result."""
FIRST_CHECKS = 64
"""How many states are checked in the first call, beside those that are in every call."""
SAME = 1e-9
"""NumPy's loops for arrays and for scalars differ by a few roundings, of terms as large as the cloud's values."""
HARMLESS_CALLS = {
    *("abs", "clip", "dot", "interp", "round", "where", "append", "get", "len"),
    *("array", "asarray", "astype", "copy", "empty", "empty_like", "full_like", "ones_like", "zeros", "zeros_like"),
    *("atleast_1d", "column_stack", "concatenate", "hstack", "ravel", "reshape", "squeeze", "stack", "vstack"),
}
"""What a function may call beside ufuncs and `math`. Anything else may sum over the cloud, or decide for all of it."""


def _is_users(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] not in ("kalman", "numpy")


def _is_straight(f: Callable[[Array], Any], state: Array) -> bool:
    """Watch one call, and say whether it met no `if` and made only harmless calls. Then every call takes that path.

    A branch that only a few states take would escape any check of the results.
    """
    faults: list[str] = []

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event == "call" and _is_users(frame):
            jumps = (each.opname for each in dis.get_instructions(frame.f_code))
            faults.extend(name for name in jumps if "IF_TRUE" in name or "IF_FALSE" in name)
        elif event == "call" and _is_users(frame.f_back):
            faults.extend({frame.f_code.co_name.removesuffix("_dispatcher").lstrip("_")} - HARMLESS_CALLS)
        elif event == "c_call" and _is_users(frame) and called.__module__ != "math":
            faults.extend({called.__name__} - HARMLESS_CALLS)

    def watched_call() -> None:
        sys.setprofile(watch)
        try:
            f(state.copy())
        finally:
            sys.setprofile(None)

    with ThreadPoolExecutor(1) as pool:  # In this thread, watching would put an end to a user's own profiler.
        pool.submit(np.errstate(all="ignore")(watched_call)).result()
    return not faults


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

    A function may run on a cloud and yet mean something else there, as `x[-1]` does when the states are rows. So every
    result is checked against plain calls, at each element's extremes.
    """

    def __init__(self) -> None:
        self.ways, self.is_new = [_as_columns, _as_rows], True

    def __call__(self, f: Callable[[Array], Any], states: Array, outputs: int) -> Array | None:
        """Return f at each of the states (N, n), or None if it must be called for each."""
        while self.ways and len(states) >= max(FEWEST_STATES, 4 * states.shape[1]):
            try:
                if self.is_new and not _is_straight(f, states[0]):
                    self.ways = []
                    return None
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
