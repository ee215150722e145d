"""Running a particle or ensemble filter one row at a time."""

import copy
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, sized, vector, whole
from ..inference.job import Moments
from ..inference.propagation import Propagator
from ..inference.transforms import row_log_jacobians
from ..kernels.arguments import PREDICT, STEP
from ..lazy import cached_property
from ..model.model import sensors_of
from ..online.arguments import is_empty_scan, keywords_of, step_length, take_matrices
from ..online.feeds import Feed
from ..online.readings import Reading
from ..online.snapshot import sensors_at
from ..online.stream import Stream
from .clouds import Cloud, LastNoise, Row
from .particle_signals import Summary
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
        origin: The first fix, if a `LatLon` has taken it as its origin.
    """

    cloud: Cloud
    predicted: Cloud
    draws: Any
    row: int = 0
    started: bool = False
    timed: bool = False
    last: Update | None = None
    origin: Any = None


class CloudReading(Reading):
    """The signal that a cloud gives an update's sensors, as a source of quantities.

    Attributes:
        points, weights: Each state's signal, and its weight.
    """

    points: Array
    weights: Array

    @cached_property
    def _signals(self) -> Summary:
        summary = Summary.empty(1, self.points.shape[1])
        summary.put(0, self.points, self.weights, self.readout.angles)
        return summary

    @cached_property
    def _responses(self) -> Summary:
        summary = Summary.empty(1, self.points.shape[1])
        summary.put_responses(0, self.points, self.weights, self.readout)
        return summary


class CloudStream:
    """A cloud that is fed by hand. The `Stream` in it sets up the model's functions and sensors, and takes no steps."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampler, self._stream = sampling.sampler, Stream(sampling.model, None, None)
        self.system, self._model = self._stream.system, Propagator(self._stream.engine)
        self._last_noise = LastNoise()
        cloud = sampling.start(self.system)
        self.state = CloudState(cloud, cloud, cloud.rng.bit_generator.state)

    def _read(self, z: Any, observation: Any, rows: dict[str, Any], t: int) -> Update:
        sensors = self.system.sensors if observation is None else sensors_of(observation)
        self.sampler.check(sensors)
        keywords = keywords_of(rows, self._stream.model)
        if z is None:
            z = np.full(self._stream.feed(sensors, keywords, None).channel.m, np.nan)
        z, self._stream.origin = vector(z, "z").copy(), self.state.origin
        return Update(self._stream.locate(sensors, z, keywords), keywords, z, t)

    def _connect(self, update: Update, t: int) -> tuple[Feed, Row]:
        """Give an update's sensors its values, for use in row t."""
        feed = self._stream.feed(update.sensors, update.keywords, len(update.z))
        feed.require_row(t)
        channel, channel.original = feed.channel, update.z[None]
        channel.y = channel.measurement.forward(channel.original)
        feed.set_context(update.keywords.get("context"))
        return feed, Row(self._model, channel, channel.measurement.values(update.keywords), t, self._last_noise)

    def advance(self, action: int, z: Any, dt: Any, u: Any, observation: Any, rows: dict[str, Any]) -> None:
        """Predict, update, or both."""
        state, stream = self.state, self._stream
        moves = action == PREDICT or (action == STEP and state.started)
        t = state.row + moves
        matrices = take_matrices(self.system, action, rows, t)
        stream.set_step(step_length(dt, state.timed, stream.model, moves), matrices)
        if moves or u is not None:
            stream.engine.set_control(None if u is None else vector(u, "u")[None].copy())
        cloud, predicted, last, origin = copy.copy(state.cloud), state.predicted, state.last, state.origin
        cloud.rng.bit_generator.state = state.draws
        if moves:
            self.sampler.predict(cloud, self._model, t)
        if action != PREDICT and is_empty_scan(z, observation, rows, stream.model):
            predicted, last = cloud, last and last._replace(z=np.full_like(last.z, np.nan), row=t)
        elif action != PREDICT:
            predicted, last = copy.copy(cloud), self._read(z, observation, rows, t)
            (feed, row), origin = self._connect(last, t), stream.origin
            self.sampler.update(cloud, row)
            if (measurement := feed.channel.measurement).transforms:
                cloud.loglik += float(row_log_jacobians(measurement, last.z[None], ~np.isnan(last.z[None]))[0])
            self.sampler.warn(np.array([cloud.ess]), t)
        timed = state.timed or dt is not None
        self.state = CloudState(cloud, predicted, cloud.rng.bit_generator.state, t, True, timed, last, origin)

    def moments(self) -> Moments:
        """Return the mean and covariance of the state."""
        cloud = self.state.cloud
        return self.sampler.moments(cloud.states, cloud, self.system.angles)

    def reading(self, predicted: bool) -> Reading:
        """Return the signal of the last update's sensors: as it was `predicted` then, or else as it is now."""
        state = self.state
        if (last := state.last) is None:
            raise ValueError("the filter has had no update yet")
        cloud, t = (state.predicted, last.row) if predicted else (state.cloud, state.row)
        with self._stream.lock:
            feed, row = self._connect(last, t)
            signal = row.signal(cloud.states)
        mean, cov = self.sampler.moments(signal, cloud, row.values.angles)
        found = CloudReading(self._stream.model, feed, t, last.keywords, last.z[None], Moments(mean[None], cov[None]))
        found.points, found.weights = signal, cloud.weights
        return found

    def capture(self) -> dict[str, Any]:
        """Return the state as it is pickled. Sensors are given by their place among the model's and then the others."""
        state, own = self.state, self.system.sensors
        live: dict[str, Any] = {"row": state.row, "started": state.started, "sensors": [], "origin": state.origin}
        if (last := state.last) is not None:
            live["sensors"] = list(last.sensors)
            live["last"] = last._asdict() | {"sensors": [len(own) + place for place in range(len(last.sensors))]}
        cloud = state.cloud.fork()
        cloud.rng.bit_generator.state = state.draws
        predicted = dataclasses.replace(state.predicted, rng=cloud.rng)
        return {"_live": live, "_timed": state.timed, "_clouds": (cloud, predicted)}

    def restore(self, live: dict[str, Any], timed: bool, clouds: tuple[Cloud, Cloud]) -> None:
        """Check what `capture` gave, and go on from it."""
        for cloud in clouds:
            sized(cloud.states, (self.sampler.size, self.system.n), "the states")
            sized(cloud.log_weights, (self.sampler.size,), "the weights", finite=False)
        t, update = whole(live["row"], "the row"), None
        if (last := live.get("last")) is not None:
            update = Update(
                sensors_at((*self.system.sensors, *live["sensors"]), last["sensors"]),
                last["keywords"],
                sized(last["z"], (None,), "the last observation", finite=False),
                whole(last["row"], "the row of the last update", 0, t),
            )
        draws = clouds[0].rng.bit_generator.state
        self.state = CloudState(*clouds, draws, t, live["started"], timed, update, live.get("origin"))
