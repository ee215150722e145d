"""Smoothing the last few steps of a stream, in constant memory."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.passes import Moments
from ..inference.smoother import Smoother, new_tape
from ..kernels import families, stream
from ..kernels.belief import Root
from ..kernels.tape import Tape, shape_at
from ..kernels.tracks import Track
from ..model.model import Model
from .live import Live


class Window(Live):
    """A live filter that keeps at least its last `lag` steps on tape. Blocks that are older are used again."""

    def __init__(self, model: Model, lag: int, method: Any = None, gate: float | None = None) -> None:
        super().__init__(model, method, gate)
        self._require_prior(model.sensors)
        self.lag, self.smoother = lag, Smoother(self.engine)
        self.blocks: list[tuple[Tape, int]] = []
        """Each block, with the step that it starts at."""
        self._open_block()

    def _require_prior(self, sensors: Any) -> None:
        if self.run.belief.diffuse and any(s.family not in (0, families.STUDENT) for s in sensors):
            raise ValueError("a fixed-lag smoother needs a prior for counts: Model(..., Gaussian(mean, cov))")

    def _open_block(self) -> None:
        t = self.run.t
        is_spare = len(self.blocks) > 1 and self.blocks[1][1] <= t - self.lag
        self.run.tape = self.blocks.pop(0)[0] if is_spare else new_tape(self.engine.structure.n, self.lag + 2)
        self.run.tape.end = 0
        self.blocks.append((self.run.tape, t))

    def keep(self) -> int:
        """Put the present belief on tape, and return where to cut the tape to take it off again."""
        if self.run.tape.end > self.run.tape.limit:
            self._open_block()
        end = self.run.tape.end
        stream.put_on_tape.call(self.run.address)
        return end

    def advance(self, action: int, z: Array, dt: float, u: Any, sensors: Any, rows: dict[str, Any]) -> None:
        self._require_prior(sensors or ())
        t, end = self.run.t, self.keep()
        try:
            super().advance(action, z, dt, u, sensors, rows)
        finally:
            self.direct = False
            if self.run.t == t:
                self.run.tape.end = end

    def past(self) -> list[Root]:
        """Return the beliefs of the last `lag` steps before the present one, passengers included, oldest first."""
        n = self.engine.structure.n
        beliefs: list[Root] = []
        for tape, _ in reversed(self.blocks):
            end = tape.end
            while end and len(beliefs) < self.lag:
                _, width, extra, diffuse = shape_at(tape, end)
                start = end - 1 - (n + diffuse + 1) * width
                link = tape.data[start : end - 1].reshape(-1, width)
                rows, end = np.zeros((n + extra, width)), start - extra * (width - n)
                rows[:n], rows[n:, n:] = link[:n], tape.data[end:start].reshape(extra, width - n)
                beliefs.append(Root(link[-1].copy(), rows, link[n:-1].copy()))
        return beliefs[::-1]

    def smooth(self) -> Moments:
        """Return the last `lag` steps and the present one, given all so far."""
        t, n, smoother = self.run.t, self.engine.structure.n, self.smoother
        end, smoother.rows = self.keep(), min(t, self.lag) + 1
        smoother.tapes = [tape for tape, _ in self.blocks]
        track = Track(mean=np.empty((smoother.rows, n)), cov=np.empty((smoother.rows, n, n)), angles=self.engine.angles)
        try:
            smoother.backward(track)
        finally:
            self.run.t, self.run.tape.end = t, end
        return Moments(track.mean, track.cov)
