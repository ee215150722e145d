"""The likelihood of a linear model, with its exact gradient."""

import contextlib
import math
import operator
from typing import Any

import numpy as np

from .. import differences
from ..arrays import Array
from ..inference.method import choose
from ..inference.series import Series
from ..inference.system import system_of
from ..model.model import Model
from .chain import MOST_NUMBERS, Chain
from .criteria import is_too_sparse
from .likelihood import IMPOSSIBLE, Likelihood, Mapper
from .score import Score, Scored
from .space import Space
from .tables import Inexact

FIRST_STEP, ROUGHER_STEP = 1e-5, 1e-4
"""For differences of the gradient, in widths. The second is for one that has differences or an iteration in it."""
LATER_STEPS = (1e-3, 3e-2)
"""In standard errors, or in widths if those are shorter. Each is tried if errors have spoilt the step before."""
ASYMMETRY, LEAST_CURVATURE = 0.02, 0.01
"""Errors are asymmetry: beyond this share of the curvatures on two principal axes, or of the least that counts."""


class ExactLikelihood(Likelihood):
    """At any point where the exact gradient does not hold, it falls back on differences.

    Raises:
        Inexact: If it cannot hold for models like `model`.
    """

    precision, is_exact = 1e-14, True

    def __init__(self, space: Space, model: Model, data: list[Series], method: Any, mapper: Mapper | None) -> None:
        super().__init__(space, data, method, mapper)
        self.chain, self.widths[:], kind = Chain(space, model, data), 1.0, Score
        self._first_model = model
        is_gaussian = system_of(model).is_gaussian
        if choose(method, is_gaussian).moments and not is_gaussian or is_too_sparse(model, method, data):
            raise Inexact
        if not is_gaussian:
            from .laplace_score import LaplaceScore as kind
        self.scores = [kind(model, self.chain.tables, share) for share in self.shares]
        self._last: tuple[bytes, Any] = b"", None
        self.has_information = sum(series.y.size for series in data) * space.size < MOST_NUMBERS

    def _score(self, *arguments: Any) -> Scored:
        if len(self.scores) == 1:
            return self.scores[0](*arguments)
        return Scored(
            *map(sum, zip(*self.map(operator.methodcaller("__call__", *arguments), self.scores), strict=True))
        )

    def _value(self, z: Array) -> float:
        try:
            if z.tobytes() == self._last[0]:
                return self._last[1].loglik
            return self._score(self.chain.move_to(z)).loglik if self._keeps_roots(z) else -math.inf
        except Inexact:
            return super()._value(z)

    def is_models_own(self) -> bool:
        """It may not be for a user's code, where there are many modes, or if F or H can change what is diffuse."""
        score, tables = self.scores[0], self.chain.tables
        may_shift = len(tables.diffuse) > 0 and any(
            self.chain.moving[place].any() for place in (tables.places.F, tables.places.H)
        )
        return type(score) is Score and self.chain.is_built_in and not (may_shift or tables.has_prior)

    def prepare(self, z: Array) -> None:
        with contextlib.suppress(Inexact, *IMPOSSIBLE):
            self.derivatives(z, self.has_information)

    def calibrate(self, z: Array, value: float) -> None:
        """Do so only for plain numbers. The other coordinates have no units, and a width of 1 suits any data."""
        self._calibrate(z, value, np.flatnonzero(self.space.is_unbounded))

    def _derivatives(self, z: Array, informs: bool) -> Scored:
        chain, values = self.chain, self.chain.move_to(z)
        chain.differentiate(z, self.widths)
        found = self._score(values, chain.slopes, chain.moving, informs) if self._keeps_roots(z) else Scored(-math.inf)
        if found.loglik == -math.inf or not math.isfinite(found.loglik + found.gradient.sum()):
            return Scored(-math.inf, 0 * z)
        jacobian = chain.jacobian(z)
        if not informs:
            return Scored(found.loglik, found.gradient @ jacobian, None)
        information = jacobian.T @ found.information @ jacobian
        return Scored(found.loglik, found.gradient @ jacobian, information, found.squares @ jacobian)

    def derivatives(self, z: Array, informs: bool) -> Scored:
        """Return the log-likelihood with its exact gradient, and if it `informs`, with the average information."""
        if z.tobytes() != self._last[0] or (informs and self._last[1].information is None):
            self._last = z.tobytes(), self._derivatives(z, informs)
            self.tick(self._last[1].loglik)
        return self._last[1]

    def gradient(self, z: Array) -> tuple[float, Array]:
        try:
            return self.derivatives(z, False)[:2]
        except (Inexact, *IMPOSSIBLE):  # A point may be possible, though some beside it are not.
            return super().gradient(z)

    def _slope(self, z: Array) -> Array:
        value, gradient = self.gradient(z)
        return gradient if value > -math.inf else z * np.nan

    def curvature(self, z: Array, value: float, gradient: Array) -> Array:
        """Take forward differences of the gradient. If their errors show, take central ones on the principal axes."""
        self.calibrate(z, value)
        is_rougher = self.chain.curved.any() or type(self.scores[0]) is not Score
        size, axes = ROUGHER_STEP if is_rougher else FIRST_STEP, np.diag(self.widths)
        matrix = np.array([gradient - self._slope(z + step) for step in size * axes]) * (self.widths / size)
        for size in LATER_STEPS if np.isfinite(matrix).all() else ():
            curvatures, rotation = np.linalg.eigh(matrix + matrix.T)
            rotation /= np.sqrt(np.maximum(np.abs(curvatures) / 2, LEAST_CURVATURE))
            if (
                np.abs(rotation.T @ (matrix - matrix.T) @ rotation).max() < ASYMMETRY
                and curvatures[0] > -LEAST_CURVATURE
            ):
                break
            rotation *= np.sqrt(np.clip(np.abs(curvatures) / 2, LEAST_CURVATURE, 1.0))  # No axis is longer than before.
            again = np.array([differences.central(self._slope, z, -step) for step in size * (axes @ rotation).T]) / size
            if not np.isfinite(again).all():
                break
            axes = axes @ rotation
            matrix = again @ axes
        inverse = np.linalg.inv(axes)
        return inverse.T @ (matrix + matrix.T) @ inverse / 2
