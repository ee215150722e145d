"""Maximum likelihood from beginning to end."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.passes import Job, infer
from ..inference.series import Series
from ..model.model import Model
from .likelihood import ExactLikelihood, Likelihood, Mapper, loglik_of
from .parameterised import ParameterisedModel
from .score import linear_basis
from .search import Peak, maximise
from .space import Space
from .starts import largest_counts, typical

GATING_ROUNDS = 20
"""The rows that a gate rejects stop changing in a few rounds. After this many the fit has not converged."""


class Estimation(NamedTuple):
    """The outcome of a search.

    Attributes:
        data: The series that were used, less what a gate left out.
        failures: What was wrong with each of the others, by its position.
    """

    model: Model
    likelihood: Likelihood
    peak: Peak
    data: list[Series]
    failures: dict[int, ValueError]


def _failures(model: Model, data: list[Series], method: Any) -> dict[int, ValueError]:
    """Try each series once. Bad input shows here, before the search starts to take errors for impossible parameters."""
    failures = {}
    for k, series in enumerate(data):
        try:
            loglik_of(model, method, [series])
        except ValueError as error:
            failures[k] = error
    if len(failures) == len(data):
        raise failures[0]
    return failures


def _exact(space: Space, model: Model, sizes: Array, data: list[Series], mapper: Mapper | None) -> Likelihood | None:
    """Return the likelihood with the exact gradient, if it applies to the model and to every series."""
    try:
        if not (basis := linear_basis(space.parameterised, model, sizes, data)):
            return None
        likelihood = ExactLikelihood(space, data, basis, mapper)
    except ValueError:  # Trying each series alone will say which is at fault.
        return None
    numbers = space.numbers(space.starts[0])
    return likelihood if all(score.accepts(numbers) for score in likelihood.shares) else None


def _search(parameterised: ParameterisedModel, data: list[Series], method: Any, mapper: Mapper | None) -> Estimation:
    sizes = typical(parameterised, data)
    shortest_step = min(series.dt[series.dt > 0].min(initial=1.0) for series in data)
    space = Space(parameterised, sizes, shortest_step, largest_counts(parameterised, data))
    model = parameterised.model(space.numbers(space.starts[0]))
    # The exact likelihood takes no method, so one that was given is checked by the trial of each series.
    likelihood = _exact(space, model, sizes, data, mapper) if parameterised.size else None
    if (likelihood is None or method is not None) and (failures := _failures(model, data, method)):
        return _search(parameterised, [s for k, s in enumerate(data) if k not in failures], method, mapper)._replace(
            failures=failures
        )
    if not parameterised.size:
        peak = Peak(loglik_of(model, method, data), sizes, np.zeros((0, 0)), sizes > 0, True)
        return Estimation(model, Likelihood(space, data, method, mapper), peak, data, {})
    likelihood = likelihood or Likelihood(space, data, method, mapper)
    with likelihood.progress("fitting"):
        peak = maximise(likelihood)
    return Estimation(parameterised.model(space.numbers(peak.z)), likelihood, peak, data, {})


def _gated(model: Model, series: Series, method: Any, gate: float) -> Series:
    rejected = infer(Job(model, series, False, method, gate), ()).rejected
    return dataclasses.replace(series, y=np.where(rejected, np.nan, series.y))


@np.errstate(all="ignore")
def estimate(
    parameterised: ParameterisedModel,
    data: list[Series],
    method: Any = None,
    gate: float | None = None,
    mapper: Mapper | None = None,
) -> Estimation:
    """Find the parameters that some series share.

    A likelihood that counted only what passes a gate would reward rejecting everything. So with a gate, the search is
    repeated without what the last model rejects, until that stops changing.
    """
    found = _search(parameterised, data, method, mapper)
    if gate is None:
        return found
    usable, tried = found.data, [found.data]
    for _ in range(GATING_ROUNDS):
        kept = [_gated(found.model, series, method, gate) for series in usable]
        if any(all(np.array_equal(a.y, b.y, True) for a, b in zip(kept, old, strict=True)) for old in tried):
            return found
        tried.append(kept)
        found = _search(parameterised, kept, method, mapper)._replace(failures=found.failures)
    return found._replace(peak=found.peak._replace(converged=False))
