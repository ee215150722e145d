"""Running a particle or ensemble filter one row at a time."""

import copy
import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, square, vector, whole
from ..inference.job import Moments
from ..inference.propagation import Propagator
from ..kernels.arguments import PREDICT, STEP
from ..model.model import sensors_of
from ..online.arguments import is_empty_scan, keywords_of, step_length, take_matrices
from ..online.feeds import Feed
from ..online.readings import Reading
from ..online.snapshot import sized
from ..online.stream import Stream, require_row
from .clouds import Cloud, Row
from .particle_signals import Summary, responses
from .sampling import Sampling


class Update(NamedTuple):
    """What an update took in. Its keywords are tables of one row."""

    sensors: tuple[Any, ...]
    keywords: dict[str, Any]
    z: Array
    row: int


class CloudState(NamedTuple):
    """All that a running filter knows. A call replaces it as its last act, so one that fails changes nothing.

    Attributes:
        predicted: The cloud before the last update.
        draws: The state of the random generator, to which each call first returns.
        timed: Whether a dt is needed from now on.
    """

    cloud: Cloud
    predicted: Cloud
    draws: Any
    row: int = 0
    started: bool = False
    timed: bool = False
    last: Update | None = None


class _CloudReading(Reading):
    """The signal that a cloud gives an update's sensors, as a source of quantities."""

    def __init__(self, feed: Feed, t: int, update: Update, signal: Moments, points: Array, weights: Array) -> None:
        self._points, self._weights = points, weights
        self._feed, self._t, self._rows, self.y = feed, t, update.keywords, update.z[None]
        self._mean, self._cov, self._variance = signal.mean[None], signal.spread[None], np.diag(signal.spread)[None]

    def _summarised(self, points: Array) -> Summary:
        summary, angles = Summary.empty(1, points.shape[1]), self.readout.angles
        summary.put(0, points, self._weights, angles)
        return summary

    @cached_property
    def _signals(self) -> Summary:
        return self._summarised(self._points)

    @cached_property
    def _responses(self) -> Summary:
        return self._summarised(responses(self.readout, 0, self._points))


class CloudStream:
    """A cloud that is fed by hand. The `Stream` in it sets up the model's functions and sensors, and takes no steps."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampler, self._stream = sampling.sampler, Stream(sampling.model, None, None)
        self.system, self._model = self._stream.system, Propagator(self._stream.engine)
        cloud = sampling.start(self.system)
        self.state = CloudState(cloud, cloud, cloud.rng.bit_generator.state)

    def _read(self, z: Any, observation: Any, rows: dict[str, Any], t: int) -> Update:
        sensors = self.system.sensors if observation is None else sensors_of(observation)
        self.sampler.check(sensors)
        keywords = keywords_of(rows, self._stream.model)
        if z is None:
            z = np.full(self._stream.feed(sensors, keywords, None).channel.m, np.nan)
        return Update(sensors, keywords, vector(z, "z").copy(), t)

    def _connect(self, update: Update, t: int) -> tuple[Feed, Row]:
        """Give an update's sensors its values, for use in row t."""
        feed = self._stream.feed(update.sensors, update.keywords, len(update.z))
        require_row(feed, t)
        channel, channel.y = feed.channel, update.z[None]
        if "context" in update.keywords:
            channel.set_context(update.keywords["context"])
        return feed, Row(self._model, channel, channel.measurement.values(update.keywords), t)

    def _set_step(self, dt: float, matrices: dict[str, Array]) -> None:
        engine = self._stream.engine
        engine.dt = np.array([[dt]])
        engine.F, engine.Q = (square(matrices[k], self.system.n, k)[None] if k in matrices else None for k in "FQ")

    def advance(self, action: int, z: Any, dt: Any, u: Any, observation: Any, rows: dict[str, Any]) -> None:
        """Predict, update, or both."""
        state, stream = self.state, self._stream
        moves = action == PREDICT or (action == STEP and state.started)
        t = state.row + moves
        matrices = take_matrices(self.system, action, rows, t)
        self._set_step(step_length(dt, state.timed, stream.model, moves), matrices)
        if moves or u is not None:
            stream.engine.set_control(None if u is None else vector(u, "u")[None].copy())
        cloud, predicted, last = copy.copy(state.cloud), state.predicted, state.last
        cloud.rng.bit_generator.state = state.draws
        if moves:
            self.sampler.predict(cloud, self._model, t)
        is_empty = is_empty_scan(z, observation, rows, stream.model)
        if action != PREDICT and not is_empty:
            predicted, last = copy.copy(cloud), self._read(z, observation, rows, t)
            self.sampler.update(cloud, self._connect(last, t)[1])
            self.sampler.warn(np.array([cloud.ess]), t)
        timed = state.timed or dt is not None
        self.state = CloudState(cloud, predicted, cloud.rng.bit_generator.state, t, True, timed, last)

    def moments(self) -> Moments:
        """Return the mean and covariance of the state."""
        cloud = self.state.cloud
        return self.sampler.moments(cloud.states, cloud, self.system.angles)

    def reading(self, predicted: bool) -> Reading:
        """Return the signal of the last update's sensors: as it was `predicted` then, or else as it is now."""
        state = self.state
        if state.last is None:
            raise ValueError("the filter has had no update yet")
        cloud, t = (state.predicted, state.last.row) if predicted else (state.cloud, state.row)
        with self._stream.lock:
            feed, row = self._connect(state.last, t)
            signal = row.signal(cloud.states)
        moments = self.sampler.moments(signal, cloud, row.values.angles)
        return _CloudReading(feed, t, state.last, moments, signal, cloud.weights)

    def capture(self) -> dict[str, Any]:
        """Return the state as it is pickled. Sensors are given by their place among the model's and then the others."""
        state, own = self.state, self.system.sensors
        live: dict[str, Any] = {"row": state.row, "started": state.started, "sensors": []}
        if (last := state.last) is not None:
            first, live["sensors"] = (0, []) if last.sensors is own else (len(own), list(last.sensors))
            live["last"] = last._asdict() | {"sensors": [first + place for place in range(len(last.sensors))]}
        cloud = state.cloud.fork()
        cloud.rng.bit_generator.state = state.draws
        predicted = dataclasses.replace(state.predicted, rng=cloud.rng)
        return {"_live": live, "_timed": state.timed, "_clouds": (cloud, predicted)}

    def restore(self, live: dict[str, Any], timed: bool, clouds: tuple[Cloud, Cloud]) -> None:
        """Check what `capture` gave, and go on from it."""
        for cloud in clouds:
            sized(cloud.states, (self.sampler.size, self.system.n), "the states")
            sized(cloud.log_weights, (self.sampler.size,), "the weights", finite=False)
        t, update, own = whole(live["row"], "the row"), None, self.system.sensors
        if (last := live.get("last")) is not None:
            known, places = (*own, *live["sensors"]), list(last["sensors"])
            sensors = tuple(known[whole(place, "a sensor's place", 0, len(known) - 1)] for place in places)
            update = Update(
                own if places == list(range(len(own))) else sensors_of(sensors),
                last["keywords"],
                sized(last["z"], (None,), "the last observation", finite=False),
                whole(last["row"], "the row of the last update", 0, t),
            )
        self.state = CloudState(*clouds, clouds[0].rng.bit_generator.state, t, live["started"], timed, update)
