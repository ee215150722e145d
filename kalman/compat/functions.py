"""filterpy's procedural forms. Where x is a number, so are the results."""

from typing import Any

import numpy as np

from ..arrays import MOST_STATES, Array, floats, whole
from . import shapes, steady
from .attributes import log_density
from .batch import Results, smooth_epochs
from .linear import KalmanFilter
from .workspace import INV, Workspace


def _state(x: Any) -> tuple[Array, tuple[int, ...]]:
    """Return x as a flat vector, and the shape that results take."""
    x = floats(x, "x")
    return shapes.elements(x, whole(x.size, "the length of x", 1, MOST_STATES), "x"), shapes.form(x)


def _workspace(x: Any, P: Any, H: Any) -> Workspace:
    """Return room that holds x and P, for one call."""
    mean, shape = _state(x)
    n = mean.size
    work = Workspace(shape, n, shapes.height(H, n) or 1)  # An H with no rows is refused by the update.
    work.x[:], work.P[:] = mean, shapes.matrix(P, (n, n), "P")
    return work


def _results(work: Workspace, *others: Any) -> tuple[Any, ...]:
    """Return x, P and any others, as numbers if x was one."""
    results = work.x.reshape(work.shape).copy(), work.P.copy(), *others
    return results if work.shape else tuple(np.ravel(result)[0] for result in results)


def predict(x: Any, P: Any, F: Any = 1, Q: Any = 0, u: Any = 0, B: Any = 1, alpha: float = 1.0) -> tuple[Any, ...]:
    """Return x and P one step on."""
    work = _workspace(x, P, 1)
    work.predict(F, Q, shapes.drift(B, u, work.n), shapes.fading(alpha))
    return _results(work)


def update(x: Any, P: Any, z: Any, R: Any, H: Any = None, return_all: bool = False) -> tuple[Any, ...]:
    """Return x and P after a measurement, and with `return_all` also y, K, S and the log-likelihood."""
    H = 1 if H is None else H
    work = _workspace(x, P, H)
    if z is None or not work.update(z, H, R):
        return (x, P, None, None, None, None) if return_all else (x, P)
    if not return_all:
        return _results(work)
    y, K, S = (work.views[name].copy() for name in "yKS")
    return _results(work, y, K, S, log_density(y, S))


def predict_steadystate(x: Any, F: Any = 1, u: Any = 0, B: Any = 1) -> Any:
    """Return F x + B u."""
    return steady.predicted(x, F, shapes.drift(B, u, _state(x)[0].size))[()]


def update_steadystate(x: Any, z: Any, K: Any, H: Any = None) -> Any:
    """Return x + K (z - H x)."""
    if z is None:
        return x
    mean, H = _state(x)[0], 1 if H is None else H
    predicted = shapes.matrix(H, (shapes.height(H, mean.size), mean.size), "H") @ mean
    return steady.updated(x, K, shapes.elements(z, len(predicted), "z") - predicted)[()]


def batch_filter(
    x: Any,
    P: Any,
    zs: Any,
    Fs: Any,
    Qs: Any,
    Hs: Any,
    Rs: Any,
    Bs: Any = None,
    us: Any = None,
    update_first: bool = False,
    saver: Any = None,
) -> Results:
    """Run `KalmanFilter.batch_filter` from x and P."""
    n = np.size(x)
    kf = KalmanFilter(n, shapes.height(Hs[0], n) if len(Hs) else 1)
    kf.x, kf.P = x, P
    return kf.batch_filter(zs, Fs, Qs, Hs, Rs, Bs, us, update_first, saver)


def rts_smoother(Xs: Any, Ps: Any, Fs: Any, Qs: Any, *, Bs: Any = None, us: Any = None) -> Results:
    """Smooth as `KalmanFilter.rts_smoother` does: entry t of `Fs` and `Qs` leads from row t - 1 to t."""
    drift = shapes.drifts(Bs, us, None, len(Xs), np.size(Xs[0]) if len(Xs) else 1)
    return smooth_epochs(Xs, Ps, Fs, Qs, (None, None), drift, INV)
