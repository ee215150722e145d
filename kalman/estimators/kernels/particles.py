"""Weighing particles by observations, and resampling them."""

import math

from ..._compiled.jit import call, entry
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Vector
from ...kernels import families, status
from ...kernels.sites import Density


class Evidence(Struct):
    """One observed element, and the signal that each particle gives it."""

    count: int
    family: int
    y: float
    size: float
    shape: float
    density: Density
    signal: Vector
    log_weights: Vector


@entry
def add_evidence(evidence: Evidence) -> int:
    """Add the log-likelihood of the element to each particle's log-weight."""
    family, y, size, shape, density = evidence.family, evidence.y, evidence.size, evidence.shape, evidence.density
    if not families.is_possible(family, y, size):
        return status.BAD_OBSERVATION
    if size == 0.0:  # With no exposure or no trials, y says nothing.
        return status.DONE
    constant, centre = families.constant(family, y, size, shape), families.centre(family, y, size, shape)
    for p in range(evidence.count):
        if family != families.OWN:
            value = constant + families.expand(family, y, evidence.signal[p] - centre, size, shape)[0]
        else:
            density.y, density.signal, density.derivatives = y, evidence.signal[p], False
            if call(density.hooks[int(shape)], density) or not density.value < math.inf:
                return status.FUNCTION_FAILED
            value = density.value
        evidence.log_weights[p] += value
    return status.DONE


@entry
def add_squares(log_weights: Vector, errors: Matrix, count: int, whitening: Matrix, rank: int, m: int) -> None:
    """Add the Gaussian log-likelihood of each particle's errors, less its constant. Those with no weight may be NaN."""
    for p in range(count):
        for i in range(rank):
            white = 0.0
            for j in range(m):
                white += whitening[i, j] * errors[p, j] if whitening[i, j] != 0.0 else 0.0
            log_weights[p] -= 0.5 * white * white


@entry
def choose_systematically(chosen: Integers, weights: Vector, count: int, offset: float) -> None:
    """Lay the weights end to end, and choose the particle under each of `count` evenly spaced marks."""
    for mark in range(count):
        chosen[mark] = 0
    end = 0.0
    for p in range(count - 1):  # A search for each mark would be a branch that the processor cannot predict.
        end += weights[p]
        first = math.ceil(end * count - offset)
        if first < count:
            chosen[first] = p + 1
    for mark in range(1, count):
        chosen[mark] = max(chosen[mark], chosen[mark - 1])
