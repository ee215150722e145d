"""The first non-Gaussian readings of a filter that has no prior, which are weighed together.

A filter expands each likelihood once, at the mode of that moment. While the state is barely determined those modes lie
far from where it will end, and zeros alone have no mode at all. So the filter keeps its opening rows, and from time to
time finds their joint mode and carries on from that, until the state is well determined.

Under heavy tails the first reading of each season is believed, and if it is wild the later ones all seem so. There the
joint mode is found only when an outlier disputes such a reading.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..kernels import status
from ..kernels.families import ABSENT
from ..kernels.filter import pack_prior
from ..kernels.least_squares import solve
from ..kernels.packing import DIFFUSE, DUE, packed_size
from ..kernels.stream import NEVER
from .engine import Engine
from .history import Log, replay
from .kernels.opening import conclude_solution, goes_on, is_due, is_sound, outvotes
from .laplace_smoother import LaplaceSmoother, SearchError


def _fit_sites(mode: LaplaceSmoother, start: Array | None) -> None:
    mode.climb(start)
    if mode.engine.channel.method.moments:
        mode.propagate()


def _fits_all(mode: LaplaceSmoother, start: Array | None) -> bool:
    """Say whether a search ends with every reading in use. From the data, a very wild one can drag the path too far."""
    with contextlib.suppress(SearchError):
        _fit_sites(mode, start)
        if not mode.held_back:
            return True
    mode.take_series()
    return False


@dataclass
class Opening:
    """The belief before the opening's first update, where that is in the log, and how the search stands.

    Attributes:
        first: The row of the log, counted through all its blocks.
        updates, solved: How many updates there have been, in all and by the last joint solution.
        until: The update at which it is to end, or zero while the state is not yet determined.
        held: How many updates were held back.
        has_counts: Whether there have been any. If not, it only watches for a wild first reading.
        is_exact: Whether each count so far has been fitted exactly, so that a joint solution would change nothing.
        waiting: Whether some counts have no mode yet.
        varied: Whether those have differed, as they must to hold each other back.
    """

    start: Array
    first: int
    open_directions: int
    updates: int = 0
    solved: int = 0
    until: int = 0
    held: int = 0
    last_held: Array | None = None
    has_counts: bool = False
    is_exact: bool = True
    waiting: bool = False
    varied: bool = False

    @classmethod
    def begin(cls, engine: Engine, sensors: Any, logged: int) -> "Opening":
        """Start from the prior of the update that the engine has just made, after which the log has so many rows."""
        n = engine.system.n
        pack_prior.call(engine.scratch.address, start := np.zeros(packed_size(n, n, n)))
        return cls(start, logged - int(np.count_nonzero(sensors.family != ABSENT)), n)

    def follow(
        self, engine: Engine, outcome: int, y: Array, history: Log, count: int, own: list[Any]
    ) -> tuple[Any, bool]:
        """Take note of an update. Return a better belief, or None, and whether the opening goes on."""
        scratch, differs = engine.scratch, False
        if scratch.belief.d:
            solve.call(scratch.solution.address, scratch.belief.address)
        if outcome == status.HELD_BACK:
            differs = self.last_held is not None and not np.array_equal(y, self.last_held, equal_nan=True)
            self.last_held = y.copy()
        was_sound = is_sound(scratch, outcome)
        if not is_due(self, scratch, outcome, differs, len(y)):
            return None, goes_on(self, scratch, was_sound, True)
        better = self._solve(engine, np.concatenate([block.rows for block in history.blocks(count)]), own)
        return better, goes_on(self, scratch, was_sound, bool(scratch.belief.d if better is None else better[DIFFUSE]))

    def _solve(self, engine: Engine, rows: Array, own: list[Any]) -> Array | None:
        """Return the belief at the joint mode, unless that is sought only to outvote a reading and does not."""
        start, n = self.start.copy(), engine.system.n
        start[DUE], self.solved = NEVER, self.updates
        solver = replay(rows, self.first, start, own, engine.method, True)
        mode = LaplaceSmoother(solver)
        if self.has_counts:
            _fit_sites(mode, None)
        elif not (_fits_all(mode, None) or _fits_all(mode, mode.robust_start())):
            return None
        mode.evidence()
        if not (self.has_counts or outvotes.call(solver.scratch.address, engine.scratch.address, start)):
            return None
        self.waiting, better = mode.held_back, np.zeros(packed_size(n, n, n))
        conclude_solution.call(solver.scratch.address, engine.scratch.address, start, better)
        return better
