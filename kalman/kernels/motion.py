"""The prediction step, and the transitions that it uses."""

import math

from .._compiled.jit import call, inline, kernel
from .._compiled.lanes import LANES
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Stack, Vector, given
from . import status
from .algebra import add, fill
from .belief import Belief, append, assign, board, board_mean, compress, fold, map_mean, map_spread
from .cholesky import Cholesky, factor


class Motion(Struct):
    """How the state moves: x ← F x + B u + noise with covariance Q."""

    n: int
    controls: int
    dt: Matrix
    u: Matrix
    F: Stack
    Q: Stack
    B: Stack
    varying: bool
    """Whether F, Q and B differ from row to row. Otherwise `supply` fills them in for the step `asked`."""
    supply: int
    asked: float
    series: "Series"  # type: ignore[name-defined]  # noqa: F821
    """For `discretise`."""

    # The last few transitions, ready for use. Each slot holds Fᵀ, then Bᵀ, then the rows of Q's root.
    slots: Stack
    steps: Vector
    ranks: Integers
    capacity: int
    filled: int
    slot: int
    cholesky: Cholesky

    correlation: Matrix
    """If given, that of the supplied Q, whatever the step. Its root, once found, need only be scaled."""
    unit_rows: Matrix
    unit_rank: int

    drift: Vector
    """What is added to F x in this step."""
    bends: Matrix
    bent: int
    """Rows of noise that stand for the curvature of a nonlinear function."""


@inline
def _is_rounded_zero(element: float, mirrored: float) -> bool:
    """Spot the likes of sin(π) in a rotation, which would spoil a diffuse start. Such pairs have no units."""
    return 0.0 < abs(element) < 1e-14 and 0.5 * abs(element) < abs(mirrored) < 2.0 * abs(element)


@inline
def _scale_root(motion: Motion, rows: Matrix, Q: Matrix) -> int:
    if motion.unit_rank == 0:
        motion.unit_rank = factor(motion.cholesky, motion.unit_rows, motion.correlation, 0.0)
    for i in range(motion.n):
        std = math.sqrt(Q[i, i])
        for j in range(motion.unit_rank):
            rows[j, i] = std * motion.unit_rows[j, i]
    return motion.unit_rank


@kernel
def _load(motion: Motion, t: int) -> int:
    """Prepare the transition of row t in the present slot."""
    n, F, Q, B, slot = motion.n, motion.F[t], motion.Q[t], motion.B[t], motion.slots[motion.slot]
    sum_of_all, largest = 0.0, 0.0
    for i in range(n):
        for j in range(n):
            slot[j, i] = 0.0 if _is_rounded_zero(F[i, j], F[j, i]) else F[i, j]
            sum_of_all += F[i, j]
        for k in range(motion.controls):
            slot[n + k, i] = B[i, k]
            sum_of_all += B[i, k]
        largest = max(largest, Q[i, i])
    if motion.supply and given(motion.correlation):
        rank, sum_of_all = _scale_root(motion, slot[n + motion.controls :], Q), sum_of_all + largest
    else:
        rank = factor(motion.cholesky, slot[n + motion.controls :], Q, 0.0)
    if rank < 0 and not motion.varying:
        # A Q that was computed as P - F P Fᵀ for a short step has small elements that are all rounding error.
        rank = factor(motion.cholesky, slot[n + motion.controls :], Q, 1e-3 * largest)
    motion.ranks[motion.slot] = rank
    return status.DONE if rank >= 0 and math.isfinite(sum_of_all) else status.BAD_TRANSITION


@kernel
def _select(motion: Motion, t: int, dt: float) -> int:
    """Make the transition over dt the present one. Slot 0 is the identity, for a step of zero."""
    for slot in range(min(motion.filled + 1, motion.capacity)):
        if motion.steps[slot] == dt:
            motion.slot = slot
            return status.DONE
    motion.slot = motion.filled % (motion.capacity - 1) + 1
    motion.filled += 1
    motion.asked, motion.steps[motion.slot] = dt, math.nan
    outcome = call(motion.supply, motion) if motion.supply else status.DONE
    if outcome == status.DONE:
        outcome = _load(motion, t)
    if outcome == status.DONE and not motion.varying:
        motion.steps[motion.slot] = dt
    return outcome


@inline
def prepare(motion: Motion, t: int) -> int:
    """Find the transition into row t, and the drift that the control adds."""
    n, dt = motion.n, motion.dt[t, 0]
    if dt != motion.steps[motion.slot]:
        outcome = _select(motion, t, dt)
        if outcome != status.DONE:
            return outcome
    if given(motion.drift):
        fill(motion.drift, motion.drift, 0, n)
        if given(motion.u) and dt > 0.0:
            for k in range(motion.controls):
                if not math.isfinite(motion.u[t, k]):
                    return status.NOT_FINITE
                add(motion.drift, motion.u[t, k], motion.slots[motion.slot, n + k], n)
    return status.DONE


@inline
def predict(belief: Belief, before: Belief, motion: Motion, passengers: bool, mean_only: bool) -> None:
    """Carry a belief through the prepared transition. `before` receives what it was."""
    n, slot = motion.n, motion.slots[motion.slot]
    if not mean_only:
        belief.width = belief.count = n
        assign(before, belief)
    elif n > LANES:
        fill(before.mean, belief.mean, n, n)
    map_mean(belief, before if n > LANES else belief, slot, n)  # One set of lanes can be multiplied in place.
    if given(motion.drift):
        add(belief.mean, 1.0, motion.drift, n)
    if passengers:
        board_mean(belief)
    if mean_only:
        return
    map_spread(belief, before, slot, n)
    if passengers:
        board(belief)
    append(belief, slot[n + motion.controls :], motion.ranks[motion.slot])
    append(belief, motion.bends, motion.bent)
    compress(belief)
    if belief.strained:
        fold(belief, n)
