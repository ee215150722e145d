"""The forward pass that keeps records, and the backward pass over them."""

from typing import Any

import numpy as np

from .._compiled.structs import UNSET
from ..arrays import Array
from ..kernels.outputs import Output
from ..kernels.records import Records, record_size
from ..kernels.smoother import begin_backward, smooth_rows
from .engine import Engine
from .layout import backward_blueprint
from .stretches import Stretches

BLOCK = 1 << 21
"""Numbers in a block of records. It is long enough for the system to map it in huge pages."""


def new_records(n: int, rows: int, diffuse: bool) -> Records:
    """Return a block with room for that many records, within reason, if the diffuse phase is short."""
    longest, usual = record_size(n, n), record_size(n, 0)
    data = np.empty(min((rows - 1) * usual + min(rows, 4 * n) * longest * diffuse, BLOCK) + longest)
    return Records(data=data, limit=len(data) - longest)


class Smoother:
    """Runs an engine over the series that it has loaded, forwards and then backwards.

    A long series goes `in_stretches` where that is quicker. It then has one backward pass, and no samples.
    """

    def __init__(self, engine: Engine, in_stretches: bool = True) -> None:
        self.engine = engine
        self.blocks: list[Records] = []
        self.pass_back = backward_blueprint(engine.system.n, engine.layout.diffuse).build()
        self._stretches = Stretches(engine)
        self._stretches.may_pay &= in_stretches and engine.layout.smooths

    def forward(self) -> None:
        """Filter from where the engine stands, keeping what the backward pass needs. Blocks are used again."""
        self._spare, self.blocks = self.blocks[::-1], []
        self._is_stretched = self._stretches.forward(self._record_until)
        self._record_until(self.engine.rows)

    def _record_until(self, stop: int) -> None:
        engine, scratch, spare = self.engine, self.engine.scratch, self._spare
        while scratch.t < stop:
            if not self.blocks or self.blocks[-1].end > self.blocks[-1].limit:
                block = spare.pop() if spare else new_records(engine.system.n, stop - scratch.t, engine.layout.diffuse)
                block.end, block.draws = 0, 0
                self.blocks.append(block)
            scratch.records = self.blocks[-1]
            engine.forward(stop)
        scratch.records = UNSET

    def backward(self, state: Any, signal: Any = None, mean_only: bool = False, draws: Array | None = None) -> None:
        """Write the smoothed outputs. With `draws`, write the means of one sampled path."""
        backward, scratch = self.pass_back, self.engine.scratch
        backward.state, backward.signal, backward.mean_only, backward.draws = state, signal, mean_only, draws
        scratch.t = self.engine.rows - 1
        begin_backward.call(backward.address, scratch.address)
        if self._is_stretched and not self._stretches.backward(backward):
            self._is_stretched = False
            self._record_until(self.engine.rows)
            return self.backward(state, signal, mean_only)
        for block in reversed(self.blocks):
            self.engine.check(smooth_rows.call(backward.address, scratch.address, block.address))

    def sample(self, count: int, rng: Any) -> Array:
        """Draw paths from the posterior, shape (count, T, n)."""
        engine, n = self.engine, self.engine.system.n
        paths, output = np.empty((count, engine.rows, n)), Output(angles=engine.system.angles)
        draws = n + engine.scratch.belief.d + sum(block.draws for block in self.blocks)
        for path in paths:
            output.mean = path
            self.backward(output, mean_only=True, draws=rng.standard_normal(draws))
        return paths
