"""Finding the F, Q and B of a step, and keeping the last few ready for use."""

import math

import numpy as np

from .._compiled.jit import call, inline, kernel, quick_entry
from .._compiled.lanes import LANES, aligned
from .._compiled.objects import address, read_covariance, read_matrix
from .._compiled.references import Object
from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Stack, Vector, as_matrix, given
from . import status
from .algebra import add, fill, padded
from .cholesky import Cholesky, factor
from .discretise import PowerSeries, discretise

MOST_SLOTS, SLOT_NUMBERS = 12, 200_000
"""How many distinct steps are kept: enough for times on a grid, if their matrices are small enough to stay in cache."""
ROUNDED_VARIANCE = 1e-3
"""In a Q that was computed as P - F P Fᵀ for a short step, elements below this share of the largest are all error."""


class TransitionValues(Struct):
    """How the state moves: x ← F x + B u + noise with covariance Q. It never changes."""

    series: PowerSeries
    """For dynamics in continuous time. The others have their matrices for a step of 1, perhaps one for each row."""
    F: Stack
    Q: Stack
    B: Stack
    rows: int
    """How many rows that is, or zero."""
    volatile: bool
    """Whether a function must be asked at every step."""


class Transition(Struct):
    """The step into the present row."""

    n: int
    controls: int
    values: TransitionValues
    dt: Matrix
    u: Matrix
    F: Stack
    Q: Stack
    """If given, these take the place of the model's."""
    overridden: bool
    may_be_edited: bool
    """Whether the user may change the dynamics between one step and the next."""
    supply: int
    asked: float
    """A hook that fills in `matrices` for that step, where the values cannot."""
    matrices: Matrix
    """F, Q and B, one below another."""

    slots: Stack
    """Each holds Fᵀ, then Bᵀ, then the rows of Q's root. Slot 0 is the identity, for a step of zero."""
    steps: Vector
    ranks: Integers
    capacity: int
    filled: int
    slot: int
    drift: Vector
    """If given, what is added to F x."""

    cholesky: Cholesky
    unit_rank: int
    """Once it is not zero, `cholesky.root` is that of the series' correlation."""
    work: Stack

    def __init__(self, n: int, controls: int, slots: int, drifts: bool) -> None:
        capacity = max(2, min(slots, SLOT_NUMBERS // n**2))
        super().__init__(n=n, controls=controls, capacity=capacity, slots=aligned(capacity, 2 * n + controls, n))
        self.steps, self.ranks, self.cholesky = np.zeros(capacity), np.zeros(capacity, np.int64), Cholesky(n)
        self.matrices, self.work = aligned(3 * n, max(n, controls)), aligned(2, n, max(n, controls))
        self.slots[0, range(n), range(n)] = 1.0
        self.drift = aligned(n) if drifts else None

    @classmethod
    def abreast(cls, n: int, drifts: bool) -> "Transition":
        """Return one slot, for the caller to fill with the steps of series abreast."""
        transition = cls(n, 0, 1, False)
        transition.slots, transition.drift = aligned(1, 2 * n, n * LANES), aligned(n * LANES) if drifts else None
        return transition


@quick_entry
def receive(transition: Transition, first: int, size: int, F: Object, Q: Object) -> bool:
    """Take one part's F and Q from Python, if they are plain and of that size."""
    matrices, stride = transition.matrices, padded(max(transition.n, transition.controls))
    F_block, Q_block = matrices[first][first:], matrices[transition.n + first][first:]
    return read_matrix(as_matrix(F_block, stride), address(F), size, size) and read_covariance(
        as_matrix(Q_block, stride), address(Q), size
    )


@inline
def noise_root(transition: Transition) -> Matrix:
    """Return the rows of the root of the present Q."""
    return transition.slots[transition.slot][transition.n + transition.controls :]


@kernel
def _scale_root(transition: Transition, Q: Matrix) -> int:
    root, unit_root = noise_root(transition), transition.cholesky.root
    if transition.unit_rank == 0:
        transition.unit_rank = factor(transition.cholesky, unit_root, transition.values.series.correlation, 0.0)
    for i in range(transition.n):
        std = math.sqrt(Q[i, i])
        for j in range(transition.unit_rank):
            root[j, i] = std * unit_root[j, i]
    return transition.unit_rank


@kernel
def load_noise(transition: Transition, Q: Matrix, is_from_series: bool) -> int:
    """Put the root of Q into the present slot."""
    largest = 0.0
    for i in range(transition.n):
        largest = max(largest, Q[i, i])
    if is_from_series and transition.values.series.has_correlation:
        rank = _scale_root(transition, Q)
    else:
        rank = factor(transition.cholesky, noise_root(transition), Q, 0.0)
    if rank < 0 and not (given(transition.Q) or transition.values.rows):
        rank = factor(transition.cholesky, noise_root(transition), Q, ROUNDED_VARIANCE * largest)
    transition.ranks[transition.slot] = rank
    return status.DONE if rank >= 0 and math.isfinite(largest) else status.BAD_TRANSITION


@quick_entry
def select(transition: Transition, t: int, dt: float, as_at_first: bool) -> int:
    """Make the step of dt into row t the present one. `as_at_first` takes a step of 1, and asks no function."""
    n, values, matrices = transition.n, transition.values, transition.matrices
    volatile = transition.overridden or transition.may_be_edited or values.volatile or values.rows
    is_instant = dt == 0.0 and transition.overridden != 0  # Only what the call brings moves the state.
    for slot in range(0 if is_instant else 1 if volatile else min(transition.filled + 1, transition.capacity)):
        if transition.steps[slot] == dt:
            transition.slot = slot
            return status.DONE
    transition.slot = transition.filled % (transition.capacity - 1) + 1
    transition.filled += 1
    transition.asked, transition.steps[transition.slot] = dt, math.nan
    F, Q, B, is_from_series = matrices, matrices[n:], matrices[2 * n :], False
    own_F, own_Q = as_at_first or not given(transition.F), as_at_first or not given(transition.Q)
    if is_instant:
        for i in range(3 * n):
            fill(matrices[i], matrices[i], 0, max(n, transition.controls))
        for i in range(n):
            matrices[i, i] = 1.0
    elif given(values.series):
        discretise(values.series, dt, matrices, transition.work)
        is_from_series = own_Q
    elif (
        as_at_first
        or (dt == 1.0 and not (values.volatile or transition.may_be_edited))
        or not (own_F or own_Q or transition.controls)
    ):
        F, Q, B = values.F[t], values.Q[t], values.B[t]
    elif call(transition.supply, transition) != status.DONE:
        return status.FUNCTION_FAILED
    F, Q = F if own_F else transition.F[t], Q if own_Q else transition.Q[t]
    slot, sum_of_all = transition.slots[transition.slot], 0.0
    for i in range(n):
        for j in range(n):
            slot[j, i] = F[i, j]
            sum_of_all += F[i, j]
        for k in range(transition.controls):
            slot[n + k, i] = B[i, k]
            sum_of_all += B[i, k]
    if load_noise(transition, Q, is_from_series) != status.DONE or not math.isfinite(sum_of_all):
        return status.BAD_TRANSITION
    if not volatile:
        transition.steps[transition.slot] = dt
    return status.DONE


@inline
def prepare(transition: Transition, t: int) -> int:
    """Find the step into row t, and the drift that the control adds."""
    n, dt = transition.n, transition.dt[t, 0]
    if dt != transition.steps[transition.slot] or transition.overridden:
        outcome = select(transition, t, dt, False)
        if outcome != status.DONE:
            return outcome
    if given(transition.drift):
        fill(transition.drift, transition.drift, 0, n)
        if given(transition.u) and dt > 0.0:
            for k in range(transition.controls):
                if not math.isfinite(transition.u[t, k]):
                    return status.NOT_FINITE
                add(transition.drift, transition.u[t, k], transition.slots[transition.slot, n + k], n)
    return status.DONE
