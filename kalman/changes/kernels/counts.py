"""The probability of counts whose rate may wander, by a filter whose belief in the rate is a gamma distribution."""

import math

from ..._compiled.jit import entry, inline
from ..._compiled.views import Matrix

MEMORY, MOMENTUM, PACE, SCATTER = range(4)
"""What describes a kind of rate: its correlation over a usual step, the share of each correction that becomes growth,
the relative variance that a usual step adds, and that of a factor which is new in each row."""
COUNT, EXPOSURE, TIME, LOG_FACTORIAL = range(4)
"""What describes a row."""
DAMPING = 0.85
"""The share of a rate's growth that lasts to the next row."""
FEW = 12
"""Up to this count, a product is quicker than two log-gammas."""


@inline
def _negative_binomial(count: float, mean: float, variance: float) -> float:
    """Return log(count!) plus the log-probability of a Poisson count whose rate has that mean and relative variance."""
    shape, each = 1.0 / variance, mean / (1.0 + mean * variance)
    none = -shape * math.log1p(mean * variance)
    if count > FEW:
        return none + math.lgamma(shape + count) - math.lgamma(shape) + count * math.log(each * variance)
    product = 1.0
    for k in range(int(count)):
        product *= each * (1.0 + k * variance)
    return none + math.log(product) if count else none


@entry
def running_evidence(table: Matrix, rows: int, kinds: Matrix, count: int, totals: Matrix) -> int:
    """Write the log-probability of the first row, the first two and so on, under each kind of rate, from column 1.

    The first rate is exponential with a mean of 1, and later ones return towards the mean so far. The filter is exact
    only for a constant rate, but its predictions are always probabilities, so no kind is flattered.
    """
    for k in range(count):
        memory, momentum, pace, scatter = kinds[k, MEMORY], kinds[k, MOMENTUM], kinds[k, PACE], kinds[k, SCATTER]
        rate = variance = events = exposed = 1.0
        growth = 0.0
        for t in range(rows):
            y, exposure = table[t, COUNT], table[t, EXPOSURE]
            if t and pace:
                dt = table[t, TIME] - table[t - 1, TIME]
                decay = memory if dt == 1.0 else memory**dt
                added = dt if memory == 1.0 else (1.0 - decay * decay) / (1.0 - memory * memory)
                rate = max(decay * rate * (1.0 + growth) + (1.0 - decay) * events / exposed, 1e-12)
                variance = decay * decay * variance + pace * added + (1.0 - decay) ** 2 / events
            mean = rate * exposure
            totals[k, t + 1] = totals[k, t] + _negative_binomial(y, mean, variance + scatter) - table[t, LOG_FACTORIAL]
            weight = variance / (1.0 + scatter * mean)
            correction = (1.0 + weight * y) / (1.0 + weight * mean)
            rate, variance = rate * correction, variance / (1.0 + weight * y)
            growth = DAMPING * (growth + momentum * (correction - 1.0) / max(correction, 1.0) * (1.0 - abs(growth)))
            events, exposed = events + y, exposed + exposure
    return 0
