"""One step of the filter, as pure functions of a belief."""

from typing import Any

import numpy as np

from ..arrays import floats
from ..gaussian import Gaussian
from ..model import Model
from ..models import Linear
from ..observe import Normal
from .streaming import Filter


def _size(belief: Any) -> int:
    if not isinstance(belief, Gaussian):
        raise TypeError(f"belief must be a Gaussian(mean, cov), not {belief!r}")
    return len(belief.root.mean)


def _result(live: Filter, like: Gaussian) -> Gaussian:
    return Gaussian.from_root(live.belief.root, np.ndim(like.mean) == 0)


def predict(belief: Gaussian, F: Any, Q: Any, B: Any = None, u: Any = None) -> Gaussian:
    """Return the belief about F x + B u + noise with covariance Q. A scalar F or Q is that times the identity."""
    n = _size(belief)
    live = Filter(Model(Linear(floats(F, "F") * np.eye(n) if np.ndim(F) == 0 else F, Q, B), Normal(1.0), belief))
    live.predict(u=u)
    return _result(live, belief)


def update(belief: Gaussian, z: Any, observation: Any, *, method: Any = None, **rows: Any) -> Gaussian:
    """Return the belief after seeing z. Unless the observation has an `H`, it is of the whole state."""
    live = Filter(Model(Linear(np.eye(_size(belief)), 0.0), observation, belief), method=method)
    live.update(z, **rows)
    return _result(live, belief)
