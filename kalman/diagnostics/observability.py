"""Finding the directions of the first state that change no reading, however long the sensors watch."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.linalg import null_space

from ..arrays import Array

RANK_TOLERANCE, NONLINEAR_RANK_TOLERANCE = 1e-9, 1e-6
"""Smaller singular values, beside the largest, are put down to rounding in powers of F, or to finite differences."""
LEAST_SHARE = 1e-6
"""A state with less of its square than this in the null space, or outside it, is there by rounding alone."""
STRIDES = 10
"""Each is three times the last, so that cycles of up to about a million steps show."""


def time_invariant(F: Array, H: Array) -> Iterator[Array]:
    """Yield blocks of H, H F, H F², ... with ever longer strides, since a slow cycle looks like a level at first."""
    for _ in range(STRIDES):
        rows = [H]
        for _ in range(len(F)):
            rows.append(rows[-1] @ F)
        yield np.vstack(rows)
        F = np.linalg.matrix_power(F, 3)


def time_varying(matrices: Iterable[tuple[Array, Array]]) -> Iterator[Array]:
    """From each row's F and H, yield the derivatives of the signals by the first state, in blocks that double."""
    rows, product = [], None
    for count, (F, H) in enumerate(matrices, 1):
        product = F if product is None else F @ product
        rows.append(H @ product)
        if count.bit_count() == 1:
            yield np.vstack(rows)
            rows = []
    if rows:
        yield np.vstack(rows)


def _null_space(matrix: Array, tolerance: float) -> Array:
    """Return the null space as rows, after scaling the columns and rows in turn so that no unit matters."""
    for axis in (0, 1) * 4:
        size = np.abs(matrix).max(axis=axis, keepdims=True)
        matrix = matrix / np.where(size > 0, size, 1)
    return null_space(np.linalg.qr(matrix, mode="r"), tolerance).T


def problems(blocks: Iterable[Array], names: list[str], is_nonlinear: bool) -> list[str]:
    """Name the states that an observability matrix leaves open. Only as many of its blocks are read as are needed."""
    tolerance = NONLINEAR_RANK_TOLERANCE if is_nonlinear else RANK_TOLERANCE
    matrix, unobservable = np.zeros((1, len(names))), np.eye(len(names))
    for block in blocks:
        if not np.isfinite(block).all():
            break
        matrix = np.vstack([matrix, block])
        unobservable = min(unobservable, _null_space(matrix, tolerance), key=len)
        if not len(unobservable):
            return []
    shares, found = dict(zip(names, (unobservable**2).sum(axis=0), strict=True)), []
    if hidden := [name for name, share in shares.items() if share > 1 - LEAST_SHARE]:
        found.append(f"the sensors cannot see {', '.join(hidden)} (unobservable)")
    if mixed := [name for name, share in shares.items() if LEAST_SHARE < share <= 1 - LEAST_SHARE]:
        found.append(f"the sensors see {', '.join(mixed)} only in combination, not each alone (unobservable)")
    return found
