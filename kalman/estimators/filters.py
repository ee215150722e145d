"""Filters for what one Gaussian cannot describe: multiple models, particles and ensembles."""

import copy
import math
from typing import Any

import numpy as np

from ..arrays import Array, finite, whole, wrapped
from ..data.inputs import checked_model
from ..kernels import stream
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..online.filter import Filter
from .clouds import Ensemble, Particles, Sampler
from .kernels import mixing as modes
from .kernels.mixing import HOLD, MIX, SHOW, UNDO, WEIGH
from .sampling import LiveCloud, Sampling
from .switching import Switching, in_model

MOST_MEMBERS = 100_000_000


def _distributions(value: Any, shape: tuple[int, ...], name: str) -> Array:
    """Return probabilities that must add up to 1 along their last axis."""
    array = finite(value, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, for {shape[0]} models, but has shape {array.shape}")
    sums = array.sum(axis=-1, keepdims=True)
    if array.min() < 0 or np.abs(sums - 1).max() > 1e-6:
        each = " in each row" * (array.ndim - 1)
        raise ValueError(f"{name} must be probabilities that add up to 1{each}, but is {array.tolist()}")
    return np.ascontiguousarray(array / sums)


def _number(value: Any, name: str, low: float, high: float) -> float:
    number = finite(value, name)
    if number.ndim or not low <= number <= high:
        bounds = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}")
    return float(number)


class MultipleModels:
    """The interacting multiple-model filter, for a system that switches between models.

    Feed it as a `Filter`, or give `filter` a whole series. A call that raises an error leaves it as it was.

    Args:
        models: A model for each mode, each with a prior. States of one size are matched by position. Otherwise they are
            matched by name, and the estimate is of the smallest state, whose elements all must have.
        transition: `transition[i, j]` is the probability that mode i is followed by mode j in one step. A number is the
            probability of staying, with the rest shared equally.
        probabilities: That of each mode at the first row, before it is seen. By default they are equal.
        method: As for `kalman.filter`.

    Attributes:
        filters: Each mode's own `Filter`, to read from.
    """

    def __init__(self, models: Any, transition: Any, probabilities: Any = None, *, method: Any = None) -> None:
        if not isinstance(models, list | tuple) or len(models) < 2:
            raise TypeError(f"models must be a list of at least two models, not {models!r}")
        self.models, count = tuple(checked_model(model, {}) for model in models), len(models)
        if len(units := {model.unit for model in self.models}) > 1:
            raise ValueError(f"the models must count time in one unit, but have {units}")
        if np.isscalar(transition):
            stay = _number(transition, "transition", 0, 1)
            transition = np.where(np.eye(count), stay, (1 - stay) / (count - 1))
        first = _distributions(
            [1 / count] * count if probabilities is None else probabilities, (count,), "probabilities"
        )
        self._recipe = Switching(self.models, _distributions(transition, (count, count), "transition"), first, method)
        self.filters: tuple[Filter, ...] = ()
        for index, model in enumerate(self.models):
            with in_model(index):
                self.filters += (Filter(model, method=method),)
        self._connect()

    def _connect(self) -> None:
        self._bank = self._recipe.bank([each._live.engine for each in self.filters])
        self._act, self._address, self._run = modes.act.call, self._bank.address, self._bank.first.run

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_act", "_address", "_run")}
        return state | {"_bank": (self._bank.log_probability.copy(), self._bank.loglik)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()
        self._bank.log_probability[:], self._bank.loglik = state["_bank"]

    def members(self) -> dict[str, Any]:
        """Return what a saved file holds."""
        recipe, (weights, loglik) = self._recipe, self.__getstate__()["_bank"]
        settings = {"transition": recipe.transition, "probabilities": recipe.probabilities, "method": recipe.method}
        return settings | {"filters": self.filters, "weights": weights, "loglik": loglik}

    @classmethod
    def from_members(cls, filters: Any, weights: Any, loglik: float, **settings: Any) -> "MultipleModels":
        """Check what `members` gave, and resume from it."""
        if any(type(each) is not Filter for each in filters):
            raise TypeError("the filters of multiple models must be Filters")
        self = cls([each.model for each in filters], **settings)
        if np.shape(weights) != self._bank.log_probability.shape or np.isnan(weights).any():
            raise ValueError("the weights must be a log-probability for each mode")
        for name in ("transition", "probabilities"):  # Dividing them by their sums again may have changed a digit.
            getattr(self._recipe, name)[:] = settings[name]
        self.__setstate__({"filters": tuple(filters), "_bank": (weights, float(loglik))})
        return self

    def __copy__(self) -> "MultipleModels":
        return copy.deepcopy(self)

    def _each(self, moves: bool, dt: Any, action: Any, *args: Any, **rows: Any) -> None:
        """Mix the modes, have each filter act, and weigh them."""
        is_still = dt is not None and (dt == 0 if isinstance(dt, float) else np.array_equal(dt, 0))
        self._act(self._address, MIX if moves and not is_still else HOLD)
        for each in self.filters:
            try:
                action(each, *args, **rows)
            except BaseException:
                self._act(self._address, UNDO)
                for other in self.filters:
                    other._timed = each._timed
                with in_model(self.filters.index(each)):
                    raise
        self._act(self._address, WEIGH)

    def step(self, z: Any, dt: Any = None, u: Any = None, **rows: Any) -> None:
        """Predict and update, as `Filter.step` does."""
        self._each(self._run.started, dt, Filter.step, z, dt, u, **rows)

    def predict(self, dt: Any = None, u: Any = None) -> None:
        """Let the mode switch, and carry the state forward."""
        self._each(True, dt, Filter.predict, dt, u)

    def update(self, z: Any, observation: Any = None, **rows: Any) -> None:
        """Take in z, from each model's own sensors or from another `observation`."""
        self._each(False, None, Filter.update, z, observation, **rows)

    def filter(self, y: Any, *, times: Any = None, u: Any = None, by: Any = None, **rows: Any) -> Any:
        """Filter a whole series from the priors, as `kalman.filter` does. The estimate also has `.probabilities`."""
        from .results import ModesEstimate, estimate

        return estimate(ModesEstimate, self._recipe, self.models[self._bank.shown.index], y, times, u, by, rows)

    @property
    def probabilities(self) -> Array:
        """The probability of each mode."""
        return np.exp(self._bank.log_probability[: len(self.models)])

    @property
    def mean(self) -> Array:
        """The mean of the state over all the modes, shape (n,)."""
        self._act(self._address, SHOW)
        return self._bank.state.mean[0].copy()

    @property
    def cov(self) -> Array:
        """Its covariance, which includes the modes' disagreement, shape (n, n)."""
        self._act(self._address, SHOW)
        return self._bank.state.cov[0].copy()

    @property
    def std(self) -> Array:
        """The standard deviation of each element of the state."""
        return np.sqrt(np.diag(self.cov))

    @property
    def belief(self) -> Gaussian:
        """The `Gaussian` with that mean and covariance."""
        mean = self.mean
        return Gaussian.from_root(self._bank.blend.root()._replace(mean=mean))

    @property
    def loglik(self) -> float:
        """The log-likelihood of all that has been observed."""
        return self._bank.loglik


class _CloudFilter(Filter):
    """A `Filter` whose belief is a cloud of states."""

    _live: LiveCloud

    def __init__(self, model: Model, sampler: Sampler, rng: Any) -> None:
        own = np.random.default_rng(np.random.default_rng(rng).integers(2**63, size=2))
        self._recipe = Sampling(checked_model(model, {}), sampler, own)
        sampler.check(model.sensors)
        super().__init__(model)

    def _start(self) -> LiveCloud:
        return LiveCloud(self._recipe)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_clouds": (self._live.cloud.fork(), self._live.predicted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "_clouds"})
        self._live.cloud, self._live.predicted = state["_clouds"]

    def filter(self, y: Any, *, times: Any = None, u: Any = None, by: Any = None, **rows: Any) -> Any:
        """Filter a whole series from the prior, as `kalman.filter` does, with the random numbers of a fresh stream."""
        from .results import CloudEstimate, estimate

        return estimate(CloudEstimate, self._recipe, self.model, y, times, u, by, rows)

    @property
    def mean(self) -> Array:
        """The mean of the state, shape (n,)."""
        return self._live.describe(stream.STATE).mean

    @property
    def belief(self) -> Gaussian:
        """The `Gaussian` with the cloud's mean and covariance."""
        return Gaussian(*self._live.describe(stream.STATE))

    def _states(self) -> Array:
        return wrapped(self._live.cloud.states, self._live.engine.angles).copy()


class ParticleFilter(_CloudFilter):
    """A bootstrap particle filter, for any dynamics and any observation. Feed it as a `Filter`, or call `filter`.

    Args:
        model: A model with a prior.
        size: The number of particles. Errors shrink as its square root.
        resample: Resample when the effective sample size falls below this share of `size`.
        rng: A NumPy generator or a seed.
    """

    def __init__(self, model: Model, size: int = 10_000, *, resample: float = 0.5, rng: Any = None) -> None:
        super().__init__(
            model, Particles(whole(size, "size", 2, MOST_MEMBERS), _number(resample, "resample", 0, 1)), rng
        )

    @property
    def particles(self) -> Array:
        """The particles, shape (size, n)."""
        return self._states()

    @property
    def weights(self) -> Array:
        """Their weights, which add up to 1."""
        return self._live.cloud.weights

    @property
    def ess(self) -> float:
        """The effective sample size: how many equal weights these are worth."""
        return self._live.cloud.ess


class EnsembleFilter(_CloudFilter):
    """An ensemble Kalman filter, for any dynamics with Normal noise. Feed it as a `Filter`, or call `filter`.

    Args:
        model: A model with a prior.
        size: The number of members. Errors shrink as its square root.
        inflation: What each member's distance from the mean is multiplied by after a prediction. A little over 1 keeps
            a small ensemble from growing too sure of itself.
        rng: A NumPy generator or a seed.
    """

    def __init__(self, model: Model, size: int = 1000, *, inflation: float = 1.0, rng: Any = None) -> None:
        sampler = Ensemble(whole(size, "size", 2, MOST_MEMBERS), _number(inflation, "inflation", 1, math.inf))
        super().__init__(model, sampler, rng)

    @property
    def members(self) -> Array:
        """The members, shape (size, n)."""
        return self._states()
