"""What a stream makes of a reading: the last one, or one that is still to come."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array, at
from ..inference.errors import Failure
from ..inference.job import Moments
from ..inference.marginals import NARROW
from ..inference.predictive import Marginal, Readout
from ..inference.recent import Recent
from ..kernels import reading
from ..kernels.arguments import REJECTED, Y
from ..kernels.families import ABSENT, OWN
from ..kernels.history import KIND, NEW_MOVE, SAME_MOVE
from ..kernels.stream import LOGGED, UPDATE_ROW
from ..results.quantities import Innovation
from .feeds import Feed
from .stream import Stream, require_row

MOST_COVARIED = 4096
"""The covariance of so many elements takes 130 MB, and must be copied in case it is asked for later."""


def _recent(stream: Stream, feed: Feed, predicted: bool) -> Recent | None:
    """Return a copy of the log up to now, or if `predicted` up to the last update. None if it cannot be run again."""
    if stream.log is None or stream.log.start is None:
        return None
    blocks = stream.log.blocks(int(stream.state[LOGGED]))
    rows = np.concatenate([block.rows for block in blocks])
    if predicted:
        taken = np.count_nonzero(~np.isnan(feed.vector(Y)) & (feed.vector(REJECTED) == 0))
        later = taken or stream.row - int(stream.state[UPDATE_ROW])
        starts = np.flatnonzero(rows[:, KIND] > ABSENT if taken else np.isin(rows[:, KIND], (NEW_MOVE, SAME_MOVE)))
        if later > len(starts):  # The belief has been edited since.
            return None
        rows = rows[: starts[-later]] if later else rows
    own: list[Any] = []
    if (rows[:, KIND] == OWN).any():
        # After the opening, the log does not tell one set of a user's observations from another.
        sets = {tuple(map(id, each)): each for kept in stream.feeds.values() if (each := kept.channel.measurement.own)}
        if len(sets) != 1:
            return None
        own = stream.densities or sets.popitem()[1]
    return Recent(blocks[0].start, rows, own, int(stream.state[UPDATE_ROW]) if predicted else stream.row)


class Reading:
    """A copy of the signal of one reading, as a source of quantities."""

    _recent: Recent | None = None
    """The steps that led to it, if its signal may be far from Gaussian."""

    def __init__(self, stream: Stream, feed: Feed, memory: Array, predicted: bool) -> None:
        """The signal is as it was `predicted` for the last update, or else as it is now."""
        t, m = int(stream.state[UPDATE_ROW]) if predicted else stream.row, feed.channel.m
        require_row(feed, t)
        self._feed, self._t = feed, t
        self._rows = feed.rows | {name: value[None] for name, value in feed.values_brought(memory).items()}
        self.y, self._mean, self._variance = feed.vector(Y, memory)[None].copy(), *np.empty((2, 1, m))
        self._cov = np.empty((1, m, m)) if m <= MOST_COVARIED else None
        cov = None if self._cov is None else self._cov[0]
        with stream.lock:
            outcome = reading.read_signal.call(
                stream.address, feed.address, memory, predicted, self._mean[0], cov, self._variance[0]
            )
            if outcome:
                raise Failure(stream.engine, t, feed.channel).error(outcome)
            is_wide = not feed.channel.shape.all_gaussian and (self._variance > NARROW).any()
            self._recent, self._predicted = _recent(stream, feed, predicted) if is_wide else None, predicted

    @cached_property
    def readout(self) -> Readout:
        return Readout(self._feed.channel.measurement, self._rows, slice(self._t, self._t + 1))

    def output(self, name: str, full: bool) -> Moments:
        if full and self._cov is None:
            raise ValueError(f"a running filter gives covariances for at most {MOST_COVARIED} elements. Use .std")
        return Moments(self._mean, self._cov if full and self._cov is not None else self._variance)

    def output_mean(self, name: str) -> Array:
        return self._mean

    def marginal(self, name: str) -> Marginal:
        measurement = self._feed.channel.measurement
        if self._recent is None or measurement.is_nonlinear:
            return Marginal(self._mean, self._variance)
        H, offset = at(measurement.design(self._rows), self._t), at(measurement.offset(self._rows), self._t)
        families = [family.code for family in measurement.families if family.link != "identity"]
        return self._recent.marginal(self.output(name, False), H, offset, families, not self._predicted)

    def shaped(self, columns: Array) -> Array:
        return columns[0]


def last_reading(stream: Stream, predicted: bool) -> Reading:
    """Return the signal of the last update."""
    return Reading(stream, stream.last, stream.last.memory, predicted)


def next_reading(stream: Stream, width: int | None, observation: Any, rows: dict[str, Any]) -> Reading:
    """Return the signal that an update would now expect."""
    with stream.lock:
        feed, _, values, context = stream.convert(None if width is None else np.zeros(width), observation, rows)
        require_row(feed, stream.row)
        try:
            if context is not None:
                feed.set_context(context)
            memory = np.zeros_like(feed.memory)
            reading.note_reading.call(stream.address, feed.address, memory, stream.row, None, values, {})
            return Reading(stream, feed, memory, False)
        finally:
            feed.recall_context()


class LinearInnovation(Innovation):
    """The innovation of linear Gaussian sensors, which the kernel gives whole."""

    def __init__(self, mean: Array, cov: Array) -> None:
        self.mean, self.cov, self._source = mean, cov, None  # type: ignore[assignment]

    def _marginals(self) -> tuple[Array, Array]:
        return self.mean[None], np.diag(self.cov)[None]

    def _shaped(self, columns: Array) -> Array:
        return columns[0]


def last_gain(stream: Stream) -> Array:
    """Return the gain of the last update, shape (n, m)."""
    feed = stream.last
    if not feed.channel.shape.all_gaussian:
        raise ValueError("the last update had a non-Gaussian sensor, so it was not linear in z and has no gain")
    columns = np.empty((feed.channel.m, stream.n))
    with stream.lock:
        if outcome := reading.read_gain.call(stream.address, columns):
            raise Failure(stream.engine, int(stream.state[UPDATE_ROW]), feed.channel).error(outcome)
    return columns.T.copy()
