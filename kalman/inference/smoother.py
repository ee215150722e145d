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

BLOCK = 1 << 21
"""Numbers in a block of records. It is long enough for the system to map it in huge pages."""


def new_records(n: int, rows: int, diffuse: bool) -> Records:
    """Return a block with room for that many records, within reason, if the diffuse phase is short."""
    longest, usual = record_size(n, n), record_size(n, 0)
    data = np.empty(min((rows - 1) * usual + min(rows, 4 * n) * longest * diffuse, BLOCK) + longest)
    return Records(data=data, limit=len(data) - longest)


class Smoother:
    """Runs an engine over the series that it has loaded, forwards and then backwards."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.blocks: list[Records] = []
        self.pass_back = backward_blueprint(engine.system.n, engine.layout.diffuse).build()

    def forward(self) -> None:
        """Filter from where the engine stands, keeping what the backward pass needs. Blocks are used again."""
        engine, scratch, spare, rows = self.engine, self.engine.scratch, self.blocks[::-1], self.engine.rows
        self.blocks = []
        while scratch.t < rows:
            if not self.blocks or self.blocks[-1].end > self.blocks[-1].limit:
                block = spare.pop() if spare else new_records(engine.system.n, rows - scratch.t, engine.layout.diffuse)
                scratch.records, block.end, block.draws = block, 0, 0
                self.blocks.append(block)
            engine.forward(rows)
        scratch.records = UNSET

    def backward(self, state: Any, signal: Any = None, mean_only: bool = False, draws: Array | None = None) -> None:
        """Write the smoothed outputs. With `draws`, write the means of one sampled path."""
        backward, scratch = self.pass_back, self.engine.scratch
        backward.state, backward.signal, backward.mean_only, backward.draws = state, signal, mean_only, draws
        scratch.t = self.engine.rows - 1
        begin_backward.call(backward.address, scratch.address)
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
