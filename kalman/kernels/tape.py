"""What the forward pass leaves for the backward one: each row's belief, passengers included.

Records are packed end to end and read from the end. A full one holds the rows that move only passengers, the n rows,
the flat rows, the mean, and a last number that gives its shape. While the covariance stands still, a record is just
the mean and, negated, where the last full one ends.
"""

from .._compiled.jit import inline
from .._compiled.structs import Struct
from .._compiled.views import Vector
from .algebra import copy
from .belief import Belief

_BASE = 1 << 16


class Tape(Struct):
    """One block of records."""

    data: Vector
    end: int
    limit: int
    """Beyond this there may be no room for another record."""
    last_full: int
    draws: int
    """How many random numbers a sampled path takes."""


@inline
def record(tape: Tape, belief: Belief, mean_only: bool) -> None:
    """Append a belief."""
    n, width, data, at = belief.n, belief.width, tape.data, tape.end
    full = not mean_only or at == 0
    if full:
        for j in range(n, belief.count):
            copy(data[at:], belief.rows[j][n:], width - n)
            at += width - n
        for j in range(n + belief.diffuse):
            copy(data[at:], belief.rows[j] if j < n else belief.flat[j - n], width)
            at += width
        tape.last_full = at + width + 1
    copy(data[at:], belief.mean, width)
    data[at + width] = (belief.diffuse * _BASE + belief.count - n) * _BASE + width if full else -tape.last_full
    tape.end = at + width + 1
    tape.draws += belief.count - n


@inline
def shape_at(tape: Tape, end: int) -> tuple[int, int, int, int]:
    """Describe the record that ends there: where its full record ends, its width, passenger rows and flat rows."""
    full = end if tape.data[end - 1] > 0.0 else int(-tape.data[end - 1])
    code = int(tape.data[full - 1])
    return full, code & (_BASE - 1), (code >> 16) & (_BASE - 1), code >> 32
