"""Checking a fit to counts, whose likelihood is only approximate.

Laplace's approximation is quick, but poor where zeros leave the signal bounded on one side alone, and a search is drawn
to wherever it errs upwards. Expectation propagation is far closer there, and takes some twenty times as long.
"""

import contextlib
from typing import Any

import numpy as np

from ..inference.series import Series
from .criteria import has_counts
from .estimation import Estimation, estimate
from .likelihood import Likelihood, Mapper
from .parameterised import ParameterisedModel

AGREEMENT = 0.5
"""Log-likelihoods this close agree. It is what moving an estimate by one standard error costs."""


def _is_confirmed(found: Estimation, mapper: Mapper | None) -> bool:
    """Say whether expectation propagation gives the peak about the same height, or else about the same place.

    Over a long series small errors add up to a different height, without moving the peak by a standard error.
    """
    peak, closer = found.peak, Likelihood(found.likelihood.space, found.data, "moments", mapper)
    height, steps = closer.value(peak.z), np.diag(np.diag(peak.curvature).clip(1.0) ** -0.5)
    if abs(height - peak.value) < AGREEMENT:
        return True
    return peak.converged and all(closer.value(peak.z + step) < height for step in (*steps, *-steps))


@np.errstate(all="ignore")
def estimate_checked(
    parameterised: ParameterisedModel, data: list[Series], method: Any, gate: Any, mapper: Mapper | None
) -> Estimation:
    """Do as `estimate` does. If no method was chosen and Laplace's has misled it, do so by expectation propagation."""
    found = estimate(parameterised, data, method, gate, mapper)
    if method is not None or not parameterised.size or not has_counts(found.model) or _is_confirmed(found, mapper):
        return found
    with contextlib.suppress(ValueError):  # It may fail to converge where Laplace's method does not.
        again = estimate(parameterised, data, "moments", gate, mapper)
        if again.failures.keys() == found.failures.keys():
            return again
    return found._replace(peak=found.peak._replace(converged=False))
