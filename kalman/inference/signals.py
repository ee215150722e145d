"""Smoothing the signal alone, by the disturbance smoother. For a long season a row then costs n², and not n³."""

import numpy as np

from ..kernels.disturbances import Derivatives
from .disturbances import DisturbanceSmoother
from .job import Job, Moments
from .system import system_of

FEWEST_STATES = 64
"""With fewer, a pass for the signal would add too much to the cost of reading the state."""
MOST_ENTRIES, MOST_STEPS = 4, 8
"""F must have no more than so many entries for each state, and the series no more lengths of step, each with its F."""
VAGUEST = 1e7
"""A smoothed mean loses as many digits as a filtered signal's variance has over the most precise innovation's."""


def suits(job: Job) -> bool:
    """Say whether a job smooths a linear Gaussian model with many states, few sensors, and an F of mostly zeros."""
    system, series = system_of(job.model), job.series
    if system.n < FEWEST_STATES or not job.smooth or job.gate is not None or system.is_varying or "Q" in series.rows:
        return False
    if not (len(series) and series.y.shape[1] <= MOST_ENTRIES and system.is_gaussian) or system.angles is not None:
        return False
    if job.measurement.is_nonlinear or job.measurement.values(series.rows).angles is not None:
        return False
    is_sparse = np.count_nonzero(system.structure.transition(1.0)[0]) <= MOST_ENTRIES * system.n
    return bool(is_sparse) and len(np.unique(series.dt)) <= MOST_STEPS


class SignalSmoother:
    """A job that has been filtered, with what is needed to smooth its signal.

    Attributes:
        loglik, last: As in an `Outcome`.
    """

    def __init__(self, job: Job) -> None:
        engine, (T, m) = job.engine(), job.series.y.shape
        self._smoother = smoother = DisturbanceSmoother(engine, T)
        gains, n = smoother.gains, engine.system.n
        lengths, steps = np.unique(job.series.dt, return_inverse=True)
        gains.step, gains.F = np.resize(steps, T).astype(np.int64), np.zeros((len(lengths), n, n))
        (gains.signal_cov, gains.signal_effect), gains.signal_variance = np.empty((2, T, m, n)), np.empty((T, m))
        engine.scratch.may_be_steady = False  # Each row is to have its own variances.
        engine.check(smoother.forward())
        self.loglik, self.last = engine.conclude()

    def signal(self) -> Moments | None:
        """Return the means and variances, or None if they would lack digits or the data leave some state open."""
        smoother, gains = self._smoother, self._smoother.gains
        if not gains.is_regular or gains.signal_variance.max() * gains.precision.max() > VAGUEST:
            return None
        found = Moments(*np.empty((2, *gains.signal_variance.shape)))
        totals = Derivatives(signal=found.mean, signal_variance=found.spread)
        return found if smoother.backward(totals, weight=0.0) else None
