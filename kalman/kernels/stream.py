"""A filter that is fed one step at a time.

All that it knows is in its *state*: a header, its packed belief, and the packed prior of its last update. A call
unpacks the belief into scratch and packs it again only if it succeeds, so one that fails or is interrupted changes
nothing.
"""

import math

from .._compiled.jit import inline, kernel, quick_entry
from .._compiled.objects import NONE, address, known
from .._compiled.references import Object
from .._compiled.views import Vector, given
from . import status
from .algebra import copy
from .arguments import PREDICT, REJECTED, STEP, UPDATE, VECTORS, read_arguments, recall, remember
from .belief import append, assign, compress
from .filter import is_full, step, step_once
from .laplace import update
from .least_squares import collapse, pack_marginal
from .packing import COUNT, DIFFUSE, WIDTH, pack, pack_mean, packed_size, unpack
from .records import record
from .scratch import Scratch
from .sensors import Sensors, SensorValues, read
from .transition import TransitionValues

ROW, STARTED, TIMED, UNLIKE, STEADY, LAST_DT, LAST_CONSTANT, UPDATE_ROW, RECORDED, LOGGED, LAST_MOVE, BELIEF = range(12)
"""The header. `TIMED` says that a dt is needed from now on, and `UNLIKE` that the steps have not all been alike."""
NEVER = 1 << 62


@quick_entry
def start(scratch: Scratch, transition: TransitionValues, state: Vector, belief: Vector) -> None:
    """Give a new scratch its model's values, and a state of zeros with a packed belief."""
    scratch.transition.values, scratch.stream.state = transition, state
    copy(state[BELIEF:], belief, packed_size(int(belief[WIDTH]), int(belief[COUNT]), int(belief[DIFFUSE])))
    state[LAST_DT], state[UPDATE_ROW] = math.nan, -1


@quick_entry
def connect(scratch: Scratch, values: SensorValues, memory: Vector) -> int:
    """Give the scratch's own sensors their values and their memory, and return their address."""
    scratch.sensors.stream.own, scratch.sensors.stream.memory = values, memory
    return address(scratch.sensors)


@quick_entry
def repeat_update(scratch: Scratch) -> None:
    """Work out the gains of the steady state again, from the last update's prior."""
    stream, scratch.t = scratch.stream, 0
    scratch.sensors = stream.updated
    recall(scratch.sensors, scratch.sensors.stream.memory)
    unpack(scratch.prior, stream.state[stream.prior_at :])
    assign(scratch.trial, scratch.prior)
    read(scratch.sensors, 0)
    update(scratch, scratch.trial)


@kernel
def _commit_gate(sensors: Sensors) -> None:
    memory, gate, m = sensors.stream.memory, sensors.gate, sensors.m
    copy(memory[sensors.stream.counters_at :], gate.counters, gate.size)
    for i in range(m):
        memory[VECTORS + REJECTED * m + i] = gate.rejected[0, i]


@inline
def begin_call(scratch: Scratch, sensors: Sensors, action: int, z: int, dt: int, u: int, own: int, rows: int) -> int:
    """Read a call and load the state. Return `DONE`, with the row in `scratch.t`, or why not."""
    state = scratch.stream.state
    if state[STEADY] and not scratch.stream.has_gains:
        repeat_update(scratch)
    scratch.stream.has_gains = False
    move = action == PREDICT or (action == STEP and state[STARTED] != 0.0)
    scratch.t, scratch.started = int(state[ROW]) + move, state[STARTED] != 0.0
    if not read_arguments(scratch, sensors, action, move, state[TIMED] != 0.0, z, dt, u, own, rows):
        return status.UNREADABLE
    is_unlike = scratch.transition.overridden != 0
    if action != PREDICT:
        is_unlike |= sensors.stream.has != 0 or address(sensors) != address(scratch.stream.updated)
        scratch.sensors, scratch.may_be_steady = sensors, sensors.stream.may_be_steady and not is_unlike
        if given(sensors.gate):
            copy(sensors.gate.counters, sensors.stream.memory[sensors.stream.counters_at :], sensors.gate.size)
    scratch.steady, scratch.last_constant = state[STEADY] != 0.0, state[LAST_CONSTANT]
    scratch.last_dt = math.nan if is_unlike else state[LAST_DT]
    scratch.alike_from = NEVER if state[UNLIKE] or dt != known(NONE) or _brings_more(scratch, action) else 0
    unpack(scratch.belief, state[BELIEF:])
    if given(scratch.records):
        scratch.records.end = int(state[RECORDED])
    if given(scratch.history):
        scratch.history.count, scratch.history.last_move = int(state[LOGGED]), int(state[LAST_MOVE])
    return status.FULL if is_full(scratch, 0 if action == PREDICT else sensors.m) else status.DONE


@inline
def _brings_more(scratch: Scratch, action: int) -> bool:
    """Say whether this call shows that later ones may tell vastly more of some state."""
    if scratch.transition.overridden or scratch.transition.values.rows:
        return True
    if action == PREDICT:
        return False
    is_another = given(scratch.stream.updated) and address(scratch.stream.updated) != address(scratch.sensors)
    return is_another or scratch.sensors.values.varying != 0


@inline
def end_call(scratch: Scratch, action: int, timed: bool) -> None:
    """Make the result of a call the state."""
    stream, sensors = scratch.stream, scratch.sensors
    state = stream.state
    mean_only = state[STEADY] != 0.0 and scratch.steady != 0
    state[ROW], state[STARTED], state[TIMED] = scratch.t, 1.0, state[TIMED] != 0.0 or timed
    state[UNLIKE], state[STEADY], state[LAST_CONSTANT] = scratch.alike_from != 0, scratch.steady, scratch.last_constant
    state[LAST_DT] = scratch.last_dt if scratch.may_be_steady else math.nan
    stream.has_gains = True
    if given(scratch.records):
        state[RECORDED] = scratch.records.end
    if given(scratch.history):
        state[LOGGED], state[LAST_MOVE] = scratch.history.count, scratch.history.last_move
    if mean_only:
        pack_mean(state[BELIEF:], scratch.belief)
        pack_mean(state[stream.prior_at :], scratch.prior)
    else:
        pack(state[BELIEF:], scratch.belief)
        if action != PREDICT:
            pack(state[stream.prior_at :], scratch.prior)
    if action != PREDICT:
        state[UPDATE_ROW], stream.updated = scratch.t, sensors
        remember(sensors.stream.memory, sensors, scratch.t)
        if given(sensors.gate):
            _commit_gate(sensors)


@quick_entry
def advance(
    scratch: Scratch, sensors: Sensors, action: int, z: Object, dt: Object, u: Object, own: Object, rows: Object
) -> int:
    """Predict, update, or both. `own` is None or a dict of the sensors' values, and `rows` the call's keywords."""
    outcome = begin_call(scratch, sensors, action, address(z), address(dt), address(u), address(own), address(rows))
    if outcome != status.DONE:
        return outcome
    move, scratch.stalls = scratch.t > scratch.stream.state[ROW], 0
    if move and given(scratch.records):
        record(scratch.records, scratch.belief, False)
    outcome = step(scratch, move, action != PREDICT)
    if outcome != status.DONE and not status.is_done(outcome):
        return outcome
    end_call(scratch, action, address(dt) != known(NONE))
    return status.STALLED if scratch.stalls and outcome == status.DONE else outcome


@quick_entry
def advance_once(
    scratch: Scratch, source: Vector, target: Vector, action: int, z: Object, u: Object, own: Object, rows: Object
) -> int:
    """Predict or update a packed Gaussian, with a scratch that is used for nothing else."""
    scratch.t, scratch.started, scratch.alike_from = 0, True, NEVER
    is_read = read_arguments(
        scratch,
        scratch.sensors,
        action,
        action == PREDICT,
        False,
        address(z),
        known(NONE),
        address(u),
        address(own),
        address(rows),
    )
    if not is_read:
        return status.UNREADABLE
    unpack(scratch.belief, source)
    outcome = step_once(scratch, action == PREDICT, action == UPDATE)
    if not status.is_done(outcome):
        return outcome
    pack_marginal(target, scratch.belief, scratch.solution)
    return status.STALLED if scratch.stalls else status.DONE


@quick_entry
def replace_state(scratch: Scratch, packed: Vector) -> bool:
    """Make a packed Gaussian the belief. A smoother keeps what it knows of the past, which must be determined."""
    state, belief, new = scratch.stream.state, scratch.belief, scratch.trial
    unpack(belief, state[BELIEF:])
    unpack(new, packed)
    if belief.d:
        collapse(scratch.solution, belief)
    if belief.width > belief.n:
        if belief.d or new.d:
            return False
        copy(belief.mean, new.mean, belief.n)
        for j in range(belief.count):
            for i in range(belief.n):
                belief.root[j, i] = 0.0
        append(belief, new.root, belief.n)
        compress(belief)
    new.loglik = belief.loglik
    pack(state[BELIEF:], belief if belief.width > belief.n else new)
    state[STEADY], state[LAST_DT] = 0.0, math.nan
    return True
