"""Users' log-densities as hooks, with numerical derivatives where they give none."""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import is_jitted, register_jitable

from .._compiled.internals import compiled_hook
from ..kernels import status
from ..kernels.sites import Density
from ..observe import Observation, density_of
from .callbacks import Callback, compile_hook

FIRST_STEP = 0.02
"""Where the search for a step starts. It suits a signal on the scale of a logarithm."""
AGREEMENT, ROUNDING = 3e-4, 1e-13
"""A step is short enough if twice it gives the same curvature to this share, give or take this share of the value."""
LOPSIDED = 0.25
"""Nor may the third difference be a larger share of the second, as it is across a change of curvature."""
CLEAR = 1e-7
"""A second difference that is a smaller share of the value has lost half its digits, so a longer step is tried."""
LEAST_VALUE = 0.01
"""A value is taken as at least this large, since the logarithm of a probability near 1 has that one's rounding."""
LARGEST_SECOND, BLURRED = 4.0, 0.1
"""A step with a larger second difference may stride over a peak, since many densities are parabolas from afar.

It stays if a shorter one gives the same curvature to the second share. Large terms that cancel blur short steps."""
SHORTEST, EXTREME = 1e-12, 1e100
"""No step is shortened below this share of the signal, nor taken beyond a size whose square is safely a double."""


@register_jitable
def _stencil(logpdf: Any, y: float, x: float, value: float, h: float) -> tuple[float, float, float, bool]:
    """From five points, return the slope, the weight, the second difference, and whether h is short enough."""
    up, down = logpdf(y, x + h) - value, logpdf(y, x - h) - value
    far_up, far_down = logpdf(y, x + 2 * h) - value, logpdf(y, x - 2 * h) - value
    near, far = up + down, (far_up + far_down) / 4
    slope = (8 * (up - down) - (far_up - far_down)) / (12 * h)
    third, noise = (far_up - far_down) / 2 - (up - down), ROUNDING * (abs(value) + LEAST_VALUE)
    is_short = abs(far - near) <= AGREEMENT * abs(near) + noise and abs(third) <= LOPSIDED * abs(near) + noise
    return slope, (far - 4 * near) / (3 * h * h), abs(near), is_short


@register_jitable
def _shorten(logpdf: Any, y: float, x: float, value: float, h: float) -> tuple[float, float, float, float]:
    """Return the slope, the weight and the second difference, at the first step from h down that is short, and that."""
    slope, weight, second, is_short = _stencil(logpdf, y, x, value, h)
    while not is_short and h > SHORTEST * abs(x) + 1 / EXTREME:
        h /= 4
        slope, weight, second, is_short = _stencil(logpdf, y, x, value, h)
    return slope, weight, second, h


@register_jitable
def _differentiate(logpdf: Any, y: float, x: float, value: float, h: float) -> tuple[float, float, float]:
    """Return the slope, the weight, and a step that is short beside the density's scale but clear of rounding."""
    slope, weight, second, h = _shorten(logpdf, y, x, value, h)
    largest = max(LARGEST_SECOND, 4**2 * CLEAR * abs(value))  # The last loop must not undo the next.
    while largest < second < math.inf:
        shorter = h * math.sqrt(largest / second) / 2
        near_weight = _stencil(logpdf, y, x, value, shorter)[1]
        if shorter < SHORTEST * abs(x) or abs(near_weight - weight) < BLURRED * abs(weight):
            break
        slope, weight, second, h = _shorten(logpdf, y, x, value, shorter)
    while second <= CLEAR * (abs(value) + LEAST_VALUE) and h < EXTREME:
        longer = _stencil(logpdf, y, x, value, 4 * h)
        if not (longer[3] and math.isfinite(longer[2])):
            break
        h, (slope, weight, second) = 4 * h, longer[:3]
    return slope, weight, h


def _evaluator(logpdf: Any, grad: Any, hess: Any) -> Callable[[Any], int]:
    """Return the body of the hook. It runs as it is, or compiled."""
    has_grad, has_hess = grad is not None, hess is not None
    grad, hess = grad or logpdf, hess or logpdf

    def evaluate(call: Any) -> int:
        y, x = call.y, call.signal
        call.value = logpdf(y, x)
        if call.derivatives and math.isfinite(call.value):
            if not (has_grad and has_hess):
                call.slope, call.weight, call.step = _differentiate(logpdf, y, x, call.value, call.step)
            if has_grad:
                call.slope = grad(y, x)
            if has_hess:
                call.weight = -hess(y, x)
        elif call.derivatives:
            call.slope = call.weight = math.nan
        return status.DONE

    return evaluate


@functools.lru_cache(maxsize=256)
def _compiled(logpdf: Any, grad: Any, hess: Any) -> Any:
    return compile_hook(_evaluator(logpdf, grad, hess), Density)


def _tolerant(function: Any) -> Any:
    """Let a search overshoot: where the arithmetic overflows, the density is zero."""
    quiet = contextvars.copy_context()  # To enter it is far quicker than `np.errstate`.
    quiet.run(np.seterr, all="ignore")

    def call(y: float, signal: float) -> float:
        try:
            return float(quiet.run(function, y, signal))
        except OverflowError:
            return -math.inf

    return function and call


class Densities:
    """The observations whose density is a user's, set up for `kernels.sites`."""

    def __init__(self, observations: list[Observation]) -> None:
        self.name = f"{type(observations[0]).__name__}'s logpdf"
        self.call, self._callbacks, self._compiled = Density(step=FIRST_STEP), [], []
        hooks = []
        for functions in map(density_of, observations):
            self._callbacks.append(
                Callback(self.name, functools.partial(_evaluator(*map(_tolerant, functions)), self.call))
            )
            if all(map(is_jitted, filter(None, functions))):
                self._compiled.append(_compiled(*functions))
                hooks.append(compiled_hook(self._compiled[-1]))
            else:
                hooks.append(self._callbacks[-1].hook)
        self.call.hooks = np.array(hooks, np.int64)

    def failure(self) -> Exception:
        """Return what went wrong in the last call."""
        errors = list(filter(None, map(Callback.failure, self._callbacks)))
        if self.call.is_misshapen:
            cause = f"at the mode for y = {self.call.y:g} it is not smooth (as with abs), or has no curvature"
            errors = [ValueError(f"{cause}. Give it a rounded peak, as Huber's has, or use a ParticleFilter")]
        self.call.step, self.call.failed, self.call.is_misshapen = FIRST_STEP, False, False
        return errors[0] if errors else ValueError(f"it failed, or was not finite and smooth, for y = {self.call.y:g}")
