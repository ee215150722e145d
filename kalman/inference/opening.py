"""The first counts of a filter that has no prior, which are weighed together.

A filter expands each likelihood once, at the mode of that moment. While the state is barely determined those modes lie
far from where it will end, and zeros alone have no mode at all. So the filter keeps its opening rows, and from time to
time finds their joint mode and carries on from that, until the state is well determined.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..kernels import status
from ..kernels.families import ABSENT
from ..kernels.filter import pack_prior
from ..kernels.least_squares import WELL_CONDITIONED, solve
from ..kernels.packing import DIFFUSE, LOGLIK, packed_size
from ..kernels.stream import NEVER
from .engine import Engine
from .history import Log, replay
from .laplace_smoother import LaplaceSmoother

GROWTH = 1.2
"""The rows are weighed again whenever their number has grown by this factor, so the time stays linear."""
EAGER = 32
"""Up to so many held-back rows, each may be the one that gives them all a mode, and is tried."""


@dataclass
class Opening:
    """The belief before the opening's first update, where that is in the log, and how the search stands.

    Attributes:
        first: The row of the log, counted through all its blocks.
        updates, solved: How many updates there have been, in all and by the last joint solution.
        held: How many of them were held back.
        is_exact: Whether each count so far has been fitted exactly, so that a joint solution would change nothing.
        waiting: Whether some counts have no mode yet.
        varied: Whether those have differed, as they must to hold each other back.
    """

    start: Array
    first: int
    open_directions: int
    updates: int = 0
    solved: int = 0
    held: int = 0
    last_held: Array | None = None
    is_exact: bool = True
    waiting: bool = False
    varied: bool = False

    @classmethod
    def begin(cls, engine: Engine, sensors: Any, logged: int) -> "Opening":
        """Start from the prior of the update that the engine has just made, after which the log has so many rows."""
        n = engine.system.n
        pack_prior.call(engine.scratch.address, start := np.zeros(packed_size(n, n, n)))
        return cls(start, logged - int(np.count_nonzero(sensors.family != ABSENT)), n)

    def _is_promising(self, outcome: int, y: Array, open_directions: int) -> bool:
        """Say whether this update may have given the held-back counts a mode."""
        promising, self.open_directions = open_directions < self.open_directions, open_directions
        if outcome == status.HELD_BACK:
            differs = self.last_held is not None and not np.array_equal(y, self.last_held, equal_nan=True)
            self.held, self.last_held, self.waiting = self.held + 1, y.copy(), True
            self.varied = self.varied or differs or (promising and self.updates > 1)
            promising = promising or (self.varied and (differs or self.held < EAGER))
        return self.waiting and promising

    def follow(
        self, engine: Engine, outcome: int, y: Array, history: Log, count: int, own: list[Any]
    ) -> tuple[Any, bool]:
        """Take note of an update. Return a better belief, or None, and whether the opening goes on."""
        scratch, self.updates = engine.scratch, self.updates + 1
        belief, solution = scratch.belief, scratch.solution
        if belief.d:
            solve.call(solution.address, belief.address)
        is_sound = outcome == status.DONE and solution.smallest > WELL_CONDITIONED if belief.d else True
        promising = self._is_promising(outcome, y, belief.d and belief.d - solution.rank)
        self.is_exact = self.is_exact and outcome == status.UNDETERMINED and len(y) == 1
        is_due = promising or (is_sound and not self.waiting) or self.updates >= GROWTH * self.solved
        if self.is_exact or self.updates == 1 or not is_due:
            return None, self.waiting or not is_sound
        better = self._solve(engine, np.concatenate([block.rows for block in history.blocks(count)]), own)
        return better, self.waiting or not (is_sound or not better[DIFFUSE])

    def _solve(self, engine: Engine, rows: Array, own: list[Any]) -> Array:
        solver = replay(rows, self.first, self.start, own, engine.method, True)
        solver.scratch.alike_from = 0 if engine.scratch.t > engine.scratch.alike_from else NEVER
        mode = LaplaceSmoother(solver)
        mode.climb()
        if solver.channel.method.moments:
            mode.propagate()
        mode.evidence()
        self.solved, self.waiting, better = self.updates, mode.held_back, solver.conclude()[1]
        better[LOGLIK] += self.start[LOGLIK]
        return better
