"""A Gaussian in square-root form.

The state is `mean + e @ rows + d @ flat`. The *sources* e are independent standard normals, and d have a flat prior, so
the covariance is rowsᵀ rows, plus infinity along `flat`. Every operation either maps the columns, appends sources, or
mixes sources orthogonally. None subtracts a covariance or inverts one.

Columns beyond the state are *passengers*. A smoother puts the previous step's sources there. They are mixed and
conditioned with the state at no cost in code, and end the step as the link that the backward pass follows.
"""

import math
from typing import NamedTuple

from .._compiled.jit import inline, kernel
from .._compiled.lanes import LANES, aligned, load_until, store, with_one
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Vector, as_matrix
from .algebra import add, dot, fill, multiply, padded, triangularise
from .exact import exact_dot, exact_product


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
    """Whether the sources have means of their own. See `update`."""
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
        return Root(
            mean + self.offsets[:n] @ rows if self.strained else mean, rows, self.flat[: self.diffuse, :n].copy()
        )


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
def stow(belief: Belief) -> None:
    """Put the offsets, and their response, beside the rows, to be mixed with them."""
    for j in range(belief.count):
        belief.rows[j, belief.width], belief.rows[j, belief.width + 1] = belief.offsets[j], belief.response[j]


@kernel
def unstow(belief: Belief) -> None:
    """Take them back."""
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
        stow(belief)
    triangularise(belief.rows, count, 0, n, carried, belief.scratch, 0.0)
    if count > width > n:
        triangularise(belief.rows[n:], count - n, n, width, carried, belief.scratch, 0.0)
    belief.count = min(count, width)
    if belief.strained:
        unstow(belief)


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
