"""filterpy's `ExtendedKalmanFilter`."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, finite, floats, vector
from ..pickling import register_classes
from . import shapes, steady
from .attributes import PREDICTED, UPDATED, Attributes
from .shapes import Function, Reading


def _further(arguments: object) -> tuple[Any, ...]:
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _innovation(z: Array, expected: Array, residual: Function) -> Array:
    """Return z less what was expected, as a vector that is NaN just where z is."""
    if z.size == expected.size:
        z = z.reshape(expected.shape)
    elif residual is np.subtract:
        raise ValueError(f"z must have the {expected.size} element(s) that Hx returns, but has shape {z.shape}")
    if np.isinf(z).any():
        raise ValueError(f"z must be finite, but is {z.tolist()}")
    y = vector(residual(z.copy(), expected.copy()), "the result of residual")
    if np.isfinite(y).all() and not np.isnan(z).any():
        return y
    if y.size != z.size or not np.isfinite(y[~np.isnan(z.ravel())]).all():
        raise ValueError(f"residual must be finite for each element of z that is present, but returned {y.tolist()}")
    return np.where(np.isnan(z.ravel()), np.nan, y)


class ExtendedKalmanFilter(Attributes):
    """An extended Kalman filter with filterpy's interface. Its arguments and attributes are those of `KalmanFilter`.

    `update` takes the functions of the measurement. For nonlinear motion, override `predict_x` to move x and to set `F`
    to the Jacobian, or override `predict`.
    """

    def __init__(self, dim_x: int, dim_z: int, dim_u: int = 0) -> None:
        super().__init__(dim_x, dim_z, dim_u)
        self.B = 0

    def _drift(self, u: ArrayLike | None) -> Array:
        B = self.B
        return shapes.drift(None if np.isscalar(B) and B == 0 else B, u, self._loaded().n)

    def predict_x(self, u: Any = 0) -> None:
        """Set x to F x + B u, and leave P as it is."""
        self.x = steady.predicted(self.x, self.F, self._drift(u))

    def predict(self, u: Any = 0) -> None:
        """Move x by `predict_x`, and P by F and Q as they stand after that."""
        if getattr(self.predict_x, "__func__", None) is ExtendedKalmanFilter.predict_x:
            return self._predict_linearly(u)
        before = copy.copy(self.x)
        try:
            self.predict_x(u)
            self._loaded().predict_covariance(self.F, self.Q, self._alpha_sq)
        except Exception:
            self.x = before
            raise
        self._release(PREDICTED)

    def _predict_linearly(self, u: ArrayLike | None) -> None:
        drift = self._drift(u)
        self._work.predict(self.F, self.Q, drift, self._alpha_sq)
        self._release(PREDICTED)

    def update(
        self,
        z: Reading,
        HJacobian: Function,
        Hx: Function,
        R: ArrayLike | None = None,
        args: object = (),
        hx_args: object = (),
        residual: Callable[[Array, Array], ArrayLike] = np.subtract,
    ) -> None:
        """Take in a measurement. None, or NaN in an element, is missing.

        Args:
            z: The measurement.
            HJacobian: `HJacobian(x, *args)` is the derivative of `Hx`.
            Hx: `Hx(x, *hx_args)` is the measurement that a state would give.
            R: Stands in for the attribute in this call.
            args: A tuple of further arguments for `HJacobian`, or one argument.
            hx_args: The same for `Hx`.
            residual: Subtracts one measurement from another. Give one that wraps any angles.
        """
        values = floats(z, "z")
        if values.size and np.isnan(values).all():
            self.z, self.x_post, self.P_post = np.full((self.dim_z, 1), None), copy.copy(self.x), copy.copy(self.P)
            return
        H = HJacobian(self.x, *_further(args))
        expected = np.atleast_1d(finite(Hx(self.x, *_further(hx_args)), "the result of Hx"))
        y, work = _innovation(np.atleast_1d(values), expected, residual), self._loaded()
        H = shapes.matrix(H, (y.size, work.n), "the result of HJacobian")
        work.update_by_residual(y, H, self.R if R is None else R, self.inv)
        self._release(UPDATED)
        self.z = np.array(values, ndmin=1)

    def predict_update(
        self, z: Reading, HJacobian: Function, Hx: Function, args: object = (), hx_args: object = (), u: Any = 0
    ) -> None:
        """Predict by F and B, and update. As in filterpy, the Jacobian is taken before the prediction."""
        H = HJacobian(self.x, *_further(args))
        with self._undone_on_error():
            self._predict_linearly(u)
            ExtendedKalmanFilter.update(self, z, lambda x: H, Hx, hx_args=hx_args)


register_classes()
