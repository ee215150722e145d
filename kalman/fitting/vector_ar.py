"""Coordinates for a stationary vector autoregression with unit noise (Ansley and Kohn, 1986).

Any square matrix Z gives a partial correlation P = C Z, whose singular values are below 1, where C Cᵀ = (I + Z Zᵀ)⁻¹.
Whittle's recursion turns those into the coefficients of a process with unit variance, and a change of basis then gives
it unit noise instead.
"""

from typing import Any

import numpy as np

from ..arrays import Array
from ..model.dynamics import long_run
from .coordinates import FARTHEST_AR, Coordinates


def _cholesky(matrices: Any) -> Any:
    """Return the lower factors of a stack. Unlike NumPy's this conjugates nothing, so it takes a complex step."""
    factor, left = np.zeros_like(matrices), matrices
    for j in range(matrices.shape[-1]):
        factor[..., j:, j] = left[..., j:, j] / np.sqrt(left[..., j, j, None])
        left = left - factor[..., :, j, None] * factor[..., None, :, j]
    return factor


class _Whittle:
    """The best predictions of a process with unit variance from more and more lags, forwards and backwards in time.

    Attributes:
        root: The Cholesky factor of the covariance of the error forwards, as `back_root` is of that backwards.
    """

    def __init__(self, count: int) -> None:
        self.forward: list[Any] = []
        self.backward: list[Any] = []
        self.identity = self.root = self.back_root = np.eye(count)

    def extend(self, partial: Any) -> None:
        """Add a lag with that partial correlation."""
        last = self.root @ partial @ np.linalg.inv(self.back_root)
        back_last = self.back_root @ partial.mT @ np.linalg.inv(self.root)
        pairs = list(zip(self.forward, reversed(self.backward), strict=True))
        self.forward = [*(ahead - last @ behind for ahead, behind in pairs), last]
        self.backward = [*(behind - back_last @ ahead for ahead, behind in reversed(pairs)), back_last]
        self.root = self.root @ _cholesky(self.identity - partial @ partial.mT)
        self.back_root = self.back_root @ _cholesky(self.identity - partial.mT @ partial)


class VectorAutoregression(Coordinates):
    """The coefficients of each lag in turn, by rows. The coordinates are the arcsinh of each Z."""

    def __init__(self, size: int, count: int) -> None:
        if size % count**2:
            raise ValueError(f"an autoregression of {count} series needs {count} x {count} coefficients for each lag")
        self.size, self.count, self.order = size, count, size // count**2

    def numbers(self, z: Any) -> Any:
        free, identity = np.sinh(z).reshape(*z.shape[:-1], self.order, self.count, self.count), np.eye(self.count)
        inverse = np.linalg.inv(_cholesky(identity + free @ free.mT))
        if self.order == 1:  # The recursion and the change of basis come to this.
            return (free @ inverse).reshape(z.shape)
        partials, recursion = inverse @ free, _Whittle(self.count)
        for lag in range(self.order):
            recursion.extend(partials[..., lag, :, :])
        root = recursion.root[..., None, :, :]
        return np.linalg.solve(root, np.stack(recursion.forward, axis=-3) @ root).reshape(z.shape)

    def _correlations(self, numbers: Array) -> list[Array]:
        """Return the autocovariances at lags 0 to the order, in the basis where the first is the identity."""
        count, n = self.count, self.count * self.order
        F, Q = np.eye(n, k=-count), np.diag(np.arange(n) < count).astype(float)
        F[:count] = np.hstack(list(numbers.reshape(-1, count, count)))
        radius = np.abs(np.linalg.eigvals(F)).max()
        if radius > FARTHEST_AR:
            F[:count] *= (FARTHEST_AR / radius) ** (1 + np.arange(n) // count)
        cov = long_run(F, Q)
        inverse = np.linalg.inv(np.linalg.cholesky(cov[:count, :count]))
        lagged = [cov[:count, :count], *np.hsplit(F[:count] @ cov, self.order)]
        return [inverse @ own @ inverse.T for own in lagged]

    def locate(self, numbers: Array) -> Array:
        correlations, recursion, free = self._correlations(numbers), _Whittle(self.count), []
        for lag in range(1, self.order + 1):
            left = correlations[lag] - sum(ar @ correlations[lag - k] for k, ar in enumerate(recursion.forward, 1))
            partial = np.linalg.solve(recursion.root, left) @ np.linalg.inv(recursion.back_root).T
            free.append(np.linalg.solve(np.linalg.cholesky(recursion.identity - partial @ partial.T), partial))
            recursion.extend(partial)
        return np.arcsinh(np.ravel(free))
