"""Parameters of dynamics and observations, and the mark for those that are to be estimated."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import check_covariance, finite, kinds_in
from ..kernels.numbers import NEGATIVE, ZERO


@dataclasses.dataclass(frozen=True)
class Unknown:
    """Marks a parameter for `fit` to estimate, from `start` and within the bounds."""

    start: Any
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        start = finite(self.start, "start")
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        if not (low < high and (start >= low).all() and (start <= high).all()):
            raise ValueError(f"Unknown needs low <= start <= high, but got {self.low}, {self.start} and {self.high}")


KINDS = ("real", "positive", "variance", "scale", "damping", "df", "dispersion", "ar", "ma", "vector_ar", "loadings")
"""What a field may declare as `metadata={"kind": ...}`. It says within which values a fit searches."""


def parameter(kind: str, default: Any = dataclasses.MISSING) -> Any:
    """Declare a dataclass field as a parameter of one of the `KINDS`."""
    return dataclasses.field(default=default, metadata={"kind": kind})


def noise(kind: str = "variance") -> Any:
    """Declare a dataclass field as a noise parameter, which is unknown when it is left out."""
    return dataclasses.field(default=None, metadata={"noise": True, "kind": kind})


def coefficients(kind: str, shape: Callable[[Any, int], tuple[int, ...]]) -> Any:
    """Declare a keyword field as an array that is unknown when it is left out. Its shape is `shape(part, columns)`."""
    return dataclasses.field(default=None, kw_only=True, metadata={"kind": kind, "shape": shape})


class LeftOut(NamedTuple):
    """In place of the value of a parameter that was not given."""

    shape: tuple[int, ...]


class Stacked(NamedTuple):
    """In place of the value of a parameter whose first axis runs over separate parameters of the same kind."""

    layers: list[Any]


class Wrapper:
    """A part that is made of copies of another, and answers for their parameters. See the functions of these names."""

    part: Any

    def unknown_fields(self) -> list[str]:
        raise NotImplementedError

    def declared(self, name: str, columns: int, width: int) -> tuple[str, Any]:
        raise NotImplementedError

    def with_values(self, values: dict[str, Any]) -> Any:
        raise NotImplementedError


def original(part: Any) -> Any:
    """Return the part of which this one holds copies, or else the part itself."""
    return original(part.part) if isinstance(part, Wrapper) else part


def holds_unknown(value: Any) -> bool:
    """Say whether a value is `Unknown`, or is a nest of sequences with one inside."""
    if isinstance(value, np.ndarray):
        return value.dtype.hasobject and any(map(holds_unknown, value))
    if isinstance(value, (list, tuple)):
        return any(map(holds_unknown, value))
    return isinstance(value, Unknown)


@functools.cache
def _fields(kind: Any) -> list[tuple[str, bool]]:
    """Return the name of each field of a dataclass, and whether it is unknown when it is left out."""
    return [(f.name, bool(f.metadata.get("noise") or f.metadata.get("shape"))) for f in dataclasses.fields(kind)]


def unknown_fields(part: Any) -> list[str]:
    """Name the parameters of one dynamics or observation that have no value yet."""
    if isinstance(part, Wrapper):
        return part.unknown_fields()
    if not hasattr(part, "__dataclass_fields__"):
        return [name for name, value in vars(part).items() if holds_unknown(value)]
    kind: type = type(part)
    return [
        name
        for name, is_needed in _fields(kind)
        if (is_needed if (value := getattr(part, name)) is None else type(value) is not float and holds_unknown(value))
    ]


def _metadata(part: Any, name: str) -> Any:
    field = getattr(part, "__dataclass_fields__", {}).get(name)
    return field.metadata if field else {}


def kind_of(part: Any, name: str) -> str:
    """Return the kind that a field declares."""
    metadata = _metadata(part, name)
    kind = metadata.get("kind", "variance" if metadata.get("noise") else "real")
    if kind not in KINDS:
        raise ValueError(f"the kind of {type(part).__name__}'s {name} must be one of {', '.join(KINDS)}, not {kind!r}")
    return kind


def declared(part: Any, name: str, columns: int, width: int) -> tuple[str, Any]:
    """Return the kind of a parameter and its value, which may be `LeftOut` or `Stacked`.

    The part's signal has that many `columns`, or 0 if nothing says. `width` counts its states, or a sensor's elements:
    a covariance that was left out has a variance for each, because each may be in its own units.
    """
    if isinstance(part, Wrapper):
        return part.declared(name, columns, width)
    kind, value = kind_of(part, name), getattr(part, name)
    if value is not None:
        return kind, value
    if shape := _metadata(part, name).get("shape"):
        return kind, LeftOut(shape(part, columns))
    is_wide = name == "q" if getattr(part, "regressors", 0) else name in ("Q", "Qc", "R", "scale")
    return kind, LeftOut((width,) if is_wide and width > 1 else ())


def with_values(part: Any, values: dict[str, Any]) -> Any:
    """Return a copy of a part with new values. A constructor that a user wrote may not take them, so is not called."""
    if isinstance(part, Wrapper):
        return part.with_values(values)
    maker = next(kind for kind in type(part).__mro__ if "__init__" in vars(kind))
    if values and "__dataclass_fields__" in vars(maker):
        return dataclasses.replace(part, **values)
    part = copy.copy(part)
    vars(part).update(values)
    return part


def _valid_value(kind: str, shape: Any) -> Any:
    """Return a value for a parameter that was left out, which is not so special as to hide a state."""
    if kind == "covariance":
        return np.eye(*shape)
    if kind == "loadings":
        return np.tri(*shape)
    if kind in ("ar", "ma", "vector_ar"):
        return np.full(shape, 0.5 / shape[0]) * (np.eye(shape[-1]) if kind == "vector_ar" else 1.0)
    return np.ones(shape)


def with_starts(part: Any, columns: int = 0) -> Any:
    """Return a copy of a part with each unknown at its start, or at some valid value if it has none."""

    def start(kind: str, value: Any) -> Any:
        if isinstance(value, LeftOut):
            return _valid_value(kind, value.shape).tolist()
        if isinstance(value, Stacked):
            return [start(kind, layer) for layer in value.layers]
        if isinstance(value, Unknown):
            return value.start
        return [start(kind, item) for item in value] if holds_unknown(value) else value

    return with_values(part, {name: start(*declared(part, name, columns, 1)) for name in unknown_fields(part)})


def is_built_in(part: Any) -> bool:
    """Say whether some dynamics or an observation is of one of the library's own classes, which never change."""
    return type(part).__module__.startswith("kalman.") and (not isinstance(part, Wrapper) or is_built_in(part.part))


def check_parameter(part: Any, name: str, kind: str = "real", ndim: int = 0) -> None:
    """Check a field of a frozen dataclass, and replace it by a float or a frozen array. Unknowns are left alone.

    `kind` is "real", "positive", or "variance" for scalars, diagonals and covariance matrices alike.
    """
    value = getattr(part, name)
    if type(value) is float and 0 < value < math.inf:
        return
    if holds_unknown(value) or (value is None and part.__dataclass_fields__[name].default is None):
        return
    label = f"{type(part).__name__}'s {name}"
    array = finite(value, label)
    if array.ndim > ndim:
        wanted = "a number" if ndim == 0 else f"an array of at most {ndim} dimensions"
        raise ValueError(f"{label} must be {wanted}, but has shape {array.shape}")
    if kind == "variance" and array.ndim >= 2:
        if array.shape[-1] != array.shape[-2] or not array.size:
            raise ValueError(f"{label} must be square, but has shape {array.shape}")
        check_covariance(array, label)
    elif kind == "variance" and kinds_in(array) & NEGATIVE:
        raise ValueError(f"{label} is a variance, so it cannot be negative, but is {array.min():g}")
    elif kind == "positive" and kinds_in(array) & (NEGATIVE | ZERO):
        raise ValueError(f"{label} must be positive, but is {array.min():g}")
    object.__setattr__(part, name, array if array.ndim else float(array))
