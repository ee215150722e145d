"""A model as a function of its free parameters: which numbers are unknown, of what kind, and where they go."""

import contextlib
import inspect
import math
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, floats, root
from ..inference.series import Series
from ..inference.system import system_of
from ..model.model import Model, with_components
from ..model.parameters import (
    LeftOut,
    Stacked,
    Unknown,
    Wrapper,
    declared,
    holds_unknown,
    is_built_in,
    original,
    unknown_fields,
    with_values,
)

STABLE_KINDS = ("ar", "ma", "vector_ar")
"""The coefficients that are searched together, within stationarity or invertibility, if all are unknown."""


def element_name(key: str, index: tuple[int, ...]) -> str:
    """Name one element of a parameter, such as "observation.R[1, 0]"."""
    return f"{key}{list(index)}" if index else key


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
    def label(self) -> str:
        """That of the part or the sensor that it belongs to."""
        return self.key.partition(".")[0]

    @property
    def is_variance(self) -> bool:
        return self.kind in ("variance", "covariance")

    @property
    def on_diagonal(self) -> Any:
        """False for each number that is a covariance between two elements, and true for any other."""
        return self.indices == self.transposed


class Guesses(NamedTuple):
    """What the data suggest: numbers from which to search, best first, and by key the size of each row of loadings."""

    starts: list[Array]
    sizes: dict[str, Array]


class ParameterisedModel:
    """Turns a vector of numbers, those of each free parameter in turn, into a model.

    Attributes:
        template: The model with its unknowns, or None if models come from a user's function.
        components: The template's, by label.
        free: The free parameters.
        fixed: The value of each key, with zeros in place of its unknown numbers.
        size: The length of the vector.
        guesses: What `starts.typical` last found, for a `Space` to start from.
        shapes: The further arguments of `from_shapes`, if that made it.
    """

    shapes: dict[str, Any] | None = None

    def __init__(
        self, build: Callable[[dict[str, Any]], Model], given: dict[str, tuple[str, Any]], template: Model | None = None
    ) -> None:
        """`given` has the kind of each parameter, and its value: one with `Unknown` in it, `LeftOut` or `Stacked`."""
        self.build, self.size, self.guesses = build, 0, Guesses([], {})
        self.template, self.components = template, template.components if template else {}
        self.fixed: dict[str, Array] = {}
        self.free: list[FreeParameter] = []
        self._places: dict[str, tuple[Any, Any, slice]] = {}
        self._fields: dict[str, dict[str, str]] = {label: {} for label in self.components}
        for key, (kind, value) in given.items():
            (self.fixed[key], free), first = _split(key, kind, value), self.size
            for parameter in free:
                self.free.append(parameter._replace(span=slice(self.size, self.size + len(parameter.indices))))
                self.size += len(parameter.indices)
            indices, transposed = (np.concatenate([np.arange(0), *(p[k] for p in free)]) for k in (2, 3))
            self._places[key] = indices, transposed, slice(first, self.size)
            label, _, name = key.partition(".")
            self._fields.setdefault(label, {})[name] = key
        self.kinds = {key: kind for key, (kind, _) in given.items()}

    def _value(self, key: str, numbers: Array, fixed: bool = True) -> Any:
        known, (indices, transposed, span) = self.fixed[key], self._places[key]
        if not known.ndim:
            return float(numbers[span.start])
        value = known.flatten() if fixed else np.zeros(known.size)
        value[indices] = value[transposed] = numbers[span]
        return value.reshape(known.shape)

    def values(self, numbers: Array, fixed: bool = True) -> dict[str, Any]:
        """Return the parameters by name. Elements that were not unknown are zero unless `fixed`."""
        return {key: self._value(key, numbers, fixed) for key in self.fixed}

    def component(self, label: str, numbers: Array) -> Any:
        """Return one part or sensor with those numbers in it, or None if models come from a user's function."""
        if self.template is None:
            return None
        values = {name: self._value(key, numbers) for name, key in self._fields[label].items()}
        return with_values(self.components[label], values) if values else self.components[label]

    def nudged(self, label: str, component: Any, numbers: Array) -> Any:
        """Do the same for numbers that are all but those of a built-in component, without checking them again."""
        if isinstance(component, Wrapper):
            return self.component(label, numbers)
        nudged = object.__new__(type(component))
        fields = vars(nudged)
        fields.update(vars(component))
        for name, key in self._fields[label].items():
            value = self._value(key, numbers)
            fields[name] = value if type(fields[name]) is float else np.reshape(value, fields[name].shape)
        return nudged

    def model(self, numbers: Array) -> Model:
        """Return the model with those numbers in it."""
        return self.build(self.values(numbers))

    def checked_model(self, numbers: Array) -> Model:
        """Do the same, and refuse a model that could not start."""
        model = self.model(numbers)
        if isinstance(model, Model):
            system_of(model).structure.check(1.0)
        return model

    def freeze(self) -> None:
        """Keep what a user's function does now, for what is worked out later."""
        if isinstance(self.build, _Builder):
            self.build.freeze()

    def initial(self, variance: float) -> Array:
        """Return the user's starts, with that value for every variance, no memory, and 1 for whatever else has none."""
        numbers = np.ones(self.size)
        for parameter in self.free:
            if parameter.is_variance:
                numbers[parameter.span] = variance * parameter.on_diagonal
            elif parameter.start is not None:
                numbers[parameter.span] = parameter.start
            elif parameter.kind in STABLE_KINDS:
                numbers[parameter.span] = 0.0
        return numbers


def _elementwise(value: Any) -> Any:
    """Return a nest of lists that holds a scalar `Unknown` for each unknown number."""
    if isinstance(value, Unknown) and np.ndim(value.start):
        return [_elementwise(Unknown(start, value.low, value.high)) for start in np.asarray(value.start, float)]
    return [_elementwise(item) for item in value] if holds_unknown(value) and not isinstance(value, Unknown) else value


def _split_left_out(key: str, kind: str, shape: tuple[int, ...]) -> list[FreeParameter]:
    every = np.arange(math.prod(shape))
    if kind in STABLE_KINDS:
        return [FreeParameter(key, kind, every, every, None)]
    if kind == "covariance":
        rows, columns = np.tril_indices(shape[0])
        return [FreeParameter(key, kind, rows * shape[0] + columns, columns * shape[0] + rows, None)]
    places = np.flatnonzero(np.tri(shape[0], shape[1])) if kind == "loadings" else every
    return [FreeParameter(key, kind, place, place, None) for place in places[:, None]]


def _split_stacked(key: str, kind: str, layers: list[Any]) -> tuple[Array, list[FreeParameter]]:
    fixed, each = zip(*(_split(key, kind, layer) for layer in layers), strict=True)
    offsets = fixed[0].size * np.arange(len(layers))
    return np.array(fixed), [
        parameter._replace(indices=parameter.indices + offset, transposed=parameter.transposed + offset)
        for offset, free in zip(offsets, each, strict=True)
        for parameter in free
    ]


def _split(key: str, kind: str, value: Any) -> tuple[Array, list[FreeParameter]]:
    """Split the value of a key into its fixed numbers and its free parameters."""
    if isinstance(value, LeftOut):
        return np.zeros(value.shape), _split_left_out(key, kind, value.shape)
    if isinstance(value, Stacked):
        return _split_stacked(key, kind, value.layers)
    if kind == "covariance" and np.array(layers := _elementwise(value), object).ndim == 3:
        return _split_stacked(key, kind, layers)
    kind = "variance" if kind == "covariance" else kind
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
    is_open = all(mark.low is None and mark.high is None for mark in marks.values())
    if is_matrix and is_open and marks and list(marks) == every[every != transposed].tolist() and np.diag(fixed).all():
        lower = every[every > transposed]
        return fixed, [FreeParameter(key, "correlation", lower, transposed[lower], start[lower])]
    if len(marks) == cells.size and is_open:
        if kind in STABLE_KINDS:
            return fixed, [FreeParameter(key, kind, every, every, start)]
        if is_matrix and cells.size > 1:
            root(start.reshape(cells.shape), f"the start of {key}")
            lower = every[every >= transposed]
            return fixed, [FreeParameter(key, "covariance", lower, transposed[lower], start[lower])]
    free = []
    for i, mark in marks.items():
        if transposed[i] in marks and transposed[i] > i:
            continue
        own = "real" if kind in (*STABLE_KINDS, "loadings") or transposed[i] != i else kind
        if own != "real" and (start[i] < 0 or (start[i] == 0 and own != "variance")):
            raise ValueError(f"{key} must start from a positive value, not {start[i]:g}")
        low, high = -math.inf if mark.low is None else mark.low, math.inf if mark.high is None else mark.high
        free.append(FreeParameter(key, own, every[[i]], transposed[[i]], start[[i]], low, high))
    return fixed, free


def runs_user_code(model: Model) -> bool:
    """Say whether a model holds a user's class or function, whose results may change after a fit."""
    parts = map(original, model.components.values())
    return any(not is_built_in(part) or any(map(callable, vars(part).values())) for part in parts)


def _with_values(model: Model, components: dict[str, Any], values: dict[str, Any]) -> Model:
    """Return a model with new values for some parameters, which are named as in `Model.unknowns`."""
    changes: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        label, _, name = key.partition(".")
        changes.setdefault(label, {})[name] = value
    pieces = [with_values(p, changes[label]) if label in changes else p for label, p in components.items()]
    return with_components(model, pieces)


def _signal_columns(model: Model, series: Series) -> int:
    """Return how many columns of y each sensor that reads the natural signal has, or 0 if nothing says."""
    own = [sensor.H for sensor in model.sensors if sensor.H is not None]
    if "H" in series.rows or len(own) == len(model.sensors) or any(map(callable, own)):
        return 0
    taken = sum(np.atleast_2d(np.array(_elementwise(H), object)).shape[-2] for H in own)
    return max(series.y.shape[1] - taken, 0) // (len(model.sensors) - len(own))


def from_shapes(model: Model, columns: int, widths: list[int]) -> ParameterisedModel:
    """Find a model's unknowns, given the columns of its natural signal and the width of each part and sensor."""
    components = model.components
    given = {
        f"{label}.{name}": declared(part, name, columns, width)
        for (label, part), width in zip(components.items(), widths, strict=True)
        for name in unknown_fields(part)
    }
    for key, (kind, value) in given.items():
        if kind == "loadings" and isinstance(value, LeftOut) and not columns:
            raise ValueError(f"{key} cannot be sized from y or estimated, because an H takes their place. Give them")
    parameterised = ParameterisedModel(lambda values: _with_values(model, components, values), given, model)
    parameterised.shapes = {"columns": columns, "widths": widths}
    return parameterised


def from_model(model: Model, series: Series) -> ParameterisedModel:
    """Find a model's unknowns. The series says how large those are that were left out; a covariance is diagonal."""
    columns = _signal_columns(model, series)
    narrow = from_shapes(model, columns, [1] * (len(model.dynamics.parts) + len(model.sensors)))
    is_simple = series.y.shape[1] == 1 and not any(key.endswith((".Q", ".Qc")) for key in narrow.fixed)
    if is_simple and not any(part.regressors for part in model.dynamics.parts):
        return narrow
    system = system_of(narrow.model(narrow.initial(1.0)))
    spans = [part.span for part in system.structure.parts] + system.measurement(series.rows, series.y.shape[1]).spans
    return from_shapes(model, columns, [span.stop - span.start for span in spans])


class _Builder:
    """Calls a user's function, and checks what it returns."""

    def __init__(self, function: Callable[..., Model]) -> None:
        self.function = function

    def __call__(self, values: dict[str, Any]) -> Model:
        model = self.function(**values)
        if not isinstance(model, Model | Composite):
            raise TypeError(f"the function must return a kalman.Model or MultipleModels, but returned {model!r}")
        if model.unknowns:
            raise ValueError(f"the function must return a complete model, but left {', '.join(model.unknowns)} unknown")
        return model

    def freeze(self) -> None:
        """From now on call a copy, which goes on seeing today's variables when a loop or a script rebinds them."""
        if type(given := self.function) is types.FunctionType:
            with contextlib.suppress(ValueError):  # One of them has no value yet.
                cells = tuple(types.CellType(cell.cell_contents) for cell in given.__closure__ or ())
                self.function = types.FunctionType(
                    given.__code__, dict(given.__globals__), None, given.__defaults__, cells
                )
                self.function.__kwdefaults__ = given.__kwdefaults__


def from_function(function: Callable[..., Any], start: dict[str, Any], bounds: dict[str, Any]) -> ParameterisedModel:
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
    return ParameterisedModel(_Builder(function), {name: ("real", mark) for name, mark in marks.items()})
