"""A non-Gaussian filter's recent steps, kept so that they can be weighed again together, or by another method."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Mask
from ..kernels import history as log
from ..kernels.families import GAUSSIAN, SITES
from ..kernels.sensors import SensorValues
from ..model.dynamics import Dynamics
from ..model.model import Model
from ..observe import Normal, Observation
from .engine import Engine
from .layout import SensorLayout
from .series import Series
from .system import System

STEPS = 128
"""About how many steps a block of the log holds. A filter's first approximations have faded after so many."""


class Block(NamedTuple):
    """Some rows of the log, and the packed belief before them."""

    start: Array
    rows: Array


class Log:
    """The blocks of a scratch's `History`: the present one, and at least the one before it."""

    def __init__(self, scratch: Any, n: int) -> None:
        self.n = n
        self.closed: list[Block] = []
        self.start: Any = None
        self.history = scratch.history = log.History()

    def open_block(self, start: Array, m: int, count: int, keep_all: bool) -> None:
        """Close the present block after `count` rows, and open another from that belief."""
        if self.start is not None:
            self.closed = [*(self.closed if keep_all else ()), Block(self.start, self.history.rows[:count])]
        history, self.start = self.history, start
        history.capacity, history.count, history.last_move = STEPS * (m + 1) + 4 * log.step_size(self.n, m), 0, 0
        history.rows = np.zeros((history.capacity, log.VECTOR + self.n))

    def resume(self, closed: list[Block], last: Block) -> tuple[int, int]:
        """Go on from some blocks. Return the present one's count of rows, and its `last_move`."""
        count, moves = len(last.rows), np.flatnonzero(last.rows[:, log.KIND] == log.NEW_MOVE)
        self.open_block(last.start, max(1, count // STEPS), 0, False)
        self.closed, self.history.rows[:count] = closed, last.rows
        return count, moves[-1] + 1 if len(moves) else 0

    def blocks(self, count: int) -> list[Block]:
        """Return them all, oldest first."""
        return [*self.closed, Block(self.start, self.history.rows[:count])]


def is_move(rows: Array) -> Mask:
    """Mark the rows of a log that are predictions."""
    return np.isin(rows[:, log.KIND], (log.NEW_MOVE, log.SAME_MOVE))


def is_reading(rows: Array) -> Mask:
    """Mark those that are observations."""
    return np.isin(rows[:, log.KIND], (GAUSSIAN, *SITES))


def checked_rows(rows: Array, n: int) -> Array:
    """Return a block's rows, which may have come from a damaged file."""
    kinds = rows[:, log.KIND] if rows.shape[1] == log.VECTOR + n else np.full(1, np.nan)
    matrix_rows = (np.flatnonzero(kinds == log.NEW_MOVE)[:, None] + np.arange(1, 2 * n + 1)).ravel()
    is_known = np.isin(kinds, [log.NEW_MOVE, log.SAME_MOVE, log.MATRIX_ROW, GAUSSIAN, *SITES]).all()
    if not (is_known and np.array_equal(matrix_rows, np.flatnonzero(kinds == log.MATRIX_ROW))):
        raise ValueError(f"the log is not one of {n} states")
    return rows


@dataclass(frozen=True, eq=False)
class _Moves(Dynamics):
    matrices: tuple[Array, Array, Array]

    def discrete_form(self) -> tuple[Array, Array, Array]:
        return self.matrices


class _Scalars:
    """The measurement model of a log: one element, whose family may change from row to row."""

    is_gaussian = is_nonlinear = needs_linearising = sees_only_directions = False
    families = ()

    def __init__(self, rows: Array, own: list[Observation]) -> None:
        offset, size, shape = (rows[:, k, None].copy() for k in (log.OFFSET, log.SIZE, log.SHAPE))
        self._values = SensorValues(offset=offset, variance=size, size=size, shape=shape, varying=True, what_varies="")
        self._values.H = rows[:, None, log.VECTOR :].copy()
        self._values.family = np.where(is_reading(rows), rows[:, log.KIND], GAUSSIAN).astype(np.int64)[:, None]
        self.own = own

    def values(self, rows: Any) -> SensorValues:
        return self._values

    def layout(self, values: Any, sigma_points: bool, moments: bool, gates: Any, streams: bool) -> SensorLayout:
        return SensorLayout((0, 1), True, False, False, False, (False,), (0, 0, 0), moments)


def replay(rows: Array, first: int, start: Array, own: list[Observation], method: Any, smooths: bool) -> Engine:
    """Return an engine that is to take a log from row `first` on, with a row for each move and observation."""
    n, kinds = rows.shape[1] - log.VECTOR, rows[:, log.KIND]
    matrices = np.concatenate(
        [[[np.eye(n), np.zeros((n, n))]], rows[kinds == log.MATRIX_ROW, log.VECTOR :].reshape(-1, 2, n, n)]
    )
    kept = np.flatnonzero(kinds != log.MATRIX_ROW)
    kept = kept[kept >= first]
    steps, moves = rows[kept], is_move(rows[kept])
    transposed_F, root = matrices[np.cumsum(kinds == log.NEW_MOVE)[kept] * moves].swapaxes(0, 1)
    drift = np.where(moves[:, None], steps[:, log.VECTOR :], 0.0)[:, :, None]
    system = System(Model(_Moves((transposed_F.mT, root.mT @ root, drift)), Normal(1.0)))
    measurement: Any = _Scalars(steps, own)
    engine = Engine(system, measurement, {}, method, start=start, smooths=smooths)
    engine.load(
        Series(
            np.where(moves, np.nan, steps[:, log.Y])[:, None], moves[:, None].astype(float), np.ones((len(steps), 1))
        )
    )
    return engine
