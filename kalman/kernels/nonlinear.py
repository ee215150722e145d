"""Putting nonlinear dynamics and sensors into the filter's step: the extended and unscented filters."""

import math

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.views import given, transposed
from . import status
from .algebra import copy, fill
from .belief import Belief, assign, is_determined
from .families import ABSENT
from .functions import evaluate
from .laplace import update
from .least_squares import collapse_if_determined, marginal_of
from .linearise import intercept, linearise
from .products import multiply
from .scratch import Scratch
from .sensors import Sensors, noise_variance, read
from .transition import load_noise

DROWNING, SIGNIFICANT = 100.0, 0.01
"""Sigma points lie too far apart if their error has the first times the noise's variance and the second the slope's."""


@kernel
def _ask_noises(scratch: Scratch, dt: float) -> int:
    """Put what the parts' functions give at the present mean into the step's Q."""
    transition, function, t = scratch.transition, scratch.noises, scratch.t
    Q = transition.matrices[transition.n :]
    mean = scratch.around[t - 1] if given(scratch.around) else scratch.belief.mean
    while given(function):
        first, size, function.t, function.dt = function.start, function.inputs, t, dt
        copy(function.points[0], mean[first:], size)
        if not evaluate(function, 1, False):
            return status.FUNCTION_FAILED
        for i in range(size):
            copy(Q[first + i][first:], function.values[0][i * size :], size)
        function = function.next
    return load_noise(transition, Q, False)


@quick_entry
def linearise_dynamics(scratch: Scratch) -> int:
    """Write the functions' slopes into the prepared transition, and their intercepts into its drift."""
    lin, transition, t = scratch.dynamics, scratch.transition, scratch.t
    dt, lin.error_rank = transition.dt[t, 0], 0
    if dt == 0.0:
        copy(lin.anchor, scratch.belief.mean, lin.n)
        return status.DONE
    belief = marginal_of(scratch.solution, scratch.belief)
    if not is_determined(belief):
        return status.NO_PRIOR
    function = lin.first
    while given(function):
        function.t, function.dt, function = t, dt, function.next
    if not linearise(lin, belief, scratch.around, t - 1, lin.spread):
        return status.FUNCTION_FAILED
    transposed_F, function = transition.slots[transition.slot], lin.first
    while given(function):
        for column in range(function.place, function.place + function.outputs):
            transition.drift[column] = intercept(lin, column)
            for j in range(lin.n):
                transposed_F[j, column] = lin.slope[j, column]
        function = function.next
    return _ask_noises(scratch, dt) if given(scratch.noises) and not given(transition.Q) else status.DONE


@inline
def _is_too_curved(sensors: Sensors, t: int) -> bool:
    """Say whether some sensor bends so much between the sigma points that its reading would be drowned."""
    lin, values = sensors.linearisation, sensors.values
    if lin.has_rotations and lin.narrowing < 1.0:  # They cannot even reach as far as the belief does.
        return True
    for i in range(lin.m):
        error, change = 0.0, 0.0
        for j in range(lin.n):
            error, change = error + lin.error_root[j, i] ** 2, change + lin.changes[j, i] ** 2
        noise = noise_variance(values, t, i)
        if sensors.family[i] != ABSENT and error > DROWNING * noise and error > SIGNIFICANT * change:
            return True
    return False


@quick_entry
def linearise_sensors(scratch: Scratch, belief: Belief) -> int:
    """Give the present row the H, offset and R that hold about a marginal belief."""
    sensors, t = scratch.sensors, scratch.t
    lin, values = sensors.linearisation, sensors.values
    m, n, function, can_be = lin.m, lin.n, lin.first, is_determined(belief)
    while given(function):
        wanted = lin.every != 0
        for i in range(function.place, function.place + function.outputs):
            wanted |= sensors.family[i] != ABSENT
        lacks_context = given(function.extra) and lin.available[t, 0] == 0.0
        function.t, function.wanted, function = t, wanted and can_be and not lacks_context, function.next
    spread = 0.0 if lin.held and lin.iterates else lin.spread
    for _ in range(2):
        if not linearise(lin, belief, scratch.around, t, spread):
            return status.FUNCTION_FAILED
        if not (spread and lin.iterates and _is_too_curved(sensors, t)):
            break
        spread = 0.0
    for i in range(m):
        fill(lin.H[i], values.H[t, i], n, n)
        lin.offset[i] = values.offset[t, i]
    function = lin.first
    while given(function):
        for i in range(function.place, function.place + function.outputs):
            lin.offset[i] += intercept(lin, i) if function.wanted else math.nan
            for j in range(n):
                lin.H[i, j] = lin.slope[j, i]
        function = function.next
    sensors.H, sensors.offset, sensors.R = lin.H, lin.offset, values.R[t]
    if lin.error_rank:
        multiply(lin.R, transposed(lin.error_root), lin.error_root, m, lin.error_rank, m)
        for i in range(m):
            if given(values.R):
                for k in range(m):
                    lin.R[i, k] += values.R[t, i, k]
            else:
                lin.R[i, i] += values.variance[t, i] if not values.variance[t, i] < 0.0 else math.nan
        sensors.R = lin.R
    return status.DONE


@quick_entry
def linearise_with_no_prior(scratch: Scratch) -> int:
    """Do so in the diffuse phase, about the state that the earlier rows and this row's linear sensors determine."""
    sensors, function, is_needed = scratch.sensors, scratch.sensors.linearisation.first, False
    while given(function):
        for i in range(function.place, function.place + function.outputs):
            is_needed, sensors.family[i] = is_needed or sensors.family[i] != ABSENT, ABSENT
        function = function.next
    if is_needed:
        collapse_if_determined(scratch.solution, scratch.belief)
    assign(scratch.trial, scratch.belief)
    outcome = update(scratch, scratch.trial) if is_needed and scratch.trial.d else status.DONE
    read(sensors, scratch.t)
    if not status.is_done(outcome):
        return outcome
    marginal = marginal_of(scratch.solution, scratch.trial)
    return status.NO_PRIOR if is_needed and not is_determined(marginal) else linearise_sensors(scratch, marginal)
