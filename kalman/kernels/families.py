"""The log-likelihood of one observation as a function of its signal, for each built-in distribution.

`size` is the exposure, the number of trials, or Student's scale. `shape` is r, the gamma's shape, or Student's
degrees of freedom.
"""

import math

from .._compiled.jit import inline, kernel

POISSON, NEGATIVE_BINOMIAL, GAMMA, BINOMIAL, STUDENT, CUSTOM = 1, 2, 3, 4, 5, 6


@inline
def _logistic(x: float, hits: float, misses: float) -> tuple[float, float, float]:
    """Expand hits log p + misses log(1 - p), where p has the logit x."""
    small = math.exp(-abs(x))
    likely = 1.0 / (1.0 + small)
    p, q = (likely, small * likely) if x > 0 else (small * likely, likely)
    value = -(hits + misses) * math.log1p(small) - (misses * x if x > 0 else -hits * x)
    return value, hits * q - misses * p, (hits + misses) * p * q


@inline
def expand(family: int, y: float, signal: float, size: float, shape: float) -> tuple[float, float, float]:
    """Return the log-likelihood less its `constant`, its slope, and minus its second derivative."""
    if family == POISSON:
        mean = size * math.exp(signal)
        return y * signal - mean, y - mean, mean
    if family == BINOMIAL:
        return _logistic(signal, y, size - y)
    if family == NEGATIVE_BINOMIAL:
        return _logistic(signal + math.log(size / shape), y, shape)
    if family == GAMMA:
        ratio = shape * y / size * math.exp(-signal)
        return -shape * signal - ratio, ratio - shape, ratio
    error, spread = y - signal, shape * size * size
    weight = (shape + 1.0) / (spread + error * error)
    value = -0.5 * (shape + 1.0) * math.log1p(error * error / spread)
    return value, weight * error, weight * (spread - error * error) / (spread + error * error)


@kernel
def constant(family: int, y: float, size: float, shape: float) -> float:
    """Return the part of the log-likelihood that does not depend on the signal."""
    if family == POISSON:
        return (y * math.log(size) if size != 1.0 else 0.0) - (math.lgamma(y + 1.0) if y > 1.0 else 0.0)
    if family == BINOMIAL:
        return math.lgamma(size + 1.0) - math.lgamma(y + 1.0) - math.lgamma(size - y + 1.0)
    if family == NEGATIVE_BINOMIAL:
        return math.lgamma(y + shape) - math.lgamma(shape) - math.lgamma(y + 1.0)
    if family == GAMMA:
        return shape * math.log(shape * y / size) - math.log(y) - math.lgamma(shape)
    if family == STUDENT:
        return math.lgamma(0.5 * shape + 0.5) - math.lgamma(0.5 * shape) - math.log(size * math.sqrt(shape * math.pi))
    return 0.0


@inline
def peak(family: int, y: float, size: float, nudge: float) -> float:
    """Return the signal that best explains y. A count at the end of its range is first moved in by `nudge`."""
    if family == STUDENT:
        return y
    if family == BINOMIAL:
        return math.log(max(y, nudge) / max(size - y, nudge))
    return math.log((y if y > 0.0 else nudge) / size)


@inline
def is_possible(family: int, y: float, size: float) -> bool:
    """Say whether the distribution can produce y."""
    if not (math.isfinite(y) and 0.0 <= size < math.inf):
        return False
    if family >= STUDENT:
        return True
    if family == GAMMA:
        return y > 0.0 and size > 0.0
    if y < 0.0 or y != math.floor(y):
        return False
    return y <= size and size == math.floor(size) if family == BINOMIAL else y == 0.0 or size > 0.0
