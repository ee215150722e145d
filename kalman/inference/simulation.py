"""Drawing states and observations from a model."""

import numpy as np

from ..arrays import Array, at, wrapped
from ..model.gaussian import SquareRoot
from . import passes
from .engine import Engine
from .job import Job
from .predictive import Readout
from .propagation import Propagator
from .system import needs_prior, system_of


def _nonlinear_path(engine: Engine, rng: np.random.Generator) -> Array:
    model, start, n = Propagator(engine), SquareRoot.unpacked(engine.start), engine.system.n
    path = np.empty((engine.rows, n))
    path[:1] = start.mean + rng.standard_normal(n) @ start.factor
    for t in range(1, engine.rows):
        path[t] = path[t - 1]
        if at(engine.dt, t)[0] > 0:
            moved, noise = model.moved(path[t - 1 : t], t, path[t - 1])
            path[t] = moved[0] + rng.standard_normal(n)[: len(noise)] @ noise
    return wrapped(path, engine.system.angles)


def simulate(job: Job, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return states (T, n) and observations (T, m), for a job whose y is all missing."""
    if system_of(job.model).is_diffuse:
        raise needs_prior("simulate")
    engine = job.engine()
    channel, values = engine.channel, engine.channel.values
    states = _nonlinear_path(engine, rng) if engine.functions else passes.draw(job, 1, rng)[0]
    signal = (values.H @ states[:, :, None])[:, :, 0] + values.offset
    if channel.functions:
        model = Propagator(engine)
        for t, state in enumerate(states):
            signal[t] = model.signal(state[None], t, channel, values)[0]
    return states, wrapped(Readout(channel.measurement, job.series.rows).draw(signal, rng), values.angles)
