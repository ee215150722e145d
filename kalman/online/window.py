"""Smoothing the last few steps of a stream, in constant memory."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.job import Moments
from ..inference.layout import backward_blueprint
from ..kernels.packing import DIFFUSE, LOGLIK
from ..kernels.reading import read_window
from ..kernels.records import Records, locate, record_size
from ..kernels.stream import RECORDED, replace_state
from ..model.model import Model
from .feeds import Feed
from .stream import Stream

SPARE_RECORDS = 64
"""Room for so many records, beyond three times those that are needed, makes it rare to have to move them."""


class Window(Stream):
    """A stream that keeps the records of at least its last `lag` steps."""

    smooths = True
    records: Any = None

    def __init__(self, model: Model, method: Any, gate: Any, start: Array | None, lag: int) -> None:
        super().__init__(model, method, gate, start)
        self.lag, self._backward = lag, backward_blueprint(self.n, self.engine.layout.diffuse).build()
        self.keep(np.zeros(0))

    def _take_sites(self, feed: Feed) -> None:
        if self.belief[DIFFUSE] and feed.channel.measurement.is_skewed:
            raise ValueError("a fixed-lag smoother needs a prior for counts: Model(..., Gaussian(mean, cov))")
        super()._take_sites(feed)

    def _adopt(self, better: Array) -> None:
        """Take it as an edit, if the state is determined, since the records of the past cannot be rewritten."""
        if replace_state.call(self.address, better):
            self.belief[LOGLIK] = better[LOGLIK]

    def keep(self, numbers: Array) -> None:
        """Make some records the only ones."""
        n, longest = self.n, record_size(self.n, self.n)
        if self.records is None or 2 * len(numbers) > self.records.limit:
            limit = 3 * len(numbers) + min(SPARE_RECORDS, 1 + 100_000 // n**2) * record_size(n, 0)
            self.records = self.engine.scratch.records = Records(data=np.empty(limit + 2 * longest), limit=limit)
        self.records.data[: len(numbers)], self.state[RECORDED] = numbers, len(numbers)

    def ends(self) -> list[int]:
        """Return where the oldest record that is needed starts, and where each of them ends."""
        ends = [int(self.state[RECORDED])]
        while ends[-1] and len(ends) <= self.lag:
            ends.append(locate(self.records, ends[-1], self.n)[-1])
        return ends[::-1]

    def make_room(self, m: int) -> None:
        if self.state[RECORDED] <= self.records.limit:
            return super().make_room(m)
        ends = self.ends()
        self.keep(self.records.data[ends[0] : ends[-1]])

    def smooth(self) -> Moments:
        """Return the last `lag` steps and the present one, given all so far."""
        rows, n = min(self.row, self.lag) + 1, self.n
        means, covs = np.empty((rows, n)), np.empty((rows, n, n))
        read_window.call(self.address, self._backward.address, rows, means, covs)
        return Moments(means, covs)
