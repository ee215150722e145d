"""The dynamics of an extended filter whose subclass has its own `predict` or `predict_x`."""

import threading
from typing import Any

import numpy as np

from ..angles import wrapped
from ..arrays import Array, finite
from ..differences import STEP_SHARES, jacobian
from ..pickling import register_classes
from . import shapes
from .originals import control_for, copied, overrides, state_of

LARGE = 2.0**30
"""A probe's standard deviation, over the state's own scale. Beside it, Q costs F no digits."""
SAME = 1e-9
"""Two transitions that differ by less than this, in units of the state's scale, are one matrix and its rounding."""
_ONE_AT_A_TIME = threading.RLock()
"""Many series share a model between threads, and a user's `predict` works on the attributes of its filter."""


class Motion:
    """The functions of `models.Nonlinear`, found by running a copy of the filter's `predict` from a given state."""

    def __init__(self, kf: Any, u_is_column: bool) -> None:
        self.kf, (x, P), self.u_is_column = copied(kf), state_of(kf), u_is_column
        self.shape, self.n = np.shape(kf.x), len(x)
        self.F = finite(shapes.matrix(kf.F, P.shape, "F"), "F")
        self.Q = finite(shapes.matrix(kf.Q, P.shape, "Q"), "Q")
        self.scale = np.sqrt(np.where(np.diag(P) > 0, np.diag(P), 1.0))

    def _predict(self, x: Array, P: Array, dt: float, u: Array | None) -> tuple[Array, Array, Array]:
        """Return x, P and F as `predict` leaves them."""
        if dt != 1:
            raise ValueError(f"the filter's own predict takes no dt, so times must be 1 apart, but a step is {dt:g}")
        with _ONE_AT_A_TIME:
            kf = self.kf
            kf.x, kf.P, kf.F, kf.Q = np.array(x).reshape(self.shape), P, self.F.copy(), self.Q.copy()
            kf.predict() if u is None else kf.predict(control_for(kf, np.array(u), self.u_is_column))
            P, F = (shapes.matrix(getattr(kf, name), self.F.shape, name).copy() for name in "PF")
            return shapes.elements(kf.x, self.n, "x after predict").copy(), P, F

    def moved(self, x: Array, dt: float, u: Array | None = None) -> Array:
        """Return the state one step on."""
        return self._predict(x, np.zeros_like(self.F), dt, u)[0]

    def noise(self, x: Array, dt: float, u: Array | None = None) -> Array:
        """Return the covariance that the step adds."""
        return self._predict(x, np.zeros_like(self.F), dt, u)[1]

    def jacobian(self, x: Array, dt: float, u: Array | None = None) -> Array:
        """Return the matrix that `predict` works out to move P, or the derivative of `moved` if it works out none."""
        F = self.own_jacobian(x, dt, u)
        if F is None:
            return jacobian(lambda point: self.moved(point, dt, u), x, self.scale, self._changes(x, dt, u)[1])[0]
        return F

    def own_jacobian(self, x: Array, dt: float, u: Array | None) -> Array | None:
        """Return the matrix by which `predict` moves P, or None if it is just the F that the user's loop has to set."""
        _, Q, F = self._predict(x, np.zeros_like(self.F), dt, u)
        if overrides(self.kf, "predict"):
            F = self._recovered(x, Q, dt, u)
        return None if np.abs((F - self.F) * self.scale / self.scale[:, None]).max() < SAME else F

    def _recovered(self, x: Array, Q: Array, dt: float, u: Array | None) -> Array:
        """Return the F of F P Fᵀ + Q, which may be a local variable of `predict`.

        A P with just one variance shows one column of F up to its sign, which the motion itself then settles.
        """
        F, changes = np.zeros_like(Q), self._changes(x, dt, u)[0]
        for j, probe in enumerate(np.diag(LARGE * self.scale)):
            outer = (self._predict(x, np.outer(probe, probe), dt, u)[1] - Q) / probe[j] ** 2
            k = np.argmax(np.diag(outer) / self.scale**2)
            if outer[k, k] > 0:
                F[:, j] = outer[k] / np.copysign(np.sqrt(outer[k, k]), (outer[k] / self.scale**2) @ changes[j])
        return F

    def _changes(self, x: Array, dt: float, u: Array | None) -> tuple[Array, Array]:
        """Return the change in `moved` over a step along each axis, and marks on the angles that wrap within them."""
        steps, centre = np.diag(STEP_SHARES[0] * self.scale), self.moved(x, dt, u)
        ahead, behind = (np.array([self.moved(x + sign * step, dt, u) for step in steps]) for sign in (1, -1))
        wraps = np.isclose(np.abs(ahead + behind - 2 * centre), 2 * np.pi, rtol=STEP_SHARES[0]).any(axis=0)
        return wrapped(ahead - behind, wraps), wraps.astype(float)


register_classes()
