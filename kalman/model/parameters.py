"""Parameters of dynamics and observations, and the mark for those that are to be estimated."""

import dataclasses
import functools
import math
from typing import Any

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


def noise() -> Any:
    """Declare a dataclass field as a noise parameter, which is unknown when it is left out."""
    return dataclasses.field(default=None, metadata={"noise": True})


def holds_unknown(value: Any) -> bool:
    """Say whether a value is `Unknown`, or is a nest of sequences with one inside."""
    if isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.dtype == object):
        return any(map(holds_unknown, value))
    return isinstance(value, Unknown)


@functools.cache
def _fields(kind: Any) -> list[tuple[str, bool]]:
    """Return the name of each field of a dataclass, and whether it is a noise parameter."""
    return [(field.name, bool(field.metadata.get("noise"))) for field in dataclasses.fields(kind)]


def unknown_fields(part: Any) -> list[str]:
    """Name the parameters of one dynamics or observation that have no value yet."""
    if not hasattr(part, "__dataclass_fields__"):
        return [name for name, value in vars(part).items() if holds_unknown(value)]
    kind: type = type(part)
    return [
        name
        for name, is_noise in _fields(kind)
        if (is_noise if (value := getattr(part, name)) is None else type(value) is not float and holds_unknown(value))
    ]


def is_built_in(part: Any) -> bool:
    """Say whether some dynamics or an observation is of one of the library's own classes, which never change."""
    return type(part).__module__.startswith("kalman.")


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
