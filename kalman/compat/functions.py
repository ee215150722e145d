"""filterpy's procedural forms. Where x is a number, so are the results."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import MOST_STATES, Array, floats, whole
from . import shapes, steady
from .attributes import log_density
from .batch import Results, smooth_epochs
from .linear import KalmanFilter, Saves
from .shapes import PerRow, Reading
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


def predict(
    x: ArrayLike,
    P: ArrayLike,
    F: ArrayLike = 1,
    Q: ArrayLike = 0,
    u: ArrayLike | None = 0,
    B: ArrayLike = 1,
    alpha: float = 1.0,
) -> tuple[Array, Array]:
    """Return x and P one step on."""
    work = _workspace(x, P, 1)
    work.predict(F, Q, shapes.drift(B, u, work.n), shapes.fading(alpha))
    return _results(work)


@overload
def update(
    x: ArrayLike, P: ArrayLike, z: Reading, R: ArrayLike, H: ArrayLike | None = None, return_all: Literal[False] = False
) -> tuple[Array, Array]: ...


@overload
def update(
    x: ArrayLike, P: ArrayLike, z: Reading, R: ArrayLike, H: ArrayLike | None = None, return_all: bool = False
) -> tuple[Array, Array, Array, Array, Array, float]: ...


def update(
    x: ArrayLike, P: ArrayLike, z: Reading, R: ArrayLike, H: ArrayLike | None = None, return_all: bool = False
) -> tuple[Any, ...]:
    """Return x and P after a measurement, and with `return_all` also y, K, S and the log-likelihood."""
    H = 1 if H is None else H
    work = _workspace(x, P, H)
    if z is None or not work.update(z, H, R):
        return (x, P, None, None, None, None) if return_all else (x, P)
    if not return_all:
        return _results(work)
    y, K, S = (work.views[name].copy() for name in "yKS")
    return _results(work, y, K, S, log_density(y, S))


def predict_steadystate(x: ArrayLike, F: ArrayLike = 1, u: ArrayLike | None = 0, B: ArrayLike = 1) -> Array:
    """Return F x + B u."""
    return steady.predicted(x, F, shapes.drift(B, u, _state(x)[0].size))[()]


def update_steadystate(x: ArrayLike, z: Reading, K: ArrayLike, H: ArrayLike | None = None) -> Array:
    """Return x + K (z - H x)."""
    if z is None:
        return x  # type: ignore[return-value]
    mean, H = _state(x)[0], 1 if H is None else H
    predicted = shapes.matrix(H, (shapes.height(H, mean.size), mean.size), "H") @ mean
    return steady.updated(x, K, shapes.elements(z, len(predicted), "z") - predicted)[()]


def batch_filter(
    x: ArrayLike,
    P: ArrayLike,
    zs: PerRow,
    Fs: PerRow,
    Qs: PerRow,
    Hs: PerRow,
    Rs: PerRow,
    Bs: PerRow | None = None,
    us: PerRow | None = None,
    update_first: bool = False,
    saver: Saves | None = None,
) -> Results:
    """Run `KalmanFilter.batch_filter` from x and P."""
    n = np.size(x)
    kf = KalmanFilter(n, shapes.height(shapes.first(Hs, 1), n))
    kf.x, kf.P = x, P
    return kf.batch_filter(zs, Fs, Qs, Hs, Rs, Bs, us, update_first, saver)


def rts_smoother(
    Xs: PerRow, Ps: PerRow, Fs: PerRow, Qs: PerRow, *, Bs: PerRow | None = None, us: PerRow | None = None
) -> Results:
    """Smooth as `KalmanFilter.rts_smoother` does: entry t of `Fs` and `Qs` leads from row t - 1 to t."""
    means = floats(Xs, "Xs")
    drift = shapes.drifts(Bs, us, None, len(means), np.size(shapes.first(means, 0)))
    return smooth_epochs(means, Ps, Fs, Qs, (None, None), drift, INV)
