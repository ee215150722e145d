"""The orientation of a rigid body that carries a gyroscope."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from kalman.angles import exp, inverse, log, product, rotate, triple
from kalman.arrays import Array, block_diagonal, square
from kalman.model.dynamics import Dynamics
from kalman.model.parameters import check_parameter, noise

SHORT_TURN = 1e-2
"""Below this angle, two terms of a series give the derivative more digits than its closed form does."""


@numba.njit
def _turn_of(x: Array, dt: float, u: Array) -> tuple[float, float, float]:
    """Return the rotation that the body makes in a step, in its own frame."""
    if len(u) != 3:
        raise ValueError("u must be the gyroscope's three rates, in radians per unit of time")
    return (u[0] - x[3]) * dt, (u[1] - x[4]) * dt, (u[2] - x[5]) * dt


@numba.njit
def _integrate(x: Array, dt: float, u: Array) -> tuple[float, ...]:
    return log(product(exp(triple(x, 0)), exp(_turn_of(x, dt, u)))) + triple(x, 3)


@numba.njit
def _integration_slopes(x: Array, dt: float, u: Array) -> Array:
    """An error in the rotation is seen from the body's new frame, and one in a bias adds up as the body turns."""
    turn, slopes = _turn_of(x, dt, u), np.zeros((6, 6))
    back, angle = inverse(exp(turn)), np.sqrt(turn[0] ** 2 + turn[1] ** 2 + turn[2] ** 2)
    halfway = inverse(exp((turn[0] / 2, turn[1] / 2, turn[2] / 2)))
    # Averaged over the turn, an axis keeps its part along the turn, and the rest lies halfway round and is shortened.
    lost = 1 / 24 - angle**2 / 1920 if angle < SHORT_TURN else (1 - np.sin(angle / 2) / (angle / 2)) / angle**2
    for j, axis in enumerate(((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))):
        turned, middle = rotate(back, axis), rotate(halfway, axis)
        for i in range(3):
            slopes[i, j] = turned[i]
            slopes[i, 3 + j] = -dt * ((1 - lost * angle**2) * middle[i] + lost * turn[i] * turn[j])
        slopes[3 + j, 3 + j] = 1.0
    return slopes


@dataclass(frozen=True, eq=False)
class Attitude(Dynamics):
    """A rotation vector from the body to the world, and then a gyroscope's three biases. The model needs a prior.

    The control `u` is the gyroscope's reading over each step, in radians per unit of time. The rotation's covariance is
    that of a small rotation in the body's frame.

    Args:
        q_gyro: The density of the gyroscope's noise, which is the square of its angle random walk.
        q_bias: The density of the change in the biases. Each may be a number, one for each axis, or a matrix.
    """

    q_gyro: Any = noise()
    q_bias: Any = noise()
    names, in_seconds, rotations = ("rx", "ry", "rz", "bias_x", "bias_y", "bias_z"), True, (0,)
    signal = tuple(map(tuple, np.eye(3, 6).tolist()))
    function, jacobian = staticmethod(_integrate), staticmethod(_integration_slopes)
    nearly_linear = True  # In an error in the rotation, however large, it is exactly so.

    def __post_init__(self) -> None:
        check_parameter(self, "q_gyro", "variance", 2)
        check_parameter(self, "q_bias", "variance", 2)

    def continuous_form(self) -> tuple[Array, Array, None]:
        densities = [square(np.asarray(getattr(self, q)), 3, f"Attitude's {q}") for q in ("q_gyro", "q_bias")]
        return -np.eye(6, k=3), block_diagonal(densities), None
