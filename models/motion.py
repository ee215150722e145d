"""Moving objects. States are ordered x, vx, y, vy, and each `q` is a density in continuous time."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numba
import numpy as np

from kalman.arrays import MOST_STATES, Array, block_diagonal, square, whole
from kalman.model.dynamics import Dynamics
from kalman.model.parameters import check_parameter, noise, parameter

from .turn_noise import turn_noise


@dataclass(frozen=True, eq=False)
class _Kinematic(Dynamics):
    """Positions and their derivatives, the highest of which is a random walk."""

    ndim: int = 1
    q: Any = noise()
    prefixes: ClassVar[tuple[str, ...]]
    in_seconds, needs_control = True, False

    def __post_init__(self) -> None:
        object.__setattr__(self, "ndim", whole(self.ndim, "ndim", 1, MOST_STATES // len(self.prefixes)))
        check_parameter(self, "q", "variance", 2)

    @property
    def names(self) -> list[str]:
        axes = "xyz"[: self.ndim] if self.ndim <= 3 else [f"x{axis}" for axis in range(self.ndim)]
        return [prefix + axis for axis in axes for prefix in self.prefixes]

    @property
    def signal(self) -> Array:
        return np.eye(self.ndim * len(self.prefixes))[:: len(self.prefixes)]

    def continuous_form(self) -> tuple[Array, Array, Array | None]:
        order = len(self.prefixes)
        n, highest = self.ndim * order, slice(order - 1, None, order)
        A, Qc, B = np.eye(n, k=1), np.zeros((n, n)), np.eye(n)[:, highest]
        A[highest] = 0.0
        Qc[highest, highest] = square(np.asarray(self.q), self.ndim, f"{type(self).__name__}'s q")
        return A, Qc, B if order == 2 else None


@dataclass(frozen=True, eq=False)
class ConstantVelocity(_Kinematic):
    """Motion in `ndim` dimensions under white-noise acceleration of density q. A control `u` is an acceleration.

    With a finite `timescale` the velocity decays by a factor of e in that time, and so is stationary.
    """

    timescale: Any = parameter("positive", math.inf)
    prefixes = ("", "v")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._decays:
            check_parameter(self, "timescale", "positive")

    @property
    def _decays(self) -> bool:
        return not (isinstance(self.timescale, float) and self.timescale == math.inf)

    @property
    def stationary(self) -> tuple[bool, ...] | None:
        return (False, True) * self.ndim if self._decays else None

    def continuous_form(self) -> tuple[Array, Array, Array | None]:
        A, Qc, B = super().continuous_form()
        if self._decays:
            A[1::2, 1::2] = -np.eye(self.ndim) / self.timescale
        return A, Qc, B


@dataclass(frozen=True, eq=False)
class ConstantAcceleration(_Kinematic):
    """Motion in `ndim` dimensions under white-noise jerk of density q."""

    prefixes = ("", "v", "a")


@numba.njit
def _turn(state: Array, dt: float) -> tuple[float, float, float, float, float]:
    x, vx, y, vy, rate = state[0], state[1], state[2], state[3], state[4]
    half = 0.5 * rate * dt
    cos, sin = math.cos(half), math.sin(half)
    # The object ends along the chord of its arc, in the direction that it has half way.
    chord = dt * sin / half if half else dt
    mid_x, mid_y = cos * vx - sin * vy, sin * vx + cos * vy
    return x + chord * mid_x, cos * mid_x - sin * mid_y, y + chord * mid_y, sin * mid_x + cos * mid_y, rate


@dataclass(frozen=True, eq=False)
class CoordinatedTurn(Dynamics):
    """Motion along arcs in the plane. The last state is the rate of turn, in radians anticlockwise per unit of time.

    `q` is the density of the acceleration, and `q_turn` that of the change in the rate. The model needs a prior.
    """

    q: Any = noise()
    q_turn: Any = noise()
    names, in_seconds = ("x", "vx", "y", "vy", "turn"), True
    signal = ((1.0, 0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 1.0, 0.0, 0.0))
    function, noise_function = staticmethod(_turn), staticmethod(turn_noise)
    needs_control = False

    def __post_init__(self) -> None:
        check_parameter(self, "q", "variance")
        check_parameter(self, "q_turn", "variance")

    @property
    def noise_parameters(self) -> tuple[float, float]:
        return self.q, self.q_turn

    def continuous_form(self) -> tuple[Array, Array, None]:
        A, Qc, _ = ConstantVelocity(2, self.q).continuous_form()
        return block_diagonal([A, np.zeros((1, 1))]), block_diagonal([Qc, np.full((1, 1), self.q_turn)]), None
