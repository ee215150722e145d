"""One step of the method of scoring: Newton's step, with the average information in place of minus the Hessian.

It is taken in the variances themselves, and not in their coordinates, so that one can rise or fall a hundredfold at
once. Near the peak the information is corrected by how the gradient changed over the last steps, as in BFGS.
"""

import math

import numpy as np

from ..._compiled.jit import kernel, quick_entry
from ..._compiled.lanes import aligned
from ..._compiled.structs import Struct
from ..._compiled.views import Integers, Matrix, Vector
from ...kernels.algebra import add, copy, dot, fill, scale

PLAIN, VARIANCE, UNBOUNDED, HELD = range(4)
"""What a coordinate is. A variance goes as sinh² of it, and an unbounded one has no known scale."""
FARTHEST_FALL, LONGEST_STEP = 0.01, 0.5
"""A step leaves at least the first share of a variance, and moves no plain coordinate by more than the second."""
MEMORY = 4
"""The most steps that correct the information."""
RIDGE = 1e-9
"""Added to the information's correlations, for parameters that cannot be told apart."""


class Scoring(Struct):
    """A climb in `size` coordinates. Its vectors and matrices are in the variances, where there are any."""

    size: int
    kinds: Integers
    blind: float
    """The information that a coordinate is taken to have if the average one knows nothing of it."""
    step: Vector
    gradient: Vector
    moves: Matrix
    changes: Matrix
    count: int
    """The steps that have been remembered, and the gradient before each less that after it."""
    matrix: Matrix
    system: Matrix
    slopes: Vector
    factors: Vector
    floors: Vector
    product: Vector

    def __init__(self, kinds: Integers, blind: float) -> None:
        size = len(kinds)
        super().__init__(size=size, kinds=kinds, blind=blind)
        rows = aligned(6 + 2 * MEMORY + 2 * size, size + 1)
        self.step, self.gradient, self.slopes, self.factors, self.floors, self.product = rows[:6]
        self.moves, self.changes, self.matrix, self.system = np.split(rows[6:], [MEMORY, 2 * MEMORY, 2 * MEMORY + size])


@kernel
def eliminate(system: Matrix, size: int) -> None:
    """Solve a positive definite system, by Gauss and Jordan. Its last column has the right side, then the solution."""
    for i in range(size):
        scale(system[i], 1.0 / system[i, i], system[i], size + 1)
        for row in range(size):
            if row != i:
                add(system[row], -system[row, i], system[i], size + 1)


@kernel
def _expect(scoring: Scoring, z: Vector, gradient: Vector, information: Matrix, squares: Vector) -> None:
    """Lean towards the expected information, which is the better guide for a variance that is far out.

    It differs from the average one as the two halves of that variance's derivative do.
    """
    size, slopes, factors = scoring.size, scoring.slopes, scoring.factors
    for i in range(size):
        is_variance, ratio = scoring.kinds[i] == VARIANCE, 1.0 - 2.0 * gradient[i] / squares[i]
        slopes[i] = math.inf if scoring.kinds[i] == HELD else math.sinh(2.0 * z[i]) if is_variance else 1.0
        factors[i] = (math.sqrt(ratio) if is_variance and 0.0 < ratio < math.inf else 1.0) / slopes[i]
        scoring.floors[i] = (FARTHEST_FALL - 1.0) * math.sinh(z[i]) ** 2 if is_variance else -math.inf
    for i in range(size):
        for j in range(size):
            scoring.matrix[i, j] = information[i, j] * factors[i] * factors[j]
        scoring.matrix[i, i] *= 1.0 + RIDGE
        if not scoring.matrix[i, i] > 0.0:
            scoring.matrix[i, i] = 1.0 if scoring.kinds[i] == HELD else scoring.blind / slopes[i] ** 2


@kernel
def _correct(scoring: Scoring) -> None:
    size, product = scoring.size, scoring.product
    for k in range(max(scoring.count - MEMORY, 0), scoring.count):
        move, change = scoring.moves[k % MEMORY], scoring.changes[k % MEMORY]
        for i in range(size):
            product[i] = dot(scoring.matrix[i], move, size)
        found, expected = dot(move, change, size), dot(move, product, size)
        for i in range(size if found > 0.0 else 0):
            add(scoring.matrix[i], change[i] / found, change, size)
            add(scoring.matrix[i], -product[i] / expected, product, size)


@kernel
def _solve(scoring: Scoring) -> None:
    """Find the step. The element that would fall furthest below its floor is held there, and the rest solved again."""
    size, step, system, pull = scoring.size, scoring.step, scoring.system, scoring.product
    copy(pull, scoring.gradient, size)
    for _ in range(size + 1):
        for i in range(size):
            fill(system[i], scoring.matrix[i], size, size + 1)
            system[i, size] = pull[i]
        eliminate(system, size)
        worst, furthest = -1, 1.0
        for i in range(size):
            step[i] = system[i, size]
            if step[i] / scoring.floors[i] > furthest:
                worst, furthest = i, step[i] / scoring.floors[i]
        if worst < 0:
            return
        fill(scoring.matrix[worst], pull, 0, size)
        scoring.matrix[worst, worst], pull[worst], scoring.floors[worst] = 1.0, scoring.floors[worst], -math.inf


@quick_entry
def propose(
    scoring: Scoring, z: Vector, gradient: Vector, information: Matrix, squares: Vector, remembers: bool
) -> float:
    """Find the step from z, and return what it should gain. If it `remembers`, the last step is to correct this one."""
    size, place, longest = scoring.size, scoring.count % MEMORY, LONGEST_STEP
    _expect(scoring, z, gradient, information, squares)
    for i in range(size):
        scoring.moves[place, i], scoring.changes[place, i] = scoring.step[i], scoring.gradient[i]
        scoring.gradient[i] = gradient[i] / scoring.slopes[i]
        scoring.changes[place, i] -= scoring.gradient[i]
    scoring.count = scoring.count + 1 if remembers else 0
    _correct(scoring)
    _solve(scoring)
    gain = 0.5 * dot(scoring.step, scoring.gradient, size)
    for i in range(size):
        longest = max(longest, abs(scoring.step[i]) if scoring.kinds[i] == PLAIN else 0.0)
    scale(scoring.step, LONGEST_STEP / longest, scoring.step, size)
    return gain


@quick_entry
def take(scoring: Scoring, z: Vector, share: float, target: Vector) -> None:
    """Shorten the step to that share, and write where it leads from z."""
    scale(scoring.step, share, scoring.step, scoring.size)
    for i in range(scoring.size):
        if scoring.kinds[i] == VARIANCE:
            target[i] = math.asinh(math.sqrt(math.sinh(z[i]) ** 2 + scoring.step[i]))
        else:
            target[i] = z[i] + scoring.step[i]
