"""Solving the diffuse phase's least-squares problem, and ending that phase.

The problem U δ ≈ b is factored again with its columns scaled and pivoted, which reveals its rank in any units. That
gives δ a posterior, and the state a *marginal* belief. The filter itself carries on from the marginal belief, and so
costs no more than one with a prior, only once that loses no digits.
"""

import math

import numpy as np

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.structs import Struct
from .._compiled.views import Integers, Vector, given
from .algebra import EPSILON, LOG_TWO_PI, add, fill, padded, scale
from .belief import Belief, assign, assign_root, clean, compress, is_determined, map_undetermined, std_of
from .origin import log_volume, mix_origins, reset_origin
from .packing import pack
from .products import multiply
from .qr import triangularise

ROUNDING = 1e-13
"""A scaled pivot below this is rounding error. So is a new one below `DRIFT` for each step, as phases drift apart."""
DRIFT = 4 * EPSILON
MARGIN = 100.0
"""How far above the rounding error a δ's effect on a state must be to leave that state undetermined. If the smallest
pivot is near that, the bar is halfway from rounding to the pivot, or it would let every state through."""
WELL_CONDITIONED = 1e-2
"""With every scaled pivot above this, ending the diffuse phase costs two digits at most."""
HARMLESS = 1e3
"""So does ending it when that widens no state by more than this factor, whatever rows are still to come."""
RETRY = 16
"""A phase that cannot end yet is tried again once it is older by one part in so many, so the tries cost little."""


class LeastSquares(Struct):
    """The solution of one belief's problem."""

    order: Integers
    rank: int
    smallest: float
    """The last scaled pivot."""
    start: Belief
    """The posterior of δ, as a marginal belief. Its `information` has the pivoted factorisation."""
    marginal: Belief
    """That of the state."""
    replaced: Belief
    """If given, `collapse` copies here the belief that it replaces, and sets `has_replaced`."""
    has_replaced: bool

    def __init__(self, n: int, columns: int) -> None:
        super().__init__(order=np.zeros(n, np.int64), start=Belief(n, n, True, 0), marginal=Belief(n, columns, True))


@kernel
def _factor(solution: LeastSquares, belief: Belief) -> None:
    """QR with column pivoting."""
    d, R, order, column = belief.d, solution.start.information, solution.order, solution.start.column
    for j in range(d):
        order[j], column[j] = j, 1.0 / belief.norms[j] if belief.norms[j] > 0.0 else 0.0
    for i in range(d):
        fill(R[i], belief.information[i], d + 1, d + 1)
        for j in range(i, d):
            R[i, j] *= column[j]
    solution.rank, solution.smallest = 0, 1.0
    for k in range(d):
        pivot, largest = k, 0.0
        for j in range(k, d):
            squares = 0.0
            for i in range(k, d):
                squares += R[i, j] * R[i, j]
            if squares > largest:
                pivot, largest = j, squares
        if not math.sqrt(largest) > ROUNDING + (0.0 if k < belief.rank else DRIFT * belief.age):
            break
        order[k], order[pivot] = order[pivot], order[k]
        for i in range(d):
            R[i, k], R[i, pivot] = R[i, pivot], R[i, k]
        triangularise(R[k:], d - k, k, k + 1, d + 1, column, 0.0)
        solution.rank, solution.smallest = k + 1, R[k, k]


@quick_entry
def solve(solution: LeastSquares, belief: Belief) -> None:
    """Find the posterior of δ: a solution, a root of its covariance, and the directions that the data leave open."""
    _factor(solution, belief)
    d, rank, order, start, norms = belief.d, solution.rank, solution.order, solution.start, belief.norms
    R, scaled, rounding = start.information, start.column, ROUNDING + DRIFT * belief.age
    start.n, start.width, start.count, start.d = d, d, rank, d - rank
    start.tolerance = 4.0 * rounding * math.sqrt(1.0 + belief.age)
    fill(start.mean, scaled, 0, d)
    for k in range(rank - 1, -1, -1):  # Back substitution.
        scaled[k] = R[k, d]
        for j in range(k + 1, rank):
            scaled[k] -= R[k, j] * scaled[j]
        scaled[k] /= R[k, k]
        start.mean[order[k]] = scaled[k] / norms[order[k]]
    for k in range(d):  # The rows of R⁻ᵀ, and then those of the null space.
        row = start.root[k] if k < rank else start.diffuse[k - rank]
        fill(row, scaled, 0, d)
        for i in range(min(k, rank)):
            add(row, -R[i, k] * (1.0 if k < rank else norms[order[k]]), start.root[i], d)
        if k < rank:
            row[order[k]] = 1.0 / norms[order[k]]
            scale(row, 1.0 / R[k, k], row, d)
        else:
            row[order[k]] = 1.0
            start.slack[k - rank] = norms[order[k]] * min(MARGIN * rounding, math.sqrt(EPSILON * solution.smallest))


@quick_entry
def marginalise(solution: LeastSquares, belief: Belief, width: int) -> Belief:
    """Return the marginal belief about the first `width` columns. Its `loglik` lacks the integral over δ."""
    solve(solution, belief)
    start, marginal, d = solution.start, solution.marginal, belief.d
    assign_root(marginal, belief, width)
    for j in range(d):
        add(marginal.mean, start.mean[j], belief.diffuse[j], width)
    multiply(marginal.root[belief.count :], start.root, belief.diffuse, start.count, d, padded(width))
    map_undetermined(marginal, start, belief.diffuse, width)
    marginal.count = belief.count + start.count
    for k in range(solution.rank, d):
        marginal.nis += start.information[k, d] ** 2
    return marginal


@inline
def marginal_of(solution: LeastSquares, belief: Belief) -> Belief:
    """Return the marginal belief about the state, which after the diffuse phase is the belief itself."""
    return marginalise(solution, belief, belief.n) if belief.d else belief


@quick_entry
def diffuse_loglik(solution: LeastSquares, belief: Belief) -> float:
    """Return the log-likelihood, integrated over the δ that the data determine. The problem must have been solved."""
    start, R, d, loglik = solution.start, solution.start.information, belief.d, belief.loglik
    for k in range(d):
        j = solution.order[k]
        if k < solution.rank:
            loglik += 0.5 * LOG_TWO_PI - math.log(R[k, k] * belief.norms[j])
        else:
            loglik -= 0.5 * R[k, d] ** 2
    # The integral is across the null space, and not along the axes that were pivots.
    clean(start)
    for j in range(start.d):
        loglik -= mix_origins(R[j], belief, start.diffuse[j])
    return loglik - log_volume(R, start.d, belief.n)


@quick_entry
def collapse(solution: LeastSquares, belief: Belief) -> None:
    """Carry on from the marginal belief. The directions that are still open start a new problem."""
    if given(solution.replaced):
        assign(solution.replaced, belief)
        solution.has_replaced = True
    marginal = marginalise(solution, belief, belief.width)
    marginal.loglik = diffuse_loglik(solution, belief)
    clean(marginal)
    assign_root(belief, marginal, marginal.width)
    compress(belief)
    belief.d, belief.rank, belief.age, belief.due = marginal.d, 0, 0, 0
    for j in range(marginal.d):
        fill(belief.diffuse[j], marginal.diffuse[j], belief.width, belief.width)
        fill(belief.information[j], belief.norms, 0, marginal.d + 1)
        belief.norms[j] = 0.0
        reset_origin(belief, j)


@quick_entry
def collapse_if_safe(solution: LeastSquares, belief: Belief, more_of_the_same: bool) -> bool:
    """End the diffuse phase if that loses no digits, and say whether it did.

    A well-conditioned problem is enough if the rows to come are like those so far. It is not if a regressor may still
    grow by many orders of magnitude, because its coefficient is then far out and would come back with no digits.
    """
    marginal = marginalise(solution, belief, belief.n)
    belief.rank, belief.due = solution.rank, max(marginal.d, belief.age // RETRY)
    if not is_determined(marginal):
        return False
    is_harmless = True
    for i in range(belief.n):
        is_harmless &= std_of(marginal, i) <= HARMLESS * std_of(belief, i)
    if is_harmless or (more_of_the_same and solution.smallest > WELL_CONDITIONED):
        collapse(solution, belief)
        return True
    return False


@quick_entry
def collapse_if_determined(solution: LeastSquares, belief: Belief) -> None:
    """End it as soon as the state is determined, for the sake of a function that must be linearised there."""
    if is_determined(marginalise(solution, belief, belief.n)):
        collapse(solution, belief)


@quick_entry
def pack_marginal(packed: Vector, belief: Belief, solution: LeastSquares) -> None:
    """Pack the marginal belief about the state alone, as a `Gaussian` holds it. That uses the belief up."""
    belief.width = belief.count = belief.n
    if belief.d:
        collapse(solution, belief)
    belief.loglik = belief.nis = 0.0
    pack(packed, belief)
