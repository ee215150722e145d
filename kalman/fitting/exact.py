"""The likelihood of a linear model, with its exact gradient."""

import functools
import math
import operator
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference.method import choose
from ..inference.series import Series
from ..inference.system import system_of
from ..model.model import Model
from .chain import Chain
from .criteria import is_too_sparse
from .likelihood import IMPOSSIBLE, Likelihood, Mapper
from .score import Score
from .space import Space
from .tables import Inexact

SCORE_STEPS = (1e-5, 1e-3, 3e-2)
"""For differences of the gradient, in widths. Each is tried if rounding has spoilt the one before."""
ASYMMETRY = 3e-3
"""The share by which a Hessian may differ from its transpose before rounding is taken to have spoilt it."""


class ExactLikelihood(Likelihood):
    """At any point where the exact gradient does not hold, it falls back on differences.

    Raises:
        Inexact: If it does not hold for `model`, which is the one at the start.
    """

    precision, is_exact = 1e-14, True

    def __init__(self, space: Space, model: Model, data: list[Series], method: Any, mapper: Mapper | None) -> None:
        super().__init__(space, data, method, mapper)
        self.chain, self.widths[:], kind = Chain(space, model, data), 1.0, Score
        is_gaussian = system_of(model).is_gaussian
        if choose(method, is_gaussian).moments and not is_gaussian or is_too_sparse(model, method, data):
            raise Inexact
        if not is_gaussian:
            from .laplace_score import LaplaceScore as kind
        self.scores = [kind(model, self.chain.tables, share) for share in self.shares]
        self.rebuild = functools.partial(ExactLikelihood, space, model, data, method, None)
        self._last = space.starts[0], self._exact_gradient(space.starts[0])
        if self._last[1][0] == -math.inf:
            raise Inexact

    def _score(self, values: Array, moving: Any) -> Any:
        if len(self.scores) == 1:
            return self.scores[0](values, moving)
        return tuple(map(sum, zip(*self.map(operator.methodcaller("__call__", values, moving), self.scores), strict=True)))

    def _value(self, z: Array) -> float:
        try:
            return self._score(self.chain.move_to(z), None)[0] if self._keeps_roots(z) else -math.inf
        except Inexact:
            return super()._value(z)

    def calibrate(self, z: Array, value: float) -> None:
        """Do so only for plain numbers. The other coordinates have no units, and a width of 1 suits any data."""
        self._calibrate(z, value, np.flatnonzero(self.space.is_unbounded))

    def _exact_gradient(self, z: Array) -> tuple[float, Array]:
        chain, values = self.chain, self.chain.move_to(z)
        chain.differentiate(z, self.widths)
        value, derivatives = self._score(values, chain.moving) if self._keeps_roots(z) else (-math.inf, None)
        gradient = chain.gradient(z, derivatives) if value > -math.inf else z
        return (value, gradient) if math.isfinite(value + gradient.sum()) else (-math.inf, 0 * z)

    def gradient(self, z: Array) -> tuple[float, Array]:
        if z.tobytes() != self._last[0].tobytes():
            try:
                self._last = z.copy(), self._exact_gradient(z)
            except (Inexact, *IMPOSSIBLE):  # A point may be possible, though some beside it are not.
                return super().gradient(z)
            self.tick(self._last[1][0])
        return self._last[1]

    def curvature(self, z: Array, value: float, gradient: Array) -> Array:
        self.calibrate(z, value)
        # Rounding error shows as asymmetry, and calls for a longer step.
        for size in SCORE_STEPS:
            each = [self.gradient(z + step) for step in np.diag(size * self.widths)]
            changes = [(gradient - other) / (size if there > -math.inf else np.nan) for there, other in each]
            curvatures = np.array(changes) * self.widths
            scales = np.sqrt(np.abs(np.diag(curvatures)) + 1e-3)
            if not (np.abs(curvatures - curvatures.T) > max(ASYMMETRY, 3 * size) * np.outer(scales, scales)).any():
                break
        return (curvatures + curvatures.T) / 2 / np.outer(self.widths, self.widths)
