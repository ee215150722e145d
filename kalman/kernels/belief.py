"""A Gaussian in square-root form, and the one update that everything else calls.

The state is `mean + e @ rows + d @ flat`. The *sources* e are independent standard normals, and d have a flat prior, so
the covariance is rowsᵀ rows, plus infinity along `flat`. Every operation either maps the columns, appends sources, or
mixes sources orthogonally. None subtracts a covariance or inverts one.

Columns beyond the state are *passengers*. A smoother puts the previous step's sources there. They are mixed and
conditioned with the state at no cost in code, and end the step as the link that the backward pass follows.
"""

import math
from typing import NamedTuple

from .algebra import UNDERFLOW, add, dot, fill, multiply, padded, reflect, scale, triangularise
from .exact import exact_add, exact_dot, exact_product, isolate
from .jit import inline, kernel
from .lanes import LANES, aligned, load_until, store, with_one
from .structs import Struct
from .views import Matrix, Vector, as_matrix

LOG_TWO_PI = math.log(2 * math.pi)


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
    with_noise: Matrix
    """A spare row for the noise of an observation, followed by `rows`."""
    scratch: Vector

    def __init__(self, n: int, columns: int) -> None:
        """Make room for n states and `columns` columns in all."""
        memory = aligned(6 * n + 4, columns)
        super().__init__(n=n, width=n, count=n, mean=memory[0], flat=memory[1 : n + 1], with_noise=memory[n + 1 :])
        self.rows, self.scratch = memory[n + 2 :], aligned(5 * n + 4 + columns)

    def load(self, root: Root, loglik: float = 0.0) -> None:
        """Start from a belief."""
        d, n = root.flat.shape
        self.n, self.width, self.count, self.diffuse = n, n, n, d
        self.loglik, self.misfit = loglik, 0.0
        self.mean[:n], self.rows[:n, :n] = root.mean, root.rows
        if d:
            self.flat[:d, :n] = root.flat

    def root(self) -> Root:
        """Return a copy of the belief about the state."""
        n = self.n
        return Root(self.mean[:n].copy(), self.rows[:n, :n].copy(), self.flat[: self.diffuse, :n].copy())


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
    belief.count += count


@inline
def compress(belief: Belief) -> None:
    """Mix the sources so that the first n alone move the state."""
    n, width, count = belief.n, belief.width, belief.count
    triangularise(belief.rows, count, 0, n, width, belief.scratch, 0.0)
    if count > width > n:
        triangularise(belief.rows[n:], count - n, n, width, width, belief.scratch, 0.0)
    belief.count = min(count, width)


@kernel
def _condition_in_the_limit(belief: Belief, h: Vector, noise: float, gain: Vector) -> tuple[float, float]:
    """Condition on an observation that meets a flat prior or has no noise. Otherwise return a variance of -1."""
    n, width = belief.n, belief.width
    slope = isolate(belief.flat, belief.diffuse, h, n, width, gain)
    if slope > 0.0:
        # The flat source takes whatever value explains the observation, and so inherits every other source's error.
        belief.diffuse -= 1
        for j in range(n):
            exact_add(belief.rows[j], -exact_dot(belief.rows[j], h, n), gain, width)
        scale(belief.rows[belief.count], math.sqrt(noise), gain, width)
        belief.count += 1
        compress(belief)
        return math.inf, -math.log(slope)
    if noise > 0.0:
        return -1.0, 0.0
    fill(gain, h, 0, width)
    std = isolate(belief.rows, n, h, n, width, gain)
    return std * std, -0.5 * LOG_TWO_PI - math.log(std) if std > 0.0 else 0.0


@inline
def condition(belief: Belief, h: Vector, noise: float, gain: Vector) -> tuple[float, float]:
    """Narrow the belief by one observation of h · x with that variance of noise: complete the square.

    This half of the update does not depend on the value observed. It sets `gain`, and returns the prior variance of
    h · x and the log-density of an innovation of zero. `shift` is the other half.
    """
    if belief.diffuse > 0 or noise < UNDERFLOW:
        variance, constant = _condition_in_the_limit(belief, h, noise, gain)
        if variance >= 0.0:
            return variance, constant
    # The innovation is f · (noise source, e). After the reflection it is ‖f‖ times the first source, now known.
    n, width, f, variance = belief.n, belief.width, belief.scratch, 0.0
    f[0] = math.sqrt(noise)
    for j in range(n):
        f[j + 1] = dot(belief.rows[j], h, n)
        variance += f[j + 1] * f[j + 1]
    fill(belief.with_noise[0], h, 0, width)
    std = reflect(belief.with_noise, f, n + 1, variance + noise, -1, width)
    scale(gain, 1.0 / std, belief.with_noise[0], width)
    return variance, -0.5 * LOG_TWO_PI - math.log(std)


@kernel
def loosen(belief: Belief, h: Vector, weight: float, variance: float, gain: Vector) -> None:
    """Add a negative precision to h · x, which has that variance. Set `gain` to the new covariance times h."""
    n, width, f, share = belief.n, belief.width, belief.scratch, 1.0 / (1.0 + weight * variance)
    fill(gain, h, 0, width)
    for j in range(n):
        f[j] = dot(belief.rows[j], h, n)
        add(gain, share * f[j], belief.rows[j], width)
    for j in range(n):
        add(belief.rows[j], -f[j] * weight / (1.0 + math.sqrt(share)), gain, width)


@inline
def shift(belief: Belief, gain: Vector, innovation: float) -> None:
    """Move the mean by an innovation."""
    add(belief.mean, innovation, gain, belief.width)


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
    return belief.diffuse == 0 and before.diffuse == 0
