"""The log-likelihood of one observation as a function of its signal, for each built-in distribution.

`size` is the exposure, the number of trials, or Student's scale. `shape` is r, the gamma's shape, or Student's degrees
of freedom. Each is written as a constant less half a deviance, the saddle-point form of Loader (2000), so no large
terms cancel whatever the count or the shape.
"""

import math

import numpy as np

from .._compiled.jit import inline, kernel
from .algebra import LOG_TWO_PI

ABSENT, GAUSSIAN, POISSON, NEGATIVE_BINOMIAL, GAMMA, BINOMIAL, STUDENT, OWN = range(-1, 7)
"""What an element of a row is. `OWN` is a user's density, whose `shape` says which."""
SITES = (POISSON, NEGATIVE_BINOMIAL, GAMMA, BINOMIAL, STUDENT, OWN)
LARGEST_EXPONENT = 600.0
STIRLING = 15.0
"""From here on five terms of Stirling's series are exact to rounding."""
LARGE_COUNT, NEAR_PEAK = 1e3, 0.01
"""For such a count so near its peak, exp d - 1 - d would cancel. Its series is then exact to rounding."""


@inline
def is_site(family: int) -> bool:
    """Say whether an element is present and not Gaussian."""
    return family != ABSENT and family != GAUSSIAN


@inline
def is_log_concave(family: int) -> bool:
    """Say whether a family is known to give one mode."""
    return family != STUDENT and family != OWN


@inline
def _exponential(d: float, count: float) -> tuple[float, float, float]:
    """Expand count (d + 1 - exp d)."""
    if count > LARGE_COUNT and abs(d) < NEAR_PEAK:
        excess = d * d * (1 / 2 + d * (1 / 6 + d * (1 / 24 + d * (1 / 120 + d * (1 / 720 + d / 5040)))))
        return -count * excess, -count * (d + excess), count * (1.0 + d + excess)
    mean = count * math.exp(d)
    return count * (d + 1.0) - mean, count - mean, mean


@inline
def _logistic(d: float, hits: float, misses: float) -> tuple[float, float, float]:
    """Expand hits log p + misses log(1 - p) about its peak, where the logit of p is d beyond the `centre`."""
    sign, total = 1.0 if hits <= misses else -1.0, hits + misses
    rarer, x = min(hits, misses), min(sign * d, LARGEST_EXPONENT)
    beyond, grown = (rarer - total) * (sign * d - x), math.exp(x)
    if rarer == 0.0:
        p = grown / (1.0 + grown)
        return beyond - total * math.log1p(grown), -sign * total * p, total * p / (1.0 + grown)
    share, growth = rarer / total, math.expm1(x) if abs(x) < 0.5 else grown - 1.0
    over = 1.0 / (1.0 + share * growth)
    spread = rarer * (1.0 - share) * over
    return beyond + rarer * x - total * math.log1p(share * growth), -sign * spread * growth, spread * grown * over


@inline
def centre(family: int, y: float, size: float, shape: float) -> float:
    """Return the signal that best explains y. For a count at the end of its range, return where the odds are even."""
    if family in (STUDENT, OWN):
        return y
    if family == BINOMIAL:
        return math.log(y / (size - y)) if 0.0 < y < size else 0.0
    return math.log((y if y > 0.0 else shape if family == NEGATIVE_BINOMIAL else 1.0) / size)


@inline
def expand(family: int, y: float, d: float, size: float, shape: float) -> tuple[float, float, float]:
    """Return the log-likelihood less its `constant`, its slope and minus its second derivative, d from the `centre`."""
    if family == POISSON:
        if y > 0.0:
            return _exponential(d, y)
        mean = math.exp(d)
        return -mean, -mean, mean
    if family in (BINOMIAL, NEGATIVE_BINOMIAL):
        return _logistic(d, y, size - y if family == BINOMIAL else shape)
    if family == GAMMA:
        value, slope, weight = _exponential(-d, shape)
        return value, -slope, weight
    spread = shape * size * size
    weight = (shape + 1.0) / (spread + d * d)
    return -0.5 * (shape + 1.0) * math.log1p(d * d / spread), -weight * d, weight * (spread - d * d) / (spread + d * d)


@kernel
def _log_factorial_excess(x: float) -> float:
    """Return log x! - (x log x - x)."""
    if x < STIRLING:
        return math.lgamma(x + 1.0) - x * math.log(x) + x
    z = 1.0 / (x * x)
    return 0.5 * (LOG_TWO_PI + math.log(x)) + (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z / 1188)))) / x


_SMALL_COUNTS = np.array([0.0, *map(_log_factorial_excess, range(1, 256))])


@kernel
def constant(family: int, y: float, size: float, shape: float) -> float:
    """Return the greatest log-likelihood that any signal can give."""
    if family == POISSON:
        return -(_SMALL_COUNTS[int(y)] if y < len(_SMALL_COUNTS) else _log_factorial_excess(y))
    if family in (BINOMIAL, NEGATIVE_BINOMIAL):
        misses = size - y if family == BINOMIAL else shape
        if y == 0.0 or misses == 0.0:
            return 0.0
        ways = _log_factorial_excess(y + misses) - _log_factorial_excess(y) - _log_factorial_excess(misses)
        return ways if family == BINOMIAL else ways - math.log1p(y / shape)
    if family == GAMMA:
        return math.log(shape) - math.log(y) - _log_factorial_excess(shape)
    if family == STUDENT:
        half = 0.5 * shape
        ratio = _log_factorial_excess(half + 0.5) - _log_factorial_excess(half) + (half - 0.5) * math.log1p(1.0 / shape)
        return ratio - 0.5 * (1.0 + LOG_TWO_PI) - math.log(size)
    return 0.0


@inline
def guess(family: int, y: float, size: float) -> float:
    """Return a signal that explains y well. A count at the end of its range is first moved in by a half."""
    if family == STUDENT:
        return y
    if family == BINOMIAL:
        return math.log(max(y, 0.5) / max(size - y, 0.5))
    return math.log((y if y > 0.0 else 0.5) / size)


@inline
def is_possible(family: int, y: float, size: float) -> bool:
    """Say whether the distribution can produce y."""
    if not (math.isfinite(y) and 0.0 <= size < math.inf):
        return False
    if family in (STUDENT, OWN):
        return size > 0.0
    if family == GAMMA:
        return y > 0.0 and size > 0.0
    if y < 0.0 or y != math.floor(y):
        return False
    return y <= size and size == math.floor(size) if family == BINOMIAL else y == 0.0 or size > 0.0
