"""What `gate=` may be: a probability, a `Gate`, or a list with one of those or None for each sensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import fraction, whole

LONGEST_WAIT = 1000
"""The most that `reopen` may be. A smoother tries each length of burst up to it, at a cost of its square."""


@dataclass(frozen=True)
class Gate:
    """Leaves out improbable readings. Pass it as `gate=`, where a plain probability means `Gate(probability)`.

    Args:
        probability: The share of good readings that pass, such as 0.999.
        reopen: So many failures in a row, on one side of the track, mean that the state has jumped, and the sensor is
            let back in. None never takes outliers for a jump.
    """

    probability: float
    reopen: int | None = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "probability", fraction(self.probability, "gate"))
        if self.reopen is not None:
            object.__setattr__(self, "reopen", whole(self.reopen, "reopen", 1, LONGEST_WAIT))


def _as_gate(gate: Any) -> Gate | None:
    return gate if gate is None or isinstance(gate, Gate) else Gate(gate)


def checked_gate(gate: Any, sensors: int) -> Any:
    """Return `gate=` as a float, a `Gate` or a tuple, for a model with so many sensors."""
    if not isinstance(gate, list | tuple):
        return gate if isinstance(gate, Gate) else fraction(gate, "gate")
    if len(gate) != sensors:
        raise ValueError(f"a list of gates must have one for each of the {sensors} sensor(s), but has {len(gate)}")
    return tuple(map(_as_gate, gate))


def gates_of(gate: Any, sensors: tuple[Any, ...], own: tuple[Any, ...]) -> tuple[Gate | None, ...]:
    """Return the gate of each of some sensors. `own` are the model's sensors."""
    if not isinstance(gate, list | tuple):
        return (_as_gate(gate),) * len(sensors)
    if sensors is own:
        return tuple(map(_as_gate, gate))
    return tuple(_gate_for(sensor, list(zip(own, map(_as_gate, gate), strict=True))) for sensor in sensors)


def _is_copy(one: Any, other: Any) -> bool:
    """Say whether two sensors are the same, but for any origin that a first fix has given them."""
    names = vars(one).keys() - {"origin"}
    return type(one) is type(other) and all(
        np.array_equal(vars(one)[name], vars(other).get(name, ())) for name in names
    )


def _gate_for(sensor: Any, pairs: list[tuple[Any, Gate | None]]) -> Gate | None:
    """Return the gate of one of the model's sensors, or of a copy, such as a saved filter's were made from."""
    found = {gate for own, gate in pairs if own is sensor} or {gate for own, gate in pairs if _is_copy(own, sensor)}
    if len(found) != 1:
        raise ValueError(
            "the list of gates does not say which is this observation's. Pass one of the filter's .model.sensors, "
            "with R= if its noise changes, or give a single gate for all"
        )
    return found.pop()
