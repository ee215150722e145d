"""Standard errors, from the curvature of the log-likelihood at its peak, and intervals, from the profile likelihood."""

from typing import Any

import numpy as np

from ..arrays import Array
from .likelihood import Likelihood
from .profile import Z95, interval
from .search import Peak

LEAST_CURVATURE = 1e-3
"""With the coordinates in units of their widths, a smaller curvature is taken for the error of its differences."""
LEAST_CURVATURE_OF_VALUES = 1e-4
"""The same where values are differenced and not gradients, in widths that have been fitted to the peak."""
FLAT_SHARE = 1e-4
"""A number is undetermined if more of its squared gradient than this, which allows for rounding, is on flat axes."""


class Uncertainty:
    """What is needed to work out errors and intervals after a search. It holds no work arrays and no executor."""

    def __init__(self, likelihood: Likelihood, peak: Peak) -> None:
        self.rebuild, self.widths, self.is_exact = likelihood.rebuild, likelihood.widths, likelihood.is_exact
        self.space, self.peak = likelihood.space, peak

    def _intervals(self, which: Any) -> Array:
        """Return the lower and the upper end for each of those numbers, shape (2, k)."""
        if not (len(which) and np.isfinite(self.peak.curvature).all()):
            return np.full((2, len(which)), np.nan)
        likelihood = self.rebuild()
        likelihood.widths = self.widths
        with likelihood.progress("profiling"):
            return np.transpose([interval(likelihood, self.peak, k) for k in which])

    def _errors_by_curvature(self) -> Array:
        peak, widths, inside = self.peak, self.widths, ~self.peak.at_bound
        if not np.isfinite(peak.curvature).all():
            return peak.z * np.nan
        curvatures, axes = np.linalg.eigh((peak.curvature * np.outer(widths, widths))[np.ix_(inside, inside)])
        flat = curvatures < (LEAST_CURVATURE if self.is_exact else LEAST_CURVATURE_OF_VALUES)
        squares = ((self.space.jacobian(peak.z) * widths)[:, inside] @ axes) ** 2
        errors = np.sqrt((squares[:, ~flat] / curvatures[~flat]).sum(axis=1))
        return np.where(squares[:, flat].sum(axis=1) > FLAT_SHARE * squares.sum(axis=1), np.inf, errors)

    @np.errstate(all="ignore")
    def stderr(self) -> dict[str, Any]:
        """Return the standard errors by key. A number that the data do not determine has an infinite one.

        On a bound the usual theory fails, and the error is such that 1.96 of them reach the interval's other end.
        """
        errors = self._errors_by_curvature()
        on_bound = [parameter.span.start for parameter in self.space.on_bounds(self.peak.at_bound)]
        low, high = self._intervals(on_bound)
        estimates = self.space.numbers(self.peak.z)[on_bound]
        high = np.where(np.isinf(high) & (low < estimates), estimates, high)  # That estimate stands for infinity.
        errors[on_bound] = np.maximum(high - estimates, estimates - low) / Z95
        return self.space.parameterised.values(errors, fixed=False)

    @np.errstate(all="ignore")
    def intervals(self) -> dict[str, tuple[Any, Any]]:
        """Return the ends of the 95% intervals by key."""
        ends = self._intervals(range(len(self.space.numbers(self.peak.z))))
        if not self.peak.converged:  # Along a flat direction there is then no maximum to compare with.
            ends[:, np.isinf(self._errors_by_curvature())] = np.nan
        low, high = map(self.space.parameterised.values, ends)
        return {key: (low[key], high[key]) for key in low}
