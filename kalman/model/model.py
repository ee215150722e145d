"""A model: dynamics, observations and a prior."""

import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from ..observe import Observation
from .dynamics import Dynamics, Sum, distinct
from .gaussian import Gaussian
from .parameters import unknown_fields
from .structure import Structure


def sensors_of(observation: Any) -> tuple[Observation, ...]:
    """Return one observation, or a list of them, as a tuple."""
    sensors = tuple(observation) if isinstance(observation, (list, tuple)) else (observation,)
    if not sensors or not all(isinstance(sensor, Observation) for sensor in sensors):
        raise TypeError(f"observation must be such as observe.Normal(R), or a list of them, not {observation!r}")
    return sensors


@dataclass(frozen=True, eq=False)
class Model:
    """A description of a system. It never changes, and holds no data.

    Args:
        dynamics: How the state moves: one of `kalman.models`, a sum of them, or your own `Dynamics`.
        observation: What is seen of it: one of `kalman.observe`, or a list of sensors whose columns lie side by side.
        prior: The state at the first row, before that is seen. By default stationary parts start stationary, and
            nothing is assumed of the rest.
        unit: What a step of 1 is when the times are timestamps: "s", "D", "B", "W", "M" and so on.
    """

    dynamics: Dynamics
    observation: Any
    prior: Gaussian | None = None
    _: KW_ONLY
    unit: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dynamics, Dynamics):
            raise TypeError(f"dynamics must be such as models.Level(q), or your own Dynamics, not {self.dynamics!r}")
        sensors = sensors_of(self.observation)
        if isinstance(self.observation, list):
            object.__setattr__(self, "observation", sensors)
        if not (self.prior is None or isinstance(self.prior, Gaussian)):
            raise TypeError(f"prior must be a Gaussian(mean, cov) or None, not {self.prior!r}")
        if not (self.unit is None or isinstance(self.unit, str)):
            raise TypeError(f'unit must be text such as "s", "D" or "M", not {self.unit!r}')

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def sensors(self) -> tuple[Observation, ...]:
        """The observations, as a tuple even if there is one."""
        return self.observation if isinstance(self.observation, tuple) else (self.observation,)

    @property
    def components(self) -> dict[str, Any]:
        """Each part of the dynamics and each sensor, under the label that its parameters are listed by."""
        labels = [part.label for part in self.dynamics.parts] + ["observation"] * len(self.sensors)
        return dict(zip(distinct(labels), self.dynamics.parts + self.sensors, strict=True))

    @property
    def unknowns(self) -> list[str]:
        """The parameters that have no value yet, such as "level.q"."""
        if not any(map(unknown_fields, self.dynamics.parts + self.sensors)):
            return []
        return [f"{label}.{name}" for label, part in self.components.items() for name in unknown_fields(part)]

    @property
    def names(self) -> list[str]:
        """The name of each element of the state."""
        return self.structure().names

    def structure(self) -> Structure:
        """Lay out the state. Every parameter must be known."""
        if unknowns := self.unknowns:
            raise ValueError(
                f"the model has unknown parameters ({', '.join(unknowns)}). Give them values, or estimate them first: "
                "kalman.fit(y, model).model"
            )
        return Structure(self.dynamics, self.prior)


def with_sensors(model: Model, sensors: Any, **changes: Any) -> Model:
    """Return a model with other sensors, which stay a list or a lone observation as its own were."""
    return replace(model, observation=sensors if isinstance(model.observation, tuple) else sensors[0], **changes)


def with_components(model: Model, components: list[Any]) -> Model:
    """Return a model with other parts and sensors, in the order of `Model.components`."""
    parts, sensors = components[: len(model.dynamics.parts)], components[len(model.dynamics.parts) :]
    return with_sensors(model, sensors, dynamics=Sum(tuple(parts)) if len(parts) > 1 else parts[0])


def with_unit(model: Model, unit: str | None) -> Model:
    """Return a model with that unit of time, unless it has its own."""
    return replace(model, unit=unit) if unit and not model.unit else model


def altered(sensor: Observation, name: str, value: Any) -> Observation:
    """Return a copy of a sensor with one field changed. Its constructor would refuse the NaN that marks a call's R."""
    sensor = copy.copy(sensor)
    object.__setattr__(sensor, name, value)
    return sensor
