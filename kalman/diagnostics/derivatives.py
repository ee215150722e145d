"""Checking a user's derivatives against finite differences."""

from typing import Any, NamedTuple

import numpy as np

from .. import differences
from ..arrays import Array, finite
from ..inference.callbacks import shaped_result

ERROR_MARGIN, TOLERANCE = 10, 1e-5
"""A derivative may be off by this many times the differences' own error, which is only a guess, plus this share."""
Y, SIGNAL = 1.0, 0.37
"""Where a density is tried. Nearly every distribution allows that y, and no mistake vanishes at that signal."""


def _disagree(stated: Array, slopes: Array, errors: Array) -> Any:
    return ~(np.abs(stated - slopes) <= ERROR_MARGIN * errors + TOLERANCE * np.abs(slopes))


def _call(function: Any, x: Array, rest: tuple[Any, ...]) -> Any:
    """Run a function as Python even if it is compiled, so that its indices are checked."""
    return getattr(function, "py_func", function)(x.copy(), *rest)


class UserFunction(NamedTuple):
    """A user's f or H, which reads some of the state and gives some of the next state or of the signal."""

    name: str
    f: Any
    jacobian: Any
    reads: slice
    gives: slice
    angles: Any
    state_angles: Any

    def value(self, x: Array, rest: tuple[Any, ...]) -> Array:
        return shaped_result(_call(self.f, x, rest), self.angles.shape, "it")

    def _differentiate(self, x: Array, rest: tuple[Any, ...], scale: Array) -> tuple[Array, Array]:
        angles = self.angles, self.state_angles[self.reads]
        return differences.jacobian(lambda point: self.value(point, rest), x, scale[self.reads], *angles)

    def slopes(self, state: Array, rest: tuple[Any, ...], scale: Array) -> Array:
        """Return the Jacobian by differences, with zero for any entry that is within its error of that."""
        slopes, errors = self._differentiate(state[self.reads], rest, scale)
        return np.where(np.abs(slopes) > errors, slopes, 0.0)

    def check(self, state: Array, rest: tuple[Any, ...], scale: Array) -> None:
        """Raise an error if the result at a state is not finite, or the Jacobian that was given is wrong there."""
        x = state[self.reads]
        finite(self.value(x, rest), f"its result at the state {x}")
        if self.jacobian is None:
            return
        slopes, errors = self._differentiate(x, rest, scale)
        stated = shaped_result(_call(self.jacobian, x, rest), slopes.shape, "its jacobian")
        if wrong := np.argwhere(_disagree(stated, slopes, errors)).tolist():
            entries = [f"[{i}, {j}] is {stated[i, j]:.6g} but should be {slopes[i, j]:.6g}" for i, j in wrong]
            listed = "; ".join(entries[:5]) + (f"; and {len(wrong) - 5} more" if len(wrong) > 5 else "")
            raise ValueError(f"its jacobian disagrees with it at ({', '.join(map(str, (x, *rest)))}): entry {listed}")


def check_density(f: Any, derivative: Any) -> None:
    """Raise an error if `derivative(y, signal)` is not that of `f(y, signal)`. Either may be None."""
    if f is None or derivative is None:
        return

    def value(signal: Array) -> Array:
        return shaped_result(f(Y, signal[0]), (1,), "it")

    signal, stated = np.array([SIGNAL]), np.array(derivative(Y, SIGNAL))
    if np.isfinite(value(signal)).all():
        slope, error = differences.jacobian(value, signal, np.ones(1), np.zeros(1))
        if _disagree(stated, slope, error):
            raise ValueError(f"at y={Y:g} and signal={SIGNAL} it is {stated:.6g} but should be {slope.item():.6g}")
