"""What the forward pass leaves for the backward one: each row's belief, with its augmented columns.

Records are packed end to end and read from the end. A full one holds the rows that move only augmented columns, the n
rows of the root, the diffuse rows, the mean, and a last number that gives its shape. In the steady state a record is
just the mean and, negated, where the last full one ends.
"""

from .._compiled.jit import inline
from .._compiled.lanes import LANES
from .._compiled.structs import Struct
from .._compiled.views import Vector
from .algebra import copy
from .belief import Belief

_BITS = 16
_MASK = (1 << _BITS) - 1


def record_size(n: int, d: int) -> int:
    """Return the most numbers in a record with d diffuse rows, and the lanes that may be read beyond its end."""
    return (n + d) ** 2 + (n + d + 1) * (2 * n + d) + 1 + LANES * (d == n)


@inline
def _code(width: int, extra: int, d: int) -> int:
    return (((d << _BITS) + extra) << _BITS) + width


def record_of(n: int, width: int, extra: int, d: int) -> tuple[int, int]:
    """Return the length of a full record, and its last number."""
    return extra * (width - n) + (n + d + 1) * width + 1, _code(width, extra, d)


class Records(Struct):
    """One block of records."""

    data: Vector
    end: int
    limit: int
    """Beyond this there may be no room for another."""
    last_full: int
    draws: int
    """How many random numbers a sampled path takes."""


@inline
def record(records: Records, belief: Belief, mean_only: bool) -> None:
    """Append a belief."""
    n, width, data, at = belief.n, belief.width, records.data, records.end
    full = not mean_only or at == 0
    if full:
        for j in range(n, belief.count):
            copy(data[at:], belief.root[j][n:], width - n)
            at += width - n
        for j in range(n + belief.d):
            copy(data[at:], belief.root[j] if j < n else belief.diffuse[j - n], width)
            at += width
        records.last_full = at + width + 1
    copy(data[at:], belief.mean, width)
    data[at + width] = float(_code(width, belief.count - n, belief.d) if full else -records.last_full)
    records.end = at + width + 1
    records.draws += belief.count - n


@inline
def locate(records: Records, end: int, n: int) -> tuple[int, int, int, int, int]:
    """Describe the record that ends there.

    Return where its root starts, its width, how many rows come before the root and how many diffuse ones after it, and
    where the record before it ends.
    """
    full = end if records.data[end - 1] > 0.0 else -int(records.data[end - 1])
    code = int(records.data[full - 1])
    width, extra, d = code & _MASK, (code >> _BITS) & _MASK, code >> (2 * _BITS)
    start = full - 1 - (n + d + 1) * width
    return start, width, extra, d, start - extra * (width - n) if full == end else end - 1 - width
