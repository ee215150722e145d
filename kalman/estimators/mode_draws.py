"""Drawing future observations from multiple models."""

from typing import Any

import numpy as np

from ..arrays import Array, at
from ..inference import simulation
from ..inference.job import Job
from ..inference.predictive import Readout
from ..inference.propagation import Propagator
from .switching import Standing, Switching, matched


def draw_forecast(switching: Switching, job: Job, start: Standing, count: int, rng: np.random.Generator) -> Array:
    """Draw paths of the mode and the state, and return y along them, shape (T, m, count).

    Each draw carries a state for every mode. As in the filter, those of the other modes supply the elements that the
    present one lacks.
    """
    jobs = [job._replace(model=model, start=own) for model, own in zip(switching.models, start.beliefs, strict=True)]
    models = [Propagator(each.engine()) for each in jobs]
    places, bounds = matched([model.engine.system for model in models]), switching.transition.cumsum(axis=1)[:, :-1]
    states = [simulation.draw_start(each, count, rng) for each in jobs]
    mode = rng.choice(len(jobs), count, p=np.exp(start.log_probability))
    modes = np.zeros((len(job.series), 1, count), int)
    paths = [np.empty((count, len(modes), own.shape[1])) for own in states]
    for t in range(len(modes) if count else 0):
        if at(job.series.dt, t)[0] > 0:
            states = [_taken_over(own, states, mode, where) for own, where in zip(states, places, strict=True)]
            mode = (rng.random((count, 1)) >= bounds[mode]).sum(axis=1)
        modes[t] = mode
        for index, model in enumerate(models):
            paths[index][:, t] = states[index] = simulation.moved(model, states[index], t, rng)
    draws = [
        Readout(each.measurement, job.series.rows).draw(simulation.signals(each, own), rng)
        for each, own in zip(jobs, paths, strict=True)
    ]
    return np.select([modes == index for index in range(len(jobs))], draws)


def _taken_over(own: Array, states: list[Array], mode: Any, places: Any) -> Array:
    """Return one mode's states, with the elements that each draw's present mode has in place of its own."""
    own = own.copy()
    for index, (theirs, where) in enumerate(zip(states, places, strict=True)):
        own[np.ix_(mode == index, where >= 0)] = theirs[mode == index][:, where[where >= 0]]
    return own
