"""Standard errors, from the curvature of the log-likelihood at its peak, and intervals, from the profile likelihood."""

import warnings
from typing import Any

import numpy as np

from ..arrays import Array
from ..lazy import cached_property
from ..many.parallel import caller_level
from .likelihood import Likelihood
from .posterior import Posterior, space_members
from .profile import Z95, interval
from .search import Peak

LEAST_CURVATURE = 1e-3
"""With the coordinates in units of their widths, a smaller curvature is taken for the error of its differences."""
LEAST_CURVATURE_OF_VALUES = 1e-4
"""The same where values are differenced and not gradients, in widths that have been fitted to the peak."""
FLAT_SHARE = 1e-4
"""A number is undetermined if more of its squared gradient than this, which allows for rounding, is on flat axes."""
VAGUE = 0.5
"""Beyond this standard error in its coordinate, a factor of e in a variance, a number's likelihood is no parabola."""
CHANGED = 1e-3
"""A log-likelihood that has moved by this much since the search shows that a user's code has changed."""


class Uncertainty:
    """What is needed to work out errors and intervals after a search. It holds no work arrays and no executor."""

    def __init__(self, likelihood: Likelihood, peak: Peak, may_change: bool = False) -> None:
        """The likelihood `may_change` if it runs a user's code."""
        self.rebuild, self.widths, self.is_exact = likelihood.rebuild, likelihood.widths, likelihood.is_exact
        self.space, self._found, self.may_change = likelihood.space, peak, may_change
        self.space.hold_signs(peak.z)
        self._ends: dict[int, list[float]] = {}

    @cached_property
    def peak(self) -> Peak:
        """The search's peak, with the true curvature."""
        if (peak := self._found).is_measured:
            return peak
        likelihood = self.rebuild()
        return peak._replace(curvature=likelihood.curvature(peak.z, *likelihood.gradient(peak.z)), is_measured=True)

    def _profile(self, which: list[int]) -> None:
        likelihood = self.rebuild()
        likelihood.widths = self.widths
        if self.may_change and not abs(likelihood.value(self.peak.z) - self.peak.value) < CHANGED:
            message = "the model's code no longer gives what it did in the fit, so intervals are 1.96 standard errors"
            warnings.warn(f"{message} each way. Read .intervals before it changes", stacklevel=caller_level())
            ends = self.space.numbers(self.peak.z)[:, None] + Z95 * np.outer(self._errors_by_curvature, [-1, 1])
            self._ends |= {k: ends[k].tolist() for k in which}
            return
        with likelihood.progress("profiling"):
            self._ends |= {k: interval(likelihood, self.peak, k) for k in which}

    def _intervals(self, which: Any) -> Array:
        """Return the lower and the upper end for each of those numbers, shape (2, k)."""
        if not (len(which) and np.isfinite(self.peak.curvature).all()):
            return np.full((2, len(which)), np.nan)
        if missing := [k for k in which if k not in self._ends]:
            self._profile(missing)
        return np.transpose([self._ends[k] for k in which])

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """A root of the covariance of the coordinates that are inside their bounds, and the axes that are flat."""
        widths, inside = self.widths, ~self.peak.at_bound
        curvatures, directions = np.linalg.eigh((self.peak.curvature * np.outer(widths, widths))[inside][:, inside])
        flat = curvatures < (LEAST_CURVATURE if self.is_exact else LEAST_CURVATURE_OF_VALUES)
        axes = np.diag(widths)[:, inside] @ directions
        return axes[:, ~flat] / np.sqrt(curvatures[~flat]), axes[:, flat]

    @cached_property
    def _errors_by_curvature(self) -> Array:
        if not np.isfinite(self.peak.curvature).all():
            return self.space.numbers(self.peak.z) * np.nan
        jacobian, (root, flat) = self.space.jacobian(self.peak.z), self._axes
        on_flat, in_all = (
            ((jacobian @ axes) ** 2).sum(axis=1) for axes in (flat, np.diag(self.widths * ~self.peak.at_bound))
        )
        return np.where(on_flat > FLAT_SHARE * in_all, np.inf, np.sqrt(((jacobian @ root) ** 2).sum(axis=1)))

    @cached_property
    def _errors(self) -> Array:
        """On a bound the usual theory fails, and the error is such that 1.96 of them reach the interval's other end."""
        errors = self._errors_by_curvature.copy()
        if on_bound := [parameter.span.start for parameter in self.space.on_bounds(self.peak.at_bound)]:
            (low, high), estimates = self._intervals(on_bound), self.space.numbers(self.peak.z)[on_bound]
            high = np.where(np.isinf(high) & (low < estimates), estimates, high)  # That estimate stands for infinity.
            errors[on_bound] = np.maximum(high - estimates, estimates - low) / Z95
        return errors

    @np.errstate(all="ignore")
    def stderr(self) -> dict[str, Any]:
        """Return the standard errors by key. A number that the data do not determine has an infinite one."""
        return self.space.parameterised.values(self._errors, fixed=False)

    @np.errstate(all="ignore")
    def intervals(self) -> dict[str, tuple[Any, Any]]:
        """Return the ends of the 95% intervals by key."""
        ends = self._intervals(range(len(self.space.numbers(self.peak.z))))
        if not self.peak.converged:  # Along a flat direction there is then no maximum to compare with.
            ends[:, np.isinf(self._errors_by_curvature)] = np.nan
        low, high = map(self.space.parameterised.values, ends)
        return {key: (low[key], high[key]) for key in low}

    @np.errstate(all="ignore")
    def cov(self) -> Array:
        """Return the covariance of every element of every parameter, with zeros for those that were given."""
        size, errors = len(self._errors), self._errors
        cov = np.zeros((size + 1, size + 1))
        if np.isfinite(self.peak.curvature).all():
            root = np.where(np.isinf(errors)[:, None], 0.0, self.space.jacobian(self.peak.z) @ self._axes[0])
            cov[1:, 1:] = root @ root.T
        cov[1:, 1:][np.diag_indices(size)] = errors**2
        numbered = self.space.parameterised.values(np.arange(1.0, size + 1), fixed=False)
        places = np.concatenate([np.zeros(0), *map(np.ravel, numbered.values())]).astype(int)
        return cov[np.ix_(places, places)]

    @np.errstate(all="ignore")
    def posterior(self) -> Posterior | None:
        """Return the Laplace posterior, if there is a peak. Flat axes are held, since they change no prediction.

        A number that is vague, or on its bound, is stretched each way so that 95% of it falls in its interval.
        """
        space, peak = self.space, self.peak
        if not peak.converged:
            return None
        root, stretches = np.zeros((space.size, space.size)), np.ones((2, space.size))
        root[:, : self._axes[0].shape[1]] = self._axes[0]
        on_bound = np.flatnonzero(peak.at_bound)
        root[on_bound, space.size - 1 - np.arange(len(on_bound))] = np.diag(peak.curvature)[on_bound].clip(1) ** -0.5
        stds, numbers, slopes = np.linalg.norm(root, axis=1), space.numbers(peak.z), np.diag(space.jacobian(peak.z))
        is_vague = (peak.at_bound | (stds > VAGUE)) & ~space.is_unbounded
        vague = [k for k in np.flatnonzero(is_vague).tolist() if space.own_coordinate(k)]
        for k, ends in zip(vague, self._intervals(vague).T, strict=True):
            places = space.own_coordinate(k).locate(np.append(ends, numbers[k]))
            reach = np.abs(places[:2] - places[2])[:: 1 if slopes[k] > 0 else -1] / Z95
            reach = np.where(np.isfinite(reach), reach, min(stds[k], 1.0))
            stretches[:, k] = (reach.max() if peak.at_bound[k] else reach) / stds[k]
        return Posterior(peak=peak.z, root=root, below=stretches[0], above=stretches[1], space=space_members(space))
