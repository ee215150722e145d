"""One step of a stream's bank, which can be taken back."""

import math

from ..._compiled.jit import kernel, quick_entry
from ..._compiled.objects import NONE, address, known, read_vector
from ..._compiled.references import Object
from ..._compiled.structs import Struct
from ...kernels import status
from ...kernels.algebra import copy
from .bank import Bank, advance

MOST_OUTLIERS = 0.05
"""After a long step a change is all but certain, but an outlier is no likelier than this."""


class Steps(Struct):
    """A bank that is fed one row at a time."""

    bank: Bank
    earlier: Bank
    """A copy of it from the start of the last step that was tried."""
    belief_size: int
    log_no_change: float
    """Over one unit of time."""
    outliers_follow: bool
    """Whether an outlier is as likely as a change is in the step."""


@kernel
def _copy(target: Bank, source: Bank, belief_size: int) -> None:
    slots = source.capacity + 1
    target.count, target.rows, target.clock = source.count, source.rows, source.clock
    target.evidence, target.leader, target.outliers = source.evidence, source.leader, source.outliers
    for slot in range(slots):
        target.order[slot], target.start[slot] = source.order[slot], source.start[slot]
    copy(target.born, source.born, slots)
    copy(target.loglik, source.loglik, slots)
    copy(target.weight, source.weight, slots)
    copy(target.share, source.share, slots)
    copy(target.score, source.score, slots)
    copy(target.beliefs[0], source.beliefs[0], slots * belief_size)


@quick_entry
def take_step(steps: Steps, z: Object, dt: float, log_jacobian: float) -> int:
    """Take in z, or if that is None the row in hand. After a failure, the step must be taken back."""
    bank, scratch = steps.bank, steps.bank.scratch
    _copy(steps.earlier, bank, steps.belief_size)
    if address(z) != known(NONE) and not read_vector(scratch.sensors.y[0], address(z), scratch.sensors.m):
        return status.UNREADABLE
    log_no_change = dt * steps.log_no_change
    chance = -math.expm1(log_no_change)
    scratch.transition.dt[0, 0], bank.odds[0, 0] = dt, math.log(chance) - log_no_change if chance else -math.inf
    if steps.outliers_follow and dt:
        bank.outliers = min(chance, MOST_OUTLIERS)
    bank.evidence += log_jacobian + (log_no_change if bank.rows else 0.0)
    return advance(bank, 0, 1)


@quick_entry
def take_back(steps: Steps, rows: int) -> None:
    """Undo a step that began after so many rows, if it got as far as changing anything."""
    if steps.earlier.rows == rows:
        _copy(steps.bank, steps.earlier, steps.belief_size)


@quick_entry
def share_since(bank: Bank, within: int) -> float:
    """Return the probability that the segment began in the last so many rows, and not at the very first."""
    total, i, earliest = 0.0, bank.count - 1, max(1, bank.rows - within)
    while i >= 0 and bank.start[bank.order[i]] >= earliest:
        total, i = total + bank.share[bank.order[i]], i - 1
    return min(1.0, total)
