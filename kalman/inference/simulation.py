"""Drawing states and observations from a model."""

from typing import Any

import numpy as np

from ..arrays import Array, floats, root, wrapped
from ..model.structure import arguments
from .errors import at
from .passes import Job, sample, tables
from .predictive import Readout
from .tables import takes_context


def _nonlinear_path(job: Job, rng: np.random.Generator) -> Array:
    structure, series = job.model.structure(), job.series
    start = structure.start(job.model.prior)
    path = np.empty((len(series), structure.n))
    path[:1] = start.mean + rng.standard_normal(structure.n) @ start.rows
    last = None
    for t in range(1, len(series)):
        dt, u = float(at(series.dt, t)[0]), None if series.u is None else series.u[t]
        if dt == 0:
            path[t] = path[t - 1]
            continue
        if dt != last or structure.rows:
            matrices: list[Any] = [m if m is None or m.ndim == 2 else m[t] for m in structure.transition(dt)]
            F, Q, B = matrices
            rows, last = root(Q, "Q"), dt
        path[t] = F @ path[t - 1] + (0.0 if B is None or u is None else B @ u)
        for part, span in structure.nonlinear:
            extra = () if u is None or arguments(part.function)[1] < 3 else (u,)
            path[t, span] = floats(part.function(path[t - 1, span].copy(), dt, *extra), "the result of f").ravel()
        path[t] += rng.standard_normal(structure.n) @ rows
    return wrapped(path, structure.angles)


def simulate(job: Job, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return states (T, n) and observations (T, m), for a job whose y is all missing."""
    layout, rows = tables(job), job.series.rows
    if len(layout.structure.start(job.model.prior).flat):
        raise ValueError("simulate needs a prior with finite variances: Model(..., Gaussian(mean, cov))")
    states = _nonlinear_path(job, rng) if layout.structure.nonlinear else sample(job, 1, rng)[0]
    H = layout.design(rows)
    signal = (H @ states[:, :, None])[:, :, 0] + layout.offset(rows)
    for sensor, span in zip(layout.sensors, layout.spans, strict=True):
        if callable(sensor.H):
            contexts = np.atleast_1d(rows["context"]) if takes_context(sensor, "context" in rows) else None
            for t, state in enumerate(states.copy()):
                extra = () if contexts is None else (at(contexts, t),)
                signal[t, span] += floats(sensor.H(state, *extra), "the result of H").ravel()
    return states, wrapped(Readout(layout, rows).draw(signal, rng), layout.angles(H))
