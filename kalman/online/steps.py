"""One step of the filter, as pure functions of a belief."""

from typing import Any

import numpy as np

from ..arrays import floats
from ..inference.series import one_row
from ..kernels.stream import MOVE, OBSERVE
from ..model.dynamics import Dynamics
from ..model.gaussian import Gaussian
from ..model.model import Model, sensors_of
from ..models import Linear
from ..observe import Normal
from .filter import vector
from .live import NOTHING, Live

_MOST_IDLE = 16
_IDLE: dict[Any, Live] = {}
"""Filters from earlier calls, because setting one up takes far longer than a step. One that is in use is not here."""


class _Given(Dynamics):
    """The matrices of the call in hand."""

    def __init__(self, linear: Linear) -> None:
        self.matrices = linear.discrete_form()

    def discrete_form(self) -> Any:
        return self.matrices


def _size(belief: Any) -> int:
    if not isinstance(belief, Gaussian):
        raise TypeError(f"belief must be a Gaussian(mean, cov), not {belief!r}")
    return len(belief.root.mean)


def _finish(key: Any, live: Live, like: Gaussian) -> Gaussian:
    result = Gaussian.from_root(live.run.belief.root(), isinstance(like.mean, float))
    if len(_IDLE) >= _MOST_IDLE:
        _IDLE.clear()
    _IDLE[key] = live
    return result


def predict(belief: Gaussian, F: Any, Q: Any, B: Any = None, u: Any = None) -> Gaussian:
    """Return the belief about F x + B u + noise with covariance Q. A scalar F or Q is that times the identity."""
    n, F = _size(belief), floats(F, "F")
    dynamics = _Given(Linear(F * np.eye(n) if F.ndim == 0 else F, floats(Q, "Q"), B))
    shapes = tuple(() if matrix is None else matrix.shape for matrix in dynamics.matrices)
    if shapes[0] != (n, n) or max(map(len, shapes)) > 2:
        raise ValueError(f"F, Q and B must each be one matrix for {n} states, but have shapes {shapes}")
    live = _IDLE.pop(shapes, None) or Live(Model(dynamics, Normal(1.0), belief))
    vars(live.engine.structure.parts[0].dynamics).update(vars(dynamics))
    live.restart(belief.root)
    live.advance(MOVE, NOTHING, 1.0, None if u is None else vector(u, "u"), None, {})
    return _finish(shapes, live, belief)


def update(belief: Gaussian, z: Any, observation: Any, *, method: Any = None, **rows: Any) -> Gaussian:
    """Return the belief after seeing z. Unless the observation has an `H`, it is of the whole state."""
    n, sensors = _size(belief), sensors_of(observation)
    key = sensors, n, method, len(belief.root.flat)
    live = _IDLE.pop(key, None) or Live(Model(Linear(np.eye(n), 0.0), sensors, belief), method)
    rows = one_row(rows)
    live.restart(belief.root)
    live.advance(OBSERVE, live.absent(None, rows) if z is None else vector(z, "z"), 1.0, None, None, rows)
    return _finish(key, live, belief)
