"""What the multiple-model, particle and ensemble filters return for whole series."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..angles import difference
from ..arrays import Array
from ..data.dataset import Data, Dataset
from ..hints import Seed, Values
from ..inference import simulation
from ..inference.infer import require_reproduced
from ..inference.job import Job, Moments, Outcome
from ..inference.marginals import NARROW
from ..inference.mixtures import Found, mixture
from ..inference.origins import origins_of
from ..inference.predictive import Marginal, Readout
from ..inference.quantiles import least_reaching
from ..inference.transforms import transformed
from ..lazy import cached_property
from ..many import batch
from ..many.estimates import Estimates
from ..many.parallel import failures, map_series, report
from ..model.calls import lacks_noise
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..pickling import register_classes
from ..results.estimate import Estimate
from ..results.quantities import Expected, Innovation, Quantity, tails
from .clouds import Row
from .mode_draws import draw_forecast
from .mode_signals import ModeSignal, last_observed_variance, require_narrow, shaped_by
from .particle_signals import ParticleExpected, ParticleSignal, Summary, quantile_of_y

if TYPE_CHECKING:
    from ..diagnostics.diagnosis import Diagnosis


class _Replayed(Estimate):
    """An estimate by a `recipe`, whose `run(job, start, detailed)` is repeated once for all the other outputs."""

    _marginals = None  # An estimator has a method of its own, and keeps to it.

    def __init__(self, recipe: Any, job: Job, data: Data, start: Any = None) -> None:
        self._recipe, self._start = recipe.snapshot(), start
        self._found: Found = recipe.run(job, start, False)
        means, covs = self._found.outputs["state"]
        last = Gaussian(means[-1], covs[-1]) if len(means) else Gaussian(np.zeros(means.shape[1]), 0.0)
        super().__init__(job, data, Outcome(self._found.loglik, self._found.outputs, last.packed))

    @cached_property
    def _details(self) -> Found:
        return self._replay()

    def _replay(self, *watchers: Any) -> Found:
        details = self._recipe.run(self._job, self._start, True, *watchers)
        require_reproduced(self._found.loglik, details.loglik, len(self))
        return details

    def output(self, name: str, full: bool) -> Moments:
        moments = self._details.outputs[name]
        return moments if full else Moments(moments.mean, moments.variance)

    def output_mean(self, name: str) -> Array:
        return self._details.outputs[name].mean

    def _carried(self, data: Data) -> Estimate:
        """Carry all the modes, or all the members, forward."""
        job = self._job._replace(series=data.series, smooth=False, start=self._outcome.last)
        ahead = type(self)(self._recipe, job, data, self._found.end)
        if self.readout.is_skewed.any():
            ahead._origin = self
        return ahead

    def _interval(self, level: float, quantile: Callable[[float], Array], models: Any) -> tuple[Array, Array]:
        """Return the bounds on a new y, from the quantiles of a mixture of some models' predictions."""
        sensors = [sensor for model in models for sensor in model.sensors]
        if "R" not in self._job.series.rows and any(map(lacks_noise, sensors)):
            which = "a model" if len(models) > 1 else "the model"
            raise ValueError(f"{which} has no R of its own, so an interval for y needs one: forecast(steps, R=...)")
        low, high = (self.shaped(quantile(probability)) for probability in tails(level))
        return low, high

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """Refuse, because paths given all the data need a smoother."""
        raise TypeError("this estimator only filters, so it cannot draw paths given all the data. Use kalman.smooth")

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        raise TypeError("this estimator can draw y only in a forecast, because it has no paths given all the data")


class CloudEstimate(_Replayed):
    """An `Estimate` from a cloud of states. An ensemble's intervals take the signal to be Gaussian."""

    @property
    def ess(self) -> Array:
        """The effective sample size after each row's update, shape (T,)."""
        return self._found.extras["ess"]

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        """In a forecast, carry forward states that are drawn from the last cloud."""
        if self._start is None:
            return super()._draw(n, rng)
        paths = simulation.paths_from(self._job, rng.choice(self._start.states, n, p=self._start.weights), rng)
        return self.readout.draw(simulation.signals(self._job, paths), rng)


class ParticleEstimate(CloudEstimate):
    """An `Estimate` from a particle filter. The signal, the mean of y and their intervals are the particles' own."""

    @cached_property
    def _details(self) -> Found:
        shape = self._job.series.y.shape
        is_skewed = self.readout.is_skewed.any() or self.readout.measurement.transforms
        signals = Summary.empty(*shape)
        means = Summary.empty(*shape) if is_skewed else signals

        def watch(row: Row, points: Array, weights: Array) -> None:
            signals.put(row.t, points, weights, row.values.angles)
            if is_skewed:
                with contextlib.suppress(TypeError):  # A user's own observation may not give the mean of y.
                    means.put_responses(row.t, points, weights, self.readout)

        return self._replay(watch)._replace(extras={"signals": signals, "responses": means})

    @property
    def _signals(self) -> Summary:
        return self._details.extras["signals"]

    @cached_property
    def _responses(self) -> Summary:
        self.readout.response(self._signals.mean)  # If the mean of y is not known, this says why.
        return self._details.extras["responses"]

    @cached_property
    def signal(self) -> Quantity:
        """`H x + offset`, on the scale of the link."""
        return ParticleSignal(self, "signal")

    @cached_property
    def expected(self) -> Expected:
        """The mean of y, exposure or trials included."""
        return ParticleExpected(self, "signal")

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper bounds on a new y at each row: quantiles of the mixture over the particles."""
        readout, signals = self.readout, self._signals
        if readout.maps:  # In degrees, the noise is added to the mean of y.
            is_map = readout.measurement.each([family.transform == "map" for family in readout.measurement.families])
            readout = readout.in_degrees(signals.mean, signals.cov.diagonal(0, 1, 2), signals.cov)[0]
            signals = signals._replace(
                quantiles=np.where(is_map[:, None], self._responses.quantiles, signals.quantiles)
            )
        return self._interval(level, partial(quantile_of_y, readout, signals), [self.model])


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
        return self._source.readout.errors(self._source.y, expected), variance

    def _quantile(self, probability: float) -> Array:
        return Innovation._quantile(self, probability)


class ModesEstimate(_Replayed):
    """An `Estimate` from multiple models. Each quantity has the mean and covariance of the mixture of the modes."""

    _origin: "ModesEstimate | None"

    def __init__(self, recipe: Any, job: Job, data: Data, start: Any = None) -> None:
        origins = origins_of(job.model.sensors)
        super().__init__(recipe.at(origins[0]) if origins else recipe, job, data, start)

    @property
    def probabilities(self) -> Array:
        """The probability of each mode at each row, shape (T, modes). A smoother's is given all the rows."""
        return self._found.extras["probabilities"]

    @cached_property
    def _matched(self) -> tuple[Found, Array, bool]:
        """The run that y's distribution comes from, its `last_observed_variance`, and whether it matched moments."""
        counted, details, start = self.readout.is_skewed & ~np.isnan(self.y), self._details, self._start
        earlier, widths, is_matched = self._origin._matched if self._origin else (None, np.zeros(1), False)
        is_matched = is_matched or bool((last_observed_variance(details, counted, widths[-1]) > NARROW).any())
        if is_matched:
            recipe = dataclasses.replace(self._recipe, method="moments")
            details = recipe.run(self._job._replace(method="moments"), earlier.end if earlier else start, True)
        return details, last_observed_variance(details, counted, widths[-1]), is_matched

    def _modes(self, name: str) -> tuple[Array, list[ModeSignal]]:
        """Return the modes' weights for a signal output, and each one's own signal."""
        (found, widths, is_matched), signals = self._matched, []
        require_narrow(widths[1:][np.isnan(self.y)] if name == "signal" else widths[:-1])
        for model, moments in zip(self._recipe.models, found.extras[name], strict=True):
            readout = Readout(self._job._replace(model=model).measurement, self._job.series.rows)
            signal = ModeSignal(readout, Marginal(moments.mean, moments.variance, cov=moments.spread), moments.spread)
            signals.append(shaped_by(self.y, signal) if is_matched and name == "signal" else signal)
        return found.extras[name.replace("signal", "probabilities")], signals

    def mixed_response(self, name: str) -> Moments:
        """Return the moments of y's mean for the output "signal", and of y itself for "predicted_signal"."""
        (weights, modes), parts = self._modes(name), list[Moments]()
        for readout, marginal, cov in modes:
            spread = readout.covariance(marginal.mean, cov, name == "predicted_signal", marginal)
            mean = readout.moments(*marginal)[0]
            parts.append(Moments(readout.beside(mean, parts[0].mean) if parts else mean, spread))
        mean, cov = mixture(parts, weights, self.readout.angles)
        return Moments(self.readout.beside(mean, 0.0), cov)

    @cached_property
    def expected(self) -> Expected:
        """The mean of y."""
        return _MixedExpected(self, "signal")

    @cached_property
    def innovation(self) -> Innovation:
        """y less its prediction from the earlier rows, with each mode's own noise."""
        return _MixedInnovation(self, "predicted_signal")

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """Refuse, because merging the modes at each row loses their paths."""
        raise TypeError("multiple models cannot draw paths given all the data. Use kalman.smooth with one model")

    def diagnose(self, truth: Values | None = None) -> "Diagnosis":
        """Refuse, because a diagnosis judges the Q and R of one model."""
        raise TypeError("diagnose judges one model, not several. Look at .innovation, or compare .loglik")

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper bounds on a new y at each row: quantiles of the mixture of the modes."""
        return self._interval(level, self._quantile, self._recipe.models)

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        """In a forecast, go on from the run that y's distribution comes from."""
        if self._start is None:
            return super()._draw(n, rng)
        self._modes("signal")  # It refuses counts that are too sparse.
        start = self._origin._matched[0].end if self._origin else self._start
        return draw_forecast(self._recipe, self._job, start, n, rng)

    def _quantile(self, probability: float) -> Array:
        """Search between the least and the greatest of the modes' own quantiles."""
        (weights, modes), centre = self._modes("signal"), self._details.outputs["signal"].mean
        each, in_degrees = [], self.readout.response(centre) if self.readout.maps else centre
        for readout, own, cov in modes:
            turned = centre + difference(own.mean, centre, readout.angles)
            plain, mean, variance = readout.in_degrees(turned, own.variance, cov)
            each.append((plain, own._replace(mean=readout.beside(mean, in_degrees), variance=variance)))
        ends = [readout.quantile(probability, *own) for readout, own in each]

        def cdf(y: Array) -> Any:
            return sum(w[:, None] * readout.cdf(y, *own) for w, (readout, own) in zip(weights.T, each, strict=True))

        return least_reaching(probability, cdf, np.min(ends, axis=0), np.max(ends, axis=0), self.readout.discrete)


class ManyEstimates(Estimates):
    """Many series, each of which an estimator has already run."""

    _whole = None  # Nothing may be worked out by the plain filter.

    @property
    def probabilities(self) -> Array:
        """For multiple models, the probability of each mode."""
        return self._from_each(lambda estimate: estimate.probabilities)  # type: ignore[attr-defined]

    @property
    def ess(self) -> Array:
        """For a particle filter, the effective sample size."""
        return self._from_each(lambda estimate: estimate.ess)  # type: ignore[attr-defined]


def estimate(kind: type[_Replayed], recipe: Any, model: Model, dataset: Dataset, smooth: bool = False) -> Any:
    """Filter or smooth one series, or each of many. A recipe that draws random numbers gets its own for each."""
    method = getattr(recipe, "method", None)
    if dataset.keys is None:
        return kind(recipe, transformed(Job(model, dataset.items[0].series, smooth, method)), dataset.items[0])
    keys, jobs = dataset.keys, batch.jobs_for(dataset, model, smooth, method, None)
    recipes = [recipe] * len(keys)
    if issubclass(kind, CloudEstimate):
        seeds = np.random.SeedSequence(copy.deepcopy(recipe.rng).integers(2**63, size=2)).spawn(len(keys))
        recipes = [dataclasses.replace(recipe, rng=np.random.default_rng(seed)) for seed in seeds]
    each = map_series(lambda b: kind(recipes[b], jobs[b], dataset.items[b]), range(len(keys)))
    report(failures(keys, each), len(keys))
    return ManyEstimates.of_each(dataset, jobs, each)


register_classes()
