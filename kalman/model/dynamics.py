"""The contract for how a state moves."""

import functools
import math
import operator
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._compiled.lanes import LANES, aligned
from ..arrays import Array, block_diagonal, floats, square
from ..kernels.discretise import PowerSeries, discretise_each, expand, plan, sum_long_run

WHOLE_STEP = 1e-9
"""A step within this share of a whole number is one, but for the rounding of the times."""


class Dynamics:
    """How a state moves. A subclass needs `transition` and nothing else.

    Attributes:
        names: A name for each element of the state.
        signal: The matrix that reads the natural signal from the state. By default, the whole state.
        stationary: True if the state is to start from its long-run distribution when the model has no prior, or
            one such flag for each element. It may also be that distribution: a `Gaussian`, or a covariance about zero.
        needs_control: Whether leaving out `u` is an error, for dynamics that have a `control`.
        in_seconds: Whether timestamps count in seconds when the model names no unit.
        function: For nonlinear dynamics, `f(x, dt)` or `f(x, dt, u)`, which takes the place of F and of `control`.
        jacobian: Its derivative, with the same arguments, if it is known.
        nearly_linear: True if `function` hardly bends over a belief, so that by default it needs no sigma points.
        noise_function: Beside `function`, `Q(x, dt)` or `Q(x, dt, u)`, which takes the place of Q.
        noise_parameters: Numbers that `noise_function` takes as an array in place of u, so that it compiles only once.
            It must then return the whole matrix, and `needs_control` be false.
        angles: The indices of the elements that are angles, in radians.
        rotations: Beside `function`, the first index of each rotation vector, which takes three elements.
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
    nearly_linear: Any = False
    noise_function: Any = None
    noise_parameters: Any = None
    angles: Any = ()
    rotations: Any = ()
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
        return tuple(each[0].copy() for each in discretised(power_series(*rates), np.array([dt], float)))
    matrices = part.discrete_form()
    if matrices is None or dt == 1:
        return matrices
    if any(np.ndim(matrix) == 3 for matrix in matrices):
        raise ValueError(f"matrices that vary in time give each row its own step, so dt must be 1, not {dt:g}")
    if abs(dt - round(dt)) > WHOLE_STEP * dt:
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


def checked_transition(part: Dynamics, dt: float, pair: Any = None) -> tuple[Array, Array]:
    """Return a part's F and Q as matrices of one size, or stacks of them. `pair` is what it has just given."""
    pair, name = part.transition(dt) if pair is None else pair, type(part).__name__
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

    def __reduce__(self) -> Any:
        return functools.reduce, (operator.add, self.terms)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


def power_series(A: Any, Qc: Any, B: Any) -> PowerSeries:
    """Return the transition of dx = (A x + B u) dt + noise as a series in dt."""
    A, Qc = np.ascontiguousarray(A, float), np.ascontiguousarray(Qc, float)
    n, B = len(A), None if B is None else np.ascontiguousarray(B, float)
    if A.shape != (n, n) or Qc.shape != (n, n) or (B is not None and (B.ndim != 2 or len(B) != n)):
        raise ValueError(
            f"continuous_form must return square A and Qc, and B with as many rows, not {A.shape, Qc.shape}"
        )
    series, width = PowerSeries(n=n, controls=0 if B is None else B.shape[1]), -(-n // LANES) * LANES
    most = plan.call(series.address, A, np.zeros((2, n, width)))
    series.terms, series.correlation = aligned(most, 3 * n, max(n, series.controls)), np.zeros((n, n))
    expand.call(series.address, A, Qc, B, most)
    return series


def discretised(series: PowerSeries, steps: Array) -> tuple[Array, Array, Array]:
    """Return F, Q and B over each of some steps."""
    n, k = series.n, series.controls
    matrices = aligned(len(steps) + 2, 3 * n, max(n, k))
    discretise_each.call(series.address, steps, len(steps), matrices, matrices[-2:])
    return matrices[:-2, :n, :n], matrices[:-2, n : 2 * n, :n], matrices[:-2, 2 * n :, :k]


def long_run(F: Array, Q: Array) -> Array:
    """Return the P that solves P = F P Fᵀ + Q, or NaN if the state does not decay."""
    n = len(F)
    matrices = aligned(4, n, n)
    matrices[0, :, :n], matrices[1, :, :n] = F, Q
    decays = sum_long_run.call(matrices[:2].reshape(2 * n, -1), matrices[2:], n)
    P = matrices[1, :, :n]
    return (P + P.T) / 2 if decays else np.full((n, n), np.nan)
