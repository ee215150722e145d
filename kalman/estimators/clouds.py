"""Filters whose belief is a cloud of states: particles, which are reweighted, and an ensemble, which is moved."""

import copy
import dataclasses
import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, root, wrapped
from ..inference.engine import Engine
from ..inference.errors import at, explain
from ..inference.mixtures import centred, moments_of
from ..inference.passes import Moments
from ..inference.propagation import Propagator
from ..kernels import status
from ..observe import Normal, Observation
from .kernels.particles import Evidence, add_evidence

COLLAPSE = 5.0
"""With fewer effective particles than this, a spread cannot be estimated at all."""


@dataclass
class Cloud:
    """States (N, n) with weights that add up to 1. Steps replace the arrays, so a shallow copy is a snapshot.

    Attributes:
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

    @property
    def weights(self) -> Array:
        """The weight of each state."""
        return np.exp(self.log_weights)

    @property
    def ess(self) -> float:
        """The effective sample size: how many equal weights these are worth."""
        return float(1 / np.exp(2 * self.log_weights).sum())


def _equal(size: int) -> Array:
    return np.full(size, -math.log(size))


def _observed(engine: Engine, t: int) -> tuple[Array, Any, Array]:
    """Return row t, which of its elements are Gaussian and present, and their noise."""
    sensors = engine.rig.sensors
    y = at(sensors.y, t)
    seen = ~np.isnan(y) & (sensors.family[0] == 0)
    R = np.diag(at(sensors.variance, t)[seen]) if sensors.R is None else at(sensors.R, t)[np.ix_(seen, seen)]
    return y, seen, R


def _noise_root(R: Array, t: int) -> Array:
    return root(R, f"in row {t}, R")


def _cholesky(cov: Array, complaint: str) -> Array:
    try:
        return np.linalg.cholesky(cov).astype(float)
    except np.linalg.LinAlgError:
        raise ValueError(complaint) from None


def _log_normal(errors: Array, lower: Array) -> Array:
    """Return the log-density of each row of errors, given the Cholesky factor of their covariance."""
    white = errors @ np.linalg.inv(lower).T
    return -0.5 * np.einsum("...i,...i", white, white) - np.log(math.sqrt(2 * math.pi) * np.diag(lower)).sum()


@dataclass(frozen=True)
class Sampler:
    """What the two filters share. `size` is the number of states in a cloud."""

    size: int

    def check(self, sensors: tuple[Observation, ...]) -> None:
        """Refuse sensors that this filter cannot use."""

    def start(self, engine: Engine, rng: np.random.Generator) -> Cloud:
        """Draw a cloud from the prior."""
        mean, rows, flat = engine.start
        if len(flat):
            raise ValueError("the model needs a prior with finite variances: Model(..., Gaussian(mean, cov))")
        return Cloud(mean + self.noise(rng, rows), _equal(self.size), rng)

    def noise(self, rng: np.random.Generator, rows: Array) -> Array:
        """Draw a vector for each state, with the covariance rowsᵀ rows."""
        return rng.standard_normal((self.size, len(rows))) @ rows

    def moments(self, points: Array, cloud: Cloud, angles: Any) -> Moments:
        """Return the mean and covariance of some function of a cloud's states."""
        return moments_of(points, cloud.weights, angles)

    def renew(self, cloud: Cloud) -> None:
        """Get a cloud ready to be moved."""

    def predict(self, cloud: Cloud, model: Propagator, t: int) -> None:
        """Move a cloud into row t."""
        if at(model.engine.motion.dt, t)[0] > 0:
            self.renew(cloud)
            moved, rows = model.moved(cloud.states, t)
            cloud.states = moved + self.noise(cloud.rng, rows)

    def update(self, cloud: Cloud, model: Propagator, t: int) -> None:
        """Take in row t."""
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

    def renew(self, cloud: Cloud) -> None:
        if cloud.ess < self.resample * self.size * (1 - 1e-9):
            bounds = np.cumsum(cloud.weights)
            marks = (np.arange(self.size) + cloud.rng.random()) * (bounds[-1] / self.size)
            cloud.states, cloud.log_weights = (
                cloud.states[np.searchsorted(bounds[:-1], marks, "right")],
                _equal(self.size),
            )

    def update(self, cloud: Cloud, model: Propagator, t: int) -> None:
        engine = model.engine
        y, seen, R = _observed(engine, t)
        if np.isnan(y).all():
            return
        signal, log_weights = model.observed_signal(cloud.states, t), cloud.log_weights.copy()
        if seen.any():
            _noise_root(R, t)
            lower = _cholesky(R, f"in row {t}, R is singular, so no particle can match. Use EnsembleFilter or Filter")
            log_weights += _log_normal(wrapped(y - signal, engine.rig.sensors.angles)[:, seen], lower)
        for i in np.flatnonzero(~np.isnan(y) & ~seen):
            sites = engine.rig.hooks.sites
            evidence = Evidence(count=self.size, family=engine.rig.sensors.family[0, i], y=y[i], density=sites.density)
            evidence.size, evidence.shape = at(sites.sizes, t)[i], engine.rig.tables.shape[0, i]
            evidence.signal, evidence.log_weights = np.ascontiguousarray(signal[:, i]), log_weights
            if outcome := add_evidence.call(evidence.address):
                raise explain(engine, outcome, t)
        top = log_weights.max()
        if not np.isfinite(top):
            raise ValueError(f"in row {t}, no particle could have produced {y}. Check the model, or use more particles")
        total = math.log(np.exp(log_weights - top).sum())
        cloud.log_weights, cloud.loglik = log_weights - top - total, cloud.loglik + float(top) + total

    def warn(self, ess: Array, first: int) -> None:
        if (collapsed := ess < min(COLLAPSE, self.size / 10)).any():
            warnings.warn(
                f"the weight fell on a few particles in {collapsed.sum()} row(s), first in row "
                f"{first + collapsed.argmax()}, so the estimate is not to be trusted. Use more particles or a narrower "
                "prior, or for outliers observe.StudentT",
                RuntimeWarning,
                stacklevel=5,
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
            if not isinstance(sensor, Normal):
                raise ValueError(f"an ensemble needs Normal noise, not {type(sensor).__name__}. Use ParticleFilter")

    def noise(self, rng: np.random.Generator, rows: Array) -> Array:
        # Noise with a mean of exactly zero adds no sampling error to the ensemble's mean.
        draws = super().noise(rng, rows)
        return draws - draws.mean(axis=0)

    def moments(self, points: Array, cloud: Cloud, angles: Any) -> Moments:
        mean, cov = super().moments(points, cloud, angles)
        return Moments(mean, cov * (self.size / (self.size - 1)))

    def predict(self, cloud: Cloud, model: Propagator, t: int) -> None:
        super().predict(cloud, model, t)
        if self.inflation != 1 and at(model.engine.motion.dt, t)[0] > 0:
            gaps = centred(cloud.states, cloud.weights, model.engine.angles)[1]
            cloud.states = cloud.states + (self.inflation - 1) * gaps

    def update(self, cloud: Cloud, model: Propagator, t: int) -> None:
        engine, weights = model.engine, cloud.weights
        y, seen, R = _observed(engine, t)
        if not seen.any():
            return
        angles = None if engine.rig.sensors.angles is None else engine.rig.sensors.angles[seen]
        expected, spread = centred(model.observed_signal(cloud.states, t)[:, seen], weights, angles)
        error, gaps = wrapped(y[seen] - expected, angles), centred(cloud.states, weights, engine.angles)[1]
        rows, S = _noise_root(R, t), spread.T @ spread / (self.size - 1) + R
        lower = _cholesky(S, f"in row {t}, the ensemble has no spread in a direction where R is zero")
        gain = np.linalg.solve(S, spread.T @ gaps / (self.size - 1))
        states = cloud.states + (error - spread + self.noise(cloud.rng, rows)) @ gain
        loglik = cloud.loglik + float(_log_normal(error, lower))
        if not (math.isfinite(loglik) and np.isfinite(states).all()):
            raise explain(engine, status.NOT_FINITE, t)
        cloud.states, cloud.loglik = states, loglik
