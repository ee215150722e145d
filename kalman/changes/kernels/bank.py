"""A bank of filters, one for each hypothesis about the row at which the present segment began.

At each row a new hypothesis starts from the prior, and every one is weighted by how well its filter predicted the row.
When the bank is full, two neighbours that matter little and have seen much the same rows become one. Dropping the
lightest instead would lose small changes, whose evidence takes a long time to build.
"""

import math

from ..._compiled.jit import entry, kernel
from ..._compiled.structs import Struct
from ..._compiled.views import IntegerMatrix, Integers, Matrix, Vector, given
from ...kernels import status
from ...kernels.algebra import log_sum
from ...kernels.belief import append, compress
from ...kernels.filter import step, step_once
from ...kernels.packing import LOGLIK, NIS, pack, unpack
from ...kernels.scratch import Scratch
from ...kernels.transition import select

EMPTY_ROW = 0.01
"""How much a row with no observation ages a hypothesis, where any other row counts 1."""
TIE = 1e-9
"""Scores this close are equal, and the later start wins: a change within a gap is marked at the gap's end."""


class BankRecords(Struct):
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

    scratch: Scratch
    """The one filter that steps each hypothesis in turn."""
    prior: Vector
    """The belief from which each starts, packed."""
    fresh: Integers
    fresh_prior: Matrix
    """If given, which states a change draws afresh, and their prior's mean above its root, with the others zero."""
    is_static: bool
    """Whether the prediction does nothing."""
    odds: Matrix
    """The log-odds of a change at each row."""
    outliers: float
    """The chance that a row comes from the prior and leaves the state alone."""
    records: BankRecords

    capacity: int
    count: int
    rows: int
    """How many have been seen."""
    clock: float
    """The same, with an empty row counted as `EMPTY_ROW`."""
    evidence: float
    leader: int
    """The slot that ends the best segmentation."""

    order: Integers
    start: Integers
    beliefs: Matrix
    """Packed, one in each row."""
    born: Vector
    """The `clock` at the slot's first row."""
    loglik: Vector
    """The evidence for the slot's own segment."""
    weight: Vector
    share: Vector
    """The probability of the slot, of which `weight` is the logarithm."""
    score: Vector
    """The log-probability of the best segmentation that ends in the slot, less the leader's."""


@kernel
def _carry_on(bank: Bank) -> int:
    """Predict from the best segmentation so far, and draw only the fresh states from the prior."""
    belief = bank.scratch.belief
    unpack(belief, bank.beliefs[bank.leader])
    outcome = step_once(bank.scratch, True, False)
    compress(belief)
    for i in range(belief.n):
        if bank.fresh[i]:
            belief.mean[i] = bank.fresh_prior[0, i]
            for j in range(belief.count):
                belief.root[j, i] = 0.0
    append(belief, bank.fresh_prior[1:], belief.n)
    compress(belief)
    return outcome


@kernel
def _update_all(bank: Bank, t: int) -> int:
    """Start a hypothesis in the first free slot, and update it and all the others by row t."""
    scratch, count = bank.scratch, bank.count
    belief, transition = scratch.belief, scratch.transition
    odds = bank.odds[t, 0] if bank.rows else 0.0
    as_inlier, as_outlier = 0.0, -math.inf
    if transition.may_be_edited and count:  # Ask a user's dynamics once for the row, and not for each hypothesis.
        outcome = select(transition, t, transition.dt[t, 0], False)
        if outcome != status.DONE:
            return outcome
        transition.steps[transition.slot] = transition.dt[t, 0]
    # The new one goes first, as number -1, because an outlier has its density.
    for i in range(-1 if odds > -math.inf or bank.outliers > 0.0 else 0, count):
        is_new = i < 0
        slot = bank.order[count if is_new else i]
        packed = bank.beliefs[slot]
        if is_new and count and given(bank.fresh):
            outcome = _carry_on(bank)
            if outcome != status.DONE:
                return outcome
        else:
            unpack(belief, bank.prior if is_new else packed)
        outcome = step(scratch, not (is_new or bank.is_static != 0), True)
        if not status.is_done(outcome) and outcome != status.CONTRADICTION:
            return outcome
        density = -math.inf if outcome == status.CONTRADICTION else belief.loglik
        if as_outlier > as_inlier + density:
            pack(packed, scratch.prior)
        else:
            pack(packed, belief)
        packed[LOGLIK] = packed[NIS] = 0.0  # So that the next step's are those of its own row.
        if is_new:
            bank.start[slot], bank.born[slot], bank.loglik[slot] = bank.rows, bank.clock, density
            bank.weight[slot] = bank.score[slot] = odds + density
            if bank.outliers > 0.0:
                as_inlier, as_outlier = math.log1p(-bank.outliers), math.log(bank.outliers) + density
        else:
            density = log_sum(as_inlier + density, as_outlier)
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
    bank.weight[kept] = log_sum(bank.weight[kept], bank.weight[lost])
    bank.share[kept] += bank.share[lost]
    portion = bank.share[lost] / bank.share[kept] if bank.share[kept] > 0.0 else 0.0
    bank.share[lost] = 0.0
    return lost, kept, portion


@entry
def advance(bank: Bank, first: int, stop: int) -> int:
    """Take the bank through those rows. After a failure the scratch is at the row that failed."""
    records, sensors = bank.records, bank.scratch.sensors
    bank.scratch.may_be_steady = False  # Each step is of another hypothesis, with a covariance of its own.
    for t in range(first, stop):
        bank.scratch.t, count, age = t, bank.count, EMPTY_ROW
        outcome = _update_all(bank, t)
        if outcome == status.DONE:
            outcome = _normalise(bank)
        if outcome != status.DONE:
            return outcome
        for i in range(sensors.m):
            age = age if math.isnan(sensors.y[t, i]) else 1.0
        bank.rows, bank.clock = bank.rows + 1, bank.clock + age
        if given(records):
            records.previous[t] = bank.start[bank.leader]
            records.events[t, 0], records.events[t, 1] = bank.order[count] if bank.count > count else -1, -1
            for slot in range(bank.capacity + 1):
                records.shares[t, slot] = bank.share[slot]
        if bank.count > bank.capacity:
            lost, kept, portion = _merge(bank)
            if given(records):
                records.events[t, 1], records.events[t, 2], records.portion[t] = lost, kept, portion
    return status.DONE


@entry
def backward(bank: Bank) -> int:
    """Replace the records' `portion` by the probability that a segment begins at each row, given all the rows.

    `share` gathers the probability that each slot's segment reaches the present row.
    """
    records, mass, ending = bank.records, bank.share, 1.0
    for slot in range(bank.capacity + 1):
        mass[slot] = 0.0
    for t in range(bank.rows - 1, -1, -1):
        new, lost, kept = records.events[t, 0], records.events[t, 1], records.events[t, 2]
        if lost >= 0:
            mass[lost] = records.portion[t] * mass[kept]
            mass[kept] *= 1.0 - records.portion[t]
        for slot in range(bank.capacity + 1):
            mass[slot] += ending * records.shares[t, slot]
        ending = 0.0
        if new >= 0:
            ending, mass[new] = mass[new], 0.0
        records.portion[t] = ending
    return status.DONE
