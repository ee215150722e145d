"""By what factors a Gaussian model's Q and R are wrong.

Multiplying every covariance by one factor leaves the gains alone, so its effect on the likelihood is known in closed
form. Only the ratio of R to Q needs a search, and that works for any dynamics, because it changes R alone.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.infer import infer
from ..inference.job import Job
from ..kernels.packing import NIS

WIDEST = 1e8
"""The largest change in the ratio of R to Q that is tried."""
WORTH_A_FACTOR = 3.3
"""The log-likelihood that a second factor must gain: a likelihood-ratio test at 1%."""


class Rescaling(NamedTuple):
    """The factors for Q and R that suit the data, and the log-likelihood that the best two would gain."""

    Q: float
    R: float
    gain: float


def rescaling(job: Job, R: Array, count: int, least_gain: float) -> Rescaling:
    """Find the factors, leaving one at 1 if the other will do alone, and both if they gain too little.

    `count` is the number of innovations.
    """
    from scipy.optimize import minimize_scalar

    @functools.cache
    def run(log_ratio: float) -> tuple[float, float]:
        """Return the log-likelihood without its sum of squares, and that sum."""
        series = dataclasses.replace(job.series, rows=job.series.rows | {"R": R * math.exp(log_ratio)})
        try:
            outcome = infer(job._replace(series=series), ())
        except ValueError:
            return -1e100, 1.0
        nis = float(outcome.last[NIS])
        return outcome.loglik + nis / 2, max(nis, 1e-100)

    def loglik(log_ratio: float, scale: float) -> float:
        constant, nis = run(log_ratio)
        return constant - (nis / scale + count * math.log(scale)) / 2

    def best(scale: Callable[[float], float]) -> Rescaling:
        def loss(x: float) -> float:
            return -loglik(x, scale(x))

        grid = np.linspace(-1, 1, 13) * math.log(WIDEST) * bool(np.any(R))
        k = int(np.argmin([loss(x) for x in grid]))
        ends = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
        x = minimize_scalar(loss, bounds=ends, method="bounded", options={"xatol": 0.01}).x
        return Rescaling(scale(x), scale(x) * math.exp(x), -loss(x) - loglik(0.0, 1.0))

    both = best(lambda x: run(x)[1] / count)
    if not both.gain > least_gain:
        return both._replace(Q=1.0, R=1.0)
    if not np.any(R):
        return both._replace(R=1.0)
    one = max(best(lambda x: 1.0), best(lambda x: math.exp(-x))._replace(R=1.0), key=lambda found: found.gain)
    return one._replace(gain=both.gain) if one.gain > both.gain - WORTH_A_FACTOR else both
