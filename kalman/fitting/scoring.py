"""Climbing by the method of scoring, whose step is in `kernels/scoring.py`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .kernels.scoring import HELD, UNBOUNDED, VARIANCE, Scoring, propose, take
from .likelihood import IMPOSSIBLE
from .score import Scored
from .tables import Inexact

HALVINGS, MOST_STEPS = 3, 40
"""A step that must be halved more often, or a climb that takes more steps, shows that the information is no guide."""
QUADRATIC = 2.0
"""A step that gains less than this is near enough to the peak to say what its curvature is."""
LOST_IN_ROUNDING = 1e-5
"""A step that promises less than this, and fails, has failed by the rounding of the log-likelihood."""
BLIND = 0.5
"""The information in a row about a parameter such as a family's shape is taken to be that about a log-variance."""


class Progress(NamedTuple):
    """Where scoring ended, the information there or None, and whether that is near a peak."""

    value: float
    z: Array
    information: Any
    is_near: bool


def _attempt(likelihood: Any, z: Array) -> Scored:
    try:
        return likelihood.derivatives(z, True)
    except (Inexact, *IMPOSSIBLE):
        return Scored(-math.inf)


def score(
    likelihood: Any, z: Array, near: float, should_stop: Callable[[float, Array], bool] | None = None, held: int = -1
) -> Progress:
    """Climb from a point for as long as that goes well, until less than `near` is left. One coordinate may be held."""
    space, here, blind = likelihood.space, _attempt(likelihood, z), BLIND * sum(map(len, likelihood.data))
    if here.loglik == -math.inf:
        return Progress(likelihood.value(z), z, None, False)
    kinds = VARIANCE * space.variances + UNBOUNDED * space.is_unbounded
    if held >= 0:
        kinds[held] = HELD
    is_blind = (here.information.diagonal() <= 0) & (kinds != HELD)
    if (is_blind & space.is_unbounded).any():  # Nothing says what size its steps should be.
        return Progress(here.loglik, z, None, False)
    scoring, gain, gained = Scoring(kinds, blind), math.inf, math.inf
    for _ in range(MOST_STEPS):
        gain = propose.call(scoring.address, z, *here[1:], gained < QUADRATIC)
        if not gain > near or (should_stop and should_stop(here.loglik, z)):
            break
        for halving in range(1 + HALVINGS * (gain > LOST_IN_ROUNDING)):
            take.call(scoring.address, z, 0.5 if halving else 1.0, trial := np.empty(len(z)))
            if (there := _attempt(likelihood, trial)).loglik > here.loglik:
                break
        else:
            break
        z, here, gained = trial, there, there.loglik - here.loglik
    is_near = abs(gain) < max(near, LOST_IN_ROUNDING)
    if is_blind.any():  # Then the gain may be too low, which only the Hessian at a peak will show.
        return Progress(here.loglik, z, here.information + np.diag(blind * is_blind), is_near and held < 0)
    return Progress(here.loglik, z, here.information, is_near)
