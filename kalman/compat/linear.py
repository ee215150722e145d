"""filterpy's `KalmanFilter`."""

import copy
import math
from typing import Any

import numpy as np

from ..arrays import Array, finite, floats, whole
from ..pickling import register_classes
from . import shapes, steady
from .attributes import LEAST, PREDICTED, SCORES, UPDATED, Attributes, log_density
from .batch import Results, filter_epochs, smooth_epochs
from .shapes import elements, matrix
from .workspace import INV


class KalmanFilter(Attributes):
    """A linear Kalman filter with filterpy's interface. Set its attributes, then call `predict` and `update`.

    Any attribute may be assigned or edited in place at any time. A scalar `P`, `Q` or `R` is that times the identity.
    A call that raises an error changes nothing.

    Args:
        dim_x: The number of states.
        dim_z: The number of elements in a measurement.
        dim_u: The number of elements in the control, for the record.

    Attributes:
        x, P: The state's mean, as a column or a flat vector, and its covariance. Other vectors follow x's form.
        F, Q, B: The transition, its noise, and the matrix that applies a control.
        H, R: The measurement's matrix and noise.
        M: The covariance of the process noise with the measurement's, for `update_correlated`.
        inv: The function that inverts S.
        x_prior, P_prior, x_post, P_post: The state after the last prediction, and after the last update.
        z, y, K, S, SI: The last measurement, its residual, the gain, the residual's covariance, and its inverse.
    """

    def predict(self, u: Any = None, B: Any = None, F: Any = None, Q: Any = None) -> None:
        """Move the state one step on, under the control u. B, F and Q stand in for the attributes in this call."""
        work, held = self._work, self._held
        if len(held) > self._bare:
            work.load_state(held)
        drift = None if u is None else shapes.drift(self.B if B is None else B, u, work.n)
        work.predict(self.F if F is None else F, self.Q if Q is None else Q, drift, self._alpha_sq)
        if len(held) > self._bare:
            self._release(PREDICTED)

    def update(self, z: Any, R: Any = None, H: Any = None) -> None:
        """Take in a measurement. None, or NaN in an element, is missing. R and H stand in for the attributes."""
        work, held = self._work, self._held
        if len(held) > self._bare:
            work.load_state(held)
        if z is None or not work.update(z, self.H if H is None else H, self.R if R is None else R, self.inv):
            self._skip()
        elif len(held) > self._bare:
            self._release(UPDATED)

    def _skip(self) -> None:
        """Record an update that had no measurement."""
        self.x_post, self.P_post = copy.copy(self.x), copy.copy(self.P)
        self._record_gap()

    def _record_gap(self) -> None:
        self.z, self.y = np.full((self.dim_z, 1), None), np.zeros((self.dim_z, 1))
        self._release(SCORES)

    def update_correlated(self, z: Any, R: Any = None, H: Any = None) -> None:
        """Update, where the measurement's noise has the covariance `M` with the process noise."""
        step = self._work.step_for(self.H if H is None else H)
        step.M = finite(matrix(self.M, (step.n, step.m), "M"), "M")
        try:
            KalmanFilter.update(self, z, R, H)
        finally:
            step.M = None

    def update_sequential(self, start: int, z_i: Any, R_i: Any = None, H_i: Any = None) -> None:
        """Update by the elements of a measurement from `start` on. Their parts of z, y and K are filled in."""
        n, m, size = self._work.n, self.dim_z, np.size(z_i)
        first = whole(start, "start", 0, m - size)
        part = slice(first, first + size)
        R_i = matrix(self.R, (m, m), "R")[part, part] if R_i is None else R_i
        H_i = matrix(self.H, (m, n), "H")[part] if H_i is None else elements(np.ravel(H_i), size * n, "H_i")
        kept = {name: getattr(self, name) for name in ("z", "y", "K", "S", "SI")}
        if np.shape(kept["K"]) != (n, m) or len(kept["y"]) != m:
            kept |= {"z": np.full((m, 1), None), "y": np.zeros((m, 1)), "K": np.zeros((n, m))}
        KalmanFilter.update(self, elements(z_i, size, "z_i"), R_i, H_i.reshape(size, n))
        if self.z.dtype != object:
            for name in ("z", "y"):
                kept[name][part] = getattr(self, name).reshape(kept[name][part].shape)
            kept["K"][:, part] = self.K
        self._held.update(kept)

    def predict_steadystate(self, u: Any = 0, B: Any = None) -> None:
        """Move x one step on, and leave P as it is."""
        drift = shapes.drift(self.B if B is None else B, u, self._work.n)
        self.x = steady.predicted(self.x, self.F, drift)
        self.x_prior, self.P_prior = self.x.copy(), copy.copy(self.P)

    def update_steadystate(self, z: Any) -> None:
        """Update x with the gain `K` as it stands, and leave P as it is."""
        if z is None:
            return self._skip()
        y = self.residual_of(z, self.x)
        self.x = steady.updated(self.x, self.K, y)
        self.z, self.y = floats(z, "z").reshape(y.shape).copy(), y
        self.x_post, self.P_post = self.x.copy(), copy.copy(self.P)
        self._release(SCORES)

    def get_prediction(self, u: Any = None, B: Any = None, F: Any = None, Q: Any = None) -> tuple[Array, Array]:
        """Return the x and P that `predict` would give, and change nothing."""
        trial = copy.copy(self)
        KalmanFilter.predict(trial, u, B, F, Q)
        return trial.x, trial.P

    def get_update(self, z: Any = None) -> tuple[Array, Array]:
        """Return the x and P that `update` would give, and change nothing."""
        trial = copy.copy(self)
        KalmanFilter.update(trial, z)
        return trial.x, trial.P

    def measurement_of_state(self, x: Any) -> Array:
        """Return H x."""
        n = self._work.n
        return matrix(self.H, (shapes.height(self.H, n), n), "H") @ np.atleast_1d(floats(x, "x"))

    def residual_of(self, z: Any, x: Any = None) -> Array:
        """Return z less what x, by default `x_prior`, predicts for it."""
        state = elements(self.x_prior if x is None else x, self._work.n, "x")
        predicted = self.measurement_of_state(state)
        residual = elements(z, len(predicted), "z") - predicted
        return residual[:, None] if np.ndim(self.x) == 2 else residual

    def log_likelihood_of(self, z: Any) -> float:
        """Return the log-density of z about H x, with the covariance `S` of the last update."""
        return math.log(LEAST) if z is None else log_density(self.residual_of(z, self.x), self.S)

    def test_matrix_dimensions(self, z: Any = None, H: Any = None, R: Any = None, F: Any = None, Q: Any = None) -> None:
        """Raise an `AssertionError` if an attribute, or an argument in its place, has a shape that cannot be used."""
        n, H = self._work.n, self.H if H is None else H
        m = shapes.height(H, n)
        try:
            elements(self.x, n, "x")
            matrix(H, (m, n), "H")
            for name, value, size in (("P", None, n), ("F", F, n), ("Q", Q, n), ("R", R, m)):
                matrix(getattr(self, name) if value is None else value, (size, size), name)
            if z is not None:
                elements(z, m, "z")
        except ValueError as error:
            raise AssertionError(str(error)) from None

    def batch_filter(
        self,
        zs: Any,
        Fs: Any = None,
        Qs: Any = None,
        Hs: Any = None,
        Rs: Any = None,
        Bs: Any = None,
        us: Any = None,
        update_first: bool = False,
        saver: Any = None,
    ) -> Results:
        """Predict and update for each of `zs`, in which None is missing, carrying on from the present state.

        Each of `Fs` to `us` has an entry for each row, in place of the attribute. `saver.save()` is called after each.

        Returns:
            The means and covariances after each update, and then those after each prediction.
        """
        work, T = self._work, len(zs)
        n, zs = work.n, zs if isinstance(zs, np.ndarray | list) else list(getattr(zs, "values", zs))
        work.load_state(self._held)
        F, Q = shapes.stack(Fs, self.F, T, (n, n), "Fs"), shapes.stack(Qs, self.Q, T, (n, n), "Qs")
        drift = shapes.drifts(Bs, us, self.B, T, n)
        is_list = Hs is not None and not shapes.is_single(Hs, (self.dim_z, n))
        designs = shapes.per_epoch(Hs, T, "Hs") if is_list else [Hs]
        designs = designs[:1] if isinstance(designs, np.ndarray) and designs.ndim > 1 else designs
        sizes = {shapes.height(self.H if H is None else H, n) for H in designs}
        methods = (self.predict, KalmanFilter.predict), (self.update, KalmanFilter.update)
        is_plain = self.inv is INV and all(getattr(own, "__func__", None) is base for own, base in methods)
        if T and saver is None and is_plain and len(sizes) == 1:
            (m,) = sizes
            H, R = shapes.stack(Hs, self.H, T, (m, n), "Hs"), shapes.stack(Rs, self.R, T, (m, m), "Rs")
            z = shapes.measurements(zs, m)
            results, observed = filter_epochs(
                work, self._alpha_sq, bool(update_first), z=z, F=F, Q=Q, H=H, R=R, drift=drift
            )
            self._release((*PREDICTED, "x_post", "P_post", *(UPDATED if observed else ())))
            if np.isnan(z[-1]).all():
                self._record_gap()
        else:
            given = {"z": zs, "F": Fs, "Q": Qs, "H": Hs, "R": Rs, "B": Bs, "u": us}
            results = self._one_by_one(given, update_first, saver)
        self._controls = (results[0].copy(), np.roll(drift, bool(update_first), axis=0)) if drift.any() else None
        return results

    def _one_by_one(self, given: dict[str, Any], update_first: bool, saver: Any) -> Results:
        """Go through `predict` and `update`, for a saver, a subclass, or measurements of different sizes."""
        T, n, m, before = len(given["z"]), self._work.n, self.dim_z, copy.copy(self)
        single = {"F": (n, n), "Q": (n, n), "H": (m, n), "R": (m, m), "B": (n, self.dim_u)}
        for name, values in given.items():
            is_shared = values is None or (name in single and shapes.is_single(values, single[name]))
            given[name] = [values] * T if is_shared else shapes.per_epoch(values, T, name + "s")
        means, covariances = np.empty((2, T, *np.shape(self.x))), np.empty((2, T, n, n))
        for t, (z, F, Q, H, R, B, u) in enumerate(zip(*given.values(), strict=True)):
            try:
                for predicting in (0, 1) if update_first else (1, 0):
                    self.predict(u=u, B=B, F=F, Q=Q) if predicting else self.update(z, R=R, H=H)
                    means[predicting, t], covariances[predicting, t] = self.x, matrix(self.P, (n, n), "P")
            except (ValueError, TypeError) as error:
                self._release(SCORES)
                self._held.update(vars(before))
                error.add_note(f"in row {t}")
                raise
            if saver is not None:
                saver.save()
        return means[0], covariances[0], means[1], covariances[1]

    def rts_smoother(
        self, Xs: Any, Ps: Any, Fs: Any = None, Qs: Any = None, inv: Any = INV, *, Bs: Any = None, us: Any = None
    ) -> Results:
        """Smooth a filter's means and covariances. Entry t of `Fs`, `Qs`, `Bs` and `us` leads from row t - 1 to t.

        If `Xs` came from this filter's last `batch_filter`, its controls are remembered.

        Returns:
            The smoothed means and covariances, the gains, and the covariance that each row predicts for the next.
        """
        drift = shapes.drifts(Bs, us, self.B, len(Xs), self._work.n)
        if us is None and self._controls and np.array_equal(Xs, self._controls[0]):
            drift = self._controls[1]
        return smooth_epochs(Xs, Ps, Fs, Qs, (self.F, self.Q), drift, inv)


register_classes()
