"""The one update that everything else calls: by a single observation of h · x.

A diffuse start can be nearly singular: a few days say little of a yearly cycle. The mean then swings out by many orders
of magnitude, and would lose its digits on the way back. Such a belief is *strained*: `mean` stays put, and updates move
the means of the sources instead, which are of ordinary size. They are folded back once the spread has come down.
"""

import math

from .._compiled.jit import inline, kernel
from .._compiled.views import Vector
from .algebra import UNDERFLOW, add, dot, fill, scale, sweep
from .belief import Belief, compress, fold, std_of, stow, unstow
from .exact import exact_add, exact_dot, isolate

LOG_TWO_PI = math.log(2 * math.pi)
STRAIN = 1e3
"""A belief is strained while an observation's terms cancel by more than this factor."""


@kernel
def _notice_strain(belief: Belief, h: Vector, std: float, gain: Vector) -> None:
    """Start or extend the strain, if the terms of h · gain, which is 1, are large."""
    terms = 0.0
    for i in range(belief.n):
        terms += abs(h[i] * gain[i])
    if terms > STRAIN:
        for j in range(0 if belief.strained else belief.count):
            belief.offsets[j] = belief.exposure[j] = 0.0
        for i in range(belief.n):
            belief.exposure[i] = max(belief.exposure[i], abs(h[i]) / std)
        belief.strained = belief.was_strained = True


@kernel
def _condition_exactly(belief: Belief, h: Vector, gain: Vector) -> tuple[float, float]:
    """Condition on an observation that has no noise."""
    n, width = belief.n, belief.width
    if belief.strained:
        fold(belief, 0)
    slope = isolate(belief.flat, belief.diffuse, h, n, width, gain)
    if slope > 0.0:
        belief.diffuse -= 1
        for j in range(n):
            exact_add(belief.rows[j], -exact_dot(belief.rows[j], h, n), gain, width)
        return math.inf, -math.log(slope)
    fill(gain, h, 0, width)
    std = isolate(belief.rows, n, h, n, width, gain)
    return std * std, -0.5 * LOG_TWO_PI - math.log(std) if std > 0.0 else 0.0


@kernel
def _resolve(belief: Belief, h: Vector, noise: float, variance: float, gain: Vector) -> float:
    """If a flat source bears on the observation, let it explain the value, and return its slope. Otherwise zero.

    The innovation's source is then not known after all. It stays, and the flat source inherits its error.
    """
    width, new, std, lead = belief.width, belief.count, math.sqrt(variance + noise), belief.lead
    slope = isolate(belief.flat, belief.diffuse, h, belief.n, width, gain)
    if slope > 0.0:
        if not belief.strained:
            # Had it been strained all along, the sweep would have found these.
            lead[width], lead[width + 1] = 0.0, -1.0
            for j in range(new):
                belief.response[j] = belief.turns[2, j] if j < belief.n and belief.turns[0, j] != 0.0 else 0.0
        _notice_strain(belief, h, math.sqrt(noise), gain)
        scale(belief.rows[new], 1.0 / std, lead, width)
        add(belief.rows[new], -std, gain, width)
        belief.offsets[new], belief.response[new] = lead[width] / std, lead[width + 1] / std
        belief.count, belief.diffuse = new + 1, belief.diffuse - 1
        compress(belief)
    return slope


@inline
def condition(belief: Belief, h: Vector, noise: float, gain: Vector) -> tuple[float, float]:
    """Narrow the belief by one observation of h · x with that variance of noise: complete the square.

    This half of the update does not depend on the value observed. It sets `gain`, and returns the prior variance of
    h · x and the log-density of an innovation of zero. `shift` is the other half.
    """
    if noise < UNDERFLOW:
        return _condition_exactly(belief, h, gain)
    # After the sweep the innovation depends on one source alone, which is therefore known, and is dropped.
    width, lead = belief.width, belief.lead
    carried = width + 2 * belief.strained
    fill(lead, h, 0, carried)
    if belief.strained:
        fill(belief.response, h, 0, belief.count)
        stow(belief)
        lead[width + 1] = -1.0
    variance = sweep(belief.rows, belief.n, h, noise, belief.turns, lead, carried)
    if belief.strained:
        unstow(belief)
        belief.surplus = lead[width]
    if belief.diffuse > 0:
        slope = _resolve(belief, h, noise, variance, gain)
        if slope > 0.0:
            return math.inf, -math.log(slope)
    scale(gain, 1.0 / (variance + noise), lead, width)
    return variance, -0.5 * (LOG_TWO_PI + math.log(variance + noise))


@kernel
def loosen(belief: Belief, h: Vector, weight: float, variance: float, gain: Vector) -> None:
    """Add a negative precision to h · x, which has that variance. Set `gain` to the new covariance times h.

    The belief must not be strained.
    """
    n, width, f, share = belief.n, belief.width, belief.scratch, 1.0 / (1.0 + weight * variance)
    fill(gain, h, 0, width)
    for j in range(n):
        f[j] = dot(belief.rows[j], h, n)
        add(gain, share * f[j], belief.rows[j], width)
    for j in range(n):
        add(belief.rows[j], -f[j] * weight / (1.0 + math.sqrt(share)), gain, width)


@kernel
def _shift_offsets(belief: Belief, gap: float) -> None:
    strain = 0.0
    for j in range(belief.count):
        belief.offsets[j] += gap * belief.response[j]
    for i in range(belief.n):
        strain += belief.exposure[i] * std_of(belief, i)
    fold(belief, belief.n if belief.diffuse or strain > STRAIN else 0)


@inline
def shift(belief: Belief, gain: Vector, gap: float) -> float:
    """Take in the value observed, given as its gap from h · `mean`, and return the innovation."""
    innovation = gap - belief.surplus
    if belief.strained:
        _shift_offsets(belief, gap)
    else:
        add(belief.mean, gap, gain, belief.width)
    return innovation
