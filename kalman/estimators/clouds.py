"""Filters whose belief is a cloud of states: particles, which are reweighted, and an ensemble, which is moved."""

import copy
import dataclasses
import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..angles import difference, displaced, rotations_in, wrapped
from ..arrays import Array, Mask, at, kinds_in, root
from ..inference.channel import Channel
from ..inference.errors import Failure
from ..inference.job import Moments
from ..inference.measurement import noise_matrix
from ..inference.mixtures import centred, moments_of
from ..inference.propagation import Propagator
from ..inference.system import System, needs_prior
from ..kernels import status
from ..kernels.angles import ANGLE
from ..kernels.families import GAUSSIAN, STUDENT
from ..kernels.numbers import INFINITE
from ..kernels.sensors import SensorValues
from ..lazy import cached_property
from ..many.parallel import caller_level
from ..model.gaussian import SquareRoot
from ..observe import Observation, family_of
from .kernels.particles import Evidence, add_evidence, add_squares, choose_systematically

COLLAPSE = 5.0
"""With fewer effective particles than this, a spread cannot be estimated at all."""
EQUAL_WEIGHTS = 1 - 1e-9
"""Rounding can leave equal weights worth only this share of their number. They are never resampled."""
COPY_DISTANCE, MOST_COPIES = 1e-3, 0.75
"""Particles this many standard deviations apart are copies. An element with that share of them lacks variety."""
BANDWIDTH = 0.3
"""The standard deviation of the noise that restores variety, as a share of the cloud's."""


@dataclass
class Cloud:
    """States (N, n) with weights that add up to 1. Steps replace the arrays, so a shallow copy is a snapshot.

    Attributes:
        log_weights: Up to a constant. Only `reweigh` changes them.
        rng: What its steps draw from.
        loglik: The log-likelihood of all that has been observed.
    """

    states: Array
    log_weights: Array
    rng: np.random.Generator
    loglik: float = 0.0

    def fork(self) -> "Cloud":
        """Return a cloud that carries on alone, with the same random numbers."""
        return dataclasses.replace(self, rng=copy.deepcopy(self.rng))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def reweigh(self, log_weights: Array) -> None:
        """Take new log-weights, of which the largest is zero."""
        self.log_weights = log_weights
        vars(self).pop("_normalised", None)

    @cached_property
    def _normalised(self) -> tuple[Array, float]:
        weights = np.exp(self.log_weights)
        weights *= 1 / (total := weights.sum())
        return weights, math.log(total)

    @property
    def weights(self) -> Array:
        """The weight of each state."""
        return self._normalised[0]

    @property
    def log_total(self) -> float:
        """The constant that `log_weights` are too large by."""
        return self._normalised[1]

    @property
    def ess(self) -> float:
        """The effective sample size: how many equal weights these are worth."""
        return float(1 / (self.weights @ self.weights))


def _lacks_any(values: Array) -> bool:
    return not np.isfinite(values).all()


def _changed(states: Array, mean: Array, changes: Array, angles: Any) -> Array:
    """Return states with changes that were worked out in the chart about their mean."""
    if not rotations_in(angles):
        return states + changes
    return np.where(
        angles > ANGLE, displaced(mean, difference(states, mean, angles) + changes, angles), states + changes
    )


class Row(NamedTuple):
    """Row t of some sensors, with the values that they have in it."""

    model: Propagator
    channel: Channel
    values: SensorValues
    t: int
    last_noise: "LastNoise"

    @property
    def y(self) -> Array:
        return at(self.channel.y, self.t)

    def error(self, outcome: int) -> Exception:
        """Return the error that a status stands for."""
        return Failure(self.model.engine, self.t, self.channel, self.values).error(outcome)

    def signal(self, states: Array, every: bool = True) -> Array:
        """Return each state's signal, as `Propagator.signal` does."""
        with np.errstate(all="ignore"):
            return self.model.signal(states, self.t, self.channel, self.values, every)

    def observed_signal(self, states: Array) -> Array:
        """Return each state's signal, which is finite beside each element that is present."""
        signal, y = self.signal(states, every=False), self.y
        is_broken = any(0 < np.isnan(y[i : i + 3]).sum() < 3 for i in rotations_in(self.values.angles))
        if is_broken or kinds_in(y) & INFINITE or (_lacks_any(signal) and _lacks_any(signal[:, ~np.isnan(y)])):
            raise self.error(status.NOT_FINITE)
        return signal

    def gaussian_noise(self) -> "_Noise":
        """Return that of the elements that are Gaussian and present."""
        values, seen = self.values, ~np.isnan(self.y) & (self.values.family[0] == GAUSSIAN)
        return self.last_noise.renewed(seen, values.variance if values.R is None else values.R, self.t)


class LastNoise:
    """Keeps a row's noise, which serves until R or the elements that are seen change."""

    _key: tuple[bytes, bytes] | None = None

    def renewed(self, seen: Mask, table: Array, t: int) -> "_Noise":
        """Return the noise of those elements in row t of a table of R."""
        if (key := (seen.tobytes(), at(table, t).tobytes())) != self._key:
            self._noise, self._key = _Noise(seen, table, t), key
        return self._noise


class _Noise:
    """Which elements of a row are `seen`, with their R and its root."""

    def __init__(self, seen: Mask, table: Array, t: int) -> None:
        self.seen, self.t = seen, t
        self.R = noise_matrix(table, t)[seen][:, seen]
        self.root = root(self.R, f"in row {t}, R") if len(self.R) else self.R

    @cached_property
    def whitening(self) -> tuple[Array, float]:
        """The matrix that makes a whole row's errors into standard normals, and the log-density of no error."""
        complaint = f"in row {self.t}, R is singular, so no particle can match. Use EnsembleFilter or Filter"
        lower = _cholesky(self.R, complaint)
        return np.linalg.inv(lower) @ np.eye(len(self.seen))[self.seen], float(_log_normal(0 * lower[0], lower))


def _cholesky(cov: Array, complaint: str) -> Array:
    try:
        return np.linalg.cholesky(cov).astype(float)
    except np.linalg.LinAlgError:
        raise ValueError(complaint) from None


def _log_normal(errors: Array, lower: Array) -> Array:
    """Return the log-density of each row of errors, given the Cholesky factor of their covariance."""
    white = np.dot(errors, np.linalg.inv(lower).T)
    return -0.5 * np.einsum("...i,...i", white, white) - np.log(math.sqrt(2 * math.pi) * np.diag(lower)).sum()


@dataclass(frozen=True)
class Sampler:
    """What the two filters share. `size` is the number of states in a cloud."""

    size: int

    def check(self, sensors: tuple[Observation, ...]) -> None:
        """Refuse sensors that this filter cannot use."""

    def start(self, system: System, rng: np.random.Generator) -> Cloud:
        """Draw a cloud from the prior."""
        if system.is_diffuse:
            raise needs_prior("the model")
        prior = SquareRoot.unpacked(system.start)
        return Cloud(displaced(prior.mean, self.noise(rng, prior.factor), system.angles), np.zeros(self.size), rng)

    def noise(self, rng: np.random.Generator, factor: Array) -> Array:
        """Draw a vector for each state, with the covariance factorᵀ factor. Each may have a factor of its own."""
        draws = rng.standard_normal((self.size, factor.shape[-2]))
        return np.dot(draws, factor) if factor.ndim == 2 else np.einsum("pj,pji->pi", draws, factor)

    def moments(self, points: Array, cloud: Cloud, angles: Any) -> Moments:
        """Return the mean and covariance of some function of a cloud's states."""
        return moments_of(points, cloud.weights, angles)

    def renew(self, cloud: Cloud, angles: Any) -> None:
        """Get a cloud ready to be moved."""

    def predict(self, cloud: Cloud, model: Propagator, t: int) -> None:
        """Move a cloud into row t."""
        if at(model.engine.dt, t)[0] > 0 or model.engine.F is not None or model.engine.Q is not None:
            self.renew(cloud, model.engine.system.angles)
            moved, factor = model.moved(cloud.states, t)
            cloud.states = displaced(moved, self.noise(cloud.rng, factor), model.engine.system.angles)

    def update(self, cloud: Cloud, row: Row) -> None:
        """Take in a row."""
        raise NotImplementedError

    def warn(self, ess: Array, first: int) -> None:
        """Tell the user if the effective sample sizes, from row `first` on, are too small to trust."""


@dataclass(frozen=True)
class Particles(Sampler):
    """The bootstrap filter (Gordon, Salmond and Smith 1993), with systematic resampling.

    Attributes:
        resample: The share of `size` below which the effective sample size calls for resampling.
    """

    resample: float

    def renew(self, cloud: Cloud, angles: Any) -> None:
        if cloud.ess < self.resample * self.size * EQUAL_WEIGHTS:
            choose_systematically.call(
                chosen := np.empty(self.size, np.int64), cloud.weights, self.size, cloud.rng.random()
            )
            cloud.states = self._varied(cloud, chosen, angles)
            cloud.reweigh(np.zeros(self.size))

    def _varied(self, cloud: Cloud, chosen: Any, angles: Any) -> Array:
        """Return the chosen states. If the process noise has not parted earlier copies, part them (Liu and West 2001).

        They are shrunk towards the mean and given noise, which leaves the mean and the covariance as they were.
        """
        states, weights = cloud.states, cloud.weights
        mean, gaps = centred(states, weights, angles)
        # Systematic resampling leaves copies side by side. Whole numbers are labels, which must stay as they are.
        is_copy = np.abs(np.diff(states, axis=0)) < COPY_DISTANCE * np.sqrt(weights @ gaps**2)
        lacks_variety = is_copy.mean(axis=0) > MOST_COPIES
        if not lacks_variety.any():
            return states.take(chosen, 0)
        is_free = (np.ptp(states, axis=0) > 0) & (states != states.round()).any(axis=0)
        if not (lacks_variety & is_free).any():
            return states.take(chosen, 0)
        noise = self.noise(cloud.rng, np.linalg.qr(np.sqrt(weights)[:, None] * gaps).R)
        changes = is_free * (BANDWIDTH * noise - (1 - math.sqrt(1 - BANDWIDTH**2)) * gaps[chosen])
        return _changed(states.take(chosen, 0), mean, changes, angles)

    def update(self, cloud: Cloud, row: Row) -> None:
        y, t, values = row.y, row.t, row.values
        if np.isnan(y).all():
            return
        signal, noise, constant = row.observed_signal(cloud.states), row.gaussian_noise(), 0.0
        log_weights = cloud.log_weights.copy()
        if len(noise.R):
            errors, (whitening, constant) = np.ascontiguousarray(difference(y, signal, values.angles)), noise.whitening
            add_squares.call(log_weights, errors, self.size, whitening, *whitening.shape)
        for i in () if len(noise.R) == len(y) else np.flatnonzero(~np.isnan(y) & ~noise.seen):
            evidence = Evidence(count=self.size, family=values.family[0, i], y=y[i], log_weights=log_weights)
            evidence.size, evidence.shape = at(values.size, t)[i], values.shape[0, i]
            is_angle = values.angles is not None and values.family[0, i] == STUDENT
            evidence.signal = y[i] - wrapped(y - signal, values.angles)[:, i] if is_angle else signal[:, i].copy()
            evidence.density = row.channel.densities and row.channel.densities.call
            if outcome := add_evidence.call(evidence.address):
                raise row.error(outcome)
        top = log_weights.max()
        if not np.isfinite(top):
            raise ValueError(f"in row {t}, no particle could have produced {y}. Check the model, or use more particles")
        before = cloud.log_total
        cloud.reweigh(np.subtract(log_weights, top, out=log_weights))
        cloud.loglik += constant + float(top) + cloud.log_total - before

    def warn(self, ess: Array, first: int) -> None:
        if (collapsed := ess < min(COLLAPSE, self.size / 10)).any():
            warnings.warn(
                f"the weight fell on a few particles in {collapsed.sum()} row(s), first in row "
                f"{first + collapsed.argmax()}, so the estimate is not to be trusted. Use more particles or a narrower "
                "prior, or for outliers observe.StudentT",
                RuntimeWarning,
                stacklevel=caller_level(),
            )


@dataclass(frozen=True)
class Ensemble(Sampler):
    """The ensemble Kalman filter with perturbed observations (Burgers, van Leeuwen and Evensen 1998).

    Attributes:
        inflation: What each member's distance from the mean is multiplied by, after a prediction.
    """

    inflation: float

    def check(self, sensors: tuple[Observation, ...]) -> None:
        for sensor in sensors:
            if not family_of(sensor).is_gaussian:
                raise ValueError(f"an ensemble needs Normal noise, not {type(sensor).__name__}. Use ParticleFilter")

    def noise(self, rng: np.random.Generator, factor: Array) -> Array:
        # Noise with a mean of exactly zero adds no sampling error to the ensemble's mean.
        draws = super().noise(rng, factor)
        return draws - draws.mean(axis=0)

    def moments(self, points: Array, cloud: Cloud, angles: Any) -> Moments:
        mean, cov = super().moments(points, cloud, angles)
        return Moments(mean, cov * (self.size / (self.size - 1)))

    def predict(self, cloud: Cloud, model: Propagator, t: int) -> None:
        super().predict(cloud, model, t)
        if self.inflation != 1 and at(model.engine.dt, t)[0] > 0:
            mean, gaps = centred(cloud.states, cloud.weights, angles := model.engine.system.angles)
            cloud.states = _changed(cloud.states, mean, (self.inflation - 1) * gaps, angles)

    def update(self, cloud: Cloud, row: Row) -> None:
        y, t, weights = row.y, row.t, cloud.weights
        noise = row.gaussian_noise()
        seen, R, factor = noise.seen, noise.R, noise.root
        if not seen.any():
            return
        angles = None if row.values.angles is None else row.values.angles[seen]
        expected, spread = centred(row.observed_signal(cloud.states)[:, seen], weights, angles)
        error = difference(y[seen], expected, angles)
        mean, gaps = centred(cloud.states, weights, state_angles := row.model.engine.system.angles)
        S = spread.T @ spread / (self.size - 1) + R
        lower = _cholesky(S, f"in row {t}, the ensemble has no spread in a direction where R is zero")
        gain = np.linalg.solve(S, spread.T @ gaps / (self.size - 1))
        states = _changed(cloud.states, mean, (error - spread + self.noise(cloud.rng, factor)) @ gain, state_angles)
        loglik = cloud.loglik + float(_log_normal(error, lower))
        if not (math.isfinite(loglik) and np.isfinite(states).all()):
            raise row.error(status.NOT_FINITE)
        cloud.states, cloud.loglik = states, loglik
