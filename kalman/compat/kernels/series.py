"""The loops of `batch_filter` and `rts_smoother`."""

from ..._compiled.jit import entry, inline
from ..._compiled.structs import Struct
from ..._compiled.views import Matrix, Stack, Vector, nothing
from ...kernels.algebra import add, copy, dot, fill
from ...kernels.status import DONE
from .steps import PRESENT, SILENT, Step, copy_rows, correct, invert, product, propagate

EXHAUSTED = 1e-14
"""A predicted variance that the other elements explain to within this share is rounding error."""


class Epochs(Struct):
    """The inputs and results of each row. A failure leaves its row in t."""

    t: int
    stop: int
    update_first: bool
    fading: float
    step: Step
    updates: int
    F: Stack
    Q: Stack
    H: Stack
    R: Stack
    drift: Matrix
    z: Matrix
    means: Matrix
    covariances: Stack
    predicted_means: Matrix
    predicted_covariances: Stack


@inline
def _write(mean: Vector, cov: Matrix, step: Step) -> None:
    for i in range(step.n):
        copy(cov[i], step.states[PRESENT, i], step.n)
    copy(mean, step.states[PRESENT, step.n], step.n)


@entry
def run_epochs(run: Epochs) -> int:
    """Predict and update for each row, in either order."""
    while run.t < run.stop:
        t = run.t
        for half in range(2):
            if half == run.update_first:
                outcome = propagate(run.step, run.F[t], run.Q[t], run.drift[t], run.fading)
                _write(run.predicted_means[t], run.predicted_covariances[t], run.step)
            else:
                outcome = correct(run.step, run.z[t], run.H[t], run.R[t])
                run.updates += outcome == DONE
                _write(run.means[t], run.covariances[t], run.step)
            if outcome != DONE and outcome != SILENT:
                return outcome
        run.t += 1
    return DONE


class BackwardPass(Struct):
    """Filtered states, to be smoothed in place. Row t of the predictions is for row t + 1."""

    n: int
    rows: int
    inverted: bool
    """Whether `gains` already has the inverses in it. Otherwise it holds P Fᵀ."""
    gains: Stack
    means: Matrix
    covariances: Stack
    predicted_means: Matrix
    predicted_covariances: Stack
    work: Stack


@entry
def run_backward(run: BackwardPass) -> int:
    """Run the Rauch-Tung-Striebel recursion."""
    n, change, half = run.n, run.work[0], run.work[1]
    for t in range(run.rows - 2, -1, -1):
        gain, predicted = run.gains[t], run.predicted_covariances[t]
        if not run.inverted:
            invert(change, predicted, n, nothing(gain[0]), EXHAUSTED)
            product(half, gain, change, n, n, n)
            for i in range(n):
                copy(gain[i], half[i], n)
        copy_rows(change, run.covariances[t + 1], n, n)
        for i in range(n):
            add(change[i], -1.0, predicted[i], n)
        product(half, gain, change, n, n, n)
        fill(change[0], run.means[t + 1], n, n)
        add(change[0], -1.0, run.predicted_means[t], n)
        for i in range(n):
            run.means[t, i] += dot(gain[i], change[0], n)
            for j in range(n):
                run.covariances[t, i, j] += dot(half[i], gain[j], n)
    return DONE
