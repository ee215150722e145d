"""A model with holes in it: which numbers are unknown, of what kind they are, and how to fill them in."""

import copy
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, floats, root
from ..inference.series import Series
from ..inference.tables import Tables
from ..model.dynamics import Sum
from ..model.model import Model
from ..model.parameters import Unknown, holds_unknown, unknown_fields

KINDS = {
    ("ARMA", "ar"): "ar",
    ("ARMA", "ma"): "ma",
    ("Cycle", "damping"): "damping",
    ("Cycle", "period"): "positive",
    ("Seasonal", "period"): "positive",
    ("Gamma", "shape"): "positive",
    ("NegativeBinomial", "r"): "tail",
    ("StudentT", "df"): "tail",
    ("StudentT", "scale"): "scale",
    ("_LogLink", "exposure"): "positive",
}
"""By class and field. Any other noise parameter is a "variance", and anything else is "real"."""


class Hole(NamedTuple):
    """Numbers of one parameter that are searched together.

    Attributes:
        places: Where they go in the flattened parameter.
        mirrors: Where they go as well, to keep a covariance symmetric.
        start: The user's starting values, or None.
    """

    key: str
    kind: str
    places: Any
    mirrors: Any
    start: Array | None
    low: float = -math.inf
    high: float = math.inf


class Template:
    """Turns a vector of numbers, those of each hole in turn, into a model.

    Attributes:
        blanks: Each parameter that has a hole, with zeros in it.
        spans: Where each hole's numbers lie in the vector.
    """

    def __init__(self, build: Callable[[dict[str, Any]], Model], given: dict[str, tuple[str, Any]]) -> None:
        """`given` has the kind of each parameter, and its value: one with `Unknown` in it, or `LeftOut`."""
        self.build, self.blanks, self.holes = build, {}, []
        for key, (kind, value) in given.items():
            self.blanks[key], holes = _holes(key, kind, value)
            self.holes += holes
        ends = np.cumsum([0] + [len(hole.places) for hole in self.holes]).tolist()
        self.spans, self.size = list(map(slice, ends, ends[1:])), ends[-1]
        self.kinds = {key: kind for key, (kind, _) in given.items()}

    def values(self, numbers: Array, fixed: bool = True) -> dict[str, Any]:
        """Return the parameters by name. Elements that were not unknown are zero unless `fixed`."""
        values = {key: np.array(blank if fixed else 0 * blank, ndmin=1) for key, blank in self.blanks.items()}
        for hole, span in zip(self.holes, self.spans, strict=True):
            values[hole.key].flat[hole.places] = values[hole.key].flat[hole.mirrors] = numbers[span]
        return {key: value if self.blanks[key].ndim else float(value[0]) for key, value in values.items()}

    def model(self, numbers: Array) -> Model:
        """Return the model with those numbers in it."""
        return self.build(self.values(numbers))

    def neutral(self, variance: float) -> Array:
        """Return the user's starts, with that value for every variance and 1 for whatever else has none."""
        numbers = np.ones(self.size)
        for hole, span in zip(self.holes, self.spans, strict=True):
            if hole.kind in ("variance", "covariance"):
                numbers[span] = variance * (hole.places == hole.mirrors)
            elif hole.start is not None:
                numbers[span] = hole.start
        return numbers


class LeftOut(NamedTuple):
    """A noise parameter that was not given."""

    shape: tuple[int, ...]


def _spread(value: Any) -> Any:
    """Return a nest of lists that holds a scalar `Unknown` for each unknown number."""
    if isinstance(value, Unknown) and np.ndim(value.start):
        return [_spread(Unknown(start, value.low, value.high)) for start in np.asarray(value.start, float)]
    return [_spread(item) for item in value] if holds_unknown(value) and not isinstance(value, Unknown) else value


def _holes(key: str, kind: str, value: Any) -> tuple[Array, list[Hole]]:
    if isinstance(value, LeftOut):
        blank = np.zeros(value.shape)
        return blank, [Hole(key, kind, place, place, None) for place in np.arange(blank.size)[:, None]]
    cells = np.array(_spread(value), object)
    marks = {i: cell for i, cell in enumerate(cells.flat) if isinstance(cell, Unknown)}
    start = floats([marks[i].start if i in marks else cell for i, cell in enumerate(cells.flat)], key)
    blank, every = start.copy(), np.arange(cells.size)
    blank[list(marks)] = 0.0
    blank = blank.reshape(cells.shape)
    is_matrix = kind == "variance" and cells.ndim >= 2
    if is_matrix and (cells.ndim > 2 or len(cells) != cells.shape[1]):
        raise ValueError(f"{key} must be one square matrix to be estimated, but has shape {cells.shape}")
    mirrors = every.reshape(cells.shape).T.ravel() if is_matrix else every
    if len(marks) == cells.size and all(mark.low is None and mark.high is None for mark in marks.values()):
        if kind in ("ar", "ma"):
            return blank, [Hole(key, kind, every, every, start)]
        if is_matrix and cells.size > 1:
            root(start.reshape(cells.shape), f"the start of {key}")
            lower = every[every >= mirrors]
            return blank, [Hole(key, "covariance", lower, mirrors[lower], start[lower])]
    holes = []
    for i, mark in marks.items():
        if mirrors[i] in marks and mirrors[i] > i:
            continue
        own = "real" if kind in ("ar", "ma") or mirrors[i] != i else kind
        if own != "real" and (start[i] < 0 or (start[i] == 0 and own != "variance")):
            raise ValueError(f"{key} must start from a positive value, not {start[i]:g}")
        low, high = -math.inf if mark.low is None else mark.low, math.inf if mark.high is None else mark.high
        holes.append(Hole(key, own, every[[i]], mirrors[[i]], start[[i]], low, high))
    return blank, holes


def is_built_in(part: Any, name: str) -> bool:
    """Say whether a part is an instance of the library's class of that name."""
    return any(kind.__name__ == name and kind.__module__.startswith("kalman.") for kind in type(part).__mro__)


def _kind(part: Any, name: str) -> str:
    for (owner, parameter), kind in KINDS.items():
        if parameter == name and is_built_in(part, owner):
            return kind
    field = getattr(part, "__dataclass_fields__", {}).get(name)
    return "variance" if field and field.metadata.get("noise") else "real"


def _replace(part: Any, changes: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(part) and type(part).__dict__.get("__dataclass_fields__"):
        return dataclasses.replace(part, **changes)  # type: ignore[type-var]
    part = copy.copy(part)
    vars(part).update(changes)
    return part


def _filled(model: Model, components: dict[str, Any], values: dict[str, Any]) -> Model:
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
    structure = model.structure()
    tables = Tables(model.sensors, structure, structure.start(model.prior).mean, series.rows, series.y.shape[1])
    for label, span in zip(model.components, [part.span for part in structure.parts] + tables.spans, strict=True):
        names = ("q",) if getattr(model.components[label], "regressors", 0) else ("Q", "Qc", "R", "scale")
        yield from ((f"{label}.{name}", span.stop - span.start) for name in names)


def from_model(model: Model, series: Series) -> Template:
    """Find a model's unknowns. A covariance that was left out is diagonal, and the series says how wide it is."""
    given, components = {}, model.components
    for label, part in components.items():
        for name in unknown_fields(part):
            value = getattr(part, name)
            given[f"{label}.{name}"] = _kind(part, name), LeftOut(()) if value is None else value
    template = Template(lambda values: _filled(model, components, values), given)
    is_simple = series.y.shape[1] == 1 and not any(key.endswith((".Q", ".Qc")) for key in given)
    if is_simple and not any(part.regressors for part in model.dynamics.parts):
        return template
    for key, width in _widths(template.model(template.neutral(1.0)), series):
        if key in given and isinstance(given[key][1], LeftOut) and width > 1:
            given[key] = given[key][0], LeftOut((width,))
    return Template(template.build, given)


def from_function(function: Callable[..., Model], start: dict[str, Any], bounds: dict[str, Any]) -> Template:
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
        if not isinstance(model, Model):
            raise TypeError(f"the function must return a kalman.Model, but returned {model!r}")
        if model.unknowns:
            raise ValueError(f"the function must return a complete model, but left {', '.join(model.unknowns)} unknown")
        return model

    return Template(build, {name: ("real", mark) for name, mark in marks.items()})
