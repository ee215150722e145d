"""A Gaussian in square-root form.

    x = mean + e @ root + δ @ diffuse

The e are independent standard normals, so the covariance is rootᵀ root. Every operation maps the columns, appends rows
or mixes rows orthogonally. None subtracts a covariance or inverts one. The δ are the part of the first state that has
no prior, for as long as the diffuse phase lasts: see `diffuse.py`.

Columns beyond the state are *augmented*. A smoother puts the previous step's e and δ there. They are mixed and updated
with the state at no cost in code, and end the step as the link that the backward pass follows.
"""

import math

from .._compiled.abreast import is_abreast
from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.lanes import CACHE_LINE, LANES, NARROW, aligned, load_until, span, store, with_one
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Vector, as_matrix
from .algebra import dot, fill, padded
from .products import multiply
from .qr import BLOCK, TALL, triangularise_in_blocks

STEADY = 2e-14
"""A root has reached its steady state when a row changes it by less than this share, which is a few roundings."""


class Belief(Struct):
    """What is known of a state."""

    n: int
    width: int
    """The state's columns and the augmented ones."""
    count: int
    """Rows of `root` in use. Between operations, those beyond the first n move the augmented columns alone."""
    d: int
    """Rows of `diffuse` in use."""
    loglik: float
    nis: float
    """The sum of the normalised innovations squared, which is part of `loglik`."""
    mean: Vector
    root: Matrix
    diffuse: Matrix

    # What the data have said of δ.
    information: Matrix
    """A triangle U beside a column b: the least-squares problem U δ ≈ b."""
    norms: Vector
    """How long each column of that problem would be if none of its terms cancelled."""
    origin: Matrix
    log_scales: Vector
    """What each δ was at the first row: see `origin.py`."""
    rank: int
    age: int
    """How many steps have added their rounding to it."""
    due: int
    """The number of updates until the diffuse phase may next be over."""

    # In a *marginal* belief δ has been solved for, and the rows of `diffuse` are the undetermined directions.
    slack: Vector
    terms: Matrix
    tolerance: float
    """An element's rounding error is up to `slack` of its standard deviation, or `tolerance` of its `terms`."""

    cross: Vector
    rotations: Matrix
    column: Vector
    reflections: Matrix

    def __init__(self, n: int, columns: int, diffuse: bool = False, spare: int | None = None, series: int = 1) -> None:
        """Make room for n states and `columns` columns, and for `spare` more rows: by default two noises' worth.

        Several `series` lie abreast.
        """
        rows = max(n, columns) + 2 * n if spare is None else n + spare
        lines = (
            -(-padded(columns) * series // CACHE_LINE) | 1
        )  # An even number would crowd a column into few of its sets.
        memory, work = aligned(2 + rows + n * diffuse, lines * CACHE_LINE), aligned(5, max(rows, columns) * series)
        super().__init__(n=n, width=n, count=n, mean=memory[0], cross=memory[1], root=memory[2 : 2 + rows])
        self.rotations, self.column, self.slack = work[:3], work[3], work[4]
        if n >= TALL and series == 1:
            self.reflections = aligned(BLOCK, rows + LANES)
        if diffuse:
            self.terms = aligned(n, columns)
            self.diffuse, self.information = memory[2 + rows :], aligned(n + 1, n + 1)
            (self.norms, self.log_scales), self.origin = aligned(2, n), aligned(n, n)


@inline
def assign_root(target: Belief, source: Belief, width: int) -> None:
    """Copy a belief's first columns, but not its diffuse part."""
    target.n, target.width, target.count, target.d = source.n, width, source.count, 0
    target.loglik, target.nis = source.loglik, source.nis
    fill(target.mean, source.mean, width, width)
    for j in range(source.count):
        fill(target.root[j], source.root[j], width, width)


@quick_entry
def _assign_diffuse(target: Belief, source: Belief) -> None:
    target.d, target.rank, target.age, target.due = source.d, source.rank, source.age, source.due
    for j in range(source.d):
        fill(target.diffuse[j], source.diffuse[j], source.width, source.width)
        fill(target.information[j], source.information[j], source.d + 1, source.d + 1)
        fill(target.origin[j], source.origin[j], source.n, source.n)
        target.norms[j], target.log_scales[j] = source.norms[j], source.log_scales[j]


@inline
def assign(target: Belief, source: Belief) -> None:
    """Make one belief a copy of another."""
    assign_root(target, source, source.width)
    if source.d:
        _assign_diffuse(target, source)


@inline
def _padded(matrix: Matrix, width: int) -> int:
    return width if is_abreast(matrix) else padded(width)


@inline
def map_mean(target: Belief, source: Belief, matrix: Matrix, width: int) -> None:
    """Set the target's mean to the source's, times a matrix with `width` columns."""
    multiply(as_matrix(target.mean, 0), as_matrix(source.mean, 0), matrix, 1, source.n, _padded(matrix, width))


@inline
def map_root(target: Belief, source: Belief, matrix: Matrix, width: int) -> None:
    """Do the same for the root. Augmented columns are left behind."""
    multiply(target.root, source.root, matrix, source.n, source.n, _padded(matrix, width))
    target.width, target.count = width, source.n


@inline
def augment(row: Vector, n: int, width: int, column: int) -> None:
    """Give a row augmented columns up to `width`: zeros, and a 1 in that column if it is not -1."""
    c = n & -span(row, NARROW)
    while c < width:
        store(row, c, with_one(load_until(row, c, n), column - c))
        c += span(row, NARROW)


@inline
def append(belief: Belief, root: Matrix, count: int) -> None:
    """Add independent noise to the state."""
    for j in range(count):
        fill(belief.root[belief.count + j], root[j], belief.n, belief.width)
    belief.count += count


@inline
def compress(belief: Belief) -> None:
    """Mix the rows of the root so that the first n alone move the state."""
    n, width, count = belief.n, belief.width, belief.count
    triangularise_in_blocks(belief.root, count, 0, n, width, belief.column, 0.0, belief.reflections)
    if count > width > n:
        triangularise_in_blocks(belief.root[n:], count - n, n, width, width, belief.column, 0.0, belief.reflections)
    belief.count = min(count, width)


@quick_entry
def widen(belief: Belief, stds: Vector) -> None:
    """Add independent noise with those standard deviations to the state."""
    for j in range(belief.n):
        if stds[j] != 0.0:
            fill(belief.root[belief.count], stds, 0, belief.width)
            belief.root[belief.count, j] = stds[j]
            belief.count += 1
    compress(belief)


@inline
def std_of(belief: Belief, i: int) -> float:
    """Return the standard deviation of one element, given δ."""
    variance = 0.0
    for j in range(belief.count):
        variance += belief.root[j, i] ** 2
    return math.sqrt(variance)


@inline
def _rounding(marginal: Belief, j: int, i: int, std: float) -> float:
    return max(marginal.slack[j] * std, marginal.tolerance * marginal.terms[j, i])


@kernel
def is_undetermined(marginal: Belief, i: int) -> bool:
    """Say whether the data leave one element of a marginal belief open."""
    std, found = std_of(marginal, i), False
    for j in range(marginal.d):
        found |= abs(marginal.diffuse[j, i]) > _rounding(marginal, j, i, std)
    return found


@kernel
def is_determined(marginal: Belief) -> bool:
    """Say whether they leave none open."""
    found = True
    for i in range(marginal.n if marginal.d else 0):
        found &= not is_undetermined(marginal, i)
    return found


@inline
def variance_given_start(belief: Belief, h: Vector) -> float:
    """Return the variance of h · x, given δ."""
    variance = 0.0
    for j in range(belief.count):
        variance += dot(belief.root[j], h, belief.n) ** 2
    return variance


@kernel
def variance_of(marginal: Belief, h: Vector) -> float:
    """Return the variance of h · x under a marginal belief, which is infinite if the data leave it open."""
    stds = marginal.column
    for i in range(marginal.n if marginal.d else 0):
        stds[i] = std_of(marginal, i) if h[i] != 0.0 else 0.0
    for j in range(marginal.d):
        rounding = 0.0
        for i in range(marginal.n):
            rounding += abs(h[i]) * _rounding(marginal, j, i, stds[i])
        if abs(dot(marginal.diffuse[j], h, marginal.n)) > rounding:
            return math.inf
    return variance_given_start(marginal, h)


@kernel
def map_undetermined(target: Belief, source: Belief, matrix: Matrix, width: int) -> None:
    """Carry a marginal belief's open directions through a matrix, noting the terms of each sum."""
    target.d, target.tolerance = source.d, source.tolerance
    for j in range(source.d):
        fill(target.diffuse[j], source.mean, 0, width)
        fill(target.terms[j], source.mean, 0, width)
        for k in range(source.n):
            weight = source.diffuse[j, k]
            for i in range(width if weight != 0.0 else 0):
                target.diffuse[j, i] += weight * matrix[k, i]
                target.terms[j, i] += abs(weight * matrix[k, i])
        target.slack[j] = source.slack[j]


@kernel
def clean(marginal: Belief) -> None:
    """Set to zero what is only rounding error in the undetermined directions."""
    for i in range(marginal.n if marginal.d else 0):
        std = std_of(marginal, i)
        for j in range(marginal.d):
            if abs(marginal.diffuse[j, i]) <= _rounding(marginal, j, i, std):
                marginal.diffuse[j, i] = 0.0


@kernel
def is_steady(belief: Belief, before: Belief) -> bool:
    """Say whether the state's root repeats an earlier belief's, to within rounding of each column's own size."""
    for i in range(belief.n):
        largest, change = 0.0, 0.0
        for j in range(belief.n):
            largest = max(largest, abs(belief.root[j, i]))
            change = max(change, abs(belief.root[j, i] - before.root[j, i]))
        if change > STEADY * largest:
            return False
    return not (belief.d or before.d)
