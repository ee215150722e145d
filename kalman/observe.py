"""Observations: what a sensor sees of the state, and how it errs."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np

from . import geodesy
from .angles import exp, inverse, rotate, rotations_in, triple
from .arrays import Array, finite, floats, frozen, kinds_in
from .kernels import families
from .kernels.numbers import INFINITE, NAN, NEGATIVE
from .model.parameters import check_parameter, holds_unknown, noise, parameter

__all__ = [
    "Binomial",
    "Custom",
    "Direction",
    "Gamma",
    "LatLon",
    "LogNormal",
    "NegativeBinomial",
    "Normal",
    "Observation",
    "Poisson",
    "RangeBearing",
    "StudentT",
]


class Family(NamedTuple):
    """What the library needs to know of a distribution.

    Attributes:
        code: Its branch in `kernels.families`.
        link: "identity", "log" or "logit", or None if it is not known.
        size: The parameter that may change from row to row, which the methods of an observation take as `size`.
        shape: Its other parameter.
        support: What y must be.
        transform: The name of what is done to y first, if anything. The code and the link are then those of the result.
    """

    code: int
    link: str | None
    size: str | None = None
    shape: str | None = None
    discrete: bool = False
    support: str = "finite"
    transform: str | None = None

    @property
    def is_gaussian(self) -> bool:
        return self.code == families.GAUSSIAN

    @property
    def has_heavy_tails(self) -> bool:
        return self.code == families.STUDENT

    @property
    def is_own(self) -> bool:
        """Whether it is a user's density."""
        return self.code == families.OWN


OWN = Family(families.OWN, None)


class Observation:
    """What a sensor sees of the signal `H x + offset`. A subclass needs `logpdf` and nothing else.

    Make it a dataclass, and its fields may be `Unknown`. It may also have the methods `grad` and `hess`, the first two
    derivatives of `logpdf` in the signal, and `given(signal)`, which returns the distribution of y as a frozen one of
    `scipy.stats`. `.expected`, intervals, `simulate` and `diagnose` need that.

    Args:
        H: A matrix, one for each row, or a function `H(x)` or `H(x, context)`. By default, the natural signal.
        offset: A number, one for each element, or a table with one row for each row of y.
        jacobian: The derivative of a function `H`, with the same arguments. By default it is found numerically.
    """

    H: Any = None
    offset: Any = 0.0
    jacobian: Any = None
    labels: Any = None
    """The pandas objects that some parameters were given as, by name."""

    def __init__(self, *, H: Any = None, offset: Any = 0.0, jacobian: Any = None) -> None:
        self.H, self.offset, self.jacobian = H, offset, jacobian
        self.__post_init__()

    def __init_subclass__(cls) -> None:
        # A dataclass must be frozen just if its base is. So this is none, and lends its fields to its subclasses.
        if not hasattr(cls, "__dataclass_fields__"):
            own = inspect.get_annotations(cls)
            marker = {} if KW_ONLY in own.values() else {"_keywords": KW_ONLY}
            cls.__annotations__ = own | marker | {name: Any for name in Observation.__annotations__ if name not in own}

    def __post_init__(self) -> None:
        if self.jacobian is not None and not (callable(self.jacobian) and callable(self.H)):
            raise TypeError("jacobian must be a function, and goes only with an H that is a function")
        if self.H is not None:
            self._check_table("H")
        self._check_table("offset")

    def _check_table(self, name: str, signed: bool = True) -> None:
        """Check a parameter that may vary in time, and so may be NaN beside a missing observation."""
        given = getattr(self, name)
        if (
            (type(given) is float and 0 <= given < math.inf and not self.labels)
            or callable(given)
            or holds_unknown(given)
        ):
            return
        if type(given) is not np.ndarray and hasattr(type(given), "dims") and given.ndim in (1, 2):  # xarray
            given = given.to_pandas()
        value = frozen(floats(given, name))
        kinds = kinds_in(value)
        if kinds & INFINITE or (kinds & NAN and not value.ndim):
            raise ValueError(f"{type(self).__name__}'s {name} must be finite")
        if kinds & NEGATIVE and not signed:
            raise ValueError(f"{type(self).__name__}'s {name} cannot be negative, but is {np.nanmin(value):g}")
        object.__setattr__(self, name, value if value.ndim else float(value))
        if name != "H" and hasattr(given, "iloc"):
            object.__setattr__(self, "labels", (self.labels or {}) | {name: given.copy()})
        elif self.labels and name in self.labels and not np.array_equal(floats(self.labels[name], name), value, True):
            object.__setattr__(self, "labels", {key: old for key, old in self.labels.items() if key != name})

    def logpdf(self, y: Any, signal: Any) -> Any:
        """Return the log-density of one element of y at its signal."""
        raise TypeError(f"{type(self).__name__} must define logpdf(self, y, signal)")


def family_of(sensor: Observation) -> Family:
    """Return the family of the class that defines an observation's density."""
    kind = type(sensor)
    if kind in _FAMILIES:
        return _FAMILIES[kind]
    if "logpdf" not in vars(sensor) and kind.logpdf is Observation.logpdf:
        sensor.logpdf(0.0, 0.0)
    inherited = [_FAMILIES[base] for base in kind.__mro__ if base in _FAMILIES]
    return inherited[0] if inherited and "logpdf" not in vars(sensor) and kind.logpdf is _BuiltIn.logpdf else OWN


def density_of(sensor: Any) -> tuple[Any, Any, Any]:
    """Return a user's log-density, and its first two derivatives or None for each."""
    return sensor.logpdf, getattr(sensor, "grad", None), getattr(sensor, "hess", None)


def own_given(sensor: Any) -> Any:
    """Return the method `given` of an observation whose density is a user's."""
    if getattr(type(sensor), "given", None) in (None, *(getattr(kind, "given", None) for kind in _FAMILIES)):
        raise TypeError(
            f"{type(sensor).__name__} gives only a density, so the mean of y is not known, and y cannot be drawn or "
            "forecast. Use .signal, or in a subclass of Observation define given(self, signal)"
        )
    return sensor.given


def normal_grid(spacing: float) -> tuple[Array, Array]:
    """Return evenly spaced nodes, and weights, for averaging over a standard normal."""
    nodes = np.multiply(spacing, np.arange(-int(7 / spacing), int(7 / spacing) + 1), dtype=float)
    weights = np.exp(-0.5 * nodes**2)
    return nodes, np.divide(weights, weights.sum())


class _Distribution:
    """One of `scipy.stats` with its parameters. scipy's own frozen ones take half a millisecond to make."""

    def __init__(self, name: str, *args: Any, **kwds: Any) -> None:
        import scipy.stats

        self.dist, self.args, self.kwds = getattr(scipy.stats, name), args, kwds

    def __getattr__(self, name: str) -> Any:
        method = getattr(object.__getattribute__(self, "dist"), name)
        return lambda *arguments, **keywords: method(*arguments, *self.args, **self.kwds, **keywords)

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        return self.dist.rvs(*self.args, **self.kwds, size=size, random_state=random_state)


@dataclass(frozen=True, eq=False, repr=False)
class _BuiltIn(Observation):
    H: Any = field(default=None, kw_only=True)
    offset: Any = field(default=0.0, kw_only=True)
    jacobian: Callable[..., Any] | None = field(default=None, kw_only=True)
    labels: Any = field(default=None, kw_only=True, repr=False)
    _family: ClassVar[Family]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._family.size in ("exposure", "trials"):
            self._check_table(self._family.size, signed=False)
        if self._family.shape:
            check_parameter(self, self._family.shape, "positive")

    def __repr__(self) -> str:
        values = [(f, getattr(self, f.name)) for f in sorted(fields(self), key=lambda f: f.kw_only is True)]
        shown = [f"{f.name}={v!r}" for f, v in values if f.repr and (isinstance(v, np.ndarray) or v != f.default)]
        return f"{type(self).__name__}({', '.join(shown)})"

    def logpdf(self, y: Any, signal: Any) -> Any:
        """Return the log-density of one element of y at its signal."""
        distribution = _built_in_given(self, signal, getattr(self, self._family.size or "R"))
        return distribution.logpmf(y) if self._family.discrete else distribution.logpdf(y)

    def response(self, signal: Array, size: Array) -> Array:
        """Return the mean of y at a signal."""
        return signal


def _built_in_given(sensor: Any, signal: Any, size: Any) -> Any:
    built_in: Any = next(base for base in type(sensor).__mro__ if base in _FAMILIES)
    return built_in.given(sensor, signal, size)


def _keep_angles(sensor: Any) -> None:
    if type(sensor.angles) is not tuple or sensor.angles:
        object.__setattr__(sensor, "angles", tuple(np.atleast_1d(sensor.angles).tolist()))


@dataclass(frozen=True, eq=False, repr=False)
class Normal(_BuiltIn):
    """Gaussian noise.

    Args:
        R: The variance: a scalar (times the identity), a diagonal, a matrix, or a matrix for each row.
        angles: The indices of the elements that are angles, in radians.
    """

    R: Any = noise()
    angles: tuple[int, ...] = ()
    _family = Family(families.GAUSSIAN, "identity")

    def __post_init__(self) -> None:
        Observation.__post_init__(self)
        check_parameter(self, "R", "variance", 3)
        _keep_angles(self)

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        """For a Gaussian signal, return the mean and variance of the response, and the mean variance of y about it."""
        return mean, variance, size

    def given(self, signal: Array, size: Array) -> Any:
        """Return the distribution of y at a signal. Here the size is the variance."""
        return _Distribution("norm", signal, np.sqrt(size))


@dataclass(frozen=True, eq=False, repr=False)
class Geometric(Normal):
    """A sensor whose `H` is a built-in function of the state and of a row of its `geometry`."""

    elements: ClassVar[int]
    functions: ClassVar[tuple[Any, Any]]
    """Its `H` and its `jacobian`."""
    angles: ClassVar[tuple[int, ...]] = ()  # type: ignore[misc]
    H: Any = field(default=None, init=False, repr=False)
    jacobian: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.__setstate__({})
        super().__post_init__()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("H", "jacobian")}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved, H=self.functions[0], jacobian=self.functions[1])

    def geometry(self, structure: Any, contexts: Any) -> Array:
        """Return what `H` takes in each row, or in all rows if there are no contexts."""
        raise NotImplementedError


@numba.njit
def _displacement(x: Array, geometry: Array) -> tuple[float, float]:
    dx, dy = -geometry[0, -1], -geometry[1, -1]
    for j in range(len(x)):
        dx, dy = dx + geometry[0, j] * x[j], dy + geometry[1, j] * x[j]
    return dx, dy


@numba.njit
def _range_and_bearing(x: Array, geometry: Array) -> tuple[float, float]:
    dx, dy = _displacement(x, geometry)
    return math.hypot(dx, dy), math.atan2(dy, dx)


@dataclass(frozen=True, eq=False, repr=False)
class RangeBearing(Geometric):
    """The distance of a position in the plane from a sensor, and then its direction, `atan2(dy, dx)`, in radians.

    The position is the dynamics' natural signal.

    Args:
        R: The variance of the two, in any form that `Normal` takes.
        at: Where the sensor is. A `context=` of shape (T, 2) takes its place, for one that moves.
    """

    at: Any = (0.0, 0.0)
    angles: ClassVar[tuple[int, ...]] = (1,)  # type: ignore[misc]
    elements, functions = 2, (_range_and_bearing, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (at := finite(self.at, "RangeBearing's at")).shape != (2,):
            raise ValueError(f"RangeBearing's at must be (x, y), but has shape {at.shape}. To move it, pass context=")
        object.__setattr__(self, "at", tuple(at.tolist()))

    def geometry(self, structure: Any, contexts: Any) -> Array:
        """Return the matrix that reads the position, with the sensor's own beside it."""
        signal = structure.signal()
        places = np.array([self.at]) if contexts is None else floats(contexts, "context")
        if signal.shape[:2] != (1, 2):
            raise ValueError(
                f"RangeBearing needs dynamics whose signal is (x, y), but it has {signal.shape[1]} element(s)"
            )
        if places.shape[1:] != (2,):
            raise ValueError(f"context must be the sensor's (x, y) in each row, but has shape {places.shape[1:]}")
        return np.concatenate([np.repeat(signal, len(places), axis=0), places[:, :, None]], axis=2)


@numba.njit
def _seen_from_body(x: Array, geometry: Array) -> tuple[float, float, float]:
    return rotate(inverse(exp(triple(x, int(geometry[3])))), triple(geometry, 0))


@numba.njit
def _slopes_from_body(x: Array, geometry: Array) -> Array:
    (a, b, c), i, slopes = _seen_from_body(x, geometry), int(geometry[3]), np.zeros((3, len(x)))
    slopes[1, i], slopes[2, i + 1], slopes[0, i + 2] = c, a, b
    slopes[0, i + 1], slopes[1, i + 2], slopes[2, i] = -c, -a, -b
    return slopes


@dataclass(frozen=True, eq=False, repr=False)
class _Reference(_BuiltIn):
    reference: Any


@dataclass(frozen=True, eq=False, repr=False)
class Direction(Geometric, _Reference):
    """A vector that is fixed in the world, such as gravity or the magnetic field, as it is seen from a rotating body.

    Args:
        reference: The vector in the world's frame, in the units of y. An accelerometer at rest reads (0, 0, 9.81) if
            z is up. A `context=` of shape (T, 3) takes its place, for one that changes.
        R: The variance of the noise along the body's axes, in any form that `Normal` takes.
        rotation: The first index of the body's rotation in the state, if the state has several.
    """

    rotation: int | None = field(default=None, kw_only=True)
    elements, functions = 3, (_seen_from_body, _slopes_from_body)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (reference := finite(self.reference, "Direction's reference")).shape != (3,) or not reference.any():
            raise ValueError(f"Direction's reference must be a vector (x, y, z) that is not zero, not {self.reference}")
        object.__setattr__(self, "reference", tuple(reference.tolist()))

    def geometry(self, structure: Any, contexts: Any) -> Array:
        """Return the reference, and then the index of the rotation."""
        references = np.array([self.reference]) if contexts is None else floats(contexts, "context")
        if references.shape[1:] != (3,):
            raise ValueError(
                f"context must be the reference (x, y, z) in each row, but has shape {references.shape[1:]}"
            )
        if not (firsts := rotations_in(structure.angles)):
            raise ValueError(
                "Direction needs a rotation in the state: models.Attitude, Nonlinear(rotations=[i]), or for "
                "kalman.update a Gaussian(mean, cov, rotations=[i])"
            )
        if self.rotation not in firsts and (self.rotation is not None or len(firsts) > 1):
            raise ValueError(f"Direction's rotation must be one of {list(firsts)}, where the state's rotations start")
        return np.insert(references, 3, firsts[0] if self.rotation is None else self.rotation, axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class _Transformed(Normal):
    """An observation that has Gaussian noise once y has been transformed. The signal and R are on that scale.

    The three methods below take all the sensor's columns of some rows, shape (T, k, ...), and leave NaN as it is. A
    subclass also gives `response`, `moments` and `given` on y's own scale.
    """

    angles: ClassVar[tuple[int, ...]] = ()  # type: ignore[misc]

    def forward(self, y: Array) -> Array:
        """Return the transformed y. An element that is impossible becomes infinite, which every filter refuses."""
        raise NotImplementedError

    def log_jacobian(self, y: Array) -> Array:
        """Return the logarithm of the slope of `forward` in each element."""
        raise NotImplementedError

    def inverse(self, transformed: Array) -> Array:
        """Return the y that `forward` takes to these values. It rises with each of them."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class LogNormal(_Transformed):
    """Positive amounts whose logarithm is the signal plus Gaussian noise. The likelihood is that of y itself.

    Args:
        R: The variance of the noise in log y, in any form that `Normal` takes.
    """

    _family = Family(families.GAUSSIAN, "identity", support="positive and finite", transform="log")

    def forward(self, y: Array) -> Array:
        return np.log(np.maximum(y, 0.0))

    def log_jacobian(self, y: Array) -> Array:
        return -np.log(y)

    def inverse(self, transformed: Array) -> Array:
        return np.exp(transformed)

    def response(self, signal: Array, size: Array) -> Array:
        return np.exp(signal + size / 2)

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        expected = self.response(mean + variance / 2, size)
        spread = expected**2 * np.expm1(variance)
        return expected, spread, (spread + expected**2) * np.expm1(size)

    def given(self, signal: Array, size: Array) -> Any:
        return _Distribution("lognorm", np.sqrt(size), scale=np.exp(signal))


@dataclass(frozen=True, eq=False, repr=False)
class LatLon(_Transformed):
    """Latitude and longitude in degrees, of a signal in metres east and north of an origin.

    Args:
        R: The variance of the noise east and north, in square metres, in any form that `Normal` takes.
        origin: Its latitude and longitude. By default the first fix, which the `.model` of a result or filter then has.
    """

    origin: Any = None
    _family = Family(
        families.GAUSSIAN,
        "identity",
        support="a latitude within ±90° and then a longitude within ±360°",
        transform="map",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.origin is not None:
            if (origin := finite(self.origin, "LatLon's origin")).shape != (2,) or abs(origin[0]) > 90:
                raise ValueError(f"LatLon's origin must be a latitude and a longitude in degrees, not {self.origin}")
            object.__setattr__(self, "origin", tuple(origin.tolist()))

    def _origin(self) -> geodesy.Origin:
        if self.origin is None:
            raise ValueError("there has been no fix that could be the origin, so give LatLon(origin=(lat, lon))")
        return self.origin

    def forward(self, y: Array) -> Array:
        return y if np.isnan(y).all() else geodesy.to_plane(y, self._origin())

    def log_jacobian(self, y: Array) -> Array:
        """Return zero: the likelihood is that of the metres, since a degree of longitude has no length at a pole."""
        return np.zeros_like(y)

    def inverse(self, transformed: Array) -> Array:
        return transformed if np.isnan(transformed).all() else geodesy.to_degrees(transformed, self._origin())

    def slopes(self, signal: Array) -> Array:
        """Return the derivative of `inverse` in each row, shape (T, 2, 2)."""
        return geodesy.slopes(signal, self._origin())

    def response(self, signal: Array, size: Array) -> Array:
        return self.inverse(signal)


_COUNT = "a whole number, not negative, and zero if the exposure is"


class _LogLink(_BuiltIn):
    def response(self, signal: Array, size: Array) -> Array:
        return size * np.exp(signal)

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        expected = size * np.exp(mean + variance / 2)
        spread = expected**2 * np.expm1(variance)
        noise = expected if self._family.discrete else 0 * expected
        if self._family.shape:
            noise = noise + (spread + expected**2) / getattr(self, self._family.shape)
        return expected, spread, noise


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(_LogLink):
    """Counts with mean `exposure * exp(signal)`."""

    exposure: Any = parameter("positive", 1.0)
    _family = Family(families.POISSON, "log", "exposure", None, True, _COUNT)

    def given(self, signal: Array, size: Array) -> Any:
        return _Distribution("poisson", self.response(signal, size))


@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomial(_LogLink):
    """Counts with mean `exposure * exp(signal)` and variance `mean + mean² / r`."""

    r: Any = noise("dispersion")
    exposure: Any = parameter("positive", 1.0)
    _family = Family(families.NEGATIVE_BINOMIAL, "log", "exposure", "r", True, _COUNT)

    def given(self, signal: Array, size: Array) -> Any:
        # scipy takes r / (r + mean), which rounds to 1. Long before that, r no longer matters.
        r = np.minimum(self.r, 1e8 * self.response(signal, size) + 1e-300)
        return _Distribution("nbinom", r, r / (r + self.response(signal, size)))


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(_LogLink):
    """Positive amounts with mean `exposure * exp(signal)` and variance `mean² / shape`."""

    shape: Any = noise("positive")
    exposure: Any = parameter("positive", 1.0)
    _family = Family(families.GAMMA, "log", "exposure", "shape", False, "positive, with a positive exposure")

    def given(self, signal: Array, size: Array) -> Any:
        return _Distribution("gamma", self.shape, scale=self.response(signal, size) / self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Binomial(_BuiltIn):
    """Successes in a number of trials. The signal is the logit of their probability."""

    trials: Any = 1.0
    _family = Family(
        families.BINOMIAL, "logit", "trials", None, True, "a whole number from 0 to the whole number of trials"
    )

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
        return _Distribution("binom", np.nan_to_num(size).astype(np.int64), self.response(signal, np.ones(())))


@dataclass(frozen=True, eq=False, repr=False)
class StudentT(_BuiltIn):
    """Heavy-tailed noise: `scale` times Student's t with `df` degrees of freedom. `angles` is as in `Normal`."""

    df: Any = parameter("df", 4.0)
    scale: Any = noise("scale")
    angles: tuple[int, ...] = ()
    _family = Family(families.STUDENT, "identity", "scale", "df")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_parameter(self, "scale", "positive", 1)
        _keep_angles(self)

    def given(self, signal: Array, size: Array) -> Any:
        return _Distribution("t", self.df, signal, size)

    def moments(self, mean: Array, variance: Array, size: Array) -> tuple[Array, Array, Array]:
        return mean, variance, size**2 * (self.df / (self.df - 2) if self.df > 2 else np.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Custom(_BuiltIn):
    """Any distribution, by the log-density of one element.

    Args:
        logpdf: `logpdf(y, signal)`.
        grad: Its first derivative in the signal, with the same arguments. By default it is found numerically.
        hess: Its second derivative, likewise.
    """

    logpdf: Callable[[float, float], float] = field()  # type: ignore[assignment]
    grad: Callable[[float, float], float] | None = None
    hess: Callable[[float, float], float] | None = None
    _family = OWN

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.logpdf) or not all(f is None or callable(f) for f in (self.grad, self.hess)):
            raise TypeError("logpdf, and grad and hess if they are given, must be functions of (y, signal)")


_FAMILIES: dict[type, Family] = {
    kind: kind._family
    for kind in (
        Normal,
        RangeBearing,
        Direction,
        LatLon,
        LogNormal,
        Poisson,
        NegativeBinomial,
        Gamma,
        Binomial,
        StudentT,
        Custom,
    )
}
