"""Laplace's approximation of any log-posterior.

Newton's method runs in a *frame*: a set of axes over each of which the log-posterior curves by the same small amount.
Differences are taken, and tolerances judged, in that frame, so neither the units nor the correlations of the parameters
matter.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from . import differences
from .arrays import Array, finite
from .model.gaussian import Gaussian

EPS = float(np.finfo(float).eps)
AXIS_CURVATURE = 0.05
"""The second difference along each axis of the frame. An axis is then about 0.2 standard deviations."""
ITERATIONS = 100
"""A curved valley takes a few dozen. A search that needs more is on an endless slope."""
TOLERANCE = 1e-6
"""In standard deviations. One more step follows, which squares it."""
NEAR = 0.01
"""Within this many standard deviations Newton's step is taken untested, because rounding may hide its gain."""
PARABOLA_TOLERANCE = 1e-3
"""The share by which slope and curvature may depart from a parabola's. It is well above their differences' error."""
DOUBLINGS = 60
"""Of a step in one line search. By then its start is lost in rounding."""
SHORTEST, LONGEST = -500, 400
"""The powers of 2 by which an axis may be stretched. Beyond them its square would leave the range of doubles."""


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

        def quotients(h: float) -> Array:
            forward, backward = differences.one_sided(self.height, x, h * axis, here)
            return np.array([(forward + backward) / (2 * h), (forward - backward) / h**2])

        return tuple(differences.extrapolated(quotients))

    def derivatives(self, x: Array, frame: Array) -> tuple[Array, Array]:
        """Return the gradient and minus the Hessian, in the frame's coordinates."""
        n = len(x)

        def slope_at(point: Array) -> Array:
            return self.call("grad", point, (n,)) @ frame

        def slope_change(axis: Array) -> Array:
            return differences.extrapolated(lambda h: differences.central(slope_at, x, h * axis) / h)

        slope = np.array([self.along(x, axis)[0] for axis in frame.T]) if self.grad is None else slope_at(x)
        if self.hess is not None:
            hessian = frame.T @ self.call("hess", x, (n, n)) @ frame
        elif self.grad is not None:
            hessian = np.array([slope_change(axis) for axis in frame.T])
        else:
            hessian = differences.hessian(lambda axis: self.along(x, axis)[1], frame.T)
        return slope, -(hessian + hessian.T) / 2

    def no_mode(self, x: Array, reason: str) -> ValueError:
        advice = "A prior or another start may help."
        if self.grad is not None or self.hess is not None:
            advice += " Check also that grad and hess are the derivatives of logp."
        return ValueError(
            f"logp has no mode that could be found: near {x[0] if self.scalar else x}, {reason}. {advice}"
        )


def _resize(surface: _Surface, x: Array, axis: Array) -> Array:
    """Stretch an axis until the second difference along it is about `AXIS_CURVATURE`, or rises above rounding."""
    here = surface.height(x)
    wanted = max(AXIS_CURVATURE, 1e-9 * abs(here))

    @functools.cache
    def excess(power: float) -> int:
        """Return -1 if a stretch of 2 ** power is too short, 1 if it is too long, and 0 if it will do."""
        forward, backward = differences.one_sided(surface.height, x, 2**power * axis, here)
        # A straight slope has no curvature, so its rise has to count a little too.
        ratio = (abs(forward - backward) + 1e-8 * abs(forward + backward)) / wanted
        return 0 if 0.5 < ratio < 2 else -1 if ratio < 1 else 1

    power, step = 0.0, -8 * excess(0.0)
    while excess(power + step) * step < 0:
        power += step
        if power > LONGEST:  # Flat, though it may not be once the other parameters have moved.
            return axis
        if power < SHORTEST:
            raise surface.no_mode(x, "the support of logp ends")
    power = optimize.bisect(excess, power, power + step, xtol=0.5)
    return 2 ** (power - 1 if excess(power) else power) * axis  # If no stretch will do, the support ends there.


def _frame(surface: _Surface, x: Array, axes: Array) -> Array:
    """Resize the axes, and round them so that adding any of their halvings to `x` is exact."""
    frame = np.array([_resize(surface, x, axis) for axis in axes.T]).T
    grain = 2.0 ** (differences.HALVINGS + 1) * np.spacing(np.abs(x) + np.abs(frame).max(axis=1))[:, None]
    return np.round(frame / grain) * grain


def _line_search(surface: _Surface, x: Array, step: Array) -> Array:
    """Move uphill along a step: halve it until it gains, then double it while it gains more.

    SciPy's searches fit parabolas, which stall on an exponential or leap to another mode.
    """
    here = surface.height(x)
    while (there := surface.height(x + step)) < here:
        step = step / 2
    for _ in range(DOUBLINGS):
        if (further := surface.height(x + 2 * step)) <= there:
            break
        step, there = 2 * step, further
    return x + step


def _climb(surface: _Surface, x: Array) -> tuple[Array, Array]:
    """Return the mode, and a square root of the covariance there."""
    if not np.isfinite(value := surface.call("logp", x)):
        raise ValueError(f"logp must be finite at start, got {value}")
    root, close = np.diag(np.where(x == 0, 1, np.abs(x))), False
    for _ in range(ITERATIONS):
        frame = _frame(surface, x, root)
        slope, curvature = surface.derivatives(x, frame)
        if not (np.isfinite(slope).all() and np.isfinite(curvature).all()):
            raise surface.no_mode(x, "the derivatives of logp are not finite")
        if not frame.any(axis=1).all() or np.linalg.cond(frame / np.abs(frame).max(axis=1)[:, None]) > 1e14:
            raise surface.no_mode(x, "logp is flat in some direction, or its support ends")

        # Taking each curvature as positive makes Newton's step lead uphill everywhere.
        curvatures, directions = np.linalg.eigh(curvature)
        whiten = directions / np.sqrt(np.maximum(np.abs(curvatures), 1e-12))
        root, step = frame @ whiten, slope @ whiten
        distance = np.linalg.norm(step)  # To the stationary point, in standard deviations.
        resolution = np.linalg.norm(np.abs(np.linalg.inv(root)) @ np.spacing(abs(x)))
        rounding = resolution + 1e3 * EPS * abs(surface.height(x))  # What rounding in x and in logp adds to that.
        was_close, close = close, bool(distance < min(TOLERANCE + rounding, NEAR))
        if close and curvatures[0] < -PARABOLA_TOLERANCE * AXIS_CURVATURE:
            raise surface.no_mode(x, "the search reached a saddle or a minimum")
        if close and was_close:
            _confirm(surface, x, root, rounding)
            return x + root @ step, root
        if not np.isfinite(root @ step).all():
            break
        trusted = distance < NEAR and np.isfinite(surface.height(x + root @ step))
        x = x + root @ step if trusted else _line_search(surface, x, root @ step)
    raise surface.no_mode(x, "logp was still rising, as it does on an endless slope or beyond a saddle")


def _confirm(surface: _Surface, x: Array, root: Array, rounding: float) -> None:
    """Refuse a stationary point unless `logp` itself is, close by, the parabola that the derivatives describe."""
    correlation_root = root / np.linalg.norm(root, axis=1)[:, None]
    if np.linalg.cond(correlation_root) ** 2 > 0.1 / EPS:
        raise surface.no_mode(x, "logp is flat in some direction")
    for axis in _frame(surface, x, root).T / 2:
        slope, curvature = surface.along(x, axis)
        length = np.linalg.norm(np.linalg.solve(root, axis))
        departure = np.maximum(abs(slope) / length, abs(curvature / length**2 + 1))
        if not (length > PARABOLA_TOLERANCE and departure < PARABOLA_TOLERANCE + 100 * rounding):
            raise surface.no_mode(x, "logp is not shaped like a parabola: it has a corner, a ridge or a plateau")
