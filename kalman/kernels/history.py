"""A log of a non-Gaussian filter's recent steps, as linear moves and scalar observations, so they can be run again.

Each row of the log has a kind, four numbers and a vector. An observation's kind is its family, and its vector is h. A
move's vector is its drift, and unless it repeats the last move's matrices, the rows of Fᵀ and of Q's root follow it.
"""

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.structs import Struct
from .._compiled.views import Matrix, Vector, given
from .algebra import copy
from .families import ABSENT, GAUSSIAN, OWN, STUDENT
from .sensors import Sensors

KIND, Y, OFFSET, SIZE, SHAPE, VECTOR = range(6)
"""The columns. For a Gaussian observation, the size is the variance."""
NEW_MOVE, SAME_MOVE, MATRIX_ROW = -2, -3, -4


@inline
def step_size(n: int, m: int) -> int:
    """Return the most rows that one step takes: a move, a linearisation error, a jump and m observations."""
    return 3 * (2 * n + 1) + m


class History(Struct):
    """One block of the log."""

    rows: Matrix
    count: int
    capacity: int
    last_move: int
    """The row after the last `NEW_MOVE`, or zero."""


@kernel
def _element(transposed_F: Matrix, root: Matrix, rank: int, n: int, i: int, j: int) -> float:
    if i >= n:
        return root[i - n, j] if i - n < rank else 0.0
    return transposed_F[i, j] if given(transposed_F) else 1.0 * (i == j)


@quick_entry
def log_move(history: History, transposed_F: Matrix, root: Matrix, rank: int, drift: Vector, n: int) -> None:
    """Log a prediction. With no F, it only adds noise."""
    rows, at, is_same = history.rows, history.count, history.last_move > 0
    for j in range(n):
        rows[at, VECTOR + j] = drift[j] if given(drift) else 0.0
    for i in range(2 * n if is_same else 0):
        for j in range(n):
            is_same &= rows[history.last_move + i, VECTOR + j] == _element(transposed_F, root, rank, n, i, j)
    rows[at, KIND], history.count = SAME_MOVE if is_same else NEW_MOVE, at + 1
    if not is_same:
        history.last_move, history.count = at + 1, at + 1 + 2 * n
        for i in range(2 * n):
            rows[at + 1 + i, KIND] = MATRIX_ROW
            for j in range(n):
                rows[at + 1 + i, VECTOR + j] = _element(transposed_F, root, rank, n, i, j)


@quick_entry
def log_update(history: History, sensors: Sensors, t: int) -> None:
    """Log the elements of the update that has just been made."""
    for i in range(sensors.m):
        family, row = sensors.family[i], history.rows[history.count]
        if family == GAUSSIAN:
            row[Y], row[OFFSET], row[SIZE], row[SHAPE] = sensors.value[i], 0.0, sensors.noise[i], 0.0
        elif family != ABSENT:
            row[Y], row[OFFSET] = sensors.sites.y[i] if family == STUDENT else sensors.y[t, i], sensors.offset[i]
            row[SIZE], row[SHAPE] = sensors.values.size[t, i], sensors.values.shape[t, i]
            row[SHAPE] += sensors.stream.first_density if family == OWN and given(sensors.stream) else 0
        else:
            continue
        copy(row[VECTOR:], sensors.design[i] if family == GAUSSIAN else sensors.H[i], sensors.n)
        row[KIND], history.count = family, history.count + 1
