"""Standard errors and intervals, from the curvature of the log-likelihood at its peak."""

import numpy as np

from ..arrays import Array
from ..inference.predictive import normal_quantile
from .likelihood import Likelihood
from .search import Peak

Z95 = normal_quantile(0.975)


def _reach(likelihood: Likelihood, peak: Peak, k: int) -> float:
    """Return how far from its bound number k can go, the others held, before a likelihood-ratio test at 5% objects."""
    space, axis = likelihood.space, np.eye(len(peak.z))[k]
    numbers, near, far = space.numbers(peak.z), 0.0, min(16.0, space.map_of(k).reach * np.pi / 2)
    for _ in range(9):
        middle = (near + far) / 2
        inside = likelihood.value(peak.z + middle * axis) > peak.value - Z95**2 / 2
        near, far = (middle, far) if inside else (near, middle)
    return np.inf if far == 16.0 else float(space.numbers(peak.z + (near + far) / 2 * axis)[k] - numbers[k])


def uncertainty(likelihood: Likelihood, peak: Peak) -> tuple[Array, Array, Array]:
    """Return the standard error of each number, and the ends of its 95% interval.

    A number that the data do not determine has an infinite error. For one on its bound, where the usual theory fails,
    the error is such that 1.96 of them reach the end of the likelihood-ratio interval.
    """
    space, widths = likelihood.space, likelihood.widths
    numbers = space.numbers(peak.z)
    if not np.isfinite(peak.curvature).all():
        return numbers * np.nan, numbers * np.nan, numbers * np.nan
    free = ~peak.at_bound
    curvatures, axes = np.linalg.eigh((peak.curvature * np.outer(widths, widths))[np.ix_(free, free)])
    jacobian = (space.jacobian(peak.z) * widths)[:, free]
    loadings, flat = jacobian @ axes, curvatures < (1e-3 if likelihood.is_exact else 1e-4)
    errors = np.sqrt((loadings[:, ~flat] ** 2 / curvatures[~flat]).sum(axis=1))
    errors[(loadings[:, flat] ** 2).sum(axis=1) > 1e-4 * (jacobian**2).sum(axis=1)] = np.inf
    low, high = numbers - Z95 * errors, numbers + Z95 * errors
    for parameter in space.parameterised.free:
        for k, is_diagonal in enumerate(parameter.on_diagonal, parameter.span.start):
            if peak.at_bound[k] and parameter.kind != "covariance":
                reach = _reach(likelihood, peak, k)
                errors[k], (low[k], high[k]) = abs(reach) / Z95, sorted((numbers[k], numbers[k] + reach))
            elif space.noises[k] and is_diagonal and numbers[k] > 0:
                # The likelihood of a variance is skewed. That of its cube root is close to symmetric.
                half = Z95 * errors[k] / numbers[k] / 3
                low[k], high[k] = numbers[k] * max(0.0, 1 - half) ** 3, numbers[k] * (1 + min(half, 1.0)) ** 3
                high[k] = max(high[k], numbers[k] + Z95 * errors[k])
            ends = space.map_of(k).allowed
            low[k], high[k] = max(low[k], ends[0]), min(high[k], ends[1])
    return errors, low, high
