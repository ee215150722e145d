"""Steps on a covariance matrix itself, for users who edit it between calls.

An edit such as `P[2:, 2:] *= 0.01` may leave a matrix that has no square root, and filterpy carries on. So these
steps, unlike all others, work on P. A *state* here is n + 1 padded rows: those of P, and then x. A step that fails
changes nothing.
"""

import math

import numpy as np

from ..._compiled.jit import inline, kernel, quick_entry
from ..._compiled.lanes import LANES, NARROW, aligned, load, store, with_one
from ..._compiled.objects import INTEGERS, address, array_ndim, axis, read_covariance, read_matrix, read_number, word
from ..._compiled.references import ARRAY_DATA, Object
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Stack, Vector, as_matrix, given, transposed
from ...kernels.algebra import add, copy, dot, fill, padded, scale
from ...kernels.products import multiply
from ...kernels.status import DONE, NOT_FINITE

SILENT, SINGULAR, UNREAD = -1, -2, -3
"""Every element of z is missing; S has no inverse; Python must convert an argument, or say what is wrong with it."""
PRESENT, PRIOR, POSTERIOR = range(3)


class Step(Struct):
    """Room to predict n states, and to update them by m elements."""

    n: int
    m: int
    states: Stack
    """The present state, and its copies after the last prediction and the last update."""
    record: Matrix
    """The rows of K, S and SI, and then y and z, from the last update that succeeded."""
    draft: Matrix
    found: Matrix
    """The state and the record that are being worked out."""
    F: Matrix
    Q: Matrix
    H: Matrix
    R: Matrix
    z: Vector
    M: Matrix
    """If given, the covariance of the process noise with the measurement's."""
    cross: Matrix
    flipped: Matrix
    """Hᵀ, and later Kᵀ."""
    work: Stack

    def __init__(self, n: int, m: int) -> None:
        super().__init__(n=n, m=m, states=aligned(3, n + 1, n), draft=aligned(n + 1, n), work=aligned(2, n, n))
        self.F, self.Q = np.zeros((2, n, n))
        self.H, self.R, self.z = np.zeros((m, n)), np.zeros((m, m)), np.zeros(m)
        self.found, self.record = aligned(2, n + 2 * m + 2, m)
        self.cross, self.flipped = aligned(2, max(n, m), max(n, m))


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
def _commit(step: Step, duplicate: int) -> int:
    """Make the draft the present state and one of its copies, if it is finite."""
    n, check = step.n, 0.0
    for i in range(n + 1):
        check += dot(step.draft[i], step.draft[i], n)
    if not math.isfinite(check):
        for i in range(n + 1):
            for j in range(n):
                if not math.isfinite(step.draft[i, j]):
                    return NOT_FINITE
    copy_rows(step.states[PRESENT], step.draft, n + 1, n)
    copy_rows(step.states[duplicate], step.draft, n + 1, n)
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
def propagate(step: Step, F: Matrix, Q: Matrix, drift: Vector, fading: float) -> int:
    """Set x ← F x + drift and P ← fading F P Fᵀ + Q."""
    n, state, draft, mirrored, half = step.n, step.states[PRESENT], step.draft, step.work[0], step.work[1]
    _transpose(mirrored, F, n, n)
    product(half, F, state, n, n, n)
    product(draft, half, mirrored, n, n, n)
    product(draft[n:], state[n:], mirrored, 1, n, n)
    for i in range(n):
        scale(draft[i], fading, draft[i], n)
        add(draft[i], 1.0, Q[i], n)
    add(draft[n], 1.0, drift, n if given(drift) else 0)
    return _commit(step, PRIOR)


@kernel
def innovate(step: Step, z: Vector, H: Matrix, R: Matrix) -> int:
    """Find the residual y, its covariance S with the inverse, and its covariance with the state."""
    n, m, state, silent = step.n, step.m, step.states[PRESENT], True
    S, y = step.found[n:], step.found[n + 2 * m]
    for i in range(m):
        y[i], step.found[n + 2 * m + 1, i] = z[i] - dot(H[i], state[n], n), z[i]
        silent &= math.isnan(z[i])
    if silent:
        copy_rows(step.states[POSTERIOR], state, n + 1, n)
        return SILENT
    _transpose(step.flipped, H, m, n)
    product(step.cross, state, step.flipped, n, n, m)
    for j in range(n if given(step.M) else 0):
        add(step.cross[j], 1.0, step.M[j], m)
    product(S, H, step.cross, m, n, m)
    for i in range(m):
        add(S[i], 1.0, R[i], m)
        for j in range(n if given(step.M) else 0):
            add(S[i], step.M[j, i], step.flipped[j], m)
    return DONE if invert(S[m:], S, m, z, 0.0) else SINGULAR


@kernel
def absorb(step: Step, z: Vector, H: Matrix, R: Matrix) -> int:
    """Finish an update, in Joseph's form: P ← (I - K H) P (I - K H)ᵀ + K R Kᵀ."""
    n, m, K = step.n, step.m, step.found
    state, draft, kept, half = step.states[PRESENT], step.draft, step.work[0], step.work[1]
    product(K, step.cross, K[n + m :], n, m, m)
    copy(draft[n], state[n], n)
    _transpose(step.flipped, K, n, m)
    for i in range(m):
        if not math.isnan(z[i]):
            add(draft[n], K[n + 2 * m, i], step.flipped[i], n)
    _transposed_product(kept, H, step.flipped, n, m)
    for j in range(n):  # The rows of (I - K H)ᵀ.
        for c in range(0, n, LANES):
            store(kept[j], c, with_one(NARROW, j - c) - load(kept[j], c, NARROW))
    product(half, state, kept, n, n, n)
    product(step.cross, R, step.flipped, m, m, n)
    _transposed_product(draft, kept, half, n, n)
    product(half, K, step.cross, n, m, n)
    for j in range(n):
        add(draft[j], 1.0, half[j], n)
    if given(step.M):
        _uncorrelate(step)
    outcome = _commit(step, POSTERIOR)
    if outcome == DONE:
        copy_rows(step.record, K, n + 2 * m + 2, m)
    return outcome


@kernel
def _uncorrelate(step: Step) -> None:
    """Take from Joseph's form the two terms in (I - K H) M Kᵀ that correlated noise adds."""
    n, draft, kept = step.n, step.draft, step.work[0]
    for j in range(n):
        for i in range(step.m):
            weight = 0.0
            for k in range(n):
                weight += kept[k, j] * step.M[k, i]
            for k in range(n):
                draft[j, k] -= weight * step.found[k, i]
                draft[k, j] -= weight * step.found[k, i]


@inline
def correct(step: Step, z: Vector, H: Matrix, R: Matrix) -> int:
    """Update the state by z. Elements that are NaN are left out."""
    outcome = innovate(step, z, H, R)
    return absorb(step, z, H, R) if outcome == DONE else outcome


@kernel
def _read(target: Matrix, thing: int, height: int, width: int) -> bool:
    """Do as `read_matrix` does, but take integers too, and a number as that times the identity."""
    if height == width and read_number(thing)[0]:
        return read_covariance(target, thing, width)
    ndim = array_ndim(thing, INTEGERS)
    if ndim != 1 and ndim != 2:
        return read_matrix(target, thing, height, width)
    (rows, down), (columns, across) = axis(thing, 0) if ndim == 2 else (1, 0), axis(thing, ndim - 1)
    if rows != height or columns != width:
        return False
    for i in range(height):
        for j in range(width):
            target[i, j] = word(word(thing + ARRAY_DATA) + i * down + j * across)
    return True


@quick_entry
def predict(step: Step, F: Object, Q: Object, drift: Vector, fading: float) -> int:
    """Predict with a user's matrices. The drift may be None."""
    if _read(step.F, address(F), step.n, step.n) and _read(step.Q, address(Q), step.n, step.n):
        return propagate(step, step.F, step.Q, drift, fading)
    return UNREAD


@quick_entry
def update(step: Step, z: Object, H: Object, R: Object, finish: bool) -> int:
    """Update by a user's z, which may be a column. Without `finish`, stop once S is in `found`."""
    m = step.m
    has_z = _read(as_matrix(step.z, m), address(z), 1, m) or _read(as_matrix(step.z, 1), address(z), m, 1)
    if not (has_z and _read(step.H, address(H), m, step.n) and _read(step.R, address(R), m, m)):
        return UNREAD
    return correct(step, step.z, step.H, step.R) if finish else innovate(step, step.z, step.H, step.R)


@quick_entry
def finish_update(step: Step) -> int:
    """Carry on with the inverse of S that the caller has put in `found`."""
    return absorb(step, step.z, step.H, step.R)
