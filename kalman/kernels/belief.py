"""A Gaussian in square-root form, and the one update that everything else calls.

The state is `mean + e @ rows + d @ flat`. The *sources* e are independent standard normals, and d have a flat prior, so
the covariance is rowsᵀ rows, plus infinity along `flat`. Every operation either maps the columns, appends sources, or
mixes sources orthogonally. None subtracts a covariance or inverts one.

Columns beyond the state are *passengers*. A smoother puts the previous step's sources there. They are mixed and
conditioned with the state at no cost in code, and end the step as the link that the backward pass follows.

A diffuse start can be nearly singular: a few days say little of a yearly cycle. The mean then swings out by many orders
of magnitude, and would lose its digits on the way back. Such a belief is *strained*: `mean` stays put, and updates move
the means of the sources instead, which are of ordinary size. They are folded back once the spread has come down.
"""

import math
from typing import NamedTuple

from .algebra import UNDERFLOW, add, dot, fill, multiply, padded, scale, sweep, triangularise
from .exact import exact_add, exact_dot, exact_product, isolate
from .jit import inline, kernel
from .lanes import LANES, aligned, load_until, store, with_one
from .structs import Struct
from .views import Matrix, Vector, as_matrix

LOG_TWO_PI = math.log(2 * math.pi)
STRAIN = 1e3
"""A belief is strained while an observation's terms cancel by more than this factor."""


class Root(NamedTuple):
    """A belief as plain arrays: `mean` (n,), `rows` (n, n) and `flat` (d, n)."""

    mean: Vector
    rows: Matrix
    flat: Matrix


class Belief(Struct):
    """What is known of a state."""

    n: int
    width: int
    """The state's columns and the passengers'."""
    count: int
    """Rows in use. Between operations, those beyond the first n move the passengers alone."""
    diffuse: int
    """Rows of `flat` in use."""
    loglik: float
    misfit: float
    """The sum of squared standardised innovations, which is part of `loglik`."""
    mean: Vector
    rows: Matrix
    flat: Matrix
    lead: Vector
    turns: Matrix
    scratch: Vector

    strained: bool
    was_strained: bool
    """Whether it ever was since it was loaded. If so, the gains do not give the means accurately."""
    offsets: Vector
    """The mean of each source."""
    response: Vector
    """How the offsets move with the observation in hand."""
    surplus: float
    """What they add to its prediction."""
    exposure: Vector
    """How much the observations that caused the strain make of each state, in standard deviations of their noise."""

    def __init__(self, n: int, columns: int) -> None:
        """Make room for n states and `columns` columns in all."""
        memory = aligned(6 * n + 4, columns + 2)
        super().__init__(n=n, width=n, count=n, mean=memory[0], flat=memory[1 : n + 1], lead=memory[n + 1])
        self.rows = memory[n + 2 :]
        work = aligned(6, 5 * n + 4 + columns)
        self.turns, (self.scratch, _, _, self.offsets, self.response, self.exposure) = work, work

    def load(self, root: Root, loglik: float = 0.0) -> None:
        """Start from a belief."""
        d, n = root.flat.shape
        self.n, self.width, self.count, self.diffuse = n, n, n, d
        self.loglik, self.misfit, self.surplus, self.strained, self.was_strained = loglik, 0.0, 0.0, False, False
        self.mean[:n], self.rows[:n, :n] = root.mean, root.rows
        if d:
            self.flat[:d, :n] = root.flat

    def root(self) -> Root:
        """Return a copy of the belief about the state."""
        n = self.n
        mean, rows = self.mean[:n].copy(), self.rows[:n, :n].copy()
        return Root(mean + self.offsets[:n] @ rows if self.strained else mean, rows, self.flat[: self.diffuse, :n].copy())


@inline
def assign(target: Belief, source: Belief) -> None:
    """Make one belief a copy of another."""
    target.n, target.width, target.count, target.diffuse = source.n, source.width, source.count, source.diffuse
    target.loglik, target.misfit = source.loglik, source.misfit
    width = source.width
    fill(target.mean, source.mean, width, width)
    for j in range(source.count):
        fill(target.rows[j], source.rows[j], width, width)
    for j in range(source.diffuse):
        fill(target.flat[j], source.flat[j], width, width)
    target.strained, target.was_strained, target.surplus = source.strained, source.was_strained, 0.0
    if source.strained:
        _assign_offsets(target, source)


@kernel
def _assign_offsets(target: Belief, source: Belief) -> None:
    for j in range(source.count):
        target.offsets[j], target.exposure[j] = source.offsets[j], source.exposure[j]


@kernel
def _stow(belief: Belief) -> None:
    """Put the offsets, and their response, beside the rows, to be mixed with them."""
    for j in range(belief.count):
        belief.rows[j, belief.width], belief.rows[j, belief.width + 1] = belief.offsets[j], belief.response[j]


@kernel
def _unstow(belief: Belief) -> None:
    for j in range(belief.count):
        belief.offsets[j], belief.response[j] = belief.rows[j, belief.width], belief.rows[j, belief.width + 1]


@kernel
def fold(belief: Belief, first: int) -> None:
    """Move the offsets of the sources from `first` on into the mean. With them all, the strain is over."""
    for j in range(first, belief.count):
        add(belief.mean, belief.offsets[j], belief.rows[j], belief.width)
        belief.offsets[j] = 0.0
    if first == 0:
        belief.strained, belief.surplus = False, 0.0


@inline
def map_mean(target: Belief, source: Belief, matrix: Matrix, width: int) -> None:
    """Set the target's mean to the source's, times a matrix with `width` columns."""
    multiply(as_matrix(target.mean, 0), as_matrix(source.mean, 0), matrix, 1, source.n, padded(width))


@inline
def map_spread(target: Belief, source: Belief, matrix: Matrix, width: int) -> None:
    """Do the same for the rows. Passengers are left behind."""
    n = source.n
    multiply(target.rows, source.rows, matrix, n, n, padded(width))
    for j in range(source.diffuse):
        exact_product(target.flat[j], source.flat[j], matrix, n, width, target.scratch)
    target.width, target.count, target.diffuse = width, n, source.diffuse


@inline
def _label(row: Vector, n: int, width: int, column: int) -> None:
    c = n & -LANES
    while c < width:
        store(row, c, with_one(load_until(row, c, n), column - c))
        c += LANES


@inline
def board_mean(belief: Belief) -> None:
    """Give the passengers their mean of zero."""
    _label(belief.mean, belief.n, 2 * belief.n + belief.diffuse, -1)


@inline
def board(belief: Belief) -> None:
    """Take the present sources on as passengers."""
    n = belief.n
    belief.width = width = 2 * n + belief.diffuse
    for j in range(n):
        _label(belief.rows[j], n, width, n + j)
    for j in range(belief.diffuse):
        _label(belief.flat[j], n, width, 2 * n + j)


@inline
def append(belief: Belief, rows: Matrix, count: int) -> None:
    """Add new sources of noise to the state."""
    for j in range(count):
        fill(belief.rows[belief.count + j], rows[j], belief.n, belief.width)
        belief.offsets[belief.count + j] = 0.0
    belief.count += count


@inline
def compress(belief: Belief) -> None:
    """Mix the sources so that the first n alone move the state."""
    n, width, count = belief.n, belief.width, belief.count
    carried = width + 2 * belief.strained
    if belief.strained:
        _stow(belief)
    triangularise(belief.rows, count, 0, n, carried, belief.scratch, 0.0)
    if count > width > n:
        triangularise(belief.rows[n:], count - n, n, width, carried, belief.scratch, 0.0)
    belief.count = min(count, width)
    if belief.strained:
        _unstow(belief)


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
        _stow(belief)
        lead[width + 1] = -1.0
    variance = sweep(belief.rows, belief.n, h, noise, belief.turns, lead, carried)
    if belief.strained:
        _unstow(belief)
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


@inline
def mean_of(belief: Belief, h: Vector) -> float:
    """Return the mean of h · x."""
    mean = dot(h, belief.mean, belief.n)
    for j in range(belief.n if belief.strained else 0):
        mean += belief.offsets[j] * dot(h, belief.rows[j], belief.n)
    return mean


@inline
def std_of(belief: Belief, i: int) -> float:
    """Return the standard deviation of one element, leaving flat sources aside."""
    variance = 0.0
    for j in range(belief.count):
        variance += belief.rows[j, i] ** 2
    return math.sqrt(variance)


@kernel
def variance_of(belief: Belief, h: Vector) -> float:
    """Return the variance of h · x."""
    for j in range(belief.diffuse):
        if exact_dot(belief.flat[j], h, belief.n) != 0.0:
            return math.inf
    variance = 0.0
    for j in range(belief.count):
        variance += dot(belief.rows[j], h, belief.n) ** 2
    return variance


@kernel
def has_settled(belief: Belief, before: Belief) -> bool:
    """Say whether the state's rows repeat an earlier belief's, to within rounding of each column's own size."""
    for i in range(belief.n):
        largest, change = 0.0, 0.0
        for j in range(belief.n):
            largest = max(largest, abs(belief.rows[j, i]))
            change = max(change, abs(belief.rows[j, i] - before.rows[j, i]))
        if change > 2e-14 * largest:
            return False
    return not (belief.diffuse or before.diffuse or belief.strained or before.strained)
