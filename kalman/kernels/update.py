"""The Kalman update by one scalar observation of h · x, which every other update calls.

    S = h P hᵀ + r        K = P hᵀ / S        x ← x + K (y - h · x)        P ← P - K S Kᵀ

It is done on the square root of P, by the method of Carlson (1973). The innovation is √r e₀ + (root h) · e. Rotations
mix the rows until it depends on one alone, which is then known: that row gives the gain, and is dropped. They work up
from the last row, so a triangle stays one, and a vague prior and a precise sensor lose no digits.
"""

import math
from typing import Any

from .._compiled.abreast import somewhere
from .._compiled.jit import inline, kernel, quick_entry, shared_entry
from .._compiled.lanes import MEDIUM, NARROW, WIDE, load, span, store
from .._compiled.views import Matrix, Vector
from .algebra import UNDERFLOW, add, dot, fill, scale
from .belief import Belief
from .exact import isolate
from .products import SHORT, project


@inline
def _rotate_columns(root: Matrix, n: int, rotations: Matrix, cross: Vector, c: int, zero: Any) -> int:
    f, keep, give = rotations[0], rotations[1], rotations[2]
    weighted = zero
    for j in range(n - 1, -1, -1):
        if somewhere(f[j] != 0.0):
            row = load(root[j], c, zero)
            store(root[j], c, keep[j] * row - give[j] * weighted)
            weighted += f[j] * row
    store(cross, c, weighted)
    return c + span(root, zero)


@shared_entry
def _rotate_wide(root: Matrix, n: int, rotations: Matrix, cross: Vector, width: int, is_triangle: bool) -> int:
    c, lanes = 0, span(root, NARROW)
    while width - c > 3 * lanes:
        c = _rotate_columns(root, min(n, c + span(root, WIDE)) if is_triangle else n, rotations, cross, c, WIDE)
    if width - c > lanes:
        c = _rotate_columns(root, n, rotations, cross, c, MEDIUM)
    return c


@inline
def _rotation(f: Any, before: Any, over_stds: Any) -> tuple[Any, Any]:
    """Return what a row keeps and gives. It adds f² to the variance `before`; `over_stds` is 1 / √(before · after)."""
    return before * over_stds, f * over_stds


@shared_entry
def _plan_wide(
    root: Matrix, h: Vector, noise: float, rotations: Matrix, height: int, reach: int, is_triangle: bool
) -> float:
    """Find the rotations of many rows, with their square roots a set of lanes at a time. Return S."""
    f, before, after, variance = rotations[0], rotations[1], rotations[2], noise
    project(f, root, h, height, reach, is_triangle)
    for j in range(height - 1, -1, -1):
        before[j] = variance
        after[j] = variance = variance + f[j] * f[j]
    for c in range(0, height, span(f, NARROW)):
        over_stds = 1.0 / (math.sqrt(load(before, c, NARROW)) * math.sqrt(load(after, c, NARROW)))
        keep, give = _rotation(load(f, c, NARROW), load(before, c, NARROW), over_stds)
        store(before, c, keep)
        store(after, c, give)
    return variance


@quick_entry
def _update_exactly(belief: Belief, h: Vector, gain: Vector) -> float:
    fill(gain, h, 0, belief.width)
    return isolate(belief.root, belief.n, h, belief.n, belief.width, gain) ** 2


@inline
def update_root(belief: Belief, h: Vector, noise: float, gain: Vector, is_triangle: bool) -> float:
    """Do the half of the update that does not depend on y: set the gain K, narrow the root, and return S."""
    if noise < UNDERFLOW:
        return _update_exactly(belief, h, gain)
    n, width, root, rotations, cross = belief.n, belief.width, belief.root, belief.rotations, belief.cross
    variance, reach = noise, n
    while reach > span(h, NARROW) and not somewhere(h[reach - 1] != 0.0):
        reach -= 1
    height = min(n, reach) if is_triangle else n
    if n > SHORT and height >= 4:
        variance = _plan_wide(root, h, noise, rotations, height, reach, is_triangle)
    else:
        over_std = 1.0 / math.sqrt(noise)
        for j in range(height - 1, -1, -1):
            rotations[0, j] = f = dot(root[j], h, reach)
            if somewhere(f != 0.0):
                before, over_before = variance, over_std
                variance += f * f
                over_std = 1.0 / math.sqrt(variance)
                rotations[1, j], rotations[2, j] = _rotation(f, before, over_before * over_std)
    c = _rotate_wide(root, height, rotations, cross, width, is_triangle) if width > span(root, NARROW) else 0
    if c < width:
        _rotate_columns(root, height, rotations, cross, c, NARROW)
    scale(gain, 1.0 / variance, cross, width)
    return variance


@inline
def update_mean(belief: Belief, gain: Vector, innovation: float) -> None:
    """Do the other half."""
    add(belief.mean, innovation, gain, belief.width)


@kernel
def downdate_root(belief: Belief, h: Vector, weight: float, variance: float, gain: Vector) -> float:
    """Do as `update_root` does for a noise of negative precision, where h · x has that variance."""
    n, width, f, share = belief.n, belief.width, belief.column, 1.0 / (1.0 + weight * variance)
    fill(gain, h, 0, width)
    for j in range(n):
        f[j] = dot(belief.root[j], h, n)
        add(gain, share * f[j], belief.root[j], width)
    for j in range(n):
        add(belief.root[j], -f[j] * weight / (1.0 + math.sqrt(share)), gain, width)
    scale(gain, weight, gain, width)
    return variance + 1.0 / weight
