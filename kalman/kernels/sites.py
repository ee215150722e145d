"""Non-Gaussian observations, each replaced by a Gaussian *site*: a quadratic in its signal.

Laplace's method (`newton.py`) expands each log-likelihood where the posterior has its mode. Expectation propagation
(`moments.py`) matches moments instead. Both serve one row in a filter, and a whole series in a smoother.
"""

import math

import numpy as np

from .._compiled.jit import call, inline, kernel
from .._compiled.structs import Struct
from .._compiled.views import Integers, Vector
from . import families
from .families import OWN, STUDENT

MOVING, CONVERGED, FAILED = range(3)
"""Where an iteration stands."""
LEAST_WEIGHT, LEAST_OF_ALL = 1e-150, 1e-305
"""A site's variance must be a number. The first is in its own unit, and the second is for the largest units."""


class Density(Struct):
    """One call to a user's log-density."""

    hooks: Integers
    y: float
    signal: float
    derivatives: bool
    value: float
    slope: float
    weight: float
    step: float
    failed: bool
    is_misshapen: bool
    """Whether it ran, but is nothing like a parabola at the mode."""


class Sites(Struct):
    """Site i is value + slope d - weight d² / 2, where d is its signal less `point`."""

    count: int
    family: Integers
    """`ABSENT` for a site that is not in use."""
    y: Vector
    size: Vector
    shape: Vector
    centre: Vector
    density: Density

    point: Vector
    value: Vector
    slope: Vector
    weight: Vector
    curvature: Vector
    """The weight before it was raised to a floor. It is negative for an outlier under heavy tails."""
    applied: Vector
    """The weight that the last update took, which is the curvature as far as the covariance could bear it."""
    unit: Vector
    """The scale on which the signal matters."""
    target: Vector
    variance: Vector
    """The posterior mean and variance of each signal under the present sites, which the caller works out."""
    prior_mean: Vector
    prior_variance: Vector
    """In a filter, the same before the update."""

    deviance: float
    change: float
    iterations: int
    # For Newton's method.
    diffuse: bool
    """Whether some state has no prior, so that the posterior may have no mode."""
    held_back: bool
    runaway: Vector
    """Whether any site has been left out for that reason; and for each that has, the way its signal runs, as ±1."""
    anchored: bool
    """Whether some state has the points as its signals, so that the log-posterior there is known."""
    pull: Vector
    """If so, minus the slope of the log-prior in each signal."""
    step: Vector
    pull_step: Vector
    caution: float
    """Where a likelihood is not log-concave, the share of a safe weight that is kept as a floor."""
    floored: bool
    # For expectation propagation.
    match_moments: bool
    grid_centre: Vector
    grid_width: Vector

    fixed: bool
    first_row: int
    """Whether these are the sites of a whole series, which its rows are to take as they stand; and where it starts."""
    scoring: bool
    """Whether an update by them is to add to the log-likelihood."""

    def __init__(self, count: int) -> None:
        super().__init__(count=count, family=np.zeros(count, np.int64), scoring=True)
        names = [link.name for link in self.links if link.ndim and link.name != "family"]
        for name, column in zip(names, np.zeros((len(names), count)), strict=True):
            setattr(self, name, column)


@kernel
def expand_own(sites: Sites, i: int, signal: float, derivatives: bool) -> tuple[float, float, float]:
    """Do as `expand` does, for a user's density."""
    density = sites.density
    density.y, density.signal, density.derivatives = sites.y[i], signal, derivatives
    if density.failed or call(density.hooks[int(sites.shape[i])], density):
        density.failed = True
        return math.nan, math.nan, math.nan
    return density.value, density.slope, density.weight


@inline
def expand(sites: Sites, i: int, signal: float, derivatives: bool) -> tuple[float, float, float]:
    """Return an observation's log-likelihood less its constant, with its slope and minus its second derivative."""
    if sites.family[i] == OWN:
        return expand_own(sites, i, signal, derivatives)
    return families.expand(sites.family[i], sites.y[i], signal - sites.centre[i], sites.size[i], sites.shape[i])


@inline
def least_weight(sites: Sites, i: int) -> float:
    """Return the floor under a site's weight."""
    return LEAST_WEIGHT if sites.unit[i] == 1.0 else max(LEAST_WEIGHT / sites.unit[i] ** 2, LEAST_OF_ALL)


@inline
def place(sites: Sites, i: int, point: float) -> float:
    """Expand a site at a point, and return the log-likelihood there."""
    value, slope, weight = expand(sites, i, point, True)
    safe, sites.curvature[i] = 0.0, weight
    if sites.family[i] == STUDENT:  # The weight of iteratively reweighted least squares.
        safe = (sites.shape[i] + 1.0) / (sites.shape[i] * sites.size[i] ** 2 + (sites.y[i] - point) ** 2)
    elif sites.family[i] == OWN and weight <= 0.0:
        safe = max(-weight, min(slope * slope, abs(slope) / sites.unit[i]))
    if weight < sites.caution * safe:
        weight, sites.floored = sites.caution * safe, True
    sites.point[i] = point
    sites.value[i] = value
    sites.slope[i] = slope
    sites.weight[i] = max(weight, least_weight(sites, i))
    return value


@kernel
def guess(sites: Sites, i: int) -> float:
    """Return a signal that explains an observation well."""
    y = sites.y[i]
    if sites.family[i] != OWN:
        return families.guess(sites.family[i], y, sites.size[i])
    best, highest = 0.0, -math.inf
    for signal in (0.0, y, math.log(abs(y) + 0.5)):
        value = expand_own(sites, i, signal, False)[0]
        # A level that only rises towards a bound is no better for being far out.
        if value > highest + 0.5:
            best, highest = signal, value
    return best
