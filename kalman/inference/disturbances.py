"""Running the disturbance smoother, for gradients and for auxiliary residuals."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._compiled.blueprints import Blueprint
from ..arrays import Array
from ..kernels.belief import Belief
from ..kernels.disturbances import Derivatives, Terms, smooth_disturbances
from ..kernels.gains import Gains, Means, filter_keeping_gains
from . import passes
from .engine import Engine
from .job import Job

CANCELLED = 1e-12
"""A variance that is this small a share of the terms it is the difference of is rounding alone."""


@functools.lru_cache(maxsize=64)
def _terms_blueprint(n: int, d: int, m: int, is_correlated: bool) -> Blueprint[Terms]:
    return Blueprint(Terms(n, d, m, is_correlated))


class DisturbanceSmoother:
    """Passes forwards and backwards over the series, of up to so many rows, that an engine loads."""

    def __init__(self, engine: Engine, rows: int) -> None:
        scratch, n, m, is_diffuse = engine.scratch, engine.system.n, engine.channel.m, engine.layout.diffuse
        self.engine, self.gains = engine, Gains(max(rows, 1), m, n)
        self.terms = _terms_blueprint(n, n * is_diffuse, m, scratch.sensors.whitening is not None).build()
        self.gains.scratch, self.terms.gains = scratch, self.gains
        if is_diffuse:
            scratch.solution.replaced = Belief(n, n, True)
        if engine.channel.functions:
            self.gains.H = np.zeros((rows, m, n))

    def keep_beliefs(self) -> None:
        """From now on, keep what the derivatives in F and H need."""
        rows, _, n = self.gains.gain.shape
        self.gains.cov, self.gains.diffuse = np.empty((2, rows, n, n))
        self.engine.scratch.keeps_start = True

    def forward(self) -> int:
        """Filter the series from the engine's start, and return the status."""
        self.engine.restart()
        self.gains.length = self.engine.rows
        return filter_keeping_gains.call(self.gains.address)

    def backward(
        self,
        totals: Derivatives,
        means: Means | None = None,
        weight: float = 1.0,
        with_variances: bool = True,
        sees_constants: bool = True,
    ) -> bool:
        """Do as `smooth_disturbances` does, by default for the filter's own means."""
        self.terms.totals, self.terms.means = totals, self.gains.means if means is None else means
        return smooth_disturbances.call(self.terms.address, weight, with_variances, sees_constants)


class Disturbances(NamedTuple):
    """The scores of shocks at each row: u (T, m) with variances D (T, m), and r (T, n) with covariance N (T, n, n).

    u is for a shock to an observation, and r for one to the state as it enters the row. A shock's estimate is its score
    over its variance, and its auxiliary residual is the score over the root of that. Both are zero for a shock that the
    data say nothing of, or that cannot be told from the diffuse start.
    """

    u: Array
    D: Array
    r: Array
    N: Array


def _scores(smoother: DisturbanceSmoother, T: int) -> Disturbances:
    _, m, n = smoother.gains.gain.shape
    totals = Derivatives(u=np.zeros((T, m)), variance=np.zeros((T, m)), r=np.zeros((T, n)), Q=np.zeros((T, n, n)))
    totals.Q_entries, totals.Q_count = np.column_stack(np.tril_indices(n)), n * (n + 1) // 2
    totals.start = totals.Q[0] if T else None
    smoother.backward(totals, weight=0.0)
    return Disturbances(totals.u, -2 * totals.variance, totals.r, -2 * totals.Q)


def disturbances(job: Job, approximation: Any = None) -> Disturbances | None:
    """Smooth the disturbances of a job that has no gate. Return None if an exact observation fixes a diffuse state.

    Functions are linearised as the extended filter does. `approximation` is that of an earlier outcome of smoothing.
    """
    engine = job._replace(method="extended" if job.measurement.is_gaussian else job.method).engine(smooths=True)
    T, n = len(job.series), engine.system.n
    if T and not job.measurement.is_gaussian:
        passes.approximate(job, engine, approximation)
    smoother = DisturbanceSmoother(engine, T)
    gains = smoother.gains
    gains.step, gains.F = np.arange(T), np.zeros((T, n, n))
    engine.scratch.may_be_steady = False  # Each row is to have its own variances.
    engine.check(smoother.forward())
    if gains.is_constrained:
        return None
    found = _scores(smoother, T)
    if gains.d:
        # Each variance is what it would be for a known start, less what goes into estimating the start.
        gains.d = 0
        known = _scores(smoother, T)
        is_lost = np.abs(found.D) <= CANCELLED * np.abs(known.D)
        found.u[is_lost] = found.D[is_lost] = 0.0
        is_lost = np.abs(found.N.diagonal(0, 1, 2)) <= CANCELLED * np.abs(known.N.diagonal(0, 1, 2))
        found.r[is_lost] = found.N[is_lost] = found.N.transpose(0, 2, 1)[is_lost] = 0.0
    return found
