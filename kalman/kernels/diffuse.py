"""The diffuse phase: the augmented filter of de Jong (1991).

The filter runs as if δ, the part of the first state that has no prior, were known. It carries δ's effect on the mean as
the extra rows `diffuse`, which every step treats as it treats the mean. Each innovation is then

    v(δ) = v - w · δ,    where w = diffuse @ h,

and the standardised innovations make a least-squares problem in δ, which is kept as its QR factorisation. Nothing is
decided until `least_squares.py` solves that, so the result is as exact as a regression on the whole series.
"""

import math

from .._compiled.jit import kernel, quick_entry
from .._compiled.lanes import aligned
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Vector
from .algebra import EPSILON, UNDERFLOW, add, dot, fill, padded, scale, swap
from .belief import Belief, augment, compress, std_of
from .exact import exact_add, exact_dot, exact_rotate
from .origin import drop_diffuse, mix_two
from .products import multiply
from .qr import triangularise

ROUNDED_ZERO = 1e-13
"""A wave below this share of its radius is zero, as sin π is. Kept, it would seem to measure an unseen state."""
ALL_BUT_EXACT = 1.0 - 1e-12
"""An update that removes more of its signal's variance than this leaves only rounding error of δ's effect on it."""
LITTLE_NOISE = 1e-4
"""A state's own noise is swamped, within a step, if it is below this share of what other states feed it."""


class DiffuseWork(Struct):
    """Room to predict the diffuse rows."""

    bounds: Matrix
    sizes: Matrix
    terms: Matrix
    noise: Vector
    """About the variance that a step adds to each state."""

    def __init__(self, n: int) -> None:
        bounds, sizes, terms = aligned(3, n, n)
        super().__init__(bounds=bounds, sizes=sizes, terms=terms, noise=aligned(n))


@kernel
def _bound(bounds: Matrix, F: Matrix, n: int) -> None:
    """Set `bounds` to the rounding of F. That of a rotation goes by its radius, and builds up over a turn."""
    for i in range(n):
        for j in range(n):
            bounds[i, j] = EPSILON * abs(F[i, j])
    for i in range(n):
        for j in range(i):
            if abs(F[i, j] + F[j, i]) < ROUNDED_ZERO * abs(F[i, j]):
                radius = math.hypot(F[i, i], F[i, j])
                if abs(F[i, i] - F[j, j]) < ROUNDED_ZERO * radius:
                    bounds[i, i] = bounds[i, j] = bounds[j, i] = bounds[j, j] = ROUNDED_ZERO * radius


@quick_entry
def predict_diffuse(belief: Belief, before: Belief, transposed_F: Matrix, work: DiffuseWork, augmented: bool) -> None:
    """Carry the diffuse rows through a step. If none of them bears on the state any longer, drop them all."""
    n, d, matters = belief.n, before.d, False
    _bound(work.bounds, transposed_F, n)
    for j in range(d):
        for i in range(n):
            work.sizes[j, i] = abs(before.diffuse[j, i])
            matters |= work.sizes[j, i] != 0.0 or before.norms[j] != 0.0
    belief.age += 1
    if not matters:
        drop_diffuse(belief)
    multiply(belief.diffuse, before.diffuse, transposed_F, d, n, padded(n))
    multiply(work.terms, work.sizes, work.bounds, d, n, padded(n))
    for j in range(belief.d):
        for i in range(n):
            if abs(belief.diffuse[j, i]) < work.terms[j, i] + UNDERFLOW:
                belief.diffuse[j, i] = 0.0
        if augmented:
            augment(belief.diffuse[j], n, 2 * n + d, 2 * n + j)


@kernel
def _reach_of_noise(noise: Vector, transposed_F: Matrix, root: Matrix, rank: int, n: int) -> None:
    """Set `noise` to Q's diagonal. A state with little noise of its own gets that of the states which feed it."""
    for i in range(n):
        noise[i] = 0.0
        for j in range(rank):
            noise[i] += root[j, i] ** 2
    for _ in range(n):
        spreading = False
        for i in range(n):
            fed = 0.0
            for j in range(n):
                fed += transposed_F[j, i] ** 2 * noise[j] if j != i else 0.0
            if noise[i] < LITTLE_NOISE * fed:
                noise[i], spreading = fed, True
        if not spreading:
            break


@kernel
def _pivot(belief: Belief, row: Vector) -> int:
    """Return the state that a diffuse row moves most, in its standard deviations if they all have one; or -1."""
    pivot, best, best_std = -1, 0.0, 1.0
    for i in range(belief.n):
        if row[i] != 0.0:
            size, std = abs(row[i]), std_of(belief, i)
            if size > best if std == best_std else size * best_std > best * std:
                pivot, best, best_std = i, size, std
    return pivot


@quick_entry
def renew(belief: Belief, transposed_F: Matrix, noise_root: Matrix, rank: int, work: DiffuseWork) -> None:
    """Start afresh each δ that no observation has touched. A flat prior stays flat whatever is added to it.

    Each comes to stand for one state as it is now, so a leading gap of any length costs no digits. It also gets one
    step's worth of noise, or a precise first observation would outweigh all the later ones by any factor.
    """
    n, width, renewed = belief.n, belief.width, False
    for j in range(belief.d):
        row = belief.diffuse[j]
        pivot = _pivot(belief, row) if belief.norms[j] == 0.0 else -1
        belief.slack[j] = pivot
        if pivot < 0:
            continue
        jacobian = -math.log(abs(row[pivot]))
        belief.log_scales[j], belief.loglik = belief.log_scales[j] + jacobian, belief.loglik + jacobian
        scale(belief.origin[j], math.copysign(1.0, row[pivot]), belief.origin[j], n)
        scale(row, 1.0 / row[pivot], row, width)
        row[pivot], renewed = 1.0, True
        for k in range(belief.d):
            if k != j and belief.norms[k] == 0.0 and belief.diffuse[k, pivot] != 0.0:
                belief.log_scales[k] = mix_two(belief.cross, belief, k, 1.0, j, -belief.diffuse[k, pivot])
                fill(belief.origin[k], belief.cross, n, n)
                exact_add(belief.diffuse[k], -belief.diffuse[k, pivot], row, width)
        for k in range(belief.count):
            exact_add(belief.root[k], -belief.root[k, pivot], row, width)
    if renewed:
        _reach_of_noise(work.noise, transposed_F, noise_root, rank, n)
        for j in range(belief.d):
            if belief.slack[j] >= 0 and work.noise[int(belief.slack[j])] > 0.0:
                scale(belief.root[belief.count], math.sqrt(work.noise[int(belief.slack[j])]), belief.diffuse[j], width)
                belief.count += 1
        compress(belief)


@kernel
def _rotate_in(belief: Belief, row: Vector, trace: Vector) -> None:
    """Add a row to the least-squares problem by Givens rotations, which are written to `trace`."""
    d = belief.d
    for j in range(d):
        upper, cos, sin = belief.information[j], 1.0, 0.0
        if row[j] != 0.0:
            radius = math.hypot(upper[j], row[j])
            cos, sin = upper[j] / radius, row[j] / radius
            for k in range(j, d + 1):
                upper[k], row[k] = cos * upper[k] + sin * row[k], cos * row[k] - sin * upper[k]
        trace[2 * j], trace[2 * j + 1] = cos, sin


@kernel
def _rotate_out(belief: Belief, row: Vector) -> None:
    """Take a row out, by hyperbolic rotations. A pivot that cannot bear it is rounding error, as is the row there."""
    for j in range(belief.d):
        upper = belief.information[j]
        if 0.0 < abs(row[j]) < abs(upper[j]):
            sin = row[j] / upper[j]
            cos = math.sqrt((1.0 - sin) * (1.0 + sin))
            for k in range(j, belief.d + 1):
                upper[k] = (upper[k] - sin * row[k]) / cos
                row[k] = cos * row[k] - sin * upper[k]


@quick_entry
def update_diffuse(
    belief: Belief, h: Vector, gain: Vector, innovation: float, precision: float, trace: Vector
) -> float:
    """Follow an update of the root and the mean. Return the part of the NIS that no value of δ can explain.

    The precision is 1 / S, which is negative for a downdate. `trace` receives w, and then each rotation's cosine and
    sine.
    """
    n, d, row, weight = belief.n, belief.d, belief.information[belief.n], math.sqrt(abs(precision))
    is_exact = dot(h, gain, n) > ALL_BUT_EXACT
    for j in range(d):
        effect, w, terms = belief.diffuse[j], 0.0, 0.0
        for i in range(n):
            w, terms = w + effect[i] * h[i], terms + abs(effect[i] * h[i])
        for i in range(n if is_exact else 0):
            belief.cross[i] = effect[i]
        add(effect, -w, gain, belief.width)
        for i in range(n if is_exact else 0):
            if abs(effect[i]) < 4.0 * EPSILON * abs(belief.cross[i]):
                effect[i] = 0.0
        trace[j], row[j], belief.norms[j] = w, weight * w, math.hypot(belief.norms[j], weight * terms)
    row[d], belief.age, belief.due = weight * innovation, belief.age + 1, belief.due - 1
    if precision < 0.0:
        _rotate_out(belief, row)
    else:
        _rotate_in(belief, row, trace[d:])
    return math.copysign(row[d] * row[d], precision)


@quick_entry
def constrain(belief: Belief, h: Vector, innovation: float) -> bool:
    """Take in an observation with no variance given δ, by solving w · δ = v for one δ. Say whether there was one."""
    n, d, width, information = belief.n, belief.d, belief.width, belief.information
    last, slope = d - 1, 0.0
    for j in range(last, -1, -1):
        w = exact_dot(belief.diffuse[j], h, n)
        if j == last or w == 0.0:
            slope = w if j == last else slope
            continue
        radius = math.hypot(slope, w)
        cos, sin, slope = slope / radius, w / radius, radius
        exact_rotate(belief.diffuse[last], belief.diffuse[j], cos, sin, width)
        for i in range(d):
            a, b = information[i, last], information[i, j]
            information[i, last], information[i, j] = cos * a + sin * b, cos * b - sin * a
        a, b = belief.norms[last], belief.norms[j]
        belief.norms[last], belief.norms[j] = math.hypot(cos * a, sin * b), math.hypot(cos * b, sin * a)
        a = mix_two(belief.cross, belief, last, cos, j, sin)
        b = mix_two(belief.column, belief, j, cos, last, -sin)
        belief.log_scales[last], belief.log_scales[j] = a, b
        fill(belief.origin[last], belief.cross, n, n)
        fill(belief.origin[j], belief.column, n, n)
    if slope == 0.0:
        return False
    add(belief.mean, innovation / slope, belief.diffuse[last], width)
    for i in range(d):
        information[i, last], information[i, d] = information[i, d] - innovation / slope * information[i, last], 0.0
    triangularise(information, d, 0, d, d, belief.column, 0.0)
    _restore_diagonal(information, d)
    belief.nis += information[last, last] ** 2
    belief.loglik -= math.log(abs(slope)) + 0.5 * information[last, last] ** 2
    belief.d, belief.rank, belief.due = last, max(belief.rank - 1, 0), 0
    return True


@kernel
def _restore_diagonal(triangle: Matrix, n: int) -> None:
    """Move each row of an echelon form down to where its first element is on the diagonal."""
    for i in range(n - 1, -1, -1):
        first = i
        while first < n and triangle[i, first] == 0.0:
            first += 1
        if i < first < n:
            swap(triangle[i], triangle[first], n)
