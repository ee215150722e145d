"""The measure of the flat prior.

The diffuse log-likelihood integrates over those directions of the first state that the data determine, in that state's
own units. The filter rescales and mixes δ as it goes, so each δ keeps its *origin*: the direction of the first state
that it stands for, as a row of about unit size and the logarithm of a factor. The Jacobians go into the log-likelihood
as they arise, and the volume of the origins that are still undetermined is taken off when it is read.
"""

import math

from .._compiled.jit import inline, kernel
from .._compiled.views import Matrix, Vector
from .algebra import UNDERFLOW, add, dot, fill, scale
from .belief import Belief


@inline
def reset_origin(belief: Belief, j: int) -> None:
    """Let a δ stand for itself."""
    fill(belief.origin[j], belief.norms, 0, belief.n)
    belief.origin[j, j], belief.log_scales[j] = 1.0, 0.0


@kernel
def mix_origins(target: Vector, belief: Belief, weights: Vector) -> float:
    """Write the origin of a weighted sum of δ, and return the logarithm of its factor."""
    n, top, largest = belief.n, -math.inf, UNDERFLOW
    for j in range(belief.d):
        if weights[j] != 0.0:
            top = max(top, math.log(abs(weights[j])) + belief.log_scales[j])
    fill(target, weights, 0, n)
    for j in range(belief.d):
        if weights[j] != 0.0:
            share = math.exp(math.log(abs(weights[j])) + belief.log_scales[j] - top)
            add(target, math.copysign(share, weights[j]), belief.origin[j], n)
    for i in range(n):
        largest = max(largest, abs(target[i]))
    scale(target, 1.0 / largest, target, n)
    return top + math.log(largest)


@kernel
def mix_two(target: Vector, belief: Belief, j: int, a: float, k: int, b: float) -> float:
    """Do that for a δ[j] + b δ[k]."""
    weights = belief.rotations[0]
    fill(weights, weights, 0, belief.d)
    weights[j], weights[k] = a, b
    return mix_origins(target, belief, weights)


@kernel
def log_volume(rows: Matrix, count: int, n: int) -> float:
    """Return the logarithm of the volume that some rows span, which uses them up.

    Elimination comes before Gram-Schmidt, so that elements of very different sizes keep their digits.
    """
    total = 0.0
    for j in range(count):
        pivot = 0
        for i in range(n):
            pivot = i if abs(rows[j, i]) > abs(rows[j, pivot]) else pivot
        if abs(rows[j, pivot]) > UNDERFLOW:
            total += math.log(abs(rows[j, pivot]))
            scale(rows[j], 1.0 / rows[j, pivot], rows[j], n)
            for k in range(j + 1, count):
                add(rows[k], -rows[k, pivot], rows[j], n)
                rows[k, pivot] = 0.0
    for j in range(count):
        for k in range(j):
            add(rows[j], -dot(rows[j], rows[k], n), rows[k], n)
        length = math.sqrt(max(dot(rows[j], rows[j], n), UNDERFLOW))
        scale(rows[j], 1.0 / length, rows[j], n)
        total += math.log(length)
    return total


@kernel
def drop_diffuse(belief: Belief) -> None:
    """Give up every δ, when the data have said nothing of them and now never will."""
    belief.loglik -= log_volume(belief.origin, belief.d, belief.n)
    for j in range(belief.d):
        belief.loglik -= belief.log_scales[j]
    belief.d = 0
