"""A start that is stationary, and the derivatives that it passes on to F and Q.

Its covariance solves P = F P Fᵀ + Q. If G is the derivative in P, and Λ solves Λ = Fᵀ Λ F + G, then Q gains the
derivative Λ, and F gains 2 Λ F P.
"""

import numpy as np

from ..._compiled.jit import inline, quick_entry
from ..._compiled.lanes import aligned
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Stack, Vector, transposed
from ...kernels.algebra import copy, fill, padded
from ...kernels.cholesky import Cholesky, factor
from ...kernels.discretise import sum_long_run
from ...kernels.packing import HEADER
from ...kernels.products import multiply


class Start(Struct):
    """The start of n states, k of which are stationary."""

    n: int
    k: int
    states: Integers
    long_run: Matrix
    """Their covariance."""
    matrices: Matrix
    work: Stack
    cov: Matrix
    cholesky: Cholesky

    def __init__(self, n: int, states: Integers) -> None:
        k = len(states)
        super().__init__(n=n, k=k, states=states, cov=np.zeros((n, n)), cholesky=Cholesky(n))
        self.work, self.matrices, self.long_run = aligned(2, k, k), aligned(2 * k, k), aligned(k, k)


@inline
def _take_block(start: Start, block: Matrix, matrix: Matrix) -> None:
    for i in range(start.k):
        for j in range(start.k):
            block[i, j] = matrix[start.states[i], start.states[j]]


@quick_entry
def pack_start(start: Start, packed: Vector, mean: Vector, cov: Matrix, F: Matrix, Q: Matrix) -> bool:
    """Put a mean and a covariance into a packed belief, with the long run of F and Q added. Say if that could be."""
    n, k, states, summed = start.n, start.k, start.states, start.matrices[start.k :]
    _take_block(start, start.matrices, F)
    _take_block(start, summed, Q)
    if k and not sum_long_run(start.matrices, start.work, k):
        return False
    for i in range(n):
        copy(start.cov[i], cov[i], n)
    for i in range(k):
        for j in range(k):
            start.long_run[i, j] = start.cov[states[i], states[j]] = 0.5 * (summed[i, j] + summed[j, i])
    root = start.cholesky.root
    rank = factor(start.cholesky, root, start.cov, 0.0)
    copy(packed[HEADER:], mean, n)
    for j in range(n):
        fill(root[j], root[j], n if j < rank else 0, n)
        copy(packed[HEADER + (j + 1) * n :], root[j], n)
    return rank >= 0


@quick_entry
def pass_on(start: Start, F: Matrix, by_start: Matrix, by_F: Matrix, by_Q: Matrix) -> None:
    """Add what the derivative in the last start's covariance means for F and Q."""
    k, states, adjoint, block, product = start.k, start.states, start.matrices[start.k :], start.work[0], start.work[1]
    _take_block(start, start.matrices, transposed(F))
    _take_block(start, adjoint, by_start)
    sum_long_run(start.matrices, start.work, k)
    _take_block(start, block, F)
    multiply(product, block, start.long_run, k, k, padded(k))
    multiply(block, adjoint, product, k, k, padded(k))
    for i in range(k):
        for j in range(k):
            by_Q[states[i], states[j]] += adjoint[i, j]
            by_F[states[i], states[j]] += 2.0 * block[i, j]
