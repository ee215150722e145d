"""Filters for what one Gaussian cannot describe: multiple models, particles and ensembles."""

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from ..angles import rotations_in, wrapped
from ..arrays import Array, finite, frozen, sized, whole
from ..data.dataset import Dataset
from ..data.inputs import gather
from ..fitting.parameterised import Composite
from ..hints import Duration, Labels, MethodLike, Observations, Seed, Sensors, SeriesKeywords, Values
from ..inference.method import choose
from ..inference.mixtures import centred
from ..inference.origins import model_at
from ..inference.system import has_unknowns, needs_prior, system_of
from ..inference.transforms import require_same_transforms
from ..kernels.arguments import PREDICT, STEP, UPDATE
from ..kernels.packing import packed_size
from ..lazy import cached_property
from ..model.calls import checked_model
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..model.parameters import Unknown
from ..online.filter import Filter
from ..results.quantities import Expected, Innovation, Quantity
from .cloud_stream import CloudStream
from .clouds import Ensemble, Particles, Sampler
from .kernels.mixing import ModeBank, read_mixture
from .mode_stream import ModeStream
from .particle_signals import ParticleExpected, ParticleSignal
from .sampling import Sampling
from .switching import Switching, in_model, matched, sharing
from .transitions import checked_start, checked_transition, is_unknown

if TYPE_CHECKING:
    from .results import CloudEstimate, ManyEstimates, ModesEstimate

MOST_MEMBERS = 100_000_000


def _number(value: Any, name: str, low: float, high: float) -> float:
    number = finite(value, name)
    if number.ndim or not low <= number <= high:
        bounds = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}")
    return float(number)


class _Estimator:
    """What is fed as a `Filter` is. Its arrays are read-only, and a call that raises an error leaves it as it was."""

    _stream: ModeStream | CloudStream
    cov: Any

    def copy(self) -> Self:
        """Return a filter that goes on from here independently, with the same random numbers if it draws any."""
        return copy.copy(self)

    def step(self, z: Values | None, dt: Duration | None = None, u: Values | None = None, **rows: Any) -> None:
        """Predict and update, as `Filter.step` does."""
        self._stream.advance(STEP, z, dt, u, None, rows)

    def predict(self, dt: Duration | None = None, u: Values | None = None, **matrices: Any) -> None:
        """Carry the state forward, as `Filter.predict` does."""
        self._stream.advance(PREDICT, None, dt, u, None, matrices)

    def update(self, z: Values | None, observation: Sensors | None = None, **rows: Any) -> None:
        """Take in z, from the model's own sensors or from another `observation`."""
        self._stream.advance(UPDATE, z, None, None, observation, rows)

    @property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return frozen(np.sqrt(np.diag(self.cov)))


class MultipleModels(_Estimator, Composite):
    """The interacting multiple-model filter, for a system that switches between models.

    Feed it as a `Filter`, or give `filter` or `smooth` a whole series. A call that raises an error leaves it as it was.
    `kalman.fit` estimates its unknowns.

    Args:
        models: A model for each mode, each with a prior. States of one size are matched by position, unless a name
            has different places in them. Otherwise they are matched by name, and the estimate is of the first smallest
            state, whose elements all must have.
        transition: `transition[i, j]` is the probability that mode i is followed by mode j in one step. A number is the
            probability of staying, with the rest shared equally. If it is left out, the whole matrix is unknown.
        probabilities: That of each mode at the first row, before it is seen, or "stationary" for the chain's long-run
            ones. By default they are equal, or stationary if the whole matrix is unknown.
        method: As for `kalman.filter`.
    """

    def __init__(
        self,
        models: Sequence[Model],
        transition: ArrayLike | Unknown | None = None,
        probabilities: ArrayLike | None = None,
        *,
        method: MethodLike = None,
    ) -> None:
        if not isinstance(models, list | tuple) or len(models) < 2:
            raise TypeError(f"models must be a list of at least two models, not {models!r}")
        self.models, count = tuple(checked_model(model, {}) for model in models), len(models)
        if len(units := {model.unit for model in self.models}) > 1:
            raise ValueError(f"the models must count time in one unit, but have {units}")
        require_same_transforms(self.models)
        transition = checked_transition(transition, count)
        first = checked_start(probabilities, transition, count)
        self._recipe = Switching(self.models, transition, first, method)
        choose(method, True)
        if not any(map(has_unknowns, self.models)):
            systems = []
            for index, model in enumerate(self.models):
                with in_model(index):
                    systems.append(system_of(model))
                if systems[-1].is_diffuse:
                    raise needs_prior(f"models[{index}]")
            matched(systems)

    @property
    def transition(self) -> Any:
        """The matrix of the probabilities of a switch, or what stands for it while it is unknown."""
        transition = self._recipe.transition
        return copy.deepcopy(transition) if is_unknown(transition) else frozen(transition)

    @property
    def unknowns(self) -> list[str]:
        """The parameters that have no value yet, such as "models[0].level.q" and "transition"."""
        return self._recipe.unknowns

    @cached_property
    def filters(self) -> tuple[Filter, ...]:
        """Each mode's own `Filter`, to read from."""
        self._recipe.require_complete()
        filters = []
        for index, model in enumerate(self.models):
            with in_model(index):
                filters.append(Filter(model, method=self._recipe.method))
        return tuple(filters)

    @cached_property
    def _stream(self) -> ModeStream:  # type: ignore[override]
        """It is made on first use, because a fit may ask a function for thousands of these and step none."""
        return ModeStream(self._recipe, [each._stream for each in self.filters])

    @property
    def _bank(self) -> ModeBank:
        return self._stream.bank

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_stream"}
        if self.unknowns:
            return state
        weights = self._bank.log_probability[: len(self.models)].copy()
        return state | {"filters": self.filters, "_bank": (weights, self._bank.loglik)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "_bank"})
        if "_bank" not in state:
            return
        (weights, loglik), count = state["_bank"], len(self.filters)
        sized(self._recipe.transition, (count, count), "transition")
        weights = sized(weights, (None,), "the weights", finite=False)  # Older files have zeros after them.
        if len(weights) < count or not (weights <= 0).all():
            raise ValueError("the weights must be a log-probability for each mode")
        self._bank.log_probability[:count], self._bank.loglik = weights[:count], loglik

    def members(self) -> dict[str, Any]:
        """Return what a saved file holds."""
        recipe = self._recipe
        settings = {"transition": recipe.transition, "probabilities": recipe.probabilities, "method": recipe.method}
        if self.unknowns:
            return settings | {"models": self.models, "labels": recipe.labels()}
        weights, loglik = self.__getstate__()["_bank"]
        return settings | {"filters": self.filters, "weights": weights, "loglik": loglik}

    @classmethod
    def from_members(cls, **settings: Any) -> "MultipleModels":
        """Check what `members` gave, and resume from it."""
        if "models" not in settings:
            return cls._resumed(**settings)
        return cls(sharing(settings.pop("models"), settings.pop("labels")), **settings)

    @classmethod
    def _resumed(cls, filters: Any, weights: Any, loglik: float, **settings: Any) -> "MultipleModels":
        if any(type(each) is not Filter for each in filters):
            raise TypeError("the filters of multiple models must be Filters")
        self = cls([each.model for each in filters], **settings)
        self._recipe.require_complete()
        for name in ("transition", "probabilities"):  # Dividing them by their sums again may have changed a digit.
            if np.shape(settings[name]) == (checked := getattr(self._recipe, name)).shape:
                checked[:] = settings[name]
        self.__setstate__({"filters": tuple(filters), "_bank": (weights, float(loglik))})
        return self

    def __copy__(self) -> Self:
        fork, state = object.__new__(type(self)), self.__getstate__()
        fork.__setstate__(state if self.unknowns else state | {"filters": tuple(each.copy() for each in self.filters)})
        return fork

    def fit_request(self, request: Any) -> Any:
        """Return what does for multiple models what `request` would do for one. `kalman.fit` calls this."""
        from .fitting.request import ModesRequest

        return ModesRequest(**vars(request))

    @overload
    def filter(self, y: Observations, *, by: None = None, **keywords: Unpack[SeriesKeywords]) -> "ModesEstimate": ...
    @overload
    def filter(self, y: Observations, *, by: Labels, **keywords: Unpack[SeriesKeywords]) -> "ManyEstimates": ...
    def filter(
        self,
        y: Observations,
        *,
        times: Values | None = None,
        u: Observations | None = None,
        by: Labels | None = None,
        **rows: Any,
    ) -> Any:
        """Filter a whole series from the priors, as `kalman.filter` does. The estimate also has `.probabilities`."""
        recipe = self._recipe.for_rows(rows)
        recipe.require_complete()
        return _estimate(recipe, gather(y, recipe.models[0], times, u, by, rows, variants=recipe.models), False)

    @overload
    def smooth(self, y: Observations, *, by: None = None, **keywords: Unpack[SeriesKeywords]) -> "ModesEstimate": ...
    @overload
    def smooth(self, y: Observations, *, by: Labels, **keywords: Unpack[SeriesKeywords]) -> "ManyEstimates": ...
    def smooth(
        self,
        y: Observations,
        *,
        times: Values | None = None,
        u: Observations | None = None,
        by: Labels | None = None,
        **rows: Any,
    ) -> Any:
        """Estimate the state and the mode at each row from all the rows. Unknown parameters are estimated first."""
        recipe = self._recipe.for_rows(rows)
        dataset = gather(y, recipe.models[0], times, u, by, rows, variants=recipe.models)
        if recipe.unknowns:
            from .fitting.request import complete

            recipe = complete(self, dataset)._recipe
        return _estimate(recipe, dataset, True)

    @property
    def probabilities(self) -> Array:
        """The probability of each mode."""
        return frozen(np.exp(self._bank.log_probability[: len(self.models)]))

    @property
    def mean(self) -> Array:
        """The mean of the state over all the modes, shape (n,)."""
        read_mixture.call(self._stream.address, None)
        return frozen(self._bank.state.mean[0])

    @property
    def cov(self) -> Array:
        """Its covariance, which includes the modes' disagreement, shape (n, n)."""
        read_mixture.call(self._stream.address, None)
        return frozen(self._bank.state.cov[0])

    @property
    def belief(self) -> Gaussian:
        """The `Gaussian` with that mean and covariance."""
        n = self._bank.smallest.earlier.n
        read_mixture.call(self._stream.address, packed := np.zeros(packed_size(n, n, 0)))
        return Gaussian.from_packed(packed, n, False, rotations_in(self._bank.state.angles))

    @property
    def loglik(self) -> float:
        """The log-likelihood of all that has been observed."""
        return self._bank.loglik + self.filters[0]._stream.log_jacobian


def _estimate(recipe: Switching, dataset: Dataset, smooth: bool) -> Any:
    from .results import ModesEstimate, estimate

    smallest = min(recipe.models, key=lambda model: system_of(model).n)
    return estimate(ModesEstimate, recipe, smallest, dataset, smooth)


class _CloudFilter(_Estimator):
    """A filter whose belief is a cloud of states."""

    _stream: CloudStream

    def __init__(self, model: Model, sampler: Sampler, rng: Seed) -> None:
        own = np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=2))
        self._recipe = Sampling(checked_model(model, {}), sampler, own)
        sampler.check(model.sensors)
        self._stream = CloudStream(self._recipe)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stream"} | self._stream.capture()

    def __setstate__(self, state: dict[str, Any]) -> None:
        captured = ("_live", "_timed", "_clouds")
        vars(self).update({name: value for name, value in state.items() if name not in captured})
        self._stream = CloudStream(self._recipe)
        self._stream.restore(*(state[name] for name in captured))

    @overload
    def filter(self, y: Observations, *, by: None = None, **keywords: Unpack[SeriesKeywords]) -> "CloudEstimate": ...
    @overload
    def filter(self, y: Observations, *, by: Labels, **keywords: Unpack[SeriesKeywords]) -> "ManyEstimates": ...
    def filter(
        self,
        y: Observations,
        *,
        times: Values | None = None,
        u: Observations | None = None,
        by: Labels | None = None,
        **rows: Any,
    ) -> Any:
        """Filter a whole series from the prior, as `kalman.filter` does, with the random numbers of a fresh stream."""
        from .results import CloudEstimate, ParticleEstimate, estimate

        kind = ParticleEstimate if isinstance(self._recipe.sampler, Particles) else CloudEstimate
        return estimate(kind, self._recipe, self._recipe.model, gather(y, self.model, times, u, by, rows))

    @property
    def model(self) -> Model:
        """As it was given, with any origin that the first fix has set."""
        return model_at(self._recipe.model, self._stream.state.origin)

    @property
    def mean(self) -> Array:
        """The mean of the state, shape (n,)."""
        cloud = self._stream.state.cloud
        return frozen(centred(cloud.states, cloud.weights, self._stream.system.angles)[0])

    @property
    def cov(self) -> Array:
        """The covariance of the state, shape (n, n)."""
        return frozen(self._stream.moments().spread)

    @property
    def belief(self) -> Gaussian:
        """The `Gaussian` with the cloud's mean and covariance."""
        return Gaussian(*self._stream.moments(), rotations=self._stream.system.rotations)

    @property
    def loglik(self) -> float:
        """The log-likelihood of all that has been observed."""
        return self._stream.state.cloud.loglik

    @property
    def innovation(self) -> Innovation:
        """The last observation less its prediction, with `.mean`, `.std`, `.cov` and `.nis`."""
        return Innovation(self._stream.reading(predicted=True), "signal")

    @property
    def signal(self) -> Quantity:
        """`H x + offset` for the sensors of the last update."""
        return Quantity(self._stream.reading(predicted=False), "signal")

    @property
    def expected(self) -> Expected:
        """The mean of y for the sensors of the last update."""
        return Expected(self._stream.reading(predicted=False), "signal")

    @property
    def rejected(self) -> bool:
        """False, because there is no gate."""
        return False

    def _states(self) -> Array:
        return frozen(wrapped(self._stream.state.cloud.states, self._stream.system.angles))


class ParticleFilter(_CloudFilter):
    """A bootstrap particle filter, for any dynamics and any observation. Feed it as a `Filter`, or call `filter`.

    Args:
        model: A model with a prior.
        size: The number of particles. Errors shrink as its square root.
        resample: Resample when the effective sample size falls below this share of `size`.
        rng: A NumPy generator or a seed.
    """

    def __init__(self, model: Model, size: int = 10_000, *, resample: float = 0.5, rng: Seed = None) -> None:
        super().__init__(
            model, Particles(whole(size, "size", 2, MOST_MEMBERS), _number(resample, "resample", 0, 1)), rng
        )

    @property
    def signal(self) -> Quantity:
        """`H x + offset` over the particles, for the sensors of the last update."""
        return ParticleSignal(self._stream.reading(predicted=False), "signal")

    @property
    def expected(self) -> Expected:
        """The mean of y over the particles, for the sensors of the last update."""
        return ParticleExpected(self._stream.reading(predicted=False), "signal")

    @property
    def particles(self) -> Array:
        """The particles, shape (size, n)."""
        return self._states()

    @property
    def weights(self) -> Array:
        """Their weights, which add up to 1."""
        return frozen(self._stream.state.cloud.weights)

    @property
    def ess(self) -> float:
        """The effective sample size: how many equal weights these are worth."""
        return self._stream.state.cloud.ess


class EnsembleFilter(_CloudFilter):
    """An ensemble Kalman filter, for any dynamics with Normal noise. Feed it as a `Filter`, or call `filter`.

    Args:
        model: A model with a prior.
        size: The number of members. Errors shrink as its square root.
        inflation: What each member's distance from the mean is multiplied by after a prediction. A little over 1 keeps
            a small ensemble from growing too sure of itself.
        rng: A NumPy generator or a seed.
    """

    def __init__(self, model: Model, size: int = 1000, *, inflation: float = 1.0, rng: Seed = None) -> None:
        sampler = Ensemble(whole(size, "size", 2, MOST_MEMBERS), _number(inflation, "inflation", 1, math.inf))
        super().__init__(model, sampler, rng)

    @property
    def members(self) -> Array:
        """The members, shape (size, n)."""
        return self._states()
