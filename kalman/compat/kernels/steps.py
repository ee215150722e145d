"""Steps on a covariance matrix itself, for users who edit it between calls.

An edit such as `P[2:, 2:] *= 0.01` may leave a matrix that has no square root, and filterpy carries on. So these
steps, unlike all others, work on P. A *state* here is n + 1 padded rows: those of P, and then x. A step that fails
changes nothing.
"""

import math

import numpy as np

from ..._compiled.jit import inline, kernel, quick_entry
from ..._compiled.lanes import LANES, NARROW, aligned, load, store, with_one
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Stack, Vector, given, transposed
from ...kernels.algebra import add, copy, dot, fill, multiply, padded, scale
from ...kernels.status import DONE, NOT_FINITE

SILENT, SINGULAR = -1, -2
"""Every element of z is missing; S has no inverse."""


class Propagation(Struct):
    """The state, its copies after the last prediction and the last update, and the inputs of a prediction."""

    n: int
    fading: float
    F: Matrix
    Q: Matrix
    drift: Vector
    state: Matrix
    prior: Matrix
    post: Matrix
    draft: Matrix
    work: Stack

    def __init__(self, n: int) -> None:
        super().__init__(n=n, fading=1.0, F=np.zeros((n, n)), Q=np.zeros((n, n)), drift=np.zeros(n))
        self.memory = aligned(4, n + 1, n)
        self.state, self.prior, self.post, self.draft = self.memory
        self.work = aligned(2, n, n)


class Correction(Struct):
    """The inputs of an update by m elements, and what it finds."""

    m: int
    owner: Propagation
    H: Matrix
    R: Matrix
    z: Vector
    M: Matrix
    """If given, the covariance of the process noise with the measurement's."""
    found: Matrix
    """The rows of K, S and SI, and then y and z."""
    record: Matrix
    """The same, for the last update that succeeded."""
    cross: Matrix
    work: Matrix

    def __init__(self, owner: Propagation, m: int) -> None:
        n = owner.n
        super().__init__(m=m, owner=owner, H=np.zeros((m, n)), R=np.zeros((m, m)), z=np.zeros(m))
        self.found, self.record = aligned(2, n + 2 * m + 2, m)
        self.cross, self.work = aligned(2, max(n, m), max(n, m))


@inline
def _transpose(target: Matrix, source: Matrix, count: int, width: int) -> None:
    for i in range(count):
        for j in range(width):
            target[j, i] = source[i, j]


@kernel
def product(out: Matrix, a: Matrix, b: Matrix, count: int, inner: int, width: int) -> None:
    """Set padded rows to a @ b, where b's rows are padded too."""
    multiply(out, a, b, count, inner, padded(width))


@kernel
def _transposed_product(out: Matrix, a: Matrix, b: Matrix, n: int, inner: int) -> None:
    multiply(out, transposed(a), b, n, inner, padded(n))


@kernel
def copy_rows(target: Matrix, source: Matrix, count: int, width: int) -> None:
    """Set padded rows to a matrix."""
    for i in range(count):
        fill(target[i], source[i], width, width)


@kernel
def _commit(step: Propagation, duplicate: Matrix) -> int:
    """Make the draft the state, if it is finite."""
    n, check = step.n, 0.0
    for i in range(n + 1):
        check += dot(step.draft[i], step.draft[i], n)
    if not math.isfinite(check):
        for i in range(n + 1):
            for j in range(n):
                if not math.isfinite(step.draft[i, j]):
                    return NOT_FINITE
    copy_rows(step.state, step.draft, n + 1, n)
    copy_rows(duplicate, step.draft, n + 1, n)
    return DONE


@kernel
def invert(out: Matrix, matrix: Matrix, n: int, present: Vector, floor: float) -> bool:
    """Invert by Gauss-Jordan elimination down the diagonal, and say whether that was possible.

    An element gets a row and column of zeros if `present` is NaN there, or if its pivot has fallen to `floor` times its
    first value. The result is then a generalised inverse.
    """
    regular = True
    copy_rows(out, matrix, n, n)
    for k in range(n):
        pivot, absent = out[k, k], given(present) and math.isnan(present[k])
        if absent or abs(pivot) <= floor * abs(matrix[k, k]):
            regular &= absent
            for i in range(n):
                out[i, k] = out[k, i] = 0.0
            continue
        out[k, k] = 1.0
        scale(out[k], 1.0 / pivot, out[k], n)
        for i in range(n):
            if i != k and out[i, k] != 0.0:
                weight, out[i, k] = out[i, k], 0.0
                add(out[i], -weight, out[k], n)
    return regular


@kernel
def propagate(step: Propagation, F: Matrix, Q: Matrix, drift: Vector) -> int:
    """Set x ← F x + drift and P ← fading F P Fᵀ + Q."""
    n, draft, mirrored, half = step.n, step.draft, step.work[0], step.work[1]
    _transpose(mirrored, F, n, n)
    product(half, F, step.state, n, n, n)
    product(draft, half, mirrored, n, n, n)
    product(draft[n:], step.state[n:], mirrored, 1, n, n)
    for i in range(n):
        scale(draft[i], step.fading, draft[i], n)
        add(draft[i], 1.0, Q[i], n)
    add(draft[n], 1.0, drift, n)
    return _commit(step, step.prior)


@kernel
def innovate(step: Correction, z: Vector, H: Matrix, R: Matrix) -> int:
    """Find the residual y, its covariance S with the inverse, and its covariance with the state."""
    n, m, state, silent = step.owner.n, step.m, step.owner.state, True
    S, y = step.found[n:], step.found[n + 2 * m]
    for i in range(m):
        y[i], step.found[n + 2 * m + 1, i] = z[i] - dot(H[i], state[n], n), z[i]
        silent &= math.isnan(z[i])
    if silent:
        copy_rows(step.owner.post, state, n + 1, n)
        return SILENT
    _transpose(step.work, H, m, n)
    product(step.cross, state, step.work, n, n, m)
    for j in range(n if given(step.M) else 0):
        add(step.cross[j], 1.0, step.M[j], m)
    product(S, H, step.cross, m, n, m)
    for i in range(m):
        add(S[i], 1.0, R[i], m)
        for j in range(n if given(step.M) else 0):
            add(S[i], step.M[j, i], step.work[j], m)
    return DONE if invert(S[m:], S, m, z, 0.0) else SINGULAR


@kernel
def absorb(step: Correction, z: Vector, H: Matrix, R: Matrix) -> int:
    """Finish an update, in Joseph's form: P ← (I - K H) P (I - K H)ᵀ + K R Kᵀ."""
    owner, m, K = step.owner, step.m, step.found
    n, state, draft, kept, half = owner.n, owner.state, owner.draft, owner.work[0], owner.work[1]
    product(K, step.cross, K[n + m :], n, m, m)
    copy(draft[n], state[n], n)
    _transpose(step.work, K, n, m)
    for i in range(m):
        if not math.isnan(z[i]):
            add(draft[n], K[n + 2 * m, i], step.work[i], n)
    _transposed_product(kept, H, step.work, n, m)
    for j in range(n):  # The rows of (I - K H)ᵀ.
        for c in range(0, n, LANES):
            store(kept[j], c, with_one(NARROW, j - c) - load(kept[j], c, NARROW))
    product(half, state, kept, n, n, n)
    product(step.cross, R, step.work, m, m, n)
    _transposed_product(draft, kept, half, n, n)
    product(half, K, step.cross, n, m, n)
    for j in range(n):
        add(draft[j], 1.0, half[j], n)
    if given(step.M):
        _uncorrelate(step)
    outcome = _commit(owner, owner.post)
    if outcome == DONE:
        copy_rows(step.record, K, n + 2 * m + 2, m)
    return outcome


@kernel
def _uncorrelate(step: Correction) -> None:
    """Take from Joseph's form the two terms in (I - K H) M Kᵀ that correlated noise adds."""
    n, draft, kept = step.owner.n, step.owner.draft, step.owner.work[0]
    for j in range(n):
        for i in range(step.m):
            weight = 0.0
            for k in range(n):
                weight += kept[k, j] * step.M[k, i]
            for k in range(n):
                draft[j, k] -= weight * step.found[k, i]
                draft[k, j] -= weight * step.found[k, i]


@inline
def correct(step: Correction, z: Vector, H: Matrix, R: Matrix) -> int:
    """Update the state by z. Elements that are NaN are left out."""
    outcome = innovate(step, z, H, R)
    return absorb(step, z, H, R) if outcome == DONE else outcome


@quick_entry
def predict(step: Propagation) -> int:
    """Predict, with the step's own inputs."""
    return propagate(step, step.F, step.Q, step.drift)


@quick_entry
def update(step: Correction, begin: bool, finish: bool) -> int:
    """Update, with the step's own inputs. Between the two halves, a caller may put its own inverse in `found`."""
    outcome = innovate(step, step.z, step.H, step.R) if begin else DONE
    return absorb(step, step.z, step.H, step.R) if finish and outcome == DONE else outcome
