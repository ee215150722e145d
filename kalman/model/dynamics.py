"""The contract for how a state moves."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._compiled.lanes import aligned
from ..arrays import Array, block_diagonal, floats, square
from ..kernels.discretise import Series, discretise
from ..kernels.motion import Motion


class Dynamics:
    """How a state moves. A subclass needs `transition` and nothing else.

    Attributes:
        names: A name for each element of the state.
        signal: The matrix that reads the natural signal from the state. By default, the whole state.
        stationary: True if the state is to start from its long-run distribution when the model has no prior. It may
            also be that distribution: a `Gaussian`, or a covariance about zero.
        needs_control: Whether leaving out `u` is an error, for dynamics that have a `control`.
        in_seconds: Whether timestamps count in seconds when the model names no unit.
        function: For nonlinear dynamics, `f(x, dt)` or `f(x, dt, u)`, which takes the place of F and of `control`.
        jacobian: Its derivative, with the same arguments, if it is known.
        angles: The indices of the elements that are angles, in radians.
        regressors: How many columns of `X=` the method `signal_for` takes.
        advice: What to tell the user when `transition` gives a Q that is not a covariance.
    """

    names: Any = None
    signal: Any = None
    stationary: Any = None
    needs_control: Any = True
    in_seconds: Any = False
    function: Any = None
    jacobian: Any = None
    angles: Any = ()
    regressors: Any = 0
    advice: Any = ""

    def transition(self, dt: float) -> tuple[Any, Any]:
        """Return F and Q, such that over a step of dt the state becomes F x plus noise with covariance Q."""
        matrices = _derive(self, dt)
        if matrices is None:
            raise TypeError(f"{type(self).__name__} must define transition(self, dt), returning (F, Q)")
        return matrices[:2]

    def control(self, dt: float) -> Any:
        """Return B, such that a control u that is held over the step adds B u; or None if there is no control."""
        matrices = self.continuous_form() or self.discrete_form()
        return None if matrices is None or matrices[2] is None else _derive(self, dt)[2]

    def continuous_form(self) -> Any:
        """In place of `transition`, return the arrays A, Qc and B (or None) of dx = (A x + B u) dt + noise.

        Every dt is then discretised exactly, in compiled code.
        """
        return None

    def discrete_form(self) -> Any:
        """In place of `transition`, return the arrays F, Q and B (or None) of dynamics that move in whole steps."""
        return None

    def signal_for(self, X: Array) -> Array:
        """Return the natural signal of each row, shape (T, m, n), from its regressors."""
        raise TypeError(f"{type(self).__name__} has regressors, so it must define signal_for(self, X)")

    def sized(self, n: int) -> "Dynamics":
        """Return these dynamics for n states, if only the prior can say how many there are."""
        return self

    @property
    def label(self) -> str:
        """What the parameters of this part are listed under, such as "level" in "level.q"."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def parts(self) -> tuple["Dynamics", ...]:
        """The terms of a sum, or these dynamics alone."""
        return (self,)

    def __add__(self, other: "Dynamics") -> "Dynamics":
        """Stack the states and add the signals."""
        return Sum(self.parts + other.parts) if isinstance(other, Dynamics) else NotImplemented


def _derive(part: Dynamics, dt: float) -> Any:
    """Work out F, Q and B over dt from the continuous or the discrete form, if there is either."""
    if not 0 <= dt < math.inf:
        raise ValueError(f"dt must be finite and not negative, but is {dt}")
    if (rates := part.continuous_form()) is not None:
        motion = Motion(asked=dt)
        expand(motion, *rates)
        discretise.call(motion.address)
        return motion.F[0].copy(), motion.Q[0].copy(), motion.B[0].copy()
    matrices = part.discrete_form()
    if matrices is None or dt == 1:
        return matrices
    if any(np.ndim(matrix) == 3 for matrix in matrices):
        raise ValueError(f"matrices that vary in time give each row its own step, so dt must be 1, not {dt:g}")
    if abs(dt - round(dt)) > 1e-9 * dt:
        raise ValueError(
            f"{type(part).__name__} moves in whole steps, but dt is {dt:g}. Give times that are whole numbers apart, "
            "or use dynamics that are continuous in time, such as Continuous, or Seasonal with a few harmonics="
        )
    F, Q, B = matrices
    return _repeat(round(dt), F, Q, F[:, :0] if B is None else B)


def _repeat(steps: int, F: Array, Q: Array, B: Array) -> tuple[Array, Array, Array]:
    if steps <= 1:
        return (F, Q, B) if steps else (np.eye(len(F)), 0 * Q, 0 * B)
    F2, Q2, B2 = _repeat(steps // 2, F @ F, F @ Q @ F.T + Q, F @ B + B)
    return (F @ F2, F @ Q2 @ F.T + Q, F @ B2 + B) if steps % 2 else (F2, Q2, B2)


def distinct(names: list[str]) -> list[str]:
    """Number the repeats in a list of names: level, level_2."""
    return [f"{name}_{k + 1}" if (k := names[:i].count(name)) else name for i, name in enumerate(names)]


def checked_transition(part: Dynamics, dt: float) -> tuple[Array, Array]:
    """Return a part's F and Q as matrices of one size, or stacks of them."""
    pair, name = part.transition(dt), type(part).__name__
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name}.transition must return the pair (F, Q), but returned {type(pair).__name__}")
    F = floats(pair[0], name + "'s F")
    F = F.reshape(1, 1) if F.size == 1 and F.ndim < 2 else F
    if F.ndim not in (2, 3) or F.shape[-1] != F.shape[-2] or not F.size:
        raise ValueError(f"{name}'s F must be a square matrix, but has shape {F.shape}")
    return F, square(floats(pair[1], name + "'s Q"), F.shape[-1], name + "'s Q")


@dataclass(frozen=True, eq=False)
class Sum(Dynamics):
    """What `a + b` makes."""

    terms: tuple[Dynamics, ...]

    @property
    def parts(self) -> tuple[Dynamics, ...]:
        return self.terms

    @property
    def names(self) -> list[str] | None:
        """The parts' names, if they all have them. `Model.names` always does."""
        each = [part.names for part in self.terms]
        return (
            distinct([name for own in each for name in own])
            if all(isinstance(own, list | tuple) for own in each)
            else None
        )

    def transition(self, dt: float) -> tuple[Array, Array]:
        Fs, Qs = zip(*(checked_transition(part, dt) for part in self.terms), strict=True)
        return block_diagonal(list(Fs)), block_diagonal(list(Qs))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


def expand(motion: Motion, A: Array, Qc: Array, B: Array | None) -> None:
    """Give a motion the power series of its transition, from F' = A F, Q' = A Q + Q Aᵀ + Qc and B' = F B."""
    n, B = len(A), A[:, :0] if B is None else B
    k = B.shape[1]
    # The growth rate of |A| bounds the terms whatever units the states are in.
    rate = float(np.abs(np.linalg.eigvals(np.abs(A))).max()) if np.tril(A).any() else 0.0
    unit, most = (0.5 / rate, 22) if rate else (1.0, 2 * n)
    terms, A = aligned(most + 1, 3 * n, max(n, k)), A * unit
    Fs, Qs, Bs = terms[:, :n, :n], terms[:, n : 2 * n, :n], terms[:, 2 * n :, :k]
    Fs[0], Fs[1], Qs[1], Bs[1], count = np.eye(n), A, Qc * unit, B * unit, 2
    while count <= most and terms[count - 1].any():
        terms[count] = (A / count @ terms[count - 1].reshape(3, n, -1)).reshape(3 * n, -1)
        Qs[count] += Qs[count].T
        count += 1
    ends = not terms[count - 1].any()
    value = aligned(3 * n, max(n, k))
    series = Series(terms=terms, count=count - ends, unit=unit, reach=math.inf if ends else unit, value=value)
    series.height, series.columns, series.scratch = (3 if k else 2) * n, max(n, k), aligned(2, n, max(n, k))
    motion.n, motion.controls, motion.series = n, k, series
    motion.F, motion.Q, motion.B = value[None, :n, :n], value[None, n : 2 * n, :n], value[None, 2 * n :, :k]
