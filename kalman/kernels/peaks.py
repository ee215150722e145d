"""Probing a user's density, whose scale is not known, and which may be unlike the parabola that Laplace takes it for.

At a corner its curvature is all but infinite, and on a flat top it is zero. Neither says how wide the density is. Nor
does a plateau, such as a censored reading has on one side.
"""

import math

from .._compiled.jit import entry, inline, kernel
from .families import OWN
from .sites import Sites, expand_own, guess, place

PROBE = 0.25
"""How many of a site's standard deviations out, each way, the density is compared with its parabola."""
LEAST_FALL = 0.25
"""With less than this share of the parabola's fall it has a corner, and the spread would be 25 times too small."""
CLIFF = 10.0
"""If it falls by more than this on both sides it has a flat top. A skewed density, as of a count, does so on one."""
DOMINANT = 0.5
"""A corner that gives its signal less than this share of its precision does little harm."""
BULK = 2.0
"""Nor does a flat top, unless both its cliffs lie within so many of the signal's standard deviations."""
SHRINK, BEND = 0.1, 0.1
"""A unit shrinks by the first while, that near, the density falls by the second: 20 times what a parabola would."""
FLAT = 1e-3
"""A site whose parabola changes by less than this over its unit stands on a plateau."""
CONVEX = 1e-3
"""A heavy tail curves up by at least this share of its squared slope. Student's has 1 / (df + 1)."""
HALVINGS = 50
"""So many find the edge of a plateau to rounding."""


@kernel
def _place(sites: Sites, i: int, point: float) -> float:
    """Do as `place` does, without compiling it again at each use."""
    return place(sites, i, point)


@kernel
def _fall(sites: Sites, i: int, step: float) -> float:
    """Return how far a log-density falls below its tangent, a step from its site's point. It is NaN if that fails."""
    had_failed = sites.density.failed
    fall = sites.value[i] + sites.slope[i] * step - expand_own(sites, i, sites.point[i] + step, False)[0]
    sites.density.failed = had_failed
    return fall


@kernel
def _bends(sites: Sites, i: int, step: float) -> bool:
    return abs(_fall(sites, i, step)) > BEND


@kernel
def _unit_of(sites: Sites, i: int) -> float:
    """Return the scale on which a site's signal matters: as its derivatives say, unless it bends far sooner."""
    unit = 1.0 / math.sqrt(max(sites.weight[i], min(sites.slope[i] ** 2, 1.0)))
    while 0.0 < unit < math.inf and (_bends(sites, i, -SHRINK * unit) or _bends(sites, i, SHRINK * unit)):
        unit *= SHRINK
    return unit


@inline
def is_in_heavy_tail(sites: Sites, i: int) -> bool:
    """Say whether a site's density curves up at its point, by more than the error of its derivatives."""
    return sites.curvature[i] < -CONVEX * sites.slope[i] ** 2


@inline
def _is_flat(sites: Sites, i: int) -> bool:
    return (abs(sites.slope[i]) + sites.weight[i] * sites.unit[i]) * sites.unit[i] < FLAT


@inline
def _leave_plateau(sites: Sites, i: int) -> None:
    """Move a site to the edge of a plateau that has just one, where the density shows its scale."""
    unit = sites.unit[i]
    is_below, is_above = _bends(sites, i, -unit), _bends(sites, i, unit)
    if is_below == is_above:
        return
    near, far = 0.0, unit if is_above else -unit
    for _ in range(HALVINGS):
        middle = 0.5 * (near + far)
        near, far = (near, middle) if _bends(sites, i, middle) else (middle, far)
    _place(sites, i, sites.point[i] + near)
    sites.unit[i] = _unit_of(sites, i)


@entry
def start_own(sites: Sites, i: int) -> None:
    """Place a site at its target, or at a guess if the density is not finite there, and find its unit."""
    is_guessed = math.isnan(sites.target[i]) or not math.isfinite(_place(sites, i, sites.target[i]))
    if is_guessed:
        _place(sites, i, guess(sites, i))
    sites.unit[i] = _unit_of(sites, i)
    if is_guessed and _is_flat(sites, i):
        _leave_plateau(sites, i)
    elif not is_guessed and is_in_heavy_tail(sites, i):  # There the unit is just the distance from the peak.
        _place(sites, i, guess(sites, i))
        sites.unit[i] = min(sites.unit[i], _unit_of(sites, i))
        _place(sites, i, sites.target[i])


@entry
def renew_unit(sites: Sites, i: int) -> None:
    """Measure a user's density again as its steps become short. It may be far narrower here than where it started."""
    unit = _unit_of(sites, i)
    if unit < SHRINK * sites.unit[i]:
        sites.unit[i] = unit


@inline
def _is_misshapen(sites: Sites, i: int) -> bool:
    if sites.weight[i] * sites.variance[i] > DOMINANT:
        reach = PROBE / math.sqrt(sites.weight[i])
        below, above = _fall(sites, i, -reach), _fall(sites, i, reach)
        return below + above < LEAST_FALL * PROBE**2 or (below > CLIFF and above > CLIFF)
    reach = BULK * math.sqrt(sites.variance[i])
    return (
        _is_flat(sites, i) and reach < math.inf and _fall(sites, i, -reach) > CLIFF and _fall(sites, i, reach) > CLIFF
    )


@entry
def find_misshapen(sites: Sites) -> int:
    """Return the first site that stands on a corner or a flat top, or -1. It needs each signal's `variance`."""
    for i in range(sites.count):
        if sites.family[i] == OWN and _is_misshapen(sites, i):
            sites.density.is_misshapen = True
            return i
    return -1
