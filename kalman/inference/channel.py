"""Some sensors, connected to an engine: their values, their scratch, and the users' functions that they call."""

from typing import Any

import numpy as np

from .._compiled.lanes import aligned
from ..angles import rotations_in
from ..arrays import Array
from ..kernels.belief import Belief
from ..kernels.functions import Linearisation
from ..kernels.sensors import SensorValues
from .callbacks import UserFunction
from .layout import SensorLayout
from .measurement import Measurement, further_arguments, has_context
from .method import Method


def linearisation(
    functions: list[UserFunction], n: int, state_angles: Any, m: int, angles: Any, method: Method
) -> Linearisation:
    """Make room to linearise some functions of n states with m outputs. Each has its `angles`, or None."""
    lin = Linearisation(first=chained(functions), n=n, m=m, state_angles=state_angles, angles=angles)
    lin.has_rotations = bool(rotations_in(state_angles))
    if method.points:
        lin.spread, lin.alpha, lin.beta = method.points.spread(n), method.points.alpha, method.points.beta
    if method.points or lin.has_rotations:
        lin.belief = Belief(n, n, spare=3 * n)  # A smoother's marginal belief has that many rows more.
    lin.slope, lin.error_root, lin.changes = aligned(3, n, m)
    lin.point, lin.stds, lin.steps, lin.last_step, lin.travelled = aligned(5, n)
    lin.centre = aligned(n) if lin.has_rotations else lin.point
    lin.value, lin.anchor, lin.offset = aligned(3, m)
    return lin


def chained(functions: list[Any]) -> Any:
    """Link the functions' calls into a list, and return its head."""
    for function, following in zip(functions, functions[1:], strict=False):
        function.call.next = following.call
    return functions[0].call if functions else None


class Channel:
    """One measurement model in an engine.

    Attributes:
        y: The observations in hand.
        original: If some sensors have transformed them, what they were before.
        available: If there are contexts, zero in the rows that lack one.
        callbacks: All that may fail in a user's code.
    """

    y: Any = None
    original: Any = None
    available: Any = None
    densities: Any = None
    functions: list[UserFunction] = []
    callbacks: list[Any] = []

    def __init__(self, measurement: Measurement, values: SensorValues, shape: SensorLayout, method: Method) -> None:
        self.measurement, self.values, self.shape, self.method, self.m = measurement, values, shape, method, shape.m

    def add_users_code(self, sensors: Any, rows: dict[str, Any]) -> None:
        """Give the sensors' scratch their functions and their own densities."""
        measurement, m, n = self.measurement, self.m, sensors.n
        if measurement.is_nonlinear:
            self._owners = [sensor for sensor in measurement.sensors if callable(sensor.H)]
            self.functions = [
                UserFunction("the sensor's function H", sensor.H, sensor.jacobian, False, slice(0, n), span, n)
                for sensor, span in zip(measurement.sensors, measurement.spans, strict=True)
                if callable(sensor.H)
            ]
            state_angles = measurement.structure.angles if measurement.structure.angles.any() else None
            self._lin = linearisation(self.functions, n, state_angles, m, self.values.angles, self.method)
            sensors.linearisation = self._lin
            self._lin.H, self._lin.iterates = aligned(m, n), self.method.iterated
            self._lin.as_needed = self.method.as_needed
            self._lin.R = aligned(m, m) if self.method.points else None
            self.set_context(rows.get("context"))
        if measurement.own:
            if any(
                gate and family.is_own for gate, family in zip(self.shape.gates, measurement.families, strict=False)
            ):
                raise ValueError(
                    "gate= cannot judge a Custom observation or your own, because its best possible fit is not known"
                )
            from .densities import Densities

            self.densities = Densities(measurement.own)
            sensors.sites.density = self.densities.call
        self.callbacks = [*self.functions, *filter(None, [self.densities])]

    def set_context(self, contexts: Array | None) -> None:
        """Pass each row's context on to the functions that take one."""
        contexts = None if contexts is None else np.atleast_1d(contexts)
        available = np.ones(1) if contexts is None else has_context(contexts).astype(float)
        self.available = self._lin.available = available[:, None]
        for function, sensor in zip(self.functions, self._owners, strict=True):
            function.bind(further_arguments(sensor, self.measurement.structure, contexts))
