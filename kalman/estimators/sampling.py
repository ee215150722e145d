"""Running a particle or ensemble filter over a whole series."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..inference.job import Job, Moments
from ..inference.mixtures import Found
from ..inference.propagation import Propagator
from ..inference.system import System, snapshot
from ..model.model import Model
from .clouds import Cloud, LastNoise, Row, Sampler

Watcher = Callable[[Row, Array, Array], None]
"""Is shown each row of a detailed run after its update, with every state's signal and weight."""


@dataclass(frozen=True, eq=False)
class Sampling:
    """A filter for a model. Every run starts from the same random numbers, so it can be repeated for more outputs."""

    model: Model
    sampler: Sampler
    rng: np.random.Generator

    def snapshot(self) -> "Sampling":
        """Return one that later edits to a user's own parts do not reach."""
        return replace(self, model=snapshot(self.model))

    def start(self, system: System) -> Cloud:
        """Draw the first cloud."""
        return self.sampler.start(system, copy.deepcopy(self.rng))

    def run(self, job: Job, start: Cloud | None, detailed: bool, watch: Watcher | None = None) -> Found:
        """Filter a job's series, from the prior or from where another ended. With `detailed`, keep every output."""
        engine, sampler, T = job.engine(), self.sampler, len(job.series)
        model, cloud, ess = Propagator(engine), start.fork() if start else self.start(engine.system), np.empty(T)
        cloud.loglik, n, m = 0.0, engine.system.n, engine.channel.m
        sizes = {"state": n} | ({"predicted": n, "signal": m, "predicted_signal": m} if detailed else {})
        outputs = {name: Moments(np.empty((T, k)), np.empty((T, k, k))) for name, k in sizes.items()}

        def keep(row: Row, state: str, signal: str) -> None:
            means, covs = outputs[state]
            means[row.t], covs[row.t] = sampler.moments(cloud.states, cloud, engine.system.angles)
            if detailed:
                means, covs = outputs[signal]
                signals = row.signal(cloud.states)
                means[row.t], covs[row.t] = sampler.moments(signals, cloud, row.values.angles)
                if watch and signal == "signal":
                    watch(row, signals, cloud.weights)

        last_noise = LastNoise()
        for t in range(T):
            row = Row(model, engine.channel, engine.channel.values, t, last_noise)
            if t or start:
                sampler.predict(cloud, model, t)
            if detailed:
                keep(row, "predicted", "predicted_signal")
            sampler.update(cloud, row)
            keep(row, "state", "signal")
            ess[t] = cloud.ess
        if not (detailed or start):
            sampler.warn(ess, 0)
        return Found(cloud.loglik, outputs, {"ess": ess}, cloud)
