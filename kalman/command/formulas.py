"""Models from the words of `--model` and `--observe`. The words are parsed, and never run."""

import ast
import contextlib
import dataclasses
import functools
import operator
import os
import shlex
from argparse import Namespace
from typing import Any

import numpy as np

from .. import models, observe
from ..data.places import named_pairs
from ..data.regressors import regressor_names, regressor_positions
from ..fitting.results import Fit
from ..inference.system import width_of
from ..model.model import Model, with_unit
from ..model.parameters import Unknown
from ..selection.choice import Choice, call_text
from ..selection.coordinates import grouped
from ..selection.tracks import ONE_VARIANCE, random_walk
from ..storage.document import load

_KINEMATIC = {"velocity": models.ConstantVelocity, "acceleration": models.ConstantAcceleration}
_PARTS = {
    "level": models.Level,
    "trend": models.Trend,
    "seasonal": models.Seasonal,
    "cycle": models.Cycle,
    "arma": models.ARMA,
}
_OBSERVATIONS = {
    "normal": observe.Normal,
    "log_normal": observe.LogNormal,
    "poisson": observe.Poisson,
    "negative_binomial": observe.NegativeBinomial,
    "binomial": observe.Binomial,
    "gamma": observe.Gamma,
    "student_t": observe.StudentT,
    "lat_lon": lambda R=ONE_VARIANCE, origin=None: observe.LatLon(R, origin=origin),
}


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Name | ast.Call):
        return _term(node, {"unknown": Unknown})
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{ast.unparse(node)} is not a number") from None


def _term(node: ast.expr, known: dict[str, Any]) -> Any:
    """Build a name, a call or a sum of them. Case and underscores do not matter in names."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _term(node.left, known) + _term(node.right, known)
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    word = ast.unparse(call.func)
    for name, build in known.items():
        if name.replace("_", "") == word.lower().replace("_", "").removeprefix("constant"):
            return build(*map(_value, call.args), **{str(each.arg): _value(each.value) for each in call.keywords})
    raise ValueError(f"{word!r} is not one of {', '.join(known)}")


def _parse(text: str, option: str, known: dict[str, Any]) -> Any:
    try:
        return _term(ast.parse(text.strip(), mode="eval").body, known)
    except (SyntaxError, RecursionError):
        cause = f"it must be a name such as {next(iter(known))}, perhaps with numbers in brackets"
    except (ValueError, TypeError) as error:
        cause = str(error).replace(".__init__()", "")
    raise ValueError(f"{option} {text!r}: {cause}")


def _saved(options: Namespace) -> Model:
    thing = load(options.model)
    model = thing.model if isinstance(thing, Fit) else thing
    if not isinstance(model, Model):
        raise ValueError(f"{options.model} must hold a model or a fit, but holds a {type(thing).__name__}")
    if options.observe:
        raise ValueError(f"--observe cannot apply, because the model in {options.model} has its own observation")
    if options.unit and model.unit not in (None, options.unit):
        raise ValueError(f"--unit cannot apply, because the model in {options.model} counts time in {model.unit}")
    return with_unit(model, options.unit)


def _is_saved(options: Namespace) -> bool:
    return bool(options.model) and (os.path.isfile(options.model) or options.model.lower().endswith(".json"))


def _check_regressors(model: Model, given: list[str], file: str) -> None:
    """Make sure that a saved model gets the regressors that it was fitted with, in any order."""
    wanted = regressor_names(model)[0]
    if given and not wanted:
        raise ValueError(f"--regressors cannot apply, because the model in {file} has none")
    if not given and not any(isinstance(getattr(part, "X", None), int) for part in model.dynamics.parts):
        return
    if len(given) == len(wanted):
        with contextlib.suppress(ValueError):
            regressor_positions(given, model)
            return
    raise ValueError(f"the model in {file} needs --regressors {shlex.quote(','.join(wanted))}")


def _model(options: Namespace, columns: int, regressors: list[str]) -> tuple[Model | None, bool]:
    """Return the model, and whether it takes all the columns together."""
    if _is_saved(options):
        model = _saved(options)
        _check_regressors(model, regressors, options.model)
        width = (
            columns if model.unknowns else width_of(model, {"X": np.zeros((1, len(regressors)))} if regressors else {})
        )
        if width not in (1, columns):
            raise ValueError(f"the model takes {width} columns, but there are {columns}. Name them with --columns")
        return model, width > 1
    sensor = _parse(options.observe or "normal", "--observe", _OBSERVATIONS)
    motions = {name: functools.partial(motion, columns) for name, motion in _KINEMATIC.items()}
    if isinstance(sensor, observe.LatLon):
        if columns != 2:
            raise ValueError(f"--observe lat_lon takes 2 columns, but there are {columns}. Name them with --columns")
        dynamics = _parse(options.model or "velocity", "--model", motions | {"level": random_walk})
        return Model(dynamics, sensor, unit=options.unit), True
    if options.model:
        dynamics = _parse(options.model, "--model", _PARTS | motions)
        return Model(dynamics, sensor, unit=options.unit), isinstance(dynamics, tuple(_KINEMATIC.values()))
    if options.verb == "changepoints":
        if options.parts is not None:
            raise ValueError("--parts names parts of a model, so give a --model. With none, seasons carry on as it is")
        if options.unit and not options.observe:
            raise ValueError("--unit cannot apply to the default model for change points. Give a --model")
        return (Model(models.Level(0.0), sensor, unit=options.unit) if options.observe else None), not options.observe
    if type(sensor) is not observe.Normal:
        return Model(models.Level(), sensor, unit=options.unit), False
    if options.observe or options.unit:
        together, trend = bool(options.save) and not regressors, models.Trend(continuous=True)
        dynamics = models.Each(trend, columns) if together and columns > 1 else trend
        return Model(dynamics, sensor, unit=options.unit), together
    return None, bool(options.save) and not regressors


def check_alone(groups: list[list[str]]) -> None:
    """Refuse regressors for columns that go through a model together."""
    if joint := next((names for names in groups if len(names) > 1), None):
        raise ValueError(f"--regressors explain one column at a time, but the model takes {', '.join(joint)} together")


def choose(options: Namespace, names: list[str], regressors: list[str]) -> tuple[Model | None, list[list[str]]]:
    """Return the model, or None for the verb's default, and the columns in the groups that go through it."""
    model, together = _model(options, len(names), regressors)
    if model is not None and regressors and not _is_saved(options):
        check_alone([names] if together else [])
        regression = models.Regression(len(regressors), names=regressors)
        model = dataclasses.replace(model, dynamics=model.dynamics + regression)
    if model is not None and any(isinstance(sensor, observe.LatLon) for sensor in model.sensors):
        names = [names[i] for group in grouped(len(names), named_pairs(names)) for i in group]  # The latitude first.
    return model, [names] if together else [[name] for name in names]


def _formula(part: Any) -> str:
    """Write a part for `--model`, where the columns give the number of dimensions."""
    if isinstance(part, models.Continuous):
        return call_text(models.Level(part.Qc))
    return call_text(part).replace("ConstantVelocity(2, ", "ConstantVelocity(")


def with_names(model: Model, regressors: list[str]) -> Model:
    """Return a model that was chosen, with its regressors called as their columns are."""
    if not regressors:
        return model
    parts = [
        dataclasses.replace(part, names=regressors) if isinstance(part, models.Regression) else part
        for part in model.dynamics.parts
    ]
    return dataclasses.replace(model, dynamics=functools.reduce(operator.add, parts))


def options_for(choice: Choice, columns: list[str], regressors: list[str]) -> str:
    """Return the options that give the model that was chosen. They pick out the `columns`, if there are any."""
    model = choice.model
    words = [f"--columns {shlex.quote(name)}" for name in columns]
    words += [f"--regressors {shlex.quote(name)}" for name in regressors]
    parts = [part for part in model.dynamics.parts if not isinstance(part, models.Regression)]
    words += [f'--model "{" + ".join(map(_formula, parts))}"']
    words += [f'--observe "{call_text(model.observation)}"']
    return " ".join(words + [f"--unit {model.unit}"] * bool(model.unit) + [f"--gate {choice.gate}"] * bool(choice.gate))


def describe(model: Model) -> str:
    """Name a model's parts and their parameters."""
    parts = []
    for part in model.components.values():
        names = [field.name for field in dataclasses.fields(part) if not field.kw_only]
        values = {name: _short(getattr(part, name)) for name in names if name not in ("A", "F", "X")}
        shown = [f"{name}={value}" for name, value in values.items() if value not in ("None", "[]")]
        parts.append(f"{type(part).__name__}({', '.join(shown)})")
    count = len(model.dynamics.parts)
    unit = f", in steps of {model.unit}" if model.unit else ""
    return f"{' + '.join(parts[:count])} seen through {', '.join(parts[count:])}{unit}"


def _short(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return f"[{', '.join([*map(_short, value[:4]), *['...'] * (len(value) > 4)])}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
