"""A belief as one flat vector, which is how it is kept between calls.

After a header come the mean, the rows of the root and the diffuse rows, all of one width. Then, for each δ, come its
row of the information, its norm, its scale and its origin, in which all zeros say that it stands for itself.
"""

from .._compiled.jit import inline, quick_entry
from .._compiled.objects import address, read_covariance, read_vector
from .._compiled.references import Object
from .._compiled.views import Matrix, Vector
from .algebra import copy, dot, fill
from .belief import Belief
from .cholesky import Cholesky, factor
from .origin import reset_origin

LOGLIK, NIS, WIDTH, COUNT, DIFFUSE, RANK, AGE, DUE, HEADER = range(9)


@inline
def packed_size(width: int, count: int, d: int) -> int:
    """Return the length of a packed belief with so many columns, rows of its root, and diffuse rows."""
    return HEADER + (1 + count + d) * width + d * (d + 3 + width)


@quick_entry
def _pack_diffuse(packed: Vector, at: int, belief: Belief) -> None:
    width, d = belief.width, belief.d
    packed[RANK], packed[AGE], packed[DUE] = belief.rank, belief.age, belief.due
    for j in range(d):
        copy(packed[at + j * width :], belief.diffuse[j], width)
        row = packed[at + d * width + j * (d + 3 + width) :]
        copy(row, belief.information[j], d + 1)
        row[d + 1], row[d + 2] = belief.norms[j], belief.log_scales[j]
        for i in range(width):
            row[d + 3 + i] = belief.origin[j, i] if i < belief.n else 0.0


@quick_entry
def _unpack_diffuse(belief: Belief, packed: Vector, at: int) -> None:
    width, d = belief.width, belief.d
    belief.rank, belief.age, belief.due = int(packed[RANK]), int(packed[AGE]), int(packed[DUE])
    for j in range(d):
        fill(belief.diffuse[j], packed[at + j * width :], width, width)
        row = packed[at + d * width + j * (d + 3 + width) :]
        fill(belief.information[j], row, d + 1, d + 1)
        belief.norms[j], belief.log_scales[j] = row[d + 1], row[d + 2]
        fill(belief.origin[j], row[d + 3 :], belief.n, belief.n)
        if dot(belief.origin[j], belief.origin[j], belief.n) == 0.0:
            reset_origin(belief, j)


@inline
def pack_mean(packed: Vector, belief: Belief) -> None:
    """Write a belief over one that has the same root."""
    packed[LOGLIK], packed[NIS] = belief.loglik, belief.nis
    for i in range(belief.width):
        packed[HEADER + i] = belief.mean[i]


@inline
def pack(packed: Vector, belief: Belief) -> None:
    """Write a belief."""
    width, count = belief.width, belief.count
    pack_mean(packed, belief)
    packed[WIDTH], packed[COUNT], packed[DIFFUSE] = width, count, belief.d
    for j in range(count):
        copy(packed[HEADER + (j + 1) * width :], belief.root[j], width)
    if belief.d:
        _pack_diffuse(packed, HEADER + (count + 1) * width, belief)


@inline
def unpack(belief: Belief, packed: Vector) -> None:
    """Read a belief."""
    belief.width = width = int(packed[WIDTH])
    belief.count = count = int(packed[COUNT])
    belief.loglik, belief.nis, belief.d = packed[LOGLIK], packed[NIS], int(packed[DIFFUSE])
    fill(belief.mean, packed[HEADER:], width, width)
    for j in range(count):
        fill(belief.root[j], packed[HEADER + (j + 1) * width :], width, width)
    if belief.d:
        _unpack_diffuse(belief, packed, HEADER + (count + 1) * width)


@quick_entry
def pack_gaussian(packed: Vector, given: Matrix, work: Cholesky, mean: Object, cov: Object) -> bool:
    """Pack a mean and a covariance, if they are plain, finite and valid. `given` receives the covariance."""
    n, root = work.n, work.root
    if not (read_vector(packed[HEADER:], address(mean), n) and read_covariance(given, address(cov), n)):
        return False
    rank = factor(work, root, given, 0.0)
    packed[WIDTH] = packed[COUNT] = n
    for j in range(rank):
        copy(packed[HEADER + (j + 1) * n :], root[j], n)
    check = 0.0
    for i in range(n):
        check += 0.0 * packed[HEADER + i] + 0.0 * given[i, i]
    return rank >= 0 and check == 0.0
