"""One stream's scratch, lent to each of many tracks in turn."""

from typing import Any

import numpy as np

from .._compiled.lanes import aligned
from ..angles import difference
from ..arrays import Array, check_covariance, cholesky_room, finite, floats
from ..inference.measurement import noise_matrix
from ..kernels import status
from ..kernels.arguments import PREDICT
from ..kernels.packing import HEADER
from ..kernels.stream import TIMED
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..online.arguments import step_length, take_matrices
from ..online.feeds import Feed, identity
from ..online.stream import Stream
from ..results.quantities import squared_distances
from .kernels import tracks as kernels


class TrackError(Exception):
    """Carries the error of one track, and its place among those of the call."""


class TrackStream(Stream):
    """A stream whose beliefs are the rows of `rows`, as `kernels.tracks` lays them out."""

    def __init__(self, model: Model, method: Any, gate: Any) -> None:
        n = len(model.names)
        super().__init__(model, method, gate, Gaussian(np.zeros(n), 1.0).packed)
        self.counters, self.tracks = 0, kernels.Tracks(length=HEADER + (1 + n) * n)
        self.hold(np.empty((0, self.tracks.length)))

    def keep_counters(self, count: int) -> None:
        """Give each track room for what its gates remember, once the sensors' size is known."""
        if count != self.counters:
            if self.counters:
                raise ValueError("under a gate or heavy tails, every reading of a bank must have as many elements")
            self.counters, self.tracks.counters, self.tracks.length = count, count, count + self.tracks.length
            self.hold(np.hstack([np.zeros((len(self.rows), count)), self.rows]))

    def _take_sites(self, feed: Feed) -> None:
        """Keep no log. It would be of one track, and every track starts from a proper prior."""

    def _link_gates(self) -> None:
        """Let only the model's own gate speak, whose counters the tracks have."""

    def hold(self, rows: Array) -> None:
        """Make those the tracks."""
        self.rows = self.tracks.rows = rows
        self.tracks.results = np.zeros_like(rows)

    def _check(self, outcome: int, feed: Feed | None, z: Any, dt: Any, values: Any, matrices: Any) -> None:
        if not status.is_done(outcome):
            place = self.tracks.failed
            raise TrackError(self._error(outcome, feed, None if z is None else z[place], dt, values, matrices), place)

    def predict(self, dt: Any, u: Any, given: dict[str, Any]) -> None:
        """Predict every track."""
        length, t = step_length(dt, bool(self.state[TIMED]), self.model, True), self.tracks.t + 1
        matrices, each = take_matrices(self.system, PREDICT, given, t), None
        if u is not None and np.ndim(u) == 2:
            each = np.ascontiguousarray(finite(u, "u"))
            if len(each) != len(self.rows):
                raise ValueError(f"u must have a row for each of {len(self.rows)} tracks, but has shape {each.shape}")
            u = each[0] if len(each) else np.zeros(each.shape[1])
        u, self.tracks.t = self._set_control(u), t
        try:
            outcome = kernels.predict_tracks.call(
                self.address, self.tracks.address, len(self.rows), each, length, u, matrices
            )
            self._check(outcome, None, None, length, None, matrices)
        except BaseException:
            self.tracks.t = t - 1
            raise
        self.state[TIMED] = self.state[TIMED] or dt is not None

    def _feed_for(self, z: Array, observation: Any, rows: dict[str, Any]) -> tuple[Feed, dict[str, Any], Any]:
        """Return the feed for readings of shape (k, m), the values that they bring, and their context."""
        if observation is None and not rows and (feed := self.own_feed(z.shape[1])):
            feed.require_row(self.tracks.t)
            return feed, {}, None
        feed, _, values, context = self.convert(np.zeros(z.shape[1]), observation, rows)
        feed.require_row(self.tracks.t)
        return feed, values, context

    def update(self, places: Any, z: Array, observation: Any, rows: dict[str, Any]) -> Any:
        """Update the tracks in some places, and mark those that the gate left anything out of."""
        each = None
        if "R" in rows and np.ndim(rows["R"]) == 3:
            each = np.ascontiguousarray(floats(rows["R"], "R"))
            if each.shape != (*z.shape, z.shape[1]):
                raise ValueError(f"R must be one matrix, or have shape {(*z.shape, z.shape[1])}, not {each.shape}")
            rows = rows | {"R": each[0]}
        feed, values, context = self._feed_for(z, observation, rows)
        if feed.channel.shape.is_gated:
            if identity(feed.channel.measurement.sensors) != identity(self.system.sensors):
                raise ValueError(
                    "under a gate or heavy tails, a bank takes readings from its model's own sensors alone"
                )
            self.keep_counters(feed.channel.shape.counters)
        z, rejected = np.ascontiguousarray(feed.channel.measurement.forward(z)), np.zeros(z.shape)
        feed.set_context(context)
        outcome = kernels.update_tracks.call(
            self.address, self.tracks.address, feed.address, len(z), places, z, each, rejected, values or None, {}
        )
        values = values if each is None else values | {"R": each[self.tracks.failed]}
        self._check(outcome, feed, z, None, values, {})
        self.engine.warn_of_stalls()
        return rejected.any(axis=1) if feed.channel.shape.is_gated else np.zeros(len(z), bool)

    def distances(self, z: Array, observation: Any, rows: dict[str, Any]) -> Array | None:
        """Return the squared distance of each reading from each track, or None unless the sensors are `Normal`."""
        feed, values, context = self._feed_for(z, observation, rows)
        if not feed.channel.shape.all_gaussian or feed.channel.measurement.transforms:
            return None
        if "R" in values:
            check_covariance(noise_matrix(values["R"][None], 0), "R")
        (readings, m), count, angles = z.shape, len(self.rows), feed.channel.values.angles
        means, covs, distances = np.empty((count, m)), np.empty((count, m, m)), np.empty((count, readings))
        feed.set_context(context)
        outcome = kernels.predict_readings.call(
            self.address, self.tracks.address, feed.address, count, means, covs, values or None, {}
        )
        self._check(outcome, feed, None, None, values, {})
        columns, work, room = np.ascontiguousarray(z.T), aligned(m, max(readings, 1)), cholesky_room(m).build()
        write = kernels.write_distances.call
        if not write(distances, count, readings, m, means, covs, columns, angles, work, room.address):
            # Some readings lack an element, some tracks are sure of one, or they are rotations.
            tracks, lacking = np.nonzero(np.isnan(distances))
            errors = difference(z[lacking], means[tracks], angles)
            distances[tracks, lacking] = squared_distances(errors, covs[tracks], z[lacking])
        return distances
