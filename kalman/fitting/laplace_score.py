"""The derivatives of the Laplace evidence of counts and heavy tails. `kernels/evidence.py` has its further terms."""

import math
from typing import Any

import numpy as np

from ..arrays import Array
from ..inference import passes
from ..inference.disturbances import DisturbanceSmoother
from ..inference.job import Job
from ..inference.laplace_smoother import LaplaceSmoother
from ..inference.series import Series
from ..kernels.disturbances import Derivatives
from ..kernels.families import ABSENT
from ..kernels.gains import Means, respond
from ..model.model import Model
from .kernels.evidence import add_site_derivatives, find_pulls
from .score import Score
from .tables import Inexact, Tables

SETTLED, MOST_ROUNDS = 1e-9, 100
"""Where a weight was floored, the shift of the mode is corrected until it changes by less than this many units."""
SETTLING = 0.5
"""Once the evidence changes by less than this, the search's steps are short, and each mode is near the last."""


class _Mode(LaplaceSmoother):
    """Takes its Newton steps by the disturbance smoother, which needs no root of a smoothed covariance.

    Attributes:
        response: The filter's means under the last pulls.
    """

    def __init__(self, smoother: DisturbanceSmoother) -> None:
        super().__init__(smoother.engine)
        self.disturbances, self.signals = smoother, Derivatives(signal=self.sites.target.reshape(self.rows, self.m))
        self.response, self._shift = Means(max(self.rows, 1), self.m, self.engine.system.n), np.zeros(self.sites.count)
        self._shifts = Derivatives(signal=self._shift.reshape(self.rows, self.m))

    @property
    def excess(self) -> Array:
        """How far each weight that the filter took lies above its site's curvature."""
        return np.where(self.sites.family != ABSENT, self.sites.applied - self.sites.curvature, 0.0)

    def filter_pulls(self, pulls: Array) -> None:
        """Find the response to some pulls on the signals."""
        values = pulls / np.where(self.sites.family != ABSENT, self.sites.applied, 1.0)
        respond.call(self.disturbances.gains.address, values.reshape(self.rows, self.m), self.response.address)

    def shift_under(self, pulls: Array) -> Array:
        """Return how far some pulls move the signals, under the weights that the filter took."""
        self.filter_pulls(pulls)
        self.disturbances.backward(self._shifts, self.response, with_variances=False)
        return self._shift.copy()

    def undo_excess(self, shift: Array) -> Array | None:
        """Return the further pulls that turn a shift under the filter's weights into that under the true curvatures.

        With E the excess and V the signals' covariance they solve (1 / E - V) pulls = shift, by conjugate gradients.
        Return None if that matrix is not positive definite, which means that no maximum is near.
        """
        excess, pulls = self.excess.clip(0.0), np.zeros(len(shift))
        has_excess = excess > 0
        residual = np.where(has_excess, shift, 0.0)
        direction, size = excess * residual, excess @ residual**2
        for _ in range(MOST_ROUNDS):
            if (np.abs(residual) <= SETTLED * self.sites.unit)[has_excess].all():
                return pulls
            image = np.where(has_excess, direction / np.where(has_excess, excess, 1.0) - self.shift_under(direction), 0)
            if not (curvature := direction @ image) > 0:
                break
            pulls, residual = pulls + size / curvature * direction, residual - size / curvature * image
            before, size = size, excess @ residual**2
            direction = excess * residual + size / before * direction
        return None

    def _smooth_signals(self, variances: bool, state: Any) -> None:
        self.engine.check(self.disturbances.forward())
        if not self.disturbances.backward(self.signals, with_variances=False):
            raise Inexact


class LaplaceScore(Score):
    """Each search for a series' mode starts from the one that has given it the highest evidence so far."""

    def __init__(self, model: Model, tables: Tables, data: list[Series]) -> None:
        super().__init__(model, tables, data)
        self.best: list[tuple[float, Any]] = [(-math.inf, None)] * len(data)
        self._is_settling = [False] * len(data)
        if self.engine.channel.shape.is_gated or self.engine.channel.densities:  # There may be many modes.
            modes = (passes.run(Job(model, series, True), ()).approximation for series in data)
            self.best = [(-math.inf, mode and mode.sites[0]) for mode in modes]

    def _load(self, k: int) -> None:
        super()._load(k)
        self.mode, shape = _Mode(self.smoother), self.data[k].y.shape
        self.variance, self.shift, self.pulls = np.zeros((3, *shape))

    def _forward(self, k: int) -> float:
        self.mode.take_series()
        self.mode.climb(self.best[k][1], self._is_settling[k])
        if self.mode.held_back:
            raise Inexact
        evidence = super()._forward(k)
        self._is_settling[k] = abs(evidence - self.best[k][0]) < SETTLING
        if evidence > self.best[k][0]:
            self.best[k] = evidence, self.mode.sites.point.copy()
        return evidence

    def _respond_to_pulls(self) -> None:
        """Find how the mode would shift. That takes the true curvatures, where the filter had to take others."""
        mode, pulls = self.mode, self.pulls.ravel()
        further = mode.undo_excess(mode.shift_under(pulls)) if mode.excess.any() else 0.0
        if further is None:
            raise Inexact
        mode.filter_pulls(pulls + further)

    def _backward(self) -> bool:
        """Add the Gaussian model's derivatives, and their first-order change under the pulls.

        Each is a square of the first term r, so with the response s that makes (r + s)² - s².
        """
        smoother, totals, sites, response = self.smoother, self.totals, self.mode.sites, self.mode.response
        totals.signal, totals.signal_variance = self.shift, self.variance
        is_exact = smoother.backward(totals, weight=0.0, sees_constants=False)
        if not (is_exact and find_pulls.call(sites.address, self.variance.ravel(), self.pulls.ravel())):
            return False
        self._respond_to_pulls()
        totals.signal_variance = None
        smoother.backward(totals, response, -1.0, with_variances=False, sees_constants=False)
        totals.signal, own, rows = None, smoother.gains.means, len(response.state)
        response.innovation += own.innovation[:rows]
        response.state += own.state[:rows]
        response.delta += own.delta
        smoother.backward(totals, response, with_variances=False)
        by, moves = self.derivatives, self.moves
        if moves.size or moves.shape:
            by_size, by_shape = by.size if moves.size else None, by.shape if moves.shape else None
            add_site_derivatives.call(
                sites.address, self.mode.m, self.variance.ravel(), self.shift.ravel(), by_size, by_shape
            )
        return True
