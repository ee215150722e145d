"""Dynamics that are given by their matrices, or by a function."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kalman.arrays import Array, floats, frozen, square
from kalman.model.dynamics import Dynamics
from kalman.model.parameters import check_parameter, holds_unknown, noise
from kalman.model.structure import arguments


def _check_system(part: Any, state: str, variance: str, ndim: int) -> None:
    """Check the three matrices of a linear system. Of those that vary in time, the first is unused."""
    for name in (state, variance, "B"):
        value = getattr(part, name)
        if ndim == 3 and value is not None and not holds_unknown(value) and (array := floats(value, name)).ndim == 3:
            object.__setattr__(part, name, np.concatenate([np.zeros_like(array[:1]), array[1:]]))
        check_parameter(part, name, "variance" if name == variance else "real", ndim)
    F, Q, label = getattr(part, state), getattr(part, variance), type(part).__name__
    if holds_unknown(F):
        return
    F = frozen(np.reshape(F, (1, 1))) if np.ndim(F) < 2 and np.size(F) == 1 else F
    if F.ndim < 2 or F.shape[-1] != F.shape[-2]:
        raise ValueError(f"{label}'s {state} must be a square matrix, but has shape {F.shape}")
    object.__setattr__(part, state, F)
    if isinstance(Q, np.ndarray) and not holds_unknown(Q):
        square(Q, F.shape[-1], f"{label}'s {variance}")
    if part.B is not None and not holds_unknown(part.B):
        B = frozen(np.reshape(part.B, (-1, 1))) if np.ndim(part.B) < 2 else part.B
        if B.shape[-2] != F.shape[-1]:
            raise ValueError(f"{label}'s B must have a row for each of {F.shape[-1]} states, but has shape {B.shape}")
        object.__setattr__(part, "B", B)


@dataclass(frozen=True, eq=False)
class Linear(Dynamics):
    """x[t] = F x[t-1] + B u[t] + noise with covariance Q. It moves in whole steps.

    Each matrix may have a leading axis of time, whose entry t carries the state from t - 1 to t.

    Args:
        stationary: True to start from the long-run distribution, about zero, when the model has no prior. Or one such
            flag for each state.
    """

    F: Any
    Q: Any = noise()
    B: Any = None
    names: Any = field(default=None, kw_only=True, repr=False)
    stationary: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        _check_system(self, "F", "Q", 3)
        if self.stationary is None:
            vars(self).pop("stationary", None)  # A subclass may declare its own.
            return
        flags = np.asarray(self.stationary)
        if flags.dtype != bool or flags.ndim > 1:
            raise TypeError(
                f"Linear's stationary must be True, False or a flag for each state, not {self.stationary!r}"
            )
        object.__setattr__(self, "stationary", tuple(flags.tolist()) if flags.ndim else bool(flags))

    def discrete_form(self) -> tuple[Array, Array, Array | None]:
        return self.F, square(np.asarray(self.Q), self.F.shape[-1], "Q"), self.B


@dataclass(frozen=True, eq=False)
class Continuous(Dynamics):
    """dx = (A x + B u) dt + noise with density Qc. With no prior and no control, a stable system starts stationary."""

    A: Any
    Qc: Any = noise()
    B: Any = None
    names: Any = field(default=None, kw_only=True, repr=False)
    in_seconds = True

    def __post_init__(self) -> None:
        _check_system(self, "A", "Qc", 2)

    def continuous_form(self) -> tuple[Array, Array, Array | None]:
        return self.A, square(np.asarray(self.Qc), len(self.A), "Qc"), self.B

    @property
    def stationary(self) -> bool:
        modes = np.linalg.eigvals(self.A)
        return self.B is None and bool(modes.real.max() < -1e-12 * np.abs(modes).max())


@dataclass(frozen=True, eq=False)
class Nonlinear(Dynamics):
    """x[t] = f(x[t-1], dt) + noise, or `f(x, dt, u)` when there is a control.

    Args:
        f: A plain function, or one under `numba.njit`, which then runs inside the compiled loop.
        Q: The covariance that each step adds, whatever its length. Or a function that returns it: of dt, or of f's own
            arguments, when it is asked at the mean before the step.
        jacobian: The derivative of f, with the same arguments. By default it is found numerically.
        angles: The indices of the elements that are angles, in radians.
        rotations: The first index of each rotation vector, as in `scipy.spatial.transform`. Its noise, its covariance
            and its rows and columns of a Jacobian are those of a small rotation in the body's frame.
    """

    f: Callable[..., Any]
    Q: Any = noise()
    jacobian: Any = None
    angles: Any = ()
    rotations: Any = ()
    names: Any = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.f) or not (self.jacobian is None or callable(self.jacobian)):
            raise TypeError("f, and jacobian if it is given, must be functions of (x, dt) or (x, dt, u)")
        if not callable(self.Q):
            check_parameter(self, "Q", "variance", 3)
        for name in ("angles", "rotations"):
            object.__setattr__(self, name, tuple(np.atleast_1d(getattr(self, name)).tolist()))

    @property
    def function(self) -> Callable[..., Any]:
        return self.f

    @property
    def noise_function(self) -> Any:
        return self.Q if callable(self.Q) and arguments(self.Q)[0] > 1 else None

    def sized(self, n: int) -> "Nonlinear":
        """Return these dynamics for n states, unless Q says how many there are."""
        sized = copy.copy(self)
        object.__setattr__(sized, "_size", n)
        return sized

    def transition(self, dt: float) -> tuple[Array, Array]:
        Q = 0.0 if self.noise_function else self.Q(dt) if callable(self.Q) else self.Q
        Q = floats(Q, "Q(dt)")
        return np.eye(Q.shape[-1] if Q.ndim else vars(self).get("_size") or len(self.names or "x")), Q
