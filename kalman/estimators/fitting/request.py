"""What `kalman.fit` does with multiple models."""

import contextlib
import dataclasses
import functools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...data.dataset import Dataset
from ...fitting.estimation import failures_of
from ...fitting.fit import Request
from ...fitting.parameterised import from_function, runs_user_code
from ...fitting.profile import Z95
from ...fitting.results import Fit
from ...fitting.search import Peak
from ...fitting.space import Space
from ...fitting.uncertainty import Uncertainty
from ...inference.job import Job
from ...inference.series import Series
from ...inference.transforms import log_jacobian, transformed
from ...lazy import cached_property
from ...many.parallel import caller_level
from ...model.model import with_unit
from ..filters import MultipleModels
from ..switching import in_model
from .likelihood import ModesLikelihood, loglik_of
from .parameters import ParameterisedModes
from .regression import NotRegression, RegressionLikelihood
from .search import highest_peak, is_spread
from .space import ModesSpace

LEAST_SHARE = 1e-2
"""If every search collapses, each variance is kept above this share of its typical size (after Hathaway 1985)."""
ROUNDING = 1e-12
"""A probability whose error is below this has no slope in any coordinate."""


class _Estimation(NamedTuple):
    likelihood: ModesLikelihood
    peak: Peak
    failures: dict[int, ValueError]


class _ModesUncertainty(Uncertainty):
    """A probability that takes the whole of its row puts the others on their bounds too."""

    @cached_property
    def _errors(self) -> Array:
        errors, parameterised = super()._errors, self.space.parameterised
        if isinstance(parameterised, ParameterisedModes):
            for k in range(parameterised.first_of_transition, len(errors)):
                errors[k] = np.ptp(self._intervals([k])) / Z95 if errors[k] < ROUNDING else errors[k]
        return errors


class ModesRequest(Request):
    """A request whose model is a `MultipleModels`, or a function that returns one."""

    def parameterise(self, series: Series) -> Any:
        if not isinstance(self.model, MultipleModels):
            return from_function(self.model, self.start, self.bounds)
        recipe, modes = self.model._recipe, []
        for index, model in enumerate(recipe.models):
            with in_model(index):
                modes.append(Request(with_unit(model, self.unit), {}, {}, None, None).parameterise(series))
        return ParameterisedModes(dataclasses.replace(recipe, method=self.method or recipe.method), modes)

    def _likelihood(self, parameterised: Any, data: list[Series], mapper: Any) -> ModesLikelihood:
        if not isinstance(parameterised, ParameterisedModes):
            return ModesLikelihood(Space(parameterised, parameterised.initial(1.0), 1.0, {}), data, self.method, mapper)
        space = ModesSpace(parameterised, data)
        with contextlib.suppress(NotRegression):
            return RegressionLikelihood(space, data, self.method, mapper)
        return ModesLikelihood(space, data, self.method, mapper)

    @np.errstate(all="ignore")
    def search(self, data: list[Series], mapper: Any) -> Any:
        if self.gate is not None:
            raise TypeError("multiple models take no gate. Give outliers a mode of their own, or StudentT noise")
        parameterised = self.parameterise(data[0])
        first = parameterised.model(parameterised.initial(1.0)).models[0]
        data = [transformed(Job(first, series)).series for series in data]
        likelihood = self._likelihood(parameterised, data, mapper)
        space = likelihood.space
        if failures := failures_of(functools.partial(loglik_of, likelihood.recipe(space.starts[0])), data):
            return self.search([s for k, s in enumerate(data) if k not in failures], mapper)._replace(failures=failures)
        if not space.size:
            z = space.starts[0]
            return _Estimation(likelihood, Peak(likelihood.value(z), z, np.zeros((0, 0)), z > 0, True), {})
        with likelihood.progress("fitting"):
            peak, is_proper = highest_peak(likelihood)
        if not is_proper and isinstance(space, ModesSpace):
            _keep_from_zero(parameterised, space.typical)
            likelihood = self._likelihood(parameterised, data, mapper)
            peak = highest_peak(likelihood)[0]
        return _Estimation(likelihood, peak, {})

    @np.errstate(all="ignore")
    def _describe(self, found: Any, failures: dict[Any, str]) -> Fit:
        likelihood, peak, space = found.likelihood, found.peak, found.likelihood.space
        recipe, count = likelihood.recipe(peak.z), sum(int(np.isfinite(s.y).sum()) for s in likelihood.data)
        loglik = loglik_of(recipe, likelihood.data)
        loglik += sum(log_jacobian(Job(recipe.models[0], series)) for series in likelihood.data)
        space.parameterised.freeze()
        may_change = not isinstance(self.model, MultipleModels) or any(map(runs_user_code, recipe.models))
        uncertainty = _ModesUncertainty(likelihood, peak, may_change)
        deferred = {name: getattr(uncertainty, name) for name in ("stderr", "intervals", "cov", "posterior")}
        if may_change:
            deferred["stderr"] = uncertainty.stderr()
        models = [with_unit(model, self.unit) for model in recipe.models]
        fit = Fit(
            model=MultipleModels(models, recipe.transition, recipe.probabilities, method=recipe.method),
            params=space.parameterised.values(space.numbers(peak.z)),
            loglik=loglik,
            aic=-2 * loglik + 2 * space.size,
            bic=-2 * loglik + math.log(count) * space.size,
            converged=peak.converged and count >= space.size,
            observations=count,
            diffuse=0,
            at_bound=tuple(space.names_on_bounds(peak.at_bound)),
            failures=failures,
            coefficients={},
            **deferred,
        )
        vars(fit)["_space"] = space
        return fit


def _keep_from_zero(parameterised: ParameterisedModes, sizes: Any) -> None:
    """Give a lower bound to each variance or scale that has none."""

    def bounded(free: list[Any], sizes: Any) -> list[Any]:
        return [
            p._replace(low=LEAST_SHARE * min(sizes[p.span][0], p.high))
            if is_spread(p) and p.kind != "covariance"
            else p
            for p in free
        ]

    parameterised.free = bounded(parameterised.free, sizes)
    for mode, places in zip(parameterised.modes, parameterised.places, strict=True):
        mode.free = bounded(mode.free, sizes[places])


def complete(models: MultipleModels, dataset: Dataset) -> Any:
    """Return multiple models with their unknowns estimated from all the series."""
    fit = ModesRequest(models, {}, {}, None, None, dataset.unit).run(dataset)
    if not fit.converged:
        message = f"no maximum was found for {', '.join(models.unknowns)}. See kalman.fit(y, models).summary()"
        warnings.warn(message, stacklevel=caller_level())
    return fit.model
