"""Parameters of dynamics and observations, and the mark for those that are to be estimated."""

import dataclasses
import math
from typing import Any

import numpy as np

from ..arrays import finite, root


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
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        return any(map(holds_unknown, value))
    return isinstance(value, Unknown)


def unknown_fields(part: Any) -> list[str]:
    """Name the parameters of one dynamics or observation that have no value yet."""
    if not dataclasses.is_dataclass(part):
        return [name for name, value in vars(part).items() if holds_unknown(value)]
    values = [(field, getattr(part, field.name)) for field in dataclasses.fields(part)]
    return [f.name for f, value in values if holds_unknown(value) or (value is None and f.metadata.get("noise"))]


def settle(part: Any, name: str, kind: str = "real", ndim: int = 0) -> None:
    """Check a field of a frozen dataclass, and replace it by a float or a frozen array. Unknowns are left alone.

    `kind` is "real", "positive", or "variance" for scalars, diagonals and covariance matrices alike.
    """
    value = getattr(part, name)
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
        root(array, label)
    elif kind == "variance" and (array < 0).any():
        raise ValueError(f"{label} is a variance, so it cannot be negative, but is {array.min():g}")
    elif kind == "positive" and (array <= 0).any():
        raise ValueError(f"{label} must be positive, but is {array.min():g}")
    object.__setattr__(part, name, array if array.ndim else float(array))
