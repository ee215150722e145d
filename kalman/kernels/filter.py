"""The filter's loop. Whole series and streams go through the same `step`."""

import math

from .._compiled.jit import entry, inline, kernel, quick_entry
from .._compiled.views import Matrix, Vector, given, nothing
from . import status
from .algebra import copy, fill
from .angles import reset
from .belief import STEADY, Belief, assign, is_steady, widen
from .diffuse import renew
from .families import GAUSSIAN
from .gate import apply_gate
from .history import log_move, log_update, step_size
from .iterated import is_iterated, update_iterated
from .laplace import update
from .least_squares import collapse_if_determined, collapse_if_safe, diffuse_loglik, marginal_of, solve
from .nonlinear import linearise_dynamics, linearise_sensors, linearise_with_no_prior
from .outputs import Output, write, write_signal
from .packing import pack, unpack
from .predict import predict
from .records import record
from .scratch import Scratch
from .sensors import SensorValues, read, update_gaussian
from .transition import TransitionValues, noise_root, prepare, select


@quick_entry
def _start_diffuse(scratch: Scratch) -> None:
    """Do for the prior what each prediction does for a diffuse belief."""
    transition = scratch.transition
    if select(transition, 1 if transition.values.rows > 1 else 0, 1.0, True) == status.DONE:
        slot = transition.slot
        renew(
            scratch.belief, transition.slots[slot], noise_root(transition), transition.ranks[slot], scratch.diffuse_work
        )


@quick_entry
def _after_predict(scratch: Scratch) -> None:
    """Reset the rotations, log the prediction, and add the row's jump."""
    transition, n, lin = scratch.transition, scratch.belief.n, scratch.dynamics
    if given(scratch.rotations):
        reset(scratch.belief, lin.anchor, scratch.rotations)
    if given(scratch.history):
        F, rank = transition.slots[transition.slot], transition.ranks[transition.slot]
        log_move(scratch.history, F, noise_root(transition), rank, transition.drift, n)
        if given(lin) and lin.error_rank:
            log_move(scratch.history, nothing(F), lin.error_root, lin.error_rank, nothing(transition.drift), n)
    for j in range(n if given(scratch.jumps) else 0):
        if scratch.jumps[scratch.t, j] != 0.0:
            widen(scratch.belief, scratch.jumps[scratch.t])
            break


@quick_entry
def write_beliefs(scratch: Scratch, state: Output, signal: Output, marginal: Belief, like: int) -> int:
    """Write the state and the signal of the present row, each if it is wanted. Functions are linearised afresh."""
    if given(state):
        write(state, scratch.t, marginal, scratch.transition.n, like)
    if given(signal):
        if given(scratch.sensors.linearisation) and linearise_sensors(scratch, marginal) != status.DONE:
            return status.FUNCTION_FAILED
        write_signal(signal, scratch.t, marginal, scratch.sensors, like)
    return status.DONE


@quick_entry
def _before_update(scratch: Scratch, mean_only: bool) -> int:
    """Linearise the sensors, write the predictions, and leave out what fails the gate."""
    sensors, t = scratch.sensors, scratch.t
    if given(scratch.rotations):
        copy(scratch.anchor, scratch.belief.mean, scratch.belief.n)
    if given(sensors.linearisation):
        outcome = linearise_with_no_prior(scratch) if scratch.belief.d else linearise_sensors(scratch, scratch.belief)
        if outcome != status.DONE:
            return outcome
    if given(scratch.predicted) or given(scratch.predicted_signal):
        marginal, like = marginal_of(scratch.solution, scratch.belief), t - 1 if mean_only else -1
        write_beliefs(scratch, scratch.predicted, nothing(scratch.signal), marginal, like)
        if given(scratch.predicted_signal):
            write_signal(scratch.predicted_signal, t, marginal, sensors, like)
    if given(sensors.gate):
        apply_gate(scratch)
    return status.DONE


@inline
def _has_become_steady(scratch: Scratch) -> bool:
    """Say whether this row left the innovations' variances, and then the state's, as the last row did."""
    sensors, constant, last = scratch.sensors, 0.0, scratch.last_constant
    for i in range(sensors.m):
        constant += sensors.constant[i] if sensors.family[i] == GAUSSIAN else 0.0
    scratch.last_constant = constant
    return abs(constant - last) <= STEADY * (sensors.m + abs(last)) and is_steady(scratch.belief, scratch.before)


@inline
def step(scratch: Scratch, move: bool, observe: bool) -> int:
    """Predict the state at row t, if `move`, and update it by that row, if `observe`."""
    t, belief, transition, sensors = scratch.t, scratch.belief, scratch.transition, scratch.sensors
    alike = read(sensors, t) if observe else False
    alike = alike and move and transition.dt[t, 0] == scratch.last_dt
    scratch.steady = mean_only = alike and scratch.steady != 0
    scratch.last_dt = transition.dt[t, 0] if move and observe else math.nan
    is_triangle = move and not belief.d
    if move:
        outcome = prepare(transition, t)
        if outcome == status.DONE and given(scratch.dynamics):
            outcome = linearise_dynamics(scratch)
        if outcome != status.DONE:
            return outcome
        predict(scratch, mean_only)
        if given(scratch.history) or given(scratch.jumps) or given(scratch.rotations):
            _after_predict(scratch)
    elif belief.d and not scratch.started:
        _start_diffuse(scratch)
    if not observe:
        return status.DONE
    is_plain = not (given(sensors.linearisation) or given(sensors.gate) or given(scratch.rotations))
    if not is_plain or given(scratch.predicted) or given(scratch.predicted_signal):
        outcome = _before_update(scratch, mean_only)
        if outcome != status.DONE:
            return outcome
    if given(scratch.prior):
        if mean_only:
            fill(scratch.prior.mean, belief.mean, belief.n, belief.n)
            scratch.prior.loglik = belief.loglik
        else:
            assign(scratch.prior, belief)
    if is_plain and not given(sensors.sites):
        outcome = update_gaussian(belief, sensors, scratch.solution, t, mean_only, is_triangle)
    elif is_iterated(sensors):
        outcome = update_iterated(scratch, belief)
    else:
        outcome = update(scratch, belief)
    if given(scratch.history) and status.is_done(outcome):
        log_update(scratch.history, sensors, t)
    if belief.d:
        if given(scratch.dynamics) and status.is_done(outcome):
            collapse_if_determined(scratch.solution, belief)
        elif belief.due <= 0 and status.is_done(outcome):
            collapse_if_safe(scratch.solution, belief, t >= scratch.alike_from)
    elif given(scratch.rotations):
        reset(belief, scratch.anchor, scratch.rotations)
    elif alike and scratch.may_be_steady and not mean_only:
        scratch.steady = _has_become_steady(scratch)
    return outcome


@quick_entry
def step_once(scratch: Scratch, move: bool, observe: bool) -> int:
    """Take one `step`, for drivers that have a loop of their own."""
    return step(scratch, move != 0, observe != 0)


@inline
def is_full(scratch: Scratch, m: int) -> bool:
    """Say whether the records or the history may lack room for another step."""
    records, history = scratch.records, scratch.history
    if given(history) and history.count + step_size(scratch.belief.n, m) > history.capacity:
        return True
    return given(records) and records.end > records.limit


@quick_entry
def _steady_rows(scratch: Scratch, stop: int) -> int:
    """Take the rows that need only move the mean, as `step` would, with none of its other questions."""
    belief, transition, sensors, records = scratch.belief, scratch.transition, scratch.sensors, scratch.records
    for t in range(scratch.t, stop):
        scratch.t = t
        if transition.dt[t, 0] != scratch.last_dt or (given(records) and records.end > records.limit):
            return status.DONE
        if not read(sensors, t):
            scratch.last_dt = math.nan
            return status.DONE
        if given(transition.drift) and prepare(transition, t) != status.DONE:
            return status.NOT_FINITE
        predict(scratch, True)
        outcome = update_gaussian(belief, sensors, scratch.solution, t, True, False)
        if outcome != status.DONE:
            return outcome
        if given(scratch.state):
            write(scratch.state, t, belief, belief.n, t - 1)
        if given(records):
            record(records, belief, True)
    scratch.t = stop
    return status.DONE


@entry
def filter_rows(scratch: Scratch, stop: int) -> int:
    """Filter from row t until `stop` or a status. Then t is the next row, or the one that failed."""
    belief, may_fill = scratch.belief, given(scratch.records) or given(scratch.history)
    writes_more = given(scratch.signal) or given(scratch.predicted) or given(scratch.predicted_signal)
    while scratch.t < stop:
        if scratch.steady and not (writes_more or given(scratch.prior)):
            outcome = _steady_rows(scratch, stop)
            if outcome != status.DONE or scratch.t == stop:
                return outcome
        if may_fill and is_full(scratch, scratch.sensors.m):
            return status.FULL
        was_steady = scratch.steady != 0
        outcome = step(scratch, scratch.started != 0, True)
        if outcome != status.DONE and not status.is_done(outcome):
            return outcome
        scratch.started, mean_only = True, was_steady and scratch.steady != 0
        like = scratch.t - 1 if mean_only else -1
        if belief.d or given(scratch.signal):
            if (given(scratch.state) or given(scratch.signal)) and write_beliefs(
                scratch, scratch.state, scratch.signal, marginal_of(scratch.solution, belief), like
            ):
                return status.FUNCTION_FAILED
        elif given(scratch.state):
            write(scratch.state, scratch.t, belief, belief.n, like)
        if given(scratch.records):
            record(scratch.records, belief, mean_only)
        scratch.t += 1
        if outcome != status.DONE:
            return outcome
    return status.DONE


@quick_entry
def attach(scratch: Scratch, transition: TransitionValues, sensors: SensorValues, y: Matrix, dt: Matrix) -> None:
    """Point a new scratch at a model's values and at a series."""
    scratch.transition.values, scratch.transition.dt = transition, dt
    scratch.sensors.values, scratch.sensors.y = sensors, y


@quick_entry
def restart(scratch: Scratch, start: Vector, t: int, started: bool) -> None:
    """Go to row t with a packed belief: the prior for that row, or if `started` the belief of the row before."""
    unpack(scratch.belief, start)
    scratch.belief.loglik = scratch.belief.nis = 0.0
    scratch.t, scratch.started, scratch.steady, scratch.last_dt = t, started, False, math.nan
    gate = scratch.sensors.gate
    for i in range(gate.size if given(gate) else 0):
        gate.counters[i] = 0.0


@kernel
def _pack_state(packed: Vector, belief: Belief) -> None:
    width, count = belief.width, belief.count
    belief.width = belief.count = belief.n
    pack(packed, belief)
    belief.width, belief.count = width, count


@quick_entry
def pack_prior(scratch: Scratch, packed: Vector) -> None:
    """Write the prior of the last update."""
    _pack_state(packed, scratch.prior)


@quick_entry
def conclude(scratch: Scratch, packed: Vector) -> float:
    """Return the log-likelihood so far, and if `packed` is given, write the belief about the state there."""
    belief = scratch.belief
    if given(packed):
        _pack_state(packed, belief)
    if not belief.d:
        return belief.loglik
    solve(scratch.solution, belief)
    return diffuse_loglik(scratch.solution, belief)


@quick_entry
def replace_belief(scratch: Scratch, packed: Vector) -> int:
    """Put another belief in the place of the last row's, and write that row again."""
    unpack(scratch.belief, packed)
    scratch.t -= 1
    outcome = write_beliefs(scratch, scratch.state, scratch.signal, marginal_of(scratch.solution, scratch.belief), -1)
    scratch.t += 1
    return outcome
