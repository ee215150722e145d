"""Drawing states and observations from a model."""

import numpy as np

from ..angles import displaced, wrapped
from ..arrays import Array, at
from ..model.gaussian import SquareRoot
from . import passes
from .job import Job, Moments
from .predictive import Marginal, Readout
from .propagation import Propagator
from .system import needs_prior, system_of


def moved(model: Propagator, states: Array, t: int, rng: np.random.Generator) -> Array:
    """Draw where some states (count, n) go in row t."""
    if not (at(model.engine.dt, t)[0] > 0 or model.engine.Q is not None):
        return states
    means, factor = model.moved(states, t)
    draws = rng.standard_normal(states.shape)[:, None, : factor.shape[-2]]
    return displaced(means, (draws @ factor)[:, 0], model.engine.system.angles)


def paths_from(job: Job, states: Array, rng: np.random.Generator) -> Array:
    """Carry states through a job's dynamics themselves, unlinearised and unobserved. The result is (count, T, n)."""
    model = Propagator(job.engine())
    paths = np.empty((len(states), len(job.series), states.shape[1]))
    for t in range(len(job.series) if len(states) else 0):
        paths[:, t] = states = moved(model, states, t, rng) if t or job.start is not None else states
    return wrapped(paths, model.engine.system.angles)


def draw_start(job: Job, count: int, rng: np.random.Generator) -> Array:
    """Draw states from a job's start, or else from the prior, which is not diffuse."""
    system = system_of(job.model)
    mean, factor, _ = SquareRoot.unpacked(system.start if job.start is None else job.start)
    return displaced(mean, rng.standard_normal((count, len(factor))) @ factor, system.angles)


def paths_from_start(job: Job, count: int, rng: np.random.Generator) -> Array:
    """Do as `paths_from` does, with such draws."""
    return paths_from(job, draw_start(job, count, rng), rng)


def signals(job: Job, paths: Array) -> Array:
    """Return the signal along paths of the state (count, T, n), with shape (T, m, count)."""
    values = job.measurement.values(job.series.rows)
    found = values.H @ paths.transpose(1, 2, 0) + values.offset[:, :, None]
    if job.measurement.is_nonlinear and len(paths):
        model = Propagator(job.engine())
        for t in range(len(found)):
            found[t] = model.signal(paths[:, t], t, model.engine.channel, values).T
    return found


def reshaped(draws: Array, gaussian: Moments, marginal: Marginal) -> Array:
    """Give Gaussian draws of the signal (T, m, count) a better marginal distribution, and keep their ranks.

    At low counts Laplace's Gaussian overstates the upper tail of a rate by far. So it supplies only the dependence
    between rows and columns (a Gaussian copula), and the draws agree with expected values and intervals. A signal
    that is not determined becomes what the marginal says it is: NaN, or the end of its range.
    """
    std = np.sqrt(gaussian.variance)[:, :, None]
    return marginal.at_each(np.nan_to_num((draws - gaussian.mean[:, :, None]) / np.where(std > 0, std, 1.0)))


def simulate(job: Job, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return states (T, n) and observations (T, m), for a job whose y is all missing."""
    system = system_of(job.model)
    if system.is_diffuse:
        raise needs_prior("simulate")
    paths = paths_from_start(job, 1, rng) if system.structure.nonlinear else passes.draw(job, 1, rng)
    readout = Readout(job.measurement, job.series.rows)
    return paths[0], wrapped(readout.draw(signals(job, paths), rng)[:, :, 0], readout.angles)
