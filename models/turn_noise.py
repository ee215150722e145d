"""The noise of a step along an arc: how far the continuous model strays from that arc, in mean square.

The rate of turn is a random walk, so the error in the heading, which is its integral, is a Gaussian process. An error e
changes the velocity by sin(e) times the speed across the arc, and by cos(e) - 1 times it along the arc. The products of
those have means in closed form, and the position is their integral. For small e this is the linearised model's noise.
That alone would let a long step's velocity err without bound across the arc, and not at all along it.
"""

import math

import numba
import numpy as np

from kalman.arrays import Array

NODES = np.array([-1, -1, 1, 1]) * np.sqrt(3 / 7 + 2 / 7 * math.sqrt(6 / 5) * np.array([1, -1, -1, 1]))
WEIGHTS = (18 + math.sqrt(30) * np.array([-1, 1, 1, -1])) / 36
"""Gauss-Legendre quadrature with four nodes."""
PANEL_ANGLE = 1.5
"""The radians of turn, and of doubt in the heading, that one panel of the quadrature integrates to about 0.1%."""
MOST_PANELS = 32
"""The work grows with the square of the panels. These cover seven full circles in one step."""


@numba.njit
def _add_acceleration(Q: Array, variance: float, rate: float, time: float) -> None:
    """Add the effect of a kick to the velocity, with that variance on each axis, after it has turned for some time."""
    half = 0.5 * rate * time
    cos, sin = math.cos(half), math.sin(half)
    chord = time * sin / half if half else time
    for position in (0, 2):
        Q[position, position] += variance * chord * chord
        Q[position + 1, position] += variance * chord * cos
        Q[position + 1, position + 1] += variance
    Q[3, 0] += variance * chord * sin
    Q[2, 1] -= variance * chord * sin


@numba.njit
def _heading_products(q_turn: float, early: float, late: float) -> tuple[float, float]:
    """Return the mean of sin(a) sin(b), and the covariance of cos(a) and cos(b), for the errors at two times."""
    covariance = q_turn * early * early * (3 * late - early) / 6
    scale = 0.5 * math.exp(covariance - q_turn * (early**3 + late**3) / 6)
    decay = -math.expm1(-covariance)
    return scale * decay * (2 - decay), scale * decay * decay


@numba.njit
def turn_noise(state: Array, dt: float, densities: Array) -> Array:
    """Return the covariance that a step from (x, vx, y, vy, rate) adds, for the densities q and q_turn."""
    q, q_turn, rate = densities[0], densities[1], state[4]
    angle = abs(rate * dt) + math.sqrt(q_turn * dt**3 / 3)
    panels = int(angle / PANEL_ANGLE) + 1 if angle < MOST_PANELS * PANEL_ANGLE else MOST_PANELS
    last, Q = panels * len(NODES), np.zeros((5, 5))

    # Each node has a time, the mean of 1 - cos(e), and the arc's velocity times a weight. The nodes of the quadrature
    # add to the position. One more, at the end of the step, gives the velocity. Only Q's lower triangle is summed.
    nodes = np.zeros((last + 1, 4))
    for j in range(last + 1):
        time, weight, place = dt, 1.0, 1
        if j < last:
            panel, node = divmod(j, len(NODES))
            time, weight, place = (panel + (1 + NODES[node]) / 2) * dt / panels, WEIGHTS[node] / 2 * dt / panels, 0
            _add_acceleration(Q, q * weight, rate, time)
        cos, sin = math.cos(rate * time), math.sin(rate * time)
        x, y = weight * (cos * state[1] - sin * state[3]), weight * (sin * state[1] + cos * state[3])
        shortfall = -math.expm1(-q_turn * time**3 / 6)
        nodes[j, 0], nodes[j, 1], nodes[j, 2], nodes[j, 3] = time, shortfall, x, y

        with_rate = (1 - shortfall) * q_turn * time * time / 2
        Q[4, place] -= with_rate * y
        Q[4, place + 2] += with_rate * x
        for k in range(j + 1):
            across, along = _heading_products(q_turn, nodes[k, 0], time)
            along += shortfall * nodes[k, 1]
            other_x, other_y = nodes[k, 2], nodes[k, 3]
            xx, yy = along * x * other_x + across * y * other_y, along * y * other_y + across * x * other_x
            xy, yx = along * x * other_y - across * y * other_x, along * y * other_x - across * x * other_y
            if k < j == last:  # The velocity with the position.
                Q[1, 0] += xx
                Q[3, 2] += yy
                Q[2, 1] += xy
                Q[3, 0] += yx
            else:
                orders = 1 if k == j else 2
                Q[place, place] += orders * xx
                Q[place + 2, place + 2] += orders * yy
                Q[place + 2, place] += orders * (xy + yx) / 2
    Q[4, 4] = q_turn * dt
    for i in range(5):
        for j in range(i):
            Q[j, i] = Q[i, j]
    return Q
