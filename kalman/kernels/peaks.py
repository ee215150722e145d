"""Checking the shape of a user's density against the parabola that Laplace's method takes it for.

At a corner its curvature is all but infinite, and on a flat top it is zero. Neither says how wide the density is.
"""

import math

from .._compiled.jit import entry, kernel
from .families import OWN
from .sites import Sites, expand_own

PROBE = 0.25
"""How many of a site's standard deviations out, each way, the density is compared with its parabola."""
LEAST_FALL = 0.25
"""With less than this share of the parabola's fall it has a corner, and the spread would be 25 times too small."""
CLIFF = 10.0
"""If it falls by more than this on both sides it has a flat top. A skewed density, as of a count, does so on one."""
DOMINANT = 0.5
"""A site that gives its signal less than this share of its precision does little harm if it is wrong."""
SHRINK = 0.01
"""A unit need only be about right, so it is sought in steps of this factor."""


@kernel
def _fall(sites: Sites, i: int, step: float) -> float:
    """Return how far a log-density falls over a step from its site's point. It is NaN where the function fails."""
    had_failed = sites.density.failed
    fall = sites.value[i] - expand_own(sites, i, sites.point[i] + step, False)[0]
    sites.density.failed = had_failed
    return fall


@entry
def unit_of(sites: Sites, i: int) -> float:
    """Return the scale on which a site's signal matters: as its derivatives say, unless the density is far narrower."""
    unit = 1.0 / math.sqrt(max(sites.weight[i], min(sites.slope[i] ** 2, 1.0)))
    while math.isfinite(unit) and _fall(sites, i, -SHRINK * unit) > CLIFF and _fall(sites, i, SHRINK * unit) > CLIFF:
        unit *= SHRINK
    return unit


@entry
def find_misshapen(sites: Sites) -> int:
    """Return the first site that stands on a corner or a flat top, or -1. It needs each signal's `variance`."""
    for i in range(sites.count):
        if sites.family[i] == OWN and sites.weight[i] * sites.variance[i] > DOMINANT:
            reach = PROBE / math.sqrt(sites.weight[i])
            below, above = _fall(sites, i, -reach), _fall(sites, i, reach)
            if below + above < LEAST_FALL * PROBE**2 or (below > CLIFF and above > CLIFF):
                sites.density.is_misshapen = True
                return i
    return -1
