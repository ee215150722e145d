"""The forward pass onto tape, and the backward pass over it."""

from typing import Any

import numpy as np

from .._compiled.lanes import LANES
from .._compiled.structs import UNSET
from ..arrays import Array
from ..kernels.backward import Rewind, backward
from ..kernels.belief import Belief
from ..kernels.tape import Tape
from ..kernels.tracks import Track
from .engine import Engine

BLOCK = 1 << 21
"""Numbers in a block of tape. It is long enough for the system to map it in huge pages."""


def new_tape(n: int, rows: int) -> Tape:
    """Return a block with room for that many ordinary records, within reason, and at least one of any kind."""
    longest = 16 * n * n + 3 * n + 1 + LANES
    data = np.empty(min((rows - 1) * (3 * n * n + 2 * n + 1), BLOCK) + longest)
    return Tape(data=data, limit=len(data) - longest)


class Smoother:
    """Runs an engine over the series that it has loaded, forwards and then backwards."""

    def __init__(self, engine: Engine) -> None:
        n = engine.structure.n
        self.engine = engine
        self.tapes: list[Tape] = []
        self.rewind = Rewind(run=engine.run, sources=Belief(2 * n, 2 * n), joint=Belief(2 * n, 3 * n))
        self.rewind.before = Belief(2 * n, 2 * n)

    def forward(self, rows: int) -> None:
        """Filter from the engine's start, keeping what the backward pass needs. Blocks are used again."""
        engine, run, spare = self.engine, self.engine.run, self.tapes[::-1]
        self.tapes, self.rows = [], rows
        try:
            while run.t < rows:
                if not self.tapes or run.tape.end > run.tape.limit:
                    run.tape = spare.pop() if spare else new_tape(engine.structure.n, rows - run.t)
                    run.tape.end = run.tape.draws = 0
                    self.tapes.append(run.tape)
                engine.forward(rows)
        finally:
            run.tape = UNSET

    def backward(
        self, state: Track, signal: Track = UNSET, mean_only: bool = False, draws: Array | None = None
    ) -> None:
        """Write the smoothed tracks. With `draws`, write the means of one sampled path."""
        rewind, run = self.rewind, self.engine.run
        rewind.state, rewind.signal, rewind.mean_only, rewind.draws, rewind.fresh = (
            state,
            signal,
            mean_only,
            draws,
            True,
        )
        run.t = self.rows - 1
        for tape in reversed(self.tapes):
            rewind.tape = tape
            self.engine.check(backward.call(rewind.address))
        rewind.state = rewind.signal = rewind.tape = UNSET

    def sample(self, count: int, rng: Any) -> Array:
        """Draw paths from the posterior, shape (count, T, n)."""
        n = self.engine.structure.n
        paths, track = np.empty((count, self.rows, n)), Track(angles=self.engine.angles)
        for path in paths:
            track.mean = path
            self.backward(track, mean_only=True, draws=rng.standard_normal(n + sum(t.draws for t in self.tapes)))
        return paths
