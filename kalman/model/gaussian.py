"""The Gaussian belief."""

import math
from typing import Any

import numpy as np

from ..arrays import MOST_STATES, Array, finite, floats, frozen, root, square, whole
from ..kernels import status
from ..kernels.belief import Belief, Root
from ..kernels.sensors import Sensors, update_once


class Gaussian:
    """A normal distribution over a scalar or a vector. It never changes.

    Args:
        mean: A number, or n of them.
        cov: The variance: a scalar (times the identity), n variances, or a matrix, which may be singular. An infinite
            variance says that nothing is known of that element.
    """

    __slots__ = ("_cov", "_mean", "_root", "_scalar")

    def __init__(self, mean: Any, cov: Any) -> None:
        mean = floats(mean, "mean")
        if mean.ndim == 2 and mean.shape[1] == 1:
            mean = mean[:, 0]
        if mean.ndim > 1 or mean.size == 0:
            raise ValueError(f"mean must be a number or a vector, but has shape {mean.shape}")
        n, cov = whole(mean.size, "the size of a Gaussian", 1, MOST_STATES), floats(cov, "cov")
        if cov.ndim > 2:
            raise ValueError(f"cov must be one covariance, but has shape {cov.shape}")
        cov = square(cov, n, "cov")
        flat = np.diag(cov) == np.inf
        rows = root(np.where(flat | flat[:, None], 0.0, cov), "cov")
        centre = finite(np.where(flat & np.isnan(mean), 0.0, mean), "mean")
        self._scalar, self._root = mean.ndim == 0, Root(centre, rows, np.eye(n)[flat])
        self._mean, self._cov = frozen(mean.reshape(n)), frozen(cov)

    @classmethod
    def from_root(cls, belief: Root, scalar: bool = False) -> "Gaussian":
        """Wrap a square root, which keeps digits and flat directions that the covariance cannot show."""
        self, flat = object.__new__(cls), belief.flat.any(axis=0)
        mean, cov = belief.mean.copy(), belief.rows.T @ belief.rows
        if len(belief.flat):
            mean[flat], cov[flat], cov[:, flat] = np.nan, 0.0, 0.0
            cov[flat, flat] = np.inf
        mean.flags.writeable = cov.flags.writeable = False
        self._scalar, self._root, self._mean, self._cov = scalar, belief, mean, cov
        return self

    @classmethod
    def from_quadratic(cls, a: Any, b: Any) -> "Gaussian":
        """Complete the square: a density proportional to exp(bᵀ x - xᵀ a x / 2) has precision a and mean a⁻¹ b."""
        b = finite(b, "b")
        if b.ndim > 1:
            raise ValueError(f"b must be a number or a vector, but has shape {b.shape}")
        rows = root(square(finite(a, "a"), b.size, "a"), "a")
        if not rows.any(axis=1).all():
            raise ValueError("a must be positive definite, or the density has no peak")
        rows = np.linalg.inv(rows).T.astype(float)
        return cls.from_root(Root(rows.T @ (rows @ b.reshape(-1)), rows, rows[:0]), b.ndim == 0)

    @property
    def root(self) -> Root:
        """The square-root form."""
        return self._root

    @property
    def mean(self) -> Any:
        """The mean: a float, or shape (n,)."""
        return float(self._mean[0]) if self._scalar else self._mean

    @property
    def cov(self) -> Any:
        """The variance: a float, or shape (n, n)."""
        return float(self._cov[0, 0]) if self._scalar else self._cov

    @property
    def std(self) -> Any:
        """The standard deviation of each element."""
        return math.sqrt(self.cov) if self._scalar else np.sqrt(np.diag(self._cov))

    @property
    def precision(self) -> Any:
        """The inverse of the covariance. It is zero for an element of which nothing is known."""
        if self._scalar:
            return 1 / self.cov if self.cov else math.inf
        _, rows, flat = self._root
        # Take the directions that the flat prior leaves alone.
        seen = np.linalg.svd(flat)[2][np.linalg.matrix_rank(flat) :] if len(flat) else np.eye(len(rows))
        whitened = self._solve(np.linalg.qr(rows @ seen.T).R.T, seen, "precision")
        return whitened.T @ whitened

    @staticmethod
    def _solve(matrix: Array, right: Array, wanted: str) -> Array:
        try:
            return np.linalg.solve(matrix, right).astype(float)
        except np.linalg.LinAlgError:
            raise ValueError(f"this Gaussian has no {wanted}, because its covariance is singular") from None

    def _proper(self, wanted: str) -> Root:
        if self._root.flat.any():
            raise ValueError(f"this Gaussian has no {wanted}, because a variance is infinite")
        return self._root

    def logpdf(self, x: Any) -> Any:
        """Return the log-density at a point, or at each of an array of points."""
        mean, rows, _ = self._proper("density")
        x = floats(x, "x")[..., None] if self._scalar else floats(x, "x")
        if x.shape[-1:] != mean.shape:
            raise ValueError(f"x must have {mean.size} elements in its last axis, but has shape {x.shape}")
        sources = self._solve(rows.T, (x - mean).reshape(-1, mean.size).T, "density")
        density = -0.5 * ((sources**2).sum(axis=0) + mean.size * math.log(2 * math.pi)) - np.linalg.slogdet(rows)[1]
        return density.reshape(x.shape[:-1]) if x.ndim > 1 else float(density[0])

    def sample(self, n: int = 1, rng: Any = None) -> Array:
        """Draw n points, with a NumPy generator or a seed."""
        mean, rows, _ = self._proper("samples")
        points = mean + np.random.default_rng(rng).standard_normal((whole(n, "n"), mean.size)) @ rows
        return points[:, 0] if self._scalar else points

    def _as_observation(self) -> tuple[Array, Array, Array]:
        """Return y, H and R that say what this belief does. A sum can be known although none of its terms is."""
        mean, rows, flat = self._root
        H, vague = np.eye(len(mean)), np.flatnonzero(flat.any(axis=0))
        if not len(vague):
            return mean.copy(), H, self._cov
        flat = flat[flat.any(axis=1)][:, vague]
        flat /= np.abs(flat).max(axis=1, keepdims=True)
        H[np.ix_(vague, vague)] = np.linalg.svd(flat)[2]
        y, rows = H @ mean, rows @ H.T
        y[vague[: np.linalg.matrix_rank(flat)]] = np.nan
        return y, H, rows.T @ rows

    def __mul__(self, other: "Gaussian") -> "Gaussian":
        """Return the normalised product: precisions add, and the means are averaged with them as weights.

        For vectors, that is the Kalman update of one belief by the other, taken as an observation of the whole state.
        """
        if not isinstance(other, Gaussian):
            return NotImplemented
        n = self._mean.size
        if other._mean.size != n:
            raise ValueError(f"cannot multiply Gaussians of {n} and {other._mean.size} elements")
        if self._scalar and other._scalar and 0 < min(self.cov, other.cov) <= max(self.cov, other.cov) < math.inf:
            p, q = self.precision, other.precision
            return Gaussian((p * self.mean + q * other.mean) / (p + q), 1 / (p + q))
        prior, seen = (other, self) if len(other._root.flat) > len(self._root.flat) else (self, other)
        belief, sensors = Belief(n, n), Sensors(n, n)
        belief.load(prior._root)
        y, H, R = seen._as_observation()
        sensors.y, sensors.H, sensors.offset = y[None], H[None], np.zeros((1, n))
        sensors.correlate(R[None])
        if update_once.call(belief.address, sensors.address) != status.DONE:
            raise ValueError("the product is zero everywhere: the two Gaussians are certain of different values")
        return Gaussian.from_root(belief.root(), self._scalar and other._scalar)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Gaussian):
            return NotImplemented
        return np.array_equal(self.mean, other.mean, equal_nan=True) and np.array_equal(self.cov, other.cov)

    def __hash__(self) -> int:
        return hash(tuple(self._cov.flat))

    def __repr__(self) -> str:
        return f"Gaussian(mean={np.asarray(self.mean).tolist()}, cov={np.asarray(self.cov).tolist()})"
