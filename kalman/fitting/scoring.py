"""The method of scoring: Newton's method, with the average information in place of minus the Hessian.

It steps in the variances themselves, and not in their coordinates, so that one can rise or fall a hundredfold at once.
Near the peak the information is corrected by how the gradient has changed over the last steps, as in BFGS.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .likelihood import IMPOSSIBLE
from .score import Scored
from .tables import Inexact

FARTHEST_FALL, LONGEST_STEP = 0.01, 0.5
"""A step leaves at least the first share of a variance, and moves no other coordinate by more than the second."""
HALVINGS, MOST_STEPS = 3, 40
"""A step that must be halved more often, or a climb that takes more steps, shows that the information is no guide."""
QUADRATIC, MEMORY = 2.0, 4
"""The corrections come from steps that gained less than the first, and from so many of them at most."""
RIDGE = 1e-9
"""Added to the information's correlations, for parameters that cannot be told apart."""


class Progress(NamedTuple):
    """Where scoring ended, the information there or None, and whether that is near a peak."""

    value: float
    z: Array
    information: Any
    is_near: bool


def _expected(here: Scored, variances: Any, rows: int) -> Array:
    """Return the information, leaning to the expected one, which is the better guide for a variance that is far out.

    The two differ as the two halves of its derivative do. The average information knows nothing of some parameters,
    such as a family's shape, and each row is taken to tell about as much of those as it would of a log-variance.
    """
    ratios = 1 - 2 * here.gradient / here.squares
    factors = np.sqrt(ratios, out=np.ones(len(ratios)), where=variances & (ratios > 0) & (ratios < math.inf))
    matrix, diagonal = here.information * factors * factors[:, None], slice(None, None, len(ratios) + 1)
    matrix.flat[diagonal] = np.where(matrix.flat[diagonal] > 0, matrix.flat[diagonal] * (1 + RIDGE), rows / 2)
    return matrix


def _solve(matrix: Array, gradient: Array, floors: Array) -> Array:
    """Return Newton's step. Any element that would fall below its floor is held there, and the rest solved for."""
    units = np.sqrt(matrix.diagonal())
    matrix, pull, floors = matrix / units / units[:, None], gradient / units, floors * units
    while (below := (step := np.linalg.solve(matrix, pull)) < floors).any():
        worst = np.argmax(np.where(below, step / floors, 0.0))
        matrix[worst], pull[worst], floors[worst] = np.arange(len(pull)) == worst, floors[worst], -np.inf
    return step / units


def _attempt(likelihood: Any, z: Array) -> Scored:
    try:
        return likelihood.derivatives(z, True)
    except (Inexact, *IMPOSSIBLE):
        return Scored(-math.inf)


def score(
    likelihood: Any, z: Array, near: float, should_stop: Callable[[float, Array], bool] | None = None, held: int = -1
) -> Progress:
    """Climb from a point for as long as that goes well, until less than `near` is left. One coordinate may be held."""
    space, here, rows = likelihood.space, _attempt(likelihood, z), sum(map(len, likelihood.data))
    if here.loglik == -math.inf:
        return Progress(likelihood.value(z), z, None, False)
    if not here.information.diagonal()[space.is_unbounded].all():  # Nothing says what size its steps should be.
        return Progress(here.loglik, z, None, False)
    moves = np.arange(len(z)) != held
    variances, is_bounded = space.variances & moves, ~(space.variances | space.is_unbounded)
    secants: list[tuple[Array, Array]] = []
    before: Any = None
    for _ in range(MOST_STEPS):
        information = _expected(here, variances, rows)
        sizes, slopes = np.sinh(z) ** 2, np.where(variances, np.sinh(2 * z), 1.0)
        matrix, gradient = information / slopes / slopes[:, None], here.gradient / slopes
        if held >= 0:
            matrix[held], matrix[:, held], gradient[held] = ~moves, ~moves, 0.0
        secants = [] if before is None else [*secants[1 - MEMORY :], (before[0], before[1] - gradient)]
        for moved, change in secants:
            if (curvature := moved @ change) > 0:
                expected = matrix @ moved
                matrix += change[:, None] * (change / curvature) - expected[:, None] * (expected / (moved @ expected))
        try:
            step = _solve(matrix, gradient, np.where(variances, (FARTHEST_FALL - 1) * sizes, -np.inf))
        except np.linalg.LinAlgError:
            break
        if not (gain := step @ gradient / 2) > near or (should_stop and should_stop(here.loglik, z)):
            return Progress(here.loglik, z, information, gain > -near and here.information.diagonal()[moves].all())
        step /= max(1.0, np.abs(step * is_bounded).max() / LONGEST_STEP)
        for _ in range(1 + HALVINGS):
            trial = np.where(variances, np.arcsinh(np.sqrt(sizes + step)), z + step)
            if (there := _attempt(likelihood, trial)).loglik > here.loglik:
                break
            step = step / 2
        else:
            break
        z, here, before = trial, there, (step, gradient) if there.loglik - here.loglik < QUADRATIC else None
    return Progress(here.loglik, z, information, False)
