"""One step of the filter, as pure functions of a belief.

Plain arguments go straight to the kernel. All others, and all that fail, go through a `Filter`, which explains them.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._compiled.blueprints import Blueprint
from ..arrays import floats
from ..hints import Duration, MethodLike, Sensors, Values
from ..inference.layout import Layout, new_scratch
from ..inference.origins import lacks_origin
from ..inference.system import system_of
from ..kernels.arguments import PREDICT, UPDATE
from ..kernels.packing import DIFFUSE
from ..kernels.stream import advance_once
from ..kernels.transition import TransitionValues
from ..model.dynamics import Dynamics
from ..model.gaussian import Gaussian
from ..model.model import Model, sensors_of
from ..models import Linear, Nonlinear
from ..observe import Normal
from .feeds import plain_normal
from .filter import Filter


def _size(belief: Any) -> int:
    if not isinstance(belief, Gaussian):
        raise TypeError(f"belief must be a Gaussian(mean, cov), not {belief!r}")
    return belief.size


@functools.lru_cache(maxsize=64)
def _blueprint(n: int, m: int, controls: int) -> Any:
    """Return the plan of the scratch for one step. With m = 0 there are no sensors."""
    layout = Layout(n, controls, False, controls > 0, (0,) * n, False, False, True)
    measurement = system_of(Model(_unchanging(n), Normal(1.0, H=np.eye(max(m, 1), n)))).measurement({}, None)
    scratch = new_scratch(layout, measurement.layout(measurement.values({}), False, False, (), True) if m else None, 2)
    scratch.transition.values = TransitionValues(B=np.zeros((1, n, controls)) if controls else None)
    if m:
        scratch.sensors.stream.own = measurement.values({})
    return Blueprint(scratch)


def _advance(belief: Gaussian, scratch: Any, action: int, z: Any, u: Any, values: Any, rows: Any) -> Gaussian | None:
    packed = np.empty(len(belief.packed))
    if advance_once.call(scratch.address, belief.packed, packed, action, z, u, values, rows):
        return None
    return belief.like(packed)


def predict(
    belief: Gaussian,
    F: ArrayLike | Dynamics,
    Q: ArrayLike | None = None,
    B: ArrayLike | None = None,
    u: Values | None = None,
    *,
    dt: Duration | None = None,
    method: MethodLike = None,
) -> Gaussian:
    """Return the belief about F x + B u + noise with covariance Q. A scalar F or Q is that times the identity.

    In place of F, Q and B you may give any `Dynamics`, which then take `dt` and `method`. A Q overrides their own.
    """
    n = _size(belief)
    if isinstance(F, Model):
        raise TypeError("predict takes a matrix or a Dynamics, such as model.dynamics, and not a whole Model")
    if isinstance(F, Dynamics):
        if B is not None:
            raise TypeError("dynamics have their own B. Pass the length of the step as dt=, and the control as u=")
        live = Filter(Model(F, Normal(1.0, H=np.zeros((1, n))), belief), method=method)
        live.predict(dt, u, Q=Q)
        return moved if (moved := live.belief).rotations else belief.like(moved.packed)
    if belief.rotations:
        raise ValueError("the belief has a rotation, which no matrix F can move. Give a Dynamics in its place")
    if Q is None or dt is not None or method is not None:
        raise TypeError("a matrix F needs a Q, and takes no dt= or method=. Those go with a Dynamics in its place")
    if not belief.packed[DIFFUSE] and (
        B is None or (type(B) is np.ndarray and B.ndim == 2 and len(B) == n and B.dtype == float)
    ):
        scratch = _blueprint(n, 0, 0 if B is None else B.shape[1]).build()
        if B is not None:
            scratch.transition.values.B[0] = B
        if result := _advance(belief, scratch, PREDICT, None, u, None, {"F": F, "Q": Q}):
            return result
    F = floats(F, "F")
    dynamics = Linear(F * np.eye(n) if F.ndim == 0 else F, floats(Q, "Q"), B)
    shapes = tuple(() if matrix is None else matrix.shape for matrix in dynamics.discrete_form())
    if shapes[0] != (n, n) or max(map(len, shapes)) > 2:
        raise ValueError(f"F, Q and B must each be one matrix for {n} states, but have shapes {shapes}")
    live = Filter(Model(dynamics, Normal(1.0), belief))
    live.predict(u=u)
    return belief.like(live.belief.packed)


def update(
    belief: Gaussian, z: Values | None, observation: Sensors, *, method: MethodLike = None, **rows: Any
) -> Gaussian:
    """Return the belief after seeing z. Unless the observation has an `H`, it is of the whole state."""
    n = _size(belief)
    is_plain = method is None and not (belief.packed[DIFFUSE] or belief.rotations)
    if is_plain and (plain := plain_normal(observation, n)):
        m = n if getattr(observation, "H", None) is None else plain[0]
        if m and (result := _advance(belief, _blueprint(n, m, 0).build(), UPDATE, z, None, plain[1], rows)):
            return result
    if lacks_origin(sensors_of(observation)):
        raise ValueError("a Gaussian does not remember a first fix, so LatLon needs origin=(lat, lon) here")
    live = Filter(Model(_unchanging(n, belief.rotations), observation, belief), method=method)
    live.update(z, **rows)
    return belief.like(live.belief.packed)


@functools.lru_cache(maxsize=64)
def _unchanging(n: int, rotations: tuple[int, ...] = ()) -> Dynamics:
    return Nonlinear(lambda x, dt: x, np.zeros(n), rotations=rotations) if rotations else Linear(np.eye(n), 0.0)
