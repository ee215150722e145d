"""The hooks that put nonlinear dynamics and sensors into the filter's loop."""

import math

from .._compiled.jit import call, inline, quick_entry
from .._compiled.views import given, transposed
from . import status
from .algebra import fill, multiply
from .belief import assign, std_of
from .forward import Run, correct
from .linearise import intercept, linearise
from .sensors import ABSENT


@quick_entry
def linearise_motion(run: Run) -> int:
    """Write the functions' slopes into the prepared transition, and their intercepts into its drift."""
    lin, motion, dt = run.linearisation, run.motion, run.motion.dt[run.t, 0]
    motion.bent = 0
    if dt == 0.0:
        return status.DONE
    function = lin.first
    while given(function):
        function.t, function.dt, function = run.t, dt, function.next
    if not linearise(lin, run.belief, run.around, run.t - 1, lin.spread):
        return status.FUNCTION_FAILED
    motion.bent, slot, function = lin.bent, motion.slots[motion.slot], lin.first
    while given(function):
        for column in range(function.place, function.place + function.outputs):
            motion.drift[column] = intercept(lin, column)
            for j in range(lin.n):
                slot[j, column] = lin.slope[j, column]
        function = function.next
    return status.DONE


@inline
def _is_too_curved(run: Run) -> bool:
    """Say whether some sensor bends so much between the sigma points that its reading would be drowned."""
    lin, sensors, t = run.hooks.linearisation, run.sensors, run.t
    for i in range(lin.m):
        bend, change = 0.0, 0.0
        for j in range(lin.n):
            bend, change = bend + lin.bends[j, i] ** 2, change + lin.changes[j, i] ** 2
        noise = sensors.R[t, i, i] if given(sensors.R) else sensors.variance[t, i]
        if sensors.kind[i] != ABSENT and bend > 100.0 * noise and bend > 0.01 * change:
            return True
    return False


@quick_entry
def linearise_sensors(run: Run) -> int:
    """Give the present row the H, offset and R that hold about `run.subject`."""
    lin, sensors, t = run.hooks.linearisation, run.sensors, run.t
    m, n, function = lin.m, lin.n, lin.first
    while given(function):
        wanted = lin.every != 0
        for i in range(function.place, function.place + function.outputs):
            wanted |= sensors.kind[i] != ABSENT
        lacks_context = given(function.extra) and lin.available[t, 0] == 0.0
        function.t, function.wanted, function = t, wanted and not lacks_context, function.next
    spread = 0.0 if lin.held and lin.cautious else lin.spread
    for _ in range(2):
        if not linearise(lin, run.subject, run.around, t, spread):
            return status.FUNCTION_FAILED
        if not (spread and lin.cautious and _is_too_curved(run)):
            break
        spread = 0.0
    for i in range(m):
        fill(lin.design[i], sensors.H[t, i], n, n)
        lin.base[i] = sensors.offset[t, i]
    function = lin.first
    while given(function):
        for i in range(function.place, function.place + function.outputs):
            lin.base[i] += intercept(lin, i) if function.wanted else math.nan
            for j in range(n):
                lin.design[i, j] = lin.slope[j, i]
        function = function.next
    sensors.slope, sensors.base = lin.design, lin.base
    if lin.bent:
        multiply(lin.covariance, transposed(lin.bends), lin.bends, m, lin.bent, m)
        for i in range(m):
            if given(sensors.R):
                for k in range(m):
                    lin.covariance[i, k] += sensors.R[t, i, k]
            else:
                lin.covariance[i, i] += sensors.variance[t, i] if not sensors.variance[t, i] < 0.0 else math.nan
        sensors.covariance = lin.covariance
    return status.DONE


@quick_entry
def iterate(run: Run) -> int:
    """Update again and again from the same prior, each time linearising at the last result: Gauss-Newton."""
    lin, belief, prior, damping, outcome = run.hooks.linearisation, run.belief, run.trial, 1.0, status.DONE
    if lin.bent:
        return correct(run, belief)
    assign(prior, belief)
    for iteration in range(200):
        outcome = correct(run, belief)
        if outcome != status.DONE:
            break
        size, along, turn = 0.0, 0.0, 0.0
        for j in range(lin.n):
            step, last = belief.mean[j] - lin.point[j], lin.last_step[j]
            unit = std_of(belief, j) + 1e-6 * abs(lin.point[j]) + 1e-6 * std_of(prior, j)
            if unit:
                size = max(size, abs(step) / unit)
                along, turn = along - last * (step - last) / unit**2, turn + ((step - last) / unit) ** 2
            lin.last_step[j] = step
        if size < (1e-8 if iteration < 20 else 1e-4):
            break
        if iteration == 199:
            run.stalls += 1
            break
        # Aitken's rule shortens steps that overshoot, which would otherwise cycle.
        if iteration and turn:
            damping = min(1.0, max(0.02, damping * along / turn)) if along > 0.0 else min(1.0, 2.0 * damping)
        for j in range(lin.n):
            lin.point[j] += damping * lin.last_step[j]
        assign(belief, prior)
        lin.held, run.subject = True, belief
        outcome = call(run.hooks.linearise, run)
        if outcome != status.DONE:
            break
    lin.held = False
    return outcome
