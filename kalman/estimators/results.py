"""What the multiple-model, particle and ensemble filters return for whole series."""

import copy
import dataclasses
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array, whole, wrapped
from ..data import inputs
from ..data.dataset import Data
from ..data.horizon import future
from ..inference.infer import REPRODUCED
from ..inference.job import Job, Moments, Outcome
from ..inference.mixtures import Found, mixture
from ..inference.predictive import Readout
from ..many import batch
from ..many.estimates import Estimates
from ..many.parallel import map_series, report
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..pickling import register_classes
from ..results.estimate import Estimate
from ..results.quantities import Expected, Innovation, tails


class _Replayed(Estimate):
    """An estimate by a `recipe`, whose `run(job, start, detailed)` is repeated once for all the other outputs."""

    def __init__(self, recipe: Any, job: Job, data: Data, start: Any = None) -> None:
        self._recipe, self._start = recipe.snapshot(), start
        self._found: Found = recipe.run(job, start, False)
        means, covs = self._found.outputs["state"]
        last = Gaussian(means[-1], covs[-1]) if len(means) else Gaussian(np.zeros(means.shape[1]), 0.0)
        super().__init__(job, data, Outcome(self._found.loglik, self._found.outputs, last.packed))

    @cached_property
    def _details(self) -> Found:
        details = self._recipe.run(self._job, self._start, True)
        if abs(details.loglik - self._found.loglik) > REPRODUCED * (len(self) + abs(details.loglik)):
            raise ValueError("the model's functions no longer give what they did when this estimate was made")
        return details

    def output(self, name: str, full: bool) -> Moments:
        moments = self._details.outputs[name]
        return moments if full else Moments(moments.mean, moments.variance)

    def output_mean(self, name: str) -> Array:
        return self._details.outputs[name].mean

    def forecast(
        self, steps: int | None = None, *, times: Any = None, dt: Any = None, u: Any = None, **rows: Any
    ) -> Estimate:
        """Carry all the modes, or all the members, forward. The arguments are those of `Estimate.forecast`."""
        if not len(self):
            raise ValueError("there is nothing to forecast from, because the series has no rows")
        data = future(self._data, whole(steps, "steps", 0, 1e9) if times is None else steps, times, dt, u, rows)
        job = self._job._replace(series=data.series, start=self._outcome.last)
        return type(self)(self._recipe, job, data, self._found.end)

    def sample(self, n: int = 1, rng: Any = None) -> Array:
        """Refuse, because paths given all the data need a smoother."""
        raise TypeError("this estimator only filters, so it cannot draw paths given all the data. Use kalman.smooth")


class CloudEstimate(_Replayed):
    """An `Estimate` from a particle or ensemble filter. Intervals take the signal to be Gaussian, with its moments."""

    @property
    def ess(self) -> Array:
        """The effective sample size after each row's update, shape (T,)."""
        return self._found.extras["ess"]


class _MixedExpected(Expected):
    _source: Any

    def _marginals(self) -> tuple[Array, Array]:
        moments = self._source.mixed_response(self._name)
        return moments.mean, moments.variance

    def _means(self) -> Array:
        return self._both[0]

    def _covariance(self, moments: Moments) -> Array:
        return self._source.mixed_response(self._name).spread


class _MixedInnovation(_MixedExpected, Innovation):  # type: ignore[misc]
    def _marginals(self) -> tuple[Array, Array]:
        expected, variance = super()._marginals()
        return wrapped(self._source.y - expected, self._source.readout.angles), variance

    def _quantile(self, probability: float) -> Array:
        return Innovation._quantile(self, probability)


class ModesEstimate(_Replayed):
    """An `Estimate` from multiple models. Each quantity has the mean and covariance of the mixture of the modes."""

    @property
    def probabilities(self) -> Array:
        """The probability of each mode at each row, given the rows up to it, shape (T, modes)."""
        return self._found.extras["probabilities"]

    def _modes(self, name: str) -> tuple[Array, list[tuple[Readout, Moments]]]:
        """Return the modes' weights for a signal output, and each one's sensors with its own signal."""
        extras, rows = self._details.extras, self._job.series.rows
        readouts = (Readout(self._job._replace(model=model).measurement, rows) for model in self._recipe.models)
        return extras[name.replace("signal", "probabilities")], list(zip(readouts, extras[name], strict=True))

    def mixed_response(self, name: str) -> Moments:
        """Return the moments of y's mean for the output "signal", and of y itself for "predicted_signal"."""
        (weights, modes), parts = self._modes(name), []
        for readout, (mean, cov) in modes:
            expected = readout.moments(mean, np.diagonal(cov, axis1=1, axis2=2))[0]
            parts.append(Moments(expected, readout.covariance(mean, cov, name == "predicted_signal")))
        return mixture(parts, weights, self.readout.angles)

    @cached_property
    def expected(self) -> Expected:
        """The mean of y."""
        return _MixedExpected(self, "signal")

    @cached_property
    def innovation(self) -> Innovation:
        """y less its prediction from the earlier rows, with each mode's own noise."""
        return _MixedInnovation(self, "predicted_signal")

    def diagnose(self, truth: Any = None) -> Any:
        """Refuse, because a diagnosis judges the Q and R of one model."""
        raise TypeError("diagnose judges one model, not several. Look at .innovation, or compare .loglik")

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper bounds on a new y at each row: quantiles of the mixture of the modes."""
        sensors = [sensor for model in self._recipe.models for sensor in model.sensors]
        if "R" not in self._job.series.rows and any(map(inputs.lacks_noise, sensors)):
            raise ValueError("a model has no R of its own, so an interval for y needs one: forecast(steps, R=...)")
        low, high = (self.shaped(self._quantile(probability)) for probability in tails(level))
        return low, high

    def _quantile(self, probability: float) -> Array:
        """Bisect between the least and the greatest of the modes' own quantiles."""
        (weights, modes), centre = self._modes("signal"), self._details.outputs["signal"].mean
        each = [
            (readout, centre + wrapped(mean - centre, readout.angles), np.diagonal(cov, axis1=1, axis2=2))
            for readout, (mean, cov) in modes
        ]
        discrete = self.readout.discrete
        ends = [readout.quantile(probability, mean, variance) for readout, mean, variance in each]
        low, high = np.min(ends, axis=0) - discrete, np.max(ends, axis=0)
        for _ in range(50):
            middle = np.where(discrete, np.ceil((low + high) / 2), (low + high) / 2)
            below = sum(
                w[:, None] * r.cdf(middle, mean, variance)
                for w, (r, mean, variance) in zip(weights.T, each, strict=True)
            )
            low, high = np.where(below < probability, middle, low), np.where(below < probability, high, middle)
        return high


class _Many(Estimates):
    """Many series, each of which an estimator has already filtered."""

    _whole = None  # Nothing may be worked out by the plain filter.

    @property
    def probabilities(self) -> Array:
        """For multiple models, the probability of each mode."""
        return self._from_each(lambda estimate: estimate.probabilities)  # type: ignore[attr-defined]

    @property
    def ess(self) -> Array:
        """For a particle filter, the effective sample size."""
        return self._from_each(lambda estimate: estimate.ess)  # type: ignore[attr-defined]


def _one(kind: type[_Replayed], recipes: list[Any], jobs: batch.Jobs, items: Any, position: int) -> Estimate:
    return kind(recipes[position], jobs[position], items[position])


def estimate(kind: type[_Replayed], recipe: Any, model: Model, y: Any, times: Any, u: Any, by: Any, rows: Any) -> Any:
    """Read one series or many, and filter each. A recipe that draws random numbers gets its own for each."""
    dataset = inputs.gather(y, model, times, u, by, rows, variants=getattr(recipe, "models", ()))
    method = getattr(recipe, "method", None)
    if dataset.keys is None:
        return kind(recipe, Job(model, dataset.items[0].series, method=method), dataset.items[0])
    keys, jobs = dataset.keys, batch.jobs_for(dataset, model, False, method, None)
    recipes = [recipe] * len(keys)
    if kind is CloudEstimate:
        seeds = np.random.SeedSequence(copy.deepcopy(recipe.rng).integers(2**63, size=2)).spawn(len(keys))
        recipes = [dataclasses.replace(recipe, rng=np.random.default_rng(seed)) for seed in seeds]
    each = map_series(partial(_one, kind, recipes, jobs, dataset.items), range(len(keys)))
    results = batch.Results(np.empty(len(keys)), {})
    for position, one in enumerate(each):
        results.put(position, getattr(one, "_outcome", one), jobs.bounds)
    report({keys[position]: error for position, error in results.errors.items()}, len(keys))
    many = _Many(dataset, jobs, results)
    many._built = {position: one for position, one in enumerate(each) if position not in results.errors}
    return many


register_classes()
