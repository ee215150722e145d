"""The iterated filter: update again and again from one prior, linearising at the last result. It is Gauss-Newton."""

import math

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.views import given
from . import status
from .algebra import add, copy, dot
from .angles import ROTATION, step_in_chart
from .belief import Belief, assign, is_determined, std_of, variance_given_start
from .families import ABSENT
from .laplace import update
from .least_squares import marginal_of
from .nonlinear import DROWNING, linearise_sensors
from .scratch import Scratch
from .sensors import Sensors, noise_variance

MOST_ITERATIONS = 200
TOLERANCE, QUICK_ITERATIONS, LOOSE_TOLERANCE = 1e-8, 20, 1e-4
"""In standard deviations. An iteration that is slow to meet the first is held up by rounding, and gets the second."""
RESOLUTION = 1e-6
"""A state that is all but known is judged against this share of its size instead."""
LEAST_DAMPING = 0.02
HARMLESS_BEND = 0.01
"""A linearisation that errs by less than this share of the noise's standard deviation need not be repeated."""
IMPROBABLE = 20.0
"""A mode whose NIS is above this for each element may be a false one, if the prior is vague."""


@inline
def aitken(damping: float, along: float, turn: float) -> float:
    """Return the next damping of a fixed-point iteration, which shortens steps that overshoot and would cycle.

    With the last step a and the present one b, `along` is a · (a - b) and `turn` is |a - b|².
    """
    return min(1.0, max(LEAST_DAMPING, damping * along / turn) if along > 0.0 else 2.0 * damping)


@kernel
def _is_short_turn(sensors: Sensors, belief: Belief, t: int) -> bool:
    """Say whether an update's error is harmless. Over a turn of δ a direction strays from its line by slope δ² / 2."""
    lin, values, turn = sensors.linearisation, sensors.values, 0.0
    for j in range(lin.n):
        turn += (belief.mean[j] - lin.point[j]) ** 2 if lin.state_angles[j] >= ROTATION else 0.0
    function, is_short = lin.first, True
    while given(function):
        slope, noise = 0.0, math.inf
        for i in range(function.place, function.place + function.outputs * function.wanted):
            slope = max(slope, dot(lin.H[i], lin.H[i], lin.n))
            noise = min(noise, noise_variance(values, t, i))
        is_short, function = is_short and slope * (turn / 2) ** 2 < HARMLESS_BEND**2 * noise, function.next
    return is_short


@kernel
def _linearise_at_point(scratch: Scratch, marginal: Belief) -> int:
    lin = scratch.sensors.linearisation
    lin.held = True
    outcome = linearise_sensors(scratch, marginal)
    lin.held = False
    return outcome


@kernel
def _iterate(scratch: Scratch, belief: Belief, prior: Belief) -> int:
    """Go from the present linearisation to the nearest mode. The belief starts as a copy of the prior."""
    lin, damping, outcome = scratch.sensors.linearisation, 1.0, status.DONE
    for j in range(lin.n):
        lin.travelled[j] = lin.point[j] - prior.mean[j]
    for iteration in range(MOST_ITERATIONS):
        outcome = update(scratch, belief)
        if outcome != status.DONE or (lin.as_needed and _is_short_turn(scratch.sensors, belief, scratch.t)):
            break
        size, along, turn, posterior = 0.0, 0.0, 0.0, marginal_of(scratch.solution, belief)
        for j in range(lin.n if is_determined(posterior) else 0):
            step, last = posterior.mean[j] - lin.point[j], lin.last_step[j]
            unit = std_of(posterior, j) + RESOLUTION * (abs(lin.point[j]) + std_of(prior, j))
            if unit:
                size = max(size, abs(step) / unit)
                along, turn = along - last * (step - last) / unit**2, turn + ((step - last) / unit) ** 2
            lin.last_step[j] = step
        if size < (TOLERANCE if iteration < QUICK_ITERATIONS else LOOSE_TOLERANCE):
            break
        if iteration == MOST_ITERATIONS - 1:
            scratch.stalls += 1
            break
        if iteration and turn:
            damping = aitken(damping, along, turn)
        step_in_chart(lin.point, damping, lin.last_step, prior.mean, lin.state_angles, lin.n)
        add(lin.travelled, damping, lin.last_step, lin.n)
        assign(belief, prior)
        outcome = _linearise_at_point(scratch, posterior if belief.d else belief)
        if outcome != status.DONE:
            break
        # Turns do not add. Unless the prior sees their sum, as the update does, the iteration spirals after a long one.
        for j in range(lin.n if lin.has_rotations else 0):
            belief.mean[j] = lin.point[j] - lin.travelled[j] if lin.state_angles[j] >= ROTATION else belief.mean[j]
    return outcome


@kernel
def _bar_for_doubt(sensors: Sensors, prior: Belief, t: int) -> float:
    """Return the NIS above which other modes are worth a search. Under a tight prior there are none."""
    values, elements, is_vague = sensors.values, 0, False
    for i in range(0 if prior.d or given(sensors.sites) else sensors.m):
        if sensors.family[i] != ABSENT:
            noise = noise_variance(values, t, i)
            elements += 1
            is_vague |= variance_given_start(prior, sensors.H[i]) > DROWNING * noise
    return IMPROBABLE * elements if is_vague else math.inf


@kernel
def _iterate_from(scratch: Scratch, belief: Belief, prior: Belief, row: int) -> int:
    """Start at the prior's mean, or along a row of its root: one standard deviation out, or at most a quarter turn."""
    lin, turn = scratch.sensors.linearisation, 0.0
    copy(lin.point, prior.mean, lin.n)
    if row >= 0:
        for j in range(lin.n if given(lin.state_angles) else 0):
            turn += prior.root[row, j] ** 2 if lin.state_angles[j] else 0.0
        share = min(1.0, 0.5 * math.pi / math.sqrt(turn))
        step_in_chart(lin.point, share, prior.root[row], prior.mean, lin.state_angles, lin.n)
    assign(belief, prior)
    outcome = _linearise_at_point(scratch, belief)
    return _iterate(scratch, belief, prior) if outcome == status.DONE else outcome


@quick_entry
def _search_for_mode(scratch: Scratch, belief: Belief, prior: Belief, bar: float, stalls: int) -> int:
    """Try other starts. The mean may lie where the slope is zero, as when a body is upside down."""
    best, least = -1, belief.nis
    for row in range(prior.n):
        if _iterate_from(scratch, belief, prior, row) == status.DONE and belief.nis < least - 1.0:
            best, least = row, belief.nis
        if least - prior.nis < bar:
            break
    scratch.stalls = stalls
    return _iterate_from(scratch, belief, prior, best)


@inline
def is_iterated(sensors: Sensors) -> bool:
    """Say whether the present row's update is to be."""
    return given(sensors.linearisation) and sensors.linearisation.iterates != 0 and not sensors.linearisation.error_rank


@quick_entry
def update_iterated(scratch: Scratch, belief: Belief) -> int:
    """Update a belief about which the sensors have been linearised."""
    prior, stalls, bar = scratch.before_iterating, scratch.stalls, _bar_for_doubt(scratch.sensors, belief, scratch.t)
    assign(prior, belief)
    outcome = _iterate(scratch, belief, prior)
    if outcome == status.DONE and belief.nis - prior.nis > bar:
        return _search_for_mode(scratch, belief, prior, bar, stalls)
    return outcome
