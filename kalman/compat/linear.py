"""filterpy's `KalmanFilter`."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, finite, floats, vector, whole
from ..pickling import register_classes
from . import shapes, steady
from .attributes import LOG_LEAST, PREDICTED, SCORES, UPDATED, Attributes, log_density
from .batch import Results, filter_epochs, smooth_epochs
from .controls import recalled, recorded
from .shapes import PerRow, Reading, elements, matrix
from .workspace import INV


class Saves(Protocol):
    """Such as filterpy's `Saver`."""

    def save(self) -> object: ...


class KalmanFilter(Attributes):
    """A linear Kalman filter with filterpy's interface. Set its attributes, then call `predict` and `update`.

    Any attribute may be assigned or edited in place at any time. A scalar `P`, `Q` or `R` is that times the identity.
    To change the number of states, assign x, P and the matrices. A call that raises an error changes nothing.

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

    def predict(
        self,
        u: ArrayLike | None = None,
        B: ArrayLike | None = None,
        F: ArrayLike | None = None,
        Q: ArrayLike | None = None,
    ) -> None:
        """Move the state one step on, under the control u. B, F and Q stand in for the attributes in this call."""
        work, held = self._work, self._held
        if len(held) > self._bare:
            work.load_state(held)
        drift, controls = None, self._controls
        if u is not None or controls:
            drift = shapes.drift(self.B if B is None else B, u, work.n)
            controls = recorded(controls, work.x, drift)
        work.predict(self.F if F is None else F, self.Q if Q is None else Q, drift, self._alpha_sq)
        if controls:
            self._controls = controls
        if len(held) > self._bare:
            self._release(PREDICTED)

    def update(self, z: Reading, R: ArrayLike | None = None, H: ArrayLike | None = None) -> None:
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

    def update_correlated(self, z: Reading, R: ArrayLike | None = None, H: ArrayLike | None = None) -> None:
        """Update, where the measurement's noise has the covariance `M` with the process noise."""
        step = self._loaded().step_for(self.H if H is None else H)
        step.M = finite(matrix(self.M, (step.n, step.m), "M"), "M")
        try:
            KalmanFilter.update(self, z, R, H)
        finally:
            step.M = None

    def update_sequential(
        self, start: int, z_i: Reading, R_i: ArrayLike | None = None, H_i: ArrayLike | None = None
    ) -> None:
        """Update by the elements of a measurement from `start` on. Their parts of z, y and K are filled in."""
        n, m, size = self._loaded().n, self.dim_z, floats(z_i, "z_i").size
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

    def predict_steadystate(self, u: ArrayLike | None = 0, B: ArrayLike | None = None) -> None:
        """Move x one step on, and leave P as it is."""
        start = vector(self.x, "x")
        drift = shapes.drift(self.B if B is None else B, u, len(start))
        self.x = steady.predicted(self.x, self.F, drift)
        self._controls = recorded(self._controls, start, drift)
        self.x_prior, self.P_prior = self.x.copy(), copy.copy(self.P)

    def update_steadystate(self, z: Reading) -> None:
        """Update x with the gain `K` as it stands, and leave P as it is."""
        if z is None:
            return self._skip()
        y = self.residual_of(z, self.x)
        self.x = steady.updated(self.x, self.K, y)
        self.z, self.y = floats(z, "z").reshape(y.shape).copy(), y
        self.x_post, self.P_post = self.x.copy(), copy.copy(self.P)
        self._release(SCORES)

    def get_prediction(
        self,
        u: ArrayLike | None = None,
        B: ArrayLike | None = None,
        F: ArrayLike | None = None,
        Q: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        """Return the x and P that `predict` would give, and change nothing."""
        trial = copy.copy(self)
        KalmanFilter.predict(trial, u, B, F, Q)
        return trial.x, trial.P

    def get_update(self, z: Reading = None) -> tuple[Array, Array]:
        """Return the x and P that `update` would give, and change nothing."""
        trial = copy.copy(self)
        KalmanFilter.update(trial, z)
        return trial.x, trial.P

    def measurement_of_state(self, x: ArrayLike) -> Array:
        """Return H x."""
        n = np.size(self.x)
        return matrix(self.H, (shapes.height(self.H, n), n), "H") @ np.atleast_1d(floats(x, "x"))

    def residual_of(self, z: Reading, x: ArrayLike | None = None) -> Array:
        """Return z less what x, by default `x_prior`, predicts for it."""
        state = elements(self.x_prior if x is None else x, np.size(self.x), "x")
        predicted = self.measurement_of_state(state)
        residual = elements(z, len(predicted), "z") - predicted
        return residual[:, None] if np.ndim(self.x) == 2 else residual

    def log_likelihood_of(self, z: Reading) -> float:
        """Return the log-density of z about H x, with the covariance `S` of the last update."""
        return LOG_LEAST if z is None else log_density(self.residual_of(z, self.x), self.S)

    def test_matrix_dimensions(
        self,
        z: Reading = None,
        H: ArrayLike | None = None,
        R: ArrayLike | None = None,
        F: ArrayLike | None = None,
        Q: ArrayLike | None = None,
    ) -> None:
        """Raise an `AssertionError` if an attribute, or an argument in its place, has a shape that cannot be used."""
        H = self.H if H is None else H
        try:
            n = self._loaded().n
            m = shapes.height(H, n)
            matrix(H, (m, n), "H")
            for name, value, size in (("F", F, n), ("Q", Q, n), ("R", R, m)):
                matrix(getattr(self, name) if value is None else value, (size, size), name)
            if z is not None:
                elements(z, m, "z")
        except ValueError as error:
            raise AssertionError(str(error)) from None

    def batch_filter(
        self,
        zs: PerRow,
        Fs: PerRow | None = None,
        Qs: PerRow | None = None,
        Hs: PerRow | None = None,
        Rs: PerRow | None = None,
        Bs: PerRow | None = None,
        us: PerRow | None = None,
        update_first: bool = False,
        saver: Saves | None = None,
    ) -> Results:
        """Predict and update for each of `zs`, in which None is missing, carrying on from the present state.

        Each of `Fs` to `us` has an entry for each row, in place of the attribute. `saver.save()` is called after each.

        Returns:
            The means and covariances after each update, and then those after each prediction.
        """
        readings = zs if isinstance(zs, np.ndarray | list) else list(getattr(zs, "values", zs))  # type: ignore[arg-type]
        work, T = self._loaded(), len(readings)
        n, start, controls = work.n, work.x.copy(), self._controls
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
            z = shapes.measurements(readings, m)
            results, observed = filter_epochs(
                work, self._alpha_sq, bool(update_first), z=z, F=F, Q=Q, H=H, R=R, drift=drift
            )
            self._release((*PREDICTED, "x_post", "P_post", *(UPDATED if observed else ())))
            if np.isnan(z[-1]).all():
                self._record_gap()
        else:
            given = {"z": readings, "F": Fs, "Q": Qs, "H": Hs, "R": Rs, "B": Bs, "u": us}
            with self._undone_on_error():
                results = self._one_by_one(given, update_first, saver)
        if T and self._controls is controls and (controls or drift.any()):  # Unless `predict` has recorded them.
            means = results[0].reshape(T, n)
            starts = means if update_first else np.vstack([start, means[:-1]])
            self._controls = recorded(controls, starts, np.broadcast_to(drift, starts.shape))
        return results

    def _one_by_one(self, given: dict[str, Any], update_first: bool, saver: Any) -> Results:
        """Go through `predict` and `update`, for a saver, a subclass, or measurements of different sizes."""
        T, n, m = len(given["z"]), self._work.n, self.dim_z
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
                error.add_note(f"in row {t}")
                raise
            if saver is not None:
                saver.save()
        return means[0], covariances[0], means[1], covariances[1]

    def rts_smoother(
        self,
        Xs: PerRow,
        Ps: PerRow,
        Fs: PerRow | None = None,
        Qs: PerRow | None = None,
        inv: Callable[[Array], ArrayLike] = INV,
        *,
        Bs: PerRow | None = None,
        us: PerRow | None = None,
    ) -> Results:
        """Smooth a filter's means and covariances. Entry t of `Fs`, `Qs`, `Bs` and `us` leads from row t - 1 to t.

        If `Xs` came from this filter, by `batch_filter` or by a loop, their controls are remembered.

        Returns:
            The smoothed means and covariances, the gains, and the covariance that each row predicts for the next.
        """
        means, n = finite(Xs, "Xs"), np.size(self.x)
        T, controls = len(means), self._controls
        if us is None and controls and T > 1 and controls.n == n and means.size == T * n:
            drift = recalled(controls, means.reshape(T, n), vector(self.x, "x"))
        else:
            drift = shapes.drifts(Bs, us, self.B, T, n)
        return smooth_epochs(means, Ps, Fs, Qs, (self.F, self.Q), drift, inv)


register_classes()
