"""Turning what users pass into checked arrays."""

import functools
import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._compiled.blueprints import Blueprint
from .kernels.cholesky import Cholesky, factor_all
from .kernels.numbers import INFINITE, NAN, survey

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_DOUBLE = np.dtype(float)
MOST_STATES = 2_000
MOST_SENSORS = 100_000
MOST_ROWS = 1_000_000_000


def row_error(row: int, cause: str, kind: type[Exception] = ValueError) -> Exception:
    """Return an error about one row. Its `row` and `cause` let a caller count rows in its own way."""
    error = kind(f"in row {row}, {cause}")
    vars(error).update(row=int(row), cause=cause)
    return error


def at(table: Any, t: int) -> Any:
    """Return row t of a table that may have one row for all times."""
    return table[t if len(table) > 1 else 0]


def _number(value: Any, name: str, where: tuple[int, ...]) -> float:
    pandas = sys.modules.get("pandas")
    if value is None or value is np.ma.masked or (pandas and value is pandas.NA):
        return np.nan
    if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
        cause = f"{name} must hold real numbers, but has {value!r}"
        raise row_error(where[0], cause, TypeError) if where else TypeError(cause)
    return float(value)


def floats(value: Any, name: str) -> Array:
    """Return the value as an array of doubles, which may be the caller's own. None, NA and masked become NaN."""
    if type(value) is np.ndarray and value.dtype is _DOUBLE and value.flags.aligned:
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array, but its rows have different lengths") from None
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} must hold real numbers, but holds dates or durations ({array.dtype})")
    if array.dtype.kind not in "fiub":
        items = np.asarray(value, dtype=object)
        array = np.array([_number(item, name, where) for where, item in np.ndenumerate(items)]).reshape(items.shape)
    doubles = array.astype(np.float64)
    if hasattr(value, "_mask") and isinstance(value, np.ma.MaskedArray):
        doubles[np.ma.getmaskarray(value)] = np.nan
    return doubles


set_writable: Any = np.ndarray.setflags
"""`set_writable(array, False)`, which takes a third of the time that the keyword does."""


def frozen(array: Array) -> Array:
    """Return a copy that cannot be changed."""
    array = array.copy() if type(array) is np.ndarray else np.array(array, order="C")
    set_writable(array, False)
    return array


def kinds_in(array: Array) -> int:
    """Return which of the kinds of number in `kernels.numbers` an array of doubles holds."""
    return survey.call(array.ravel(), array.size)


def vector(value: Any, name: str) -> Array:
    """Return a number, a vector, a row or a column as a vector."""
    array = floats(value, name)
    if array.ndim > 2 or (array.ndim == 2 and 1 not in array.shape):
        raise ValueError(f"{name} must be a number or a vector, but has shape {array.shape}")
    return array.reshape(-1)


def finite(value: Any, name: str) -> Array:
    """Return a frozen copy of numbers that must all be finite."""
    array = frozen(floats(value, name))
    if kinds_in(array) & (NAN | INFINITE):
        bad = ~np.isfinite(array)
        where = f" at index {np.argwhere(bad)[0].tolist()}" if array.ndim else ""
        raise ValueError(f"{name} must be finite, but has {array[bad].flat[0]}{where}")
    return array


def sized(value: Any, shape: tuple[int | None, ...], name: str, finite: bool = True) -> Array:
    """Return an array that must have that shape, in which None stands for any length."""
    fits = isinstance(value, np.ndarray) and value.dtype == float and value.ndim == len(shape)
    if not fits or any(wanted not in (None, length) for wanted, length in zip(shape, value.shape, strict=True)):
        raise ValueError(f"{name} must be an array of shape {shape}, not {getattr(value, 'shape', type(value))}")
    if finite and not np.isfinite(value).all():
        raise ValueError(f"{name} must be finite")
    return value


def whole(value: Any, name: str, low: int = 0, high: float = np.inf) -> int:
    """Return an integer that must lie within bounds."""
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not low <= float(value) <= high or not float(value).is_integer():
        bounds = f"from {low} to {high:,.0f}" if high < np.inf else f"of at least {low}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(float(value))


def fraction(value: Any, name: str) -> float:
    """Return a probability that must lie strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a probability between 0 and 1, such as 0.95, not {value!r}")
    return float(value)


def square(value: Array, n: int, name: str) -> Array:
    """Spell out a covariance that was given as a scalar (times the identity), a diagonal, or matrices."""
    if value.shape in ((), (n,)):
        matrix = np.zeros((n, n))
        matrix.ravel()[:: n + 1] = value
        return matrix
    if value.ndim in (2, 3) and value.shape[-2:] == (n, n):
        return value
    raise ValueError(f"{name} must be a scalar, {n} variances or a {n} x {n} matrix, but has shape {value.shape}")


@functools.lru_cache(maxsize=64)
def cholesky_room(n: int) -> Blueprint[Cholesky]:
    """Return the plan of the room in which to factor matrices of that size."""
    return Blueprint(Cholesky(n))


def check_covariance(cov: Array, name: str) -> Cholesky:
    """Refuse a matrix, or a stack of them, that is not a covariance. Return the room in which it was factored."""
    n = cov.shape[-1]
    stack, work = np.ascontiguousarray(cov, float).reshape(-1, n, n), cholesky_room(n).build()
    if (bad := factor_all.call(work.address, stack, len(stack))) >= 0:
        raise ValueError(f"{name}{f'[{bad}]' if cov.ndim == 3 else ''} is not a covariance: {_fault(stack[bad])}")
    return work


def root(cov: Array, name: str) -> Array:
    """Return a square matrix with rootᵀ root = cov."""
    return check_covariance(cov, name).root[:, : len(cov)].copy()


def _fault(matrix: Array) -> str:
    if not np.isfinite(matrix).all():
        return "it is not finite"
    if np.diag(matrix).min() < 0:
        return f"it has a negative variance, {np.diag(matrix).min():g}"
    if not np.allclose(matrix, matrix.T, rtol=1e-6, atol=0):
        return "it is not symmetric"
    return "it is not positive semidefinite (its correlations are impossible together)"


def block_diagonal(blocks: list[Array]) -> Array:
    """Join square matrices, or stacks of them, along the diagonal."""
    if len(blocks) == 1:
        return blocks[0]
    n, at = sum(block.shape[-1] for block in blocks), 0
    joined = np.zeros((*max(block.shape[:-2] for block in blocks), n, n))
    for block in blocks:
        end = at + block.shape[-1]
        joined[..., at:end, at:end], at = block, end
    return joined
