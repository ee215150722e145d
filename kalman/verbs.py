"""The verbs that work on a whole series, or on many."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

import numpy as np

from .arrays import MOST_ROWS, Array, whole
from .data import inputs
from .data.dataset import Data, Dataset
from .hints import GateLike, Labels, MethodLike, Observations, Seed, Values, VerbKeywords
from .inference import signals
from .inference.infer import infer
from .inference.job import Job
from .inference.system import has_unknowns, width_of
from .inference.transforms import log_jacobian, transformed
from .model.calls import checked_model
from .model.model import Model
from .results.deferred import DeferredEstimate
from .results.estimate import Estimate

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from .many.estimates import Estimates
    from .selection.estimates import ChosenEstimate


@overload
def filter(
    y: Observations, model: Model, *, by: None = None, gate: GateLike = None, **keywords: Unpack[VerbKeywords]
) -> Estimate: ...
@overload
def filter(
    y: Observations, model: Model, *, by: Labels, gate: GateLike = None, **keywords: Unpack[VerbKeywords]
) -> "Estimates": ...
def filter(
    y: Observations,
    model: Model,
    *,
    times: Values | None = None,
    u: Observations | None = None,
    by: Labels | None = None,
    method: MethodLike = None,
    gate: GateLike = None,
    executor: "Executor | None" = None,
    **rows: Any,
) -> Any:
    """Estimate the state at each row from the rows up to it. Return an `Estimate`, or for many series `Estimates`.

    Args:
        y: Shape (T,) or (T, m), or a pandas Series or DataFrame. NaN marks a missing element. Many series have shape
            (B, T, m), or are a long table.
        model: A model with no unknown parameters.
        times: The time of each row, as numbers or timestamps. By default y's own timestamps, or else rows are 1 apart.
        u: The control. Entry t carries the state from row t - 1 to row t, so entry 0 is unused.
        by: The column, columns or index level that says which series each row of a long table belongs to.
        method: For nonlinear models "unscented", "cubature", "extended" or "iterated"; the default is the first, and
            the last where the prior is too vague for it. For non-Gaussian ones "laplace" (the default) or "moments".
        gate: A probability such as 0.999. Observations beyond it are left out, and marked in `.rejected`. It may
            also be a `Gate`, or a list with one of those or None for each sensor.
        executor: A `concurrent.futures` executor for many series. By default they share this machine's cores.
        **rows: What changes from row to row: `Q`, `R`, `H`, `X`, `offset`, `exposure`, `trials` or `context`. Like
            `times` and `u`, each may name columns of a DataFrame.
    """
    model = checked_model(model, rows)
    return _estimate(inputs.gather(y, model, times, u, by, rows), model, False, method, gate, executor)


@overload
def smooth(
    y: Observations,
    model: Model,
    *,
    by: None = None,
    shared: bool = True,
    gate: GateLike = None,
    **keywords: Unpack[VerbKeywords],
) -> Estimate: ...
@overload
def smooth(
    y: Observations,
    model: None = None,
    *,
    by: None = None,
    shared: bool = True,
    gate: GateLike = None,
    **keywords: Unpack[VerbKeywords],
) -> "ChosenEstimate": ...
@overload
def smooth(
    y: Observations,
    model: Model | None = None,
    *,
    by: Labels,
    shared: bool = True,
    gate: GateLike = None,
    **keywords: Unpack[VerbKeywords],
) -> "Estimates": ...
def smooth(
    y: Observations,
    model: Model | None = None,
    *,
    times: Values | None = None,
    u: Observations | None = None,
    by: Labels | None = None,
    method: MethodLike = None,
    gate: GateLike = None,
    shared: bool = True,
    executor: "Executor | None" = None,
    **rows: Any,
) -> Any:
    """Estimate the state at each row from all the rows. The arguments are those of `filter`.

    Unknown parameters are estimated first, and with no model one is chosen, which the result's `.choice` describes.
    Many series share the parameters unless `shared` is False.
    """
    if model is not None:
        model = checked_model(model, rows)
    dataset = inputs.gather(y, model, times, u, by, rows)
    if dataset.keys is None:
        dataset.only(executor, shared)
    if model is None:
        from .selection.default import smooth_by_default

        return smooth_by_default(dataset, method, gate, shared, executor)
    if has_unknowns(model):
        if not shared:
            from .many.parallel import FIT_WORTH_A_THREAD, map_series

            models = map_series(
                partial(_fit_alone, model, method, gate), dataset.items, executor, worth=FIT_WORTH_A_THREAD
            )
            return _estimate(dataset, model, True, method, gate, executor, models)
        model = _fit(model, dataset, method, gate, executor)
    return _estimate(dataset, model, True, method, gate, executor)


@overload
def loglik(
    y: Observations, model: Model, *, by: None = None, gate: GateLike = None, **keywords: Unpack[VerbKeywords]
) -> float: ...
@overload
def loglik(
    y: Observations, model: Model, *, by: Labels, gate: GateLike = None, **keywords: Unpack[VerbKeywords]
) -> Array: ...
def loglik(
    y: Observations,
    model: Model,
    *,
    times: Values | None = None,
    u: Observations | None = None,
    by: Labels | None = None,
    method: MethodLike = None,
    gate: GateLike = None,
    executor: "Executor | None" = None,
    **rows: Any,
) -> Any:
    """Return the log-likelihood, as `smooth` gives it, with every constant. The arguments are those of `filter`.

    For many series it is an array with an element for each, in order of first appearance.
    """
    model = checked_model(model, rows)
    dataset = inputs.gather(y, model, times, u, by, rows, keep=False)
    if dataset.keys is None:
        job = transformed(Job(model, dataset.only(executor).series, True, method, gate))
        outcome = infer(job, ())
        return outcome.loglik + log_jacobian(job, outcome.rejected)
    from .many import batch

    return batch.checked_run(dataset, batch.jobs_for(dataset, model, True, method, gate), (), executor).loglik


def _estimate(
    dataset: Dataset, model: Any, smooth: bool, method: Any, gate: Any, executor: Any, models: list[Any] | None = None
) -> Any:
    if dataset.keys is None:
        data = dataset.only(executor)
        job = transformed(Job(model, data.series, smooth, method, gate))
        return (DeferredEstimate if signals.suits(job) else Estimate)(job, data)
    from .many import batch
    from .many.estimates import Estimates

    jobs = batch.jobs_for(dataset, model, smooth, method, gate, models)
    return Estimates(dataset, jobs, batch.checked_run(dataset, jobs, ("state",), executor))


def _fit(model: Model, dataset: Dataset, method: Any, gate: Any, executor: Any = None) -> Model:
    from .fitting.fit import complete

    return complete(model, dataset, method, gate, executor)


def _fit_alone(model: Model, method: Any, gate: Any, data: Data) -> Model:
    return _fit(model, Dataset([data], None, data.unit), method, gate)


class Simulation(NamedTuple):
    """States, shape (T, n), and what was observed of them, shape (T, m)."""

    states: Array
    observations: Array


def simulate(
    model: Model,
    steps: int | None = None,
    rng: Seed = None,
    *,
    times: Values | None = None,
    u: Observations | None = None,
    **rows: Any,
) -> Simulation:
    """Draw states and observations from a model that has a prior, with a NumPy generator or a seed."""
    from .inference import simulation

    model = checked_model(model, rows)
    steps = whole(np.size(times) if steps is None and times is not None else steps, "steps", 0, MOST_ROWS)
    data = inputs.gather(np.empty(steps), model, times, u, None, rows).items[0]
    data.series.y = np.full((steps, width_of(model, data.series.rows)), np.nan)
    return Simulation(*simulation.simulate(Job(model, data.series), np.random.default_rng(rng)))
