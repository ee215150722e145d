"""Observations: what a sensor sees of the state, and how it errs."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np

from .arrays import Array, floats, frozen
from .kernels import families
from .kernels.sensors import GAUSSIAN
from .model.parameters import holds_unknown, noise, settle

__all__ = ["Binomial", "Custom", "Gamma", "NegativeBinomial", "Normal", "Observation", "Poisson", "StudentT"]


@dataclass(frozen=True, eq=False, repr=False)
class Observation:
    """What all observations share. Their signal is `H x + offset`.

    Args:
        H: A matrix, one for each row, or a function `H(x)` or `H(x, context)`. By default, the natural signal.
        offset: A number, one for each element, or a table with one row for each row of y.
        jacobian: The derivative of a function `H`, with the same arguments. By default it is found numerically.
    """

    H: Any = field(default=None, kw_only=True)
    offset: Any = field(default=0.0, kw_only=True)
    jacobian: Callable[..., Any] | None = field(default=None, kw_only=True)
    labels: dict[str, Any] = field(default_factory=dict, kw_only=True, repr=False)

    family: ClassVar[int]
    size_field: ClassVar[str | None] = None
    """The parameter that `kernels.families` calls the size. The methods below take its value at each row."""
    shape_field: ClassVar[str | None] = None
    support: ClassVar[str] = "finite"
    discrete: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.jacobian is not None and not (callable(self.jacobian) and callable(self.H)):
            raise TypeError("jacobian must be a function, and goes only with an H that is a function")
        given: Any = {name: getattr(self, name, None) for name in ("offset", "exposure", "trials")}
        kept = {name: old for name, old in self.labels.items() if np.array_equal(floats(old, name), given[name], True)}
        object.__setattr__(self, "labels", kept | {name: v.copy() for name, v in given.items() if hasattr(v, "iloc")})
        # These may vary in time, and so may be NaN beside a missing observation.
        for name in ("H", "offset", "exposure", "trials"):
            value = getattr(self, name, None)
            if not (value is None or callable(value) or holds_unknown(value)):
                value = frozen(floats(value, name))
                if np.isinf(value).any() or (value.ndim == 0 and np.isnan(value)):
                    raise ValueError(f"{type(self).__name__}'s {name} must be finite")
                if name == self.size_field and (value < 0).any():
                    raise ValueError(f"{type(self).__name__}'s {name} cannot be negative, but is {np.nanmin(value):g}")
                object.__setattr__(self, name, value if value.ndim else float(value))
        if self.shape_field:
            settle(self, self.shape_field, "positive")

    def __repr__(self) -> str:
        values = [(f, getattr(self, f.name)) for f in sorted(fields(self), key=lambda f: f.kw_only is True)]
        shown = [f"{f.name}={v!r}" for f, v in values if f.repr and (isinstance(v, np.ndarray) or v != f.default)]
        return f"{type(self).__name__}({', '.join(shown)})"

    def of_width(self, m: int, n: int) -> "Observation":
        """Return this observation with m elements, for calls that give its H and offset row by row."""
        return replace(self, H=np.zeros((m, n)), offset=0.0)

    def response(self, signal: Array, size: Array) -> Array:
        """Return the mean of y at a signal."""
        return signal

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        """For a Gaussian signal, return the mean and variance of the response, and the mean variance of y about it."""
        raise TypeError(f"{type(self).__name__} gives only a density, so the moments of y are not known. Use .signal")

    def given(self, signal: Array, size: Array) -> Any:
        """Return the distribution of y at a signal, as a frozen distribution of `scipy.stats`."""
        raise TypeError(f"{type(self).__name__} gives only a density, so y cannot be drawn or forecast from it")


def normal_grid(spacing: float) -> tuple[Array, Array]:
    """Return evenly spaced nodes, and weights, for averaging over a standard normal."""
    nodes = np.multiply(spacing, np.arange(-int(7 / spacing), int(7 / spacing) + 1), dtype=float)
    weights = np.exp(-0.5 * nodes**2)
    return nodes, np.divide(weights, weights.sum())


def _stats() -> Any:
    import scipy.stats

    return scipy.stats


@dataclass(frozen=True, eq=False, repr=False)
class Normal(Observation):
    """Gaussian noise.

    Args:
        R: The variance: a scalar (times the identity), a diagonal, a matrix, or a matrix for each row.
        angles: The indices of the elements that are angles, in radians.
    """

    R: Any = noise()
    angles: tuple[int, ...] = ()
    family = GAUSSIAN

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, "R", "variance", 3)
        object.__setattr__(self, "angles", tuple(np.atleast_1d(self.angles).tolist()))

    # Here the size is the variance.
    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        return mean, variance, size

    def given(self, signal: Array, size: Array) -> Any:
        return _stats().norm(signal, np.sqrt(size))


class _LogLink(Observation):
    size_field = "exposure"

    def response(self, signal: Array, size: Array) -> Array:
        return size * np.exp(signal)

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        expected = size * np.exp(mean + variance / 2)
        spread = expected**2 * np.expm1(variance)
        noise = expected if self.discrete else 0 * expected
        if self.shape_field:
            noise = noise + (spread + expected**2) / getattr(self, self.shape_field)
        return expected, spread, noise


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(_LogLink):
    """Counts with mean `exposure * exp(signal)`."""

    exposure: Any = 1.0
    family, discrete = families.POISSON, True
    support = "a whole number, not negative, and zero if the exposure is"

    def given(self, signal: Array, size: Array) -> Any:
        return _stats().poisson(self.response(signal, size))


@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomial(_LogLink):
    """Counts with mean `exposure * exp(signal)` and variance `mean + mean² / r`."""

    r: Any = noise()
    exposure: Any = 1.0
    family, shape_field, discrete, support = families.NEGATIVE_BINOMIAL, "r", True, Poisson.support

    def given(self, signal: Array, size: Array) -> Any:
        return _stats().nbinom(self.r, self.r / (self.r + self.response(signal, size)))


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(_LogLink):
    """Positive amounts with mean `exposure * exp(signal)` and variance `mean² / shape`."""

    shape: Any = noise()
    exposure: Any = 1.0
    family, shape_field, support = families.GAMMA, "shape", "positive, with a positive exposure"

    def given(self, signal: Array, size: Array) -> Any:
        return _stats().gamma(self.shape, scale=self.response(signal, size) / self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Binomial(Observation):
    """Successes in a number of trials. The signal is the logit of their probability."""

    trials: Any = 1.0
    family, size_field, discrete = families.BINOMIAL, "trials", True
    support = "a whole number from 0 to the whole number of trials"

    def response(self, signal: Array, size: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return size * np.exp(-np.logaddexp(0.0, -signal))

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        first = second = 0 * mean
        for node, weight in zip(*normal_grid(0.1), strict=True):
            p = self.response(mean + node * np.sqrt(variance), np.ones(()))
            first, second = first + weight * p, second + weight * p * p
        return size * first, size**2 * np.maximum(second - first**2, 0.0), size * (first - second)

    def given(self, signal: Array, size: Array) -> Any:
        return _stats().binom(np.nan_to_num(size).astype(np.int64), self.response(signal, np.ones(())))


@dataclass(frozen=True, eq=False, repr=False)
class StudentT(Observation):
    """Heavy-tailed noise: `scale` times Student's t with `df` degrees of freedom."""

    df: Any = 4.0
    scale: Any = noise()
    family, size_field, shape_field = families.STUDENT, "scale", "df"

    def __post_init__(self) -> None:
        super().__post_init__()
        settle(self, "scale", "positive", 1)

    def given(self, signal: Array, size: Array) -> Any:
        return _stats().t(self.df, signal, size)

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        return mean, variance, size**2 * (self.df / (self.df - 2) if self.df > 2 else np.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Observation):
    """Any distribution, by the log-density of one element.

    Args:
        logpdf: `logpdf(y, signal)`.
        grad: Its first derivative in the signal, with the same arguments. By default it is found numerically.
        hess: Its second derivative, likewise.
    """

    logpdf: Callable[[float, float], float]
    grad: Callable[[float, float], float] | None = None
    hess: Callable[[float, float], float] | None = None
    family = families.CUSTOM

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.logpdf) or not all(f is None or callable(f) for f in (self.grad, self.hess)):
            raise TypeError("logpdf, and grad and hess if they are given, must be functions of (y, signal)")

    def response(self, signal: Array, size: Array) -> Array:
        raise TypeError("Custom gives only a density, so the mean of y is not known. Use .signal")
