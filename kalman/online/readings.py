"""What a stream makes of a reading: the last one, or one that is still to come."""

from typing import Any

import numpy as np

from ..arrays import Array, at
from ..inference.errors import Failure
from ..inference.history import is_move, is_reading
from ..inference.job import Moments
from ..inference.marginals import NARROW
from ..inference.measurement import SMALL, Measurement
from ..inference.predictive import Marginal, Readout
from ..inference.recent import Recent
from ..inference.system import system_of
from ..kernels import reading
from ..kernels.arguments import REJECTED, Y
from ..kernels.families import OWN
from ..kernels.history import KIND
from ..kernels.stream import LOGGED, UPDATE_ROW
from ..lazy import cached_property
from ..model.model import Model
from ..results.quantities import Innovation
from .feeds import Feed, identity
from .stream import Stream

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
        starts = np.flatnonzero(is_reading(rows) if taken else is_move(rows))
        if later > len(starts):  # The belief has been edited since.
            return None
        rows = rows[: starts[-later]] if later else rows
    own: list[Any] = []
    if (rows[:, KIND] == OWN).any():
        # After the opening, the log does not tell one set of a user's observations from another.
        sets = {identity(each): each for kept in stream.feeds.values() if (each := kept.channel.measurement.own)}
        if len(sets) != 1:
            return None
        own = stream.densities or sets.popitem()[1]
    return Recent(blocks[0].start, rows, own, int(stream.state[UPDATE_ROW]) if predicted else stream.row)


class Reading:
    """A copy of the signal of one reading, as a source of quantities.

    Attributes:
        recent: The steps that led to it, if its signal may be far from Gaussian.
    """

    recent: Recent | None = None
    is_predicted = False

    def __init__(self, model: Model, feed: Feed, t: int, values: dict[str, Any], y: Array, signal: Moments) -> None:
        """The `values` that came with the reading, y and the signal are tables of one row, which is row t."""
        self._model, self._sensors, self._keywords = model, feed.channel.measurement.sensors, dict(feed.rows)
        self._t, self._rows, self.y, self._signal = t, feed.rows | values, y, signal
        self._measurement = feed.channel.measurement

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_measurement", "readout")}

    @cached_property
    def _measurement(self) -> Measurement:
        return system_of(self._model).measurement(self._keywords, self.y.shape[1], self._sensors)

    @cached_property
    def readout(self) -> Readout:
        return Readout(self._measurement, self._rows, slice(self._t, self._t + 1))

    def output(self, name: str, full: bool) -> Moments:
        if full and self._signal.spread.ndim == 2:
            raise ValueError(f"a running filter gives covariances for at most {MOST_COVARIED} elements. Use .std")
        return self._signal if full else Moments(self._signal.mean, self._signal.variance)

    def output_mean(self, name: str) -> Array:
        return self._signal.mean

    def marginal(self, name: str) -> Marginal:
        measurement, signal = self._measurement, self.output(name, False)
        cov = self.output(name, True).spread if measurement.maps else None
        if self.recent is None:
            return Marginal(*signal, cov=cov)
        H, offset = at(measurement.design(self._rows), self._t), at(measurement.offset(self._rows), self._t)
        families = [family.code for family in measurement.families if family.link != "identity"]
        return self.recent.marginal(signal, H, offset, families, not self.is_predicted)._replace(cov=cov)

    def shaped(self, columns: Array) -> Array:
        return columns[0]


def _read(stream: Stream, feed: Feed, memory: Array, predicted: bool, with_log: bool) -> Reading:
    """Return the signal of a remembered reading: as it was `predicted` for the last update, or else as it is now."""
    t, m, channel = int(stream.state[UPDATE_ROW]) if predicted else stream.row, feed.channel.m, feed.channel
    feed.require_row(t)
    signal = Moments(np.empty((1, m)), np.empty((1, m, m) if m <= MOST_COVARIED else (1, m)))
    cov, variance = (signal.spread[0], None) if m <= MOST_COVARIED else (None, signal.spread[0])
    values = {name: value[None] for name, value in feed.values_brought(memory).items()}
    y = channel.measurement.inverse(feed.vector(Y, memory)[None].copy())
    found = Reading(stream.model, feed, t, values, y, signal)
    with stream.lock:
        outcome = reading.read_signal.call(
            stream.address, feed.address, memory, predicted, signal.mean[0], cov, variance
        )
        if outcome:
            raise Failure(stream.engine, t, channel).error(outcome)
        may_be_skewed = not (channel.shape.all_gaussian or channel.measurement.is_nonlinear)
        if with_log and may_be_skewed and (signal.variance > NARROW).any():
            found.recent, found.is_predicted = _recent(stream, feed, predicted), predicted
    return found


def last_reading(stream: Stream, predicted: bool, with_log: bool = True) -> Reading:
    """Return the signal of the last update. Only what is on the scale of y needs the log."""
    feed = stream.last
    return _read(stream, feed, feed.memory, predicted, with_log)


def next_reading(stream: Stream, observation: Any, rows: dict[str, Any]) -> Reading:
    """Return the signal that an update would now expect."""
    with stream.lock:
        feed, _, values, context = stream.convert(None, observation, rows)
        feed.require_row(stream.row)
        try:
            feed.set_context(context)
            memory = np.zeros_like(feed.memory)
            reading.note_reading.call(stream.address, feed.address, memory, stream.row, None, values, {})
            return _read(stream, feed, memory, predicted=False, with_log=True)
        finally:
            feed.recall_context()


def linear_expectation(stream: Stream, observation: Any, rows: dict[str, Any]) -> tuple[Array, Array] | None:
    """Return the mean and covariance of the next reading, if the kernel can give them whole."""
    with stream.lock:
        address, values, _ = (stream.sensors, None, None) if observation is None else stream.look_up(observation)
        if (feed := stream.feed_at(address)) is None or feed.channel.m > SMALL or "R" in rows:
            return None
        mean, cov, memory = np.empty(m := feed.channel.m), np.empty((m, m)), np.zeros(len(feed.memory))
        is_read = reading.read_expectation.call(stream.address, address, memory, values, rows, mean, cov)
    return (mean, cov) if is_read else None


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
