"""Models, beliefs, fits and filters as JSON values, and back. Only the library's own classes are ever built."""

import base64
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import models, observe
from ..angles import marks_of, rotations_in
from ..arrays import MOST_STATES, floats, whole
from ..data.inputs import is_pandas
from ..fitting.parameterised import Composite
from ..fitting.results import Fit, Fits
from ..inference.gates import Gate
from ..inference.method import Unscented
from ..model.calls import lacks_noise, noise_name
from ..model.dynamics import Dynamics, Sum
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..model.parameters import Unknown
from ..model.structure import Structure
from ..online.filter import Filter, FixedLagSmoother
from ..online.snapshot import restore_belief
from ..pickling import class_named
from . import migration
from .tables import table_from_members, table_members

MOST_DEPTH = 32
MOST_SPELLED = 400
"""Arrays with more numbers than this are stored as bytes."""

_PARTS = [getattr(module, name) for module in (models, observe) for name in module.__all__ if name != "Observation"]
_DATACLASSES = {kind.__name__: kind for kind in (Gate, Model, Unknown, Unscented, *_PARTS)}


def encode(value: Any, where: str) -> Any:
    """Return a value in JSON's own types. `where` names it in errors."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub" and value.ndim:
        return _encode_array(value.astype(float))
    if is_pandas(value):
        return {"type": "table"} | encode(table_members(value, where), where)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, list | tuple | range):
        return [encode(item, f"{where}[{i}]") for i, item in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(name, str) and name != "type" for name in value):
        return {name: encode(item, f"{where}.{name}") for name, item in value.items()}
    return {"type": type(value).__name__} | encode(_members(value, where), where)


def _encode_array(array: Any) -> dict[str, Any]:
    if array.size > MOST_SPELLED:
        content: Any = {"base64": base64.b64encode(array.astype("<f8").tobytes()).decode()}
    else:
        content = {"values": [x if math.isfinite(x) else str(x) for x in array.ravel().tolist()]}
    return {"type": "array", "shape": list(array.shape)} | content


def _members(value: Any, where: str) -> dict[str, Any]:
    """Return the arguments from which an object is built again."""
    kind = type(value)
    if kind is Sum or _DATACLASSES.get(kind.__name__) is kind:
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        if not members.get("labels"):
            members.pop("labels", None)
        return members | {noise_name(value): None} if lacks_noise(value) else members
    if kind is Fits:
        return {"series": [[_key(key), one if isinstance(one, Fit) else str(one)] for key, one in value.each()]}
    if kind.__name__ in ("MultipleModels", "ChangeDetector", "FilterBank") and kind is class_named(kind.__name__):
        return value.members()
    if kind is Fit:  # A series' key may be anything, and JSON's must be text.
        return value.__getstate__() | {"failures": [[_key(key), reason] for key, reason in value.failures.items()]}
    if kind is Gaussian:
        return _gaussian_members(value)
    if kind in (Filter, FixedLagSmoother):
        state = value.__getstate__()
        return {name: state[name] for name in ("model", "lag", "method", "gate", "state") if name in state}
    what = "a function" if callable(value) else f"of the class {kind.__name__}, which a saved file has no place for"
    raise TypeError(
        f"{where} cannot be saved: it is {what}. A saved file holds no code, only the library's own models, "
        "Gaussians, fits, Filters, FixedLagSmoothers, FilterBanks, MultipleModels and ChangeDetectors. "
        "Use pickle for anything else"
    )


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    return key if isinstance(key, int | float | np.number) else str(key)


def _gaussian_members(belief: Gaussian) -> dict[str, Any]:
    """Prefer the mean and covariance, which people can read, unless the square root holds more."""
    try:
        is_plain = all(map(np.array_equal, Gaussian(belief.mean, belief.cov).root, belief.root))
    except ValueError:
        is_plain = False
    turns = {"rotations": belief.rotations} if belief.rotations else {}
    if is_plain:
        return {"mean": belief.mean, "cov": belief.cov} | turns
    mean, root, diffuse = belief.root
    return {"belief": {"mean": mean, "root": root, "diffuse": diffuse}, "scalar": np.ndim(belief.mean) == 0} | turns


def decode(value: Any, version: int, depth: int = 0) -> Any:
    """Return what `encode` was given, in that version of the format. Each object is checked by its own constructor."""
    if depth > MOST_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        return [decode(item, version, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    members = {name: decode(item, version, depth + 1) for name, item in value.items() if name != "type"}
    if "type" not in value:
        return members
    build = _BUILDERS.get(value["type"]) if isinstance(value["type"], str) else None
    if build is None:
        raise ValueError(f"it has something of the unknown type {value['type']!r:.60}")
    if version == 1 and value["type"] in _FROM_VERSION_1:
        members = _FROM_VERSION_1[value["type"]](**members)
    return build(**members)


def _array(shape: list[int], **content: Any) -> Any:
    if content.keys() == {"base64"}:
        numbers = np.frombuffer(base64.b64decode(content["base64"], validate=True), "<f8").astype(float)
    else:
        numbers = floats([float(x) if x in ("nan", "inf", "-inf") else x for x in content["values"]], "an array")
    whole(len(shape), "an array's number of axes", 1, 4)
    lengths = [whole(length, "an array's length", 0, max(numbers.size, 3 * MOST_STATES)) for length in shape]
    return numbers.reshape(lengths)


def _gaussian(
    mean: Any = None, cov: Any = None, belief: Any = None, scalar: bool = False, rotations: Any = ()
) -> Gaussian:
    n = whole(np.size(mean if belief is None else belief["mean"]), "a Gaussian's size", 1, MOST_STATES)
    if belief is None:
        return Gaussian(mean, cov, rotations=rotations)
    parts = {name: belief[name] for name in ("mean", "root", "diffuse")}
    firsts = rotations_in(marks_of(n, (), rotations, "a Gaussian"))
    return Gaussian.from_packed(restore_belief(parts, n, "a Gaussian"), n, bool(scalar) and n == 1, firsts)


def _sum(terms: list[Any]) -> Sum:
    if not all(isinstance(term, Dynamics) for term in terms):
        raise TypeError("the terms of a sum must be dynamics")
    parts = tuple(part for term in terms for part in term.parts)
    whole(len(parts), "the number of terms in a sum", 1, MOST_STATES)
    return Sum(parts)


def _keyed(pairs: Any) -> dict[Any, Any]:
    return {tuple(key) if isinstance(key, list) else key: value for key, value in pairs}


def _fits(series: Any) -> Fits:
    each = {key: one if isinstance(one, Fit) else ValueError(one) for key, one in _keyed(series).items()}
    if not any(isinstance(one, Fit) for one in each.values()):
        raise ValueError("none of its series has a fit")
    return Fits(each)


def _fit(model: Any, intervals: Any, at_bound: Any, failures: Any, **members: Any) -> Fit:
    if not isinstance(model, Model | Composite):
        raise TypeError("a fit's model must be a Model or MultipleModels")
    intervals = {key: (low, high) for key, (low, high) in intervals.items()}
    fit = Fit(model=model, intervals=intervals, at_bound=tuple(at_bound), failures=_keyed(failures), **members)
    fit.summary()  # It reads every figure, so one that is missing or is not a number fails here.
    return fit


def _check_room(model: Any, room: int) -> None:
    """Compare sizes before making room for the states, because a few characters can ask for thousands."""
    if not isinstance(model, Model):
        raise TypeError("a filter's model must be a Model")
    for part in model.dynamics.parts:
        room -= len(part.names or Structure(part).names) ** 2
        if room < 0:
            raise ValueError("the filter's model has more states than its belief")


def _detector(model: Any, hypotheses: Any, beliefs: Any, **members: Any) -> Any:
    _check_room(model, beliefs.size // (whole(hypotheses, "hypotheses", 2) + 1))
    return class_named("ChangeDetector").from_members(model=model, hypotheses=hypotheses, beliefs=beliefs, **members)


def _filter(kind: type[Filter], model: Any, state: Any, method: Any = None, gate: Any = None, **lag: Any) -> Filter:
    _check_room(model, state["belief"]["root"].size)
    if list(lag) != (["lag"] if kind is FixedLagSmoother else []):
        raise ValueError(f"a {kind.__name__} cannot be made with the further members {list(lag)}")
    live = object.__new__(kind)
    live.__setstate__({"model": model, "method": method, "gate": gate, "state": state} | lag)
    return live


def _old_gaussian(root: Any = None, **members: Any) -> dict[str, Any]:
    return members if root is None else members | {"belief": migration.belief(root)}


def _old_filter(model: Any, timed: bool, state: Any, **members: Any) -> dict[str, Any]:
    _check_room(model, state["belief"]["rows"].size)
    return members | {"model": model, "state": migration.filter_state(state, timed, model)}


_FROM_VERSION_1: dict[str, Callable[..., dict[str, Any]]] = {
    "Gaussian": _old_gaussian,
    "Filter": _old_filter,
    "FixedLagSmoother": _old_filter,
}
_BUILDERS: dict[str, Callable[..., Any]] = _DATACLASSES | {
    "array": _array,
    "table": table_from_members,
    "float": lambda value: float(value),
    "Gaussian": _gaussian,
    "Sum": _sum,
    "Fit": _fit,
    "Fits": _fits,
    "MultipleModels": lambda **members: class_named("MultipleModels").from_members(**members),
    "ChangeDetector": _detector,
    "FilterBank": lambda **members: class_named("FilterBank").from_members(**members),
    "Filter": lambda **members: _filter(Filter, **members),
    "FixedLagSmoother": lambda **members: _filter(FixedLagSmoother, **members),
}
