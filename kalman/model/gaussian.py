"""The Gaussian belief."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..angles import difference, displaced, marks_of, rotations_in
from ..arrays import MOST_STATES, Array, cholesky_room, finite, floats, frozen, root, set_writable, square, whole
from ..hints import Seed
from ..kernels import status
from ..kernels.belief import Belief
from ..kernels.least_squares import LeastSquares
from ..kernels.packing import COUNT, DIFFUSE, HEADER, WIDTH, pack_gaussian, packed_size
from ..kernels.sensors import Sensors, SensorValues, Whitening, update_packed


class SquareRoot(NamedTuple):
    """A Gaussian whose covariance is factorᵀ factor, plus infinity along each row of `diffuse`."""

    mean: Array
    factor: Array
    diffuse: Array

    def packed(self) -> Array:
        """Return it as `kernels.packing` lays a belief out."""
        sizes = len(self.mean), len(self.factor), len(self.diffuse)
        packed, numbers = np.zeros(packed_size(*sizes)), np.concatenate([self.mean[None], self.factor, self.diffuse])
        packed[[WIDTH, COUNT, DIFFUSE]], packed[HEADER : HEADER + numbers.size] = sizes, numbers.ravel()
        return packed

    @classmethod
    def unpacked(cls, packed: Array) -> "SquareRoot":
        """Return views of the three in a packed belief."""
        width, count, d = map(int, packed[WIDTH : DIFFUSE + 1].tolist())
        rows = packed[HEADER : HEADER + (1 + count + d) * width].reshape(-1, width)
        return cls(rows[0], rows[1 : 1 + count], rows[1 + count :])


class Gaussian:
    """A normal distribution over a scalar or a vector. It never changes.

    Args:
        mean: A number, or n of them.
        cov: The variance: a scalar (times the identity), n variances, or a matrix, which may be singular. An infinite
            variance says that nothing is known of that element.
        rotations: The first index of each rotation vector. `kalman.update` needs to know, having no dynamics to ask.
    """

    __slots__ = ("_cov", "_mean", "_packed", "_scalar", "rotations", "size")

    def __init__(self, mean: ArrayLike, cov: ArrayLike, *, rotations: int | Sequence[int] = ()) -> None:
        self.rotations: tuple[int, ...] = ()
        if type(rotations) is not tuple or rotations:
            self.rotations = rotations_in(marks_of(np.size(mean), (), np.atleast_1d(rotations), "the Gaussian"))
        self._scalar = isinstance(mean, (float, int, np.int64))
        self.size = n = (
            1 if self._scalar else len(mean) if isinstance(mean, (list, tuple)) else getattr(mean, "size", 0)
        )
        self._mean: Any = None
        self._cov: Any
        if 0 < n <= MOST_STATES:
            self._packed, self._cov = np.zeros(packed_size(n, n, 0)), np.empty((n, n))
            work = cholesky_room(n).build()
            if pack_gaussian.call(self._packed, self._cov, work.address, mean, cov):
                set_writable(self._cov, False)
                return
        self._convert(floats(mean, "mean"), floats(cov, "cov"))

    def _convert(self, mean: Array, cov: Array) -> None:
        """Take arguments that the kernel could not, or say what is wrong with them."""
        if mean.ndim == 2 and mean.shape[1] == 1:
            mean = mean[:, 0]
        if mean.ndim > 1 or mean.size == 0:
            raise ValueError(f"mean must be a number or a vector, but has shape {mean.shape}")
        self.size = n = whole(mean.size, "the size of a Gaussian", 1, MOST_STATES)
        if cov.ndim > 2:
            raise ValueError(f"cov must be one covariance, but has shape {cov.shape}")
        cov = square(cov, n, "cov")
        vague = np.diag(cov) == np.inf
        factor = root(np.where(vague | vague[:, None], 0.0, cov), "cov")
        centre = finite(np.where(vague & np.isnan(mean), 0.0, mean), "mean")
        self._scalar, self._packed = mean.ndim == 0, SquareRoot(centre, factor, np.eye(n)[vague]).packed()
        self._mean, self._cov = frozen(mean.reshape(n)), frozen(cov)

    @classmethod
    def from_packed(cls, packed: Array, size: int, scalar: bool = False, rotations: Any = ()) -> "Gaussian":
        """Wrap what a kernel wrote, and will not write again."""
        self = object.__new__(cls)
        self._packed, self.size, self._scalar, self._mean, self._cov = packed, size, scalar, None, None
        self.rotations = rotations
        return self

    def like(self, packed: Array) -> "Gaussian":
        """Wrap a belief of the same size, which is a scalar if this is."""
        return Gaussian.from_packed(packed, self.size, self._scalar, self.rotations)

    @classmethod
    def from_root(cls, belief: Any, scalar: bool = False) -> "Gaussian":
        """Wrap a square root, which keeps digits and diffuse directions that the covariance cannot show."""
        return cls.from_packed(SquareRoot(*belief).packed(), len(belief[0]), scalar)

    def __getstate__(self) -> tuple[Any, ...]:
        return tuple(self.root), self._scalar, self._means(), self._covariances(), *self.rotations

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        (belief, self._scalar, mean, cov), self.rotations = state[:4], tuple(state[4:])
        self._packed = SquareRoot(*belief).packed()
        self.size = len(mean)
        self._mean = frozen(mean)
        self._cov = frozen(cov)

    @classmethod
    def from_quadratic(cls, a: ArrayLike, b: ArrayLike) -> "Gaussian":
        """Complete the square: a density proportional to exp(bᵀ x - xᵀ a x / 2) has precision a and mean a⁻¹ b."""
        b = finite(b, "b")
        if b.ndim > 1:
            raise ValueError(f"b must be a number or a vector, but has shape {b.shape}")
        factor = root(square(finite(a, "a"), b.size, "a"), "a")
        if not factor.any(axis=1).all():
            raise ValueError("a must be positive definite, or the density has no peak")
        factor = np.linalg.inv(factor).T.astype(float)
        return cls.from_root(SquareRoot(factor.T @ (factor @ b.reshape(-1)), factor, factor[:0]), b.ndim == 0)

    @property
    def root(self) -> SquareRoot:
        """The square-root form."""
        mean, factor, diffuse = SquareRoot.unpacked(frozen(self._packed))
        return SquareRoot(mean, factor, diffuse[diffuse.any(axis=1)] if len(diffuse) else diffuse)

    @property
    def packed(self) -> Array:
        """The same, as the kernels take it."""
        return self._packed

    def _means(self) -> Array:
        if self._mean is None:
            mean = self._packed[HEADER : HEADER + self.size]
            self._mean = frozen(
                np.where(self.root.diffuse.any(axis=0), np.nan, mean) if self._packed[DIFFUSE] else mean
            )
        return self._mean

    def _covariances(self) -> Array:
        if self._cov is None:
            _, factor, diffuse = SquareRoot.unpacked(self._packed)
            cov = factor.T @ factor
            if len(diffuse):
                vague = diffuse.any(axis=0)
                cov[vague], cov[:, vague] = 0.0, 0.0
                cov[vague, vague] = np.inf
            self._cov = frozen(cov)
        return self._cov

    @property
    def mean(self) -> Any:
        """The mean: a float, or shape (n,)."""
        return float(self._means()[0]) if self._scalar else self._means()

    @property
    def cov(self) -> Any:
        """The variance: a float, or shape (n, n)."""
        return float(self._covariances()[0, 0]) if self._scalar else self._covariances()

    @property
    def std(self) -> Any:
        """The standard deviation of each element."""
        return math.sqrt(self.cov) if self._scalar else np.sqrt(np.diag(self.cov))

    @property
    def precision(self) -> Any:
        """The inverse of the covariance. It is zero for an element of which nothing is known."""
        if self._scalar:
            return 1 / self.cov if self.cov else math.inf
        _, factor, diffuse = self.root
        # Take the directions that the flat prior leaves alone.
        seen = np.linalg.svd(diffuse)[2][np.linalg.matrix_rank(diffuse) :] if len(diffuse) else np.eye(len(factor))
        whitened = self._solve(np.linalg.qr(factor @ seen.T).R.T, seen, "precision")
        return whitened.T @ whitened

    @staticmethod
    def _solve(matrix: Array, right: Array, wanted: str) -> Array:
        try:
            return np.linalg.solve(matrix, right).astype(float)
        except np.linalg.LinAlgError:
            raise ValueError(f"this Gaussian has no {wanted}, because its covariance is singular") from None

    @property
    def _angles(self) -> Any:
        return marks_of(self.size, (), self.rotations, "the Gaussian") if self.rotations else None

    def _proper(self, wanted: str) -> SquareRoot:
        if self.root.diffuse.any():
            raise ValueError(f"this Gaussian has no {wanted}, because a variance is infinite")
        return self.root

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the log-density at a point, or at each of an array of points."""
        mean, factor, _ = self._proper("density")
        x = floats(x, "x")[..., None] if self._scalar else floats(x, "x")
        if x.shape[-1:] != mean.shape:
            raise ValueError(f"x must have {mean.size} elements in its last axis, but has shape {x.shape}")
        sources = self._solve(factor.T, difference(x, mean, self._angles).reshape(-1, mean.size).T, "density")
        density = -0.5 * ((sources**2).sum(axis=0) + mean.size * math.log(2 * math.pi)) - np.linalg.slogdet(factor)[1]
        return density.reshape(x.shape[:-1]) if x.ndim > 1 else float(density[0])

    def sample(self, n: int = 1, rng: Seed = None) -> Array:
        """Draw n points, with a NumPy generator or a seed."""
        mean, factor, _ = self._proper("samples")
        steps = np.random.default_rng(rng).standard_normal((whole(n, "n"), mean.size)) @ factor
        points = displaced(mean, steps, self._angles)
        return points[:, 0] if self._scalar else points

    def _as_observation(self) -> tuple[Array, Array, Array]:
        """Return y, H and R that say what this belief does. A sum can be known although none of its terms is."""
        mean, factor, diffuse = self.root
        H, vague = np.eye(len(mean)), np.flatnonzero(diffuse.any(axis=0))
        if not len(vague):
            return mean.copy(), H, self._covariances()
        diffuse = diffuse[diffuse.any(axis=1)][:, vague]
        diffuse /= np.abs(diffuse).max(axis=1, keepdims=True)
        H[np.ix_(vague, vague)] = np.linalg.svd(diffuse)[2]
        y, factor = H @ mean, factor @ H.T
        y[vague[: np.linalg.matrix_rank(diffuse)]] = np.nan
        return y, H, factor.T @ factor

    def __mul__(self, other: "Gaussian") -> "Gaussian":
        """Return the normalised product: precisions add, and the means are averaged with them as weights.

        For vectors, that is the Kalman update of one belief by the other, taken as an observation of the whole state.
        """
        if not isinstance(other, Gaussian):
            return NotImplemented
        if self.rotations or other.rotations:
            raise ValueError(
                "rotations are not averaged as numbers. Use kalman.update(one, other.mean, Normal(other.cov))"
            )
        n = self.size
        if other.size != n:
            raise ValueError(f"cannot multiply Gaussians of {n} and {other.size} elements")
        if self._scalar and other._scalar and 0 < min(self.cov, other.cov) <= max(self.cov, other.cov) < math.inf:
            p, q = self.precision, other.precision
            return Gaussian((p * self.mean + q * other.mean) / (p + q), 1 / (p + q))
        prior, seen = (other, self) if other._packed[DIFFUSE] > self._packed[DIFFUSE] else (self, other)
        y, H, R = seen._as_observation()
        values = SensorValues(H=H[None], offset=np.zeros((1, n)), R=R[None], family=np.zeros((1, n), np.int64))
        sensors = Sensors(n, n, n, True)
        packed = prior._packed.copy()
        belief = Belief(n, n, True)
        solution = LeastSquares(n, n)
        sensors.values, sensors.y, sensors.whitening = values, y[None], Whitening(n, n)
        if update_packed.call(packed, belief.address, sensors.address, solution.address) != status.DONE:
            raise ValueError("the product is zero everywhere: the two Gaussians are certain of different values")
        return Gaussian.from_packed(packed, n, self._scalar and other._scalar)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Gaussian):
            return NotImplemented
        return np.array_equal(self.mean, other.mean, equal_nan=True) and np.array_equal(self.cov, other.cov)

    def __hash__(self) -> int:
        return hash(tuple(self._covariances().flat))

    def __repr__(self) -> str:
        turns = f", rotations={list(self.rotations)}" if self.rotations else ""
        return f"Gaussian(mean={np.asarray(self.mean).tolist()}, cov={np.asarray(self.cov).tolist()}{turns})"
