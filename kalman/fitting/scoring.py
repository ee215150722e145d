"""The method of scoring: Newton's method, with the average information in place of minus the Hessian.

It steps in the variances themselves, and not in their coordinates, so that one can rise or fall a hundredfold at once.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .likelihood import IMPOSSIBLE
from .score import Scored
from .tables import Inexact

NEAR = 1e-5
"""With less than this to gain, the Hessian itself is to take the last steps."""
FARTHEST_FALL, LONGEST_STEP = 0.01, 0.5
"""A step leaves at least the first share of a variance, and moves no other coordinate by more than the second."""
HALVINGS = 3
"""A step that must be halved more often shows that the information is no guide."""
SLOW, MOST_SLOW = 0.5, 3
"""So do this many steps near the peak, each of which leaves more than that share of what was to gain."""
MOST_STEPS = 40
RIDGE = 1e-9
"""Added to the information's correlations, for parameters that cannot be told apart."""


class Progress(NamedTuple):
    """Where scoring ended, the information there or None, and whether that is near a peak."""

    value: float
    z: Array
    information: Any
    is_near: bool


def _step(z: Array, here: Scored, variances: Any) -> tuple[Array, Array]:
    """Return the step in the variances and the other coordinates, and the gradient in them."""
    slopes = np.where(variances, np.sinh(2 * z), 1.0)
    # The information is an average of the expected and the observed one. For a variance that is far out, the expected
    # one is the better guide, and the two differ as the two halves of its derivative do.
    ratios = 1 - 2 * here.gradient / here.squares
    sizes = np.sqrt(here.information.diagonal())
    units = np.where(sizes > 0, sizes, 1.0)
    scales = units * np.sqrt(np.where(variances & (ratios > 0) & (ratios < math.inf), ratios, 1.0)) / slopes
    matrix, gradient = here.information / units / units[:, None], here.gradient / slopes
    matrix.flat[:: len(z) + 1] = 1 + RIDGE
    pull, floors = gradient / scales, np.where(variances, (FARTHEST_FALL - 1) * np.sinh(z) ** 2, -np.inf)
    while ((step := np.linalg.solve(matrix, pull) / scales) < floors).any():
        worst = np.argmax(np.where(step < floors, step / floors, 0.0))  # Hold it at its floor, and solve for the rest.
        matrix[worst], pull[worst], floors[worst] = np.arange(len(z)) == worst, floors[worst] * scales[worst], -np.inf
    return step, gradient


def _attempt(likelihood: Any, z: Array) -> Scored:
    try:
        return likelihood.derivatives(z, True)
    except (Inexact, *IMPOSSIBLE):
        return Scored(-math.inf)


def score(likelihood: Any, z: Array, should_stop: Callable[[float, Array], bool]) -> Progress:
    """Climb from a point for as long as that goes well."""
    space, here, last_gain, slow = likelihood.space, _attempt(likelihood, z), math.inf, 0
    if here.loglik == -math.inf:
        return Progress(likelihood.value(z), z, None, False)
    variances, is_bounded = space.variances, ~(space.variances | space.is_unbounded)
    for _ in range(MOST_STEPS if here.information.diagonal().all() else 0):
        step, gradient = _step(z, here, variances)
        gain = step @ gradient / 2
        if gain < NEAR or should_stop(here.loglik, z):
            return Progress(here.loglik, z, here.information, gain > -NEAR)
        slow, last_gain = slow + (1 > gain > SLOW * last_gain), gain
        if slow >= MOST_SLOW:
            break
        step /= max(1.0, np.abs(step[is_bounded]).max(initial=0.0) / LONGEST_STEP)
        for _ in range(1 + HALVINGS):
            trial = np.where(variances, np.arcsinh(np.sqrt(np.sinh(z) ** 2 + step)), z + step)
            if (there := _attempt(likelihood, trial)).loglik > here.loglik:
                break
            step = step / 2
        else:
            break
        z, here = trial, there
    return Progress(here.loglik, z, here.information, False)
