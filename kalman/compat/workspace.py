"""The memory that a `KalmanFilter`, or one call of a function, shares with the kernels."""

import functools
from typing import Any

import numpy as np

from .._compiled.blueprints import Blueprint
from ..arrays import MOST_STATES, Array, vector, whole
from ..lazy import cached_property
from .kernels import steps
from .shapes import elements, form, height, matrix

INV = np.linalg.inv


@functools.lru_cache(maxsize=64)
def _blueprint(n: int, m: int) -> Blueprint[steps.Step]:
    return Blueprint(steps.Step(n, m))


class Workspace:
    """A state, with room for updates of each size that it has met.

    Attributes:
        shape: That of x, whose form the other vectors follow.
        step: The room of the last update.
        x, P: Views of the state, with x flat.
    """

    def __init__(self, shape: tuple[int, ...], n: int, m: int) -> None:
        self._allocate(shape, n, m)

    def _allocate(self, shape: tuple[int, ...], n: int, m: int) -> None:
        self.shape, self.n, self.step = shape, n, _blueprint(n, m).build()
        self._steps, self.states = {m: self.step}, self.step.states
        self.x, self.P = self.states[steps.PRESENT, n, :n], self.states[steps.PRESENT, :n, :n]

    @cached_property
    def views(self) -> dict[str, Array]:
        """Where the value of each attribute that the kernels write is to be found, in filterpy's shape."""
        n, m, record = self.n, self.step.m, self.step.record[:, : self.step.m]
        views = {"K": record[:n], "S": record[n : n + m], "SI": record[n + m : -2]}
        views["y"], views["z"] = (row[:, None] if len(self.shape) == 2 else row for row in record[-2:])
        for suffix, state in zip(("", "_prior", "_post"), self.states, strict=True):
            views["x" + suffix], views["P" + suffix] = state[n, :n].reshape(self.shape), state[:n, :n]
        return views

    def arrange(self, shape: tuple[int, ...], step: steps.Step) -> None:
        """Give vectors the form of an x of that shape, and show the results of that step."""
        self.shape, self.step = shape, step
        vars(self).pop("views", None)

    def step_for(self, H: Any) -> steps.Step:
        """Return the room for an update through H."""
        m = height(H, self.n)
        if not m:
            raise ValueError(f"H must have at least one row, but has shape {np.shape(H)}")
        if m not in self._steps:
            self._steps[m] = _blueprint(self.n, m).build()
            self._steps[m].states = self.states
        return self._steps[m]

    def load_state(self, held: dict[str, Any]) -> None:
        """Copy in x and P, if the user has them."""
        if "x" in held:
            x = held["x"]
            if type(x) is not np.ndarray or x.shape != self.shape or x.dtype.kind != "f":
                x = self._adopt(x, held)
            self.views["x"][...] = x
        if "P" in held:
            self.P[...] = matrix(held["P"], (self.n, self.n), "P")

    def _adopt(self, x: Any, held: dict[str, Any]) -> Array:
        """Check an x, and take on its form and its length. Earlier results keep theirs."""
        x = vector(x, "x").reshape(shape := form(np.asarray(x)))
        if x.size != self.n:
            self._resize(shape, whole(x.size, "the length of x", 1, MOST_STATES), held)
        elif shape != self.shape:
            for name in ("x_prior", "x_post", "y", "z"):
                held.setdefault(name, self.views[name].copy())
            self.arrange(shape, self.step)
        return x

    def _resize(self, shape: tuple[int, ...], n: int, held: dict[str, Any]) -> None:
        """Make room for a state that the user has lengthened or shortened."""
        if (came := np.shape(held.get("P", self.P))) not in ((), (n,), (n, n)):
            raise ValueError(
                f"x must have shape ({self.n},) or ({self.n}, 1), but has shape {shape}. To change the number of "
                f"states, also give P shape {n, n}, in place of {came}"
            )
        for name, view in self.views.items():
            held.setdefault(name, view.copy())
        self._allocate(shape, n, self.step.m)
        self.arrange(shape, self.step)

    def predict(self, F: Any, Q: Any, drift: Array | None, fading: float) -> None:
        """Move the state one step on."""
        step = self.step
        outcome = steps.predict.call(step.address, F, Q, drift, fading)
        if outcome == steps.UNREAD:
            self.predict(matrix(F, (self.n, self.n), "F"), matrix(Q, (self.n, self.n), "Q"), drift, fading)
        elif outcome:
            raise self.failure(outcome, {"F": step.F, "Q": step.Q, "B u": 0.0 if drift is None else drift})

    def predict_covariance(self, F: Any, Q: Any, fading: float) -> None:
        """Move P one step on, to join an x that has been moved already."""
        x = self.x.copy()
        self.predict(F, Q, None, fading)
        self.x[:] = self.states[steps.PRIOR, self.n, : self.n] = x

    def update(self, z: Any, H: Any, R: Any, inv: Any = INV) -> bool:
        """Take in z, and say whether any of it was present."""
        step = self.step
        outcome = steps.update.call(step.address, z, H, R, inv is INV)
        if outcome == steps.UNREAD:
            step = self.step_for(H)
            H, R = matrix(H, (step.m, self.n), "H"), matrix(R, (step.m, step.m), "R")
            outcome = steps.update.call(step.address, elements(z, step.m, "z"), H, R, inv is INV)
        if outcome == steps.SILENT:
            return False
        if inv is not INV:
            outcome = _finish_with(inv, step)
        if outcome:
            raise self.failure(outcome, {"z": step.z, "H": step.H, "R": step.R})
        if step is not self.step:
            self.arrange(self.shape, step)
        return True

    def update_by_residual(self, y: Array, H: Array, R: Any, inv: Any) -> None:
        """Take in a measurement whose residual is y, and not z - H x. Some of it must be present."""
        step = self.step_for(H)
        outcome = steps.update.call(step.address, y, H, matrix(R, (step.m, step.m), "R"), False)
        step.found[self.n + 2 * step.m, : step.m] = y
        if inv is not INV:
            outcome = _finish_with(inv, step)
        elif not outcome:
            outcome = steps.finish_update.call(step.address)
        if outcome:
            raise self.failure(outcome, {"the result of HJacobian": step.H, "R": step.R})
        if step is not self.step:
            self.arrange(self.shape, step)

    def failure(self, outcome: int, inputs: dict[str, Any], where: str = "") -> ValueError:
        """Return the error for a step that had those inputs."""
        if outcome == steps.SINGULAR:
            return np.linalg.LinAlgError(
                f"{where}S = H P Hᵀ + R is singular. Make R positive, or set inv to numpy.linalg.pinv"
            )
        for name, value in ({"x": self.views["x"], "P": self.P} | inputs).items():
            if (np.isinf(value) if name == "z" else ~np.isfinite(value)).any():
                return ValueError(f"{where}{name} must be finite, but is {value.tolist()}")
        return ValueError(f"{where}the estimate overflowed")


def _finish_with(inv: Any, step: steps.Step) -> int:
    """Finish an update, inverting S with a user's function."""
    n, m = step.n, step.m
    S, inverse = step.found[n : n + 2 * m, :m].reshape(2, m, m)
    seen = np.ix_(*[~np.isnan(step.z)] * 2)
    inverse[...] = 0.0
    inverse[seen] = matrix(inv(S[seen]), S[seen].shape, "the result of inv")
    return steps.finish_update.call(step.address)
