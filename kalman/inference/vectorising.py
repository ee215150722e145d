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
SHAPING_CALLS = {"append", "atleast_1d", "column_stack", "dot", "len", "ravel", "reshape", "squeeze"}
HARMLESS_CALLS = SHAPING_CALLS | {
    *("abs", "clip", "interp", "round", "where", "concatenate", "stack"),
    *("array", "asarray", "astype", "copy", "empty", "empty_like", "full_like", "ones_like", "zeros", "zeros_like"),
}
"""What a function may call beside ufuncs and `math`. Anything else may sum over the cloud, or decide for all of it."""
SHAPES = SHAPING_CALLS | {".flat", ".ndim", ".shape", ".size", ".vecdot", ".matvec", ".vecmat"}
"""What may read across a cloud, or see its size, however the states are laid out."""
INDEXING = ("BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_SLICE", "STORE_SLICE")
FLAT = {
    *("COMPARE_OP", "//", "astype", "clip", "interp", "round", "where"),
    *(".maximum", ".minimum", ".fmax", ".fmin", ".sign", ".signbit", ".copysign", ".heaviside", ".exp", ".tanh"),
    *(".less", ".less_equal", ".greater", ".greater_equal", ".rint", ".floor", ".ceil", ".trunc", ".floor_divide"),
}
"""What may give one result for nearly every argument, and so hide a wrong argument from all but a few states."""


def _is_users(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] not in ("kalman", "numpy")


def _operations(frame: FrameType) -> set[str]:
    """Return the instructions and operators in a frame's code, and after a dot each attribute or ufunc that it names.

    An index is "[...]" if it has an ellipsis, and otherwise "[]".
    """
    code = list(dis.get_instructions(frame.f_code))
    found = {each.argrepr if each.opname == "BINARY_OP" else each.opname for each in code} - {"[]"}
    found |= {f".{each.argval}" for each in code if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    in_scope = *map(frame.f_globals.get, frame.f_code.co_names), *frame.f_locals.values()
    found |= {f".{value.__name__}" for value in in_scope if isinstance(value, np.ufunc)}
    ellipses = sum("Ellipsis" in each.argrepr for each in code)
    indices = sum(each.opname in INDEXING or each.argrepr == "[]" for each in code)
    return found | {name for name, count in (("[...]", ellipses), ("[]", indices - ellipses)) if count > 0}


def _watched(f: Callable[[Array], Any], state: Array) -> tuple[set[str], set[str]]:
    """Return the `_operations` of the user's code that one call runs, and the names of all else that it calls."""
    operations: set[str] = set()
    calls: set[str] = set()

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event == "call" and _is_users(frame):
            operations.update(_operations(frame))
        elif event == "call" and _is_users(frame.f_back):
            calls.add(frame.f_code.co_name.removesuffix("_dispatcher").lstrip("_"))
            if frame.f_locals.get("axis"):
                operations.add("axis=")
        elif event == "c_call" and _is_users(frame) and called.__module__ != "math":
            calls.update({called.__name__} - {"append", "get"})  # Those are a list's and a dict's.

    def watched_call() -> None:
        sys.setprofile(watch)
        try:
            f(state.copy())
        finally:
            sys.setprofile(None)

    with ThreadPoolExecutor(1) as pool:  # In this thread, watching would put an end to a user's own profiler.
        pool.submit(np.errstate(all="ignore")(watched_call)).result()
    return operations, calls


def _safe_ways(f: Callable[[Array], Any], state: Array) -> list[Any]:
    """Return the ways to pass a cloud in which a mistake would show in the results of the few states that are checked.

    A branch that only a few states take would not. Nor would a mistake that is passed to something flat, such as the
    condition of `np.where`, so then the function must have nothing that could reach from one state to another.
    """
    operations, calls = _watched(f, state)
    if any("IF_TRUE" in name or "IF_FALSE" in name for name in operations) or calls - HARMLESS_CALLS:
        return []
    used = operations | calls
    if not used & FLAT:
        return [_as_columns, _as_rows]
    across = {
        _as_columns: {"[...]", "axis=", ".T", ".mT"},
        _as_rows: {"[]", "UNPACK_SEQUENCE", "UNPACK_EX", "GET_ITER"},
    }
    if len(state) == 1:  # Anything broadcasts against a lone column, even `x.T @ x`.
        del across[_as_rows]
    return [way for way, reaching in across.items() if not used & (SHAPES | reaching)]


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
                if self.is_new and self.ways[0] not in _safe_ways(f, states[0]):
                    self.ways = self.ways[1:]
                    continue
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
