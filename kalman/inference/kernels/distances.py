"""Squared Mahalanobis distances, by Cholesky's factorisation."""

import math

from ..._compiled.jit import entry, inline
from ..._compiled.views import Matrix, Stack, Vector
from ...kernels.cholesky import Cholesky, factor

SINGULAR = -1.0
"""Stands for a distance whose elements determine each other. It would depend on their order here."""


@inline
def _distance(work: Cholesky, rank: int, error: Vector) -> float:
    """Sum the squares of an error's independent parts, using it up."""
    total = 0.0
    for k in range(rank):
        white = error[work.order[k]] / work.root[k, work.order[k]]
        for i in range(work.n):
            error[i] -= white * work.root[k, i]
        total += white * white
    return total


@entry
def find_distances(out: Vector, count: int, errors: Matrix, covs: Stack, work: Cholesky, masked: Matrix) -> bool:
    """Write each row's, over the elements that have an error and a finite variance, and say whether any is `SINGULAR`.

    With no such element it is NaN.
    """
    m, rank, any_singular = work.n, 0, False
    error, used = masked[m], masked[m + 1]
    for t in range(count):
        is_seen, is_impossible, is_new, width = False, False, t == 0, 0
        for i in range(m):
            variance, error[i] = covs[t, i, i], errors[t, i]
            counts = not math.isnan(error[i]) and 0.0 <= variance < math.inf
            is_seen |= counts
            is_impossible |= counts and (math.isinf(error[i]) or (variance == 0.0 and error[i] != 0.0))
            used[i], error[i] = counts and variance > 0.0, error[i] if counts else 0.0
            width += counts and variance > 0.0
        for i in range(m):
            for j in range(m):
                element = covs[t, i, j] if used[i] and used[j] else 0.0
                is_new, masked[i, j] = is_new or element != masked[i, j], element
        if is_new:
            rank = factor(work, work.root, masked, 0.0)
        if is_impossible or not is_seen:
            out[t] = math.inf if is_impossible else math.nan
        elif rank < width:
            out[t], any_singular = SINGULAR, True
        else:
            out[t] = _distance(work, rank, error)
    return any_singular
