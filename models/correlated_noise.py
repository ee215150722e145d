"""The noise of several copies of a part, when it is correlated across them."""

from typing import Any

import numpy as np

from kalman.arrays import Array
from kalman.model.dynamics import discretised, power_series
from kalman.model.parameters import LeftOut, Stacked, Unknown

ROUNDING = 1e-10
"""What is left of a variance, once the earlier elements are known, is zero if it is below this share of it."""


def across_copies(variance: Any, count: int) -> Any:
    """Return the unknown covariance across the copies, from the variance that a part has, or from each of several."""
    if isinstance(variance, LeftOut):
        whole = LeftOut((count, count))
        return Stacked([whole] * variance.shape[0]) if variance.shape else whole
    if isinstance(variance, Unknown) and np.ndim(variance.start):
        variance = [Unknown(start, variance.low, variance.high) for start in variance.start]
    if np.ndim(variance):
        return Stacked([across_copies(own, count) for own in variance])
    if isinstance(variance, Unknown) and not variance.low and variance.high is None:
        return Unknown(variance.start * np.eye(count))
    return [[variance if i == j or variance == 0 else Unknown(0.0) for j in range(count)] for i in range(count)]


def _factor(Q: Array) -> Array:
    """Return the lower Cholesky factor of a covariance that may be singular. Its columns are the separate shocks."""
    factor, left, floors = np.zeros_like(Q), Q.copy(), ROUNDING * np.diag(Q)
    for j in range(len(Q)):
        if left[j, j] > max(floors[j], 0.0):
            factor[j:, j] = left[j:, j] / np.sqrt(left[j, j])
            left -= np.outer(factor[:, j], factor[:, j])
    return factor


def _is_shared(matrices: Any) -> bool:
    return all(np.array_equal(matrix, matrices[0]) for matrix in matrices[1:])


def joint_noise(cov: Array, units: Any) -> Any:
    """Return the noise of all the copies, from that of each at unit variance and the covariance of their shocks."""
    if _is_shared(units):
        return np.kron(cov, units[0])
    if units[0].ndim == 3:
        return np.array([joint_noise(cov, row) for row in zip(*units, strict=True)])
    factors = np.vstack([_factor(Q) for Q in units])
    return np.kron(cov, np.ones_like(units[0])) * (factors @ factors.T)


def _density_for(A: Array, B: Array, Q: Array) -> Any:
    """Return the cross density that gives two copies, with rates A and B, the cross covariance Q over a step of 1."""
    identity = np.eye(len(A))
    rates = np.kron(A, identity) + np.kron(identity, B)
    integral = discretised(power_series(rates, 0 * rates, np.eye(len(rates))), np.ones(1))[2][0]
    return np.linalg.solve(integral, Q.ravel()).reshape(Q.shape)


def joint_density(cov: Array, forms: list[Any]) -> Array:
    """Do the same for the copies' continuous forms."""
    rates, units, _ = zip(*forms, strict=True)
    if _is_shared(units) or all(np.allclose(Qc, (L := _factor(Qc)) @ L.T, rtol=1e-6, atol=0) for Qc in units):
        return joint_noise(cov, units)
    # A density such as a damped Trend's is no covariance, and only stands for the noise of a step of 1.
    steps = [discretised(power_series(A, Qc, None), np.ones(1))[1][0] for A, Qc in zip(rates, units, strict=True)]
    factors = [_factor(Q * np.outer(*[np.diag(Q) > ROUNDING * Q.max()] * 2)) for Q in steps]
    pairs = list(zip(rates, factors, strict=True))
    density = np.block([[_density_for(A, B, left @ right.T) for B, right in pairs] for A, left in pairs])
    return np.kron(cov, np.ones_like(units[0])) * (density + density.T) / 2
