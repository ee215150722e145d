"""Maximum likelihood from beginning to end."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..data.steps import shortest_step_of
from ..inference.hindsight import judge
from ..inference.job import Job, has_hindsight, with_verdict
from ..inference.laplace_smoother import NoModeError, SearchError
from ..inference.series import Series
from ..model.model import Model
from .exact import ExactLikelihood
from .likelihood import Likelihood, Mapper, loglik_of
from .parameterised import ParameterisedModel
from .search import Peak, maximise
from .space import Space
from .starts import largest_counts, typical
from .tables import Inexact
from .wild import without_wild_changes

GATING_ROUNDS = 20
"""The rows that a gate rejects stop changing in a few rounds. After this many the fit has not converged."""
REPRODUCED = 1e-6
"""For each row, how far the peak of a search through tables may be from the log-likelihood of the model itself."""


class Estimation(NamedTuple):
    """The outcome of a search.

    Attributes:
        data: The series that were used, less what a gate left out.
        failures: What was wrong with each of the others, by its position.
    """

    model: Model
    loglik: float
    likelihood: Likelihood
    peak: Peak
    data: list[Series]
    failures: dict[int, ValueError]


def failures_of(loglik: Callable[[list[Series]], float], data: list[Series]) -> dict[int, ValueError]:
    """Try each series once. Bad input shows here, before the search starts to take errors for impossible parameters."""
    failures = {}
    for k, series in enumerate(data):
        try:
            loglik([series])
        except ValueError as error:
            failures[k] = error
    if len(failures) == len(data):
        raise failures[0]
    return failures


def _climbed(likelihood: Likelihood) -> Estimation:
    with likelihood.progress("fitting"):
        peak = maximise(likelihood)
    model = likelihood.space.parameterised.model(likelihood.space.numbers(peak.z))
    loglik = peak.value
    if not likelihood.is_models_own():
        loglik = sum(likelihood.map(functools.partial(loglik_of, model, likelihood.method), likelihood.shares))
    return Estimation(model, loglik, likelihood, peak, likelihood.data, {})


def _search_exactly(space: Space, model: Model, data: list[Series], method: Any, mapper: Mapper | None) -> Any:
    """Search by the exact gradient. Return None if it does not apply, or its peak is not the model's own."""
    try:
        likelihood = ExactLikelihood(space, model, data, method, mapper)
        if likelihood.derivatives(space.starts[0], likelihood.has_information).loglik == -np.inf:
            return None
    except (Inexact, ValueError):  # Trying each series alone will say if one is at fault.
        return None
    try:
        found = _climbed(likelihood)
    except (NoModeError, SearchError):  # The search reached its last mode by way of others, which the model cannot.
        return None
    likelihood.rebuild = functools.partial(ExactLikelihood, space, found.model, data, method, None)
    return found if abs(found.loglik - found.peak.value) < REPRODUCED * (1 + sum(map(len, data))) else None


def _search(parameterised: ParameterisedModel, data: list[Series], method: Any, mapper: Mapper | None) -> Estimation:
    sizes = typical(
        parameterised, [series if series.jumps is None else without_wild_changes(series) for series in data]
    )
    space = Space(parameterised, sizes, shortest_step_of(data), largest_counts(parameterised, data))
    model = parameterised.model(space.numbers(space.starts[0]))
    if parameterised.size and (found := _search_exactly(space, model, data, method, mapper)):
        return found
    if failures := failures_of(functools.partial(loglik_of, model, method), data):
        usable = [series for k, series in enumerate(data) if k not in failures]
        return _search(parameterised, usable, method, mapper)._replace(failures=failures)
    likelihood = Likelihood(space, data, method, mapper)
    if parameterised.size:
        return _climbed(likelihood)
    loglik = loglik_of(model, method, data)
    return Estimation(model, loglik, likelihood, Peak(loglik, sizes, np.zeros((0, 0)), sizes > 0, True), data, {})


def _judged(model: Model, data: list[Series], method: Any, gate: Any) -> list[Series]:
    """Return the series less what a smoother would reject, and with the jumps that it would find."""
    jobs = [Job(model, series, True, method, gate) for series in data]
    return [with_verdict(job, *judge(job)).series if has_hindsight(job) else job.series for job in jobs]


def _verdict(data: list[Series]) -> list[tuple[bytes, Any]]:
    """Return where readings are missing and where the jumps are. Their sizes hardly matter."""
    return [(np.isnan(s.y).tobytes(), None if s.jumps is None else s.jumps.any(axis=1).tobytes()) for s in data]


def _first_judged(parameterised: ParameterisedModel, data: list[Series], method: Any, gate: Any) -> list[Series]:
    """Judge series that have wild changes by the model that a search would start from if they had none.

    A fit to them as they are would have so much noise that its gate might pass them.
    """
    tame = [without_wild_changes(series) for series in data]
    judged = list(data)
    if wild := [k for k, series in enumerate(data) if tame[k] is not series]:
        model = parameterised.model(typical(parameterised, tame))
        for k in wild:
            with contextlib.suppress(ValueError):  # The search will say what is wrong with it.
                judged[k] = _judged(model, [data[k]], method, gate)[0]
    return judged


@np.errstate(all="ignore")
def estimate(
    parameterised: ParameterisedModel,
    data: list[Series],
    method: Any = None,
    gate: Any = None,
    mapper: Mapper | None = None,
) -> Estimation:
    """Find the parameters that some series share.

    A likelihood that counted only what passes a gate would reward rejecting everything. So with a gate, the search is
    repeated without what the last model rejects and with its jumps, until those stop changing.
    Heavy tails reject nothing, but they too have jumps.
    """
    model = parameterised.template or parameterised.model(parameterised.initial(1.0))
    if not has_hindsight(Job(model, data[0], True, method, gate)):
        return _search(parameterised, data, method, mapper)
    found = _search(parameterised, _first_judged(parameterised, data, method, gate), method, mapper)
    usable, tried = [series for k, series in enumerate(data) if k not in found.failures], [_verdict(found.data)]
    for _ in range(GATING_ROUNDS):
        kept = _judged(found.model, usable, method, gate)
        if _verdict(kept) in tried:
            return found
        tried.append(_verdict(kept))
        found = _search(parameterised, kept, method, mapper)._replace(failures=found.failures)
    return found._replace(peak=found.peak._replace(converged=False))
