"""From a signal's neighbours to its corrected log-density at some nodes, and from that to its quantiles."""

import math

import numpy as np

from ..._compiled.jit import entry, inline, kernel
from ..._compiled.views import Integers, Matrix, Stack, Vector
from ...kernels.families import OWN, expand
from .neighbours import (
    CENTRE,
    FAMILY,
    MEAN,
    MOST_NEIGHBOURS,
    POINT,
    POWER,
    REGRESSION,
    REST,
    SHAPE,
    SIZE,
    SLOPE,
    WEIGHT,
    Y,
)

HERMITE, _MASSES = np.polynomial.hermite_e.hermegauss(7)
"""The nodes that average over what a signal leaves unexplained of a neighbour's."""
_MASSES, _ROOT_THREE = _MASSES / _MASSES.sum(), math.sqrt(3)
SMOOTH, FLAT = 1.0, 1e-4
"""Within that standard deviation a built-in likelihood is smooth, and its fourth derivative is at most its second. So
one node or three give the mean and variance of a log-ratio. If that variance is flat, higher cumulants are far less."""
TAIL = 4.0
"""Beyond so many standard deviations a density may only fall, whatever errors its correction has summed up."""
FADED = 32.0
"""So once its logarithm has fallen by this much there, the last quantile has been passed."""
REFINEMENT = 8
"""A spline divides each step between nodes into so many."""
OFFSET, DEEPEST = 16.0, 1e4
"""The spline is of log(OFFSET + the fall in log-density). The fall is capped, as a cliff would make the spline ring."""
IMPOSSIBLE, LEAST_LOG = -1e100, -600.0
"""Floors that keep a log-likelihood finite, and a density from underflow."""
LEVEL = 1e-6
"""A rise in a log-density that is less than this is too small to divide by."""


@kernel
def _log_ratio(site: Vector, signal: float, own: float) -> tuple[float, float, float]:
    """Return the logarithm of a likelihood over its site, less a constant, with its slope and the likelihood's weight.

    `own` is the log-likelihood, if that is a user's.
    """
    family, away, value, slope, weight = int(site[FAMILY]), signal - site[POINT], own, 0.0, 0.0
    if family != OWN:
        value, slope, weight = expand(family, site[Y], signal - site[CENTRE], site[SIZE], site[SHAPE])
    value += (0.5 * site[WEIGHT] * away - site[SLOPE]) * away
    return value if value > IMPOSSIBLE else IMPOSSIBLE, slope + site[WEIGHT] * away - site[SLOPE], weight


@inline
def _log_factor(site: Vector, z: float, own: Vector, logs: Vector) -> float:
    """Return the logarithm of a neighbour's mean ratio, given that the signal is at z. `logs` is work space."""
    mean, rest, is_own = site[MEAN] + site[REGRESSION] * z, site[REST], site[FAMILY] == OWN
    if rest < SMOOTH and not is_own:
        (middle, slope, weight), leeway = _log_ratio(site, mean, 0.0), 1.0 + z * z  # The tails matter less.
        odd, shift = slope * rest, (site[WEIGHT] - weight) * rest * rest / 2
        if site[POWER] * weight * rest**4 > FLAT * leeway:
            up = _log_ratio(site, mean + _ROOT_THREE * rest, 0.0)[0] - middle
            down = _log_ratio(site, mean - _ROOT_THREE * rest, 0.0)[0] - middle
            odd, shift = (up - down) / (2 * _ROOT_THREE), (up + down) / 6
        variance = odd * odd + 2 * shift * shift
        if site[POWER] * variance < FLAT * leeway * leeway:
            return middle + shift + variance / 2
    peak, total = -math.inf, 0.0
    for q in range(len(HERMITE)):
        logs[q] = _log_ratio(site, mean + rest * HERMITE[q], own[q] if is_own else 0.0)[0]
        peak = max(peak, logs[q])
    for q in range(len(HERMITE)):
        total += _MASSES[q] * math.exp(max(logs[q] - peak, LEAST_LOG))
    return peak + math.log(total)


@inline
def _refine(z: Vector, depth: Vector, last: int, work: Matrix) -> None:
    """Put closer nodes in work[0] and the log-density in work[1], by a cubic spline whose ends are parabolas.

    Each value is raised by the mean gap between the curve and its chords, so that the chords give the right masses.
    """
    bend, carry = work[2], work[3]
    bend[0], carry[0] = 0.0, -1.0
    for k in range(1, last):
        before, after = z[k] - z[k - 1], z[k + 1] - z[k]
        turn = (depth[k + 1] - depth[k]) / after - (depth[k] - depth[k - 1]) / before
        pivot = 2 * (before + after) - before * carry[k - 1]
        bend[k], carry[k] = (turn - before * bend[k - 1]) / pivot, after / pivot
    bend[last] = bend[last - 1] / (1.0 + carry[last - 1])
    for k in range(last - 1, -1, -1):
        bend[k] -= carry[k] * bend[k + 1]
        step = z[k + 1] - z[k]
        square, cube = 3 * step * step * bend[k], step * step * (bend[k + 1] - bend[k])
        linear = depth[k + 1] - depth[k] - square - cube
        for j in range(REFINEMENT + (k == last - 1)):
            u, i = j / REFINEMENT, k * REFINEMENT + j
            curvature = (linear + u * (2 * square + 3 * cube * u)) ** 2 + 2 * square + 6 * cube * u
            fall = math.exp(depth[k] + u * (linear + u * (square + u * cube)))
            work[0, i], work[1, i] = z[k] + u * step, fall * (curvature / (12 * REFINEMENT**2) - 1.0)


@entry
def find_quantiles(work: Matrix, last: int, tails: Vector, middle: int, out: Vector) -> None:
    """Find the quantiles that cut off each of the `tails` from below, up to the median, and then from above.

    The first two rows of `work` have nodes and a log-density, which is linear between them. Two more are work space.
    """
    z, logs, density, masses, peak, total = work[0], work[1], work[2], work[3], -math.inf, 0.0
    for i in range(last + 1):
        peak = max(peak, logs[i])
    for i in range(last + 1):
        logs[i] = max(logs[i] - peak, LEAST_LOG)
        density[i] = math.exp(logs[i])
    for i in range(last):
        rise = logs[i + 1] - logs[i]
        masses[i] = (z[i + 1] - z[i]) * ((density[i + 1] - density[i]) / rise if abs(rise) > LEVEL else density[i])
        total += masses[i]
    for is_upper in range(2):  # Each tail is summed from its own end, to keep its digits.
        i, way, passed = is_upper * last, 1 - 2 * is_upper, 0.0
        for k in range(middle + 1):
            while passed + masses[i - is_upper] < tails[k] * total:
                passed, i = passed + masses[i - is_upper], i + way
            share, rise = (tails[k] * total - passed) / masses[i - is_upper], logs[i + way] - logs[i]
            if abs(rise) > LEVEL:
                share = math.log(1.0 + share * (density[i + way] / density[i] - 1.0)) / rise
            out[2 * middle * is_upper + way * k] = z[i] + share * (z[i + way] - z[i])


@entry
def correct(
    near: Stack,
    counts: Integers,
    which: Integers,
    signals: int,
    z: Vector,
    nodes: int,
    own: Stack,
    work: Matrix,
    tails: Vector,
    middle: int,
    out: Matrix,
) -> None:
    """Find the quantiles of some signals, in the units of their Gaussians, from their log-densities at the nodes z.

    `own` has users' log-likelihoods for each neighbour of those signals, each node and each of `HERMITE`. `work` has
    five rows, with room for the refined nodes.
    """
    logs, start = work[4], 0
    while z[start] < 0.0:
        start += 1
    for s in range(signals):
        signal, peak, first, last = which[s], -math.inf, 0, 0
        for way in range(-1, 2, 2):
            k = start - (way < 0)
            while 0 <= k < nodes:
                value = -0.5 * z[k] ** 2
                for j in range(counts[signal]):
                    site = near[signal, j]
                    value += site[POWER] * _log_factor(site, z[k], own[s * MOST_NEIGHBOURS + j][k], work[0])
                logs[k] = min(value, logs[k - way]) if way * z[k - way] > TAIL else value
                peak, first, last = max(peak, logs[k]), k if way < 0 else first, k
                if way * z[k] > TAIL and logs[k] < peak - FADED:
                    break
                k += way
        # A count cuts a log-density off exponentially, which a spline follows only after another logarithm.
        for k in range(first, last + 1):
            logs[k] = math.log(OFFSET + min(peak - logs[k], DEEPEST))
        _refine(z[first:], logs[first:], last - first, work)
        find_quantiles(work, (last - first) * REFINEMENT, tails, middle, out[s])
