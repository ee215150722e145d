"""Running a particle or ensemble filter, over a whole series or one row at a time."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.engine import Engine
from ..inference.mixtures import Found
from ..inference.passes import Moments
from ..inference.propagation import Propagator
from ..inference.series import Series
from ..kernels import stream
from ..model.model import Model
from ..online.live import NO_LIMIT, Live
from .clouds import Cloud, Sampler


@dataclass(frozen=True, eq=False)
class Sampling:
    """A filter for a model. Every run starts from the same random numbers, so it can be repeated for more tracks."""

    model: Model
    sampler: Sampler
    rng: np.random.Generator

    def start(self, engine: Engine) -> Cloud:
        """Draw the first cloud."""
        return self.sampler.start(engine, copy.deepcopy(self.rng))

    def run(self, series: Series, start: Cloud | None, detailed: bool) -> Found:
        """Filter a series, from the prior or from where another ended. With `detailed`, keep every track."""
        engine, sampler, T = Engine(self.model), self.sampler, len(series)
        engine.use(engine.new_rig(self.model.sensors, series.rows, series.y.shape[1]))
        engine.load(series, start is not None)
        model, cloud, ess = Propagator(engine), start.fork() if start else self.start(engine), np.empty(T)
        cloud.loglik, n, m = 0.0, engine.structure.n, engine.rig.m
        sizes = {"state": n} | ({"predicted": n, "signal": m, "predicted_signal": m} if detailed else {})
        tracks = {name: Moments(np.empty((T, k)), np.empty((T, k, k))) for name, k in sizes.items()}

        def keep(t: int, *names: str) -> None:
            for name in filter(tracks.__contains__, names):
                moments = _moments(sampler, cloud, model, t if name.endswith("signal") else None)
                tracks[name].mean[t], tracks[name].spread[t] = moments

        for t in range(T):
            if t or start:
                sampler.predict(cloud, model, t)
            keep(t, "predicted", "predicted_signal")
            sampler.update(cloud, model, t)
            keep(t, "state", "signal")
            ess[t] = cloud.ess
        if not (detailed or start):
            sampler.warn(ess, 0)
        return Found(cloud.loglik, tracks, {"ess": ess}, cloud)


def _moments(sampler: Sampler, cloud: Cloud, model: Propagator, t: int | None) -> Moments:
    """Return the moments of the signal at row t, or with None those of the state."""
    if t is None:
        return sampler.moments(cloud.states, cloud, model.engine.angles)
    return sampler.moments(model.signal(cloud.states, t), cloud, model.engine.rig.sensors.angles)


class LiveCloud(Live):
    """A cloud that is fed by hand.

    Attributes:
        cloud: The belief.
        predicted: The belief before the last update.
    """

    def __init__(self, sampling: Sampling) -> None:
        super().__init__(sampling.model)
        self.sampler, self.model = sampling.sampler, Propagator(self.engine)
        self.cloud = self.predicted = sampling.start(self.engine)

    def advance(self, action: int, z: Array, dt: float, u: Any, sensors: Any, rows: dict[str, Any]) -> None:
        engine, run, cloud = self.engine, self.run, copy.copy(self.cloud)
        moves = action == stream.MOVE or (action == stream.STEP and bool(run.started))
        rig = None if action == stream.MOVE else self.select(sensors or engine.observations, rows, len(z))
        t = run.t + moves
        if t >= (limit := min(engine.structure.rows or NO_LIMIT, (rig and rig.limit) or NO_LIMIT)):
            raise ValueError(f"the model has values for {limit} rows only. Pass later ones by keyword")
        if moves or u is not None:
            self._set_control(u)
        engine.motion.dt[0, 0], draws = dt, cloud.rng.bit_generator.state
        try:
            if moves:
                self.sampler.predict(cloud, self.model, t)
            predicted = copy.copy(cloud)
            if rig:
                rig.sensors.y[0] = z
                self.sampler.check(rig.tables.sensors)
                self.sampler.update(cloud, self.model, t)
                self.sampler.warn(np.array([cloud.ess]), t)
        except BaseException:
            cloud.rng.bit_generator.state = draws
            raise
        self.cloud, run.t, run.started, run.belief.loglik = cloud, t, True, cloud.loglik
        if rig:
            self.last, self.predicted, run.last_t, rig.sensors.last_y[:] = (rig, rows), predicted, t, z

    def describe(self, what: int) -> Moments:
        if what == stream.STATE or self.last is None:
            return _moments(self.sampler, self.cloud, self.model, None)
        self._use(*self.last)
        if what == stream.PREDICTED_SIGNAL:
            return _moments(self.sampler, self.predicted, self.model, self.run.last_t)
        if self.run.t >= (self.engine.rig.limit or NO_LIMIT):
            raise ValueError(f"the model has no {self.engine.rig.varying} for row {self.run.t}")
        return _moments(self.sampler, self.cloud, self.model, self.run.t)
