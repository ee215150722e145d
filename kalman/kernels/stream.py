"""The entries for a filter that is fed one row at a time. A call that fails leaves the belief as it was."""

import math
from typing import Annotated, Any

from numba import types

from .._compiled.jit import inline, quick_entry
from . import status
from .algebra import copy
from .belief import assign
from .forward import Run, keep, step, write_signal
from .sensors import read
from .tape import record
from .tracks import write

Doubles = Annotated[Any, types.Array(types.float64, 1, "A", readonly=True)]
MOVE, OBSERVE, STEP = 1, 2, 3
REFUSED = -1
"""The row has the wrong length, the step is not a step, or the model has no values for the row."""
STATE, SIGNAL, PREDICTED_SIGNAL = 0, 1, 2


@inline
def _advance(run: Run, dt: float, action: int) -> int:
    move = action == MOVE or (action == STEP and run.started != 0)
    if not 0.0 <= dt < math.inf or run.t + move >= run.limit:
        return REFUSED
    run.motion.dt[0, 0] = dt
    assign(run.undo, run.belief)
    run.t, was_settled = run.t + move, run.settled != 0
    outcome = step(run, move, action != MOVE)
    if outcome == status.DONE or outcome == status.OPENING:
        run.started = True
        if action != MOVE:
            run.last_t = run.t
            keep(run.last_prior, run.prior, was_settled and run.settled != 0)
            copy(run.sensors.last_y, run.sensors.y[0], run.sensors.m)
    else:
        run.t, run.settled, run.last_dt = run.t - move, False, math.nan
        assign(run.belief, run.undo)
    return status.STALLED if run.stalls and outcome == status.DONE else outcome


@quick_entry
def advance(run: Run, z: Doubles, dt: float, action: int) -> int:
    """Predict, update by z, or both."""
    if action != MOVE:
        if len(z) != run.sensors.m:
            return REFUSED
        for i in range(len(z)):
            run.sensors.y[0, i] = z[i]
    return _advance(run, dt, action)


@quick_entry
def describe(run: Run, what: int) -> int:
    """Write the state, its signal or the signal that was predicted, to the run's track of that name."""
    if what == STATE:
        write(run.state, run.t, run.belief, run.belief.n, -1)
        return status.DONE
    read(run.sensors, run.t)
    if what == SIGNAL:
        return write_signal(run, run.signal, run.belief, True)
    return write_signal(run, run.predicted_signal, run.last_prior, True)


@quick_entry
def put_on_tape(run: Run) -> int:
    """Put the belief on tape."""
    record(run.tape, run.belief, False)
    return status.DONE
