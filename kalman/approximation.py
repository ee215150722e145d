"""Laplace's approximation of any log-posterior.

Newton's method runs in a *frame*: a set of axes over each of which the log-posterior bends by the same small amount.
Differences are taken, and tolerances judged, in that frame, so neither the units nor the correlations of the parameters
matter.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, finite
from .model.gaussian import Gaussian

_EPS = float(np.finfo(float).eps)
_BEND = 0.05  # The second difference along each axis of the frame. An axis is then about 0.2 standard deviations.
_HALVINGS = 5
_ITERATIONS = 100


@dataclass(frozen=True)
class Approximation:
    """What `laplace` found.

    Attributes:
        posterior: Centred at the mode, with covariance minus the inverse Hessian.
        log_evidence: The log of the integral of `exp(logp)`, under that approximation.
    """

    posterior: Gaussian
    log_evidence: float


def laplace(
    logp: Callable[[Any], Any],
    start: ArrayLike,
    grad: Callable[[Any], Any] | None = None,
    hess: Callable[[Any], Any] | None = None,
) -> Approximation:
    """Approximate a posterior by a Gaussian at the mode that lies uphill from `start`.

    Args:
        logp: The log-density, up to a constant. It is given a float or a vector, as `start` is. Outside its support it
            may return NaN or minus infinity.
        start: A number or a vector, at which `logp` is finite.
        grad: The gradient of `logp`. It is found numerically if left out.
        hess: The Hessian of `logp`, likewise.

    Raises:
        ValueError: If the search ends at a saddle, if there is no smooth mode, or if `grad` or `hess` is wrong.
    """
    x = finite(start, "start")
    if x.ndim > 1 or x.size == 0:
        raise ValueError(f"start must be a number or a vector, but has shape {x.shape}")
    surface = _Surface(logp, grad, hess, scalar=x.ndim == 0)
    with np.errstate(all="ignore"):  # The search steps outside the support on purpose.
        mode, root = _climb(surface, x.reshape(-1))
        log_evidence = surface.height(mode) + len(mode) * np.log(2 * np.pi) / 2 + np.linalg.slogdet(root)[1]
    return Approximation(Gaussian(mode.reshape(x.shape), (root @ root.T).reshape(x.shape * 2)), float(log_evidence))


@dataclass(frozen=True)
class _Surface:
    """The user's functions, and their derivatives in a frame."""

    logp: Callable[[Any], Any]
    grad: Callable[[Any], Any] | None
    hess: Callable[[Any], Any] | None
    scalar: bool

    def call(self, name: str, x: Array, shape: tuple[int, ...] = ()) -> Array:
        value = np.asarray(getattr(self, name)(float(x[0]) if self.scalar else x.copy()), dtype=float)
        if value.shape != shape and not value.size == np.prod(shape) == 1:
            raise ValueError(f"{name} must return {f'shape {shape}' if shape else 'a number'}, got shape {value.shape}")
        return value.reshape(shape)

    def height(self, x: Array) -> float:
        """Return `logp(x)`, or minus infinity outside the support."""
        try:
            value = float(self.call("logp", x))
        except (ValueError, ArithmeticError):  # What the math module raises where NumPy returns NaN.
            return -np.inf
        if value == np.inf:
            raise self.no_mode(x, "logp rises without limit")
        return -np.inf if np.isnan(value) else value

    def along(self, x: Array, axis: Array) -> tuple[float, float]:
        """Return the first and second derivatives along one axis, from `logp` alone."""
        here = self.height(x)

        def differences(h: float) -> Array:
            ahead, behind = self.height(x + h * axis), self.height(x - h * axis)
            return np.array([(ahead - behind) / (2 * h), ((ahead - here) + (behind - here)) / h**2])

        first, second = _limit(differences)
        return first, second

    def derivatives(self, x: Array, frame: Array) -> tuple[Array, Array]:
        """Return the gradient and minus the Hessian, in the frame's coordinates."""
        n = len(x)

        def slope_at(point: Array) -> Array:
            return self.call("grad", point, (n,)) @ frame

        def slope_change(axis: Array) -> Array:
            return _limit(lambda h: (slope_at(x + h * axis) - slope_at(x - h * axis)) / (2 * h))

        if self.grad is None:
            slope, diagonal = np.array([self.along(x, axis) for axis in frame.T]).T
        else:
            slope = slope_at(x)
        if self.hess is not None:
            hessian = frame.T @ self.call("hess", x, (n, n)) @ frame
        elif self.grad is not None:
            hessian = np.array([slope_change(axis) for axis in frame.T])
        else:
            hessian = np.diag(diagonal)
            for i, j in itertools.combinations(range(n), 2):
                between = self.along(x, (frame[:, i] + frame[:, j]) / 2)[1]
                hessian[i, j] = hessian[j, i] = 2 * between - (diagonal[i] + diagonal[j]) / 2
        return slope, -(hessian + hessian.T) / 2

    def no_mode(self, x: Array, reason: str) -> ValueError:
        advice = "A prior or another start may help."
        if self.grad is not None or self.hess is not None:
            advice += " Check also that grad and hess are the derivatives of logp."
        return ValueError(
            f"logp has no mode that could be found: near {x[0] if self.scalar else x}, {reason}. {advice}"
        )


def _limit(difference: Callable[[float], Array]) -> Array:
    """Extrapolate a central difference to a step of zero (Richardson), and keep the estimate that moved least."""
    row = [difference(1.0)]
    best, least = row[0], np.inf
    for halving in range(1, _HALVINGS + 1):
        previous, row = row, [difference(0.5**halving)]
        for order, coarse in enumerate(previous, 1):
            row.append(row[-1] + (row[-1] - coarse) / (4**order - 1))
            if (change := np.abs(row[-1] - coarse).max()) < least:
                best, least = row[-1], change
        if least < 1e-11:
            break
    return best


def _resize(surface: _Surface, x: Array, axis: Array) -> Array:
    """Stretch an axis until the surface bends by about `_BEND` along it, or by enough to rise above rounding."""
    here = surface.height(x)
    wanted = max(_BEND, 1e-9 * abs(here))
    short, long, power = -np.inf, np.inf, 0.0  # The stretch is 2 ** power.
    while long - short > 0.5:
        if power > 400:  # Flat, though it may not be once the other parameters have moved.
            return axis
        if power < -500:
            raise surface.no_mode(x, "the support of logp ends")
        ahead, behind = (surface.height(x + sign * 2**power * axis) - here for sign in (1, -1))
        # A straight slope never bends, so its rise has to count a little too.
        bend = (abs(ahead + behind) + 1e-8 * abs(ahead - behind)) / wanted
        if 0.5 < bend < 2:
            return 2**power * axis
        short, long = (power, long) if bend < 1 else (short, power)
        power = (short + long) / 2 if np.isfinite(long - short) else power + (8 if bend < 1 else -8)
    return 2 ** (short - 1) * axis


def _frame(surface: _Surface, x: Array, axes: Array) -> Array:
    """Resize the axes, and round them so that adding any of their halvings to `x` is exact."""
    frame = np.array([_resize(surface, x, axis) for axis in axes.T]).T
    grain = 2.0 ** (_HALVINGS + 1) * np.spacing(np.abs(x) + np.abs(frame).max(axis=1))[:, None]
    return np.round(frame / grain) * grain


def _advance(surface: _Surface, x: Array, step: Array) -> Array:
    """Move uphill along a step: halve it until it gains, then double it while it gains more."""
    here = surface.height(x)
    while (there := surface.height(x + step)) < here:
        step = step / 2
    for _ in range(60):
        if (further := surface.height(x + 2 * step)) <= there:
            break
        step, there = 2 * step, further
    return x + step


def _climb(surface: _Surface, x: Array) -> tuple[Array, Array]:
    """Return the mode, and a square root of the covariance there."""
    if not np.isfinite(value := surface.call("logp", x)):
        raise ValueError(f"logp must be finite at start, got {value}")
    root, close = np.diag(np.where(x == 0, 1, np.abs(x))), False
    for _ in range(_ITERATIONS):
        frame = _frame(surface, x, root)
        slope, curvature = surface.derivatives(x, frame)
        if not (np.isfinite(slope).all() and np.isfinite(curvature).all()):
            raise surface.no_mode(x, "the derivatives of logp are not finite")
        if not frame.any(axis=1).all() or np.linalg.cond(frame / np.abs(frame).max(axis=1)[:, None]) > 1e14:
            raise surface.no_mode(x, "logp is flat in some direction, or its support ends")

        # Taking each curvature as positive makes Newton's step lead uphill everywhere.
        bends, directions = np.linalg.eigh(curvature)
        whiten = directions / np.sqrt(np.maximum(np.abs(bends), 1e-12))
        root, step = frame @ whiten, slope @ whiten
        distance = np.linalg.norm(step)  # To the stationary point, in standard deviations.
        rounding = 1e3 * _EPS * abs(surface.height(x)) + np.linalg.norm(
            np.abs(np.linalg.inv(root)) @ np.spacing(abs(x))
        )
        was_close, close = close, bool(distance < min(1e-6 + rounding, 0.01))
        if close and bends[0] < -1e-3 * _BEND:
            raise surface.no_mode(x, "the search reached a saddle or a minimum")
        if close and was_close:
            _confirm(surface, x, root, rounding)
            return x + root @ step, root
        if not np.isfinite(root @ step).all():
            break
        # So near the top, a gain in height may be lost in rounding.
        trusted = distance < 0.01 and np.isfinite(surface.height(x + root @ step))
        x = x + root @ step if trusted else _advance(surface, x, root @ step)
    raise surface.no_mode(x, "logp was still rising, as it does on an endless slope or beyond a saddle")


def _confirm(surface: _Surface, x: Array, root: Array, rounding: float) -> None:
    """Refuse a stationary point unless `logp` itself is, close by, the parabola that the derivatives describe."""
    correlation_root = root / np.linalg.norm(root, axis=1)[:, None]
    if np.linalg.cond(correlation_root) ** 2 > 0.1 / _EPS:
        raise surface.no_mode(x, "logp is flat in some direction")
    for axis in _frame(surface, x, root).T / 2:
        slope, bend = surface.along(x, axis)
        length = np.linalg.norm(np.linalg.solve(root, axis))
        if not (length > 1e-3 and max(abs(slope) / length, abs(bend / length**2 + 1)) < 1e-3 + 100 * rounding):
            raise surface.no_mode(x, "logp is not shaped like a parabola: it has a corner, a ridge or a plateau")
