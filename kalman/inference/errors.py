"""Putting a kernel's status into words."""

from typing import Any

import numpy as np

from ..angles import rotations_in
from ..arrays import at, check_covariance, row_error
from ..kernels import status
from ..kernels.families import GAUSSIAN, is_possible
from ..observe import family_of
from .measurement import noise_matrix
from .system import needs_prior


class Failure:
    """A status at row t, with the scratch and the values that the row had.

    Attributes:
        name: What the caller calls the observations.
    """

    def __init__(self, engine: Any, t: int, channel: Any = None, values: Any = None) -> None:
        self.channel: Any
        self.values: Any
        self.engine, self.t, self.channel = engine, t, channel or (None if engine.layout.streams else engine.channel)
        self.values, self.name = values or (self.channel and self.channel.values), "z" if engine.layout.streams else "y"

    @property
    def y(self) -> Any:
        return at(self.channel.y, self.t)

    def error(self, outcome: int) -> Exception:
        """Return the error to raise."""
        if outcome == status.FUNCTION_FAILED:
            return self._function_failure()
        explain = {
            status.NOT_FINITE: self._not_finite,
            status.BAD_TRANSITION: self._bad_transition,
            status.BAD_NOISE: self._bad_noise,
            status.BAD_OBSERVATION: self._bad_observation,
            status.CONTRADICTION: self._contradiction,
            status.NO_PRIOR: self._no_prior,
        }[outcome]
        try:
            return row_error(self.t, explain())
        except ValueError as error:
            return row_error(self.t, str(error))

    def _function_failure(self) -> Exception:
        if cause := self._bad_control():
            return row_error(self.t, cause)
        for function in self.engine.callbacks + (self.channel.callbacks if self.channel else []):
            if error := function.failure():
                kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
                cause = f"{function.name} failed: {kind}{error}"
                blamed = row_error(self.t, cause, TypeError if isinstance(error, TypeError) else ValueError)
                blamed.__cause__ = error
                return blamed
        return row_error(self.t, "the estimate overflowed. Check the scale of the data and of the model")

    def _bad_transition(self) -> str:
        F, Q = self.engine.overrides(self.t)
        if F is not None and not np.isfinite(F).all():
            return "F must be finite"
        if Q is not None:
            check_covariance(Q, "Q")
        self.engine.system.structure.check(float(at(self.engine.dt, self.t)[0]), self.t)
        for function in self.engine.noises:
            check_covariance(function.call.values[0].reshape(function.call.inputs, -1), "the result of Q")
        return "the transition overflowed"

    def _bad_noise(self) -> str:
        values, seen = self.values, ~np.isnan(self.y) & (self.values.family[0] == GAUSSIAN)
        check_covariance(
            noise_matrix(values.variance if values.R is None else values.R, self.t)[np.ix_(seen, seen)], "R"
        )
        return "a covariance is not valid"

    def _bad_control(self) -> str | None:
        u, t = self.engine.u, self.t
        if u is not None and (t or len(u) == 1) and not np.isfinite(at(u, t)).all():
            return f"u must be finite, but is {at(u, t)}"
        return None

    def _not_finite(self) -> str:
        t = self.t
        if cause := self._bad_control():
            return cause
        if self.channel is not None:
            if np.isinf(self.y).any():
                return self._infinite_observation()
            for name, table in (("H (or X)", self.values.H), ("offset", self.values.offset)):
                if not np.isfinite(values := at(table, t)[~np.isnan(self.y)]).all():
                    return f"{name} must be finite beside an observation, but is {values}"
            for first in rotations_in(self.values.angles):
                if 0 < np.isnan(rotation := self.y[first : first + 3]).sum() < 3:
                    return f"{self.name} must have all of a rotation or none of it, but has {rotation}"
            if self.channel.available is not None and not at(self.channel.available, t):
                return "context is missing beside an observation"
        return "the estimate overflowed. The dynamics may be explosive, or the data on too large a scale"

    def _infinite_observation(self) -> str:
        """A transform makes an impossible observation infinite."""
        y = self.y if self.channel.original is None else at(self.channel.original, self.t)
        for sensor, span in self.channel.measurement.transforms:
            if len(impossible := y[span][np.isinf(self.y[span])]):
                kind, support = type(sensor).__name__, family_of(sensor).support
                return f"{self.name} is {impossible[0]:g}, but a {kind} observation must be {support}"
        return f"{self.name} must be finite, or NaN where it is missing, but is {y}"

    def _bad_observation(self) -> str:
        measurement, sizes = self.channel.measurement, at(self.values.size, self.t)
        for sensor, family, span in zip(measurement.sensors, measurement.families, measurement.spans, strict=True):
            for value, size in zip(self.y[span], sizes[span], strict=True):
                if not (family.is_gaussian or np.isnan(value) or is_possible(family.code, value, size)):
                    beside = f", with {family.size} {size:g}" if family.size else ""
                    kind = type(sensor).__name__
                    return f"{self.name} is {value:g}{beside}, but a {kind} observation must be {family.support}"
        return f"{self.name} is not a possible observation"

    def _no_prior(self) -> str:
        cause = "a function is needed before the linear sensors have determined the whole state"
        return str(needs_prior(f"{cause}, so this nonlinear model"))

    def _contradiction(self) -> str:
        return f"{self.name} is {self.y}, which is impossible: R is zero, and the model is certain of another value"
