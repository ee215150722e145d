"""Filters that are fed one observation at a time."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..angles import rotations_in
from ..arrays import Array, check_covariance, finite, floats, frozen, set_writable, whole
from ..hints import Duration, GateLike, MethodLike, Sensors, Time, Values
from ..inference.layout import belief_size
from ..inference.measurement import SMALL, noise_matrix
from ..inference.origins import model_at, origins_of
from ..inference.system import system_of
from ..kernels.arguments import PREDICT, REJECTED, STEP, UPDATE
from ..kernels.packing import DIFFUSE
from ..kernels.reading import read_gaussian, read_innovation, read_loglik, read_state, read_width
from ..model.calls import checked_model
from ..model.gaussian import Gaussian, SquareRoot
from ..model.model import Model
from ..results.quantities import Expected, Innovation, Quantity, squared_distances
from . import snapshot
from .readings import LinearInnovation, last_gain, last_reading, linear_expectation, next_reading
from .stream import Stream
from .timeline import Timeline
from .window import Window

_SETTINGS = ("model", "method", "gate", "state")


class Filter:
    """A filter that is fed one observation at a time. A call that raises an error leaves it as it was.

    Its arrays are read-only. To edit it, assign to `mean`, `cov`, `belief` or `model`.

    Args:
        model: A model with no unknown parameters.
        belief: A `Gaussian` to take the place of the model's prior.
        method: As for `kalman.filter`.
        gate: As for `kalman.filter`.
        history: How late a reading with a `time` may come, in the model's unit or as a duration.
    """

    _timeline: Timeline | None = None

    def __init__(
        self,
        model: Model,
        belief: Gaussian | None = None,
        *,
        method: MethodLike = None,
        gate: GateLike = None,
        history: Duration | None = None,
    ) -> None:
        model = checked_model(model, {})
        if history is not None:
            self._timeline = Timeline(history, model)
        self._stream = self._new_stream(model, method, gate, None if belief is None else _checked(belief, model))

    def _new_stream(self, model: Model, method: Any, gate: Any, start: Array | None) -> Stream:
        return Stream(model, method, gate, start)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("_stream", "_timeline")}
        timeline = {"timeline": self._timeline.capture(self._stream)} if self._timeline else {}
        return own | {
            "model": self.model,
            "method": self.method,
            "gate": self.gate,
            "state": snapshot.capture(self._stream) | timeline,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        model, method, gate, state = (saved[name] for name in _SETTINGS)
        vars(self).update({name: value for name, value in saved.items() if name not in _SETTINGS})
        self._stream = snapshot.restore(self._new_stream, checked_model(model, {}), method, gate, state)
        if "timeline" in state:
            self._timeline = Timeline.restored(self._stream, state["timeline"])

    def copy(self) -> Self:
        """Return a filter that goes on from here independently."""
        return copy.copy(self)

    def step(
        self,
        z: Values | None,
        dt: Duration | None = None,
        u: Values | None = None,
        time: Time | None = None,
        observation: Sensors | None = None,
        **rows: Any,
    ) -> None:
        """Predict over dt, and update by z. On an untouched filter there is no prediction: the prior is for this row.

        NaN or None marks what is missing. The keywords are `kalman.filter`'s, with one row's values, and `F`.
        `time` is the reading's own, in place of dt. One that is up to `history` late gives what the sorted ones would.
        """
        stream = self._stream
        if time is not None or (self._timeline and self._timeline.time is not None):
            self._at_time(time, dt, STEP, z, u, observation, rows)
        elif observation is not None:
            stream.call(STEP, z, dt, u, observation, rows)
        elif outcome := stream.advance(stream.address, stream.sensors, STEP, z, dt, u, None, rows):
            stream.recover(outcome, STEP, z, dt, u, None, rows)

    def predict(
        self, dt: Duration | None = None, u: Values | None = None, time: Time | None = None, **matrices: Any
    ) -> None:
        """Carry the state forward by dt, which is 1 unless the filter has ever been given one; or to a `time`.

        `F=` and `Q=` take the place of the model's, for this step only.
        """
        stream = self._stream
        if time is not None or (self._timeline and self._timeline.time is not None):
            self._at_time(time, dt, PREDICT, None, u, None, matrices)
        elif outcome := stream.advance(stream.address, 0, PREDICT, None, dt, u, None, matrices):
            stream.recover(outcome, PREDICT, None, dt, u, None, matrices)

    def _at_time(self, time: Any, dt: Any, *call: Any) -> None:
        if time is None:
            raise ValueError("this filter has been given a time= before, so it needs one in every step")
        if dt is not None:
            raise ValueError("time= says how long the step is, so dt= cannot apply")
        if self._timeline is None:
            self._timeline = Timeline(None, self.model)
        self._timeline.take(self, time, *call)

    def update(self, z: Values | None, observation: Sensors | None = None, **rows: Any) -> None:
        """Take in z, from the model's own sensors or from another `observation`."""
        stream = self._stream
        if observation is None:
            sensors, values = stream.sensors, None
        else:
            sensors, values, _ = stream.known.get(id(observation)) or stream.look_up(observation)
        if outcome := stream.advance(stream.address, sensors, UPDATE, z, None, None, values, rows):
            stream.recover(outcome, UPDATE, z, None, None, observation, rows)

    def expect(self, observation: Sensors | None = None, **rows: Any) -> Gaussian:
        """Return the reading that an update would now expect, noise included."""
        mean, cov, readout = self._expect(observation, rows)
        return Gaussian(mean, cov, rotations=rotations_in(readout and readout.angles))

    def _expect(self, observation: Any, rows: dict[str, Any]) -> tuple[Array, Array, Any]:
        """Return its mean and covariance, with the readout unless the sensors are linear and Gaussian."""
        if rows.get("Q") is not None:
            raise TypeError("Q= goes with predict or step")
        if found := linear_expectation(self._stream, observation, rows):
            return *found, None
        reading = next_reading(self._stream, observation, rows)
        if rows.get("R") is not None:
            check_covariance(noise_matrix(reading.readout.R, 0), "R")
        readout, signal = reading.readout, reading.output("signal", True)
        marginal = reading.marginal("signal")
        return readout.moments(*marginal)[0][0], readout.covariance(*signal, True, marginal)[0], readout

    def distance(self, z: Values | None, observation: Sensors | None = None, **rows: Any) -> Any:
        """Return the squared Mahalanobis distance from `expect()` of one reading, or of each row of (k, m)."""
        z = floats(z, "z")
        mean, cov, readout = self._expect(observation, rows)
        if z.ndim > 2 or (z.shape[-1] if z.ndim else 1) != len(mean):
            raise ValueError(f"z must have shape ({len(mean)},) or (k, {len(mean)}), but has shape {z.shape}")
        readings = z.reshape(-1, len(mean))
        errors = readout.errors(readings, mean[None]) if readout else readings - mean
        distances = squared_distances(errors, cov, readings)
        return distances if z.ndim == 2 else float(distances[0])

    @property
    def time(self) -> Any:
        """The latest `time` that it has been given, which is the time of its belief. None if it has had none."""
        return self._timeline and self._timeline.time

    @property
    def method(self) -> Any:
        """As it was given."""
        return self._stream.engine.method

    @property
    def gate(self) -> Any:
        """As it was given."""
        return self._stream.engine.gate

    @property
    def model(self) -> Model:
        """The model. Another may be assigned, with as many states. Its prior is not used."""
        return model_at(self._stream.model, self._stream.origin)

    @model.setter
    def model(self, model: Model) -> None:
        if (n := system_of(model := checked_model(model, {})).n) != self._stream.n:
            raise ValueError(f"the model has {n} state(s), but this filter has {self._stream.n}")
        model = model_at(model, next(iter(origins_of(self.model.sensors)), None))
        state = snapshot.for_another_model(self._stream, model)
        self._stream = snapshot.restore(self._new_stream, model, self.method, self.gate, state)

    @property
    def mean(self) -> Array:
        """The mean of the state, shape (n,)."""
        stream = self._stream
        read_state.call(stream.address, mean := np.empty(stream.n), None)
        set_writable(mean, False)
        return mean

    @mean.setter
    def mean(self, mean: ArrayLike) -> None:
        (old, factor, diffuse), mean = self.belief.root, floats(mean, "mean")
        if mean.size != old.size or mean.ndim > 1 + (mean.shape[-1:] == (1,)):
            raise ValueError(f"mean must have {old.size} element(s), but has shape {mean.shape}")
        mean = mean.reshape(-1)
        self.belief = Gaussian.from_root(
            SquareRoot(finite(np.where(np.isnan(mean) & diffuse.any(axis=0), old, mean), "mean"), factor, diffuse)
        )

    @property
    def cov(self) -> Array:
        """The covariance of the state, shape (n, n)."""
        stream = self._stream
        read_state.call(stream.address, None, cov := np.empty((stream.n, stream.n)))
        set_writable(cov, False)
        return cov

    @cov.setter
    def cov(self, cov: ArrayLike) -> None:
        self.belief = Gaussian(self.belief.root.mean, cov)

    @property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return frozen(np.sqrt(np.diag(self.cov)))

    @property
    def belief(self) -> Gaussian:
        """The state, as a `Gaussian`."""
        stream = self._stream
        read_gaussian.call(
            stream.address, packed := np.zeros(belief_size(stream.engine.layout._replace(smooths=False)))
        )
        return Gaussian.from_packed(packed, stream.n, False, stream.system.rotations)

    @belief.setter
    def belief(self, belief: Gaussian) -> None:
        stream, packed = self._stream, _checked(belief, self.model)
        if packed[DIFFUSE] and not stream.engine.layout.diffuse:
            stream = snapshot.restore(
                self._new_stream, self.model, self.method, self.gate, snapshot.capture(stream), True
            )
        stream.replace(packed)
        self._stream = stream

    @property
    def loglik(self) -> float:
        """The log-likelihood of all that has been observed."""
        return read_loglik.call(self._stream.address) + self._stream.log_jacobian

    @property
    def innovation(self) -> Innovation:
        """The last observation less its prediction, with `.mean`, `.std`, `.cov` and `.nis`."""
        address = self._stream.address
        m = 0 if self._stream.transforms else read_width.call(address)
        if 0 < m <= SMALL and read_innovation.call(address, mean := np.empty(m), cov := np.empty((m, m)), m):
            set_writable(mean, False)
            set_writable(cov, False)
            return LinearInnovation(mean, cov)
        return Innovation(last_reading(self._stream, predicted=True), "signal")

    @property
    def gain(self) -> Array:
        """The Kalman gain of the last update, shape (n, m). The column of an element that was left out is zero."""
        return frozen(last_gain(self._stream))

    @property
    def signal(self) -> Quantity:
        """`H x + offset` for the sensors of the last update."""
        return Quantity(last_reading(self._stream, predicted=False, with_log=False), "signal")

    @property
    def expected(self) -> Expected:
        """The mean of y for the sensors of the last update."""
        return Expected(last_reading(self._stream, predicted=False), "signal")

    @property
    def rejected(self) -> bool:
        """Whether the gate left out any of the last observation."""
        stream = self._stream
        return (
            self.gate is not None and read_width.call(stream.address) > 0 and bool(stream.last.vector(REJECTED).any())
        )


def _checked(belief: Any, model: Model) -> Array:
    """Return a belief about a model's state, packed."""
    return system_of(model).structure.checked(belief, "the belief").packed


class FixedLagSmoother(Filter):
    """A `Filter` that also revises the last `lag` steps in the light of all that has come since, in constant memory.

    `.mean` and `.cov` are for the present, as in any filter. `.smoothed` is for `lag` steps ago.
    """

    _stream: Window

    def __init__(
        self,
        model: Model,
        lag: int,
        belief: Gaussian | None = None,
        *,
        method: MethodLike = None,
        gate: GateLike = None,
        history: Duration | None = None,
    ) -> None:
        vars(self)["lag"] = lag
        super().__init__(model, belief, method=method, gate=gate, history=history)

    def _new_stream(self, model: Model, method: Any, gate: Any, start: Array | None) -> Stream:
        vars(self)["lag"] = whole(self.lag, "lag", 0, 10_000_000)
        return Window(model, method, gate, start, self.lag)

    @property
    def lag(self) -> int:
        """As it was given."""
        return vars(self)["lag"]

    def window(self) -> tuple[Array, Array]:
        """Return the means and covariances of the last `lag` steps and the present one, oldest first."""
        return self._stream.smooth()

    @property
    def smoothed(self) -> Gaussian:
        """The state `lag` steps ago, or at the first step if there have been fewer."""
        means, covs = self._stream.smooth()
        return Gaussian(means[0], covs[0], rotations=self._stream.system.rotations)
