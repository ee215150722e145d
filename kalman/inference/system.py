"""A complete model's numbers, as the kernels take them."""

import contextlib
import copy
import functools
import operator
from typing import Any

import numpy as np

from ..angles import rotations_in
from ..arrays import Array
from ..kernels.packing import DIFFUSE, HEADER
from ..kernels.transition import TransitionValues
from ..lazy import cached_property
from ..model.dynamics import Dynamics, power_series
from ..model.gaussian import Gaussian
from ..model.model import Model, with_sensors
from ..model.parameters import is_built_in, original
from ..model.structure import Structure
from ..observe import Observation, family_of
from .layout import Layout
from .measurement import Measurement


def _is_frozen(part: Dynamics) -> bool:
    return is_built_in(part) or getattr(vars(type(original(part))).get("__dataclass_params__"), "frozen", False)


def transition_values(structure: Structure) -> TransitionValues:
    """Return the dynamics' values."""
    parts = [part.dynamics for part in structure.parts]
    asks_for_Q = any(part.noise_function or (part.function and callable(getattr(part, "Q", None))) for part in parts)
    # A lone part's noise function writes the whole Q at every step, so the rest of a continuous step can be kept.
    writes_all = len(parts) == 1 and structure.rates and parts[0].noise_function
    values = TransitionValues(rows=structure.rows or 0, volatile=asks_for_Q and not writes_all)
    if structure.rates:
        values.series = power_series(*structure.rates)
    else:
        values.F, values.Q, values.B = (
            m if m is None else np.array(m, float, order="C", ndmin=3) for m in structure.transition(1.0)
        )
    return values


class System:
    """The values of a model's dynamics and prior, and its measurement models as they are asked for. None changes.

    Attributes:
        start: The belief at the first row, packed.
        angles: Which states are angles or rotations, or None if none is.
        rotations: The first index of each rotation.
        may_be_edited: Whether a stream must ask for each step afresh.
        is_varying: Whether steps of one length may differ.
    """

    def __init__(self, model: Model) -> None:
        self.structure = structure = model.structure()
        self.sensors, self.n, self.transition = model.sensors, structure.n, transition_values(structure)
        prior = (
            Gaussian.from_root(structure.start(None))
            if model.prior is None
            else structure.checked(model.prior, "the prior")
        )
        self.start, self.is_diffuse = prior.packed, bool(prior.packed[DIFFUSE])
        angles = tuple(structure.angles.tolist())
        self.angles = structure.angles if any(angles) else None
        self.rotations = rotations_in(self.angles)
        self._shape = self.n, structure.controls, bool(structure.nonlinear), structure.needs_control, angles
        self.may_be_edited = not (
            structure.rates or structure.rows or all(_is_frozen(p.dynamics) for p in structure.parts)
        )
        self.calls_python = not structure.rates or bool(structure.nonlinear)
        self.is_varying = bool(structure.rows or structure.nonlinear)
        self._measurements: dict[Any, Measurement] = {}

    @property
    def mean(self) -> Array:
        """The mean at the first row, which is a state to try a function on."""
        return self.start[HEADER : HEADER + self.n]

    @property
    def is_gaussian(self) -> bool:
        """Whether all the model's own sensors are."""
        return all(family_of(sensor).is_gaussian for sensor in self.sensors)

    @cached_property
    def plain_measurement(self) -> Measurement | None:
        """The model's sensors, if a call need bring nothing for their size to be known."""
        needs_more = self.structure.regressors or any(callable(sensor.H) for sensor in self.sensors)
        return None if needs_more else self.measurement({}, None)

    def layout(self, diffuse: bool, smooths: bool, streams: bool) -> Layout:
        """Return the shape of a filter for these dynamics."""
        return Layout(*self._shape, diffuse, smooths, streams)

    def measurement(self, rows: dict[str, Any], width: int | None, sensors: Any = None) -> Measurement:
        """Return the model's sensors, or others, for calls that bring such rows and so many columns."""
        if sensors is not None and sensors is not self.sensors:
            return Measurement(sensors, self.structure, self.mean, rows, width)
        key = (width, *rows)
        if key not in self._measurements or (width is None and rows):
            self._measurements[key] = Measurement(self.sensors, self.structure, self.mean, rows, width)
        return self._measurements[key]


def system_of(model: Model) -> System:
    """Return a model's values. A model of built-in parts keeps them, but a user's part may give others next time."""
    try:
        return vars(model)["_system"]
    except KeyError:
        system = System(model)
    if is_constant(model):
        vars(model)["_system"] = system
    return system


def has_unknowns(model: Model) -> bool:
    """Say whether some parameter has no value yet."""
    return "_system" not in vars(model) and bool(model.unknowns)


def is_constant(model: Model) -> bool:
    """Say whether nothing can edit a model's parts."""
    return all(map(is_built_in, model.dynamics.parts + model.sensors))


def needs_prior(what: str, why: str = "") -> ValueError:
    """Return the error for something that cannot start diffuse."""
    return ValueError(
        f"{what} needs a prior with finite variances{why and ', because ' + why}: Model(..., Gaussian(mean, cov))"
    )


def _as_it_is_now(part: Dynamics | Observation) -> Any:
    if is_built_in(part):
        return part
    part = copy.copy(part)
    for name, value in getattr(part, "__dict__", {}).items():
        with contextlib.suppress(TypeError):  # Such as a lock or an open file, which is no parameter.
            vars(part)[name] = copy.deepcopy(value)
    return part


def snapshot(model: Model) -> Model:
    """Return a model that later edits to a user's own parts do not reach."""
    if "_system" in vars(model) or is_constant(model):
        return model
    dynamics = functools.reduce(operator.add, map(_as_it_is_now, model.dynamics.parts))
    sensors = tuple(map(_as_it_is_now, model.sensors))
    return with_sensors(model, sensors, dynamics=dynamics)


def width_of(model: Model, rows: dict[str, Any] | None = None) -> int:
    """Return the number of columns that a model observes."""
    return system_of(model).measurement(rows or {}, None).m
