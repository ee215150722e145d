"""Whole series, in filterpy's terms."""

from typing import Any

import numpy as np

from .._compiled.lanes import aligned
from ..arrays import Array, at, finite
from .kernels.series import BackwardPass, Epochs, run_backward, run_epochs
from .shapes import stack
from .workspace import INV, Workspace

Results = tuple[Array, Array, Array, Array]


def filter_epochs(work: Workspace, fading: float, update_first: bool, **tables: Array) -> tuple[Results, bool]:
    """Filter from the present state, and say whether any row was observed. A failure changes nothing."""
    T, n, step = len(tables["z"]), work.n, work.step_for(tables["H"][0])
    results = np.empty((T, n)), np.empty((T, n, n)), np.empty((T, n)), np.empty((T, n, n))
    run = Epochs(step=step, stop=T, fading=fading, update_first=update_first, **tables)
    run.means, run.covariances, run.predicted_means, run.predicted_covariances = results
    before = work.states.copy(), step.record.copy()
    if outcome := run_epochs.call(run.address):
        inputs = {"B u" if name == "drift" else name: at(table, run.t) for name, table in tables.items()}
        error = work.failure(outcome, inputs, f"in row {run.t}, ")
        work.states[...], step.record[...] = before
        raise error
    if run.updates and step is not work.step:
        work.arrange(work.shape, step)
    shape = (T, *work.shape)
    return (results[0].reshape(shape), results[1], results[2].reshape(shape), results[3]), run.updates > 0


def smooth_epochs(Xs: Any, Ps: Any, Fs: Any, Qs: Any, defaults: tuple[Any, Any], drift: Array, inv: Any) -> Results:
    """Return the smoothed means and covariances, the gains, and the covariance that each row predicts for the next."""
    means, covariances = finite(Xs, "Xs").copy(), finite(Ps, "Ps").copy()
    T, n = len(means), drift.shape[1]
    if means.size != T * n or covariances.size != T * n * n or len(covariances) != T:
        raise ValueError(
            f"Xs and Ps must have a mean and a covariance of {n} states for each row, but have shapes {means.shape} "
            f"and {covariances.shape}"
        )
    x, P = means.reshape(T, n), covariances.reshape(T, n, n)
    tables = stack(Fs, defaults[0], T, (n, n), "Fs"), stack(Qs, defaults[1], T, (n, n), "Qs"), drift
    F, Q, drift = (finite(t[len(t) > 1 :], name) for t, name in zip(tables, ("Fs", "Qs", "B u"), strict=True))
    gains, predicted = np.zeros_like(P), P.copy()
    gains[:-1] = P[:-1] @ F.mT
    predicted[:-1] = F @ gains[:-1] + Q
    run = BackwardPass(n=n, rows=T, gains=gains, means=x, covariances=P, predicted_covariances=predicted)
    run.predicted_means, run.work = (F @ x[:-1, :, None])[:, :, 0] + drift, aligned(2, n, n)
    if inv is not INV:
        run.inverted = True
        for t in range(T - 1):
            gains[t] = gains[t] @ inv(predicted[t].copy())
    run_backward.call(run.address)
    return means, covariances, gains, predicted.reshape(covariances.shape)
