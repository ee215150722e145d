"""What a bank of hypotheses remembers, as it is read and saved."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, fraction, sized, whole
from ..kernels.packing import HEADER
from .hypotheses import Hypotheses


class Memory(NamedTuple):
    """A copy of a `Bank`'s counters and of `Hypotheses.arrays`. It never changes."""

    used: int
    rows: int
    clock: float
    evidence: float
    leader: int
    outliers: float
    integers: Any
    numbers: Array
    beliefs: Array

    @classmethod
    def of(cls, hypotheses: Hypotheses) -> "Memory":
        """Copy a bank."""
        bank, (integers, numbers, beliefs) = hypotheses.bank, hypotheses.arrays
        counters = bank.count, bank.rows, bank.clock, bank.evidence, bank.leader, bank.outliers
        return cls(*counters, integers.copy(), numbers.copy(), beliefs.copy())

    def copy_to(self, hypotheses: Hypotheses) -> None:
        """Put a bank back to where this was taken."""
        bank, (integers, numbers, beliefs) = hypotheses.bank, hypotheses.arrays
        bank.count, bank.rows, bank.clock, bank.evidence, bank.leader, bank.outliers = self[:-3]
        integers[:], numbers[:], beliefs[:] = self[-3:]

    @property
    def slots(self) -> Any:
        """The slots that are in use, oldest first."""
        return self.integers[0, : self.used]

    @property
    def starts(self) -> Any:
        """The row at which each of those began."""
        return self.integers[1][self.slots]

    @property
    def shares(self) -> Array:
        """The probability of each."""
        return self.numbers[3][self.slots]

    def means_and_roots(self, n: int) -> Array:
        """Return a view of every slot's mean above its root, shape (slots, 1 + n, n)."""
        return self.beliefs[:, HEADER:].reshape(-1, 1 + n, n)

    def saved(self, n: int) -> tuple[list[float], list[Any]]:
        """Return the counters and the arrays. The beliefs go without their headers, so a file never gives a size."""
        return list(self[:-3]), [self.integers.copy(), self.numbers.copy(), self.means_and_roots(n).copy()]

    def restored(self, n: int, counters: list[Any], arrays: list[Any]) -> "Memory":
        """Return the memory that `saved` gave, which must have the sizes of this one."""
        (used, rows, clock, evidence, leader, outliers), (integers, numbers, beliefs) = counters, arrays
        slots = len(self.beliefs)
        integers = sized(np.array(integers, float), (2, slots), "the hypotheses' slots")
        if not np.array_equal(np.sort(integers[0]), np.arange(slots)):
            raise ValueError("the order of the hypotheses must name each slot once")
        if sized(beliefs, (slots, None, None), "the hypotheses' beliefs", finite=False).shape[1] == 5 * n + 4:
            beliefs = beliefs[:, [0, *range(2, n + 2)], :n]  # Version 0.1.0 saved its padding and work space too.
        sized(beliefs, (slots, 1 + n, n), "the hypotheses' beliefs", finite=False)
        sized(numbers, (5, slots), "the hypotheses' numbers", finite=False)
        if any(np.isnan(values).any() for values in (numbers, beliefs, [clock, evidence])):
            raise ValueError("the hypotheses must not hold NaN")
        return Memory(
            whole(used, "the number of hypotheses", 0, slots - 1),
            whole(rows, "rows", 0, 2**53),
            float(clock),
            float(evidence),
            whole(leader, "the leader", 0, slots - 1),
            outliers and fraction(outliers, "outliers"),
            integers.astype(np.int64),
            numbers.copy(),
            np.hstack([self.beliefs[:, :HEADER], beliefs.reshape(slots, -1)]),
        )
