"""Interacting multiple models (Blom and Bar-Shalom 1988): mix the modes' beliefs, filter each, and weigh the evidence.

Probabilities are kept as logarithms. A mixture is formed from square roots, so no covariance is subtracted.
"""

import math

from ..._compiled.jit import call, entry, kernel, quick_entry
from ..._compiled.structs import Struct
from ..._compiled.views import IntegerMatrix, Integers, Matrix, Vector, given
from ...kernels import status
from ...kernels.algebra import fill
from ...kernels.belief import Belief, assign, compress
from ...kernels.forward import Run
from ...kernels.tracks import Track, wrap, write

HOLD, MIX, WEIGH, SHOW, UNDO = range(5)
"""A step begins with `MIX`, or with `HOLD` if no time passes in it, and ends with `WEIGH` or `UNDO`."""


class Mode(Struct):
    """One model's filter."""

    next: "Mode"
    index: int
    run: Run
    angles: Integers
    sources: IntegerMatrix
    """For each mode and each element of this one's state, where that mode has the element, or -1."""
    earlier: Belief
    """The belief before the present step."""
    t: int
    started: bool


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
    shown: Mode
    """The mode whose elements all the others have too."""
    blend: Belief
    state: Track

    # For a whole series.
    t: int
    stop: int
    forward: int
    failed: int
    probabilities: Matrix
    predicted_probabilities: Matrix


@kernel
def _normalise(bank: ModeBank, logs: Vector) -> float:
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
def _element(mode: Mode, other: Mode, c: int) -> float:
    """Return another mode's mean of element c. If it has no such element, this mode's own stands in."""
    place = mode.sources[other.index, c]
    return other.earlier.mean[place] if place >= 0 else mode.earlier.mean[c]


@kernel
def _centre(bank: ModeBank, mode: Mode, c: int) -> float:
    """Return the weighted mean of element c. Angles are averaged about their mean direction."""
    reference, sine, cosine, shift, other = 0.0, 0.0, 0.0, 0.0, bank.first
    while given(other):
        weight, value, other = bank.weights[other.index], _element(mode, other, c), other.next
        reference += weight * value
        if mode.angles[c]:
            sine, cosine = sine + weight * math.sin(value), cosine + weight * math.cos(value)
    reference, other = math.atan2(sine, cosine) if mode.angles[c] else reference, bank.first
    while given(other):
        gap = _element(mode, other, c) - reference
        shift, other = shift + bank.weights[other.index] * (wrap(gap) if mode.angles[c] else gap), other.next
    return reference + shift


@kernel
def _stack(target: Belief, source: Belief, places: Integers, theirs: Integers, present: bool, weight: float) -> None:
    """Add a belief's sources, for those elements that another mode has, or for those that it lacks."""
    for j in range(source.n):
        row = target.rows[target.count + j]
        for c in range(target.n):
            row[c] = weight * source.rows[j, places[c]] if (theirs[c] >= 0) == present else 0.0
    target.count += source.n


@kernel
def _blend(bank: ModeBank, mode: Mode) -> None:
    """Make `blend` the Gaussian that has the moments of the earlier beliefs' mixture, in one mode's elements."""
    n, target, other = mode.earlier.n, bank.blend, bank.first
    target.n, target.width, target.count = n, n, 0
    for c in range(n):
        target.mean[c] = _centre(bank, mode, c)
    while given(other):
        weight, places, lacks = math.sqrt(bank.weights[other.index]), mode.sources[other.index], False
        if weight > 0.0:
            if target.count > 2 * n:
                compress(target)
            for c in range(n):
                gap, lacks = _element(mode, other, c) - target.mean[c], lacks or places[c] < 0
                target.rows[target.count, c] = weight * (wrap(gap) if mode.angles[c] else gap)
            target.count += 1
            _stack(target, other.earlier, places, places, True, weight)
            if lacks:
                _stack(target, mode.earlier, mode.sources[mode.index], places, False, weight)
        other = other.next
    compress(target)


@kernel
def _remember(bank: ModeBank) -> None:
    mode = bank.first
    while given(mode):
        run = mode.run
        run.belief.loglik, mode.t, mode.started = 0.0, run.t, run.started
        assign(mode.earlier, run.belief)
        mode = mode.next


@kernel
def _mix(bank: ModeBank, switch: bool) -> None:
    """Begin a step. If the mode may switch in it, start each from the mixture of those that could lead to it."""
    _remember(bank)
    fill(bank.log_predicted, bank.log_probability, bank.count, bank.count)
    mode = bank.first
    while switch and given(mode):
        for i in range(bank.count):
            bank.log_weights[i] = bank.log_probability[i] + bank.log_transition[i, mode.index]
        bank.log_predicted[mode.index] = _normalise(bank, bank.log_weights)
        if bank.log_predicted[mode.index] > -math.inf:
            _blend(bank, mode)
            assign(mode.run.belief, bank.blend)
        mode = mode.next


@kernel
def _undo(bank: ModeBank) -> None:
    mode = bank.first
    while given(mode):
        assign(mode.run.belief, mode.earlier)
        mode.run.t, mode.run.started, mode = mode.t, mode.started, mode.next


@kernel
def _weigh(bank: ModeBank) -> None:
    """End a step, by weighing each mode by the evidence that its filter found."""
    mode, observed = bank.first, False
    while given(mode):
        bank.log_probability[mode.index] = bank.log_predicted[mode.index] + mode.run.belief.loglik
        observed, mode = observed or mode.run.belief.loglik != 0.0, mode.next
    evidence = _normalise(bank, bank.log_probability)
    bank.loglik += evidence if observed else 0.0


@kernel
def _show(bank: ModeBank, t: int) -> None:
    """Write the mixture of all the modes."""
    _remember(bank)
    for i in range(bank.count):
        bank.weights[i] = math.exp(bank.log_probability[i])
    _blend(bank, bank.shown)
    write(bank.state, t, bank.blend, bank.blend.n, -1)


@quick_entry
def act(bank: ModeBank, action: int) -> int:
    """Do one of the things that a stream needs around its filters' own steps."""
    if action <= MIX:
        _mix(bank, action == MIX)
    elif action == WEIGH:
        _weigh(bank)
    elif action == SHOW:
        _show(bank, 0)
    else:
        _undo(bank)
    return status.DONE


@entry
def run_modes(bank: ModeBank) -> int:
    """Filter from row t until `stop`. After a failure, `failed` is the mode."""
    while bank.t < bank.stop:
        t, mode = bank.t, bank.first
        _mix(bank, mode.run.started != 0 and mode.run.motion.dt[t, 0] > 0.0)
        while given(mode):
            mode.run.stop = t + 1
            outcome = call(bank.forward, mode.run)
            if outcome != status.DONE:
                bank.failed = mode.index
                return outcome
            mode = mode.next
        _weigh(bank)
        _show(bank, t)
        for i in range(bank.count):
            bank.probabilities[t, i] = bank.weights[i]
            bank.predicted_probabilities[t, i] = math.exp(bank.log_predicted[i])
        bank.t += 1
    return status.DONE
