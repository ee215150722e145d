"""The verb `fit`, and the fitting that other verbs do for themselves."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

import numpy as np

from ..data import inputs
from ..data.dataset import Data, Dataset
from ..hints import GateLike, Labels, MethodLike, Observations, Values, VerbKeywords
from ..inference.job import Job
from ..inference.series import Series
from ..inference.transforms import transformed, transforms_y
from ..many import parallel
from ..model.calls import checked_model
from ..model.model import Model, with_unit
from .counts import estimate_checked
from .criteria import Criteria
from .estimation import Estimation
from .parameterised import Composite, ParameterisedModel, from_function, from_model, runs_user_code
from .results import Fit, Fits
from .uncertainty import Uncertainty

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__ = ["Fit", "Fits", "complete", "fit"]


@dataclasses.dataclass
class Request:
    """What to fit, and how. It pickles if the user's model or function does."""

    model: Any
    start: dict[str, Any]
    bounds: dict[str, Any]
    method: Any
    gate: Any
    unit: str | None = None

    def parameterise(self, series: Series) -> ParameterisedModel:
        if not isinstance(self.model, Model):
            return from_function(self.model, self.start, self.bounds)
        model = checked_model(self.model, series.rows)
        for key in model.unknowns:
            if key.startswith("observation") and (name := key.rpartition(".")[2]) in series.rows:
                raise ValueError(f"{key} cannot be estimated, because {name}= overrides it")
        return from_model(model, series)

    def search(self, data: list[Series], mapper: Any) -> Estimation:
        """Find the parameters. If some sensors transform y, the search sees only the result."""
        parameterised = self.parameterise(data[0])
        if not isinstance(self.model, Model) or transforms_y(self.model):
            model = parameterised.model(parameterised.initial(1.0))
            data = [transformed(Job(model, series)).series for series in data]
        return estimate_checked(parameterised, data, self.method, self.gate, mapper)

    def run(self, dataset: Dataset, executor: Any = None) -> Fit:
        """Fit one set of parameters to all the series."""
        usable, failures = readable(dataset)
        data, mapper = list(usable.values()), executor and executor.map
        if not any(np.isfinite(series.y).any() for series in data):
            raise ValueError("y has no observations, so there is nothing to fit")
        found = self.search(data, mapper)
        failures |= {list(usable)[k]: str(error) for k, error in found.failures.items()}
        if failures:
            key = next(iter(failures))
            message = f"{len(failures)} of {len(dataset.items)} series were left out, such as {key!r}: {failures[key]}"
            warnings.warn(message, stacklevel=parallel.caller_level())
        return self._describe(found, failures)

    def run_alone(self, data: Data) -> Fit:
        return self.run(Dataset([data]))

    def _describe(self, found: Estimation, failures: dict[Any, str]) -> Fit:
        space, peak, model = found.likelihood.space, found.peak, found.model
        parameterised = space.parameterised
        parameterised.freeze()
        may_change = not isinstance(self.model, Model) or runs_user_code(model)
        uncertainty = Uncertainty(found.likelihood, peak, may_change)
        criteria = Criteria(model, found.likelihood.method, found.data, space.size)
        deferred: dict[str, Any] = {
            **{name: getattr(uncertainty, name) for name in ("stderr", "intervals", "cov", "posterior")},
            **{name: getattr(criteria, name) for name in ("aic", "bic", "diffuse", "coefficients")},
        }
        # A user's code may read what changes after the fit. Intervals cost too much not to wait, and check for that.
        for name in ("stderr", "aic", "coefficients") if may_change else ():
            deferred[name] = deferred[name]()
        fit = Fit(
            model=with_unit(model, self.unit),
            params=parameterised.values(space.numbers(peak.z)),
            loglik=found.loglik + criteria.log_jacobian,
            converged=peak.converged and criteria.has_enough_data(found.likelihood.states),
            observations=criteria.observations,
            at_bound=(*space.names_on_bounds(peak.at_bound), *(p.key for p in space.unit_roots(peak.z))),
            failures=failures,
            **deferred,
        )
        vars(fit)["_space"] = space
        return fit


def _nearby_models(parameterised: ParameterisedModel) -> list[Model]:
    """Return a function's model with each parameter in turn moved from its start, to show what depends on them."""
    start, models = parameterised.initial(1.0), []
    for parameter in parameterised.free:
        span = parameter.span
        numbers, step = start.copy(), 1e-3 * np.where(start[span] == 0, 1.0, np.abs(start[span]))
        numbers[span] = np.clip(
            start[span] + np.where(start[span] < parameter.high, step, -step), parameter.low, parameter.high
        )
        with contextlib.suppress(ValueError):  # The start may lie at the edge of what the function allows.
            models.append(parameterised.model(numbers))
    return models


def readable(dataset: Dataset) -> tuple[dict[Any, Series], dict[Any, str]]:
    """Return the series by key, and what is wrong with those that cannot be read."""
    usable, errors = {}, {}
    for position, key in enumerate([0] if dataset.keys is None else dataset.keys):
        try:
            usable[key] = dataset.items[position].series
        except ValueError as error:
            errors[key] = error
    if not usable:
        raise next(iter(errors.values()), ValueError("y holds no series"))
    return usable, {key: str(error) for key, error in errors.items()}


class _FitKeywords(VerbKeywords, total=False):
    by: Labels | None
    gate: GateLike
    start: dict[str, Any] | None
    bounds: dict[str, Any] | None


_Kind = TypeVar("_Kind", bound=Model | Composite)


@overload
def fit(
    y: Observations,
    model: _Kind | Callable[..., _Kind],
    *,
    shared: Literal[True] = True,
    **keywords: Unpack[_FitKeywords],
) -> Fit[_Kind]: ...
@overload
def fit(
    y: Observations, model: _Kind | Callable[..., _Kind], *, shared: Literal[False], **keywords: Unpack[_FitKeywords]
) -> Fits: ...
@overload
def fit(
    y: Observations, model: _Kind | Callable[..., _Kind], *, shared: bool, **keywords: Unpack[_FitKeywords]
) -> Fit[_Kind] | Fits: ...
def fit(
    y: Observations,
    model: Model | Composite | Callable[..., Any],
    *,
    times: Values | None = None,
    u: Observations | None = None,
    by: Labels | None = None,
    method: MethodLike = None,
    gate: GateLike = None,
    shared: bool = True,
    executor: "Executor | None" = None,
    start: dict[str, Any] | None = None,
    bounds: dict[str, Any] | None = None,
    **rows: Any,
) -> Any:
    """Estimate a model's unknowns by maximum likelihood, and return a `Fit`. The other arguments are those of `smooth`.

    Args:
        model: A model whose noise parameters may be left out, and any other marked `Unknown`. Or a function that takes
            parameters by name and returns a complete model. `MultipleModels` may take the place of either model.
        gate: What the fitted model's gate rejects is left out of the fit.
        shared: Whether many series share their parameters. If not, the result is `Fits`.
        executor: A `concurrent.futures` executor to share many series out to.
        start: For a function, the starting value of each parameter: a number, an array or an `Unknown`.
        bounds: For a function, (low, high) for any of them. None leaves a side open.
    """
    request = Request(model, start or {}, bounds or {}, method, gate)
    variants: list[Any] = []
    if not isinstance(model, Model) and callable(model):
        parameterised = from_function(model, request.start, request.bounds)
        model = parameterised.model(parameterised.initial(1.0))
        variants = (
            _nearby_models(parameterised) if inputs.has_labels(None, {}, getattr(model, "models", [model])) else []
        )
    elif start is not None or bounds is not None:
        raise TypeError("start= and bounds= go with a function. In a model, write Unknown(start, low, high) in place")
    if isinstance(model, Composite):
        request = model.fit_request(request)
        model, *variants = (mode for each in (model, *variants) for mode in each.models)
    dataset = inputs.gather(y, checked_model(model, rows), times, u, by, rows, variants=variants)
    request.unit = dataset.unit
    if dataset.keys is None:
        return request.run_alone(dataset.only(executor, shared))
    if shared:
        return request.run(dataset, parallel.checked_executor(executor))
    each = parallel.map_series(request.run_alone, dataset.items, executor, worth=parallel.FIT_WORTH_A_THREAD)
    results = dict(zip(dataset.keys, each, strict=True))
    parallel.report(parallel.failures(dataset.keys, each), len(results))
    return Fits(results)


def complete(model: Model, dataset: Dataset, method: Any, gate: Any, executor: Any = None) -> Model:
    """Return a model with its unknowns estimated from all the series."""
    data, mapper = list(readable(dataset)[0].values()), parallel.checked_executor(executor) and executor.map
    if not (model := checked_model(model, data[0].rows)).unknowns:
        return model
    if not any(np.isfinite(series.y).any() for series in data):
        raise ValueError(f"y has no observations from which to estimate {', '.join(model.unknowns)}")
    found = Request(model, {}, {}, method, gate).search(data, mapper)
    if not found.peak.converged:
        message = f"no maximum was found for {', '.join(model.unknowns)}. See kalman.fit(y, model).summary()"
        warnings.warn(message, stacklevel=parallel.caller_level())
    return with_unit(found.model, dataset.unit)
