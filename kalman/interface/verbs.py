"""The verbs that work on a whole series."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, whole
from ..inference import passes, simulation
from ..inference.engine import Engine
from ..inference.passes import Job
from ..model import Model
from . import inputs
from .estimate import Estimate


def filter(
    y: Any, model: Model, *, times: Any = None, u: Any = None, method: Any = None, gate: Any = None, **rows: Any
) -> Estimate:
    """Estimate the state at each row from the rows up to it.

    Args:
        y: Shape (T,) or (T, m). NaN marks a missing element.
        model: A model with no unknown parameters.
        times: The time of each row. By default they are 1 apart.
        u: The control. Entry t carries the state from row t - 1 to row t, so entry 0 is unused.
        method: For nonlinear models "unscented" (the default), "cubature", "extended" or "iterated". For non-Gaussian
            ones "laplace" (the default) or "moments".
        gate: A probability such as 0.999. Observations beyond it are left out, and marked in `.rejected`.
        **rows: What changes from row to row: `R`, `H`, `X`, `offset`, `exposure`, `trials` or `context`.
    """
    data = inputs.read(y, times, u, rows)
    return Estimate(Job(inputs.checked_model(model, rows), data.series, False, method, gate), data)


def smooth(
    y: Any, model: Model, *, times: Any = None, u: Any = None, method: Any = None, gate: Any = None, **rows: Any
) -> Estimate:
    """Estimate the state at each row from all the rows. The arguments are those of `filter`."""
    data = inputs.read(y, times, u, rows)
    return Estimate(Job(inputs.checked_model(model, rows), data.series, True, method, gate), data)


def loglik(
    y: Any, model: Model, *, times: Any = None, u: Any = None, method: Any = None, gate: Any = None, **rows: Any
) -> float:
    """Return the log-likelihood, as `smooth` gives it, with every constant. The arguments are those of `filter`."""
    data = inputs.read(y, times, u, rows, keep=False)
    return passes.infer(Job(inputs.checked_model(model, rows), data.series, True, method, gate), ()).loglik


class Simulation(NamedTuple):
    """States, shape (T, n), and what was observed of them, shape (T, m)."""

    states: Array
    observations: Array


def simulate(
    model: Model, steps: int | None = None, rng: Any = None, *, times: Any = None, u: Any = None, **rows: Any
) -> Simulation:
    """Draw states and observations from a model that has a prior, with a NumPy generator or a seed."""
    model = inputs.checked_model(model, rows)
    steps = whole(len(times) if steps is None and times is not None else steps, "steps", 0, 1e9)
    data = inputs.read(np.empty(steps), times, u, rows)
    data.series.y = np.full((steps, Engine(model).new_rig(model.sensors, data.series.rows, None).m), np.nan)
    return Simulation(*simulation.simulate(Job(model, data.series), np.random.default_rng(rng)))
