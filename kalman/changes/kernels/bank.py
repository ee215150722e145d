"""A bank of filters, one for each hypothesis about the row at which the present segment began.

At each row a new hypothesis starts from the prior, and every one is weighed by how well its filter predicted the row.
When the bank is full, two neighbours that matter little and have seen much the same rows become one. Dropping the
lightest instead would lose small changes, whose evidence takes a long time to build.
"""

import math

from ..._compiled.jit import call, entry, inline, kernel
from ..._compiled.structs import Struct
from ..._compiled.views import IntegerMatrix, Integers, Matrix, Stack, Vector, given
from ...kernels import status
from ...kernels.belief import Belief, assign
from ...kernels.forward import Run

EMPTY_ROW = 0.01
"""How much a row with no observation ages a hypothesis, where any other row counts 1."""
TIE = 1e-9
"""Scores this close are equal, and the later start wins: a change within a gap is marked at the gap's end."""


class History(Struct):
    """What the backward pass needs of each row."""

    shares: Matrix
    """The probability of each slot, given the rows so far."""
    events: IntegerMatrix
    """The slot that was started or -1, the slot that was merged away or -1, and the slot that took its weight."""
    portion: Vector
    """The part of the merged weight that came from the slot that went."""
    previous: Integers
    """Where the segment began, in the best segmentation that ends with this row."""


class Bank(Struct):
    """The hypotheses. Each has a slot in the arrays; `order` lists the slots from the oldest, then the free ones."""

    run: Run
    forward: int
    """The filter's loop, as a hook."""
    fresh: Belief
    still: bool
    """Whether the prediction does nothing."""
    odds: Matrix
    """The log-odds of a change at each row."""
    outliers: float
    """The chance that a row comes from the prior and leaves the state alone."""
    history: History

    capacity: int
    count: int
    rows: int
    """How many have been seen."""
    clock: float
    evidence: float
    leader: int
    """The slot that ends the best segmentation."""

    order: Integers
    start: Integers
    beliefs: Stack
    born: Vector
    loglik: Vector
    """The evidence for the slot's own segment."""
    weight: Vector
    share: Vector
    """The probability of the slot, of which `weight` is the logarithm."""
    score: Vector
    """The log-probability of the best segmentation that ends in the slot, less the leader's."""


@inline
def _filter_row(bank: Bank, slot: int, t: int, is_new: bool) -> int:
    """Take one hypothesis through row t. The run's belief is left holding the log-density of that row."""
    run, memory = bank.run, bank.beliefs[slot]
    belief = run.belief
    belief.mean, belief.rows = memory[0], memory[2:]
    if is_new:
        assign(belief, bank.fresh)
    belief.loglik, belief.misfit, belief.count = 0.0, 0.0, belief.n
    run.t, run.stop, run.started = t, t + 1, not (is_new or bank.still != 0)
    outcome = call(bank.forward, run)
    if outcome == status.CONTRADICTION:
        belief.loglik = -math.inf
        return status.DONE
    return outcome


@inline
def _log_sum(a: float, b: float) -> float:
    return a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))


@kernel
def _weigh(bank: Bank, t: int) -> int:
    """Start a hypothesis in the first free slot, and weigh it and all the others by row t."""
    run, new = bank.run, bank.order[bank.count]
    odds = bank.odds[t, 0] if bank.rows else 0.0
    usual, stray = 0.0, -math.inf
    if odds > -math.inf or bank.outliers > 0.0:
        outcome = _filter_row(bank, new, t, True)
        if outcome != status.DONE:
            return outcome
        bank.start[new], bank.born[new], bank.loglik[new] = bank.rows, bank.clock, run.belief.loglik
        bank.weight[new] = bank.score[new] = odds + run.belief.loglik
        if bank.outliers > 0.0:
            usual, stray = math.log1p(-bank.outliers), math.log(bank.outliers) + run.belief.loglik
    for i in range(bank.count):
        slot = bank.order[i]
        outcome = _filter_row(bank, slot, t, False)
        if outcome != status.DONE:
            return outcome
        density = usual + run.belief.loglik
        if stray > density:
            assign(run.belief, run.prior)
        density = _log_sum(density, stray)
        bank.loglik[slot] += density
        bank.weight[slot] += density
        bank.score[slot] += density
    bank.count += odds > -math.inf
    return status.DONE


@kernel
def _normalise(bank: Bank) -> int:
    heaviest, best, total = -math.inf, -math.inf, 0.0
    for i in range(bank.count):
        slot = bank.order[i]
        heaviest = max(heaviest, bank.weight[slot])
        if bank.score[slot] >= best - TIE:
            best, bank.leader = bank.score[slot], slot
    if heaviest == -math.inf:
        return status.CONTRADICTION
    for i in range(bank.count):
        slot = bank.order[i]
        bank.share[slot] = math.exp(bank.weight[slot] - heaviest)
        total += bank.share[slot]
    density, scale = heaviest + math.log(total), 1.0 / total
    for i in range(bank.count):
        slot = bank.order[i]
        bank.share[slot] *= scale
        bank.weight[slot] -= density
        bank.score[slot] -= best
    bank.evidence += density
    return status.DONE


@kernel
def _merge(bank: Bank) -> tuple[int, int, float]:
    """Free a slot. Return it, the slot that takes its weight, and its portion of their sum."""
    order, cheapest, at = bank.order, math.inf, 0
    for i in range(bank.count - 1):
        older, newer = order[i], order[i + 1]
        unshared = (bank.born[newer] - bank.born[older]) / (bank.clock - bank.born[older])
        cost = min(bank.share[older], bank.share[newer]) * unshared * unshared
        if cost < cheapest:
            cheapest, at = cost, i
    kept, lost = order[at], order[at + 1]
    if bank.score[lost] >= bank.score[kept] - TIE:
        kept, lost = lost, kept
    order[at], bank.count = kept, bank.count - 1
    for i in range(at + 1, bank.count):
        order[i] = order[i + 1]
    order[bank.count] = lost
    bank.weight[kept] = _log_sum(bank.weight[kept], bank.weight[lost])
    bank.share[kept] += bank.share[lost]
    portion = bank.share[lost] / bank.share[kept] if bank.share[kept] > 0.0 else 0.0
    bank.share[lost] = 0.0
    return lost, kept, portion


@entry
def advance(bank: Bank, first: int, stop: int) -> int:
    """Take the bank through those rows of the run's tables."""
    history, sensors = bank.history, bank.run.sensors
    for t in range(first, stop):
        count, age = bank.count, EMPTY_ROW
        outcome = _weigh(bank, t)
        if outcome == status.DONE:
            outcome = _normalise(bank)
        if outcome != status.DONE:
            bank.run.t = t
            return outcome
        for i in range(sensors.m):
            age = age if math.isnan(sensors.y[t, i]) else 1.0
        bank.rows, bank.clock = bank.rows + 1, bank.clock + age
        if given(history):
            history.previous[t] = bank.start[bank.leader]
            history.events[t, 0], history.events[t, 1] = bank.order[count] if bank.count > count else -1, -1
            for slot in range(bank.capacity + 1):
                history.shares[t, slot] = bank.share[slot]
        if bank.count > bank.capacity:
            lost, kept, portion = _merge(bank)
            if given(history):
                history.events[t, 1], history.events[t, 2], history.portion[t] = lost, kept, portion
    return status.DONE


@entry
def look_back(bank: Bank) -> int:
    """Replace the history's `portion` by the probability that a segment begins at each row, given all the rows.

    `share` gathers the probability that each slot's segment reaches the present row.
    """
    history, mass, ending = bank.history, bank.share, 1.0
    for slot in range(bank.capacity + 1):
        mass[slot] = 0.0
    for t in range(bank.rows - 1, -1, -1):
        new, lost, kept = history.events[t, 0], history.events[t, 1], history.events[t, 2]
        if lost >= 0:
            mass[lost] = history.portion[t] * mass[kept]
            mass[kept] *= 1.0 - history.portion[t]
        for slot in range(bank.capacity + 1):
            mass[slot] += ending * history.shares[t, slot]
        ending = 0.0
        if new >= 0:
            ending, mass[new] = mass[new], 0.0
        history.portion[t] = ending
    return status.DONE
