"""Reading a user's own filter, which may be filterpy's, the adapter's, or a subclass of either."""

import contextlib
import copy
import types
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, finite
from ..hints import MethodLike
from ..inference.job import Moments
from ..inference.method import Unscented
from ..inference.mixtures import mixture
from . import shapes
from .shapes import Function

LINEAR, EXTENDED, UNSCENTED = "KalmanFilter", "ExtendedKalmanFilter", "UnscentedKalmanFilter"
INTERACTING, BANK = "IMMEstimator", "MMAEFilterBank"
MEMBERS = {
    INTERACTING: ("filters", "mu", "M", "omega", "cbar"),
    BANK: ("filters", "p", "H"),
    UNSCENTED: ("x", "P", "Q", "R", "fx", "hx", "points_fn"),
    EXTENDED: ("x", "P", "F", "Q", "B", "R", "predict_update"),
    LINEAR: ("x", "P", "F", "Q", "B", "H", "R", "batch_filter"),
}
"""The attributes by which each kind of filter is known."""
KINDS = ", ".join(reversed(MEMBERS))


class OneFilter(Protocol):
    """A linear, extended or unscented filter with filterpy's interface."""

    @property
    def Q(self) -> ArrayLike: ...


class ManyFilters(Protocol):
    """An `IMMEstimator` or an `MMAEFilterBank`."""

    @property
    def filters(self) -> Any: ...


class Loop(NamedTuple):
    """How a user's loop calls its filter. See `from_filterpy`."""

    Hx: Function | None
    HJacobian: Function | None
    residual: Function | None
    update_first: bool
    u_is_column: bool

    @property
    def has_functions(self) -> bool:
        return any(function is not None for function in (self.Hx, self.HJacobian, self.residual))


def is_filter(kf: object) -> bool:
    """Say whether an object is one of the kinds of filter that can be converted."""
    return any(all(hasattr(kf, name) for name in names) for names in MEMBERS.values())


def kind_of(kf: object) -> str:
    """Return the name of the filterpy class that a filter is one of."""
    for kind, names in MEMBERS.items():
        if all(hasattr(kf, name) for name in names):
            return kind
    raise TypeError(f"kf must be one of filterpy's {KINDS}, not {type(kf).__name__}")


def home_of(kf: object, method: str) -> str:
    """Return the package that a filter's method comes from."""
    return str(getattr(getattr(kf, method), "__module__", "")).partition(".")[0]


def overrides(kf: object, method: str) -> bool:
    """Say whether a filter's method is the user's own."""
    return home_of(kf, method) not in ("filterpy", "kalman")


def has_own_motion(kf: object) -> bool:
    """Say whether a filter is an extended one that predicts in its own way."""
    return kind_of(kf) == EXTENDED and (overrides(kf, "predict") or overrides(kf, "predict_x"))


def copied(kf: Any) -> Any:
    """Return a filter that can run without changing kf. A deep copy would take in whatever owns its functions."""
    twin = copy.copy(kf)
    for name, value in list(vars(twin).items()):
        if name == "filters":
            twin.filters = [copied(each) for each in value]
        elif isinstance(value, np.ndarray | list | dict):
            setattr(twin, name, copy.copy(value))
        elif isinstance(value, types.MethodType) and value.__self__ is kf:
            setattr(twin, name, types.MethodType(value.__func__, twin))
        elif name in ("predict", "predict_x", "update"):
            raise TypeError(f"kf's {name} is a function that would change kf itself. Make it a method of a subclass")
    return twin


def without_control(kf: Any) -> Any:
    """Return a copy of a filter that has no B. filterpy's may have one and go without u, whereas a model may not."""
    twin = copied(kf)
    for each in getattr(twin, "filters", [twin]):
        if kind_of(each) == LINEAR:
            each.B = None
        elif kind_of(each) == EXTENDED and not has_own_motion(each):
            each.B = 0
    return twin


def state_of(kf: Any) -> tuple[Array, Array]:
    """Return a filter's x, flat, and its P."""
    n = np.size(kf.x)
    return shapes.elements(kf.x, n, "x"), shapes.matrix(kf.P, (n, n), "P")


def control_for(kf: Any, u: Array, as_column: bool) -> Array:
    """Return a control as a vector, or as a column if the user gave one or B u is to be added to one."""
    B: Any = getattr(kf, "B", None)
    return u.reshape(-1, 1) if np.ndim(kf.x) == 2 and (as_column or np.ndim(B) or B) else u.ravel()


def mixed(filters: Sequence[Any], weights: Array) -> tuple[Array, Array]:
    """Return the x and P of a mixture of filters."""
    parts = [Moments(x[None], P[None]) for x, P in map(state_of, filters)]
    mean, cov = mixture(parts, weights[None], None)
    return mean.reshape(np.shape(filters[0].x)), cov[0]


def modes_of(kf: Any) -> list[Any]:
    """Return copies of the filters of a multiple-model filter, each complete by itself."""
    filters = [copied(each) for each in kf.filters]
    if any(kind_of(each) in (INTERACTING, BANK) for each in filters):
        raise TypeError("the filters of a multiple-model filter must be linear, extended or unscented")
    # filterpy lets a mode with no B ignore the control that the others take.
    B = next((each.B for each in filters if np.any(getattr(each, "B", None))), None)
    for each in filters:
        if B is not None and hasattr(each, "B") and not np.any(each.B):
            each.B = np.zeros(np.shape(B) or (np.size(each.x),) * 2)
        if kind_of(kf) == BANK and kf.H is not None:
            each.H = kf.H
    return filters


def chain_of(kf: Any) -> tuple[Array, Array]:
    """Return a multiple-model filter's matrix of switches, and the probability of each mode at the next update."""
    if kind_of(kf) == INTERACTING:
        return finite(kf.M, "M"), finite(kf.cbar, "mu @ M")
    return np.eye(len(kf.filters)), finite(kf.p, "p") / np.sum(kf.p)


def points_of(kf: Any) -> Unscented | None:
    """Return the method that has an unscented filter's sigma points, if there is one."""
    from filterpy.kalman import JulierSigmaPoints, MerweScaledSigmaPoints

    points = kf.points_fn
    if isinstance(points, MerweScaledSigmaPoints):
        method = Unscented(float(points.alpha), float(points.beta), float(points.kappa))
    elif isinstance(points, JulierSigmaPoints):
        method = Unscented(1.0, 0.0, float(points.kappa))
    else:
        return None
    with contextlib.suppress(ValueError):
        method.spread(points.n)
        return method
    return None


def method_of(kf: Any) -> MethodLike:
    """Return the `method=` that is nearest to what a filter does."""
    kind = kind_of(kf)
    if kind not in (INTERACTING, BANK):
        return (points_of(kf) or Unscented()) if kind == UNSCENTED else "extended" if kind == EXTENDED else None
    methods = [method for method in dict.fromkeys(map(method_of, kf.filters)) if method]
    if len(methods) > 1:
        raise ValueError(f"MultipleModels has one method for all its modes, but kf's filters have {methods}")
    return methods[0] if methods else None
