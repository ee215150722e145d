"""The likelihood of a Markov-switching regression: modes whose state is known, so that only the chain is hidden.

Each mode's mean and variance of y are then affine in the unknown numbers, so no model is built during a search. The
gradient is exact: it is that of each mode's log-density, weighed by the smoothed probabilities (Fisher's identity).
"""

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...fitting.likelihood import IMPOSSIBLE, Mapper
from ...fitting.parameterised import runs_user_code
from ...inference.series import Series
from ...inference.system import system_of
from ...kernels.algebra import LOG_TWO_PI
from ...model.gaussian import SquareRoot
from ...model.model import Model
from ...observe import family_of
from ..kernels.chain import MarkovChain, backward, forward
from ..switching import Weighed
from ..transitions import balance
from .likelihood import ModesLikelihood
from .space import ModesSpace

PROBE = 2.0**100
"""A number this large shows its slope to every digit, whatever constant lies beside it."""
MOST_NUMBERS = 20_000_000
"""In the slopes. Beyond this, the filter takes less memory."""
SCORE_STEP = 1e-4
"""In widths, for central differences of the gradient."""


class NotRegression(Exception):
    """Some mode's state is uncertain or moves, or its noise is not independent and Normal."""


def _moments(model: Model, data: list[Series], states: set[float]) -> Array:
    """Return the mean and the variance of y, shape (2, rows, m). `states` gains the values in the state."""
    system, each = system_of(model), []
    rates, start = system.structure.rates, SquareRoot.unpacked(system.start)
    states.update(start.mean.tolist())
    is_still = rates and not (rates[0].any() or rates[1].any() or system.structure.controls or start.factor.any())
    is_plain = all(family_of(sensor).is_gaussian for sensor in model.sensors) and not runs_user_code(model)
    if not (is_still and is_plain) or len(states) > 1:  # Mixing would move states that differ.
        raise NotRegression
    for series in data:
        values = system.measurement(series.rows, series.y.shape[1]).values(series.rows)
        if values.R is not None or values.angles is not None or "Q" in series.rows:
            raise NotRegression
        each.append(both := np.empty((2, *series.y.shape)))
        both[0], both[1] = values.H @ start.mean + values.offset, values.variance
    return np.concatenate(each, axis=1)


class RegressionLikelihood(ModesLikelihood):
    """Its tables have an entry for each row, mode and element of y, flattened."""

    space: ModesSpace

    def __init__(self, space: ModesSpace, data: list[Series], method: Any, mapper: Mapper | None) -> None:
        super().__init__(space, data, method, mapper)
        parameterised, y = space.parameterised, np.concatenate([series.y for series in data])
        self.shape, self.own = (len(y), len(parameterised.modes), y.shape[1]), parameterised.first_of_transition
        if 2 * self.own * math.prod(self.shape) > MOST_NUMBERS or any(
            p.kind == "covariance" for p in parameterised.free
        ):
            raise NotRegression
        constant, slopes, states = np.empty((2, *self.shape)), np.zeros((self.own, 2, *self.shape)), set[float]()
        try:
            for j, (mode, places) in enumerate(zip(parameterised.modes, parameterised.places, strict=True)):
                constant[:, :, j] = zero = _moments(mode.model(np.zeros(mode.size)), data, states)
                for k, probe in zip(places, PROBE * np.eye(mode.size), strict=True):
                    slopes[k, :, :, j] += (_moments(mode.model(probe), data, states) - zero) / PROBE
        except IMPOSSIBLE:
            raise NotRegression from None
        missing = np.broadcast_to(np.isnan(y)[:, None], self.shape)
        constant[0] -= y[:, None]
        constant[0, missing], constant[1, missing], slopes[:, :, missing] = 0.0, 1.0, 0.0
        self.constant, self.slopes = constant.ravel(), slopes.reshape(self.own, constant.size)
        self.log_constant, self.missing = np.where(missing, 0.0, LOG_TWO_PI).ravel(), np.isnan(y)
        moves = [np.where(np.arange(len(series)) > 0, series.dt[:, 0] > 0, -1.0) for series in data]
        self.chain = MarkovChain(np.concatenate(moves), self.shape[1])

    def _forward(self, z: Array) -> float:
        """Return the value, and keep what the gradient needs."""
        parameterised, numbers = self.space.parameterised, self.space.numbers(z)
        self.error, self.variance = (self.constant + numbers[: self.own] @ self.slopes).reshape(2, -1)
        self.scaled = self.error / self.variance
        densities = -0.5 * (self.log_constant + np.log(self.variance) + self.error * self.scaled)
        self.evidence = (
            densities.reshape(self.shape[:2]) if self.shape[2] == 1 else densities.reshape(self.shape).sum(2)
        )
        if self.guide is not None:
            return float(np.vdot(self.guide, self.evidence))
        self.transition, self.first = parameterised.transition(numbers), parameterised.recipe.probabilities
        if isinstance(self.first, str):
            self.inverse = np.linalg.inv(balance(self.transition))
            self.first = self.inverse.sum(axis=0)
        return forward.call(self.chain.address, self.evidence, self.transition, self.first)

    _loglik = _forward

    def _backward(self) -> tuple[Array, Array]:
        """Return the modes' weights for each entry of the tables, and the derivatives in the transition."""
        count, weights = self.shape[1], self.guide
        by_transition, by_first = np.zeros((count, count)), np.zeros(count)
        if weights is None:
            backward.call(self.chain.address, self.transition, by_transition, by_first)
            weights = self.chain.probabilities
            if isinstance(self.space.parameterised.recipe.probabilities, str):
                by_transition += self.first[:, None] * (self.inverse @ by_first)
        return weights.ravel() if self.shape[2] == 1 else weights.repeat(self.shape[2]), by_transition

    def gradient(self, z: Array) -> tuple[float, Array]:
        if (value := self.value(z)) == -math.inf:
            return value, 0 * z
        weights, by_transition = self._backward()
        by_table = np.concatenate([-weights * self.scaled, 0.5 * weights * (self.scaled**2 - 1 / self.variance)])
        by_number = np.concatenate([self.slopes @ by_table, self.space.parameterised.transition_slopes(by_transition)])
        gradient = by_number @ self.space.jacobian(z)
        return (value, gradient) if np.isfinite(gradient).all() else (-math.inf, 0 * z)

    def _information(self, z: Array) -> Array:
        """Return about what the information would be if the modes were seen, with at least 1 for what has bounds."""
        information, own = np.diag(1.0 - np.array(self.space.is_unbounded)), self.own
        if self.value(z) > -math.inf:
            weights, jacobian = self._backward()[0], self.space.jacobian(z)[:own]
            precisions = np.concatenate([weights / self.variance, 0.5 * weights / self.variance**2])
            information += jacobian.T @ ((self.slopes * precisions) @ self.slopes.T) @ jacobian
        # Each row that a mode has tells 4 of a coordinate of a `Share`.
        information[own:, own:] *= 4 * self.shape[0] / self.shape[1] if self.space.parameterised.rows else 1.0
        return information

    def calibrate(self, z: Array, value: float) -> None:
        self.axes(z, value)

    def axes(self, z: Array, value: float) -> Array:
        information = self._information(z)
        self.widths = np.where(information.diagonal() > 0, information.diagonal(), 1.0) ** -0.5
        curvatures, axes = np.linalg.eigh(np.nan_to_num(information * np.outer(self.widths, self.widths)))
        return self.widths[:, None] * axes / np.sqrt(np.maximum(curvatures, SCORE_STEP**2))

    def curvature(self, z: Array, value: float, gradient: Array) -> Array:
        self.calibrate(z, value)
        pairs = [(self.gradient(z - step), self.gradient(z + step)) for step in np.diag(SCORE_STEP * self.widths)]
        changes = np.array([low[1] - high[1] + 0 * (low[0] + high[0]) for low, high in pairs])
        curvatures = changes / (2 * SCORE_STEP * self.widths[:, None])
        return (curvatures + curvatures.T) / 2

    def weigh(self, z: Array) -> Weighed:
        loglik = self._forward(z)
        return Weighed(loglik, self.evidence, np.log(self.chain.probabilities))

    def residuals(self, z: Array) -> Array:
        self._forward(z)
        return np.where(self.missing, np.nan, -self.error.reshape(self.shape).mean(axis=1))

    def regressors(self) -> Array:
        slopes = self.slopes.reshape(self.own, 2, *self.shape)[:, 0, :, 0, 0]
        return slopes[np.ptp(slopes[:, ~self.missing.all(axis=1)], axis=1) > 0].T
