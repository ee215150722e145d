"""Expectation propagation (Minka 2001): choose each site so that its signal has the right mean and variance."""

import math

import numpy as np

from .._compiled.jit import entry, kernel
from .families import ABSENT, OWN
from .newton import STALLED
from .peaks import DOMINANT
from .sites import CONVERGED, FAILED, MOVING, Sites, expand

TOLERANCE = 1e-7
"""The change of a mean in standard deviations, plus the relative change of its variance, that ends the iteration."""
NEGLIGIBLE = 40.0
"""A node whose logarithm is this far below the largest adds nothing to an integral."""
KNOWN = 1e-24
"""A signal whose variance is below this share of its square is known to rounding, and its site stays as it is."""
STRAYED = 2.0
"""The quadrature is moved when a signal has left it by so many of its widths, or has a width so many times off."""
LEAST_SHARE = 1e-9
"""A site keeps this share of its signal's precision, where matching would give it none or less."""
SLOW, VERY_SLOW = 8, 40
HALF_STEP, SHORT_STEP = 0.5, 0.2
"""An iteration that is not over after so many rounds may be cycling, so it goes on by such shares of each step."""

_GRID = 0.15 * np.array(sorted(range(-24, 25), key=abs))
_NODES, _MASSES = 2 * np.sinh(_GRID), 0.3 * np.cosh(_GRID)


@kernel
def _tilt(sites: Sites, i: int, slope: float, precision: float) -> tuple[float, float, float]:
    """Integrate the likelihood against exp(slope d - precision d² / 2), where d is the signal less its target.

    Return the logarithm of the integral, and the mean and variance of d. The rule is the trapezium's after the
    substitution 2 sinh, which follows heavy tails where Gauss-Hermite does not.
    """
    centre, width, peak = sites.grid_centre[i] - sites.target[i], sites.grid_width[i], 0.0
    total, first, second = 0.0, 0.0, 0.0
    for k in range(len(_NODES)):
        d = centre + width * _NODES[k]
        exponent = expand(sites, i, sites.target[i] + d, False)[0] + (slope - 0.5 * precision * d) * d
        if k == 0 or exponent > peak:
            shrink = math.exp(peak - exponent) if k else 0.0
            total, first, second, peak = total * shrink, first * shrink, second * shrink, exponent
        if exponent > peak - NEGLIGIBLE:
            mass = _MASSES[k] * math.exp(exponent - peak)
            total, first, second = total + mass, first + mass * _NODES[k], second + mass * _NODES[k] ** 2
    mean = first / total
    return peak + math.log(total * width), centre + width * mean, width * width * (second / total - mean * mean)


@entry
def match_moments(sites: Sites) -> int:
    """Refit each site so that its signal has the mean and variance that it would have with the true likelihood.

    The first call, with `iterations` at zero, lays the quadrature around the Laplace posterior.
    """
    change = 0.0
    damping = 1.0 if sites.iterations < SLOW else HALF_STEP if sites.iterations < VERY_SLOW else SHORT_STEP
    for i in range(sites.count):
        variance, weight = sites.variance[i], sites.weight[i]
        if sites.family[i] == ABSENT or not KNOWN * (sites.unit[i] + abs(sites.target[i])) ** 2 < variance < math.inf:
            if sites.family[i] == OWN and variance < math.inf and weight * variance > DOMINANT:
                # Only a cliff can claim to know so much.
                sites.density.y, sites.density.is_misshapen = sites.y[i], True
                return FAILED
            continue
        std, width = math.sqrt(variance), sites.grid_width[i]
        is_near = abs(sites.target[i] - sites.grid_centre[i]) < STRAYED * width
        if sites.iterations == 0 or not (is_near and width / STRAYED < std < width * STRAYED):
            sites.grid_centre[i], sites.grid_width[i] = sites.target[i], std
        # The cavity is the posterior without this site.
        slope = sites.slope[i] - weight * (sites.target[i] - sites.point[i])
        precision = max(1.0 / variance - weight, 0.0)
        log_integral, shift, matched = _tilt(sites, i, -slope, precision)
        wanted = max(1.0 / matched - precision, LEAST_SHARE / matched)
        change = max(change, abs(shift) / std + abs(wanted - weight) * variance)
        if not math.isfinite(shift + wanted):
            return FAILED
        sites.point[i], sites.weight[i] = sites.target[i] + shift, weight + damping * (wanted - weight)
        sites.slope[i] = slope + (damping * precision - (1.0 - damping) * weight) * shift
        sites.curvature[i] = sites.weight[i]
        cavity = (-slope - 0.5 * precision * shift) * shift
        sites.value[i] = log_integral - cavity - 0.5 * math.log(2 * math.pi / (precision + wanted))
    is_rounding = sites.iterations > 0 and sites.change <= change < STALLED
    sites.change, sites.iterations = change, sites.iterations + 1
    return CONVERGED if change < TOLERANCE or is_rounding else MOVING
