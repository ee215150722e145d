"""A model as a function of its free parameters: which numbers are unknown, of what kind, and where they go."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, floats, root
from ..inference.series import Series
from ..inference.system import system_of
from ..model.dynamics import Sum
from ..model.model import Model
from ..model.parameters import Unknown, holds_unknown, is_built_in, unknown_fields

KINDS = {
    ("ARMA", "ar"): "ar",
    ("ARMA", "ma"): "ma",
    ("Cycle", "damping"): "damping",
    ("Cycle", "period"): "positive",
    ("Seasonal", "period"): "positive",
    ("Gamma", "shape"): "positive",
    ("NegativeBinomial", "r"): "dispersion",
    ("StudentT", "df"): "df",
    ("StudentT", "scale"): "scale",
    ("_LogLink", "exposure"): "positive",
}
"""By class and field. Any other noise parameter is a "variance", and anything else is "real"."""


class Composite:
    """What is made of several models, and says itself how it is to be fitted."""

    models: tuple[Model, ...]

    def fit_request(self, request: Any) -> Any:
        """Return what is to run in place of the request that `fit` has made."""
        raise NotImplementedError


class FreeParameter(NamedTuple):
    """One unknown number, or several that are constrained together: a covariance, or a polynomial's coefficients.

    Attributes:
        key: The name of the model's parameter that they belong to, such as "level.q".
        indices: Where they go in that parameter, flattened.
        transposed: Where they go as well, to keep a covariance symmetric.
        start: The user's starting values, or None.
        span: Where they lie in the vector of all the unknown numbers.
    """

    key: str
    kind: str
    indices: Any
    transposed: Any
    start: Array | None
    low: float = -math.inf
    high: float = math.inf
    span: slice = slice(0)

    @property
    def is_variance(self) -> bool:
        return self.kind in ("variance", "covariance")

    @property
    def on_diagonal(self) -> Any:
        """False for each number that is a covariance between two elements, and true for any other."""
        return self.indices == self.transposed


class ParameterisedModel:
    """Turns a vector of numbers, those of each free parameter in turn, into a model.

    Attributes:
        free: The free parameters.
        fixed: The value of each key, with zeros in place of its unknown numbers.
        size: The length of the vector.
    """

    def __init__(self, build: Callable[[dict[str, Any]], Model], given: dict[str, tuple[str, Any]]) -> None:
        """`given` has the kind of each parameter, and its value: one with `Unknown` in it, or `LeftOut`."""
        self.build, self.size = build, 0
        self.fixed: dict[str, Array] = {}
        self.free: list[FreeParameter] = []
        for key, (kind, value) in given.items():
            self.fixed[key], free = _split(key, kind, value)
            for parameter in free:
                self.free.append(parameter._replace(span=slice(self.size, self.size + len(parameter.indices))))
                self.size += len(parameter.indices)
        self.kinds = {key: kind for key, (kind, _) in given.items()}

    def values(self, numbers: Array, fixed: bool = True) -> dict[str, Any]:
        """Return the parameters by name. Elements that were not unknown are zero unless `fixed`."""
        values = {key: np.array(value if fixed else 0 * value, ndmin=1) for key, value in self.fixed.items()}
        for parameter in self.free:
            values[parameter.key].flat[parameter.indices] = values[parameter.key].flat[parameter.transposed] = numbers[
                parameter.span
            ]
        return {key: value if self.fixed[key].ndim else float(value[0]) for key, value in values.items()}

    def model(self, numbers: Array) -> Model:
        """Return the model with those numbers in it."""
        return self.build(self.values(numbers))

    def initial(self, variance: float) -> Array:
        """Return the user's starts, with that value for every variance and 1 for whatever else has none."""
        numbers = np.ones(self.size)
        for parameter in self.free:
            if parameter.is_variance:
                numbers[parameter.span] = variance * parameter.on_diagonal
            elif parameter.start is not None:
                numbers[parameter.span] = parameter.start
        return numbers


class LeftOut(NamedTuple):
    """A noise parameter that was not given."""

    shape: tuple[int, ...]


def _elementwise(value: Any) -> Any:
    """Return a nest of lists that holds a scalar `Unknown` for each unknown number."""
    if isinstance(value, Unknown) and np.ndim(value.start):
        return [_elementwise(Unknown(start, value.low, value.high)) for start in np.asarray(value.start, float)]
    return [_elementwise(item) for item in value] if holds_unknown(value) and not isinstance(value, Unknown) else value


def _split(key: str, kind: str, value: Any) -> tuple[Array, list[FreeParameter]]:
    """Split the value of a key into its fixed numbers and its free parameters."""
    if isinstance(value, LeftOut):
        fixed = np.zeros(value.shape)
        return fixed, [FreeParameter(key, kind, place, place, None) for place in np.arange(fixed.size)[:, None]]
    cells = np.array(_elementwise(value), object)
    marks = {i: cell for i, cell in enumerate(cells.flat) if isinstance(cell, Unknown)}
    start = floats([marks[i].start if i in marks else cell for i, cell in enumerate(cells.flat)], key)
    fixed, every = start.copy(), np.arange(cells.size)
    fixed[list(marks)] = 0.0
    fixed = fixed.reshape(cells.shape)
    is_matrix = kind == "variance" and cells.ndim >= 2
    if is_matrix and (cells.ndim > 2 or len(cells) != cells.shape[1]):
        raise ValueError(f"{key} must be one square matrix to be estimated, but has shape {cells.shape}")
    transposed = every.reshape(cells.shape).T.ravel() if is_matrix else every
    if len(marks) == cells.size and all(mark.low is None and mark.high is None for mark in marks.values()):
        if kind in ("ar", "ma"):
            return fixed, [FreeParameter(key, kind, every, every, start)]
        if is_matrix and cells.size > 1:
            root(start.reshape(cells.shape), f"the start of {key}")
            lower = every[every >= transposed]
            return fixed, [FreeParameter(key, "covariance", lower, transposed[lower], start[lower])]
    free = []
    for i, mark in marks.items():
        if transposed[i] in marks and transposed[i] > i:
            continue
        own = "real" if kind in ("ar", "ma") or transposed[i] != i else kind
        if own != "real" and (start[i] < 0 or (start[i] == 0 and own != "variance")):
            raise ValueError(f"{key} must start from a positive value, not {start[i]:g}")
        low, high = -math.inf if mark.low is None else mark.low, math.inf if mark.high is None else mark.high
        free.append(FreeParameter(key, own, every[[i]], transposed[[i]], start[[i]], low, high))
    return fixed, free


def is_kind_of(part: Any, name: str) -> bool:
    """Say whether a part is an instance of the library's class of that name."""
    return any(kind.__name__ == name and kind.__module__.startswith("kalman.") for kind in type(part).__mro__)


def runs_user_code(model: Model) -> bool:
    """Say whether a model holds a user's class or function, whose results may change after a fit."""
    return any(not is_built_in(part) or any(map(callable, vars(part).values())) for part in model.components.values())


def _kind(part: Any, name: str) -> str:
    for (owner, parameter), kind in KINDS.items():
        if parameter == name and is_kind_of(part, owner):
            return kind
    field = getattr(part, "__dataclass_fields__", {}).get(name)
    return "variance" if field and field.metadata.get("noise") else "real"


def _replace(part: Any, changes: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(part) and type(part).__dict__.get("__dataclass_fields__"):
        return dataclasses.replace(part, **changes)  # type: ignore[type-var]
    part = copy.copy(part)
    vars(part).update(changes)
    return part


def _with_values(model: Model, components: dict[str, Any], values: dict[str, Any]) -> Model:
    """Return a model with new values for some parameters, which are named as in `Model.unknowns`."""
    changes: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        label, _, name = key.rpartition(".")
        changes.setdefault(label, {})[name] = value
    pieces = [_replace(p, changes[label]) if label in changes else p for label, p in components.items()]
    parts, sensors = pieces[: len(model.dynamics.parts)], pieces[len(model.dynamics.parts) :]
    return dataclasses.replace(
        model,
        dynamics=Sum(tuple(parts)) if len(parts) > 1 else parts[0],
        observation=sensors if isinstance(model.observation, tuple) else sensors[0],
    )


def _widths(model: Model, series: Series) -> Iterator[tuple[str, int]]:
    """Yield the noise parameters whose elements may each be in their own units, and how many elements they have."""
    system = system_of(model)
    spans = [part.span for part in system.structure.parts] + system.measurement(series.rows, series.y.shape[1]).spans
    for label, span in zip(model.components, spans, strict=True):
        names = ("q",) if getattr(model.components[label], "regressors", 0) else ("Q", "Qc", "R", "scale")
        yield from ((f"{label}.{name}", span.stop - span.start) for name in names)


def from_model(model: Model, series: Series) -> ParameterisedModel:
    """Find a model's unknowns. A covariance that was left out is diagonal, and the series says how wide it is."""
    given, components = {}, model.components
    for label, part in components.items():
        for name in unknown_fields(part):
            value = getattr(part, name)
            given[f"{label}.{name}"] = _kind(part, name), LeftOut(()) if value is None else value
    parameterised = ParameterisedModel(lambda values: _with_values(model, components, values), given)
    is_simple = series.y.shape[1] == 1 and not any(key.endswith((".Q", ".Qc")) for key in given)
    if is_simple and not any(part.regressors for part in model.dynamics.parts):
        return parameterised
    for key, width in _widths(parameterised.model(parameterised.initial(1.0)), series):
        if key in given and isinstance(given[key][1], LeftOut) and width > 1:
            given[key] = given[key][0], LeftOut((width,))
    return ParameterisedModel(parameterised.build, given)


def from_function(function: Callable[..., Model], start: dict[str, Any], bounds: dict[str, Any]) -> ParameterisedModel:
    """Take as unknown the arguments of a function that have a start, or whose default is `Unknown`."""
    signature = inspect.signature(function)
    marks = {name: p.default for name, p in signature.parameters.items() if holds_unknown(p.default)} | dict(start)
    try:
        signature.bind(**marks)
    except TypeError as error:
        raise TypeError(f"start= must have a value for each argument of the function, by name: {error}") from None
    for name, pair in bounds.items():
        if name not in marks or holds_unknown(marks[name]) or np.shape(pair) != (2,):
            raise ValueError(f"bounds= must give (low, high) for plain numbers in start=, but has {name!r}: {pair!r}")
    marks = {k: v if holds_unknown(v) else Unknown(v, *bounds.get(k, ())) for k, v in marks.items()}

    def build(values: dict[str, Any]) -> Model:
        model = function(**values)
        if not isinstance(model, Model | Composite):
            raise TypeError(f"the function must return a kalman.Model or MultipleModels, but returned {model!r}")
        if model.unknowns:
            raise ValueError(f"the function must return a complete model, but left {', '.join(model.unknowns)} unknown")
        return model

    return ParameterisedModel(build, {name: ("real", mark) for name, mark in marks.items()})
