"""The forms in which filterpy's users give matrices, read without broadcasting."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, floats

Reading = ArrayLike | Sequence[float | None] | None
"""A measurement, which may be missing as a whole or in part."""
PerRow = ArrayLike | Sequence[Reading]
"""An entry for each row of a series."""
Function = Callable[..., ArrayLike]


def matrix(value: Any, shape: tuple[int, int], name: str) -> Array:
    """Return a matrix of that shape. If it is square, a scalar is times the identity, and variances its diagonal."""
    array = floats(value, name)
    if array.shape == shape:
        return array
    if shape[0] == shape[1] and (array.shape in ((), (1,)) or (array.shape == shape[:1] and name[0] in "PQR")):
        return np.eye(shape[0]) * array
    if array.ndim < 2 and 1 in shape and array.size == max(shape):
        return array.reshape(shape)
    raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}")


def elements(value: Any, size: int, name: str) -> Array:
    """Return a number, a vector, a row or a column as a vector of that size."""
    array = floats(value, name)
    if array.size != size or array.ndim > 2 or (array.ndim == 2 and 1 not in array.shape):
        raise ValueError(f"{name} must have shape ({size},) or ({size}, 1), but has shape {array.shape}")
    return array.reshape(size)


def form(x: Array) -> tuple[int, ...]:
    """Return the shape that results take after such an x. A row counts as a column."""
    return (x.size, 1) if x.ndim == 2 else x.shape


def fading(alpha: Any) -> float:
    """Return the factor on F P Fᵀ."""
    value = floats(alpha, "alpha")
    if value.ndim or not 1 <= value < math.inf:
        raise ValueError(f"alpha must be a number of at least 1, not {alpha!r}")
    return float(value) ** 2


def height(H: Any, n: int) -> int:
    """Return how many elements H measures of n states."""
    shape = H.shape if type(H) is np.ndarray else np.shape(H)
    return shape[0] if len(shape) == 2 else 1 if shape else n


def drift(B: Any, u: Any, n: int) -> Array:
    """Return B u."""
    u = floats(0.0 if u is None else u, "u")
    if np.count_nonzero(u):
        if B is not None:
            return matrix(B, (n, u.size), "B") @ elements(u, u.size, "u")
        warnings.warn("u has no effect, because B is None or 0", stacklevel=3)
    return np.zeros(n)


def per_epoch(values: Any, rows: int, name: str) -> Any:
    """Return a sequence with an entry for each row. Entries beyond the last row are unused, as in filterpy."""
    if not hasattr(values, "__len__") or len(values) < rows:
        came = f"has {len(values)}" if hasattr(values, "__len__") else f"is {values!r}"
        raise ValueError(f"{name} must have an entry for each of the {rows} rows, but {came}")
    return values[:rows] if isinstance(values, np.ndarray | list) else list(values)[:rows]


def first(values: Any, default: Any) -> Any:
    """Return the entry for the first row, if there is one."""
    return values[0] if len(values) else default


def is_single(values: Any, shape: tuple[int, int]) -> bool:
    """Say whether an argument such as `Fs` is one value for all rows."""
    return np.isscalar(values) or (isinstance(values, np.ndarray) and values.shape in (shape, ()))


def _regular(values: Any) -> Any:
    """Return a sequence as an array, if it is all numbers in one shape. That is far quicker than reading each entry."""
    try:
        array = np.asanyarray(values)
    except ValueError:
        return None
    return floats(array, "") if array.dtype.kind in "fiub" else None


def stack(values: Any, default: Any, rows: int, shape: tuple[int, int], name: str) -> Array:
    """Return an argument such as `Fs` as one matrix for each row, or one for all. None stands for the default."""
    if values is None or is_single(values, shape):
        return np.ascontiguousarray(matrix(default if values is None else values, shape, name[0]))[None]
    values = per_epoch(values, rows, name)
    array = _regular(values)
    if array is None or array.shape[1:] != shape:
        array = np.empty((rows, *shape))
        for t, value in enumerate(values):
            array[t] = matrix(default if value is None else value, shape, f"{name}[{t}]")
    return np.ascontiguousarray(array)


def measurements(zs: Any, m: int) -> Array:
    """Return shape (T, m), with NaN for None."""
    if isinstance(zs, list):
        first = next((z for z in zs if z is not None), np.nan)
        gap = np.full(np.shape(first), np.nan)[()]
        zs = [gap if z is None else z for z in zs]
        if type(first) is np.ma.MaskedArray:
            zs = np.ma.stack(zs)
    array = _regular(zs)
    if array is None or array.shape[1:] not in ((m,), (m, 1), (1, m), (m,) * (m > 1)):
        array = np.array([np.full(m, np.nan) if z is None else elements(z, m, f"zs[{t}]") for t, z in enumerate(zs)])
    return np.ascontiguousarray(array.reshape(len(zs), m))


def drifts(Bs: Any, us: Any, default: Any, rows: int, n: int) -> Array:
    """Return B u for each row, or one row of zeros."""
    if us is None or not rows:
        return np.zeros((1, n))
    us = per_epoch(us, rows, "us")
    u = _regular(us)
    if u is not None and Bs is None and default is not None and u[0].size == max(u[0].shape, default=1):
        return u.reshape(rows, -1) @ matrix(default, (n, u[0].size), "B").T
    Bs = [Bs] * rows if Bs is None or is_single(Bs, (n, np.size(us[0]))) else per_epoch(Bs, rows, "Bs")
    return np.array([drift(default if B is None else B, u, n) for B, u in zip(Bs, us, strict=True)])
