"""Interacting multiple models (Blom and Bar-Shalom 1988): mix the modes' beliefs, filter each, and weigh the evidence.

Probabilities are kept as logarithms. A mixture is formed from square roots, so no covariance is subtracted.
"""

import math

from ..._compiled.jit import entry, kernel, quick_entry
from ..._compiled.objects import NONE, address, known
from ..._compiled.references import Object
from ..._compiled.structs import Struct
from ..._compiled.views import IntegerMatrix, Integers, Matrix, Vector, given
from ...kernels import status
from ...kernels.algebra import copy
from ...kernels.angles import ANGLE, reset, undo_reset, wrap
from ...kernels.arguments import PREDICT
from ...kernels.belief import Belief, assign, assign_root, compress
from ...kernels.filter import filter_rows, step_once
from ...kernels.outputs import Output, write
from ...kernels.packing import pack, unpack
from ...kernels.scratch import Scratch
from ...kernels.sensors import Sensors
from ...kernels.stream import BELIEF, ROW, begin_call, end_call


class Mode(Struct):
    """One model's filter."""

    next: "Mode"
    index: int
    scratch: Scratch
    angles: Integers
    places: IntegerMatrix
    """For each mode and each element of this one's state, where that mode has the element, or -1."""
    earlier: Belief
    anchor: Vector
    """The belief before the present step, and the point in whose chart that has its rotations."""
    action: int
    timed: bool
    """In a stream, the call that waits to be committed, or zero; and whether it had a dt."""


class ModeBank(Struct):
    """All the modes."""

    first: Mode
    count: int
    log_transition: Matrix
    log_probability: Vector
    log_predicted: Vector
    """The same before the present row is seen."""
    loglik: float
    weights: Vector
    log_weights: Vector
    smallest: Mode
    """The mode whose elements all the others have too."""
    blend: Belief
    state: Output

    # For a whole series.
    t: int
    failed: int
    probabilities: Matrix
    predicted_probabilities: Matrix
    # Each of these is used only if it is given.
    log_filtered: Matrix
    evidence: Matrix
    """Each mode's log-density of each row."""
    log_guide: Matrix
    """Log-probabilities that take the place of the filtered ones."""


@kernel
def normalise(bank: ModeBank, logs: Vector) -> float:
    """Scale log-probabilities to add up to 1, and make them the weights. Return the logarithm of their old sum."""
    top, total = -math.inf, 0.0
    for i in range(bank.count):
        top = max(top, logs[i])
    if top == -math.inf:
        return top
    for i in range(bank.count):
        bank.weights[i] = math.exp(logs[i] - top)
        total += bank.weights[i]
    for i in range(bank.count):
        bank.weights[i] /= total
    log_total = math.log(total)
    for i in range(bank.count):
        logs[i] = (logs[i] - top) - log_total
    return top + log_total


@kernel
def element(mode: Mode, other: Mode, c: int) -> float:
    """Return another mode's mean of element c. If it has no such element, this mode's own stands in."""
    place = mode.places[other.index, c]
    return other.earlier.mean[place] if place >= 0 else mode.earlier.mean[c]


@kernel
def align(bank: ModeBank) -> None:
    """Put the earlier beliefs' rotations in one chart, that of the most probable mode, where they mix as numbers do."""
    if not given(bank.first.scratch.rotations):
        return
    leader = mode = bank.first
    while given(mode):
        leader = mode if bank.log_probability[mode.index] > bank.log_probability[leader.index] else leader
        mode = mode.next
    mode = bank.first
    while given(mode):
        for c in range(mode.earlier.n):
            mode.anchor[c] = element(mode, leader, c) if mode.angles[c] > ANGLE else mode.earlier.mean[c]
        undo_reset(mode.earlier, mode.anchor, mode.angles)
        mode = mode.next


@kernel
def _reset_blend(bank: ModeBank, mode: Mode) -> None:
    if given(mode.scratch.rotations):
        reset(bank.blend, mode.anchor, mode.angles)


@kernel
def _centre(bank: ModeBank, mode: Mode, c: int) -> float:
    """Return the weighted mean of element c. Angles are averaged about their mean direction."""
    reference, sine, cosine, shift, other = 0.0, 0.0, 0.0, 0.0, bank.first
    while given(other):
        weight, value, other = bank.weights[other.index], element(mode, other, c), other.next
        reference += weight * value
        if mode.angles[c] == ANGLE:
            sine, cosine = sine + weight * math.sin(value), cosine + weight * math.cos(value)
    reference, other = math.atan2(sine, cosine) if mode.angles[c] == ANGLE else reference, bank.first
    while given(other):
        gap = element(mode, other, c) - reference
        shift, other = shift + bank.weights[other.index] * (wrap(gap) if mode.angles[c] == ANGLE else gap), other.next
    return reference + shift


@kernel
def _stack(target: Belief, source: Belief, places: Integers, theirs: Integers, present: bool, weight: float) -> None:
    """Add the rows of a belief's root, for those elements that another mode has, or for those that it lacks."""
    for j in range(source.n):
        row = target.root[target.count + j]
        for c in range(target.n):
            row[c] = weight * source.root[j, places[c]] if (theirs[c] >= 0) == present else 0.0
    target.count += source.n


@quick_entry
def blend(bank: ModeBank, mode: Mode) -> None:
    """Make `blend` the Gaussian that has the moments of the earlier beliefs' mixture, in one mode's elements."""
    n, target, other = mode.earlier.n, bank.blend, bank.first
    target.n, target.width, target.count = n, n, 0
    for c in range(n):
        target.mean[c] = _centre(bank, mode, c)
    while given(other):
        weight, places, lacks = math.sqrt(bank.weights[other.index]), mode.places[other.index], False
        if weight > 0.0:
            if target.count > 2 * n:
                compress(target)
            for c in range(n):
                gap, lacks = element(mode, other, c) - target.mean[c], lacks or places[c] < 0
                target.root[target.count, c] = weight * (wrap(gap) if mode.angles[c] == ANGLE else gap)
            target.count += 1
            _stack(target, other.earlier, places, places, True, weight)
            if lacks:
                _stack(target, mode.earlier, mode.places[mode.index], places, False, weight)
        other = other.next
    compress(target)


@kernel
def weigh_origins(bank: ModeBank, mode: Mode) -> float:
    """Make the weights the probabilities that each mode led to this one. Return this one's log-probability."""
    for i in range(bank.count):
        bank.log_weights[i] = bank.log_probability[i] + bank.log_transition[i, mode.index]
    return normalise(bank, bank.log_weights)


@kernel
def _mix(bank: ModeBank, mode: Mode, may_switch: bool) -> None:
    """Begin a mode's step. If there may be a switch in it, start from the mixture of the modes that could lead here."""
    scratch, log_predicted = mode.scratch, bank.log_probability[mode.index]
    if may_switch:
        log_predicted = weigh_origins(bank, mode)
        if log_predicted > -math.inf:
            blend(bank, mode)
            _reset_blend(bank, mode)
            assign(scratch.belief, bank.blend)
    bank.log_predicted[mode.index], scratch.belief.loglik = log_predicted, 0.0
    scratch.may_be_steady = scratch.steady = False  # Mixing makes the covariance depend on the data.


@kernel
def _weigh(bank: ModeBank) -> None:
    """End a step, by weighing each mode by the evidence that its filter found."""
    mode, observed = bank.first, False
    while given(mode):
        bank.log_probability[mode.index] = bank.log_predicted[mode.index] + mode.scratch.belief.loglik
        observed, mode = observed or mode.scratch.belief.loglik != 0.0, mode.next
    evidence = normalise(bank, bank.log_probability)
    bank.loglik += evidence if observed else 0.0


@kernel
def combine(bank: ModeBank, t: int) -> None:
    """Write the mixture of all the earlier beliefs."""
    for i in range(bank.count):
        bank.weights[i] = math.exp(bank.log_probability[i])
    blend(bank, bank.smallest)
    _reset_blend(bank, bank.smallest)
    write(bank.state, t, bank.blend, bank.blend.n, -1)


@quick_entry
def load(bank: ModeBank) -> None:
    """Begin a stream's call. Each mode then makes an `attempt`, and nothing changes until `commit`."""
    mode = bank.first
    while given(mode):
        unpack(mode.earlier, mode.scratch.stream.state[BELIEF:])
        mode.action = 0
        mode = mode.next
    align(bank)


@quick_entry
def attempt(
    bank: ModeBank,
    mode: Mode,
    scratch: Scratch,
    sensors: Sensors,
    action: int,
    z: Object,
    dt: Object,
    u: Object,
    own: Object,
    rows: Object,
) -> int:
    """Do as `stream.advance` does, from the mixed belief, but leave the result in the scratch."""
    outcome = begin_call(scratch, sensors, action, address(z), address(dt), address(u), address(own), address(rows))
    if outcome != status.DONE:
        return outcome
    move, scratch.stalls = scratch.t > scratch.stream.state[ROW], 0
    _mix(bank, mode, move and scratch.transition.dt[0, 0] > 0.0)
    outcome = step_once(scratch, move, action != PREDICT)
    mode.action, mode.timed = action, address(dt) != known(NONE)
    return status.STALLED if scratch.stalls and outcome == status.DONE else outcome


@quick_entry
def commit(bank: ModeBank) -> None:
    """Make the attempts the state of the streams. An empty scan at the first row leads to none."""
    mode = bank.first
    if not mode.action:
        return
    _weigh(bank)
    while given(mode):
        end_call(mode.scratch, mode.action, mode.timed != 0)
        mode = mode.next


@quick_entry
def read_mixture(bank: ModeBank, packed: Vector) -> None:
    """Write the moments of a stream to `state`, and if `packed` is given, the Gaussian that has them."""
    load(bank)
    combine(bank, 0)
    if given(packed):
        copy(bank.blend.mean, bank.state.mean[0], bank.blend.n)
        pack(packed, bank.blend)


@kernel
def _remember(bank: ModeBank) -> None:
    mode = bank.first
    while given(mode):
        assign_root(mode.earlier, mode.scratch.belief, mode.earlier.n)
        mode = mode.next
    align(bank)


@entry
def run_modes(bank: ModeBank, stop: int) -> int:
    """Filter a series from row t until `stop`. After a failure, `failed` is the mode."""
    _remember(bank)
    while bank.t < stop:
        t, mode = bank.t, bank.first
        while given(mode):
            scratch = mode.scratch
            _mix(bank, mode, scratch.started != 0 and scratch.transition.dt[t, 0] > 0.0)
            outcome = filter_rows(scratch, t + 1)
            if not status.is_done(outcome):
                bank.failed = mode.index
                return outcome
            if given(bank.evidence):
                bank.evidence[t, mode.index] = scratch.belief.loglik
            mode = mode.next
        _weigh(bank)
        _remember(bank)
        for i in range(bank.count):
            if given(bank.log_filtered):
                bank.log_filtered[t, i] = bank.log_probability[i]
            if given(bank.log_guide):
                bank.log_probability[i] = bank.log_guide[t, i]
        if given(bank.probabilities):
            combine(bank, t)
            for i in range(bank.count):
                bank.probabilities[t, i] = bank.weights[i]
                bank.predicted_probabilities[t, i] = math.exp(bank.log_predicted[i])
        bank.t += 1
    return status.DONE
