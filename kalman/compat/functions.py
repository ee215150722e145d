"""filterpy's procedural forms. Where x is a number, so are the results."""

import threading
from typing import Any

import numpy as np

from . import shapes
from .batch import Results, smooth_epochs
from .linear import KalmanFilter

_KEPT = threading.local()


def _filter(x: Any, **attributes: Any) -> KalmanFilter:
    """Return this thread's filter for such states. Making one takes far longer than a step."""
    n, kept = np.size(x), vars(_KEPT)
    if kept.get("n") != n:
        kept["filter"], kept["n"] = KalmanFilter(n, 1), n
    for name, value in (attributes | {"x": x}).items():
        setattr(kept["filter"], name, value)
    return kept["filter"]


def _like(x: Any, *results: Any) -> tuple[Any, ...]:
    return results if np.ndim(x) else tuple(np.ravel(result)[0] for result in results)


def predict(x: Any, P: Any, F: Any = 1, Q: Any = 0, u: Any = 0, B: Any = 1, alpha: float = 1.0) -> tuple[Any, ...]:
    """Return x and P one step on."""
    kf = _filter(x, P=P, F=F, Q=Q, B=B, alpha=alpha)
    kf.predict(u)
    return _like(x, kf.x, kf.P)


def update(x: Any, P: Any, z: Any, R: Any, H: Any = None, return_all: bool = False) -> tuple[Any, ...]:
    """Return x and P after a measurement, and with `return_all` also y, K, S and the log-likelihood."""
    kf = _filter(x, P=P, R=R, H=1 if H is None else H)
    kf.update(z)
    if kf.z.dtype == object:
        return (x, P, None, None, None, None) if return_all else (x, P)
    return _like(x, kf.x, kf.P, kf.y, kf.K, kf.S, kf.log_likelihood) if return_all else _like(x, kf.x, kf.P)


def predict_steadystate(x: Any, F: Any = 1, u: Any = 0, B: Any = 1) -> Any:
    """Return F x + B u."""
    kf = _filter(x, F=F, B=B)
    kf.predict_steadystate(u)
    return _like(x, kf.x)[0]


def update_steadystate(x: Any, z: Any, K: Any, H: Any = None) -> Any:
    """Return x + K (z - H x)."""
    kf = _filter(x, K=K, H=1 if H is None else H)
    kf.update_steadystate(z)
    return _like(x, kf.x)[0]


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
    return smooth_epochs(Xs, Ps, Fs, Qs, (None, None), drift, np.linalg.inv)
