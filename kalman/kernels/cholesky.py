"""Square roots of covariance matrices, singular ones included: the Cholesky factorisation, with pivoting."""

import math

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.lanes import aligned
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Stack, Vector
from .algebra import add, fill, scale

EXHAUSTED = 2e-15
"""A variance that has fallen to this share of its first value is rounding error."""
TOLERANCE = 1e-6
"""How far, as a correlation, a matrix may be from a covariance. Single precision passes."""
BETTER_PIVOT = 16.0
"""How many times more of its variance a later element must have left to go first. In order, the root is a triangle."""


class Cholesky(Struct):
    """Room to factor matrices of one size."""

    n: int
    rest: Matrix
    """What the rows found so far leave unexplained."""
    root: Matrix
    """Room for the result, for callers that have none."""
    weights: Vector
    """One over each variance, or zero once that element has been a pivot."""
    order: Integers
    """The pivot of each row."""

    def __init__(self, n: int) -> None:
        work = aligned(2 * n + 2, n)
        super().__init__(n=n, rest=work[:n], root=work[n : 2 * n], weights=work[-2], order=work[-1].view("int64"))


@inline
def _next_pivot(work: Cholesky) -> int:
    """Return the first element that has nearly as much of its variance left as any, or -1 if none has."""
    pivot, best = -1, 0.0
    for i in range(work.n):
        share = work.rest[i, i] * work.weights[i]
        if share > EXHAUSTED and share > BETTER_PIVOT * best:
            pivot, best = i, share
    return pivot


@kernel
def _is_explained(work: Cholesky, cov: Matrix, floor: float) -> bool:
    """Say whether the matrix is symmetric, and nothing is left of it."""
    for i in range(work.n):
        for j in range(i + 1):
            error = abs(cov[i, j] - cov[j, i]) + abs(work.rest[i, j])
            if not error <= TOLERANCE * min(cov[i, i], cov[j, j]) and error != 0.0:
                bound = TOLERANCE * math.sqrt(max(cov[i, i], floor)) * math.sqrt(max(cov[j, j], floor))
                if not error <= bound < math.inf:
                    return False
    return True


@quick_entry
def factor(work: Cholesky, rows: Matrix, cov: Matrix, floor: float) -> int:
    """Find rows with rowsᵀ rows = cov, and return how many there are, or -1 if it is not a covariance.

    Each element is judged against its own variance, so units do not matter, unless that is below `floor`.
    """
    n, rest, weights = work.n, work.rest, work.weights
    for i in range(n):
        fill(rest[i], cov[i], n, n)
        variance = max(cov[i, i], floor)
        weights[i] = 1.0 / variance if variance > 1e-300 else 0.0
    rank = 0
    for _ in range(n):
        pivot = _next_pivot(work)
        if pivot < 0:
            break
        row = rows[rank]
        scale(row, 1.0 / math.sqrt(rest[pivot, pivot]), rest[pivot], n)
        for i in range(n):
            if row[i] != 0.0:
                if weights[i] == 0.0:
                    row[i] = 0.0
                else:
                    add(rest[i], -row[i], row, n)
        weights[pivot], work.order[rank] = 0.0, pivot
        rank += 1
    return rank if _is_explained(work, cov, floor) else -1


@quick_entry
def factor_all(work: Cholesky, covariances: Stack, count: int) -> int:
    """Return the index of the first matrix that is not a covariance, or -1. `work.root` gets the last one's root."""
    rows = work.root
    for t in range(count):
        rank = factor(work, rows, covariances[t], 0.0)
        if rank < 0:
            return t
        for j in range(rank, work.n):
            fill(rows[j], rows[j], 0, work.n)
    return -1
